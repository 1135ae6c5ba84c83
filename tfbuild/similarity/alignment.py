"""Lays one picture over its copy, so that their boxes can be compared although the copy is turned or letterboxed."""

from enum import Enum, auto

import numpy as np

from tfbuild.similarity.comparison import TURNS, best_turns, coefficients_of, differ_in_one_spot, distances, turned
from tfbuild.similarity.search import NEAR

Edges = tuple[float, float, float, float]  # left, top, right and bottom, in 0..1

_AS_GOOD = 0.05  # a symmetric picture fits in several turns
_COPY = 0.012  # the distance within which most resized copies lie, and few neighbouring frames
_SAME_BAR = 4  # in 255ths of the image


class Likeness(Enum):
    COPY = auto()  # resized, compressed again, flipped or turned
    EDITED = auto()  # less alike, but turned or letterboxed, which a camera does not do between frames
    FRAME = auto()  # perhaps another moment of the same scene


def likeness(signature: bytes, other: bytes) -> Likeness | None:
    """How two pictures of one group resemble each other. Returns None if they do only through other pictures."""
    if signature == other or not (signature and other):
        return Likeness.COPY
    ours, theirs = coefficients_of([signature]), coefficients_of([other])
    ours = turned(ours, turns := best_turns(ours, theirs))
    if (distance := distances(ours, theirs)[0]) > NEAR:
        return None
    has_same_bars = all(abs(a - b) <= _SAME_BAR for a, b in zip(signature[-4:], other[-4:], strict=True))
    if turns[0] or not has_same_bars:
        return Likeness.COPY if distance <= _COPY else Likeness.EDITED
    return Likeness.COPY if distance <= _COPY and not differ_in_one_spot(ours, theirs)[0] else Likeness.FRAME


def fitting_turns(signature: bytes, other: bytes) -> list[int]:
    """The turns that bring the first picture onto the other."""
    if not (signature and other):
        return [0]
    ours, theirs = coefficients_of([signature] * len(TURNS)), coefficients_of([other] * len(TURNS))
    distance = distances(turned(ours, np.array(TURNS, np.uint8)), theirs)
    return [turn for turn in TURNS if distance[turn] <= distance.min() + _AS_GOOD]


def in_picture(box: Edges, signature: bytes) -> Edges:
    """Takes two opposite corners in an image, and returns the box within the picture between that image's bars."""
    left, top, right, bottom = (value / 255 for value in signature[-4:] or (0, 0, 255, 255))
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
