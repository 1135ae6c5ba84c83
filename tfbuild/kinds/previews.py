"""Turns arrays into pictures and curves for the report."""

from typing import Any

import numpy

from tfbuild.kinds.geometry import Size
from tfbuild.kinds.pillow import Image

_MOST_BANDS = 16  # a last axis that is longer is taken for the width
_LONGEST_SIDE = 640
_POINTS = 160


def described(array: Any) -> str:
    """Returns words such as "uint16 [32, 48], 0 to 4,095"."""
    words, values = f"{array.dtype.name} {list(array.shape)}", _real(array)
    is_finite = numpy.isfinite(values)
    if count := int(is_finite.sum()):
        values = values if count == values.size else values[is_finite]
        low, high = (f"{each:,.5g}" if isinstance(each, float) else f"{each:,}" for each in _range(values))
        words += f", {low} to {high}"
    return words if count == array.size else f"{words}, {array.size - count:,} not finite"


def picture_of(array: Any, size: Size | None) -> Image.Image | None:
    """Draws the middle page, and up to three bands, from the least value to the greatest. `size` tells the axes."""
    shape = array.shape
    if array.ndim < 2 or not array.size:
        return None
    guess = array.ndim - (3 if array.ndim > 2 and shape[-1] <= _MOST_BANDS else 2)
    rows = next((at for at in (guess, *range(array.ndim)) if shape[at : at + 2][::-1] == size), guess)
    page = array[tuple(length // 2 for length in shape[:rows])]
    step = -(-max(page.shape[:2]) // _LONGEST_SIDE)
    page = page[::step, ::step]
    bands = page.reshape(*page.shape[:2], -1)
    pixels = _scaled(bands[..., :3] if bands.shape[2] >= 3 else bands[..., 0])
    return Image.fromarray((pixels * 255).round().astype(numpy.uint8))


def curve_of(array: Any) -> list[float]:
    """Returns some of a vector's values, from 0 to 1."""
    return list(_scaled(array[:: -(-array.size // _POINTS)]).tolist()) if array.ndim == 1 and array.size > 1 else []


def _real(array: Any) -> Any:
    return abs(array) if array.dtype.kind == "c" else array.view("uint8") if array.dtype.kind == "b" else array


def _range(values: Any) -> tuple[Any, Any]:
    return values.min().item(), values.max().item()


def _scaled(array: Any) -> Any:
    values = _real(array).astype(float) / 2  # so that no difference overflows
    is_finite = numpy.isfinite(values)
    low, high = _range(values[is_finite]) if is_finite.any() else (0, 0)
    return numpy.where(is_finite, values - low, 0) / (high - low or 1)
