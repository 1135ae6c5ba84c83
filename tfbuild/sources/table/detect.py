"""Detects tables that name images, and works out the settings that a build would not guess."""

import contextlib
import re
from pathlib import Path
from typing import Any

from tfbuild.model.names import extension
from tfbuild.parsing.tables import Table, TableError, folded, names_an_image, parse_table
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.split_lists import Entry
from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import TABLE_EXTENSIONS, FileTree, read_head
from tfbuild.sources.table.column_values import why_not_classes
from tfbuild.sources.table.columns import Columns, known_headings
from tfbuild.text import shown

_RETINANET_COLUMNS = {"image": 1, "xmin": 2, "ymin": 3, "xmax": 4, "ymax": 5, "label": 6}
_SMALL_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,2})(?:\.0+)?")


def detect(tree: FileTree) -> Proposal:
    proposal, has_named_classes = Proposal("table", []), False
    for path in tree.files(*TABLE_EXTENSIONS):
        if "submission" not in path.name.lower() and (file := _open(tree, path)):
            file.add_to(proposal)
            has_named_classes |= file.has_named_classes
    if has_named_classes:  # or one class would be an id in one split and a name in another
        for source in proposal.sources:
            source.settings.pop("ids", None)
    if tree.path == tree.root and not any(source.is_labelled for source in proposal.sources):
        proposal.sources = []  # these are only lists of files
    return proposal


def _open(tree: FileTree, path: Path) -> "_TableFile | None":
    """Returns None unless the file is a table with a column that names images."""
    with contextlib.suppress(TableError):
        roles: dict[str, Any] = {}
        table = parse_table(read_head(path), known_headings(roles))
        if _is_spreadsheet(path) and (heading := _unusual_image_heading(tree, table)):
            roles = {"image": heading}
            table = parse_table(read_head(path), known_headings(roles))
        image = _image_column(table, roles)
        names = [name for row in table.sample if (name := row.cell(image))]
        if names and (_have_extensions(names) or (_is_spreadsheet(path) and table.header)):
            return _TableFile(tree, path, table=table, roles=roles)
    return None


def _is_spreadsheet(path: Path) -> bool:
    return extension(path.name) in ("csv", "tsv")


def _image_column(table: Table, roles: dict[str, Any]) -> int:
    return Columns(table, roles, (), labelled=False).roles["image"]


def _have_extensions(names: list[str]) -> bool:
    return 2 * sum(map(names_an_image, names)) > len(names)


def _unusual_image_heading(tree: FileTree, table: Table) -> str | None:
    """Returns the heading of a column that names images without extensions, if a build would not find that column."""
    with contextlib.suppress(TableError):
        image = _image_column(table, {})
        if table.header or _have_extensions([row.cell(image) for row in table.sample]):
            return None
    if not table.sample:
        return None
    header, *rows = (table.header, *table.sample) if table.header else table.sample
    stems = tree.images_by_stem or tree.root_tree.images_by_stem
    for at, heading in enumerate(header.cells):
        if any(Entry(row.line, row.cell(at), row.cell(at + 1)).is_measurement for row in rows):
            continue
        cells = {row.cell(at) for row in rows}
        if 2 * sum(stem_of(cell) in stems for cell in cells) > len(cells) and re.fullmatch(r"[^\W\d]\D*", heading):
            return None if stem_of(heading) in stems else heading
    return None


class _TableFile:
    """A file with a column of images. `table` holds its first rows, and `roles` is the `columns` setting it needs."""

    def __init__(self, tree: FileTree, path: Path, *, table: Table, roles: dict[str, Any]) -> None:
        self._tree, self._path, self._table, self._roles = tree, path, table, roles
        self._image = _image_column(table, roles)
        self._rows = table.sample
        with contextlib.suppress(TableError, UnicodeError):  # a sorted table's first rows may all be in one folder
            self._rows = list(parse_table(tree.source_files.read_text(path), known_headings(roles)).rows())
        self.has_named_classes = False  # some of its labels cannot be class ids

    def _values(self, column: int) -> list[str]:
        return [cell for row in self._rows if (cell := row.cell(column))]

    def add_to(self, proposal: Proposal) -> None:
        """Adds a source for this file, unless it is a bare list of names or its names are not those of images."""
        table, names = self._table, self._values(self._image)
        source = propose_source(self._tree, self._path, names, settings={"columns": self._roles or None})
        source.is_free_text = not _is_spreadsheet(self._path)
        labelled = any(cell for row in table.sample for at, cell in enumerate(row.cells) if at != self._image)
        doubtful = False
        try:
            columns = Columns(table, self._roles, (), labelled=labelled)
        except TableError:
            if self._path.name == "_annotations.csv" and not table.header and table.width == len(_RETINANET_COLUMNS):
                source.settings["columns"] = _RETINANET_COLUMNS
            elif source.split == "test":
                labelled = False
            else:
                doubtful = True
        else:
            if "split" in columns.roles:
                source.split = None
            if "label" in columns.roles:
                is_guess = bool(table.header) and folded(columns.heading("label")) not in known_headings({})
                self._check_label_column(source, columns, is_guess)
                doubtful = bool(source.objection) or (is_guess and not columns.box)
        if not labelled:
            source.settings["labelled"] = False
        is_wanted = labelled or source.split == "test" or self._path == self._tree.path
        if (source.has_images or _have_extensions(names)) and is_wanted:
            proposal.sources.append(source)
            proposal.doubtful |= doubtful

    def _check_label_column(self, source: ProposedSource, columns: Columns, is_guess: bool) -> None:
        """Objects to a column that holds no classes, and sets `ids` for one that holds small numbers."""
        heading, values = columns.heading("label"), self._values(columns.roles["label"])
        self.has_named_classes = not all(map(_SMALL_NUMBER.fullmatch, {*values}))
        if reason := why_not_classes(values, heading if is_guess else None):
            column = f'"{heading}"' if self._table.header else columns.roles["label"] + 1
            source.objection = (
                f"column {column} of {shown(self._path)} holds {reason}, not classes. To keep its values in the "
                "records, set labelled = false on the source and name the column in [features]"
            )
        elif values and not self.has_named_classes and folded(heading) != "label":
            source.settings["ids"] = True
