"""Guesses from a sample of masks what their values mean, and which file names them."""

import contextlib
import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.model.masks import IGNORED, Legend, MaskInfo, Palettes, color_value, grey_level
from tfbuild.sources.discovery.proposal import Proposal
from tfbuild.sources.discovery.tree import FileTree
from tfbuild.sources.masks.legend import MaskClass, classes_in_file
from tfbuild.text import shown, some

_CLASS_FILE = re.compile(r"(?i).*(?:label|class|colou?r|categor|object).*")


def meaning_of(tree: FileTree, sample: list[MaskInfo], proposal: Proposal) -> dict[str, Any]:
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
