"""Finds masks among the images that a result takes for photos, by opening a sample.

Few values alone do not make a mask, since drawings, digits and scanned text have few too. A mask also has a photo of
its own shape, with a related name or close by.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tfbuild.formats.discovery import FileTree
from tfbuild.formats.finder import stem_of
from tfbuild.fs.file_system import read_file
from tfbuild.kinds.conversion import opened
from tfbuild.kinds.pillow import Image
from tfbuild.model.names import sniff
from tfbuild.model.problems import BadExample
from tfbuild.text import shown

_IMAGES_SAMPLED = 40
_GROUPS = 12  # of which a few images each are opened as well, since the masks may be few
_PER_GROUP = 4
_SIDE = 192  # to which pictures are thinned
_FEW_VALUES = 32
_ICON_SIDE = 32  # the strokes of digits this small pass for texture
_FEW_FILES = 8  # in a folder that belongs to one photo
_NO_DIGITS = str.maketrans("", "", "0123456789")

T = TypeVar("T")


def stray_masks(tree: FileTree, classes: Mapping[str, str | None]) -> Iterator[str]:
    if pairs := _find_stray_masks(tree, classes):
        mask, photo = pairs[0]
        others = f", and so do others, such as {shown(pairs[-1][0])}" if len(pairs) > 1 else ""
        yield (
            f"{shown(mask)} looks like a mask of {shown(photo)}{others}. Write a source that pairs the photos with "
            "their masks, as docs/formats/masks.md shows, or add the masks to a source's exclude"
        )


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
