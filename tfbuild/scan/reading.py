"""Reads a part of a source, and applies what holds for every format: filters, splits, `[labels]`, one input a key."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tfbuild.config.settings import SplitSettings
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.model.examples import CopiedRecord, Declared, Example, Input, Rejected
from tfbuild.model.index import DROPPED
from tfbuild.model.names import split_problem
from tfbuild.model.problems import Problem, Reason
from tfbuild.scan.classes import ClassResolver
from tfbuild.scan.packed_dict import PackedDict
from tfbuild.sources.base import Part, Source, glob_matcher
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, printable, shown, some, suggestion

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Input).decode
_IN_HELD_OUT_FOLDER = re.compile(r"(?i)(?:^|/)(?:val|valid|validation|test)[0-9]*/")


def read_part(source: Source, part: Part, context: SourceContext, held_out: Path | None = None) -> Iterator[Input]:
    """Returns an iterator over the part's inputs. The part is read at once, so `context` has its declarations."""
    inputs, repeats = PackedDict(), 0  # packed, they take a fraction of the memory
    try:
        for key, data in _packed_inputs(source, part, context, held_out):
            if not source.last_duplicate_wins and (earlier := inputs.get(key)):
                kept = _of_duplicates(_unpack(earlier), _unpack(data), source)
                data, repeats = (earlier, repeats + 1) if kept is None else (_pack(kept), repeats)
            inputs.set(key, data)
    except MemoryError:
        raise TfbuildError(
            f"{shown(context.files.last_read or part.root)} is too large for this machine's memory. "
            "Check that it is the right file, or divide it among several datasets."
        ) from None
    if repeats:
        context.warn(f'the source "{source.title}" lists {counted(repeats, "example")} again, alike; each is kept once')
    return map(_unpack, inputs.drain())


def _packed_inputs(
    source: Source, part: Part, context: SourceContext, held_out: Path | None
) -> Iterator[tuple[str, bytes]]:
    included, excluded = glob_matcher(source.include), glob_matcher(source.exclude)
    filters = (included or excluded) and not source.filters_its_files
    classes, split_problems = ClassResolver(context), cache(split_problem)
    # Whoever gives shares for a dataset's only source means to divide it, whatever it is called.
    divided = len(context.config.source) == 1 and context.config.splits.ratios != SplitSettings().ratios
    is_utf8 = sys.getfilesystemencoding() == "utf-8"
    in_held_out_folders = []
    for each in source.read(part, context):
        item, problem = (each.example, each.problem) if isinstance(each, Rejected) else (each, None)
        item.key, path = nfc(item.key), item.path if isinstance(item, Example) else ""
        if filters:
            names = (item.key, nfc(path))
            if (included and not any(map(included, names))) or (excluded and any(map(excluded, names))):
                continue
        if not is_utf8:
            _refuse_locale(item.key if problem or not item.key.isprintable() else path)
        item.split = source.split or item.split
        if item.split is not None:
            if cause := split_problems(item.split):
                problem = problem or Problem(f'its split "{item.split}" {cause}')
        elif not divided and not problem:
            if named := held_out or context.held_out:
                raise ConfigError(
                    f"{shown(named)} is named like held-out data, but would go into train. "
                    'Give its source a split = "...".'
                )
            if part.label is None and _IN_HELD_OUT_FOLDER.search(item.key):
                in_held_out_folders.append(item.key)
        if not source.labelled and isinstance(item, Example):
            item.label, item.boxes = None, None
        elif isinstance(outcome := classes.resolve(item), Problem):
            problem = problem or outcome
        elif not outcome:
            continue
        yield _packed(item, problem)
    if in_held_out_folders:
        context.warn(
            f'the source "{source.title}" gives no split to {counted(len(in_held_out_folders), "image")} in a folder '
            f"that is named like held-out data ({some(in_held_out_folders)}). To keep it out of train, give it a "
            "source with a split"
        )
    classes.finish(source.labelled)


def _packed(item: Example | CopiedRecord, problem: Problem | None) -> tuple[str, bytes]:
    where = item.where if isinstance(item, Example) else ""
    try:
        if isinstance(item, CopiedRecord) or "\0" not in item.path:
            return item.key, _pack(Rejected(Example(item.key, where=where), problem) if problem else item)
        problem = Problem("its file name has a NUL in it. Correct it", Reason.INVALID_TEXT)
    except UnicodeError:
        text = "its name or annotation is not valid Unicode. Rename the file, or correct the text"
        problem = Problem(text, Reason.INVALID_TEXT)
    except (OverflowError, RecursionError):
        problem = Problem("its annotation has a number or a nesting that is too large. Correct it")
    return printable(item.key), _pack(Rejected(Example(printable(item.key), where=printable(where)), problem))


def _refuse_locale(name: str) -> None:
    """Under another encoding, a name with an accent would be missing, or would give another key than elsewhere."""
    if not name.isascii():
        raise TfbuildError(
            f"{printable(name)}: this locale reads file names as {sys.getfilesystemencoding()}, not as UTF-8. "
            "Set PYTHONUTF8=1, or LC_ALL=C.UTF-8."
        )


def _of_duplicates(first: Input, second: Input, source: Source) -> Input | None:
    """What to keep for a key that came twice, or None if the second merely repeats the first."""
    (one, first_place), (other, second_place) = _apart_from_where(first), _apart_from_where(second)
    if one == other:
        return None
    if isinstance(first, Rejected):
        return first
    setting = 'set on_duplicate = "last"' if "on_duplicate" in source.__struct_fields__ else ""
    problem = Problem("comes twice, with different files or annotations. Remove one", Reason.DUPLICATE_KEY, setting)
    where = f"{first_place} and {os.path.basename(second_place)}" if first_place else ""
    return Rejected(Example(first.key, where=where), problem)


def _apart_from_where(each: Input) -> tuple[object, str]:
    if isinstance(each, Rejected):
        return each.problem, each.example.where
    return (replace(each, where=""), each.where) if isinstance(each, Example) else (each, "")


def declarations(dataset: Dataset, parts: Iterable[Declared]) -> Declared:
    """What the parts of all sources declare together, with `[labels]` applied."""
    declared, vocabulary = Declared(), dataset.vocabulary
    for part in parts:
        declared.merge(part)
    declared.texts = declared.texts | vocabulary.texts
    unmatched = {*vocabulary.rename, *vocabulary.drop} - declared.matched - (vocabulary.ids or {}).keys()
    if unmatched and (files := dataset.index_files) and files.index:  # a class may have no examples left
        unmatched -= {label.name for label in files.index.labels}
        unmatched -= {row.subject for row in files.decisions() if row.topic == DROPPED}
    for name in sorted(unmatched):
        hint = suggestion(name, sorted(declared.seen))
        declared.warnings.append(f'[labels] renames or drops "{name}", which no source has. {hint}'.rstrip(" ."))
    if vocabulary.ids is not None:
        declared.classes = {name: id for name, id in vocabulary.ids.items() if name not in vocabulary.drop}
    return declared
