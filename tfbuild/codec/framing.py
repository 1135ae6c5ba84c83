"""The TFRecord container: length, CRC of the length, payload, CRC of the payload."""

import os
import struct
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import google_crc32c

from tfbuild.errors import TfbuildError
from tfbuild.text import shown

HEADER = 12
OVERHEAD = 16
MAX_RECORD = 2**31 - 1
BLOCK = 1 << 20

Compression = Literal["none", "gzip", "zlib"]
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_header = struct.Struct("<QI")
_footer = struct.Struct("<I")


class DamagedRecord(TfbuildError):
    def __init__(self, path: str, position: int, offset: int, cause: str) -> None:
        super().__init__(path, position, offset, cause)
        self.path, self.position, self.offset, self.cause = path, position, offset, cause

    def __str__(self) -> str:
        return f"{shown(self.path)}: record {self.position}, at offset {self.offset}, {self.cause}"


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(pieces: Sequence[bytes]) -> list[bytes]:
    """A record whose payload is the pieces, which are not joined: one of them is a whole image."""
    length = crc = 0
    for piece in pieces:
        length += len(piece)
        crc = google_crc32c.extend(crc, piece)
    size = length.to_bytes(8, "little")
    return [size + _footer.pack(_masked(google_crc32c.value(size))), *pieces, _footer.pack(_masked(crc))]


def payload_length(header: bytes | memoryview) -> int | None:
    """The length that a record's header gives, if its CRC is right."""
    if len(header) < HEADER:
        return None
    length, crc = _header.unpack_from(header)
    return length if _masked(google_crc32c.value(header[:8])) == crc else None


def is_intact(header: bytes, payload: bytes | memoryview, footer: bytes) -> bool:
    return payload_length(header) == len(payload) and footer == _footer.pack(_masked(google_crc32c.value(payload)))


def detect(path: str) -> Compression | None:
    """How a record file is compressed, or None if it is none. An empty file is one without records."""
    with open(path, "rb") as file:
        head = file.read(1 << 16)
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


def blocks(path: str, compression: Compression) -> Iterator[bytes]:
    """A file's content, decompressed, in bounded blocks. Raises zlib.error after the last good one."""
    with open(path, "rb", buffering=0) as file:
        if compression == "none":
            yield from iter(lambda: file.read(BLOCK), b"")
            return
        inflater = None
        while data := file.read(1 << 16):
            while data:
                if inflater is None:
                    if not (data := data.lstrip(b"\0")):  # tapes and some archivers pad with zeros
                        break
                    inflater = zlib.decompressobj(_WINDOW_BITS[compression])
                before = inflater.copy()
                try:
                    yield inflater.decompress(data, BLOCK)
                except zlib.error:
                    # The failed call withheld what it had decoded up to the damage.
                    yield from (before.decompress(data[at : at + 1]) for at in range(len(data)))
                    raise
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if inflater.eof:
                    inflater = None
        if inflater is not None:
            yield inflater.flush()
            if not inflater.eof:
                raise zlib.error("the file ends too early")


class _Stream:
    """Reads exact amounts from blocks, so that a false length costs no more memory than the file holds."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source, self._block, self._at = source, b"", 0
        self.offset = 0
        self.error = ""

    def read(self, size: int) -> bytes:
        pieces = []
        while size > len(self._block) - self._at:
            pieces.append(self._block[self._at :])
            size -= len(pieces[-1])
            try:
                self._block, self._at = next(self._source), 0
            except (StopIteration, zlib.error) as error:
                self.error = self.error or str(error)
                self._block, self._at, size = b"", 0, 0
        pieces.append(self._block[self._at : self._at + size])
        self._at += size
        data = b"".join(pieces)
        self.offset += len(data)
        return data

    def unread(self, data: bytes) -> None:
        self._block, self._at = data + self._block[self._at :], 0
        self.offset -= len(data)

    def seek_header(self) -> None:
        """Moves to the next thing that has a header's CRC, or to the end."""
        while len(window := self.read(1 << 16)) >= HEADER:
            # The upper half of any valid length is zero.
            at = window.find(b"\0\0\0\0", 4)
            while at != -1 and payload_length(window[at - 4 : at + 8]) is None:
                at = window.find(b"\0\0\0\0", at + 1)
            self.unread(window[at - 4 :] if at != -1 else window[1 - HEADER :])
            if at != -1:
                return


def read_records(
    path: str, compression: Compression, on_damage: Callable[[DamagedRecord], None] | None = None
) -> Iterator[tuple[int, bytes]]:
    """Yields each record's offset and payload. Damage is raised or, given `on_damage`, reported and passed over."""
    stream = _Stream(blocks(path, compression))
    position = 0

    def damaged(offset: int, cause: str) -> None:
        if stream.error:
            cause = f"is lost in a damaged {compression.upper()} stream ({stream.error})"
        stream.error = ""
        error = DamagedRecord(path, position, offset, cause)
        if on_damage is None:
            raise error
        on_damage(error)

    while header := stream.read(HEADER):
        offset = stream.offset - len(header)
        length = payload_length(header)
        if length is None or length > MAX_RECORD:
            cut = len(header) < HEADER
            damaged(offset, "is cut short" if cut else "is 2 GiB or larger" if length else "has a damaged length")
            stream.unread(header[1:])
            stream.seek_header()
        else:
            payload, footer = stream.read(length), stream.read(4)
            if is_intact(header, payload, footer):
                yield offset, payload
            else:
                damaged(offset, "is cut short" if len(footer) < 4 else "fails its checksum")
                # A cut record that was written over hides the start of whole ones.
                stream.unread(payload + footer)
                stream.seek_header()
        position += 1
    if stream.error:
        damaged(stream.offset, "")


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
