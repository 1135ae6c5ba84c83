"""Applies a source's `list` to its tables: a split list, a table of partitions, or a folder of some of their images."""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.formats.context import SourceContext
from tfbuild.formats.split_lists import (
    ImageLookup,
    agrees,
    list_pattern,
    parse_list,
    split_named,
    split_of_list,
    table_in,
)
from tfbuild.formats.table.columns import Columns, are_splits, flagged_split, is_class_heading, split_word
from tfbuild.formats.table.label_cells import is_yes, is_yes_or_no
from tfbuild.formats.table.rows import Listed, Spelling
from tfbuild.formats.unused_lists import lists_beside_tables
from tfbuild.model.names import IMAGE_EXTENSIONS, extension, split_named_by
from tfbuild.parsing.samples import spread
from tfbuild.parsing.tables import Row, TableError, folded, naming_file
from tfbuild.parsing.text_files import NotText
from tfbuild.text import shown, some

_MOST_SPLITS = 8  # a column with more values holds something else
_NUMBERED = ("train", "val", "test")  # from 0, as CelebA has them
_DIGIT = re.compile(r"(\d)(?:\.0*)?")  # a column with a gap comes out of pandas as 2.0
_SAYS_SPLIT = re.compile(r"(?i)split|partition")


class ListedNames:
    """Divides the names of images in the tables at `path` among the sources that have that path."""

    def __init__(self, path: str, names: set[str], context: SourceContext) -> None:
        self._path, self._names, self._context, self._files = path, names, context, context.files
        self._lookup = ImageLookup(sorted(names))
        self._partitions, self._entries, self._find = cache(self._read_partitions), cache(self._read), cache(self._fits)

    def named_in(self, pattern: str, split: str | None, spelling: Spelling) -> dict[str, Listed]:
        """Returns the names that `pattern` lists. Of a table of partitions, a source with a `split` takes that one."""
        listed: dict[str, Listed] = {}
        in_folders: dict[str, list[Path]] = defaultdict(list)
        for path in self._files.find(list_pattern(self._files, pattern), "list"):
            matches = self._matches(path, self._entries(path))
            if self._files.is_folder(path):
                for entry, name in matches:
                    in_folders[name].append(path / entry)
            elif partitions := self._partitions(path):
                splits = _splits_of(path, partitions, dict(matches), spelling)
                listed |= {name: Listed(name, each) for name, each in _only(split, splits, path).items()}
            else:
                self._context.paths(str(path))  # which notices a name such as test.txt
                listed |= {name: Listed(name) for _, name in matches}
        if listed:
            self._warn_of_unlisted(pattern)
        for name, (first, *others) in in_folders.items():
            # A download by class has an image in the folder of each of its classes. Files that differ stay ambiguous.
            are_copies = all(self._files.read_bytes(other) == self._files.read_bytes(first) for other in others)
            listed[name] = Listed(str(first) if are_copies else name)
        return listed

    def refuse_unread(self, path: Path) -> None:
        """Raises TfbuildError if the file at `path`, which no source reads, holds some of the images out."""
        if partitions := self._partitions(path):
            held, names = partitions.held_out(), partitions.likely_names()
            remedy = f'Set list = "{self._context.where(path)}"{names_setting(names)} on its source'
        else:
            held = self._entries(path) if split_of_list(path.name) else []
            remedy = 'Give each split a source with list = "..." and split = "..."'
        found = list(filter(self._find, held))
        if found and (partitions or 2 * len(found) >= len(held)):  # a note may mention an image
            raise TfbuildError(
                f"{shown(path)} holds out examples of {shown(self._files.locate(self._path))}, such as {found[0]}, "
                f"which could go into train. {remedy}, or else set resplit = true."
            )

    def _read(self, path: Path) -> list[str]:
        if self._files.is_folder(path):
            return [start + name for start, names in self._files.walk_images(path, lenient=True) for name in names]
        if partitions := self._partitions(path):
            return [entry for entry, _ in partitions.cells]
        return [entry.name for entry in parse_list(self._files.read_text(path), self._find)]

    def _read_partitions(self, path: Path) -> "Partitions | None":
        return read_partitions(path, self._files.read_text(path), self._find)

    def _fits(self, entry: str) -> list[str]:
        """Unlike a folder, a table may name an image without its extension."""
        if (fits := self._lookup.find(entry)) or extension(entry) not in IMAGE_EXTENSIONS:
            return fits
        return [name for name in self._lookup.find(entry.rpartition(".")[0]) if extension(name) not in IMAGE_EXTENSIONS]

    def _matches(self, path: Path, entries: list[str]) -> Iterator[tuple[str, str]]:
        unknown = []
        for entry in entries:
            if len(fits := self._find(entry)) > 1:
                raise TfbuildError(
                    f"{shown(path)} has {entry}, which fits several names in the table ({some(fits)}). "
                    "Give its folders as the table does."
                )
            if fits:
                yield entry, fits[0]
            else:
                unknown.append(entry)
        self._context.warn_left_out(unknown, self._context.layout.file_noun, f"of {shown(path)} that no row names")

    def _warn_of_unlisted(self, pattern: str) -> None:
        """Of several sources with one path, only the first warns."""
        patterns = [each.get("list") for each in self._context.config.source if each.get("path") == self._path]
        if not all(patterns) or patterns[0] != pattern:
            return
        paths = (path for each in patterns for path in self._files.find(list_pattern(self._files, str(each)), "list"))
        entries = (entry for path in paths for entry in self._entries(path))
        left = sorted(self._names - {name for entry in entries for name in self._find(entry)})
        why = f"of {shown(self._files.locate(self._path))} that no list names"
        self._context.warn_left_out(left, self._context.layout.file_noun, why, "To use them, add them to a list")


def refuse_unread_lists(path: str, tables: list[Path], names: Callable[[], set[str]], context: SourceContext) -> None:
    """Raises TfbuildError if a list beside the tables at `path` holds out some of the images that they name."""
    if unread := lists_beside_tables(tables, context):
        listed = ListedNames(path, names(), context)
        for each in unread:
            with contextlib.suppress(NotText):  # then it was not written with the table
                listed.refuse_unread(each)


def _splits_of(path: Path, partitions: "Partitions", names: dict[str, str], spelling: Spelling) -> dict[str, str]:
    """Returns the split of each image. `names` gives the table's name for each that the partitions have."""
    splits: dict[str, str] = {}
    for entry, cell in partitions.cells:
        if entry in names and splits.setdefault(names[entry], split := spelling.split(cell)) != split:
            raise TfbuildError(f'{shown(path)} puts {entry} in both "{splits[names[entry]]}" and "{split}". Keep one.')
    return splits


def _only(split: str | None, splits: dict[str, str], path: Path) -> dict[str, str]:
    """Returns those of the images that a source with this `split` takes."""
    found = {*splits.values()}
    if split is None or len(found) < 2:
        return splits
    if not (wanted := found & {split} or {each for each in found if agrees(each.lower(), split)}):
        raise TfbuildError(
            f'{shown(path)} puts no example in "{split}" (it has: {some(sorted(found))}). '
            f'Say which that is, as in split_names = {{ "{min(found)}" = "{split}" }}.'
        )
    return {name: each for name, each in splits.items() if each in wanted}


# The splits that a column gives under any heading, in a table itself or in a table of partitions


class Partitions(NamedTuple):
    """A table that gives each image its split."""

    heading: str
    cells: list[tuple[str, str]]  # the name and the split of each row, as they are written

    def likely_names(self) -> dict[str, str]:
        return likely_names(self.heading, (cell for _, cell in self.cells))

    def held_out(self) -> list[str]:
        names = self.likely_names()
        return [entry for entry, cell in self.cells if cell and split_named(names.get(cell, cell)) != "train"]


def read_partitions(path: Path, text: str, find: Callable[[str], Sequence[object]]) -> Partitions | None:
    """Returns None unless the text is a table of partitions. `find` looks up the image that a name means."""
    try:
        table = table_in(text)
        rows = list(table.rows()) if table.width > 1 else []
    except TableError:
        return None
    columns = Columns(table, {}, ())
    with naming_file(path):
        if not rows or (split := split_column_in(path, columns, rows)) is None:
            return None
    sample = spread(rows, 100)

    def fit(at: int) -> int:  # by length, since a row number may fit an image that is called 1.jpg
        return sum(len(name) for name in {row.cell(at) for row in sample} if name and find(name))

    image = max((at for at in columns.free() if at != split), key=fit)
    return Partitions(columns.headings[split], [(row.cell(image), row.cell(split)) for row in rows])


def split_column_in(path: Path, columns: Columns, rows: list[Row]) -> int | None:
    """Like `split_column`. In a file that is named like partitions, the last of two columns needs no heading."""
    is_pair = len(columns.headings) == 2 and not is_class_heading(columns.headings[1])
    if is_pair and is_named_like_partitions(path):
        numbers = [number for row in rows if (number := _digit(row.cell(1))) is not None]
        if 2 * len(numbers) > len(rows) and max(numbers) <= len(_NUMBERED):  # some count from 1
            return 1
    return split_column(columns, partial(values_by_column, rows))


def is_named_like_partitions(path: Path) -> bool:
    return split_of_list(path.name) == "" and bool(_SAYS_SPLIT.search(path.name))


def split_column(columns: Columns, values_in: Callable[[list[int]], dict[int, set[str]]]) -> int | None:
    """Returns a column with no role that holds some images out. `values_in` gives whole columns' distinct values."""
    candidates = [at for at in columns.free() if _may_hold_splits(columns, at)]
    values = values_in(candidates) if candidates else {}
    found = [at for at in candidates if _holds_out(columns, at, values[at])]
    if len(flags := [at for at in found if flagged_split(columns.headings[at]) not in (None, "train")]) > 1:
        raise TableError(f"marks its splits in several columns ({columns.listed(flags)}). Give it one column, split")
    return next(iter(flags or found), None)


def values_by_column(rows: Iterable[Row], columns: list[int]) -> dict[int, set[str]]:
    """Returns each column's distinct values, or enough of them to show that they are no splits."""
    values: dict[int, set[str]] = {at: set() for at in columns}
    for row in rows:
        for at, found in values.items():
            if len(found) <= _MOST_SPLITS and (cell := row.cell(at)):
                found.add(cell)
    return values


def _may_hold_splits(columns: Columns, column: int) -> bool:
    """Goes by the first rows, which may all be train, or blank."""
    heading, first = columns.headings[column], {*columns.values(column)}
    return bool(not first or are_splits(first) or _SAYS_SPLIT.search(heading) or flagged_split(heading))


def _holds_out(columns: Columns, column: int, values: set[str]) -> bool:
    heading, has_blanks = columns.headings[column], len(columns.values(column)) < len(columns.table.sample)
    if not 0 < len(values) <= _MOST_SPLITS:
        return False
    if are_splits(values):
        return any(split_word(value) != "train" for value in values)
    if flagged_split(heading):
        is_class = folded(heading) == "train" and {*columns.yes_or_no()} - {column}  # as beside bus and car
        return sum(map(is_yes_or_no, values)) + has_blanks > 1 and not is_class
    if _SAYS_SPLIT.fullmatch(folded(heading)):
        return len(values) > 1
    return bool(_SAYS_SPLIT.search(heading)) and len({*map(_digit, values)} - {None}) > 1


def likely_names(heading: str, cells: Iterable[str]) -> dict[str, str]:
    """Guesses the setting `split_names` for a column of splits."""
    counts = Counter(cells)
    values = sorted(filter(None, counts))
    if (flagged := flagged_split(heading)) and (flags := list(filter(is_yes_or_no, values))):
        if flagged == "train":  # a blank is no
            return {cell: "train" if is_yes(cell) else "test" for cell in (*flags, "") if cell in counts}
        return {cell: flagged if is_yes(cell) else "train" for cell in flags}
    numbers = {cell: number for cell in values if (number := _digit(cell)) is not None}
    zeros = sum(counts[cell] for cell, number in numbers.items() if number == 0)
    if numbers and max(numbers.values()) < len(_NUMBERED) and 2 * zeros > sum(map(counts.__getitem__, numbers)):
        return {cell: _NUMBERED[number] for cell, number in numbers.items()}
    return {cell: name for cell in values if (name := split_named_by(cell)) and name != cell.lower()}


def _digit(cell: str) -> int | None:
    return int(match[1]) if (match := _DIGIT.fullmatch(cell)) else None


def names_setting(names: dict[str, str]) -> str:
    """Returns advice such as ` and split_names = { "0" = "train" }`, or "" if there are no names."""
    pairs = (f'{json.dumps(cell)} = "{name}"' for cell, name in names.items())
    return f" and split_names = {{ {', '.join(pairs)} }}" if names else ""
