"""Proposes the plain layout, for sound, arrays and text in class folders or in a table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tfbuild.commands.init.review import PYTHON_SOURCE
from tfbuild.errors import TfbuildError
from tfbuild.formats import folders
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.finder import stem_of
from tfbuild.formats.folders import CLASS_LIST
from tfbuild.formats.headings import GROUPS, LISTS_OF_LABELS, known_headings
from tfbuild.formats.table.columns import Columns, are_splits, count_words, is_class_heading
from tfbuild.formats.table.label_cells import items_of, likely_separator, split_labels
from tfbuild.formats.table.lists import likely_names, split_column_in
from tfbuild.kinds.layouts import PLAIN, PLAIN_MULTILABEL
from tfbuild.model.names import AUDIO_EXTENSIONS, extension
from tfbuild.model.settings import OWN_FILE
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.samples import mostly, spread
from tfbuild.parsing.strict_tables import parse_strict_table
from tfbuild.parsing.tables import JSON_LINES, Table, TableError, folded, parse_json_table
from tfbuild.parsing.values import is_numeral
from tfbuild.text import shown

_EXTENSIONS = {"audio": AUDIO_EXTENSIONS, "array": frozenset(["npy"]), "text": frozenset(["txt"])}
_TEXTS = ("text", "sentence", "review", "content", "body", "message", "comment", "commenttext", "tweet", "question")
_TRANSCRIPTS = ("transcript", "transcription")
_LABELS = (*(name for group in GROUPS["label"][:-1] for name in group), "sentiment", "intent", "topic", "emotion")
_NOT_A_CLASS = re.compile(r"(?i)_background_noise_|unsup|unlabell?ed")
_TRANSCRIPT_FILE = re.compile(r"(?i)(?!readme|licen[cs]e).*\.(?:txt|lab)")
_FEWEST_TEXTS = 10  # fewer files may be the notes and lists of a download
_MOST_BYTES = 1 << 24  # of a table, that are searched for quotes


def tree_of_examples(tree: FileTree, *, may_be_texts: bool) -> FileTree:
    """Lists the files again if the examples are no images. Arrays or texts beside images are taken for annotations."""
    found = Counter(extension(name) for names in tree.other_files.values() for name in names)
    if tree.path != tree.root:  # a table, which may name such files
        found.update(map(extension, tree.head(tree.path).replace(",", " ").replace(";", " ").replace('"', " ").split()))
    for kind, least in (("audio", tree.image_count), ("array", float("inf") if tree.images else 0)):
        if sum(found[each] for each in _EXTENSIONS[kind]) > least:
            return FileTree.listed(tree.path, tree.system, tree.encoding, kind=(kind, _EXTENSIONS[kind]))
    has_many_texts = may_be_texts and not tree.images and found["txt"] >= max(_FEWEST_TEXTS, found.total() / 2)
    return _tree_of_texts(tree) or (has_many_texts and _tree_of_prose(tree)) or tree


def _tree_of_texts(tree: FileTree) -> FileTree | None:
    """Text files may be annotations of anything, but not in the folders of the classes in `labels.txt`."""
    folders = {folder: names for folder, names in tree.other_files.items() if folder != tree.root}
    if tree.images or not folders or tree.other_files.get(tree.root) != [CLASS_LIST]:
        return None
    classes = {line.partition(":")[2] for line in tree.source_files.read_text(tree.root / CLASS_LIST).splitlines()}
    for folder, names in folders.items():
        if classes.isdisjoint(folder.relative_to(tree.root).parts) or {*map(extension, names)} != {"txt"}:
            return None
    texts = FileTree.listed(tree.path, tree.system, tree.encoding, kind=("text", _EXTENSIONS["text"]))
    texts.other_files[tree.root] = texts.images.pop(tree.root)
    return texts


def _tree_of_prose(tree: FileTree) -> FileTree | None:
    texts = FileTree.listed(tree.path, tree.system, tree.encoding, kind=("text", _EXTENSIONS["text"]))
    sample = [tree.head(Path(path)) for path in spread([*texts.image_paths()], _FEWEST_TEXTS)]
    return texts if len(texts.images) > 1 and mostly(_is_prose, sample) else None


def _is_prose(text: str) -> bool:
    """Lists of names and of boxes have many digits."""
    return count_words(text) > 2 and sum(map(str.isalpha, text)) > 10 * sum(map(str.isdigit, text))


def propose_files(tree: FileTree, format: str | None) -> Proposal:
    """Takes a `tree_of_examples`. A table that names the files says more than their folders do."""
    proposal = _from_tables(tree, _source_of_files) if format != "folders" else Proposal("folders", [])
    if format != "table" and not any(source.is_labelled or proposal.features for source in proposal.sources):
        proposal = _from_folders(tree)
    proposal.features = {tree.kind: {"from": OWN_FILE, "type": tree.kind}, **proposal.features}
    return proposal


def _from_folders(tree: FileTree) -> Proposal:
    proposal = folders.detect(tree)
    proposal.layout = PLAIN
    transcripts = [
        folder / name
        for folder in tree.images.keys() - {tree.root}
        for name in [*filter(_TRANSCRIPT_FILE.fullmatch, tree.other_files.get(folder, ()))][:1]
    ]
    for source in proposal.sources:
        inside = [folder for folder in tree.images if source.path in folder.parents and source.is_labelled]
        if others := sorted({folder.name for folder in inside if _NOT_A_CLASS.fullmatch(folder.name)}):
            source.settings["exclude"] = others
        if tree.kind == "text":  # a feature of text takes every file
            source.settings["include"] = "*.txt"
        elif tree.kind == "audio" and 2 * len(transcripts) > len(tree.images):
            source.objection = (
                f"the sounds have texts beside them, such as {shown(min(transcripts))}, which would be left out. If "
                'each has its own, add text = { path = "FOLDER/{stem}.txt", type = "text" } to [features]. '
                f"If not, {PYTHON_SOURCE}"
            )
    return proposal


def propose_texts(tree: FileTree) -> Proposal:
    proposal = _from_tables(tree, _source_of_texts)
    if not any(source.is_labelled for source in proposal.sources):
        proposal.doubtful = True
    return proposal


_Read = Callable[[FileTree, Path, Columns], tuple[ProposedSource, list[int]] | None]  # with its columns of text


def _from_tables(tree: FileTree, read: _Read) -> Proposal:
    """The train table, or else one with labels, decides the features. A table without their columns is left out."""
    proposal, found = Proposal("table", [], layout=PLAIN), []
    for path, table, quotes in _tables(tree):
        with suppress(TableError):
            if result := read(tree, path, columns := Columns(table, {}, ())):
                source, texts = result
                if _add_roles(source, columns, texts):
                    proposal.layout = PLAIN_MULTILABEL
                source.settings["quotes"] = None if quotes else False
                others = [at for at in columns.unused() if at not in texts]
                found.append((source, [columns.headings[at] for at in texts], others and columns.listed(others)))
    found.sort(key=lambda each: (each[0].split != "train", not each[0].is_labelled))
    separator = next(filter(None, (source.settings.get("separator") for source, *_ in found)), None)
    for source, headings, unread in found:
        if not set(headings) >= set(found[0][1]):
            proposal.warnings.append(f"left out {shown(source.path)}, which has other columns")
            continue
        if unread and not (proposal.sources or source.is_labelled):
            proposal.warnings.append(
                f"{shown(source.path)} has columns that the records will not hold ({unread}). "
                'To keep one, add it to [features], as in score = { from = "score", type = "float" }'
            )
        if source.is_labelled:
            source.settings["separator"] = separator
        proposal.sources.append(source)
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
            quotes = bare.delimiter not in "\t|" or not _has_bare_quotes(bare)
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
    def has_names(at: int) -> bool:
        return mostly(lambda cell: extension(cell) in _EXTENSIONS[tree.kind], columns.values(at))

    def has_stems(at: int) -> bool:
        cells = columns.values(at)
        is_distinct = len({*cells}) == len(cells) and columns.folded[at] not in ("", "index")
        return is_distinct and mostly(lambda cell: stem_of(cell) in tree.images_by_stem, cells)

    for at in chain(filter(has_names, columns.free()), filter(has_stems, columns.free())):
        columns.roles["file"] = at
        texts = [at for at in columns.free() if columns.folded[at] in (*_TEXTS, *_TRANSCRIPTS)][:1]
        texts = texts or [at for at in columns.free() if columns.headings[at].isdecimal() and _holds_prose(columns, at)]
        return propose_source(tree, path, columns.values(at)), texts
    return None


def _holds_prose(columns: Columns, at: int) -> bool:
    values = columns.values(at)
    is_prose = mostly(lambda cell: count_words(cell) > 2, values) and len({*values}) > len(values) / 4
    return is_prose and columns.folded[at] not in (*_LABELS, *LISTS_OF_LABELS)


def _source_of_texts(tree: FileTree, path: Path, columns: Columns) -> tuple[ProposedSource, list[int]] | None:
    if any(map(columns.holds_images, columns.free())):
        return None

    headed = filter(columns.headings.__getitem__, columns.free())
    texts = [at for at in headed if columns.folded[at] in _TEXTS or _holds_prose(columns, at)]
    texts.sort(key=lambda at: columns.folded[at] != "text")
    source = ProposedSource(path, tree.split_of(path))
    if len(columns.headings) == 1 and not re.fullmatch(r"[\w -]+", columns.headings[0]):
        source.objection = f"{shown(path)} seems to have a title or a comment above its header. Remove that"
    return (source, texts) if texts else None


def _add_roles(source: ProposedSource, columns: Columns, texts: list[int]) -> bool:
    """Writes down the label, the split, and that an id is no key if it repeats. Returns whether labels are lists."""
    rows = columns.table.sample
    if (split := split_column_in(source.path, columns, rows)) is not None:
        source.split, columns.roles["split"] = None, split
        cells = (row.cell(split) for row in rows)
        source.settings["split_names"] = likely_names(columns.headings[split], cells) or None
    spare = [at for at in columns.spare() if at not in texts and columns.values(at)]
    usual = [at for name in (*_LABELS, *LISTS_OF_LABELS) for at in spare if columns.folded[at] == name]
    likely = [at for at in spare if columns.may_hold_classes(at) and not are_splits({*columns.values(at)})]
    likely = [at for at in likely if is_class_heading(columns.headings[at])] or likely
    if not usual and len(marked := columns.yes_or_no()) > 1 and {*likely} <= {*marked}:
        columns.answers = marked
    elif usual or (len(likely) == 1 and not (texts and "file" in columns.roles)):
        columns.roles["label"] = (usual or likely)[0]
    elif len(likely) > 1 and "file" not in columns.roles:
        source.objection = (
            f"{shown(source.path)} has several columns that could be the label ({columns.listed(likely)}). "
            'Name one in columns = { label = "..." }, and remove labelled = false'
        )
    values = columns.values(columns.roles["label"]) if "label" in columns.roles else []
    has_lists = mostly(lambda cell: items_of(cell) is not None, values)
    if values and (separator := likely_separator({*values}, columns.heading("label"))):
        has_lists, source.settings["separator"] = True, separator
    if has_lists:
        values = [name for cell in values for name in split_labels(cell, source.settings.get("separator"))]
    if columns.answers:
        has_lists = True
    elif not values or {*values} == {"-1"}:  # as in a test set whose answers are withheld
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
    roles |= {"label": list(map(columns.name_of, columns.answers))} if columns.answers else {}
    source.settings["columns"] = roles or None
    return has_lists
