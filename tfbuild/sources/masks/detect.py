"""Detects images that have masks, and proposes a source for each folder or split list of them."""

import re
from pathlib import Path

from tfbuild.model.masks import MaskInfo
from tfbuild.model.names import extension
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.split_lists import plain_text_lists
from tfbuild.sources.discovery.tree import IMAGE_FOLDERS, FileTree
from tfbuild.sources.masks.meaning import meaning_of
from tfbuild.sources.masks.naming import STEM
from tfbuild.sources.masks.pairing import Pairing, joined, pairings_in
from tfbuild.sources.masks.samples import examined, spread


def detect(tree: FileTree) -> Proposal:
    proposal = Proposal("masks", [])
    found = pairings_in(tree) if tree.path == tree.root and tree.image_count > 1 else {}
    if not found and tree.path == tree.root and tree.root.name.lower() in IMAGE_FOLDERS:
        found = {each: masks for each, masks in pairings_in(tree.parent_tree).items() if each.images == tree.root}
    for pairing, masks in joined(found, tree).items():
        settings = {
            "masks": pairing.pattern,
            "image_names": None if pairing.image_names == STEM else pairing.image_names,
        }
        split = tree.split_of(pairing.images) or tree.split_of(pairing.masks)
        has_split_folders = any(tree.split_of(mask.parent) for mask in masks) and not split
        lists = [] if split or has_split_folders else _split_lists(tree, pairing)
        sources = [ProposedSource(pairing.images, name, settings | {"list": path}) for name, path in lists]
        proposal.sources += sources or [ProposedSource(pairing.images, split, settings)]
    if found:
        masks = [mask for each in found.values() for mask in each]
        sample = [info for path in spread(masks) if isinstance(info := examined(tree.system, path), MaskInfo)]
        meaning = meaning_of(tree, sample, proposal)
        for source in proposal.sources:
            source.settings |= meaning
        _add_unlabelled_test_set(tree, proposal)
        proposal.claims = lambda path: path == meaning.get("classes") or _accompanies(tree, path, masks)
        proposal.companions = {str(mask) for mask in masks}
    return proposal


def _accompanies(tree: FileTree, path: Path, masks: list[Path]) -> bool:
    """Whether a file only lists the images or the masks, and so is no table of labels."""
    if extension(path.name) not in ("csv", "tsv"):
        return extension(path.name) == "txt"
    cells = {*re.split(r'[\s,;"]+', tree.head(path))}
    return any(str(mask).endswith(tuple(f"/{cell}" for cell in cells)) for mask in spread(masks))


def _split_lists(tree: FileTree, pairing: Pairing) -> list[tuple[str, Path]]:
    """VOC has lists for several tasks, of which only those for segmentation name images that have masks."""
    folders = [folder for folder in tree.other_files if folder.name.lower() == "segmentation"]
    lists = plain_text_lists(tree, folders[0] if folders else tree.root, tree.images_below(pairing.images))
    if not lists and folders and len(names := tree.other_files[folders[0]]) == 1:  # CVAT's default.txt
        return [(tree.split_of(folders[0] / names[0]) or "train", folders[0] / names[0])]
    return [(each.split, each.path) for each in lists]


def _add_unlabelled_test_set(tree: FileTree, proposal: Proposal) -> None:
    """Competitions keep the masks of the test images to themselves."""
    if all(source.split not in (None, "test") for source in proposal.sources):
        folders = [folder for folder in tree.images if tree.split_of(folder) == "test"]
        if len(folders) == 1:
            proposal.sources.append(ProposedSource(folders[0], "test", {"labelled": False}))
