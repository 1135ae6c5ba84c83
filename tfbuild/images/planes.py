"""Turns, shrinks, encodes and decodes a plane: an array of ids with one for each pixel."""

from typing import Any

import numpy

from tfbuild.images.conversion import opened, turned
from tfbuild.images.geometry import Size
from tfbuild.images.grey_png import grey_png
from tfbuild.images.pillow import Image

Plane = Any  # a numpy array of height x width, of uint8 or uint16


def encode_plane(plane: Plane, *, size: Size, orientation: int = 1) -> bytes:
    """Returns a grey PNG of this size. A palette would not do, since TensorFlow decodes it to its colours."""
    if orientation != 1 or plane.shape[::-1] != size:
        image = turned(Image.fromarray(numpy.ascontiguousarray(plane)), orientation)
        plane = numpy.asarray(image.resize(size, Image.Resampling.NEAREST))  # any other filter would blend ids
    return grey_png(plane)


def decode_plane(png: bytes) -> Plane:
    """Reads what `encode_plane` wrote. Raises BadExample."""
    with opened(png, "png") as image:
        return numpy.array(image, numpy.uint8 if image.mode == "L" else numpy.uint16)
