"""Says how two near-duplicates resemble each other, and lays one over the other so that their boxes can be compared.

That takes more than a signature, so the audit keeps the *details* of each picture. The first 256 bytes are its 16 x 16
lowest cosine coefficients. The last four say where it lies between plain bars, in 255ths of the image: left, top, right
and bottom. A picture that is blank or tiny has none.
"""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from tfbuild.kinds.images import Preview
from tfbuild.similarity.cosines import transform, whole_spans
from tfbuild.similarity.distance import TURNS, turned

Edges = tuple[float, float, float, float]  # left, top, right and bottom, in 0..1
Square = NDArray[np.float64]

_SIDE = 16
_NEAR = 0.16  # like the next two, one minus a correlation
_AS_GOOD = 0.05  # a symmetric picture fits in several turns
_COPY = 0.012  # within which most resized copies lie, and few neighbouring frames
_SAME_BAR = 4  # in 255ths of the image
_COSINES = np.cos(np.pi * np.outer(np.arange(20) + 0.5, np.arange(1, _SIDE + 1)) / 20)
_SPOT = 40  # times the mean. Resizing gives about 15, and a small object that has moved about 100


class Likeness(Enum):
    COPY = auto()  # resized, compressed again, flipped or turned
    EDITED = auto()  # less alike, but turned or letterboxed, which a camera does not do between frames
    FRAME = auto()  # perhaps another moment of the same scene


def details_from(preview: Preview | None) -> bytes:
    if preview is None or (found := transform(preview, _SIDE)) is None:
        return b""
    coefficients, rows, columns = found
    sizes = np.abs(coefficients)
    roots = np.sqrt(sizes // (sizes.max() // 127**2)).astype(np.int8)
    height, width = (span.end for span in whole_spans(preview))
    area = (columns.start, width), (rows.start, height), (columns.end, width), (rows.end, height)
    return bytes(np.where(coefficients < 0, -roots, roots).data) + bytes(255 * at // length for at, length in area)


def likeness(details: bytes, other: bytes) -> Likeness | None:
    """Returns None if the two are in one group only through other pictures, or if one is cropped or tilted."""
    if details == other or not (details and other):
        return Likeness.COPY
    distance, turn = min(zip(_distances(details, other), TURNS, strict=True))
    if distance > _NEAR:
        return None
    has_same_bars = all(abs(a - b) <= _SAME_BAR for a, b in zip(details[-4:], other[-4:], strict=True))
    if turn or not has_same_bars:
        return Likeness.COPY if distance <= _COPY else Likeness.EDITED
    return Likeness.COPY if distance <= _COPY and not _differ_in_one_spot(details, other) else Likeness.FRAME


def fitting_turns(details: bytes, other: bytes) -> list[int]:
    """The turns that bring the first picture onto the other."""
    if not (details and other):
        return [0]
    distances = _distances(details, other)
    return [turn for turn in TURNS if distances[turn] <= min(distances) + _AS_GOOD]


def _roots(details: bytes) -> Square:
    return np.frombuffer(details[:-4], np.int8).reshape(_SIDE, _SIDE).astype(np.float64)


def _unit(values: Square) -> Square:
    return values / np.linalg.norm(values)


def _distances(details: bytes, other: bytes) -> list[float]:
    ours, theirs = _unit(_roots(details)), _unit(_roots(other))
    return [1 - float((turned(ours, turn) * theirs).sum()) for turn in TURNS]


def _differ_in_one_spot(details: bytes, other: bytes) -> bool:
    """Whether the difference lies in one small place, as with two frames of a fixed camera."""
    ours, theirs = (_unit(roots * np.abs(roots)) for roots in (_roots(details), _roots(other)))
    peak = np.abs(_COSINES @ (ours - theirs) @ _COSINES.T).max()
    return bool(peak**2 > _SPOT * ((ours - theirs) ** 2).sum() / 4)


def in_picture(box: Edges, details: bytes) -> Edges:
    """Takes two opposite corners in an image, and returns the box within the picture between that image's bars."""
    left, top, right, bottom = (value / 255 for value in details[-4:] or (0, 0, 255, 255))
    xs = sorted(_share(x, left, right) for x in box[::2])
    ys = sorted(_share(y, top, bottom) for y in box[1::2])
    return xs[0], ys[0], xs[1], ys[1]


def turned_box(box: Edges, turn: int) -> Edges:
    left, top, right, bottom = box
    if turn & 1:
        left, right = 1 - right, 1 - left
    if turn & 2:
        top, bottom = 1 - bottom, 1 - top
    return (top, left, bottom, right) if turn & 4 else (left, top, right, bottom)


def _share(value: float, start: float, end: float) -> float:
    return min(1, max(0, (value - start) / max(end - start, 1 / 255)))
