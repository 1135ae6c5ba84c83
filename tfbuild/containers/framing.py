"""The framing of a TFRecord: the length, the CRC of the length, the payload, and the CRC of the payload.

When a file is read from its start, damage either raises an error, or is skipped to salvage the records after it.
"""

import re
import struct
import zlib
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

import google_crc32c

from tfbuild.containers.base import DamagedRecord, FileBytes, OnDamage
from tfbuild.containers.compression import WINDOW_BITS, Compression, blocks_and_gaps
from tfbuild.text import counted, human_size

HEADER = 12  # the bytes before a payload
FOOTER = 4  # the bytes after it
OVERHEAD = HEADER + FOOTER
MAX_RECORD = 2**31 - 1  # the largest payload
_CRC = struct.Struct("<I")
_header = struct.Struct("<QI")
_SMALL_RECORD = 8192
_BLOCK = 1 << 18
_SEARCH_SIZE = HEAD_BYTES = 1 << 16
_MIDDLE_OF_HEADER = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")  # the upper half of a length, and then a CRC


def crc32c(data: bytes | memoryview, start: int = 0) -> int:
    try:
        crc: int = google_crc32c.extend(start, data)
    except TypeError:  # google-crc32c takes a memoryview only from 1.9.1 on
        crc = google_crc32c.extend(start, bytes(data))
    return crc


def _masked(crc: int) -> int:
    """Returns a CRC in the form that a TFRecord stores."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(pieces: Sequence[bytes]) -> list[bytes]:
    """Frames a payload that is given in pieces. They are not joined, since that would copy a whole image."""
    length = crc = 0
    for piece in pieces:
        length += len(piece)
        crc = crc32c(piece, crc)
    return [_header_of(length), *pieces, _CRC.pack(_masked(crc))]


@lru_cache(maxsize=8192)  # the lengths of small records repeat
def _header_of(length: int) -> bytes:
    return _header.pack(length, _masked(crc32c(length.to_bytes(8, "little"))))


def payload_length(header: bytes | memoryview) -> int | None:
    """Returns the length in a record's header, or None if the header is incomplete or fails its checksum."""
    if len(header) < HEADER:
        return None
    length, crc = _header.unpack_from(header)
    return length if _masked(crc32c(header[:8])) == crc else None


def payloads_in(records: bytes) -> Iterator[bytes]:
    """Takes records that were just framed or checked."""
    at = 0
    while at < len(records):
        start = at + HEADER
        at = (end := start + _header.unpack_from(records, at)[0]) + FOOTER
        yield records[start:end]


def offsets_if_intact(records: bytes) -> list[int] | None:
    """Returns where each record starts and the last one ends, if they are all whole and have correct checksums."""
    crc_at, crc_of = _CRC.unpack_from, google_crc32c.value
    at, size, view, offsets = 0, len(records), memoryview(records), [0]
    while at < size:
        start = at + HEADER
        length = _lengths[records[at:start]]
        if length is None or (at := (end := start + length) + FOOTER) > size:
            return None
        # Copying a small payload is quicker than making a view of it.
        crc = crc_of(records[start:end]) if length < _SMALL_RECORD else crc32c(view[start:end])
        if _masked(crc) != crc_at(records, end)[0]:
            return None
        offsets.append(at)
    return offsets if size else None


def offsets_in(file: FileBytes) -> "array[int]":
    """Returns where each record starts, and where the last one ends. Checks only headers."""
    offsets, offset, end, length = array("q", [0]), 0, file.size, None
    while offset < end:
        # One read covers many small records. Between large ones, only the header is read.
        is_small = length is not None and length < _SMALL_RECORD
        block, at = file.read(offset, offset + (_BLOCK if is_small else HEADER)), 0
        last_header = max(len(block) - HEADER, 0)
        while at <= last_header:
            length = _lengths[block[at : at + HEADER]]
            if length is None or offset + (at := at + length + OVERHEAD) > end:
                raise DamagedRecord(file.name, len(offsets) - 1, offsets[-1], "has a damaged length")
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


def detect_compression(path: str) -> Compression | None:
    """Returns how a file is compressed, or None if it is not a record file. An empty file counts as a record file."""
    with open(path, "rb") as file:
        return compression_from(file.read(HEAD_BYTES))


def compression_from(head: bytes) -> Compression | None:
    """Like `detect_compression`, from the first `HEAD_BYTES` of a file."""
    # A length can look like GZIP's magic number, so the file is first tried as uncompressed.
    if not head or payload_length(head) is not None:
        return "none"
    for compression in ("gzip", "zlib"):
        inflater = zlib.decompressobj(WINDOW_BITS[compression])
        try:
            start = inflater.decompress(head, HEADER)
        except zlib.error:
            continue
        if (
            payload_length(start) is not None
            or (inflater.eof and not start)
            or (len(start) < HEADER and head[0] == 0x1F)
        ):
            return compression
    return None


def record_views(path: str, compression: Compression, on_damage: OnDamage = None) -> Iterator[tuple[int, memoryview]]:
    """Yields each record's offset and payload. Damage is raised or, given `on_damage`, reported and skipped.

    A view keeps its whole block in memory.
    """
    stream, position = _Stream(blocks_and_gaps(path, compression)), 0
    while True:
        offset, header = stream.offset, stream.read(HEADER)
        length, cause = payload_length(header), ""
        if gap := stream.take_gap(offset):  # between two records
            stream.unread(header)
        elif not header:
            return
        elif length is None or length > MAX_RECORD:
            cut = len(header) < HEADER
            cause = "is cut short" if cut else "is 2 GiB or larger" if length else "has a damaged length"
            if on_damage:
                stream.unread(header[1:])
                stream.seek_header()
        else:
            rest = stream.read(length + 4)
            payload, cut = rest[:length], len(rest) < length + 4
            if not cut and _CRC.unpack_from(rest, length)[0] == _masked(crc32c(payload)):
                yield offset, payload
                position += 1
                continue
            cause = "is cut short" if cut else "fails its checksum"
            # The length of a truncated record covers records that were appended later, so its bytes are searched.
            # Those of a complete record are not, since a payload may itself contain framed records.
            if on_damage and (cut or not stream.at_boundary() or _ends_with_record(rest)):
                stream.unread(rest)
                stream.seek_header()
        if gap := gap or stream.take_gap(stream.offset):
            cause = f"is lost in a damaged {compression.upper()} stream ({gap})"
        error = DamagedRecord(path, position, offset, cause)
        if on_damage is None:
            raise error
        error.size = stream.offset - offset
        error.is_one_record = not gap and error.size <= (length or 0) + OVERHEAD
        on_damage(error)
        position += bool(error.size)


def read_records(path: str, compression: Compression, on_damage: OnDamage = None) -> Iterator[tuple[int, bytes]]:
    """Works like `record_views`, but copies each payload, so that keeping one does not keep its block in memory."""
    return ((offset, bytes(view)) for offset, view in record_views(path, compression, on_damage))


def detect_compression_despite_damage(path: str) -> Compression | None:
    """Returns the compression under which a file with a damaged start yields an intact record, if there is one."""
    for compression in ("gzip", "zlib", "none"):
        if next(record_views(path, compression, lambda damage: None), None):
            return compression
    return None


def describe_loss(damage: Sequence[DamagedRecord]) -> str:
    """Says how many records were lost to the damage, as far as that can be known."""
    if not (sizes := [each.size for each in damage if each.size]):
        return "an unknown number of records"
    more = "" if all(each.is_one_record for each in damage) else " or more"
    return f"{counted(len(sizes), 'record')}{more} ({human_size(sum(sizes))})"


class _Stream:
    """A byte stream over blocks. Reading a damaged, huge length takes no more memory than the file holds."""

    def __init__(self, source: Iterator[bytes | zlib.error]) -> None:
        self._source, self._block, self._at = source, memoryview(b""), 0
        self.offset = 0
        self._gaps: dict[int, str] = {}  # by offset: why a compressed stream broke off there

    def read(self, size: int) -> memoryview:
        """Returns the next `size` bytes, or fewer at the end. They are copied only if they span blocks."""
        data = self._block[self._at : self._at + size]
        self._at += size
        if len(data) < size:
            data = self._read_across_blocks(data, size - len(data))
        self.offset += len(data)
        return data

    def _read_across_blocks(self, start: memoryview, missing: int) -> memoryview:
        pieces, end = [start], self.offset + len(start) + missing
        while missing and (block := next(self._source, None)) is not None:
            if isinstance(block, zlib.error):
                self._gaps.setdefault(end - missing, str(block))
                continue
            self._block, self._at = memoryview(block), missing
            pieces.append(self._block[:missing])
            missing -= len(pieces[-1])
        return memoryview(b"".join(pieces))

    def take_gap(self, until: int) -> str:
        """Returns why data is missing at or before an offset, or "" if none is. Each gap is returned only once."""
        causes = [self._gaps.pop(at) for at in list(self._gaps) if at <= until] if self._gaps else None
        return causes[0] if causes else ""

    def unread(self, data: bytes | memoryview) -> None:
        if len(data) <= self._at <= len(self._block):
            self._at -= len(data)
        else:
            self._block, self._at = memoryview(b"".join((data, self._block[self._at :]))), 0
        self.offset -= len(data)

    def at_boundary(self) -> bool:
        """Returns whether a header, or the end, comes next."""
        self.unread(header := self.read(HEADER))
        return not header or payload_length(header) is not None

    def seek_header(self) -> None:
        """Moves to the next header with a correct CRC, or to the end."""
        while len(window := self.read(_SEARCH_SIZE)) >= HEADER:
            for at, _ in _header_spans(window):
                self.unread(window[at:])
                return
            self.unread(window[1 - HEADER :])


def _ends_with_record(data: memoryview) -> bool:
    return any(end == len(data) for _, end in _header_spans(data))


def _header_spans(data: memoryview) -> Iterator[tuple[int, int]]:
    """Yields the start of each header with a correct CRC, and the end of its record."""
    at = -1
    while match := _MIDDLE_OF_HEADER.search(data, at + 5):
        at = match.start() - 4
        if (length := payload_length(data[at:])) is not None:
            yield at, at + length + OVERHEAD
