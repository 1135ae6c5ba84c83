"""The good inputs that a scan found. They are kept packed, and in a temporary file once they are many."""

import contextlib
import os
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice
from pathlib import Path

import msgspec
from xxhash import xxh3_128_digest

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.model.columns import DigestIndex, batched, byte_ranges
from tfbuild.model.index import ExampleId, Member
from tfbuild.model.plan import Found
from tfbuild.text import printable

_MOST_IN_MEMORY = 2 << 20


class _MemberOnly(msgspec.Struct, array_like=True, gc=False):
    """The start of a row."""

    member: Member


_pack = msgspec.msgpack.Encoder().encode
_unpack_rows = msgspec.msgpack.Decoder(list[tuple[Member, str | None, int, bytes]]).decode
_unpack_members = msgspec.msgpack.Decoder(list[_MemberOnly]).decode


class FoundTable:
    """Call `extend` with the inputs in the sources' order, and then `finish`. After that it is a `FoundInputs`."""

    def __init__(self, sources: list[str], folder: Path | None) -> None:
        """`folder` is where a temporary file may go, and need not exist. None is the system's temporary folder."""
        self.sources, self._rows = sources, _Spool(folder)
        self._offsets = array("q", [0])
        self._roots: dict[str, int] = {}  # a row holds its root's number, since a path need not be valid UTF-8
        self._id_digests = bytearray()

    def extend(self, inputs: list[Found]) -> None:
        roots = self._roots
        rows = [_pack((e.member, e.split, roots.setdefault(e.root, len(roots)), e.content)) for e in inputs]
        self._rows.append(b"".join(rows))
        self._offsets.extend(islice(accumulate(map(len, rows), initial=self._offsets[-1]), 1, None))
        self._id_digests += _id_digests([each.member for each in inputs])

    def finish(self) -> None:
        """Raises if a source has a key twice."""
        self._rows.finish()
        self._root_names = list(self._roots)
        index, self._id_digests = DigestIndex(self._id_digests), bytearray()
        for position in index.repeats():
            source, key = self.members([position])[0].id
            raise TfbuildError(f'the source "{source}" has {printable(key)} in two places. Remove one.')

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Found]:
        return chain.from_iterable(map(self.inputs, batched(range(len(self)))))

    def inputs(self, positions: Sequence[int]) -> list[Found]:
        roots, rows = self._root_names, _unpack_rows(self._packed(positions))
        return [Found(member, split, roots[root], content) for member, split, root, content in rows]

    def members(self, positions: Sequence[int]) -> list[Member]:
        return [row.member for row in _unpack_members(self._packed(positions))]

    def position(self, id: ExampleId) -> int | None:
        return self._by_id.find(xxh3_128_digest(f"{id[0]}\0{id[1]}".encode()))

    def get(self, id: ExampleId) -> Found | None:
        position = self.position(id)
        return None if position is None else self.inputs([position])[0]

    @cached_property
    def _by_id(self) -> DigestIndex:
        """`finish` does not keep its own, since a first build looks nothing up and needs the memory."""
        digests = bytearray()
        for positions in batched(range(len(self))):
            digests += _id_digests(self.members(positions))
        return DigestIndex(digests)

    def _packed(self, positions: Sequence[int]) -> bytes:
        """The rows as one MessagePack array."""
        header = b"\xdd" + len(positions).to_bytes(4)
        return b"".join([header, *self._rows.read(byte_ranges(self._offsets, positions))])


def _id_digests(members: Iterable[Member]) -> bytes:
    return b"".join([xxh3_128_digest(f"{member.source}\0{member.key}".encode()) for member in members])


class _Spool:
    """Bytes that move to a file when they grow large. The file has no name, so a crash leaves nothing behind."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._unwritten = folder, bytearray()
        self._descriptor: int | None = None
        self._reading = threading.Lock()  # threads that take turns at each short read only hand the GIL around

    def append(self, data: bytes) -> None:
        self._unwritten += data
        if len(self._unwritten) > _MOST_IN_MEMORY:
            self._write()

    def finish(self) -> None:
        if self._descriptor is not None:
            self._write()

    def read(self, ranges: list[tuple[int, int]]) -> Sequence[bytes | bytearray]:
        if (descriptor := self._descriptor) is None:
            return [self._unwritten[start:end] for start, end in ranges]
        with self._reading, self._explained():
            if len(ranges) == 1:  # a run of rows may be more than one call returns
                ranges = [(at, min(at + 2**30, ranges[0][1])) for at in range(*ranges[0], 2**30)]
            return [os.pread(descriptor, end - start, start) for start, end in ranges]

    def _write(self) -> None:
        with self._explained():
            if self._descriptor is None:
                if self._folder:
                    disk.make_folder(self._folder)
                with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            disk.write(self._descriptor, [bytes(self._unwritten)])
        self._unwritten.clear()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with explained(self._folder or tempfile.tempdir or "TMPDIR"):
                yield
        except TfbuildError as error:
            other = "" if self._folder else " TMPDIR chooses another folder."
            raise TfbuildError(f"the temporary list of the inputs cannot be kept in {error}{other}") from error
