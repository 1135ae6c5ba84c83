"""Proposes the few pairs of signatures that are worth comparing, by their words.

A copy's word, in one of its turns, differs in few bits from the original's under one of the wide warps. A few images
are compared with all the others. For many, the words are sorted again and again, each time with their bits in another
order, and only neighbours are compared (Charikar, 2002).
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfbuild.hashing import rank
from tfbuild.similarity.distance import TURNS, Positions, Warp, warped_words
from tfbuild.similarity.signature import Signatures, words_of

Words = NDArray[np.uint64]
Hits = tuple[Positions, Positions, NDArray[np.uint8]]  # queries by their number, partners, and the bits that differ

SLOTS = 16  # the most partners of an image. Each has its slot, where a nearer one takes its place
_MOST_DIFFERING_BITS = 15
_NEIGHBOURS = (-2, -1, 0, 1)  # from where a word would be inserted
_FEW_WORDS = 800  # it is quicker to compare so many with all the others than to sort those
_FEW_COMPARISONS = 30_000_000
_BLOCK = 1 << 15  # this many words fit the processor's cache
_TAG_BITS = 5  # for the number of a turn or a warp
_PARTNER_BITS = 28
_EMPTY = np.iinfo(np.uint32).max


def partners_of(signatures: Signatures, queries: Positions, warps: tuple[Warp, ...]) -> NDArray[np.int32]:
    """Returns `SLOTS` positions for each query, the likeliest first, and -1 for each slot that is empty."""
    ours, theirs = np.empty((len(queries), len(warps)), np.uint64), _in_turns(words_of(signatures))
    for block in blocks(len(queries), 512):
        ours[block] = warped_words(signatures[queries[block]], warps)
    is_few = ours.size <= _FEW_WORDS or ours.size * theirs.size <= _FEW_COMPARISONS
    slots = np.full(len(queries) * SLOTS, _EMPTY, np.uint32)
    for numbers, partners, bits in _among_all(ours, theirs) if is_few else _among_neighbours(ours, theirs, queries):
        mixed = (queries[numbers] << 32 | partners).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        places = numbers * SLOTS + (mixed >> np.uint64(60)).view(np.intp)
        entries = np.where(partners == queries[numbers], _EMPTY, bits.astype(np.intp) << _PARTNER_BITS | partners)
        np.minimum.at(slots, places, entries.astype(np.uint32))
    slots.reshape(-1, SLOTS).sort()
    return np.where(slots == _EMPTY, -1, (slots % (1 << _PARTNER_BITS)).view(np.int32)).reshape(-1, SLOTS)


def blocks(count: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _in_turns(words: Words) -> Words:
    result = np.empty((len(words), len(TURNS)), np.uint64)
    flips = np.array([0, 0xAAAAAAAAAAAAAAAA, 0x00FF00FF00FF00FF, 0xAA55AA55AA55AA55], np.uint64)
    for block in blocks(len(words)):
        swapped = words[block].copy()
        for shift, mask in ((9, 0x0055005500550055), (18, 0x0000333300003333), (36, 0x000000000F0F0F0F)):
            _swap_bits(swapped, shift, mask)
        result[block, :4], result[block, 4:] = words[block, None] ^ flips, swapped[:, None] ^ flips
    return result


def _swap_bits(words: Words, shift: int, mask: int) -> None:
    """Swaps each bit of the mask with the one that is `shift` places higher."""
    differing = (words ^ words >> np.uint64(shift)) & np.uint64(mask)
    words ^= differing | differing << np.uint64(shift)


def _bit_counts(words: Words) -> NDArray[np.uint8]:
    if hasattr(np, "bitwise_count"):
        return np.bitwise_count(words)
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):  # numpy 1
        words = (words & np.uint64(mask)) + (words >> np.uint64(shift) & np.uint64(mask))
    return (words * np.uint64(0x0101010101010101) >> np.uint64(56)).astype(np.uint8)


def _among_all(ours: Words, theirs: Words) -> Iterator[Hits]:
    for columns in blocks(theirs.size):
        others = theirs.ravel()[columns]
        for rows in blocks(ours.size, 2 * _BLOCK // len(others)):
            bits = _bit_counts(ours.ravel()[rows, None] ^ others).ravel()
            if len(close := np.flatnonzero(bits <= _MOST_DIFFERING_BITS)):
                row, column = np.divmod(close, len(others))
                yield (rows.start + row) // ours.shape[1], (columns.start + column) // len(TURNS), bits[close]


def _among_neighbours(ours: Words, theirs: Words, queries: Positions) -> Iterator[Hits]:
    """It shuffles the bits of both in place. The more words there are, the more often they have to be sorted."""
    low = np.uint64((1 << len(theirs).bit_length() + _TAG_BITS) - 1)
    keys, words = np.empty(theirs.size, np.uint64), np.empty(theirs.size, np.uint64)

    def sort(rows: Words, out: Words) -> None:
        """The low bits of a key say where its word is."""
        for block in blocks(len(rows), _BLOCK // 8):
            places = np.arange(block.start, block.stop, dtype=np.uint64)[:, None] << np.uint64(_TAG_BITS)
            out.reshape(rows.shape)[block] = rows[block] & ~low | places | np.arange(rows.shape[1], dtype=np.uint64)
        out.sort()

    def places_of(some: Words) -> tuple[Positions, Positions]:
        places = (some & low).view(np.intp)
        return places >> _TAG_BITS, places & (1 << _TAG_BITS) - 1

    def words_at(rows: Words, some: Words) -> Words:
        row, column = places_of(some)
        found: Words = rows.ravel().take(row * rows.shape[1] + column)
        return found

    for number in range(max(24, 6 * len(theirs).bit_length() - 64)):
        _shuffle_bits(ours.ravel(), number)
        _shuffle_bits(theirs.ravel(), number)
        sort(theirs, keys)
        for block in blocks(len(keys)):
            words[block] = words_at(theirs, keys[block])
        for run in blocks(len(ours), 2 * _BLOCK):
            sort(ours[run], wanted := np.empty(ours[run].size, np.uint64))
            for some in (wanted[block] for block in blocks(len(wanted))):
                numbers, own = places_of(some)[0] + run.start, words_at(ours[run], some)
                # Among equal words, each image looks beside itself, so that they are all linked in the end.
                at = keys.searchsorted(some & ~low | (queries[numbers] << _TAG_BITS).view(np.uint64))
                for step in _NEIGHBOURS:
                    bits = _bit_counts(own ^ words.take(at + step, mode="clip"))
                    close = np.flatnonzero(bits <= _MOST_DIFFERING_BITS)
                    yield numbers[close], places_of(keys.take(at[close] + step, mode="clip"))[0], bits[close]


def _shuffle_bits(words: Words, number: int) -> None:
    """The choices come from a hash, since a random generator could change between versions."""
    shift = 1 << number % 5
    mask = rank(number, "swap") & sum(1 << bit for bit in range(64) if not bit & shift)
    for some in (words[block] for block in blocks(len(words))):
        _swap_bits(some, shift, mask)
        some[:] = some << np.uint64(23) | some >> np.uint64(41)
