"""Works out, from their names, which images in a tree are the masks of which others."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfbuild.model.masks import MaskInfo
from tfbuild.model.problems import Reason
from tfbuild.sources.discovery.tree import FileTree
from tfbuild.sources.masks.naming import STEM
from tfbuild.sources.masks.samples import examined, spread

_MASK_WORD = (
    r"masks?|seg(?:mentations?|maps?|ments?)?(?:class(?:png|aug)?)?|labels?(?:ids)?|labell?ed|lab|ann(?:ot(?:ations?)?)?"
    r"|gt(?:fine|coarse)?|ground[-_ ]?truths?|trimaps?|manual\d?|targets?|semantic|L"
)
_MASK_NAME = re.compile(rf"(?i)(?:^|[-_. /])(?:train|val|test|default)?(?:{_MASK_WORD})(?:$|[-_. /])")
_NOT_CLASS_IDS = re.compile(r"(?i)object|instance|panoptic|visuali[sz]|overlay|depth|disparity")
_DRAWN_OVER = re.compile(r"(?i)visuali[sz]|overla[yi]|blend|preview|[-_/]vi[sz](?![a-z])")
_COLORED = re.compile(r"(?i)colou?r|rgb")
_MOST_PLACES = 12


class Pairing(NamedTuple):
    """A way in which the images of one folder lead to masks."""

    images: Path
    masks: Path  # their folder
    image_names: str
    mask_names: str  # with the extension

    @property
    def pattern(self) -> Path:
        return self.masks / self.mask_names


def pairings_in(tree: FileTree) -> dict[Pairing, list[Path]]:
    """Returns the best pairing of each folder of images that has masks, with the paths of those."""
    pairs = _pairs(tree)
    candidates: dict[Path, list[Pairing]] = defaultdict(list)
    for pairing in filter(_names_a_mask, pairs):
        candidates[pairing.images].append(pairing)

    def rank(pairing: Pairing) -> tuple[object, ...]:
        text, images, masks = str(pairing.pattern.relative_to(tree.root.parent)), pairing.images, pairing.masks
        is_parallel = tree.split_of(images) == tree.split_of(masks), images.name == masks.name
        is_plain = not _NOT_CLASS_IDS.search(text), not _COLORED.search(text)
        nearness = len(os.path.commonpath([images, masks]))
        return is_parallel, is_plain, len(pairs[pairing]), nearness, -len(pairing.image_names), -len(text), text

    best = [max(pairings, key=rank) for pairings in candidates.values()]
    users = Counter(mask for pairing in best for mask in {*pairs[pairing].values()})

    def is_right(pairing: Pairing) -> bool:
        images, masks = [*pairs[pairing]], [*pairs[pairing].values()]
        is_shared = any(users[mask] > 1 for mask in masks)
        # Masks of another kind, and photos with the masks drawn over them, pair up with these just as the photos do.
        is_drawn_over = _DRAWN_OVER.search(f"{pairing.images.relative_to(tree.root.parent)}/{pairing.image_names}")
        return _look_like_masks(tree, masks) and not (is_shared and (is_drawn_over or _look_like_masks(tree, images)))

    return {pairing: [*pairs[pairing].values()] for pairing in best if is_right(pairing)}


def _pairs(tree: FileTree) -> dict[Pairing, dict[Path, Path]]:
    """Returns every way in which names match, with the mask that it gives to each image."""
    by_core: dict[str, dict[str, list[tuple[Path, str]]]] = defaultdict(lambda: defaultdict(list))
    for folder, names in tree.images.items():
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            if _MASK_NAME.search(f"{folder.relative_to(tree.root.parent)}/{stem}"):
                for core, pattern in _cores(name):
                    by_core[core][folder.name].append((folder, pattern + dot + suffix))
    pairs: dict[Pairing, dict[Path, Path]] = defaultdict(dict)
    for folder, names in tree.images.items() if by_core else ():
        for name in names:
            for core, pattern in _cores(name):
                places = by_core.get(core, {})  # each of a thousand videos may have a mask of this name
                for place in dict.fromkeys((folder.name, *islice(places, _MOST_PLACES))):
                    for masks, mask_names in places.get(place, ())[:_MOST_PLACES]:
                        if (masks, mask := mask_names.replace(STEM, core)) != (folder, name):
                            pairs[Pairing(folder, masks, pattern, mask_names)][folder / name] = masks / mask
    return pairs


def _cores(name: str) -> Iterator[tuple[str, str]]:
    """Yields each part of a name that an image may share with its mask, and the pattern that gives the name back."""
    stem = name.rpartition(".")[0] or name
    yield stem, STEM
    if prefix := re.match(r"[A-Za-z]+[-_.](?=.)", stem):
        yield stem[prefix.end() :], prefix[0] + STEM
    core = stem
    for _ in range(2):
        if not (suffix := re.search(r"(?<=.)[-_.][A-Za-z][A-Za-z0-9]*$", core)):
            break
        core = core[: suffix.start()]
        yield core, STEM + stem[len(core) :]


def _names_a_mask(pairing: Pairing) -> bool:
    """Whether what tells the mask's path from the image's has a word for masks, and not the other way round."""
    image, mask = {*pairing.images.parts, pairing.image_names}, {*pairing.masks.parts, Path(pairing.mask_names).stem}
    is_image_marked, is_mask_marked = (
        any(_MASK_NAME.search(part.replace(STEM, " ")) for part in parts) for parts in (image - mask, mask - image)
    )
    return is_mask_marked and not is_image_marked


def _look_like_masks(tree: FileTree, paths: list[Path]) -> bool:
    """A class may be called "mask" and hold photos of faces, so a few values must cover nearly all of the pixels."""

    def is_flat(found: MaskInfo | Reason) -> bool:
        if not isinstance(found, MaskInfo):
            return found == Reason.UNSUPPORTED_IMAGE  # the build then says how to save it
        counts = Counter(found.pixels)
        return sum(count for _, count in counts.most_common(32)) >= 0.97 * counts.total()

    sample = spread(paths, 4)
    return 2 * sum(is_flat(examined(tree.system, path)) for path in sample) > len(sample)


def joined(found: dict[Pairing, list[Path]], tree: FileTree) -> dict[Pairing, list[Path]]:
    """Joins the pairings of folders that lie alike below the images and the masks, as Cityscapes' cities do."""
    joined: dict[Pairing, list[Path]] = defaultdict(list)
    for pairing, masks in sorted(found.items()):
        images, folder = pairing.images, pairing.masks
        while (
            images.name == folder.name and images != tree.root and tree.split_of(images) == tree.split_of(images.parent)
        ):
            images, folder = images.parent, folder.parent
        joined[pairing._replace(images=images, masks=folder)] += masks
    return joined
