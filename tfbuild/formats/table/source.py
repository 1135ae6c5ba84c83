"""CSV, TSV, JSON Lines or `path label` lines, with a row for each image, box, label or caption."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.annotation_files import AnnotationFiles
from tfbuild.formats.base import Part, refuse_url
from tfbuild.formats.blocks import Block, BlockLog, HashedRun, Reading, key_of
from tfbuild.formats.class_ids import SHIFTED, are_ids, id_shift
from tfbuild.formats.context import SourceContext
from tfbuild.formats.finder import normalised, stem_of
from tfbuild.formats.headings import ROLES, known_headings
from tfbuild.formats.named_images import NamedImages
from tfbuild.formats.table.columns import (
    ALL_DIFFERENT,
    LIST_ROLES,
    ROW_NUMBERS,
    Columns,
    find_columns,
    find_plain_columns,
    why_not_classes,
)
from tfbuild.formats.table.label_cells import check_lists, is_yes, split_labels
from tfbuild.formats.table.lists import (
    ListedNames,
    likely_names,
    names_setting,
    refuse_unread_lists,
    split_column,
    values_by_column,
)
from tfbuild.formats.table.rows import NO_CAPTION, SOLE_CLASS, Listed, RowReader, Spelling, parse, row_reader
from tfbuild.fs.source_files import SourceFiles
from tfbuild.index.files import open_index
from tfbuild.kinds.layouts import Feature, Layout
from tfbuild.model.index import NO_LABEL
from tfbuild.model.names import extension
from tfbuild.model.settings import Positive
from tfbuild.model.settings_file import parse_table as parse_settings
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.strict_tables import parse_strict_table
from tfbuild.parsing.tables import (
    JSON_LINES,
    Piece,
    Row,
    Table,
    TableError,
    folded,
    naming_file,
    parse_json_table,
    parse_table,
    refuse_decimal_commas,
    with_a_row_for_each_object,
)
from tfbuild.parsing.text_files import text_of, utf8_of, whole_lines
from tfbuild.parsing.values import decimal_marks
from tfbuild.text import counted, nfc, shown, suggestion

_HEAD_BYTES = 1 << 18
_WORKBOOKS = ("xlsx", "xlsm", "xls", "ods", "numbers", "parquet")

T = TypeVar("T")
_ID = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")  # a column with a gap comes out of pandas as 3.0


class TableSource(AnnotationFiles, frozen=True):
    columns: dict[str, str | Positive | tuple[str | Positive, ...]] = {}
    separator: str | None = None  # between the classes in one cell; "" says that a cell is one class
    box_unit: Literal["pixel", "fraction"] = "pixel"
    corners: bool | None = None  # whether a bbox is x1, y1, x2, y2
    ids: bool | None = None  # whether the labels are ids or names; by default the first build decides
    list: str | None = None  # a split list, a table of partitions or a folder; the rows of other images are left out
    split_names: dict[str, str] = {}  # the split that a cell stands for, such as train for 0
    quotes: bool = True  # whether they may enclose a cell

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("list", self.list or "")
        for role in sorted(self.columns.keys() - ROLES):
            raise ValueError(f'columns has no role "{role}". {suggestion(role, ROLES)}')
        for role, names in self.columns.items():
            may_be_list = role in LIST_ROLES if names else role in ("label", "key")  # these may be left out
            if isinstance(names, tuple) and (not may_be_list or len({*names}) < len(names)):
                wanted = "one column, or a list of different ones" if role in LIST_ROLES else "one column"
                raise ValueError(f"columns has {role} = {list(names)}. Give it {wanted}")
        if self.separator and isinstance(self.columns.get("label"), tuple):
            raise ValueError("separator is for one column of labels, but columns lists one for each class. Remove it")

    def default_layout(self, files: SourceFiles) -> str:
        if "target" in self.columns or "caption" in self.columns:
            return "regression" if "target" in self.columns else "caption"
        if self.separator:
            return "multilabel"
        try:
            path = files.first_match(self.path)
            head = whole_lines(files.system.read(path, _HEAD_BYTES), _HEAD_BYTES, self.encoding)
            if extension(path.name) in JSON_LINES:
                table: Table = parse_json_table(json_file(path, head.encode()), by_object=True)
            else:
                table = parse_table(head, known_headings(self.columns))
            return "detection" if find_columns(table, self.columns).box else self.layout
        except (OSError, UnicodeError, TfbuildError):  # `read` says why, if it comes to that
            return index.spec.layout if (index := open_index(files.folder / "records").index) else self.layout

    def read(self, part: Part, context: SourceContext) -> Reading:
        images = NamedImages(self, part, context)
        sheets = [self._open(path, context) for path in context.paths(self.path)]
        if self.list:
            if not all(sheet.reader.name_column is not None for sheet in sheets):
                raise ConfigError(
                    f'the rows of "{self.title}" have no names for a list. Set columns = {{ key = "..." }}.'
                )
            listed = ListedNames(self.path, _image_names(sheets), context).named_in(
                self.list, self.split, self._spelling
            )
            for sheet in sheets:
                sheet.listed = listed
        if not (self.split or self.resplit):
            self._refuse_unread_splits([sheet for sheet in sheets if "split" not in sheet.columns.roles], context)
        ids = _given_ids(sheets, self.ids, context, others=lambda: self._other_tables(context))
        for sheet in sheets:
            images.start_file(sheet.path)
            with naming_file(sheet.path):
                yield sheet.blocks(images, ids)
            context.warn_of_remarks(NO_CAPTION, f"{shown(sheet.path)} has", "row", " with no caption")
        images.report()

    @property
    def _spelling(self) -> Spelling:
        return Spelling(self.separator, self.box_unit == "pixel", self.corners, self.ids, self.split_names)

    def _refuse_unread_splits(self, sheets: Sequence[_Sheet], context: SourceContext) -> None:
        """Any row of these tables could go into train, though no setting says so."""
        for sheet in sheets:
            with naming_file(sheet.path):
                sheet.refuse_unread_splits()
        if not self.list:
            refuse_unread_lists(self.path, [sheet.path for sheet in sheets], partial(_image_names, sheets), context)

    def _other_tables(self, context: SourceContext) -> Iterator[_Sheet]:
        """Opens the tables of the dataset's other sources. It drops their warnings, which those sources give."""
        warnings, held_out = list(context.declared.warnings), context.held_out
        others = (parse_settings(each, TableSource, "") for each in context.sources_in("table"))
        sheets = [other._open(path, context) for other in others if other != self for path in context.paths(other.path)]
        context.declared.warnings, context.held_out = warnings, held_out
        return iter(sheets)

    def _open(self, path: Path, context: SourceContext) -> _Sheet:
        if extension(path.name) in _WORKBOOKS or context.files.is_folder(path):
            raise TfbuildError(
                f"{shown(path)} is not a CSV, TSV or text file. Save the table as CSV, and name that file."
            )
        origins = {own.origin for own in context.config.features.values()}
        features = [feature for feature in context.layout.features if feature.field in origins]
        files = [role for role in context.layout.roles if role.field in context.layout.file_fields]
        features += [Feature(role.name, "bytes", role.field, role=role) for role in files]
        with naming_file(path):
            table, layout = self._parse(path, context), context.layout
            if not table.sample and not table.header:
                raise TableError("is empty. Restore it, or export it again")
            columns = self._columns(table, [feature.field for feature in features], layout)
            if columns.box and self.separator:
                raise TableError("has boxes, and a box has one class. Remove the source's separator")
            if columns.box:
                self.require_boxes(context)
            elif self.labelled and layout.has_boxes and not layout.derives("@label_id"):
                raise TableError(
                    f"has no boxes (it has: {columns.listed()}). Name them in columns, or change the layout"
                )
            if layout.has_target and self.labelled and not table.header:
                refuse_decimal_commas(table)
            if self.override:  # what a correction lacks, its example keeps
                features = [each for each in features if columns.named(each.field) is not None]
            pieces = _Pieces(list(columns.table.pieces()), context.blocks)
            reader = row_reader(
                path, columns, features=features, spelling=self._spelling, context=context, decimal_marks=pieces.marks
            )
            return _Sheet(columns, reader, pieces, context)

    def _columns(self, table: Table, reserved: Sequence[str], layout: Layout) -> Columns:
        given, labelled = self.columns, self.labelled
        if layout.has_image:
            return find_columns(
                table, given, reserved=reserved, labelled=labelled, layout=layout.name, separator=self.separator
            )
        return find_plain_columns(
            table, given, reserved=reserved, labelled=labelled, layout=layout, separator=self.separator
        )

    def _parse(self, path: Path, context: SourceContext) -> Table:
        """The source of `context` may be another, with another encoding."""
        layout, read = context.layout, context.files.read_bytes
        if extension(path.name) in JSON_LINES:
            file = json_file(path, read(path), self.encoding)
            remembered = partial(context.blocks.summary, kind=list[str])
            return parse_json_table(file, by_object=layout.has_boxes, remembered=remembered)
        headings = known_headings(self.columns, layout.name)
        if not (layout.has_image and self.quotes):
            names = [*layout.fields & {own.origin for own in context.config.features.values()}]
            names += [str(name) for name in self.columns.values() if not isinstance(name, tuple)]
            return parse_strict_table(utf8_of(read(path), path, self.encoding), names, headings, quotes=self.quotes)
        table = parse_table(text_of(read(path), path, self.encoding), headings, is_prose=layout.has_captions)
        return with_a_row_for_each_object(table, path) if context.config.layout == "detection" else table


SOURCE = TableSource


def _image_names(sheets: Sequence[_Sheet]) -> set[str]:
    return {name for sheet in sheets for name in sheet.image_names()}


# A table's rows are handed over in blocks, so that an edit has few of them read again.


class _Pieces(NamedTuple):
    """Answers questions about a whole table, for which it parses only the pieces that have changed."""

    all: list[Piece]
    log: BlockLog

    def _summary(self, piece: Piece, topic: str, work_out: Callable[[Iterator[Row]], T], kind: type[T]) -> T:
        return self.log.summary(f"{piece.hash} {topic}", lambda: work_out(piece.rows()), kind)

    def labels_in(self, piece: Piece, column: int | None, separator: str | None) -> list[str]:
        def work_out() -> list[str]:
            return sorted({name for cell in piece.cells_in(column) for name in split_labels(cell, separator)})

        return self.log.summary(f"{piece.hash} label {column} {separator}", work_out, list[str])

    def with_a_yes(self, columns: list[int]) -> set[int]:
        def work_out(rows: Iterator[Row]) -> set[int]:
            return {column for row in rows for column in columns if is_yes(row.cell(column))}

        return {column for piece in self.all for column in self._summary(piece, f"yes {columns}", work_out, set[int])}

    def few_values(self, columns: list[int]) -> dict[int, set[str]]:
        topic, kind = f"values {columns}", dict[int, set[str]]
        found = [self._summary(piece, topic, lambda rows: values_by_column(rows, columns), kind) for piece in self.all]
        return {column: {value for each in found for value in each[column]} for column in columns}

    def marks(self, columns: list[int]) -> set[str]:
        def work_out(rows: Iterator[Row]) -> set[str]:
            return decimal_marks(row.cell(column) for row in rows for column in columns)

        return {mark for piece in self.all for mark in self._summary(piece, f"marks {columns}", work_out, set[str])}


class _Sheet:
    """One table file, with the roles of its columns."""

    def __init__(self, columns: Columns, reader: RowReader, pieces: _Pieces, context: SourceContext) -> None:
        self.path, self.table, self.columns = reader.path, columns.table, columns
        self.reader, self._pieces, self._context, self._layout = reader, pieces, context, context.layout
        self._names: dict[int, list[str]] = {}  # by piece. A cached method would keep the whole table in a cycle
        self.listed: dict[str, Listed] | None = None  # if set, the rows of other `image_names` are left out

    def image_names(self) -> set[str]:
        with naming_file(self.path):
            return {name for at in range(len(self._pieces.all)) for name in self._names_in(at)}

    def _names_in(self, piece: int) -> list[str]:
        if piece not in self._names:
            written = dict.fromkeys(map(self.reader.image, self._pieces.all[piece].rows()))
            self._names[piece] = [nfc(normalised(name)) for name in written if name]
        return self._names[piece]

    def labels(self) -> set[str]:
        """Returns the classes in the label's column, as they are written."""
        return {cell for piece in self._pieces.all for cell in self._labels_in(piece, self.reader.separator)}

    def _labels_in(self, piece: Piece, separator: str | None) -> list[str]:
        return self._pieces.labels_in(piece, self.columns.roles.get("label"), separator)

    def refuse_unread_splits(self) -> None:
        """Raises TableError if a column that is not read holds some images out."""
        columns = self.columns
        if (column := split_column(columns, self._pieces.few_values)) is not None:
            names = likely_names(columns.headings[column], (row.cell(column) for row in self.table.rows()))
            raise TableError(
                f"seems to hold images out in {columns.described(column)}, which is not read. Set "
                f"{columns.setting(split=columns.name_of(column))}{names_setting(names)}, or else resplit = true"
            )

    def blocks(self, images: NamedImages, ids: dict[str, str]) -> list[Block]:
        """`ids` gives the class for a cell that is an id."""
        columns, reader, listed = self.columns, self.reader, self.listed
        self._check_classes()
        if self.reader.look_like_corners(self.table.rows()):
            raise TableError(
                f'seems to have two corners (x1, y1, x2, y2) in "{columns.heading("bbox")}", where x, y, width and '
                "height belong. Set corners = true on its source if they are corners, or else corners = false"
            )

        def block(run: Piece | HashedRun, line: int, labels: Iterable[str], names: Iterable[str]) -> Block:
            """The settings say only what is needed for these labels and images, so that other rows may change."""
            own, mentions = replace(reader), self._context.vocabulary.mentions
            if ids:
                own.names = {cell: ids.get(cell, cell) for cell in labels if cell in ids or mentions(cell)}
            if listed is not None:
                own.images = {name: listed[name] for name in names if name in listed}
            return Block(run, own, parse, images.link, line)

        def of_piece(at: int, piece: Piece) -> Block:
            labels = self._labels_in(piece, reader.separator) if ids else ()
            return block(piece, piece.first, labels, self._names_in(at) if listed else ())

        def of_images(run: list[list[Row]]) -> Block:
            first, rows = run[0][0].line, [row for rows in run for row in rows]
            hashed = HashedRun(key_of([(row.line - first, row.cells, row.written) for row in rows]), run)
            labels = (label for row in rows for label in reader.listed(row))
            return block(hashed, first, labels, (reader.image_name(each[0]) for each in run))

        if columns.box or (reader.has_lists and self._layout.has_image) or (reader.has_captions and columns.answers):
            return list(map(of_images, runs(self._by_image(), lambda rows: text_bytes(reader.cell(rows[0], "image")))))
        return [of_piece(at, piece) for at, piece in enumerate(self._pieces.all)]

    def _by_image(self) -> Iterable[list[Row]]:
        """An image's rows may be anywhere in the file, so all of it is divided into cells."""
        groups: dict[str, list[Row]] = {}
        for row in self.table.rows():
            name = self.reader.image_name(row)
            if self.listed is None or name in self.listed:
                groups.setdefault(name, []).append(row)
        return groups.values()

    def _check_classes(self) -> None:
        """Declares the classes that have a column. Raises TableError if classes would be missed or made up."""
        columns, reader = self.columns, self.reader
        for name in sorted(reader.class_columns):
            self._context.declare(name)
        if reader.has_lists and columns.has_box_headings:
            self._context.warn(
                f"{shown(self.path)} has boxes, of which the {self._layout.name} layout holds only the classes"
            )
        elif reader.class_columns or reader.has_lists:
            self._check_unread_columns()
        if reader.has_lists and reader.separator != "":
            cells = {cell for piece in self._pieces.all for cell in self._labels_in(piece, "")}
            check_lists(cells, reader.separator, columns.heading("label"))
        if columns.box and "label" not in (*columns.roles, *columns.given):
            self._check_sole_class()
        elif "label" in columns.roles and columns.doubtful_heading is not None and not columns.box:
            self._check_leftover_column()

    def _check_unread_columns(self) -> None:
        columns = self.columns
        marked = columns.passed_over(self._pieces.with_a_yes)
        are_found = "label" not in (*columns.roles, *columns.given)  # by what they hold
        if are_found and marked:
            raise TableError(
                f"may have classes in columns that are not read ({columns.listed(marked)}). "
                "List the columns that are classes in columns = { label = [...] }"
            )
        if unread := columns.spare() if are_found else marked:
            self._context.warn(
                f"{shown(self.path)} has {counted(len(unread), 'column')} that the records do not hold "
                f"({columns.listed(unread)}). To choose the columns of 0 and 1 that are classes, list them in "
                "columns = { label = [...] }"
            )

    def _check_sole_class(self) -> None:
        columns = self.columns
        for column in columns.classes_of_boxes():
            raise TableError(
                f"may have the classes of its boxes in {columns.described(column)}. Set "
                f"{columns.setting(label=columns.name_of(column))}, or {columns.setting(label=[])} if it has none"
            )
        self._context.warn(f'{shown(self.path)} has no column of classes, so every box is an "{SOLE_CLASS}"')

    def _check_leftover_column(self) -> None:
        """The first rows may only raise a doubt, since each of many classes is rare in them."""
        columns, column = self.columns, self.columns.roles["label"]
        # In one split of several, each class may well have one image.
        harmless = ("", ALL_DIFFERENT, ROW_NUMBERS) if len(self._context.config.source) > 1 else ("",)

        def objection(rows: Iterable[Row]) -> str:
            names = [name for row in rows for name in self.reader.listed(row)]
            return why_not_classes(names, columns.headings[column])

        are_classes = self.reader.spelling.ids is not None or self._context.vocabulary.ids is not None  # by setting
        if are_classes or objection(self.table.sample) in harmless:
            return
        if (held := objection(self.table.rows())) not in harmless:
            are_captions = held == "captions" and self._layout.has_image
            other_way = 'layout = "caption"' if are_captions else "labelled = false"
            raise TableError(
                f"seems to hold {held} in {columns.described(column)}, not classes. Set {other_way}, or "
                f"{columns.setting(label=columns.name_of(column))} if they are classes"
            )


# Whether the labels are class ids or names, and which class each id is


def _given_ids(
    sheets: list[_Sheet], setting: bool | None, context: SourceContext, *, others: Callable[[], Iterator[_Sheet]]
) -> dict[str, str]:
    """If the labels are ids, declares them and returns the class of each cell. `others` opens the other tables."""
    if setting is False or any("label" not in sheet.columns.roles for sheet in sheets):
        return {}
    cells: set[str] = set()
    for sheet in sheets:
        with naming_file(sheet.path):
            cells |= sheet.labels()
    ids = {cell: int(match[1]) for cell in sorted(cells) if (match := _ID.fullmatch(cell))}
    if setting is None:
        words = (cell for cell in cells - ids.keys() if cell.lower() not in ("", "nan"))  # pandas writes a gap as NaN
        guess = not any(words) and all(folded(sheet.columns.heading("label")) == "label" for sheet in sheets)
        if not are_ids(ids, guess, context):
            return {}
    ids = {cell: id for cell, id in ids.items() if id != NO_LABEL}
    shift = 0
    if sheets[0].columns.box and ids:
        plain = {id: str(id) for id in ids.values()}
        shared = _shift_under_label_file(sheets, ids, context, others=others)
        shift = id_shift(plain, sheets[0].path, context, guess=shared, subject="")
    listed = context.vocabulary.ids
    # A label file knows a class by its name, or else by the id that it ends up with.
    names = {cell: str(id + shift if listed and str(id) not in listed else id) for cell, id in ids.items()}
    for cell, id in sorted(ids.items(), key=lambda item: item[1]):
        context.declare(names[cell], id + shift)
    return names


def _shift_under_label_file(
    sheets: list[_Sheet], ids: dict[str, int], context: SourceContext, *, others: Callable[[], Iterator[_Sheet]]
) -> int | None:
    """Returns the shift that all of a dataset's tables share under a label file, where it decides a number's class."""
    indexed = context.indexed
    if (listed := context.vocabulary.ids) is None or indexed.stored_answer(SHIFTED, "") is not None:
        return None
    if indexed.predates_decisions:
        by_stem = {stem_of(key): member for key, member in indexed.members.items()}
        votes: Counter[int] = Counter()
        for sheet in sheets:
            for row in sheet.table.rows():
                name = stem_of(normalised(sheet.reader.cell(row, "image")))
                member = by_stem.get(name) or by_stem.get(posixpath.basename(name))
                if member and (id := ids.get(sheet.reader.cell(row, "label"))) is not None:
                    votes.update({listed[name] - id for name in member.boxes if name in listed})
        if votes[0] != votes[1]:
            return int(votes[1] > votes[0])
    if (shared := indexed.recorded_by_any(SHIFTED, "")) is not None:
        return int(shared == "yes")
    if 0 in ids.values():
        return 1
    cells = (sheet.reader.cell(row, "label") for sheet in others() if sheet.columns.box for row in sheet.table.rows())
    return int(any((match := _ID.fullmatch(cell)) and match[1] == "0" for cell in cells))
