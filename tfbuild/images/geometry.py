"""The one transform from an image file to the image in its record: a turn by its EXIF orientation, then a resize.

Pixels, boxes and keypoints all follow it, so they cannot disagree.
"""

from collections.abc import Callable

from msgspec import Struct

Size = tuple[int, int]  # width and height
PointMap = Callable[[float, float], tuple[float, float]]  # in 0..1, so a resize moves no point

# Where a point of the file's own pixels lands once the image is upright, by EXIF orientation.
_TO_UPRIGHT: dict[int, PointMap] = {
    1: lambda x, y: (x, y),
    2: lambda x, y: (1 - x, y),
    3: lambda x, y: (1 - x, 1 - y),
    4: lambda x, y: (x, 1 - y),
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}
_FROM_UPRIGHT = _TO_UPRIGHT | {6: _TO_UPRIGHT[8], 8: _TO_UPRIGHT[6]}


class Transform(Struct, frozen=True, gc=False):
    stored_size: Size  # of the pixels as the file stores them
    orientation: int  # the file's EXIF orientation
    turns: bool  # whether the record's image is turned upright
    size: Size  # of the record's image

    @classmethod
    def of(cls, stored_size: Size, orientation: int, *, orient: bool, max_side: int | None) -> "Transform":
        turns = orient and orientation != 1
        width, height = stored_size[::-1] if turns and orientation >= 5 else stored_size
        if max_side is not None and (longest := max(width, height)) > max_side:
            width, height = (max(1, round(side * max_side / longest)) for side in (width, height))
        return cls(stored_size, orientation, turns, (width, height))

    @property
    def upright_size(self) -> Size:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size

    @property
    def changes_pixels(self) -> bool:
        return self.turns or self.size != self.stored_size

    def point_map(self, drawn_upright: bool) -> PointMap:
        """Moves a point into the record's image, from the upright image or else from the file's own pixels."""
        if drawn_upright:
            return _FROM_UPRIGHT[1 if self.turns else self.orientation]
        return _TO_UPRIGHT[self.orientation if self.turns else 1]
