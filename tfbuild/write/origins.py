"""Where each record of a stale shard comes from: an old shard if one still has it, else its source."""

import contextlib
import os
import threading
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.fs import disk
from tfbuild.hashing import digest_file
from tfbuild.index.files import IndexFiles
from tfbuild.model.examples import ShardRecord
from tfbuild.model.index import Index, Member
from tfbuild.model.plan import Found
from tfbuild.plan.shards import record_hasher
from tfbuild.publish.inventory import ShardInventory
from tfbuild.records import framing
from tfbuild.records.compression import decompressed_blocks, detect_compression
from tfbuild.records.content import RecordContent, unpack_content
from tfbuild.records.framing import DamagedRecord
from tfbuild.records.reading import detect_compression_despite_damage
from tfbuild.text import shown
from tfbuild.write.shard_writer import ChangedRecord, Copy, Encode

FindInput = Callable[[Member], Found]


class Opened(Struct):
    path: str  # a file without compression
    inode: int
    offsets: "array[int]"


class OpenJob(Job[Opened], kw_only=True):
    """Prepares a record file for copying from it."""

    path: str
    scratch: str
    find_offsets: bool
    expected_hash: str = ""

    def run(self, executor: Executor, advance: Advance) -> Opened:
        return _open_for_copying(self)


def _open_for_copying(job: OpenJob) -> Opened:
    """A compressed file is unpacked onto the disk, so that memory does not follow its size."""
    path, inode = job.path, os.stat(job.path).st_ino if os.path.exists(job.path) else 0
    if job.expected_hash and not (inode and digest_file(path) == job.expected_hash):
        raise TfbuildError(f"{shown(path)} is missing, or differs from its index. Build or pull its dataset first.")
    if (compression := detect_compression(path) or detect_compression_despite_damage(path)) in ("gzip", "zlib"):
        disk.make_folder(Path(job.scratch))
        path = os.path.join(job.scratch, os.urandom(8).hex())
        # What a damaged stream lacks was either passed over by the scan, or fails when it is copied.
        with disk.new_file(Path(path), durable=False) as descriptor, contextlib.suppress(zlib.error):
            for block in decompressed_blocks(job.path, compression):
                disk.write(descriptor, [block])
        inode = os.stat(path).st_ino
    return Opened(path, inode, framing.record_offsets(path) if job.find_offsets else array("q"))


class Origins:
    """Copying a record is far cheaper than encoding it, and needs no image."""

    def __init__(
        self,
        files: IndexFiles,
        index: Index,
        inventory: ShardInventory,
        scratch: Path,
        executor: Executor,
        find_input: FindInput,
    ) -> None:
        """`files` is the old index, `index` the planned one."""
        self._scratch, self._executor, self._find_input = str(scratch), executor, find_input
        self._record_hash = record_hasher(index.labels)
        self._lock = threading.Lock()
        self._opening: dict[tuple[str, bool], threading.Lock] = defaultdict(threading.Lock)
        self._opened: dict[tuple[str, bool], Opened] = {}
        self._files: list[OpenJob] = []
        self._old_records: dict[int, int] = {}  # by record hash: a file's number, and the position in it
        old = files.index
        if old is None or old.spec_hash != index.spec_hash:
            return
        old_hash, on_disk, kept = (
            record_hasher(old.labels),
            inventory.by_hash(),
            {shard.xxh3 for _, shard in index.shards()},
        )
        for slot, shard in old.shards():
            if shard.xxh3 in on_disk and shard.xxh3 not in kept:
                for place, member in enumerate(files.members(slot), start=len(self._files) << 32):
                    self._old_records[int(old_hash(member), 16)] = place
                self._files.append(
                    OpenJob(path=str(on_disk[shard.xxh3].path), scratch=self._scratch, find_offsets=True)
                )

    def item(self, member: Member, from_source: bool) -> Encode | Copy:
        place = self._old_records.get(int(self._record_hash(member), 16)) if self._old_records else None
        if place is not None and not from_source:
            return self._copy(member, self._files[place >> 32], place & 0xFFFFFFFF)
        with self._lock:
            found = self._find_input(member)
        if not isinstance(content := unpack_content(found.content), RecordContent):
            return Encode(member, found.root, found.content)
        if isinstance(record := content.record, ShardRecord):
            job = OpenJob(path=record.path, scratch=self._scratch, find_offsets=True, expected_hash=record.shard_hash)
            return replace(self._copy(member, job, record.position), patch=content.patch)
        opened = self._open(OpenJob(path=record.path, scratch=self._scratch, find_offsets=False))
        length = record.size + framing.OVERHEAD
        return Copy(member, opened.path, opened.inode, offset=record.offset, length=length, payload_hash=record.hash)

    def _copy(self, member: Member, job: OpenJob, position: int) -> Copy:
        opened = self._open(job)
        if position + 1 >= len(opened.offsets):
            raise ChangedRecord(f"{shown(job.path)} has fewer records than its index lists. Delete it and rebuild.")
        start, end = opened.offsets[position : position + 2]
        return Copy(member, opened.path, opened.inode, start, end - start)

    def _open(self, job: OpenJob) -> Opened:
        """Each file is opened once, however many shards copy from it."""
        if (key := (job.path, job.find_offsets)) not in self._opened:
            with self._lock:
                opening = self._opening[key]
            with opening:
                if key not in self._opened:
                    try:
                        self._opened[key] = self._executor.run(job)
                    except DamagedRecord as error:
                        raise ChangedRecord(f"{error}. Delete it and rebuild.") from None
        return self._opened[key]
