"""Says what an image's bytes really are, whether they are good, and what will be stored for them."""

import re

from msgspec import Struct

from tfbuild.config.settings import ImageSettings
from tfbuild.errors import BadExample
from tfbuild.images import jpeg

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 500_000_000
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_PROBLEM = "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
SNIFF_BYTES = 32

_TENSORFLOW_MAX_VALUES = 2**29
_MAX_SIDE = {"jpeg": 65_500, "png": 1_000_000}
_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<bmp>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<ppm>P[1-6]\s+[\d#])"
    rb"|(?P<avif>....ftyp(?:.{4}){0,5}avi[fs])|(?P<heic>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)",
    re.DOTALL,
)
_IMPOSTORS = (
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


class Target(Struct, frozen=True, gc=False):
    """An image as its record has it."""

    kind: str
    width: int
    height: int
    turned: bool
    converted: bool


def sniff(data: bytes) -> str | None:
    """The image format that the first bytes announce."""
    match = _MAGIC.match(data)
    return match and match.lastgroup


def what_it_is(data: bytes) -> str:
    """Words for bytes that are not what they should be."""
    head = data[:512]
    return next((name for pattern, name in _IMPOSTORS if re.match(pattern, head)), "of an unknown format")


def examine(data: bytes, settings: ImageSettings, trusted: bool = False) -> tuple[ImageInfo, str]:
    """What the image is, and a warning or nothing. Raises BadExample. `trusted` bytes have passed before."""

    def must_decode(picture: ImageInfo) -> bool:
        return (_checked_target(picture, settings).converted or settings.check == "decode") and not trusted

    kind = sniff(data)
    if kind == "jpeg":
        header = jpeg.read_header(data)
        picture = ImageInfo(kind, header.width, header.height, header.orientation, header.components)
        return picture, jpeg.check_pixels(data, header) if must_decode(picture) else ""
    if kind is None:
        if data.startswith(LFS_POINTER):
            raise BadExample(LFS_PROBLEM)
        found = what_it_is(data) if data else "empty"
        raise BadExample(f"is {found}, not an image. Download or export it again, or remove it")
    from tfbuild.images import conversion

    picture = conversion.describe(data, kind)
    if must_decode(picture):
        conversion.check(data, kind)
    return picture, ""


def target_of(picture: ImageInfo, settings: ImageSettings) -> Target:
    turned = bool(settings.orient) and picture.orientation != 1
    width, height = upright_size(picture) if turned else (picture.width, picture.height)
    longest = max(width, height)
    if shrunk := settings.max_side is not None and longest > settings.max_side:
        assert settings.max_side
        width, height = (max(1, round(side * settings.max_side / longest)) for side in (width, height))
    kind = "jpeg" if settings.format == "jpeg" or picture.kind == "jpeg" or picture.lossy else "png"
    return Target(kind, width, height, turned, turned or shrunk or kind != picture.kind or picture.channels == 4)


def upright_size(picture: ImageInfo) -> tuple[int, int]:
    return (picture.height, picture.width) if picture.orientation >= 5 else (picture.width, picture.height)


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadExample(f"is {width} x {height} pixels, over the limit of 500 megapixels. Shrink or tile it")


def _checked_target(picture: ImageInfo, settings: ImageSettings) -> Target:
    check_pixel_count(picture.width, picture.height)
    target = target_of(picture, settings)
    values = target.width * target.height * (3 if target.kind == "jpeg" else 1)
    if values >= _TENSORFLOW_MAX_VALUES or max(target.width, target.height) > _MAX_SIDE[target.kind]:
        size = f"{target.width} x {target.height} pixels"
        raise BadExample(f"is {size}, too large for TensorFlow to decode. Set [images] max_side")
    return target
