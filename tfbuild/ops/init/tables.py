"""Recognises tables, and works out the settings that a build would not guess."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tfbuild.model.names import extension
from tfbuild.ops.init.image_root import draft_for
from tfbuild.ops.init.proposal import Proposal, ProposedSource
from tfbuild.ops.init.tree import Tree, head_of
from tfbuild.parsing.tables import Table, TableError, folded, names_an_image, parse_table
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.split_lists import Entry
from tfbuild.sources.table.column_values import why_not_classes
from tfbuild.sources.table.columns import Columns, known_headings
from tfbuild.text import shown

_RETINANET_COLUMNS = {"image": 1, "xmin": 2, "ymin": 3, "xmax": 4, "ymax": 5, "label": 6}
_SMALL_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,2})(?:\.0+)?")


def table(tree: Tree) -> Proposal | None:
    proposal, numbered = Proposal("table", []), []
    for path in tree.files("csv", "tsv", "txt", "lst", "list"):
        if "submission" not in path.name.lower() and (sheet := _open(tree, path)):
            sheet.add_to(proposal)
            numbered += [] if sheet.holds_ids is None else [sheet.holds_ids]
    if not all(numbered):  # or one class would be an id in one split and a name in another
        for draft in proposal.drafts:
            draft.keys.pop("ids", None)
    if not proposal.drafts or (tree.path == tree.root and all("labelled" in each.keys for each in proposal.drafts)):
        return None  # mere lists of files
    return proposal


def _open(tree: Tree, path: Path) -> "_Sheet | None":
    """None unless a column names images."""
    is_spreadsheet = extension(path.name) in ("csv", "tsv")
    with contextlib.suppress(TableError):
        given: dict[str, Any] = {}
        rows = parse_table(head_of(path), known_headings(given))
        if is_spreadsheet and (heading := _unusual_image_heading(tree, rows)):
            given = {"image": heading}
            rows = parse_table(head_of(path), known_headings(given))
        image = Columns(rows, given, (), labelled=False).roles["image"]
        names = [name for row in rows.sample if (name := row.cell(image))]
        if names and (_have_extensions(names) or (is_spreadsheet and rows.header)):
            return _Sheet(tree, path, rows, given)
    return None


def _have_extensions(names: list[str]) -> bool:
    return 2 * sum(map(names_an_image, names)) > len(names)


def _unusual_image_heading(tree: Tree, rows: Table) -> str | None:
    """The heading of a column that names images without their extensions, where a build would not find it."""
    with contextlib.suppress(TableError):
        image = Columns(rows, {}, (), labelled=False).roles["image"]
        if rows.header or _have_extensions([row.cell(image) for row in rows.sample]):
            return None
    if not rows.sample:
        return None
    header, *below = (rows.header, *rows.sample) if rows.header else rows.sample
    stems = tree.stems or tree.own_folder.stems
    for at, heading in enumerate(header.cells):
        found = {cell for row in below if stem_of(cell := row.cell(at)) in stems}
        if any(Entry(row.line, row.cell(at), row.cell(at + 1)).is_measurement for row in below):
            continue
        if 2 * len(found) > len({row.cell(at) for row in below}) and re.fullmatch(r"[^\W\d]\D*", heading):
            return None if stem_of(heading) in stems else heading
    return None


class _Sheet:
    """One file with a column of images. `given` are the `columns` that it needs."""

    def __init__(self, tree: Tree, path: Path, rows: Table, given: dict[str, Any]) -> None:
        self._tree, self._path, self._table, self._given = tree, path, rows, given
        self._image = Columns(rows, given, (), labelled=False).roles["image"]
        self._rows = rows.sample
        with contextlib.suppress(TableError, UnicodeError):  # a sorted table's first rows may all be in one folder
            self._rows = list(parse_table(tree.context.read_text(path), known_headings(given)).rows())
        self.holds_ids: bool | None = None  # None if it has no labels

    def _values(self, column: int) -> list[str]:
        return [cell for row in self._rows if (cell := row.cell(column))]

    def add_to(self, proposal: Proposal) -> None:
        rows, names = self._table, self._values(self._image)
        draft = draft_for(self._tree, self._path, names, {"columns": self._given or None})
        has_answers = any(cell for row in rows.sample for at, cell in enumerate(row.cells) if at != self._image)
        doubtful = False
        try:
            columns = Columns(rows, self._given, (), labelled=has_answers)
        except TableError:
            if self._path.name == "_annotations.csv" and not rows.header and rows.width == len(_RETINANET_COLUMNS):
                draft.keys["columns"] = _RETINANET_COLUMNS
            elif draft.split == "test":
                has_answers = False
            else:
                doubtful = True
        else:
            draft.split = None if "split" in columns.roles else draft.split
            if "label" in columns.roles:
                is_guess = bool(rows.header) and folded(columns.heading("label")) not in known_headings({})
                self._judge_labels(draft, columns, is_guess)
                doubtful = bool(draft.objection) or (is_guess and not columns.box)
        draft.keys |= {} if has_answers else {"labelled": False}
        is_wanted = has_answers or draft.split == "test" or self._path == self._tree.path
        if (draft.has_images or _have_extensions(names)) and is_wanted:
            proposal.drafts.append(draft)
            proposal.doubtful |= doubtful

    def _judge_labels(self, draft: ProposedSource, columns: Columns, is_guess: bool) -> None:
        heading, values = columns.heading("label"), self._values(columns.roles["label"])
        self.holds_ids = all(map(_SMALL_NUMBER.fullmatch, {*values})) if values else None
        if reason := why_not_classes(values, heading if is_guess else None):
            column = f'"{heading}"' if self._table.header else columns.roles["label"] + 1
            draft.objection = (
                f"column {column} of {shown(self._path)} holds {reason}, not classes. To keep its values in the "
                "records, set labelled = false on the source and name the column in [features]"
            )
        elif self.holds_ids and folded(heading) != "label":
            draft.keys["ids"] = True


def table_of_classes(tree: Tree, folder: Path, split: str, classes: Collection[str]) -> ProposedSource | None:
    """A table that puts the images of a flat `folder` into known classes, as Tiny ImageNet's does for val."""
    stems = {stem_of(name) for name in tree.images.get(folder, ())}
    for path in tree.files("csv", "tsv", "txt"):
        if "submission" in path.name.lower() or tree.split_of(path) != split:
            continue
        try:
            rows = parse_table(head_of(path), known_headings({}))
        except TableError:
            continue
        cells = [[row.cell(at) for row in rows.sample] for at in range(rows.width)]
        images = (at for at, column in enumerate(cells) if 2 * sum(stem_of(c) in stems for c in column) > len(column))
        image = next(images, None)
        labels = [at for at, column in enumerate(cells) if at != image and all(cell in classes for cell in column)]
        if image is not None and labels:
            keys = {"images": None if folder == path.parent else folder}
            return ProposedSource(
                path, split, keys | {"columns": {"image": image + 1, "label": labels[0] + 1}}, format="table"
            )
    return None
