"""A folder of local copies of what is slow to get, such as an object in a bucket."""

import contextlib
import os
from pathlib import Path

from xxhash import xxh3_128_digest

from tfbuild.errors import explained
from tfbuild.fs import disk
from tfbuild.fs.stamps import DISTRUSTED
from tfbuild.hashing import digest


class LocalCopies:
    """Holds one version of each name. A copy starts with its stamp and its hash, so a damaged one counts as absent."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.is_writable = folder, False

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / digest(os.fsencode(name))

    def has(self, name: str, stamp: bytes) -> bool:
        if self.folder:
            with contextlib.suppress(OSError), open(self._path(name), "rb") as file:
                return file.read(len(stamp)) == stamp
        return False

    def get(self, name: str, stamp: bytes) -> bytes | None:
        if self.folder:
            with contextlib.suppress(OSError), open(self._path(name), "rb") as file:
                if file.read(len(stamp)) == stamp:
                    hash, data = file.read(16), file.read()
                    return data if xxh3_128_digest(data) == hash else None
        return None

    def put(self, name: str, stamp: bytes, data: bytes) -> None:
        if self.folder and self.is_writable and stamp != DISTRUSTED:
            with explained(self.folder):
                disk.make_folder(self.folder)
            with disk.new_file(self._path(name), durable=False) as descriptor:
                disk.write(descriptor, [stamp, xxh3_128_digest(data), data])

    def remove(self, name: str) -> None:
        if self.folder and self.is_writable:
            disk.remove(self._path(name))

    def clear(self) -> None:
        if self.folder and self.is_writable:
            disk.remove_tree(self.folder)
