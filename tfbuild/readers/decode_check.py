"""Checks that TensorFlow can read, parse and decode every record, for `verify --decode`."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tfbuild.containers import as_example, container_of
from tfbuild.containers.base import DamagedRecord
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.elements import element_of
from tfbuild.listener import Listener
from tfbuild.model.index import Index
from tfbuild.readers.tensorflow_io import compression_type, import_tensorflow, parse, unconverted
from tfbuild.text import printable, shown


def undecodable(files: IndexFiles, folder: Path, listener: Listener) -> list[str]:
    """Returns a message for each record that TensorFlow cannot decode, or whose files do not fit the rest of it."""
    tf, index = import_tensorflow(), files.require()
    element = element_of(index)

    @unconverted
    def decode(position: Any, payload: Any) -> Any:
        if element:
            element.check_tensors(tf, parse(payload, index, index.features))
        return position

    differences = []
    with closing(listener.progress(f"{index.name}: decoding", index.records, "records")) as progress:
        for slot, shard in index.shards():
            records = _examples(index, str(folder / shard.name), shard.records).enumerate()
            decoded = records.map(decode, num_parallel_calls=tf.data.AUTOTUNE).ignore_errors().batch(256)
            failed = set(range(shard.records))
            for positions in decoded.as_numpy_iterator():
                failed.difference_update(positions.tolist())
                progress.advance(len(positions))
            differences += [
                f"{shown(folder / shard.name)}: TensorFlow cannot decode record {at}, "
                + printable(files.members(slot)[at].key)
                for at in sorted(failed)
            ]
    return differences


def _examples(index: Index, path: str, count: int) -> Any:
    """Returns a dataset of a shard's records, each as a `tf.train.Example`."""
    tf, container = import_tensorflow(), container_of(index)
    if container.tensorflow_reads:
        return tf.data.TFRecordDataset(path, compression_type(index)).take(count)

    def examples() -> Iterator[bytes]:
        with suppress(DamagedRecord):  # the records from there on are reported
            for _, payload in container.read_at(path, index.settings.compression, set(range(count))):
                yield as_example(container, payload)

    return tf.data.Dataset.from_generator(examples, output_signature=tf.TensorSpec([], tf.string))
