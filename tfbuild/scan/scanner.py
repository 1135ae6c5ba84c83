"""Brings the store up to date with the sources: `read_sources`, and then `check_files`.

Only the blocks that have changed are read, and only the files that were touched are checked.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from msgspec import to_builtins

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors.base import Executor
from tfbuild.fs.file_system import is_local
from tfbuild.fs.stamps import file_stamp
from tfbuild.hashing import digest, digest_of
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.files import has_pictures
from tfbuild.kinds.layouts import images_of
from tfbuild.listener import Listener
from tfbuild.model.examples import Declared, Input
from tfbuild.model.settings import ImageSettings
from tfbuild.scan import check
from tfbuild.scan.check import CheckJob, Extras, fetched_ahead
from tfbuild.scan.checks import PendingRun, load_checks
from tfbuild.scan.code import code_hash, reading_code_hash
from tfbuild.scan.parts import changed, read_parts
from tfbuild.scan.reading import declarations
from tfbuild.scan.runs import TOPIC, Manifest, ScannedRun, Summary, require
from tfbuild.scan.stage import Stage, StepStage
from tfbuild.store import Damaged, Store, pack

if TYPE_CHECKING:
    from tfbuild.scan.corrections import Corrected
    from tfbuild.scan.index_table import IndexTable
    from tfbuild.scan.inputs import Inputs, RunRows

T = TypeVar("T")
_SUMMARY = "summary"
_CODE = "tfbuild's code"
DECODERS = {"PIL": "pillow", "simplejpeg": "simplejpeg", "pillow_heif": "pillow-heif"}  # each module's package
DECODERS |= {name: name for name in ("soundfile", "tifffile", "imagecodecs")}


class Scan:
    """The runs of all the sources. What only a changed dataset needs is imported late, to keep an idle build quick."""

    def __init__(
        self,
        dataset: Dataset,
        index: IndexFiles,
        store: Store,
        summary: Summary,
        runs: list[ScannedRun],
        declared: Declared,
        executor: Executor,
        listener: Listener,
    ) -> None:
        self.dataset, self.index, self.store, self.runs, self.declared = dataset, index, store, runs, declared
        self.summary, self.executor, self.listener = summary, executor, listener
        self.is_first = False  # whether the store knew nothing

    @cached_property
    def images(self) -> ImageSettings:
        return _images(self.dataset)

    @property
    def is_published(self) -> bool:
        """Whether these very inputs have been planned, and gave this very index."""
        return self.summary.published == self._state(self.summary.index)

    @cached_property
    def indexed(self) -> "IndexTable":
        from tfbuild.scan.index_table import IndexTable

        return IndexTable(self.index, self.store, self.dataset.config.splits, self.summary.reading[_CODE])

    @cached_property
    def corrected(self) -> "Corrected":
        """The runs with their corrections. The files must be checked."""
        from tfbuild.scan.corrections import Corrected, apply_corrections

        if not self.dataset.has_corrections:
            return Corrected(self.runs)
        corrected = apply_corrections(
            self.dataset, self.runs, self.declared, self.store, self.index, self.summary.corrected
        )
        self.summary.corrected = corrected.stored
        self.save()
        return corrected

    @cached_property
    def rows(self) -> "RunRows":
        from tfbuild.scan.inputs import RunRows

        return RunRows(self.dataset, self.corrected.runs, self.declared, self.store, self.index, self.executor)

    @cached_property
    def stage(self) -> Stage:
        kind = StepStage if self.dataset.config.step else Stage
        return kind(self.dataset, self.index, self.store, self._examples, self.executor, self.listener)

    @property
    def inputs(self) -> "Inputs":
        """What the plan is made from: the examples, or what the steps make of them."""
        return self.stage.inputs

    def _examples(self) -> "Inputs":
        inputs = self.rows.inputs()
        inputs.declared.decisions += self.corrected.decisions
        return inputs

    def note_published(self, index_data: bytes) -> None:
        self.stage.tidy(was_planned=not self.is_published)
        self.summary.index = digest(index_data)
        self.summary.published = self._state(self.summary.index)
        self.save()

    def save(self) -> None:
        if self.store.writable and (packed := pack(self.summary)) != self.store.get(TOPIC, _SUMMARY):
            self.store.put(TOPIC, _SUMMARY, packed)
            self.store.keep_only(TOPIC, {_SUMMARY, *self.summary.keys()})

    def name_rows(self, scanned: ScannedRun) -> None:
        """Gives a checked run the key of its rows."""
        run, index = scanned.run, self.index.index
        # The index says what a Git LFS pointer stands for.
        notes = index.decisions if index and scanned.source.lfs and run.has_problems else ""
        run.rows = digest_of(self._context, scanned.source.title, run.inputs, run.checks, run.results, notes)

    @cached_property
    def _context(self) -> str:
        """A class's text from one source is in the records of the others too."""
        declared = self.declared
        return digest_of(self.summary.reading, declared.texts, pack(declared.legends), declared.has_classes)

    def _state(self, index_hash: str) -> str:
        declared = to_builtins(self.declared, str_keys=True, order="sorted")
        steps = self.stage.state()
        return digest_of(
            index_hash, self.summary.code, self._context, declared, steps, [each.run.rows for each in self.runs]
        )


def joins_similar(dataset: Dataset, regroup: bool) -> bool:
    """Whether near-duplicates are to share a split, for which the checks have to leave signatures."""
    settings = dataset.config.splits
    has_choice = regroup or sum(share > 0 for share in settings.ratios.values()) > 1
    return has_pictures(dataset.layout) and (has_choice if settings.similar is None else settings.similar)


def read_sources(
    dataset: Dataset, index: IndexFiles, store: Store, executor: Executor, listener: Listener, *, regroup: bool = False
) -> Scan:
    dataset.index_files = index
    old = store.load(TOPIC, _SUMMARY, Summary) or Summary()
    # Extras are kept once they are there, or each `--regroup` would read every image again.
    signatures = joins_similar(dataset, regroup)
    extras = Extras(signatures or old.extras.signature, any(each.lfs for each in dataset.sources) or old.extras.sha256)
    new = Summary(
        _reading(dataset, old),
        _checking(dataset, extras),
        extras,
        digest(index.data or b""),
        {},
        old.published,
        code_hash(),
        old.corrected if dataset.has_corrections else [],
    )
    if old.parts and (reason := changed(old.checking, new.checking)):
        listener.explain(f"checking every file, since {reason} changed")
    runs, warnings = read_parts(dataset, old, new, store, executor, listener)
    start = 0
    for each in runs:
        each.start, start = start, start + each.run.count
    declared = declarations(dataset, [Declared(warnings=warnings), *(part.declared for part in new.parts.values())])
    scan = Scan(dataset, index, store, new, runs, declared, executor, listener)
    scan.is_first = not old.parts
    return scan


def check_files(scan: Scan, executor: Executor, listener: Listener) -> None:
    """Runs the checks of all the touched runs as one stream of jobs, and stores each run when its last job is done."""
    store, system, pending = scan.store, scan.dataset.file_system, deque[PendingRun]()
    touched = [each for each in scan.runs if each.touched]
    total = sum(e.run.real_files - sum(load_checks(e.run, store).holding(e.touched)) for e in touched if e.touched)

    def known_good(source: str, keys: list[str]) -> list[str]:
        return scan.indexed.hashes_of(source, keys)

    def jobs() -> Iterator[CheckJob]:
        for each in touched:
            inputs = require(store, each.run.inputs, list[Input]) if each.run.files else []
            run = PendingRun(each, inputs, load_checks(each.run, store), scan.dataset.layout)
            if run.due:
                pending.append(run)
                yield from run.jobs(system, scan.images, scan.summary.extras, known)
            else:
                run.finish(store)

    known = known_good if _index_was_checked_as_strictly(scan) else None
    with closing(listener.progress(f"{scan.dataset.name}: checking", total, "files")) as progress:
        for results in executor.map(fetched_ahead(jobs()) if executor.runs_calls and not is_local(system) else jobs()):
            pending[0].results += results
            progress.advance(len(results))
            if len(pending[0].results) == len(pending[0].due):
                pending.popleft().finish(store)
    for each in scan.runs:
        scan.name_rows(each)
    scan.save()


def forget_sources(store: Store) -> None:
    """Has the next scan read every part. The checks of their files are kept."""
    store.put(TOPIC, _SUMMARY, b"")


def despite_damage(store: Store, work: Callable[[], T]) -> T:
    """Does work that starts with `read_sources`, and does it again from the sources if the store proves damaged."""
    for _ in range(2):  # the first repair may find the whole file unusable
        try:
            return work()
        except Damaged:
            forget_sources(store)
    try:
        return work()
    except Damaged:
        raise TfbuildError("what tfbuild writes to .tfbuild/ does not come back the same. Check the disk.") from None


def _index_was_checked_as_strictly(scan: Scan) -> bool:
    index = scan.index.index
    if index is None or index.spec_hash != scan.dataset.blank_index().spec_hash:
        return False
    return (index.settings.check, scan.images.check) != ("header", "decode")


def _reading(dataset: Dataset, old: Summary) -> Manifest:
    """What decides the inputs and their rows, besides the files."""
    return {
        _CODE: old.reading[_CODE] if old.code == code_hash() else reading_code_hash(),
        "the dataset's place": digest_of(dataset.name, os.fsencode(dataset.folder), sys.getfilesystemencoding()),
        "the settings": digest_of(dataset.config, dataset.spec),
        "the label files": digest_of(dataset.vocabulary),
    }


def _checking(dataset: Dataset, extras: Extras) -> Manifest:
    """What decides the check of a file, besides its bytes."""
    return {
        "tfbuild's checks": str(check.REVISION),
        # They are known by their files' stamps, since importing them takes longer than a build with no work.
        "the image decoders": digest_of(list(map(_stamp_of_module, DECODERS))),
        "[images]": digest_of(_images(dataset)),
        "the files of an example": digest_of(dataset.layout.roles),
        "what the checks have to note": digest_of(extras),
    }


def _images(dataset: Dataset) -> ImageSettings:
    return images_of(dataset.spec, dataset.config.images.check)


def _stamp_of_module(name: str) -> bytes:
    try:
        spec = find_spec(name)
    except ValueError:  # it is imported already, and came from no file
        return b"imported"
    return file_stamp(spec.origin) if spec and spec.origin else b""
