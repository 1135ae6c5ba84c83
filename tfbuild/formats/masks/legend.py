"""Reads a source's `classes`: the name of each value or colour in its masks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Source, refuse_url
from tfbuild.formats.context import Indexed, SourceContext
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.source_files import SourceFiles
from tfbuild.labels.vocabulary import Vocabulary, read_vocabulary
from tfbuild.model.masks import IGNORED, Legend, MaskInfo, color_value
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import LabelSettings
from tfbuild.parsing.tables import Row, TableError, folded, parse_table
from tfbuild.parsing.values import numeral
from tfbuild.text import shown, some

_HOLD_IDS = "masks hold ids"  # the topic of a decision
_NO_CLASS = re.compile(r"(?i)ignor|void|unlabel|unknown|undefined|border|boundar|no.?data|^255$")

# The headings of each column, of which an earlier one wins.
_HEADINGS = {
    "name": ("name", "classname", "labelname", "class", "label", "category"),
    "id": ("id", "classid", "labelid", "index"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
    "color": ("rgb", "hex", "color", "colour", "colorrgb", "rgbvalues", "hexcolor", "colorhex"),
}
_LEVELS = ("red", "green", "blue")
_GAP = r"[\s,;:|]+"
_FRACTION = r"(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"  # NumPy saves 128 as 1.28e+02
_LEVEL = rf"([0-9]{{1,3}}{_FRACTION})"
_COLOR = rf"[(\[]?(?:{_LEVEL}{_GAP}{_LEVEL}{_GAP}{_LEVEL}|#([0-9a-fA-F]{{6}}))[)\]]?"
_NAME = r"(?P<name>[^\s,;:|][^,;:|\x00-\x1f]*?)"
_ID = rf"(?P<id>[0-9]{{1,5}}{_FRACTION}){_GAP}"
_FORMS = [
    re.compile(rf"{_ID}{_NAME}{_GAP}{_COLOR}"),
    re.compile(rf"{_NAME}{_GAP}{_COLOR}(?::.*)?"),  # CVAT's labelmap.txt has more fields after a colon
    re.compile(rf"{_ID}{_COLOR}{_GAP}{_NAME}"),
    re.compile(rf"{_COLOR}{_GAP}{_NAME}"),
]
_HASH = re.compile(r"#(?![0-9a-fA-F]{6}\b)")  # one that starts no colour
_HEADER = re.compile(r"(?i)\b(?:r|red)\W+(?:g|green)\W+(?:b|blue)\b|(?<![a-z])(?:colou?r|rgb|hex)(?![a-z])")
_BLUE_FIRST = re.compile(r"(?i)(?<![a-z])(?:bgr|(?:b|blue)[\W_]+(?:g|green))(?![a-z])")

Written = int | str | tuple[int, int, int]  # a pixel value, or a colour as "#rrggbb" or as red, green and blue
_Color = str | tuple[int, int, int]  # "#rrggbb", or red, green and blue


class LegendSource(Source, frozen=True):
    """The base class of the formats that give an example a mask."""

    classes: str | dict[str, Written] | None = None
    binary: bool | None = None
    palette_ids: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.classes, dict):
            _classes_of_table(self.classes)
        else:
            refuse_url("classes", self.classes or "")

    def declare_legend(self, context: SourceContext, sample: Iterable[MaskInfo] = ()) -> Legend:
        """Declares the classes. The result belongs in the key of every block."""
        classes: Sequence[MaskClass] = _BINARY if self.binary else ()
        if isinstance(self.classes, str):
            if not context.files.is_file(path := context.files.locate(self.classes)):
                raise TfbuildError(f"{shown(path)} does not exist. Correct the source's classes.")
            classes = classes_in_file(path, context.files, sample, context.indexed)
        elif self.classes:
            classes = _classes_of_table(self.classes)
        if self.binary:
            classes = [each._replace(value=1, id=1) if each.value == IGNORED else each for each in classes]
            if sorted(each.value for each in classes) != [0, 1]:
                raise ConfigError(f'the source "{self.title}" is binary, so give it two classes, with 0 and 255.')
        if context.vocabulary.ids is not None and self.classes is None:
            classes = ()  # the label file names the values
        elif classes and not self.binary:
            classes = [*classes, *_dropped_values(classes, context.vocabulary)]
        if kept := [name for name in ignored_colors(classes) if name not in context.vocabulary.drop]:
            raise ConfigError(
                f"{self.classes} gives the id 255, which marks pixels to ignore, to {some(kept, 20)}. "
                "List each in [labels] drop, or give it another id."
            )
        for name in (name for name in white_classes(classes) if name not in context.vocabulary.drop):
            raise ConfigError(
                f'the class "{name}" has the value 255, which marks pixels to ignore. If that is meant, list it in '
                '[labels] drop. To keep it, set binary = true or give the classes colours, such as "#ffffff" for 255.'
            )
        for each in classes:
            if each.id != IGNORED:
                context.declare(each.name, each.id)
            elif each.name in context.vocabulary.drop:
                context.declare(each.name)
        if not classes:
            _declare_values(context)
        legend = replace(legend_of(classes), binary=self.binary, palette_ids=self.palette_ids)
        context.declared.legends[self.title] = legend
        return legend


def _value_named(name: str) -> int | None:
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,4}", name) and int(name) < 2**16 else None


def _dropped_values(classes: Sequence[MaskClass], vocabulary: Vocabulary) -> list[MaskClass]:
    """`drop` may list a value that has no name, such as the 0 that ADE20K's list of classes leaves out."""
    values = {*map(_value_named, vocabulary.drop - {each.name for each in classes})} - {each.value for each in classes}
    return [MaskClass(value, str(value), value) for value in sorted(each for each in values if each is not None)]


def _declare_values(context: SourceContext) -> None:
    """Declares the values that `[labels]` mentions, so that no id depends on which of them a build happens to meet."""
    rename = context.vocabulary.rename
    for name in (name for name, new in rename.items() if new == str(IGNORED)):
        raise ConfigError(
            f'[labels] renames "{name}" to 255, which is no class. To ignore its pixels, list it in drop.'
        )
    values = {*map(_value_named, {*rename, *context.vocabulary.drop})} - {IGNORED}
    for value in sorted(each for each in values if each is not None):
        new = _value_named(rename.get(str(value), ""))  # a class that is named after a value has it as its id
        context.declare(str(value), value if new is None else new)


# The classes in the setting, or in the file that it names


class MaskClass(NamedTuple):
    value: int  # in the masks: a pixel value, or a `color_value`
    name: str
    id: int


_BINARY = (MaskClass(0, "background", 0), MaskClass(1, "foreground", 1))


def _written_value(name: str, written: Written) -> int:
    """Raises ValueError."""
    if isinstance(written, int) and 0 <= written < 2**16:
        return written
    if isinstance(written, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return color_value(*bytes.fromhex(written[1:]))
    if isinstance(written, tuple) and all(0 <= level <= 255 for level in written):
        return color_value(*written)
    raise ValueError(f'"{name}" has {written!r}. Give it a pixel value up to 65535, or a colour such as "#804080"')


def _classes_of_table(table: Mapping[str, Written]) -> list[MaskClass]:
    """Raises ValueError."""
    if len({isinstance(written, int) for written in table.values()}) > 1:
        raise ValueError("some classes have a pixel value, and others a colour. Give all the same kind")
    pairs = zip(table.items(), _free_ids(), strict=False)
    classes = [
        MaskClass(_written_value(name, written), name, written if isinstance(written, int) else id)
        for (name, written), id in pairs
    ]
    return _unique(classes)


def classes_in_file(path: Path, files: SourceFiles, sample: Iterable[MaskInfo], indexed: Indexed) -> list[MaskClass]:
    """Reads a table of colours, or else a label file, whose ids are then the pixel values.

    `sample` is read only if a table has both ids and colours, to see which of them the masks hold.
    """
    try:
        if not (rows := _by_headings(text := files.read_text(path)) or _by_form(text)):
            return _classes_of_table(_ids_in_label_file(path, files))
        by_color = _colored(rows)
        by_id = [each._replace(value=row.id) for each, row in zip(by_color, rows, strict=True) if row.id is not None]
        return _unique(by_id if by_id and _hold_ids(sample, indexed, by_id=by_id, by_color=by_color) else by_color)
    except ValueError as error:
        raise TfbuildError(f"{shown(path)}: {error}.") from None


def legend_of(classes: Iterable[MaskClass]) -> Legend:
    return Legend({each.value: each.name for each in classes})


def white_classes(classes: Iterable[MaskClass]) -> list[str]:
    """Returns the names that have the value 255, and do not themselves say that those pixels are to be ignored."""
    return [each.name for each in classes if each.value == IGNORED and not _NO_CLASS.search(each.name)]


def ignored_colors(classes: Iterable[MaskClass]) -> list[str]:
    """Returns the names of the colours to which a table gives the id 255."""
    return [*dict.fromkeys(each.name for each in classes if each.id == IGNORED != each.value)]


def unnamed_values(classes: list[MaskClass], info: MaskInfo) -> list[int]:
    """Returns the values or colours in a mask that are neither ignored nor among the classes."""
    legend = legend_of(classes)
    values = (color_of(info, value) if legend.has_colors else value for value in info.pixels if value != IGNORED)
    return [value for value in values if value not in legend.names]


def color_of(info: MaskInfo, value: int) -> int:
    return color_value(value, value, value) if info.kind == "grey" and value < 256 else info.palette.get(value, value)


def _hold_ids(
    sample: Iterable[MaskInfo], indexed: Indexed, *, by_id: list[MaskClass], by_color: list[MaskClass]
) -> bool:
    """A grey may be an id or a colour, so the first mask that fits one of them better decides.

    If none does, as when they are Git LFS pointers, the stored answer stands.
    """
    for info in sample:
        gain = len(unnamed_values(by_color, info)) - len(unnamed_values(by_id, info)) if info.kind == "grey" else -1
        if gain:
            answer = gain > 0
            break
    else:
        answer = bool(indexed.stored_answer(_HOLD_IDS, ""))
    indexed.record(_HOLD_IDS, "", "yes" if answer else "no")
    return answer


def _ids_in_label_file(path: Path, files: SourceFiles) -> dict[str, int]:
    settings = LabelSettings(file=f"./{path.name}", encoding=files.encoding)
    vocabulary = read_vocabulary(settings, path.parent, 0, system=files.system, table="[[source]]")
    ids = vocabulary.ids or {}
    for name in filter(_has_color, ids):
        raise ValueError(f'"{name:.60}" has a colour. Give every line just a name and a colour, or head the columns')
    if vocabulary.counts_lines and ids.get("__ignore__") == 0:  # LabelMe counts its labels.txt from -1
        return {name: id - 1 for name, id in ids.items() if id}
    return ids


def _colored(rows: list[_ColorRow]) -> list[MaskClass]:
    """Raises ValueError."""
    ids: dict[str, int] = {}
    classes, free = [], _free_ids()
    for line, name, color, given in rows:
        try:
            if name not in ids:
                ids[name] = next(free) if given is None else _written_value(name, given)
            classes.append(MaskClass(_written_value(name, color), name, ids[name]))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return classes


def _free_ids() -> Iterator[int]:
    return (id for id in count() if id != IGNORED)


def _unique(classes: list[MaskClass]) -> list[MaskClass]:
    names: dict[int, str] = {}
    for each in classes:
        if each.value != IGNORED and (first := names.setdefault(each.value, each.name)) != each.name:
            raise ValueError(f'"{first}" and "{each.name}" look the same in a mask. Remove one')
    return classes


# A file that gives each class a colour is read by the headings of its columns, or else by the form of its lines.


class _ColorRow(NamedTuple):
    line: int
    name: str
    color: _Color
    id: int | None


def _has_color(text: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){_COLOR}(?![\w.])", text))


def _by_headings(text: str) -> list[_ColorRow]:
    try:
        table = parse_table(text, {heading for each in _HEADINGS.values() for heading in each})
        headings = [folded(cell) for cell in table.header.cells] if table.header else []
        columns = {role: headings.index(h) for role, usual in _HEADINGS.items() for h in usual[::-1] if h in headings}
        colored = sum(bool(re.fullmatch(_COLOR, row.cell(columns.get("color")))) for row in table.sample)
        has_colors = columns.keys() >= {*_LEVELS} or 2 * colored > len(table.sample)
        # A name may have spaces of its own, and a header may have commas above lines that have none.
        is_divided = table.delimiter != " " and any(len(row.cells) > 1 for row in table.sample)
        if not (is_divided and has_colors and "name" in columns):
            return []
        return [_headed_row(row, columns) for row in table.rows() if not row.cell(0).startswith("# ")]
    except TableError:
        return []


def _headed_row(row: Row, columns: dict[str, int]) -> _ColorRow:
    def number(role: str) -> int:
        return _whole_number(row.line, role, row.cell(columns[role]))

    if not re.fullmatch(r"[^\x00-\x1f]+", name := row.cell(columns["name"])):
        raise ValueError(f"line {row.line}: its name is blank, or has a line break or a control character. Correct it")
    if columns.keys() >= {*_LEVELS}:
        color: _Color = number("red"), number("green"), number("blue")
    elif match := re.fullmatch(_COLOR, cell := row.cell(columns["color"])):
        color = _color(row.line, match.groups())
    else:
        raise ValueError(f'line {row.line}: "{cell:.60}" is not a colour. Write one such as #804080')
    return _ColorRow(row.line, name, color, number("id") if "id" in columns else None)


def _by_form(text: str) -> list[_ColorRow]:
    """Returns nothing unless half of the lines have a name and a colour."""
    numbered = enumerate(text.splitlines(), 1)
    lines = [(at, line.replace('"', "").strip().strip(",;").strip()) for at, line in numbered]
    lines = [(at, line) for at, line in lines if line and not _is_comment(line)]
    form = max(_FORMS, key=lambda form: sum(bool(form.fullmatch(line)) for _, line in lines))
    first = next((position for position, (_, line) in enumerate(lines) if form.fullmatch(line)), len(lines))
    above = [line for _, line in lines[:first]]
    headers = (position for position, line in enumerate(above) if _HEADER.search(line) or _BLUE_FIRST.search(line))
    lines = lines[max(headers, default=-1) + 1 :]
    if 2 * sum(bool(form.fullmatch(line)) for _, line in lines) < max(1, len(lines)):
        return []
    if any(map(_BLUE_FIRST.search, above)):
        raise ValueError("its colours are not in the order red, green, blue. Reorder them")
    return [_formed_row(at, line, form) for at, line in lines]


def _is_comment(line: str) -> bool:
    """A class may be called "#1", and to skip its line would change the ids of those below it."""
    if re.match(r"#\s|sep=.?$", line):
        return True
    return bool(_HASH.match(line)) and not any(form.fullmatch(line) for form in _FORMS)


def _formed_row(at: int, line: str, form: re.Pattern[str]) -> _ColorRow:
    if _HASH.match(line):
        raise ValueError(
            f'line {at}: "{line:.60}" may be a comment or a class. Put a space after the # of a comment, '
            "or rename the class"
        )
    if not (match := form.fullmatch(line)):
        raise ValueError(f'line {at}: "{line:.60}" is not a name and a colour, as the others are. Correct it')
    color = _color(at, [match[n] for n in range(1, form.groups + 1) if n not in form.groupindex.values()])
    id = match.groupdict().get("id")
    return _ColorRow(at, match["name"].strip(), color, None if id is None else _whole_number(at, "id", id))


def _color(line: int, groups: Sequence[str]) -> _Color:
    """Takes the groups of `_COLOR`."""
    *levels, digits = groups
    if digits:
        return f"#{digits}"
    red, green, blue = (_whole_number(line, role, text) for role, text in zip(_LEVELS, levels, strict=True))
    return red, green, blue


def _whole_number(line: int, role: str, text: str) -> int:
    try:
        value = float(numeral(role, text))
    except BadExample as error:
        raise ValueError(f"line {line}: {error}") from None
    if not value.is_integer():
        scale = " from 0 to 255" if role in _LEVELS else ""
        raise ValueError(f"line {line}: {role} is {value:g}. Write a whole number{scale}")
    return int(value)


def examined(system: FileSystem, path: Path) -> MaskInfo | Reason:
    from tfbuild.kinds.masks import examine_mask

    try:
        return examine_mask(system.read(path))
    except BadExample as error:
        return error.problem.reason
    except MemoryError:
        return Reason.TOO_LARGE
    except OSError:
        return Reason.MISSING_FILE
