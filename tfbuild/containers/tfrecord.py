"""The TFRecord container: each record is a framed `tf.train.Example`.

The other names in `__all__` are for record files that other programs wrote, which may be damaged or hold any payloads.
"""

from array import array
from collections.abc import Iterator, Set
from io import FileIO
from itertools import islice, pairwise

from tfbuild.containers import framing, proto
from tfbuild.containers.base import SMALL_PIECE, Container, DamagedRecord, Features, FileBytes, Pieces, Reader
from tfbuild.containers.compression import Compression
from tfbuild.containers.framing import (
    FOOTER,
    HEAD_BYTES,
    HEADER,
    MAX_RECORD,
    OVERHEAD,
    compression_from,
    describe_loss,
    detect_compression,
    detect_compression_despite_damage,
    read_records,
    record_views,
)
from tfbuild.containers.proto import decode_entry, skim_example
from tfbuild.hashing import digest
from tfbuild.model.examples import RawRecord
from tfbuild.model.index import Member
from tfbuild.model.problems import BadExample

__all__ = [
    "HEADER",
    "HEAD_BYTES",
    "TFRECORD",
    "Examples",
    "compression_from",
    "decode_entry",
    "describe_loss",
    "detect_compression",
    "detect_compression_despite_damage",
    "marks_of",
    "read_records",
    "record_views",
    "skim_example",
]


class Examples(Container):
    """A container whose records are those of TFRecord."""

    holds_examples = True

    feature = staticmethod(proto.encode_feature)
    text_feature = staticmethod(proto.encode_text)

    def record(self, member: Member, features: list[bytes]) -> Pieces:
        pieces = proto.encode_example(features)
        return framing.frame(pieces if member.size > SMALL_PIECE else [b"".join(pieces)])

    def record_around(self, member: Member, features: list[bytes], at: int, key: str, data: bytes) -> Pieces:
        before, after = b"".join(features[:at]) + proto.bytes_feature_head(key, len(data)), b"".join(features[at:])
        head = proto.example_head(len(before) + len(data) + len(after)) + before
        if len(head) + len(data) + len(after) > MAX_RECORD:
            raise BadExample("makes a record of 2 GiB or more, which TensorFlow cannot parse. Set [images] max_side")
        return framing.frame([head, data, after] if len(data) > SMALL_PIECE else [head + data + after])

    def framed(self, payload: bytes | memoryview) -> Pieces:
        return framing.frame([bytes(payload)])

    def decode(self, payload: bytes | memoryview) -> Features | None:
        return proto.decode_example(bytes(payload))

    def decode_around(self, payload: memoryview, key: str, others: Set[str]) -> tuple[memoryview, Features]:
        entries = skim_example(payload) or {}
        wanted = [bytes(entry) for each in others if (entry := entries.get(each.encode()))]
        features = proto.decode_example(b"".join(proto.encode_example(wanted))) if wanted else {}
        return proto.only_bytes_value(entries[key.encode()]), features or {}


class _TFRecord(Examples):
    name = tfds_format = "tfrecord"
    has_offsets = tensorflow_reads = True

    def open(self, file: FileBytes) -> Reader:
        return _Reader(file)

    def compression_of(self, path: str) -> Compression:
        return detect_compression(path) or detect_compression_despite_damage(path) or "none"

    def read_at(self, path: str, compression: str, positions: Set[int]) -> Iterator[tuple[int, memoryview]]:
        """Reads no further than the last position."""
        if compression != "gzip":
            return _read_past_headers(path, positions)
        records = islice(record_views(path, "gzip"), max(positions) + 1)
        return ((position, payload) for position, (_, payload) in enumerate(records) if position in positions)


TFRECORD: Container = _TFRecord()


class _Reader(Reader):
    def marks(self) -> "array[int]":
        return framing.offsets_in(self.file)

    def read(self, start: int, end: int) -> list[memoryview] | None:
        view = memoryview(data := self.file.read(start, end))
        if len(data) != end - start or not (offsets := framing.offsets_if_intact(data)):
            return None
        return [view[first + HEADER : after - FOOTER] for first, after in pairwise(offsets)]

    def copy(self, start: int, end: int, payload_hash: str = "") -> Pieces | None:
        if len(data := self.file.read(start, end)) != end - start or not framing.offsets_if_intact(data):
            return None
        return None if payload_hash and digest(memoryview(data)[HEADER:-FOOTER]) != payload_hash else [data]


def _read_past_headers(path: str, positions: Set[int]) -> Iterator[tuple[int, memoryview]]:
    """Of the records between the wanted ones, only the headers are read."""
    reader, offset = _Reader(FileBytes.of(FileIO(path), path)), 0
    for position in range(max(positions) + 1):
        length = framing.payload_length(reader.file.read(offset, offset + HEADER))
        if length is None or length > MAX_RECORD:
            raise DamagedRecord(path, position, offset, "has a damaged length")
        if position in positions:
            if not (payloads := reader.read(offset, offset + length + OVERHEAD)):
                raise DamagedRecord(path, position, offset, "fails its checksum")
            yield position, payloads[0]
        offset += length + OVERHEAD


def marks_of(record: RawRecord) -> tuple[int, int]:
    """Returns the start and the end of a record in another program's file."""
    return record.offset, record.offset + record.size + OVERHEAD
