"""The framing of a TFRecord: the length, the CRC of the length, the payload, and the CRC of the payload."""

import os
import struct
from array import array
from collections.abc import Sequence
from functools import lru_cache
from io import FileIO

import google_crc32c

from tfbuild.errors import TfbuildError
from tfbuild.text import shown

HEADER = 12  # the bytes before a payload
FOOTER = 4  # the bytes after it
OVERHEAD = HEADER + FOOTER
MAX_RECORD = 2**31 - 1  # the largest payload
CRC = struct.Struct("<I")
_header = struct.Struct("<QI")
_SMALL_RECORD = 8192
_BLOCK = 1 << 18


class DamagedRecord(TfbuildError):
    """A place in a record file that cannot be read. `position` counts records, and `offset` decompressed bytes."""

    def __init__(self, path: str, position: int, offset: int, cause: str) -> None:
        super().__init__(path, position, offset, cause)
        self.path, self.position, self.offset, self.cause = path, position, offset, cause
        self.size = 0  # the bytes that were skipped to get past the damage
        self.is_one_record = False  # if False, the number of lost records is unknown

    def __str__(self) -> str:
        return f"{shown(self.path)}: record {self.position}, at offset {self.offset}, {self.cause}"


def crc32c(data: bytes | memoryview, start: int = 0) -> int:
    try:
        crc: int = google_crc32c.extend(start, data)
    except TypeError:  # google-crc32c takes a memoryview only from 1.9.1 on
        crc = google_crc32c.extend(start, bytes(data))
    return crc


def masked(crc: int) -> int:
    """Returns a CRC in the form that a TFRecord stores."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(pieces: Sequence[bytes]) -> list[bytes]:
    """Frames a payload that is given in pieces. They are not joined, since that would copy a whole image."""
    length = crc = 0
    for piece in pieces:
        length += len(piece)
        crc = crc32c(piece, crc)
    return [_header_of(length), *pieces, CRC.pack(masked(crc))]


@lru_cache(maxsize=8192)  # the lengths of small records repeat
def _header_of(length: int) -> bytes:
    return _header.pack(length, masked(crc32c(length.to_bytes(8, "little"))))


def payload_length(header: bytes | memoryview) -> int | None:
    """Returns the length in a record's header, or None if the header is incomplete or fails its checksum."""
    if len(header) < HEADER:
        return None
    length, crc = _header.unpack_from(header)
    return length if masked(crc32c(header[:8])) == crc else None


def is_intact(header: bytes, payload: bytes | memoryview, footer: bytes) -> bool:
    return payload_length(header) == len(payload) and footer == CRC.pack(masked(crc32c(payload)))


def are_intact(records: bytes) -> bool:
    """Whether the bytes are one or more whole records, each with correct checksums."""
    crc_at, crc_of = CRC.unpack_from, google_crc32c.value
    at, size, view = 0, len(records), memoryview(records)
    while at < size:
        start = at + HEADER
        length = _lengths[records[at:start]]
        if length is None or (at := (end := start + length) + FOOTER) > size:
            return False
        # Copying a small payload is quicker than making a view of it.
        crc = crc_of(records[start:end]) if length < _SMALL_RECORD else crc32c(view[start:end])
        if masked(crc) != crc_at(records, end)[0]:
            return False
    return size > 0


def record_offsets(path: str) -> "array[int]":
    """Returns where each record of an uncompressed file starts, and where the last one ends. Checks only headers."""
    with FileIO(path) as file:
        return offsets_in(file, path)


def offsets_in(file: FileIO, path: str) -> "array[int]":
    """Works like `record_offsets` for an open file. `path` is for messages."""
    offsets = array("q", [0])
    end = os.fstat(file.fileno()).st_size
    offset, length = 0, None
    while offset < end:
        # One read covers many small records. Between large ones, only the header is read.
        is_small = length is not None and length < _SMALL_RECORD
        block, at = os.pread(file.fileno(), _BLOCK if is_small else HEADER, offset), 0
        last_header = max(len(block) - HEADER, 0)
        while at <= last_header:
            length = _lengths[block[at : at + HEADER]]
            if length is None or offset + (at := at + length + OVERHEAD) > end:
                raise DamagedRecord(path, len(offsets) - 1, offsets[-1], "has a damaged length")
            offsets.append(offset + at)
        offset += at
    return offsets


class _Lengths(dict[bytes, int | None]):
    """The `payload_length` of each header. Small records have few different ones."""

    def __missing__(self, header: bytes) -> int | None:
        length = payload_length(header)
        if length is not None and length < _SMALL_RECORD:
            self[header] = length
        return length


_lengths = _Lengths()
