"""Encodes and decodes `tf.train.Example` without TensorFlow.

Encoding writes the wire format directly. That fixes the order of the keys, never copies a large image, and spares a
build the import of protobuf. Decoding has to accept any bytes, and is left to protobuf.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from tfbuild.containers.base import Features
from tfbuild.model.index import FeatureType

_TYPES: dict[str, FeatureType] = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}
_LIST_FIELDS = {"bytes": 1, "float": 2, "int64": 3}  # their numbers in Feature
_FIRST_FIELD = 0x0A  # the tag of Example.features, Features.feature and Entry.key alike


def encode_feature(key: str, kind: FeatureType | None, values: Sequence[Any]) -> bytes:
    """Encodes one entry of the feature map. Entries are joined by `encode_example`."""
    if kind == "bytes" and len(values) == 1:
        return b"".join((bytes_feature_head(key, len(values[0])), values[0]))
    if kind == "float" and values:
        head, pack = _floats(key, len(values))
        return head + pack(*values)
    if kind == "bytes":
        encoded = b"".join([_field_prefix(1, len(value)) + value for value in values])
    elif kind and values:
        packed = b"".join(map(_encode_varint, values))
        encoded = _field_prefix(1, len(packed)) + packed
    else:
        encoded = b""
    return _feature_head(key, kind, len(encoded)) + encoded


@lru_cache(maxsize=8192)
def _floats(key: str, count: int) -> tuple[bytes, Callable[..., bytes]]:
    """Returns what comes before so many floats, and what packs them."""
    prefix = _field_prefix(1, 4 * count)
    return _feature_head(key, "float", len(prefix) + 4 * count) + prefix, struct.Struct(f"<{count}f").pack


def encode_text(key: str, text: str) -> bytes:
    """Works like `encode_feature` for one text, in less time."""
    encoded = text.encode()
    return bytes_feature_head(key, len(encoded)) + encoded


@lru_cache(maxsize=8192)
def bytes_feature_head(key: str, length: int) -> bytes:
    """Returns what `encode_feature` puts before a single bytes value of this length."""
    prefix = _field_prefix(1, length)  # BytesList.value
    return _feature_head(key, "bytes", len(prefix) + length) + prefix


@lru_cache(maxsize=8192)
def _feature_head(key: str, kind: FeatureType | None, length: int) -> bytes:
    """Returns what comes before a list of values that takes `length` bytes."""
    head = _field_prefix(_LIST_FIELDS[kind], length) if kind else b""  # the list in Feature
    head = _field_prefix(2, len(head) + length) + head  # Entry.value
    if name := key.encode():
        head = _field_prefix(1, len(name)) + name + head  # Entry.key
    return _field_prefix(1, len(head) + length) + head  # Features.feature


def encode_example(features: Sequence[bytes]) -> list[bytes]:
    return [example_head(sum(map(len, features))), *features]


def example_head(length: int) -> bytes:
    """Returns what comes before features that take `length` bytes."""
    return _field_prefix(1, length)


@lru_cache(maxsize=8192)
def _field_prefix(field: int, length: int) -> bytes:
    """Returns the tag and the varint length that start a length-delimited field."""
    return bytes([field << 3 | 2]) + _encode_varint(length)


@lru_cache(maxsize=8192)
def _encode_varint(value: int) -> bytes:
    value &= 2**64 - 1  # a negative number is written as its two's complement
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def decode_example(payload: bytes) -> Features | None:
    """Returns the features of a payload, in order, or None if it is not a `tf.train.Example`."""
    from tfbuild.containers.messages import DecodeError, Example

    example = Example()
    try:
        example.ParseFromString(payload)
    except (DecodeError, UnicodeError):
        return None
    size = example.ByteSize()
    example.DiscardUnknownFields()
    if example.ByteSize() != size:  # another message that happens to parse
        return None
    features: Features = {}
    for entry in example.features.feature:
        features[entry.key] = None, []
        for field, values in entry.value.ListFields():
            features[entry.key] = _TYPES[field.name], list(values.value)
    return features


def skim_example(payload: memoryview) -> dict[bytes, memoryview] | None:
    """Returns each feature's encoded entry by its key, or None if the payload is not laid out as an Example.

    No value is copied or decoded, which makes this much faster than `decode_example` on records with images.
    """
    entries = {}
    try:
        size, at = _varint(payload, 1)
        end = at + size
        if payload[0] != _FIRST_FIELD or end != len(payload):
            return None
        while at < end:
            start, size, at = at, payload[at + 1], at + 2
            if size > 0x7F:
                size, at = _varint(payload, start + 1)
            key_size, key_at = payload[at + 1], at + 2
            if key_size > 0x7F:
                key_size, key_at = _varint(payload, at + 1)
            if payload[start] != _FIRST_FIELD or payload[at] != _FIRST_FIELD or key_size > size:
                return None
            at += size
            entries[payload[key_at : key_at + key_size].tobytes()] = payload[start:at]
    except IndexError:
        return None
    return entries if at == end else None


def decode_entry(entry: bytes) -> list[Any]:
    """Returns the values in one of `skim_example`'s entries."""
    features = decode_example(b"".join(encode_example([entry]))) or {}
    return next((values for _, values in features.values()), [])


def only_bytes_value(entry: memoryview) -> memoryview:
    """Returns, without copying it, the value of one of `skim_example`'s entries that tfbuild wrote with one text."""
    _, at = _varint(entry, 1)
    key_size, at = _varint(entry, at + 1)
    at += key_size
    for _ in ("Feature", "BytesList", "value"):
        _, at = _varint(entry, at + 1)
    return entry[at:]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the varint at an offset, and the offset after it. Raises IndexError if it is truncated or too long."""
    value = 0
    for count, byte in enumerate(data[at : at + 5]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise IndexError
