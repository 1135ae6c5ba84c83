"""A remote's versions: their catalog, whose format is stored, and the objects that they consist of.

Below `.tfbuild-versions/`, `objects/` has each index, list and shard once, under its hash, and `catalog.json` lists the
indexes. The catalog is the only file there that ever changes, and it is replaced only if nobody else has replaced it.

An object's name ends in a *generation*, which each `gc` raises for all the objects that it does not keep. So a name
that a slow `gc` is about to delete is never used again, even if a later push brings the same bytes.
"""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, list_hashes, parse_index
from tfbuild.model.index import Index, Shard
from tfbuild.remote.storage import CATALOG, OBJECTS, Storage
from tfbuild.text import nearest_spelling, printable, some

_FORMAT = 1
_OFFSETS = "-offsets"
_OBJECT = re.compile(rf"{re.escape(OBJECTS)}([0-9a-f]{{32}}(?:{_OFFSETS})?)\.[0-9]+")
_SHORT = 8  # the fewest digits that name a fingerprint. Fewer could be a mistyped tag, such as "3" or "beef"

Result = TypeVar("Result")


class Version(Struct, frozen=True):
    index: str  # the hash of its `index.json`, which tells it from every other version
    fingerprint: str
    records: int
    bytes: int  # of its shards
    time: str  # of its latest push, in UTC

    @classmethod
    def of(cls, index: Index, index_hash: str, seconds: float) -> "Version":
        time = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(index_hash, index.fingerprint, index.records, sum(shard.bytes for _, shard in index.shards()), time)


class Catalog(Struct, frozen=True):
    """An object is known by its *key*: its hash or, for a shard's offsets, the `offsets_key`."""

    format: int = _FORMAT
    versions: list[Version] = []  # the newest first
    tags: dict[str, str] = {}  # the hash of each tag's index
    mirrored: list[str] = []  # the hashes that the plain `index.json` had before the last push, and has after it
    generation: int = 0
    kept: dict[str, int] = {}  # by key: the generation of each object that is older than that

    def generation_of(self, key: str) -> int:
        return self.kept.get(key, self.generation)

    def name_of(self, key: str) -> str:
        return f"{OBJECTS}{key}.{self.generation_of(key)}"

    def lists(self, index_hash: str) -> bool:
        return any(version.index == index_hash for version in self.versions)

    def with_newest(self, version: Version) -> "Catalog":
        if self.versions and self.versions[0].index == version.index:
            return self
        return replace(self, versions=[version, *(each for each in self.versions if each.index != version.index)])

    def with_oldest(self, version: Version) -> "Catalog":
        return self if self.lists(version.index) else replace(self, versions=[*self.versions, version])

    def with_only(self, versions: list[Version], keys: Iterable[str]) -> "Catalog":
        """Returns the catalog after a `gc` that keeps these versions and objects."""
        kept = {key: self.generation_of(key) for key in sorted(keys)}
        return replace(self, versions=versions, generation=self.generation + 1, kept=kept)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def _decode_catalog(data: bytes) -> Catalog:
    """Raises ValueError."""
    if msgspec.json.decode(data, type=dict).get("format") != _FORMAT:
        raise ValueError("another format")
    catalog = msgspec.json.decode(data, type=Catalog)
    if not all(key_of(catalog.name_of(version.index)) for version in catalog.versions):
        raise ValueError("a version has no hash")
    return catalog


def offsets_key(shard: Shard) -> str:
    return shard.xxh3 + _OFFSETS


def is_offsets(key: str) -> bool:
    return key.endswith(_OFFSETS)


def key_of(name: str) -> str | None:
    """Returns the key in an object's name, or None if tfbuild gives no object such a name."""
    return match[1] if (match := _OBJECT.fullmatch(name)) else None


def hashes_in(index: Index, index_hash: str) -> set[str]:
    """Returns the keys of the objects without which a version is incomplete."""
    return {index_hash, *list_hashes(index).values(), *(shard.xxh3 for _, shard in index.shards())}


def keys_in(index: Index, index_hash: str) -> set[str]:
    return hashes_in(index, index_hash) | {offsets_key(shard) for _, shard in index.shards()}


def read_versions(storage: Storage) -> "RemoteVersions":
    # The plain index is read first, since a push writes it after the catalog that accounts for it.
    plain, stored = storage.get(INDEX), storage.get(CATALOG)
    try:
        catalog = _decode_catalog(stored.data) if stored else Catalog()
    except (ValueError, RecursionError):
        raise _unreadable(storage, CATALOG) from None
    versions = RemoteVersions(storage, catalog, stored.version if stored else None, plain.data if plain else None)
    if plain and (hash := versions.plain_hash) not in catalog.mirrored and not catalog.lists(hash):
        versions.unlisted = Version.of(versions.index(hash), hash, plain.modified)
    return versions


def _unreadable(storage: Storage, name: str) -> TfbuildError:
    return TfbuildError(
        f"{storage.url}/{name} is damaged, comes from a newer tfbuild, or is not tfbuild's at all. "
        "Upgrade tfbuild, restore that file or move it away, or choose another [remote] url."
    )


class RemoteVersions:
    """A remote as it was when it was read.

    The first release of tfbuild kept no catalog, and stored one version under plain names. That version is the newest,
    and is called *unlisted* until the next push adds it to the catalog.
    """

    def __init__(self, storage: Storage, catalog: Catalog, catalog_version: str | None, plain: bytes | None) -> None:
        """`plain` is the `index.json` that the remote has under that name."""
        self.storage, self.catalog, self._catalog_version = storage, catalog, catalog_version
        self.plain_hash = "" if plain is None else digest(plain)
        self._index_data = {} if plain is None else {self.plain_hash: plain}
        self.unlisted: Version | None = None

    @property
    def all(self) -> list[Version]:
        """The versions, the newest first."""
        return [self.unlisted, *self.catalog.versions] if self.unlisted else self.catalog.versions

    @property
    def newest_hash(self) -> str:
        return self.all[0].index if self.all else ""

    def tags_of(self, version: Version) -> list[str]:
        return sorted(tag for tag, index in self.catalog.tags.items() if index == version.index)

    def find(self, at: str | None) -> Version:
        """Returns the version with this tag, or else the newest whose fingerprint starts so. None means the newest."""
        url, tags = self.storage.url, self.catalog.tags
        if not self.all:
            raise TfbuildError(f"{url} holds no dataset. Check the URL, or run `doit push` where the images are.")
        if at is None:
            return self.all[0]
        if at in tags:
            fits = [version for version in self.all if version.index == tags[at]]
        else:
            fits = [version for version in self.all if len(at) >= _SHORT and version.fingerprint.startswith(at.lower())]
        if len(fingerprints := list(dict.fromkeys(version.fingerprint for version in fits))) > 1:
            raise ConfigError(f'{url} has several versions that start with "{at}": {some(fingerprints)}. Give more.')
        if not fits:
            raise ConfigError(f'{url} has no version "{printable(at)}". {self._nearest(at)}')
        return fits[0]

    def _nearest(self, at: str) -> str:
        starts = [version.fingerprint[: max(len(at), _SHORT)] for version in self.all]
        names = list(dict.fromkeys((*self.catalog.tags, *starts)))
        guess = f'Did you mean "{printable(nearest)}"? ' if (nearest := nearest_spelling(at, names)) else ""
        if any(start.startswith(at.lower()) for start in starts):
            guess = f"That is no tag, and a fingerprint takes at least {_SHORT} digits. "
        return f"{guess}It has {some(names, 8)}; `tfbuild versions` lists them all."

    def index_data(self, index_hash: str) -> bytes:
        if index_hash not in self._index_data:
            self._index_data[index_hash] = self.read(self.catalog.name_of(index_hash), index_hash)
        return self._index_data[index_hash]

    def index(self, index_hash: str) -> Index:
        data = self.index_data(index_hash)
        try:
            return parse_index(data, Path(INDEX))
        except TfbuildError:
            name = INDEX if index_hash == self.plain_hash else self.catalog.name_of(index_hash)
            raise _unreadable(self.storage, name) from None

    def files_of(self, version: Version) -> "VersionFiles":
        return VersionFiles(self, version, self.index_data(version.index), self.index(version.index))

    def read(self, name: str, hash: str) -> bytes:
        stored = self.storage.get(name)
        if stored is None or digest(stored.data) != hash:
            raise self.changed(name)
        return stored.data

    def changed(self, name: str) -> TfbuildError:
        """The error for an object that is not what its version needs."""
        if self.unlisted:
            cause = "A push may have replaced it. Once this tfbuild has pushed there, each version stays."
        else:
            cause = "`tfbuild gc` may have removed its version. If it is damaged, push that version again."
        return TfbuildError(f"{self.storage.url}/{printable(name)} is missing, or differs from its index. {cause}")

    def replace_catalog(self, catalog: Catalog) -> bool:
        """Returns False, and changes nothing, if somebody else has replaced it since it was read."""
        return self.storage.put_if_unchanged(CATALOG, catalog.encode(), self._catalog_version)


class VersionFiles(IndexFiles):
    """One version's index and lists, which are downloaded as they are asked for."""

    def __init__(self, versions: RemoteVersions, version: Version, data: bytes, index: Index) -> None:
        super().__init__(Path(versions.storage.url), data, index)
        self.versions, self.version, self.is_listed = versions, version, version != versions.unlisted

    def read(self, name: str) -> bytes:
        hash = self._hashes[name]
        return self.following_a_push(lambda: self.versions.read(self._name(name, hash), hash))

    def following_a_push(self, read: Callable[[], Result]) -> Result:
        """Calls `read`, and calls it again if it failed because a push has moved this version into the catalog.

        A push lists the version that it finds under plain names before it replaces any of them.
        """
        was_listed = self.is_listed
        try:
            return read()
        except TfbuildError:
            if was_listed or not (versions := read_versions(self.versions.storage)).catalog.lists(self.version.index):
                raise
        self.versions, self.is_listed = versions, True  # in this order, for the sake of other threads
        return read()

    def name_of(self, shard: Shard) -> str:
        return self._name(shard.name, shard.xxh3)

    def _name(self, plain: str, hash: str) -> str:
        return self.versions.catalog.name_of(hash) if self.is_listed else plain
