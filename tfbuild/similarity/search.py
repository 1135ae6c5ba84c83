"""Finds the pairs of near-duplicates among signatures, and the groups that they form.

Two slides under one microscope can be nearer to each other than a photo is to its cropped copy, so no one distance
serves. An image's *crowd* is how far away its twelfth nearest image is, and a near-duplicate has to be much nearer than
that. The next frame of a video is, since later frames are ever further away. Among slides, all are about as far.
So are the photos of a *burst*, but those are few, and the rest of the set is unlike them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tfbuild.similarity import SIZE
from tfbuild.similarity.candidates import SLOTS, blocks, partners_of
from tfbuild.similarity.distance import (
    Floats,
    Positions,
    all_distances,
    close_distances,
    plain_distances,
    rough_distances,
    spottiness,
)
from tfbuild.similarity.signature import Signatures, as_signatures, plainness_of

# These are distances. Of three million pairs of unrelated photos, the closest are 0.27 apart, but for lone spots.
_NEAR = np.array([0.21, 0.12, 0.03], np.float32)  # by plainness: few strokes or shapes are easily alike by chance
_SAME = np.array([0.016, 0.004, 0.004], np.float32)  # as most resized copies are, whatever the crowd
_CROWD = 12
_STANDS_OUT = np.array([0.4, 0.2, 0.1], np.float32)  # times the crowd
_IN_A_BURST = np.array([0.1, 0.03, 0], np.float32)
_LARGEST_BURST = 100  # pictures, and at most a third of all
_SAMPLE = 1024  # images by which a crowd is measured, besides the partners
_SMALL_SET = 2000
_QUERIES_FOR_EACH = 20  # image whose links are wanted
_WARPED_SHARE = 1 / 3  # of an image's slots, since laying one over another is slow
_MOST_ALIGNED = 2  # partners of an image
_PAIRS_AT_ONCE = 2048
_ROUGH_FACTOR = 1.75  # a pair's rough distance may be this many times the limit
_GAIN = 0.75
_DOUBTED, _CLOSE = 1, 2  # marks a pair that is near and yet not linked, and one that would be in a burst


class Links(NamedTuple):
    """What a search found. Equal signatures are one *picture*, and pictures are known by their numbers."""

    pictures: Positions  # of the signatures that were searched
    first: Positions  # a pair may be listed both ways round
    second: Positions
    distances: Floats
    groups: Positions  # for each picture, the lowest one that a chain of links leads to
    unjudged: NDArray[np.bool_]  # for each picture, whether it is near one of another group, and may only look alike

    def nearest_first(self, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
        """Yields, both ways round, the links that start at a wanted picture."""
        first, second = np.concatenate([self.first, self.second]), np.concatenate([self.second, self.first])
        order = np.argsort(np.tile(self.distances, 2), kind="stable")
        order = order[wanted[first[order]]]
        return zip(first[order].tolist(), second[order].tolist(), strict=True)


def find_links(signatures: Signatures, among: Positions | None = None, *, thorough: bool = False) -> Links:
    """With `among`, it finds only the links of the signatures at those positions.

    That takes far less time and misses a few more, unless it is `thorough`.
    """
    with threadpool_limits(1, "blas"):  # its threads spin between small products, which is slow on a busy machine
        return _find_links(signatures, among, thorough)


def _find_links(signatures: Signatures, among: Positions | None, thorough: bool) -> Links:
    _, firsts, pictures = np.unique(_folded(signatures), return_index=True, return_inverse=True)
    distinct = signatures.take(firsts, axis=0)
    wanted = np.full(len(distinct), among is None)
    wanted[pictures[among] if among is not None else []] = True
    # An original leads to its crop more surely than the crop to the original, so all are queries if that costs little.
    queries = np.flatnonzero(wanted | (thorough or len(distinct) <= max(_SMALL_SET, _QUERIES_FOR_EACH * wanted.sum())))
    both_ways = len(queries) < len(distinct)
    partners, likely = partners_of(distinct, queries, both_ways)
    found = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    doubts, hopeful = np.zeros(partners.shape, np.uint8), np.flatnonzero(likely)
    for rows in (hopeful[block] for block in blocks(len(hopeful), _PAIRS_AT_ONCE // partners.shape[1])):
        distances, is_linked, doubts[rows] = _judge(distinct, queries[rows], partners[rows], likely[rows], both_ways)
        ours = queries[rows][np.nonzero(is_linked)[0]].astype(np.int32)
        found.append((ours, partners[rows][is_linked], distances[is_linked]))
    first, second, distances = map(np.concatenate, zip(*found, strict=True))
    found = [
        (first, second, distances),
        _bursts(distinct, _joined(np.arange(len(distinct)), first, second), queries, partners, doubts),
    ]
    first, second, distances = map(np.concatenate, zip(*found, strict=True))
    is_wanted = wanted[first] | wanted[second]
    first, second, distances = first[is_wanted], second[is_wanted], distances[is_wanted]
    groups, unjudged = _joined(np.arange(len(distinct)), first, second), np.full(len(distinct), False)
    for block in blocks(len(queries)):
        apart = (doubts[block] > 0) & (groups[queries[block], None] != groups[partners[block]])
        unjudged[queries[block][apart.any(axis=1)]] = unjudged[partners[block][apart]] = True
    return Links(pictures, first, second, distances, groups, unjudged)


def near(signature: bytes, others: Sequence[bytes]) -> dict[int, float]:
    """Compares one signature with all the others. Returns the distance of each that is near, by its position."""
    positions = [at for at, other in enumerate(others) if len(other) == SIZE]
    if len(signature) != SIZE:
        return {}
    signatures = as_signatures(b"".join([*(others[at] for at in positions), signature]))
    found: dict[int, float] = {}
    for block in blocks(len(positions), 1024):
        theirs = np.arange(block.start, block.stop)
        ours = np.full_like(theirs, len(positions))
        theirs = theirs[_rough(signatures, ours, theirs, True) <= _ROUGH_FACTOR * _NEAR[0]]
        if len(theirs):
            pairs = signatures[ours[: len(theirs)]], signatures[theirs]
            distances = np.minimum(plain_distances(pairs[0], pairs[1][:, None])[:, 0], close_distances(*pairs))
            found |= {positions[at]: float(d) for at, d in zip(theirs, distances, strict=True) if d <= _NEAR[0]}
    return found


def _folded(signatures: Signatures) -> NDArray[np.uint64]:
    """A hash of each. Pictures are numbered in its order, so the order of the signatures decides nothing."""
    hashes = np.zeros(len(signatures), np.uint64)
    for block in blocks(len(signatures)):
        for start in (*range(0, SIZE - 8, 8), SIZE - 8):
            mixed = (hashes[block] ^ signatures[block, start : start + 8].view("<u8")[:, 0]) * np.uint64(2**64 // 7 | 1)
            hashes[block] = mixed ^ mixed >> np.uint64(29)
    return hashes


def _judge(
    signatures: Signatures, queries: Positions, partners: NDArray[np.int32], likely: NDArray[np.uint16], both_ways: bool
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.uint8]]:
    """For each slot: the distance, whether the two are near-duplicates, and the mark of a doubt, or 0."""
    ours, theirs, filled = np.broadcast_to(queries[:, None], partners.shape), partners.astype(np.intp), partners >= 0
    first, rows_of_partners = signatures[queries], signatures[theirs]
    rough = np.full(partners.shape, 2, np.float32)
    distances = np.where(filled, plain_distances(first, rows_of_partners), rough)
    plainness = np.minimum(plainness_of(first)[:, None], plainness_of(rows_of_partners))
    crowds = np.sort(distances[:, :SLOTS], axis=1)[:, _CROWD - 1]

    # A warp itself adds some distance, so in a close crowd no cropped copy could stand out.
    limits = np.minimum(_NEAR[plainness], _STANDS_OUT[plainness] * crowds[:, None])
    unsure = (np.arange(partners.shape[1]) < likely[:, None]) & (distances > limits) & (limits > _NEAR[-1])
    if (unsure := unsure & (unsure.cumsum(axis=1) <= _WARPED_SHARE * partners.shape[1])).any():
        rough[unsure] = _rough(signatures, ours[unsure], theirs[unsure], both_ways)
    ranks = np.argsort(np.argsort(rough, axis=1, kind="stable"), axis=1)
    # Look-alikes are nearest as they are, so in a crowd only a pair that a wide warp has brought nearer is aligned.
    may_gain = (limits == _NEAR[plainness]) | (rough <= np.maximum(limits, _GAIN * distances))
    if (hopeful := (ranks < _MOST_ALIGNED) & (rough <= _ROUGH_FACTOR * limits) & may_gain).any():
        close = close_distances(signatures[ours[hopeful]], signatures[theirs[hopeful]])
        distances[hopeful] = np.minimum(distances[hopeful], close)

    # A tick on a leaf and a skier on snow are each one dark spot, so those must be as close as plain pictures.
    if (loose := (distances > _NEAR[-1]) & (distances <= limits)).any():
        limits[loose] = np.minimum(limits[loose], _NEAR[_spottiness(signatures, ours[loose], theirs[loose])])
    is_same = distances <= _SAME[plainness]
    if len(signatures) > _CROWD and (rows := ((distances <= limits) & ~is_same).any(axis=1)).any():
        sampled = np.partition(all_distances(signatures[queries[rows]], signatures[:_SAMPLE]), _CROWD, axis=1)
        limits[rows] = np.minimum(limits[rows], _STANDS_OUT[plainness[rows]] * sampled[:, _CROWD, None])
    is_linked = is_same | (distances <= limits)
    doubts = np.select([is_linked, distances <= _IN_A_BURST[plainness], distances <= _NEAR[0]], [0, _CLOSE, _DOUBTED])
    return distances, is_linked, doubts.astype(np.uint8)


def _bursts(
    signatures: Signatures,
    groups: Positions,
    queries: Positions,
    partners: NDArray[np.int32],
    doubts: NDArray[np.uint8],
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats]:
    """Links the close pairs of each small crowd. Its size is known only if all its pictures are queries."""
    crowds = groups
    for block in blocks(len(queries)):
        rows, slots = np.nonzero(doubts[block])
        crowds = _joined(crowds, queries[block][rows], partners[block][rows, slots])
    sizes, searched = (np.bincount(each, minlength=len(crowds)) for each in (crowds, crowds[queries]))
    is_burst = (sizes == searched) & (sizes <= min(_LARGEST_BURST, len(crowds) // 3))
    rows, slots = np.nonzero((doubts == _CLOSE) & is_burst[crowds[queries], None])
    first, second, kept = queries[rows], partners[rows, slots], np.empty(len(rows), bool)
    for block in blocks(len(rows), _PAIRS_AT_ONCE):
        kept[block] = _spottiness(signatures, first[block], second[block]) < 2
    return first[kept].astype(np.int32), second[kept], np.full(kept.sum(), _IN_A_BURST[0])


def _spottiness(signatures: Signatures, first: Positions, second: NDArray[np.integer]) -> Positions:
    return np.minimum(spottiness(signatures[first]), spottiness(signatures[second]))


def _rough(signatures: Signatures, first: Positions, second: Positions, both_ways: bool) -> Floats:
    one_way = rough_distances(signatures, first, second)
    return np.minimum(one_way, rough_distances(signatures, second, first)) if both_ways else one_way


def _joined(groups: Positions, first: NDArray[np.integer], second: NDArray[np.integer]) -> Positions:
    """A union-find that takes all the links at once."""
    names = groups.copy()
    while len(first):
        ours, theirs = names[first], names[second]
        np.minimum.at(names, np.maximum(ours, theirs), np.minimum(ours, theirs))
        while not np.array_equal(above := names[names], names):
            names = above
        apart = names[first] != names[second]
        first, second = first[apart], second[apart]
    return names
