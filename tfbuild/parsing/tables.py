"""Finds the table in a text: its delimiter, its header below any title, and its rows. Pure functions of the text."""

import ast
import contextlib
import csv
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.model.names import IMAGE_ENDING, IMAGE_EXTENSIONS, extension
from tfbuild.parsing.json_files import JsonFile, JsonRun, json_file, plain
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.values import as_list, is_numeral
from tfbuild.text import shown

SAMPLE_ROWS = 100
_SPACES = " "
_DELIMITERS = ("\t", ",", ";", "|", _SPACES)
LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
EXCEL_HINT = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*[\r\n]')
_PATH_FIRST = re.compile(rf"(.*?{IMAGE_ENDING}(?:#[0-9]+)?)(?:\s+(.*))?")
_NUMBERED = re.compile(rf"(.*{IMAGE_ENDING})#([0-9]{{1,9}})")
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_MOST_CELLS = 40  # of a row, that are searched for decimal commas
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?")
_NO_TWO_NUMBERS = re.compile(r"^-0,|,0[0-9]|[eE]")  # nobody writes a whole number as -0, 05 or 7E-05
_SPACED_NUMBERS = re.compile(r"[ ,]-?[0-9]+,? +-?[0-9]+(?![\w.])")
_ABOUT_FILES = re.compile(r"(?i)image|img|file|path|photo|picture|frame|^name$|^id$")
_END = "\0"  # follows the last line; a quote that is never closed takes it into its cell

JSON_LINES = ("jsonl", "ndjson")
_OBJECTS = "objects"

_Entry = dict[str, Any]


class TableError(TfbuildError):
    """A table cannot be read. The message continues a sentence that starts with the file's name."""


@contextlib.contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Puts the file's name in front of a TableError."""
    try:
        yield
    except TableError as error:
        raise TfbuildError(f"{shown(path)} {error}.") from None


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the spaces around them, or the blank ones at the end
    written: Sequence[Any] = ()  # the cells as the file has them, where that is known

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Piece(Struct, frozen=True):
    """Some consecutive rows of a table, which can be read without the rest of it."""

    hash: str  # of all that decides its rows' cells
    first: int  # the number of its first line
    count: int  # of its rows, roughly
    header: list[str] | None

    def __len__(self) -> int:
        return self.count

    def rows(self) -> Iterator[Row]:
        """Raises TableError."""
        raise NotImplementedError

    def cells_in(self, column: int | None) -> set[str]:
        """Returns the different cells of a column. Raises TableError."""
        return {row.cell(column) for row in self.rows()}


class _TextPiece(Piece, frozen=True):
    text: str
    delimiter: str
    first_of_data: int  # the line
    is_prose: bool

    def rows(self) -> Iterator[Row]:
        header, first = self.header, self.first_of_data
        rows = _rows(self.text, self.delimiter, len(header or ()), strict=True, line=self.first, is_prose=self.is_prose)
        # Files that were joined with `cat` repeat their header.
        return (row for row in rows if row.line >= first and row.cells != header)


class Table(Struct, frozen=True):
    text: str
    delimiter: str
    header: Row | None
    sample: list[Row]  # the first rows of data
    is_prose: bool = False  # its cells are sentences, which may start with a quote of their own

    @property
    def width(self) -> int:
        """The number of cells that a row should have."""
        widths = sorted(len(row.cells) for row in self.sample)
        return len(self.header.cells) if self.header else widths[len(widths) // 2] if widths else 0

    def pieces(self) -> Iterator[Piece]:
        """Cuts the text between rows, so that an edit changes few of the pieces."""
        has_quotes = self.delimiter != _SPACES and '"' in self.text
        rows = (row_pattern(self.delimiter, " *+") if has_quotes else LINE).finditer(self.text)
        line, start = 1, 0
        for run in runs(rows, lambda row: text_bytes(row[0])):
            text = self.text[start : (start := run[-1].end())]
            # What precedes the first row of data is part of the key, since it is skipped.
            shape = self.delimiter, self.header and self.header.cells, max(0, self._first_line - line)
            yield self._piece(text, line, len(run), digest(text_bytes(f"{shape}{text}")))
            line += text.count("\n") + text.count("\r") - text.count("\r\n")

    def rows(self) -> Iterator[Row]:
        """Returns every row of data. Raises TableError."""
        return self._piece(self.text).rows()

    def _piece(self, text: str, line: int = 1, count: int = 0, hash: str = "") -> Piece:
        header = self.header.cells if self.header else None
        return _TextPiece(hash, line, count, header, text, self.delimiter, self._first_line, self.is_prose)

    @property
    def _first_line(self) -> int:
        return self.sample[0].line if self.sample else len(self.text) + 1

    def number_marks(self, shown_in_cells: Callable[[], set[str]]) -> tuple[str, str]:
        """Returns the marks of decimals and of thousands, where they can be told. It takes the `decimal_marks`."""
        if self.delimiter == "," and '"' not in self.text:
            return ".", ""
        if len(shown := shown_in_cells()) == 1:
            return (",", ".") if "," in shown else (".", ",")
        return ("" if shown else "," if self.delimiter == ";" else "."), ""


def row_pattern(delimiter: str, before_quote: str) -> re.Pattern[str]:
    """Matches a row as the csv module divides them: a quote opens only at the start of a cell, and may hold lines."""
    mark = re.escape(delimiter)
    cell = rf"""(?:{before_quote}"(?:[^"]++|"")*+"?+)?+[^{mark}\r\n]*+"""
    return re.compile(rf"(?!\Z){cell}(?:{mark}{cell})*+(?:\r\n?|\n)?")


def folded(heading: str) -> str:
    """Returns a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def names_an_image(cell: str) -> bool:
    return extension(numbered_name(cell)[0]) in IMAGE_EXTENSIONS


def numbered_name(cell: str) -> tuple[str, int]:
    """Divides a.jpg#2, which is how Flickr8k names an image's third caption. Any other name has the number 0."""
    match = _NUMBERED.fullmatch(cell) if "#" in cell else None
    return (match[1], int(match[2])) if match else (cell, 0)


def parse_table(text: str, headings: Collection[str], *, is_prose: bool = False) -> Table:
    """Finds the table in a text. `headings` are the folded names that mark a header. Raises TableError."""
    if _END in text:
        raise TableError("is not text. Save it as CSV")
    hint = EXCEL_HINT.match(text)
    text = text[hint.end() - 1 :] if hint else text
    readings = [_reading(text, each, headings, is_prose) for each in ((hint[1],) if hint else _DELIMITERS)]
    return max(readings, key=lambda table: _plausibility(table, headings))


def refuse_decimal_commas(table: Table) -> None:
    """Raises TableError if the first rows suggest that numbers such as 0,5 were divided into two cells."""
    rows = table.sample
    if table.delimiter not in (",", _SPACES) or any("." in cell and is_numeral(cell) for r in rows for cell in r.cells):
        return
    lines = [match[0] for match in islice(LINE.finditer(table.text), rows[-1].line if rows else 0)]
    pairs = ((row, f"{whole},{part}") for row in rows for whole, part in pairwise(row.cells[:_MOST_CELLS]))
    halved = [(row, pair) for row, pair in pairs if _DECIMAL_COMMA.fullmatch(pair) and pair in lines[row.line - 1]]
    too_wide = {row.line for row, _ in halved if len(row.cells) > table.width}
    if table.header:
        suspects = halved if 2 * len(too_wide) > len(rows) else []
    else:
        is_ragged = len({len(row.cells) for row, _ in halved}) > 1
        is_spaced = any(_SPACED_NUMBERS.search(lines[at - 1]) for at in {row.line for row, _ in halved})
        suspects = halved if is_ragged or is_spaced else [each for each in halved if _NO_TWO_NUMBERS.search(each[1])]
    for row, pair in suspects:
        raise TableError(
            f"seems to have decimal commas, which also divide its cells, as in {pair} in line {row.line}. "
            "Save it with decimal points, or with semicolons between the cells"
        )


def _plausibility(table: Table, headings: Collection[str]) -> tuple[float, ...]:
    rows, width = table.sample, table.width
    known = count_known(table.header, headings) if table.header else 0
    # Split at the wrong mark, a row leaves the right one inside its cells.
    named = sum(any(names_an_image(cell) and "\t" not in cell for cell in row.cells) for row in rows)
    even = sum(len(row.cells) == width for row in rows)
    mostly_named, divided = 2 * named > len(rows), width > 1
    if table.delimiter == _SPACES:  # nearly any text divides at spaces
        return known > 1 and 2 * even > len(rows), mostly_named, known == 1 == width, divided / 2, known, even
    return known > 1, mostly_named, known > 0 and (divided or 2 * even > len(rows)), divided, known, even


def count_known(row: Row, headings: Collection[str]) -> int:
    return len({name for name in map(folded, row.cells) if name in headings})


def _reading(text: str, delimiter: str, headings: Collection[str], is_prose: bool) -> Table:
    head = list(islice(_rows(text, delimiter, 0, strict=False, is_prose=is_prose), SAMPLE_ROWS))
    named = [at for at, row in enumerate(head) if any(map(names_an_image, row.cells))]
    evident = next((at for at, row in enumerate(head) if at not in named and count_known(row, headings) > 1), 0)
    named = [at for at in named if at > evident or len(head[at].cells) >= len(head[evident].cells)]  # not a title
    above = head[: named[0]] if named else head
    header = max(above, key=lambda row: (count_known(row, headings), sum(map(bool, row.cells))), default=None)
    if named and above and _heads_only_numbers(above[-1], head[named[0] :], delimiter):
        return Table(text, delimiter, Row(above[-1].line, ["", *above[-1].cells]), head[named[0] :], is_prose)
    if header and named and delimiter == _SPACES and len(header.cells) > max(len(head[at].cells) for at in named) > 2:
        header = None  # a sentence such as "ImageFile, Camera Position [X Y Z W P Q R]"
    elif header and not _is_header(header, head, headings):
        header = above[-1] if named and _is_unknown_header(above[-1], head[named[0] :]) else None
    if header is None:
        # A title is narrower than the table.
        width = Table(text, delimiter, None, head).width
        start = next((at for at, row in enumerate(above) if len(row.cells) >= width), len(above))
        while named and start < named[0] and not _may_be_data(head[start], head[named[0]]):
            start += 1
        return Table(text, delimiter, None, head[start:], is_prose)
    rows = _rows(text, delimiter, len(header.cells), strict=False, is_prose=is_prose)
    sample = list(islice((row for row in rows if row.line > header.line), SAMPLE_ROWS))
    extra = {len(row.cells) - len(header.cells) for row in sample}
    if extra == {1} and all(row.cells[0].isdigit() for row in sample):  # R heads no column of row numbers
        header = Row(header.line, ["", *header.cells])
    return Table(text, delimiter, header, sample, is_prose)


def _is_header(row: Row, head: list[Row], headings: Collection[str]) -> bool:
    """Whether a row is a header. With one known name, it may be a title ("Labels") or a row of the class "photo"."""
    if len(row.cells) > 2 and row.cells == ["", *map(str, range(len(row.cells) - 1))]:  # pandas' own headings
        return True
    if (known := count_known(row, headings)) != 1:
        return known > 1
    below = [other for other in head if other.line > row.line]
    wide_enough = not below or 2 * sum(len(other.cells) <= len(row.cells) for other in below) >= len(below)
    has_numbered_classes = len(row.cells) > 2 and folded(row.cells[0]) == "filename"  # as in "filename, 0, 1, 2"
    return wide_enough and (has_numbered_classes or not any(map(is_numeral, row.cells[row.cells[0] == "" :])))


def _heads_only_numbers(row: Row, below: list[Row], delimiter: str) -> bool:
    """Whether a row has a heading for each of several columns of numbers, but none for the images, as in CelebA."""
    if delimiter not in ("\t", _SPACES) or len(row.cells) < 2 or any(map(is_numeral, row.cells)):
        return False
    fitting = sum(len(each.cells) == len(row.cells) + 1 and all(map(is_numeral, each.cells[1:])) for each in below)
    return 2 * fitting > len(below) and all(row.cells) and not _ABOUT_FILES.search(row.cells[0])


def _is_unknown_header(row: Row, below: list[Row]) -> bool:
    """Whether the row right above the data is a header of unknown names: words that no row repeats."""
    values = {cell for other in below for cell in other.cells if cell}
    return len(row.cells) == len(below[0].cells) and not any(
        cell in values or re.search(r"^\d|\d$|[/\\]", cell) for cell in row.cells
    )


def _may_be_data(row: Row, first: Row) -> bool:
    """Whether a row above the first named image may be data whose image has no extension. Prose is not."""
    column = next(at for at, cell in enumerate(first.cells) if names_an_image(cell))
    return len(row.cells) == len(first.cells) and not re.search(r"\s|:$", row.cell(column))


def _rows(text: str, delimiter: str, width: int, *, strict: bool, line: int = 1, is_prose: bool) -> Iterator[Row]:
    lines = (match[0] for match in LINE.finditer(text))
    if delimiter == _SPACES:
        rows: Iterator[Row] = (Row(at, _words(each.strip(), width, is_prose)) for at, each in enumerate(lines, line))
    else:
        rows = _delimited(lines, delimiter, strict=strict, line=line, is_prose=is_prose)
    for row in rows:
        cells = row.cells
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (cells[0][:1] == "#" and cells[0][1:2] in " #" and len(cells) == 1):
            yield row


def _delimited(lines: Iterator[str], delimiter: str, *, strict: bool, line: int, is_prose: bool) -> Iterator[Row]:
    taken: list[str] = []

    def feed() -> Iterator[str]:
        size, limit = 0, csv.field_size_limit()
        for text, following in pairwise(chain(lines, [""])):
            if is_prose and not taken and '"' in text and _has_own_quotes(text, following, delimiter):
                text = delimiter.join(map(_quoted, text.rstrip("\r\n").split(delimiter)))
            size = size + len(text) if taken else len(text)
            if size >= limit:  # as in a column of masks. The limit is the whole process's, so it is raised only now
                csv.field_size_limit(limit := 2**31 - 1)
            taken.append(text)
            yield text
        taken.append(_END)
        yield _END

    for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
        if strict and len(taken) > 1 and not _is_well_quoted(taken, delimiter):
            raise TableError(f"has a quote in line {line} that is never closed. Close it, or write it twice")
        if taken[-1] != _END:
            yield Row(line, [_bare(cell.strip()) for cell in cells], cells)
        line += len(taken)
        taken.clear()


def _has_own_quotes(line: str, following: str, delimiter: str) -> bool:
    """Whether a line's quotes belong to its sentence, as in `"Stop" on a sign`, and do not enclose a cell."""
    if _is_well_quoted([re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line.rstrip("\r\n"))], delimiter):
        return False
    is_last_of_row = not following or names_an_image(following.partition(delimiter)[0].strip())
    return line.count('"') % 2 == 0 or (is_last_of_row and delimiter in "\t|")


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    try:
        return bool(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)))
    except csv.Error:
        return False


def _bare(cell: str) -> str:
    """Unwraps ="007", which is how a spreadsheet is told to keep the zeros."""
    return cell[2:-1] if cell[:2] == '="' and cell[-1] == '"' else cell


def _words(line: str, width: int, is_prose: bool) -> list[str]:
    """Splits a `path label` line, in which either may have spaces. `width` is the header's, or 0."""
    if line.startswith("# "):
        line = line[2:] if not width and not _PATH_FIRST.fullmatch(line) else ""
    if is_prose and width < 3 and (match := _PATH_FIRST.fullmatch(line)):
        return [match[1], match[2] or ""]
    if '"' not in line and (match := _PATH_FIRST.fullmatch(line)) and (match[2] or width < 2):
        path, rest = match[1], match[2] or ""
        words = re.split(r"[\s,]+", rest) if rest.count(",") > 2 else rest.split()
        if width > 2 or sum(map(is_numeral, words)) > 1:
            return line.split() if len(line.split()) == width else [path, *words]
        return [path, rest]
    return [quoted or bare for quoted, bare in _WORD.findall(line)]


# JSON Lines as a table, whose columns are the keys. Hugging Face's `metadata.jsonl` is such a file.


class _JsonPiece(Piece, frozen=True):
    run: JsonRun
    by_object: bool  # an entry gives a row for each of its `objects`, with columns such as `objects.bbox`

    def rows(self) -> Iterator[Row]:
        for line, entry in _entries(self.run, self.by_object):
            yield Row(line, list(map(_cell, values := list(map(entry.get, self.header or ())))), values)


class JsonTable(Table, frozen=True, kw_only=True):
    all_pieces: list[Piece]

    def pieces(self) -> Iterator[Piece]:
        return iter(self.all_pieces)

    def rows(self) -> Iterator[Row]:
        return (row for piece in self.all_pieces for row in piece.rows())

    def number_marks(self, shown_in_cells: Callable[[], set[str]]) -> tuple[str, str]:
        return ".", ""


def parse_json_table(
    file: JsonFile, *, by_object: bool, remembered: Callable[[str, Callable[[], list[str]]], list[str]] | None = None
) -> JsonTable:
    """`remembered` may save working out the keys of a run again. Raises TfbuildError."""

    def keys_in(run: JsonRun) -> list[str]:
        def work_out() -> list[str]:
            return list({key: None for _, entry in _entries(run, by_object) for key in entry})

        return remembered(f"{run.hash} keys {by_object}", work_out) if remembered else work_out()

    runs = file.runs()
    keys = list(dict.fromkeys(key for run in runs for key in keys_in(run)))
    pieces: list[Piece] = [
        _JsonPiece(digest(text_bytes(f"{keys}{by_object}{run.hash}")), run.first, len(run), keys, run, by_object)
        for run in runs
    ]
    table = JsonTable("", ",", Row(0, keys), [], all_pieces=pieces)
    return replace(table, sample=list(islice(table.rows(), SAMPLE_ROWS)))


def with_a_row_for_each_object(table: Table, path: Path) -> Table:
    """Reads a CSV file whose column `objects` holds JSON or Python's text as JSON Lines. Any other stays as it is."""
    if isinstance(table, JsonTable) or not table.header or _OBJECTS not in (keys := table.header.cells):
        return table
    if not any("bbox" in row.cell(keys.index(_OBJECTS)) for row in table.sample):
        return table
    lines: list[str] = []
    for row in table.rows():
        if len(row.cells) > len(keys):
            raise TableError(f"has more cells in line {row.line} than it has columns. Put quotes around its objects")
        entry: _Entry = dict(zip_longest(keys, row.cells, fillvalue=""))
        entry[_OBJECTS] = literal(entry[_OBJECTS]) if entry[_OBJECTS] else None
        lines += [""] * (row.line - 1 - len(lines)) + [json.dumps(entry, default=str)]  # each keeps its line
    return parse_json_table(json_file(path, "\n".join(lines).encode()), by_object=True)


def literal(cell: str) -> Any:
    """Returns the value that a cell spells as JSON or as Python does, or else the cell."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell


def _entries(run: JsonRun, by_object: bool) -> Iterator[tuple[int, _Entry]]:
    for place, raw in run.with_places():
        try:
            entry = plain(raw)
        except ValueError:
            raise TableError(f"has a number with too many digits in {place}. Correct it") from None
        if not isinstance(entry, dict):
            raise TableError(f'has no object in {place}. Write one such as {{"file_name": ...}} on each line')
        line = int(place.rpartition(" ")[2])
        has_objects, objects = _OBJECTS in entry, entry.pop(_OBJECTS, None)
        for each in (_objects(objects) or [{"bbox": None}]) if by_object and has_objects else [{}]:
            yield line, entry | {f"{_OBJECTS}.{_singular(key)}": value for key, value in each.items()}


def _objects(written: Any) -> list[_Entry]:
    """Takes a list of objects, or a list for each of their keys. Anything else becomes a box, which will be bad."""
    if not isinstance(written, dict):
        return [each if isinstance(each, dict) else {"bbox": each} for each in as_list(written)]
    box = written.get("bbox")
    if isinstance(box, list) and box and all(isinstance(each, int | float) for each in box):
        written = written | {"bbox": [box]}
    return [dict(zip(written, values, strict=True)) for values in zip_longest(*map(as_list, written.values()))]


def _singular(key: str) -> str:
    return {"bboxes": "bbox", "boxes": "bbox", "box": "bbox", "categories": "category", "labels": "label"}.get(key, key)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)
