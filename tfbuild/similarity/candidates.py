"""Proposes the pairs of signatures that are worth comparing, by locality-sensitive hashing.

Each signature gives a *word* with one bit for each of its 8 x 8 lowest coefficients. A *table* sorts signatures into
buckets by a *key* of 20 of those bits, and pairs up those in one bucket. Near-duplicates differ in few bits, so they
share a bucket in at least one of the tables.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfbuild.hashing import digest
from tfbuild.similarity.comparison import TURNS, Coefficients, turned
from tfbuild.similarity.components import Positions
from tfbuild.similarity.signature import SIDE

_TABLES = 48
_WORD_SIDE = 8
_KEY_CELLS = 10  # each is taken with its mirror image across the diagonal, so that turns keep the set of bits
_SET_ABOVE = 12  # not 0, where the coefficients of a symmetric picture lie
_MOST_DIFFERING_BITS = 15
_LARGEST_BUCKET = 8
_MOST_DIVISIONS = 40
_BATCH = 4096
_BITS_IN = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(axis=1, dtype=np.uint8)


class Table(NamedTuple):
    mask: np.uint64
    dividers: list[tuple[int, int]]  # the coefficients by which a bucket that is too large is divided, in order


class Candidates(NamedTuple):
    """Pairs, with the turn that each side needs to match the other."""

    first: Positions
    second: Positions
    first_turns: NDArray[np.uint8]
    second_turns: NDArray[np.uint8]


class Hashed:
    """The words of some signatures, in each turn."""

    def __init__(self, coefficients: Coefficients) -> None:
        self.coefficients = coefficients
        self._words = np.empty((len(TURNS), len(coefficients)), np.uint64)
        for start in range(0, len(coefficients), _BATCH):
            lowest = np.ascontiguousarray(coefficients[start : start + _BATCH, :_WORD_SIDE, :_WORD_SIDE])
            for turn in TURNS:
                bits = np.packbits(turned(lowest, turn) > _SET_ABOVE, bitorder="little")
                self._words[turn, start : start + _BATCH] = bits.view("<u8")

    def candidates(self, near: Positions | None = None) -> Iterator[Candidates]:
        """Yields the pairs in batches. With `near`, it looks only into the buckets that those signatures are in."""
        for table in _tables():
            keys = self._keys(table)
            rows = np.arange(len(keys)) if near is None else np.flatnonzero(np.isin(keys, keys[near]))
            keys, turns = keys[rows], np.zeros(len(rows), np.uint8)
            for turn in TURNS[1:]:
                turns[self._words[turn, rows] & table.mask == keys] = turn
            words = self._words[turns, rows]
            for first, second in self._pairs(rows, keys, table):
                close = _bit_counts(words[first] ^ words[second]) <= _MOST_DIFFERING_BITS
                first, second = first[close], second[close]
                for start in range(0, len(first), _BATCH):
                    a, b = first[start : start + _BATCH], second[start : start + _BATCH]
                    yield Candidates(rows[a], rows[b], turns[a], turns[b])

    def _keys(self, table: Table) -> NDArray[np.uint64]:
        """The least key among each signature's turns, which a turned copy has too."""
        keys = np.empty(len(self.coefficients), np.uint64)
        for start in range(0, len(keys), _BATCH):
            np.min(self._words[:, start : start + _BATCH] & table.mask, axis=0, out=keys[start : start + _BATCH])
        return keys

    def _pairs(self, rows: Positions, keys: NDArray[np.uint64], table: Table) -> Iterator[tuple[Positions, Positions]]:
        """Yields positions in `rows`."""
        buckets = self._divided(rows, np.unique(keys, return_inverse=True)[1], table)
        order = np.flatnonzero(buckets >= 0)
        order = order[np.argsort(buckets[order])]
        buckets = buckets[order]
        for gap in range(1, _LARGEST_BUCKET):
            at = np.flatnonzero(buckets[gap:] == buckets[:-gap])
            yield order[at], order[at + gap]

    def _divided(self, rows: Positions, buckets: Positions, table: Table) -> Positions:
        """Halves each large bucket until it is small, since images that all look alike share one. -1 is no bucket."""
        result, left, used = np.full(len(rows), -1), np.arange(len(rows)), 0
        for row, column in table.dividers:
            sizes = np.bincount(buckets)
            large = sizes > _LARGEST_BUCKET
            goes_on = large[buckets]
            result[left[~goes_on]] = used + buckets[~goes_on]
            if not large.any():
                break
            left, buckets, used = left[goes_on], (np.cumsum(large) - 1)[buckets[goes_on]], used + len(sizes)
            pair = self.coefficients[rows[left], row, column], self.coefficients[rows[left], column, row]
            values = np.abs(pair[0]).astype(np.int64) + np.abs(pair[1])  # the same in every turn
            above_mean = values * sizes[large][buckets] > np.bincount(buckets, values)[buckets]
            buckets = 2 * buckets + above_mean
        return result


def _bit_counts(words: NDArray[np.uint64]) -> NDArray[np.uint8]:
    quarters = _BITS_IN[words.view(np.uint16)]
    counts: NDArray[np.uint8] = quarters[0::4] + quarters[1::4] + quarters[2::4] + quarters[3::4]
    return counts


@cache
def _tables() -> list[Table]:
    return [_table(number) for number in range(_TABLES)]


def _table(number: int) -> Table:
    cells = [(row, column) for row in range(SIDE) for column in range(row)]
    cells.sort(key=lambda cell: digest(bytes((number, *cell))))  # a random generator could change between versions
    chosen = [(row, column) for row, column in cells if row < _WORD_SIDE][:_KEY_CELLS]
    mask = sum(1 << (row * _WORD_SIDE + column) | 1 << (column * _WORD_SIDE + row) for row, column in chosen)
    return Table(np.uint64(mask), cells[:_MOST_DIVISIONS])
