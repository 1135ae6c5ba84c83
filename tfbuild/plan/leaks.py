"""Warns of the same bytes in two splits or under two labels, and of a group in two splits."""

from collections.abc import Callable, Iterable
from itertools import chain

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Member
from tfbuild.plan.split_constraints import Constraint, group_of, repeated
from tfbuild.text import printable

Placed = Iterable[tuple[Member, str]]
_MOST = 10


def leak_warnings(
    staying: Placed, arriving: Callable[[], Placed], settings: SplitSettings, describe: Callable[[str, str], str]
) -> list[str]:
    """Only what an arriving example takes part in is reported, so each is said once."""
    staying = list(staying)
    copied = repeated(member.hash for member, _ in chain(staying, arriving()))
    first: dict[Constraint, tuple[Member, str]] = {}
    warnings = []
    for is_new, placed in ((False, staying), (True, arriving())):
        for member, split in placed:
            twin, twin_split = member, split
            if member.hash in copied:
                twin, twin_split = first.setdefault(member.hash, (member, split))
            cause = "are the same image"
            if (twin_split, twin.label) == (split, member.label) and (group := group_of(settings, member.key)):
                twin, twin_split = first.setdefault((group,), (member, split))
                cause = "are of one group" if twin_split != split else ""
            if is_new and cause and (twin_split, twin.label) != (split, member.label):
                paths = f"in {twin_split} and {split}" if twin_split != split else f"as {twin.label} and {member.label}"
                warnings.append(printable(f"{describe(*twin.id)} and {describe(*member.id)} {cause}, {paths}"))
    if len(warnings) > _MOST:
        warnings[_MOST:] = [f"and so are {len(warnings) - _MOST:,} more pairs"]
    return warnings
