"""What binds examples to one split: the same bytes, or the same group."""

import re
from collections.abc import Iterable
from itertools import pairwise

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Member, Removed

Constraint = str | tuple[str]  # a content hash, or a group


def group_of(settings: SplitSettings, key: str) -> str | None:
    match = re.search(settings.group, key) if settings.group else None
    if match is None:
        return None
    return next(filter(None, match.groups() or [match[0]]), None)


def constraints_of(settings: SplitSettings, member: Member | Removed) -> tuple[Constraint, ...]:
    group = group_of(settings, member.key)
    return (member.hash,) if group is None else (member.hash, (group,))


def splits_by_constraint(
    settings: SplitSettings, placed: Iterable[tuple[Member | Removed, str]]
) -> dict[Constraint, str]:
    """The split of each tie. Where one spans splits, the choice does not depend on any order."""
    splits: dict[Constraint, str] = {}
    for member, split in placed:
        for constraint in constraints_of(settings, member):
            splits[constraint] = min(split, splits.get(constraint, split))
    return splits


def repeated(hashes: Iterable[str]) -> set[str]:
    """By sorting, which takes a fraction of the memory of a set of them all."""
    return {one for one, other in pairwise(sorted(hashes)) if one == other}
