"""Puts the objects of a version into a remote. Each is uploaded only if the remote has its bytes nowhere else."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.fs.stamps import file_stamp, without_ctime
from tfbuild.hashing import digest, digest_file
from tfbuild.listener import Progress
from tfbuild.model.index import Index, Shard
from tfbuild.records.framing import record_offsets
from tfbuild.records.offsets import encode_offsets, encoded_size
from tfbuild.remote.catalog import Catalog, offsets_key
from tfbuild.remote.contents import Contents
from tfbuild.remote.storage import Storage, no_progress
from tfbuild.remote.transfers import file_progress, in_parallel, kilobytes
from tfbuild.text import shown


class LocalFile(Struct, frozen=True):
    path: Path
    hash: str
    size: int

    def upload(self, storage: Storage, name: str, progress: Callable[[int], None] = no_progress) -> None:
        """The stored hash is trusted from now on, so the file is hashed again and must not change."""
        before = without_ctime(file_stamp(self.path))  # a reader may pin it meanwhile
        if digest_file(self.path) != self.hash:
            raise differs_from_index(self.path)
        storage.put(name, self.path, self.hash, progress)
        if without_ctime(file_stamp(self.path)) != before:
            storage.remove(name)
            raise differs_from_index(self.path)


def differs_from_index(path: Path) -> TfbuildError:
    return TfbuildError(f"{shown(path)} is missing or differs from the index. Run `tfbuild verify`, which says more.")


class Objects:
    """The objects of a remote under the names that one catalog gives them."""

    def __init__(
        self, remote: Contents, catalog: Catalog, *, local: Mapping[str, LocalFile], plain: Iterable[str]
    ) -> None:
        """`local` has this machine's files by hash. `plain` names our other objects there, which can be copied."""
        self._remote, self._catalog, self._local = remote, catalog, local
        self._holders = {hash: name for name, hash in remote.hashes(plain).items()}

    def missing(self, hashes: set[str]) -> set[str]:
        """Returns those whose object is absent or has other bytes."""
        found = self._remote.hashes(map(self._catalog.name_of, hashes))
        return {hash for hash in hashes if found.get(self._catalog.name_of(hash)) != hash}

    def can_complete(self, hashes: set[str]) -> bool:
        return all(hash in self._holders or hash in self._local for hash in self.missing(hashes))

    def lacking_offsets(self, index: Index) -> list[Shard]:
        """Returns the shards whose offsets are not there, and can be worked out here."""

        def has_offsets(shard: Shard) -> bool:
            entry = self._remote.entries.get(self._catalog.name_of(offsets_key(shard)))
            return entry is not None and entry.size == encoded_size(shard)

        shards = {shard.xxh3: shard for _, shard in index.shards() if index.settings.compression == "none"}
        return [shard for hash, shard in shards.items() if hash in self._local and not has_offsets(shard)]

    def add(self, hashes: set[str], offsets: list[Shard], new_progress: Callable[[int], Progress]) -> set[str]:
        """Adds the missing ones of these objects. Returns the hashes of those that had to be uploaded."""
        storage, entries, missing = self._remote.storage, self._remote.entries, sorted(self.missing(hashes))
        origins = {hash: entries[self._holders[hash]] for hash in missing if hash in self._holders}
        sizes = {hash: (origins.get(hash) or self._local[hash]).size for hash in missing}
        with closing(new_progress(sum(map(kilobytes, sizes.values())))) as progress:

            def send(hash: str) -> None:
                name, advance = self._catalog.name_of(hash), file_progress(progress, sizes[hash])
                if hash in origins:
                    self._remote.copy(origins[hash].name, name, hash, advance)
                else:
                    self._local[hash].upload(storage, name, advance)

            in_parallel(send, missing)
        in_parallel(self._add_offsets, offsets)
        return {*missing} - origins.keys()

    def _add_offsets(self, shard: Shard) -> None:
        data = encode_offsets(record_offsets(str(self._local[shard.xxh3].path)))
        self._remote.storage.put(self._catalog.name_of(offsets_key(shard)), data, digest(data))
