"""Compares signatures, many pairs at a time. A *distance* is 0 for the same picture, and about 1 for unrelated ones.

A *turn* is one of the eight flips and quarter turns, as a number: 1 mirrors left and right, 2 flips top and bottom, and
4 then swaps the axes. It only moves coefficients and changes their signs. A *warp* is a crop, a shift or a tilt. It
mixes the coefficients, so a matrix gives those of the warped picture from those of the original.

Results are the same on every machine: each sum is of small whole numbers, and IEEE 754 fixes each single operation.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfbuild.similarity import SIZE
from tfbuild.similarity.cosines import weights
from tfbuild.similarity.signature import CELLS, SIDE, WORD_SIDE, Signatures, levels_of

Floats = NDArray[np.float32]
Positions = NDArray[np.intp]
Number = TypeVar("Number", bound=np.number)

TURNS = range(8)
_INNER = SIDE - 1  # a warp gets the highest coefficients wrong, since they depend on some that no signature has
_VALUES = np.array([-1, -4, -8, -16, 1, 4, 8, 16], np.float32)  # of the levels
_SPOT = 0.58  # which one photo in twenty reaches
_SPECK = 0.8
_UNIT = 64  # of a warp's matrix


def turned(squares: NDArray[Number], turn: int) -> NDArray[Number]:
    """The last two axes are the coefficients."""
    alternating = np.resize(np.array([-1, 1], squares.dtype), squares.shape[-1])
    result: NDArray[Number] = squares * np.outer(alternating ** (turn >> 1 & 1), alternating ** (turn & 1))
    return result.swapaxes(-1, -2) if turn & 4 else result


class Warp(NamedTuple):
    """What is left of the width and of the height, each as its length and the shift of its middle, and a tilt."""

    across: tuple[float, float] = (1, 0)
    down: tuple[float, float] = (1, 0)
    tilt: float = 0  # in radians

    def undone(self) -> "Warp":
        (width, x), (height, y) = self.across, self.down
        return Warp((1 / width, -x / width), (1 / height, -y / height), -self.tilt)


def _shifts(*lengths: float) -> list[Warp]:
    return [warp for by in lengths for warp in (Warp(across=(1, by)), Warp(down=(1, by)))]


_CROPS = [Warp((0.92, 0), (0.92, 0))] + [
    Warp((length, x), (length, y))
    for length, by in ((0.9, 0.044), (0.95, 0.024))
    for x, y in product((-by, by), repeat=2)
]
_SPANS = [(1.0, 0.0)] + [(1 - cut / 20, by / 36) for cut in (1, 2) for by in range(-cut, cut + 1)]
# The few warps by which a cropped or tilted copy is noticed, and the many by which it is then judged.
WIDE = (Warp(), *_CROPS, *_shifts(-0.03, 0.03), Warp(tilt=-0.052), Warp(tilt=0.052))
WIDE_BOTH_WAYS = (*WIDE, *(warp.undone() for warp in _CROPS))
_CLOSE = (
    *(Warp(across, down) for across, down in product(_SPANS, repeat=2)),
    *_shifts(-0.05, -0.025, 0.025, 0.05),
    *(Warp(tilt=tilt) for tilt in (-0.075, -0.052, -0.026, 0.026, 0.052, 0.075)),
)


@cache
def _matrix(warps: tuple[Warp, ...], side: int) -> Floats:
    """Takes the values of `CELLS` to the `side` x `side` lowest coefficients under each warp."""
    points, scale = (np.arange(24) + 0.5) / 24 - 0.5, weights(SIDE)

    def cosines(at: NDArray[np.float64], count: int) -> Any:
        """Beyond its edges, a picture is taken to go on as it ends."""
        return np.cos(np.pi * (at[..., None] + 0.5).clip(0, 1) * np.arange(1, count + 1))

    def mixing(warp: Warp) -> Any:
        y, x = (length * points + shift for length, shift in (warp.down, warp.across))
        basis = cosines(points, side) * 2 / len(points)
        if not warp.tilt:
            return np.kron(cosines(y, SIDE).T @ basis, cosines(x, SIDE).T @ basis)
        down, across = cosines(y[:, None] - warp.tilt * x, SIDE), cosines(x + warp.tilt * y[:, None], SIDE)
        return np.einsum("yxu,yxv->uvyx", down, across).reshape(SIDE * SIDE, -1) @ np.kron(basis, basis)

    weighted = [(mixing(warp) * scale[:side, :side].ravel() / scale.reshape(-1, 1))[CELLS] for warp in warps]
    # The offset keeps every entry away from the halves, where machines could round in different ways.
    matrix: Floats = np.floor(_UNIT * np.hstack(weighted) + 0.5001).astype(np.float32)
    return matrix


def _warped(signatures: Signatures, warps: tuple[Warp, ...], side: int) -> Floats:
    return (_VALUES.take(levels_of(signatures)) @ _matrix(warps, side)).reshape(
        len(signatures), len(warps), side * side
    )


def warped_words(signatures: Signatures, warps: tuple[Warp, ...]) -> NDArray[np.uint64]:
    return np.packbits(_warped(signatures, warps, WORD_SIDE) > 0).view("<u8").reshape(len(signatures), len(warps))


def _softened(values: Floats) -> Floats:
    """The square root keeps one strong feature, such as a watermark or a round outline, from deciding alone."""
    result: Floats = np.copysign(np.rint(np.sqrt(np.abs(values))), values)
    return result


@cache
def _turning(side: int) -> tuple[Positions, NDArray[np.int8]]:
    """For each turn and each coefficient, the one of `CELLS` that it comes from, and the sign that it gets."""
    numbers = np.zeros(SIDE * SIDE, np.intp)
    numbers[CELLS] = np.arange(1, len(CELLS) + 1)
    moved = np.array([turned(numbers.reshape(SIDE, SIDE)[:side, :side], turn).ravel() for turn in TURNS])
    return np.abs(moved) - 1, np.sign(moved).astype(np.int8)


def _in_turns(signatures: Signatures, side: int, turns: int = len(TURNS)) -> Floats:
    cells, signs = _turning(side)
    values = _softened(_UNIT * _VALUES).astype(np.int8).take(levels_of(signatures))
    moved: Floats = (values.take(cells[:turns], axis=1) * signs[:turns]).astype(np.float32)
    return moved


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("...c,...c->...", vectors, vectors).clip(1))
    return lengths


def _least(ours: Floats, theirs: Floats) -> Floats:
    """For each row, the least distance between any of its vectors on one side and any on the other."""
    cosines = (ours @ theirs.swapaxes(1, 2)).max(axis=2) / _lengths(ours)  # all turns have one length
    result: Floats = 1 - cosines.max(axis=1) / _lengths(theirs[:, 0])
    return result


def plain_distances(first: Signatures, rows: Signatures) -> Floats:
    """Between each of the first and the pictures of its row as they are, in the best turn."""
    ours, theirs = _in_turns(first, SIDE), _in_turns(rows.reshape(-1, SIZE), SIDE, 1).reshape(*rows.shape[:2], -1)
    result: Floats = 1 - (ours @ theirs.swapaxes(1, 2)).max(axis=1) / _lengths(ours[:, :1]) / _lengths(theirs)
    return result


def rough_distances(signatures: Signatures, first: Positions, second: Positions) -> Floats:
    """Once the first of each pair is under the best of the wide warps."""
    distinct, numbers = np.unique(first, return_inverse=True)
    warped = _softened(_warped(signatures[distinct], WIDE, _INNER))
    return _least(warped[numbers], _in_turns(signatures[second], _INNER))


def close_distances(first: Signatures, second: Signatures) -> Floats:
    """Once either of each pair is laid over the other as well as it can be."""
    one_way, other_way = (
        _least(_softened(_warped(ours, _CLOSE, _INNER)), _in_turns(theirs, _INNER))
        for ours, theirs in ((first, second), (second, first))
    )
    return np.minimum(one_way, other_way)


def all_distances(first: Signatures, second: Signatures) -> Floats:
    """Between each of the first and each of the second, as they are, in the best turn."""
    ours, theirs = _in_turns(first, SIDE), _in_turns(second, SIDE, 1)[:, 0]
    products = (ours.reshape(-1, SIDE * SIDE) @ theirs.T).reshape(len(ours), len(TURNS), -1).max(axis=1)
    result: Floats = 1 - products / _lengths(ours[:, :1]) / _lengths(theirs)
    return result


def spottiness(signatures: Signatures) -> Positions:
    """1 where most of the contrast lies in a twelfth of the picture, as with one small object, and 2 for nearly all."""
    cosines = np.rint(4 * np.cos(np.pi * np.outer(np.arange(12) + 0.5, np.arange(1, _INNER + 1)) / 12 + 1e-3))
    squares = _warped(signatures, WIDE[:1], _INNER).reshape(-1, _INNER, _INNER)
    cells = np.sort((cosines @ squares @ cosines.T).reshape(-1, 144) ** 2, axis=1)
    result: Positions = np.searchsorted([_SPOT, _SPECK], cells[:, -12:].sum(axis=1) / cells.sum(axis=1).clip(1))
    return result
