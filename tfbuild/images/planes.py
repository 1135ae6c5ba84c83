"""Turns, shrinks, encodes and decodes a plane: an array of ids with one for each pixel."""

import io
import zlib
from typing import Any

import numpy

from tfbuild.images.conversion import opened, turned
from tfbuild.images.geometry import Size
from tfbuild.images.pillow import Image

Plane = Any  # a numpy array of height x width, of uint8 or uint16


def encode_plane(plane: Plane, *, size: Size, orientation: int = 1) -> bytes:
    """Returns a grey PNG of this size. A palette would not do, since TensorFlow decodes it to its colours."""
    image = turned(Image.fromarray(numpy.ascontiguousarray(plane)), orientation)
    if image.size != size:
        image = image.resize(size, Image.Resampling.NEAREST)  # any other filter would blend ids
    output = io.BytesIO()
    # Ids come in long runs, for which this strategy takes a third of the usual time and gives smaller files.
    image.save(output, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return output.getvalue()


def decode_plane(png: bytes) -> Plane:
    """Reads what `encode_plane` wrote. Raises BadExample."""
    with opened(png, "png") as image:
        return numpy.array(image, numpy.uint8 if image.mode == "L" else numpy.uint16)
