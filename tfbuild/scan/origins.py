"""Finds the annotation file, and the row, that an example's labels come from. The index holds neither."""

import os
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from functools import cache

from xxhash import xxh3_64_intdigest

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.formats.blocks import moved_by
from tfbuild.index.files import IndexFiles
from tfbuild.index.parts import whole_keys
from tfbuild.listener import Listener
from tfbuild.model.examples import CopiedRecord, Example, Input
from tfbuild.model.index import ExampleId, Member
from tfbuild.scan.object_notes import recall_checks
from tfbuild.scan.runs import Notes, ScannedRun, require
from tfbuild.scan.scanner import Scan, check_files, despite_damage, read_sources
from tfbuild.store import Store
from tfbuild.text import shown


def find_origins(dataset: Dataset, files: IndexFiles, ids: Iterable[ExampleId]) -> dict[ExampleId, str]:
    """Asks today's sources, and writes nothing. It finds none where they cannot be read, as beside pulled shards."""
    whole = whole_keys(files)  # a part that a step made has the labels of its example
    wanted = {id: (id[0], whole(Member(*id, 0, "", ""))) for id in ids}

    def find() -> dict[ExampleId, str]:
        scan = read_sources(dataset, files, store, executor, Listener())
        if dataset.has_corrections:  # they are matched by content
            recall_checks(scan)
            check_files(scan, executor, Listener())
        found = _origins_in(scan, set(wanted.values()))
        return {id: found[example] for id, example in wanted.items() if example in found}

    with suppress(TfbuildError), explained(), closing(create_executor()) as executor:  # noqa: SIM117
        with closing(Store(dataset.paths.store)) as store:
            return despite_damage(store, find) if wanted else {}
    return {}


def _origins_in(scan: Scan, wanted: Collection[ExampleId]) -> dict[ExampleId, str]:
    @cache
    def inputs(key: str) -> list[Input]:
        return require(scan.store, key, list[Input])

    corrected = scan.corrected.origins
    places = {id: corrected[id] for id in wanted if id in corrected}
    hashes = {xxh3_64_intdigest(key.encode()) for _, key in wanted}
    for scanned in (each for each in scan.runs if each.source.labelled):
        keys = memoryview(require(scan.store, scanned.run.notes, Notes).key_hashes).cast("Q")
        for at in () if hashes.isdisjoint(keys) else (at for at, hash in enumerate(keys) if hash in hashes):
            if (id := (scanned.source.title, inputs(scanned.run.inputs)[at].key)) in wanted:
                places.setdefault(id, (scanned, at))
    return {id: _origin(scan.dataset, each, inputs(each.run.inputs)[at]) for id, (each, at) in places.items()}


def _origin(dataset: Dataset, scanned: ScannedRun, input: Input) -> str:
    """Without an annotation file, the example's own path stands in, since its folder gives the class."""
    if isinstance(input, CopiedRecord):
        return shown(input.record.path)
    example = input if isinstance(input, Example) else input.example
    if example.where:
        return shown(dataset.folder / moved_by(example.where, scanned.run.moved))
    return shown(os.path.join(scanned.root, example.path) if example.path else dataset.folder / scanned.source.path)
