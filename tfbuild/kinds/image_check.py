"""Says what the bytes of an image really are, and whether they are good.

Pillow is imported only for what is not an ordinary JPEG.
"""

import contextlib

from tfbuild.kinds.images import (
    ImageInfo,
    Preview,
    check_pixel_count,
    must_decode,
    what_it_is,
)
from tfbuild.kinds.jpeg import check_pixels, read_header, whole_preview
from tfbuild.model.names import LFS_POINTER, LFS_PROBLEM, sniff
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings


def examine(data: bytes, settings: ImageSettings, trusted: bool = False) -> tuple[ImageInfo, str]:
    """Returns what the image is, and a warning or nothing. Raises BadExample.

    `trusted` bytes have passed before, so only their header is read.
    """
    kind = sniff(data)
    if kind == "jpeg":
        header = read_header(data)
        excess = "several views, as a stereo photo has" if header.has_views else ""
        info = ImageInfo(kind, header.width, header.height, header.orientation, header.components, excess=excess)
        return info, check_pixels(data, header, _load_with_pillow) if must_decode(
            info, settings
        ) and not trusted else ""
    if kind is None:
        if data.startswith(LFS_POINTER):
            raise BadExample(LFS_PROBLEM, Reason.LFS_POINTER)
        found = what_it_is(data) if data else "empty"
        raise BadExample(f"is {found}, not an image. Download or export it again, or remove it", Reason.NOT_AN_IMAGE)
    from tfbuild.kinds import conversion

    info = conversion.describe(data, kind)
    if must_decode(info, settings) and not trusted:
        conversion.check(data, kind)
    return info, ""


def _load_with_pillow(jpeg: bytes) -> None:
    from tfbuild.kinds import conversion

    conversion.load(jpeg)


def examine_with_preview(
    data: bytes, settings: ImageSettings, trusted: bool = False
) -> tuple[ImageInfo, str, Preview | None]:
    """Adds `preview_of(data)` to what `examine` returns. A good image is decoded only once for both."""
    info, _ = examine(data, settings, trusted=True)
    if info.kind == "jpeg":
        if preview := whole_preview(data, read_header(data)):
            return info, "", preview
    elif preview := preview_of(data):
        if info.kind == "png" and must_decode(info, settings) and not trusted:
            from tfbuild.kinds import png

            png.check_chunks(data)
        return info, "", preview
    return *examine(data, settings, trusted), preview_of(data)


def preview_of(data: bytes) -> Preview | None:
    """Returns None for bytes that cannot be decoded."""
    with contextlib.suppress(BadExample):
        kind = sniff(data)
        if kind == "jpeg":
            header = read_header(data)
            check_pixel_count(header.width, header.height)
            if preview := whole_preview(data, header):
                return preview
        if kind:
            from tfbuild.kinds import conversion

            return conversion.preview(data, kind)
    return None
