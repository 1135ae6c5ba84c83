"""The folder in which readers keep downloaded and unpacked shards. Any number of processes may share it.

A shard's copy is named by its hash. Beside it are `HASH.lock`, which its downloader holds, `HASH.unfinished` while
that writes, and `HASH.passes`. A *pass* is one reading of a dataset, such as an epoch, and has a random name. By the
last file, a reader knows that a shard was dropped in the same pass, so that a second download would not pay.
"""

import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from tfbuild.fs import disk
from tfbuild.fs.lock import exclusively

_OWN_FILE = re.compile(r"([0-9a-f]{32})(\.unfinished|\.passes)?")
_PASSES_KEPT = 16


def new_pass() -> bytes:
    return os.urandom(4).hex().encode()


class Content(NamedTuple):
    """What the cache needs to know of a shard."""

    hash: str
    size: Callable[[], int]
    write: Callable[[int], None]  # takes a file descriptor


class Cache(NamedTuple):
    folder: Path
    size: int | None  # the most bytes that it may hold

    def open(self, content: Content, pass_name: bytes) -> FileIO:
        """Returns a shard's copy, and makes it if it is not there. An open file outlives its removal."""
        if file := self._open(content.hash):
            return file
        disk.make_folder(self.folder)
        with exclusively(self.folder / f"{content.hash}.lock"):  # other workers wait, and download nothing
            if file := self._open(content.hash):
                return file
            while not self._reserve(content, keep=()):
                time.sleep(0.02)  # downloads that are under way have all the room
            return self._fill(content, pass_name)

    def fetch_ahead(self, contents: list[Content], pass_name: bytes) -> None:
        """Copies the shards that a pass needs next, as far as they fit and no other worker has taken them."""
        keep = {content.hash for content in contents}
        disk.make_folder(self.folder)
        for hash in keep:
            self._touch(hash)
        for content in contents:
            with suppress(BlockingIOError), exclusively(self.folder / f"{content.hash}.lock", wait=False):
                if pass_name in self._passes(content.hash):
                    continue
                if (self.folder / content.hash).exists():
                    self._note(content.hash, pass_name)
                elif self._reserve(content, keep):
                    self._fill(content, pass_name).close()
                else:
                    return

    def has_dropped(self, hash: str, pass_name: bytes) -> bool:
        return self.size is not None and not (self.folder / hash).exists() and pass_name in self._passes(hash)

    def trim(self) -> None:
        """Brings a cache that has grown under a higher limit down to this one."""
        if self.size is not None and self.folder.is_dir():
            with exclusively(self.folder / "room.lock"):
                self._make_room(self.size, keep=())

    def _open(self, hash: str) -> FileIO | None:
        try:
            file = FileIO(self.folder / hash)
        except FileNotFoundError:
            return None
        self._touch(hash)
        return file

    def _touch(self, hash: str) -> None:
        """Marks a copy as just used. The file system's own clock is too coarse to order them."""
        with suppress(OSError):
            os.utime(self.folder / hash, ns=(now := time.time_ns(), now))

    def _reserve(self, content: Content, keep: Collection[str]) -> bool:
        """Makes the unfinished file at its full size, so that other processes count it. Fails if there is no room."""
        if self.size is None:
            return True
        size, unfinished = content.size(), self.folder / f"{content.hash}.unfinished"
        with exclusively(self.folder / "room.lock"):
            disk.remove(unfinished)
            if not self._make_room(self.size - size, keep):
                return False
            with disk.new_file(unfinished, durable=False) as descriptor:
                os.ftruncate(descriptor, size)
        return True

    def _make_room(self, most: int, keep: Collection[str]) -> bool:
        """Removes the copies that were used longest ago. Returns False if what it must leave takes too much."""
        names, files = set(os.listdir(self.folder)), []
        for name in names:
            # Only a file with a lock beside it is tfbuild's.
            if (match := _OWN_FILE.fullmatch(name)) and f"{match[1]}.lock" in names:
                with suppress(FileNotFoundError):
                    status = os.stat(self.folder / name)
                    files.append((status.st_mtime_ns, status.st_size, name, match[1], match[2]))
        used, is_blocked = sum(size for _, size, *_ in files), False
        for _, size, name, hash, ending in sorted(files):
            if used <= most:
                break
            if ending == ".passes":
                continue
            if hash in keep or not self._remove(name, hash):
                is_blocked = True
            else:
                used -= size
        return used <= most or not is_blocked

    def _remove(self, name: str, hash: str) -> bool:
        """Leaves a file whose downloader is still at work."""
        with suppress(BlockingIOError), exclusively(self.folder / f"{hash}.lock", wait=False):
            disk.remove(self.folder / name)
            return True
        return False

    def _fill(self, content: Content, pass_name: bytes) -> FileIO:
        unfinished = self.folder / f"{content.hash}.unfinished"
        descriptor = os.open(unfinished, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        file = FileIO(descriptor)
        try:
            content.write(descriptor)
            disk.sync(descriptor)
            with exclusively(self.folder / "room.lock"):  # or whoever counts the files could miss both names
                disk.rename(unfinished, self.folder / content.hash)
            self._note(content.hash, pass_name)
        except BaseException:
            file.close()
            disk.remove(unfinished)
            raise
        self._touch(content.hash)
        return file

    def _passes(self, hash: str) -> list[bytes]:
        return (disk.read_if_there(self.folder / f"{hash}.passes") or b"").split()

    def _note(self, hash: str, pass_name: bytes) -> None:
        if self.size is not None:
            names = [*self._passes(hash), pass_name][-_PASSES_KEPT:]
            (self.folder / f"{hash}.passes").write_bytes(b" ".join(names))
