"""Detects images that have masks, and works out the pattern of the masks' paths and what their values mean."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.model.masks import IGNORED, Legend, MaskInfo, Palettes, color_value, grey_level
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.split_lists import plain_text_lists
from tfbuild.sources.discovery.tree import IMAGE_FOLDERS, FileTree
from tfbuild.sources.masks.legend import MaskClass, classes_in_file
from tfbuild.sources.masks.naming import STEM
from tfbuild.text import shown, some

_MASK_WORD = (
    r"masks?|seg(?:mentations?|maps?|ments?)?(?:class(?:png|aug)?)?|labels?(?:ids)?|labell?ed|lab|ann(?:ot(?:ations?)?)?"
    r"|gt(?:fine|coarse)?|ground[-_ ]?truths?|trimaps?|manual\d?|targets?|semantic|L"
)
_MASK_NAME = re.compile(rf"(?i)(?:^|[-_. /])(?:train|val|test|default)?(?:{_MASK_WORD})(?:$|[-_. /])")
_NOT_CLASS_IDS = re.compile(r"(?i)object|instance|panoptic|visuali[sz]|overlay|depth|disparity")
_DRAWN_OVER = re.compile(r"(?i)visuali[sz]|overla[yi]|blend|preview|[-_/]vi[sz](?![a-z])")
_COLORED = re.compile(r"(?i)colou?r|rgb")
_CLASS_FILE = re.compile(r"(?i).*(?:label|class|colou?r|categor|object).*")
_SAMPLE = 24
_MOST_PLACES = 12


class _Pairing(NamedTuple):
    """A way in which the images of one folder lead to masks."""

    images: Path
    masks: Path  # their folder
    image_names: str
    mask_names: str  # with the extension

    @property
    def pattern(self) -> Path:
        return self.masks / self.mask_names


def detect(tree: FileTree) -> Proposal:
    proposal = Proposal("masks", [])
    found = _pairings(tree) if tree.path == tree.root and tree.image_count > 1 else {}
    if not found and tree.path == tree.root and tree.root.name.lower() in IMAGE_FOLDERS:
        found = {each: masks for each, masks in _pairings(tree.parent_tree).items() if each.images == tree.root}
    for pairing, masks in _joined(found, tree).items():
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
        sample = [info for path in _spread(masks) if isinstance(info := _examined(tree, path), MaskInfo)]
        meaning = _meaning(tree, sample, proposal)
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
    return any(str(mask).endswith(tuple(f"/{cell}" for cell in cells)) for mask in _spread(masks))


def _pairings(tree: FileTree) -> dict[_Pairing, list[Path]]:
    """Returns the best pairing of each folder of images that has masks, with the paths of those."""
    pairs = _pairs(tree)
    candidates: dict[Path, list[_Pairing]] = defaultdict(list)
    for pairing in filter(_names_a_mask, pairs):
        candidates[pairing.images].append(pairing)

    def rank(pairing: _Pairing) -> tuple[object, ...]:
        text, images, masks = str(pairing.pattern.relative_to(tree.root.parent)), pairing.images, pairing.masks
        is_parallel = tree.split_of(images) == tree.split_of(masks), images.name == masks.name
        is_plain = not _NOT_CLASS_IDS.search(text), not _COLORED.search(text)
        nearness = len(os.path.commonpath([images, masks]))
        return is_parallel, is_plain, len(pairs[pairing]), nearness, -len(pairing.image_names), -len(text), text

    best = [max(pairings, key=rank) for pairings in candidates.values()]
    users = Counter(mask for pairing in best for mask in {*pairs[pairing].values()})

    def is_right(pairing: _Pairing) -> bool:
        images, masks = [*pairs[pairing]], [*pairs[pairing].values()]
        is_shared = any(users[mask] > 1 for mask in masks)
        # Masks of another kind, and photos with the masks drawn over them, pair up with these just as the photos do.
        is_drawn_over = _DRAWN_OVER.search(f"{pairing.images.relative_to(tree.root.parent)}/{pairing.image_names}")
        return _look_like_masks(tree, masks) and not (is_shared and (is_drawn_over or _look_like_masks(tree, images)))

    return {pairing: [*pairs[pairing].values()] for pairing in best if is_right(pairing)}


def _pairs(tree: FileTree) -> dict[_Pairing, dict[Path, Path]]:
    """Returns every way in which names match, with the mask that it gives to each image."""
    by_core: dict[str, dict[str, list[tuple[Path, str]]]] = defaultdict(lambda: defaultdict(list))
    for folder, names in tree.images.items():
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            if _MASK_NAME.search(f"{folder.relative_to(tree.root.parent)}/{stem}"):
                for core, pattern in _cores(name):
                    by_core[core][folder.name].append((folder, pattern + dot + suffix))
    pairs: dict[_Pairing, dict[Path, Path]] = defaultdict(dict)
    for folder, names in tree.images.items() if by_core else ():
        for name in names:
            for core, pattern in _cores(name):
                places = by_core.get(core, {})  # each of a thousand videos may have a mask of this name
                for place in dict.fromkeys((folder.name, *islice(places, _MOST_PLACES))):
                    for masks, mask_names in places.get(place, ())[:_MOST_PLACES]:
                        if (masks, mask := mask_names.replace(STEM, core)) != (folder, name):
                            pairs[_Pairing(folder, masks, pattern, mask_names)][folder / name] = masks / mask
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


def _names_a_mask(pairing: _Pairing) -> bool:
    """Whether what tells the mask's path from the image's has a word for masks, and not the other way round."""
    image, mask = {*pairing.images.parts, pairing.image_names}, {*pairing.masks.parts, Path(pairing.mask_names).stem}
    is_image_marked, is_mask_marked = (
        any(_MASK_NAME.search(part.replace(STEM, " ")) for part in parts) for parts in (image - mask, mask - image)
    )
    return is_mask_marked and not is_image_marked


def _spread(paths: list[Path], count: int = _SAMPLE) -> list[Path]:
    return paths[:: len(paths) // count + 1]


def _examined(tree: FileTree, path: Path) -> MaskInfo | Reason:
    from tfbuild.images.masks import examine_mask

    try:
        return examine_mask(tree.system.read(path))
    except BadExample as error:
        return error.problem.reason
    except OSError:
        return Reason.MISSING_FILE


def _look_like_masks(tree: FileTree, paths: list[Path]) -> bool:
    """A class may be called "mask" and hold photos of faces, so a few values must cover nearly all of the pixels."""

    def is_flat(found: MaskInfo | Reason) -> bool:
        if not isinstance(found, MaskInfo):
            return found == Reason.UNSUPPORTED_IMAGE  # the build then says how to save it
        counts = Counter(found.pixels)
        return sum(count for _, count in counts.most_common(32)) >= 0.97 * counts.total()

    sample = _spread(paths, 4)
    return 2 * sum(is_flat(_examined(tree, path)) for path in sample) > len(sample)


def _joined(found: dict[_Pairing, list[Path]], tree: FileTree) -> dict[_Pairing, list[Path]]:
    """Joins the pairings of folders that lie alike below the images and the masks, as Cityscapes' cities do."""
    joined: dict[_Pairing, list[Path]] = defaultdict(list)
    for pairing, masks in sorted(found.items()):
        images, folder = pairing.images, pairing.masks
        while (
            images.name == folder.name and images != tree.root and tree.split_of(images) == tree.split_of(images.parent)
        ):
            images, folder = images.parent, folder.parent
        joined[pairing._replace(images=images, masks=folder)] += masks
    return joined


def _split_lists(tree: FileTree, pairing: _Pairing) -> list[tuple[str, Path]]:
    """VOC has lists for several tasks, of which only those for segmentation name images that have masks."""
    folders = [folder for folder in tree.other_files if folder.name.lower() == "segmentation"]
    lists = plain_text_lists(tree, folders[0] if folders else tree.root, tree.images_below(pairing.images))
    if not lists and folders and len(names := tree.other_files[folders[0]]) == 1:  # CVAT's default.txt
        return [(tree.split_of(folders[0] / names[0]) or "train", folders[0] / names[0])]
    return [(each.split, each.path) for each in lists]


def _meaning(tree: FileTree, sample: list[MaskInfo], proposal: Proposal) -> dict[str, Any]:
    """Returns the settings that say what the values of these masks are."""
    palettes = Palettes()
    for info in sample:
        palettes.add(info)
    if palettes.are_reordered:
        sample = [_by_color(info) for info in sample]
    if _are_black_and_white(sample):
        return {"binary": True}
    for path in tree.files("csv", "txt", "tsv", "names"):
        if _CLASS_FILE.fullmatch(path.name) and tree.size(path) < 2**20:
            with contextlib.suppress(TfbuildError):
                if _covers(classes_in_file(path, tree.source_files), sample):
                    return {"classes": path}
    if palettes.are_reordered or any(info.kind == "color" for info in sample):
        colors = sorted(
            {color for info in sample for value in info.pixels if (color := _color(info, value)) != IGNORED}
        )
        names = [f"#{color & 0xFFFFFF:06x}" for color in colors]
        proposal.warnings.append(
            f"the masks have colours, and no file here names them. Each colour in {len(sample)} of the masks is now a "
            f"class ({some(names)}): name them in the source's classes, and add any that is missing"
        )
        return {"classes": {name[1:]: name for name in names}}
    proposal.warnings.append(
        f"no file in {shown(tree.root)} names the values in the masks, so each class is called by its value. "
        "To name them, give the source classes = { background = 0, ... }"
    )
    if any(info.pixels.get(IGNORED, 0) > sum(info.pixels.values()) / 4 for info in sample):
        proposal.warnings.append(
            "much of some masks has the value 255, which marks pixels to ignore. "
            'If it is a class, give the source classes with colours, such as "#ffffff" for 255'
        )
    return {}


def _color(info: MaskInfo, value: int) -> int:
    return color_value(value, value, value) if info.kind == "grey" and value < 256 else info.palette.get(value, value)


def _by_color(info: MaskInfo) -> MaskInfo:
    """Describes a mask as if it were saved without its palette."""
    if not info.palette:
        return info
    pixels = Counter[int]()
    for position, count in info.pixels.items():
        pixels[info.palette[position]] += count
    return replace(info, kind="color", pixels=pixels, palette={})


def _are_black_and_white(sample: list[MaskInfo]) -> bool:
    levels = Counter[int | None]()
    for info in sample:
        for value, count in info.pixels.items():
            levels[grey_level(value) if info.kind == "color" else value] += count
    if levels.keys() - {0} in ({255}, {2**16 - 1}):
        return True
    dark, light = (sum(levels[level] for level in side) for side in (range(16), range(240, 256)))
    has_soft_edges = len(levels) > 16 or all(info.is_lossy for info in sample)
    return has_soft_edges and levels.keys() <= {*range(256)} and light > 0 and dark + light >= 0.95 * levels.total()


def _covers(classes: list[MaskClass], sample: list[MaskInfo]) -> bool:
    legend = Legend({each.value: each.name for each in classes})

    def is_named(info: MaskInfo, value: int) -> bool:
        return (_color(info, value) if legend.has_colors else value) in legend.names

    return all(value == IGNORED or is_named(info, value) for info in sample for value in info.pixels)


def _add_unlabelled_test_set(tree: FileTree, proposal: Proposal) -> None:
    """Competitions keep the masks of the test images to themselves."""
    if all(source.split not in (None, "test") for source in proposal.sources):
        folders = [folder for folder in tree.images if tree.split_of(folder) == "test"]
        if len(folders) == 1:
            proposal.sources.append(ProposedSource(folders[0], "test", {"labelled": False}))
