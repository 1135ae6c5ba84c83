"""One version of a dataset, as a reader sees it from its first record to its last."""

import os
import tempfile
import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import xxhash

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.lock import exclusively
from tfbuild.hashing import digest
from tfbuild.index.files import IndexFiles, list_name
from tfbuild.model.index import Index, Shard, Slot
from tfbuild.records.framing import offsets_in
from tfbuild.text import shown

REMEDY = "Run `tfbuild build` or `tfbuild pull`."
_BLOCK = 1 << 20

Choose = Callable[[Index], list[Slot]]  # gives the shards that a reader needs


class OpenShard(NamedTuple):
    name: str  # for messages
    read: Callable[[int, int], bytes]  # takes a start and an end among its uncompressed bytes
    find_offsets: Callable[[], "array[int]"]

    @classmethod
    def of_file(cls, file: FileIO, name: str) -> "OpenShard":
        """The file is closed when the result is gone, so no thread loses it in the middle of a read."""
        return cls(name, _Reading(file).read, lambda: offsets_in(file, name))


class _Reading:
    def __init__(self, file: FileIO) -> None:
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        data = b""
        while start < end and (more := os.pread(self._file.fileno(), end - start, start)):
            data, start = data + more, start + len(more)
        return data

    def __del__(self) -> None:
        self._file.close()


class Snapshot(ABC):
    where: str  # an absolute path or a URL, from which another process can open the same version

    def __init__(self, files: IndexFiles) -> None:
        self.files, self.index, self.index_hash = files, files.require(), digest(files.data or b"")

    @abstractmethod
    def path(self, shard: Shard) -> Path | None:
        """Returns the shard's file, if it is on a file system."""

    def check(self, shard: Shard) -> None:  # noqa: B027
        """Raises if `path` no longer leads to the shard. It need not be called unless `may_change`."""

    @property
    def may_change(self) -> bool:
        return False

    def reconnect_if_forked(self) -> None:  # noqa: B027
        """Is called before a process reads its first record."""

    def member_list(self, slot: Slot) -> bytes:
        return self.files.raw_list(list_name(slot))

    def open(self, shard: Shard, cache: Path | None) -> OpenShard:
        """A compressed shard is unpacked into `cache`, or else into a temporary file."""
        path = self.path(shard)
        assert path is not None
        try:
            file = FileIO(path)
        except FileNotFoundError:
            self.check(shard)
            raise
        opened = OpenShard.of_file(file, str(path))
        self.check(shard)
        if self.index.settings.compression == "none":
            return opened
        blocks = (opened.read(start, start + _BLOCK) for start in range(0, shard.bytes, _BLOCK))
        return self._local_copy(shard, blocks, cache, TfbuildError(f"{shown(path)} differs from the index. {REMEDY}"))

    def _local_copy(self, shard: Shard, blocks: Iterable[bytes], cache: Path | None, mismatch: Exception) -> OpenShard:
        """Stores a shard uncompressed. Its hash is checked before any of its records is used."""

        def write(descriptor: int) -> None:
            hasher = xxhash.xxh3_128()
            inflater = zlib.decompressobj(31) if self.index.settings.compression == "gzip" else None
            for block in blocks:
                hasher.update(block)
                try:
                    disk.write(descriptor, [inflater.decompress(block) if inflater else block])
                except zlib.error:
                    raise mismatch from None
            if hasher.hexdigest() != shard.xxh3:
                raise mismatch

        if cache is None:
            with explained(tempfile.gettempdir()), tempfile.TemporaryFile(buffering=0) as file:
                write(file.fileno())
                return OpenShard.of_file(FileIO(os.dup(file.fileno())), shard.name)
        if not (path := cache / shard.xxh3).exists():
            disk.make_folder(cache)
            with exclusively(cache / f"{shard.xxh3}.lock"):  # other workers wait, and download nothing
                if not path.exists():
                    with disk.new_file(unfinished := cache / f"{shard.xxh3}.unfinished") as descriptor:
                        write(descriptor)
                    disk.rename(unfinished, path)
        return OpenShard.of_file(FileIO(path), str(path))
