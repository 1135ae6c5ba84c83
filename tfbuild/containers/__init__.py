"""The kinds of file that hold records. To add one, implement `base.Container` in a module, and list it here."""

from tfbuild.containers import proto
from tfbuild.containers.array_record import ARRAY_RECORD
from tfbuild.containers.base import Container
from tfbuild.containers.parquet import PARQUET
from tfbuild.containers.rows import ROWS
from tfbuild.containers.tfrecord import TFRECORD
from tfbuild.containers.webdataset import WEBDATASET
from tfbuild.model.index import Index
from tfbuild.model.names import SHARD_ENDINGS

CONTAINERS: dict[str, Container] = {each.name: each for each in (TFRECORD, WEBDATASET, PARQUET, ARRAY_RECORD, ROWS)}


def container_of(index: Index) -> Container:
    """Returns the container of an index's shards."""
    return CONTAINERS[index.settings.container]


def container_named_by(file_name: str) -> Container | None:
    """Returns the container whose ending a file has. TFRecord has none."""
    return next((CONTAINERS[name] for name, end in SHARD_ENDINGS.items() if end and file_name.endswith(end)), None)


def as_example(container: Container, payload: memoryview) -> bytes:
    """Returns a record of any container as a `tf.train.Example`, which is what TensorFlow parses."""
    if container.holds_examples or (features := container.decode(payload)) is None:
        return bytes(payload)
    return b"".join(proto.encode_example([proto.encode_feature(key, *each) for key, each in features.items()]))
