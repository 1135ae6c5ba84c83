"""The operations that tfbuild needs from object storage, and their implementation for a plain folder."""

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import xxhash
from msgspec import Struct

from tfbuild.errors import explained
from tfbuild.fs import disk
from tfbuild.fs.stamps import DISTRUSTED, if_settled, stamp_of
from tfbuild.text import shown

SCRATCH = ".tfbuild-push"  # what an unfinished push keeps on the remote
CLAIMS = f"{SCRATCH}/claims.json"
UNFINISHED = f"{SCRATCH}/unfinished-"  # starts the name of a file that is being written to a folder


def no_progress(count: int) -> None:
    """Ignores the count of bytes written. It is the default `progress` argument."""


class Entry(Struct, frozen=True):
    """An object in a listing."""

    name: str  # below the remote's prefix
    size: int
    version: str  # changes whenever the content does; blank if the storage cannot promise that


class Storage(ABC):
    """A store in which an object appears whole or not at all. It is thread-safe, and raises TfbuildError."""

    url: str  # safe to print
    # Called as late as possible before an object is written or removed. It raises to prevent that.
    before_change: Callable[[], None] = staticmethod(lambda: None)

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """Lists the objects directly in a folder, whose name is blank or ends with a slash."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def blocks(self, entry: Entry) -> Iterator[bytes]: ...

    @abstractmethod
    def put(self, name: str, content: Path | bytes, hash: str, progress: Callable[[int], None] = ...) -> None: ...

    @abstractmethod
    def copy(self, entry: Entry, name: str, hash: str, progress: Callable[[int], None] = ...) -> None:
        """Copies an object on the server."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def stored_hash(self, entry: Entry) -> str | None:
        """Returns the hash that was stored along with this version of the object, if tfbuild wrote it."""

    def was_pushed(self, entry: Entry) -> bool:
        """Whether the object itself shows that a push wrote it, in this place and under this name."""
        return False


class Folder(Storage):
    """A remote that is a folder, such as a network mount."""

    def __init__(self, root: Path) -> None:
        self._root, self.url = root, shown(root)
        self._written: dict[bytes, str] = {}  # the hashes of the files that were written, by file stamp

    def entries(self, folder: str) -> list[Entry]:
        found, now = [], time.time_ns()
        with explained(self._root):
            for name in disk.names_in(self._root / folder):
                with contextlib.suppress(FileNotFoundError):  # another push has just removed it
                    if (path := self._root / folder / name).is_file():
                        stamp = stamp_of(status := path.stat())
                        trusted = stamp in self._written or if_settled(stamp, now) != DISTRUSTED
                        found.append(Entry(folder + name, status.st_size, stamp.hex() if trusted else ""))
        return found

    def exists(self, name: str) -> bool:
        with explained(path := self._root / name):
            return path.is_file()

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        return _blocks(self._root / entry.name)

    def put(self, name: str, content: Path | bytes, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self._write(name, [content] if isinstance(content, bytes) else _blocks(content), progress)

    def copy(self, entry: Entry, name: str, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self._write(name, self.blocks(entry), progress)

    def _write(self, name: str, blocks: Iterable[bytes], progress: Callable[[int], None]) -> None:
        path, unfinished = self._root / name, self._root / f"{UNFINISHED}{os.urandom(6).hex()}"
        hasher = xxhash.xxh3_128()
        with explained(path):
            disk.make_folder(unfinished.parent)
            disk.make_folder(path.parent)
            with disk.new_file(unfinished) as descriptor:
                for block in blocks:
                    hasher.update(block)
                    disk.write(descriptor, [block])
                    progress(len(block))
                self.before_change()
            disk.rename(unfinished, path)
            disk.sync_folder(path.parent)
            self._written[stamp_of(path.stat())] = hasher.hexdigest()

    def remove(self, name: str) -> None:
        self.before_change()
        with explained(path := self._root / name):
            disk.remove(path)
            if path.parent != self._root:
                with contextlib.suppress(OSError):  # it is not empty
                    path.parent.rmdir()

    def stored_hash(self, entry: Entry) -> str | None:
        return self._written.get(bytes.fromhex(entry.version))


def _blocks(path: Path) -> Iterator[bytes]:
    with explained(path), open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            yield block
