"""Finds the same image in two splits or under two labels, and groups that span splits."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Index, Member
from tfbuild.plan.comparison import MemberInSplit
from tfbuild.plan.split_constraints import Constraint, Group, group_of, repeated
from tfbuild.text import printable

Members = Iterable[tuple[Member, str]]  # each with its split
_MOST_WARNINGS = 10


class Leak(NamedTuple):
    first: MemberInSplit
    second: MemberInSplit
    by_group: bool  # else the two are the same image


def find_leaks(staying: Members, arriving: Callable[[], Members], settings: SplitSettings) -> list[Leak]:
    """Finds only the leaks that an arriving example takes part in, so that each is reported once."""
    staying = list(staying)
    copied = repeated(member.hash for member, _ in chain(staying, arriving()))
    first: dict[Constraint, MemberInSplit] = {}
    leaks = []
    for is_new, members in ((False, staying), (True, arriving())):
        for member, split in members:
            if member.hash in copied:
                twin = first.setdefault(member.hash, this := MemberInSplit(member, split))
                if (twin.split, twin.member.label) != (split, member.label):
                    leaks += [Leak(twin, this, by_group=False)] if is_new else []
                    continue
            if group := group_of(settings, member.key):
                mate = first.setdefault(Group(group), this := MemberInSplit(member, split))
                if is_new and mate.split != split:
                    leaks.append(Leak(mate, this, by_group=True))
    return leaks


def leak_warnings(leaks: list[Leak], index: Index) -> list[str]:
    warnings = []
    for (one, its_split), (other, split), by_group in leaks[:_MOST_WARNINGS]:
        cause = "are of one group" if by_group else "are the same image"
        how = f"in {its_split} and {split}" if its_split != split else f"as {one.label} and {other.label}"
        warnings.append(printable(f"{index.describe(*one.id)} and {index.describe(*other.id)} {cause}, {how}"))
    if len(leaks) > _MOST_WARNINGS:
        warnings.append(f"and so are {len(leaks) - _MOST_WARNINGS:,} more pairs")
    return warnings
