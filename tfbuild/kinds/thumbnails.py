"""Makes thumbnails of records as a trainer sees them: the stored pixels and answers, with EXIF ignored."""

import io
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy
from msgspec import Struct, field

from tfbuild.kinds.geometry import Size
from tfbuild.kinds.masks import Plane
from tfbuild.kinds.pillow import Image
from tfbuild.kinds.previews import curve_of, described, picture_of
from tfbuild.kinds.stored import MAX_PIXELS, Interpreter, StoredBox, StoredRecord, as_text, open_image, open_mask
from tfbuild.model.index import NO_CLASS
from tfbuild.text import printable

Colours = Callable[[str], str]  # gives each class its #rrggbb

# In pixels, as the report's style.css has them. A tag keeps its size in a larger frame, and so covers less.
_SMALLEST_FRAME = (250, 187)
_TAG_HEIGHT, _LETTER_WIDTH, _PADDING, _WIDEST_TAG = 13, 6.1, 6, 120
_MOST_HIDDEN = 0.08  # the share of a box that one tag may cover
_MOST_TAGS, _MOST_TRIED = 8, 32
_FEW_BOXES = 6  # among more, one tag for each class is enough

_FILL, _OUTLINE = 110, 255  # opacities
_STRIPE = (255, 255, 255, 190)  # for ignored pixels

_TOTAL_BYTES = 5_500_000
_TOTAL_PIXELS = 800 * 10**6
_MASK_PIXELS_FOR_ONE = 2  # a mask decodes at least this many times faster than a photo
_MAX_OBJECT_PIXELS = 400 * 10**6  # in the masks of one image's boxes
_MAX_BOXES = 150
_MAX_CAPTIONS = 5
_MAX_LETTERS = 360
_PEAKS = 80
_SIDES = (320, 256, 208, 168, 136, 112, 88, 64, 32)
_BYTES_PER_PIXEL = 0.2


# Finds a place for the tag that names each box, where it hides no small box and no other tag.


class _Tag(NamedTuple):
    place: str  # classes of style.css
    width: int


class _Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlap(self, other: "_Rectangle") -> float:
        width = min(self.right, other.right) - max(self.left, other.left)
        return max(0, width) * max(0, min(self.bottom, other.bottom) - max(self.top, other.top))

    def hides(self, box: "_Rectangle") -> bool:
        return self.overlap(box) > _MOST_HIDDEN * box.overlap(box)


def _place_tags(boxes: Sequence[StoredBox], shape: float) -> dict[int, _Tag]:
    """Returns the tags that have room, by the position of their box. `shape` is the image's width over its height."""
    width = min(_SMALLEST_FRAME[0], _SMALLEST_FRAME[1] * shape)
    height = width / shape
    outlines = [_Rectangle(box.xmin * width, box.ymin * height, box.xmax * width, box.ymax * height) for box in boxes]
    tags: dict[int, _Tag] = {}
    taken: list[_Rectangle] = []
    for at, box in enumerate(boxes[:_MOST_TRIED]):
        is_repeat = len(boxes) > _FEW_BOXES and any(boxes[other].name == box.name for other in tags)
        if not box.text or is_repeat or len(tags) == _MOST_TAGS:
            continue
        tag_width = _width_of(box.text)
        for place, area in _places(outlines[at], tag_width):
            is_inside = min(area) >= 0 and area.right <= width and area.bottom <= height
            if is_inside and not any(map(area.overlap, taken)) and not any(map(area.hides, outlines)):
                tags[at] = _Tag(place, tag_width)
                taken.append(area)
                break
    return tags


def _width_of(text: str) -> int:
    letters = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in printable(text))
    return min(_WIDEST_TAG, math.ceil(letters * _LETTER_WIDTH) + _PADDING)


def _places(box: _Rectangle, width: int) -> Iterator[tuple[str, _Rectangle]]:
    for level, top in (("above", box.top - _TAG_HEIGHT), ("within", box.top), ("below", box.bottom)):
        for side, left in (("left", box.left), ("right", box.right - width)):
            yield f"{level} {side}", _Rectangle(left, top, left + width, top + _TAG_HEIGHT)


# Draws masks as one translucent PNG, which the page lays over a thumbnail.


class _Regions(NamedTuple):
    """Numbered parts of an image, which are either classes or single objects."""

    numbers: Plane
    names: dict[int, str]  # each region's class; the other numbers are left clear


def _class_regions(mask: Image.Image, size: Size, names: Interpreter) -> _Regions:
    numbers = _resized(mask, size).astype(numpy.uint16)
    return _Regions(numbers, {value: names.of_pixel(value) for value in numpy.unique(numbers).tolist()})


def _object_regions(masks: Iterable[tuple[str, Image.Image]], size: Size) -> _Regions:
    """Each mask comes with its class, and covers those before it."""
    regions = _Regions(numpy.zeros(size[::-1], numpy.uint16), {})
    for number, (name, mask) in enumerate(masks, 1):
        regions.numbers[_resized(mask, size) > 0] = number
        regions.names[number] = name
    return regions


def _draw_overlay(regions: _Regions, size: Size, colours: Colours) -> bytes:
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


# The thumbnails themselves.


class Sound(NamedTuple):
    peaks: list[float]
    media_type: str
    data: bytes
    seconds: float | None  # if it is only the start


class Thumbnail(Struct):
    label: str  # its id and text
    texts: list[tuple[str, str]]  # like `notes`, each with the name of its feature
    notes: list[tuple[str, str]]
    target: list[float]
    captions: list[str]
    caption_count: int
    sounds: list[Sound] = []
    curves: list[list[float]] = []
    jpegs: list[bytes] = []  # the rest is about the first of these
    overlay: bytes = b""  # a PNG of its masks, if it has any
    width: int = 0  # of the stored image
    height: int = 0
    boxes: list[StoredBox] = []  # the largest first, so that the small ones lie on top
    box_counts: Counter[str] = field(default_factory=Counter)  # by class, with those that are not drawn
    mask_classes: list[str] = []

    @property
    def shape(self) -> float:
        return min(max(self.width / self.height, 0.05), 20)

    def tags(self) -> dict[int, _Tag]:
        return _place_tags(self.boxes, self.shape)


class ThumbnailRenderer:
    """Makes `count` thumbnails, which share one budget of bytes on the page and one of pixels to decode."""

    def __init__(self, count: int, colours: Colours) -> None:
        self._max_bytes, self._colours = _TOTAL_BYTES // max(1, count), colours
        self._sides = [side for side in _SIDES if side * side * _BYTES_PER_PIXEL <= self._max_bytes] or [_SIDES[-1]]
        self._pixels_left = _TOTAL_PIXELS

    def draw(self, record: StoredRecord) -> Thumbnail | None:
        """Returns a record's thumbnail, or None if it has nothing that can be shown."""
        label, captions = record.values("class/label", "label") + record.values("class/text"), record.captions()
        drawing = record.drawing
        thumbnail = Thumbnail(
            label=" ".join(filter(None, map(as_text, label))) if len(label) <= 2 else "",
            texts=[(name, _start_of(text)) for name, text in drawing.texts[:_MAX_CAPTIONS]],
            notes=drawing.notes + [(name, described(array)) for name, array in drawing.arrays] + _values_of(record),
            target=record.target(),
            captions=captions[:_MAX_CAPTIONS],
            caption_count=len(captions),
        )
        thumbnail.curves = list(filter(None, (curve_of(array) for _, array in drawing.arrays)))
        with suppress(Exception):  # the decoders raise many kinds
            thumbnail.sounds = [_sound(data, self._max_bytes // len(drawing.sounds)) for data in drawing.sounds]
            self._draw_pictures(record, thumbnail)
        return thumbnail if thumbnail.jpegs or thumbnail.texts or thumbnail.notes else None

    def _draw_pictures(self, record: StoredRecord, thumbnail: Thumbnail) -> None:
        size, photos = record.size(), list(map(open_image, record.drawing.pictures))
        arrays = [picture for _, array in record.drawing.arrays if (picture := picture_of(array, size))]
        first, *others = (arrays + photos if record.names.has_array_image else photos + arrays) or [None]
        if first:
            self._draw_with_answers(first, record, thumbnail)
            thumbnail.width, thumbnail.height = size or first.size
        for other in others if thumbnail.jpegs else ():
            if other and (pixels := self._decoded(other)):
                thumbnail.jpegs.append(self._encode(pixels, None)[0])

    def _decoded(self, image: Image.Image) -> Image.Image | None:
        """Returns None if the budget does not allow it."""
        image.draft("RGB", (self._sides[0], self._sides[0]))
        if image.width * image.height > min(self._pixels_left, MAX_PIXELS):
            return None
        self._pixels_left -= image.width * image.height
        return (image.point(lambda value: value / 257) if image.mode.startswith("I") else image).convert("RGB")

    def _draw_with_answers(self, image: Image.Image, record: StoredRecord, thumbnail: Thumbnail) -> None:
        width, height = size = image.size
        if (pixels := self._decoded(image)) is None:
            return
        most = min(_MAX_BOXES, _MAX_OBJECT_PIXELS // (width * height)) if record.values("object/mask") else _MAX_BOXES
        boxes, largest = sorted(islice(record.boxes(), most), key=lambda box: -box.area), _fitted(size, self._sides[0])
        if mask := record.mask():
            regions = _class_regions(self._charged(mask), largest, record.names)
            thumbnail.mask_classes = list(regions.names.values())
        else:
            regions = _object_regions(self._masks_of(boxes), largest)
        jpeg, thumbnail.overlay = self._encode(pixels, regions if regions.names else None)
        thumbnail.jpegs = [jpeg]
        thumbnail.boxes = [box._replace(mask=None) for box in boxes]
        thumbnail.box_counts.update(box.name for box in record.boxes())

    def _masks_of(self, boxes: list[StoredBox]) -> Iterator[tuple[str, Image.Image]]:
        return ((box.name, self._charged(mask)) for box in boxes if (mask := open_mask(box.mask)))

    def _charged(self, mask: Image.Image) -> Image.Image:
        self._pixels_left -= mask.width * mask.height // _MASK_PIXELS_FOR_ONE
        return mask

    def _encode(self, image: Image.Image, regions: _Regions | None) -> tuple[bytes, bytes]:
        """Returns the JPEG and the overlay, in the largest size at which both fit the budget."""
        image.info = {}
        for side in self._sides:
            image.thumbnail((side, side))
            image.save(jpeg := io.BytesIO(), "JPEG", quality=76, optimize=True)
            overlay = _draw_overlay(regions, _fitted(image.size, side), self._colours) if regions else b""
            if jpeg.tell() + len(overlay) <= self._max_bytes:
                break
        return jpeg.getvalue(), overlay


def _sound(data: bytes, most_bytes: int) -> Sound:
    from tfbuild.kinds import audio

    return Sound(audio.peaks(data, _PEAKS), *audio.playable(data, most_bytes))


def _start_of(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else f"{text[:_MAX_LETTERS]}…"


def _values_of(record: StoredRecord) -> list[tuple[str, str]]:
    """The numbers of a record that has no image, since they may be all that it holds."""
    found = ((key, record.features[key][1]) for key in record.names.values if key in record.features)
    return [(key, ", ".join(map(as_text, values[:8])) + ", …" * (len(values) > 8)) for key, values in found]


def _fitted(size: Size, side: int) -> Size:
    """Scales up as well as down, so that outlines are thin over a tiny image too."""
    return max(1, size[0] * side // max(size)), max(1, size[1] * side // max(size))
