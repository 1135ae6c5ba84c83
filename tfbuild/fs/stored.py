"""What an archive and a bucket have in common: files that are known from a listing, and are read whole."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct
from xxhash import xxh3_128_digest

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.stamps import DISTRUSTED, STAMP
from tfbuild.hashing import digest

_TINY_BYTES = 16 << 10
_BYTES_TO_HOLD_ONE = 300  # beside its content


class StoredFile(Struct, array_like=True, gc=False):
    size: int
    token: int  # 64 bits that change with its content
    place: int | str  # where the mount finds it
    version: str = ""  # of an object in a bucket
    refusal: str = ""  # why it is never read, and the remedy

    @property
    def stamp(self) -> bytes:
        return STAMP.pack(self.size, 0, 0, self.token)


Children = dict[str, StoredFile | None]  # by name; None is a folder


class Mount(ABC):
    """An archive or a bucket. Names have no slash at either end, and the top folder's is blank."""

    given: Mapping[str, StoredFile] = {}  # on a worker: the files that came with its jobs, and need no listing

    @abstractmethod
    def children(self, folder: str) -> Mapping[str, StoredFile | None] | None:
        """Returns None if there is no such folder."""

    @abstractmethod
    def read_image(self, name: str) -> bytes:
        """Reads an image or a mask, which a build needs once to check it and once to write it."""

    @abstractmethod
    def read(self, name: str, size: int) -> bytes:
        """Reads a file of annotations, or its start unless `size` is -1."""

    def file(self, name: str) -> StoredFile | None:
        folder, _, base = name.rpartition("/")
        return self.given.get(name) or (self.children(folder) or {}).get(base)

    def is_folder(self, name: str) -> bool:
        return self.children(name) is not None

    def prefetch(self, names: Iterable[str]) -> None:  # noqa: B027
        """Starts to fetch these images, if that saves time."""

    def release(self, names: Iterable[str]) -> None:  # noqa: B027
        """Says that these images are no longer needed."""

    @abstractmethod
    def close(self) -> None: ...


def add_to_tree(folders: dict[str, Children], parts: list[str], file: StoredFile | None) -> None:
    """Adds a file or an empty folder, and the folders above it."""
    if file is None:
        folders.setdefault("/".join(parts), {})
    while parts:
        *parts, name = parts
        is_known = (folder := "/".join(parts)) in folders
        folders.setdefault(folder, {})[name] = file
        if is_known:
            return
        file = None


class LocalCopies:
    """Holds one version of each name. A copy starts with its stamp and its hash, so a damaged one counts as absent.

    A file for a tiny copy costs about as much as its download, so those stay in memory while there is `room`.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.is_writable = folder, False
        self.room = 0  # in bytes
        self._held: dict[str, tuple[bytes, bytes]] = {}  # the stamp and the content

    def _path(self, name: str) -> str:
        return f"{self.folder}/{digest(os.fsencode(name))}"

    def lacking(self, stamps: dict[str, bytes]) -> list[str]:
        """Returns the names of which it has no copy with this stamp."""
        has_files = bool(self.folder and self.folder.is_dir())
        return [name for name, stamp in stamps.items() if self._stamp_of(name, has_files) != stamp]

    def _stamp_of(self, name: str, has_files: bool) -> bytes | None:
        if held := self._held.get(name):
            return held[0]
        if has_files:
            with contextlib.suppress(OSError), open(self._path(name), "rb") as file:
                return file.read(STAMP.size)
        return None

    def get(self, name: str, stamp: bytes) -> bytes | None:
        if held := self._held.get(name):
            return held[1] if held[0] == stamp else None
        if self.folder:
            with contextlib.suppress(OSError), open(self._path(name), "rb") as file:
                if file.read(len(stamp)) == stamp:
                    hash, data = file.read(16), file.read()
                    return data if xxh3_128_digest(data) == hash else None
        return None

    def put(self, name: str, stamp: bytes, data: bytes) -> None:
        if not (self.folder and self.is_writable) or stamp == DISTRUSTED:
            return
        if len(data) < min(self.room, _TINY_BYTES):
            self._held[name] = stamp, data
            self.room -= len(data) + _BYTES_TO_HOLD_ONE
            return
        self._held.pop(name, None)
        with explained(self.folder):
            disk.make_folder(self.folder)
        with disk.new_file(Path(self._path(name)), durable=False) as descriptor:
            disk.write(descriptor, [stamp, xxh3_128_digest(data), data])

    def remove(self, name: str) -> None:
        if self.folder and self.is_writable and not self._held.pop(name, None):
            disk.remove(Path(self._path(name)))

    def clear(self) -> None:
        self._held.clear()
        if self.folder and self.is_writable:
            disk.remove_tree(self.folder)

    def close(self) -> None:
        """Leaves what a failed build has not used to the next one."""
        held, self._held, self.room = self._held, {}, 0
        with contextlib.suppress(TfbuildError, OSError):  # it would hide why the build failed
            for name, (stamp, data) in held.items():
                self.put(name, stamp, data)
        self.is_writable = False
