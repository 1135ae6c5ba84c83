"""Finds the split lists that came with the data, and names those that a proposal leaves unused."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.model.names import extension
from tfbuild.ops.init.proposal import Proposal
from tfbuild.ops.init.tree import Tree, head_of
from tfbuild.ops.init.trial import Trial
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.split_lists import ImageLookup, agrees, is_opaque_list, parse_list, split_of_list
from tfbuild.text import nfc, shown, some


class SplitList(NamedTuple):
    path: Path
    split: str
    labels: dict[str, str]  # for each image that it names, what follows the name


def list_files(tree: Tree) -> Iterator[Path]:
    """The files that are named like split lists, other than the label file of an image such as train_1.jpg."""
    paths = [folder / name for folder, names in tree.others.items() for name in names]
    paths = [path for path in paths if split_of_list(path.name) is not None and "submission" not in path.name.lower()]
    own = {path for path in paths if stem_of(path.stem) in tree.stems and not path.stem.isalpha()}
    return (path for path in paths if path not in own and path.is_file())


def read_lists(tree: Tree, paths: Iterable[Path], images: Sequence[str], moved: bool = False) -> list[SplitList]:
    """The files among `paths` that list one split, and in which at least half of the names are of `images`.

    With `moved`, the images need not be in the folders that a list names.
    """
    paths = [path for path in paths if split_of_list(path.name)]
    lookup, lists = ImageLookup(images if paths else ()), []
    find = lookup.find_anywhere if moved else lookup.find
    for path in paths:
        try:
            is_list = any(find(entry.name) for entry in parse_list(head_of(path), find))
            entries = parse_list(tree.context.read_text(path), find) if is_list else []
        except TfbuildError:
            continue
        found = [(fits[0], entry.label) for entry in entries if len(fits := find(entry.name)) == 1]
        if found and 2 * len(found) >= len(entries):
            lists.append(SplitList(path, split_of_list(path.name) or "", dict(found)))
    return lists


def text_lists(tree: Tree, folder: Path, images: Sequence[str]) -> list[SplitList]:
    """The lists at or below `folder` that divide `images` among splits, in the plain form that VOC and YOLO read."""
    paths = (path for path in list_files(tree) if path.is_relative_to(folder) and extension(path.name) == "txt")
    lists = [each for each in read_lists(tree, paths, images, moved=True) if not any(each.labels.values())]
    lists = one_division(lists)
    return lists if any(each.split == "train" for each in lists) else []


def one_division(lists: list[SplitList]) -> list[SplitList]:
    """Of lists that divide the images in several ways, such as train1 to train10, those of the first way."""
    lists = sorted(lists, key=lambda each: (extension(each.path.name) != "txt", len(each.path.name), each.path))
    splits = {each.split for each in lists}
    chosen: list[SplitList] = []
    taken: set[str] = set()
    if "train" not in splits and (both := next((each for each in lists if each.split == "trainval"), None)):
        chosen.append(both._replace(split="train"))
        taken.update(both.labels)
        lists = [each for each in lists if each.split == "test" or taken.isdisjoint(each.labels)]
    for each in lists:
        is_first = not any(agrees(each.split, other.split) for other in chosen)
        if each.split != "trainval" and is_first:
            chosen.append(each)
            taken.update(each.labels)
    for each in lists:  # a split may come in several files
        if each.split != "trainval" and taken.isdisjoint(each.labels):
            chosen.append(each)
            taken.update(each.labels)
    return chosen


def unused_lists(tree: Tree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    """A warning, if a file that looks like a split list has images that the proposal does not put in its split."""
    used = {path for draft in proposal.drafts for path in (draft.path, draft.keys.get("list"))}
    # A YOLO data file names its own lists, and may call test.txt the validation split.
    named = " ".join(head_of(draft.path) for draft in proposal.drafts if proposal.format == "yolo")
    paths = [path for path in list_files(tree) if path not in used and path.name not in re.split(r"[^\w.-]", named)]
    if not paths or not trial.images:
        return
    splits = defaultdict(set)
    for path, split in trial.images.items():
        splits[nfc(path)].add(split or "train")
    images = [nfc(os.path.join(folder, name)) for folder, names in tree.images.items() for name in names]
    find = ImageLookup({*images, *splits}).find_anywhere

    def is_unused(path: Path) -> bool:
        if is_opaque_list(path.name):
            return True
        entries = parse_list(head_of(path), find)
        found = [fits for entry in entries if (fits := find(entry.name))]
        if not found or 2 * len(found) < len(entries):
            return False
        if not (listed := split_of_list(path.name)):
            return not any(trial.splits)
        return not all(any(agrees(listed, split) for image in fits for split in splits[image]) for fits in found)

    if unused := [shown(path) for path in paths if is_unused(path)]:
        remedy = "give it a source with list and split. It needs the name of an image on each line"
        if proposal.format not in ("folders", "imagenet", "voc", "yolo"):
            remedy = "give each split annotations and a source of its own, or add a split column to a table"
        yield (
            f"did not use {some(unused)}, which may list the images of a split, so held-out images may be in train. "
            f"To follow such a list, {remedy}"
        )
