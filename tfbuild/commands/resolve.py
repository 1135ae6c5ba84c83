"""The `resolve` verb: repairs an index that git merged, by joining the two sides as git has them."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.lock import take_lock
from tfbuild.hashing import digest
from tfbuild.index.files import DECISIONS, INDEX, REMOVED, SKIPPED, IndexFiles, list_hashes, list_name, open_index
from tfbuild.index.format1 import NEWEST_FORMAT, encode_index, encode_list
from tfbuild.index.git import git
from tfbuild.index.history import History, find_revision
from tfbuild.index.merges import Side, SideFinder, Sides, seals_in, settings_from
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.model.index import Decision, Index, Member, Removed
from tfbuild.model.settings import FILE_NAME, DatasetPaths
from tfbuild.plan.join import Branch, join
from tfbuild.publish import journal
from tfbuild.publish.ownership import read_ledger
from tfbuild.repo import Selection
from tfbuild.text import shown

_MOST_COMMITS = 50


def resolve(selection: Selection, listener: Listener) -> None:
    for folder in selection.folders:
        notes = _resolve_index(folder, listener)
        for note in notes or ():
            listener.warn(f"{folder.name}: {note}")
        done = "the index has no conflict" if notes is None else "joined the two sides; run `doit`, then commit"
        listener.say(f"{folder.name}: {done}")


def _resolve_index(folder: Path, listener: Listener) -> list[str] | None:
    """Repairs one dataset's index. Returns warnings for the user, or None if there was nothing to join."""
    records = folder / "records"
    if not records.is_dir():
        return None
    paths, history = DatasetPaths(records, records), History(records)
    with explained(records), contextlib.ExitStack() as cleanup:
        cleanup.callback(take_lock(paths.state, listener.say).release)
        merged = (records / INDEX).read_bytes() if (records / INDEX).is_file() else b""
        finder = SideFinder(history, merged)
        is_valid = not finder.is_unmerged and _is_intact(records)
        sides = finder.find()
        if sides is None:
            if is_valid or journal.pending(paths):
                return None
            if _is_newer(merged):
                open_index(records)  # raises the error that says to upgrade
            raise _unresolvable(history, "git does not have two versions that it was merged from")
        kept = _side_to_keep(sides, seals_in(merged))
        try:
            joined, notes = _join_all(kept, sides, folder)
            index, files = _encoded(joined, kept)
        except TfbuildError:
            raise _unresolvable(history, "git lacks some of the lists of the two sides") from None
        if is_valid and files[INDEX] == merged:
            return None
        _publish(paths, index, files, sides)
        git(records, "add", "--all", ".")
    return notes + _old_folder_warnings(history, sides)


def _is_newer(merged: bytes) -> bool:
    return any(int(number) > NEWEST_FORMAT for number in re.findall(rb'"format": (\d{1,9})\b', merged))


def _is_intact(records: Path) -> bool:
    try:
        files = open_index(records)
        files.refuse_if_lost()
        _check_lists(files)
    except TfbuildError:
        return False
    return True


def _check_lists(files: IndexFiles) -> None:
    for name in list_hashes(files.index) if files.index else ():
        files.raw_list(name)


def _side_to_keep(sides: Sides, seals: list[str]) -> Side:
    """Picks the side whose index the others are joined into.

    That is the side that changed the settings, froze a split or moved examples, or else the one that the merge
    preferred, or else ours.
    """
    versions, base = sides
    if base:
        # New shares or a new first id have already moved things there, and frozen shards should keep their bytes.
        reconfigured = [side for side in versions if side.require().settings != base.require().settings]
        freezing = [side for side in versions if side.frozen - base.frozen]
        versions = reconfigured or freezing or _moving_examples(versions, base) or versions
    return next((side for side in versions if [side.seal] == seals), versions[0])


def _moving_examples(versions: list[Side], base: Side) -> list[Side]:
    """The sides that chose another split for an unchanged example, as `--regroup` does."""

    def chosen(side: Side) -> Iterator[tuple[tuple[str, ...], str]]:
        return (((*e.member.id, e.member.hash), e.split) for e in side.indexed() if not e.member.split_given)

    with contextlib.suppress(TfbuildError):  # a patch need not bring the lists of its base
        before = dict(chosen(base))
        return [side for side in versions if any(before.get(id, split) != split for id, split in chosen(side))]
    return []


def _branch(side: Side) -> Branch:
    index = side.require()
    members = {slot: side.members(slot) for slot, _ in index.shards()}
    return Branch(index, members, side.removed(), side.decisions(), side.frozen)


def _join_all(kept: Side, sides: Sides, folder: Path) -> tuple[Branch, list[str]]:
    current = settings_from((folder / FILE_NAME).read_bytes())
    settings = [current] if current else [side.settings for side in sides.versions if side.settings]
    base = None
    with contextlib.suppress(TfbuildError):  # a patch need not bring the lists of its base
        base = _branch(sides.base) if sides.base else None
    joined, notes = _branch(kept), []
    for other in sides.versions:
        if other.seal != kept.seal or other.frozen != kept.frozen:
            joined, more = join(
                joined,
                _branch(other),
                base,
                frozen=current.splits.frozen if current else None,
                renames={old: new for each in settings for old, new in each.labels.rename.items()},
                dropped={name for each in settings for name in each.labels.drop},
            )
            notes += more
    return joined, notes


def _encoded(joined: Branch, kept: Side) -> tuple[Index, dict[str, bytes]]:
    """Returns the index with the hashes of its lists filled in, and the content of all its files."""
    files = {list_name(slot): encode_list(members, Member) for slot, members in joined.members.items()}
    if joined.removed:
        files[REMOVED] = encode_list(joined.removed, Removed)
    if joined.decisions:
        files[DECISIONS] = encode_list(joined.decisions, Decision)
    if joined.index.skipped:
        files[SKIPPED] = kept.raw_list(SKIPPED)
    hashes = {name: digest(data) for name, data in files.items()}
    index = replace(joined.index, removed=hashes.get(REMOVED, ""), decisions=hashes.get(DECISIONS, ""))
    for slot, shard in index.shards():
        index.splits[slot.split].shards[slot.position] = replace(shard, members=hashes[list_name(slot)])
    return index, files | {INDEX: encode_index(index)}


def _publish(paths: DatasetPaths, index: Index, files: dict[str, bytes], sides: Sides) -> None:
    committed = journal.commit(paths, ((name, [data]) for name, data in files.items()))
    wanted = label_files(index)
    for name in {name for side in sides.versions for name in label_files(side.require())} - wanted.keys():
        disk.remove(paths.records / name)
    for name, data in wanted.items():
        disk.replace_file(paths.records / name, data, paths.state)
    journal.install(paths, read_ledger(paths), committed)


def _old_folder_warnings(history: History, sides: Sides) -> list[str]:
    former = sorted({side.git_folder for side in sides.versions} - {history.folder})
    return [
        f"{shown(history.top / folder)} is left from before the dataset was renamed. Delete it before you commit"
        for folder in former
        if (history.top / folder).is_dir()
    ]


def _unresolvable(history: History, cause: str) -> TfbuildError:
    records = shown(history.records)
    commit = _last_intact_commit(history) or "REVISION"
    return TfbuildError(
        f"{shown(history.records / INDEX)} needs repair, but {cause}. After a merge, fetch both "
        "branches (`git fetch --unshallow` in a shallow clone) and run `tfbuild resolve` again. Otherwise restore the "
        f"last intact index with `git restore --source={commit} --staged --worktree {records}`, then run "
        "`doit`. Its examples keep their splits and ids, and any others count as new."
    )


def _last_intact_commit(history: History) -> str:
    for commit in history.ask("rev-list", "--abbrev-commit", "--first-parent", f"-{_MOST_COMMITS}", "HEAD").split():
        with contextlib.suppress(TfbuildError):
            files = find_revision(history.top, commit).index_at(history.folder)
            files.require()
            _check_lists(files)
            return commit
    return ""
