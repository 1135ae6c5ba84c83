"""The good inputs that a scan found. They are kept packed, and in a temporary file once they are many."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain
from operator import sub
from pathlib import Path

import msgspec
from xxhash import xxh3_128_digest

from tfbuild.errors import TfbuildError
from tfbuild.model.columns import DigestIndex, slices
from tfbuild.model.index import ExampleId, Member
from tfbuild.model.plan import Found
from tfbuild.scan.spool import Spool
from tfbuild.text import printable

_SMALL_ROW = 2048  # a read of less costs mostly the call

_Content = bytes | tuple[int, int]  # or the start and the length of a large one


class _MemberOnly(msgspec.Struct, array_like=True, gc=False):
    """The start of a row."""

    member: Member


_pack = msgspec.msgpack.Encoder().encode
_unpack_rows = msgspec.msgpack.Decoder(list[tuple[Member, str | None, int, _Content, float | None]]).decode
_unpack_members = msgspec.msgpack.Decoder(list[_MemberOnly]).decode


class FoundTable:
    """Call `extend` with the inputs in the sources' order, and then `finish`. After that it is a `FoundInputs`."""

    def __init__(self, sources: list[str], folder: Path | None) -> None:
        """`folder` is where a temporary file may go, and need not exist. None is the system's temporary folder."""
        self.sources, self._rows = sources, Spool(folder)
        self._contents = Spool(folder)  # the large ones, such as polygons, which would swell each batch of rows
        self._offsets, self._count = array("q", [0]), 0
        self._roots: dict[str, int] = {}  # a row holds its root's number, since a path need not be valid UTF-8
        self._id_digests = bytearray()

    def extend(self, inputs: list[Found]) -> None:
        roots = self._roots
        rows = [
            _pack((e.member, e.split, roots.setdefault(e.root, len(roots)), self._stored(e.read_content()), e.target))
            for e in inputs
        ]
        self._append(b"".join(rows), map(len, rows))
        self._count += len(rows)
        self._id_digests += _id_digests([each.member for each in inputs])

    def _stored(self, content: bytes) -> _Content:
        return content if len(content) < _SMALL_ROW else (self._contents.append(content), len(content))

    def finish(self) -> None:
        """Raises if a source has a key twice."""
        self._rows.flush()
        self._contents.flush()
        self._root_names = list(self._roots)
        index, self._id_digests = DigestIndex(self._id_digests), bytearray()
        for position in index.repeats():
            source, key = self.members([position])[0].id
            raise TfbuildError(f'the source "{source}" has {printable(key)} in two places. Remove one.')

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Found]:
        return chain.from_iterable(map(self.inputs, slices(range(len(self)))))

    def inputs(self, positions: Sequence[int]) -> list[Found]:
        roots, rows = self._root_names, _unpack_rows(self._packed(positions))
        return [
            Found(member, split, roots[root], content if isinstance(content, bytes) else self._reader(*content), target)
            for member, split, root, content, target in rows
        ]

    def _reader(self, start: int, length: int) -> Callable[[], bytes]:
        return partial(self._contents.read, [start], [length])

    def members(self, positions: Sequence[int]) -> list[Member]:
        return [row.member for row in _unpack_members(self._packed(positions))]

    def position(self, id: ExampleId) -> int | None:
        return self._by_id.find(xxh3_128_digest(f"{id[0]}\0{id[1]}".encode()))

    def get(self, id: ExampleId) -> Found | None:
        position = self.position(id)
        return None if position is None else self.inputs([position])[0]

    def gather(self, positions: Sequence[int]) -> Sequence[int]:
        """Copies these rows to the end of the file, where a batch of them takes one read, and returns the copies."""
        if not self._rows.is_on_disk or self._offsets[self._count] > _SMALL_ROW * self._count:
            return positions
        first = len(self._offsets) - 1
        for batch in slices(positions):
            starts, lengths = self._ranges(batch)
            self._append(self._rows.read(starts, lengths), lengths)
        self._rows.flush()
        return range(first, first + len(positions))

    @cached_property
    def _by_id(self) -> DigestIndex:
        """`finish` does not keep its own, since a first build looks nothing up and needs the memory."""
        digests = bytearray()
        for positions in slices(range(len(self))):
            digests += _id_digests(self.members(positions))
        return DigestIndex(digests)

    def _append(self, rows: bytes, lengths: Iterable[int]) -> None:
        self._rows.append(rows)
        self._offsets.extend(accumulate(lengths, initial=self._offsets.pop()))

    def _packed(self, positions: Sequence[int]) -> bytes:
        """The rows as one MessagePack array."""
        if isinstance(positions, range):
            start = self._offsets[positions.start]
            rows = self._rows.read([start], [self._offsets[positions.stop] - start])
        else:
            rows = self._rows.read(*self._ranges(positions))
        return b"\xdd" + len(positions).to_bytes(4) + rows

    def _ranges(self, positions: Sequence[int]) -> tuple[list[int], list[int]]:
        offsets = self._offsets
        starts = [offsets[position] for position in positions]
        return starts, list(map(sub, [offsets[position + 1] for position in positions], starts))


def _id_digests(members: Iterable[Member]) -> bytes:
    return b"".join([xxh3_128_digest(f"{member.source}\0{member.key}".encode()) for member in members])
