"""The inputs of all the sources, as the planner and the writer get them. They may be too many to hold as objects.

An input is known by its position. Two hashes of each are in memory, and the rest waits in a temporary file, which is
filled for a run only when one of its inputs is needed.
"""

import os
import threading
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors.base import Executor
from tfbuild.formats.blocks import moved_by
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.base import Rules
from tfbuild.kinds.files import files_of
from tfbuild.kinds.members import check_agreement
from tfbuild.model.batches import batched, slices
from tfbuild.model.examples import Declared, Input
from tfbuild.model.index import ExampleId, Member, add_features
from tfbuild.model.plan import Found
from tfbuild.model.problems import BadInput, Problem
from tfbuild.scan.checks import packed_results_of, results_of
from tfbuild.scan.found_table import FoundTable
from tfbuild.scan.index_table import Hashes, Positions, as_column, as_sequence, finder, id_hash
from tfbuild.scan.rows import BadRow, LfsNotes, Rows, RowsJob
from tfbuild.scan.runs import TOPIC, ScannedRun, require
from tfbuild.store import Store, pack, unpack
from tfbuild.text import counted, printable, shown, some


class Inputs(Struct, dict=True, kw_only=True):
    sources: list[str]  # the names of all of them, with or without inputs
    declared: Declared
    ids: Hashes  # the `id_hash` of each input
    rows: Hashes  # its `row_hash`, or 0 if it is bad
    table: FoundTable
    load: Callable[[Sequence[int]], None] = lambda positions: None  # makes sure that the table has these
    bad: list[BadInput] = []
    warnings: list[str] = []
    pending: list[str] = []  # as in `Plan`
    converts: bool = False  # whether any image has to be encoded anew

    def __iter__(self) -> Iterator[Found]:
        return chain.from_iterable(map(self.found, slices(self.good())))

    def good(self) -> Sequence[int]:
        return as_sequence(np.flatnonzero(self.rows))

    def members(self, positions: Sequence[int]) -> list[Member]:
        self.load(positions)
        return self.table.members(positions)

    def found(self, positions: Sequence[int]) -> list[Found]:
        self.load(positions)
        return self.table.found(positions)

    def gather(self, positions: Sequence[int]) -> Sequence[int]:
        self.load(positions)
        return self.table.gather(positions)

    def positions(self, ids: Sequence[ExampleId]) -> list[int]:
        """Returns the position of the good input with each id, or -1."""
        return self._find_ids(as_column(id_hash(*id) for id in ids)).tolist() if ids else []

    def get(self, ids: Sequence[ExampleId]) -> list[Found | None]:
        positions = self.positions(ids)
        found = iter(self.found([at for at in positions if at >= 0]))
        paired = zip(ids, (next(found) if at >= 0 else None for at in positions), strict=True)
        return [each if each and each.member.id == id else None for id, each in paired]

    @cached_property
    def _find_ids(self) -> Callable[[Hashes], Positions]:
        return finder(np.where(self.rows != 0, self.ids, 0))


class RunRows:
    """Makes the rows of runs. The store keeps their `Rows`, and the inputs themselves are made again when needed."""

    def __init__(
        self,
        dataset: Dataset,
        runs: list[ScannedRun],
        declared: Declared,
        store: Store,
        index: IndexFiles,
        executor: Executor,
    ) -> None:
        self._dataset, self._declared, self._store, self._executor = dataset, declared, store, executor
        self._runs, self._count = [each for each in runs if each.run.count], sum(each.run.count for each in runs)
        self._table = FoundTable(self._count, dataset.paths.state if store.writable else None)
        self._starts = [each.start for each in self._runs]
        self.lfs, self._lock = LfsNotes(index), threading.Lock()
        self._made: set[int] = set()  # the starts of the runs that the table has

    def _make(self, runs: list[ScannedRun]) -> Generator[Rows, None, None]:
        for scanned, (rows, packed) in zip(runs, self._executor.map(map(self._job, runs)), strict=True):
            self._table.add(packed, scanned.start)
            self._store.put(TOPIC, scanned.run.rows, pack(rows))
            self._made.add(scanned.start)
            yield rows

    @cached_property
    def _rules(self) -> Rules:
        return self._dataset.rules(self._declared)

    def _job(self, scanned: ScannedRun) -> RowsJob:
        run, source, rules = scanned.run, scanned.source, self._rules
        packed, decisions = packed_results_of(run, self._store), []
        if source.lfs:
            checks = results_of(run, self._store)
            kinds = [role.kind for role in files_of(require(self._store, run.inputs, list[Input]), rules.layout).roles]
            decisions = list(self.lfs.decisions(kinds, checks))
            packed = pack(list(map(self.lfs.resolved, kinds, checks)))
        return RowsJob(
            source=source.title,
            labelled=source.labelled,
            root=scanned.root,
            count=run.count,
            inputs=require(self._store, run.inputs, bytes),
            checks=packed,
            decisions=decisions,
            rules=rules,
            light=True,
        )

    def _load(self, positions: Sequence[int]) -> None:
        with self._lock:
            if len(self._made) < len(self._runs):
                numbers = {bisect_right(self._starts, at) - 1 for at in positions if at < self._count}
                runs = (self._runs[number] for number in sorted(numbers))
                deque(self._make([each for each in runs if each.start not in self._made]), maxlen=0)

    def _all_rows(self) -> Iterator[tuple[ScannedRun, Rows]]:
        """Yields the runs in order. Those that the store lacks are made side by side."""
        for runs in batched(self._runs):
            stored = [unpack(each, Rows) for each in self._store.get_all(TOPIC, [each.run.rows for each in runs])]
            with closing(self._make([each for each, rows in zip(runs, stored, strict=True) if not rows])) as made:
                yield from ((each, rows or next(made)) for each, rows in zip(runs, stored, strict=True))

    def inputs(self) -> Inputs:
        """Adds up the rows of all the runs, whose files must be checked."""
        dataset, count, was = self._dataset, self._count, self._declared
        declared = replace(
            was, classes={**was.classes}, seen={*was.seen}, features={**was.features}, decisions=[*was.decisions]
        )
        inputs = Inputs(
            sources=[source.title for source in dataset.originals],
            declared=declared,
            ids=np.empty(count, np.uint64),
            rows=np.empty(count, np.uint64),
            table=self._table,
            load=self._load,
            converts=dataset.layout.makes_pngs or dataset.converts_copies,
        )
        findings, warned = [], defaultdict[Problem, list[str]](list)
        for each, rows in self._all_rows():
            place = slice(each.start, each.start + each.run.count)
            inputs.ids[place], inputs.rows[place] = (
                np.frombuffer(rows.ids, np.uint64),
                np.frombuffer(rows.hashes, np.uint64),
            )
            inputs.bad += [_bad_input(dataset, each, bad) for bad in rows.bad]
            inputs.converts |= rows.findings.converts
            for what, keys in rows.findings.warnings:
                warned[what] += keys
            add_features(declared.features, rows.findings.features)
            declared.decisions += rows.decisions
            declared.seen.update(rows.findings.classes)
            for name, id in rows.findings.classes.items():
                declared.classes.setdefault(name, id)
            findings.append((each.source.title, rows.findings))
        inputs.warnings = [_warning(dataset, what, keys) for what, keys in warned.items()]
        refuse_repeated_keys(inputs)
        check_agreement(dataset.rules(declared), findings)
        return inputs


def refuse_repeated_keys(inputs: Inputs) -> None:
    """A part keeps one input for each key, but a glob may match a folder and another inside it."""
    ids = np.sort(inputs.ids[inputs.rows != 0])
    for hash in ids[1:][ids[1:] == ids[:-1]]:
        one, other, *_ = inputs.members(np.flatnonzero((inputs.ids == hash) & (inputs.rows != 0)).tolist())
        if one.id == other.id:
            raise TfbuildError(f'the source "{one.source}" has {printable(one.key)} in two places. Remove one.')


def _warning(dataset: Dataset, what: Problem, cases: list[str]) -> str:
    keys = list(dict.fromkeys(cases))
    have = "has" if len(keys) == 1 else "have"
    total = f" ({len(cases):,} in all)" if len(cases) > len(keys) else ""
    advice = f" ({what.setting})" if what.setting and dataset.has_settings_file else ""
    return f"{counted(len(keys), dataset.layout.file_noun)} {have} {what.text}{advice}{total}: {some(keys)}"


def _bad_input(dataset: Dataset, scanned: ScannedRun, bad: BadRow) -> BadInput:
    source = scanned.source.title
    if bad.path:
        location = shown(os.path.join(scanned.root, bad.path))
    else:
        location = printable(f"{source}:{bad.key}" if len(dataset.sources) > 1 else bad.key)
    if bad.where:
        location = f"{shown(Path(dataset.folder, moved_by(bad.where, scanned.run.moved)))}: {location}"
    sentence = bad.problem.sentence(dataset.has_settings_file)
    return BadInput(source=source, key=bad.key, location=location, sentence=sentence, code=bad.problem.reason)
