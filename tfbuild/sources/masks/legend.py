"""Reads a source's `classes`: the name of each value or colour in its masks."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tfbuild.config.settings import LabelSettings
from tfbuild.errors import TfbuildError
from tfbuild.fs.source_files import SourceFiles
from tfbuild.labels.reading import read_vocabulary
from tfbuild.model.masks import IGNORED, color_value
from tfbuild.sources.masks.color_table import color_rows
from tfbuild.text import shown

Written = int | str | tuple[int, int, int]  # a pixel value, or a colour as "#rrggbb" or as red, green and blue


class MaskClass(NamedTuple):
    value: int  # in the masks: a pixel value, or a `color_value`
    name: str
    id: int


def written_value(name: str, written: Written) -> int:
    """Raises ValueError."""
    if isinstance(written, int) and 0 <= written < 2**16:
        return written
    if isinstance(written, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return color_value(*bytes.fromhex(written[1:]))
    if isinstance(written, tuple) and all(0 <= level <= 255 for level in written):
        return color_value(*written)
    raise ValueError(f'"{name}" has {written!r}. Give it a pixel value up to 65535, or a colour such as "#804080"')


def classes_of_table(table: Mapping[str, Written]) -> list[MaskClass]:
    """Raises ValueError."""
    if len({isinstance(written, int) for written in table.values()}) > 1:
        raise ValueError("some classes have a pixel value, and others a colour. Give all the same kind")
    pairs = zip(table.items(), _free_ids(), strict=False)
    classes = [
        MaskClass(written_value(name, written), name, written if isinstance(written, int) else id)
        for (name, written), id in pairs
    ]
    return _unique(classes)


def classes_in_file(path: Path, files: SourceFiles) -> list[MaskClass]:
    """Reads a table of colours, or else a label file, whose ids are then the pixel values."""
    try:
        if classes := classes_with_colors(files.read_text(path)):
            return classes
        settings = LabelSettings(file=f"./{path.name}")
        return classes_of_table(read_vocabulary(settings, path.parent, 0, system=files.system).ids or {})
    except ValueError as error:
        raise TfbuildError(f"{shown(path)}: {error}.") from None


def classes_with_colors(text: str) -> list[MaskClass]:
    """Returns nothing unless the text is a table of colours. Raises ValueError."""
    ids: dict[str, int] = {}
    classes, free = [], _free_ids()
    for line, name, color, given in color_rows(text):
        try:
            if name not in ids:
                ids[name] = next(free) if given is None else written_value(name, given)
            classes.append(MaskClass(written_value(name, color), name, ids[name]))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return _unique(classes)


def _free_ids() -> Iterator[int]:
    return (id for id in count() if id != IGNORED)


def _unique(classes: list[MaskClass]) -> list[MaskClass]:
    names: dict[int, str] = {}
    for each in classes:
        if (first := names.setdefault(each.value, each.name)) != each.name:
            raise ValueError(f'"{first}" and "{each.name}" look the same in a mask. Remove one')
    return classes
