"""The file system of sources that lead into archives or buckets. Any other path is on the local disk.

`locate` gives each object of a bucket a path, and an archive's member has one like `/data/photos.zip/1.jpg`.
An archive counts as a folder only where a setting names it. In a listing it is a file, so a walk never enters one.
"""

import contextlib
import errno
import glob
import io
import os
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tfbuild.errors import AccessDenied, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.file_system import (
    ARCHIVE,
    IN_BUCKET,
    LOCAL_DISK,
    AnyPath,
    FileSystem,
    FileTooLarge,
    FolderEntry,
    NotAFile,
    PathKind,
)
from tfbuild.fs.stamps import DISTRUSTED, MISSING
from tfbuild.fs.stored import LocalCopies, Mount, StoredFile
from tfbuild.model.problems import BadExample, Reason
from tfbuild.store import Store
from tfbuild.text import find_encoding, shown

_MAY_BE_STORED = re.compile(f"{ARCHIVE.pattern}|{IN_BUCKET.pattern}", re.IGNORECASE)
_DOWNLOADS_IN_MEMORY = 64 << 20  # bytes


class _Entry(NamedTuple):
    name: str
    is_folder: bool

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_folder

    def is_symlink(self) -> bool:
        return False


class _Place(NamedTuple):
    mount: Mount | None  # None is the local disk
    name: str  # in the mount, or else the whole path


class Mounts(FileSystem):
    def __init__(
        self,
        roots: Sequence[str] = (),
        state: Path | None = None,
        store_file: Path | None = None,
        encodings: Sequence[tuple[str, str]] = (),
        *,
        is_worker: bool = False,
    ) -> None:
        """`roots` are the paths that the settings name. `state` is a folder for what is downloaded or unpacked.

        `encodings` pairs a root with the `encoding` that is set beside it. A blank root stands for any archive.
        """
        self._roots, self._state, self._is_worker, self._id = tuple(roots), state, is_worker, os.urandom(8)
        self._encodings = tuple(encodings)
        self._store_file, self._store = store_file, Store(store_file)  # only read, until a build hands over its own
        self._cache, self._downloads = (LocalCopies(state and state / name) for name in ("annotations", "downloads"))
        self._archives = [pattern for root in roots for pattern in _archives_in(root)]
        self._bases = [re.sub(r"/[^/]*[*?\[{].*", "", root) for root in roots]  # the folders before any wildcard
        self._mounts: dict[str, Mount | None] = {}
        self._given: dict[str, dict[str, StoredFile]] = defaultdict(dict)  # by bucket: its `Mount.given`
        self._local_files: dict[str, Path] = {}
        self._temporary = contextlib.ExitStack()
        self._lock = threading.RLock()

    # Going to a worker

    def for_worker(self, paths: Iterable[str]) -> FileSystem:
        """Its objects' entries go along, so that it lists no bucket, and reads the versions that were listed here."""
        sent = Mounts(self._roots, self._state, self._store_file, self._encodings)
        sent._id, sent._downloads = self._id, self._downloads
        for path in map(os.path.normpath, paths):
            if bucket := IN_BUCKET.match(path):
                mount, name = self._place(path)
                if mount and (file := mount.file(name)):
                    sent._given[bucket[0]][name] = file
        return sent

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._roots, self._state, self._store_file, self._encodings, self._id
        return _on_worker, arguments, (self._given, self._downloads.is_writable)

    def __setstate__(self, state: tuple[dict[str, dict[str, StoredFile]], bool]) -> None:
        given, keeps_downloads = state
        for bucket, files in given.items():
            self._given[bucket] |= files
        # The worker that checks an object leaves a copy for the one that writes it, if they share the dataset's folder.
        self._downloads.is_writable = keeps_downloads and bool(self._state and os.access(self._state.parent, os.W_OK))

    # Finding the mount

    def _place(self, any_path: AnyPath) -> _Place:
        if not _MAY_BE_STORED.search(path := os.fsdecode(any_path)) or "\0" in path:
            return _Place(None, path)
        path = os.path.normpath(path)
        if bucket := IN_BUCKET.match(path):
            mount, start = self._mount(bucket[0]), bucket.end() + 1
            for end in self._ends_of_archives(path, start) if not self._is_worker else ():
                if mount and not mount.children(path[start:end]) and mount.file(path[start:end]):
                    raise TfbuildError(f"{shown(path[:end])} is an archive in a bucket. Download it first.")
            return _Place(mount, path[start:])
        for end in self._ends_of_archives(path):
            if mount := self._mount(path[:end]):
                return _Place(mount, path[end + 1 :])
        return _Place(None, path)

    def _ends_of_archives(self, path: str, start: int = 0) -> list[int]:
        """Finds the names in a path that it would enter if they were archives. They may also be plain folders."""
        ends = (archive.end() for archive in ARCHIVE.finditer(path, start))
        return [end for end in ends if end < len(path) or any(fnmatchcase(f"{path}/", each) for each in self._archives)]

    def _mount(self, path: str) -> Mount | None:
        if path not in self._mounts:
            with self._lock:
                if path not in self._mounts:
                    self._mounts[path] = self._open(path)
        return self._mounts[path]

    def _open(self, path: str) -> Mount | None:
        if IN_BUCKET.match(path):
            from tfbuild.fs.buckets import Bucket

            roots = [root[len(path) + 1 :] for root in self._bases if f"{root}/".startswith(f"{path}/")]
            bucket = Bucket(shown(path), roots, cache=self._cache, downloads=self._downloads)
            bucket.given = self._given[path]
            return bucket
        if not LOCAL_DISK.is_file(path):
            return None
        from tfbuild.fs.archives import open_archive

        encodings = {
            find_encoding(encoding).codec_info.name
            for root, encoding in self._encodings
            if not root or any(fnmatchcase(f"{path}/", each) for each in _archives_in(root))
        }
        return open_archive(path, self._store, self._scratch, sorted(encodings))

    def _scratch(self) -> Path | None:
        if not (self._state and self._cache.is_writable):
            return None
        disk.make_folder(self._state)
        return self._state

    def _file(self, place: _Place, path: AnyPath) -> StoredFile:
        assert place.mount is not None
        if file := place.mount.file(place.name):
            return file
        if place.mount.is_folder(place.name):
            raise NotAFile(errno.EISDIR, os.strerror(errno.EISDIR), path)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def _is_named(self, path: AnyPath) -> bool:
        return any(f"{os.fsdecode(path)}/".startswith(f"{root}/") for root in self._bases)

    # Looking

    def entries(self, folder: AnyPath) -> AbstractContextManager[Iterable[FolderEntry]]:
        mount, name = self._place(folder)
        if mount is None:
            return LOCAL_DISK.entries(name)
        try:
            children = mount.children(name)
        except AccessDenied:
            if self._is_named(folder):
                raise
            raise PermissionError(errno.EACCES, "access was denied", folder) from None  # which a mere look passes over
        if children is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
        return contextlib.nullcontext([_Entry(name, file is None) for name, file in children.items()])

    def kind(self, path: AnyPath) -> PathKind:
        mount, name = self._place(path)
        if mount is None:
            return LOCAL_DISK.kind(name)
        try:
            return PathKind.FOLDER if mount.is_folder(name) else PathKind.FILE if mount.file(name) else PathKind.MISSING
        except AccessDenied:
            if self._is_named(path):
                raise
            return PathKind.MISSING  # formats look around for split lists, and access may be limited to the source

    def is_file(self, path: AnyPath) -> bool:
        """Unlike `kind`, it never takes denied access for a missing file, since it decides whether an image exists."""
        mount, name = self._place(path)
        return LOCAL_DISK.is_file(name) if mount is None else mount.file(name) is not None

    def real_path(self, path: AnyPath) -> Path:
        mount, name = self._place(path)
        return LOCAL_DISK.real_path(name) if mount is None else Path(os.path.normpath(os.fsdecode(path)))

    def stamps(self, root: bytes, paths: bytes) -> bytes:
        if not _MAY_BE_STORED.search(os.fsdecode(root + b"/" + paths.replace(b"\0", b"/"))):
            return LOCAL_DISK.stamps(root, paths)
        return b"".join([self._stamp(os.path.join(root, path)) if path else MISSING for path in paths.split(b"\0")])

    def _stamp(self, path: bytes) -> bytes:
        mount, name = self._place(path)
        if mount is None:
            return LOCAL_DISK.stamp(os.fsencode(name))
        if mount.is_folder(name):
            return DISTRUSTED  # so its names are compared
        return file.stamp if (file := mount.file(name)) else MISSING

    # Reading

    def open(self, path: AnyPath) -> BinaryIO:
        mount, name = self._place(path)
        return LOCAL_DISK.open(name) if mount is None else io.BytesIO(self.read(path))

    def read(self, path: AnyPath, size: int = -1) -> bytes:
        if (place := self._place(path)).mount is None:
            return LOCAL_DISK.read(place.name, size)
        self._file(place, path)
        return place.mount.read(place.name, size)

    def digest(self, path: AnyPath) -> str:
        mount, name = self._place(path)
        return LOCAL_DISK.digest(name) if mount is None else super().digest(path)

    def read_regular(self, path: str, expected_size: int, limit: int) -> bytes:
        if (place := self._place(path)).mount is None:
            return LOCAL_DISK.read_regular(place.name, expected_size, limit)
        if (file := self._file(place, path)).refusal:
            raise BadExample(file.refusal, Reason.UNREADABLE_FILE)
        if file.size >= limit:
            raise FileTooLarge
        return place.mount.read_image(place.name)

    def local_file(self, path: Path) -> Path:
        if (place := self._place(path)).mount is None:
            return path
        with self._lock, explained((scratch := self._scratch()) or tempfile.gettempdir()):
            if str(path) not in self._local_files:
                folder = self._temporary.enter_context(tempfile.TemporaryDirectory(dir=scratch, prefix="copy-"))
                disk.write_file(copy := Path(folder, path.name), place.mount.read_image(place.name), durable=False)
                place.mount.release([place.name])
                self._local_files[str(path)] = copy
        return self._local_files[str(path)]

    # A build's downloads

    def _by_mount(self, paths: Iterable[str]) -> dict[Mount, list[str]]:
        names = defaultdict(list)
        for mount, name in map(self._place, paths):
            if mount is not None:
                names[mount].append(name)
        return names

    def prefetch(self, paths: Iterable[str]) -> None:
        for mount, names in self._by_mount(paths).items():
            mount.prefetch(names)

    def release(self, paths: Iterable[str]) -> None:
        for mount, names in self._by_mount(paths).items():
            mount.release(names)

    def keep_copies(self, store: Store | None) -> None:
        self._store.close()
        self._store = store or self._store
        self._cache.is_writable = self._downloads.is_writable = True
        self._downloads.room = _DOWNLOADS_IN_MEMORY
        for name in disk.names_in(self._state) if self._state else ():
            if self._state and name.startswith("copy-"):  # a killed build's
                disk.remove_tree(self._state / name)

    def release_all(self) -> None:
        self._downloads.clear()

    def close(self) -> None:
        self._cache.close()
        self._downloads.close()
        for mount in filter(None, self._mounts.values()):
            mount.close()
        self._temporary.close()
        self._store.close()
        self._mounts, self._local_files, self._store = {}, {}, Store(self._store_file)


def _archives_in(root: str) -> list[str]:
    """Returns patterns for the archives that a path or a glob leads into. Each ends in a slash."""
    ends = (archive.end() for archive in ARCHIVE.finditer(root))
    return [f"{each}/" for end in ends for each in (root[:end], glob.escape(root[:end]))]


@lru_cache(maxsize=1)  # all the jobs of a build share the open archives and connections
def _on_worker(
    roots: tuple[str, ...],
    state: Path | None,
    store_file: Path | None,
    encodings: tuple[tuple[str, str], ...],
    id: bytes,
) -> Mounts:
    return Mounts(roots, state, store_file, encodings, is_worker=True)
