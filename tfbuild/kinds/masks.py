"""Reads a mask file of any usual kind, and makes from it the PNG of class ids that a record holds."""

import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy

from tfbuild.kinds import png
from tfbuild.kinds.conversion import opened, turned
from tfbuild.kinds.geometry import Size
from tfbuild.kinds.image_check import examine
from tfbuild.kinds.images import ImageInfo
from tfbuild.kinds.pillow import Image
from tfbuild.model.masks import IGNORED, UNCLEAR_TRANSPARENCY, MaskInfo, color_value, grey_level
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings

_SIGNATURE = b"\x89PNG\r\n\x1a\n"

Plane = Any  # a numpy array of height x width, of uint8 or uint16, with an id for each pixel

_MOST_COLORS = 4096
_EDGE_SAMPLE = 20_000  # pixels
_AS_IT_IS = ImageSettings()


def _grey_png(plane: Plane) -> bytes:
    """Pillow would try filters on each row, which doubles the time for no gain."""
    (height, width), depth = plane.shape, plane.itemsize
    rows = numpy.zeros((height, 1 + width * depth), numpy.uint8)  # each starts with its filter, and 0 is none
    rows[:, 1:] = numpy.ascontiguousarray(plane, f">u{depth}").view(numpy.uint8)
    # Ids come in long runs. This strategy finds only runs of single bytes, and is the quickest.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE if depth == 1 else zlib.Z_DEFAULT_STRATEGY)
    header = struct.pack(">IIBBBBB", width, height, 8 * depth, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + packer.compress(rows.data) + packer.flush(), b"IEND")
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def encode_plane(plane: Plane, *, size: Size, orientation: int = 1) -> bytes:
    """Returns a grey PNG of this size. A palette would not do, since TensorFlow decodes it to its colours."""
    if orientation != 1 or plane.shape[::-1] != size:
        image = turned(Image.fromarray(numpy.ascontiguousarray(plane)), orientation)
        plane = numpy.asarray(image.resize(size, Image.Resampling.NEAREST))  # any other filter would blend ids
    return _grey_png(plane)


def decode_plane(png: bytes) -> Plane:
    """Reads what `encode_plane` wrote. Raises BadExample."""
    with opened(png, "png") as image:
        return numpy.array(image, numpy.uint8 if image.mode == "L" else numpy.uint16)


def examine_mask(data: bytes) -> MaskInfo:
    """Decodes the file, and counts its values. Raises BadExample."""
    file = _describe(data)
    if file.kind == "png":
        png.check_chunks(data)
    image, is_lossy = _load(data, file), _is_lossy(file)
    info = MaskInfo(image.size, "grey", {}, is_lossy=is_lossy, has_orientation=file.orientation != 1)
    if image.mode == "RGB":
        info.kind, info.pixels = "color", {color_value(*color): count for color, count in _colors(image).items()}
        return info
    counts = image.histogram() if image.mode in ("L", "P") else numpy.bincount(_plane(image).ravel()).tolist()
    info.pixels = {value: count for value, count in enumerate(counts) if count}
    if image.mode == "P":
        info.kind, info.palette, info.opacity = "palette", _palette(image, info.pixels), _opacity(image, info.pixels)
        if len(info.pixels) > 2 and None not in map(grey_level, info.palette.values()):
            info.has_soft_edges = _has_soft_edges(grey := image.convert("L"), grey.histogram())
    elif len(info.pixels) > 2:
        info.has_soft_edges = _has_soft_edges(image, counts)
    return info


def _has_soft_edges(image: Image.Image, counts: list[int]) -> bool:
    """Whether a mask is black and white, but for greys that blurring, resizing or compression left at the edges."""
    present, total = numpy.flatnonzero(counts), sum(counts)
    step = 1 if present[-1] <= 255 else 257  # 16 bits are judged like 8
    levels, greys = present // step, numpy.pad(counts, (0, max(0, 256 * step - len(counts))))
    dark, light = greys[: 16 * step], greys[240 * step :]
    is_mostly_grey = dark.sum() + light.sum() < total / 7
    # Compression shifts black and white a little, so the commonest value near each is no grey either.
    greys[[present[0], present[-1], dark.argmax(), 240 * step + light.argmax()]] = 0
    are_ids = (levels[-1] < 128 and len(levels) < 16) or (levels[-2] < 64 and greys.sum() > total / 20)
    if is_mostly_grey or are_ids:
        return False
    is_only_noise = levels[-2] >= 240 and not greys[16 * step : 240 * step].any()
    return bool(is_only_noise) or _lie_on_slopes(_plane(image), greys, step)


def _lie_on_slopes(plane: Plane, counts: Any, step: int) -> bool:
    """Whether the counted values lie between darker and lighter pixels. A class would have areas of one value."""
    stride = int(counts.sum()) // _EDGE_SAMPLE + 1
    rows, columns = (counts > 0)[plane[::stride]].nonzero()
    rows = [(rows * stride + down).clip(0, plane.shape[0] - 1) for down in (0, -1, 1)]
    columns = [(columns + across).clip(0, plane.shape[1] - 1) for across in (0, -1, 1)]
    around = numpy.array([plane[row, column] for row in rows for column in columns])
    values = around[0]
    flat = values[(around.min(axis=0) == values) | (around.max(axis=0) == values)]
    largest_area = numpy.bincount(flat // step, minlength=256)[16:240].max()
    return bool(len(flat) < 0.7 * len(values) and largest_area <= max(8, len(values) / 10))


def _opacity(image: Image.Image, positions: Iterable[int]) -> dict[int, int]:
    clear = image.info.get("transparency", b"")
    alphas = {clear: 0} if isinstance(clear, int) else dict(enumerate(clear))
    return {at: alphas[at] for at in positions if alphas.get(at, 255) != 255}


def _palette(image: Image.Image, positions: Iterable[int]) -> dict[int, int]:
    levels = [*(image.getpalette() or ()), *bytes(768)]
    colors = [color_value(*levels[at : at + 3]) for at in range(0, 768, 3)]
    if colors[IGNORED] == color_value(0, 0, 0) and colors.index(colors[IGNORED]) < IGNORED:
        colors[IGNORED] = IGNORED  # this black only fills up the palette, and is not the class that is black
    return {at: colors[at] for at in positions}


def _describe(data: bytes) -> ImageInfo:
    return examine(data, _AS_IT_IS, trusted=True)[0]


def _is_lossy(file: ImageInfo) -> bool:
    return file.kind == "jpeg" or file.lossy


def _load(data: bytes, file: ImageInfo) -> Image.Image:
    """Returns the mask upright, and in one channel unless it has colours."""
    with opened(data, file.kind) as original:
        if getattr(original, "n_frames", 1) > 1:
            raise BadExample("has several frames. Save one plane of classes", Reason.UNSUPPORTED_IMAGE)
        # Pillow would keep only the upper byte of each value, which is 0 for every small id.
        if len(original.getbands()) > 1 and any(";16" in str(tile[3]) for tile in getattr(original, "tile", ())):
            raise BadExample(
                "has several channels of 16 bits. Save it with one, or with 8 bits", Reason.UNSUPPORTED_IMAGE
            )
        original.load()
        image = turned(original, file.orientation)
    if image.mode.endswith("A") and image.getchannel("A").getextrema() != (255, 255):
        _check_transparency(image)
    if image.mode == "1":
        return image.convert("L").point(lambda value: value // 255)
    if image.mode in ("L", "P", "F") or image.mode.startswith("I"):
        return image
    image = image if image.mode == "RGB" else image.convert("RGB")
    colors = image.getcolors(256)
    is_grey = colors is not None and all(grey_level(color_value(*color)) is not None for _, color in colors)  # type: ignore[misc]
    return image.convert("L") if is_grey or _is_lossy(file) else image


def _check_transparency(image: Image.Image) -> None:
    """Only the colours are read, so they must tell the pixels apart just as well, with black where there is nothing."""
    colors = _colors(image.convert("RGBA"))
    if len({color[:3] for color in colors}) < len(colors) or any(any(color) for color in colors if not color[3]):
        raise BadExample(UNCLEAR_TRANSPARENCY, Reason.UNSUPPORTED_IMAGE)


def _colors(image: Image.Image) -> dict[Any, int]:
    """Returns how many pixels have each tuple of levels."""
    if (colors := image.getcolors(_MOST_COLORS)) is None:
        raise BadExample(
            f"has over {_MOST_COLORS:,} colours, as a photo has. Save one flat colour for each class, as PNG",
            Reason.UNKNOWN_CLASS,
        )
    return dict(sorted((color, count) for count, color in colors))


def _plane(image: Image.Image) -> Plane:
    values = numpy.asarray(image)
    if image.mode in ("I", "F") and not (values.min() >= 0 and values.max() < 2**16 and not (values % 1).any()):
        raise BadExample("has values that are not whole numbers from 0 to 65535. Correct them", Reason.UNKNOWN_CLASS)
    return values if values.dtype == numpy.uint8 else values.astype(numpy.uint16)


def store_mask(data: bytes, ids: Mapping[int, int], *, is_deep: bool, size: Size | None, orientation: int) -> bytes:
    """Returns the mask with its values replaced by their `ids`, in 16 bits if `is_deep`. `size` may keep its own."""
    file = _describe(data)
    size = size or (file.width, file.height)
    is_same = orientation == file.orientation == 1 and (file.width, file.height) == size
    if is_same and png.is_plain_grey(data, 16 if is_deep else 8) and all(value == id for value, id in ids.items()):
        return data
    image, kind = _load(data, file), numpy.uint16 if is_deep else numpy.uint8
    if image.mode == "RGB":
        red, green, blue = (numpy.asarray(channel).astype(numpy.uint32) for channel in image.split())
        colors = sorted(ids)
        positions = numpy.searchsorted(colors, color_value(red, green, blue))  # type: ignore[arg-type]
        plane = numpy.array([ids[color] for color in colors], kind)[positions]
    else:
        table = numpy.full(2**16, IGNORED, kind)
        table[list(ids)] = list(ids.values())
        plane = table[_plane(image)]
    return encode_plane(plane, size=size, orientation=orientation)


def ignored_mask(size: Size, *, is_deep: bool) -> bytes:
    """Returns the mask of an image without labels."""
    return encode_plane(numpy.full(size[::-1], IGNORED, numpy.uint16 if is_deep else numpy.uint8), size=size)
