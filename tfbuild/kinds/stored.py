"""Finds the files, boxes and other answers in a record, for the report. Copied records may hold anything anywhere."""

import io
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeGuard

from tfbuild.containers.base import Features
from tfbuild.kinds.base import Drawing, Kind, Measure
from tfbuild.kinds.elements import files_in
from tfbuild.kinds.geometry import Size
from tfbuild.kinds.layouts import layout_of
from tfbuild.kinds.pillow import Image
from tfbuild.kinds.text_kind import TEXT
from tfbuild.model.index import NO_CLASS, Index
from tfbuild.model.masks import IGNORED
from tfbuild.model.names import SNIFF_BYTES, sniff

MAX_PIXELS = 100 * 10**6  # of an image or a mask that is decoded
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")  # what TensorFlow decodes
_EDGES = ("xmin", "ymin", "xmax", "ymax")


class StoredBox(NamedTuple):
    name: str  # of its class
    text: str  # what the record calls that class
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    mask: Any  # a PNG, or None

    @property
    def area(self) -> float:
        return (self.xmax - self.xmin) * (self.ymax - self.ymin)


class Interpreter:
    """Finds what the features of a dataset's records stand for."""

    def __init__(self, index: Index) -> None:
        layout, self._features = layout_of(index.spec), index.features
        self._files, self._texts = files_in(layout), [each.key for each in layout.features if each.is_text]
        self.has_array_image = index.spec.images.get("format") == "array"
        self.values = [each.key for each in layout.features if each.field and not (each.is_text or layout.has_image)]
        self._by_id = {label.id: label.name for label in index.labels}
        self._by_text = {label.text: label.name for label in index.labels if label.text}
        self._boxes_have_ids = index.spec.layout != "annotated"  # a manifest may number its boxes apart

    def drawing(self, features: Features) -> Drawing:
        """Has each kind draw its own. In records of no known layout, every key is tried."""
        drawing = Drawing()
        for name, kind, values in self._parts(features):
            kind.draw(name, values, drawing)
        if not self._features:
            firsts = {key: values[0] for key, (_, values) in features.items() if values}
            drawing.pictures += islice(filter(_is_image, (firsts.get("image/encoded"), *firsts.values())), 1)
            drawing.mask = firsts.get("image/segmentation/class/encoded")
        return drawing

    def measures(self, features: Features) -> list[tuple[str, Measure]]:
        measures = ((name, kind.measure(values)) for name, kind, values in self._parts(features))
        return [(name, measure) for name, measure in measures if measure]

    def _parts(self, features: Features) -> Iterator[tuple[str, Kind, list[Any]]]:
        """Yields each file and text with its name and its kind."""
        found = {key: values for key, (_, values) in features.items()}
        for role, kind, keys in self._files:
            if found.get(keys[0]):
                yield role.name, kind, [found[key] if self._features[key].many else found[key][0] for key in keys]
        yield from ((key, TEXT, [text]) for key in self._texts for text in found.get(key, ()))

    def of_pixel(self, value: int) -> str:
        return NO_CLASS if value == IGNORED else self._by_id.get(value, str(value))

    def of_box(self, id: Any, text: Any) -> str:
        if self._boxes_have_ids and id in self._by_id:
            return self._by_id[id]
        written = as_text(text or (b"" if id is None else id))
        return self._by_text.get(written, written)


class StoredRecord:
    def __init__(self, features: Features, interpreter: Interpreter) -> None:
        self.features, self.names, self.drawing = features, interpreter, interpreter.drawing(features)

    def values(self, *keys: str) -> list[Any]:
        """Returns the values of the first of these keys, below `image/`, that has any."""
        return next(filter(None, (self.features.get(f"image/{key}", (None, []))[1] for key in keys)), [])

    def image(self) -> Image.Image | None:
        """Opens the first picture, which is not yet decoded."""
        return open_image(next(iter(self.drawing.pictures), None))

    def size(self) -> Size | None:
        """Returns the width and the height of the picture that boxes lie on."""
        if self.names.has_array_image:
            sides = self.values("width") + self.values("height")
            return (sides[0], sides[1]) if len(sides) == 2 else None
        return image.size if (image := self.image()) else None

    def mask(self) -> Image.Image | None:
        """Opens the mask of the whole image."""
        return open_mask(self.drawing.mask)

    @property
    def box_count(self) -> int:
        return len(self.values("object/bbox/xmin"))

    def boxes(self) -> Iterator[StoredBox]:
        ids = dict(enumerate(self.values("object/class/label", "object/bbox/label")))
        texts = dict(enumerate(self.values("object/class/text", "object/bbox/text")))
        masks = dict(enumerate(self.values("object/mask")))
        for at, edges in enumerate(zip(*(self.values(f"object/bbox/{edge}") for edge in _EDGES), strict=False)):
            if all(map(_is_number, edges)):
                xmin, ymin, xmax, ymax = edges
                name = self.names.of_box(ids.get(at), text := texts.get(at))
                yield StoredBox(name, as_text(text) if text else name, xmin, ymin, xmax, ymax, masks.get(at))

    def target(self) -> list[float]:
        values = self.values("target")
        return values if all(map(_is_number, values)) else []

    def captions(self) -> list[str]:
        return [value.decode(errors="replace") for value in self.values("caption") if isinstance(value, bytes)]


def open_mask(data: object) -> Image.Image | None:
    mask = open_image(data)
    return mask if mask and len(mask.getbands()) == 1 and mask.width * mask.height <= MAX_PIXELS else None


def as_text(value: bytes | float) -> str:
    if isinstance(value, bytes):
        return value[:500].decode(errors="replace")
    return f"{value:.7g}" if isinstance(value, float) else str(value)  # all the digits of a 32-bit float


def open_image(data: Any) -> Image.Image | None:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS) if _is_image(data) else None
    except Exception:  # Pillow's decoders raise many kinds
        return None


def _is_image(value: object) -> TypeGuard[bytes]:
    return isinstance(value, bytes) and bool(sniff(value[:SNIFF_BYTES]))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
