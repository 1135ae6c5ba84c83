"""The `build` verb, in the steps that doit runs: prepare (scan and plan), write each stale shard, and publish."""

import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.commands.planning import (
    NO_SWITCHES,
    Switches,
    changes_index,
    collecting_seldom,
    list_bad,
    make_plan,
    scan_and_plan,
    stale_shards,
)
from tfbuild.containers import CONTAINERS, container_of
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.executors.base import Executor
from tfbuild.fs import disk
from tfbuild.fs.file_system import is_local, locate
from tfbuild.hashing import digest, digest_file
from tfbuild.index import upgrade
from tfbuild.index.files import DECISIONS, INDEX, REMOVED, SKIPPED, IndexFiles, NoIndex, list_name
from tfbuild.index.format1 import encode_header, encode_index, encode_list
from tfbuild.index.git import rule_that_ignores
from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.listener import Listener, Progress
from tfbuild.model.index import Decision, Index, Member, Removed, Shard, Skipped, Slot
from tfbuild.model.plan import Found, Plan
from tfbuild.model.problems import BadInput
from tfbuild.model.settings import DatasetPaths
from tfbuild.plan.comparison import describe_fresh_start
from tfbuild.plan.shards import imbalance
from tfbuild.publish.inventory import ShardFile, ShardInventory
from tfbuild.repo import Selection, with_upstream
from tfbuild.scan.object_notes import note_checks
from tfbuild.scan.scanner import Scan, forget_sources
from tfbuild.store import Damaged, Store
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


def build(
    selection: Selection,
    listener: Listener,
    *,
    threads: int | None = None,
    scheduler: str | None = None,
    switches: Switches = NO_SWITCHES,
) -> list[BuildResult]:
    """Builds the selected datasets, each after those that it copies from. The switches apply only to the selected."""
    results = []
    with closing(create_executor(threads, scheduler)) as executor:
        for dataset in with_upstream(selection.folders):
            own = switches if selection.includes(dataset) else NO_SWITCHES
            results.append(Build(dataset, executor, listener, own).run())
    return results


class Build:
    """Brings one dataset's shards up to date. It holds the dataset's lock from `prepare` until `close`."""

    def __init__(
        self, dataset: Dataset, executor: Executor, listener: Listener, switches: Switches = NO_SWITCHES
    ) -> None:
        self.dataset, self._executor, self._listener, self._switches = dataset, executor, listener, switches
        self.initial_index_hash = ""  # of a dataset with a remote, where a push may then replace that index
        self._output, self._store = dataset.output(), Store(dataset.paths.store, writable=True)
        self._scan: Scan | None = None
        self._staging: Staging | None = None
        self._early_files: list[ShardFile] = []
        self._written_early: list[str] = []  # the names of the shards that were staged during the scan
        self._progress = Progress()
        self._starting = threading.Lock()

    def run(self) -> BuildResult:
        """Runs the whole build."""
        with closing(self):
            self.prepare()
            return self.publish()

    def prepare(self) -> None:
        """Scans the sources, plans the new index and finds the stale shards."""
        dataset = self.dataset
        self._started = time.monotonic()
        output = self._output
        with explained(output.paths.output):
            if self.dataset.config.remote.url and (path := output.paths.records / INDEX).is_file():
                self.initial_index_hash = digest_file(path)
            output.lock(self._listener)
            output.open(ignore_damage=self._switches.fresh)
            dataset.file_system.keep_copies(self._store)
            self._old: IndexFiles = NoIndex(output.paths.records) if self._switches.fresh else output.files
            self._check_workers()
            if not self._old.index:  # so that a missing package shows before the scan
                CONTAINERS[dataset.config.shards.format].libraries()
            self.plan = self._make_plan()
            upgrade.remove_earlier_caches(output.paths)
            for warning in self.plan.warnings:
                self._listener.warn(f"{dataset.name}: {warning}")
            index = self.plan.index
            if self._switches.fresh and output.files.index:
                frozen = self.dataset.config.splits.frozen
                self.plan.notes.append(describe_fresh_start(output.files.index, output.files, self.plan, frozen))
            self._inventory = output.inventory(splits=index.splits)
            output.refuse_foreign_files(index, self._inventory)
            self.stale = stale_shards(self.plan, self._old.index, self._inventory)
            output.remove_unfinished(self._inventory)
            self._store.flush()

    def _check_workers(self) -> None:
        dataset = self.dataset
        dataset.index_files = self._old  # which may decide the layout
        with dataset.naming_settings_file():
            uses_zlib = dataset.uses_zlib
        sources = [locate(dataset.folder, source.path) for source in dataset.sources]
        self._executor.check_workers(sources, dataset.paths.output_state, uses_zlib)

    def _make_plan(self) -> Plan:
        self._scan, plan = scan_and_plan(
            self.dataset,
            self._old,
            self._store,
            self._executor,
            self._listener,
            self._switches,
            self._write_while_checking,
            self._to_encode,
        )
        self._keep_early_shards([] if plan.blockers else [shard for _, shard in plan.index.shards()])
        if plan.blockers:
            raise TfbuildError("\n".join(plan.blockers))
        return plan

    def _to_encode(self, plan: Plan) -> Iterator[Member]:
        if not plan.blockers:
            inventory = self._output.inventory(splits=plan.index.splits)
            if shards := [each.planned for each in stale_shards(plan, self._old.index, inventory).values()]:
                yield from self._new_staging(plan.index, inventory).to_encode(shards)

    def _write_while_checking(self, scan: Scan) -> None:
        """Stages the shards that a first build of photos will most likely have."""
        dataset = self.dataset
        # Shards that are already here may well be the right ones.
        if not scan.is_first or self._output.files.index or disk.names_in(dataset.paths.staging):
            return
        # A plan that is made before the photos are seen knows only their names and sizes.
        needs_more = (
            scan.summary.extras.sha256 or dataset.config.step or dataset.config.sample or self._switches.regroup
        )
        if needs_more or not (self._executor.runs_calls and is_local(dataset.file_system)):
            return
        from tfbuild.write.first_pass import FirstPass, provisional_inputs

        if inputs := provisional_inputs(scan):
            plan, title = make_plan(scan, inputs), f"{dataset.name}: checking and writing"
            with closing(self._listener.progress(title, plan.index.records, "images")) as progress:
                self._early_files = FirstPass(scan, plan, self._executor).run(progress.advance)

    def _keep_early_shards(self, planned: list[Shard]) -> None:
        """Removes at once those that the real plan has no use for, so that the disk need not hold the data twice."""
        by_recipe = defaultdict(list)
        for shard in planned if self._early_files else ():
            by_recipe[shard.recipe].append(shard.name)
        for file in self._early_files:
            if names := by_recipe[file.recipe]:
                self._written_early.append(names.pop())
                self._output.ledger.remember(file.path, file.xxh3)
            else:
                disk.remove(file.path)

    def _find_inputs(self, members: list[Member]) -> list[Found]:
        """Returns what is needed to encode records that have not changed, and cannot be copied from an old shard."""
        assert self._scan
        ids = [member.id for member in members]
        try:
            inputs = self._scan.inputs.get(ids)
        except Damaged:
            forget_sources(self._store)
            self._scan, _ = scan_and_plan(
                self.dataset, self._old, self._store, self._executor, Listener(), self._switches
            )
            inputs = self._scan.inputs.get(ids)
        for member, found in zip(members, inputs, strict=True):
            if found is None or (found.member.hash, found.member.annotation) != (member.hash, member.annotation):
                raise TfbuildError(f"{printable(member.key)} changed during the build. Run it again.")
        return list(filter(None, inputs))

    def write(self, name: str) -> None:
        """Waits until this shard is in the staging folder. The first call starts writing all the stale shards."""
        if name in self.stale:
            with self._starting:
                self._staging = self._staging or self._start_staging()
            with collecting_seldom():
                self._staging.wait(name)

    def _start_staging(self) -> "Staging":
        index, shards = self.plan.index, {name: planned for name, (planned, _) in self.stale.items()}
        records = sum(index.shard(planned.slot).records for planned in shards.values())
        self._progress = self._listener.progress(f"{self.dataset.name}: writing", records, "records")
        staging = self._new_staging(index, self._inventory)
        staging.start(shards, self._progress.advance)
        return staging

    def _new_staging(self, index: Index, inventory: ShardInventory) -> "Staging":
        from tfbuild.write.staging import Staging

        return Staging(
            self._old,
            index,
            inventory,
            paths=self.dataset.paths,
            executor=self._executor,
            find_inputs=self._find_inputs,
            system=self.dataset.file_system,
        )

    def publish(self) -> BuildResult:
        """Writes the stale shards that are left, makes the new shards and index current, and says what changed."""
        for name in self.stale:
            self.write(name)
        self._progress.close()
        dataset, output, plan, listener = self.dataset, self._output, self.plan, self._listener
        with explained(output.paths.output):
            skipped_before = {(each.source, each.key, each.code) for each in self._old.skipped()} if plan.bad else ()
            plan.index = self._with_written_shards(plan.index)
            changed = self._switches.fresh or changes_index(plan, output.files.index)
            output.publish(plan.index, self._inventory, changed_index_files(plan, self._old) if changed else None)
            dataset.file_system.release_all()
            if self._scan:
                self._scan.note_published(output.files.data or b"")
                note_checks(self._scan)
            index = output.files.require()
            skipped = output.files.skipped()
            if skipped and self._scan:
                new = [each for each in plan.bad if (each.source, each.key, each.code) not in skipped_before]
                listener.warn(describe_skipped(skipped, new, index, dataset.paths))
            for note in plan.notes:
                listener.say(f"{dataset.name}: {printable(note)}")
            if not dataset.paths.is_drop_in:
                advise(dataset, index, listener)
        self.close()
        result = BuildResult(
            name=dataset.name,
            layout=index.spec.layout,
            fingerprint=index.fingerprint,
            records=index.records,
            shards=len(plan.shards),
            added=len(plan.added),
            changed=len(plan.changed),
            removed=len(plan.removed),
            skipped=[index.describe(each.source, each.key) for each in skipped],
            written=sorted({*self.stale, *self._written_early}),
            seconds=round(time.monotonic() - self._started, 3),
            changes=plan.summary,
        )
        listener.say(describe_build(result))
        return result

    def _with_written_shards(self, index: Index) -> Index:
        """Returns the planned index with the hashes and sizes of the new shards, and the encoders' versions."""
        written = self._staging.written if self._staging else {}
        files = self._inventory.match(shard for _, shard in index.shards() if not shard.xxh3) | written
        differing = [s.name for _, s in index.shards() if s.name in files and s.xxh3 not in ("", files[s.name].xxh3)]

        def completed(shard: Shard) -> Shard:
            file = files.get(shard.name)
            return replace(shard, xxh3=file.xxh3, bytes=os.path.getsize(file.path)) if file else shard

        splits = {
            name: replace(split, shards=list(map(completed, split.shards))) for name, split in index.splits.items()
        }
        used = self._codec_versions() | container_of(index).libraries() if files else {}
        if differing:
            versions = [f"{n} {index.codecs[n]} then, {v} now" for n, v in used.items() if index.codecs.get(n, v) != v]
            self._listener.warn(
                f"{index.name}: {some(differing)} came out with other bytes than the index records, because an encoder "
                f"differs ({'; '.join(versions) or 'in another build of it'}). The index now has the new bytes"
            )
        codecs = index.codecs | used if differing else used | index.codecs
        if self._old.index and self._old.index.settings.container != index.settings.container:
            codecs = {name: version for name, version in codecs.items() if name in ("Pillow", "zlib", *used)}
        return replace(index, splits=splits, codecs=dict(sorted(codecs.items())))

    def _codec_versions(self) -> dict[str, str]:
        versions = {"zlib": zlib.ZLIB_RUNTIME_VERSION} if self.dataset.uses_zlib else {}
        if self._scan and self._scan.inputs.converts:
            from tfbuild.kinds.conversion import VERSION

            versions["Pillow"] = VERSION
        return versions

    def close(self) -> None:
        self._progress.close()
        if self._staging:
            self._staging.close()
        self.dataset.file_system.close()
        self._store.close()
        self._output.unlock()


def changed_index_files(plan: Plan, old: IndexFiles) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Yields each file's name and pieces, with `index.json` last because it holds the hashes of the others.

    A member list can be large, so it is encoded as its pieces are taken. Take them all before the next file.
    """
    index = plan.index
    for planned in plan.shards:
        if planned.members is not None:
            hasher = xxhash.xxh3_128()
            yield list_name(planned.slot), _hashed(chain([encode_header(Member)], planned.members.encoded()), hasher)
            shards = index.splits[planned.slot.split].shards
            shards[planned.slot.position] = replace(shards[planned.slot.position], members=hasher.hexdigest())
        elif planned.old_slot and planned.old_slot != planned.slot:
            yield list_name(planned.slot), [old.raw_list(list_name(planned.old_slot))]
    if plan.removed_list:
        index = replace(index, removed=digest(data := encode_list(plan.removed_list, Removed)))
        yield REMOVED, [data]
    if plan.skipped_list:
        index = replace(index, skipped=digest(data := encode_list(plan.skipped_list, Skipped)))
        yield SKIPPED, [data]
    if plan.decision_list:
        index = replace(index, decisions=digest(data := encode_list(plan.decision_list, Decision)))
        yield DECISIONS, [data]
    yield INDEX, [encode_index(index)]


def _hashed(pieces: Iterable[bytes], hasher: xxhash.xxh3_128) -> Iterator[bytes]:
    for piece in pieces:
        hasher.update(piece)
        yield piece


def describe_build(result: BuildResult) -> str:
    noun = LAYOUTS[result.layout].noun
    counts = result.changes
    changes = [f"+{counted(counts['added'], noun)}"] if "added" in counts else []
    changes += [f"{counts[kind]:,} {kind}" for kind in ("changed", "relabelled", "moved", "removed") if kind in counts]
    if not changes and not result.written:
        return f"{result.name}: up to date; {counted(result.records, 'record')} in {counted(result.shards, 'shard')}"
    if result.skipped:
        changes.append(f"{len(result.skipped):,} skipped")
    wrote = f"wrote {len(result.written):,} of {counted(result.shards, 'shard')} in {result.seconds:.1f} s"
    return f"{result.name}: {', '.join(changes)}; {wrote}" if changes else f"{result.name}: {wrote}"


def describe_skipped(skipped: list[Skipped], bad: list[BadInput], index: Index, paths: DatasetPaths) -> str:
    """Lists every bad input that this build found, and the first few that earlier builds found."""
    new = {each.id for each in bad}
    old = [
        BadInput(e.source, e.key, location=printable(index.describe(e.source, e.key)), sentence=e.reason, code=e.code)
        for e in skipped
        if (e.source, e.key) not in new
    ]
    listed = bad + (old if paths.is_drop_in else old[:_MOST_OLD_SKIPS])
    rest = f"\n  and more, in {shown(paths.records / SKIPPED)}" if len(listed) < len(skipped) else ""
    return f"{index.name}: skipped {counted(len(skipped), 'bad input')}:\n{list_bad(listed)}{rest}"


def advise(dataset: Dataset, index: Index, listener: Listener) -> None:
    """Tells the user if the shards have become uneven, or if git ignores the index."""
    for advice in reshard_advice(index):
        listener.say(f"{dataset.name}: {advice}")
    first_list = list_name(Slot(next(iter(index.splits)), 0))
    if rule := rule_that_ignores(dataset.paths.records, INDEX, first_list):
        listener.warn(
            f"{dataset.name}: git ignores the index, because of {printable(rule)}. It holds the splits and the "
            "label ids, so commit it: remove that rule. The folder's own .gitignore keeps the shards out"
        )


def reshard_advice(index: Index) -> list[str]:
    return [f"{printable(words)}. `doit reshard:{index.name}` evens that out" for words in imbalance(index)]
