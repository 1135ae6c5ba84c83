"""The framing of a TFRecord: the length, the CRC of the length, the payload, and the CRC of the payload."""

import os
import struct
from array import array
from collections.abc import Sequence

import google_crc32c

from tfbuild.errors import TfbuildError
from tfbuild.text import shown

HEADER = 12  # the bytes before a payload
OVERHEAD = 16  # the bytes before and after it
MAX_RECORD = 2**31 - 1  # the largest payload
CRC = struct.Struct("<I")
_header = struct.Struct("<QI")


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
    size = length.to_bytes(8, "little")
    return [size + CRC.pack(masked(crc32c(size))), *pieces, CRC.pack(masked(crc))]


def payload_length(header: bytes | memoryview) -> int | None:
    """Returns the length in a record's header, or None if the header is incomplete or fails its checksum."""
    if len(header) < HEADER:
        return None
    length, crc = _header.unpack_from(header)
    return length if masked(crc32c(header[:8])) == crc else None


def is_intact(header: bytes, payload: bytes | memoryview, footer: bytes) -> bool:
    return payload_length(header) == len(payload) and footer == CRC.pack(masked(crc32c(payload)))


def record_offsets(path: str) -> "array[int]":
    """Returns where each record of an uncompressed file starts, and where the last one ends. Reads only headers."""
    offsets = array("q", [0])
    with open(path, "rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        while (offset := offsets[-1]) < end:
            length = payload_length(os.pread(file.fileno(), HEADER, offset))
            if length is None or offset + length + OVERHEAD > end:
                raise DamagedRecord(path, len(offsets) - 1, offset, "has a damaged length")
            offsets.append(offset + length + OVERHEAD)
    return offsets
