"""Makes thumbnails of records as a trainer sees them: the stored pixels and answers, with EXIF ignored."""

import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from tfbuild.images.geometry import Size
from tfbuild.images.pillow import Image
from tfbuild.report.box_tags import Tag, place_tags
from tfbuild.report.colours import ClassColours
from tfbuild.report.overlay import Regions, class_regions, draw_overlay, object_regions
from tfbuild.report.stored import MAX_PIXELS, StoredBox, StoredRecord, as_text, open_mask

_TOTAL_BYTES = 5_500_000
_TOTAL_PIXELS = 800 * 10**6
_MASK_PIXELS_FOR_ONE = 2  # a mask decodes at least this many times faster than a photo
_MAX_OBJECT_PIXELS = 400 * 10**6  # in the masks of one image's boxes
_MAX_BOXES = 150
_MAX_CAPTIONS = 5
_SIDES = (320, 256, 208, 168, 136, 112, 88, 64, 32)
_BYTES_PER_PIXEL = 0.2


class Thumbnail(Struct):
    jpeg: bytes
    overlay: bytes  # a PNG of its masks, if it has any
    width: int  # of the stored image
    height: int
    label: str  # its id and text
    boxes: list[StoredBox]  # the largest first, so that the small ones lie on top
    box_counts: Counter[str]  # by class, with those that are not drawn
    mask_classes: list[str]
    target: list[float]
    captions: list[str]
    caption_count: int

    @property
    def shape(self) -> float:
        return min(max(self.width / self.height, 0.05), 20)

    def tags(self) -> dict[int, Tag]:
        return place_tags(self.boxes, self.shape)


class ThumbnailRenderer:
    """Makes `count` thumbnails, which share one budget of bytes on the page and one of pixels to decode."""

    def __init__(self, count: int, colours: ClassColours) -> None:
        self._max_bytes, self._colours = _TOTAL_BYTES // max(1, count), colours
        self._sides = [side for side in _SIDES if side * side * _BYTES_PER_PIXEL <= self._max_bytes] or [_SIDES[-1]]
        self._pixels_left = _TOTAL_PIXELS

    def draw(self, record: StoredRecord) -> Thumbnail | None:
        """Returns a record's thumbnail, or None if it has no image that can be shown."""
        if (image := record.image()) is None:
            return None
        width, height = size = image.size
        image.draft("RGB", (self._sides[0], self._sides[0]))
        if image.width * image.height > min(self._pixels_left, MAX_PIXELS):
            return None
        self._pixels_left -= image.width * image.height
        most = min(_MAX_BOXES, _MAX_OBJECT_PIXELS // (width * height)) if record.values("object/mask") else _MAX_BOXES
        boxes = sorted(islice(record.boxes(), most), key=lambda box: -box.area)
        mask, largest = record.mask(), _fitted(size, self._sides[0])
        try:
            image = (image.point(lambda value: value / 257) if image.mode.startswith("I") else image).convert("RGB")
            if mask:
                regions = class_regions(self._charged(mask), largest, record.names)
            else:
                regions = object_regions(self._masks_of(boxes), largest)
        except Exception:  # Pillow's decoders raise many kinds
            return None
        jpeg, overlay = self._encode(image, regions)
        label, captions = record.values("class/label", "label") + record.values("class/text"), record.captions()
        return Thumbnail(
            jpeg=jpeg,
            overlay=overlay,
            width=width,
            height=height,
            label=" ".join(filter(None, map(as_text, label))) if len(label) <= 2 else "",
            boxes=[box._replace(mask=None) for box in boxes],
            box_counts=Counter(box.name for box in record.boxes()),
            mask_classes=list(regions.names.values()) if mask else [],
            target=record.target(),
            captions=captions[:_MAX_CAPTIONS],
            caption_count=len(captions),
        )

    def _masks_of(self, boxes: list[StoredBox]) -> Iterator[tuple[str, Image.Image]]:
        return ((box.name, self._charged(mask)) for box in boxes if (mask := open_mask(box.mask)))

    def _charged(self, mask: Image.Image) -> Image.Image:
        self._pixels_left -= mask.width * mask.height // _MASK_PIXELS_FOR_ONE
        return mask

    def _encode(self, image: Image.Image, regions: Regions) -> tuple[bytes, bytes]:
        """Returns the JPEG and the overlay, in the largest size at which both fit the budget."""
        image.info = {}
        for side in self._sides:
            image.thumbnail((side, side))
            image.save(jpeg := io.BytesIO(), "JPEG", quality=76, optimize=True)
            overlay = draw_overlay(regions, _fitted(image.size, side), self._colours) if regions.names else b""
            if jpeg.tell() + len(overlay) <= self._max_bytes:
                break
        return jpeg.getvalue(), overlay


def _fitted(size: Size, side: int) -> Size:
    """Scales up as well as down, so that outlines are thin over a tiny image too."""
    return max(1, size[0] * side // max(size)), max(1, size[1] * side // max(size))
