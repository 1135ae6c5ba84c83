"""The lowest cosine coefficients of a grey picture, which change little when it is resized, compressed or brightened.

The first row and column of the transform are left out, since they hold horizons and gradients, which unrelated photos
share. The results are the same on every machine: floats hold only whole numbers below 2**53 here, so every sum is exact
in any order.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfbuild.kinds.images import Preview

_STEPS = 8  # positions are counted in eighths of a line, since a picture can end inside a line of its preview

_PLAIN = 4  # the most grey levels between the pixels of a bar's outer line
_RINGING = 12  # the most that compression adds to the lines nearer the picture
_FEWEST_LINES = 12  # of a picture

_SHORTEST_SIDE = 32  # in pixels
_ONE_THREAD = 2**18  # with more products, `@` starts the threads of a BLAS library, which compete with the build's
_FEWEST_STACKED = 4
_TURN = 8192  # angles in a full turn
_UNIT = 2**14
_SINES = np.rint(np.sin(np.arange(_TURN) * (2 * np.pi / _TURN)) * _UNIT).astype(np.int64)
_FAINTEST = _UNIT**2 * 32  # the least that the largest weighted coefficient of an image that is not blank has


class Span(NamedTuple):
    """Where a picture lies along one axis of a preview."""

    first: int  # `first:last` are the lines that hold nothing of a bar
    last: int
    start: int  # in steps
    end: int


class Transform(NamedTuple):
    coefficients: NDArray[np.int64]  # times their `weights`
    rows: Span
    columns: Span


def transform(preview: Preview | None, side: int, margin: int = 0) -> Transform | None:
    """Leaves out plain bars, and then `margin` percent at each edge. Returns None for a blank or tiny picture."""
    if preview is None or min(preview.width, preview.height) < _SHORTEST_SIDE:
        return None
    for spans in (_picture_spans, whole_spans):
        rows, columns = spans(preview)
        coefficients = _coefficients(preview.pixels, rows, columns, side, margin)
        if np.abs(coefficients).max() >= _FAINTEST:
            return Transform(coefficients, rows, columns)
    return None


def transforms(previews: Sequence[Preview | None], side: int, margin: int) -> list[Transform | None]:
    """Gives the `transform` of each. A call into numpy costs more than a preview, so those of one size are stacked."""
    stacks, found = defaultdict[tuple[int, ...], dict[int, Preview]](dict), {}
    for at, each in enumerate(previews):
        if each and min(each.width, each.height) >= _SHORTEST_SIDE and each.pixels.size * side < _ONE_THREAD:
            stacks[(each.width, each.height, *each.pixels.shape)][at] = each
    for stack in (each for each in stacks.values() if len(each) >= _FEWEST_STACKED):
        pixels, spans = np.array([each.pixels for each in stack.values()]), whole_spans(stack[min(stack)])
        coefficients = _coefficients(pixels, *spans, side, margin)
        is_right = (np.abs(coefficients).max(axis=(1, 2)) >= _FAINTEST) & ~_may_have_bars(pixels)
        for at, own in compress(zip(stack, coefficients, strict=True), is_right.tolist()):
            found[at] = Transform(own, *spans)
    return [found.get(at) or transform(each, side, margin) for at, each in enumerate(previews)]


def _coefficients(pixels: NDArray[np.uint8], rows: Span, columns: Span, side: int, margin: int) -> NDArray[np.int64]:
    """Of one preview, or of a stack."""
    (lines, down), (cells, across) = _basis(rows, side, margin), _basis(columns, side, margin)
    values = pixels[..., lines, cells].astype(np.float64)
    if values.shape[-2] * values.shape[-1] * side < _ONE_THREAD:
        products = down @ values @ across.T
    else:
        products = np.einsum("uc,vc->uv", np.einsum("ur,rc->uc", down, values), across)
    coefficients: NDArray[np.int64] = products.astype(np.int64) * weights(side)
    return coefficients


@cache
def weights(side: int) -> NDArray[np.int64]:
    """A photo's coefficients shrink as their frequency rises. Multiplied by it, they all count about the same."""
    squares = np.arange(1, side + 1) ** 2
    result: NDArray[np.int64] = np.rint(8 * np.sqrt(squares[:, None] + squares)).astype(np.int64)
    return result


@lru_cache(maxsize=1024)
def _basis(span: Span, side: int, margin: int) -> tuple[slice, NDArray[np.float64]]:
    """The integral of each cosine over each line. The outer lines are stretched or cut to where the picture ends."""
    cut = (span.end - span.start) * margin // 100
    start, end, frequencies = span.start + cut, span.end - cut, np.arange(1, side + 1)[:, None]
    first, last = max(span.first, start // _STEPS), min(span.last, -(-end // _STEPS))
    edges, length = np.arange(first, last + 1) * _STEPS - start, end - start
    edges[0], edges[-1] = 0, length
    angles = (frequencies * edges * _TURN + length) // (2 * length)
    return slice(first, last), np.diff(_SINES[angles % _TURN] // frequencies).astype(np.float64)


# Finds the picture between the plain bars of a letterbox or a frame.


def whole_spans(preview: Preview) -> tuple[Span, Span]:
    """Returns the spans of the rows and of the columns."""
    (rows, columns), steps = preview.pixels.shape, _STEPS // preview.scale
    return Span(0, rows, 0, preview.height * steps), Span(0, columns, 0, preview.width * steps)


def _may_have_bars(stack: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Whether `_bar` could find one at any edge of each preview."""
    found, swapped = np.full(len(stack), False), stack.swapaxes(1, 2)
    for lines in (stack, stack[:, ::-1], swapped, swapped[:, ::-1]):
        if len(some := np.flatnonzero(np.ptp(lines[:, 0], axis=1) <= _PLAIN)):
            contrast = np.abs(lines[some].astype(np.int16) - lines[some, :1, :1])
            plain = (contrast > _RINGING).reshape(len(some), -1).argmax(axis=1) // lines.shape[2]
            inner = contrast[np.arange(len(some)), np.minimum(plain + 1, lines.shape[1] - 1)]
            found[some] |= np.count_nonzero(inner > _PLAIN, axis=1) * 2 >= lines.shape[2]
    return found


def _picture_spans(preview: Preview) -> tuple[Span, Span]:
    pixels, (all_rows, all_columns) = preview.pixels, whole_spans(preview)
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
