"""Reads the cells of an image's rows into its example."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.formats.base import annotated
from tfbuild.formats.blocks import HashedRun, Read, Remark
from tfbuild.formats.class_ids import negative_classes
from tfbuild.formats.context import SourceContext
from tfbuild.formats.finder import normalised
from tfbuild.formats.headings import split_in_cell
from tfbuild.formats.named_images import Named, Parsed
from tfbuild.formats.table.columns import Columns, box_cells
from tfbuild.formats.table.label_cells import is_minus_one, items_of, marked_classes, split_labels, texts_in
from tfbuild.kinds.boxes import is_far_outside, may_be_corners
from tfbuild.kinds.geometry import stated_size
from tfbuild.kinds.layouts import Feature
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.tables import JsonTable, Piece, Row, naming_file, numbered_name
from tfbuild.parsing.values import flag, numeral
from tfbuild.text import nfc, shown, suggestion

SOLE_CLASS = "object"
NO_CAPTION = "rows with no caption"  # the topic of a remark
_MANY = 20  # so many different boxes seldom all look like corners by chance


class Spelling(NamedTuple):
    """What the settings say about the cells."""

    separator: str | None
    in_pixels: bool
    corners: bool | None
    ids: bool | None
    split_names: dict[str, str]

    def split(self, cell: str) -> str:
        """Returns the split that a cell names, or "" if it names none."""
        return self.split_names.get(cell, split_in_cell(cell)) if self.split_names else split_in_cell(cell)


def row_reader(
    path: Path,
    columns: Columns,
    *,
    features: list[Feature],
    spelling: Spelling,
    context: SourceContext,
    decimal_marks: Callable[[list[int]], set[str]],
) -> "RowReader":
    """Works out how a table's cells are read. `decimal_marks` returns those that some columns show in all of it."""
    table, layout = columns.table, context.layout
    if not spelling.in_pixels:
        columns.take_groups_for_crowds()
    shape = columns.headings, columns.roles, columns.answers, columns.box, table.delimiter
    reader = RowReader(path, context.where(path), layout.has_captions, layout.has_target, spelling, *shape)
    reader.dropped, reader.negative = sorted(context.vocabulary.drop), negative_classes(context.vocabulary)
    if not (layout.has_target or layout.has_captions):
        reader.class_columns = {columns.headings[at]: at for at in columns.answers}
    for name in reader.class_columns:
        columns.named(name)  # refuses two columns of one class
    reader.has_lists = bool(spelling.separator or layout.has_labels) and "label" in columns.roles
    if reader.has_lists or (isinstance(table, JsonTable) and not columns.box):
        reader.separator = spelling.separator
    if reader.has_lists and columns.is_from_open_images:
        reader.confidence = columns.named("confidence")
    reader.lacks_unit = bool(columns.box) and spelling.in_pixels and columns.are_fractions(table.sample)
    reader.by_size = "xmax" not in columns.box and spelling.corners is None
    for feature in features:
        if (column := columns.named(feature.field)) is not None:
            per_box = columns.box and feature.key.startswith("image/object/")
            (reader.of_box if per_box else reader.of_image).append((feature, column))
        elif feature.default is None and not context.config.step:  # or a step may return it
            hint = suggestion(feature.field, filter(None, columns.headings))
            raise ConfigError(f'[features] "{feature.key}": {shown(path)} has no column "{feature.field}". {hint}')
    files = [column for feature, column in reader.of_image if feature.role]
    reader.name_column = columns.roles.get("image", columns.roles.get("key", next(iter(files), None)))
    reader.has_own_file = layout.main is not None
    numeric = [column for feature, column in (*reader.of_image, *reader.of_box) if feature.type != "bytes"]
    numeric += [columns.roles[role] for role in columns.box if role != "bbox"]
    numeric += columns.answers if layout.has_target else []
    if numeric:
        reader.marks = table.number_marks(partial(decimal_marks, numeric))
    return reader


class Listed(NamedTuple):
    """An image that the source's `list` has."""

    image: str  # the name or the path by which to look it up
    split: str | None = None


class RowReader(Struct):
    """The settings of `parse`."""

    path: Path
    where: str
    has_captions: bool
    has_target: bool
    spelling: Spelling
    headings: list[str]  # these four are as in `Columns`
    roles: dict[str, int]
    answers: list[int]
    box: tuple[str, ...]
    delimiter: str
    name_column: int | None = None  # by which lists know a row
    has_own_file: bool = True
    dropped: list[str] = []
    negative: list[str] = []  # the `negative_classes`
    class_columns: dict[str, int] = {}
    has_lists: bool = False  # of classes, in the label's column
    separator: str | None = ""
    confidence: int | None = None  # its column
    lacks_unit: bool = False
    by_size: bool = False
    of_image: list[tuple[Feature, int]] = []  # each with its column
    of_box: list[tuple[Feature, int]] = []
    marks: tuple[str, str] = (".", "")  # of decimals and of thousands
    # These two are only about the rows of one block.
    names: dict[str, str] | None = None  # where the labels are ids: the class of each that is one, or is known
    images: dict[str, Listed] | None = None  # by `image_name`. The rows of any other are left out

    def cell(self, row: Row, role: str) -> str:
        return row.cell(self.roles.get(role))

    def image(self, row: Row) -> str:
        name = row.cell(self.name_column)
        return numbered_name(name)[0] if self.has_captions else name

    def image_name(self, row: Row) -> str:
        """Returns what the rows of one image have in common."""
        return nfc(normalised(self.image(row)))

    def listed(self, row: Row) -> list[str]:
        return split_labels(self.cell(row, "label"), self.separator)

    def examples(self, run: Piece | HashedRun) -> Iterator[Parsed]:
        """Takes rows that are an example each, or else the rows of each image."""
        remarks: list[Remark] = []
        quickly = self._quick_reader() or (lambda row: None)
        with naming_file(self.path):
            for rows in ([row] for row in run.rows()) if isinstance(run, Piece) else run.items:
                if parsed := quickly(rows[0]) or self._example(rows, remarks):
                    yield parsed
        yield from remarks

    def _example(self, rows: list[Row], remarks: list[Remark]) -> Parsed | None:
        if self.images is None:
            written, split = self.image(rows[0]), None
        elif listed := self.images.get(self.image_name(rows[0])):
            written, split = listed
        else:
            return None
        lines = f"line {rows[0].line}" if len(rows) == 1 else f"{len(rows)} rows from line {rows[0].line}"
        example = Example(self.cell(rows[0], "key"), where=f"{self.where}, {lines}")
        found = annotated(example, partial(self._annotate, rows, split, remarks))
        if "key" in self.roles and not example.key:
            problem = Problem("has no key. Add one", setting="set columns = { key = [] }")
        elif not self.has_own_file:
            example.is_keyless = not example.key
            if found is not example and not example.fields:  # a bad row too is known by its content
                example.fields = {"": rows[0].cells}
            return found
        elif written:
            return Named(written, found)
        else:
            problem = Problem("names no file. Add one")
        example.key = " ".join(filter(None, rows[0].cells))[:200]
        return Rejected(example, problem)

    def _quick_reader(self) -> Callable[[Row], Example | None] | None:
        """For a table of nothing but text. It reads a whole row whose label and split are those of an earlier one."""
        if self.has_own_file or self.images is not None or self.answers:
            return None
        if not all(feature.is_text and feature.default is None for feature, _ in self.of_image):
            return None
        texts, width = [(feature.field, at) for feature, at in self.of_image], len(self.headings)
        key, label, split = map(self.roles.get, ("key", "label", "split"))
        earlier: dict[tuple[str, str], Example | None] = {}

        def read(row: Row) -> Example | None:
            line, cells, written = row
            if not len(cells) == len(written) == width or (key is not None and not cells[key]):
                return None
            if (
                answers := ("" if label is None else cells[label], "" if split is None else cells[split])
            ) not in earlier:
                found = self._example([row], [])
                earlier[answers] = found if isinstance(found, Example) and found.labels is None else None
            if not (like := earlier[answers]):
                return None
            own, fields = "" if key is None else cells[key], {field: written[at] for field, at in texts}
            return Example(own, "", like.label, like.split, f"{self.where}, line {line}", fields, is_keyless=not own)

        return read

    def _annotate(self, rows: list[Row], listed_split: str | None, remarks: list[Remark], example: Example) -> None:
        """`listed_split` is the one that a table of partitions gives."""
        for row in rows:
            try:
                self._add(row, example, first=row is rows[0])
            except BadExample:
                example.where = f"{self.where}, line {row.line}"
                raise
        if listed_split:
            if example.split not in (None, listed_split):
                raise BadExample(
                    f'is in "{example.split}" by its row, but in "{listed_split}" by the list. Correct one'
                )
            example.split = listed_split
        if self.has_captions and self.answers:
            example.fields = {**(example.fields or {}), "caption": self._captions(rows, remarks)}
        if example.boxes:  # the order of the rows is no part of a record
            example.boxes.items.sort(key=lambda b: (b.xmin, b.ymin, b.xmax, b.ymax, b.label, str(b.fields)))

    def look_like_corners(self, rows: Iterable[Row]) -> bool:
        """Whether the cells of a bbox column seem to be x1, y1, x2, y2. An ordinary table refutes it in a few rows."""
        lefts, rights, count, outside = set(), set(), 0, 0
        for row in rows if self.box == ("bbox",) and self.spelling.corners is None else ():
            with contextlib.suppress(BadExample, ValueError):  # its own example reports that
                x, y, right, bottom = (float(numeral("", cell)) for cell in box_cells(row, self.roles, self.box))
                size = (self._size(row) or (math.inf, math.inf)) if self.spelling.in_pixels else (1, 1)
                if right and bottom and (x, y) != (right, bottom) and not may_be_corners(x, y, right, bottom, size):
                    return False
                count, outside = count + 1, outside + is_far_outside(x + right, y + bottom, size)
                lefts.add(x)
                rights.add(right)
        return 10 * outside > count or min(len(lefts), len(rights)) >= _MANY

    def _captions(self, rows: list[Row], remarks: list[Remark]) -> list[str]:
        if len(rows) > 1:
            rows = sorted(rows, key=lambda row: numbered_name(self.cell(row, "image"))[1])
        of_rows = [[text for at in self.answers for text in texts_in(row.cell(at))] for row in rows]
        for row, texts in zip(rows, of_rows, strict=True):
            if not texts and any(of_rows):
                remarks.append(Remark(NO_CAPTION, self.image(row)))
        return [text for texts in of_rows for text in texts]

    def _add(self, row: Row, example: Example, first: bool) -> None:
        if len(row.cells) > len(self.headings):
            mark = self.delimiter
            such_as = ", such as a number with a decimal comma" if mark == "," and row.cells[-1].isdigit() else ""
            raise BadExample(
                f"its row has {len(row.cells)} cells, but the table has {len(self.headings)} columns. "
                f'Put quotes around a cell that has a "{mark}" in it{such_as}'
            )
        labels = [self._class_of(label) for label in self.listed(row)]
        label, split = labels[0] if labels else "", self.spelling.split(self.cell(row, "split"))
        fields: dict[str, Any] = {feature.field: [] for feature, _ in self.of_box} if self.of_box else {}
        if self.of_image:
            fields |= {f.field: it for f, at in self.of_image if (it := self._field(f, row, at)) is not None}
        if first:
            example.split, example.fields = split or None, fields or None
        elif example.split != (split or None):
            raise BadExample(f'its rows are in different splits ("{example.split or ""}", "{split}"). Give all one')
        elif example.fields != (fields or None):
            raise BadExample(
                "its rows differ in a column that [features] reads once for each file. "
                'For a value with each box, start the key with "image/object/"'
            )
        if self.box:
            example.boxes = example.boxes or Boxes([], pixels=self.spelling.in_pixels, by_size=self.by_size)
            if (size := self._size(row)) and example.boxes.size not in (None, size):
                raise BadExample("its rows give different sizes for the image. Correct them")
            example.boxes.size = example.boxes.size or size
            if box := self._box(row, label):
                example.boxes.items.append(box)
        elif self.class_columns:
            example.labels = marked_classes({name: row.cell(at) for name, at in self.class_columns.items()})
        elif self.has_lists:
            is_absent = row.cell(self.confidence) in ("0", "0.0")  # Open Images also lists what an image lacks
            example.labels = sorted({*(example.labels or ()), *(() if is_absent else labels)})
        elif self.has_target and self.answers:
            cells = ((self.headings[at] or "target", row.cell(at)) for at in self.answers)
            texts = ((name, text) for name, cell in cells for text in items_of(cell) or [cell])
            example.fields = fields | {"target": [float(numeral(name, text, *self.marks)) for name, text in texts]}
        elif len(labels) > 1:
            example.labels = labels
        else:
            example.label = label or None

    def _class_of(self, label: str) -> str:
        if "\n" in label or "\r" in label:
            raise BadExample("its class runs over several lines. Correct the cell, or its quotes")
        if self.names and label in self.names:
            return self.names[label]
        is_gap = label[0] in "-\u2212" and is_minus_one(label) and self.spelling.ids is not False
        if (self.names is None and not is_gap) or label in self.negative:
            return label
        if is_gap:
            raise BadExample(
                f'its label is {label}, which stands for no class. Give it one, or list "{label}" in [labels] drop',
                Reason.NO_CLASS,
                "set ids = false on its source if the numbers are names",
            )
        raise BadExample(
            f'its label is "{label}", where the other rows have ids. '
            "Correct it, or set ids = false on the source if the numbers are names too",
            Reason.UNKNOWN_CLASS,
        )

    def _field(self, feature: Feature, row: Row, column: int) -> Any:
        """Text is kept as it is written, and so is a list in JSON Lines."""
        written = row.written[column] if column < len(row.written) else None
        if feature.is_text and row.written:
            is_blank = written != written or (written == "" and feature.default is not None)
            return None if is_blank else written
        if isinstance(written, list) and (feature.role or feature.type != "bytes"):
            return written
        return self._value(feature, row.cell(column))

    def _value(self, feature: Feature, cell: str) -> str | None:
        if not cell and (feature.type != "bytes" or feature.default is not None):
            return None
        return cell if feature.type == "bytes" else numeral(feature.field, _as_digit(cell), *self.marks)

    def _size(self, row: Row) -> tuple[int, int] | None:
        return _size_in((self.cell(row, "width"), self.cell(row, "height")), self.marks)

    def _box(self, row: Row, label: str) -> Box | None:
        form, cells = self.box, box_cells(row, self.roles, self.box)
        if not any(cells):
            if not label or label in self.dropped:
                return None
            raise BadExample(f'has the class "{label}" but no box. Add the box, or list the class in [labels] drop')
        if not label and "label" in self.roles:
            raise BadExample("has a box with no class. Give it one", Reason.NO_CLASS)
        if form == ("bbox",):
            if len(cells) != 4:
                raise BadExample(f'its box is "{self.cell(row, "bbox"):.60}". Write four numbers: x, y, width, height')
            left, top, right, bottom = (float(numeral("its box", cell)) for cell in cells)
        else:
            named = zip((self.headings[self.roles[role]] or role for role in form), cells, strict=True)
            left, top, right, bottom = (float(numeral(name, cell, *self.marks)) for name, cell in named)
        if "xmax" not in form and not self.spelling.corners:
            right, bottom = left + right, top + bottom
        if self.lacks_unit and max(right, bottom) <= 1:
            setting = 'set box_unit = "fraction" on its source'
            raise BadExample("has a box of 0..1 values, where pixels belong. Correct it", Reason.INVALID_BOX, setting)
        return Box(label or SOLE_CLASS, left, top, right, bottom, self._box_fields(row) or None)

    def _box_fields(self, row: Row) -> dict[str, Any]:
        flags = (role for role in ("difficult", "is_crowd") if role in self.roles)
        fields: dict[str, Any] = {f"object/{role}": flag(role, self.cell(row, role)) for role in flags}
        if not self.spelling.in_pixels and self.cell(row, "is_crowd") == "-1":  # Open Images' "unknown"
            fields["object/is_crowd"] = 0
        for feature, column in self.of_box:
            value = self._value(feature, row.cell(column))
            if value is None and feature.default is None:
                raise BadExample(f'has a box with no "{feature.field}". Add it, or give "{feature.key}" a default')
            fields[feature.field] = feature.default if value is None else value
        return fields


def parse(run: Piece | HashedRun, reader: RowReader, _: Read) -> Iterator[Parsed]:
    return reader.examples(run)


@lru_cache
def _size_in(cells: tuple[str, str], marks: tuple[str, str]) -> tuple[int, int] | None:
    """Returns an image's size, unless it is unknown, as a blank, NA or 0 says. Raises BadExample."""
    if not all(any(map(str.isdigit, cell)) for cell in cells):
        return None
    return stated_size(*(float(numeral("the image's size", cell, *marks)) for cell in cells))


def _as_digit(cell: str) -> str:
    return {"true": "1", "false": "0"}.get(cell.lower(), cell)
