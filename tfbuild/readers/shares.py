"""Checks what a reader asks for, and divides the records of some splits among workers."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.model.index import Index, Slot
from tfbuild.text import printable, suggestion


class ShardRange(Struct, frozen=True):
    """The records of a shard from `start` up to, but not including, `end`."""

    slot: Slot
    start: int
    end: int


def split_names(split: str | Sequence[str]) -> list[str]:
    names = [split] if isinstance(split, str) else list(split)
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"split is {names!r}. Give the name of a split, or a list of different ones.")
    return names


def unknown_split(place: str, split: str, known: Iterable[str]) -> ConfigError:
    return ConfigError(f'{place} has no split "{printable(str(split))}". {suggestion(str(split), sorted(set(known)))}')


def check_share(number: int, count: int, names: tuple[str, str]) -> None:
    if not 0 <= number < count:
        one, many = names
        raise ConfigError(f"{one} is {number} and {many} is {count}. Count from 0 to {many} - 1.")


def all_ranges(index: Index, splits: list[str]) -> list[ShardRange]:
    """Returns the shards of the splits, in order, without the empty ones."""
    shards = ((Slot(split, at), shard) for split in splits for at, shard in enumerate(index.splits[split].shards))
    return [ShardRange(slot, 0, shard.records) for slot, shard in shards if shard.records]


def share_of(sizes: Sequence[int], number: int, count: int) -> list[tuple[int, int, int]]:
    """Returns one of `count` consecutive shares of shards of these sizes, as a position, a start and an end for each.

    Dividing by whole shards would give the workers unequal epochs.
    """
    total = sum(sizes)
    start, end = total * number // count, total * (number + 1) // count
    share = []
    for position, size in enumerate(sizes):
        if max(start, 0) < min(end, size):
            share.append((position, max(start, 0), min(end, size)))
        start, end = start - size, end - size
    return share
