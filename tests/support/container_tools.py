"""Reads the shards of each container with its own tools, in a process that has no tfbuild. FOLDER PAGE

The folder has a dataset for each container and case, and beside it the examples that `open_dataset` gave.
"""

import contextlib
import pickle
import re
import sys
import tarfile
from pathlib import Path

import datasets
import duckdb
import grain
import numpy as np
import tensorflow_datasets as tfds
import webdataset
from PIL import Image

sys.modules.update(tfbuild=None)
tfds.core.utils.gcs_utils._is_gcs_disabled = True
same = np.testing.assert_array_equal

SUFFIXES = {
    "classification": {"jpg", "cls"},
    "large PNGs": {"png", "cls"},
    "detection": {"jpg"},
    "segmentation": {"jpg", "mask.png"},
    "deep images": {"npy", "cls"},
    "several files": {"jpg", "cls", "depth.npy", "view.png", "view-2.png", "raw.bin"},
    "sound": {"audio.flac", "cls"},
    "text": set(),
}


def shards(folder, ending):
    return sorted(map(str, folder.glob(f"train-*{ending}")))


def check_webdataset(case, folder, expected):
    paths = shards(folder, ".tar")
    for path in paths:
        with tarfile.open(path) as tar:
            assert {(each.mtime, each.uid, each.gid, each.uname, each.isfile()) for each in tar} == {
                (0, 0, 0, "", True)
            }
    samples = list(webdataset.WebDataset(paths, shardshuffle=False).decode("pil"))
    assert len({each["__key__"] for each in samples}) == len(expected)
    for sample, example in zip(samples, expected, strict=True):
        assert sample["json"]["key"] == example["key"]
        assert case not in SUFFIXES or {name for name in sample if "__" not in name} == {"json", *SUFFIXES[case]}
        if "cls" in sample:
            assert sample["cls"] == example["label"]
        for name in {"boxes", "box_labels", "target", "text"} & example.keys():
            same(np.ravel(sample["json"][name]), np.ravel(example[name]))
        if "depth" in example:
            same(sample["depth.npy"], example["depth"], strict=True)
        if "image" in example:
            same(next(sample[name] for name in ("jpg", "png", "npy") if name in sample), example["image"])
    rows = datasets.load_dataset(str(folder), split="train", streaming=case == "sound")
    if case == "sound":  # reading it would need FFmpeg
        assert isinstance(rows.features["audio.flac"], datasets.Audio)
        return
    assert [each["key"] for each in rows["json"]] == [each["key"] for each in expected]
    if "jpg" in rows.features:
        assert all(isinstance(each, Image.Image) for each in rows["jpg"])


def check_parquet(case, folder, expected):
    """The folders and the shards of all the cases have the same names, so a cache could mix them up."""
    rows = datasets.load_dataset(str(folder), split="train")
    if case == "sound":  # decoding would need FFmpeg
        assert isinstance(rows.features["audio"], datasets.Audio)
        rows = rows.cast_column("audio", datasets.Audio(decode=False))
        assert rows[0]["audio"]["bytes"].startswith(b"fLaC")
    if case in ("classification", "sound"):
        assert rows.features["label"].names == ["cat", "dög"]
    if case == "detection":
        assert rows.features["box_labels"].feature.names == ["unused_0", "cat", "dög"]
    for row, example in zip(rows, expected, strict=True):
        for name, value in example.items():
            cell = row[name]
            if f"{name}/dtype" in row:
                cell = np.frombuffer(cell, row[f"{name}/dtype"]).reshape(row[f"{name}/shape"])
            elif name == "label" and np.ndim(value):
                value = np.flatnonzero(value)
            elif name == "captions":
                cell = np.array([each.encode() for each in cell], object)
            if name != "audio":
                same(np.ravel(cell), np.ravel(value), name)
    keys = duckdb.execute("SELECT key FROM read_parquet(?)", [shards(folder, ".parquet")]).fetchall()
    assert keys == [(each["key"],) for each in expected]


def check_array_record(case, folder, expected):
    source = tfds.builder_from_directory(folder).as_data_source(split="train")
    records = grain.sources.ArrayRecordDataSource(shards(folder, ".array_record"))
    assert len(source) == len(records) == len(expected)
    for at, example in enumerate(expected):
        read = source[at]
        assert example["key"].encode() in records[at] or case in ("slim", "imagenet")
        if "image" in example and case != "deep images":
            assert read["image/encoded"].shape == example["image"].shape
        if case == "classification":
            assert read["image/class/label"] == example["label"]
        if case == "sound":
            assert read["audio"][:4] == b"fLaC"


def check_manual(root, page):
    """Each dataset has four examples in each of two splits, and some empty shards."""
    names = {}
    blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    for container, block in zip(("webdataset", "parquet", "array_record"), blocks, strict=True):
        with contextlib.chdir(root / container):
            exec(block, names)
            assert container != "webdataset" or len(list(names["samples"])) == 4
            assert container != "array_record" or len(list(names["source"])) == 4
    assert names["splits"].num_rows == {"train": 4, "held_out": 4}
    assert sorted(names["counts"]) == [(0, 2), (1, 2)]


if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*/datasets/*/expected.pickle")):
        container, case = path.parents[2].name, path.parent.name
        print(container, case, flush=True)
        globals()[f"check_{container}"](case, path.with_name("records"), pickle.loads(path.read_bytes()))
    check_manual(*map(Path, sys.argv[1:]))
