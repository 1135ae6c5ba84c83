"""Reads records and images with TensorFlow, so that tfbuild's own readers never judge what it wrote."""

import functools
import os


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
    return [parse(payload) for path in paths for payload in payloads(path)]


def decode(data):
    return tensorflow().io.decode_image(data, channels=3, expand_animations=False).numpy()
