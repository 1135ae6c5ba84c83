"""Finds the folder in which the images that an annotation names lie."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tfbuild.init.tree import IMAGE_FOLDERS, Tree
from tfbuild.sources.common.finder import stem_of

_MOST_NAMES = 300


def image_folder(tree: Tree, own: Path, names: Sequence[str], split: str | None) -> Path | None:
    """`own` is the annotation's folder. None if most of the images are nowhere near."""
    names = list(dict.fromkeys(name.strip().replace("\\", "/") for name in names[:: len(names) // _MOST_NAMES + 1]))
    if 2 * sum(not name.startswith("/") and os.path.isfile(os.path.join(own, name)) for name in names) > len(names):
        return own
    found = _search(tree.own_folder, own, names, split)
    return found if found or tree.images else _search(tree.surroundings, own, names, split)


def _search(tree: Tree, own: Path, names: list[str], split: str | None) -> Path | None:
    wanted = {stem_of(name.rpartition("/")[2]) for name in names}
    by_stem = defaultdict(list)
    for folder, files in tree.images.items():
        for file in files:
            if (stem := stem_of(file)) in wanted:
                by_stem[stem].append(folder / file)

    def likeliest(name: str) -> list[Path]:
        *folders, base = name.split("/")
        ranked = defaultdict(list)
        for image in by_stem[stem_of(base)]:
            root, shared = image.parent, 0
            while shared < len(folders) and root.name.casefold() == folders[-1 - shared].casefold():
                if root == root.parent or (root == tree.root and name.startswith("/")):
                    break
                root, shared = root.parent, shared + 1
            nearness = len(os.path.commonpath([own, image]).split(os.sep))
            same_split = _kind(tree.split_of(image.parent)) == _kind(split)
            ranked[shared, same_split, image.name == base, nearness, root.name.lower() in IMAGE_FOLDERS].append(root)
        return ranked[max(ranked)] if ranked else []

    choices = [roots for name in names if (roots := likeliest(name))]
    if 2 * len(choices) < len(names) or not choices:
        return None
    votes = Counter(root for roots in choices for root in set(roots))
    chosen = [max(sorted(roots), key=votes.__getitem__) for roots in choices]
    # An image that is missing from its own split may have a namesake in another.
    chosen = [root for root in chosen if split and _kind(tree.split_of(root)) == _kind(split)] or chosen
    return Path(os.path.commonpath(chosen))


def _kind(split: str | None) -> str:
    """The same for val, valid and validation."""
    return (split or "")[:3]
