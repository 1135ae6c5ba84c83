"""Reads the records in a file. Damage either raises an error, or is skipped to salvage the records after it."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence

from tfbuild.records.compression import Compression, blocks_and_gaps
from tfbuild.records.framing import CRC, HEADER, MAX_RECORD, OVERHEAD, DamagedRecord, crc32c, masked, payload_length
from tfbuild.text import counted, human_size

OnDamage = Callable[[DamagedRecord], None] | None

_SEARCH_SIZE = 1 << 16
_MIDDLE_OF_HEADER = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")  # the upper half of a length, and then a CRC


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
            if not cut and CRC.unpack_from(rest, length)[0] == masked(crc32c(payload)):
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
