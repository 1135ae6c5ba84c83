"""Reads what a dataset has published, and publishes a new version. Every command that writes shards uses it."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.lock import Lock
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, NoIndex, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.model.index import Index
from tfbuild.publish import journal
from tfbuild.publish.derived_files import DerivedFiles
from tfbuild.publish.inventory import ShardInventory, shard_pattern, shard_prefix
from tfbuild.publish.ledger import Ledger
from tfbuild.publish.ownership import Ownership
from tfbuild.publish.pins import remove_unused_pins
from tfbuild.text import shown


class Output:
    """A dataset's index and shards on disk. Call `open` before reading, and `lock` before that in order to write."""

    def __init__(self, paths: DatasetPaths, name: str, template: str, trust_stamps: bool = True) -> None:
        """`name` is the dataset's, and `template` is its `[shards] name`."""
        self.paths, self._name, self._template, self._trust_stamps = paths, name, template, trust_stamps
        self._locks: list[Lock] = []
        self._known_ownership: Ownership | None = None
        self.interrupted = False

    def lock(self, listener: Listener) -> None:
        """Waits for other writers. `listener` is told of the wait, and of edited files that get replaced."""
        paths, self._listener = self.paths, listener
        if paths.is_drop_in and (paths.output / INDEX).exists():
            raise TfbuildError(f"{shown(paths.output)} belongs to a dataset. Choose another output folder.")
        for state in sorted({paths.state, paths.output_state}):
            self._locks.append(Lock(state, listener.say))
            if not (state / ".gitignore").exists():  # a first build may fail before the folder's own is written
                disk.write_file(state / ".gitignore", b"*\n", durable=False)

    def unlock(self) -> None:
        while self._locks:
            self._locks.pop().release()

    def open(self, ignore_damage: bool = False) -> None:
        """Reads the index. An interrupted publication is finished or, without the lock, read as if it were."""
        self.ledger, self._known_ownership = Ledger(self.paths, self._trust_stamps), None
        if pending := journal.pending(self.paths):
            self.files, self.interrupted = pending, not self._locks
            if self._locks:
                self._finish(self.inventory(), self.derived(), journalled=True)
            return
        try:
            self.files = IndexFiles(self.paths.records)
            self.files.refuse_if_lost()
            for name, hash in list_hashes(self.files.index).items() if self.files.index else ():
                if self.ledger.hash_of(self.paths.records / name) != hash:
                    self.files.raw_list(name)  # raises, with the cause
        except TfbuildError:
            if not ignore_damage:
                raise
            self.files = NoIndex(self.paths.records)

    def _ownership(self) -> Ownership:
        if self._known_ownership is None:
            self._known_ownership = Ownership(self.paths, self.ledger, self.files, self._name)
        return self._known_ownership

    def inventory(self, splits: Iterable[str] = ()) -> ShardInventory:
        """Lists the shard files on disk. `splits` are those about to be built."""
        ownership, is_shared = self._ownership(), self.paths.is_drop_in  # drop-in commands share a folder, by prefix
        splits = ownership.splits.union(splits)
        pattern = shard_pattern(self._template, self._name, splits, any_split=not is_shared)
        prefix = shard_prefix(self._template, self._name, splits) if splits and not is_shared else None
        return ShardInventory(self.paths, self.ledger, ownership, pattern=pattern, prefix=prefix)

    def refuse_foreign_files(self, index: Index, inventory: ShardInventory) -> None:
        """Raises if publishing `index` would overwrite someone else's file, or leave one among the shards."""
        inventory.refuse_foreign(shard.name for _, shard in index.shards())
        self.derived().refuse_foreign(index)

    def remove_unfinished(self, inventory: ShardInventory) -> None:
        """Removes what an interrupted build left, except for its finished shards."""
        finished = {file.path.name for file in inventory.staged}
        for name in disk.names_in(self.paths.staging):
            if name not in finished:
                disk.remove(self.paths.staging / name)
        disk.remove_tree(self.paths.scratch)

    def derived(self) -> DerivedFiles:
        return DerivedFiles(self.paths, self.ledger, self._ownership())

    def publish(
        self, index: Index, inventory: ShardInventory, changed_files: Iterable[tuple[str, Iterable[bytes]]] | None
    ) -> None:
        """Publishes `index`, whose shards must all be in the inventory.

        `changed_files` yields the lists that change and then `index.json`. With None, the index stays as it is.
        """
        derived = self.derived()  # before the index changes, since the old one says which files are ours
        if inventory.staged:
            disk.sync_folder(self.paths.staging)
        if changed_files is not None or inventory.staged:
            # If git swaps the index after a crash, only the ledger can prove that these are ours.
            label_hashes = map(digest, label_files(index).values())
            self.ledger.claim(index, self.paths.output_id, label_hashes, forget_earlier=False)
            self.ledger.save(durable=True)
        if changed_files is not None:
            self.files = journal.commit(self.paths, changed_files)
        self._finish(inventory, derived, journalled=changed_files is not None)

    def _finish(self, inventory: ShardInventory, derived: DerivedFiles, journalled: bool) -> None:
        index = self.files.require()
        inventory.arrange(index)
        inventory.remove_left_behind()
        other_hashes = derived.update(self.files, lambda warning: self._listener.warn(f"{self._name}: {warning}"))
        if journalled:
            journal.install(self.paths, self.ledger, self.files)
        journal.discard(self.paths)
        disk.remove_tree(self.paths.staging)
        disk.remove_tree(self.paths.scratch)
        self.ledger.claim(index, self.paths.output_id, other_hashes, forget_earlier=True)
        self.ledger.save()
        remove_unused_pins(self.paths.output, current_too=False)
        self._known_ownership = None

    def clean(self, dry_run: bool) -> list[Path]:
        """Removes our shards and caches, and keeps the index. Returns the shards."""
        shards = [file.path for file in self.inventory().published.values()]
        if not dry_run:
            offsets = [path for path in self.derived().obsolete() if path.suffix == ".idx"]
            for path in (*shards, *offsets):
                disk.remove(path)
            with contextlib.suppress(OSError):
                self.paths.offsets.rmdir()
            remove_unused_pins(self.paths.output, current_too=True)
            for state in {self.paths.output_state, self.paths.state}:
                disk.remove_tree(state)
        return shards
