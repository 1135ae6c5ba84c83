"""Pushes a built dataset: uploads its objects, adds its version to the catalog, and then updates the mirror."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers import container_of
from tfbuild.containers.offsets import encode_offsets, encoded_size
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX
from tfbuild.listener import Listener, Progress
from tfbuild.model.index import Index, Shard
from tfbuild.publish.output import Output
from tfbuild.remote.contents import Claims, Contents, claims_of_objects, list_contents, read_claims
from tfbuild.remote.mirror import LocalFile, Mirror, differs_from_index, like_shards, names_of
from tfbuild.remote.ownership import has_seen, is_behind, note_seen, refuse_other_owner
from tfbuild.remote.storage import SCRATCH, Storage, file_progress, in_parallel, kilobytes
from tfbuild.remote.versions import Catalog, RemoteVersions, Version, hashes_in, keys_in, offsets_key, read_versions

_TRIES = 5


class Pushed(Struct, frozen=True, kw_only=True):
    """What a push did. The lists hold the names of shards."""

    name: str
    url: str
    changed: bool
    shards: int
    uploaded: list[str]
    copied: list[str]
    removed: list[str]
    bytes: int
    seconds: float = 0.0
    fingerprint: str


def upload_version(
    dataset: Dataset,
    output: Output,
    storage: Storage,
    listener: Listener,
    *,
    built_from: str,
    force: bool,
    tag: str | None,
) -> Pushed:
    """Pushes a built dataset, whose output the caller has locked and opened.

    `built_from` is the hash of the index before the build. The remote's newest version may be replaced if it is that.
    """
    started, files = time.monotonic(), _local_files(output)
    versions = read_versions(storage)
    claims = read_claims(list_contents(storage, dataset.paths))
    index, old = output.files.require(), versions.index(versions.plain_hash) if versions.plain_hash else None
    wanted = files if dataset.config.remote.mirror else {}
    mirror = Mirror(dataset, claims.remote, index=index, old=old, wanted=wanted, claims=claims.hashes, force=force)
    index_hash = digest(output.files.data or b"")
    upload = _Upload(
        dataset, index, index_hash, files, versions, claims, mirror, listener=listener, force=force, tag=tag
    )
    return replace(upload.run(built_from), seconds=round(time.monotonic() - started, 3))


def _local_files(output: Output) -> dict[str, LocalFile]:
    index, files = output.files.require(), {}
    shards = {shard.name: shard.xxh3 for _, shard in index.shards()}
    for name in sorted(names_of(index)):
        hash = output.ledger.hash_of(path := output.paths.output / name)
        if hash is None or hash != shards.get(name, hash):
            raise differs_from_index(path)
        files[name] = LocalFile(path, hash, path.stat().st_size)
    return files


class _Objects:
    """A remote's objects, as one catalog names them. Each is uploaded only if its bytes are nowhere there yet."""

    def __init__(
        self, remote: Contents, catalog: Catalog, *, local: Mapping[str, LocalFile], holders: Mapping[str, str]
    ) -> None:
        """By hash, `local` has this machine's files, and `holders` the names of our other objects there."""
        self._remote, self._catalog, self._local, self._holders = remote, catalog, local, holders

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

        if not container_of(index).has_offsets or index.settings.compression != "none":
            return []
        shards = {shard.xxh3: shard for _, shard in index.shards()}
        return [shard for hash, shard in shards.items() if hash in self._local and not has_offsets(shard)]

    def add(self, hashes: set[str], index: Index, new_progress: Callable[[int], Progress]) -> set[str]:
        """Adds the missing ones of these objects, and the index's offsets. Returns the hashes that were uploaded."""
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
        in_parallel(partial(self._add_offsets, index), self.lacking_offsets(index))
        return {*missing} - origins.keys()

    def _add_offsets(self, index: Index, shard: Shard) -> None:
        data = encode_offsets(container_of(index).marks_in(str(self._local[shard.xxh3].path)))
        self._remote.storage.put(self._catalog.name_of(offsets_key(shard)), data, digest(data))


class _Upload:
    """The state of one push."""

    def __init__(
        self,
        dataset: Dataset,
        index: Index,
        index_hash: str,
        files: dict[str, LocalFile],
        versions: RemoteVersions,
        claims: Claims,
        mirror: Mirror,
        *,
        listener: Listener,
        force: bool,
        tag: str | None,
    ) -> None:
        self._dataset, self._listener, self._force, self._tag = dataset, listener, force, tag
        self._index, self._hash, self._files = index, index_hash, files
        self._versions, self._claims, self._remote, self._storage = versions, claims, claims.remote, versions.storage
        self._mirror, self._old, self._mirrored = mirror, mirror.old, mirror.wanted
        self._uploaded: set[str] = set()  # hashes

    def run(self, built_from: str) -> Pushed:
        paths, versions, mirror = self._dataset.paths, self._versions, self._mirror
        refuse_other_owner(self._dataset, versions, index_hash=built_from, force=self._force)
        self._refuse_to_move_tag()
        if self._tag and self._is_earlier():
            return self._tag_earlier(self._tag)
        if not self._force and not self._has_seen_newest(built_from):
            raise self._moved_on()
        ours, written, removed = mirror.plan()
        changed = bool(written or removed) or not self._is_stored(ours)
        if changed or any(name.startswith(f"{SCRATCH}/") for name in self._remote.entries):
            note_seen(paths, [versions.newest_hash, self._hash])
            with self._claims.held([*ours.items(), *self._planned()]):
                catalog = self._store(partial(self._add_objects, ours))
                written, removed = self._update_mirror(catalog)
        note_seen(paths, [self._hash])
        self._remote.save_hashes(paths)
        mirror.warn_of_others(self._listener, removed)
        return self._result(changed, written=written, removed=removed)

    # What may be pushed

    def _refuse_to_move_tag(self) -> None:
        tagged = self._versions.catalog.tags.get(self._tag or "", self._hash)
        if tagged != self._hash and not self._force:
            [version] = (each for each in self._versions.all if each.index == tagged)
            raise TfbuildError(
                f'{self._storage.url} already has the tag "{self._tag}", on the version {version.fingerprint[:8]} of '
                f"{version.time}. Choose another tag, or move it with --force."
            )

    def _has_seen_newest(self, built_from: str) -> bool:
        newest = self._versions.newest_hash
        return newest in ("", self._hash, built_from) or has_seen(
            self._dataset.paths, self._versions.index_data(newest)
        )

    def _moved_on(self) -> TfbuildError:
        newest = self._versions.index(self._versions.newest_hash)
        return TfbuildError(
            f"{self._storage.url} has moved on: it holds an index that this checkout has not seen ({newest.records:,} "
            f"records; {self._index.records:,} here). Get that commit with `git pull`, then push again; "
            "or make this version the newest with --force."
        )

    # An earlier version

    def _is_earlier(self) -> bool:
        versions = self._versions
        if versions.newest_hash in ("", self._hash):
            return False
        return versions.catalog.lists(self._hash) or is_behind(
            self._dataset.paths, self._index.fingerprint, versions.index_data(versions.newest_hash)
        )

    def _tag_earlier(self, tag: str) -> Pushed:
        """Leaves the newest version and the mirror as they are."""
        catalog = self._versions.catalog
        if not catalog.lists(self._hash):
            with self._claims.held(claims_of_objects(keys_in(self._index, self._hash)), repairs_mirror=False):
                self._store(self._add_as_oldest)
        elif not self._versions.replace_catalog(self._tagged(catalog)):
            raise self._claims.overlap()
        self._listener.warn(f'"{tag}" names an earlier version. To make it the newest, push without --tag.')
        return self._result(catalog.tags.get(tag) != self._hash, written=[], removed=[])

    def _add_as_oldest(self) -> Catalog:
        """At the end of the list, it takes the place of none of the versions that `gc` keeps."""
        self._upload(self._objects({}), hashes_in(self._index, self._hash))
        return self._tagged(self._versions.catalog.with_oldest(Version.of(self._index, self._hash, time.time())))

    # The version

    def _planned(self) -> list[tuple[str, str]]:
        keys = keys_in(self._index, self._hash)
        if self._old and self._versions.unlisted:
            keys |= keys_in(self._old, self._versions.plain_hash)
        return [*((name, file.hash) for name, file in self._mirrored.items()), *claims_of_objects(keys)]

    def _objects(self, ours: dict[str, str]) -> _Objects:
        local = {file.hash: file for file in self._files.values()}
        holders = {hash: name for name, hash in self._remote.hashes(ours).items()}
        return _Objects(self._remote, self._versions.catalog, local=local, holders=holders)

    def _is_stored(self, ours: dict[str, str]) -> bool:
        objects, catalog = self._objects(ours), self._versions.catalog
        if self._versions.unlisted or self._with_this_version(catalog) != catalog:
            return False
        return not objects.missing(hashes_in(self._index, self._hash)) and not objects.lacking_offsets(self._index)

    def _with_this_version(self, catalog: Catalog) -> Catalog:
        return self._tagged(catalog.with_newest(Version.of(self._index, self._hash, time.time())))

    def _tagged(self, catalog: Catalog) -> Catalog:
        return replace(catalog, tags=catalog.tags | {self._tag: self._hash}) if self._tag else catalog

    def _store(self, add: Callable[[], Catalog]) -> Catalog:
        """Stores and returns the catalog that `add` gives. If a `gc` or a tag came between, it tries again."""
        for _ in range(_TRIES):
            before, failure = self._versions, None
            try:
                self._confirm({})  # an earlier push may have gone on until now
                catalog = add()
                if catalog == before.catalog or before.replace_catalog(catalog):
                    return catalog
            except TfbuildError as error:
                failure = error
            try:
                self._versions = read_versions(self._storage) if not failure or self._claims.is_held() else before
            except TfbuildError as error:
                raise failure or error from None
            if failure and self._versions.catalog.generation == before.catalog.generation:
                raise failure
            if self._versions.newest_hash != before.newest_hash:
                break
            self._refuse_to_move_tag()
        raise self._claims.overlap()

    def _add_objects(self, ours: dict[str, str]) -> Catalog:
        """Returns a catalog with this version, and with the unlisted one that it replaces, once both are whole."""
        versions, objects = self._versions, self._objects(ours)
        hashes, catalog = hashes_in(self._index, self._hash), versions.catalog
        if versions.unlisted and self._old and versions.plain_hash != self._hash:
            if objects.can_complete(earlier := hashes_in(self._old, versions.plain_hash)):
                hashes, catalog = hashes | earlier, catalog.with_newest(versions.unlisted)
            else:
                self._listener.warn(f"{self._storage.url}: the version that was there lacks files, and is not kept")
        self._upload(objects, hashes)
        mirrored = [*dict.fromkeys(filter(None, (versions.plain_hash, self._hash)))]
        return replace(self._with_this_version(catalog), mirrored=mirrored)

    def _upload(self, objects: _Objects, hashes: set[str]) -> None:
        progress = partial(self._progress, "pushing")
        self._uploaded |= objects.add(hashes, self._index, progress)
        self._confirm({self._versions.catalog.name_of(hash): hash for hash in hashes})

    # The mirror

    def _update_mirror(self, catalog: Catalog) -> tuple[list[str], list[str]]:
        """Returns the names that it wrote and removed. `index.json` is written when all else is as it says."""
        mirror = self._mirror
        ours, names, obsolete = mirror.plan()  # again, since the upload may have taken hours
        mirror.write([name for name in names if name != INDEX], catalog, partial(self._progress, "copying"))
        self._confirm({name: file.hash for name, file in self._mirrored.items()})
        obsolete = [name for name, hash in self._remote.hashes(obsolete).items() if hash == ours[name]]
        mirror.write([name for name in names if name == INDEX], catalog, lambda total: Progress())
        mirror.remove(obsolete)
        return names, obsolete

    def _confirm(self, hashes: dict[str, str]) -> None:
        """Lists the remote again. It must hold these hashes and the old index, and no other push may have begun."""
        self._remote.refresh()
        self._claims.refuse_other_pushes()
        self._remote.expect(hashes | {INDEX: self._versions.plain_hash})

    def _progress(self, doing: str, total: int) -> Progress:
        return self._listener.progress(f"{self._dataset.name}: {doing}", total, "kB")

    def _result(self, changed: bool, *, written: list[str], removed: list[str]) -> Pushed:
        shards = {shard.name: shard.xxh3 for _, shard in self._index.shards()}
        uploaded = sorted(name for name, hash in shards.items() if hash in self._uploaded)
        old_shards = {shard.name for _, shard in self._old.shards()} if self._old else set()
        return Pushed(
            name=self._dataset.name,
            url=self._storage.url,
            changed=changed,
            shards=len(shards),
            uploaded=uploaded,
            copied=sorted({*shards}.intersection(written).difference(uploaded)),
            removed=sorted(old_shards.intersection(removed) | like_shards(self._dataset, self._index, removed)),
            bytes=sum({file.hash: file.size for file in map(self._files.__getitem__, uploaded)}.values()),
            fingerprint=self._index.fingerprint,
        )
