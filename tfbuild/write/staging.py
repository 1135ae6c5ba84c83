"""Writes a plan's stale shards into the staging folder, a few at a time.

Each record comes from an old shard if one still has it, and otherwise from its source.
"""

import contextlib
import os
import threading
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers import CONTAINERS, container_of
from tfbuild.containers.base import Container, DamagedRecord, Pieces
from tfbuild.containers.compression import Compression, decompressed_blocks
from tfbuild.containers.tfrecord import TFRECORD, marks_of
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors.base import Advance, Executor, Job, Stopped, batches
from tfbuild.fs import disk
from tfbuild.fs.file_system import FileSystem, is_local
from tfbuild.hashing import digest_file
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.encoder import Encoding, unpack_copied
from tfbuild.model.batches import BATCH
from tfbuild.model.examples import ShardRecord
from tfbuild.model.index import Index, Member, Slot
from tfbuild.model.plan import Found, Origin, PlannedMembers, PlannedShard
from tfbuild.model.settings import DatasetPaths
from tfbuild.plan.assignment import MemberStore, MemberView
from tfbuild.plan.shards import is_renumbered, record_hasher
from tfbuild.publish.inventory import ShardFile, ShardInventory
from tfbuild.text import shown
from tfbuild.write.shards import ChangedRecord, Copy, Encode, ShardJob, Written

FindInputs = Callable[[list[Member]], list[Found]]


class _Opened(Struct):
    container: str  # a plain one
    path: str  # a file without compression
    inode: int
    marks: "array[int]"


class _OpenJob(Job[_Opened], kw_only=True):
    """Prepares a record file for copying from it."""

    container: str
    path: str
    scratch: str
    find_marks: bool
    expected_hash: str = ""

    def run(self, executor: Executor, advance: Advance) -> _Opened:
        return _open_for_copying(self)


def _open_for_copying(job: _OpenJob) -> _Opened:
    """Records are copied in any order, so a compressed or packed file is first unpacked onto the disk."""
    path, inode = job.path, os.stat(job.path).st_ino if os.path.exists(job.path) else 0
    if job.expected_hash and not (inode and digest_file(path) == job.expected_hash):
        raise TfbuildError(f"{shown(path)} is missing, or differs from its index. Build or pull its dataset first.")
    container = CONTAINERS[job.container]
    if (compression := container.compression_of(path)) != "none" or container.plain:
        disk.make_folder(Path(job.scratch))
        path = os.path.join(job.scratch, os.urandom(8).hex())
        # What a damaged stream lacks was either passed over by the scan, or fails when it is copied.
        with disk.new_file(Path(path), durable=False) as descriptor, contextlib.suppress(zlib.error):
            for pieces in _unpacked(container, job.path, compression):
                disk.write(descriptor, pieces)
        container, inode = container.plain or container, os.stat(path).st_ino
    return _Opened(container.name, path, inode, container.marks_in(path) if job.find_marks else array("q"))


def _unpacked(container: Container, path: str, compression: Compression) -> Iterator[Pieces]:
    if not container.plain:
        return ([block] for block in decompressed_blocks(path, compression))
    return (
        [b"".join(piece for each in run for piece in container.framed(each))] for run in container.payloads_in(path)
    )


class _Origins:
    """Copying a record is far cheaper than encoding it, and needs no image."""

    def __init__(
        self,
        files: IndexFiles,
        index: Index,
        inventory: ShardInventory,
        scratch: Path,
        executor: Executor,
        find_inputs: FindInputs,
        system: FileSystem,
    ) -> None:
        """`files` is the old index, `index` the planned one."""
        self._scratch, self._executor, self._find_inputs = str(scratch), executor, find_inputs
        self._system, self._container, self._lock = system, container_of(index), threading.Lock()
        self._opening: dict[tuple[str, bool], threading.Lock] = defaultdict(threading.Lock)
        self._opened: dict[tuple[str, bool], _Opened] = {}
        self._old_shards: dict[Slot | None, _OpenJob] = {}  # those that are on disk
        old = files.index
        if old is None or old.spec_hash != index.spec_hash:
            return
        self._old_hashes, self._new_hashes = record_hasher(old), record_hasher(index)
        self._same_ids = not is_renumbered(old, index)
        on_disk, container = inventory.by_hash(), container_of(old).name
        for slot, shard in old.shards():
            if file := on_disk.get(shard.xxh3):
                self._old_shards[slot] = _OpenJob(
                    container=container, path=str(file.path), scratch=self._scratch, find_marks=True
                )

    def items(self, members: PlannedMembers, run: slice, from_source: bool) -> list[Encode | Copy]:
        if from_source or not self._old_shards:
            return _adjacent_copies_joined(self._from_sources(members.origins(run)), self._container)
        if copy := self._copy_of_all(members, run):
            return [copy]
        origins = members.origins(run)
        copies = list(map(self._from_old_shard, origins))
        others = iter(self._from_sources([each for each, copy in zip(origins, copies, strict=True) if not copy]))
        return _adjacent_copies_joined([copy or next(others) for copy in copies], self._container)

    def _copy_of_all(self, members: PlannedMembers, run: slice) -> Copy | None:
        """After a small change, nearly every batch is one stretch of an old shard, whose members need not be read."""
        if not (self._same_ids and (place := members.old_place(run)) and place[0] in self._old_shards):
            return None
        (first,) = members.origins(slice(run.start, run.start + 1))
        copy = self._copy(first.member, self._old_shards[place[0]], place[1].start, len(place[1]))
        return copy if copy.is_verbatim(self._container) else None

    def can_copy(self, origin: Origin) -> bool:
        return bool(origin.was and origin.slot in self._old_shards and self._same_record(origin.was, origin.member))

    def _from_old_shard(self, origin: Origin) -> Copy | None:
        return (
            self._copy(origin.member, self._old_shards[origin.slot], origin.position) if self.can_copy(origin) else None
        )

    def _from_sources(self, origins: list[Origin]) -> list[Encode | Copy]:
        if lacking := [each for each in origins if not each.found]:
            with self._lock:
                for origin, found in zip(lacking, self._find_inputs([each.member for each in lacking]), strict=True):
                    origin.found = found
        return [self._from_source(each.member, each.found) for each in origins]

    def _from_source(self, member: Member, found: Found | None) -> Encode | Copy:
        assert found
        packed = found.read_content()
        if (content := unpack_copied(packed)) is None:
            return Encode(member, found.root, packed)
        if isinstance(record := content.record, ShardRecord):
            job = _OpenJob(
                container=record.container,
                path=record.path,
                scratch=self._scratch,
                find_marks=True,
                expected_hash=record.shard_hash,
            )
            return replace(self._copy(member, job, record.position), patch=content.patch)
        path = str(self._system.local_file(Path(record.path))) if not is_local(self._system) else record.path
        opened = self._open(_OpenJob(container=TFRECORD.name, path=path, scratch=self._scratch, find_marks=False))
        return Copy(member, TFRECORD.name, opened.path, opened.inode, *marks_of(record), payload_hash=record.hash)

    def _same_record(self, was: Member, member: Member) -> bool:
        return (was is member and self._same_ids) or self._old_hashes([was]) == self._new_hashes([member])

    def _copy(self, member: Member, job: _OpenJob, position: int, count: int = 1) -> Copy:
        opened = self._open(job)
        if position + count >= len(opened.marks):
            raise ChangedRecord(f"{shown(job.path)} has fewer records than its index lists. Delete it and rebuild.")
        start, end = opened.marks[position], opened.marks[position + count]
        return Copy(member, opened.container, opened.path, opened.inode, start, end)

    def _open(self, job: _OpenJob) -> _Opened:
        """Each file is opened once, however many shards copy from it."""
        if (key := (job.path, job.find_marks)) not in self._opened:
            with self._lock:
                opening = self._opening[key]
            with opening:
                if key not in self._opened:
                    try:
                        self._opened[key] = self._executor.run(job)
                    except DamagedRecord as error:
                        raise ChangedRecord(f"{error}. Delete it and rebuild.") from None
        return self._opened[key]


def _adjacent_copies_joined(items: list[Encode | Copy], container: Container) -> list[Encode | Copy]:
    """Turns records that follow each other in a file into one `Copy`."""
    joined: list[Encode | Copy] = []
    run: Copy | None = None
    for item in items:
        if isinstance(item, Encode) or item.payload_hash or not item.is_verbatim(container):
            joined.append(item)
            run = None
        elif run and item.start == run.end and item.path == run.path and item.inode == run.inode:
            run.end = item.end
        else:
            joined.append(run := replace(item))
    return joined


class Staging:
    def __init__(
        self,
        old: IndexFiles,
        index: Index,
        inventory: ShardInventory,
        *,
        paths: DatasetPaths,
        executor: Executor,
        find_inputs: FindInputs,
        system: FileSystem,
    ) -> None:
        """`index` is the planned one. Each finished shard is added to the `inventory`."""
        self._old, self._index, self._inventory = old, index, inventory
        self._folder, self._executor = paths.staging, executor
        with explained(self._folder):
            disk.make_folder(self._folder)
            self._origins = _Origins(old, index, inventory, paths.scratch, executor, find_inputs, system)
        self._system = system
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self.written: dict[str, ShardFile] = {}

    def to_encode(self, shards: Iterable[PlannedShard]) -> Iterator[Member]:
        """Yields the members of these shards whose records no old shard has."""
        for planned in shards:
            members = self._old_members(planned) if planned.members is None else planned.members
            for start in range(0, len(members), BATCH):
                origins = members.origins(slice(start, min(start + BATCH, len(members))))
                yield from (each.member for each in origins if not self._origins.can_copy(each))

    def start(self, shards: dict[str, PlannedShard], advance: Callable[[int], None]) -> None:
        self._pool = ThreadPoolExecutor(self._executor.shards_at_once, "tfbuild-shard")
        self._futures = {name: self._pool.submit(self._stage, name, each, advance) for name, each in shards.items()}

    def wait(self, name: str) -> None:
        """Raises what stopped this shard, or any other."""
        try:
            self._futures[name].result()
        except Exception:
            self._pool.shutdown(cancel_futures=True)  # shards that are under way are finished, and kept
            raise self._failure or Stopped() from None

    def close(self) -> None:
        """Waits for nothing, so that Ctrl-C is quick."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _stage(self, name: str, planned: PlannedShard, advance: Callable[[int], None]) -> None:
        if self._failure:
            raise Stopped
        try:
            with explained(self._folder):
                try:
                    written = self._write(planned, advance, from_source=False)
                except ChangedRecord:
                    written = self._write(planned, advance, from_source=True)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        with self._lock:
            self.written[name] = ShardFile(Path(written.path), written.xxh3, self._index.shard(planned.slot).recipe)
            self._inventory.add(self.written[name])

    def _write(self, planned: PlannedShard, advance: Callable[[int], None], from_source: bool) -> Written:
        index = self._index
        members = self._old_members(planned) if planned.members is None else planned.members
        recipe, runs = index.shard(planned.slot).recipe, list(batches(members.sizes()))
        job = ShardJob(
            system=self._system,
            staging=str(self._folder),
            recipe=recipe,
            encoding=Encoding.of(index),
            compression=index.settings.compression,
            batches=runs,
            items=(self._origins.items(members, run, from_source) for run, _ in runs),
        )
        return self._executor.run(job, advance)

    def _old_members(self, planned: PlannedShard) -> PlannedMembers:
        """The members of a shard whose list stays as it is. They are held only while it is written."""
        assert planned.old_slot is not None
        store = MemberStore(self._old.require(), self._old, {}, None)
        return MemberView(store, store.references(planned.old_slot))
