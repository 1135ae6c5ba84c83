"""Applies what holds for every format to a source's examples: filters, splits, `[labels]`, and one example a key."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tfbuild.config.settings import SplitSettings
from tfbuild.errors import BadExample, ConfigError, TfbuildError
from tfbuild.model.examples import Boxes, Declared, Example
from tfbuild.model.index import ASKED_IDS
from tfbuild.model.names import split_problem
from tfbuild.scan.packed_dict import PackedDict
from tfbuild.sources.base import Part, Source, glob_matcher
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, printable, shown, some

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Example).decode
_IN_HELD_OUT_FOLDER = re.compile(r"(?i)(?:^|/)(?:val|valid|validation|test)[0-9]*/")


def read_part(source: Source, part: Part, context: SourceContext, held_out: Path | None) -> Iterator[Example]:
    """The part's examples, in its order. When the first comes, `reader` knows all that the part declares."""
    try:
        yield from _read_part(source, part, context, held_out)
    except MemoryError:
        raise TfbuildError(
            f"{shown(context.last_read or part.root)} is too large for this machine's memory. "
            "Check that it is the right file, or divide it among several datasets."
        ) from None


def _read_part(source: Source, part: Part, context: SourceContext, held_out: Path | None) -> Iterator[Example]:
    included, excluded = glob_matcher(source.include), glob_matcher(source.exclude)
    classes = _Classes(context)
    # Whoever gives ratios for a dataset's only source means to divide it, whatever it is called.
    divided = len(context.config.source) == 1 and context.config.splits.ratios != SplitSettings().ratios
    split_problems = cache(split_problem)
    packed = PackedDict()  # far smaller than the objects
    repeats, slipping = 0, []
    can_choose = "on_duplicate" in source.__struct_fields__
    is_utf8 = sys.getfilesystemencoding() == "utf-8"
    for example in source.read(part, context):
        example.key = nfc(example.key)
        if (included or excluded) and not source.filters_its_files:
            names = (example.key, nfc(example.path))
            if (included and not any(map(included, names))) or (excluded and any(map(excluded, names))):
                continue
        if not is_utf8:
            _refuse_foreign_locale(example)
        example.split = source.split or example.split
        if example.split is None and not divided and not example.problem:
            if path := held_out or context.held_out:
                raise ConfigError(
                    f"{shown(path)} is named like held-out data, but would go into train. "
                    'Give its source a split = "...".'
                )
            if part.label is None and _IN_HELD_OUT_FOLDER.search(example.key):
                slipping.append(example.key)
        if example.split is not None and (problem := split_problems(example.split)):
            example.problem = example.problem or f'its split "{example.split}" {problem}'
        if not source.labelled:
            example.label, example.boxes = None, None
        elif not classes.resolve(example):
            continue
        data = _packed(example)
        if not source.last_duplicate_wins and (earlier := packed.get(example.key)):
            data, is_repeat = _duplicate(_unpack(earlier), _unpack(data), can_choose)
            repeats += is_repeat
        packed.set(example.key, data)
    if repeats:
        context.warn(f'the source "{source.title}" lists {counted(repeats, "example")} again, alike; each is kept once')
    if slipping:
        context.warn(
            f'the source "{source.title}" gives no split to {counted(len(slipping), "image")} in a folder that is '
            f"named like held-out data ({some(slipping)}). To keep it out of train, give it a source with a split"
        )
    classes.finish(source.labelled)
    yield from map(_unpack, packed.drain())


def _packed(example: Example) -> bytes:
    try:
        if "\0" not in example.path:
            return _pack(replace(example, path="") if example.problem else example)
        problem = "its file name has a NUL in it. Correct it"
    except UnicodeError:
        problem = "its name or annotation is not valid Unicode. Rename the file, or correct the text"
    except (OverflowError, RecursionError):
        problem = "its annotation has a number or a nesting that is too large. Correct it"
    example.key = printable(example.key)
    return _pack(Example(example.key, where=printable(example.where), problem=problem))


def _refuse_foreign_locale(example: Example) -> None:
    """Under another encoding, a name with an accent would be missing, or would give another key than elsewhere."""
    name = example.key if example.problem or not example.key.isprintable() else example.path
    if not name.isascii():
        raise TfbuildError(
            f"{printable(name)}: this locale reads file names as {sys.getfilesystemencoding()}, not as UTF-8. "
            "Set PYTHONUTF8=1, or LC_ALL=C.UTF-8."
        )


def _duplicate(first: Example, second: Example, can_choose: bool) -> tuple[bytes, bool]:
    """What stands for a key that came twice, and whether the second was a mere repeat."""
    alike = replace(first, where="") == replace(second, where="")
    if alike or first.problem:
        return _pack(first), alike
    problem = (
        "comes twice, with different files or annotations. Remove one" + can_choose * ', or set on_duplicate = "last"'
    )
    where = f"{first.where} and {os.path.basename(second.where)}" if first.where else ""
    return _pack(Example(first.key, where=where, problem=problem)), False


class _Classes:
    """Puts a source's class names through `[labels]`."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._names: dict[str, str | BadExample | None] = {}

    def _name(self, name: str) -> str | BadExample | None:
        if name not in self._names:
            try:
                self._names[name] = self._context.vocabulary.resolve(name, self._context.declared.classes.get(name))
            except BadExample as error:
                self._names[name] = error
        return self._names[name]

    def _checked(self, name: str, example: Example) -> str | None:
        resolved = self._name(name)
        if isinstance(resolved, BadExample):
            example.problem = example.problem or str(resolved)
            return name
        return resolved

    def resolve(self, example: Example) -> bool:
        """Returns whether the example is kept."""
        if example.label is not None:
            example.label = self._checked(example.label, example)
            if example.label is None:
                return False
        if example.boxes:
            boxes = ((box, box.label and self._checked(box.label, example)) for box in example.boxes.items)
            kept = [replace(box, label=name) for box, name in boxes if name or not box.label]
            example.boxes = Boxes(kept, example.boxes.pixels, example.boxes.size)
        if example.stored and example.stored.boxes:
            names = [self._checked(name, example) for name in example.stored.boxes]
            if None in names:
                example.problem = "has a box of a dropped class, and its record is only copied. Drop the class upstream"
            example.stored.boxes = tuple(filter(None, names))
        return True

    def finish(self, labelled: bool) -> None:
        raw = self._context.declared
        resolved = Declared(warnings=raw.warnings, features=raw.features, box_classes=raw.box_classes)
        resolved.seen = {
            name.encode(errors="replace").decode() for name in self._names.values() if isinstance(name, str)
        }
        asked: dict[str, set[int]] = {}
        # Where classes are joined, the one that keeps its name gives the id.
        for name in sorted(raw.classes if labelled else (), key=lambda name: self._name(name) != name):
            if isinstance(new := self._name(name), str):
                resolved.classes.setdefault(new, raw.classes[name])
                asked.setdefault(new, set()).update(self._context.asked_ids.get(name, ()))
        if self._context.vocabulary.ids is None and not self._context.config.labels.renumber:
            for name in filter(asked.get, asked):
                self._context.indexed.record(ASKED_IDS, name, " ".join(map(str, sorted(asked[name]))))
        met = {*map(nfc, self._names), *resolved.seen}
        vocabulary = self._context.vocabulary
        met |= {vocabulary.rename[name] for name in met if name in vocabulary.rename}
        resolved.matched = met & {*vocabulary.rename, *vocabulary.drop}
        resolved.texts = {name: text for name, text in raw.texts.items() if self._name(name) == name}
        resolved.decisions = list(self._context.indexed.decisions.values())
        self._context.declared = resolved
