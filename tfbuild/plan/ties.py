"""What binds examples to one split: the same bytes, or the same group."""

import re
from collections.abc import Iterable
from itertools import pairwise

from tfbuild.config import Splits
from tfbuild.model import Member, Removed

Tie = str | tuple[str]  # a content hash, or a group


def group_of(settings: Splits, key: str) -> str | None:
    match = re.search(settings.group, key) if settings.group else None
    if match is None:
        return None
    return next(filter(None, match.groups() or [match[0]]), None)


def ties_of(settings: Splits, member: Member | Removed) -> tuple[Tie, ...]:
    group = group_of(settings, member.key)
    return (member.hash,) if group is None else (member.hash, (group,))


def anchors(settings: Splits, placed: Iterable[tuple[Member | Removed, str]]) -> dict[Tie, str]:
    """The split of each tie. Where one spans splits, the choice does not depend on any order."""
    splits: dict[Tie, str] = {}
    for member, split in placed:
        for tie in ties_of(settings, member):
            splits[tie] = min(split, splits.get(tie, split))
    return splits


def repeated(hashes: Iterable[str]) -> set[str]:
    """By sorting, which takes a fraction of the memory of a set of them all."""
    return {one for one, other in pairwise(sorted(hashes)) if one == other}
