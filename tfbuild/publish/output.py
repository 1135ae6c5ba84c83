"""A dataset's output: what is published there now, and the one way to publish something else."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from tfbuild.config.paths import DatasetPaths, Vouchers
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.lock import Lock
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, NoIndex, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.model.index import Index
from tfbuild.publish import journal
from tfbuild.publish.derived_files import DerivedFiles
from tfbuild.publish.inventory import ShardInventory, shard_pattern
from tfbuild.publish.ledger import Ledger
from tfbuild.text import shown


class Output:
    """Read-only until `lock` is called."""

    def __init__(self, paths: DatasetPaths, name: str, template: str, trust_stamps: bool = True) -> None:
        self.paths, self._name, self._template, self._trust = paths, name, template, trust_stamps
        self._locks: list[Lock] = []
        self.interrupted = False

    def lock(self, on_wait: Callable[[str], None]) -> None:
        paths = self.paths
        if paths.is_drop_in and (paths.output / INDEX).exists():
            raise TfbuildError(f"{shown(paths.output)} belongs to a dataset. Choose another output folder.")
        for state in sorted({paths.state, paths.output_state}):
            self._locks.append(Lock(state, on_wait))
            if not (state / ".gitignore").exists():  # a first build may fail before the folder's own is written
                disk.write_file(state / ".gitignore", b"*\n", durable=False)

    def unlock(self) -> None:
        while self._locks:
            self._locks.pop().release()

    def open(self, forgive_damage: bool = False) -> None:
        """Reads the index. An interrupted publication is finished or, without the lock, read as if it were."""
        self.ledger = Ledger(self.paths.state, self._trust)
        if pending := journal.pending(self.paths):
            self.files, self.interrupted = pending, not self._locks
            if self._locks:
                self._finish(pending, self.inventory(), self._vouchers(), journalled=True)
            return
        try:
            self.files = IndexFiles(self.paths.records)
            self.files.refuse_if_lost()
            for name, hash in list_hashes(self.files.index).items() if self.files.index else ():
                if self.ledger.hash_of(self.paths.records / name) != hash:
                    self.files.raw_list(name)  # says what is wrong with it
        except TfbuildError:
            if not forgive_damage:
                raise
            self.files = NoIndex(self.paths.records)

    def _mirrored(self) -> list[Index]:
        """The copy beside the shards vouches for them, unless it is another dataset's."""
        path = self.paths.output / INDEX
        if not path.exists():
            return []
        copies = _readable(self.paths.output)
        ours = self.ledger.hash_of(path) in (*self.ledger.published, digest(self.files.data or b""))
        others = [copy.name for copy in copies if copy.name != self._name]
        # Ours under another name means that the dataset was renamed, unless the other is still there.
        copied = any((self.paths.records.parent.parent / name / "records").is_dir() for name in others)
        if copied or not (ours or len(others) < len(copies)):
            owner = f'the dataset "{copies[0].name}"' if copies else "someone else"
            raise TfbuildError(f"{shown(path)} belongs to {owner}. Give each dataset an output folder of its own.")
        return copies

    def _vouchers(self) -> Vouchers:
        """Until a publication is finished, the index on disk vouches too."""
        on_disk = _readable(self.paths.records) if self.files.is_pending or self.files.index is None else []
        indexes = [*filter(None, [self.files.index]), *on_disk]
        return Vouchers(indexes, self._mirrored() if self.paths.mirrored else indexes)

    def inventory(self, splits: Iterable[str] = ()) -> ShardInventory:
        """`splits` are those about to be built."""
        vouchers = self._vouchers()
        names = {*splits, *(split for index in (*vouchers.records, *vouchers.output) for split in index.splits)}
        pattern = shard_pattern(self._template, self._name, names, any_split=not self.paths.is_drop_in)
        starts = () if self.paths.is_drop_in else tuple(names)  # such commands share a folder, by prefix
        return ShardInventory(self.paths, self.ledger, vouchers, pattern, starts)

    def sweep(self, inventory: ShardInventory) -> None:
        """Frees the space that an interrupted build took, but for its finished shards."""
        finished = {file.path.name for file in inventory.staged}
        for name in disk.names_in(self.paths.staging):
            if name not in finished:
                disk.remove(self.paths.staging / name)
        disk.remove_tree(self.paths.scratch)

    def derived(self) -> DerivedFiles:
        return DerivedFiles(self.paths, self.ledger, self._vouchers())

    def publish(
        self, index: Index, inventory: ShardInventory, changed_files: Iterable[tuple[str, bytes]] | None
    ) -> None:
        """Every shard of `index` is on the shelf. `changed_files` ends with `index.json`; None keeps the index."""
        earlier = self._vouchers()
        if inventory.staged:
            disk.sync_folder(self.paths.staging)
        if changed_files is not None or inventory.staged:
            # If git swaps the index after a crash, only the ledger can prove that these are ours.
            self.ledger.claim(index, self.paths.output_id, map(digest, label_files(index).values()), alone=False)
            self.ledger.save(durable=True)
        if changed_files is not None:
            self.files = journal.commit(self.paths, changed_files)
        self._finish(self.files, inventory, earlier, journalled=changed_files is not None)

    def _finish(self, files: IndexFiles, inventory: ShardInventory, earlier: Vouchers, journalled: bool) -> None:
        index = files.require()
        inventory.arrange(index)
        inventory.remove_left_behind()
        other_files = DerivedFiles(self.paths, self.ledger, earlier).update(files)
        if journalled:
            journal.install(self.paths, self.ledger, files)
        journal.discard(self.paths)
        disk.remove_tree(self.paths.staging)
        disk.remove_tree(self.paths.scratch)
        self.ledger.claim(index, self.paths.output_id, other_files, alone=True)
        self.ledger.save()

    def clean(self, dry_run: bool) -> list[Path]:
        """Removes our shards and caches, and keeps the index. Returns the shards."""
        shards = [file.path for file in self.inventory().published.values()]
        if not dry_run:
            offsets = [path for path in self.derived().obsolete({}) if path.suffix == ".idx"]
            for path in (*shards, *offsets):
                disk.remove(path)
            with contextlib.suppress(OSError):
                (self.paths.output / "offsets").rmdir()
            for state in {self.paths.output_state, self.paths.state}:
                disk.remove_tree(state)
        return shards


def _readable(folder: Path) -> list[Index]:
    try:
        return [*filter(None, [IndexFiles(folder).index])]
    except TfbuildError:
        return []
