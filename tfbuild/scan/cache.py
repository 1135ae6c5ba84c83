"""The scan's cache: each source's inputs, with the stamps of their files and the results of checking them.

A small summary lists the parts of the sources. Their inputs lie in chunk files, which are named by their hash and
decoded only where something has changed. Whatever is damaged counts as absent.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.fs import disk, state_files
from tfbuild.fs.dependencies import Dependency
from tfbuild.fs.stamps import STAMP
from tfbuild.hashing import digest
from tfbuild.model.examples import Declared, Example, Input
from tfbuild.model.masks import MaskFile
from tfbuild.scan.agreement import Traits
from tfbuild.scan.check import NO_EXTRAS, Checked, Extras
from tfbuild.scan.spool import Spool
from tfbuild.sources.blocks import BlockRecord


class Notes(Struct, array_like=True):
    """What the scan needs to know about a chunk without decoding its inputs."""

    key_hashes: bytes = b""  # eight bytes for each input
    row_hashes: bytes = b""  # likewise, of the row that the index will have for it
    classes: list[str] = []  # as the source names them
    resolved: str = ""  # a hash of what `[labels]` made of those
    record: BlockRecord = msgspec.field(default_factory=BlockRecord)
    traits: Traits = msgspec.field(default_factory=Traits)


class Rows(Struct, array_like=True):
    """The content of a chunk. It has a stamp and a check for each of `files()`."""

    inputs: list[Input]
    checks: list[Checked | None] = []
    stamps: bytes = b""
    annotation_files: list[bytes] = []  # those that only this chunk's block was read from
    annotation_stamps: bytes = b""
    notes: Notes = msgspec.field(default_factory=Notes)

    def files(self) -> list[str | bytes]:
        """Each input's image (blank if it has none), and after those the masks."""
        images = [
            "" if not isinstance(each, Example) else each.path if each.encoded is None else each.encoded
            for each in self.inputs
        ]
        return [*images, *(mask.path if mask.encoded is None else mask.encoded for mask in self.masks().values())]

    def masks(self) -> dict[int, MaskFile]:
        """By the position of their inputs."""
        return {at: each.mask for at, each in enumerate(self.inputs) if isinstance(each, Example) and each.mask}


class _ChecksOnly(Struct, array_like=True):
    """The start of `Rows`, with the inputs left packed."""

    inputs: msgspec.Raw
    checks: list[Checked | None] = []


def joined_paths(files: list[str | bytes]) -> bytes:
    """Returns `Rows.files` in the form that `FileSystem.stamps` takes."""
    return os.fsencode("\0".join([each if isinstance(each, str) else "" for each in files]))


class Chunk(Struct, frozen=True, array_like=True):
    """A chunk's file has its paths, their stamps, its notes and its rows. So a stat helper needs no decoder."""

    name: str = ""  # blank until it is written
    files: int = 0
    paths_size: int = 0
    notes_size: int = 0
    key: str = ""  # of the block that it holds, if that need not be read again
    line: int = 0  # where that block started when it was read
    moved: int = 0  # how many lines it has moved since


class CachedPart(Struct):
    root: bytes
    dependencies: list[Dependency]
    declared: Declared
    chunks: list[Chunk]
    consulted_index: bool = False  # then it is valid only under the baseline's index
    summaries: str = ""  # the name of the file with the summaries of its blocks


class Baseline(Struct):
    """The published index that lists exactly the cached inputs."""

    index_hash: str
    allows_delta: bool  # whether the next plan depends only on the inputs that differ


class Summary(Struct):
    reading_key: str = ""  # a hash of all that decides how the sources are read
    checking_key: str = ""  # and of all that decides whether an image is good
    extras: Extras = NO_EXTRAS  # what every check has
    baseline: Baseline | None = None
    parts: dict[str, CachedPart] = {}


class DamagedChunk(Exception):
    pass


pack = msgspec.msgpack.Encoder().encode
unpack_rows = msgspec.msgpack.Decoder(Rows).decode
_unpack_notes = msgspec.msgpack.Decoder(Notes).decode


class Cache:
    def __init__(self, folder: Path, read: bool, write: bool) -> None:
        self.folder, self.is_writable = folder, write
        self._unwritten: dict[str, Callable[[], bytes]] = {}
        self._in_memory, self._spool = False, self.new_spool()
        self.summary = (state_files.load(folder / "summary", Summary) if read else None) or Summary()
        self._saved = digest(pack(self.summary))

    def new_spool(self) -> Spool:
        """Returns a place for chunks that hold the images themselves, which may not all fit in memory."""
        return Spool(self.folder if self.is_writable else None)

    def notes(self, chunk: Chunk) -> Notes:
        start = chunk.paths_size + chunk.files * STAMP.size
        with contextlib.suppress(msgspec.DecodeError):
            return _unpack_notes(self._read(chunk.name)[start : start + chunk.notes_size])
        raise DamagedChunk

    def rows(self, chunk: Chunk) -> Rows:
        data, start = self._read(chunk.name), chunk.paths_size + chunk.files * STAMP.size
        try:
            rows = unpack_rows(data[start + chunk.notes_size :])
            rows.notes = _unpack_notes(data[start : start + chunk.notes_size])
        except msgspec.DecodeError:
            raise DamagedChunk from None
        middle = chunk.paths_size + len(rows.checks) * STAMP.size
        rows.stamps, rows.annotation_stamps = bytes(data[chunk.paths_size : middle]), bytes(data[middle:start])
        return rows

    def checks(self, chunk: Chunk) -> list[Checked | None]:
        start = chunk.paths_size + chunk.files * STAMP.size + chunk.notes_size
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(self._read(chunk.name)[start:], type=_ChecksOnly).checks
        raise DamagedChunk

    def put(self, rows: Rows, chunk: Chunk) -> Chunk:
        """Stores the rows. Returns `chunk` with the name and the sizes of their file."""
        files, notes = rows.files(), pack(rows.notes)
        paths = b"\0".join([joined_paths(files), *rows.annotation_files] if files else rows.annotation_files)
        rest = pack(Rows(rows.inputs, rows.checks, annotation_files=rows.annotation_files))
        name = self._write(b"".join((paths, rows.stamps, rows.annotation_stamps, notes, rest)))
        count = len(files) + len(rows.annotation_files)
        return replace(chunk, name=name, files=count, paths_size=len(paths), notes_size=len(notes))

    def summaries(self, part: CachedPart) -> dict[str, bytes]:
        with contextlib.suppress(DamagedChunk, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._read(part.summaries), type=dict[str, bytes]) if part.summaries else {}
        return {}

    def put_summaries(self, summaries: dict[str, bytes]) -> str:
        return self._write(pack(summaries)) if summaries else ""

    def _read(self, name: str) -> memoryview:
        with contextlib.suppress(OSError):
            data = self._unwritten.get(name, (self.folder / name).read_bytes)()
            if digest(data) == name:
                return memoryview(data)
        raise DamagedChunk

    def _write(self, data: bytes) -> str:
        name = digest(data)
        if self.is_writable:
            disk.make_folder(self.folder)
            disk.write_file(self.folder / name, data, durable=False)
        if self._in_memory:
            self._unwritten[name] = lambda: data
        elif not self.is_writable:
            self._unwritten[name] = self._spool.set_aside(data)
        return name

    def keep_in_memory(self) -> None:
        """Keeps every new chunk in memory too, for a disk that has just damaged one."""
        self._in_memory = True

    def save_checkpoint(self, summary: Summary, *, obsolete: set[str]) -> None:
        """Saves the summary of an unfinished scan, and removes only the chunks with these names."""
        if self.is_writable:
            state_files.save(self.folder / "summary", summary)
            self._saved = ""
            for name in obsolete:
                disk.remove(self.folder / name)

    def save(self) -> None:
        """Saves the summary if it has changed, and removes the files that it no longer lists."""
        now = digest(pack(self.summary))
        if self.is_writable and now != self._saved:
            state_files.save(self.folder / "summary", self.summary)
            self._saved, parts = now, self.summary.parts.values()
            used = {"summary", *(part.summaries for part in parts), *(c.name for part in parts for c in part.chunks)}
            for name in disk.names_in(self.folder):
                if name not in used:
                    disk.remove(self.folder / name)
