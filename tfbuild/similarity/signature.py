"""The signature of an image: 260 bytes that change little when the image is resized, compressed or brightened.

The first 256 are the 16 x 16 lowest cosine coefficients of the grey picture, as signed bytes. The first row and column
of the transform are left out, since they hold horizons and gradients, which unrelated photos share. The last four say
where the picture lies between plain bars, in 255ths of the image: left, top, right and bottom.

A signature is the same on every machine. Floats hold only whole numbers below 2**53 here, so every sum is exact in any
order.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfbuild.kinds.image_check import examine_with_preview, preview_of
from tfbuild.kinds.images import ImageInfo, Preview
from tfbuild.model.settings import ImageSettings

_STEPS = 8  # positions are counted in eighths of a line, since a picture can end inside a line of its preview

_PLAIN = 4  # the most grey levels between the pixels of a bar's outer line
_RINGING = 12  # the most that compression adds to the lines nearer the picture
_FEWEST_LINES = 12  # of a picture

SIDE = 16
SIZE = SIDE * SIDE + 4

_SHORTEST_SIDE = 32  # in pixels
_FREQUENCIES = np.arange(1, SIDE + 1)
_TURN = 8192  # angles in a full turn
_UNIT = 2**14
_SINES = np.rint(np.sin(np.arange(_TURN) * (2 * np.pi / _TURN)) * _UNIT).astype(np.int64)
# A photo's coefficients shrink as their frequency rises, so each is multiplied by it, and all count about the same.
_WEIGHTS = np.rint(8 * np.sqrt(_FREQUENCIES[:, None] ** 2 + _FREQUENCIES**2)).astype(np.int64)
_FAINTEST = _UNIT**2 * 32  # the least that the largest weighted coefficient of an image that is not blank has


class Span(NamedTuple):
    """Where a picture lies along one axis of a preview."""

    first: int  # `first:last` are the lines that hold nothing of a bar
    last: int
    start: int  # in steps
    end: int


def signature_of(data: bytes) -> bytes:
    """Returns b"" for a file that cannot be compared, because it is blank, tiny or cannot be decoded."""
    return signature_from(preview_of(data))


def examine_with_signature(data: bytes, settings: ImageSettings, trusted: bool = False) -> tuple[ImageInfo, str, bytes]:
    """Adds `signature_of(data)` to what `examine` returns, from the same decode. Raises BadExample."""
    info, warning, preview = examine_with_preview(data, settings, trusted)
    return info, warning, signature_from(preview)


def signature_from(preview: Preview | None) -> bytes:
    if preview is None or min(preview.width, preview.height) < _SHORTEST_SIDE:
        return b""
    return _within(preview, *_picture_spans(preview)) or _within(preview, *_whole_spans(preview))


def _within(preview: Preview, rows: Span, columns: Span) -> bytes:
    pixels = preview.pixels[rows.first : rows.last, columns.first : columns.last]
    # `@` would start the threads of a BLAS library for a large photo, which then compete with the build's own.
    halfway = np.einsum("ur,rc->uc", _basis(rows), pixels.astype(np.float64))
    coefficients = np.einsum("uc,vc->uv", halfway, _basis(columns)).astype(np.int64) * _WEIGHTS
    sizes = np.abs(coefficients)
    largest = int(sizes.max())
    if largest < _FAINTEST:
        return b""
    # The square root keeps one strong feature, such as a watermark or a round outline, from deciding alone.
    roots = np.sqrt(sizes // (largest // 127**2)).astype(np.int8)
    height, width = (span.end for span in _whole_spans(preview))
    area = (columns.start, width), (rows.start, height), (columns.end, width), (rows.end, height)
    return bytes(np.where(coefficients < 0, -roots, roots).data) + bytes(255 * at // length for at, length in area)


@lru_cache(maxsize=512)
def _basis(span: Span) -> NDArray[np.float64]:
    """The integral of each cosine over each line. The outer lines are stretched or cut to where the picture ends."""
    length = span.end - span.start
    edges = np.arange(span.first, span.last + 1) * _STEPS - span.start
    edges[0], edges[-1] = 0, length
    angles = (_FREQUENCIES[:, None] * edges * _TURN + length) // (2 * length)
    integrals: NDArray[np.float64] = np.diff(_SINES[angles % _TURN] // _FREQUENCIES[:, None]).astype(np.float64)
    return integrals


# Finds the picture between the plain bars of a letterbox or a frame.


def _whole_spans(preview: Preview) -> tuple[Span, Span]:
    """Returns the spans of the rows and of the columns."""
    (rows, columns), steps = preview.pixels.shape, _STEPS // preview.scale
    return Span(0, rows, 0, preview.height * steps), Span(0, columns, 0, preview.width * steps)


def _picture_spans(preview: Preview) -> tuple[Span, Span]:
    pixels, (all_rows, all_columns) = preview.pixels, _whole_spans(preview)
    rows = _between_bars(pixels, all_rows)
    columns = _between_bars(pixels[rows.first : rows.last].T, all_columns)
    if columns != all_columns:
        rows = _between_bars(pixels[:, columns.first : columns.last], all_rows)
    return rows, columns


def _between_bars(lines: NDArray[np.uint8], whole: Span) -> Span:
    before, after = _bar(lines), _bar(lines[::-1])
    start, end = before, whole.last * _STEPS - after if after else whole.end
    # A dark picture hides the edge of a black bar, but a letterbox is as thick on one side as on the other.
    if before and not after and _is_plain(lines[(whole.end - before) // _STEPS + 1 :], lines[0, 0]):
        end = whole.end - before
    elif after and not before and _is_plain(lines[: (whole.end - end) // _STEPS], lines[-1, 0]):
        start = whole.end - end
    span = Span(-(-start // _STEPS), end // _STEPS if end < whole.end else whole.last, start, end)
    return span if span.last - span.first >= _FEWEST_LINES else whole


def _is_plain(lines: NDArray[np.uint8], shade: np.uint8) -> bool:
    return bool(lines.size and np.abs(lines.astype(np.int16) - shade).max() <= _RINGING)


def _bar(lines: NDArray[np.uint8]) -> int:
    """The thickness in steps of the bar that the lines start with, or 0."""
    outer = lines[0].tobytes()
    if max(outer) - min(outer) > _PLAIN:
        return 0
    contrast = np.abs(lines.astype(np.int16) - outer[0])
    plain = int((contrast.max(axis=1) > _RINGING).argmax())
    if not 0 < plain < len(lines) - 1:
        return 0
    # A bar ends in a straight edge. A clear sky, or the ground behind an object, does not.
    if np.count_nonzero(contrast[plain + 1] > _PLAIN) * 2 < len(outer):
        return 0
    mixed, inner = contrast[plain : plain + 2].sum(axis=1).tolist()
    covered: int = min(_STEPS, (2 * _STEPS * mixed + inner) // (2 * inner))
    return (plain + 1) * _STEPS - covered
