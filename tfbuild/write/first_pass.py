"""Writes the shards of a first build while its images are being checked, so that each photo is read only once.

It follows a provisional plan, which assumes that every image is good and that no two are alike. Each shard is staged
under the recipe of what it really holds, so the real plan finds those that it can use, as after an interruption. The
checks go into the store, so the scan reads only the images that this pass did not get to.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace

from tfbuild.errors import explained
from tfbuild.executors.base import Advance, Call, Executor, batches
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.kinds.base import Checked
from tfbuild.kinds.encoder import Encoding, RecordEncoder
from tfbuild.kinds.members import MemberBuilder
from tfbuild.kinds.schema import packing_of
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.index import FeatureSpec, Member, add_features
from tfbuild.model.plan import Found, Origin, Plan, PlannedMembers
from tfbuild.model.problems import BadExample
from tfbuild.plan.shards import describe_shard, record_hasher
from tfbuild.publish.inventory import ShardFile
from tfbuild.scan.check import check_file, signed
from tfbuild.scan.checks import load_checks, save_checks
from tfbuild.scan.found_table import FoundTable, pack_rows
from tfbuild.scan.inputs import Inputs
from tfbuild.scan.runs import require
from tfbuild.scan.scanner import Scan
from tfbuild.similarity import SIZE
from tfbuild.store import pack
from tfbuild.write.shards import small_ones_joined, write_staged

# Below these, reading and decoding take so little time that a second plan would cost more than it saves.
LEAST_BYTES = 64 << 20
LEAST_MEAN_BYTES = 20_000
SECONDS_BETWEEN_SAVES = 20  # longer in proportion if saving takes over a second
# A provisional input's content: its run's number, its position there, and the example.
_unpack_content = msgpack.Decoder(tuple[int, int, Example]).decode


class _PlanIsWrong(Exception):
    """An image is not as the provisional plan assumes, so most of the other shards will differ too."""


def provisional_inputs(scan: Scan) -> Inputs | None:
    """Returns what a first scan will find if every image is good and distinct, though with made-up hashes.

    Returns None unless the inputs are many photos in plain files, besides bad inputs that the build skips.
    """
    dataset, count = scan.dataset, sum(each.run.count for each in scan.runs)
    if dataset.has_corrections:  # which example one is for shows only once both are checked
        return None
    if not dataset.layout.main or sum(sum(each.touched.sizes()) for each in scan.runs if each.touched) < max(
        LEAST_BYTES, LEAST_MEAN_BYTES * count
    ):
        return None
    builder, table = MemberBuilder(dataset.rules(scan.declared)), FoundTable(count, dataset.paths.state)
    rows = np.zeros(count, np.uint64)
    for number, scanned in enumerate(scan.runs):
        assert scanned.touched
        if scanned.run.files > scanned.run.count:  # some example has several files
            return None
        inputs, found = require(scan.store, scanned.run.inputs, list[Input]), []
        for at, (each, size) in enumerate(zip(inputs, scanned.touched.sizes(), strict=False)):
            if isinstance(each, Rejected) and dataset.config.on_error == "skip":
                continue
            if not isinstance(each, Example) or not each.path or size < 0:
                return None
            position = scanned.start + at
            member = builder.provisional(scanned.source.title, each, size=size, hash=digest(b"%d" % position))
            found.append(
                (position, Found(member, each.split, scanned.root, pack((number, at, each)), builder.target(each)))
            )
            rows[position] = position + 1
        table.add(pack_rows(found))
    return Inputs(
        sources=[each.title for each in dataset.sources], declared=scan.declared, ids=rows, rows=rows, table=table
    )


class FirstPass:
    def __init__(self, scan: Scan, plan: Plan, executor: Executor) -> None:
        self._scan, self._plan, self._executor, self._staging = scan, plan, executor, scan.dataset.paths.staging
        index = plan.index
        self._builder = MemberBuilder(scan.dataset.rules(scan.declared))
        self._encoder = RecordEncoder(Encoding.of(index))
        self._record_hash, self._packing = record_hasher(index), packing_of(index)
        self._has_shares = len(index.settings.ratios) > 1
        self._seen: set[int] = set()
        self._fitting: dict[str, FeatureSpec] = {}  # findings that are known to fit the plan
        self._unsaved: dict[int, list[tuple[int, Checked]]] = defaultdict(list)  # by the number of their run
        self._save_at = time.monotonic() + SECONDS_BETWEEN_SAVES
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._written: list[ShardFile] = []

    def run(self, advance: Advance) -> list[ShardFile]:
        """Returns the shards that it finished. It stops at the first image that proves the plan wrong."""
        with explained(self._staging):
            disk.make_folder(self._staging)
            pool = ThreadPoolExecutor(self._executor.shards_at_once, "tfbuild-shard")
            try:
                shards = [planned.members for planned in self._plan.shards if planned.members is not None]
                for future in [pool.submit(self._write, members, advance) for members in shards]:
                    future.result()
            except Exception:
                self._stop.set()
                pool.shutdown()
                raise
            finally:
                self._stop.set()
                pool.shutdown(wait=False)  # so that Ctrl-C is quick
                self._save_checks()
        return self._written

    def _save_checks(self) -> None:
        with self._lock:
            started, store = time.monotonic(), self._scan.store
            while self._unsaved:
                number, results = self._unsaved.popitem()
                scanned = self._scan.runs[number]
                assert scanned.touched
                checks = load_checks(scanned.run, store)
                checks.enter(scanned.touched, results)
                save_checks(scanned.run, checks, store)
            store.flush()
            self._save_at = time.monotonic() + SECONDS_BETWEEN_SAVES * max(1.0, time.monotonic() - started)

    def _write(self, planned: PlannedMembers, advance: Advance) -> None:
        members: list[Member] = []
        runs = list(batches(planned.sizes()))

        def records() -> Generator[list[bytes], None, None]:
            jobs = (Call(partial(self._records, planned.origins(run)), light=light) for run, light in runs)
            with closing(self._executor.map(jobs)) as results:
                for more, pieces in results:
                    members.extend(more)
                    yield pieces
                    advance(len(more))
                    if time.monotonic() > self._save_at:
                        self._save_checks()

        def recipe() -> str:
            return describe_shard(members, self._record_hash, self._plan.index.spec_hash, self._packing).recipe

        try:
            if not self._stop.is_set():
                compression = self._plan.index.settings.compression
                file = write_staged(records(), self._staging, self._encoder, compression=compression, recipe=recipe)
                self._written.append(file)
        except _PlanIsWrong:
            self._stop.set()
        except BaseException:
            self._stop.set()
            raise

    def _records(self, origins: list[Origin]) -> tuple[list[Member], list[bytes]]:
        if self._stop.is_set():
            raise _PlanIsWrong
        scan, members, pieces = self._scan, [], []
        kind = scan.dataset.layout.roles[0].kind  # of the main file
        system, how = scan.dataset.file_system, (kind, scan.images, scan.summary.extras)
        inputs = [_unpack_content(each.found.read_content()) for each in origins if each.found]
        # A decode pushes Python out of the processor's caches, so each step is done for the whole batch at once.
        results = [
            check_file(system, scan.runs[number].root, *how, example.path, each.member.size)
            for each, (number, _, example) in zip(origins, inputs, strict=True)
        ]
        checks = signed(results, scan.summary.extras)
        with self._lock:
            for (number, at, _), checked in zip(inputs, checks, strict=True):
                self._unsaved[number].append((at, checked))
        for origin, (number, _, example), result in zip(origins, inputs, results, strict=True):
            checked, planned, source = result.checked, origin.member, scan.runs[number].source
            try:
                member, content = self._builder.member(planned.source, source.labelled, example, checked)
                members.append(member := replace(member, source_id=planned.source_id))
                if self._changes_splits(planned, member, checked.signature):
                    raise _PlanIsWrong
                pieces += self._encoder.encode(member, result.data, content)
            except BadExample:  # the scan or the writer reports it
                raise _PlanIsWrong from None
        if self._changes_schema():
            raise _PlanIsWrong
        return members, small_ones_joined(pieces)

    def _changes_schema(self) -> bool:
        """Whether an example has shown a feature, a list or a format of file that the shards must describe."""
        index, found = self._plan.index, dict(self._builder.findings().features)
        if found == self._fitting:
            return False
        features = dict(index.features)
        add_features(features, found)
        features |= {key: replace(features[key], extension=each.extension) for key, each in found.items()}
        if packing_of(replace(index, features=features)) != self._packing:
            return True
        self._fitting = found
        return False

    def _changes_splits(self, expected: Member, member: Member, signature: bytes) -> bool:
        """Copies of an image share a split, and a box that is dropped can change the class that counts for shares.

        Many near-duplicates start their signatures alike. The others show only in the real plan.
        """
        if not self._has_shares or member.split_given:
            return False
        start = int.from_bytes(signature[:8]) if len(signature) == SIZE else int(member.hash[:15], 16)
        if start in self._seen:
            return True
        self._seen.add(start)
        return member.main_class != expected.main_class
