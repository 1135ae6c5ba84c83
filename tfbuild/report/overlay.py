"""Draws masks as one translucent PNG, which the page lays over a thumbnail."""

import io
from collections.abc import Iterable
from typing import NamedTuple

import numpy

from tfbuild.images.geometry import Size
from tfbuild.images.pillow import Image
from tfbuild.images.planes import Plane
from tfbuild.report.colours import NO_CLASS, ClassColours
from tfbuild.report.stored import ClassNames

_FILL, _OUTLINE = 110, 255  # opacities
_STRIPE = (255, 255, 255, 190)  # for ignored pixels


class Regions(NamedTuple):
    """Numbered parts of an image, which are either classes or single objects."""

    numbers: Plane
    names: dict[int, str]  # each region's class; the other numbers are left clear


def class_regions(mask: Image.Image, size: Size, names: ClassNames) -> Regions:
    numbers = _resized(mask, size).astype(numpy.uint16)
    return Regions(numbers, {value: names.of_pixel(value) for value in numpy.unique(numbers).tolist()})


def object_regions(masks: Iterable[tuple[str, Image.Image]], size: Size) -> Regions:
    """Each mask comes with its class, and covers those before it."""
    regions = Regions(numpy.zeros(size[::-1], numpy.uint16), {})
    for number, (name, mask) in enumerate(masks, 1):
        regions.numbers[_resized(mask, size) > 0] = number
        regions.names[number] = name
    return regions


def draw_overlay(regions: Regions, size: Size, colours: ClassColours) -> bytes:
    """Fills and outlines each region in its class's colour."""
    numbers = _resized(Image.fromarray(regions.numbers), size)
    table = numpy.zeros((int(regions.numbers.max()) + 1, 4), numpy.uint8)
    for number, name in regions.names.items():
        if name != NO_CLASS and number < len(table):
            table[number] = *bytes.fromhex(colours(name)[1:]), _FILL
    pixels = table[numbers]
    around = numpy.pad(numbers, 1, "edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    at_edge = numpy.any([each != numbers for each in neighbours], axis=0)
    pixels[at_edge & (pixels[..., 3] > 0), 3] = _OUTLINE
    if ignored := [number for number, name in regions.names.items() if name == NO_CLASS]:
        pixels[numpy.isin(numbers, ignored) & (numpy.indices(numbers.shape).sum(axis=0) % 8 < 3)] = _STRIPE
    Image.fromarray(pixels).save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def _resized(mask: Image.Image, size: Size) -> Plane:
    return numpy.asarray(mask.resize(size, Image.Resampling.NEAREST))  # any other filter would blend ids
