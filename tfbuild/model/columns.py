"""Batches, lookups and sorting for millions of rows, at a few bytes a row.

A dict or a sorted list costs about 100 bytes a row. numpy is not used, since it takes longer to import than a small
change takes to plan.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, islice
from operator import ne
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")

BATCH = 1024  # how many rows are held as objects at a time
MOST_SORTED_AT_ONCE = 8 * BATCH


class Order(NamedTuple):
    """An order of rows. Each function gives a number for each of a few rows."""

    ranks: Callable[[Sequence[int]], Sequence[int]]  # evenly spread over 64 bits
    tie_breaks: Callable[[Sequence[int]], Sequence[int]]

    def key(self, row: int) -> tuple[int, int]:
        return self.ranks([row])[0], self.tie_breaks([row])[0]


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, BATCH)):
        yield batch


def slices(rows: Sequence[int]) -> Iterator[Sequence[int]]:
    """Like `batched`, but a slice of a range is a range, which readers know to be consecutive."""
    return (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))


def take(column: Sequence[int], rows: Sequence[int]) -> Sequence[int]:
    if isinstance(rows, range):
        return column[rows.start : rows.stop]
    return [column[row] for row in rows]


def sorted_rows(rows: Sequence[int], order: Order) -> "array[int]":
    """A stable sort. Many rows are first divided by the top byte of their ranks."""
    buckets: list[Sequence[int]] = [rows]
    if len(rows) > MOST_SORTED_AT_ONCE:
        by_top_byte = [array("q") for _ in range(256)]
        for batch in slices(rows):
            for row, rank in zip(batch, order.ranks(batch), strict=True):
                by_top_byte[rank >> 56].append(row)
        buckets = [*reversed(by_top_byte)]
        by_top_byte.clear()
    result, end = array("q", [0]) * len(rows), 0
    while buckets:
        keys: Sequence[Any] = order.ranks(bucket := buckets.pop())
        if len(set(keys)) < len(keys):
            keys = list(zip(keys, order.tie_breaks(bucket), strict=True))
        start, end = end, end + len(bucket)
        result[start:end] = array("q", [bucket[at] for at in sorted(range(len(bucket)), key=keys.__getitem__)])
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
