"""Finds the files that look like annotations, in any format. They show what a result misses."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tfbuild.formats.captions import holds_coordinates
from tfbuild.formats.discovery import TABLE_EXTENSIONS, FileTree
from tfbuild.formats.finder import stem_of
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.parsing.samples import mostly, spread
from tfbuild.text import shown, some

_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_HARMLESS = re.compile(
    r"(?i)readme|licen[cs]e|copying|credits|attribution|citation|changelog|checksum|md5|sha\d|submission|predictions"
    # What cameras, editors, map tools and trainers put beside an image.
    r"|\.(?:md|html?|log|url|xmp|aae|thm|pp3|dop|aux\.xml|prj|wld|tfw|jgw|pgw|svg|eps|npz)$"
)
_LISTS = (*TABLE_EXTENSIONS, "json", "jsonl", "ndjson", "odgt", "idl", "xml", "yaml", "yml")
_ARRAYS = re.compile(r"(?i).*\.(?:mat|npy|h5|hdf5|pkl|nrrd|nii|nii\.gz|roi)")
_NAMED_SHEET = re.compile(r"(?i).*(?:label|anno|truth|box).*\.(?:mat|xlsx?|ods|parquet)")
_IMAGE_NAME = re.compile(rf"""(?i)(?<![^\s"',;<>|=])[^\s"',;<>|=]+\.(?:{"|".join(IMAGE_EXTENSIONS)})\b""")
_KEY = r"""(?im)(?:["'<]|^[\s-]*)(?:{})(?:["']?\s*:|[ >])"""  # in JSON, XML or YAML
_SHAPE_KEY = re.compile(
    _KEY.format(r"\w*box(?:es|2d)?|\w*points|polygons?|poly2d|landmarks|joints|x_?min|shape_attributes|segmentation")
)
_CAPTION_KEY = re.compile(_KEY.format(r"captions?|text|prompt"))
_LABEL_KEY = re.compile(_KEY.format(r"labels?|class(?:es|_?id|_?name)?|category(?:_id)?|captions?|sentences"))
_SOURCE_NOTE = re.compile(r"://|\b[0-9a-f]{32}|(?i:©|copyright|licen[cs]e|\bcc[- ]by)")
_COORDINATES = re.compile(rf"(?<![\w.])(?:{_NUMBER}[ \t,;]+){{3}}{_NUMBER}|(?:^{_NUMBER} +{_NUMBER}\s+){{4}}", re.M)
_FILES_SAMPLED = 12
_MAX_LINES = 20
_MAX_LISTS = 300
_MAX_BYTES_PER_ROW = 200


class Look(StrEnum):
    """Each completes "FILE looks like"."""

    KITTI = "boxes in the KITTI layout"
    DOTA = "boxes in the DOTA layout"
    KERAS_YOLO = "boxes in the Keras-YOLO layout"
    PANOPTIC = "the classes of the segments in panoptic masks"
    CAPTIONED_PAIRS = "pairs of images with captions"
    PAIRS = "pairs of images, or images and their masks"
    COORDINATES = "boxes or points"
    LABELS = "labels or captions"
    ARRAYS = "annotations or masks in a binary format"
    DOWNLOADS = "img2dataset's notes, whose numbered folders are no classes"


# A whole line of each layout's text files.
BOX_LAYOUTS = {
    # A class, then truncation, occlusion, angle, box, size, position, rotation and perhaps a score.
    Look.KITTI: re.compile(rf"[^\W\d][\w-]*(?:\s+{_NUMBER}){{14,15}}"),
    # Four corners, a class and perhaps a flag for difficult objects.
    Look.DOTA: re.compile(rf"(?:{_NUMBER}\s+){{8}}[^\W\d][\w-]*(?:\s+\d)?"),
    # An image, then xmin,ymin,xmax,ymax,class for each box.
    Look.KERAS_YOLO: re.compile(rf".+\.[A-Za-z]{{3,4}}(?:\s+(?:{_NUMBER},){{4}}\d+)+"),
}


class Annotations(NamedTuple):
    paths: list[Path]
    look: Look

    def describe(self) -> str:
        names = some([shown(path) for path in self.paths[:3]], total=len(self.paths))
        return f"{names} {'looks' if len(self.paths) == 1 else 'look'} like {self.look}"


def find_annotations(tree: FileTree) -> list[Annotations]:
    """Returns the files that each go with one image, by split and extension, and those that describe many."""
    beside: dict[tuple[str | None, str], list[Path]] = defaultdict(list)
    others: list[Path] = []
    for folder, names in tree.other_files.items():
        split = tree.split_of(folder)
        for name in (name for name in names if not _HARMLESS.search(name)):
            if has_image(tree, name):
                beside[split, extension(name)].append(folder / name)
            elif extension(name) in _LISTS or _NAMED_SHEET.fullmatch(name):
                others.append(folder / name)
    found = []
    for paths in beside.values():
        looks = [_look_of_one(tree, path) for path in spread(paths, _FILES_SAMPLED)]
        look = max(filter(None, looks), key=looks.count, default=None)
        if look in BOX_LAYOUTS or (look and 10 * len(paths) * looks.count(look) > tree.image_count * len(looks)):
            found.append(Annotations(paths, look))  # a few notes among many images are no annotations
    lists = defaultdict(list)
    for path in others[:_MAX_LISTS]:  # the tree is breadth first, so these are the nearest
        if look := _look_of_list(tree, path):
            lists[look].append(path)
    return found + [Annotations(paths, look) for look, paths in lists.items()]


def has_image(tree: FileTree, name: str) -> bool:
    """Whether the file is named after an image, as 1.txt, 1.jpg.cat, gt_1.txt and 1_boxes.json are after 1.jpg."""
    stem = stem_of(name.rpartition(".")[0] or name)
    cores = (stem, stem.partition(".")[0], stem.partition("_")[2], stem.rpartition("_")[0])
    return any(map(tree.images_by_stem.__contains__, cores))


def _box_layout(text: str) -> Look | None:
    lines = [line.strip() for line in text.splitlines()[:_MAX_LINES]]
    return next((look for look, pattern in BOX_LAYOUTS.items() if any(map(pattern.fullmatch, lines))), None)


def _look_of_one(tree: FileTree, path: Path) -> Look | None:
    """Judges a file that goes with one image."""
    if _ARRAYS.fullmatch(path.name):
        return Look.ARRAYS
    text = tree.head(path).strip()
    if extension(path.name) == "json" and re.fullmatch(r"(\d{5})/\1\d+", f"{path.parent.name}/{path.stem}"):
        return Look.DOWNLOADS
    if text.startswith(("{", "[", "<")) or extension(path.name) in ("yaml", "yml"):
        is_label = _LABEL_KEY.search(text) and path.parent.name not in text
        return Look.COORDINATES if _SHAPE_KEY.search(text) else Look.LABELS if is_label else None
    if _COORDINATES.search(text):
        return _box_layout(text) or Look.COORDINATES
    is_note = _SOURCE_NOTE.search(text) or re.match(r"[\w ]+[:=]", text)  # such as "Camera: X100"
    return Look.LABELS if text and text != path.parent.name and not is_note else None


def _look_of_list(tree: FileTree, path: Path) -> Look | None:
    """Judges a file that may describe many images. One that only lists them, or repeats their folders, says nothing."""
    if _NAMED_SHEET.fullmatch(path.name):
        return Look.ARRAYS
    text = tree.head(path)
    if extension(path.name) == "json" and ('"segments_info"' in text or "panoptic" in path.name):
        return Look.PANOPTIC
    if extension(path.name) == "txt" and (layout := _box_layout(text)):
        return layout
    if len({*_images_named(tree, text)}) < min(tree.image_count, 2) or not tree.images:
        return Look.COORDINATES if holds_coordinates(text) and _has_row_for_each_image(tree, path) else None
    rest = _IMAGE_NAME.sub("", text)
    if _SHAPE_KEY.search(rest) or _COORDINATES.search(rest):
        return Look.COORDINATES
    rows = re.split(r"\}" if text.lstrip().startswith(("{", "[")) else "\n", text.strip().rstrip("}]"))[:_MAX_LINES]
    if len(rows) > 1 and mostly(partial(_is_pair, tree), rows):
        return Look.CAPTIONED_PAIRS if _CAPTION_KEY.search(rest) else Look.PAIRS
    has_labels = _LABEL_KEY.search(rest) or _CAPTION_KEY.search(rest) or re.search(r'""\s*:\s*["\d]', rest)
    repeats_folders = any(f'"{folder.name}"' in rest for folder in tree.images)
    return Look.LABELS if has_labels and not (repeats_folders or _SOURCE_NOTE.search(rest)) else None


def _images_named(tree: FileTree, text: str) -> Iterator[str]:
    """Yields the names of the tree's images in a text. A bare number is too likely to be something else."""
    words = _IMAGE_NAME.findall(text) or [word for word in re.findall(r"[\w-]{4,}", text) if not word.isdigit()]
    return (word for word in words if stem_of(re.split(r"[/\\]", word)[-1]) in tree.images_by_stem)


def _is_pair(tree: FileTree, row: str) -> bool:
    """Whether a row names two images, and not one by both its name and its path."""
    names = sorted({name for name in _images_named(tree, row) if "://" not in name}, key=len)
    return 2 <= len(names) <= 4 and not names[-1].endswith(f"/{names[0]}")


def _has_row_for_each_image(tree: FileTree, path: Path) -> bool:
    is_small = tree.size(path) < _MAX_BYTES_PER_ROW * tree.image_count
    return is_small and len(tree.system.read(path).strip().splitlines()) == tree.image_count
