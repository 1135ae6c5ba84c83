"""Reads what a dataset has published, and publishes a new version. Every command that writes shards uses it."""

import contextlib
from collections.abc import Callable, Container, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from tfbuild.containers import container_named_by, container_of
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.lock import Lock, take_lock
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, NoIndex, list_hashes, open_index
from tfbuild.labels.writing import CARD, COMMITTED_FILES, LABEL_FILES, label_files
from tfbuild.listener import Listener
from tfbuild.model.index import Index, Shard
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish import journal
from tfbuild.publish.inventory import ShardInventory, shard_pattern, shard_prefix
from tfbuild.publish.ownership import (
    Ledger,
    Ownership,
    derived_paths_in_output,
    find_ownership,
    read_ledger,
    remove_obsolete_lists,
)
from tfbuild.publish.pins import remove_unused_pins
from tfbuild.text import shown

# A build puts these in `records/`, unless they exist.
_GIT_FILES = {
    ".gitignore": (
        "# Written by tfbuild: the index and the label files belong in git, shards and caches do not.\n/*\n"
        + "".join(f"!/{name}\n" for name in (".gitignore", ".gitattributes", "index.json", "index/", *COMMITTED_FILES))
        + "!/index/*\n"
    ).encode(),
    ".gitattributes": (
        b"# Written by tfbuild: the index holds the hashes of its lists, so git must keep their bytes.\n"
        b"* -text -filter diff merge\nindex/* linguist-generated\n"
    ),
}


class _Wanted(Struct):
    """The hash that a file should have, and a function that returns its bytes."""

    hash: str
    content: Callable[[], bytes]

    @classmethod
    def of(cls, data: bytes) -> "_Wanted":
        return cls(digest(data), lambda: data)


class DerivedFiles:
    """The files that follow from the index: label files, offsets, and its copy in a separate output folder."""

    def __init__(self, paths: DatasetPaths, ledger: Ledger, ownership: Ownership) -> None:
        self._paths, self._ledger, self._ownership = paths, ledger, ownership
        self._folders = [paths.records, paths.output] if paths.mirrored else [paths.records]

    def refuse_foreign(self, index: Index) -> None:
        """Raises if someone else's file has a path that a derived file of `index` needs."""
        paths, content = self._paths, label_files(index)
        for path in (*(paths.records / name for name in content), *derived_paths_in_output(paths, index)):
            same = path.name in content and self._ledger.hash_of(path) == digest(content[path.name])
            if path.exists() and not same and not self._ownership.may_replace(path):
                raise TfbuildError(f"{shown(path)} was not written by tfbuild, which needs that name. Move it away.")

    def _wanted(self, files: IndexFiles, with_output: bool) -> dict[Path, _Wanted]:
        index, output = files.require(), self._paths.output
        folders = self._folders if with_output else self._folders[:1]
        texts = [(name, data) for name, data in label_files(index).items() if with_output or name != CARD]
        wanted = {folder / name: _Wanted.of(data) for name, data in texts for folder in folders}
        if with_output and index.settings.offsets:
            for _, shard in index.shards():
                if self._ledger.hash_of(output / shard.name) == shard.xxh3:
                    wanted[self._paths.offsets_of(shard.name)] = self._offsets(index, shard)
        if with_output and self._paths.mirrored:
            for name, hash in list_hashes(index).items():
                wanted[output / name] = _Wanted(hash, partial(files.raw_list, name))
            wanted[output / INDEX] = _Wanted.of(files.data or b"")
        return wanted

    def _offsets(self, index: Index, shard: Shard) -> _Wanted:
        def content() -> bytes:
            offsets = container_of(index).marks_in(str(self._paths.output / shard.name))
            return "".join(f"{start} {end - start}\n" for start, end in pairwise(offsets)).encode()

        if shard.xxh3 not in self._ledger.offsets:
            self._ledger.offsets[shard.xxh3] = digest(content())
        return _Wanted(self._ledger.offsets[shard.xxh3], content)

    def stale(self, files: IndexFiles, with_output: bool = True) -> list[Path]:
        """Returns the derived files that are missing or differ. Line ends that git changed do not count."""
        return [
            path
            for path, wanted in self._wanted(files, with_output).items()
            if self._ledger.hash_of(path) != wanted.hash and not _has_hash(path, wanted.hash)
        ]

    def update(self, files: IndexFiles, warn: Callable[[str], None]) -> list[str]:
        """Writes the stale files and removes the obsolete ones. Returns the hashes of those now in place."""
        paths, wanted = self._paths, self._wanted(files, with_output=True)
        if paths.records.name == "records":  # any other folder may be the top of a project
            wanted |= {
                paths.records / n: _Wanted.of(data)
                for n, data in _GIT_FILES.items()
                if not (paths.records / n).exists()
            }
        touched = set()
        for path in self.obsolete(wanted):
            disk.remove(path)
            touched.add(path.parent)
        for path, each in wanted.items():
            if self._ledger.hash_of(path) != each.hash:
                if self._ownership.is_edited(path) and not _has_hash(path, each.hash):
                    self._keep_edit(path, warn)
                disk.make_folder(path.parent)
                scratch = paths.state if path.parent == paths.records else paths.output_state
                disk.replace_file(path, each.content(), scratch)
                self._ledger.remember(path, each.hash)
                touched.add(path.parent)
        for folder in sorted(touched):
            disk.sync_folder(folder)
        if paths.mirrored:
            remove_obsolete_lists(paths.output, files.require())
        if paths.offsets in touched:
            with contextlib.suppress(OSError):  # it is not empty
                paths.offsets.rmdir()
        hashes = {shard.xxh3 for _, shard in files.require().shards()}
        self._ledger.offsets = {shard: hash for shard, hash in self._ledger.offsets.items() if shard in hashes}
        return [each.hash for path, each in wanted.items() if path.name not in _GIT_FILES]

    def obsolete(self, wanted: Container[Path] = ()) -> list[Path]:
        """Returns our label files and offsets files, except for the `wanted` ones."""
        candidates = [folder / name for folder in self._folders for name in LABEL_FILES]
        candidates += [self._paths.offsets / name for name in disk.names_in(self._paths.offsets)]
        return [
            path for path in candidates if path not in wanted and path.is_file() and self._ownership.may_remove(path)
        ]

    def _keep_edit(self, path: Path, warn: Callable[[str], None]) -> None:
        # No split or shard starts with a dot, and the hash keeps each edit apart from earlier ones.
        kept = path.with_name(f".{path.name}.edited-{digest(path.read_bytes())[:8]}")
        disk.rename(path, kept)
        advice = "" if path.name == CARD else ". To choose the classes' ids or names, use [labels] in dataset.toml"
        warn(
            f"{shown(path)} may have been edited, and is written again from the index. The old file is now "
            f"{shown(kept)}{advice}"
        )


def _has_hash(path: Path, hash: str) -> bool:
    """Compares without the carriage returns that git may have added."""
    return path.is_file() and digest(path.read_bytes().replace(b"\r\n", b"\n")) == hash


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
            self._locks.append(take_lock(state, listener.say))
            if not (state / ".gitignore").exists():  # a first build may fail before the folder's own is written
                disk.write_file(state / ".gitignore", b"*\n", durable=False)

    def unlock(self) -> None:
        while self._locks:
            self._locks.pop().release()

    def open(self, ignore_damage: bool = False) -> None:
        """Reads the index. An interrupted publication is finished or, without the lock, read as if it were."""
        self.ledger, self._known_ownership = read_ledger(self.paths, self._trust_stamps), None
        if pending := journal.pending(self.paths):
            self.files, self.interrupted = pending, not self._locks
            if self._locks:
                self._finish(self.inventory(), self.derived(), journalled=True)
            return
        try:
            self.files = open_index(self.paths.records)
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
            self._known_ownership = find_ownership(self.paths, self.ledger, self.files, self._name)
        return self._known_ownership

    def inventory(self, splits: Iterable[str] = ()) -> ShardInventory:
        """Lists the shard files on disk. `splits` are those about to be built."""
        ownership, is_shared = self._ownership(), self.paths.is_drop_in  # drop-in commands share a folder, by prefix
        splits = ownership.splits.union(splits)
        pattern = shard_pattern(self._template, self._name, splits, any_split=not is_shared)
        prefix = shard_prefix(self._template, self._name, splits) if splits and not is_shared else None
        inventory = ShardInventory(self.paths, self.ledger, ownership)
        inventory.add_files_on_disk(pattern, prefix, container_named_by(self._template))
        return inventory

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
