"""The ledger: a local record of the files that this machine published, and a cache of file hashes."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tfbuild.config.paths import DatasetPaths
from tfbuild.fs import state_files
from tfbuild.fs.stamps import MISSING, file_stamp, if_settled
from tfbuild.hashing import digest_file
from tfbuild.model.index import Index
from tfbuild.publish.pins import relinks_of


class _Stored(Struct):
    hashes: dict[bytes, tuple[bytes, str]] = {}  # by path: a file stamp, and the hash that the file had with it
    published: dict[str, str] = {}  # by hash: a shard's recipe, or blank for another file
    names: set[str] = set()  # of those shards
    sizes: set[int] = set()
    folder: bytes | None = None  # the `output_id` of their folder
    offsets: dict[str, str] = {}  # by a shard's hash: that of its offsets file


class Ledger:
    def __init__(self, paths: DatasetPaths, trust_stamps: bool = True) -> None:
        """Without `trust_stamps`, the hashes of earlier runs are ignored and every file is read again."""
        self._path, self._relinks = paths.state / "ledger", relinks_of(paths.output)
        self._saved = state_files.load(self._path, _Stored) or _Stored()
        self._known = self._saved.hashes if trust_stamps else {}
        self._hashes: dict[bytes, tuple[bytes, str]] = {}  # to be saved
        self._hashed_now: dict[bytes, tuple[bytes, str]] = {}  # also those whose stamps are too recent to save
        self.published = dict(self._saved.published)
        self.names, self.sizes = set(self._saved.names), set(self._saved.sizes)
        self.folder = self._saved.folder
        self.offsets = dict(self._saved.offsets)

    def hash_of(self, path: Path) -> str | None:
        """Returns a file's hash, or None if there is no such file. It is read only if its stamp has changed."""
        key, started = os.fsencode(path), time.time_ns()
        now = file_stamp(key)
        for known in (self._hashes, self._known):
            if (entry := known.get(key)) and (entry[0] == now or self._relinks.explain(entry[0], now)):
                self._hashes[key] = now, entry[1]
                return entry[1]
        if (entry := self._hashed_now.get(key)) and entry[0] == now:
            return entry[1]
        if now == MISSING or not path.is_file():
            return None
        hash = digest_file(path)
        self._hashed_now[key], self._hashes[key] = (now, hash), (if_settled(now, started), hash)
        return hash

    def remember(self, path: Path, hash: str) -> None:
        """Stores the hash of a file that was just written, so that it need not be read."""
        self._hashes[os.fsencode(path)] = file_stamp(path), hash

    def forget(self, path: Path) -> None:
        self._hashes.pop(os.fsencode(path), None)

    def claim(self, index: Index, folder: bytes, other_hashes: Iterable[str], forget_earlier: bool) -> None:
        """Records that tfbuild wrote an index's shards, and the files with `other_hashes`."""
        if forget_earlier:
            self.published, self.names, self.sizes, self.folder = {}, set(), set(), folder
        self.published |= dict.fromkeys(other_hashes, "")
        for _, shard in index.shards():
            self.published[shard.xxh3] = shard.recipe
            self.names.add(shard.name)
            self.sizes.add(shard.bytes)

    def save(self, durable: bool = False) -> None:
        stored = _Stored(
            hashes=dict(self._hashes),
            published=dict(self.published),
            names=set(self.names),
            sizes=set(self.sizes),
            folder=self.folder,
            offsets=dict(self.offsets),
        )
        if stored != self._saved:
            state_files.save(self._path, stored, durable)
            self._saved = stored
