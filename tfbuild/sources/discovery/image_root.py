"""Finds the image root of an annotation file: the folder that its names of images are relative to."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.discovery.proposal import ProposedSource
from tfbuild.sources.discovery.tree import IMAGE_FOLDERS, FileTree

_SAMPLE_SIZE = 300


class _ImageRoot(NamedTuple):
    folder: Path | None  # None if no image was found
    missing: list[str]  # the names that match no image


def propose_source(
    tree: FileTree,
    path: Path,
    names: Sequence[str],
    *,
    settings: dict[str, Any] | None = None,
    split: str | None = None,
) -> ProposedSource:
    """Returns a source for the annotations at `path`, with `images` set to the folder in which `names` are found."""
    start, split = tree.folder_of(path), split or tree.split_of(path)
    names = list(dict.fromkeys(name.strip().replace("\\", "/") for name in names[:: len(names) // _SAMPLE_SIZE + 1]))
    folder, missing = _find_root(tree, names, start=start, split=split)
    settings = {"images": None if folder == start else folder, **(settings or {})}
    has_images = folder is not None and 2 * len(missing) <= len(names)
    return ProposedSource(path, split, settings, has_images=has_images, missing_images=missing)


def _find_root(tree: FileTree, names: list[str], *, start: Path, split: str | None) -> _ImageRoot:
    """Tries the annotation's folder `start`, then the whole tree, then the folders beside a tree that has no images."""
    missing = [name for name in names if name.startswith("/") or not tree.system.is_file(start / name)]
    if 2 * len(missing) < len(names):
        return _ImageRoot(start, missing)
    found = _search(tree.root_tree, names, start=start, split=split)
    if tree.images or 2 * len(found.missing) <= len(names):
        return found
    return min(found, _search(tree.parent_tree, names, start=start, split=split), key=lambda each: len(each.missing))


def _search(tree: FileTree, names: list[str], *, start: Path, split: str | None) -> _ImageRoot:
    """Lets each name vote for the roots that suit it best, and returns the folder that holds all the winners."""

    def in_split(folder: Path) -> bool:
        return (tree.split_of(folder) or "")[:3] == (split or "")[:3]  # val, valid and validation are one split

    def best_roots(name: str) -> list[Path]:
        *folders, base = name.split("/")
        by_rank = defaultdict(list)
        for image in (folder / file for folder, file in tree.images_by_stem.get(stem_of(base), ())):
            root, shared = image.parent, 0  # how many of the name's folders the image's path ends with
            while shared < len(folders) and root.name.casefold() == folders[-1 - shared].casefold():
                if root == root.parent or (root == tree.root and name.startswith("/")):
                    break
                root, shared = root.parent, shared + 1
            nearness = len(os.path.commonpath([start, image]).split(os.sep))
            rank = shared, in_split(image.parent), image.name == base, nearness, root.name.lower() in IMAGE_FOLDERS
            by_rank[rank].append(root)
        return by_rank[max(by_rank)] if by_rank else []

    by_name = {name: best_roots(name) for name in names}
    choices, missing = [roots for roots in by_name.values() if roots], [name for name in names if not by_name[name]]
    if not choices:
        return _ImageRoot(None, missing)
    votes = Counter(root for roots in choices for root in set(roots))
    winners = [max(sorted(roots), key=votes.__getitem__) for roots in choices]
    # An image that is missing from its own split may have matched one of the same name in another split.
    winners = [root for root in winners if split and in_split(root)] or winners
    return _ImageRoot(Path(os.path.commonpath(winners)), missing)
