"""Reads records and images with TensorFlow and each container's own library, so that tfbuild never judges itself."""

import functools
import json
import os
import tarfile


@functools.cache
def tensorflow():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def payloads(path):
    """Every record of a plain or GZIP file, as TensorFlow reads it."""
    with open(path, "rb") as file:
        compression = "GZIP" if file.read(3) == b"\x1f\x8b\x08" else ""
    return list(tensorflow().compat.v1.io.tf_record_iterator(str(path), compression))


def parse(payload):
    """An Example as {key without "image/": list of values}."""
    parsed = {}
    for key, feature in tensorflow().train.Example.FromString(payload).features.feature.items():
        kind = feature.WhichOneof("kind")
        parsed[key.removeprefix("image/")] = list(getattr(feature, kind).value) if kind else []
    return parsed


def records(*paths):
    return [record for path in paths for record in _READERS.get(os.path.splitext(path)[1], _in_tfrecord)(path)]


def _in_tfrecord(path):
    return map(parse, payloads(path))


def _in_array_record(path):
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    return [parse(reader.read()) for _ in range(reader.num_records())]


def _in_parquet(path):
    import pyarrow.parquet

    return map(_as_record, pyarrow.parquet.ParquetFile(path).read().to_pylist())


def _in_tar(path):
    row = {}
    with tarfile.open(path) as tar:
        for member in tar:
            suffix, data = member.name.partition(".")[2], tar.extractfile(member).read()
            if suffix == "json":
                yield _as_record(row | json.loads(data))
                row = {}
            else:
                row[{"jpg": "image", "png": "image", "wav": "audio"}.get(suffix, suffix.partition(".")[0])] = data


def _as_record(row):
    """Takes values under the names that readers give. A label stays under that name."""

    def stored(value):
        return value["bytes"] if isinstance(value, dict) else value.encode() if isinstance(value, str) else value

    keys = {"image": "encoded", "mask": "segmentation/class/encoded", "box_labels": "object/class/label"}
    return {
        keys.get(name, name.removeprefix("image/")): [*map(stored, cell if isinstance(cell, list) else [cell])]
        for name, cell in row.items()
        if cell is not None
    }


_READERS = {".array_record": _in_array_record, ".parquet": _in_parquet, ".tar": _in_tar}


def decode(data):
    return tensorflow().io.decode_image(data, channels=3, expand_animations=False).numpy()
