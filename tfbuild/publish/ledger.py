"""What this machine knows about the files that it published: their hashes, and that they are ours."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tfbuild.fs import state_files
from tfbuild.fs.stamps import MISSING, file_stamp, if_settled
from tfbuild.hashing import digest_file
from tfbuild.model.index import Index


class _Note(Struct):
    hashes: dict[bytes, tuple[bytes, str]] = {}  # by path: a signature, and the hash that the file had with it
    published: dict[str, str] = {}  # by hash: a shard's recipe, or blank for another file
    names: set[str] = set()  # of those shards
    sizes: set[int] = set()
    folder: bytes | None = None  # the `output_id` of where they lie
    offsets: dict[str, str] = {}  # by a shard's hash: that of its offsets file


class Ledger:
    def __init__(self, state: Path, trust_stamps: bool = True) -> None:
        self._path = state / "ledger"
        self._saved = state_files.load(self._path, _Note) or _Note()
        self._known = self._saved.hashes if trust_stamps else {}
        self._hashes: dict[bytes, tuple[bytes, str]] = {}
        self._hashed_now: dict[bytes, tuple[bytes, str]] = {}
        self.published = dict(self._saved.published)
        self.names, self.sizes = set(self._saved.names), set(self._saved.sizes)
        self.folder = self._saved.folder
        self.offsets = dict(self._saved.offsets)

    def hash_of(self, path: Path) -> str | None:
        """None if it is no file. It is read only if its signature has changed."""
        key, started = os.fsencode(path), time.time_ns()
        now = file_stamp(key)
        for known in (self._hashes, self._known):
            if (entry := known.get(key)) and entry[0] == now:
                self._hashes[key] = entry
                return entry[1]
        if (entry := self._hashed_now.get(key)) and entry[0] == now:
            return entry[1]
        if now == MISSING or not path.is_file():
            return None
        hash = digest_file(path)
        self._hashed_now[key], self._hashes[key] = (now, hash), (if_settled(now, started), hash)
        return hash

    def note(self, path: Path, hash: str) -> None:
        """Trusts a file that we have just put in place."""
        self._hashes[os.fsencode(path)] = file_stamp(path), hash

    def forget(self, path: Path) -> None:
        self._hashes.pop(os.fsencode(path), None)

    def claim(self, index: Index, folder: bytes, other_files: Iterable[str], alone: bool) -> None:
        """Notes an index's shards, and the hashes of other files, as ours. `alone` forgets earlier claims."""
        if alone:
            self.published, self.names, self.sizes, self.folder = {}, set(), set(), folder
        self.published |= dict.fromkeys(other_files, "")
        for _, shard in index.shards():
            self.published[shard.xxh3] = shard.recipe
            self.names.add(shard.name)
            self.sizes.add(shard.bytes)

    def save(self, durable: bool = False) -> None:
        note = _Note(
            dict(self._hashes), dict(self.published), set(self.names), set(self.sizes), self.folder, dict(self.offsets)
        )
        if note != self._saved:
            state_files.save(self._path, note, durable)
            self._saved = note
