"""A split as a `tf.data.Dataset`. The index gives the files and their counts, so nothing is globbed or counted."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs.paths import locate
from tfbuild.index.built import find_built
from tfbuild.index.files import IndexFiles
from tfbuild.model.index import Index, Shard
from tfbuild.publish.ledger import Ledger
from tfbuild.readers.decoding import feature_spec, import_tensorflow
from tfbuild.records.layouts import layout_of
from tfbuild.remote.storage import CLAIMS
from tfbuild.text import counted, shown, some, suggestion

_FILES_AT_ONCE = 16  # fixed, so that the order is the same on every machine


def load(
    folder: str | os.PathLike[str],
    split: str = "train",
    *,
    shuffle_files: bool = False,
    seed: int | None = None,
    worker: int = 0,
    workers: int = 1,
) -> Any:
    """An unbatched `tf.data.Dataset` of `{"image", "label"}`, with `"boxes"` and `"box_labels"` if the layout has them.

    `folder` is a dataset's, or the one with the shards. `shuffle_files` reads them in a new order each epoch, which
    `seed` makes repeatable. Of several `workers`, each gets its own equal share. Merged records come undecoded.
    """
    if not 0 <= worker < workers:
        raise ConfigError(f"worker is {worker} and workers is {workers}. Count workers from 0 to workers - 1.")
    if "://" in os.fspath(folder):
        raise ConfigError(f"{folder} is a URL. Give a local folder; `tfbuild pull` downloads the shards.")
    with explained():
        built = find_built(locate(Path.cwd(), os.fspath(folder)))
        index_folder, index = _choose(built.shards, built.indexes, split)
        runs = _share(index.splits[split].shards, worker, workers)
        _check_files(DatasetPaths(index_folder, built.shards), index, [shard for shard, _, _ in runs])

    tf = import_tensorflow()
    paths = tf.constant([os.fsencode(built.shards / shard.name) for shard, _, _ in runs], tf.string)
    starts, ends = (tf.constant([run[column] for run in runs], tf.int64) for column in (1, 2))
    files = tf.data.Dataset.from_tensor_slices((paths, starts, ends))
    if shuffle_files and runs:
        files = files.shuffle(len(runs), seed)
    compression = "GZIP" if index.settings.compression == "gzip" else ""
    records = files.interleave(
        lambda path, start, end: tf.data.TFRecordDataset(path, compression).take(end).skip(start),
        # Where order is content, it is kept.
        cycle_length=_FILES_AT_ONCE if shuffle_files or index.settings.shuffle else 1,
        num_parallel_calls=tf.data.AUTOTUNE,
    ).apply(tf.data.experimental.assert_cardinality(sum(end - start for _, start, end in runs)))
    return records.map(_decoder(index), num_parallel_calls=tf.data.AUTOTUNE) if index.features else records


def _choose(output: Path, folders: list[Path], split: str) -> tuple[Path, Index]:
    indexes = {folder: IndexFiles(folder).require() for folder in folders}
    having = [folder for folder, index in indexes.items() if split in index.splits]
    if not having:
        splits = {name for index in indexes.values() for name in index.splits}
        raise ConfigError(f'{shown(output)} has no split "{split}". {suggestion(split, sorted(splits))}')
    if len(having) > 1:
        raise ConfigError(
            f'several commands wrote a split "{split}" into {shown(output)}. '
            f"Choose one by the folder of its index: {some(list(map(shown, having)))}."
        )
    return having[0], indexes[having[0]]


def _share(shards: list[Shard], worker: int, workers: int) -> list[tuple[Shard, int, int]]:
    """A worker's run of the records, as a range in each shard. Whole shards would give workers unequal epochs."""
    total = sum(shard.records for shard in shards)
    start, end = total * worker // workers, total * (worker + 1) // workers
    runs = []
    for shard in shards:
        if max(start, 0) < min(end, shard.records):
            runs.append((shard, max(start, 0), min(end, shard.records)))
        start, end = start - shard.records, end - shard.records
    return runs


def _check_files(paths: DatasetPaths, index: Index, shards: list[Shard]) -> None:
    """Now, and not an hour into training."""
    output, ledger, remedy = paths.output, Ledger(paths.state), "Run `tfbuild build` or `tfbuild pull`."
    if pushing := (output / CLAIMS).exists():
        remedy = "A push was under way there. Let it finish or push again, then copy afresh if this is a copy."
    if missing := [shard.name for shard in shards if not (output / shard.name).is_file()]:
        raise TfbuildError(f"{shown(output)} lacks {counted(len(missing), 'shard')}: {some(missing)}. {remedy}")
    if other := [shard.name for shard in shards if (output / shard.name).stat().st_size != shard.bytes]:
        raise TfbuildError(f"{shown(output)}: the index gives another size for {some(other)}. {remedy}")
    # A new label can leave the size as it was. Hashing is slow, so it needs a sign that shards and index are apart.
    published = {hash for hash, recipe in ledger.published.items() if recipe}
    if pushing or (published and published != {shard.xxh3 for _, shard in index.shards()}):
        for shard in shards:
            if ledger.hash_of(output / shard.name) != shard.xxh3:
                raise TfbuildError(f"{shown(output / shard.name)} is of another version than the index. {remedy}")


def _decoder(index: Index) -> Callable[[Any], dict[str, Any]]:
    tf, layout = import_tensorflow(), layout_of(index.spec)
    origins = {"image": "@encoded", "label": "@label_id", "box_labels": "@box_ids"}
    keys = {name: key for name, origin in origins.items() if (key := layout.key_of(origin))}
    edges = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax") if layout.has_boxes]
    spec = {key: feature for key, feature in feature_spec(index).items() if key in (*keys.values(), *edges)}

    def decode(payload: Any) -> dict[str, Any]:
        parsed = tf.io.parse_single_example(payload, spec)
        values = {key: value.values if index.features[key].many else value for key, value in parsed.items()}
        example = {name: values[key] for name, key in keys.items()}
        image = tf.io.decode_image(example["image"], channels=3, expand_animations=False)
        example["image"] = tf.ensure_shape(image, (None, None, 3))
        if edges:
            example["boxes"] = tf.stack([values[edge] for edge in edges], axis=1)
        return example

    decoder: Callable[[Any], dict[str, Any]] = tf.autograph.experimental.do_not_convert(decode)
    return decoder
