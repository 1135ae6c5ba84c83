"""Records as MessagePack: the form in which they reach a container that lays them out by a schema, and leave it.

A row is an example's key and its features, and does not depend on the schema. A file of rows has each one's length in
front of it. It is only ever a scratch copy of a shard, so it has no checksums.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import msgpack

from tfbuild.containers.base import Container, Features, FileBytes, Pieces, Reader, Schema
from tfbuild.model.index import FeatureType, Member

Row = dict[str, list[Any]]  # the values by feature key. Those of bytes are memoryviews
_LENGTH = struct.Struct("<I")
_LARGE = 1 << 16  # from here on, MessagePack gives a length in four bytes
_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(tuple[str, list[tuple[str, FeatureType, list[Any]]]]).decode
_unpack_views = msgpack.Decoder(tuple[str, list[tuple[str, FeatureType, list[int | float | memoryview]]]]).decode


class Rows(Container):
    name = "rows"

    def feature(self, key: str, kind: FeatureType | None, values: Sequence[Any]) -> bytes:
        # With 32 bits, as in a `tf.train.Example`, a float is the same whichever container it came through.
        return _pack((key, kind, array("f", values).tolist() if kind == "float" else values))

    def record(self, member: Member, features: list[bytes]) -> Pieces:
        present = [*filter(None, features)]
        return self.framed(b"".join([_head(member.key, len(present)), *present]))

    def record_around(self, member: Member, features: list[bytes], at: int, key: str, data: bytes) -> Pieces:
        if len(data) < _LARGE:
            return super().record_around(member, features, at, key, data)
        opening = _pack((key, "bytes", [b""]))[:-2] + b"\xc6" + len(data).to_bytes(4)
        count = len(features) - features.count(b"") + 1
        before, after = b"".join([_head(member.key, count), *features[:at], opening]), b"".join(features[at:])
        return [_LENGTH.pack(len(before) + len(data) + len(after)) + before, data, after]

    def framed(self, payload: bytes | memoryview) -> Pieces:
        return [_LENGTH.pack(len(payload)) + payload]

    def open(self, file: FileBytes) -> Reader:
        return _Reader(file)

    def decode(self, payload: bytes | memoryview) -> Features:
        return {key: (kind, values) for key, kind, values in _unpack(payload)[1]}


ROWS: Container = Rows()


def _head(key: str, count: int) -> bytes:
    """Returns what comes before the features of a row."""
    packed = _pack((key, [None] * count))
    return packed[: len(packed) - count]


def payload_of(key: str, features: Iterable[tuple[str, FeatureType, list[Any] | None]]) -> memoryview:
    """Leaves out the features that the record lacks."""
    return memoryview(_pack((key, [each for each in features if each[2] is not None])))


def rows_in(pieces: Pieces) -> Iterator[tuple[str, Row, int]]:
    """Yields the key, the values and the size of each row of a batch."""
    for payload in _payloads(b"".join(pieces)):
        key, features = _unpack_views(payload)
        yield key, {feature: values for feature, _, values in features}, len(payload)


def boxes_of(row: Row, schema: Schema) -> list[tuple[float, ...]]:
    return list(zip(*(row.get(edge, ()) for edge in schema.edges), strict=False))


def _payloads(data: bytes) -> Iterator[memoryview]:
    view, end = memoryview(data), 0
    while end < len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        yield view[start:end]


class _Reader(Reader):
    def marks(self) -> "array[int]":
        marks = array("q", [at := 0])
        while at < self.file.size:
            marks.append(at := at + _LENGTH.size + _LENGTH.unpack(self.file.read(at, at + _LENGTH.size))[0])
        return marks

    def read(self, start: int, end: int) -> list[memoryview]:
        return list(_payloads(self.file.read(start, end)))

    def copy(self, start: int, end: int, payload_hash: str = "") -> Pieces:
        return [self.file.read(start, end)]
