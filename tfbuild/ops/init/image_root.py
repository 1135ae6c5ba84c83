"""Finds the folder in which the images that an annotation names lie."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfbuild.ops.init.proposal import ProposedSource
from tfbuild.ops.init.tree import IMAGE_FOLDERS, Tree
from tfbuild.sources.common.finder import stem_of

_MOST_NAMES = 300


def draft_for(
    tree: Tree, path: Path, names: Sequence[str], keys: dict[str, Any] | None = None, split: str | None = None
) -> ProposedSource:
    """A source for the annotations at `path`, which name the images `names`."""
    own, split = path if path.is_dir() else path.parent, split or tree.split_of(path)
    names = list(dict.fromkeys(name.strip().replace("\\", "/") for name in names[:: len(names) // _MOST_NAMES + 1]))
    folder, missing = _image_root(tree, own, names, split)
    keys = {"images": None if folder == own else folder, **(keys or {})}
    return ProposedSource(
        path, split, keys, has_images=folder is not None and 2 * len(missing) <= len(names), missing=missing
    )


def _image_root(tree: Tree, own: Path, names: list[str], split: str | None) -> tuple[Path | None, list[str]]:
    """The folder, if any of the images is near, and the names that fit none. `own` is the annotation's folder."""
    missing = [name for name in names if name.startswith("/") or not os.path.isfile(os.path.join(own, name))]
    if 2 * len(missing) < len(names):
        return own, missing
    folder, missing = _search(tree.own_folder, own, names, split)
    if tree.images or 2 * len(missing) <= len(names):
        return folder, missing
    return min((folder, missing), _search(tree.surroundings, own, names, split), key=lambda found: len(found[1]))


def _search(tree: Tree, own: Path, names: list[str], split: str | None) -> tuple[Path | None, list[str]]:
    def likeliest(name: str) -> list[Path]:
        *folders, base = name.split("/")
        ranked = defaultdict(list)
        for image in (folder / file for folder, file in tree.stems.get(stem_of(base), ())):
            root, shared = image.parent, 0
            while shared < len(folders) and root.name.casefold() == folders[-1 - shared].casefold():
                if root == root.parent or (root == tree.root and name.startswith("/")):
                    break
                root, shared = root.parent, shared + 1
            nearness = len(os.path.commonpath([own, image]).split(os.sep))
            same_split = _kind(tree.split_of(image.parent)) == _kind(split)
            ranked[shared, same_split, image.name == base, nearness, root.name.lower() in IMAGE_FOLDERS].append(root)
        return ranked[max(ranked)] if ranked else []

    by_name = {name: likeliest(name) for name in names}
    choices, missing = [roots for roots in by_name.values() if roots], [name for name in names if not by_name[name]]
    if not choices:
        return None, missing
    votes = Counter(root for roots in choices for root in set(roots))
    chosen = [max(sorted(roots), key=votes.__getitem__) for roots in choices]
    # An image that is missing from its own split may have a namesake in another.
    chosen = [root for root in chosen if split and _kind(tree.split_of(root)) == _kind(split)] or chosen
    return Path(os.path.commonpath(chosen)), missing


def _kind(split: str | None) -> str:
    """The same for val, valid and validation."""
    return (split or "")[:3]
