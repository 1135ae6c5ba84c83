"""One version of a dataset, as a reader sees it from its first record to its last, and the reading of its records."""

import os
import tempfile
import threading
import zlib
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import FileIO
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import xxhash
from msgspec import Struct

from tfbuild.containers import container_of
from tfbuild.containers.base import FileBytes, Reader
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import IndexFiles, list_name
from tfbuild.index.format1 import decode_list
from tfbuild.model.index import Index, Member, Shard, Slot
from tfbuild.readers.cache import Cache, Content
from tfbuild.text import printable, shown, suggestion

REMEDY = "Run `tfbuild build` or `tfbuild pull`."
_BLOCK = 1 << 20

Choose = Callable[[Index], list[Slot]]  # gives the shards that a reader needs

MOST_OPEN = 24  # each may be a temporary copy of a shard
_BYTES_A_REQUEST = 4 << 20


class OpenShard(NamedTuple):
    name: str  # for messages
    reader: Reader
    find_marks: Callable[[], "array[int]"]


class Snapshot(ABC):
    where: str  # an absolute path or a URL, from which another process can open the same version

    def __init__(self, files: IndexFiles) -> None:
        self.files, self.index, self.index_hash = files, files.require(), digest(files.data or b"")
        self.container = container_of(self.index)
        self.container.libraries()  # so that a missing one shows at once

    @abstractmethod
    def path(self, shard: Shard) -> Path | None:
        """Returns the shard's file, if it is on a file system."""

    def check(self, shard: Shard) -> None:  # noqa: B027
        """Raises if `path` no longer leads to the shard. It need not be called unless `may_change`."""

    @property
    def may_change(self) -> bool:
        return False

    def reconnect_if_forked(self) -> None:  # noqa: B027
        """Is called before a process reads its first record."""

    def member_list(self, slot: Slot) -> bytes:
        return self.files.raw_list(list_name(slot))

    @property
    def is_read_in_place(self) -> bool:
        """Whether its shards are so quick to read that a cache is of no use."""
        return self.index.settings.compression == "none"

    def open(self, shard: Shard) -> OpenShard | None:
        """Returns None if the shard can only be read from a copy."""
        return self.opened(self.stored(shard)) if self.is_read_in_place else None

    def opened(self, file: FileBytes) -> OpenShard:
        return OpenShard(file.name, reader := self.container.open(file), reader.marks)

    def stored(self, shard: Shard) -> FileBytes:
        path = self.path(shard)
        assert path is not None
        try:
            file = FileIO(path)
        except FileNotFoundError:
            self.check(shard)
            raise
        stored = FileBytes.of(file, str(path))
        self.check(shard)
        return stored

    def unpacked_size(self, shard: Shard) -> int:
        if self.index.settings.compression == "none":
            return shard.bytes
        size = int.from_bytes(self.stored(shard).read(shard.bytes - 4, shard.bytes), "little")
        while size < shard.bytes - 2**30:  # GZIP keeps only 32 bits of it
            size += 2**32
        return size

    def copy(self, shard: Shard, descriptor: int) -> None:
        """Makes an open file hold the shard, uncompressed."""
        stored = self.stored(shard)
        blocks = (stored.read(start, start + _BLOCK) for start in range(0, shard.bytes, _BLOCK))
        self._unpack(shard, blocks, descriptor, TfbuildError(f"{shown(stored.name)} differs from the index. {REMEDY}"))

    def _unpack(self, shard: Shard, blocks: Iterable[bytes], descriptor: int, mismatch: Exception) -> None:
        """The hash is checked before any record is used."""
        hasher = xxhash.xxh3_128()
        inflater = zlib.decompressobj(31) if self.index.settings.compression == "gzip" else None
        os.lseek(descriptor, 0, os.SEEK_SET)
        for block in blocks:
            hasher.update(block)
            try:
                disk.write(descriptor, [inflater.decompress(block) if inflater else block])
            except zlib.error:
                raise mismatch from None
        if hasher.hexdigest() != shard.xxh3:
            raise mismatch
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))


# Checks what a reader asks for, and divides the records of some splits among workers.


class ShardRange(Struct, frozen=True):
    """The records of a shard from `start` up to, but not including, `end`."""

    slot: Slot
    start: int
    end: int


def split_names(split: str | Sequence[str]) -> list[str]:
    names = [split] if isinstance(split, str) else list(split)
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"split is {names!r}. Give the name of a split, or a list of different ones.")
    return names


def unknown_split(place: str, split: str, known: Iterable[str]) -> ConfigError:
    return ConfigError(f'{place} has no split "{printable(str(split))}". {suggestion(str(split), sorted(set(known)))}')


def check_share(number: int, count: int, names: tuple[str, str]) -> None:
    if not 0 <= number < count:
        one, many = names
        raise ConfigError(f"{one} is {number} and {many} is {count}. Count from 0 to {many} - 1.")


def class_count(index: Index) -> int:
    """Returns the size of a model's output. Ids may have gaps, so it can exceed the number of classes."""
    return max([0, *(label.id + 1 for label in index.labels)])


def all_ranges(index: Index, splits: list[str]) -> list[ShardRange]:
    """Returns the shards of the splits, in order, without the empty ones."""
    shards = ((Slot(split, at), shard) for split in splits for at, shard in enumerate(index.splits[split].shards))
    return [ShardRange(slot, 0, shard.records) for slot, shard in shards if shard.records]


def share_of(sizes: Sequence[int], number: int, count: int) -> list[tuple[int, int, int]]:
    """Returns one of `count` consecutive shares of shards of these sizes, as a position, a start and an end for each.

    Dividing by whole shards would give the workers unequal epochs.
    """
    total = sum(sizes)
    start, end = total * number // count, total * (number + 1) // count
    share = []
    for position, size in enumerate(sizes):
        if max(start, 0) < min(end, size):
            share.append((position, max(start, 0), min(end, size)))
        start, end = start - size, end - size
    return share


# Reads a snapshot's records by their places, and checks their checksums. It is safe for threads, and after a fork.


class Records:
    def __init__(self, snapshot: Snapshot, cache: Cache | None = None) -> None:
        self.snapshot, self._cache, self._pid = snapshot, cache, -1
        self.keeps_open = cache is None or cache.size is None  # an open file takes room after the cache drops it
        self._marks: dict[Slot, array[int]] = {}
        self._keys: dict[Slot, tuple[str, array[int]]] = {}  # joined, with where each starts

    def _prepare(self) -> None:
        if self._pid == os.getpid():
            return
        with _first_use.setdefault(os.getpid(), threading.Lock()):
            if self._pid != os.getpid():
                self.snapshot.reconnect_if_forked()
                self._lock, self._opening = threading.Lock(), defaultdict[Slot, threading.Lock](threading.Lock)
                self._open: OrderedDict[Slot, OpenShard] = OrderedDict()
                self._pid = os.getpid()

    def _shard(self, slot: Slot, pass_name: bytes) -> OpenShard:
        self._prepare()
        with self._lock:
            if opened := self._open.get(slot):
                self._open.move_to_end(slot)
                return opened
            opening = self._opening[slot]
        with opening, explained():
            opened = self._open.get(slot) or self._open_shard(shard := self.snapshot.index.shard(slot), pass_name)
            if slot not in self._marks:
                if len(marks := opened.find_marks()) != shard.records + 1:
                    raise _damaged(opened.name, "has another number of records than its index lists")
                self._marks[slot] = marks
            with self._lock:
                self._open[slot] = opened
                if len(self._open) > (MOST_OPEN if self.keeps_open else 0):
                    self._open.popitem(last=False)
        return opened

    def _open_shard(self, shard: Shard, pass_name: bytes) -> OpenShard:
        snapshot, cache = self.snapshot, self._cache
        if (cache is None or cache.has_dropped(shard.xxh3, pass_name)) and (opened := snapshot.open(shard)):
            return opened
        if cache is not None:
            with explained(cache.folder):
                copy = cache.open(self._content(shard), pass_name)
            return snapshot.opened(FileBytes.of(copy, str(cache.folder / shard.xxh3)))
        with explained(tempfile.gettempdir()), tempfile.TemporaryFile(buffering=0) as file:
            snapshot.copy(shard, file.fileno())
            return snapshot.opened(FileBytes.of(FileIO(os.dup(file.fileno())), shard.name))

    def _content(self, shard: Shard) -> Content:
        return Content(shard.xxh3, partial(self.snapshot.unpacked_size, shard), partial(self.snapshot.copy, shard))

    def fetch_ahead(self, slots: list[Slot], pass_name: bytes) -> None:
        """Starts to bring some shards into the cache."""

        def fetch(cache: Cache) -> None:
            with suppress(TfbuildError, OSError):  # the reader that needs the shard will report it
                cache.fetch_ahead([self._content(self.snapshot.index.shard(slot)) for slot in slots], pass_name)

        if self._cache is not None:
            threading.Thread(target=fetch, args=[self._cache], name="tfbuild-fetch", daemon=True).start()

    def payloads(self, slot: Slot, positions: Iterable[int], pass_name: bytes) -> list[memoryview]:
        opened = self._shard(slot, pass_name)
        return [self._payloads(opened, slot, position, position + 1)[0] for position in positions]

    def _payloads(self, opened: OpenShard, slot: Slot, start: int, end: int) -> list[memoryview]:
        """Returns consecutive records, with one read."""
        marks = self._marks[slot]
        try:
            payloads = opened.reader.read(marks[start], marks[end])
        except OSError:
            with explained(opened.name):  # only now, since it would add a twentieth to a tiny image's time
                raise
        if payloads is None or len(payloads) != end - start:
            which = f"record {start} fails" if end == start + 1 else f"one of the records {start} to {end - 1} fails"
            raise _damaged(opened.name, f"is damaged: {which} its checksum")
        return payloads

    def batches(self, slot: Slot, start: int, end: int, pass_name: bytes = b"") -> Iterator[list[memoryview]]:
        """Yields a range of records, a few megabytes at a time. The shard stays open, however many others are."""
        opened = self._shard(slot, pass_name)
        marks = self._marks[slot]
        step = _BYTES_A_REQUEST * marks[-1] // max(1, opened.reader.file.size)  # marks need not count bytes
        while start < end:
            stop = min(end, bisect_right(marks, marks[start] + step))
            yield self._payloads(opened, slot, start, stop)
            start = stop

    def key(self, slot: Slot, position: int) -> str:
        if slot not in self._keys:
            self._keys[slot] = self._read_keys(slot)
        joined, starts = self._keys[slot]
        return joined[starts[position] : starts[position + 1]]

    def _read_keys(self, slot: Slot) -> tuple[str, "array[int]"]:
        self._prepare()
        with explained():
            members = decode_list(self.snapshot.member_list(slot), Member)
        keys = [self.snapshot.index.describe(member.source, member.key) for member in members]
        return "".join(keys), array("q", accumulate(map(len, keys), initial=0))


_first_use: dict[int, threading.Lock] = {}  # by process id, since a fork may copy a lock that is held


def _damaged(name: str, what: str) -> TfbuildError:
    return TfbuildError(f"{printable(name)} {what}. `tfbuild verify` says how to repair it; delete a cached copy.")
