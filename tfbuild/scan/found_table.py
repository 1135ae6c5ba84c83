"""Holds a scan's good inputs by position, in a temporary file. A table of SQLite took four times as long."""

import os
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import accumulate, repeat
from pathlib import Path

from msgspec import Struct, msgpack

from tfbuild.errors import explained
from tfbuild.fs import disk
from tfbuild.model.batches import slices, take
from tfbuild.model.index import Member
from tfbuild.model.plan import Found
from tfbuild.store import pack

# Larger contents, such as polygons, would swell each batch of rows, and are read only when they are written.
_SMALL_CONTENT = 2048


class _MemberOnly(Struct, array_like=True, gc=False):
    """The start of a row."""

    member: Member


class _Row(Struct, array_like=True, gc=False):
    member: Member
    split: str | None
    content: bytes | tuple[int, int]  # or where it is, and its length
    target: float | None


_unpack_rows = msgpack.Decoder(list[_Row]).decode
_unpack_members = msgpack.Decoder(list[_MemberOnly]).decode


class PackedRows(Struct):
    """Good inputs with one root, as a table takes them."""

    root: str
    positions: list[int]
    rows: bytes
    lengths: list[int]
    large: list[tuple[int, Found]]  # these are left for the table to pack


def pack_rows(found: Sequence[tuple[int, Found]]) -> PackedRows:
    """Takes inputs of one root, with their positions."""
    small = [(at, each) for at, each in found if isinstance(each.content, bytes) and len(each.content) < _SMALL_CONTENT]
    positions = [at for at, _ in small]
    rows = [pack((each.member, each.split, each.content, each.target)) for _, each in small]
    is_small = set(positions).__contains__
    large = [each for each in found if not is_small(each[0])] if len(small) < len(found) else []
    return PackedRows(found[0][1].root if found else "", positions, b"".join(rows), list(map(len, rows)), large)


class FoundTable:
    """Its file has no name. Several threads may use it at once."""

    def __init__(self, count: int, folder: Path | None) -> None:
        """`count` is the number of positions. Without a `folder`, the system's temporary one is used."""
        self._starts, self._lengths = array("q", [0]) * count, array("I", [0]) * count
        self._folder, self._size, self._lock = folder, 0, threading.Lock()
        self._roots: list[str] = []  # they are not in the rows, since a path need not be valid UTF-8
        self._root_numbers = array("I", [0]) * count

    def grow(self, count: int) -> int:
        """Adds positions, and returns the first."""
        for column in (self._starts, self._lengths, self._root_numbers):
            column.extend([0] * count)
        return len(self._starts) - count

    def add(self, packed: PackedRows, first: int = 0) -> None:
        """`first` is added to the positions."""
        large = [pack((e.member, e.split, self._put_aside(e.read_content()), e.target)) for _, e in packed.large]
        start, root = self._append(b"".join([packed.rows, *large])), len(self._roots)
        self._roots.append(packed.root)
        positions = packed.positions + [at for at, _ in packed.large]
        starts, lengths, roots = self._starts, self._lengths, self._root_numbers
        for at, length in zip(positions, [*packed.lengths, *map(len, large)], strict=True):
            starts[first + at], lengths[first + at], roots[first + at] = start, length, root
            start += length

    def members(self, positions: Sequence[int]) -> list[Member]:
        return [row.member for row in _unpack_members(_as_array(len(positions), self._rows(positions)))]

    def found(self, positions: Sequence[int]) -> list[Found]:
        rows = _unpack_rows(_as_array(len(positions), self._rows(positions)))
        roots = map(self._roots.__getitem__, take(self._root_numbers, positions))
        return [
            Found(row.member, row.split, root, c if type(c := row.content) is bytes else self._reader(*c), row.target)
            for row, root in zip(rows, roots, strict=True)
        ]

    def gather(self, positions: Sequence[int]) -> range:
        """Copies these rows to new positions, where a batch of them takes one read. Returns those."""
        first = len(self._starts)
        for batch in slices(positions):
            lengths = take(self._lengths, batch)
            self._starts.extend(accumulate(lengths[:-1], initial=self._append(self._rows(batch))))
            self._lengths.extend(lengths)
            self._root_numbers.extend(take(self._root_numbers, batch))
        return range(first, len(self._starts))

    def _put_aside(self, content: bytes) -> tuple[int, int]:
        return self._append(content), len(content)

    def _reader(self, start: int, length: int) -> Callable[[], bytes]:
        return partial(self._read, [start], [length])

    def _rows(self, positions: Sequence[int]) -> bytes:
        starts, lengths = take(self._starts, positions), take(self._lengths, positions)
        if isinstance(positions, range) and starts and [*accumulate(lengths[:-1], initial=starts[0])] == [*starts]:
            starts, lengths = starts[:1], [sum(lengths)]
        return self._read(starts, lengths)

    def _read(self, starts: Sequence[int], lengths: Sequence[int]) -> bytes:
        with self._lock, self._explained():  # threads that take turns at each short read only hand the GIL around
            return b"".join(map(os.pread, repeat(self._descriptor), lengths, starts))

    def _append(self, data: bytes) -> int:
        with self._lock, self._explained():
            disk.write(self._descriptor, [data])
            self._size += len(data)
            return self._size - len(data)

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self._folder or f"{tempfile.tempdir or ''} (TMPDIR)")

    @cached_property
    def _descriptor(self) -> int:
        with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
            weakref.finalize(self, os.close, descriptor := os.dup(file.fileno()))
        return descriptor


def _as_array(count: int, rows: bytes) -> bytes:
    """Puts the header of a MessagePack array in front of its items."""
    return b"\xdd" + count.to_bytes(4) + rows
