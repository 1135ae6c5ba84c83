"""Makes thumbnails of records as a trainer sees them: the stored pixels, boxes and labels, with EXIF ignored."""

import io
import math
from typing import Any, NamedTuple

from msgspec import Struct

from tfbuild.images.check import SNIFF_BYTES, sniff
from tfbuild.images.pillow import Image
from tfbuild.records.proto import Features

_TOTAL_BYTES = 5_500_000
_TOTAL_PIXELS = 800 * 10**6
_MAX_PIXELS = 100 * 10**6
_MAX_BOXES = 150
_SIDES = (320, 256, 208, 168, 136, 112, 88, 64, 32)
_BYTES_PER_PIXEL = 0.2
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")  # what TensorFlow decodes


class DrawnBox(NamedTuple):
    text: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float


class Thumbnail(Struct):
    jpeg: bytes
    width: int  # of the stored image
    height: int
    label: str  # its id and text
    boxes: list[DrawnBox]
    box_count: int  # includes those that are not drawn


class ThumbnailRenderer:
    """Makes `count` thumbnails, which share one budget of bytes on the page and one of pixels to decode."""

    def __init__(self, count: int) -> None:
        self._max_bytes = _TOTAL_BYTES // max(1, count)
        self._pixels_left = _TOTAL_PIXELS

    def draw(self, features: Features) -> Thumbnail | None:
        """Returns a record's thumbnail, or None if it has no image that can be shown."""
        if (image := _open_image(features)) is None:
            return None
        width, height = image.size
        sides = [side for side in _SIDES if side * side * _BYTES_PER_PIXEL <= self._max_bytes] or [_SIDES[-1]]
        image.draft("RGB", (sides[0], sides[0]))
        if image.width * image.height > min(self._pixels_left, _MAX_PIXELS):
            return None
        self._pixels_left -= image.width * image.height
        try:
            image = (image.point(lambda value: value / 257) if image.mode.startswith("I") else image).convert("RGB")
        except Exception:  # Pillow's decoders raise many kinds
            return None
        image.info = {}
        for side in sides:
            image.thumbnail((side, side))
            image.save(output := io.BytesIO(), "JPEG", quality=76, optimize=True)
            if output.tell() <= self._max_bytes:
                break
        label = _values(features, "class/label", "label")[:1] + _values(features, "class/text")[:1]
        text = " ".join(filter(None, map(as_text, label)))
        return Thumbnail(
            output.getvalue(), width, height, label=text, boxes=_boxes(features), box_count=count_boxes(features)
        )


def size_of(features: Features) -> tuple[int, int] | None:
    image = _open_image(features)
    return image.size if image else None


def count_boxes(features: Features) -> int:
    return len(_values(features, "object/bbox/xmin"))


def as_text(value: bytes | float) -> str:
    if isinstance(value, bytes):
        return value[:500].decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)


def _open_image(features: Features) -> Image.Image | None:
    """Opens a record's image. Every key is tried, since copied records may have it under any of them."""
    lists = (_values(features, "encoded"), *(values for _, values in features.values()))
    for data in (values[0] for values in lists if values):
        if isinstance(data, bytes) and sniff(data[:SNIFF_BYTES]):
            try:
                return Image.open(io.BytesIO(data), formats=_FORMATS)
            except Exception:
                return None
    return None


def _values(features: Features, *keys: str) -> list[Any]:
    """Returns the values of the first of these keys, below `image/`, that has any."""
    return next(filter(None, (features.get(f"image/{key}", (None, []))[1] for key in keys)), [])


def _boxes(features: Features) -> list[DrawnBox]:
    edges = (_values(features, f"object/bbox/{edge}")[:_MAX_BOXES] for edge in DrawnBox._fields[1:])
    texts = _values(features, "object/class/text", "object/bbox/text", "object/class/label", "object/bbox/label")
    return [
        DrawnBox(as_text(texts[at]) if at < len(texts) else "", *corners)
        for at, corners in enumerate(zip(*edges, strict=False))
        if all(isinstance(value, int | float) and math.isfinite(value) for value in corners)
    ]
