"""Applies to a source's inputs what holds for every format: filters, splits and `[labels]`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path

from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Part, Source, glob_matcher
from tfbuild.formats.blocks import key_of
from tfbuild.formats.context import SourceContext
from tfbuild.formats.own_files import OwnFiles
from tfbuild.model.examples import CopiedRecord, Declared, Example, Input, Rejected
from tfbuild.model.index import ASKED_IDS, DROPPED
from tfbuild.model.names import split_problem
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.store import pack
from tfbuild.text import nfc, printable, shown, suggestion

_DROPPED_BOX = Problem("has a box of a dropped class, and its record is only copied. Drop the class upstream")


class InputRules:
    """The rules for one reading of a part. `held_out` is a path of the source that is named like held-out data."""

    def __init__(self, source: Source, part: Part, context: SourceContext, held_out: Path | None) -> None:
        self._source, self._part, self._context, self._held_out = source, part, context, held_out
        self._included, self._excluded = glob_matcher(source.include), glob_matcher(source.exclude)
        self.classes, self._split_problem = _ClassResolver(context), cache(split_problem)
        self._held_out_folders = lru_cache(1024)(
            lambda folder: [*context.held_out_folders(Path(os.path.normpath(part.root / folder)))]
        )
        self._divided, self._own_files = context.is_divided, OwnFiles(source, part, context)

    @property
    def held_out(self) -> Path | None:
        return self._held_out or self._context.held_out

    def apply(self, inputs: Iterable[Input]) -> Iterator[Input]:
        source, included, excluded = self._source, self._included, self._excluded
        filters = (included or excluded) and not source.filters_its_files
        is_utf8 = sys.getfilesystemencoding() == "utf-8"
        for each in inputs:
            item, problem = (each.example, each.problem) if isinstance(each, Rejected) else (each, None)
            if isinstance(item, Example):
                if self._own_files.has_companions and self._own_files.is_companion(item):
                    continue
                try:
                    self._own_files.complete(item)
                except BadExample as error:
                    problem = problem or error.problem
            item.key, path = nfc(item.key), item.path if isinstance(item, Example) else ""
            if filters:
                names = (item.key, nfc(path))
                if (included and not any(map(included, names))) or (excluded and any(map(excluded, names))):
                    self._watch_unused_image(path)
                    continue
            if not is_utf8:
                _refuse_locale(item.key if problem or not item.key.isprintable() else path)
            item.split = source.split or item.split
            if item.split is not None:
                if cause := self._split_problem(item.split):
                    problem = problem or Problem(f'its split "{item.split}" {cause}')
            elif not (problem or source.resplit):
                self._refuse_held_out(path or item.key, item.label)
            if not source.labelled and isinstance(item, Example):
                item.label = item.labels = item.boxes = item.mask = None
            elif isinstance(outcome := self.classes.resolve(item), Problem):
                problem = problem or outcome
            elif not outcome and source.override and isinstance(item, Example):
                item.is_dropped = True
            elif not outcome:
                self._watch_unused_image(path)
                continue
            if "\0" in path:
                yield _rejected(item, Problem("its file name has a NUL in it. Correct it", Reason.INVALID_TEXT))
            elif problem:
                self._watch_unused_image(path)
                rejected = _rejected(item, problem, str)
                rejected.example.split, rejected.example.number = item.split, item.number  # a correction may mend it
                yield rejected
            else:
                yield item

    def _watch_unused_image(self, path: str) -> None:
        """The scan stats only the images of examples, but the loss of this one would change the reading too."""
        if path and self._source.names_its_images and "\0" not in path:
            self._context.files.watch(self._part.root / path)

    def _refuse_held_out(self, path: str, label: str | None) -> None:
        folders = self._held_out_folders(path.rpartition("/")[0])
        if folders:  # a class may well be called valid
            folders = [each for each in folders if each.name != label]
        if self._divided:
            named = next((each for each in folders if not self._top.is_relative_to(each)), None) if folders else None
        else:
            named = self.held_out or next(iter(folders), None)
        if named:
            raise ConfigError(
                f"{shown(named)} is named like held-out data, but could go into train. Give it a source with a "
                f'split = "...", or exclude it. If the name does not matter, set resplit = true on the source '
                f'"{self._source.title}".'
            )

    @cached_property
    def _top(self) -> Path:
        """The folder that the source's settings name."""
        files, path = self._context.files, self._source.path
        return self._part.root if (base := files.glob_base(path)) == files.locate(path) else base

    def finish(self) -> None:
        """Completes the context's declarations."""
        self.classes.finish(self._source.labelled)


def storable(inputs: list[Input]) -> tuple[list[Input], bytes]:
    """Returns the inputs, with those rejected that neither the cache nor a record could hold, and the same packed."""
    try:
        return inputs, pack(inputs)
    except (UnicodeError, OverflowError, RecursionError):
        return (inputs := list(map(_storable, inputs))), pack(inputs)


def _storable(each: Input) -> Input:
    try:
        pack([each])
    except UnicodeError:
        text = "its name or annotation is not valid Unicode. Rename the file, or correct the text"
        return _rejected(each, Problem(text, Reason.INVALID_TEXT))
    except (OverflowError, RecursionError):
        return _rejected(each, Problem("its annotation has a number or a nesting that is too large. Correct it"))
    return each


def _rejected(each: Input, problem: Problem, spelled: Callable[[str], str] = printable) -> Rejected:
    item = each.example if isinstance(each, Rejected) else each
    where, is_keyless = (item.where, item.is_keyless) if isinstance(item, Example) else ("", False)
    return Rejected(Example(spelled(item.key), where=spelled(where), is_keyless=is_keyless), problem)


def _refuse_locale(name: str) -> None:
    """Under another encoding, a name with an accent would be missing, or would give another key than elsewhere."""
    if not name.isascii():
        raise TfbuildError(
            f"{printable(name)}: this locale reads file names as {sys.getfilesystemencoding()}, not as UTF-8. "
            "Set PYTHONUTF8=1, or LC_ALL=C.UTF-8."
        )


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
        declared.classes = {**vocabulary.listed_ids()}
    return declared


# `[labels]`, applied to the class names that a source gives


class _ClassResolver:
    def __init__(self, context: SourceContext) -> None:
        self._context, self._layout = context, context.layout
        self._outcomes: dict[str, str | Problem | None] = {}  # by the source's name: the dataset's, or None to drop
        self._problem: Problem | None = None  # the first of the input at hand
        self.met: set[str] = set()  # the names that inputs of this block had
        self._unchanged: set[str] = set()  # those of them that stay as they are

    def start_block(self) -> None:
        self.met, self._unchanged = set(), set()

    def _outcome(self, name: str) -> str | Problem | None:
        if name not in self._outcomes:
            try:
                self._outcomes[name] = self._context.vocabulary.resolve(name, self._context.declared.classes.get(name))
            except BadExample as error:
                self._outcomes[name] = error.problem
        return self._outcomes[name]

    def hash_of_outcomes(self, names: list[str]) -> str:
        """Returns a hash of what becomes of these classes. They then count as classes that the source has."""
        return key_of(list(map(self._outcome, names)))

    def _renamed(self, name: str) -> str | None:
        self.met.add(name)
        if isinstance(outcome := self._outcome(name), Problem):
            self._problem = self._problem or outcome
            return name
        if outcome == name:
            self._unchanged.add(name)
        return outcome

    def resolve(self, item: Example | CopiedRecord) -> bool | Problem:
        """Renames the item's classes, and removes its dropped boxes. Returns whether it is kept, or why it is bad."""
        self._problem = None
        if isinstance(item, Example) and not self._layout.fit_labels(item, self._renamed):
            layout = self._layout.with_several_classes
            return Problem("has several classes. Give it one", setting=f'set layout = "{layout}"')
        if item.label is not None:
            item.label = self._renamed(item.label)
            if item.label is None:
                return False
        if isinstance(item, CopiedRecord):
            names = [self._renamed(name) for name in item.box_labels]
            if (kept_names := self._layout.copied_classes(names)) is None:
                return _DROPPED_BOX
            item.box_labels = kept_names
            if item.mask_classes:
                item.mask_classes = dict(zip(item.mask_classes, names, strict=True))
            return self._problem or True
        if item.labels:
            item.labels = sorted({name for name in map(self._renamed, item.labels) if name})
        if item.boxes and not self._unchanged.issuperset(labels := [box.label for box in item.boxes.items]):
            boxes = zip(item.boxes.items, [label and self._renamed(label) for label in labels], strict=True)
            kept = [replace(box, label=name) for box, name in boxes if name or not box.label]
            item.boxes = replace(item.boxes, items=kept)
        return self._problem or True

    def finish(self, labelled: bool) -> None:
        """Replaces the context's declarations with ones in the dataset's class names."""
        context, raw, vocabulary = self._context, self._context.declared, self._context.vocabulary
        resolved = Declared(
            warnings=raw.warnings, features=raw.features, box_classes=raw.box_classes, legends=raw.legends
        )
        resolved.copied_ids = raw.copied_ids
        kept = (name for name in self._outcomes.values() if isinstance(name, str))
        resolved.seen = {name.encode(errors="replace").decode() for name in kept}
        asked: dict[str, set[int]] = {}
        # Where classes are joined, the one that keeps its name gives the id.
        for name in sorted(raw.classes if labelled else (), key=lambda name: self._outcome(name) != name):
            if isinstance(new := self._outcome(name), str):
                resolved.classes.setdefault(new, raw.classes[name])
                asked.setdefault(new, set()).update(context.asked_ids.get(name, ()))
        if vocabulary.ids is None and not context.config.labels.renumber:
            for name in filter(asked.get, asked):
                context.indexed.record(ASKED_IDS, name, " ".join(map(str, sorted(asked[name]))))
        met = {*map(nfc, self._outcomes), *resolved.seen}
        met |= {vocabulary.rename[name] for name in met if name in vocabulary.rename}
        resolved.matched = met & {*vocabulary.rename, *vocabulary.drop}
        resolved.texts = {name: text for name, text in raw.texts.items() if self._outcome(name) == name}
        resolved.decisions = list(context.indexed.decisions.values())
        context.declared = resolved
