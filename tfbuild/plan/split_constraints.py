"""What requires examples to share a split: identical bytes, or the same `[splits] group`."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Member, Removed


class Group(NamedTuple):
    name: str


Constraint = str | Group  # an image's hash, or a group


def group_of(settings: SplitSettings, key: str) -> str | None:
    match = re.search(settings.group, key) if settings.group else None
    if match is None:
        return None
    return next(filter(None, match.groups() or [match[0]]), None)


def constraints_of(settings: SplitSettings, member: Member | Removed) -> tuple[Constraint, ...]:
    group = group_of(settings, member.key)
    return (member.hash,) if group is None else (member.hash, Group(group))


def splits_by_constraint(
    settings: SplitSettings, members: Iterable[tuple[Member | Removed, str]]
) -> dict[Constraint, str]:
    """The split of each hash and group. Where one spans splits, the first by name counts, so order decides nothing."""
    splits: dict[Constraint, str] = {}
    for member, split in members:
        for constraint in constraints_of(settings, member):
            splits[constraint] = min(split, splits.get(constraint, split))
    return splits


def repeated(hashes: Iterable[str]) -> set[str]:
    """The hashes that occur more than once. Sorting takes a fraction of the memory of a set of them all."""
    return {one for one, other in pairwise(sorted(hashes)) if one == other}
