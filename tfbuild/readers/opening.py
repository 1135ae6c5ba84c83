"""Finds the version that a folder or a URL means, and opens it for a reader."""

import contextlib
import os
import time
from array import array
from functools import partial
from pathlib import Path

from tfbuild.containers import container_of
from tfbuild.containers.base import FileBytes
from tfbuild.containers.offsets import decode_offsets, encode_offsets
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.file_system import locate
from tfbuild.fs.stamps import MISSING, STAMP, file_stamp, without_ctime
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, find_built, list_hashes, list_name, parse_index, require_index
from tfbuild.model.index import Index, Shard, Slot
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish.ownership import read_ledger
from tfbuild.publish.pins import PINS, Pin, Replaced, pin_version
from tfbuild.readers.snapshot import REMEDY, Choose, OpenShard, Snapshot, unknown_split
from tfbuild.remote.connection import FolderKind, connect, connect_url, kind_of
from tfbuild.remote.storage import CATALOG, CLAIMS, Entry, Folder, Storage
from tfbuild.remote.versions import VersionFiles, offsets_key, read_versions
from tfbuild.text import counted, shown, some

SECONDS_FOR_A_PUBLICATION = 10


# The version that a local folder holds. Its files are pinned, or else watched for changes.


class _PinnedFiles(IndexFiles):
    """A pin names each file by its hash, and is itself named by that of the index."""

    def path(self, name: str) -> Path:
        return self.folder / self._hashes.get(name, self.folder.name)


class PinnedSnapshot(Snapshot):
    def __init__(self, pin: Pin, data: bytes | None, index: Index, where: Path) -> None:
        super().__init__(_PinnedFiles(pin.folder, data, index))
        self.pin, self.where = pin, str(where)

    def path(self, shard: Shard) -> Path:
        return self.pin.folder / shard.xxh3

    def stored(self, shard: Shard) -> FileBytes:
        return super().stored(shard)._replace(name=str(self.pin.folder.parent.parent / shard.name))

    def open(self, shard: Shard) -> OpenShard | None:
        if (opened := super().open(shard)) and self.container.has_offsets:
            return opened._replace(find_marks=partial(self._shared_offsets, shard, opened))
        return opened

    def _shared_offsets(self, shard: Shard, opened: OpenShard) -> "array[int]":
        """Finding the offsets takes a read for each record, so one worker does it for all, and for every epoch."""
        path = self.pin.folder / f"{shard.xxh3}-offsets"
        with contextlib.suppress(OSError):
            if offsets := decode_offsets(path.read_bytes(), shard):
                return offsets
        offsets = opened.find_marks()
        with contextlib.suppress(OSError):
            (unfinished := path.with_name(f"unfinished-{os.urandom(6).hex()}")).write_bytes(encode_offsets(offsets))
            unfinished.replace(path)
        return offsets


class _WatchedSnapshot(Snapshot):
    """For a folder in which nothing can be pinned, such as a read-only mount."""

    def __init__(self, files: IndexFiles, output: Path, stamps: dict[Path, bytes], *, where: Path, why: str) -> None:
        super().__init__(files)
        self._output, self._stamps, self.where, self._why = output, stamps, str(where), why

    def path(self, shard: Shard) -> Path:
        return self._output / shard.name

    @property
    def may_change(self) -> bool:
        return True

    def check(self, shard: Shard) -> None:
        if without_ctime(file_stamp(self.path(shard))) != without_ctime(self._stamps[self.path(shard)]):
            raise self._changed(self.path(shard))

    def member_list(self, slot: Slot) -> bytes:
        try:
            return super().member_list(slot)
        except TfbuildError:
            raise self._changed(self.files.path(list_name(slot))) from None

    def _changed(self, path: Path) -> TfbuildError:
        return TfbuildError(
            f"{shown(path)} has changed since the dataset was opened, and the earlier version could not be kept "
            f"there ({self._why}). Open it again. To train through changes, read from a writable folder or a remote."
        )


def open_local(folder: Path, splits: list[str], choose: Choose, *, with_lists: bool) -> Snapshot:
    """Opens the version that is there now. If it is being replaced at this moment, it waits for the new one."""
    deadline = time.monotonic() + SECONDS_FOR_A_PUBLICATION
    while True:
        built = find_built(folder)
        files = _index_with_splits(built.shards, built.indexes, splits)
        paths, is_late = DatasetPaths(files.folder, built.shards), time.monotonic() > deadline
        try:
            return _snapshot(folder, paths, files, choose, with_lists=with_lists, insist=is_late)
        except Replaced:
            if is_late:
                raise TfbuildError(f"{shown(paths.output)} keeps changing. Open it once the build is over.") from None
        except TfbuildError:
            if is_late or not (_is_being_replaced(paths, files) or os.path.exists(paths.staging)):
                raise
        time.sleep(0.05)


def reopen_pin(where: Path, pin_folder: Path) -> Snapshot | None:
    """Joins the readers of a pin, if it is still there."""
    with contextlib.suppress(OSError, TfbuildError):
        pin = pin_version(pin_folder.parent.parent, pin_folder.name, {})
        data = (pin_folder / pin_folder.name).read_bytes()
        return PinnedSnapshot(pin, data, parse_index(data, pin_folder / INDEX), where)
    return None


def _snapshot(
    where: Path, paths: DatasetPaths, files: IndexFiles, choose: Choose, *, with_lists: bool, insist: bool
) -> Snapshot:
    index, output = files.require(), paths.output
    slots = choose(index)
    # Links cannot cross file systems, and a separate output folder has a copy of the index.
    home = output if paths.mirrored and disk.read_if_there(output / INDEX) == files.data else files.folder
    hashes, shards = list_hashes(index), [index.shard(slot) for slot in slots]
    wanted = {hashes[name]: home / name for name in map(list_name, slots) if with_lists}
    wanted |= {shard.xxh3: output / shard.name for shard in shards}
    # The stamps are taken first, so that whatever passes the checks below is what gets linked.
    stamps = {path: file_stamp(path) for path in (*wanted.values(), *(output / s.name for s in shards), home / INDEX)}
    _check_files(paths, index, shards, stamps)
    if lists := [shown(path) for path in wanted.values() if stamps[path] == MISSING]:
        raise TfbuildError(f"{some(lists)} is missing, and has the keys of the examples. Copy the folder index/ too.")
    if disk.read_if_there(home / INDEX) != files.data or (not insist and _is_being_replaced(paths, files)):
        raise Replaced
    index_hash = digest(files.data or b"")
    try:
        links = {hash: (path, stamps[path]) for hash, path in ({index_hash: home / INDEX} | wanted).items()}
        return PinnedSnapshot(pin_version(output, index_hash, links), files.data, index, where)
    except (OSError, TfbuildError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        why = f"{PINS}: {cause.strerror if isinstance(cause, OSError) else error}"
        return _WatchedSnapshot(files, output, stamps, where=where, why=why)


def _is_being_replaced(paths: DatasetPaths, files: IndexFiles) -> bool:
    with contextlib.suppress(PermissionError):
        if any(name.startswith("journal-") for name in disk.names_in(paths.state)):
            return True
    return disk.read_if_there(files.folder / INDEX) != files.data


def _index_with_splits(output: Path, folders: list[Path], splits: list[str]) -> IndexFiles:
    """Returns the one index that has the splits. Several commands can share an output folder."""
    indexes, chosen = [require_index(folder) for folder in folders], set()
    for split in splits:
        if not (matches := [files for files in indexes if split in files.require().splits]):
            raise unknown_split(shown(output), split, (name for files in indexes for name in files.require().splits))
        if len(matches) > 1:
            raise ConfigError(
                f'several commands wrote a split "{split}" into {shown(output)}. '
                f"Choose one by the folder of its index: {some([shown(files.folder) for files in matches])}."
            )
        chosen.add(matches[0])
    if len(chosen) > 1:
        raise ConfigError(f"different commands wrote {some(splits)} into {shown(output)}. Open each by itself.")
    return chosen.pop() if splits else indexes[0]


def _check_files(paths: DatasetPaths, index: Index, shards: list[Shard], stamps: dict[Path, bytes]) -> None:
    """Raises an error if a shard is missing or differs from the index, so that training does not fail halfway."""
    output, ledger, remedy = paths.output, read_ledger(paths), REMEDY
    if pushing := any(output.glob(CLAIMS)):
        remedy = "A push was under way there. Let it finish or push again, then copy it again if this is a copy."
    if missing := [shard.name for shard in shards if stamps[output / shard.name] == MISSING]:
        raise TfbuildError(f"{shown(output)} lacks {counted(len(missing), 'shard')}: {some(missing)}. {remedy}")
    if other := [shard.name for shard in shards if STAMP.unpack(stamps[output / shard.name])[0] != shard.bytes]:
        raise TfbuildError(f"{shown(output)}: the index gives another size for {some(other)}. {remedy}")
    # A changed label can leave the size the same. Hashing is slow, so it is done only when a mismatch is likely.
    published = {hash for hash, recipe in ledger.published.items() if recipe}
    # A separate output folder has no ledger, and shows only by its staging folder that a build is not over.
    listed = {shard.xxh3 for _, shard in index.shards()}
    if pushing or (published != listed if published else os.path.exists(paths.staging)):
        for shard in shards:
            if ledger.hash_of(output / shard.name) != shard.xxh3:
                raise TfbuildError(f"{shown(output / shard.name)} is of another version than the index. {remedy}")


# A version that a remote holds. Its objects never change, so it needs no pin.


class _FolderSnapshot(Snapshot):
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

    def open(self, shard: Shard) -> OpenShard | None:
        if not (opened := super().open(shard)):
            return None
        return opened._replace(find_marks=lambda: _stored_offsets(self._files, shard) or opened.find_marks())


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

    @property
    def is_read_in_place(self) -> bool:
        return False

    def open(self, shard: Shard) -> OpenShard | None:
        """A shard without offsets is downloaded whole. Its hash also shows if a push has replaced a plain name."""
        if shard.xxh3 not in self._offsets:
            self._offsets[shard.xxh3] = _stored_offsets(self._files, shard)
        if not (offsets := self._offsets[shard.xxh3]):
            return None
        return self.opened(self.stored(shard))._replace(find_marks=lambda: offsets)

    def stored(self, shard: Shard) -> FileBytes:
        storage, name = self._files.versions.storage, self._files.name_of(shard)
        return FileBytes(f"{self.where}/{name}", shard.bytes, partial(storage.read, name))

    def unpacked_size(self, shard: Shard) -> int:
        return self._files.following_a_push(partial(super().unpacked_size, shard))

    def copy(self, shard: Shard, descriptor: int) -> None:
        def download() -> None:
            versions, name = self._files.versions, self._files.name_of(shard)
            blocks = versions.storage.blocks(Entry(name, shard.bytes, ""))
            self._unpack(shard, blocks, descriptor, versions.changed(name))

        self._files.following_a_push(download)


def _stored_offsets(files: VersionFiles, shard: Shard) -> "array[int] | None":
    index = files.require()
    if not (files.is_listed and container_of(index).has_offsets and index.settings.compression == "none"):
        return None
    stored = files.versions.storage.get(files.versions.catalog.name_of(offsets_key(shard)))
    return decode_offsets(stored.data, shard) if stored else None


# Choosing between them.


def open_snapshot(
    where: str | os.PathLike[str],
    splits: list[str],
    choose: Choose,
    *,
    at: str | None,
    with_lists: bool,
    index_hash: str | None = None,
) -> Snapshot:
    """Opens the shards that `choose` picks. With `index_hash`, only that very version will do."""
    if not isinstance(at, str | None):  # a number may have lost the zeros that a fingerprint starts with
        raise ConfigError(f"at is {at!r}. Give a tag or the start of a fingerprint, as a string.")
    where = os.fspath(where)
    with explained():
        folder = None if "://" in where else locate(Path.cwd(), where)
        storage = _remote_of(folder, at) if folder else connect_url(where)
        files = _version_in(storage, splits, at=at, index_hash=index_hash) if storage else None
        snapshot: Snapshot
        if files is None:
            assert folder is not None
            snapshot = open_local(folder, splits, choose, with_lists=with_lists)
        elif not isinstance(storage, Folder):
            snapshot = BucketSnapshot(files)
        elif files.is_listed:
            snapshot = _FolderSnapshot(files, storage, choose(files.require()))
        else:
            snapshot = open_local(storage.root, splits, choose, with_lists=with_lists)
            if at is not None:  # a push may have come between
                index_hash = files.version.index
    if index_hash not in (None, snapshot.index_hash):
        raise TfbuildError(f"{where} no longer holds the version that this dataset was opened with. Open it again.")
    return snapshot


def _version_in(storage: Storage, splits: list[str], *, at: str | None, index_hash: str | None) -> VersionFiles:
    versions = read_versions(storage)
    version = next((each for each in versions.all if each.index == index_hash), None) or versions.find(at)
    files = versions.files_of(version)
    for split in splits:
        if split not in files.require().splits:
            raise unknown_split(storage.url, split, files.require().splits)
    return files


def _remote_of(folder: Path, at: str | None) -> Storage | None:
    """Returns the remote that a local folder is or, where a version is asked for, that its dataset has."""
    kind = kind_of(folder)
    if at is None:
        return Folder(folder) if kind is FolderKind.REMOTE and (folder / CATALOG).is_file() else None
    if kind in (FolderKind.BUILT, FolderKind.PULLED):
        raise ConfigError(f"{shown(folder)} holds one version. With at, give a remote, or a dataset that has one.")
    return connect(Dataset.load(folder)) if kind is FolderKind.DATASET else Folder(folder)
