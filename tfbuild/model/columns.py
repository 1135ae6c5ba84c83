"""Batches, lookups and sorting for millions of rows, at a few bytes a row.

A dict or a sorted list costs about 100 bytes a row. numpy is not used, since it takes longer to import than a small
change takes to plan.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, islice
from operator import ne
from typing import TypeVar

Item = TypeVar("Item")
SortKeys = Callable[[Sequence[int]], list[int]]  # gives the 128-bit sort key of each of a few rows

BATCH = 1024  # how many rows are held as objects at a time
_MOST_SORTED_AT_ONCE = 8 * BATCH


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, BATCH)):
        yield batch


def byte_ranges(offsets: "array[int]", positions: Sequence[int]) -> list[tuple[int, int]]:
    """Where these rows start and end. Consecutive rows are one range."""
    first, size = positions[0] if positions else 0, len(positions)
    if size and positions[-1] == first + size - 1 and list(positions) == list(range(first, first + size)):
        return [(offsets[first], offsets[first + size])]
    return [(offsets[position], offsets[position + 1]) for position in positions]


def sorted_rows(rows: Sequence[int], keys: SortKeys) -> "array[int]":
    """A stable sort. Many rows are first divided by the top byte of their keys, which should be evenly spread."""
    buckets: list[Sequence[int]] = [rows]
    if len(rows) > _MOST_SORTED_AT_ONCE:
        by_top_byte = [array("q") for _ in range(256)]
        for batch in batched(rows):
            for row, key in zip(batch, keys(batch), strict=True):
                by_top_byte[key >> 120].append(row)
        buckets = [*reversed(by_top_byte)]
        by_top_byte.clear()
    result = array("q")
    while buckets:
        bucket = buckets.pop()
        result.extend([bucket[at] for at in sorted(range(len(bucket)), key=keys(bucket).__getitem__)])
    return result


class DigestIndex:
    """A hash table over a column of 16-byte digests. `firsts` has, for each row, the first row with its digest."""

    def __init__(self, digests: bytearray) -> None:
        halves = memoryview(digests).cast("Q")
        self._starts, self._ends = starts, ends = halves[::2], halves[1::2]
        size = len(halves) + 1
        self._slots = slots = array("i", [-1]) * size
        self.firsts = array("i", range(len(starts)))
        for row, start in enumerate(starts):
            slot = start % size
            while (other := slots[slot]) >= 0:
                if starts[other] == start and ends[other] == ends[row]:
                    self.firsts[row] = other
                    break
                slot = (slot + 1) % size
            else:
                slots[slot] = row

    def find(self, digest: bytes) -> int | None:
        """The first row with this digest."""
        start, end = memoryview(digest).cast("Q")
        slot = start % len(self._slots)
        while (row := self._slots[slot]) >= 0:
            if self._starts[row] == start and self._ends[row] == end:
                return row
            slot = (slot + 1) % len(self._slots)
        return None

    def repeats(self) -> Iterator[int]:
        """The rows whose digest an earlier row has."""
        return compress(count(), map(ne, self.firsts, count()))

    def shared(self) -> bytearray:
        """For each row, whether another has its digest."""
        flags = bytearray(len(self.firsts))
        for row in self.repeats():
            flags[row] = flags[self.firsts[row]] = True
        return flags
