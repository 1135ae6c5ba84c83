"""`tfbuild.open_dataset`, which returns a split as a sequence of numpy values, without TensorFlow."""

import math
import operator
import os
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy

from tfbuild.containers.base import Features
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors.threads import cores
from tfbuild.fs.file_system import locate
from tfbuild.hashing import digest_of
from tfbuild.kinds.elements import Item, element_of
from tfbuild.kinds.resizing import Fit, Resize, resize_of, resized
from tfbuild.model.index import Index, Slot
from tfbuild.model.problems import BadExample
from tfbuild.readers.cache import Cache, new_pass
from tfbuild.readers.opening import BucketSnapshot, PinnedSnapshot, open_snapshot, reopen_pin
from tfbuild.readers.sampler import Outlook, Position, Sampler
from tfbuild.readers.snapshot import Records, Snapshot, all_ranges, class_count, split_names
from tfbuild.readers.tensorflow_io import unconverted
from tfbuild.remote.storage import in_parallel
from tfbuild.text import printable

_LARGE_BLOCK = 31 << 20
_SMALLEST_PHOTO = 10_000  # bytes. Smaller images take mostly Python's time, which threads cannot share
_MOST_THREADS = 8
_TYPES: dict[str, Any] = {"int64": numpy.int64, "float": numpy.float32}

_Place = tuple[Slot, int]  # a shard, and a position in it


class Strings(numpy.ndarray[Any, Any]):
    """An array of bytes objects. In a batch, `batch[i]` has those of example `i`, however many each example has.

    PyTorch refuses a plain array of objects and transposes a list. Grain needs plain arrays to have one length.
    """

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is numpy.stack and len(args) == 1 and not kwargs:  # as Grain calls it
            rows = [numpy.asarray(each) for each in args[0]]
            return numpy.stack(rows) if len({row.shape for row in rows}) == 1 else numpy.fromiter(rows, object)
        return super().__array_function__(func, types, args, kwargs)


def _strings_of(values: Sequence[Any]) -> Strings:
    if collating := sys.modules.get("torch.utils.data._utils.collate"):
        collating.default_collate_fn_map[Strings] = _as_lists  # the way that `default_collate` documents
    return numpy.array(values, object).view(Strings)


def _as_lists(batch: Sequence[Strings], **options: Any) -> list[list[bytes]]:
    return [each.tolist() for each in batch]


@unconverted
def open_dataset(
    where: str | os.PathLike[str],
    split: str | Sequence[str] = "train",
    at: str | None = None,
    *,
    decode: bool = True,
    features: Sequence[str] = (),
    size: tuple[int, int] | None = None,
    fit: Fit = "stretch",
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
) -> "Examples":
    """Returns one version of a split, or of several, as a sequence of dicts with the keys of `load` and `"key"`.

    `where` is a dataset's folder, a folder of its shards, or the URL of a remote. `at` is a tag or the start of a
    fingerprint. Without `decode`, images and masks are the stored bytes. `cache` is a folder for downloaded shards,
    which holds at most `cache_size` bytes. `size` is the height and width that images get, by the way that `fit` names.
    """
    splits, own_cache, resize = split_names(split), _cache_of(cache, cache_size), resize_of(size, fit)
    if resize and not decode:
        raise ConfigError("size needs the images decoded. Leave out size, or decode=False.")
    snapshot = open_snapshot(where, splits, _chooser(splits), at=at, with_lists=True)
    if own_cache is None or snapshot.is_read_in_place:
        return Examples(snapshot, _Options(splits, decode, features, resize))
    with explained(own_cache.folder):
        room = _room_in(own_cache, snapshot, splits)
        own_cache.trim()
    return Examples(snapshot, _Options(splits, decode, features, resize, own_cache, room, new_pass()))


def _cache_of(folder: str | os.PathLike[str] | None, size: Any) -> Cache | None:
    if size is not None:
        if isinstance(size, bool) or not (isinstance(size, Real) and 0 < float(size) < math.inf):
            raise ConfigError(f"cache_size is {size!r}. Give a number of bytes, such as 50 * 10**9.")
        if folder is None:
            raise ConfigError("cache_size limits a cache, but there is none. Give cache a folder.")
        size = int(float(size))
    return None if folder is None else Cache(locate(Path.cwd(), os.fspath(folder)), size)


def _room_in(cache: Cache, snapshot: Snapshot, splits: list[str]) -> int:
    """Returns how many of the shards the cache can be trusted to hold."""
    shards = [snapshot.index.shard(slot) for slot in _chooser(splits)(snapshot.index)]
    if cache.size is None or not shards:
        return len(shards)
    largest = max(shards, key=lambda shard: shard.bytes)
    if (size := snapshot.unpacked_size(largest)) > cache.size:
        raise ConfigError(
            f"cache_size is {cache.size:,} bytes, but the shard {largest.name} alone takes {size:,}. "
            "Raise it, or build smaller shards."
        )
    total = sum(shard.bytes for shard in shards) * size // largest.bytes
    return len(shards) if total <= cache.size else cache.size // size


def _chooser(splits: list[str]) -> Callable[[Index], list[Slot]]:
    return lambda index: [each.slot for each in all_ranges(index, splits)]


class _Options(NamedTuple):
    splits: list[str]
    decode: bool
    features: Sequence[str]
    resize: Resize | None
    cache: Cache | None = None
    room: int | None = None  # how many shards fit into it
    pass_name: bytes = b""  # for positions that no sampler gave


class Examples(Sequence[Item]):
    """What `open_dataset` returns. Threads may share it, and other processes may get it by fork or by pickle."""

    def __init__(self, snapshot: Snapshot, options: _Options) -> None:
        self._index = index = snapshot.index
        self._records, self._options = Records(snapshot, options.cache), options
        self._element = resized(element_of(index, options.features), index, options.resize)
        self._ranges = all_ranges(index, options.splits)
        self._needed, self._largest = (self._element.needed, self._element.largest) if self._element else (set(), "")
        self._others = frozenset(self._needed - {self._largest})
        self._firsts = list(accumulate((each.end for each in self._ranges), initial=0))
        self._outlooks: set[Outlook] = set()  # those that have been followed
        # Once glibc has freed a block this large, it keeps the memory of decoded images for the next ones.
        numpy.empty(_LARGE_BLOCK, numpy.uint8)
        # A loader's worker processes have a core each, so only the process that opened the dataset uses threads.
        shards = [index.shard(each.slot) for each in self._ranges]
        has_photos = sum(shard.bytes for shard in shards) >= _SMALLEST_PHOTO * len(self)
        self._pid, self._threads = os.getpid(), min(cores(), _MOST_THREADS) if options.decode and has_photos else 1
        self.classes: dict[int, str] = {label.id: label.name for label in index.labels}
        self.num_classes: int = class_count(index)
        self.fingerprint: str = index.fingerprint

    def sampler(
        self, *, shuffle: bool = True, seed: int = 0, rank: int = 0, world_size: int = 1, drop_last: bool = False
    ) -> Sampler:
        """Returns the positions that one of `world_size` processes reads.

        With `shuffle`, all ranks get the same number, for which some repeat one. `drop_last` leaves some out instead.
        """
        return Sampler(
            [each.end for each in self._ranges],
            shuffle=shuffle,
            seed=seed,
            rank=rank,
            world_size=world_size,
            drop_last=drop_last,
            version=repr(self),
            room=self._options.room,
        )

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, position: int) -> Item: ...
    @overload
    def __getitem__(self, position: slice) -> list[Item]: ...
    def __getitem__(self, position: int | slice) -> Item | list[Item]:
        if isinstance(position, slice):
            return self.__getitems__(range(len(self))[position])
        slot, record = self._place(position)
        (payload,) = self._records.payloads(slot, (record,), self._pass_of(position))
        self._look_ahead(position)
        return self._item(slot, record, payload)

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        """PyTorch asks for a batch through this, so that requests to a bucket can overlap, and so can decoding."""
        if not self._records.keeps_open and len(positions):
            places = list(map(self._place, positions))
            payloads = self._payloads_by_shard(places, self._pass_of(positions[0]))
            self._look_ahead(positions[-1])
            return self._in_threads(lambda place: self._item(place[0], place[1], payloads[place]), places)
        if isinstance(self._records.snapshot, BucketSnapshot):
            return in_parallel(self.__getitem__, positions)
        return self._in_threads(self.__getitem__, positions)

    def _place(self, position: int) -> _Place:
        length = self._firsts[-1]
        if not -length <= (at := operator.index(position)) < length:
            raise IndexError(f"there is no example {at} among {length:,}")
        shard = bisect_right(self._firsts, at := at % length) - 1
        return self._ranges[shard].slot, at - self._firsts[shard]

    def _pass_of(self, position: int) -> bytes:
        return position.outlook.pass_name if type(position) is Position else self._options.pass_name

    def _look_ahead(self, position: int) -> None:
        if type(position) is Position and position.outlook not in self._outlooks:
            self._outlooks.add(outlook := position.outlook)
            slots = [self._ranges[shard].slot for shard in outlook.shards if shard < len(self._ranges)]
            self._records.fetch_ahead(slots, outlook.pass_name)

    def _payloads_by_shard(self, places: list[_Place], pass_name: bytes) -> dict[_Place, memoryview]:
        """Opens each shard once, since a small cache may drop it at any time."""
        records: dict[Slot, list[int]] = defaultdict(list)
        for slot, record in places:
            records[slot].append(record)
        read = in_parallel(lambda slot: self._records.payloads(slot, records[slot], pass_name), records)
        by_shard = ((slot, record) for slot in records for record in records[slot])
        return dict(zip(by_shard, chain.from_iterable(read), strict=True))

    def _in_threads(self, read: Callable[[Any], Item], jobs: Sequence[Any]) -> list[Item]:
        if (threads := min(self._threads if self._pid == os.getpid() else 1, len(jobs))) < 2:
            return list(map(read, jobs))
        with ThreadPoolExecutor(threads, "tfbuild-decode") as pool:
            return list(pool.map(read, jobs))

    def __iter__(self) -> Iterator[Item]:
        pass_name = new_pass()
        for each in self._ranges:
            payloads = chain.from_iterable(self._records.batches(each.slot, 0, each.end, pass_name))
            yield from (self._item(each.slot, record, payload) for record, payload in enumerate(payloads))

    def _item(self, slot: Slot, record: int, payload: memoryview) -> Item:
        key = self._records.key(slot, record)
        if self._element is None:
            return {"record": bytes(payload), "key": key}
        container, values = self._records.snapshot.container, {}
        if self._largest:
            values[self._largest], features = container.decode_around(payload, self._largest, self._others)
        else:
            features = container.decode(payload) or {}
        for each in self._others:
            values[each] = self._value(features, each)
        try:
            return {"key": key} | self._element.item(values, decode=self._options.decode)
        except BadExample as error:
            raise TfbuildError(f'{printable(key)} {error}, and set [images] check = "decode".') from None

    def _value(self, features: Features, key: str) -> Any:
        spec, (_, values) = self._index.features[key], features.get(key, (None, []))
        if spec.type == "bytes":
            return _strings_of(values) if spec.many else values[0]
        return numpy.array(values, _TYPES[spec.type]) if spec.many else _TYPES[spec.type](values[0])

    def __repr__(self) -> str:
        """Grain restores a checkpoint only if this is the same. The fingerprint alone ignores the records' order."""
        order = digest_of([self._index.shard(each.slot).xxh3 for each in self._ranges])[:16]
        splits = ", ".join(self._options.splits)
        return f"<{len(self):,} examples of {self._index.name} {self.fingerprint}: {splits}, in order {order}>"

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self._records.snapshot
        pin = snapshot.pin.folder if isinstance(snapshot, PinnedSnapshot) else None
        return _reopen, (snapshot.where, snapshot.index_hash, pin, self._options)


def _reopen(where: str, index_hash: str, pin: Path | None, options: _Options) -> Examples:
    splits = options.splits
    choose, snapshot = _chooser(splits), reopen_pin(Path(where), pin) if pin else None
    if isinstance(snapshot, PinnedSnapshot):  # a later reader may have made the pin anew, for other splits
        shards = map(snapshot.index.shard, choose(snapshot.index))
        names = {hash for shard in shards for hash in (shard.xxh3, shard.members)}
        snapshot = snapshot if names <= set(os.listdir(snapshot.pin.folder)) else None
    snapshot = snapshot or open_snapshot(where, splits, choose, at=None, with_lists=True, index_hash=index_hash)
    examples = Examples(snapshot, options)
    examples._threads = 1
    return examples
