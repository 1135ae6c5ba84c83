"""Detects tables that name images, and chooses those that belong in one dataset."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.formats.discovery import (
    TABLE_EXTENSIONS,
    FileTree,
    Proposal,
    ProposedSource,
    SplitList,
    first_fold,
    possible_lists,
    propose_source,
    read_lists,
)
from tfbuild.formats.finder import normalised, stem_of
from tfbuild.formats.headings import known_headings
from tfbuild.formats.split_lists import Entry, split_named
from tfbuild.formats.table.columns import ALL_DIFFERENT, Columns, find_columns
from tfbuild.formats.table.guess import Guess, Guesser
from tfbuild.formats.table.label_cells import is_minus_one
from tfbuild.formats.table.lists import is_named_like_partitions, likely_names, split_column_in
from tfbuild.model.names import extension
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.samples import mostly
from tfbuild.parsing.tables import (
    JSON_LINES,
    JsonTable,
    Row,
    Table,
    TableError,
    names_an_image,
    numbered_name,
    parse_json_table,
    parse_table,
    refuse_decimal_commas,
    with_a_row_for_each_object,
)
from tfbuild.text import counted, shown

# Open Images' lists of authors, and Flickr8k's ratings and its captions in stems.
_COMPANION = re.compile(r"-images(?:-boxable)?(?:-with-\w+)*\.csv|(?:Expert|CrowdFlower)Annotations|\.lemma\.token")
_EXTENSIONS = (*TABLE_EXTENSIONS, *JSON_LINES, "json")  # ControlNet's prompt.json is JSON Lines
_LAYOUTS = ("detection", "multilabel", "classification", "caption", "regression")  # if tables differ, the first wins

_RETINANET_COLUMNS = {"image": 1, "xmin": 2, "ymin": 3, "xmax": 4, "ymax": 5, "label": 6}


def detect(tree: FileTree) -> Proposal:
    paths = (path for path in tree.files(*_EXTENSIONS) if "submission" not in path.name.lower())
    files = [file for path in paths if (file := _open_table(tree, path))]
    for file in files:
        file.choose_settings(files)
    files = _apply_partitions([file for file in files if file.is_wanted])
    usable = [file for file in files if file.source.has_images and not file.source.objection]
    if any(file.guess for file in usable):  # pairs of images beside a table of labels are for testing
        files = [file for file in files if not (file.other_images and file.source.objection)]
    _unlabel_test_set(usable)
    lists = _split_lists(tree, usable)
    files = [file for file in files if all(file.source.path != each.path for each in lists)]
    proposal = Proposal("table", [file.source for file in files])
    layouts = {file.guess.layout for file in usable if file.guess}
    if "multilabel" in layouts and not any(file.guess and file.guess.has_classes_of_boxes for file in usable):
        layouts.discard("detection")  # such boxes only say where to crop, as in CelebA
    if layout := next((each for each in _LAYOUTS if each in layouts), None):
        files = [file for file in files if _fits(file, layout, usable)]
        proposal.keep_only([file.source for file in files], f"the other tables are taken, for the {layout} layout")
        is_default = layout == "classification" or (layout == "detection" and not any(f.has_json_cells for f in files))
        proposal.layout = None if is_default else layout
    if any(file.guess and file.guess.has_named_classes for file in files):
        for file in files:  # or one class would be an id in one split and a name in another
            file.source.settings.pop("ids", None)
    proposal.sources = [source for file in files for source in file.by_split_list(lists) or file.by_split_folder()]
    proposal.doubtful = any(file.is_doubtful for file in files)
    proposal.warnings += islice(filter(None, (file.unused_columns() for file in files)), 1)
    proposal.companions = {path for file in files for path in file.paths_of_other_images()}
    if tree.path == tree.root and not any(source.is_labelled or source.objection for source in proposal.sources):
        proposal.sources = []  # these are only lists of files
    return proposal


def _apply_partitions(files: list[_TableFile]) -> list[_TableFile]:
    """Makes a table of partitions the `list` of any tables of labels. Returns the tables that stay."""
    partitions = [file for file in files if file.gives_only_splits]
    others = [file for file in files if file not in partitions]
    if not partitions or not any(file.source.is_labelled for file in others):
        return files
    for file in others:
        file.follow(partitions[0])
    return others


def _unlabel_test_set(usable: list[_TableFile]) -> None:
    """A test set with no answers may have other columns, such as a patient's sex, which are not its labels."""
    trained = [file.guess for file in usable if file.guess and file.source.split == "train"]
    tests = [file for file in usable if file.source.split == "test"]
    if trained and tests and all(file.guess and file.guess.lacks_answers_of(trained) for file in tests):
        for file in tests:
            file.unlabel()


def _split_lists(tree: FileTree, usable: list[_TableFile]) -> list[SplitList]:
    """Returns the text files that divide the images of the one table, if nothing else gives its splits."""
    tables = [file for file in usable if file.guess and not _COMPANION.search(file.source.path.name)]
    if len(tables) != 1 or tables[0].has_splits:
        return []
    paths = (path for path in possible_lists(tree.root_tree) if extension(path.name) in TABLE_EXTENSIONS)
    found = read_lists(tree.root_tree, paths, list(dict.fromkeys(map(normalised, tables[0].names))))
    lists = first_fold([each for each in found if not any(each.labels.values())])
    return lists if any(each.split == "train" for each in lists) else []


def _fits(file: _TableFile, layout: str, usable: list[_TableFile]) -> bool:
    """Whether a table belongs in a dataset of this layout. One that cannot be read stays, so that `init` says why."""
    if _COMPANION.search(file.source.path.name):
        return all(_COMPANION.search(each.source.path.name) for each in usable)
    if not file.source.is_labelled:  # it is only a split list if a table of all the splits has its images
        return not any(each.guess and not each.source.split and file.shares_images_with(each) for each in usable)
    if file.guess and (layout, file.guess.layout) == ("multilabel", "classification"):  # it may be another split
        return not any(each.guess and each.guess.layout == layout and file.shares_images_with(each) for each in usable)
    return file.guess is None or file.guess.layout == layout


# One file that may be a table, with the settings that a build of it would need


def _open_table(tree: FileTree, path: Path) -> _TableFile | None:
    """Returns None unless the file is a table with a column that names images."""
    with contextlib.suppress(TableError):
        roles: dict[str, Any] = {}
        if extension(path.name) in (*JSON_LINES, "json"):
            return _open_json_lines(tree, path)
        table = parse_table(tree.head(path), known_headings(roles))
        if _is_spreadsheet(path) and (heading := _unusual_image_heading(tree, table)):
            roles = {"image": heading}
            table = parse_table(tree.head(path), known_headings(roles))
        else:
            roles = _first_of_several_images(table)
        headings = table.header.cells if table.header else []
        if "objects" in headings:
            table = with_a_row_for_each_object(
                parse_table(tree.source_files.read_text(path), known_headings(roles)), path
            )
        if {"LabelName", "ClassName"} <= {*headings}:  # tools that download a part of Open Images add the second
            roles["label"] = "ClassName"
        image = _image_column(table, roles)
        names = [name for row in table.sample if (name := row.cell(image))]
        if names and (mostly(names_an_image, names) or (_is_spreadsheet(path) and table.header)):
            return _read_file(tree, path, table, roles)
    return None


def _open_json_lines(tree: FileTree, path: Path) -> _TableFile | None:
    """Hugging Face requires the key `file_name`, or one that ends so. Other such files may be manifests."""
    head = tree.head(path)
    if extension(path.name) in JSON_LINES and re.match(r'\s*\{(?!.*"images"\s*:\s*\[).*file_name"\s*:', head):
        table = parse_json_table(tree.source_files.read_json(path), by_object=True)
        for roles in ({}, {"image": "file_name"}, _first_of_several_images(table)):  # other keys may name images too
            with contextlib.suppress(TableError):
                return _read_file(tree, path, table, roles)
    if re.match(r"\s*\{.*\}\s*\n\s*\{", head):  # of any other, only pairs of images are worth a message
        with contextlib.suppress(TfbuildError):
            table = parse_json_table(json_file(path, head.encode()), by_object=False)
            file = _read_file(tree, path, table, _first_of_several_images(table))
            return file if file.other_images else None
    return None


def _read_file(tree: FileTree, path: Path, table: Table, roles: dict[str, Any]) -> _TableFile:
    """Reads all the rows, since a sorted table's first ones may be in one folder. `roles` is the `columns` setting."""
    image, rows, is_partly_here = _image_column(table, roles), table.sample, False
    with contextlib.suppress(TableError, UnicodeError):
        is_whole = isinstance(table, JsonTable)
        whole = table if is_whole else parse_table(tree.source_files.read_text(path), known_headings(roles))
        if Columns(table, {}, ()).is_from_open_images and not names_an_image(rows[0].cell(image)):
            here, is_partly_here = _downloaded(tree, whole.rows(), image)
            rows = here or rows
        else:
            rows = list(whole.rows())
    names = [numbered_name(cell)[0] for row in rows if (cell := row.cell(image))]
    source = propose_source(tree, path, names, settings={"columns": roles or None})
    if is_partly_here:
        source.settings["list"] = source.settings["images"] or path.parent
    source.is_free_text = not _is_spreadsheet(path) and not isinstance(table, JsonTable)
    return _TableFile(tree, source, table, image=image, rows=rows, names=names)


def _downloaded(tree: FileTree, rows: Iterable[Row], image: int) -> tuple[list[Row], bool]:
    """Returns the rows whose images are here, and whether they are only a part, as people download of Open Images."""
    stems, here, has_others = tree.root_tree.images_by_stem or tree.parent_tree.images_by_stem, [], False
    for row in rows:
        if row.cell(image).casefold() in stems:
            here.append(row)
        else:
            has_others = True
    return here, bool(here) and has_others


def _first_of_several_images(table: Table) -> dict[str, Any]:
    """Returns the `columns` setting for a table in which several columns could be the image."""
    with contextlib.suppress(TableError):
        _image_column(table, {})
        return {}
    columns = Columns(table, {}, ())
    images = [at for at in columns.free() if columns.holds_images(at)]
    folders = [{posixpath.dirname(normalised(name)) for name in columns.values(at)} for at in images]
    if not images or len(set.intersection(*folders)) > 1:  # pairs to compare, drawn from class folders
        return {}
    return {"image": columns.name_of(images[0])}


def _other_images(tree: FileTree, table: Table, image: int) -> list[int]:
    """Returns the columns that name further images, which are here too."""

    def is_another(name: str, first: str) -> bool:
        name, first = f"/{normalised(name)}", f"/{normalised(first)}"
        is_here = len(tree.root_tree.images_by_stem.get(_stem(name), ())) > (_stem(name) == _stem(first))
        return is_here and not (name.endswith(first) or first.endswith(name))

    columns, rows = Columns(table, {}, ()), table.sample
    others = (at for at in columns.free() if at != image and columns.holds_images(at))
    return [at for at in others if 2 * sum(is_another(row.cell(at), row.cell(image)) for row in rows) > len(rows)]


def _stem(name: str) -> str:
    return stem_of(posixpath.basename(normalised(name)))


def _is_spreadsheet(path: Path) -> bool:
    return extension(path.name) in ("csv", "tsv", *JSON_LINES)


def _image_column(table: Table, roles: dict[str, Any]) -> int:
    return find_columns(table, roles, labelled=False).roles["image"]


def _split_folder(name: str) -> str:
    """Returns the start of a path, up to its first folder that is named like a split, or else ""."""
    folders = name.split("/")[:-1]
    return "/".join(folders[: next((at for at, folder in enumerate(folders, 1) if split_named(folder)), 0)])


def _unusual_image_heading(tree: FileTree, table: Table) -> str | None:
    """Returns the heading of a column that names images without extensions, if a build would not find that column."""
    with contextlib.suppress(TableError):
        image = _image_column(table, {})
        if table.header or mostly(names_an_image, [row.cell(image) for row in table.sample]):
            return None
    if not table.sample:
        return None
    header, *rows = (table.header, *table.sample) if table.header else table.sample
    stems = tree.images_by_stem or tree.root_tree.images_by_stem
    for at, heading in enumerate(header.cells):
        if any(Entry(row.line, row.cell(at), row.cell(at + 1)).is_measurement for row in rows):
            continue
        cells = {row.cell(at) for row in rows}
        if mostly(lambda cell: stem_of(cell) in stems, cells) and re.fullmatch(r"[^\W\d]\D*", heading):
            return None if stem_of(heading) in stems else heading
    return None


class _TableFile:
    """A file with a column of images. `table` holds its first rows, and `names` are those in all its `rows`."""

    def __init__(
        self, tree: FileTree, source: ProposedSource, table: Table, *, image: int, rows: list[Row], names: list[str]
    ) -> None:
        self._tree, self._path, self._table, self._image, self._rows = tree, source.path, table, image, rows
        self._roles: dict[str, Any] = source.settings["columns"] or {}
        self._split: int | None = None
        self.source, self.names, self.is_doubtful = source, names, False
        self.has_json_cells = isinstance(table, JsonTable) and extension(source.path.name) not in JSON_LINES
        self.guess: Guess | None = None

    @cached_property
    def other_images(self) -> list[int]:
        return _other_images(self._tree, self._table, self._image)

    @property
    def is_wanted(self) -> bool:
        """False if the file is a bare list of names, or its names are not those of images."""
        source = self.source
        is_bare_list = not source.is_labelled and source.split != "test" and self._path != self._tree.path
        return (source.has_images or mostly(names_an_image, self.names)) and (
            bool(source.objection) or not is_bare_list
        )

    @property
    def has_splits(self) -> bool:
        return bool(self.source.split) or self._split is not None or "split_names" in self.source.settings

    @property
    def gives_only_splits(self) -> bool:
        """Whether it is a table of partitions, whose other columns, if it has any, say nothing to learn."""
        is_named_so = self.is_doubtful and is_named_like_partitions(self._path)
        return self._split is not None and (not self.source.is_labelled or is_named_so)

    def follow(self, partitions: _TableFile) -> None:
        """Takes its splits from a table of partitions, if that has most of its images."""
        cells = {_stem(row.cell(partitions._image)): row.cell(partitions._split) for row in partitions._rows}
        splits = [cells[stem] for stem in map(_stem, self.names) if stem in cells]
        is_open = self.source.split is None or (self.source.split in ("train", "trainval") and len({*splits}) > 1)
        if is_open and self._split is None and 2 * len(splits) > len(self.names):
            names = partitions.source.settings.get("split_names")
            self.source.settings |= {"list": partitions.source.path, "split_names": names}
            self.source.split = None

    def paths_of_other_images(self) -> set[str]:
        stems = (_stem(row.cell(at)) for at in self.other_images for row in self._rows)
        found = (each for stem in stems for each in self._tree.root_tree.images_by_stem.get(stem, ()))
        return {str(folder / name) for folder, name in found}

    def shares_images_with(self, other: _TableFile) -> bool:
        folder, other_folder = (each.source.settings["images"] or each._path.parent for each in (self, other))
        return folder == other_folder and {*self.names} <= {*other.names}

    def by_split_list(self, lists: list[SplitList]) -> list[ProposedSource]:
        if not self.guess:
            return []
        source = self.source
        return [replace(source, split=each.split, settings=source.settings | {"list": each.path}) for each in lists]

    def by_split_folder(self) -> list[ProposedSource]:
        """Returns a source for each split, if one metadata file names images in folders such as train/ and test/."""
        source = self.source
        if self._path.stem != "metadata" or self.has_splits or source.settings["images"]:
            return [source]
        folders = {_split_folder(normalised(name)) for name in self.names}
        if "" in folders:
            return [source]
        return [
            replace(
                source, split=split_named(each.rpartition("/")[2]), settings=source.settings | {"include": f"{each}/*"}
            )
            for each in sorted(folders)
        ]

    def _is_like(self, other: _TableFile) -> bool:
        one, another = self._table.header, other._table.header
        if one or another:
            return bool(one and another and one.cells == another.cells)
        splits = {self._tree.split_of(each._path) for each in (self, other)} - {None}  # as train.txt and val.txt
        return other is self or (self._table.width == other._table.width and len(splits) == 2)

    def choose_settings(self, files: list[_TableFile]) -> None:
        """Guesses from this file and from those among `files` that have the same columns."""
        table, source = self._table, self.source
        try:
            self._choose_split_column()
        except TableError as error:
            source.objection, self.is_doubtful = f"{shown(self._path)} {error}", True
            return
        known = (self._image, self._split)
        labelled = any(cell for row in table.sample for at, cell in enumerate(row.cells) if at not in known)
        try:
            if labelled:
                rows = [each._rows for each in files if self._is_like(each)]
                is_from_roboflow = self._path.name == "_classes.csv"
                self.guess = Guesser(table, rows, self._roles, is_from_roboflow=is_from_roboflow).guess()
                self._write_down(self.guess)
        except TableError:
            if self._path.name == "_annotations.csv" and not table.header and table.width == len(_RETINANET_COLUMNS):
                source.settings["columns"] = _RETINANET_COLUMNS
            elif source.split == "test":
                labelled = False
            else:
                self.is_doubtful = True
        if not labelled or (source.split == "test" and self._has_no_answers()):
            self.unlabel()
        if objection := self._decimal_commas() or self._pairs() or self._bare_partitions():
            source.objection, self.is_doubtful = f"{shown(self._path)} {objection}", True

    def _choose_split_column(self) -> None:
        columns, source = find_columns(self._table, self._roles, labelled=False), self.source
        self._split = columns.roles.get("split")
        may_hold_out = source.split in (None, "train", "trainval") or is_named_like_partitions(self._path)
        if self._split is None and may_hold_out:
            self._split = split_column_in(self._path, columns, self._rows)
            if self._split is not None:
                source.settings["columns"] = self._roles = self._roles | {"split": columns.name_of(self._split)}
        if self._split is not None:
            names = likely_names(columns.headings[self._split], (row.cell(self._split) for row in self._rows))
            source.split, source.settings["split_names"] = None, names or None

    def _has_no_answers(self) -> bool:
        """Whether its labels are only row numbers and the like, or all -1."""
        if not (self.guess and (label := self.guess.columns.roles.get("label")) is not None):
            return False
        is_leftover = self.guess.objection not in ("", ALL_DIFFERENT) and bool(self.guess.columns.doubtful_heading)
        return is_leftover or all(is_minus_one(row.cell(label)) for row in self._rows)

    def _decimal_commas(self) -> str:
        try:
            if self._table.header or self.is_doubtful or (self.guess and self.guess.layout == "regression"):
                refuse_decimal_commas(self._table)
        except TableError as error:
            return str(error)
        return ""

    def _pairs(self) -> str:
        """Objects to further columns of images, unless the answers are clearly about the first, as in a driving log."""
        guess, columns, images = self.guess, Columns(self._table, {}, ()), [self._image, *self.other_images]
        if guess and guess.layout == "regression":
            are_twins = len({columns.folded[at].rstrip("12ab") for at in images}) == 1
            is_a_score_of_both = are_twins and len(guess.columns.answers) == 1
            is_clear = len({*self.names}) > 0.9 * len(self.names) and not is_a_score_of_both
        else:
            has_classes = guess and guess.layout != "caption" and not self.is_doubtful
            is_clear = "image" not in self._roles and bool(has_classes or self.source.split == "test")
        if is_clear or not self.other_images:
            return ""
        return (
            f"has {len(images)} columns of images ({columns.listed(images)}), but a record cannot hold pairs. Name "
            'the one to keep in columns = { image = ... }, or use format = "masks" if another is its mask'
        )

    def _bare_partitions(self) -> str:
        if self._split is None or self.source.is_labelled or self._path == self._tree.path:
            return ""
        return "gives the images' splits, but no labels. Add a column of labels to it, or a table of them beside it"

    def unlabel(self) -> None:
        kept = {key: value for key, value in self.source.settings.items() if key in ("images", "list", "split_names")}
        self.source.settings = kept | {"columns": self._roles or None, "labelled": False}
        self.guess, self.is_doubtful, self.source.objection = None, False, ""

    def _write_down(self, guess: Guess) -> None:
        columns, source, self.is_doubtful = guess.columns, self.source, guess.is_doubtful
        source.settings |= {"columns": self._roles | guess.roles or None, **guess.settings}
        if "split" in columns.roles:
            source.split, self._split = None, columns.roles["split"]
        if guess.box_objection:
            source.objection = (
                f"{shown(self._path)} seems to hold {guess.box_objection}. Give it the columns xmin, ymin, xmax and "
                "ymax, or read it with a Python source"
            )
        elif guess.objection:
            source.objection = (
                f"{columns.described(columns.roles['label'])} of {shown(self._path)} holds {guess.objection}, not "
                "classes. To keep its values in the records, set labelled = false on the source and name the column in "
                "[features]"
            )

    def unused_columns(self) -> str:
        """Returns a warning of the columns that the records will not hold, or ""."""
        if not self.guess or not (unused := sorted({*self.guess.columns.unused(self._rows), *self.other_images})):
            return ""
        return (
            f"the records will not hold {counted(len(unused), 'column')} of {shown(self._path)} "
            f"({self.guess.columns.listed(unused)}); [features] can add them"
        )
