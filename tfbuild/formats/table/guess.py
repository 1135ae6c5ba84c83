"""Guesses what a table is for, and the settings that say so. Only `init` does this, and it writes the guess down."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from tfbuild.formats.headings import Given, known_headings
from tfbuild.formats.table.columns import (
    ALL_DIFFERENT,
    DECIMAL,
    Columns,
    are_times,
    box_cells,
    counts_up,
    find_columns,
    why_not_classes,
)
from tfbuild.formats.table.label_cells import (
    is_pair_of_flags,
    is_yes,
    items_of,
    likely_separator,
    split_labels,
    texts_in,
)
from tfbuild.parsing.samples import mostly
from tfbuild.parsing.tables import Row, Table, TableError, folded
from tfbuild.parsing.values import is_numeral

_SMALL_NUMBER = re.compile(r"(?:-1|0|[1-9][0-9]{0,2})(?:\.0+)?")
_QUANTITY = re.compile(r"(?:bone)?age|count|price|weight|angle|score|distance|speed|temperature")
_COORDINATE = re.compile(r"(?i)(?:.*[\W_\d])?[xy][\W_]?\d*|\d+")  # as nose_x, y12, or a column's mere number
_FEW = 15  # so many classes may well have one image each
_SLACK = 0.01  # for rounding, of an image's side
_BOX_CELLS = 6  # at most, with a class and a score
_COUNTER = re.compile(r"frame|row|index|idx|seq|serial|^n(?:r|um|umber)?$")
_RATER = re.compile(r"annotator|rater|worker")


class Guess(Struct):
    layout: str
    columns: Columns
    settings: dict[str, Any] = {}  # of the source, besides `columns`
    roles: dict[str, Any] = {}  # what `columns` must add
    objection: str = ""  # what the column of labels holds in place of classes
    box_objection: str = ""  # what the columns of a box seem to hold in place of one
    is_doubtful: bool = False
    has_named_classes: bool = False  # some of its labels cannot be class ids

    @property
    def has_classes_of_boxes(self) -> bool:
        return bool(self.columns.box) and "label" in self.columns.roles

    def lacks_answers_of(self, others: list["Guess"]) -> bool:
        """Whether the table has no column of the answers in these tables, and what it has is of another kind."""
        own, theirs = self._answers(), {heading for each in others for heading in each._answers()}
        if not (self.columns.table.header and any(theirs)) or theirs & {*self.columns.folded}:
            return False
        has_other_role = all(own <= {*each.columns.folded} for each in others)
        return has_other_role or (self.is_doubtful and all(self.layout != each.layout for each in others))

    def _answers(self) -> set[str]:
        columns = self.columns
        roles = (columns.roles[role] for role in ("label", *columns.box) if role in columns.roles)
        return {columns.folded[at] for at in (*columns.answers, *roles)}


class Guesser:
    """`files` are the rows of each table with this header, since a small split may not show what they all hold.

    `given` is the `columns` setting that finds the images.
    """

    def __init__(self, table: Table, files: list[list[Row]], given: Given, *, is_from_roboflow: bool) -> None:
        self._table, self._files, self._given, self._is_from_roboflow = table, files, given, is_from_roboflow
        self._rows = [row for rows in files for row in rows]

    def guess(self) -> Guess:
        """Raises TableError if the table fits no layout."""
        if marked := self._class_columns():
            return marked
        try:
            columns = self._columns("classification")
        except TableError:
            if other := self._captions() or self._numbers() or self._lists():
                return other
            raise
        if columns.box and "label" not in columns.roles and len(classes := columns.classes_of_boxes()) == 1:
            columns.roles["label"] = classes[0]
        guess = self._classes(columns)
        if columns.box:
            return (columns.has_many_points and self._numbers()) or self._boxes(guess)
        if "label" not in columns.roles:  # one-hot
            return (self._has_fractions(columns) and self._numbers()) or guess
        if guess.objection or guess.is_doubtful:
            return self._captions() or self._numbers() or guess
        if guess.layout == "classification" and folded(columns.heading("label")) == "target":
            return self._numbers() or guess
        return guess

    def _boxes(self, guess: Guess) -> Guess:
        columns, guess.layout = guess.columns, "detection"
        if columns.are_fractions(self._table.sample):
            guess.settings["box_unit"] = "fraction"
            columns.take_groups_for_crowds()
            if columns.box[0] in ("x", "bbox") and _are_centred(
                [box_cells(row, columns.roles, columns.box) for row in self._rows]
            ):
                guess.box_objection = "the centres and sizes of boxes, as YOLO has them"
        if columns.has_many_points:
            guess.box_objection = "more points than the two corners of a box"
        return guess

    def _columns(self, layout: str, separator: str | None = None, roles: Given | None = None) -> Columns:
        return find_columns(self._table, {**self._given, **(roles or {})}, layout=layout, separator=separator)

    def _values(self, column: int) -> list[str]:
        return [cell for row in self._rows if (cell := row.cell(column))]

    def _listing(self, layout: str, columns: Columns, role: str) -> Guess:
        names = [columns.name_of(at) for at in columns.answers]
        is_doubtful = len(names) == 1 and folded(str(names[0])) not in known_headings({}, layout)
        roles = {role: names if len(names) > 1 else names[0]}
        return Guess(layout, columns, roles=roles, is_doubtful=is_doubtful and layout == "regression")

    def _class_columns(self) -> Guess | None:
        with contextlib.suppress(TableError):
            columns = self._columns("multilabel")
            is_one_hot = all(sum(is_yes(row.cell(at)) for at in columns.answers) == 1 for row in self._rows)
            if self._has_fractions(columns):
                return None
            is_attribute = {cell for at in columns.answers for cell in self._values(at)} == {"1", "-1"}
            others = max(0 if is_attribute else 1, len(columns.unused()))
            if len(columns.answers) > (0 if self._is_from_roboflow else others):
                roles = {"label": [columns.name_of(at) for at in columns.answers]}
                return Guess("classification" if is_one_hot else "multilabel", columns, roles=roles)
        return None

    def _has_fractions(self, columns: Columns) -> bool:
        """Whether columns that are 0 or 1 in the first rows hold measurements further down."""
        return any(why_not_classes([*{*self._values(at)}], None) == "fractions" for at in columns.answers)

    def _answers(self, layout: str, role: str, fits: Callable[[Columns, int], bool]) -> Columns:
        """Returns the columns that a build would find, or else all that fit. Raises TableError."""
        try:
            return self._columns(layout)
        except TableError:
            plain = find_columns(self._table, self._given, labelled=False)
            names = [plain.name_of(at) for at in plain.unused() if fits(plain, at)]
            if not names or plain.has_box_headings or not (self._table.header or layout == "regression"):
                raise
            return self._columns(layout, roles={role: names})

    def _may_have_classes(self, columns: Columns) -> bool:
        others = (at for at in columns.unused() if at not in columns.numeric())
        return any(columns.may_hold_words(at) and len({*self._values(at)}) > 1 for at in others)

    def _captions(self) -> Guess | None:
        with contextlib.suppress(TableError):
            columns = self._answers("caption", "caption", self._holds_captions)
            is_clear = columns.is_from_hugging_face or not self._may_have_classes(columns)
            if is_clear and all(self._holds_captions(columns, at) for at in columns.answers):
                return self._listing("caption", columns, "caption")
        return None

    def _holds_captions(self, columns: Columns, column: int) -> bool:
        heading = columns.headings[column]
        if columns.is_from_hugging_face and folded(heading) in ("text", "prompt"):
            return True
        texts = [text for value in self._values(column) for text in texts_in(value)]
        return why_not_classes(texts, heading) == "captions"

    def _holds_targets(self, columns: Columns, column: int) -> bool:
        values, heading = columns.values(column), columns.headings[column]
        if column in columns.answers and folded(heading) in known_headings({}, "regression"):
            return True
        is_counter = _COUNTER.search(folded(heading)) and counts_up(values)
        is_numeric = column in columns.answers or column in columns.numeric()
        return is_numeric and not (is_counter or are_times(values, heading))

    def _numbers(self) -> Guess | None:
        with contextlib.suppress(TableError):
            columns = self._answers("regression", "target", self._holds_targets)
            if not all(self._holds_targets(columns, at) for at in columns.answers):
                return None
            headings = [folded(columns.headings[at]) for at in columns.answers]
            is_clear = headings[0].startswith("target") or not self._may_have_classes(columns)
            are_points = len(headings) > 1 and all(
                _COORDINATE.fullmatch(columns.headings[at]) for at in columns.answers
            )
            if not self._table.header and len(headings) > 1:
                rows = [[row.cell(at) for at in columns.answers] for row in self._rows]
                are_points = len(headings) > _BOX_CELLS and all(_are_large(self._values(at)) for at in columns.answers)
                is_clear = is_clear and ("image" in self._given or not _may_be_boxes(rows))  # one of several cameras
            if is_clear and (are_points or any(map(_is_quantity, headings, map(self._values, columns.answers)))):
                return self._listing("regression", columns, "target")
        return None

    def _lists(self) -> Guess | None:
        """Finds a column such as `tags` among others."""
        with contextlib.suppress(TableError):
            guess = self._classes(self._columns("multilabel", separator=""))
            return guess if guess.layout == "multilabel" else None
        return None

    def _classes(self, columns: Columns) -> Guess:
        """Objects to a column that holds no classes, and sets `ids` for one that holds small numbers."""
        guess = Guess("classification", columns)
        if "label" not in columns.roles:
            return guess
        heading, values = columns.heading("label"), self._values(columns.roles["label"])
        is_unusual = bool(self._table.header) and folded(heading) not in known_headings({}, "multilabel")
        guess.objection = why_not_classes(values, None if columns.box else columns.doubtful_heading)
        if is_unusual and not (guess.objection or columns.box) and len(values) > _FEW and len({*values}) == 1:
            guess.objection = "the same value in each row"
        if is_unusual:
            guess.roles = {"label": columns.name_of(columns.roles["label"])}
        separator = None if columns.box else likely_separator({*values}, heading)
        lists = [items for value in {*values} if (items := items_of(value)) is not None]
        if not columns.box and 2 * len(lists) > len({*values}):
            values = [name for value in values for name in split_labels(value, None)]
            guess.layout, guess.objection = "multilabel", why_not_classes(values, None)
            if all(map(is_pair_of_flags, lists)):
                guess.objection = "pairs of 0 and 1"
        elif separator and _allows_lists(guess.objection, heading, is_unusual):
            guess.layout, guess.settings["separator"], guess.objection = "multilabel", separator, ""
            values = [name for value in values for name in split_labels(value, separator)]
        elif not (columns.box or guess.objection) and self._has_rows_for_labels(columns):
            guess.layout = "multilabel"
        guess.is_doubtful = bool(guess.objection) or (is_unusual and not columns.box)
        guess.has_named_classes = not all(map(_SMALL_NUMBER.fullmatch, {*values}))
        if values and not (guess.objection or guess.has_named_classes) and folded(heading) != "label":
            guess.settings["ids"] = True
        return guess

    def _has_rows_for_labels(self, columns: Columns) -> bool:
        """Whether so many images have rows of different classes that it is neither a slip nor a second opinion."""
        classes = defaultdict(set)
        for file, rows in enumerate(self._files):
            for row in rows:
                classes[file, row.cell(columns.roles["image"])].add(row.cell(columns.roles["label"]))
        is_common = 10 * sum(len(each - {""}) > 1 for each in classes.values()) > len(classes)
        has_raters = any(_RATER.search(folded(heading)) for heading in columns.headings)
        return (is_common and not has_raters) or columns.is_from_open_images


def _are_centred(boxes: list[list[str]]) -> bool:
    """Whether these boxes in 0..1 all fit their images if x and y are centres, but many do not if they are corners."""
    numbers = [[float(cell) for cell in box] for box in boxes if len(box) == 4 and all(map(DECIMAL.fullmatch, box))]
    outside = sum(max(x + width, y + height) > 1 + _SLACK for x, y, width, height in numbers)
    fit = (max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) < 0.5 + _SLACK for x, y, width, height in numbers)
    return 10 * outside > len(numbers) and all(fit)


def _are_large(cells: list[str]) -> bool:
    """Whether whole numbers may be coordinates. Single digits may be flags, classes or halves of 0,5."""
    return any(len(cell) > 1 and cell != "-1" for cell in cells)


def _may_be_boxes(rows: list[list[str]]) -> bool:
    """Whether four neighbouring columns of numbers could be the place of a box, and its size or its far corner."""

    def fits(cells: list[str]) -> bool:
        return not any(cell.startswith("-") for cell in cells) and all(cell.strip("0.,") for cell in cells[2:])

    starts = range(len(rows[0]) - 3) if len(rows[0]) <= _BOX_CELLS else ()
    return any(sum(fits(row[at : at + 4]) for row in rows) > 0.9 * len(rows) for at in starts)


def _allows_lists(objection: str, heading: str, is_unusual: bool) -> bool:
    """Whether cells that do not look like one class each may be lists of classes. Boxes and sentences are not."""
    if objection in ("", ALL_DIFFERENT):
        return True
    return objection != "fractions" and not is_unusual and folded(heading).endswith(("s", "target"))


def _is_quantity(heading: str, cells: list[str]) -> bool:
    values = [item for cell in cells for item in items_of(cell) or [cell]]
    if not mostly(is_numeral, values):
        return False
    seldom_repeat = len({*values}) > max(_FEW, 0.9 * len(values)) and heading == "target"
    return seldom_repeat or why_not_classes(values, None) == "fractions" or bool(_QUANTITY.fullmatch(heading))
