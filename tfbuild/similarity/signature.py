"""The signature of an image: 45 bytes that the index keeps, by which its copies are recognised without the file.

It has three bits for each of the 11 x 11 lowest cosine coefficients, but for the three highest. First come all their
signs, starting with the 64 of the 8 x 8 lowest, which are the signature's *word*. Then come the high and the low bits
of their sizes, and last two bits that say how plain the picture is.
"""

import numpy as np
from numpy.typing import NDArray

from tfbuild.kinds.images import Preview
from tfbuild.similarity import NO_PICTURE, SIZE
from tfbuild.similarity.cosines import Transform, transform

Signatures = NDArray[np.uint8]  # n x SIZE

SIDE = 11
WORD_SIDE = 8
_ROWS, _COLUMNS = np.divmod(np.arange(SIDE * SIDE), SIDE)
_STORED = np.flatnonzero(_ROWS + _COLUMNS < 2 * SIDE - 3)
CELLS = _STORED[np.argsort(np.maximum(_ROWS, _COLUMNS)[_STORED] >= WORD_SIDE, kind="stable")]  # in the order of bits

_MARGIN = 5  # percent at each edge, where a tilted copy has its filled corners
_LEVELS_FROM = np.array([0.72, 1.18, 1.7])  # of a size's square root, where their mean is 1
_BITS = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)  # of each level
_PLAIN = 0.5  # like the next, the share of a picture that has one of its four commonest shades, of 64
_DRAWING = 0.8
_OUTLINES = 0.92  # the share of all contrast that lies in an eighth of a drawing


def signature_from(preview: Preview | None) -> bytes:
    if preview is None or (found := transform(preview, SIDE, _MARGIN)) is None:
        return NO_PICTURE
    plainness = _plainness(preview, found)
    values = found.coefficients.take(CELLS)
    roots = np.sqrt(np.abs(values)).astype(np.int64)
    mean = int(roots.sum()) / len(CELLS)
    levels = (_LEVELS_FROM * mean).searchsorted(roots)
    # Most coefficients of a symmetric picture lie around 0, so the line between the signs lies a little below.
    signs = values > -mean * mean / 50
    bits = signs, _BITS.take(levels, axis=1).ravel(), [plainness > 0, plainness > 1]
    return np.packbits(np.concatenate(bits)).tobytes()


def _plainness(preview: Preview, within: Transform) -> int:
    """0 for a photo, 1 if much of the picture is plain, as on a page of text, and 2 for a drawing of a few shades."""
    _, rows, columns = within
    pixels = preview.pixels[rows.first : rows.last, columns.first : columns.last]
    shades = (pixels[::2, ::2] >> 2).ravel()
    plain = sum(sorted(np.bincount(shades).tolist())[-4:]) / len(shades)
    if not _PLAIN < plain <= _DRAWING:
        return 2 if plain > _DRAWING else 0
    corner, values = pixels[:-1, :-1], pixels.astype(np.int64)
    contrast = np.sort(np.abs(values[1:, :-1] - corner) + np.abs(values[:-1, 1:] - corner), axis=None) ** 2
    return 2 if contrast[-len(contrast) // 8 :].sum() > _OUTLINES * contrast.sum() else 1


def as_signatures(joined: bytes) -> Signatures:
    return np.frombuffer(joined, np.uint8).reshape(-1, SIZE)


def levels_of(signatures: Signatures) -> NDArray[np.uint8]:
    """The three bits of each of `CELLS`, as a number: 0 to 3 for ever more negative ones, 4 to 7 for positive."""
    bits = np.unpackbits(signatures, axis=1, count=3 * len(CELLS)).reshape(-1, 3, len(CELLS))
    levels: NDArray[np.uint8] = 4 * bits[:, 0] + 2 * bits[:, 1] + bits[:, 2]
    return levels


def plainness_of(signatures: Signatures) -> NDArray[np.uint8]:
    plainness: NDArray[np.uint8] = (signatures[:, -1] >> 5 & 1) + (signatures[:, -1] >> 4 & 1)
    return plainness


def words_of(signatures: Signatures) -> NDArray[np.uint64]:
    """A byte of a word is a row of signs."""
    return np.ascontiguousarray(signatures[:, :WORD_SIDE]).view("<u8")[:, 0]
