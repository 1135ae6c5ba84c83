"""Makes masks, and reads them as a trainer would."""

import numpy as np
from PIL import Image

from support.images import encoded
from support.reading import tensorflow


def stripes(*values, size=(24, 16), dtype="uint8"):
    """An array with an upright stripe of each value, or of each colour."""
    return np.array([np.repeat(values, size[0] // len(values), axis=0)] * size[1], dtype)


def png(pixels, palette=None, **options):
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette(palette)
    return encoded(image, "PNG", **options)


def plane(data, dtype="uint8"):
    return tensorflow().io.decode_png(data, channels=0, dtype=dtype).numpy().squeeze(axis=2)


def mask_of(record, dtype="uint8"):
    return plane(*record["segmentation/class/encoded"], dtype)
