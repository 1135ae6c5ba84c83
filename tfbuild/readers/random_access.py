"""`tfbuild.open_dataset`, which returns a split as a sequence of numpy values, without TensorFlow."""

import operator
import os
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any, overload

import numpy

import tfbuild.kinds.conversion  # noqa: F401  Imported here, so that a loader's forked workers need not
from tfbuild.containers.base import Features
from tfbuild.errors import TfbuildError
from tfbuild.executors.threads import cores
from tfbuild.fs.file_system import locate
from tfbuild.hashing import digest_of
from tfbuild.kinds.elements import Item, element_of
from tfbuild.model.index import Index, Slot
from tfbuild.model.problems import BadExample
from tfbuild.readers.opening import BucketSnapshot, PinnedSnapshot, open_snapshot, reopen_pin
from tfbuild.readers.snapshot import Records, Snapshot, all_ranges, check_share, share_of, split_names
from tfbuild.readers.tensorflow_io import unconverted
from tfbuild.remote.storage import in_parallel
from tfbuild.text import printable

_LARGE_BLOCK = 31 << 20
_SMALLEST_PHOTO = 10_000  # bytes. Smaller images take mostly Python's time, which threads cannot share
_MOST_THREADS = 8
_TYPES: dict[str, Any] = {"int64": numpy.int64, "float": numpy.float32}
SHARDS_AT_ONCE = 16


class Sampler:
    """Yields one rank's positions for an epoch. It works as the `sampler` of a PyTorch `DataLoader`.

    The order is well mixed, yet reads from few shards at a time.
    """

    def __init__(
        self, sizes: list[int], *, shuffle: bool, seed: int, rank: int, world_size: int, drop_last: bool
    ) -> None:
        """`sizes` has the number of records in each shard."""
        check_share(rank, world_size, ("rank", "world_size"))
        self._sizes, self._shuffle, self._seed, self._epoch = sizes, shuffle, operator.index(seed), 0
        self._rank, self._world_size, total = rank, world_size, sum(sizes)
        if drop_last:
            self._length = total // world_size
        elif shuffle:  # a rank that took fewer steps would leave the others waiting for its gradients
            self._length = -(-total // world_size)
        else:  # an evaluation counts each example once
            self._length = total * (rank + 1) // world_size - total * rank // world_size

    def set_epoch(self, epoch: int) -> None:
        """Chooses another order. Every rank must be given the same number."""
        self._epoch = operator.index(epoch)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        # Unlike numpy's newer generators, this one gives the same numbers in every version.
        random = numpy.random.RandomState([self._seed % 2**32, self._seed >> 32 & 0xFFFFFFFF, self._epoch % 2**32])
        firsts, left = list(accumulate(self._sizes, initial=0)), self._length
        order = random.permutation(len(self._sizes)).tolist() if self._shuffle else range(len(self._sizes))
        share = share_of([self._sizes[shard] for shard in order], self._rank, self._world_size)
        ranges = [(firsts[order[at]] + start, firsts[order[at]] + end) for at, start, end in share]
        groups, spare = -(-len(ranges) // SHARDS_AT_ONCE), self._rank * firsts[-1] // self._world_size
        for number in range(groups):  # of equal sizes, so that the last is not a single shard
            group = ranges[len(ranges) * number // groups : len(ranges) * (number + 1) // groups]
            positions = numpy.concatenate([numpy.arange(*each) for each in group])
            if self._shuffle:
                random.shuffle(positions)
            yield from positions[:left].tolist()
            left, spare = max(0, left - len(positions)), int(positions[0])
        yield from [spare] * left  # at most one, and from a shard that is still open if the rank has any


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
    cache: str | os.PathLike[str] | None = None,
) -> "Examples":
    """Returns one version of a split, or of several, as a sequence of dicts with the keys of `load` and `"key"`.

    `where` is a dataset's folder, a folder of its shards, or the URL of a remote. `at` is a tag or the start of a
    fingerprint. Without `decode`, images and masks are the stored bytes. `cache` is a folder for downloaded shards.
    """
    splits = split_names(split)
    snapshot = open_snapshot(where, splits, _chooser(splits), at=at, with_lists=True)
    folder = None if cache is None else locate(Path.cwd(), os.fspath(cache))
    return Examples(snapshot, splits, decode, features, folder)


def _chooser(splits: list[str]) -> Callable[[Index], list[Slot]]:
    return lambda index: [each.slot for each in all_ranges(index, splits)]


class Examples(Sequence[Item]):
    """What `open_dataset` returns. Threads may share it, and other processes may get it by fork or by pickle."""

    def __init__(
        self, snapshot: Snapshot, splits: list[str], decode: bool, features: Sequence[str], cache: Path | None
    ) -> None:
        self._index = index = snapshot.index
        self._records, self._options = Records(snapshot, cache), (splits, decode, features, cache)
        self._element, self._decode, self._ranges = element_of(index, features), decode, all_ranges(index, splits)
        self._needed, self._largest = (self._element.needed, self._element.largest) if self._element else (set(), "")
        self._firsts = list(accumulate((each.end for each in self._ranges), initial=0))
        # Once glibc has freed a block this large, it keeps the memory of decoded images for the next ones.
        numpy.empty(_LARGE_BLOCK, numpy.uint8)
        # A loader's worker processes have a core each, so only the process that opened the dataset uses threads.
        shards = [index.shard(each.slot) for each in self._ranges]
        has_photos = sum(shard.bytes for shard in shards) >= _SMALLEST_PHOTO * len(self)
        self._pid, self._threads = os.getpid(), min(cores(), _MOST_THREADS) if decode and has_photos else 1
        self.classes: dict[int, str] = {label.id: label.name for label in index.labels}
        self.fingerprint: str = index.fingerprint

    def sampler(
        self, *, shuffle: bool = True, seed: int = 0, rank: int = 0, world_size: int = 1, drop_last: bool = False
    ) -> Sampler:
        """Returns the positions that one of `world_size` processes reads.

        With `shuffle`, all ranks get the same number, for which some repeat one. `drop_last` leaves some out instead.
        """
        sizes = [each.end for each in self._ranges]
        return Sampler(sizes, shuffle=shuffle, seed=seed, rank=rank, world_size=world_size, drop_last=drop_last)

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, position: int) -> Item: ...
    @overload
    def __getitem__(self, position: slice) -> list[Item]: ...
    def __getitem__(self, position: int | slice) -> Item | list[Item]:
        if isinstance(position, slice):
            return self.__getitems__(range(len(self))[position])
        if not -len(self) <= (at := operator.index(position)) < len(self):
            raise IndexError(f"there is no example {at} among {len(self):,}")
        shard = bisect_right(self._firsts, at := at % len(self)) - 1
        slot, record = self._ranges[shard].slot, at - self._firsts[shard]
        return self._item(slot, record, self._records.payload(slot, record))

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        """PyTorch asks for a batch through this, so that requests to a bucket can overlap, and so can decoding."""
        if isinstance(self._records.snapshot, BucketSnapshot):
            return in_parallel(self.__getitem__, positions)
        if (threads := min(self._threads if self._pid == os.getpid() else 1, len(positions))) < 2:
            return [self[position] for position in positions]
        with ThreadPoolExecutor(threads, "tfbuild-decode") as pool:
            return list(pool.map(self.__getitem__, positions))

    def __iter__(self) -> Iterator[Item]:
        for each in self._ranges:
            payloads = (payload for batch in self._records.batches(each.slot, 0, each.end) for payload in batch)
            yield from (self._item(each.slot, record, payload) for record, payload in enumerate(payloads))

    def _item(self, slot: Slot, record: int, payload: memoryview) -> Item:
        key = self._records.key(slot, record)
        if self._element is None:
            return {"record": bytes(payload), "key": key}
        container, largest = self._records.snapshot.container, self._largest
        content, features = container.decode_around(payload, largest) if largest else (None, container.decode(payload))
        values = {each: content if each == largest else self._value(features or {}, each) for each in self._needed}
        try:
            return {"key": key} | self._element.item(values, decode=self._decode)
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
        splits = ", ".join(self._options[0])
        return f"<{len(self):,} examples of {self._index.name} {self.fingerprint}: {splits}, in order {order}>"

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self._records.snapshot
        pin = snapshot.pin.folder if isinstance(snapshot, PinnedSnapshot) else None
        return _reopen, (snapshot.where, snapshot.index_hash, pin, *self._options)


def _reopen(where: str, index_hash: str, pin: Path | None, splits: list[str], *options: Any) -> Examples:
    choose, snapshot = _chooser(splits), reopen_pin(Path(where), pin) if pin else None
    if isinstance(snapshot, PinnedSnapshot):  # a later reader may have made the pin anew, for other splits
        shards = map(snapshot.index.shard, choose(snapshot.index))
        names = {hash for shard in shards for hash in (shard.xxh3, shard.members)}
        snapshot = snapshot if names <= set(os.listdir(snapshot.pin.folder)) else None
    snapshot = snapshot or open_snapshot(where, splits, choose, at=None, with_lists=True, index_hash=index_hash)
    examples = Examples(snapshot, splits, *options)
    examples._threads = 1
    return examples
