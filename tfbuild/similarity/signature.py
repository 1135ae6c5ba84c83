"""The signature of an image: 45 bytes that the index keeps, by which its copies are recognised without the file.

It has three bits for each of the 11 x 11 lowest cosine coefficients, but for the three highest. First come all their
signs, starting with the 64 of the 8 x 8 lowest, which are the signature's *word*. Then come the high and the low bits
of their sizes, and last two bits that say how plain the picture is.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfbuild.kinds.images import Preview
from tfbuild.similarity import NO_PICTURE, SIZE
from tfbuild.similarity.cosines import transforms

Signatures = NDArray[np.uint8]  # n x SIZE

SIDE = 11
WORD_SIDE = 8
_ROWS, _COLUMNS = np.divmod(np.arange(SIDE * SIDE), SIDE)
_STORED = np.flatnonzero(_ROWS + _COLUMNS < 2 * SIDE - 3)
CELLS = _STORED[np.argsort(np.maximum(_ROWS, _COLUMNS)[_STORED] >= WORD_SIDE, kind="stable")]  # in the order of bits

_MARGIN = 5  # percent at each edge, where a tilted copy has its filled corners
_LEVELS_FROM = np.array([0.72, 1.18, 1.7])  # of a size's square root, where their mean is 1
_PLAIN = 0.5  # like the next, the share of a picture that has one of its four commonest shades, of 64
_DRAWING = 0.8
_OUTLINES = 0.92  # the share of all contrast that lies in an eighth of a drawing


def signature_from(preview: Preview | None) -> bytes:
    return signatures_from([preview])[0]


def signatures_from(previews: Sequence[Preview | None]) -> list[bytes]:
    """Many at a time take a fraction of the time for each."""
    squares, pictures = [], {}
    for at, (preview, found) in enumerate(zip(previews, transforms(previews, SIDE, _MARGIN), strict=True)):
        if preview and found:
            square, rows, columns = found
            squares.append(square)
            pictures[at] = preview.pixels[rows.first : rows.last, columns.first : columns.last]
    signatures = [NO_PICTURE] * len(previews)
    if pictures:
        values, plainness = np.array(squares).reshape(len(squares), -1)[:, CELLS], _plainness(list(pictures.values()))
        roots = np.sqrt(np.abs(values)).astype(np.int64)
        means = roots.sum(axis=1, keepdims=True) / len(CELLS)
        low, middle, high = (roots > level * means for level in _LEVELS_FROM)
        # Most coefficients of a symmetric picture lie around 0, so the line between the signs lies a little below.
        bits = values > -means * means / 50, middle, low ^ middle ^ high, plainness[:, None] > (0, 1)
        for at, signature in zip(pictures, np.packbits(np.hstack(bits), axis=1), strict=True):
            signatures[at] = signature.tobytes()
    return signatures


def _plainness(pictures: list[NDArray[np.uint8]]) -> NDArray[np.intp]:
    """0 for a photo, 1 if much of the picture is plain, as on a page of text, and 2 for a drawing of a few shades."""
    counts = np.array([np.bincount(each[::2, ::2].ravel(), minlength=256) for each in pictures])
    shades = np.sort(sum(counts[:, step::4] for step in range(4)), axis=1)
    plain = shades[:, -4:].sum(axis=1) / shades.sum(axis=1)
    plainness: NDArray[np.intp] = np.searchsorted([_PLAIN, _DRAWING], plain)
    for at in np.flatnonzero(plainness == 1):
        corner, values = pictures[at][:-1, :-1], pictures[at].astype(np.int32)
        contrast = np.sort(np.abs(values[1:, :-1] - corner) + np.abs(values[:-1, 1:] - corner), axis=None) ** 2
        plainness[at] += contrast[-len(contrast) // 8 :].sum(dtype=np.int64) > _OUTLINES * contrast.sum(dtype=np.int64)
    return plainness


def as_signatures(joined: bytes) -> Signatures:
    return np.frombuffer(joined, np.uint8).reshape(-1, SIZE)


def levels_of(signatures: Signatures) -> NDArray[np.uint8]:
    """The three bits of each of `CELLS`, as a number: 0 to 3 for ever more negative ones, 4 to 7 for positive."""
    bits = np.unpackbits(signatures, axis=1, count=3 * len(CELLS)).reshape(-1, 3, len(CELLS))
    levels: NDArray[np.uint8] = 4 * bits[:, 0] + 2 * bits[:, 1] + bits[:, 2]
    return levels


def plainness_of(signatures: Signatures) -> NDArray[np.uint8]:
    plainness: NDArray[np.uint8] = (signatures[..., -1] >> 5 & 1) + (signatures[..., -1] >> 4 & 1)
    return plainness


def words_of(signatures: Signatures) -> NDArray[np.uint64]:
    """A byte of a word is a row of signs."""
    return np.ascontiguousarray(signatures[:, :WORD_SIDE]).view("<u8")[:, 0]


def strong_bits_of(signatures: Signatures) -> NDArray[np.uint64]:
    """Marks the signs of each word whose coefficients are large, and which an edit therefore seldom changes."""
    start, shift = divmod(len(CELLS), 8)
    some = signatures[:, start : start + WORD_SIDE + 1]
    return words_of((some[:, :-1] << shift | some[:, 1:] >> 8 - shift).astype(np.uint8))
