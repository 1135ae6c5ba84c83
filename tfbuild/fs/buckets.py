"""A bucket as a mount. Changes show in its listing, and downloads are kept until they are no longer needed."""

import contextlib
import errno
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import dropwhile, islice
from typing import Any

from xxhash import xxh3_64_intdigest

from tfbuild.cloud.services import open_client
from tfbuild.errors import AccessDenied, TfbuildError
from tfbuild.fs.file_system import MAX_BYTES, FileTooLarge
from tfbuild.fs.stored import Children, LocalCopies, Mount, StoredFile, add_to_tree
from tfbuild.model.names import extension
from tfbuild.text import printable

_SMALL_FILE = 1 << 20
_MANY_FOLDERS = 16
_MANY_FILES = 32
_FILES_AHEAD = 128
_CHANGED = "changed during the build. Run it again."


class Bucket(Mount):
    """The folders in `roots` are listed whole, in few requests. Any other is listed by itself, when it is asked for."""

    def __init__(self, url: str, roots: Collection[str], *, cache: LocalCopies, downloads: LocalCopies) -> None:
        """`cache` keeps annotations, and `downloads` images."""
        self._url, self._roots, self._cache, self._downloads = url, roots, cache, downloads
        self._client = open_client(url, "source")
        self._folders: dict[str, Children] = {}
        self._listed: dict[str, AccessDenied | None] = {}
        self._is_for_script = not roots  # no setting names it
        self._used: dict[str, set[str]] = defaultdict(set)  # each folder's subfolders that the script has used
        self._pending: dict[str, Future[Any]] = {}
        self._lock = threading.RLock()

    # Listing

    def _root_of(self, name: str) -> str | None:
        return min((root for root in self._roots if f"{name}/".startswith(f"{root}/") or not root), default=None)

    def children(self, folder: str) -> Mapping[str, StoredFile | None] | None:
        if (known := self._folders.get(folder)) is not None:
            return known
        with self._lock:
            if self._is_for_script and folder not in self._listed and self._root_of(folder) is None:
                self._find_root_above(folder)
            return self._listing_of(folder)

    def _listing_of(self, folder: str) -> Children | None:
        root = self._root_of(folder)
        if (listed := folder if root is None else root) not in self._listed:
            try:
                self._list(listed, whole=root is not None)
                self._listed[listed] = None
            except AccessDenied as error:
                self._listed[listed] = error
        if denied := self._listed[listed]:
            raise denied
        return self._folders.get(folder)

    def _find_root_above(self, folder: str) -> None:
        """A request for each folder is slow, so once a script has used a tenth of many, all are listed together."""
        while folder:
            folder, _, name = folder.rpartition("/")
            (used := self._used[folder]).add(name)
            if len(used) >= _MANY_FOLDERS:
                with contextlib.suppress(AccessDenied):
                    if len(used) * 10 >= len(self._listing_of(folder) or ()):
                        self._list(folder, whole=True)
                        self._roots = [*self._roots, folder]
                        return

    def _list(self, folder: str, *, whole: bool) -> None:
        """Keeps nothing unless every page has come, since a part of a listing would look like deleted images."""
        prefix = folder and f"{folder}/"
        found: dict[str, Children] = {}
        for key, size, version, _ in self._listing(prefix, whole=whole):
            parts = [part for part in key.removeprefix(prefix).split("/") if part not in ("", ".")]
            if ".." in parts:
                raise TfbuildError(f"{self._url}/{printable(key)} has .. in its name. Rename it.")
            file = StoredFile(size, xxh3_64_intdigest(version.encode()), key, version)
            add_to_tree(found, parts, None if key.endswith("/") else file)
        for name in found if whole else found.keys() & {""}:
            self._folders[(prefix + name).rstrip("/")] = found[name]

    def _listing(self, prefix: str, *, whole: bool) -> Iterator[tuple[str, int, str, object]]:
        with self._client.explained(self._key(prefix)):
            yield from self._client.listing(prefix, whole=whole)

    def is_folder(self, name: str) -> bool:
        if self._root_of(name) is not None:
            return self.children(name) is not None
        if not name:
            return True
        folder, _, base = name.rpartition("/")
        return (self.children(folder) or {}).get(base, False) is None

    # Reading

    def read_image(self, name: str) -> bytes:
        if len(data := self._take(name, self._downloads, MAX_BYTES)) >= MAX_BYTES:  # it was listed as compressed
            raise FileTooLarge
        return data

    def read(self, name: str, size: int) -> bytes:
        file = None if name in self._pending else self.file(name)
        if file and self._cache.lacking({self._key(name): file.stamp}):
            self._start(self._next_small_files(name), self._cache)
        data = self._take(name, self._cache)
        return data if size < 0 else data[:size]

    def _next_small_files(self, name: str) -> Iterable[str]:
        """Where each image has a file of annotations, the next ones are read soon, and must not wait in turn."""
        folder, slash, base = name.rpartition("/")
        children = self.children(folder) or {}
        following = islice(dropwhile(base.__ne__, children), _FILES_AHEAD)
        for other in following if len(children) > _MANY_FILES else ():
            file, path = children[other], folder + slash + other
            if file and file.size < _SMALL_FILE and extension(other) == extension(base):
                yield path

    def prefetch(self, names: Iterable[str]) -> None:
        self._start(names, self._downloads)

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._downloads.remove(self._key(name))

    def _key(self, name: str) -> str:
        return f"{self._url}/{name}"

    def _start(self, names: Iterable[str], copies: LocalCopies) -> None:
        with self._lock, contextlib.suppress(AccessDenied):  # whoever takes the file hears of it
            new = (name for name in names if name not in self._pending)
            files = {self._key(name): (name, file) for name in new if (file := self.file(name))}
            with self._client.explained(self._url):
                for key in copies.lacking({key: file.stamp for key, (_, file) in files.items()}):
                    name, file = files[key]
                    self._pending[name] = self._client.start_download(str(file.place), file.version)

    def _take(self, name: str, copies: LocalCopies, limit: int = -1) -> bytes:
        started, url = self._pending.pop(name, None), self._key(name)
        if (file := self.file(name)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        if started or (data := copies.get(url, file.stamp)) is None:
            with self._client.explained(url, _CHANGED):
                data = self._client.download(str(file.place), file.version, file.size, limit, started)
            copies.put(url, file.stamp, data)
        return data

    def close(self) -> None:
        with self._lock:
            for started in [*self._pending.values()]:
                started.cancel()
