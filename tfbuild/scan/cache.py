"""The scan's cache: each source's inputs, with the stamps of their files and the results of checking them.

A small summary lists the parts of the sources. Their inputs lie in chunk files, which are named by their hash and
opened only where something has changed. Whatever is damaged counts as absent.
"""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from tfbuild.fs import disk, state_files
from tfbuild.fs.dependencies import Dependency
from tfbuild.hashing import digest
from tfbuild.model.examples import Declared, Example, Input
from tfbuild.scan.check import Checked


class Rows(Struct, array_like=True):
    """The content of a chunk. It has a stamp and a check for each of `files()`."""

    inputs: list[Input]
    stamps: bytes
    checks: list[Checked | None]

    def files(self) -> list[str | bytes]:
        """Each input's image (blank if it has none), and after those the inputs' other files."""
        images = [
            "" if not isinstance(each, Example) else each.path if each.encoded is None else each.encoded
            for each in self.inputs
        ]
        return [*images, *(path for _, _, path in self.other_files())]

    def other_files(self) -> list[tuple[int, str, str]]:
        """The position of the input, the field and the path of each file that is not an image."""
        having = ((at, each.files) for at, each in enumerate(self.inputs) if isinstance(each, Example) and each.files)
        return [(at, field, path) for at, files in having for field, path in files.items()]

    def paths(self) -> bytes:
        return os.fsencode("\0".join([each if isinstance(each, str) else "" for each in self.files()]))


class Chunk(Struct, frozen=True, array_like=True):
    name: str = ""  # blank until it is written
    files: int = 0
    paths_size: int = 0  # the file starts with the paths alone, so an unchanged chunk is never decoded
    state: str = ""  # the hash of its paths and their stamps


class CachedPart(Struct):
    root: bytes
    dependencies: list[Dependency]
    declared: Declared
    chunks: list[Chunk]
    consulted_index: bool = False  # then it is valid only under the baseline's index


class Baseline(Struct):
    """The published index that lists exactly the cached inputs."""

    index_hash: str
    allows_delta: bool  # whether the next plan depends only on the inputs that differ


class Summary(Struct):
    reading_key: str = ""  # a hash of all that decides how the sources are read
    checking_key: str = ""  # and of all that decides whether an image is good
    baseline: Baseline | None = None
    parts: dict[str, CachedPart] = {}


class DamagedChunk(Exception):
    pass


def state_of(paths: bytes, stamps: bytes) -> str:
    return digest(paths + stamps)


pack = msgspec.msgpack.Encoder().encode
unpack_rows = msgspec.msgpack.Decoder(Rows).decode


class Cache:
    def __init__(self, folder: Path, read: bool, write: bool) -> None:
        self._folder, self._write = folder, write
        self._unwritten: dict[str, bytes] = {}
        self._in_memory = False
        self.summary = (state_files.load(folder / "summary", Summary) if read else None) or Summary()
        self._saved = digest(pack(self.summary))

    def paths(self, chunk: Chunk) -> bytes:
        """The chunk's paths. They are not checked, since damaged ones cannot match its state."""
        try:
            with open(f"{self._folder}/{chunk.name}", "rb", buffering=0) as file:
                return file.read(chunk.paths_size)
        except OSError:
            return self._unwritten.get(chunk.name, b"")[: chunk.paths_size]

    def rows(self, chunk: Chunk) -> Rows:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            data = self._unwritten.get(chunk.name) or (self._folder / chunk.name).read_bytes()
            if digest(data) == chunk.name:
                return unpack_rows(memoryview(data)[chunk.paths_size :])
        raise DamagedChunk

    def put(self, rows: Rows) -> Chunk:
        paths = rows.paths()
        data = paths + pack(rows)
        chunk = Chunk(
            name=digest(data), files=len(rows.checks), paths_size=len(paths), state=state_of(paths, rows.stamps)
        )
        if self._write:
            disk.make_folder(self._folder)
            disk.write_file(self._folder / chunk.name, data, durable=False)
        if not self._write or self._in_memory:
            self._unwritten[chunk.name] = data
        return chunk

    def keep_in_memory(self) -> None:
        """Keeps every new chunk in memory too, for a disk that has just damaged one."""
        self._in_memory = True

    def save_checkpoint(self, summary: Summary) -> None:
        """Saves the summary of an unfinished scan, and removes no chunk."""
        if self._write:
            state_files.save(self._folder / "summary", summary)
            self._saved = ""

    def save(self) -> None:
        """Saves the summary if it has changed, and removes the chunks that it no longer lists."""
        now = digest(pack(self.summary))
        if self._write and now != self._saved:
            state_files.save(self._folder / "summary", self.summary)
            self._saved = now
            used = {chunk.name for part in self.summary.parts.values() for chunk in part.chunks} | {"summary"}
            for name in disk.names_in(self._folder):
                if name not in used:
                    disk.remove(self._folder / name)
