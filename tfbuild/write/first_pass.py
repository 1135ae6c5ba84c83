"""Writes the shards of a first build while its images are being checked, so that each photo is read only once.

It follows a provisional plan, which assumes that every image is good and that no two are alike. Each shard is staged
under the recipe of what it really holds, so the real plan finds those that it can use, as after an interruption.
"""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from tfbuild.errors import explained
from tfbuild.executors.base import Advance, Call, Executor, batches
from tfbuild.fs import disk
from tfbuild.model.index import Member
from tfbuild.model.plan import Origin, Plan, PlannedMembers
from tfbuild.model.problems import BadExample
from tfbuild.plan.shards import describe_shard, record_hasher
from tfbuild.publish.inventory import ShardFile
from tfbuild.records.encoder import RecordEncoder
from tfbuild.scan.unchecked import UncheckedInputs
from tfbuild.write.shard_writer import framed_record, small_ones_joined, write_staged


class _PlanIsWrong(Exception):
    """An image is not as the provisional plan assumes, so most of the other shards will differ too."""


class FirstPass:
    def __init__(self, inputs: UncheckedInputs, plan: Plan, staging: Path, executor: Executor) -> None:
        self._inputs, self._plan, self._staging, self._executor = inputs, plan, staging, executor
        index = plan.index
        self._encoder = RecordEncoder(index.spec, index.labels, index.has_deep_masks)
        self._record_hash = record_hasher(index)
        self._has_shares = len(index.settings.ratios) > 1
        self._seen: set[int] = set()
        self._stop = threading.Event()
        self.written: list[ShardFile] = []

    def run(self, advance: Advance) -> None:
        """Stops at the first image that proves the plan wrong, and leaves the rest to the scan."""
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
                    self._inputs.save_if_due()

        def recipe() -> str:
            return describe_shard(members, self._record_hash, self._plan.index).recipe

        try:
            if not self._stop.is_set():
                compression = self._plan.index.settings.compression
                self.written.append(write_staged(records(), self._staging, compression=compression, recipe=recipe))
        except _PlanIsWrong:
            self._stop.set()
        except BaseException:
            self._stop.set()
            raise

    def _records(self, origins: list[Origin]) -> tuple[list[Member], list[bytes]]:
        if self._stop.is_set():
            raise _PlanIsWrong
        members, pieces = [], []
        planned = [each.member for each in origins]
        images = self._inputs.check([each.found for each in origins if each.found], planned)
        for expected, image in zip(planned, images, strict=True):
            if image is None or self._changes_splits(expected, image.member):
                raise _PlanIsWrong
            try:
                pieces += framed_record(self._encoder, image.member, image.data, image.content)
            except BadExample:  # the writer reports it
                raise _PlanIsWrong from None
            members.append(image.member)
        return members, small_ones_joined(pieces)

    def _changes_splits(self, expected: Member, member: Member) -> bool:
        """Copies of an image share a split, and a box that is dropped can change the class that counts for shares."""
        if not self._has_shares or member.split_given:
            return False
        if (start := int(member.hash[:15], 16)) in self._seen:
            return True
        self._seen.add(start)
        return member.main_class != expected.main_class
