"""Turns the rows of one table into examples."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.model.examples import Box, Boxes, Example, Input, Rejected
from tfbuild.model.names import SPLIT_FOLDERS
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.numerals import decimal_marks, flag, numeral
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.tables import Piece, Row, Table, TableError, folded
from tfbuild.records.layouts import Feature
from tfbuild.sources.base import annotated
from tfbuild.sources.blocks import Block, key_of
from tfbuild.sources.common.finder import normalised
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.table.columns import Columns
from tfbuild.text import nfc, shown, suggestion

_SOLE_CLASS = "object"
# The topics of remarks on the cells of a bbox column.
_AWAY_FROM_ORIGIN = "away from the origin"
_UNLIKE_CORNERS = "unlike corners"


class Sheet:
    """One table file, with the roles of its columns."""

    def __init__(
        self, path: Path, table: Table, columns: Columns, *, features: list[Feature], context: SourceContext
    ) -> None:
        self.path, self.table, self.columns = path, table, columns
        self._context, self._where, self._roles = context, context.where(path), columns.roles
        self._pieces = list(table.pieces())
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
        self._marks = table.number_marks(partial(self._decimal_marks, numeric)) if numeric else (".", "")
        if columns.box and "label" not in self._roles:
            context.warn(
                f'{shown(path)} has no column of classes, so every box is an "{_SOLE_CLASS}". '
                'If it has one, set columns = { label = "..." }'
            )

    def cell(self, row: Row, role: str) -> str:
        return row.cell(self._roles.get(role))

    def labels(self) -> set[str]:
        """Returns the cells of the label's column."""
        return {cell for piece in self._pieces for cell in self._labels_in(piece)}

    def _labels_in(self, piece: Piece) -> list[str]:
        def work_out() -> list[str]:
            return sorted({self.cell(row, "label") for row in self.table.rows(piece)})

        return self._context.blocks.summary(f"{piece.key} label {self._roles.get('label')}", work_out, list[str])

    def _decimal_marks(self, columns: list[int]) -> set[str]:
        def marks_in(piece: Piece) -> set[str]:
            cells = (row.cell(column) for row in self.table.rows(piece) for column in columns)
            return self._context.blocks.summary(f"{piece.key} marks {columns}", partial(decimal_marks, cells), set[str])

        return {mark for piece in self._pieces for mark in marks_in(piece)}

    def blocks(self, images: NamedImages, names: dict[str, str]) -> Iterator[Block]:
        """Yields the file's examples. `names` gives the class for a cell that is an id."""
        layout = key_of(self._where, self.columns.headings, self._roles, self.columns.box, self._marks, bool(names))
        if self.columns.box:
            yield from self._blocks_of_boxes(images, names, key_of(layout, images.block_key, self.table.delimiter))
            return
        for piece in self._pieces:
            classes = list(map(names.get, self._labels_in(piece))) if names else ()
            read = partial(self._examples, images, names, self._single_rows(piece))
            yield Block(key_of(layout, images.block_key, piece.key, classes), read, piece.line)

    def _single_rows(self, piece: Piece) -> Iterator[list[Row]]:
        for row in self.table.rows(piece):
            yield [row]

    def _blocks_of_boxes(self, images: NamedImages, names: dict[str, str], key: str) -> Iterator[Block]:
        """An image's rows may be anywhere in the file, so all the rows are parsed."""
        for run in runs(self._by_image(), lambda rows: text_bytes(self.cell(rows[0], "image"))):
            first = run[0][0].line
            content = [
                (row.line - first, row.cells, names.get(self.cell(row, "label"))) for rows in run for row in rows
            ]
            yield Block(key_of(key, content), partial(self._examples, images, names, run), first)
        blocks = self._context.blocks
        away_from_origin, unlike_corners = blocks.take_remarks(_AWAY_FROM_ORIGIN), blocks.take_remarks(_UNLIKE_CORNERS)
        if away_from_origin and not unlike_corners:
            self._context.warn(
                f'every box in the column "{self.columns.heading("bbox")}" of {shown(self.path)} looks like corners '
                "(xmin, ymin, xmax, ymax), but is read as x, y, width, height. If they are corners, give each a column"
            )

    def _examples(self, images: NamedImages, names: dict[str, str], groups: Iterable[list[Row]]) -> Iterator[Input]:
        with naming_file(self.path):
            for rows in groups:
                lines = f"line {rows[0].line}" if len(rows) == 1 else f"{len(rows)} rows from line {rows[0].line}"
                where = f"{self._where}, {lines}"
                if written := self.cell(rows[0], "image"):
                    found = images.example(written, where)
                else:
                    content = " ".join(filter(None, rows[0].cells))[:200]
                    found = Rejected(Example(content, where=where), Problem("names no image. Add one"))
                yield annotated(found, partial(self._annotate, rows, names))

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
            if left > 0 or top > 0:  # at the origin, both readings are the same
                self._context.blocks.remark(_AWAY_FROM_ORIGIN)
            if right <= left or bottom <= top:
                self._context.blocks.remark(_UNLIKE_CORNERS)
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


@lru_cache
def _split_name(cell: str) -> str:
    """Returns the split that a cell names. `Train` and `train.` are both train."""
    usual = folded(unicodedata.normalize("NFKC", cell))
    return usual if usual in SPLIT_FOLDERS else nfc(cell)


def _as_digit(cell: str) -> str:
    return {"true": "1", "false": "0"}.get(cell.lower(), cell)


@contextlib.contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Puts the file's name in front of a TableError."""
    try:
        yield
    except TableError as error:
        raise TfbuildError(f"{shown(path)} {error}.") from None
