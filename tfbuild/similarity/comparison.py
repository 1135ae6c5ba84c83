"""Compares signatures, many pairs at a time.

A *turn* is one of the eight flips and quarter turns, as a number: 1 mirrors left and right, 2 flips top and bottom, and
4 then swaps the axes. A turn only moves a signature's coefficients and changes their signs.

Results are the same on every machine: each sum is of whole numbers, and IEEE 754 fixes each single operation.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfbuild.similarity.signature import SIDE, SIZE

Coefficients = NDArray[np.int8]  # of n signatures, as n x SIDE x SIDE

TURNS = range(8)
BATCH = 1024  # this many pairs fit the processor's cache

_ALTERNATING = np.resize(np.array([-1, 1], np.int8), SIDE)
_ONES = np.ones(SIDE, np.int8)
_SIGNS = np.array([np.outer(_ALTERNATING if n & 2 else _ONES, _ALTERNATING if n & 1 else _ONES) for n in TURNS])
_CELLS = 20
_UNIT = 64
_COSINES = np.rint(_UNIT * np.cos(np.pi * np.outer(np.arange(_CELLS) + 0.5, np.arange(1, SIDE + 1)) / _CELLS))
_SPOT = 40  # times the mean. Resizing gives about 15, and a small object that has moved about 100


def coefficients_of(signatures: Sequence[bytes]) -> Coefficients:
    rows = np.empty((len(signatures), SIDE * SIDE), np.int8)
    for start in range(0, len(rows), BATCH):
        joined = np.frombuffer(b"".join(signatures[start : start + BATCH]), np.int8)
        rows[start : start + BATCH] = joined.reshape(-1, SIZE)[:, : SIDE * SIDE]
    return rows.reshape(-1, SIDE, SIDE)


def turned(coefficients: Coefficients, turns: NDArray[np.uint8] | int) -> Coefficients:
    """Gives each signature its turn. It also takes the lowest coefficients alone."""
    side = coefficients.shape[1]
    result: Coefficients = coefficients * _SIGNS[turns, :side, :side]
    swapped = np.broadcast_to(np.asarray(turns) >= 4, len(result))
    result[swapped] = result[swapped].transpose(0, 2, 1)
    return result


def distances(first: Coefficients, second: Coefficients) -> NDArray[np.float64]:
    """One minus the correlation of each pair: 0 for the same picture, and about 1 for unrelated ones."""
    a, b = first.astype(np.float32), second.astype(np.float32)
    result: NDArray[np.float64] = 1 - _products(a, b) / np.sqrt(_products(a, a) * _products(b, b))
    return result


def best_turns(first: Coefficients, second: Coefficients) -> NDArray[np.uint8]:
    """The turn that brings each of the first nearest to its partner."""
    best: NDArray[np.intp] = np.argmin([distances(turned(first, turn), second) for turn in TURNS], axis=0)
    return best.astype(np.uint8)


def differ_in_one_spot(first: Coefficients, second: Coefficients) -> NDArray[np.bool_]:
    """Whether the difference of each pair lies in one small place, as with two frames of a fixed camera."""
    difference = _linear(first) - _linear(second)
    peaks = np.abs(_COSINES @ difference @ _COSINES.T).max(axis=(1, 2), initial=0) / _UNIT**2
    result: NDArray[np.bool_] = peaks * peaks > _SPOT * _products(difference, difference) / 4
    return result


def _linear(coefficients: Coefficients) -> NDArray[np.float64]:
    """Undoes the square root, and gives every signature the same contrast."""
    values = coefficients.astype(np.float64) * np.abs(coefficients)
    result: NDArray[np.float64] = np.rint(values * (8192 / np.sqrt(_products(values, values)))[:, None, None])
    return result


def _products(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    result: NDArray[np.float64] = np.einsum("nij,nij->n", a, b).astype(np.float64)
    return result
