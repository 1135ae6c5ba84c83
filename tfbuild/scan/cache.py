"""The scan's memory: each source's examples, with what their files looked like and what checking them found.

A small summary lists the parts of the sources. Their rows lie in chunks, named by their hash, which are opened only
where something has changed. Whatever is damaged counts as absent.
"""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from tfbuild.fs import disk, state_files
from tfbuild.fs.dependencies import Dependency
from tfbuild.hashing import digest
from tfbuild.images.check import ImageInfo
from tfbuild.model.examples import Declared, Example


class Checked(Struct, array_like=True, omit_defaults=True, gc=False):
    size: int
    hash: str
    picture: ImageInfo | None  # None if it is bad
    remark: str = ""  # what is bad about it, or a warning


class Rows(Struct, array_like=True):
    examples: list[Example]
    stamps: bytes
    checks: list[Checked | None]

    def paths(self) -> bytes:
        return os.fsencode("\0".join([example.path for example in self.examples]))


class Chunk(Struct, frozen=True, array_like=True):
    name: str
    rows: int
    paths_size: int  # the file starts with the paths alone, which is all that an unchanged chunk costs
    state: str  # the hash of its paths and their signatures


class PartNote(Struct):
    root: bytes
    dependencies: list[Dependency]
    declared: Declared
    chunks: list[Chunk]
    consulted_index: bool = False  # then it holds only under the index that the cache agrees with


class Summary(Struct):
    reading: str = ""  # the hash of the settings that the sources were read under
    checking: str = ""  # and of those that the images were checked under
    texts: str = ""  # and of the texts that the sources gave their classes
    agrees_with: str = ""  # the hash of the `index.json` that lists exactly these examples
    differences_suffice: bool = False  # for planning from there
    parts: dict[str, PartNote] = {}


class DamagedChunk(Exception):
    pass


def state_of(paths: bytes, stamps: bytes) -> str:
    return digest(paths + stamps)


encode_rows = msgspec.msgpack.Encoder().encode
decode_rows = msgspec.msgpack.Decoder(Rows).decode


class Cache:
    def __init__(self, folder: Path, read: bool, write: bool) -> None:
        self._folder, self._write = folder, write
        self._unwritten: dict[str, bytes] = {}
        self._in_memory = False
        self.summary = (state_files.load(folder / "summary", Summary) if read else None) or Summary()
        self._saved = digest(encode_rows(self.summary))

    def paths(self, chunk: Chunk) -> bytes:
        """Unchecked: damaged paths cannot match the chunk's state."""
        try:
            with open(f"{self._folder}/{chunk.name}", "rb", buffering=0) as file:
                return file.read(chunk.paths_size)
        except OSError:
            return self._unwritten.get(chunk.name, b"")[: chunk.paths_size]

    def rows(self, chunk: Chunk) -> Rows:
        try:
            data = self._unwritten.get(chunk.name) or (self._folder / chunk.name).read_bytes()
        except OSError:
            raise DamagedChunk from None
        with contextlib.suppress(msgspec.DecodeError):
            if digest(data) == chunk.name:
                return decode_rows(memoryview(data)[chunk.paths_size :])
        raise DamagedChunk

    def put(self, rows: Rows) -> Chunk:
        paths = rows.paths()
        data = paths + encode_rows(rows)
        chunk = Chunk(digest(data), len(rows.examples), len(paths), state_of(paths, rows.stamps))
        if self._write:
            disk.make_folder(self._folder)
            disk.write_file(self._folder / chunk.name, data, durable=False)
        if not self._write or self._in_memory:
            self._unwritten[chunk.name] = data
        return chunk

    def keep_in_memory(self) -> None:
        """From now on, no chunk depends on a disk that has damaged one."""
        self._in_memory = True

    def save(self, sweep: bool = True) -> None:
        """`sweep` removes the chunks that the summary no longer lists."""
        now = digest(encode_rows(self.summary))
        if self._write and now != self._saved:
            state_files.save(self._folder / "summary", self.summary)
            self._saved = now
            listed = {chunk.name for part in self.summary.parts.values() for chunk in part.chunks} | {"summary"}
            for name in disk.names_in(self._folder) if sweep else ():
                if name not in listed:
                    disk.remove(self._folder / name)
