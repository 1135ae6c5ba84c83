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

from tfbuild.errors import TfbuildError
from tfbuild.executors.threads import Executor
from tfbuild.fs import disk
from tfbuild.hashing import digest_file
from tfbuild.index.files import IndexFiles
from tfbuild.model.index import Index, Member
from tfbuild.plan.shards import record_hasher
from tfbuild.publish.inventory import ShardInventory
from tfbuild.records import framing
from tfbuild.records.compression import decompressed_blocks, detect_compression
from tfbuild.records.reading import detect_compression_despite_damage
from tfbuild.scan.members import unpack_material
from tfbuild.text import shown
from tfbuild.write.shard_writer import ChangedRecord, Copy, Encode

Materials = Callable[[Member], tuple[str, bytes]]


class OpenJob(Struct, frozen=True):
    path: str
    scratch: str
    walk: bool  # whether the records' offsets are wanted
    expected_hash: str = ""


class Opened(Struct):
    path: str
    inode: int
    offsets: "array[int]"


def open_for_copying(job: OpenJob) -> Opened:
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
    return Opened(path, inode, framing.record_offsets(path) if job.walk else array("q"))


class Origins:
    def __init__(
        self,
        files: IndexFiles,
        index: Index,
        inventory: ShardInventory,
        scratch: Path,
        executor: Executor,
        materials: Materials,
    ) -> None:
        """`files` is the old index, `index` the planned one."""
        self._scratch, self._executor, self._materials = str(scratch), executor, materials
        self._record_hash = record_hasher(index.labels)
        self._lock = threading.Lock()
        self._opening: dict[OpenJob, threading.Lock] = defaultdict(threading.Lock)
        self._opened: dict[OpenJob, Opened] = {}
        self._files: list[OpenJob] = []
        self._old_records: dict[int, int] = {}  # by record hash: a file's number, and the position in it
        old = files.index
        if old is None or old.spec_hash != index.spec_hash:
            return
        old_hash, at_hand, kept = (
            record_hasher(old.labels),
            inventory.by_hash(),
            {shard.xxh3 for _, shard in index.shards()},
        )
        for slot, shard in old.shards():
            if shard.xxh3 in at_hand and shard.xxh3 not in kept:
                for place, member in enumerate(files.members(slot), start=len(self._files) << 32):
                    self._old_records[int(old_hash(member), 16)] = place
                self._files.append(OpenJob(str(at_hand[shard.xxh3].path), self._scratch, walk=True))

    def item(self, member: Member, from_source: bool) -> Encode | Copy:
        place = self._old_records.get(int(self._record_hash(member), 16)) if self._old_records else None
        if place is not None and not from_source:
            return self._copy(member, self._files[place >> 32], place & 0xFFFFFFFF)
        with self._lock:
            root, packed = self._materials(member)
        material = unpack_material(packed)
        if (stored := material.stored) is None:
            return Encode(member, root, packed)
        job = OpenJob(stored.path, self._scratch, bool(stored.shard_hash), stored.shard_hash)
        if stored.shard_hash:
            copy = self._copy(member, job, stored.place)
            copy.patch = material.values
            return copy
        opened = self._open(job)
        return Copy(member, opened.path, opened.inode, stored.place, stored.size + framing.OVERHEAD, stored.hash)

    def _copy(self, member: Member, job: OpenJob, position: int) -> Copy:
        opened = self._open(job)
        if position + 1 >= len(opened.offsets):
            raise ChangedRecord(f"{shown(job.path)} has fewer records than its index lists. Delete it and rebuild.")
        start, end = opened.offsets[position : position + 2]
        return Copy(member, opened.path, opened.inode, start, end - start)

    def _open(self, job: OpenJob) -> Opened:
        if job not in self._opened:
            with self._lock:
                opening = self._opening[job]
            with opening:
                if job not in self._opened:
                    try:
                        self._opened[job] = self._executor.run(open_for_copying, job)
                    except framing.DamagedRecord as error:
                        raise ChangedRecord(f"{error}. Delete it and rebuild.") from None
        return self._opened[job]
