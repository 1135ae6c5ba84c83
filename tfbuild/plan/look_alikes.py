"""Finds the near-duplicates of a plan's new images, among each other and among all that the index has or remembers.

The search goes by signatures alone, so it reads no image, and it recognises one whose file is gone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tfbuild.model.batches import batched, slices
from tfbuild.model.index import Member, Removed
from tfbuild.scan.index_table import Hashes, IndexTable, Positions, as_column, image_hash, is_among, joined_signatures
from tfbuild.scan.inputs import Inputs
from tfbuild.similarity import SIZE

if TYPE_CHECKING:
    from tfbuild.similarity.search import Links

_HASH = 32  # characters, at the start of `Member.content`


class LookAlikes(Struct):
    """Images are known by their hashes."""

    groups: list[list[str]] = []  # each holds a new image, and what a chain of near-duplicates ties it to
    replaced: dict[str, Removed] = {}  # for each that is an edit of an image which left just now, that one
    unjudged: int = 0  # how many new images are near others, and may only look alike


class Listed(NamedTuple):
    """Images in an order, of which only a few are needed whole."""

    images: Hashes
    signatures: bytes | bytearray  # `SIZE` bytes for each, all 0 where it has none
    at: Callable[[Positions], Sequence[Member | Removed]]


def listed(count: int, read: Callable[[Sequence[int]], Sequence[Member | Removed]]) -> Listed:
    images, signatures = np.empty(count, np.uint64), bytearray()
    for positions in slices(range(count)):
        rows = read(positions)
        images[positions[0] : positions[-1] + 1] = as_column([image_hash(each.hash) for each in rows])
        signatures += joined_signatures(rows)
    return Listed(images, signatures, lambda some: [row for batch in slices(some.tolist()) for row in read(batch)])


def signature_of(member: Member, signatures: Mapping[str, bytes]) -> bytes:
    """They are by hash or, for a picture that is not its example's main file, by `Member.content`."""
    return signatures.get(member.content) or signatures.get(member.hash, b"")


def missing_signatures(indexed: IndexTable, inputs: Inputs, further: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the signatures that the scan has for members that have none. It is blank for an LFS pointer."""
    missing: dict[str, bytes] = {}
    for members in batched(each.member for each in indexed.members(np.flatnonzero(indexed.column("unsigned")))):
        positions, hashes = inputs.positions([each.id for each in members]), {each.hash for each in members}
        for each in (each for each in inputs.members([at for at in positions if at >= 0]) if each.hash in hashes):
            name = each.content if each.content in further else each.hash
            missing[name] = further.get(name, each.signature)
    return missing


def find_look_alikes(
    incoming: Listed,
    indexed: IndexTable,
    *,
    removed: list[Removed],
    missing: Mapping[str, bytes],
    left: list[Removed],
    overwritten: Mapping[str, list[Removed]],
    unchanged: Iterable[int],
    thorough: bool,
) -> LookAlikes:
    """Searches for the incoming images, but for those at the `unchanged` positions.

    Some images have `left` their keys just now, and `overwritten` has those by the hash of what took their place.
    """
    if not incoming.signatures.strip(b"\0"):
        return LookAlikes()
    from tfbuild.similarity.search import find_links
    from tfbuild.similarity.signature import as_signatures

    others = [*removed, *(Removed("", "", name[:_HASH], "", signature) for name, signature in missing.items())]
    lists = [
        incoming,
        Listed(indexed.column("image"), indexed.signatures(), lambda at: [e.member for e in indexed.members(at)]),
        listed(len(others), lambda positions: [others[at] for at in positions]),
    ]
    is_new = np.full(sum(len(each.images) for each in lists), False)
    is_new[: len(incoming.images)] = True
    is_new[list(unchanged)] = False
    images = np.concatenate([each.images for each in lists])
    signatures = as_signatures(b"".join([each.signatures for each in lists]))
    rows = np.flatnonzero(signatures.view(f"S{SIZE}")[:, 0] != b"")
    if not is_new[rows].any():
        return LookAlikes()
    searched = signatures if len(rows) == len(images) else signatures[rows]
    links = find_links(searched, np.flatnonzero(is_new[rows]), thorough=thorough)

    names = links.groups[links.pictures]
    grouped = np.flatnonzero(_has_several(names, images[rows]) & np.isin(names, names[is_new[rows]]))
    groups, pictures, new = defaultdict[int, set[str]](set), {}, set()
    for at, row in zip(grouped.tolist(), _rows_at(lists, rows[grouped]), strict=True):
        groups[names[at]].add(row.hash)
        pictures[row.hash] = int(links.pictures[at])
        if is_new[rows[at]]:
            new.add(row.hash)
    gone = [each for each in left if each.hash in pictures]
    gone = list(compress(gone, _absent([each.hash for each in gone], incoming.images)))
    unknown = list(compress(sorted(new), _absent(sorted(new), images[len(incoming.images) :]))) if gone else []
    return LookAlikes(
        groups=sorted(map(sorted, _disjoint(groups.values()))),
        replaced=_replacements(unknown, gone, overwritten, pictures, links),
        unjudged=int(links.unjudged[links.pictures[is_new[rows]]].sum()),
    )


def _disjoint(groups: Iterable[set[str]]) -> Iterable[set[str]]:
    """Joins those that share a hash, as they may if examples with one main file have different pictures."""
    owners: dict[str, set[str]] = {}
    for group in groups:
        others = {id(owners[hash]): owners[hash] for hash in group if hash in owners}.values()
        largest, *smaller = sorted([set[str](), *others], key=len, reverse=True)
        for each in (group, *smaller):
            largest |= each
            owners |= dict.fromkeys(each, largest)
    return {id(each): each for each in owners.values()}.values()


def _has_several(names: Positions, images: Hashes) -> NDArray[np.bool_]:
    """Whether the group of each row has more than one image."""
    one = np.empty(len(names), np.uint64)
    one[names] = images
    return np.isin(names, names[one[names] != images])


def _absent(hashes: list[str], images: Hashes) -> NDArray[np.bool_]:
    return ~is_among(as_column(map(image_hash, hashes)), images)


def _rows_at(lists: list[Listed], rows: Positions) -> Iterator[Member | Removed]:
    for each in lists:
        yield from each.at(rows[(rows >= 0) & (rows < len(each.images))])
        rows = rows - len(each.images)


def _replacements(
    new: list[str],
    gone: list[Removed],
    overwritten: Mapping[str, list[Removed]],
    pictures: Mapping[str, int],
    links: "Links",
) -> dict[str, Removed]:
    """Pairs new images with those that left: first under one key, and then the nearest first."""
    replaced, vacant = dict[str, Removed](), {(each.source, each.key): each for each in gone}
    for hash in new:
        for each in overwritten.get(hash, ()):
            if (each.source, each.key) in vacant and len({links.groups[pictures[h]] for h in (hash, each.hash)}) == 1:
                replaced.setdefault(hash, vacant.pop((each.source, each.key)))
    arrivals, vacancies = defaultdict[int, list[str]](list), defaultdict[int, list[Removed]](list)
    for hash in (each for each in new if each not in replaced):
        arrivals[pictures[hash]].append(hash)
    for each in vacant.values():
        vacancies[pictures[each.hash]].append(each)
    wanted = np.isin(np.arange(len(links.groups)), list(arrivals))
    for picture, other in chain(((each, each) for each in arrivals), links.nearest_first(wanted)):
        while arrivals[picture] and vacancies[other]:
            replaced[arrivals[picture].pop()] = vacancies[other].pop()
    return replaced
