"""Tests the result of a trial, whatever its format, for what no user can have meant."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tfbuild.commands.init.annotation_search import BOX_LAYOUTS, Annotations, Look, has_image
from tfbuild.commands.init.mask_search import stray_masks
from tfbuild.commands.init.trial import Trial
from tfbuild.formats.discovery import FileTree, Proposal, possible_lists, read_head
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
from tfbuild.parsing.samples import mostly
from tfbuild.text import counted, nfc, shown, some

PYTHON_SOURCE = 'a few lines of Python can read it: see format = "python" in docs/formats/python.md'
_TIME = re.compile(r"(?:19|20)\d\d[-/:_.]\d\d[-/:_.]\d\d(?:[T _].*)?|\d\d?:\d\d:\d\d\S*")
_SYNSET = re.compile(r"n\d{8}\b")
_MOST_TABLE_BYTES = 1 << 24
_FEW = 20  # among fewer labels, classes need not repeat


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
    return folder.name in trial.classes and folder not in tree.images and not has_image(tree, path.name)


def _are_panoptic(proposal: Proposal, annotations: Annotations) -> bool:
    """Whether the masks are those that these files explain, and not others of the same images."""
    return any(str(path.with_suffix("")) + os.sep in mask for path in annotations.paths for mask in proposal.companions)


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
