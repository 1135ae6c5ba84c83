"""Finds the version that a folder or a URL means, and opens it for a reader."""

import os
from pathlib import Path

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs.paths import locate
from tfbuild.readers.local import open_local
from tfbuild.readers.remote import BucketSnapshot, FolderSnapshot
from tfbuild.readers.shares import unknown_split
from tfbuild.readers.snapshot import Choose, Snapshot
from tfbuild.remote.catalog import CATALOG
from tfbuild.remote.connection import connect, connect_url
from tfbuild.remote.folder_kinds import FolderKind, kind_of
from tfbuild.remote.storage import Folder, Storage
from tfbuild.remote.versions import RemoteVersions, VersionFiles
from tfbuild.text import shown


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
            snapshot = FolderSnapshot(files, storage, choose(files.require()))
        else:
            snapshot = open_local(storage.root, splits, choose, with_lists=with_lists)
            if at is not None:  # a push may have come between
                index_hash = files.version.index
    if index_hash not in (None, snapshot.index_hash):
        raise TfbuildError(f"{where} no longer holds the version that this dataset was opened with. Open it again.")
    return snapshot


def _version_in(storage: Storage, splits: list[str], *, at: str | None, index_hash: str | None) -> VersionFiles:
    versions = RemoteVersions(storage)
    version = next((each for each in versions.all if each.index == index_hash), None) or versions.find(at)
    files = VersionFiles(versions, version)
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
