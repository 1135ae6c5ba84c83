"""A dataset's output: what is published there now, and the one way to publish something else."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.model import Index
from tfbuild.store import disk, journal
from tfbuild.store.derived import DerivedFiles
from tfbuild.store.index import INDEX, IndexFiles, NoIndex, list_hashes
from tfbuild.store.ledger import Ledger
from tfbuild.store.lock import Lock
from tfbuild.store.places import Places, Vouchers
from tfbuild.store.shelf import Shelf, shard_pattern
from tfbuild.store.sidecars import label_files
from tfbuild.text import shown


class Output:
    """Read-only until `lock` is called."""

    def __init__(self, places: Places, name: str, template: str, trust_signatures: bool = True) -> None:
        self.places, self._name, self._template, self._trust = places, name, template, trust_signatures
        self._locks: list[Lock] = []
        self.interrupted = False

    def lock(self, on_wait: Callable[[str], None]) -> None:
        places = self.places
        if places.is_drop_in and (places.output / INDEX).exists():
            raise TfbuildError(f"{shown(places.output)} belongs to a dataset. Choose another output folder.")
        for state in sorted({places.state, places.output_state}):
            self._locks.append(Lock(state, on_wait))
            if not (state / ".gitignore").exists():  # a first build may fail before the folder's own is written
                disk.write_file(state / ".gitignore", b"*\n", durable=False)

    def unlock(self) -> None:
        while self._locks:
            self._locks.pop().release()

    def open(self, forgive_damage: bool = False) -> None:
        """Reads the index. An interrupted publication is finished or, without the lock, read as if it were."""
        self.ledger = Ledger(self.places.state, self._trust)
        if pending := journal.pending(self.places):
            self.files, self.interrupted = pending, not self._locks
            if self._locks:
                self._finish(pending, self.shelf(), self._vouchers(), journalled=True)
            return
        try:
            self.files = IndexFiles(self.places.records)
            self.files.refuse_if_lost()
            for name, hash in list_hashes(self.files.index).items() if self.files.index else ():
                if self.ledger.hash_of(self.places.records / name) != hash:
                    self.files.raw_list(name)  # says what is wrong with it
        except TfbuildError:
            if not forgive_damage:
                raise
            self.files = NoIndex(self.places.records)

    def _mirrored(self) -> list[Index]:
        """The copy beside the shards vouches for them, unless it is another dataset's."""
        path = self.places.output / INDEX
        if not path.exists():
            return []
        copies = _readable(self.places.output)
        ours = self.ledger.hash_of(path) in (*self.ledger.published, digest(self.files.data or b""))
        others = [copy.name for copy in copies if copy.name != self._name]
        # Ours under another name means that the dataset was renamed, unless the other is still there.
        copied = any((self.places.records.parent.parent / name / "records").is_dir() for name in others)
        if copied or not (ours or len(others) < len(copies)):
            owner = f'the dataset "{copies[0].name}"' if copies else "someone else"
            raise TfbuildError(f"{shown(path)} belongs to {owner}. Give each dataset an output folder of its own.")
        return copies

    def _vouchers(self) -> Vouchers:
        """Until a publication is finished, the index on disk vouches too."""
        on_disk = _readable(self.places.records) if self.files.is_pending or self.files.index is None else []
        indexes = [*filter(None, [self.files.index]), *on_disk]
        return Vouchers(indexes, self._mirrored() if self.places.mirrored else indexes)

    def shelf(self, splits: Iterable[str] = ()) -> Shelf:
        """`splits` are those about to be built."""
        vouchers = self._vouchers()
        names = {*splits, *(split for index in (*vouchers.records, *vouchers.output) for split in index.splits)}
        pattern = shard_pattern(self._template, self._name, names, any_split=not self.places.is_drop_in)
        starts = () if self.places.is_drop_in else tuple(names)  # such commands share a folder, by prefix
        return Shelf(self.places, self.ledger, vouchers, pattern, starts)

    def sweep(self, shelf: Shelf) -> None:
        """Frees the space that an interrupted build took, but for its finished shards."""
        finished = {file.path.name for file in shelf.staged}
        for name in disk.names_in(self.places.staging):
            if name not in finished:
                disk.remove(self.places.staging / name)
        disk.remove_tree(self.places.scratch)

    def derived(self) -> DerivedFiles:
        return DerivedFiles(self.places, self.ledger, self._vouchers())

    def publish(self, index: Index, shelf: Shelf, changed_files: Iterable[tuple[str, bytes]] | None) -> None:
        """Every shard of `index` is on the shelf. `changed_files` ends with `index.json`; None keeps the index."""
        earlier = self._vouchers()
        if shelf.staged:
            disk.sync_folder(self.places.staging)
        if changed_files is not None or shelf.staged:
            # If git swaps the index after a crash, only the ledger can prove that these are ours.
            self.ledger.claim(index, self.places.output_id, map(digest, label_files(index).values()), alone=False)
            self.ledger.save(durable=True)
        if changed_files is not None:
            self.files = journal.commit(self.places, changed_files)
        self._finish(self.files, shelf, earlier, journalled=changed_files is not None)

    def _finish(self, files: IndexFiles, shelf: Shelf, earlier: Vouchers, journalled: bool) -> None:
        index = files.require()
        shelf.arrange(index)
        shelf.remove_left_behind()
        other_files = DerivedFiles(self.places, self.ledger, earlier).update(files)
        if journalled:
            journal.install(self.places, self.ledger, files)
        journal.discard(self.places)
        disk.remove_tree(self.places.staging)
        disk.remove_tree(self.places.scratch)
        self.ledger.claim(index, self.places.output_id, other_files, alone=True)
        self.ledger.save()

    def clean(self, dry_run: bool) -> list[Path]:
        """Removes our shards and caches, and keeps the index. Returns the shards."""
        shards = [file.path for file in self.shelf().published.values()]
        if not dry_run:
            offsets = [path for path in self.derived().obsolete({}) if path.suffix == ".idx"]
            for path in (*shards, *offsets):
                disk.remove(path)
            with contextlib.suppress(OSError):
                (self.places.output / "offsets").rmdir()
            for state in {self.places.output_state, self.places.state}:
                disk.remove_tree(state)
        return shards


def _readable(folder: Path) -> list[Index]:
    try:
        return [*filter(None, [IndexFiles(folder).index])]
    except TfbuildError:
        return []
