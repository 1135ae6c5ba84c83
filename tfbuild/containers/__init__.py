"""The kinds of file that hold records. To add one, implement `base.Container` in a module, and list it here."""

from tfbuild.containers import proto
from tfbuild.containers.base import Container
from tfbuild.containers.tfrecord import TFRECORD
from tfbuild.model.index import Index

CONTAINERS: dict[str, Container] = {each.name: each for each in (TFRECORD,)}
DEFAULT = TFRECORD.name


def container_of(index: Index) -> Container:
    """Returns the container of an index's shards. No setting chooses another than the default."""
    return CONTAINERS[DEFAULT]


def as_example(container: Container, payload: memoryview) -> bytes:
    """Returns a record of any container as a `tf.train.Example`, which is what TensorFlow parses."""
    if container.holds_examples or (features := container.decode(payload)) is None:
        return bytes(payload)
    return b"".join(proto.encode_example([proto.encode_feature(key, *each) for key, each in features.items()]))
