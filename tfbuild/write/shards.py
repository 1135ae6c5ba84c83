"""The job of writing one shard into the staging folder. Each member is encoded from its source, or copied."""

import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from io import FileIO
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers import CONTAINERS
from tfbuild.containers.base import SMALL_PIECE, Container, FileBytes, Pieces, Reader
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors.base import Advance, Batch, Executor, Job
from tfbuild.fs import disk
from tfbuild.fs.file_system import FileSystem, is_local, join_path, read_unchanged
from tfbuild.hashing import digest, digest_file
from tfbuild.kinds.base import Patch
from tfbuild.kinds.encoder import Encoding, ExampleContent, RecordEncoder, unpack_encoded
from tfbuild.model.index import Member
from tfbuild.model.problems import BadExample
from tfbuild.publish.inventory import ShardFile, staged_path
from tfbuild.text import printable, shown

_FEW_BATCHES = 4
_pack = msgspec.msgpack.Encoder().encode


class Encode(Struct, tag=0, array_like=True, gc=False):
    """A record to make from its source."""

    member: Member
    root: str
    content: bytes  # packed


class Copy(Struct, tag=1, array_like=True, gc=False):
    """A record to copy from a file. If it is copied verbatim, it may be several that follow each other."""

    member: Member
    container: str  # of the file, and plain
    path: str  # a file without compression
    inode: int
    start: int  # these two are marks
    end: int
    payload_hash: str = ""  # if no index has a hash of the file
    patch: Patch | None = None  # for another dataset's record, whose ids become ours

    def is_verbatim(self, target: Container) -> bool:
        """Whether it goes into a shard without being decoded."""
        return self.patch is None and self.container == (target.plain or target).name


class Written(Struct):
    path: str
    xxh3: str


class ShardJob(Job[Written], kw_only=True):
    system: FileSystem  # of the sources; staged shards and copied records are always local
    staging: str
    recipe: str
    encoding: Encoding
    compression: str
    batches: list[Batch]  # of its members
    items: Iterable[list[Encode | Copy]]  # for each batch. They may be made as they are taken

    def run(self, executor: Executor, advance: Advance) -> Written:
        return write_shard(self, executor, advance)

    def steps(self) -> int:
        return self.batches[-1].items.stop if self.batches else 0

    def as_plain_data(self) -> "ShardJob":
        items = list(self.items)
        return replace(self, system=self.system.for_worker(_paths_of(chain.from_iterable(items))), items=items)

    def sample_paths(self) -> list[str]:
        return [self.staging]

    def missed_path(self, result: Written) -> str | None:
        # Listing the folder gets past NFS's memory that the file was not there.
        arrived = os.path.exists(result.path) or os.path.basename(result.path) in os.listdir(self.staging)
        return None if arrived else self.staging


class ChangedRecord(TfbuildError):
    """A record to be copied is not what the scan or the index found there."""


def write_shard(job: ShardJob, executor: Executor, advance: Advance) -> Written:
    settings = _pack(job.encoding)
    encoder, read = _encoder(settings), list[str]()

    def jobs() -> Iterator[_BatchJob]:
        for (run, light), items in zip(job.batches, job.items, strict=True):
            if not is_local(job.system):
                read.extend(paths := _paths_of(items))
                job.system.prefetch(paths)
            yield _BatchJob(
                system=job.system, settings=settings, items=items, records=run.stop - run.start, light=light
            )

    results = executor.map(jobs())

    def records() -> Generator[Pieces, None, None]:
        with closing(results):
            for (run, _), pieces in zip(job.batches, results, strict=True):
                yield pieces
                advance(run.stop - run.start)

    file = write_staged(records(), Path(job.staging), encoder, compression=job.compression, recipe=lambda: job.recipe)
    job.system.release(read)
    return Written(str(file.path), file.xxh3)


def _paths_of(items: Iterable[Encode | Copy]) -> list[str]:
    encoded = (item for item in items if isinstance(item, Encode))
    return [join_path(item.root, path) for item in encoded for path in unpack_encoded(item.content).paths()]


def write_staged(
    records: Generator[Pieces, None, None],
    staging: Path,
    encoder: RecordEncoder,
    *,
    compression: str,
    recipe: Callable[[], str],
) -> ShardFile:
    """Writes batches of records to a synced file. `recipe` is asked for after the last one."""
    unfinished = staging / f"unfinished-{os.urandom(6).hex()}"
    with disk.new_file(unfinished) as descriptor, closing(records):
        if encoder.container.writes_to_path:
            encoder.container.write(records, f"/dev/fd/{descriptor}")  # the library may not take every path
            xxh3 = digest_file(unfinished)
        else:
            xxh3 = _write_hashed(descriptor, encoder.file(records), compression)
    made_from = recipe()
    with explained(staging):
        disk.rename(unfinished, finished := staged_path(staging, made_from, xxh3))
    return ShardFile(finished, xxh3, made_from)


def _write_hashed(descriptor: int, batches: Iterable[Pieces], compression: str) -> str:
    compressor, hasher = zlib.compressobj(wbits=31) if compression == "gzip" else None, xxhash.xxh3_128()

    def emit(pieces: Pieces) -> None:
        for piece in pieces:
            hasher.update(piece)
        disk.write(descriptor, pieces)

    for number, pieces in enumerate(batches):
        emit([compressor.compress(piece) for piece in pieces] if compressor else pieces)
        if number >= _FEW_BATCHES:
            disk.start_writeback(descriptor)
    if compressor:
        emit([compressor.flush()])
    return hasher.hexdigest()


class _BatchJob(Job[Pieces], kw_only=True):
    """Makes the records of one batch. It only reads, so the shard's own thread does all the writing."""

    system: FileSystem
    settings: bytes  # the packed `Encoding`
    items: list[Encode | Copy]
    records: int = 0  # that they make

    def run(self, executor: Executor, advance: Advance) -> Pieces:
        system, encoder = self.system, _encoder(self.settings)
        pieces: Pieces = []
        with closing(_Copier()) as copier:
            for item in self.items:
                pieces += (
                    encode_record(system, item, encoder) if isinstance(item, Encode) else copier.copy(item, encoder)
                )
        return small_ones_joined(pieces)

    def portable_images(self) -> int:
        """Sending back long stretches of copied records would cost as much as copying them."""
        return len(self.items) if is_local(self.system) and 2 * len(self.items) > self.records else 0

    def __reduce__(self) -> tuple[Any, ...]:
        """MessagePack takes a tenth of pickle's time for the items, and sending them is serial work."""
        return _unpickle_batch, (self.system, self.settings, _pack(self.items))


def _unpickle_batch(system: FileSystem, settings: bytes, items: bytes) -> _BatchJob:
    return _BatchJob(system=system, settings=settings, items=msgspec.msgpack.decode(items, type=list[Encode | Copy]))


@lru_cache(maxsize=1)  # all the batches of a build use the same
def _encoder(settings: bytes) -> RecordEncoder:
    return RecordEncoder(msgspec.msgpack.decode(settings, type=Encoding))


def encode_record(system: FileSystem, item: Encode, encoder: RecordEncoder) -> Pieces:
    content, member = unpack_encoded(item.content), item.member
    path, is_on_disk = content.path and join_path(item.root, content.path), content.path and content.encoded is None
    if content.ready:
        _add_ready_values(content, member)
        is_on_disk = is_on_disk and not content.is_replaced
    try:
        data = read_unchanged(system, path, member.hash, size=member.size) if is_on_disk else content.encoded or b""
        if not content.attached:
            return encoder.encode(member, data, content)
        others = {
            role: read_unchanged(system, join_path(item.root, each.path), each.hash)
            if each.path
            else each.encoded or b""
            for role, each in content.attached.items()
        }
        return encoder.encode(member, data, content, others)
    except BadExample as error:
        name = shown(path) if content.path else printable(member.key)
        raise TfbuildError(f"{name}: {error}.") from None


def _add_ready_values(content: ExampleContent, member: Member) -> None:
    for ready in content.ready or ():
        data = disk.read_if_there(Path(os.fsdecode(ready.path)))
        if data is None or digest(data) != ready.hash:
            raise TfbuildError(
                f"{printable(member.key)}: the shard or the file that held some of its values is damaged. "
                "Run `tfbuild verify`, and then build again."
            )
        content.values = (content.values or {}) | msgspec.msgpack.decode(data)


class _Copier:
    """Keeps one file open: records come from thousands, and a process may be allowed few."""

    def __init__(self) -> None:
        self._path, self._inode = "", 0

    def copy(self, item: Copy, encoder: RecordEncoder) -> Pieces:
        with explained(item.path):
            reader = self._reader_for(item)
            if self._inode != item.inode:
                pieces = None
            elif item.is_verbatim(encoder.container):
                pieces = reader.copy(item.start, item.end, item.payload_hash)
            else:
                payloads = reader.read(item.start, item.end)
                pieces = _recoded(item, payloads[0], encoder) if payloads else None
        if pieces is None:
            raise ChangedRecord(
                f"{shown(item.path)}: a record at or after offset {item.start} is damaged, or changed during the "
                "build. Run it again; if that fails too, restore the file or delete it and rebuild."
            )
        return pieces

    def _reader_for(self, item: Copy) -> Reader:
        if item.path != self._path:
            self.close()
            self._file = FileIO(item.path)
            self._path, self._inode = item.path, os.fstat(self._file.fileno()).st_ino
            self._reader = CONTAINERS[item.container].open(FileBytes.of(self._file, item.path))
        return self._reader

    def close(self) -> None:
        if self._path:
            self._file.close()
            self._path = ""


def _recoded(item: Copy, payload: memoryview, encoder: RecordEncoder) -> Pieces:
    features, container = CONTAINERS[item.container].decode(payload), encoder.container
    assert features is not None, "the record comes from a shard whose hash was checked"
    try:
        features = encoder.patched(item.member, features, item.patch) if item.patch else features
    except BadExample as error:
        raise TfbuildError(f"{shown(item.path)}: {printable(item.member.key)}: {error}.") from None
    return container.record(item.member, [container.feature(key, *each) for key, each in features.items()])


def small_ones_joined(pieces: Pieces) -> Pieces:
    """Fewer calls to checksum, hash and write them, and still no copy of a large image."""
    joined: Pieces = []
    start = 0
    for at, piece in enumerate(pieces):
        if len(piece) > SMALL_PIECE:
            joined += b"".join(pieces[start:at]), piece
            start = at + 1
    return [*joined, b"".join(pieces[start:])]
