"""Proposes the plain layout, for sound and arrays in class folders or in a table, and for tables of text."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfbuild.errors import TfbuildError
from tfbuild.formats import folders
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.folders import CLASS_LIST
from tfbuild.formats.headings import GROUPS, known_headings
from tfbuild.formats.table.columns import Columns, are_splits, count_words, is_class_heading
from tfbuild.formats.table.lists import likely_names, split_column_in
from tfbuild.kinds.layouts import PLAIN
from tfbuild.model.names import AUDIO_EXTENSIONS, extension
from tfbuild.model.settings import OWN_FILE
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.samples import mostly
from tfbuild.parsing.strict_tables import parse_strict_table
from tfbuild.parsing.tables import JSON_LINES, Table, TableError, folded, parse_json_table
from tfbuild.parsing.values import is_numeral
from tfbuild.text import shown

_EXTENSIONS = {"audio": AUDIO_EXTENSIONS, "array": frozenset(["npy"])}
_TEXTS = ("text", "sentence", "review", "content", "body", "message", "comment", "commenttext", "tweet", "question")
_TRANSCRIPTS = ("transcript", "transcription")
_LABELS = (*(name for group in GROUPS["label"][:-1] for name in group), "sentiment", "intent", "topic", "emotion")
_MOST_BYTES = 1 << 24  # of a table, that are searched for quotes


def tree_of_examples(tree: FileTree) -> FileTree:
    """Lists the files again if the examples are no images. Arrays beside images are taken for annotations."""
    found = Counter(extension(name) for names in tree.other_files.values() for name in names)
    if tree.path != tree.root:  # a table, which may name such files
        found.update(map(extension, tree.head(tree.path).replace(",", " ").replace(";", " ").replace('"', " ").split()))
    for kind, least in (("audio", tree.image_count), ("array", float("inf") if tree.images else 0)):
        if sum(found[each] for each in _EXTENSIONS[kind]) > least:
            return FileTree.listed(tree.path, tree.system, tree.encoding, kind=(kind, _EXTENSIONS[kind]))
    return _tree_of_texts(tree) or tree


def _tree_of_texts(tree: FileTree) -> FileTree | None:
    """Text files may be annotations of anything, so they count only in the folders of the classes in `labels.txt`."""
    folders = {folder: names for folder, names in tree.other_files.items() if folder != tree.root}
    if tree.images or not folders or tree.other_files.get(tree.root) != [CLASS_LIST]:
        return None
    classes = {line.partition(":")[2] for line in tree.source_files.read_text(tree.root / CLASS_LIST).splitlines()}
    for folder, names in folders.items():
        if classes.isdisjoint(folder.relative_to(tree.root).parts) or {*map(extension, names)} != {"txt"}:
            return None
    texts = FileTree.listed(tree.path, tree.system, tree.encoding, kind=("text", frozenset(["txt"])))
    texts.other_files[tree.root] = texts.images.pop(tree.root)
    return texts


def propose_files(tree: FileTree, format: str | None) -> Proposal:
    """Takes a `tree_of_examples`. A table that names the files says more than their folders do."""
    proposal = _from_tables(tree, _source_of_files) if format != "folders" else Proposal("folders", [])
    if format != "table" and not any(source.is_labelled or proposal.features for source in proposal.sources):
        proposal = folders.detect(tree)
    proposal.layout = PLAIN
    proposal.features = {tree.kind: {"from": OWN_FILE, "type": tree.kind}, **proposal.features}
    return proposal


def propose_texts(tree: FileTree) -> Proposal:
    proposal = _from_tables(tree, _source_of_texts)
    if not any(source.is_labelled for source in proposal.sources):
        proposal.doubtful = True
    return proposal


_Read = Callable[[FileTree, Path, Columns], tuple[ProposedSource, list[int]] | None]  # with its columns of text


def _from_tables(tree: FileTree, read: _Read) -> Proposal:
    """The first table with labels decides the features, and a table that lacks their columns is left out."""
    proposal, found = Proposal("table", [], layout=PLAIN), []
    for path, table, quotes in _tables(tree):
        with suppress(TableError):
            if result := read(tree, path, columns := Columns(table, {}, ())):
                source, texts = result
                _add_roles(source, columns, texts)
                source.settings["quotes"] = None if quotes else False
                found.append((source, [columns.headings[at] for at in texts]))
    found.sort(key=lambda each: (not each[0].is_labelled, each[0].split != "train"))
    for source, headings in found:
        if set(headings) >= set(found[0][1]):
            proposal.sources.append(source)
        else:
            proposal.warnings.append(f"left out {shown(source.path)}, which has other columns")
    for at, heading in enumerate(found[0][1] if found else ()):
        name = "text" if at == 0 else f"text{at + 1}" if folded(heading) in ("text", "key", "label") else heading
        proposal.features[f"text{at + 1}" if name.isdecimal() else name] = {"from": heading, "type": "text"}
    return proposal


def _tables(tree: FileTree) -> Iterator[tuple[Path, Table, bool]]:
    """Yields the start of each table, and whether quotes enclose its cells."""
    for path in tree.files("csv", "tsv", *JSON_LINES):
        with suppress(TfbuildError):
            if "submission" in path.name.lower():
                continue
            if extension(path.name) in JSON_LINES:
                yield (
                    path,
                    parse_json_table(json_file(path, tree.head(path, _MOST_BYTES).encode()), by_object=False),
                    True,
                )
                continue
            text, headings = tree.head(path, _MOST_BYTES).encode(), {*known_headings({}), *_TEXTS, *_LABELS}
            bare = parse_strict_table(text, (), headings, quotes=False)
            quotes = bare.delimiter != "\t" or not _has_bare_quotes(bare)
            table = parse_strict_table(text, (), headings, quotes=quotes)
            if table.header and _is_data(table, headings):
                table = parse_strict_table(text, [str(table.width + 1)], headings, quotes=quotes)
            yield path, table, quotes


def _has_bare_quotes(bare: Table) -> bool:
    """Whether each line is a whole row, and some cell starts with a quote that does not enclose it."""
    rows = list(bare.rows())
    quoted = (cell for row in rows for cell in row.written if cell.startswith('"'))
    is_bare = any(len(cell) < 2 or cell[-1] != '"' or '"' in cell[1:-1].replace('""', "") for cell in quoted)
    return is_bare and all(len(row.written) == len(rows[0].written) for row in rows)


def _is_data(table: Table, headings: set[str]) -> bool:
    """Whether the first row is no header: it has a sentence or a file's name, or a value that its column repeats."""
    cells = table.header.cells if table.header else []
    return not headings.intersection(map(folded, cells)) and any(
        count_words(cell) > 3 or extension(cell).isalnum() or any(row.cell(at) == cell for row in table.sample)
        for at, cell in enumerate(cells)
        if cell
    )


def _source_of_files(tree: FileTree, path: Path, columns: Columns) -> tuple[ProposedSource, list[int]] | None:
    for at in columns.free():
        if mostly(lambda cell: extension(cell) in _EXTENSIONS[tree.kind], names := columns.values(at)):
            columns.roles["file"] = at
            texts = [at for at in columns.free() if columns.folded[at] in (*_TEXTS, *_TRANSCRIPTS)]
            return propose_source(tree, path, names), texts[:1]
    return None


def _source_of_texts(tree: FileTree, path: Path, columns: Columns) -> tuple[ProposedSource, list[int]] | None:
    if any(map(columns.holds_images, columns.free())):
        return None

    def is_text(at: int) -> bool:
        values = columns.values(at)
        is_prose = mostly(lambda cell: count_words(cell) > 2, values) and len({*values}) > len(values) / 4
        return columns.folded[at] in _TEXTS or (is_prose and columns.folded[at] not in _LABELS)

    texts = sorted(
        filter(is_text, filter(columns.headings.__getitem__, columns.free())),
        key=lambda at: columns.folded[at] != "text",
    )
    return (ProposedSource(path, tree.split_of(path)), texts) if texts else None


def _add_roles(source: ProposedSource, columns: Columns, texts: list[int]) -> None:
    """Writes down the label, the split, and that an id is no key if it repeats."""
    rows = columns.table.sample
    if (split := split_column_in(source.path, columns, rows)) is not None:
        source.split, columns.roles["split"] = None, split
        cells = (row.cell(split) for row in rows)
        source.settings["split_names"] = likely_names(columns.headings[split], cells) or None
    spare = [at for at in columns.spare() if at not in texts and columns.values(at)]
    usual = [at for name in _LABELS for at in spare if columns.folded[at] == name]
    likely = [at for at in spare if columns.may_hold_classes(at) and not are_splits({*columns.values(at)})]
    likely = [at for at in likely if is_class_heading(columns.headings[at])] or likely
    if usual or (len(likely) == 1 and not (texts and "file" in columns.roles)):
        columns.roles["label"] = (usual or likely)[0]
    elif len(likely) > 1 and "file" not in columns.roles:
        source.objection = (
            f"{shown(source.path)} has several columns that could be the label ({columns.listed(likely)}). "
            'Name one in columns = { label = "..." }, and remove labelled = false'
        )
    values = columns.values(columns.roles["label"]) if "label" in columns.roles else []
    if not values or {*values} == {"-1"}:  # as in a test set whose answers are withheld
        columns.roles.pop("label", None)
        source.settings["labelled"] = False
    elif all(map(str.isdecimal, values)):
        source.settings["ids"] = True
    elif all(map(is_numeral, values)) and not columns.may_hold_classes(columns.roles["label"]):
        source.objection = (
            f"{columns.described(columns.roles['label'])} of {shown(source.path)} holds numbers, not classes. "
            'Read it in [features] with type = "float", and set labelled = false'
        )
    roles: dict[str, Any] = {role: columns.name_of(at) for role, at in columns.roles.items()}
    for ids in (columns.values(at) for name in ("key", "id") if (at := columns.named(name)) is not None):
        roles |= {"key": []} if len({*ids}) < len(rows) else {}
    source.settings["columns"] = roles or None
