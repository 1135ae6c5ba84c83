"""Detects images that have masks, and proposes a source for each folder or split list of them."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.formats.context import Indexed
from tfbuild.formats.discovery import (
    IMAGE_FOLDERS,
    FileTree,
    Proposal,
    ProposedSource,
    SplitList,
    first_fold,
    possible_lists,
    read_lists,
)
from tfbuild.formats.finder import stem_of
from tfbuild.formats.masks.legend import (
    MaskClass,
    classes_in_file,
    color_of,
    examined,
    ignored_colors,
    legend_of,
    unnamed_values,
    white_classes,
)
from tfbuild.formats.masks.source import ANY_EXTENSION, STEM, MaskNaming, names_in_lists
from tfbuild.formats.split_lists import agrees
from tfbuild.model.masks import DEEP_WHITE, IGNORED, MaskInfo, MaskSurvey, describe_value, grey_level
from tfbuild.model.names import extension
from tfbuild.model.problems import Reason
from tfbuild.parsing.samples import mostly, spread
from tfbuild.text import shown, some

_MASK_WORD = (
    r"masks?|seg(?:mentations?|maps?|ments?)?(?:class(?:png|aug)?)?|labels?(?:ids)?|labell?ed|lab|ann(?:ot(?:ations?)?)?"
    r"|gt(?:fine|coarse)?|ground[-_ ]?truths?|trimaps?|manual\d?|\d(?:st|nd)HO|targets?|semantic|L"
)
_MASK_NAME = re.compile(rf"(?i)(?:^|[-_. /])(?:train|val|test|default)?(?:{_MASK_WORD})(?:$|[-_. /])")
_JOINED_MASK_NAME = re.compile(rf"[a-z](?=[A-Z][a-z])(?i:{_MASK_WORD})(?:$|[-_. /])")  # as in CameraSeg
_NOT_CLASS_IDS = re.compile(r"(?i)object|instance|panoptic|visuali[sz]|overlay|depth|disparity")
_DRAWN_OVER = re.compile(r"(?i)visuali[sz]|overla[yi]|blend|preview|[-_/]vi[sz](?![a-z])")
_COLORED = re.compile(r"(?i)colou?r|rgb")
_DRAWN_BY_HAND = re.compile(r"(?i)manual|ground[-_ ]?truth")  # DRIVE's "mask" is only its field of view
_MOST_PLACES = 12
_SAMPLE_SIZE = 24

_CLASS_FILE = re.compile(r"(?i)(?!.*scene).*(?:label|class|colou?r|categor|object).*|codes\.txt")

_Pairs = dict[Path, Path]  # the mask of each image


def detect(tree: FileTree) -> Proposal:
    proposal = Proposal("masks", [])
    found, rivals = _pairings(tree)
    if not found:
        return proposal
    for pairing, pairs in _joined(found, tree).items():
        proposal.sources += _sources(tree, pairing, pairs)
    if rivals:
        proposal.warnings.append(
            f"the images also have masks in {some([shown(each.pattern) for each in rivals])}. "
            f"init took {shown(next(each.pattern for each in found if each.images == rivals[0].images))}: "
            "if you want the others, change each source's masks"
        )
    masks = [mask for pairs in found.values() for mask in pairs.values()]
    _add_meaning(tree, proposal, masks)
    class_files = [source.settings.get("classes") for source in proposal.sources]
    _add_unlabelled_test_set(tree, proposal)
    proposal.claims = lambda path: path in class_files or _accompanies(tree, path, masks)
    proposal.companions = {str(mask) for mask in masks}
    return proposal


def _pairings(tree: FileTree) -> _Paired:
    """If the user gave the folder of the images, the masks may be beside it."""
    if tree.path != tree.root:
        return {}, []
    found, rivals = _pairings_in(tree)
    if found or tree.root.name.lower() not in IMAGE_FOLDERS:
        return found, rivals
    found, rivals = _pairings_in(tree.parent_tree)
    own = {each: pairs for each, pairs in found.items() if each.images == tree.root}
    return own, [each for each in rivals if each.images == tree.root]


def _sources(tree: FileTree, pairing: _Pairing, pairs: _Pairs) -> list[ProposedSource]:
    settings = {
        "masks": pairing.pattern,
        "image_names": None if pairing.image_names == STEM else pairing.image_names,
        "exclude": _other_masks(tree, pairing, pairs),
    }
    split = tree.split_of(pairing.images) or tree.split_of(pairing.masks)
    has_splits = split or any(map(tree.split_of, {mask.parent for mask in pairs.values()}))
    lists = [] if has_splits else _split_lists(tree, pairing)
    if not lists:
        return [ProposedSource(pairing.images, split, settings)]
    sources = [ProposedSource(pairing.images, each.split, settings | {"list": each.path}) for each in lists]
    if all(each.split != "train" for each in lists) and sum(len(each.labels) for each in lists) < len(pairs):
        sources.insert(0, ProposedSource(pairing.images, "train", settings))  # it takes what no list names
    return sources


def _other_masks(tree: FileTree, pairing: _Pairing, pairs: _Pairs) -> str | None:
    """Returns a glob for masks of other kinds that lie among the photos, such as ADE20K's NAME_parts_1.png."""
    ending = pairing.pattern.suffix
    if pairing.images != pairing.masks or any(image.suffix == ending for image in pairs):
        return None
    naming = MaskNaming(pairing.pattern, pairing.image_names)
    others = (path for path in tree.images_below(pairing.images) if path.endswith(ending) and not naming.is_mask(path))
    has_others = not all(map(naming.first_mask, others))  # to exclude a second mask would lose its objects
    return f"*{ending}" if has_others else None


def _accompanies(tree: FileTree, path: Path, masks: list[Path]) -> bool:
    """Whether a file only lists the images or the masks, and so is no table of labels."""
    if extension(path.name) not in ("csv", "tsv"):
        return extension(path.name) == "txt"
    cells = {*re.split(r'[\s,;"]+', tree.head(path))}
    return any(str(mask).endswith(tuple(f"/{cell}" for cell in cells)) for mask in spread(masks, _SAMPLE_SIZE))


def _split_lists(tree: FileTree, pairing: _Pairing) -> list[SplitList]:
    """VOC has lists for several tasks, of which only those for segmentation name images that have masks."""
    folder = next((folder for folder in tree.other_files if folder.name.lower() == "segmentation"), None)
    images = [*names_in_lists(tree.images_below(pairing.images), pairing.image_names)]
    paths = (path for path in possible_lists(tree) if path.is_relative_to(folder or tree.root))
    lists = first_fold(read_lists(tree, (path for path in paths if extension(path.name) == "txt"), images, moved=True))
    if not lists and folder and len(names := tree.other_files[folder]) == 1:  # CVAT's default.txt
        return [SplitList(folder / names[0], tree.split_of(folder / names[0]) or "train", {})]
    return lists


def _add_unlabelled_test_set(tree: FileTree, proposal: Proposal) -> None:
    """Competitions keep the masks of the test images to themselves."""
    if all(source.split not in (None, "test") for source in proposal.sources):
        folders = [folder for folder in tree.images if tree.split_of(folder) == "test"]
        if len(folders) == 1:
            proposal.sources.append(ProposedSource(folders[0], "test", {"labelled": False}))


# Which images are the masks of which others, by their names


class _Pairing(NamedTuple):
    """A way in which the images of one folder lead to masks."""

    images: Path
    masks: Path  # their folder
    image_names: str
    mask_names: str  # with the extension

    @property
    def pattern(self) -> Path:
        return self.masks / self.mask_names

    @property
    def above(self) -> _Pairing:
        return self._replace(images=self.images.parent, masks=self.masks.parent)


# At most one pairing for each folder of images; and other masks of the same images, which seem just as usable.
_Paired = tuple[dict[_Pairing, _Pairs], list[_Pairing]]


def _pairings_in(tree: FileTree) -> _Paired:
    """Returns the best pairing of each folder of images that has masks."""
    named = {pairing: each for pairing, each in _pairs(tree).items() if _names_a_mask(pairing)}
    pairs = _with_any_extension(named) or _beside_photos(tree)
    candidates: dict[Path, list[_Pairing]] = defaultdict(list)
    for pairing in pairs:
        candidates[pairing.images].append(pairing)

    def text_of(pairing: _Pairing) -> str:
        return str(pairing.pattern.relative_to(tree.root.parent))

    def fit(pairing: _Pairing) -> tuple[bool, ...]:
        text, images, masks = text_of(pairing), pairing.images, pairing.masks
        is_parallel = tree.split_of(images) == tree.split_of(masks), images.name == masks.name
        return *is_parallel, not _NOT_CLASS_IDS.search(text), not _COLORED.search(text)

    def rank(pairing: _Pairing) -> tuple[object, ...]:
        text, nearness = text_of(pairing), len(os.path.commonpath([pairing.images, pairing.masks]))
        is_by_hand, brevity = bool(_DRAWN_BY_HAND.search(text)), (-len(pairing.image_names), -len(text))
        return fit(pairing), len(pairs[pairing]), is_by_hand, nearness, brevity

    best = (max(sorted(pairings), key=rank) for pairings in candidates.values())
    found = {each: pairs[each] for each in best if _look_like_masks(tree, pairs[each].values())}
    chosen = _without_repeats(tree, found)
    seen = {mask for each in chosen.values() for mask in each.values()}
    rivals: list[_Pairing] = []
    for winner in chosen:
        for other in sorted(candidates[winner.images], key=rank, reverse=True):
            masks = pairs[other].values()
            is_alike = fit(other) == fit(winner) and 2 * len(masks) > len(pairs[winner])
            if len(rivals) < 3 and is_alike and seen.isdisjoint(masks) and _look_like_masks(tree, masks):
                rivals.append(other)
                seen.update(masks)
    return chosen, rivals


def _without_repeats(tree: FileTree, found: dict[_Pairing, _Pairs]) -> dict[_Pairing, _Pairs]:
    """Gives masks to only one folder of images.

    Masks of another kind, photos with the masks drawn over them, and a test set that is numbered like the training set
    all pair up with the masks just as their photos do.
    """
    files = {pairing: {*pairs, *pairs.values()} for pairing, pairs in found.items()}
    users = Counter(path for paths in files.values() for path in paths)

    def claim(pairing: _Pairing) -> tuple[object, ...]:
        images, is_contested = pairing.images, any(users[path] > 1 for path in files[pairing])
        is_drawn_over = _DRAWN_OVER.search(f"{images.relative_to(tree.root.parent)}/{pairing.image_names}")
        are_photos = is_contested and not is_drawn_over and not _look_like_masks(tree, found[pairing])
        is_in_split = agrees(tree.split_of(pairing.masks) or "train", tree.split_of(images) or "train")
        is_parallel = images.name == pairing.masks.name, is_in_split
        return are_photos, is_parallel, images.name.lower() in IMAGE_FOLDERS, len(found[pairing])

    kept: dict[_Pairing, _Pairs] = {}
    taken: set[Path] = set()
    for pairing in sorted(sorted(found), key=claim, reverse=True):
        if 2 * len(files[pairing] & taken) <= len(found[pairing]):
            kept[pairing] = found[pairing]
            taken |= files[pairing]
    return kept


def _pairs(tree: FileTree) -> dict[_Pairing, _Pairs]:
    """Returns every way in which names match, with the mask that it gives to each image."""
    by_core: dict[str, dict[str, list[tuple[Path, str]]]] = defaultdict(lambda: defaultdict(list))
    for folder, names in tree.images.items():
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            if _has_mask_word(f"{folder.relative_to(tree.root.parent)}/{stem}"):
                for core, pattern in _cores(name):
                    by_core[core][folder.name].append((folder, pattern + dot + suffix))
    pairs: dict[_Pairing, _Pairs] = defaultdict(dict)
    for folder, names in tree.images.items() if by_core else ():
        for name in names:
            for core, pattern in _cores(name):
                places = by_core.get(core, {})  # each of a thousand videos may have a mask of this name
                for place in dict.fromkeys((folder.name, *islice(places, _MOST_PLACES))):
                    for masks, mask_names in places.get(place, ())[:_MOST_PLACES]:
                        if (masks, mask := mask_names.replace(STEM, core)) != (folder, name):
                            pairs[_Pairing(folder, masks, pattern, mask_names)][folder / name] = masks / mask
    return pairs


def _with_any_extension(pairs: dict[_Pairing, _Pairs]) -> dict[_Pairing, _Pairs]:
    """Joins the pairings that differ only in the extension of the masks, unless they are for the same images."""
    groups: dict[_Pairing, list[_Pairing]] = defaultdict(list)
    for each in pairs:
        groups[each._replace(mask_names=each.mask_names.rpartition(".")[0] + ANY_EXTENSION)].append(each)
    result: dict[_Pairing, _Pairs] = {}
    for pairing, group in groups.items():
        together = {image: mask for each in group for image, mask in pairs[each].items()}
        is_mixed = len(group) > 1 and len(together) == sum(len(pairs[each]) for each in group)
        result |= {pairing: together} if is_mixed else {each: pairs[each] for each in group}
    return result


def _beside_photos(tree: FileTree) -> dict[_Pairing, _Pairs]:
    """Pairs NAME.jpg with NAME.png in one folder. No word marks such masks, so only their pixels can."""
    pairs: dict[_Pairing, _Pairs] = {}
    for folder, names in tree.images.items():
        pngs = {name.removesuffix(".png") for name in names if name.endswith(".png")}
        photos = [name for name in names if extension(name) in ("jpg", "jpeg")] if pngs else []
        stems = {name: stem for name in photos if (stem := name.rpartition(".")[0]) in pngs}
        found = {folder / name: folder / f"{stem}.png" for name, stem in stems.items()}
        if 2 * len(found) > max(len(photos), len(pngs)) and not _look_like_masks(tree, found):
            pairs[_Pairing(folder, folder, STEM, f"{STEM}.png")] = found
    return pairs


def _cores(name: str) -> Iterator[tuple[str, str]]:
    """Yields each part of a name that an image may share with its mask, and the pattern that gives the name back."""
    stem = name.rpartition(".")[0] or name
    yield stem, STEM
    if prefix := re.match(r"[A-Za-z]+[-_.](?=.)", stem):
        yield stem[prefix.end() :], prefix[0] + STEM
    core = stem
    for _ in range(2):
        if not (suffix := re.search(r"(?<=.)[-_.][0-9]?[A-Za-z][A-Za-z0-9]*$", core)):
            break
        core = core[: suffix.start()]
        yield core, STEM + stem[len(core) :]


def _names_a_mask(pairing: _Pairing) -> bool:
    """Whether what tells the mask's path from the image's has a word for masks, and not the other way round."""
    shared = len(Path(os.path.commonpath([pairing.images, pairing.masks])).parts)
    image = {*pairing.images.parts[shared:], pairing.image_names}
    mask = {*pairing.masks.parts[shared:], Path(pairing.mask_names).stem}
    is_image_marked = any(_MASK_NAME.search(part.replace(STEM, " ")) for part in image - mask)
    return not is_image_marked and any(_has_mask_word(part.replace(STEM, " ")) for part in mask - image)


def _has_mask_word(text: str) -> bool:
    return bool(_MASK_NAME.search(text) or _JOINED_MASK_NAME.search(text))


def _look_like_masks(tree: FileTree, paths: Iterable[Path]) -> bool:
    """A class may be called "mask" and hold photos of faces, so a few values must cover nearly all of the pixels."""

    def is_flat(found: MaskInfo | Reason) -> bool:
        if not isinstance(found, MaskInfo):
            return found == Reason.UNSUPPORTED_IMAGE  # the build then says how to save it
        counts = Counter(found.pixels)
        dark, light = (sum(counts[level] for level in side) for side in (range(16), range(240, 256)))
        if found.has_soft_edges and not found.is_lossy and 0.4 * counts.total() <= dark + light <= 50 * light:
            return True  # the edges are wide
        return sum(count for _, count in counts.most_common(32)) >= 0.97 * counts.total()

    return mostly(is_flat, [examined(tree.system, path) for path in spread([*paths], 4)])


def _joined(found: dict[_Pairing, _Pairs], tree: FileTree) -> dict[_Pairing, _Pairs]:
    """Joins the pairings of folders that lie alike below the images and the masks, as Cityscapes' cities do."""
    below: dict[Path, list[_Pairing]] = defaultdict(list)
    for pairing in found:
        for folder in (pairing.images, *pairing.images.parents):
            below[folder].append(pairing)

    @cache
    def serves_all_below(top: _Pairing) -> bool:
        return all(
            each == top._replace(images=each.images, masks=top.masks / each.images.relative_to(top.images))
            for each in below[top.images]
        )

    def can_rise(pairing: _Pairing) -> bool:
        images = pairing.images
        is_in_split = images != tree.root and tree.split_of(images) == tree.split_of(images.parent)
        return images.name == pairing.masks.name and is_in_split and serves_all_below(pairing.above)

    joined: dict[_Pairing, _Pairs] = defaultdict(dict)
    for pairing, pairs in sorted(found.items()):
        while can_rise(pairing):
            pairing = pairing.above
        joined[pairing] |= pairs
    return joined


# What the values in a sample of masks mean, and which file names them


def _add_meaning(tree: FileTree, proposal: Proposal, masks: list[Path]) -> None:
    """Gives the sources the settings that say what the values of these masks are."""
    sample = [info for path in spread(masks, _SAMPLE_SIZE) if isinstance(info := examined(tree.system, path), MaskInfo)]
    if _survey_of(sample).palette_doubt():
        sample = [_by_color(info) for info in sample]
    survey = _survey_of(map(_as_grey, sample))
    if survey.has_white_objects or survey.has_soft_edges or _are_black_and_white(sample):
        for source in proposal.sources:
            source.settings["binary"] = True
        return
    files, flaws = _class_files(tree, sample)
    if files:
        _name_by_files(proposal, files, white_is_a_class=survey.has_spread_greys)
        return
    proposal.warnings += flaws[:1]
    if survey.has_spread_greys or any(info.kind == "color" for info in sample):
        _name_by_color(proposal, sample)
        proposal.sources[0].objection = _panoptic_objection(tree, masks[0])
    else:
        _warn_of_bare_values(proposal, sample)


def _survey_of(sample: Iterable[MaskInfo]) -> MaskSurvey:
    survey = MaskSurvey()
    for info in sample:
        survey.add("", info)
    return survey


def _panoptic_objection(tree: FileTree, mask: Path) -> str:
    """In COCO's panoptic format, a colour numbers one segment of one image."""
    for path in sorted(tree.files("json"), key=lambda path: path.stem != mask.parent.name):
        data = tree.system.read(path)
        if b'"segments_info"' in data and (mask.is_relative_to(path.parent) or os.fsencode(mask.name) in data):
            return (
                f"their colours are panoptic segments, whose classes are in {shown(path)}, which tfbuild cannot read. "
                "Convert them to masks of classes"
            )
    return ""


def _class_files(tree: FileTree, sample: list[MaskInfo]) -> tuple[dict[Path, list[MaskClass]], list[str]]:
    """Returns the files that name every value in the sample, and a warning for each other one, the readable first."""
    fitting, lacking, unreadable = {}, [], []
    for path in tree.files("csv", "txt", "tsv", "names"):
        if not _CLASS_FILE.fullmatch(path.name) or tree.size(path) >= 2**20 or _lists_images(tree, path):
            continue
        try:
            classes = classes_in_file(path, tree.source_files, sample, Indexed())
        except TfbuildError as error:
            unreadable.append(f"took no classes from {str(error).removesuffix('.')}")
            continue
        if values := sorted({value for info in sample for value in unnamed_values(classes, info)}):
            lacking.append(f"took no classes from {shown(path)}: {_gap(classes, values, sample)}")
        else:
            fitting[path] = classes
    return fitting, [*lacking, *unreadable]


def _lists_images(tree: FileTree, path: Path) -> bool:
    """Whether a file says something about each image, such as its scene. A bare word or number may be a class."""
    lines = [words for line in tree.head(path).splitlines() if (words := re.findall(r'[^\s,;"]+', line))]
    has_repeats = 2 * len({tuple(words[1:]) for words in lines}) <= len(lines)  # a list of classes names each once

    def is_about_an_image(words: list[str]) -> bool:
        name = words[0].rpartition("/")[2]
        may_be_id = re.fullmatch(r"0|[1-9][0-9]*", name) and not has_repeats
        may_be_class = name.isalnum() if len(words) == 1 else may_be_id
        return not may_be_class and stem_of(name) in tree.images_by_stem

    return 2 * sum(map(is_about_an_image, lines)) > min(len(lines), len(tree.images_by_stem))


def _gap(classes: list[MaskClass], values: list[int], sample: list[MaskInfo]) -> str:
    remedy = "set the source's classes to that file"
    if values == [0]:
        return f'it lacks the value 0. To ignore those pixels, {remedy}, and [labels] drop = ["0"]'
    if legend_of(classes).has_colors and all(info.kind == "grey" for info in sample):
        return f"it has colours, but the masks are grey. Give it a column of their values, headed id, and {remedy}"
    return f"it lacks {some([*map(describe_value, values)])}. Complete it, and {remedy}"


def _nearest(files: Iterable[Path], masks: Path) -> Path:
    """Each split may have a file of its own."""
    return max(files, key=lambda path: len(os.path.commonpath([path, masks])))


def _name_by_files(proposal: Proposal, files: dict[Path, list[MaskClass]], *, white_is_a_class: bool) -> None:
    dropped: list[str] = []
    for source in proposal.sources:
        source.settings["classes"] = path = _nearest(files, source.settings["masks"])
        if white_is_a_class and white_classes(files[path]):  # as a colour, 255 is not ignored
            source.settings["classes"] = {each.name: f"#{each.value * 0x10101:06x}" for each in files[path]}
        else:
            dropped += [*ignored_colors(files[path]), *white_classes(files[path])]
    proposal.dropped = [*dict.fromkeys(dropped)]


def _name_by_color(proposal: Proposal, sample: list[MaskInfo]) -> None:
    colors = {color_of(info, value) for info in sample for value in info.pixels} - {IGNORED}
    names = [f"#{color & 0xFFFFFF:06x}" for color in sorted(colors)]
    proposal.warnings.append(
        f"the masks have colours or greys, and no file here names them all. Each one in {len(sample)} of the masks "
        f"is now a class ({some(names)}): name them in the source's classes, and add any that is missing"
    )
    for source in proposal.sources:
        source.settings["classes"] = {name[1:]: name for name in names}


def _warn_of_bare_values(proposal: Proposal, sample: list[MaskInfo]) -> None:
    proposal.warnings.append(
        "no file here names all the values in the masks, so each class is called by its value. "
        "To name them, give the source classes = { background = 0, ... }"
    )
    if any(info.pixels.get(IGNORED, 0) > sum(info.pixels.values()) / 4 for info in sample):
        proposal.warnings.append(
            "much of some masks has the value 255, which marks pixels to ignore. "
            'If it is a class, give the source classes with colours, such as "#ffffff" for 255'
        )


def _by_color(info: MaskInfo) -> MaskInfo:
    """Describes a mask as if it were saved without its palette."""
    if not info.palette:
        return info
    pixels = Counter[int]()
    for position, count in info.pixels.items():
        pixels[info.palette[position]] += count
    return replace(info, kind="color", pixels=pixels, palette={})


def _as_grey(info: MaskInfo) -> MaskInfo:
    """Describes a mask whose colours are all greys by their levels."""
    levels = {level: count for color, count in info.pixels.items() if (level := grey_level(color)) is not None}
    return replace(info, pixels=levels) if len(levels) == len(info.pixels) else info


def _are_black_and_white(sample: list[MaskInfo]) -> bool:
    """Knows two more kinds than a survey: 16 bits, and the noise of JPEG."""
    levels = sum((Counter(info.pixels) for info in sample), Counter[int]())
    if levels.keys() - {0} in ({255}, {DEEP_WHITE}):
        return True
    dark, light = (sum(levels[level] for level in side) for side in (range(16), range(240, 256)))
    return all(info.is_lossy for info in sample) and light > 0 and dark + light >= 0.95 * levels.total()
