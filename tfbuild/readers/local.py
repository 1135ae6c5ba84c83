"""The version that a local folder holds. Its files are pinned, or else watched for changes."""

import contextlib
import os
import time
from array import array
from functools import partial
from pathlib import Path

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.stamps import MISSING, STAMP, file_stamp, without_ctime
from tfbuild.hashing import digest
from tfbuild.index.built import find_built
from tfbuild.index.files import INDEX, IndexFiles, list_hashes, list_name
from tfbuild.model.index import Index, Shard, Slot
from tfbuild.publish.ledger import Ledger
from tfbuild.publish.pins import PINS, Pin, Replaced
from tfbuild.readers.shares import unknown_split
from tfbuild.readers.snapshot import REMEDY, Choose, OpenShard, Snapshot
from tfbuild.records.offsets import decode_offsets, encode_offsets
from tfbuild.remote.storage import CLAIMS
from tfbuild.text import counted, shown, some

SECONDS_FOR_A_PUBLICATION = 10


class PinnedFiles(IndexFiles):
    def __init__(self, folder: Path) -> None:
        self._hashes = {}
        super().__init__(folder)

    def path(self, name: str) -> Path:
        return self.folder / self._hashes.get(name, self.folder.name)


class PinnedSnapshot(Snapshot):
    def __init__(self, pin: Pin, where: Path) -> None:
        super().__init__(PinnedFiles(pin.folder))
        self.pin, self.where = pin, str(where)

    def path(self, shard: Shard) -> Path:
        return self.pin.folder / shard.xxh3

    def open(self, shard: Shard, cache: Path | None) -> OpenShard:
        opened = super().open(shard, cache)
        name = f"{self.pin.folder.parent.parent / shard.name}" if opened.name == str(self.path(shard)) else opened.name
        return OpenShard(name, opened.read, partial(self._shared_offsets, shard, opened))

    def _shared_offsets(self, shard: Shard, opened: OpenShard) -> "array[int]":
        """Finding the offsets takes a read for each record, so one worker does it for all, and for every epoch."""
        path = self.pin.folder / f"{shard.xxh3}-offsets"
        with contextlib.suppress(OSError):
            if offsets := decode_offsets(path.read_bytes(), shard):
                return offsets
        offsets = opened.find_offsets()
        with contextlib.suppress(OSError):
            (unfinished := path.with_name(f"unfinished-{os.urandom(6).hex()}")).write_bytes(encode_offsets(offsets))
            unfinished.replace(path)
        return offsets


class WatchedSnapshot(Snapshot):
    """For a folder in which nothing can be pinned, such as a read-only mount."""

    def __init__(self, files: IndexFiles, output: Path, stamps: dict[Path, bytes], *, where: Path, why: str) -> None:
        super().__init__(files)
        self._output, self._stamps, self.where, self._why = output, stamps, str(where), why

    def path(self, shard: Shard) -> Path:
        return self._output / shard.name

    @property
    def may_change(self) -> bool:
        return True

    def check(self, shard: Shard) -> None:
        if without_ctime(file_stamp(self.path(shard))) != without_ctime(self._stamps[self.path(shard)]):
            raise self._changed(self.path(shard))

    def member_list(self, slot: Slot) -> bytes:
        try:
            return super().member_list(slot)
        except TfbuildError:
            raise self._changed(self.files.path(list_name(slot))) from None

    def _changed(self, path: Path) -> TfbuildError:
        return TfbuildError(
            f"{shown(path)} has changed since the dataset was opened, and the earlier version could not be kept "
            f"there ({self._why}). Open it again. To train through changes, read from a writable folder or a remote."
        )


def open_local(folder: Path, splits: list[str], choose: Choose, *, with_lists: bool) -> Snapshot:
    """Opens the version that is there now. If it is being replaced at this moment, it waits for the new one."""
    deadline = time.monotonic() + SECONDS_FOR_A_PUBLICATION
    while True:
        built = find_built(folder)
        files = _index_with_splits(built.shards, built.indexes, splits)
        paths, is_late = DatasetPaths(files.folder, built.shards), time.monotonic() > deadline
        try:
            return _snapshot(folder, paths, files, choose, with_lists=with_lists, insist=is_late)
        except Replaced:
            if is_late:
                raise TfbuildError(f"{shown(paths.output)} keeps changing. Open it once the build is over.") from None
        except TfbuildError:
            if is_late or not (_is_being_replaced(paths, files) or os.path.exists(paths.staging)):
                raise
        time.sleep(0.05)


def reopen_pin(where: Path, pin_folder: Path) -> Snapshot | None:
    """Joins the readers of a pin, if it is still there."""
    with contextlib.suppress(OSError, TfbuildError):
        return PinnedSnapshot(Pin(pin_folder.parent.parent, pin_folder.name, {}), where)
    return None


def _snapshot(
    where: Path, paths: DatasetPaths, files: IndexFiles, choose: Choose, *, with_lists: bool, insist: bool
) -> Snapshot:
    index, output = files.require(), paths.output
    slots = choose(index)
    # Links cannot cross file systems, and a separate output folder has a copy of the index.
    home = output if paths.mirrored and _bytes_of(output / INDEX) == files.data else files.folder
    hashes, shards = list_hashes(index), [index.shard(slot) for slot in slots]
    wanted = {hashes[name]: home / name for name in map(list_name, slots) if with_lists}
    wanted |= {shard.xxh3: output / shard.name for shard in shards}
    # The stamps are taken first, so that whatever passes the checks below is what gets linked.
    stamps = {path: file_stamp(path) for path in (*wanted.values(), *(output / s.name for s in shards), home / INDEX)}
    _check_files(paths, index, shards, stamps)
    if lists := [shown(path) for path in wanted.values() if stamps[path] == MISSING]:
        raise TfbuildError(f"{some(lists)} is missing, and has the keys of the examples. Copy the folder index/ too.")
    if _bytes_of(home / INDEX) != files.data or (not insist and _is_being_replaced(paths, files)):
        raise Replaced
    index_hash = digest(files.data or b"")
    try:
        links = {hash: (path, stamps[path]) for hash, path in ({index_hash: home / INDEX} | wanted).items()}
        return PinnedSnapshot(Pin(output, index_hash, links), where)
    except (OSError, TfbuildError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        why = f"{PINS}: {cause.strerror if isinstance(cause, OSError) else error}"
        return WatchedSnapshot(files, output, stamps, where=where, why=why)


def _bytes_of(path: Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _is_being_replaced(paths: DatasetPaths, files: IndexFiles) -> bool:
    with contextlib.suppress(PermissionError):
        if any(name.startswith("journal-") for name in disk.names_in(paths.state)):
            return True
    return _bytes_of(files.folder / INDEX) != files.data


def _index_with_splits(output: Path, folders: list[Path], splits: list[str]) -> IndexFiles:
    """Returns the one index that has the splits. Several commands can share an output folder."""
    indexes, chosen = [IndexFiles.required(folder) for folder in folders], set()
    for split in splits:
        if not (matches := [files for files in indexes if split in files.require().splits]):
            raise unknown_split(shown(output), split, (name for files in indexes for name in files.require().splits))
        if len(matches) > 1:
            raise ConfigError(
                f'several commands wrote a split "{split}" into {shown(output)}. '
                f"Choose one by the folder of its index: {some([shown(files.folder) for files in matches])}."
            )
        chosen.add(matches[0])
    if len(chosen) > 1:
        raise ConfigError(f"different commands wrote {some(splits)} into {shown(output)}. Open each by itself.")
    return chosen.pop()


def _check_files(paths: DatasetPaths, index: Index, shards: list[Shard], stamps: dict[Path, bytes]) -> None:
    """Raises an error if a shard is missing or differs from the index, so that training does not fail halfway."""
    output, ledger, remedy = paths.output, Ledger(paths), REMEDY
    if pushing := (output / CLAIMS).exists():
        remedy = "A push was under way there. Let it finish or push again, then copy it again if this is a copy."
    if missing := [shard.name for shard in shards if stamps[output / shard.name] == MISSING]:
        raise TfbuildError(f"{shown(output)} lacks {counted(len(missing), 'shard')}: {some(missing)}. {remedy}")
    if other := [shard.name for shard in shards if STAMP.unpack(stamps[output / shard.name])[0] != shard.bytes]:
        raise TfbuildError(f"{shown(output)}: the index gives another size for {some(other)}. {remedy}")
    # A changed label can leave the size the same. Hashing is slow, so it is done only when a mismatch is likely.
    published = {hash for hash, recipe in ledger.published.items() if recipe}
    # A separate output folder has no ledger, and shows only by its staging folder that a build is not over.
    listed = {shard.xxh3 for _, shard in index.shards()}
    if pushing or (published != listed if published else os.path.exists(paths.staging)):
        for shard in shards:
            if ledger.hash_of(output / shard.name) != shard.xxh3:
                raise TfbuildError(f"{shown(output / shard.name)} is of another version than the index. {remedy}")
