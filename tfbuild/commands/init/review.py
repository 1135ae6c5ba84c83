"""Tests the result of a trial, whatever its format, for what no user can have meant."""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, StrEnum, auto
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tfbuild.commands.init.trial import Trial
from tfbuild.formats.captions import holds_coordinates
from tfbuild.formats.discovery import TABLE_EXTENSIONS, FileTree, Proposal, possible_lists, read_head
from tfbuild.formats.finder import stem_of
from tfbuild.formats.registry import Kind
from tfbuild.formats.split_lists import (
    ImageLookup,
    agrees,
    held_out_classes,
    is_held_out_name,
    is_opaque_list,
    parse_list,
    split_named,
    split_of_list,
)
from tfbuild.formats.table.lists import read_partitions
from tfbuild.fs.file_system import read_file
from tfbuild.kinds.conversion import opened
from tfbuild.kinds.pillow import Image
from tfbuild.model.names import IMAGE_EXTENSIONS, extension, sniff
from tfbuild.model.problems import BadExample
from tfbuild.parsing.samples import mostly, spread
from tfbuild.text import counted, nfc, shown, some

PYTHON_SOURCE = 'a few lines of Python can read it: see format = "python" in docs/formats/python.md'
_TIME = re.compile(r"(?:19|20)\d\d[-/:_.]\d\d[-/:_.]\d\d(?:[T _].*)?|\d\d?:\d\d:\d\d\S*")
_SYNSET = re.compile(r"n\d{8}\b")
_MOST_TABLE_BYTES = 1 << 24
_FEW = 20  # among fewer labels, classes need not repeat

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

_IMAGES_SAMPLED = 40
_GROUPS = 12  # of which a few images each are opened as well, since the masks may be few
_PER_GROUP = 4
_SIDE = 192  # to which pictures are thinned
_FEW_VALUES = 32
_ICON_SIDE = 32  # the strokes of digits this small pass for texture
_FEW_FILES = 8  # in a folder that belongs to one photo
_NO_DIGITS = str.maketrans("", "", "0123456789")

T = TypeVar("T")


def review(tree: FileTree, proposal: Proposal, trial: Trial, annotations: list[Annotations]) -> list[str]:
    """Returns a message for each objection. What is merely left out goes into the proposal's warnings."""
    objections = [*_unread_annotations(tree, proposal, trial, annotations), *_held_out_classes(proposal, trial)]
    if not trial.failure:
        objections += stray_masks(tree, trial.image_classes)
        objections += _classes_of_one(proposal, trial)
        objections += _held_out_in_train(tree, proposal, trial)
        objections += _unread_partitions(tree, proposal, trial)
        objections += _lost_splits(tree, trial, annotations)
    return [*objections, *_unfollowed_lists(tree, proposal, trial)]


def _unread_annotations(
    tree: FileTree, proposal: Proposal, trial: Trial, annotations: list[Annotations]
) -> Iterator[str]:
    """Class folders fit any tree, so all annotations speak against them. Other formats have only some to fear."""
    kind, has_answers = proposal.traits.kind, trial.boxes or (trial.classes and not proposal.doubtful)
    values = (value for source in proposal.sources for value in (source.path, *source.settings.values()))
    named = {value for value in values if isinstance(value, Path)}
    unread = []
    for each in annotations:
        if kind is Kind.FOLDERS:
            paths = [path for path in each.paths if not (path in named or (proposal.claims and proposal.claims(path)))]
            if paths and all(_adds_to_a_class(tree, path, trial) for path in paths):
                proposal.warnings.append(f"{each._replace(paths=paths).describe()}, which the records will not hold")
            elif paths:
                unread.append(each._replace(paths=paths))
        elif kind is Kind.MASKS and each.look in (Look.PANOPTIC, Look.CAPTIONED_PAIRS):
            unread += [each] if each.look is Look.CAPTIONED_PAIRS or _are_panoptic(proposal, each) else []
        elif each.look in BOX_LAYOUTS and (has_answers or kind in (Kind.MASKS, Kind.RECORDS)):
            proposal.warnings.append(f"{each.describe()}, which tfbuild does not read")
        elif each.look in BOX_LAYOUTS:
            unread.append(each)
    if unread:
        yield f"{'; '.join(each.describe() for each in unread[:4])}. tfbuild does not read that, but {PYTHON_SOURCE}"


def _adds_to_a_class(tree: FileTree, path: Path, trial: Trial) -> bool:
    """Whether a file is filed under a class, as in Stanford Dogs or Caltech-101, and not under a scene or a batch."""
    folder = path.parent
    if _SYNSET.match(folder.name):
        return folder.name in trial.classes
    return folder.name in trial.classes and folder not in tree.images and not _has_image(tree, path.name)


def _are_panoptic(proposal: Proposal, annotations: Annotations) -> bool:
    """Whether the masks are those that these files explain, and not others of the same images."""
    return any(str(path.with_suffix("")) + os.sep in mask for path in annotations.paths for mask in proposal.companions)


def stray_masks(tree: FileTree, classes: Mapping[str, str | None]) -> Iterator[str]:
    if pairs := _find_stray_masks(tree, classes):
        mask, photo = pairs[0]
        others = f", and so do others, such as {shown(pairs[-1][0])}" if len(pairs) > 1 else ""
        yield (
            f"{shown(mask)} looks like a mask of {shown(photo)}{others}. Write a source that pairs the photos with "
            "their masks, as docs/formats/masks.md shows, or add the masks to a source's exclude"
        )


def _classes_of_one(proposal: Proposal, trial: Trial) -> Iterator[str]:
    """Row numbers, ids, times and sentences hardly repeat. Classes that the data lists as such need not."""
    counts = {name: count for name, count in trial.classes.items() if name not in trial.declared}
    total, where = sum(counts.values()), shown(proposal.sources[0].path)
    remedy = "Give the file that has the labels as the path, or set labelled = false on the source"
    if mostly(_TIME.fullmatch, counts):
        yield f"the classes of {where} look like dates or times ({some([*counts])}). {remedy}"
    elif total >= _FEW and len(counts) > 0.9 * total and proposal.format != "imagenet":
        yield (
            f"{where} gives {counted(len(counts), 'class')} to {counted(trial.splits.total(), 'image')} "
            f"({some([*counts])}), so they look like ids or captions. {remedy}"
        )


def _held_out_classes(proposal: Proposal, trial: Trial) -> Iterator[str]:
    names = held_out_classes(trial.classes.keys() - trial.declared)
    if names and (proposal.traits.kind is Kind.FOLDERS or mostly(split_named, trial.classes)):
        yield (
            f"{some(sorted(names))} in {shown(proposal.sources[0].path)} is named like held-out data, but would be "
            "a class. Give each split a source of its own"
        )


def _held_out_in_train(tree: FileTree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    """A list or an annotation file that is named train may take its images from anywhere."""
    is_stated = proposal.traits.kind is Kind.ANNOTATIONS or any("list" in each.settings for each in proposal.sources)
    splits = (None,) if is_stated else (None, "train")
    trained = {Path(each) for each in {os.path.dirname(path) for path in trial.images if trial.images[path] in splits}}
    folders = {each for folder in trained for each in (folder, *folder.parents) if tree.root in each.parents}
    beside_train = {folder.parent for folder in folders if split_named(folder.name) == "train"}

    def is_held_out(folder: Path) -> bool:
        is_twin = folder.parent in beside_train and split_named(folder.name) not in (None, "train", "trainval")
        return (is_twin or is_held_out_name(folder.name)) and folder.name not in trial.classes

    if held_out := sorted(map(shown, filter(is_held_out, folders))):
        yield f"{some(held_out)} is named like held-out data, but would go into train. Give it a source with a split"


def _unread_partitions(tree: FileTree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    """Finds a column of splits in a table whose name, such as metadata.csv, does not give it away."""
    used = {source.path for source in proposal.sources}
    paths = [path for path in tree.files("csv", "tsv") if path not in used and split_of_list(path.name) is None]
    if not paths or not trial.images or trial.splits.keys() - {None, "train"}:
        return
    find = ImageLookup(map(nfc, trial.images)).find_anywhere
    for path in paths:
        partitions = read_partitions(path, read_head(path, tree.system, tree.encoding, _MOST_TABLE_BYTES), find)
        if partitions and mostly(find, partitions.held_out()):
            yield (
                f'column "{partitions.heading}" of {shown(path)} holds out images that would go into train. '
                "Give each split a source of its own"
            )


def _lost_splits(tree: FileTree, trial: Trial, annotations: list[Annotations]) -> Iterator[str]:
    """Finds a split whose images are all left out, although they have annotations or class folders."""
    used = {Path(folder) for folder in {*map(os.path.dirname, trial.images)}}
    splits = {tree.split_of(folder) for folder in used}
    described = {tree.split_of(each.paths[0]) for each in annotations if len(each.paths) > 1}
    lost = [
        shown(folder)
        for folder in tree.images
        if (split := tree.split_of(folder)) not in splits
        and (split or "train" not in splits)
        and (folder.name in trial.classes or (split and split in described))
    ]
    if used and lost and not trial.problems:
        yield f"the images in {some(lost)} seem to have labels, but would be left out. Give them a source with a split"


def _unfollowed_lists(tree: FileTree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    """Beside lists that are followed, others are further folds or tasks, and put no held-out image into train."""
    if not (lists := _unused_lists(tree, proposal, trial)):
        return
    names = some([shown(path) for path in lists])
    has_held_out = any(split not in (None, "train") for split in trial.splits)
    follows_lists = proposal.traits.kind is Kind.ANNOTATIONS or any("list" in s.settings for s in proposal.sources)
    if has_held_out and (follows_lists or all(is_opaque_list(path.name) for path in lists)):
        proposal.warnings.append(f"did not use {names}, which may divide the images in another way")
        return
    remedy = "give each split annotations and a source of its own, or add a split column to a table"
    if proposal.traits.takes_split_lists:
        remedy = "give it a source with list and split. It needs the name of an image on each line"
    yield f"{names} looks like a split list, but its held-out images would go into train. To follow it, {remedy}"


def _unused_lists(tree: FileTree, proposal: Proposal, trial: Trial) -> list[Path]:
    """Returns the files that look like split lists, and name images that the proposal puts in another split."""
    used = {path for source in proposal.sources for path in (source.path, source.settings.get("list"))}
    paths = [path for path in possible_lists(tree) if path not in used]
    if proposal.traits.names_split_lists:  # such a file may, for example, make test.txt the validation split
        words = {word for source in proposal.sources for word in re.split(r"[^\w.-]", tree.head(source.path))}
        paths = [path for path in paths if path.name not in words]
    if not paths or not trial.images:
        return [path for path in paths if trial.failure and is_opaque_list(path.name)]
    splits = defaultdict(set)
    for image, split in trial.images.items():
        splits[nfc(image)].add(split or "train")
    find = ImageLookup({*map(nfc, tree.image_paths()), *splits}).find_anywhere

    def is_unused(path: Path) -> bool:
        if is_opaque_list(path.name):
            return True
        entries = parse_list(tree.head(path), find)
        found = [images for entry in entries if (images := find(entry.name))]
        if not found or 2 * len(found) < len(entries):
            return False
        if not (listed := split_of_list(path.name)):
            return not any(trial.splits)
        given = [{split for image in images for split in splits[image]} for images in found]
        if proposal.traits.kind is Kind.ANNOTATIONS and not any(given):
            return False  # these images have no annotations, and are counted as left out
        return not all(any(agrees(listed, split) for split in each) for each in given)

    return [*filter(is_unused, paths)]


# The files that look like annotations, in any format, show what a result misses.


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
            if _has_image(tree, name):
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


def _has_image(tree: FileTree, name: str) -> bool:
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


# Masks among the images that a result takes for photos are found by opening a sample. Few values alone do not make
# a mask, since drawings, digits and scanned text have few too. A mask also has a photo of its own shape, with a related
# name or close by.


def _find_stray_masks(tree: FileTree, classes: Mapping[str, str | None]) -> list[tuple[Path, Path]]:
    """Returns some masks, each with its photo, if many of these images are masks. `classes` is by an image's path."""
    picture = cache(partial(_picture, tree))
    relatives = _relatives(tree)

    def masks_among(paths: list[str], count: int, share: float) -> list[tuple[Path, Path]]:
        sample, found = sorted(map(Path, _sample(paths, count))), []
        for mask in (path for path in sample if picture(path).content in (_Content.REGIONS, _Content.BLANK)):
            candidates = relatives(mask, not picture(mask).is_on_white)
            if photo := next((path for path in candidates if picture(path).may_have(picture(mask))), None):
                found.append((mask, photo))
        drawn = [pair for pair in found if picture(pair[0]).content is _Content.REGIONS]
        return drawn if len(found) >= share * len(sample) else []

    in_groups = (pair for paths in _small_groups(classes) for pair in masks_among(paths, _PER_GROUP, 1))
    return masks_among([*classes], _IMAGES_SAMPLED, 1 / 6) or [*dict.fromkeys(in_groups)]


class _Content(Enum):
    PHOTO = auto()
    REGIONS = auto()  # flat ones, as in a mask
    BLANK = auto()  # as is the mask of a photo with no object
    OTHER = auto()


class _Picture(NamedTuple):
    content: _Content
    sides: tuple[int, ...] = ()  # sorted, since a photo may be turned
    is_on_white: bool = False  # as charts and clip art are, and few masks

    def may_have(self, mask: _Picture) -> bool:
        """Whether this is a photo of the mask's size, or of its shape, since some masks are stored smaller."""
        if self.content is not _Content.PHOTO:
            return False
        may_be_scaled = not mask.is_on_white and max(mask.sides) >= _ICON_SIDE
        scale = self.sides[1] / mask.sides[1] if may_be_scaled else 1
        return scale <= 4 and all(abs(own / scale - side) < 1 for own, side in zip(self.sides, mask.sides, strict=True))


def _small_groups(classes: Mapping[str, str | None]) -> Iterator[list[str]]:
    """Yields the images of the smallest classes, and those whose names end in the rarest ways, such as _m.png."""
    by_class, by_ending = defaultdict(list), defaultdict(list)
    for path, name in classes.items():
        by_class[name].append(path)
        by_ending[path[-len("_m.png") :].translate(_NO_DIGITS)].append(path)
    for groups in (by_class.values(), by_ending.values()):
        yield from sorted((paths for paths in groups if len(paths) >= _PER_GROUP), key=len)[:_GROUPS]


def _sample(items: list[T], count: int) -> list[T]:
    """Not at even steps, which could miss every mask where photos and masks alternate."""
    return random.Random(0).sample(items, min(count, len(items)))


def _relatives(tree: FileTree) -> Callable[[Path, bool], list[Path]]:
    """Returns a function that gives a few images that a mask could belong to. A loose tie is a number or a position."""

    @cache
    def by_number() -> dict[str, list[tuple[Path, str]]]:
        images: dict[str, list[tuple[Path, str]]] = defaultdict(list)
        for stem, places in tree.images_by_stem.items():
            images[_number_in(stem)] += places
        return images | {"": []}

    @cache
    def lone_images(top: Path) -> list[Path]:
        """Those that have a folder to themselves, in or just below `top`."""
        lone = (each for each, names in tree.images.items() if len(names) == 1 and top in (each, each.parent))
        return [folder / tree.images[folder][0] for folder in lone][:_FEW_FILES]

    @cache
    def twins(folder: Path) -> list[Path]:
        """The folders beside this one that have as many images."""
        alike = (each for each, names in tree.images.items() if len(names) == len(tree.images[folder]))
        return [each for each in alike if each.parent == folder.parent and each != folder][:_FEW_FILES]

    def relatives(mask: Path, loosely: bool) -> list[Path]:
        stem, folder = stem_of(mask.name), mask.parent
        cuts = [match.start() for match in re.finditer(r"[-_. ]", stem)]
        cores = (stem, *(stem[:cut] for cut in cuts), *(stem[cut + 1 :] for cut in cuts))
        places = {place for core in cores for place in tree.images_by_stem.get(core, ())}
        names = tree.images.get(folder, [])
        if loosely and mask.name in names:
            places.update(by_number().get(_number_in(stem), ()))
            places.update((each, tree.images[each][names.index(mask.name)]) for each in twins(folder))
        named = sorted(folder / name for folder, name in places)
        nearest = sorted(named, key=lambda path: -len(os.path.commonpath([path, mask])))[:4]
        beside = names if len(names) <= _FEW_FILES else []
        return [*nearest, *_sample(named, 4), *(folder / name for name in beside), *lone_images(folder.parent)]

    return relatives


def _number_in(stem: str) -> str:
    """Returns the longest number, as DRIVE's 21_training.tif and 21_manual1.gif share it, or ""."""
    digits: str = max(re.findall(r"\d+", stem), key=len, default="")
    return digits.lstrip("0") or digits[:1]


def _picture(tree: FileTree, path: Path) -> _Picture:
    with contextlib.suppress(BadExample):
        data = read_file(tree.system, str(path))
        with opened(data, sniff(data) or "png") as image:
            sides = tuple(sorted(image.size))
            image.draft(None, (4 * _SIDE, 4 * _SIDE))
            small = image.resize((min(image.width, _SIDE), min(image.height, _SIDE)), Image.Resampling.NEAREST)
            pixels = np.asarray(small.convert("RGB") if small.mode in ("1", "P") else small)
        return _judged(np.atleast_3d(pixels).astype(float), sides)
    return _Picture(_Content.OTHER)


def _judged(pixels: np.ndarray, sides: tuple[int, ...]) -> _Picture:
    values = pixels @ 256.0 ** np.arange(pixels.shape[2])  # one number for each colour
    kinds, counts = np.unique(values, return_counts=True)
    if len(kinds) == 1:
        return _Picture(_Content.BLANK, sides)
    steps = np.diff(values, append=values[:, -1:])
    is_even, ground = steps == 0, pixels[values == kinds[counts.argmax()]][0]
    figure = np.asarray((abs(pixels - ground) > 24).any(axis=2))
    has_few_values = np.sort(counts)[-_FEW_VALUES:].sum() > 0.97 * values.size
    # JPEG and feathering give a mask many values, but leave the inside of its objects even.
    is_soft = is_even.mean() > 0.5 and is_even[figure].sum() > 0.25 * figure.sum()
    if not (is_soft or (has_few_values and is_even.mean() > 0.7)):
        has_texture = max(values.shape) > _ICON_SIDE and (steps[:, 1:] * steps[:, :-1] < 0).mean() > 0.08
        return _Picture(_Content.PHOTO if has_texture or is_even.mean() < 0.3 else _Content.OTHER, sides)
    inner = figure[1:-1, 1:-1] & figure[:-2, 1:-1] & figure[2:, 1:-1] & figure[1:-1, :-2] & figure[1:-1, 2:]
    is_thin, is_on_white = inner.sum() < 0.7 * figure.sum(), ground[:3].min() > 200
    # Thin lines on white are a drawing or a text. On black, they may be cracks or vessels.
    return _Picture(_Content.OTHER if is_thin and is_on_white else _Content.REGIONS, sides, is_on_white)
