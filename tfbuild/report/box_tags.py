"""Finds a place for the tag that names each box, where it hides no small box and no other tag."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfbuild.report.stored import StoredBox
from tfbuild.text import printable

# In pixels, as style.css has them. A tag keeps its size in a larger frame, and so covers less.
_SMALLEST_FRAME = (250, 187)
_TAG_HEIGHT, _LETTER_WIDTH, _PADDING, _WIDEST_TAG = 13, 6.1, 6, 120
_MOST_HIDDEN = 0.08  # the share of a box that one tag may cover
_MOST_TAGS, _MOST_TRIED = 8, 32
_FEW_BOXES = 6  # among more, one tag for each class is enough


class Tag(NamedTuple):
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


def place_tags(boxes: Sequence[StoredBox], shape: float) -> dict[int, Tag]:
    """Returns the tags that have room, by the position of their box. `shape` is the image's width over its height."""
    width = min(_SMALLEST_FRAME[0], _SMALLEST_FRAME[1] * shape)
    height = width / shape
    outlines = [_Rectangle(box.xmin * width, box.ymin * height, box.xmax * width, box.ymax * height) for box in boxes]
    tags: dict[int, Tag] = {}
    taken: list[_Rectangle] = []
    for at, box in enumerate(boxes[:_MOST_TRIED]):
        is_repeat = len(boxes) > _FEW_BOXES and any(boxes[other].name == box.name for other in tags)
        if not box.text or is_repeat or len(tags) == _MOST_TAGS:
            continue
        tag_width = _width_of(box.text)
        for place, area in _places(outlines[at], tag_width):
            is_inside = min(area) >= 0 and area.right <= width and area.bottom <= height
            if is_inside and not any(map(area.overlap, taken)) and not any(map(area.hides, outlines)):
                tags[at] = Tag(place, tag_width)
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
