"""Reads the array in a `.npy` file, a TIFF or another image, without changing a value."""

import io
import logging
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from tfbuild.kinds.images import what_it_is
from tfbuild.model.names import sniff
from tfbuild.model.problems import BadExample, Reason
from tfbuild.text import human_size

MAX_BYTES = 512 * 2**20  # of one array's values

_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
_ORIENTATION = 274

# What tifffile logs names no file, and is either harmless or found here too.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    dtype: Any
    load: Callable[[], Any]
    rows: int = 0  # the axis that runs down the picture. The next one runs across it
    orientation: int = 1


def is_npy(data: bytes) -> bool:
    return data.startswith(numpy.lib.format.MAGIC_PREFIX)


def open_array(data: bytes) -> Stored:
    """Raises BadExample."""
    kind = "npy" if is_npy(data) else sniff(data)
    if kind is None:
        found = f"is {what_it_is(data) if data else 'empty'}, not an array"
        raise BadExample(f"{found}. Save each array as .npy, TIFF or PNG", Reason.UNSUPPORTED_FILE)

    def guarded(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except (BadExample, MemoryError):
            raise
        except Exception as error:  # the decoders raise many kinds
            text = f"is a damaged {kind.upper()} ({error!s:.200}). Download or export it again"
            raise BadExample(text, Reason.DAMAGED_FILE) from None

    stored: Stored = guarded(
        lambda: _npy(data) if kind == "npy" else _tiff(data) if kind == "tiff" else _image(data, kind)
    )
    _check_type(stored.dtype)
    if (size := math.prod(stored.shape) * stored.dtype.itemsize) > MAX_BYTES:
        text = f"holds {human_size(size)} of values, over the limit of 512 MiB for an array. Tile or shrink it"
        raise BadExample(text, Reason.TOO_LARGE)
    return stored._replace(load=lambda: guarded(lambda: stored.load().reshape(stored.shape)))


def _check_type(dtype: Any) -> None:
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        what = (
            "Python objects, which only pickle could load" if dtype.hasobject else f"values of the type {dtype!s:.60}"
        )
        raise BadExample(f"holds {what}. Save it as an array of plain numbers", Reason.UNSUPPORTED_FILE)


def _npy(data: bytes) -> Stored:
    file, npy = io.BytesIO(data), numpy.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check_type(dtype)
    if (found := len(data) - file.tell()) != (promised := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"it has {found:,} bytes of values, and its header promises {promised:,}")
    return Stored(shape, dtype, lambda: numpy.load(io.BytesIO(data), allow_pickle=False))


def _tiff(data: bytes) -> Stored:
    """Pages that were written one by one are stacked. Previews and smaller copies are left out."""
    import tifffile

    file: Any = tifffile.TiffFile(io.BytesIO(data))
    all_series = [each for each in file.series if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
    # tifffile leaves out the pages that a cut file has lost, and fills its missing tiles with zeros.
    (following,) = struct.unpack_from(file.tiff.offsetformat, data, file.pages.next_page_offset)
    for page in (page for series in all_series for page in series.pages):
        if page is None:
            raise ValueError("some of its pages are in other files")
        if following or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            raise ValueError("it is cut short")
    if len({(each.shape, each.dtype) for each in all_series}) != 1:
        text = "has pages of different sizes or types, or only previews. Save each page in a file of its own"
        raise BadExample(text, Reason.UNSUPPORTED_FILE)
    first, stack = all_series[0], (len(all_series),) if len(all_series) > 1 else ()
    turn = first.keyframe.tags.valueof(_ORIENTATION, 1)

    def load() -> Any:
        arrays = [each.asarray(maxworkers=1) for each in all_series]
        return numpy.stack(arrays) if stack else arrays[0]

    rows = len(stack) + max(0, first.axes.find("YX"))
    return Stored((*stack, *first.shape), first.dtype, load, rows, int(turn) if turn in range(1, 9) else 1)


def _image(data: bytes, kind: str) -> Stored:
    from tfbuild.kinds import conversion, png
    from tfbuild.kinds.pillow import Image

    info = conversion.describe(data, kind)
    if kind == "png":
        png.check_chunks(data)
    if kind == "png" and data[24] == 16:
        channels = _PNG_CHANNELS[data[25]]
        shape = (info.height, info.width, channels)[: 3 if channels > 1 else 2]
        return Stored(shape, numpy.dtype("uint16"), lambda: _deep_png(data, channels), 0, info.orientation)
    with conversion.opened(data, kind) as image:
        mode = ("RGBA" if image.has_transparency_data else "RGB") if image.mode in ("P", "PA") else image.mode
        pixel = numpy.asarray(Image.new(mode, (1, 1)))
    if info.excess and not (info.excess.endswith("bands") or pixel.itemsize > 1):
        text = f"has {info.excess}, which cannot be read from a {kind.upper()}. Save it as TIFF or .npy"
        raise BadExample(text, Reason.UNSUPPORTED_FILE)

    def load() -> Any:
        with conversion.opened(data, kind) as image:
            return numpy.asarray(image.convert(mode))

    return Stored((info.height, info.width, *pixel.shape[2:]), pixel.dtype, load, 0, info.orientation)


def _deep_png(data: bytes, channels: int) -> Any:
    """Pillow keeps only 8 bits of a colour PNG. libpng turns a transparent colour into one more channel."""
    import imagecodecs

    return numpy.atleast_3d(imagecodecs.png_decode(data))[..., :channels]


def raw_bytes(array: Any) -> bytes:
    """Returns the values row by row, in little-endian order. Pillow gives 255 as the byte of True."""
    values = array.view("uint8") != 0 if array.dtype.kind == "b" else array
    return bytes(values.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())


# Arrays that a source gives in place of a file


def as_array(value: Any) -> Any:
    """Takes `.npy` bytes, or lists of numbers. Raises BadExample."""
    if isinstance(value, bytes):
        return open_array(value).load()
    try:
        if (array := numpy.array(value)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    raise BadExample(f"is {value!r:.60}. Give a path, the bytes of a file, or an array of numbers")


def as_npy(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    numpy.save(file := io.BytesIO(), as_array(value))
    return file.getvalue()


def as_png(value: Any, level: int = 6) -> bytes:
    """Takes pixels as an array, a list or `.npy`. `level` is zlib's."""
    from tfbuild.kinds.pillow import Image

    pixels = as_array(value)
    if pixels.dtype != "uint8" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        text = f"is a {pixels.dtype.name} array of the shape {pixels.shape}. Give uint8 grey or RGB"
        raise BadExample(text, Reason.UNSUPPORTED_IMAGE, 'set [images] format = "array"')
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(
        file := io.BytesIO(), "PNG", compress_level=level
    )
    return file.getvalue()
