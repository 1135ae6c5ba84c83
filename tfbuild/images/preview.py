"""A small grey copy of an image, which the decode that checks the image can give at no extra cost."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_SHORT_SIDE = 40  # a preview has at least this, if its image has


class Preview(NamedTuple):
    pixels: "NDArray[np.uint8]"  # as the file has them, before any turning
    width: int  # of the image, which may cover only a part of the last column and row
    height: int

    @property
    def scale(self) -> int:
        return scale_of(self.width, self.height)


def scale_of(width: int, height: int) -> int:
    """How many pixels of an image lie along one of its preview. libjpeg offers these scales as it decodes."""
    short = min(width, height)
    return 8 if short >= 8 * _SHORT_SIDE else 4 if short >= 4 * _SHORT_SIDE else 2 if short >= 2 * _SHORT_SIDE else 1
