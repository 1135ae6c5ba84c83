"""Encodes and decodes `tf.train.Example` without TensorFlow.

The messages live in a private descriptor pool, so they cannot clash with TensorFlow's. The feature map is declared
as what it is on the wire, repeated entries, which fixes the order of the keys.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfbuild.model.index import FeatureType

Features = dict[str, tuple[FeatureType | None, list[Any]]]  # the type and the values, by key

_Field = descriptor_pb2.FieldDescriptorProto
_TYPES: dict[str, FeatureType] = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}
_FIRST_FIELD = 0x0A  # the tag of Example.features, Features.feature and Entry.key alike
_SCHEMA: dict[str, list[tuple[str, Any]]] = {
    "BytesList": [("value", [_Field.TYPE_BYTES])],
    "FloatList": [("value", [_Field.TYPE_FLOAT])],
    "Int64List": [("value", [_Field.TYPE_INT64])],
    "Feature": [("bytes_list", "BytesList"), ("float_list", "FloatList"), ("int64_list", "Int64List")],
    "Entry": [("key", _Field.TYPE_STRING), ("value", "Feature")],
    "Features": [("feature", ["Entry"])],
    "Example": [("features", "Features")],
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tfbuild", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields, start=1):
            field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = _Field.LABEL_REPEATED, kind[0]
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".tfbuild.{kind}"
            else:
                field.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"tfbuild.{name}")) for name in _SCHEMA}


_CLASSES = _message_classes()


def encode_feature(key: str, kind: FeatureType | None, values: Iterable[Any]) -> bytes:
    """Encodes one entry of the feature map. Entries are joined by `encode_example`."""
    features = _CLASSES["Features"]()
    value = features.feature.add(key=key).value
    value.SetInParent()
    if kind:
        values_list = getattr(value, f"{kind}_list")
        values_list.SetInParent()
        values_list.value.extend(values)
    encoded: bytes = features.SerializeToString()
    return encoded


def encode_large_feature(key: str, value: bytes) -> list[bytes]:
    """Works like `encode_feature` for one large value, but returns pieces, so that an image is never copied."""
    return [_large_feature_head(key, len(value)), value]


@lru_cache(maxsize=4096)
def _large_feature_head(key: str, length: int) -> bytes:
    head = _field_prefix(1, length)  # BytesList.value
    head = _field_prefix(1, len(head) + length) + head  # Feature.bytes_list
    head = _field_prefix(1, len(name := key.encode())) + name + _field_prefix(2, len(head) + length) + head  # Entry
    return _field_prefix(1, len(head) + length) + head  # Features.feature


def encode_example(features: Sequence[bytes]) -> list[bytes]:
    return [_field_prefix(1, sum(map(len, features))), *features]


def _field_prefix(field: int, length: int) -> bytes:
    """Returns the tag and the varint length that start a length-delimited field."""
    prefix = [field << 3 | 2]
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def decode_example(payload: bytes) -> Features | None:
    """Returns the features of a payload, in order, or None if it is not a `tf.train.Example`."""
    example = _CLASSES["Example"]()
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


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the varint at an offset, and the offset after it. Raises IndexError if it is truncated or too long."""
    value = 0
    for count, byte in enumerate(data[at : at + 5]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise IndexError
