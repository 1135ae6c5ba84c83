"""Reads a snapshot's records by their places, and checks their checksums. It is safe for threads, and after a fork."""

import os
import threading
from array import array
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

from tfbuild.errors import TfbuildError, explained
from tfbuild.index.format1 import decode_list
from tfbuild.model.index import Member, Slot
from tfbuild.readers.snapshot import OpenShard, Snapshot
from tfbuild.records.framing import FOOTER, HEADER, are_intact
from tfbuild.text import printable

MOST_OPEN = 24  # each may be a temporary copy of a shard
_BYTES_A_REQUEST = 4 << 20


class Records:
    def __init__(self, snapshot: Snapshot, cache: Path | None = None) -> None:
        self.snapshot, self._cache, self._pid = snapshot, cache, -1
        self._offsets: dict[Slot, array[int]] = {}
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

    def _shard(self, slot: Slot) -> OpenShard:
        self._prepare()
        with self._lock:
            if opened := self._open.get(slot):
                self._open.move_to_end(slot)
                return opened
            opening = self._opening[slot]
        with opening, explained():
            opened = self._open.get(slot) or self.snapshot.open(shard := self.snapshot.index.shard(slot), self._cache)
            if slot not in self._offsets:
                if len(offsets := opened.find_offsets()) != shard.records + 1:
                    raise _damaged(opened.name, "has another number of records than its index lists")
                self._offsets[slot] = offsets
            with self._lock:
                self._open[slot] = opened
                if len(self._open) > MOST_OPEN:
                    self._open.popitem(last=False)
        return opened

    def payload(self, slot: Slot, position: int) -> memoryview:
        return self._payloads(self._shard(slot), slot, position, position + 1)[0]

    def _payloads(self, opened: OpenShard, slot: Slot, start: int, end: int) -> list[memoryview]:
        """Returns consecutive records, with one read."""
        offsets = self._offsets[slot][start : end + 1]
        with explained(opened.name):
            data = opened.read(first := offsets[0], offsets[-1])
        if len(data) != offsets[-1] - first or not are_intact(data):
            which = f"record {start} fails" if end == start + 1 else f"one of the records {start} to {end - 1} fails"
            raise _damaged(opened.name, f"is damaged: {which} its checksum")
        view = memoryview(data)
        return [view[begin - first + HEADER : after - first - FOOTER] for begin, after in pairwise(offsets)]

    def batches(self, slot: Slot, start: int, end: int) -> Iterator[list[memoryview]]:
        """Yields a range of records, a few megabytes at a time. The shard stays open, however many others are."""
        opened = self._shard(slot)
        offsets = self._offsets[slot]
        while start < end:
            stop = min(end, bisect_right(offsets, offsets[start] + _BYTES_A_REQUEST))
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
