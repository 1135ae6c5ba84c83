"""Gives examples the labels of the sources with `override = true`, once the files are checked and before rows are made.

A run with a corrected example is replaced by one that has the new labels, as if its source had said so. A run of
corrections is replaced by one with just those that are bad. So no later step knows of corrections. The store keeps
each replacement until that run or one of its corrections changes.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest, digest_of
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.base import Rules
from tfbuild.kinds.files import files_of
from tfbuild.kinds.relabelling import CheckedInput, Relabeller, content_of
from tfbuild.model.examples import CopiedRecord, Declared, Example, Input, Rejected
from tfbuild.model.index import Decision, ExampleId
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.scan.checks import Checks, results_of
from tfbuild.scan.index_table import Hashes, as_column
from tfbuild.scan.rows import LfsNotes
from tfbuild.scan.runs import TOPIC, Run, ScannedRun, add, require
from tfbuild.store import Store, pack
from tfbuild.text import shown

T = TypeVar("T")
_NO_MATCH = Problem(
    "is a correction, but no example has its file or its key. Remove it, or add it through a source without override",
    Reason.UNMATCHED_CORRECTION,
)
_SEVERAL = Problem(
    "is a correction, and several different files have its key. Give it the very file of the one that is meant",
    Reason.AMBIGUOUS_NAME,
)
_CONFLICT = Problem(
    "corrects the same example as another in its source, with other labels. Remove one", Reason.DUPLICATE_KEY
)


class _Place(NamedTuple):
    run: int
    at: int


class _Columns(Struct, array_like=True):
    """Eight bytes for each input of a run."""

    contents: bytes  # 0 where it is unknown
    keys: bytes
    labels: bytes  # of corrections: all that one says, or 0 if it could not be read
    decisions: list[Decision]  # likewise, for Git LFS


class _Replacement(Struct, array_like=True):
    """Corrections are numbered in the order in which they were given for the run."""

    run: Run
    winners: dict[str, int]  # by the key of the example
    problems: dict[int, Problem]


class Corrected(Struct):
    runs: list[ScannedRun]
    origins: dict[ExampleId, tuple[ScannedRun, int]] = {}  # the correction that each corrected example has
    decisions: list[Decision] = []
    stored: list[str] = []  # the keys of the values that it needs in the store


def apply_corrections(
    dataset: Dataset, runs: list[ScannedRun], declared: Declared, store: Store, index: IndexFiles, stored: list[str]
) -> Corrected:
    """`stored` is that of an earlier result. Other values are not trusted, since the store may have been damaged."""
    _refuse_empty(dataset, runs)
    stage, result = _Stage(runs, dataset.rules(declared), store, LfsNotes(index), set(stored)), Corrected([])
    columns = [stage.columns(number) for number in range(len(runs))]
    matches, problems = _match(runs, columns)
    replaced: dict[int, Run] = {}
    for number, pairs in sorted(matches.items()):
        labels = [(at, columns[each.run].labels[8 * each.at : 8 * each.at + 8]) for at, each in pairs]
        replacement = stage.replacement(number, pairs, digest_of(runs[number].run.rows, digest(pack(labels))))
        replaced[number] = replace(replacement.run, moved=runs[number].run.moved)
        problems |= {pairs[at][1]: problem for at, problem in replacement.problems.items()}
        for key, at in replacement.winners.items():
            result.origins[runs[number].source.title, key] = runs[pairs[at][1].run], pairs[at][1].at
    for number, each in enumerate(runs):
        if each.source.override:
            replaced[number] = stage.bad_ones(number, {at: why for (run, at), why in problems.items() if run == number})
    start = 0
    for number, each in enumerate(runs):
        result.runs.append(each := replace(each, run=replaced.get(number, each.run), start=start))
        result.decisions += columns[number].decisions
        start += each.run.count
    result.stored = [*stage.used, *(key for run in replaced.values() for key in (run.inputs, run.checks, run.rows))]
    return result


def _refuse_empty(dataset: Dataset, runs: list[ScannedRun]) -> None:
    """A source of corrections that has gone empty would silently bring the old labels back."""
    filled = {each.source.title for each in runs if each.run.count}
    for source in (each for each in dataset.sources if each.override and each.title not in filled):
        raise TfbuildError(
            f'{shown(dataset.folder / source.path)}: the source "{source.title}" has no corrections. '
            "Check its path and filters, and that its disk is mounted, or remove the source."
        )


def _match(
    runs: list[ScannedRun], columns: list[_Columns]
) -> tuple[dict[int, list[tuple[int, _Place]]], dict[_Place, Problem]]:
    """Returns, by run, the position of each example with each of its corrections, and the corrections without one."""
    corrections = [number for number, each in enumerate(runs) if each.source.override]
    originals = [number for number, each in enumerate(runs) if not each.source.override]
    starts = np.cumsum([0, *(runs[number].run.count for number in originals)])

    def joined(name: str, numbers: list[int]) -> Hashes:
        return np.frombuffer(b"".join([getattr(columns[number], name) for number in numbers]), np.uint64)

    def examples_by(name: str) -> dict[int, list[tuple[_Place, int]]]:
        """Only those whose value some correction has. Each comes with its content."""
        column, found = joined(name, originals), defaultdict(list)
        hits = np.flatnonzero(np.isin(column, joined(name, corrections)) & (column != 0))
        numbers = starts.searchsorted(hits, side="right") - 1
        rows = (each.tolist() for each in (column[hits], numbers, hits - starts[numbers], contents[hits]))
        for value, number, at, content in zip(*rows, strict=True):
            found[value].append((_Place(originals[number], at), content))
        return found

    contents = joined("contents", originals)
    by_content, by_key = examples_by("contents"), examples_by("keys")
    matches, problems = defaultdict[int, list[tuple[int, _Place]]](list), {}
    for number in corrections:
        rows = zip(*(joined(name, [number]).tolist() for name in ("contents", "keys", "labels")), strict=True)
        for at, (content, key, labels) in enumerate(rows):
            examples = by_content.get(content) or by_key.get(key, [])
            if not (labels and examples):
                problems[_Place(number, at)] = _NO_MATCH
            elif len({its_content or place for place, its_content in examples}) > 1:
                problems[_Place(number, at)] = _SEVERAL
            else:
                for place, _ in examples:
                    matches[place.run].append((place.at, _Place(number, at)))
    return matches, problems


class _Stage:
    def __init__(self, runs: list[ScannedRun], rules: Rules, store: Store, lfs: LfsNotes, trusted: set[str]) -> None:
        self._runs, self._layout, self._store, self._lfs, self._trusted = runs, rules.layout, store, lfs, trusted
        self._relabeller, self._corrections = Relabeller(rules), cache(self._inputs)
        self.used: list[str] = []

    def _load(self, key: str, kind: type[T]) -> T | None:
        self.used.append(key)
        return self._store.load(TOPIC, key, kind) if key in self._trusted else None

    def _inputs(self, number: int, *, resolved: bool = True) -> list[CheckedInput]:
        """With `resolved`, a Git LFS pointer has the check of its file."""
        scanned = self._runs[number]
        inputs = require(self._store, scanned.run.inputs, list[Input])
        found, files = [CheckedInput(each, {}) for each in inputs], files_of(inputs, self._layout)
        for file, role, owner, checked in zip(*files, results_of(scanned.run, self._store), strict=True):
            if checked := self._lfs.resolved(role.kind, checked) if resolved and scanned.source.lfs else checked:
                found[owner].files[role.name] = file, checked
        return found

    def columns(self, number: int) -> _Columns:
        scanned = self._runs[number]
        if columns := self._load(key := digest_of("columns", scanned.run.rows), _Columns):
            return columns
        inputs = (self._corrections if scanned.source.override else self._inputs)(number)
        contents = as_column(int(content_of(each, self._layout)[:16] or "0", 16) for each in inputs)
        keys = as_column(xxh3_64_intdigest(each.item.key.encode()) for each in inputs)
        columns = _Columns(contents.tobytes(), keys.tobytes(), b"", [])
        if scanned.source.override:
            columns.labels = as_column(_hash_of(each, scanned) for each in inputs).tobytes()
        if scanned.source.override and scanned.source.lfs:
            kinds = [role.kind for role in files_of([each.item for each in inputs], self._layout).roles]
            columns.decisions = list(self._lfs.decisions(kinds, results_of(scanned.run, self._store)))
        self._store.put(TOPIC, key, pack(columns))
        return columns

    def replacement(self, number: int, pairs: list[tuple[int, _Place]], key: str) -> _Replacement:
        if replacement := self._load(key, _Replacement):
            return replacement
        scanned, inputs = self._runs[number], self._inputs(number)
        kept: list[CheckedInput | None] = [*(self._inputs(number, resolved=False) if scanned.source.lfs else inputs)]
        candidates, replacement = defaultdict[int, dict[int, _Place]](dict), _Replacement(scanned.run, {}, {})
        for order, (at, place) in enumerate(pairs):
            candidates[at][order] = place
        for at, places in candidates.items():
            for order, corrected in self._winner(scanned, inputs[at], places, replacement.problems):
                replacement.winners[inputs[at].item.key] = order
                if corrected is not inputs[at]:
                    kept[at] = corrected
        replacement.run = self._stored_run(scanned.run, list(filter(None, kept)))
        self._store.put(TOPIC, key, pack(replacement))
        return replacement

    def _winner(
        self, scanned: ScannedRun, original: CheckedInput, places: dict[int, _Place], problems: dict[int, Problem]
    ) -> Iterator[tuple[int, CheckedInput | None]]:
        """Yields the number and the result of the last source's good correction, if there is one. Adds the bad ones."""
        by_source: dict[str, list[tuple[bool, int, CheckedInput | None]]] = defaultdict(list)
        for order, (run, at) in places.items():
            correction, theirs = self._corrections(run)[at], self._runs[run]
            try:
                result = self._relabeller.corrected(
                    original, scanned.source.title, correction, theirs.source.title, root=theirs.root
                )
            except BadExample as error:
                problems[order] = error.problem
            else:
                by_source[theirs.source.title].append((correction.item.key == original.item.key, order, result))
        for good in reversed(by_source.values()):
            good = [each for each in good if each[0]] or good  # copies of an image each follow their own key
            (_, order, result), *others = good
            if all(self._relabeller.agree(result, other, scanned.source.title) for *_, other in others):
                yield order, result
                return
            problems.update((order, _CONFLICT) for _, order, _ in good)

    def bad_ones(self, number: int, problems: dict[int, Problem]) -> Run:
        """Returns a run with just these corrections. One that its source rejected keeps that reason."""
        bad = []
        for at, problem in sorted(problems.items()):
            item, files = self._corrections(number)[at]
            assert not isinstance(item, CopiedRecord), "the settings allow no such source"
            own = next((each.problem for _, each in files.values() if each.problem), None)
            if not isinstance(item, Rejected):
                problem = own if own and own.reason == Reason.LFS_POINTER else problem
                item = Rejected(Example(item.key, item.path, where=item.where), problem)
            bad.append(CheckedInput(item, {}))
        return self._stored_run(self._runs[number].run, bad)

    def _stored_run(self, like: Run, inputs: list[CheckedInput]) -> Run:
        items = [each.item for each in inputs]
        files = files_of(items, self._layout)
        found = (inputs[owner].files.get(role.name) for role, owner in zip(files.roles, files.owners, strict=True))
        results = [each[1] if each else None for each in found]
        keys = add(self._store, pack(items), pack(Checks([], results)))
        return replace(
            like,
            count=len(items),
            files=len(results),
            inputs=keys[0],
            checks=keys[1],
            results=digest(pack(results)),
            rows=digest_of(like.rows, keys),
        )


def _hash_of(correction: CheckedInput, scanned: ScannedRun) -> int:
    """It leaves out the line, so that a row that merely moves corrects nothing anew."""
    item, files = correction
    if not isinstance(item, Example):
        return 0
    checks = [checked for _, checked in files.values()]
    return xxh3_64_intdigest(pack((replace(item, where=""), checks, scanned.source.title, os.fsencode(scanned.root))))
