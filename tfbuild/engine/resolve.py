"""Mends an index with a merge conflict, from the two sides as git has them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from tfbuild.engine.listener import Listener
from tfbuild.errors import TfbuildError, explained
from tfbuild.hashing import digest
from tfbuild.model import Index, Removed
from tfbuild.plan.join import join_labels, join_memory
from tfbuild.store import disk, journal
from tfbuild.store.git import git
from tfbuild.store.index import CONFLICT, INDEX, REMOVED, IndexFiles, encode_index, encode_list, list_hashes
from tfbuild.store.ledger import Ledger
from tfbuild.store.lock import Lock
from tfbuild.store.places import Places
from tfbuild.store.sidecars import label_files
from tfbuild.text import shown

# Ours, theirs and their base: while git knows of the conflict, after `git add`, and after the markers were committed.
_SIDES = ((":2", ":3", ":1"), ("HEAD", "MERGE_HEAD", ""), ("HEAD^1", "HEAD^2", ""))
# Git may have merged a list by itself, and then only a commit has it as one side wrote it.
_COMMITS = ("HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD^", "stash@{0}", ":0")


class _Side(IndexFiles):
    def __init__(self, folder: Path, revision: str) -> None:
        self._revision = revision
        super().__init__(folder)

    def read(self, name: str) -> bytes | None:
        if name == INDEX:
            return git(self.folder, "cat-file", "blob", f"{self._revision}:./{name}") if self._revision else None
        return next((data for data in self._versions(name) if data and digest(data) == self._hashes[name]), None)

    def _versions(self, name: str) -> Iterator[bytes | None]:
        yield super().read(name)
        for revision in (self._revision, *_COMMITS):
            yield git(self.folder, "cat-file", "blob", f"{revision}:./{name}")

    def as_memory(self) -> Iterator[Removed]:
        return (Removed(member.source, member.key, member.hash, slot[0]) for slot, member in self.all_members())


def resolve(folder: Path, listener: Listener) -> list[str] | None:
    """Returns what the user should know, or None if the dataset in `folder` has no conflict."""
    records = folder / "records"
    places = Places(records, records)
    with explained(records), ExitStack() as cleanup:
        marked = (records / INDEX).is_file() and CONFLICT.search((records / INDEX).read_bytes())
        if not (marked or (records.is_dir() and git(records, "ls-files", "--unmerged", INDEX))):
            return None
        cleanup.callback(Lock(places.state, listener.say).release)
        kept, other = _sides(records)
        labels, label_notes = join_labels(kept.require().labels, other.require().labels)
        memory, split_notes = join_memory(kept.as_memory(), other.as_memory(), [*kept.removed(), *other.removed()])
        removed = encode_list(memory, Removed)
        index = replace(kept.require(), labels=labels, removed=digest(removed) if memory else "")

        files = journal.commit(places, _files(index, kept, removed))
        wanted = label_files(index)
        for name in label_files(other.require()).keys() - wanted.keys():
            disk.remove(records / name)
        for name, data in wanted.items():
            disk.replace_file(records / name, data, places.state)
        journal.install(places, Ledger(places.state), files)
        git(records, "add", "--all", ".")
    return label_notes + split_notes


def _sides(records: Path) -> tuple[_Side, _Side]:
    """The side that stands, and the other."""
    for revisions in _SIDES:
        try:
            ours, theirs, base = (_Side(records, revision) for revision in revisions)
        except TfbuildError:  # one of them has the markers itself
            continue
        if ours.index and theirs.index:
            # New ratios or a new first id have already moved things on that side, as its settings ask.
            only_they_changed_rules = base.index and theirs.index.rules != base.index.rules == ours.index.rules
            return (theirs, ours) if only_they_changed_rules else (ours, theirs)
    raise TfbuildError(
        f"{shown(records / INDEX)} has a conflict, but git does not have two sides of it. "
        f"Choose one with `git checkout REVISION -- {shown(records)}`, then run `doit`."
    )


def _files(index: Index, kept: _Side, removed: bytes) -> Iterator[tuple[str, bytes]]:
    for name in list_hashes(index):
        yield name, removed if name == REMOVED else kept.raw_list(name)
    yield INDEX, encode_index(index)
