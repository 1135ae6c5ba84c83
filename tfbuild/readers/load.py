"""`tfbuild.load`, which returns a split as a `tf.data.Dataset`."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from tfbuild.containers import as_example
from tfbuild.errors import ConfigError
from tfbuild.hashing import digest_of, rank
from tfbuild.kinds.elements import asks_for_keys, element_of
from tfbuild.kinds.resizing import Fit, resize_of, resized
from tfbuild.model.index import Index, Shard
from tfbuild.publish.pins import Pin
from tfbuild.readers.batches import batched
from tfbuild.readers.opening import PinnedSnapshot, open_snapshot
from tfbuild.readers.snapshot import (
    Records,
    ShardRange,
    Snapshot,
    all_ranges,
    check_share,
    class_count,
    share_of,
    split_names,
)
from tfbuild.readers.tensorflow_io import compression_type, import_tensorflow, parse, unconverted

_FILES_AT_ONCE = 16  # fixed, so that the order is the same on every machine
_BYTES_TO_MIX, _MOST_RECORDS_TO_MIX = 256 << 20, 10_000

# TensorFlow's iterators and graphs read on after their Python objects are gone, and nothing tells when the last one
# ends. So each version stays pinned until the process ends. One hold serves all its readers.
_held: dict[Path, Pin] = {}
_shuffles: Counter[str] = Counter()  # how often each version's splits were loaded without a seed


@unconverted
def load(
    folder: str | os.PathLike[str],
    split: str | Sequence[str] = "train",
    *,
    at: str | None = None,
    features: Sequence[str] = (),
    size: tuple[int, int] | None = None,
    fit: Fit = "stretch",
    batch_size: int | None = None,
    shuffle_files: bool = False,
    seed: int | None = None,
    worker: int = 0,
    workers: int = 1,
) -> Any:
    """Returns one version of a split, or of several, as a `tf.data.Dataset` of `{"image", "label"}`.

    In place of `"label"`, other layouts give `"boxes"`, `"box_labels"`, `"masks"`, `"mask"`, `"target"` or
    `"captions"`. `features` adds those keys of the records. Merged records are returned undecoded.

    `size` is the height and width that images get, by the way that `fit` names. `batch_size` makes padded batches.

    `folder` is a dataset's folder, a folder of its shards, or the URL of a remote. `at` is a tag or the start of a
    fingerprint. `shuffle_files` reads the shards in a new order each epoch, which `seed` makes repeatable. With several
    `workers`, each `worker` gets its own equal share of the records, which tf.distribute does not divide again.
    """
    check_share(worker, workers, ("worker", "workers"))
    if batch_size is not None and not (isinstance(batch_size, Integral) and batch_size > 0):
        raise ConfigError(f"batch_size is {batch_size!r}. Give a whole number above 0, or leave it out.")
    splits, resize = split_names(split), resize_of(size, fit)

    def share(index: Index) -> list[ShardRange]:
        whole = all_ranges(index, splits)
        own = share_of([each.end for each in whole], worker, workers)
        return [ShardRange(whole[position].slot, start, end) for position, start, end in own]

    with_lists = "key" in features
    snapshot = open_snapshot(folder, splits, lambda index: [e.slot for e in share(index)], at=at, with_lists=with_lists)
    index, ranges = snapshot.index, share(snapshot.index)
    element, tf = resized(element_of(index, features), index, resize), import_tensorflow("tfbuild.load")
    if isinstance(snapshot, PinnedSnapshot):
        _held[snapshot.pin.folder] = snapshot.pin
    numbers = tf.data.Dataset.range(len(ranges))
    if shuffle_files and ranges:
        is_shared = seed is None and workers == 1 and not tf.inside_function()
        seed = _shared_seed(snapshot, splits) if is_shared else seed
        numbers = numbers.shuffle(len(ranges), seed)
    is_native = snapshot.container.tensorflow_reads and all(snapshot.path(index.shard(each.slot)) for each in ranges)
    # With few shards, tf.distribute is to divide the records, since a worker that gets no shard fails.
    by_record = workers == 1 and len(ranges) < _FILES_AT_ONCE
    read = (_from_files if is_native else _through_python)(snapshot, ranges)
    with_keys = asks_for_keys(index, features)
    records = numbers.interleave(
        unconverted(_with_keys(read, snapshot, ranges) if with_keys else read),
        # The order of an unshuffled dataset may matter, so its shards are read one after another.
        cycle_length=_FILES_AT_ONCE if shuffle_files or index.settings.shuffle else 1,
        num_parallel_calls=tf.data.AUTOTUNE,
        deterministic=by_record or None,
    ).apply(tf.data.experimental.assert_cardinality(sum(each.end - each.start for each in ranges)))
    if shuffle_files and ranges and batch_size:  # nobody could mix the records once they are in batches
        records = records.shuffle(_records_to_mix([index.shard(each.slot) for each in ranges]), seed)
    if workers > 1:  # they are divided already
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        records = records.with_options(options)

    def finish(payload: Any, key: Any = None) -> Any:
        if by_record:
            _divide_here()
        item = element.tensors(tf, parse(payload, index, element.needed)) if element else payload
        return {"key": key} | (item if element else {"record": item}) if with_keys else item

    if element or by_record or with_keys:
        records = records.map(unconverted(finish), num_parallel_calls=tf.data.AUTOTUNE if element else None)
    if batch_size:
        records = batched(records, int(batch_size)).prefetch(tf.data.AUTOTUNE)
    records.classes, records.num_classes = {label.id: label.name for label in index.labels}, class_count(index)
    return records


def _records_to_mix(shards: list[Shard]) -> int:
    fitting = _BYTES_TO_MIX * sum(shard.records for shard in shards) // sum(shard.bytes for shard in shards)
    return max(1, min(fitting, _MOST_RECORDS_TO_MIX))


def _shared_seed(snapshot: Snapshot, splits: list[str]) -> int:
    """Returns a seed that is new with each call, and the same in every process that runs the same program.

    Where tf.distribute divides the finished batches, it loses examples unless all its workers have one order.
    """
    _shuffles[key := digest_of(snapshot.index_hash, splits)] += 1
    return rank(_shuffles[key], key) % 2**31


def _divide_here() -> None:
    """Makes tf.distribute divide the input of the function that is being traced, and not the finished batches.

    It looks for the last function that has a reader of files in it. This one has no files, and is never read.
    """
    tf = import_tensorflow()
    tf.raw_ops.TFRecordDataset(filenames=tf.constant([], tf.string), compression_type="", buffer_size=0)


def _from_files(snapshot: Snapshot, ranges: list[ShardRange]) -> Callable[[Any], Any]:
    """Returns the function that gives the payloads of one of the ranges, by its number."""
    tf, shards = import_tensorflow(), [snapshot.index.shard(each.slot) for each in ranges]
    paths = tf.constant([os.fsencode(snapshot.path(shard) or "") for shard in shards], tf.string)
    starts, ends = (tf.constant([getattr(each, end) for each in ranges], tf.int64) for end in ("start", "end"))

    def check(number: Any) -> bool:
        snapshot.check(shards[int(number)])
        return True

    def checked(number: Any, payload: Any) -> Any:
        with tf.control_dependencies([tf.numpy_function(check, [number], tf.bool)]):
            return tf.identity(payload)

    def payloads(number: Any) -> Any:
        path = tf.gather(paths, number)
        if snapshot.may_change:  # for a clear error if the file is gone
            path = checked(number, path)
        records = tf.data.TFRecordDataset(path, compression_type(snapshot.index))
        records = records.take(tf.gather(ends, number)).skip(tf.gather(starts, number))
        if not snapshot.may_change:
            return records

        # Once the first record is read, the file is open. If it is the right one then, it stays so.
        def first_checked(position: Any, payload: Any) -> Any:
            return tf.cond(position == 0, lambda: checked(number, payload), lambda: payload)

        return records.enumerate().map(unconverted(first_checked))

    return payloads


def _with_keys(payloads: Callable[[Any], Any], snapshot: Snapshot, ranges: list[ShardRange]) -> Callable[[Any], Any]:
    """Pairs each payload with its key. Not every layout has that in its records, so it comes from the index."""
    tf = import_tensorflow()

    def keys(number: Any) -> Any:
        each, records = ranges[int(number)], Records(snapshot)
        return tf.constant([records.key(each.slot, at) for at in range(each.start, each.end)], tf.string).numpy()

    def pairs(number: Any) -> Any:
        own = tf.ensure_shape(tf.numpy_function(keys, [number], tf.string), [None])
        return payloads(number).enumerate().map(unconverted(lambda at, payload: (payload, own[at])))

    return pairs


def _through_python(snapshot: Snapshot, ranges: list[ShardRange]) -> Callable[[Any], Any]:
    """Works like `_from_files`. Stock TensorFlow reads no s3:// path and no other container than its own."""
    tf, records = import_tensorflow(), Records(snapshot)

    def batches(number: Any) -> Iterator[Any]:
        each = ranges[int(number)]
        for batch in records.batches(each.slot, each.start, each.end):
            yield tf.constant([as_example(snapshot.container, payload) for payload in batch])

    def payloads(number: Any) -> Any:
        _divide_here()
        signature = tf.TensorSpec([None], tf.string)
        return tf.data.Dataset.from_generator(batches, args=[number], output_signature=signature).unbatch()

    return payloads
