"""Writes a plane of ids as a grey PNG. Pillow would try filters on each row, which doubles the time for no gain."""

import struct
import zlib
from typing import Any

import numpy

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def grey_png(plane: Any) -> bytes:
    """`plane` is a numpy array of height x width, of uint8 or uint16."""
    (height, width), depth = plane.shape, plane.itemsize
    rows = numpy.zeros((height, 1 + width * depth), numpy.uint8)  # each starts with its filter, and 0 is none
    rows[:, 1:] = numpy.ascontiguousarray(plane, f">u{depth}").view(numpy.uint8)
    # Ids come in long runs. This strategy finds only runs of single bytes, and is the quickest.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE if depth == 1 else zlib.Z_DEFAULT_STRATEGY)
    header = struct.pack(">IIBBBBB", width, height, 8 * depth, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + packer.compress(rows.data) + packer.flush(), b"IEND")
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
