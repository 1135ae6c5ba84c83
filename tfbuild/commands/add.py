"""The `add` verb: detects the format of a new batch, tries the dataset with it, and appends it to the settings."""

import codecs
import difflib
import os
import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Array, Table

from tfbuild.commands.init.choice import choose
from tfbuild.commands.init.initialize import GENERIC_NAMES, listed, mark_lfs, unused_images
from tfbuild.commands.init.trial import settings_toml
from tfbuild.commands.planning import list_bad, scan_and_plan
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.formats import parse_sources
from tfbuild.formats.base import Source
from tfbuild.formats.discovery import FileTree, Proposal
from tfbuild.formats.registry import FORMATS
from tfbuild.fs import disk
from tfbuild.fs.file_system import as_plain_folders, locate
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.layouts import Layout
from tfbuild.listener import Listener
from tfbuild.model.index import Member
from tfbuild.model.names import split_named_by, split_problem
from tfbuild.model.plan import Plan
from tfbuild.model.settings import FILE_NAME
from tfbuild.model.settings_file import parse_config
from tfbuild.repo import Selection
from tfbuild.scan.scanner import Scan
from tfbuild.store import Store
from tfbuild.text import counted, decode_text, escaped, nfc, printable, shown, some

_OFFER = "# override = true  # takes it for corrections of the examples that are already here\n"
_MOST_BAD = 5
_ALIKE = 0.8  # as difflib measures it. Cat and cats are, and cat and car are not


class Batch(NamedTuple):
    """What the user said of the new data."""

    path: str
    format: str | None = None
    images: str | None = None
    encoding: str | None = None
    split: str | None = None
    override: bool = False


class _Effect(NamedTuple):
    """What the batch does to the dataset."""

    examples: int  # that it adds or corrects
    classes: set[str]  # of those
    known_classes: set[str]
    copies: dict[str, str]  # its keys whose content is already there, each with the key that has it


def add(selection: Selection, batch: Batch, listener: Listener) -> None:
    """Changes nothing but `dataset.toml`, and that only if the dataset can take the batch."""
    dataset = Dataset.load(selection.only("a batch goes into one dataset", "--name"))
    if batch.split is not None and (problem := split_problem(batch.split)):
        raise ConfigError(f'--split "{printable(batch.split)}" {problem}.')
    if batch.split and batch.override:
        raise ConfigError("a correction keeps its example's split. Give --split or --override, not both.")
    file, output = dataset.folder / FILE_NAME, dataset.output()
    output.open()
    dataset.index_files = files = output.files
    _refuse_known(dataset, [locate(Path.cwd(), batch.path)], batch)
    with explained(), listed(batch.path, batch.images, batch.encoding) as (tree, images):
        format = batch.format or ("folders" if _is_one_known_class(tree, files) else None)
        proposal, trial = choose(tree, dataset.folder, format=format, images=images)
        _refuse_known(dataset, [each.path for each in proposal.sources if "list" not in each.settings], batch)
        _refuse_other_task(dataset, proposal, trial.boxes)
        mark_lfs(proposal, trial)
        warnings = [*_still_true(proposal, dataset), *unused_images(tree, proposal, trial)]
        tables = _tables(dataset, files, proposal, batch, tree.path)
        before = decode_text(file.read_bytes())
    names = [table["name"] for table in tables]
    try:
        extended = _dataset_from(_appended(before, tables), dataset)
        with closing(Store(dataset.paths.store)) as store, closing(create_executor()) as executor, explained():
            scan, plan = scan_and_plan(extended, files, store, executor, listener)
            effect = _effect(scan, plan, names)
            _refuse_unusable(plan, effect, names)
            _refuse_part_of_a_source(dataset, proposal, effect, batch)
    except TfbuildError as error:
        error.args = (f"{shown(batch.path)} was not added, since the dataset would not build with it.\n  {error}",)
        raise
    is_mostly_there = 2 * len(effect.copies) > effect.examples
    _replace(file, after := _appended(before, tables, _OFFER * is_mostly_there))
    listener.say("\n  ".join([f"Found {proposal.describe()}", *_findings(effect, batch, dataset.layout.noun)]))
    for warning in (*warnings, *_warnings(effect, plan, extended, names)):
        listener.warn(warning)
    if is_mostly_there:
        hint = ", where that line waits as a comment" if _OFFER.strip() in after else ""  # an inline table takes none
        listener.warn(
            f"most of this batch is already in {dataset.name}. If it corrects those labels, set override = true on its "
            f"source{hint}. Otherwise the dataset will hold them twice"
        )
    listener.say(f"Added {some(names, 8)} to {shown(file)}. Next, run `doit` or `tfbuild build`.")


def _is_one_known_class(tree: FileTree, files: IndexFiles) -> bool:
    """A lone folder may be anything to `init`, but here the dataset's classes tell."""
    tops = {nfc(folder.relative_to(tree.root).as_posix().partition("/")[0]) for folder in tree.images}
    classes = {label.name for label in files.index.labels} if files.index else set()
    return len(tops) == 1 and tops <= classes and not tree.other_files


# What is refused


def _paths_of(dataset: Dataset) -> Iterator[tuple[Source, Path]]:
    """Yields each source with each real path that it names."""
    for source in dataset.sources:
        for path in dataset.context(source).paths(source.path):
            yield source, Path(os.path.realpath(path))


def _already_there(batch: Batch, source: str, dataset: Dataset) -> ConfigError:
    return ConfigError(
        f'{shown(batch.path)} is already read by the source "{source}" of {shown(dataset.folder / FILE_NAME)}. '
        "A build picks up what changes there."
    )


def _refuse_known(dataset: Dataset, paths: list[Path], batch: Batch) -> None:
    real = {Path(os.path.realpath(each)) for each in paths}
    for source, path in _paths_of(dataset):
        takes_all = source.format == "folders" and not (source.include or source.exclude or batch.override)
        if path in real or (takes_all and any(each.is_dir() and each.is_relative_to(path) for each in real)):
            raise _already_there(batch, source.title, dataset)


def _refuse_part_of_a_source(dataset: Dataset, proposal: Proposal, effect: _Effect, batch: Batch) -> None:
    """A source may lie around the batch, or inside it, and yet not read it. The images tell."""
    ours = [Path(os.path.realpath(each.path)) for each in proposal.sources]
    for source, path in _paths_of(dataset) if len(effect.copies) == effect.examples else ():
        overlaps = any(each.is_relative_to(path) or path.is_relative_to(each) for each in ours)
        if overlaps and source.format == proposal.format:
            raise _already_there(batch, source.title, dataset)


def _answers(layout: Layout) -> set[str]:
    held = {
        "classes": layout.has_own_classes,
        "several classes for an image": layout.has_labels,
        "boxes": layout.has_boxes,
        "masks": layout.has_mask,
        "numbers to predict": layout.has_target,
        "captions": layout.has_captions,
    }
    return {name for name, is_held in held.items() if is_held}


def _refuse_other_task(dataset: Dataset, proposal: Proposal, boxes: int) -> None:
    """Some sources would merely lose their labels in another layout, and give examples with none."""
    if not any(each.is_labelled for each in proposal.sources):
        return
    layout = _dataset_from(settings_toml(proposal, dataset.folder), dataset).layout
    theirs = _answers(layout)
    if {"classes", "boxes"} <= theirs:  # a manifest has a place for both
        theirs = {"boxes" if boxes else "classes"}
    if lost := sorted(theirs - _answers(dataset.layout)):
        raise ConfigError(
            f"found {proposal.describe()}, but {dataset.name} has the {dataset.layout.name} layout, which holds no "
            f"{lost[-1]}. Make it a dataset of its own with `tfbuild init`, or choose another with --name."
        )


def _refuse_unusable(plan: Plan, effect: _Effect, names: list[str]) -> None:
    bad = [each for each in plan.bad if each.source in names]
    if not effect.examples and not any(each.is_fatal() for each in bad):
        raise TfbuildError(f"None of its examples can be used:\n{list_bad(bad[:_MOST_BAD])}")


# The new tables, and the new text of the settings


def _tables(dataset: Dataset, files: IndexFiles, proposal: Proposal, batch: Batch, path: Path) -> list[Table]:
    """Returns the tables that `init` would write, each with a name that no source has or had."""
    taken = {*(each.title for each in dataset.sources), *(files.index.sources if files.index else ())}
    parts = as_plain_folders(path).with_suffix("").parts if path.is_file() else as_plain_folders(path).parts
    telling = [part for part in parts if part.lower() not in GENERIC_NAMES and not split_named_by(part)]
    word, tables = escaped(nfc(telling[-1].strip("/") or "batch")), []
    proposed: Any = tomlkit.parse(settings_toml(proposal, dataset.folder))["source"]
    for source, written in zip(proposal.sources, proposed, strict=True):
        stem = f"{word}-{source.split}" if source.split and len(proposal.sources) > 1 else word
        name = next(name for n in count(1) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken)
        taken.add(name)
        fields = FORMATS[written["format"]].load_source().__struct_fields__
        own: dict[str, Any] = {"format": written["format"], "name": name, "path": written["path"]}
        own["split"] = None if batch.override else batch.split or source.split
        own["override"] = batch.override or None
        own["masks"] = (dataset.layout.has_box_masks and source.is_labelled and "masks" in fields) or None
        table = tomlkit.table()
        table.update({key: value for key, value in own.items() if value is not None})
        for key in (key for key in written if key not in table and key != "split"):
            if key != "masks" or not dataset.layout.has_boxes:
                table.add(key, written.item(key))
        tables.append(table)
    return tables


def _appended(text: str, tables: list[Table], comment: str = "") -> str:
    """The new sources go at the very end, so that no comment is parted from what it is about."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    document = tomlkit.parse(text)
    if isinstance(sources := document["source"], Array):  # as in source = [{ ... }]
        sources.extend(table.unwrap() for table in tables)
        return tomlkit.dumps(document).replace("\n", newline)
    text = re.sub(r"(?m)^([ \t]*)\[[ \t]*source[ \t]*\]", r"\1[[source]]", text)
    text += "\n" * (not text.endswith("\n"))
    return (text + "".join(f"\n[[source]]\n{table.as_string()}{comment}" for table in tables)).replace("\n", newline)


def _dataset_from(text: str, like: Dataset) -> Dataset:
    try:
        config = parse_config(tomllib.loads(text))
    except tomllib.TOMLDecodeError:
        raise ConfigError(
            f"{FILE_NAME} has its source in a form that takes no second. Write it as [[source]]."
        ) from None
    return Dataset(like.name, like.folder, config, parse_sources(config.source), like.paths)


def _replace(file: Path, text: str) -> None:
    real = file.resolve()
    with explained(file):
        encoding = "utf-8-sig" if real.read_bytes().startswith(codecs.BOM_UTF8) else "utf-8"
        disk.write_file(temporary := real.with_name(f".{real.name}.{os.getpid()}"), text.encode(encoding))
        shutil.copymode(real, temporary)
        disk.rename(temporary, real)


# What the user is told


def _effect(scan: Scan, plan: Plan, names: list[str]) -> _Effect:
    origins, refused = scan.corrected.origins, {each.id for each in plan.bad}
    corrected = {id for id, (run, _) in origins.items() if run.source.title in names}
    known = {label.name for label in scan.index.index.labels} if scan.index.index else set()
    ours, examples = list[Member](), scan.rows.inputs()  # as they are before any step
    for member in (each.member for each in examples):
        if member.source not in names and member.id not in corrected:
            known.update(member.classes)
        elif member.id not in refused:
            ours.append(member)
    hashes = set() if corrected else {member.hash for member in ours}
    others = (each.member for each in (examples if hashes else ()) if each.member.source not in names)
    twins = {member.hash: member.key for member in others if member.hash in hashes}
    copies = {
        f"{each.source}:{each.key}" if len(names) > 1 else each.key: twins[each.hash]
        for each in ours
        if each.hash in twins
    }
    return _Effect(len(corrected) or len(ours), {name for each in ours for name in each.classes}, known, copies)


def _findings(effect: _Effect, batch: Batch, noun: str) -> Iterator[str]:
    verb, split = "corrects" if batch.override else "has", f", all for {batch.split}" if batch.split else ""
    yield f"it {verb} {counted(effect.examples, noun)}{split}"
    if new := sorted(effect.classes - effect.known_classes):
        yield f"{counted(len(new), 'new class')}: {some(new, 20)}"
    elif effect.classes:
        yield "no new classes"


def _warnings(effect: _Effect, plan: Plan, dataset: Dataset, names: list[str]) -> Iterator[str]:
    for name, twin in _near_names(sorted(effect.classes - effect.known_classes), effect.known_classes):
        remedy = f'To join them, set [labels] rename = {{ "{name}" = "{twin}" }}'
        yield printable(f'the new class "{name}" nearly matches "{twin}". {remedy}')
    if copies := [key if key == twin else f"{key} (as {twin})" for key, twin in sorted(effect.copies.items())]:
        yield f"{dataset.name} already has {counted(len(copies), dataset.layout.noun)} of this batch: {some(copies, 5)}"
    if bad := [each for each in plan.bad if each.source in names]:
        verb = "stop at" if dataset.config.on_error == "fail" or any(each.is_fatal() for each in bad) else "leave out"
        such_as = ", such as" if bad[_MOST_BAD:] else ""
        yield f"a build will {verb} {counted(len(bad), 'bad input')}{such_as}:\n{list_bad(bad[:_MOST_BAD])}"
    else:
        yield from (f"a build will stop: {each}" for each in plan.blockers)


def _near_names(new: list[str], known: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Names are near if they differ in case, in punctuation, in a few letters or in their order. Numbers never are."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    spellings = {letters(name): name for name in sorted(known)}
    for name in new:
        own, digits = letters(name), re.sub(r"\D", "", name)
        others = [each for each in spellings if re.sub(r"\D", "", each) == digits]
        close = difflib.get_close_matches(own, others, 1, _ALIKE) or [e for e in others if Counter(e) == Counter(own)]
        if own and close:
            yield name, spellings[close[0]]


def _still_true(proposal: Proposal, dataset: Dataset) -> Iterator[str]:
    """Yields what `init` would say or set, as far as it applies to a dataset that has its settings already."""
    yield from (each for each in proposal.warnings if not (dataset.layout.has_box_masks and "masks = true" in each))
    if dropped := [name for name in proposal.dropped if name not in dataset.config.labels.drop]:
        yield f"{some(dropped)} may mark pixels to ignore. If so, list that in [labels] drop"
