"""Decodes every image once, in a shuffled order, and counts them. READER PLACE [SIDE]

`pillow` opens each file as torchvision's ImageFolder does. The rivals' bytes are decoded in the same way.
With SIDE, each image is resized to a square, bilinearly, as torchvision does it.
"""

import io
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import Image

_BATCH = 32


def decoded(file: BinaryIO) -> object:
    with file:
        image = Image.open(file).convert("RGB")
        return image.resize(size, Image.Resampling.BILINEAR) if size else image


def with_pillow(folder: str) -> Iterator[object]:
    paths = sorted(Path(folder).glob("*/*"))
    random.Random(0).shuffle(paths)
    return (decoded(path.open("rb")) for path in paths)


def with_arrays(folder: str) -> Iterator[object]:
    """Also makes the array that a trainer needs, and that tfbuild returns."""
    import numpy

    return map(numpy.asarray, with_pillow(folder))


def with_tfbuild(where: str) -> Iterator[object]:
    import tfbuild

    data = tfbuild.open_dataset(where, size=size)
    order = list(data.sampler())
    for start in range(0, len(order), _BATCH):  # as a DataLoader asks
        items = data.__getitems__(order[start : start + _BATCH])
        yield from tfbuild.collate(items)["image"] if size else (item["image"] for item in items)


def with_single_items(where: str) -> Iterator[object]:
    import tfbuild

    data = tfbuild.open_dataset(where, size=size)
    return (data[position]["image"] for position in data.sampler())


def with_webdataset(folder: str) -> Iterator[object]:
    import webdataset

    samples = webdataset.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=100).shuffle(1000)
    return (decoded(io.BytesIO(sample["jpg"])) for sample in samples)


def with_litdata(folder: str) -> Iterator[object]:
    import litdata

    return (decoded(io.BytesIO(sample["image"])) for sample in litdata.StreamingDataset(folder, shuffle=True))


reader, place, *side = sys.argv[1:]
size = (int(side[0]),) * 2 if side else None
print(sum(1 for _ in globals()[f"with_{reader}"](place)), "images")
