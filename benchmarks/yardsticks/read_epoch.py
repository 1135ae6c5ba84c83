"""Decodes every image once, in a shuffled order, and counts them. READER PLACE

`pillow` opens each file as torchvision's ImageFolder does. The rivals' bytes are decoded in the same way.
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
        return Image.open(file).convert("RGB")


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

    data = tfbuild.open_dataset(where)
    order = list(data.sampler())
    for start in range(0, len(order), _BATCH):  # as a DataLoader asks
        yield from (item["image"] for item in data.__getitems__(order[start : start + _BATCH]))


def with_single_items(where: str) -> Iterator[object]:
    import tfbuild

    data = tfbuild.open_dataset(where)
    return (data[position]["image"] for position in data.sampler())


def with_webdataset(folder: str) -> Iterator[object]:
    import webdataset

    samples = webdataset.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=100).shuffle(1000)
    return (decoded(io.BytesIO(sample["jpg"])) for sample in samples)


def with_litdata(folder: str) -> Iterator[object]:
    import litdata

    return (decoded(io.BytesIO(sample["image"])) for sample in litdata.StreamingDataset(folder, shuffle=True))


reader, place = sys.argv[1:]
print(sum(1 for _ in globals()[f"with_{reader}"](place)), "images")
