"""A container's own writer, on images that all cores check as tfbuild does. webdataset|parquet IMAGES OUTPUT"""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import simplejpeg

SHARD = 1000
images, output = map(Path, sys.argv[2:])
names = sorted(os.listdir(images))
ids = {name: id for id, name in enumerate(names)}
paths = sorted(images.glob("*/*"))
random.Random(0).shuffle(paths)


def checked(path: Path) -> bytes:
    simplejpeg.decode_jpeg(data := path.read_bytes(), "GRAY", min_height=1, min_width=1, strict=True)
    return data


def write_tar(name: Path, examples: zip) -> None:
    import webdataset

    with webdataset.TarWriter(f"{name}.tar") as writer:
        for path, data in examples:
            key = f"{path.parent.name}/{path.name}"
            writer.write({"__key__": path.stem, "jpg": data, "cls": ids[path.parent.name], "json": {"key": key}})


def write_parquet(name: Path, examples: zip) -> None:
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    rows = [{"image": {"bytes": data, "path": path.name}, "label": ids[path.parent.name]} for path, data in examples]
    datasets.Dataset.from_list(rows, features).to_parquet(f"{name}.parquet")


write = write_tar if sys.argv[1] == "webdataset" else write_parquet
with ThreadPoolExecutor(os.cpu_count()) as pool:
    for start in range(0, len(paths), SHARD):
        some = paths[start : start + SHARD]
        write(output / f"train-{start // SHARD:05d}", zip(some, pool.map(checked, some), strict=True))
os.sync()
