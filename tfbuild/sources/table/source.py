"""CSV, TSV or `path label` lines, with a row for each image or for each box."""

import contextlib
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tfbuild.config.reading import parse_table as parse_settings
from tfbuild.config.settings import Positive
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.fs.source_files import SourceFiles
from tfbuild.index.files import IndexFiles
from tfbuild.model.examples import Box, Boxes, Example, Input, Rejected
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.numerals import flag, numeral
from tfbuild.parsing.tables import Row, Table, TableError, folded, parse_table
from tfbuild.records.layouts import Feature
from tfbuild.sources.base import Part, annotated
from tfbuild.sources.common.annotation_files import SHIFTED, AnnotationFiles, id_shift
from tfbuild.sources.common.class_names import are_ids
from tfbuild.sources.common.finder import normalised, stem_of
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SPLIT_FOLDERS, SourceContext
from tfbuild.sources.table.columns import ROLES, Columns, known_headings
from tfbuild.text import decode_text, nfc, shown, suggestion

_HEAD_BYTES = 1 << 18
_WORKBOOKS = ("xlsx", "xlsm", "xls", "ods", "numbers", "parquet")
_ID = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")  # a column with a gap comes out of pandas as 3.0
_SOLE_CLASS = "object"


class TableSource(AnnotationFiles, frozen=True):
    columns: dict[str, str | Positive] = {}
    ids: bool | None = None  # whether the labels are ids or names; by default the first build decides

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in sorted(self.columns.keys() - ROLES):
            raise ValueError(f'columns has no role "{role}". {suggestion(role, ROLES)}')

    def default_layout(self, files: SourceFiles) -> str:
        try:
            head = files.system.read(files.first_match(self.path), _HEAD_BYTES)
            table = parse_table(_decode_head(head), known_headings(self.columns))
            return "detection" if Columns(table, self.columns, (), labelled=True).box else self.layout
        except (OSError, UnicodeError, TableError):  # `read` says why, if it comes to that
            return index.spec.layout if (index := IndexFiles(files.folder / "records").index) else self.layout

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        images = NamedImages(self, part, context)
        sheets = [self._open(path, context) for path in self.annotation_paths(context)]
        ids = given_ids(sheets, self.ids, context, lambda: self._other_tables(context))
        for sheet in sheets:
            images.turn_to(sheet.path)
            with _blaming(sheet.path):
                yield from sheet.examples(images, ids)
        images.report()

    def _other_tables(self, context: SourceContext) -> Iterator["_Sheet"]:
        """Those of the dataset's other sources. Reading them leaves no warning, since their own source gives it."""
        warnings, held_out = list(context.declared.warnings), context.held_out
        others = (parse_settings(each, TableSource, "") for each in context.config.source if each["format"] == "table")
        sheets = [
            other._open(path, context) for other in others if other != self for path in other.annotation_paths(context)
        ]
        context.declared.warnings, context.held_out = warnings, held_out
        return iter(sheets)

    def _open(self, path: Path, context: SourceContext) -> "_Sheet":
        if extension(path.name) in _WORKBOOKS or context.files.is_folder(path):
            raise TfbuildError(
                f"{shown(path)} is not a CSV, TSV or text file. Save the table as CSV, and name that file."
            )
        origins = {own.origin for own in context.config.features.values()}
        features = [feature for feature in context.layout.features if feature.field in origins]
        with _blaming(path):
            table = parse_table(context.files.read_text(path), known_headings(self.columns))
            if not table.sample and not table.header:
                raise TableError("is empty. Restore it, or export it again")
            columns = Columns(table, self.columns, (feature.field for feature in features), self.labelled)
            if columns.box:
                self.require_boxes(context)
            elif self.labelled and context.layout.has_boxes and not context.layout.derives("@label_id"):
                raise TableError(
                    f"has no boxes (it has: {columns.listed()}). Name them in columns, or change the layout"
                )
            return _Sheet(path, table, columns, features, context)


class _Sheet:
    """Turns the rows of one file into examples."""

    def __init__(
        self, path: Path, table: Table, columns: Columns, features: list[Feature], context: SourceContext
    ) -> None:
        self.path, self.table, self.columns = path, table, columns
        self._context, self._where, self._roles = context, context.where(path), columns.roles
        self._bbox_cells, self._unlike_corners = 0, False
        self._width = len(columns.headings)
        self._of_image: list[tuple[Feature, int]] = []
        self._of_box: list[tuple[Feature, int]] = []
        for feature in features:
            if (column := columns.named(feature.field)) is not None:
                per_box = columns.box and feature.key.startswith("image/object/")
                (self._of_box if per_box else self._of_image).append((feature, column))
            elif feature.default is None:
                hint = suggestion(feature.field, filter(None, columns.headings))
                raise ConfigError(f'[features] "{feature.key}": {shown(path)} has no column "{feature.field}". {hint}')
        numeric = [column for feature, column in (*self._of_image, *self._of_box) if feature.type != "bytes"]
        numeric += [self._roles[role] for role in columns.box if role != "bbox"]
        self._marks = table.number_marks(numeric) if numeric else (".", "")
        if columns.box and "label" not in self._roles:
            context.warn(
                f'{shown(path)} has no column of classes, so every box is an "{_SOLE_CLASS}". '
                'If it has one, set columns = { label = "..." }'
            )

    def cell(self, row: Row, role: str) -> str:
        return row.cell(self._roles.get(role))

    def examples(self, images: NamedImages, names: dict[str, str]) -> Iterator[Input]:
        """`names` gives the class for a cell that is an id."""
        for rows in self._by_image() if self.columns.box else ([row] for row in self.table.rows()):
            lines = f"line {rows[0].line}" if len(rows) == 1 else f"{len(rows)} rows from line {rows[0].line}"
            if written := self.cell(rows[0], "image"):
                found = images.example(written, f"{self._where}, {lines}")
            else:
                content = " ".join(filter(None, rows[0].cells))[:200]
                found = Rejected(Example(content, where=f"{self._where}, {lines}"), Problem("names no image. Add one"))
            yield annotated(found, partial(self._annotate, rows, names))
        if self._bbox_cells and not self._unlike_corners:
            self._context.warn(
                f'every box in the column "{self.columns.heading("bbox")}" of {shown(self.path)} looks like corners '
                "(xmin, ymin, xmax, ymax), but is read as x, y, width, height. If they are corners, give each a column"
            )

    def _annotate(self, rows: list[Row], names: dict[str, str], example: Example) -> None:
        for row in rows:
            try:
                self._add(row, example, names, first=row is rows[0])
            except BadExample:
                example.where = f"{self._where}, line {row.line}"
                raise
        if example.boxes:  # the order of the rows is no part of a record
            example.boxes.items.sort(key=lambda b: (b.xmin, b.ymin, b.xmax, b.ymax, b.label, str(b.fields)))

    def _by_image(self) -> Iterator[list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.table.rows():
            name = self.cell(row, "image")
            groups.setdefault(nfc(normalised(name)), []).append(row)
        return (groups.pop(name) for name in list(groups))

    def _add(self, row: Row, example: Example, names: dict[str, str], first: bool) -> None:
        if len(row.cells) > self._width:
            raise BadExample(
                f"its row has {len(row.cells)} cells, but the table has {self._width} columns. "
                f'Put quotes around a cell that has a "{self.table.delimiter}" in it'
            )
        label, split = self.cell(row, "label"), _split_name(self.cell(row, "split"))
        if "\n" in label or "\r" in label:
            raise BadExample("its class runs over several lines. Correct the cell, or its quotes")
        if names and label and label not in names and not self._context.vocabulary.mentions(label):
            raise BadExample(
                f'its label is "{label}", where the other rows have ids. '
                "Correct it, or set ids = false on the source if the numbers are names too",
                Reason.UNKNOWN_CLASS,
            )
        label = names.get(label, label)
        fields: dict[str, Any] = {feature.field: [] for feature, _ in self._of_box}
        fields |= {f.field: value for f, at in self._of_image if (value := self._value(f, row.cell(at))) is not None}
        if first:
            example.split, example.fields = split or None, fields or None
        elif example.split != (split or None):
            raise BadExample(f'its rows are in different splits ("{example.split or ""}", "{split}"). Give all one')
        elif example.fields != (fields or None):
            raise BadExample(
                "its rows differ in a column that [features] reads once an image. "
                'For a value with each box, start the key with "image/object/"'
            )
        if not self.columns.box:
            example.label = label or None
            return
        example.boxes = example.boxes or Boxes([], pixels=True)
        example.boxes.size = example.boxes.size or self._size(row)
        if box := self._box(row, label):
            example.boxes.items.append(box)

    def _value(self, feature: Feature, cell: str) -> str | None:
        if not cell and (feature.type != "bytes" or feature.default is not None):
            return None
        return cell if feature.type == "bytes" else numeral(feature.field, _as_digit(cell), *self._marks)

    def _size(self, row: Row) -> tuple[int, int] | None:
        try:
            width, height = (int(float(numeral("", self.cell(row, r), *self._marks))) for r in ("width", "height"))
        except (BadExample, OverflowError):  # it only tells which way up the boxes are
            return None
        return width, height

    def _box(self, row: Row, label: str) -> Box | None:
        form = self.columns.box
        cells = [self.cell(row, role) for role in form]
        if form == ("bbox",):
            cells = [cell for cell in re.split(r"[\s,;]+", cells[0].strip("[]() ")) if cell]
        if not any(cells):
            if not label or label in self._context.vocabulary.drop:
                return None
            raise BadExample(f'has the class "{label}" but no box. Add the box, or list the class in [labels] drop')
        if not label and "label" in self._roles:
            raise BadExample("has a box with no class. Give it one", Reason.NO_CLASS)
        if form == ("bbox",):
            if len(cells) != 4:
                raise BadExample(f'its box is "{self.cell(row, "bbox"):.60}". Write four numbers: x, y, width, height')
            left, top, right, bottom = (float(numeral("its box", cell)) for cell in cells)
            self._bbox_cells += left > 0 or top > 0  # at the origin, both readings are the same
            self._unlike_corners |= right <= left or bottom <= top
        else:
            named = zip(map(self.columns.heading, form), cells, strict=True)
            left, top, right, bottom = (float(numeral(name, cell, *self._marks)) for name, cell in named)
        if "xmax" not in form:
            right, bottom = left + right, top + bottom
        return Box(label or _SOLE_CLASS, left, top, right, bottom, self._box_fields(row) or None)

    def _box_fields(self, row: Row) -> dict[str, Any]:
        flags = (role for role in ("difficult", "is_crowd") if role in self._roles)
        fields: dict[str, Any] = {f"object/{role}": flag(role, self.cell(row, role)) for role in flags}
        for feature, column in self._of_box:
            value = self._value(feature, row.cell(column))
            if value is None and feature.default is None:
                raise BadExample(f'has a box with no "{feature.field}". Add it, or give "{feature.key}" a default')
            fields[feature.field] = feature.default if value is None else value
        return fields


def given_ids(
    sheets: list[_Sheet], setting: bool | None, context: SourceContext, others: Callable[[], Iterator[_Sheet]]
) -> dict[str, str]:
    """Where the labels are ids, declares them, and returns the class of each cell."""
    if setting is False or any("label" not in sheet.columns.roles for sheet in sheets):
        return {}
    cells: set[str] = set()
    for sheet in sheets:
        with _blaming(sheet.path):
            cells.update(sheet.cell(row, "label") for row in sheet.table.rows())
    ids = {cell: int(match[1]) for cell in sorted(cells) if (match := _ID.fullmatch(cell))}
    if setting is None:
        words = (cell for cell in cells - ids.keys() if cell.lower() not in ("", "nan"))  # pandas writes a gap as NaN
        guess = not any(words) and all(folded(sheet.columns.heading("label")) == "label" for sheet in sheets)
        if not are_ids(ids, guess, context):
            return {}
    shift = 0
    if sheets[0].columns.box and ids:
        plain = {id: str(id) for id in ids.values()}
        shift = id_shift(plain, sheets[0].path, context, _shift_under_label_file(sheets, ids, context, others), "")
    listed = context.vocabulary.ids
    # A label file knows a class by its name, or else by the id that it ends up with.
    names = {cell: str(id + shift if listed and str(id) not in listed else id) for cell, id in ids.items()}
    for cell, id in sorted(ids.items(), key=lambda item: item[1]):
        context.declare(names[cell], id + shift)
    return names


def _shift_under_label_file(
    sheets: list[_Sheet], ids: dict[str, int], context: SourceContext, others: Callable[[], Iterator[_Sheet]]
) -> int | None:
    """Under a label file the shift decides which class a number is, so all of a dataset's tables need the same one."""
    indexed = context.indexed
    if (listed := context.vocabulary.ids) is None or indexed.stored_answer(SHIFTED, "") is not None:
        return None
    if indexed.predates_decisions:
        by_stem = {stem_of(key): member for key, member in indexed.members.items()}
        votes: Counter[int] = Counter()
        for sheet in sheets:
            for row in sheet.table.rows():
                name = stem_of(normalised(sheet.cell(row, "image")))
                member = by_stem.get(name) or by_stem.get(posixpath.basename(name))
                if member and (id := ids.get(sheet.cell(row, "label"))) is not None:
                    votes.update({listed[name] - id for name in member.boxes if name in listed})
        if votes[0] != votes[1]:
            return int(votes[1] > votes[0])
    if (shared := indexed.recorded_by_any(SHIFTED, "")) is not None:
        return int(shared == "yes")
    if 0 in ids.values():
        return 1
    cells = (sheet.cell(row, "label") for sheet in others() if sheet.columns.box for row in sheet.table.rows())
    return int(any((match := _ID.fullmatch(cell)) and match[1] == "0" for cell in cells))


@lru_cache
def _split_name(cell: str) -> str:
    """`Train` and `train.` are no splits of their own."""
    usual = folded(unicodedata.normalize("NFKC", cell))
    return usual if usual in SPLIT_FOLDERS else nfc(cell)


def _as_digit(cell: str) -> str:
    return {"true": "1", "false": "0"}.get(cell.lower(), cell)


def _decode_head(data: bytes) -> str:
    if len(data) == _HEAD_BYTES:  # end on a whole character
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data = data[: end + -end % 4 if 0 in data else end] or data
    return decode_text(data)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise TfbuildError(f"{shown(path)} {error}.") from None


SOURCE = TableSource
