"""Detects tables that name images, and works out the settings that a build would not guess."""

import contextlib
import re
from itertools import islice
from pathlib import Path
from typing import Any

from tfbuild.model.names import extension
from tfbuild.parsing.tables import Table, TableError, names_an_image, numbered_name, parse_table
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.split_lists import Entry
from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import TABLE_EXTENSIONS, FileTree, read_head
from tfbuild.sources.table.columns import Columns, known_headings
from tfbuild.sources.table.guess import Guess, Guesser
from tfbuild.text import counted, shown

_RETINANET_COLUMNS = {"image": 1, "xmin": 2, "ymin": 3, "xmax": 4, "ymax": 5, "label": 6}
_OPEN_IMAGES_LIST = re.compile(r"-images(?:-boxable)?(?:-with-\w+)*\.csv")  # of authors and licences
_LAYOUTS = ("detection", "multilabel", "classification", "caption", "regression")  # if tables differ, the first wins


def detect(tree: FileTree) -> Proposal:
    paths = (path for path in tree.files(*TABLE_EXTENSIONS) if "submission" not in path.name.lower())
    files = [(file, file.source) for path in paths if (file := _open(tree, path)) and file.source]
    proposal = Proposal("table", [source for _, source in files])
    layouts = {file.guess.layout for file, source in files if file.guess and source.has_images and not source.objection}
    if layout := next((each for each in _LAYOUTS if each in layouts), None):
        fitting = {"multilabel", "classification"} if layout == "multilabel" else {layout}
        files = [(file, source) for file, source in files if _fits(file, source, fitting)]
        proposal.keep_only([source for _, source in files], f"they do not fit the {layout} layout of the others")
        proposal.layout = None if layout in ("classification", "detection") else layout
    guesses = [file.guess for file, _ in files if file.guess]
    separator = next((each.settings["separator"] for each in guesses if "separator" in each.settings), None)
    for file, source in files:
        if any(each.has_named_classes for each in guesses):  # or a class would be an id in one split only
            source.settings.pop("ids", None)
        if separator and file.guess and "label" in file.guess.columns.roles:  # a small split may show none
            source.settings.setdefault("separator", separator)
    proposal.doubtful = any(file.is_doubtful for file, _ in files)
    proposal.warnings += islice(filter(None, (file.unused_columns() for file, _ in files)), 1)
    if tree.path == tree.root and not any(source.is_labelled for source in proposal.sources):
        proposal.sources = []  # these are only lists of files
    return proposal


def _fits(file: "_TableFile", source: ProposedSource, layouts: set[str]) -> bool:
    """Whether a table can be in a dataset of these layouts. One that cannot be read stays, so that `init` says why."""
    if file.guess is None:
        return not _OPEN_IMAGES_LIST.search(source.path.name)
    return file.guess.layout in layouts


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
        self.guess: Guess | None = None
        self.is_doubtful = False
        self.source = self._propose()

    def _propose(self) -> ProposedSource | None:
        """Returns None if the file is a bare list of names, or its names are not those of images."""
        table = self._table
        names = [numbered_name(cell)[0] for row in self._rows if (cell := row.cell(self._image))]
        source = propose_source(self._tree, self._path, names, settings={"columns": self._roles or None})
        source.is_free_text = not _is_spreadsheet(self._path)
        labelled = any(cell for row in table.sample for at, cell in enumerate(row.cells) if at != self._image)
        try:
            if labelled:
                self.guess = Guesser(table, self._rows, self._roles).guess()
                self._follow(self.guess, source)
        except TableError:
            if self._path.name == "_annotations.csv" and not table.header and table.width == len(_RETINANET_COLUMNS):
                source.settings["columns"] = _RETINANET_COLUMNS
            elif source.split == "test":
                labelled = False
            else:
                self.is_doubtful = True
        if not labelled:
            source.settings["labelled"] = False
        is_wanted = labelled or source.split == "test" or self._path == self._tree.path
        return source if (source.has_images or _have_extensions(names)) and is_wanted else None

    def _follow(self, guess: Guess, source: ProposedSource) -> None:
        columns, self.is_doubtful = guess.columns, guess.is_doubtful
        source.settings |= {"columns": self._roles | guess.roles or None, **guess.settings}
        if "split" in columns.roles:
            source.split = None
        if guess.objection:
            column = f'"{columns.heading("label")}"' if self._table.header else columns.roles["label"] + 1
            source.objection = (
                f"column {column} of {shown(self._path)} holds {guess.objection}, not classes. To keep its values in "
                "the records, set labelled = false on the source and name the column in [features]"
            )

    def unused_columns(self) -> str:
        """Returns a warning of the columns that the records will not hold, or ""."""
        if not (self.guess and self._table.header and (unused := self.guess.columns.unused())):
            return ""
        return (
            f"the records will not hold {counted(len(unused), 'column')} of {shown(self._path)} "
            f"({self.guess.columns.listed(unused)}); [features] can add them"
        )
