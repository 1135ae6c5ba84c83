"""Reads JSON Lines as a table, whose columns are the keys. Hugging Face's `metadata.jsonl` is such a file."""

import ast
import contextlib
import json
import math
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfbuild.hashing import digest
from tfbuild.parsing.json_files import JsonFile, JsonRun, plain
from tfbuild.parsing.runs import text_bytes
from tfbuild.parsing.tables import SAMPLE_ROWS, Piece, Row, Table, TableError

JSON_LINES = ("jsonl", "ndjson")
_OBJECTS = "objects"

_Entry = dict[str, Any]


class JsonTable(Table, frozen=True, kw_only=True):
    """With `by_object`, an entry gives a row for each of its `objects`, with columns such as `objects.bbox`."""

    runs: dict[tuple[str, int], JsonRun]  # by the key and the line of their pieces
    by_object: bool

    def pieces(self) -> Iterator[Piece]:
        return (Piece(key, line, "") for key, line in self.runs)

    def rows(self, piece: Piece | None = None) -> Iterator[Row]:
        keys = self.header.cells if self.header else []
        for run in [self.runs[piece.key, piece.line]] if piece else self.runs.values():
            for line, entry in _entries(run, self.by_object):
                yield Row(line, [_cell(entry.get(key)) for key in keys])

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
    by_piece = {(digest(text_bytes(f"{keys}{by_object}{run.hash}")), run.first): run for run in runs}
    table = JsonTable("", ",", Row(0, keys), [], runs=by_piece, by_object=by_object)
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
    return parse_json_table(JsonFile(path, "\n".join(lines).encode()), by_object=True)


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
        return [each if isinstance(each, dict) else {"bbox": each} for each in _listed(written)]
    box = written.get("bbox")
    if isinstance(box, list) and box and all(isinstance(each, int | float) for each in box):
        written = written | {"bbox": [box]}
    return [dict(zip(written, values, strict=True)) for values in zip_longest(*map(_listed, written.values()))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _singular(key: str) -> str:
    return {"bboxes": "bbox", "boxes": "bbox", "box": "bbox", "categories": "category", "labels": "label"}.get(key, key)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)
