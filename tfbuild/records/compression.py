"""Detects the compression of a record file, and decompresses as much of it as is undamaged."""

import os
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, Literal

from tfbuild.records.framing import HEADER, payload_length

Compression = Literal["none", "gzip", "zlib"]

BLOCK_SIZE = 1 << 20  # the most bytes in one decompressed block
HEAD_BYTES = _READ_SIZE = 1 << 16
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_NOT_PADDING = re.compile(rb"[^\0]")  # tapes and some archivers pad with zeros
_GZIP_MAGIC = re.compile(rb"\x1f\x8b\x08")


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


def decompressed_blocks(path: str, compression: Compression) -> Iterator[bytes]:
    """Yields a file's decompressed content in blocks. Raises zlib.error after the last good one."""
    damage = None
    for block in blocks_and_gaps(path, compression):
        if isinstance(block, zlib.error):
            damage = damage or block
        else:
            yield block
    if damage:
        raise damage


def blocks_and_gaps(path: str, compression: Compression) -> Iterator[bytes | zlib.error]:
    """Yields a file's decompressed content in blocks, and an error in place of each part that is lost."""
    with open(path, "rb") as file:
        if compression == "none":
            yield from iter(lambda: file.read(BLOCK_SIZE), b"")
            return
        while _seek_match(file, _NOT_PADDING):
            start = file.tell()
            try:
                yield from _decompress_stream(file, compression)
            except zlib.error as error:
                yield error
                file.seek(start + 1)
                if compression != "gzip" or not _seek_match(file, _GZIP_MAGIC):
                    break


def _decompress_stream(file: BinaryIO, compression: Compression) -> Iterator[bytes]:
    """Yields the blocks of one compressed stream. The file is left at its end, where another may follow."""
    inflater = zlib.decompressobj(_WINDOW_BITS[compression])
    while not inflater.eof:
        data, before = inflater.unconsumed_tail or file.read(_READ_SIZE), inflater.copy()
        try:
            block = inflater.decompress(data, BLOCK_SIZE)
        except zlib.error:
            # The failed call returned nothing, so it is repeated a byte at a time to get what precedes the damage.
            yield from (before.decompress(data[at : at + 1]) for at in range(len(data)))
            raise
        if not (data or block or inflater.eof):
            raise zlib.error("the file ends too early")
        yield block
    file.seek(-len(inflater.unused_data), os.SEEK_CUR)


def _seek_match(file: BinaryIO, pattern: re.Pattern[bytes]) -> bool:
    """Moves to the next match of a pattern of up to three bytes. Returns whether there is one."""
    while window := file.read(_READ_SIZE):
        if match := pattern.search(window):
            file.seek(match.start() - len(window), os.SEEK_CUR)
            return True
        file.seek(-2 if len(window) == _READ_SIZE else 0, os.SEEK_CUR)
    return False
