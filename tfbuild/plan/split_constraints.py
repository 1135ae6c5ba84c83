"""What requires examples to share a split: identical bytes, or the same `[splits] group`."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import GroupOf, Member, Removed


class Group(NamedTuple):
    name: str


Constraint = str | Group  # an image's hash, or a group


def group_finder(settings: SplitSettings) -> GroupOf | None:
    """Returns the function that gives a key's group, if `[splits] group` is set."""
    return _group_finder(settings.group) if settings.group else None


@cache
def _group_finder(pattern: str) -> GroupOf:
    search = re.compile(pattern).search

    def group_of(key: str) -> str | None:
        match = search(key)
        return next(filter(None, match.groups() or [match[0]]), None) if match else None

    return group_of


def constraints_of(settings: SplitSettings, member: Member | Removed) -> tuple[Constraint, ...]:
    group = _group_finder(settings.group)(member.key) if settings.group else None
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
