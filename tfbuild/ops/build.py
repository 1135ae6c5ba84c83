"""A build in three steps, which doit runs as tasks: prepare, write each stale shard, publish."""

import os
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors.threads import Executor
from tfbuild.hashing import digest
from tfbuild.index.files import DECISIONS, INDEX, REMOVED, SKIPPED, IndexFiles, NoIndex, list_name
from tfbuild.index.format1 import encode_index, encode_list
from tfbuild.index.git import rule_that_ignores
from tfbuild.listener import Listener, Progress
from tfbuild.model.index import Decision, Index, Member, Removed, Shard, Skipped, Slot
from tfbuild.model.plan import Plan
from tfbuild.ops.planning import BuildPlanner, list_bad, without_settings
from tfbuild.ops.stale import changes_index, stale_shards
from tfbuild.plan.comparison import describe_fresh_start
from tfbuild.plan.imbalance import imbalance
from tfbuild.scan.cache import Cache
from tfbuild.scan.members import BadInput
from tfbuild.text import counted, printable, shown, some

if TYPE_CHECKING:
    from tfbuild.write.staging import Staging

_MOST_OLD_SKIPS = 5


class BuildResult(Struct, frozen=True):
    """What a build did."""

    name: str
    layout: str
    fingerprint: str
    records: int
    shards: int
    added: int
    changed: int
    removed: int
    skipped: list[str]  # every example that the index leaves out, not only the new ones
    written: list[str]
    seconds: float
    changes: dict[str, int] = {}  # as `tfbuild diff` counts them: a renamed image is moved, not added and removed


class Build:
    def __init__(self, dataset: Dataset, executor: Executor, listener: Listener, fresh: bool = False) -> None:
        self.dataset, self._executor, self._listener, self._fresh = dataset, executor, listener, fresh
        self._output = dataset.output()
        self._planner: BuildPlanner | None = None
        self._staging: Staging | None = None
        self._progress = Progress()
        self._starting = threading.Lock()

    def run(self) -> BuildResult:
        """All three steps, without doit."""
        with closing(self):
            self.prepare()
            return self.publish()

    def prepare(self) -> None:
        self._started = time.monotonic()
        output = self._output
        with explained(output.paths.output):
            output.lock(self._listener)
            output.open(ignore_damage=self._fresh)
            self._old: IndexFiles = NoIndex(output.paths.records) if self._fresh else output.files
            self.plan = self._make_plan()
            index = self.plan.index
            if self._fresh and output.files.index:
                frozen = self.dataset.config.splits.frozen
                self.plan.notes.append(describe_fresh_start(output.files.index, output.files, self.plan, frozen))
            self._inventory = output.inventory(splits=index.splits)
            output.refuse_foreign_files(index, self._inventory)
            self.stale = stale_shards(self.plan, self._old.index, self._inventory)
            output.remove_unfinished(self._inventory)

    def _make_plan(self) -> Plan:
        dataset = self.dataset
        cache = Cache(dataset.paths.cache, read=True, write=True)
        self._planner = planner = BuildPlanner(dataset, self._old, cache, self._executor, self._listener)
        if blockers := planner.blockers():
            raise TfbuildError("\n".join(blockers))
        for warning in planner.warnings:
            self._listener.warn(f"{dataset.name}: {warning}")
        return planner.plan

    def _material(self, member: Member) -> tuple[str, bytes]:
        assert self._planner is not None
        return self._planner.material(member)

    def write(self, name: str) -> None:
        """Returns when this shard is staged. The first call sets all the stale ones going."""
        if name in self.stale:
            with self._starting:
                self._staging = self._staging or self._start_staging()
            self._staging.wait(name)

    def _start_staging(self) -> "Staging":
        from tfbuild.write.staging import Staging

        index, shards = self.plan.index, {name: planned for name, (planned, _) in self.stale.items()}
        records = sum(index.shard(planned.slot).records for planned in shards.values())
        self._progress = self._listener.progress(f"{self.dataset.name}: writing", records, "records")
        staging = Staging(self._old, index, self._inventory, self.dataset.paths, self._executor, self._material)
        staging.start(shards, self._progress.advance)
        return staging

    def publish(self) -> BuildResult:
        """Also writes the stale shards that nobody has written yet."""
        for name in self.stale:
            self.write(name)
        self._progress.close()
        output, plan = self._output, self.plan
        with explained(output.paths.output):
            plan.index = self._with_written_shards(plan.index)
            changed = self._fresh or changes_index(plan, output.files.index)
            output.publish(plan.index, self._inventory, self._changed_files() if changed else None)
            if self._planner:
                self._planner.note_agreement(output.files.data or b"")
            index = output.files.require()
            skipped = [index.describe(each.source, each.key) for each in output.files.skipped()]
            self._list_skipped(index)
            self._advise(index)
        counts = len(plan.shards), len(plan.added), len(plan.changed), len(plan.removed)
        seconds = round(time.monotonic() - self._started, 3)
        self.close()
        return BuildResult(
            self.dataset.name,
            index.spec.layout,
            index.fingerprint,
            index.records,
            *counts,
            skipped,
            sorted(self.stale),
            seconds,
            plan.summary,
        )

    def _with_written_shards(self, index: Index) -> Index:
        written = self._staging.written if self._staging else {}
        files = self._inventory.match(shard for _, shard in index.shards() if not shard.xxh3) | written
        surprises = [s.name for _, s in index.shards() if s.name in files and s.xxh3 not in ("", files[s.name].xxh3)]

        def completed(shard: Shard) -> Shard:
            file = files.get(shard.name)
            return replace(shard, xxh3=file.xxh3, bytes=os.path.getsize(file.path)) if file else shard

        splits = {
            name: replace(split, shards=list(map(completed, split.shards))) for name, split in index.splits.items()
        }
        used = self._codec_versions(index) if files else {}
        if surprises:
            versions = [f"{n} {index.codecs[n]} then, {v} now" for n, v in used.items() if index.codecs.get(n, v) != v]
            self._listener.warn(
                f"{index.name}: {some(surprises)} came out with other bytes than the index records, because an encoder "
                f"differs ({'; '.join(versions) or 'another build of Pillow or zlib'}). The index now has the new bytes"
            )
        codecs = index.codecs | used if surprises else used | index.codecs
        return replace(index, splits=splits, codecs=dict(sorted(codecs.items())))

    def _codec_versions(self, index: Index) -> dict[str, str]:
        versions = {"zlib": zlib.ZLIB_RUNTIME_VERSION} if index.settings.compression == "gzip" else {}
        if self._planner and self._planner.converts:
            from tfbuild.images.conversion import VERSION

            versions["Pillow"] = VERSION
        return versions

    def _changed_files(self) -> Iterator[tuple[str, bytes]]:
        """One at a time, since all the lists together can be large."""
        plan, index = self.plan, self.plan.index
        for planned in plan.shards:
            if planned.members is not None:
                data = encode_list(planned.members, Member)
                shards = index.splits[planned.slot.split].shards
                shards[planned.slot.position] = replace(shards[planned.slot.position], members=digest(data))
                yield list_name(planned.slot), data
            elif planned.was and planned.was != planned.slot:
                yield list_name(planned.slot), self._old.raw_list(list_name(planned.was))
        if plan.removed_list:
            index = replace(index, removed=digest(data := encode_list(plan.removed_list, Removed)))
            yield REMOVED, data
        if plan.skipped_list:
            index = replace(index, skipped=digest(data := encode_list(plan.skipped_list, Skipped)))
            yield SKIPPED, data
        if plan.decision_list:
            index = replace(index, decisions=digest(data := encode_list(plan.decision_list, Decision)))
            yield DECISIONS, data
        yield INDEX, encode_index(index)

    def _list_skipped(self, index: Index) -> None:
        """All that this build found bad, and the first few that an earlier one did."""
        skipped, paths = self._output.files.skipped(), self.dataset.paths
        if self._planner and skipped:
            new = {each.id for each in self._planner.bad}
            old = [BadInput.of(each, index) for each in skipped if (each.source, each.key) not in new]
            if paths.is_drop_in:
                old = [replace(each, reason=without_settings(each.reason)) for each in old]
            listed = self._planner.bad + old[: None if paths.is_drop_in else _MOST_OLD_SKIPS]
            rest = f"\n  and more, in {shown(paths.records / SKIPPED)}" * (len(listed) < len(skipped))
            self._listener.warn(
                f"{index.name}: skipped {counted(len(skipped), 'bad input')}:\n{list_bad(listed)}{rest}"
            )

    def _advise(self, index: Index) -> None:
        dataset, listener = self.dataset, self._listener
        for note in self.plan.notes:
            listener.say(f"{dataset.name}: {printable(note)}")
        if dataset.paths.is_drop_in:
            return
        for advice in reshard_advice(index):
            listener.say(f"{dataset.name}: {advice}")
        first_list = list_name(Slot(next(iter(index.splits)), 0))
        if rule := rule_that_ignores(dataset.paths.records, INDEX, first_list):
            listener.warn(
                f"{dataset.name}: git ignores the index, because of {printable(rule)}. It holds the splits and the "
                "label ids, so commit it: remove that rule. The folder's own .gitignore keeps the shards out"
            )

    def close(self) -> None:
        self._progress.close()
        if self._staging:
            self._staging.close()
        self._output.unlock()


def reshard_advice(index: Index) -> list[str]:
    return [f"{printable(words)}. `doit reshard:{index.name}` evens that out" for words in imbalance(index)]
