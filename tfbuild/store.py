"""The store: one SQLite file with all that tfbuild has worked out about a dataset's files. It is only a cache.

It holds values by topic and key. SQLite has no checksums, so each value has its own, and a damaged one counts as
absent. New values wait for a moment, since a transaction costs far more than a small value. So a build that is killed
keeps all but the last of what it had done.
"""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_128

from tfbuild.errors import TfbuildError, explained
from tfbuild.text import shown

T = TypeVar("T")
_Row = tuple[str, str, int, bytes | None, memoryview]
pack = msgspec.msgpack.Encoder().encode

_PIECE = 1 << 28  # SQLite takes no value over 1 GB
_KEYS_AT_ONCE = 64
_MOST_WAITING_BYTES = 1 << 20
_SECONDS_BETWEEN_WRITES = 1
_SECONDS_TO_WAIT = 30  # for a command that runs beside a build
# The checksums make up for the syncs. A write-ahead log is not used, since it does not work on NFS.
_SETUP = """
pragma page_size = 8192;
pragma journal_mode = persist;
pragma journal_size_limit = 1000000;
pragma synchronous = off;
pragma secure_delete = off;
pragma auto_vacuum = full;
create table if not exists entry (topic, key, piece, checksum, value, primary key (topic, key, piece));
"""
_FAULTS_OF_THE_MACHINE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_BUSY", "SQLITE_NOMEM")
_DAMAGE = (sqlite3.Error, UnicodeError, TypeError, AttributeError, MemoryError)  # a flipped bit can change any type


class Damaged(Exception):
    """The store lacks a value that another one refers to."""


class Store:
    """Several threads may use it at once."""

    def __init__(self, path: Path | None, *, writable: bool = False) -> None:
        """Unless it is `writable`, new values last only until it is closed. Without a path, it starts empty."""
        self._path, self.writable, self._lock = path, writable, threading.RLock()
        self._own: sqlite3.Connection | None = None  # takes the new values
        self._saved: sqlite3.Connection | None = None  # the file, if that is only read
        self._waiting: dict[tuple[str, str], bytes] = {}  # by topic and key
        self._waiting_bytes, self._written_at = 0, time.monotonic()

    def get(self, topic: str, key: str) -> bytes | None:
        return self._select(topic, [key]).get(key)

    def get_all(self, topic: str, keys: Sequence[str]) -> Iterator[bytes | None]:
        """Works like `get` for each key, in a third of the time."""
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            batch = keys[start : start + _KEYS_AT_ONCE]
            yield from map(self._select(topic, batch).get, batch)

    def load(self, topic: str, key: str, kind: type[T]) -> T | None:
        return unpack(self.get(topic, key), kind)

    def put(self, topic: str, key: str, value: bytes) -> None:
        self.put_all(topic, [(key, value)])

    def put_all(self, topic: str, entries: Collection[tuple[str, bytes]]) -> None:
        with self._lock:
            for key, value in entries:
                self._waiting[topic, key] = value
                self._waiting_bytes += len(value)
            is_due = time.monotonic() > self._written_at + _SECONDS_BETWEEN_WRITES
            if is_due or self._waiting_bytes > _MOST_WAITING_BYTES:
                self.flush()

    def flush(self) -> None:
        """Writes the values that wait."""
        with self._lock:
            waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
            if waiting:
                self._change(waiting.keys(), [row for name, value in waiting.items() for row in _rows(*name, value)])
            self._written_at = time.monotonic()

    def keep_only(self, topic: str, keys: Collection[str]) -> None:
        self.flush()
        with self._lock, contextlib.suppress(*_DAMAGE):
            stored = self._for_writing().execute("select key from entry where topic = ? and piece = 0", (topic,))
            if unused := [(topic, key) for (key,) in stored.fetchall() if key not in keys]:
                self._change(unused, [])

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns SQLite's error into ours."""
        try:
            yield
        except sqlite3.Error as error:
            place = shown(self._path) if self._path and self.writable else "the temporary folder (TMPDIR)"
            raise TfbuildError(
                f"{place}: {error}. Check the free space, the permissions and the file size limit (ulimit -f)."
            ) from error

    def close(self) -> None:
        with self._lock:
            with contextlib.suppress(TfbuildError):  # it would hide the error that is closing the store
                if self.writable:
                    self.flush()
            self._waiting = {}
            for connection in filter(None, (self._own, self._saved)):
                connection.close()
            self._own, self._saved = None, None

    def _select(self, topic: str, keys: Sequence[str]) -> dict[str, bytes]:
        marks, found = ",".join("?" * len(keys)), dict[str, bytes]()
        query = f"select key, checksum, value from entry where topic = ? and key in ({marks}) order by key, piece"
        with self._lock:
            for connect in (self._for_reading, self._for_writing):
                with contextlib.suppress(*_DAMAGE):
                    rows = connection.execute(query, (topic, *keys)).fetchall() if (connection := connect()) else []
                    for key, group in groupby(rows, itemgetter(0)):
                        pieces = list(group)
                        if pieces[0][1] == _checksum(key, value := b"".join([piece for _, _, piece in pieces])):
                            found[key] = value
            return found | {key: self._waiting[topic, key] for key in keys if (topic, key) in self._waiting}

    def _change(self, removed: Collection[tuple[str, str]], added: Collection[_Row]) -> None:
        with self._lock, self._explained():
            try:
                _replace(self._for_writing(), removed, added)
            except _DAMAGE as error:
                if not self.writable or getattr(error, "sqlite_errorname", "").startswith(_FAULTS_OF_THE_MACHINE):
                    raise
                self._start_over()
                _replace(self._for_writing(), removed, added)

    def _start_over(self) -> None:
        assert self._path
        if self._own:
            self._own.close()
        self._own = None
        with explained(self._path):
            for path in (self._path, Path(f"{self._path}-journal")):
                path.unlink(missing_ok=True)

    def _for_writing(self) -> sqlite3.Connection:
        if self._own is None:
            name = self._path if self._path and self.writable else ""
            connection = sqlite3.connect(name, timeout=_SECONDS_TO_WAIT, check_same_thread=False)
            try:
                connection.executescript(_SETUP)
            except BaseException:
                connection.close()
                raise
            self._own = connection
        return self._own

    def _for_reading(self) -> sqlite3.Connection | None:
        if self._saved is None and self._path and not self.writable and self._path.exists():
            uri = f"{self._path.as_uri()}?mode=ro"
            self._saved = sqlite3.connect(uri, uri=True, timeout=_SECONDS_TO_WAIT, check_same_thread=False)
        return self._saved


def unpack(value: bytes | memoryview | None, kind: type[T]) -> T | None:
    """Returns None also for a value of another shape, as an older tfbuild may have left."""
    try:
        return None if value is None else _decoder(kind).decode(value)  # type: ignore[arg-type]
    except msgspec.DecodeError:
        return None


def _rows(topic: str, key: str, value: bytes) -> Iterator[_Row]:
    for start in range(0, len(value) or 1, _PIECE):
        yield topic, key, start, None if start else _checksum(key, value), memoryview(value)[start : start + _PIECE]


def _replace(connection: sqlite3.Connection, removed: Iterable[tuple[str, str]], added: Iterable[_Row]) -> None:
    with connection:
        connection.executemany("delete from entry where topic = ? and key = ?", removed)
        connection.executemany("insert into entry values (?, ?, ?, ?, ?)", added)


def _checksum(key: str, value: bytes) -> bytes:
    hasher = xxh3_128(key.encode())
    hasher.update(value)
    return hasher.digest()


@cache
def _decoder(kind: type[T]) -> "msgspec.msgpack.Decoder[T]":
    return msgspec.msgpack.Decoder(kind)
