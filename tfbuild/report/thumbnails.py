"""A record as a trainer sees it: the stored pixels, never turned by EXIF, and the stored boxes and labels."""

import io
import math
from typing import Any, NamedTuple

from msgspec import Struct

from tfbuild.images.check import SNIFF_BYTES, sniff
from tfbuild.images.pillow import Image
from tfbuild.records.proto import Features

_BYTES_FOR_ALL = 5_500_000
_PIXELS_FOR_ALL = 800 * 10**6
_MOST_PIXELS = 100 * 10**6
_MOST_BOXES = 150
_SIDES = (320, 256, 208, 168, 136, 112, 88, 64, 32)
_BYTES_A_PIXEL = 0.2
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
    box_count: int


class ThumbnailRenderer:
    """Shares out the page's bytes, and the time for decoding, among so many thumbnails."""

    def __init__(self, count: int) -> None:
        self._allowance = _BYTES_FOR_ALL // max(1, count)
        self._pixels_left = _PIXELS_FOR_ALL

    def draw(self, features: Features) -> Thumbnail | None:
        """None if the record has no image that can be shown."""
        if (image := _opened(features)) is None:
            return None
        width, height = image.size
        sides = [side for side in _SIDES if side * side * _BYTES_A_PIXEL <= self._allowance] or [_SIDES[-1]]
        image.draft("RGB", (sides[0], sides[0]))
        if image.width * image.height > min(self._pixels_left, _MOST_PIXELS):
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
            if output.tell() <= self._allowance:
                break
        label = _values(features, "class/label", "label")[:1] + _values(features, "class/text")[:1]
        words = " ".join(filter(None, map(as_text, label)))
        return Thumbnail(output.getvalue(), width, height, words, _boxes(features), count_boxes(features))


def size_of(features: Features) -> tuple[int, int] | None:
    image = _opened(features)
    return image.size if image else None


def count_boxes(features: Features) -> int:
    return len(_values(features, "object/bbox/xmin"))


def as_text(value: bytes | float) -> str:
    if isinstance(value, bytes):
        return value[:500].decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)


def _opened(features: Features) -> Image.Image | None:
    """Records that were copied from elsewhere may have their image under any key."""
    lists = (_values(features, "encoded"), *(values for _, values in features.values()))
    for data in (values[0] for values in lists if values):
        if isinstance(data, bytes) and sniff(data[:SNIFF_BYTES]):
            try:
                return Image.open(io.BytesIO(data), formats=_FORMATS)
            except Exception:
                return None
    return None


def _values(features: Features, *keys: str) -> list[Any]:
    """Those of the first key that has any."""
    return next(filter(None, (features.get(f"image/{key}", (None, []))[1] for key in keys)), [])


def _boxes(features: Features) -> list[DrawnBox]:
    edges = (_values(features, f"object/bbox/{edge}")[:_MOST_BOXES] for edge in DrawnBox._fields[1:])
    texts = _values(features, "object/class/text", "object/bbox/text", "object/class/label", "object/bbox/label")
    return [
        DrawnBox(as_text(texts[at]) if at < len(texts) else "", *corners)
        for at, corners in enumerate(zip(*edges, strict=False))
        if all(isinstance(value, int | float) and math.isfinite(value) for value in corners)
    ]
