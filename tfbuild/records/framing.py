"""The TFRecord container: length, CRC of the length, payload, CRC of the payload."""

import os
import re
import struct
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, Literal

import google_crc32c

from tfbuild.errors import TfbuildError
from tfbuild.text import counted, human_size, shown

HEADER = 12
OVERHEAD = 16
MAX_RECORD = 2**31 - 1
BLOCK = 1 << 20

Compression = Literal["none", "gzip", "zlib"]
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_WINDOW = 1 << 16
_NO_PADDING = re.compile(rb"[^\0]")  # tapes and some archivers pad with zeros
_GZIP_MAGIC = re.compile(rb"\x1f\x8b\x08")
_MIDDLE_OF_HEADER = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")  # the upper half of a length, and then a CRC
_header = struct.Struct("<QI")
_footer = struct.Struct("<I")


class DamagedRecord(TfbuildError):
    def __init__(self, path: str, position: int, offset: int, cause: str) -> None:
        super().__init__(path, position, offset, cause)
        self.path, self.position, self.offset, self.cause = path, position, offset, cause
        self.size = 0  # of what was passed over
        self.is_one_record = False  # otherwise the lengths that would count them are lost too

    def __str__(self) -> str:
        return f"{shown(self.path)}: record {self.position}, at offset {self.offset}, {self.cause}"


OnDamage = Callable[[DamagedRecord], None] | None


def describe_loss(damage: Sequence[DamagedRecord]) -> str:
    """How many records it cost, as far as that can be known."""
    if not (sizes := [each.size for each in damage if each.size]):
        return "an unknown number of records"
    more = "" if all(each.is_one_record for each in damage) else " or more"
    return f"{counted(len(sizes), 'record')}{more} ({human_size(sum(sizes))})"


def _crc(data: bytes | memoryview, start: int = 0) -> int:
    try:
        crc: int = google_crc32c.extend(start, data)
    except TypeError:  # google-crc32c takes a memoryview only from 1.9.1 on
        crc = google_crc32c.extend(start, bytes(data))
    return crc


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(pieces: Sequence[bytes]) -> list[bytes]:
    """A record whose payload is the pieces, which are not joined: one of them is a whole image."""
    length = crc = 0
    for piece in pieces:
        length += len(piece)
        crc = _crc(piece, crc)
    size = length.to_bytes(8, "little")
    return [size + _footer.pack(_masked(_crc(size))), *pieces, _footer.pack(_masked(crc))]


def payload_length(header: bytes | memoryview) -> int | None:
    """The length that a record's header gives, if its CRC is right."""
    if len(header) < HEADER:
        return None
    length, crc = _header.unpack_from(header)
    return length if _masked(_crc(header[:8])) == crc else None


def is_intact(header: bytes, payload: bytes | memoryview, footer: bytes) -> bool:
    return payload_length(header) == len(payload) and footer == _footer.pack(_masked(_crc(payload)))


def detect(path: str) -> Compression | None:
    """How a record file is compressed, or None if it is none. An empty file is one without records."""
    with open(path, "rb") as file:
        head = file.read(_WINDOW)
    # Plain comes first, since a length can look like GZIP's magic.
    if not head or payload_length(head) is not None:
        return "none"
    for compression in ("gzip", "zlib"):
        inflater = zlib.decompressobj(_WINDOW_BITS[compression])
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


def detect_damaged(path: str) -> Compression | None:
    """Where `detect` finds nothing: the way of reading the file that finds a whole record further on."""
    for compression in ("gzip", "zlib", "none"):
        if next(record_views(path, compression, lambda damage: None), None):
            return compression
    return None


def blocks(path: str, compression: Compression) -> Iterator[bytes]:
    """A file's content, decompressed, in bounded blocks. Raises zlib.error after the last good one."""
    damage = None
    for block in _blocks_and_gaps(path, compression):
        if isinstance(block, zlib.error):
            damage = damage or block
        else:
            yield block
    if damage:
        raise damage


def _blocks_and_gaps(path: str, compression: Compression) -> Iterator[bytes | zlib.error]:
    with open(path, "rb") as file:
        if compression == "none":
            yield from iter(lambda: file.read(BLOCK), b"")
            return
        while _seek(file, _NO_PADDING):
            start = file.tell()
            try:
                yield from _member(file, compression)
            except zlib.error as error:
                yield error
                file.seek(start + 1)
                if compression != "gzip" or not _seek(file, _GZIP_MAGIC):
                    break


def _member(file: BinaryIO, compression: Compression) -> Iterator[bytes]:
    """One compressed stream. The file is left at its end, where another may follow."""
    inflater = zlib.decompressobj(_WINDOW_BITS[compression])
    while not inflater.eof:
        data, before = inflater.unconsumed_tail or file.read(_WINDOW), inflater.copy()
        try:
            block = inflater.decompress(data, BLOCK)
        except zlib.error:
            # The failed call withheld what it had decoded up to the damage.
            yield from (before.decompress(data[at : at + 1]) for at in range(len(data)))
            raise
        if not (data or block or inflater.eof):
            raise zlib.error("the file ends too early")
        yield block
    file.seek(-len(inflater.unused_data), os.SEEK_CUR)


def _seek(file: BinaryIO, pattern: re.Pattern[bytes]) -> bool:
    """Moves to the next match, of up to three bytes, if there is one."""
    while window := file.read(_WINDOW):
        if match := pattern.search(window):
            file.seek(match.start() - len(window), os.SEEK_CUR)
            return True
        file.seek(-2 if len(window) == _WINDOW else 0, os.SEEK_CUR)
    return False


class _Stream:
    """Reads exact amounts from blocks, so that a false length costs no more memory than the file holds."""

    def __init__(self, source: Iterator[bytes | zlib.error]) -> None:
        self._source, self._block, self._at = source, memoryview(b""), 0
        self.offset = 0
        self._gaps: dict[int, str] = {}  # by offset: why a compressed stream broke off there

    def read(self, size: int) -> memoryview:
        """Copies only what spans blocks."""
        data = self._block[self._at : self._at + size]
        self._at += size
        if len(data) < size:
            data = self._completed(data, size - len(data))
        self.offset += len(data)
        return data

    def _completed(self, start: memoryview, missing: int) -> memoryview:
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
        """Why data is missing at or before an offset, if it is and that has not been told yet."""
        causes = [self._gaps.pop(at) for at in list(self._gaps) if at <= until] if self._gaps else None
        return causes[0] if causes else ""

    def unread(self, data: bytes | memoryview) -> None:
        if len(data) <= self._at <= len(self._block):
            self._at -= len(data)
        else:
            self._block, self._at = memoryview(b"".join((data, self._block[self._at :]))), 0
        self.offset -= len(data)

    def at_boundary(self) -> bool:
        """Whether a header, or the end, comes next."""
        self.unread(header := self.read(HEADER))
        return not header or payload_length(header) is not None

    def seek_header(self) -> None:
        """Moves to the next thing that has a header's CRC, or to the end."""
        while len(window := self.read(_WINDOW)) >= HEADER:
            for at, _ in _headers(window):
                self.unread(window[at:])
                return
            self.unread(window[1 - HEADER :])


def _headers(data: memoryview) -> Iterator[tuple[int, int]]:
    """Where something has a header's CRC, and where its record would end."""
    at = -1
    while match := _MIDDLE_OF_HEADER.search(data, at + 5):
        at = match.start() - 4
        if (length := payload_length(data[at:])) is not None:
            yield at, at + length + OVERHEAD


def record_views(path: str, compression: Compression, on_damage: OnDamage = None) -> Iterator[tuple[int, memoryview]]:
    """Yields each record's offset and payload. Damage is raised or, given `on_damage`, reported and passed over.

    A view keeps its whole block in memory.
    """
    stream, position = _Stream(_blocks_and_gaps(path, compression)), 0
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
            if not cut and _footer.unpack_from(rest, length)[0] == _masked(_crc(payload)):
                yield offset, payload
                position += 1
                continue
            cause = "is cut short" if cut else "fails its checksum"
            # A cut record hides what was appended to it. What lies within a payload is no record of this file.
            if on_damage and (cut or not stream.at_boundary() or any(end == len(rest) for _, end in _headers(rest))):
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
    """`record_views`, with payloads that can be kept."""
    return ((offset, bytes(view)) for offset, view in record_views(path, compression, on_damage))


def record_offsets(path: str) -> "array[int]":
    """Where each record of a plain file starts, and then where the last one ends. Reads only the headers."""
    offsets = array("q", [0])
    with open(path, "rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        while (offset := offsets[-1]) < end:
            length = payload_length(os.pread(file.fileno(), HEADER, offset))
            if length is None or offset + length + OVERHEAD > end:
                raise DamagedRecord(path, len(offsets) - 1, offset, "has a damaged length")
            offsets.append(offset + length + OVERHEAD)
    return offsets
