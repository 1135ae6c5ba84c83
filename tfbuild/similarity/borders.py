"""Finds the picture between the plain bars of a letterbox or a frame."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfbuild.images.preview import Preview

STEPS = 8  # positions are counted in eighths of a line, since a picture can end inside a line of its preview

_PLAIN = 4  # the most grey levels between the pixels of a bar's outer line
_RINGING = 12  # the most that compression adds to the lines nearer the picture
_FEWEST_LINES = 12  # of a picture


class Span(NamedTuple):
    """Where a picture lies along one axis of a preview."""

    first: int  # `first:last` are the lines that hold nothing of a bar
    last: int
    start: int  # in steps
    end: int


def whole_spans(preview: Preview) -> tuple[Span, Span]:
    """Returns the spans of the rows and of the columns."""
    (rows, columns), steps = preview.pixels.shape, STEPS // preview.scale
    return Span(0, rows, 0, preview.height * steps), Span(0, columns, 0, preview.width * steps)


def picture_spans(preview: Preview) -> tuple[Span, Span]:
    pixels, (all_rows, all_columns) = preview.pixels, whole_spans(preview)
    rows = _between_bars(pixels, all_rows)
    columns = _between_bars(pixels[rows.first : rows.last].T, all_columns)
    if columns != all_columns:
        rows = _between_bars(pixels[:, columns.first : columns.last], all_rows)
    return rows, columns


def _between_bars(lines: NDArray[np.uint8], whole: Span) -> Span:
    before, after = _bar(lines), _bar(lines[::-1])
    start, end = before, whole.last * STEPS - after if after else whole.end
    # A dark picture hides the edge of a black bar, but a letterbox is as thick on one side as on the other.
    if before and not after and _is_plain(lines[(whole.end - before) // STEPS + 1 :], lines[0, 0]):
        end = whole.end - before
    elif after and not before and _is_plain(lines[: (whole.end - end) // STEPS], lines[-1, 0]):
        start = whole.end - end
    span = Span(-(-start // STEPS), end // STEPS if end < whole.end else whole.last, start, end)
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
    covered: int = min(STEPS, (2 * STEPS * mixed + inner) // (2 * inner))
    return (plain + 1) * STEPS - covered
