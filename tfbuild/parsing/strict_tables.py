"""Reads a table whose cells may be any text, so that no row is taken for a title or a comment, and nothing is trimmed.

Such a table is the whole dataset. So it stays in UTF-8, and its pieces are views of it.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from msgspec.structs import astuple, replace

from tfbuild.hashing import digest, digest_of
from tfbuild.parsing.runs import runs, runs_within
from tfbuild.parsing.tables import (
    EXCEL_HINT,
    LINE,
    SAMPLE_ROWS,
    Piece,
    Row,
    Table,
    TableError,
    count_known,
    folded,
    row_pattern,
)

_DELIMITERS = ("\t", ",", ";", "|")
_BYTES_PER_PIECE = 8 << 20  # on average, if the rows are long


class _StrictPiece(Piece, frozen=True):
    data: bytes | memoryview
    delimiter: str
    first_of_data: int  # the line
    quotes: bool

    def _reader(self) -> Any:
        if len(self.data) >= csv.field_size_limit():
            csv.field_size_limit(2**31 - 1)
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        lines = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="")
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, strict=True)

    def cells_in(self, column: int | None) -> set[str]:
        """Makes no rows, unless a header is among them."""
        with suppress(csv.Error, IndexError):
            if column is not None and self.first >= self.first_of_data:
                cells = set(map(str.strip, set(map(itemgetter(column), self._reader()))))
                if cells.isdisjoint(self.header or ()):
                    return cells
        return super().cells_in(column)

    def rows(self) -> Iterator[Row]:
        reader, line = self._reader(), self.first
        try:
            for written in reader:
                cells = list(map(str.strip, written))
                while cells and not cells[-1]:
                    cells.pop()
                if cells and line >= self.first_of_data and cells != self.header:
                    yield Row(line, cells, written)
                line = self.first + reader.line_num
        except csv.Error:
            raise TableError(
                f"has a quote in line {line} that does not enclose its cell. Put quotes around the cell and write the "
                "inner ones twice or, if no quote in the file encloses a cell, set quotes = false on its source"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _StrictPiece, astuple(replace(self, data=bytes(self.data)))


class _StrictTable(Table, frozen=True, kw_only=True):
    data: bytes
    start: int
    quotes: bool  # whether they may enclose a cell

    def pieces(self) -> Iterator[Piece]:
        pattern = row_pattern(self.delimiter, "") if self.quotes and b'"' in self.data else LINE
        rows = map(itemgetter(0), re.compile(pattern.pattern.encode()).finditer(self.data, self.start))
        header, above = (self.header.cells, self.header.line) if self.header and self.header.line else (None, 0)
        line, start = 1, self.start
        for run in chain.from_iterable(map(_of_bounded_size, runs(rows, bytes))):
            data = b"".join(run)
            hash = digest_of(self.delimiter, header, max(0, above + 1 - line), digest(data))
            view = memoryview(self.data)[start : (start := start + len(data))]
            yield _StrictPiece(hash, line, len(run), header, view, self.delimiter, above + 1, self.quotes)
            line += data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")

    def rows(self) -> Iterator[Row]:
        return (row for piece in self.pieces() for row in piece.rows())

    def number_marks(self, shown_in_cells: Callable[[], set[str]]) -> tuple[str, str]:
        return Table('"' if b'"' in self.data else "", self.delimiter, None, []).number_marks(shown_in_cells)


def _of_bounded_size(run: list[bytes]) -> Iterable[list[bytes]]:
    return runs_within(_BYTES_PER_PIECE, run, bytes, len) if sum(map(len, run)) > _BYTES_PER_PIECE else [run]


def parse_strict_table(data: bytes, names: Collection[str], headings: Collection[str], *, quotes: bool = True) -> Table:
    """Takes UTF-8. The first row is the header, unless the `names` of the columns to be read are numbers."""
    hint, wanted = EXCEL_HINT.match(data[:100].decode("latin-1")), set(map(folded, names))

    def head(delimiter: str, quotes: bool) -> _StrictTable:
        table = _StrictTable("", delimiter, None, [], data=data, start=hint.end() - 1 if hint else 0, quotes=quotes)
        return replace(table, sample=list(islice(table.rows(), SAMPLE_ROWS)))

    def fit(delimiter: str) -> tuple[int, int, bool, int]:
        try:
            rows = head(delimiter, quotes).sample
        except TableError:
            rows = head(delimiter, False).sample
        first = rows[0] if rows else Row(0, [])
        even = sum(len(row.written) == len(first.written) for row in rows)
        is_divided = len(first.written) > 1 and 2 * even > len(rows)
        return count_known(first, wanted), count_known(first, headings), is_divided, even

    table = head(hint[1] if hint and hint[1].isascii() else max(_DELIMITERS, key=fit), quotes)
    if not (rows := table.sample):
        return table
    if wanted and all(map(str.isdecimal, wanted)) and not wanted <= {*rows[0].cells}:
        return replace(table, header=Row(0, [str(at + 1) for at in range(len(rows[0].written))]))
    return replace(table, header=rows[0], sample=rows[1:])
