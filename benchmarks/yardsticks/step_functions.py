"""The steps that both tfbuild and the bare pool call."""

import numpy
from PIL import Image

FILTERS = numpy.random.default_rng(0).standard_normal((3 * 7 * 7, 256), "float32")


def thumbnail(example: dict, side: int = 64) -> dict:
    return {"result": numpy.asarray(Image.fromarray(example["image"]).resize((side, side)))}


def features(example: dict) -> dict:
    """One layer of a convolutional network, which takes about as long as a small model does on one core."""
    pixels = thumbnail(example, 128)["result"].astype("float32") / 255
    patches = numpy.lib.stride_tricks.sliding_window_view(pixels, (7, 7), (0, 1)).reshape(-1, len(FILTERS))
    return {"result": numpy.maximum(patches @ FILTERS, 0).mean(axis=0)}
