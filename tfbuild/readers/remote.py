"""A version that a remote holds. Its objects never change, so it needs no pin."""

import os
from array import array
from functools import partial
from pathlib import Path

from tfbuild.fs.stamps import STAMP, file_stamp
from tfbuild.model.index import Shard, Slot
from tfbuild.readers.snapshot import OpenShard, Snapshot
from tfbuild.records.offsets import decode_offsets
from tfbuild.remote.catalog import offsets_key
from tfbuild.remote.connection import connect_url
from tfbuild.remote.storage import Entry, Folder
from tfbuild.remote.versions import VersionFiles


class FolderSnapshot(Snapshot):
    """A listed version of a remote that is a folder, or of a bucket that is mounted."""

    def __init__(self, files: VersionFiles, storage: Folder, slots: list[Slot]) -> None:
        """Checks at once that the shards of `slots` are there, since a copy of a remote may lack some."""
        super().__init__(files)
        self._files, self._root, self.where = files, storage.root, str(storage.root)
        for slot in slots:
            self.check(self.index.shard(slot))

    def path(self, shard: Shard) -> Path:
        return self._root / self._files.name_of(shard)

    def check(self, shard: Shard) -> None:
        if STAMP.unpack(file_stamp(self.path(shard)))[0] != shard.bytes:
            raise self._files.versions.changed(self._files.name_of(shard))

    def open(self, shard: Shard, cache: Path | None) -> OpenShard:
        opened = super().open(shard, cache)
        return opened._replace(find_offsets=lambda: _stored_offsets(self._files, shard) or opened.find_offsets())


class BucketSnapshot(Snapshot):
    def __init__(self, files: VersionFiles) -> None:
        super().__init__(files)
        self._files, self.where = files, files.versions.storage.url
        self._pid = os.getpid()
        self._offsets: dict[str, array[int] | None] = {}  # by hash, since a shard may be opened many times

    def reconnect_if_forked(self) -> None:
        """A client's connections and thread belong to one process."""
        if self._pid != os.getpid():
            self._files.versions.storage, self._pid = connect_url(self.where), os.getpid()

    def path(self, shard: Shard) -> None:
        return None

    def open(self, shard: Shard, cache: Path | None) -> OpenShard:
        return self._files.following_a_push(partial(self._open, shard, cache))

    def _open(self, shard: Shard, cache: Path | None) -> OpenShard:
        """A shard without offsets is downloaded whole. Its hash also shows if a push has replaced a plain name."""
        if shard.xxh3 not in self._offsets:
            self._offsets[shard.xxh3] = _stored_offsets(self._files, shard) if cache is None else None
        offsets = self._offsets[shard.xxh3]
        # After the offsets, since another thread may follow a push meanwhile, and a plain name needs its hash checked.
        versions, name = self._files.versions, self._files.name_of(shard)
        if offsets:
            return OpenShard(f"{self.where}/{name}", partial(versions.storage.read, name), lambda: offsets)
        blocks = versions.storage.blocks(Entry(name, shard.bytes, ""))
        return self._local_copy(shard, blocks, cache, versions.changed(name))


def _stored_offsets(files: VersionFiles, shard: Shard) -> "array[int] | None":
    if not files.is_listed or files.require().settings.compression != "none":
        return None
    stored = files.versions.storage.get(files.versions.catalog.name_of(offsets_key(shard)))
    return decode_offsets(stored.data, shard) if stored else None
