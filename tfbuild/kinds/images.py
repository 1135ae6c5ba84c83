"""What is known of an image, the limits that it must keep, and what will be stored for it. Nothing here decodes."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.kinds.geometry import Transform
from tfbuild.model.problems import OWN_REMEDY, BadExample, Reason
from tfbuild.model.settings import ImageSettings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


MAX_PIXELS = 500_000_000
KEEP_AS_ARRAY = f'Set [images] format = "array" to keep all of it, or {OWN_REMEDY}'

_TENSORFLOW_MAX_VALUES = 2**29
_SHORT_SIDE = 40  # a preview has at least this, if its image has
_MAX_SIDE = {"jpeg": 65_500, "png": 1_000_000}
_NOT_IMAGES = (
    (rb"\s*(<\?xml[^>]*>\s*)?<svg", "an SVG drawing"),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|!--|script|title)", "an HTML page"),
    (rb"\s*<\?xml", "an XML document"),
    (rb"%PDF", "a PDF document"),
    (rb"PK\x03\x04", "a ZIP archive"),
    (rb"\0\x05\x16\x07", "macOS metadata"),
    (rb"(?s:....)ftyp", "a video"),
    (rb"\0+\Z", "nothing but zeros"),
    (rb"[\t\n\r -~]+\Z", "text"),
)


class ImageInfo(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """An image as its file has it, before any turning."""

    kind: str
    width: int
    height: int
    orientation: int = 1
    channels: int = 3  # of a JPEG; 4 is CMYK
    lossy: bool = False
    excess: str = ""  # what it has beyond one picture of 8 bits, such as "4 bands"


class Target(Struct, frozen=True, gc=False):
    """An image as its record has it."""

    kind: str
    transform: Transform
    converted: bool  # whether it is encoded anew


class Preview(NamedTuple):
    """A small grey copy of an image, which the decode that checks the image can give at no extra cost."""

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


def what_it_is(data: bytes) -> str:
    """Describes bytes that are no image, for a message."""
    head = data[:512]
    return next((name for pattern, name in _NOT_IMAGES if re.match(pattern, head)), "of an unknown format")


@lru_cache(maxsize=4096)
def target_of(image: ImageInfo, settings: ImageSettings) -> Target:
    size = image.width, image.height
    transform = Transform.of(size, image.orientation, orient=bool(settings.orient), max_side=settings.max_side)
    kind = "jpeg" if settings.format == "jpeg" or image.kind == "jpeg" or image.lossy else "png"
    return Target(kind, transform, transform.changes_pixels or kind != image.kind or image.channels == 4)


def check_excess(image: ImageInfo, written: ImageSettings) -> None:
    """Raises BadExample if pixels would be lost unasked. A layout's default format does not ask for that."""
    if image.excess and not (written.flatten or written.format == "jpeg"):
        raise BadExample(
            f"has {image.excess}, and a record gives back only one picture of 8-bit grey or RGB. Export it as such",
            Reason.UNSUPPORTED_IMAGE,
            f"{KEEP_AS_ARRAY}, or set [images] flatten = true to accept the loss",
        )


def too_large_for_memory(name: str) -> TfbuildError:
    """This stops the build, since the file is not bad, and another machine must come to the same records."""
    return TfbuildError(f"{name} is too large for this machine's memory. Tile it, or use fewer --threads.")


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadExample(
            f"is {width} x {height} pixels, over the limit of 500 megapixels. Shrink or tile it", Reason.TOO_LARGE
        )


@lru_cache(maxsize=4096)
def must_decode(info: ImageInfo, settings: ImageSettings) -> bool:
    """Raises BadExample if the image is too large."""
    check_pixel_count(info.width, info.height)
    target = target_of(info, settings)
    width, height = target.transform.size
    values = width * height * (3 if target.kind == "jpeg" else 1)
    if values >= _TENSORFLOW_MAX_VALUES or max(width, height) > _MAX_SIDE[target.kind]:
        text = f"is {width} x {height} pixels, too large for TensorFlow to decode. Shrink it"
        raise BadExample(text, Reason.TOO_LARGE, "set [images] max_side")
    return target.converted or settings.check == "decode"
