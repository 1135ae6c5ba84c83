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
from tfbuild.similarity.comparison import BATCH, TURNS, Coefficients, turned
from tfbuild.similarity.components import Positions
from tfbuild.similarity.signature import SIDE

_TABLES = 48
_WORD_SIDE = 8
_KEY_CELLS = 10  # each is taken with its mirror image across the diagonal, so that turns keep the set of bits
_SET_ABOVE = 12  # not 0, where the coefficients of a symmetric picture lie
_MOST_DIFFERING_BITS = 15
_LARGEST_BUCKET = 8
_MOST_DIVISIONS = 40
_WORDS_AT_ONCE = 8 * BATCH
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
        for start in range(0, len(coefficients), BATCH):
            lowest = np.ascontiguousarray(coefficients[start : start + BATCH, :_WORD_SIDE, :_WORD_SIDE])
            for turn in TURNS:
                bits = np.packbits(turned(lowest, turn) > _SET_ABOVE, bitorder="little")
                self._words[turn, start : start + BATCH] = bits.view("<u8")

    def candidates(self, table: Table, near: Positions | None) -> Iterator[Candidates]:
        """Yields the pairs in batches. With `near`, it looks only into the buckets that those signatures are in."""
        keys = self._keys(table)
        rows = np.arange(len(keys)) if near is None else np.flatnonzero(np.isin(keys, keys[near]))
        wanted = np.ones(len(rows), bool) if near is None else np.isin(rows, near)
        keys, turns = keys[rows], np.zeros(len(rows), np.uint8)
        for turn in TURNS[1:]:
            turns[self._words[turn, rows] & table.mask == keys] = turn
        words = self._words[turns, rows]
        for first, second in _pairs(self._buckets(rows, keys, wanted, table)):
            close = _bit_counts(words[first] ^ words[second]) <= _MOST_DIFFERING_BITS
            first, second = first[close], second[close]
            for start in range(0, len(first), BATCH):
                a, b = first[start : start + BATCH], second[start : start + BATCH]
                yield Candidates(rows[a], rows[b], turns[a], turns[b])

    def _keys(self, table: Table) -> NDArray[np.uint64]:
        """The least key among each signature's turns, which a turned copy has too."""
        keys = np.empty(len(self.coefficients), np.uint64)
        for start in range(0, len(keys), _WORDS_AT_ONCE):
            run = slice(start, start + _WORDS_AT_ONCE)
            np.min(self._words[:, run] & table.mask, axis=0, out=keys[run])
        return keys

    def _buckets(self, rows: Positions, keys: NDArray[np.uint64], wanted: NDArray[np.bool_], table: Table) -> Positions:
        """Numbers the bucket of each row, with -1 where it holds no wanted row.

        Images that all look alike share a key, so a large bucket is halved until it is small.
        """
        result, left, used = np.full(len(rows), -1), np.arange(len(rows)), 0
        buckets = np.unique(keys, return_inverse=True)[1]
        for row, column in table.dividers:
            sizes = np.bincount(buckets)
            is_wanted = np.bincount(buckets, wanted[left]) > 0
            is_large = is_wanted & (sizes > _LARGEST_BUCKET)
            done, goes_on = (is_wanted & ~is_large)[buckets], is_large[buckets]
            result[left[done]] = used + buckets[done]
            if not is_large.any():
                break
            left, buckets, used = left[goes_on], (np.cumsum(is_large) - 1)[buckets[goes_on]], used + len(sizes)
            at = rows[left]
            values = np.abs(self.coefficients[at, row, column]).astype(np.int64)
            values += np.abs(self.coefficients[at, column, row])  # the sum is the same in every turn
            above_mean = values * sizes[is_large][buckets] > np.bincount(buckets, values)[buckets]
            buckets = 2 * buckets + above_mean
        return result


def _pairs(buckets: Positions) -> Iterator[tuple[Positions, Positions]]:
    order = np.flatnonzero(buckets >= 0)
    order = order[np.argsort(buckets[order])]
    buckets = buckets[order]
    for gap in range(1, _LARGEST_BUCKET):
        at = np.flatnonzero(buckets[gap:] == buckets[:-gap])
        yield order[at], order[at + gap]


def _bit_counts(words: NDArray[np.uint64]) -> NDArray[np.uint8]:
    quarters = _BITS_IN[words.view(np.uint16)]
    counts: NDArray[np.uint8] = quarters[0::4] + quarters[1::4] + quarters[2::4] + quarters[3::4]
    return counts


@cache
def tables() -> list[Table]:
    return [_table(number) for number in range(_TABLES)]


def _table(number: int) -> Table:
    cells = [(row, column) for row in range(SIDE) for column in range(row)]
    cells.sort(key=lambda cell: digest(bytes((number, *cell))))  # a random generator could change between versions
    chosen = [(row, column) for row, column in cells if row < _WORD_SIDE][:_KEY_CELLS]
    mask = sum(1 << (row * _WORD_SIDE + column) | 1 << (column * _WORD_SIDE + row) for row, column in chosen)
    return Table(np.uint64(mask), cells[:_MOST_DIVISIONS])
