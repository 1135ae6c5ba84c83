"""A remote in a bucket. Each object carries its hash in its metadata."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from tfbuild.cloud.client import PART_BYTES, Client, Listed
from tfbuild.hashing import digest
from tfbuild.remote.storage import Entry, Storage, Stored, no_progress
from tfbuild.text import printable

_CONTENT_HASH = "xxh3"
_PATH_HASH = "tfbuild-key"  # tells the object from a copy of it, which has the same metadata under another path
_FIRST_BLOCK_BYTES = 2 << 20
_SMALLEST_BLOCK_BYTES = 128 << 10
_GONE = "it was removed or replaced meanwhile. A push or `tfbuild gc` may have done so. Run the command again."


class Bucket(Storage):
    def __init__(self, url: str, client: Client) -> None:
        self.url, self._client = printable(url.rstrip("/")), client
        prefix = url.partition("://")[2].rstrip("/").partition("/")[2]
        self._prefix = prefix and f"{prefix}/"
        self._listed_metadata: dict[Entry, dict[str, str]] = {}

    def _explained(self, name: str) -> AbstractContextManager[None]:
        return self._client.explained(f"{self.url}/{name}", _GONE)

    # Reading

    def entries(self, folder: str) -> list[Entry]:
        found = []
        with self._client.explained(self.url):
            for key, size, version, metadata in self._client.listing(self._prefix + folder, whole=False):
                if not key.endswith("/"):  # a folder, or the empty object with which a console marks one
                    found.append(entry := Entry(key.removeprefix(self._prefix), size, version))
                    if metadata is not None:
                        self._listed_metadata[entry] = metadata
        return found

    def exists(self, name: str) -> bool:
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            self._client.head(self._prefix + name)
            return True
        return False

    def get(self, name: str) -> Stored | None:
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            return Stored(*self._client.get(self._prefix + name))
        return None

    def read(self, name: str, start: int, end: int) -> bytes:
        with self._explained(name):
            return self._client.read(self._prefix + name, start, end) if start < end else b""

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        """Sizes each block to take about a second, so that a slow link shows progress and a retry repeats little."""
        start, size = 0, _FIRST_BLOCK_BYTES
        while start < entry.size:
            end, started = min(entry.size, start + size), time.monotonic()
            block = self.read(entry.name, start, end)
            quick = time.monotonic() - started < 1
            start, size = end, min(size * 2, PART_BYTES) if quick else max(size // 2, _SMALLEST_BLOCK_BYTES)
            yield block

    # Metadata

    def stored_hash(self, entry: Entry) -> str | None:
        return self._metadata(entry).get(_CONTENT_HASH)

    def was_pushed(self, entry: Entry) -> bool:
        return self._metadata(entry).get(_PATH_HASH) == self._path_hash(entry.name)

    def _metadata(self, entry: Entry) -> dict[str, str]:
        """Returns the object's metadata, or nothing if the object has changed since it was listed."""
        if entry in self._listed_metadata:
            return self._listed_metadata[entry]
        with self._explained(entry.name):
            head = self._client.head(self._prefix + entry.name)
        # An ETag is only ever compared: in a directory bucket, or after an upload in parts, it is no MD5.
        return (head.metadata or {}) if head.version == entry.version else {}

    def _new_metadata(self, name: str, hash: str) -> dict[str, str]:
        return {_CONTENT_HASH: hash, _PATH_HASH: self._path_hash(name)}

    def _path_hash(self, name: str) -> str:
        return digest(f"{self._client.bucket}/{self._prefix}{name}".encode())

    # Writing

    def put_if_unchanged(self, name: str, data: bytes, version: str | None) -> bool:
        self.before_change()
        # Asking first also protects, all but a moment, on a server that ignores the condition.
        if ((stored := self.get(name)) and stored.version) != version:
            return False
        with self._explained(name):
            if self._client.put_if(self._prefix + name, data, version):
                return True
        return (stored := self.get(name)) is not None and stored.data == data  # a retry meets its own first try

    def put(self, name: str, content: Path | bytes, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        def upload() -> None:
            with io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as file:
                self._client.put(self._prefix + name, file, size, self._new_metadata(name, hash), progress)

        self.before_change()
        with self._explained(name):
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            try:
                upload()
            except FileNotFoundError:  # an upload in parts had ended on the server, but the answer was lost
                upload()

    def copy(self, entry: Entry, name: str, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self.before_change()
        origin = Listed(self._prefix + entry.name, entry.size, entry.version)
        with self._explained(entry.name):
            self._client.copy(origin, self._prefix + name, self._new_metadata(name, hash))
        progress(entry.size)

    def remove(self, name: str) -> None:
        self.before_change()
        with self._explained(name):
            self._client.remove(self._prefix + name)
