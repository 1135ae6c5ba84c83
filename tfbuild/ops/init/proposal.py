"""One way to read the data, and the `dataset.toml` that says it."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import Struct

from tfbuild.text import shown, some

_KINDS = {
    "coco": "COCO JSON",
    "voc": "Pascal VOC XML",
    "yolo": "YOLO data",
    "table": "a table",
    "manifest": "a JSON manifest",
    "pickle": "a pickle",
    "folders": "class folders",
    "imagenet": "ImageNet's synset folders",
    "records": "record files",
    "dataset": "a tfbuild dataset",
}
_COMMENTS = {
    "images": "where the images are",
    "list": "which images belong to this split",
    "ids": "the labels are class ids, not names",
    "invalid": "cut boxes to the image, and drop those with no area",
    "labelled": "no answers: every label is -1",
    "file": "fixes the ids",
    "names": "a readable text for each class",
}


class ProposedSource(Struct):
    """One `[[source]]`. Paths are absolute until they are written."""

    path: Path
    split: str | None = None
    keys: dict[str, Any] = {}
    has_images: bool = True  # at least half of those that it names were found
    missing: list[str] = []  # some of the others
    format: str | None = None  # where it differs from the proposal's
    objection: str = ""  # why it would build, but not what the user wants

    def missing_in_words(self) -> str:
        such_as = f", such as {some(self.missing[:3])}" if self.missing else ""
        return f"most of the images that {shown(self.path)} names are not here{such_as}"


class Proposal(Struct):
    format: str
    drafts: list[ProposedSource]
    notes: list[str] = []
    labels: dict[str, Path] = {}
    class_ids: dict[str, int] = {}  # from split lists, to be written to a label file
    boxes: dict[str, str] = {}
    doubtful: bool = False  # it may be a mere by-product, so it does not outrank class folders

    @property
    def has_images(self) -> bool:
        return any(draft.has_images for draft in self.drafts)

    def in_words(self) -> str:
        kind = "images without labels" if "labelled" in self.drafts[0].keys else _KINDS[self.format]
        return f"{kind} in {some(list(dict.fromkeys(shown(draft.path) for draft in self.drafts)))}"

    def keep(self, wanted: list[ProposedSource], why: str) -> None:
        """Leaves out the other drafts, unless none would be left."""
        if wanted and (others := [shown(draft.path) for draft in self.drafts if draft not in wanted]):
            self.notes.append(f"left out {some(others)}: {why}")
            self.drafts = wanted

    def as_toml(self, folder: Path, has_splits: bool = True) -> str:
        """For the dataset in `folder`."""
        lines = ["# Paths are relative to this file.", '# on_error = "skip"  # leave bad inputs out, and list them']
        for draft, name in zip(self.drafts, self._names(), strict=True):
            keys = {"format": draft.format or self.format, "name": name, "path": draft.path, "split": draft.split}
            lines += ["", "[[source]]", *_pairs(keys | draft.keys, folder)]
        if self.labels:
            lines += ["", "[labels]", *_pairs(self.labels, folder)]
        if self.boxes:
            lines += ["", "[boxes]", *_pairs(self.boxes, folder)]
        if not has_splits:
            lines += ["", "# Everything goes into train. To hold some out:", "# [splits]", "# train = 0.8"]
            lines += ["# val = 0.1", "# test = 0.1"]
        lines += ["", "# [shards]", '# size = "128MiB"  # or records = 1000, or count = 8']
        return "\n".join(lines) + "\n"

    def _names(self) -> list[str | None]:
        """A source is known by its split, else by the end of its path. Where two would be alike, they are named."""
        titles = [draft.split or draft.path.name for draft in self.drafts]
        common = os.path.commonpath([draft.path for draft in self.drafts])
        names: list[str | None] = []
        for draft, title in zip(self.drafts, titles, strict=True):
            name = os.path.relpath(draft.keys.get("list", draft.path), common)
            names.append(name if titles.count(title) > 1 else None)
        repeated = Counter(names)
        return [f"{name} {at}" if name and repeated[name] > 1 else name for at, name in enumerate(names, 1)]


def _pairs(keys: dict[str, Any], folder: Path) -> list[str]:
    return [
        f"{key} = {_value(value, folder)}" + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else "")
        for key, value in keys.items()
        if value is not None
    ]


def _value(value: Any, folder: Path) -> str:
    if isinstance(value, Path):
        relative = os.path.relpath(value, folder)
        value = f"./{relative}" if relative.startswith("~") else relative
    if isinstance(value, str):
        escaped = re.sub(r'["\\]', r"\\\g<0>", value)
        return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\u{ord(match[0]):04X}", escaped) + '"'
    if isinstance(value, list):
        return f"[{', '.join(_value(each, folder) for each in value)}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(each, folder)}' for key, each in value.items())} }}"
    return str(value).lower()
