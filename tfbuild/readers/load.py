"""`tfbuild.load`, which returns a split as a `tf.data.Dataset`."""

import os
from collections.abc import Callable
from typing import Any

from tfbuild.model.index import Index
from tfbuild.readers.split_shards import find_share
from tfbuild.readers.tensorflow_io import compression_type, feature_spec, import_tensorflow
from tfbuild.records.layouts import layout_of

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
    """Returns a split as an unbatched `tf.data.Dataset` of `{"image", "label"}`.

    A layout with boxes adds `"boxes"` and `"box_labels"`. Merged records are returned undecoded.

    `folder` is a dataset's folder, or the one with its shards. `shuffle_files` reads the shards in a new order each
    epoch, which `seed` makes repeatable. With several `workers`, each `worker` gets its own equal share of the records.
    """
    share = find_share(os.fspath(folder), split, worker=worker, workers=workers)
    index, ranges = share.index, share.ranges
    tf = import_tensorflow()
    paths = tf.constant([os.fsencode(share.folder / each.shard.name) for each in ranges], tf.string)
    starts = tf.constant([each.start for each in ranges], tf.int64)
    ends = tf.constant([each.end for each in ranges], tf.int64)
    files = tf.data.Dataset.from_tensor_slices((paths, starts, ends))
    if shuffle_files and ranges:
        files = files.shuffle(len(ranges), seed)
    compression = compression_type(index)
    records = files.interleave(
        lambda path, start, end: tf.data.TFRecordDataset(path, compression).take(end).skip(start),
        # The order of an unshuffled dataset may matter, so its shards are read one after another.
        cycle_length=_FILES_AT_ONCE if shuffle_files or index.settings.shuffle else 1,
        num_parallel_calls=tf.data.AUTOTUNE,
    ).apply(tf.data.experimental.assert_cardinality(sum(each.end - each.start for each in ranges)))
    return records.map(_decoder(index), num_parallel_calls=tf.data.AUTOTUNE) if index.features else records


def _decoder(index: Index) -> Callable[[Any], dict[str, Any]]:
    """Returns the function that turns a payload into an element of the dataset."""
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
