"""Detects well-known layouts that tfbuild cannot read, so that their folders are not taken for classes."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfbuild.model.names import extension
from tfbuild.sources.discovery.tree import FileTree
from tfbuild.text import shown

_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
PYTHON_SOURCE = 'a few lines of Python can read it: see format = "python" in docs/formats/python.md'
_WITH_RECIPE = f"But {PYTHON_SOURCE}, which has a recipe for it"
# A whole line of each layout's text files.
_LINES = {
    # A class, then truncation, occlusion, angle, box, size, position, rotation and perhaps a score.
    "KITTI": re.compile(rf"[^\W\d][\w-]*(?:\s+{_NUMBER}){{14,15}}"),
    # Four corners, a class and perhaps a flag for difficult objects.
    "DOTA": re.compile(rf"(?:{_NUMBER}\s+){{8}}[^\W\d][\w-]*(?:\s+\d)?"),
    # An image, then xmin,ymin,xmax,ymax,class for each box.
    "Keras-YOLO": re.compile(rf".+\.[A-Za-z]{{3,4}}(?:\s+(?:{_NUMBER},){{4}}\d+)+"),
}
_MAX_FILES = 20  # in each folder
_MAX_LINES = 20


class UnsupportedLayout(NamedTuple):
    name: str
    path: Path  # the file by which it was detected
    remedy: str

    def describe(self) -> str:
        return f"{shown(self.path)} is in the {self.name} layout, which tfbuild does not read"


def unsupported_layouts(tree: FileTree) -> Iterator[UnsupportedLayout]:
    for folder, names in tree.other_files.items():
        if {"images.txt", "train_test_split.txt"} <= {*names}:
            yield UnsupportedLayout("CUB", folder / "train_test_split.txt", _WITH_RECIPE)
        # Numbered shards, such as 00001/000010042.jpg with its URL in 000010042.json, but no captions.
        if re.fullmatch(r"\d{5}", folder.name) and not any(extension(name) == "txt" for name in names):
            notes = (name for name in names if re.fullmatch(rf"{folder.name}\d+\.json", name))
            if name := next((name for name in notes if name.partition(".")[0] in tree.images_by_stem), None):
                remedy = "Its numbered folders are shards, not classes. Download it with --caption_col"
                yield UnsupportedLayout("captionless img2dataset", folder / name, remedy)
        for path in islice((folder / name for name in names if extension(name) == "txt"), _MAX_FILES):
            lines = [line.strip() for line in tree.head(path).splitlines()[:_MAX_LINES]]
            for layout, pattern in _LINES.items():
                if any(map(pattern.fullmatch, lines)):
                    yield UnsupportedLayout(layout, path, _WITH_RECIPE if layout == "KITTI" else f"But {PYTHON_SOURCE}")
