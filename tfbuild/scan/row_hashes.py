"""Finds the inputs that differ from an index, by comparing eight-byte hashes of the rows that they give."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from tfbuild.index.files import IndexFiles
from tfbuild.model.index import ExampleId, Member, Skipped
from tfbuild.scan.cache import Cache, Chunk, pack

_BATCH = 4096


def member_hash(member: Member, given_split: str | None) -> int:
    """Covers what a source decides about a member. The planner chooses the rest."""
    row = member.source, member.key, member.hash, member.annotation, member.label, member.boxes, given_split
    return xxh3_64_intdigest(pack(row))


def skipped_hash(row: Skipped) -> int:
    return xxh3_64_intdigest(pack(row))


class Batch(NamedTuple):
    """Some rows of an index."""

    hashes: bytes
    ids: Callable[[], list[ExampleId]]


def rows_of_index(files: IndexFiles, *, with_skipped: bool) -> Iterator[Batch]:
    def batch(hashes: list[int], rows: list[Member] | list[Skipped]) -> Batch:
        return Batch(array("Q", hashes).tobytes(), lambda: [(row.source, row.key) for row in rows])

    members = files.all_members()
    while run := list(islice(members, _BATCH)):
        hashes = [member_hash(member, slot.split if member.split_given else None) for slot, member in run]
        yield batch(hashes, [member for _, member in run])
    skipped = files.skipped()
    yield batch([skipped_hash(row) if with_skipped else 0 for row in skipped], skipped)


def rows_of_chunks(cache: Cache, chunks: Iterable[tuple[str, Chunk]]) -> Iterator[Batch]:
    """The rows that an index has for these chunks, each of which comes with the name of its source."""

    def ids(source: str, chunk: Chunk) -> list[ExampleId]:
        return [(source, each.key) for each in cache.rows(chunk).inputs]

    return (Batch(cache.notes(chunk).row_hashes, partial(ids, source, chunk)) for source, chunk in chunks)


class Difference(NamedTuple):
    gone: set[ExampleId]  # the old rows that no input gives
    new: list[list[int]]  # for each chunk, the positions of the inputs that give none of the old rows


def difference(old: Iterable[Batch], chunks: list[bytes]) -> Difference:
    """`chunks` has the row hashes of each chunk."""
    import numpy

    def absent(hashes: bytes, others: "numpy.typing.NDArray[numpy.uint64]") -> list[int]:
        values = numpy.frombuffer(hashes, "Q")
        if not len(others):
            return list(range(len(values)))
        nearest = others.take(others.searchsorted(values), mode="clip")
        return list(map(int, numpy.flatnonzero(nearest != values)))

    now, seen, gone = numpy.sort(numpy.frombuffer(b"".join(chunks), "Q")), bytearray(), set[ExampleId]()
    for batch in old:
        seen += batch.hashes
        if positions := absent(batch.hashes, now):
            gone.update(map(batch.ids().__getitem__, positions))
    before = numpy.sort(numpy.frombuffer(seen, "Q"))
    return Difference(gone, [absent(hashes, before) for hashes in chunks])
