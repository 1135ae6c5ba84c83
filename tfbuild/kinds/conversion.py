"""Everything that needs Pillow: formats other than JPEG, and conversion."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy
import simplejpeg

from tfbuild.kinds import jpeg, pillow, png
from tfbuild.kinds.images import KEEP_AS_ARRAY, ImageInfo, Preview, Target, check_pixel_count, scale_of
from tfbuild.kinds.pillow import Image, JpegImagePlugin, TiffImagePlugin
from tfbuild.model.names import SNIFF_BYTES, sniff
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings

VERSION = pillow.VERSION

_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SUBFILE, _OLD_SUBFILE, _BITS, _PHOTOMETRIC, _SAMPLES, _SUB_IMAGES, _SAMPLE_FORMAT = 254, 255, 258, 262, 277, 330, 339
_COLOR_BANDS = {2: 3, 5: 4, 6: 3, 8: 3}  # by a TIFF's photometric interpretation: RGB, CMYK, YCbCr and Lab
_MOST_PREVIEWS = 64  # the directories of a damaged TIFF may form a ring
_PNM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d+)){3}")
_CODESTREAM = b"\xff\x4f\xff\x51"


@contextmanager
def opened(data: bytes, kind: str) -> Iterator[Image.Image]:
    """Opens an image with Pillow, and turns whatever goes wrong into BadExample."""
    try:
        if kind == "heic":
            _register_heic()
        with Image.open(io.BytesIO(data), formats=[kind.upper()]) as image:
            check_pixel_count(*image.size)
            yield image
    except (BadExample, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadExample("is over the limit of 500 megapixels. Shrink or tile it", Reason.TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise _unreadable(data, kind, error) from None


def _unreadable(data: bytes, kind: str, error: Exception) -> BadExample:
    is_in_header, excess = isinstance(error, pillow.UnidentifiedImageError), ""
    with suppress(Exception):  # the header may be damaged in any way
        excess = _excess_of(data, kind, None) if is_in_header else ""
    if excess:
        text = f"has {excess}, in a form that cannot be read. Export it as 8-bit grey or RGB"
        return BadExample(text, Reason.UNSUPPORTED_IMAGE, KEEP_AS_ARRAY if kind == "tiff" else "")
    cause = "its header cannot be read" if is_in_header else error
    return BadExample(f"is a damaged {kind.upper()} ({cause}). Download or export it again", Reason.DAMAGED_IMAGE)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Applies an EXIF orientation."""
    return image if orientation == 1 else image.transpose(_TURNS[orientation])


def _register_heic() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise BadExample(
            "is a HEIC photo. Install pillow-heif, and it will be converted", Reason.UNSUPPORTED_IMAGE
        ) from None
    # `register_heif_opener` would change which files the host program's Pillow opens.
    if "HEIC" not in Image.OPEN:
        Image.register_open("HEIC", pillow_heif.HeifImageFile)


def describe(data: bytes, kind: str) -> ImageInfo:
    if kind == "png" and data.rfind(b"IEND") == -1:
        raise BadExample("is a PNG that is cut short. Download or export it again", Reason.DAMAGED_IMAGE)
    with opened(data, kind) as image:
        # Pillow turns a TIFF as it loads, and would decode a whole PNG in search of EXIF.
        has_exif = kind != "tiff" and (kind != "png" or b"eXIf" in data)
        orientation = image.getexif().get(_ORIENTATION) if has_exif else None
        lossy = kind in ("avif", "heic") or (kind == "webp" and b"VP8 " in _chunk_names(data))
        orientation = orientation if orientation in _TURNS else 1
        return ImageInfo(kind, *image.size, orientation, lossy=lossy, excess=_excess_of(data, kind, image))


def _chunk_names(webp: bytes) -> Iterator[bytes]:
    at = 12
    while at + 8 <= len(webp):
        name, size = struct.unpack_from("<4sI", webp, at)
        yield name
        at += 8 + (16 if name == b"ANMF" else size + size % 2)  # an animation's frames hold chunks of their own


def check(data: bytes, kind: str) -> None:
    if kind == "png":
        png.check_chunks(data)
    with opened(data, kind) as image:
        image.load()
        if image.mode in ("I", "F"):
            _eight_bits(image)


def preview(data: bytes, kind: str) -> Preview:
    """Decodes the first frame, with transparency on white."""
    with opened(_for_pillow(data) if kind == "jpeg" else data, kind) as original:
        grey = _opaque(original).convert("L")
        return Preview(numpy.asarray(grey.reduce(scale_of(*grey.size))), *grey.size)


def load(data: bytes) -> None:
    with opened(data, "jpeg") as image:
        image.draft(None, (1, 1))
        image.load()


def convert(data: bytes, info: ImageInfo, target: Target, settings: ImageSettings) -> bytes:
    """Encodes the first frame as the target says, without metadata."""
    if info.kind == "jpeg":
        data = _for_pillow(data)
    with opened(data, info.kind) as original:
        image = _opaque(original)
        if target.transform.turns:
            image = turned(image, info.orientation)
        resized = image.size != target.transform.size
        if resized:
            image = image.resize(target.transform.size, Image.Resampling.LANCZOS)
        options: dict[str, Any] = {}
        if isinstance(original, JpegImagePlugin.JpegImageFile) and info.channels != 4 and not resized:
            options = {"qtables": original.quantization, "subsampling": JpegImagePlugin.get_sampling(original)}
        elif target.kind == "jpeg":
            quality = settings.quality or 100
            options = {"quality": quality, "subsampling": "4:4:4" if quality >= 90 else "4:2:0"}
            image = image if info.kind == "jpeg" else image.convert("RGB")
        image.info = {}
        output = io.BytesIO()
        image.save(output, target.kind.upper(), **options)
        return output.getvalue()


def _for_pillow(data: bytes) -> bytes:
    """Drops metadata that may be damaged, but for the segments that say what the colours mean."""
    header = jpeg.read_header(data)
    colour = (
        data[start:end]
        for _, start, end in header.segments
        if end - start >= 16 and data.startswith((b"JFIF\0", b"Adobe"), start + 4)
    )
    return b"".join((b"\xff\xd8", *colour, jpeg.without_metadata(data, header)[2:]))


def _opaque(image: Image.Image) -> Image.Image:
    """8-bit grey or RGB, with transparency on white."""
    image.load()
    if image.mode.startswith(("I", "F")):
        return _eight_bits(image)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey, which Pillow's `convert` would clip to white."""
    values = numpy.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise BadExample(
            f"has pixel values outside 0..{white}, so their scale is unknown. Export it with 8 bits",
            Reason.UNSUPPORTED_IMAGE,
            KEEP_AS_ARRAY,
        )
    scaled = numpy.rint(values * numpy.float32(255 / white)).astype(numpy.uint8)
    if isinstance(clear := image.info.get("transparency"), int):
        scaled[values == clear] = 255
    return Image.fromarray(scaled)


def decode_rgb(data: memoryview) -> Any:
    """Returns the uint8 pixels that TensorFlow's `decode_image` gives with three channels. Raises BadExample."""
    kind = sniff(bytes(data[:SNIFF_BYTES])) or "jpeg"
    if kind == "jpeg":
        with suppress(ValueError, KeyError):  # Pillow reads a few more, such as odd subsamplings
            # The fast transform is TensorFlow's default too.
            return simplejpeg.decode_jpeg(data, "RGB", fastdct=True, strict=False)

    with opened(bytes(data), kind) as image:
        if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey, where TensorFlow keeps the upper 8
            return numpy.repeat((numpy.asarray(image) >> 8).astype(numpy.uint8)[..., None], 3, axis=2)
        return numpy.array(image.convert("RGB"))


# Finds what a file holds beyond one picture of 8-bit grey or colour, which is all that a record gives back.
#
# Pillow narrows most formats as it opens them, so the depth and the bands come from each format's own header.


def _excess_of(data: bytes, kind: str, image: Image.Image | None) -> str:
    """Returns words such as "4 bands", or "" for an ordinary file. `image` is None if Pillow cannot open it."""
    bits, bands, colors = 8, 0, 0
    has_pages = kind != "tiff" and getattr(image, "is_animated", False)
    if kind == "tiff":
        first, *others = islice(_directories(data), _MOST_PREVIEWS)
        if 2 in first.get(_SAMPLE_FORMAT, ()):
            return "signed values"
        bits, bands = max(first.get(_BITS, (1,))), first.get(_SAMPLES, 1)
        colors = _COLOR_BANDS.get(first.get(_PHOTOMETRIC, 1), 1)
        # A camera's raw file starts with a preview, and has the picture below it.
        has_pages = any(map(_is_page, others)) or (_SUB_IMAGES in first and not _is_page(first))
    elif kind == "jpeg2000":
        at = data.index(_CODESTREAM) + 40
        (bands,) = struct.unpack_from(">H", data, at)
        bits = max(each % 128 + 1 for each in data[at + 2 : at + 2 + 3 * bands : 3])
        colors = 4 if image and image.mode == "CMYK" else 3 if bands >= 3 else 1
    elif image:
        bits = _bits(data, kind, image)
    # These two formats hold scientific images, whose programs label any further band as alpha.
    if bands > colors and not (bands == colors + 1 and image and _is_opaque(image)):
        return f"{bands} bands"
    if bits > 8:
        return f"{bits} bits in each channel"
    return f"several {'pages' if kind == 'tiff' else 'frames'}" if has_pages else ""


def _bits(data: bytes, kind: str, image: Image.Image) -> int:
    if kind == "png":
        return data[24]
    if kind == "ppm":
        return int(match[1]).bit_length() if (match := _PNM_MAXIMUM.match(data)) else 8
    if kind == "avif":
        flags = data[data.index(b"av1C") + 6]
        return 12 if flags & 0x20 else 10 if flags & 0x40 else 8
    return int(image.info.get("bit_depth", 8)) if kind == "heic" else 8


def _is_opaque(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA", "PA") and image.getchannel("A").getextrema() == (255, 255)


def _directories(tiff: bytes) -> Iterator[dict[int, Any]]:
    directory, file = TiffImagePlugin.ImageFileDirectory_v2(tiff[: 16 if tiff[2] == 43 else 8]), io.BytesIO(tiff)
    wanted = (_SUBFILE, _OLD_SUBFILE, _BITS, _PHOTOMETRIC, _SAMPLES, _SUB_IMAGES, _SAMPLE_FORMAT)
    while 0 < directory.next < len(tiff):
        file.seek(directory.next)
        directory.load(file)
        yield {tag: directory[tag] for tag in wanted if tag in directory}


def _is_page(tags: dict[int, Any]) -> bool:
    """Whether a TIFF's directory has a picture of its own, and no smaller copy or transparency mask of another."""
    return _PHOTOMETRIC in tags and not tags.get(_SUBFILE, 0) & 0b101 and tags.get(_OLD_SUBFILE) != 2
