"""Proposes the few pairs of signatures that are worth comparing, by their words.

A copy's word, in one of its turns, differs in few bits from the original's under one of the wide warps. A few images
are compared with all the others. For many, the words are sorted again and again, each time with their bits in another
order, and only neighbours are compared (Charikar, 2002).

A *score* counts the bits that differ, and each of the partner's strong bits four times, since chance changes those as
often as the others and an edit does not.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfbuild.hashing import rank
from tfbuild.similarity.distance import TURNS, WIDE, WIDE_BOTH_WAYS, Positions, warped_words
from tfbuild.similarity.signature import Signatures, strong_bits_of, words_of

Words = NDArray[np.uint64]
Hits = tuple[Positions, Positions, NDArray[np.uint8]]  # queries by their number, partners, and scores

SLOTS = 16  # the most partners of one of many queries. Each has its slot, where a better one takes its place
_MOST_SLOTS = 512  # like the next, for a few queries
_ALL_SLOTS = 16_384
# Each is for a search one way and for one both ways. An original leads to its crop more surely than the crop to it.
_MOST_DIFFERING_BITS = (15, 18)
_LIKELY_SCORE = (21, 27)
_FEW_COMPARISONS = (30_000_000, 1_000_000_000)
_WORST_SCORE = 30
_NEIGHBOURS = (-2, -1, 0, 1)  # from where a word would be inserted
_FEW_WORDS = 800  # it is quicker to compare so many with all the others than to sort those
_BLOCK = 1 << 15  # this many words fit the processor's cache
_TAG_BITS = 5  # for the number of a turn or a warp
_PARTNER_BITS = 27
_EMPTY = np.iinfo(np.uint32).max
_FLIPS = np.array([0, 0xAAAAAAAAAAAAAAAA, 0x00FF00FF00FF00FF, 0xAA55AA55AA55AA55], np.uint64)  # of the first four turns


class Partners(NamedTuple):
    positions: NDArray[np.int32]  # a row for each query, the best score first, and -1 for each slot that is empty
    likely: NDArray[np.uint16]  # how many of each row could be copies. The others tell of the query's crowd


def partners_of(signatures: Signatures, queries: Positions, both_ways: bool) -> Partners:
    """With `both_ways`, a query also leads to the images that it is a crop of."""
    warps = WIDE_BOTH_WAYS if both_ways else WIDE
    ours = np.empty((len(queries), len(warps)), np.uint64)
    for block in blocks(len(queries), 512):
        ours[block] = warped_words(signatures[queries[block]], warps)
    theirs, strong = words_of(signatures), strong_bits_of(signatures)
    width = min(_MOST_SLOTS, max(SLOTS, _ALL_SLOTS // max(1, len(queries)))) if both_ways else SLOTS
    slots, most_bits = np.full((len(queries), width), _EMPTY, np.uint32), _MOST_DIFFERING_BITS[both_ways]

    def useful_bits() -> NDArray[np.uint8]:
        """With more differing bits than its worst score, a partner takes none of a query's slots."""
        limits: NDArray[np.uint8] = np.minimum(slots.max(axis=1) >> _PARTNER_BITS, most_bits).astype(np.uint8)
        return limits

    if ours.size <= _FEW_WORDS or ours.size * len(theirs) * len(TURNS) <= _FEW_COMPARISONS[both_ways]:
        turned = _in_turns(ours.ravel(), _FLIPS).reshape(len(ours), len(warps) * len(TURNS))  # the fewer of the two
        hits = _among_all(turned, theirs, strong, most_bits)
    else:
        theirs, strong = _in_turns(theirs, _FLIPS), _in_turns(strong, 0 * _FLIPS)
        hits = _among_neighbours(ours, theirs, strong, useful_bits, queries)
    for numbers, partners, scores in hits:
        mixed = (queries[numbers] << 32 | partners).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        places = numbers * width + ((mixed >> np.uint64(32)).view(np.intp) * width >> 32)
        entries = np.minimum(scores, _WORST_SCORE).astype(np.intp) << _PARTNER_BITS | partners
        np.minimum.at(slots.ravel(), places, np.where(partners == queries[numbers], _EMPTY, entries).astype(np.uint32))
    del ours, theirs, strong
    slots.sort()
    likely = (slots < _LIKELY_SCORE[both_ways] + 1 << _PARTNER_BITS).sum(axis=1, dtype=np.uint16)
    return Partners(np.where(slots == _EMPTY, -1, (slots % (1 << _PARTNER_BITS)).view(np.int32)), likely)


def blocks(count: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _in_turns(words: Words, flips: Words) -> Words:
    result = np.empty((len(words), len(TURNS)), np.uint64)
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


def _scores(differing: Words, strong: Words) -> NDArray[np.uint8]:
    scores: NDArray[np.uint8] = _bit_counts(differing) + 3 * _bit_counts(differing & strong)
    return scores


def _among_all(ours: Words, theirs: Words, strong: Words, most_bits: int) -> Iterator[Hits]:
    for columns in blocks(len(theirs)):
        others = theirs[columns]
        for rows in blocks(ours.size, 2 * _BLOCK // len(others)):
            differing = (ours.ravel()[rows, None] ^ others).ravel()
            if len(close := np.flatnonzero(_bit_counts(differing) <= most_bits)):
                row, column = np.divmod(close, len(others))
                scores = _scores(differing[close], strong[columns][column])
                yield (rows.start + row) // ours.shape[1], columns.start + column, scores


def _among_neighbours(
    ours: Words, theirs: Words, strong: Words, useful_bits: Callable[[], NDArray[np.uint8]], queries: Positions
) -> Iterator[Hits]:
    """It shuffles the bits of all three in place. The more words there are, the more often they have to be sorted."""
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

    for number in range(max(36, 6 * len(theirs).bit_length() - 64)):
        for each in (ours, theirs, strong):
            _shuffle_bits(each.ravel(), number)
        if number % 4 == 0:
            limits = useful_bits()
        sort(theirs, keys)
        for block in blocks(len(keys)):
            words[block] = words_at(theirs, keys[block])
        for run in blocks(len(ours), 2 * _BLOCK):
            sort(ours[run], wanted := np.empty(ours[run].size, np.uint64))
            for some in (wanted[block] for block in blocks(len(wanted))):
                numbers, own = places_of(some)[0] + run.start, words_at(ours[run], some)
                # Among equal words, each image looks beside itself, so that they are all linked in the end.
                at = keys.searchsorted(some & ~low | (queries[numbers] << _TAG_BITS).view(np.uint64))
                most_bits = limits.take(numbers)
                for step in _NEIGHBOURS:
                    differing = own ^ words.take(at + step, mode="clip")
                    close = np.flatnonzero(_bit_counts(differing) <= most_bits)
                    found = keys.take(at[close] + step, mode="clip")
                    yield numbers[close], places_of(found)[0], _scores(differing[close], words_at(strong, found))


def _shuffle_bits(words: Words, number: int) -> None:
    """The choices come from a hash, since a random generator could change between versions."""
    shift = 1 << number % 5
    mask = rank(number, "swap") & sum(1 << bit for bit in range(64) if not bit & shift)
    for some in (words[block] for block in blocks(len(words))):
        _swap_bits(some, shift, mask)
        some[:] = some << np.uint64(23) | some >> np.uint64(41)
