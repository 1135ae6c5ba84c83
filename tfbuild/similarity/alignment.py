"""Lays one picture over its copy, so that their boxes can be compared although the copy is turned or letterboxed."""

import numpy as np

from tfbuild.similarity.comparison import TURNS, coefficients_of, distances, turned

Edges = tuple[float, float, float, float]  # left, top, right and bottom, in 0..1

_AS_GOOD = 0.05  # a symmetric picture fits in several turns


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
