"""Finds the two versions of an index that git merged, among the git operations that may have done so.

Each version of `index.json` has its own seal, a checksum on a line that conflicts whenever both sides changed the
file. So the merged file holds both seals, or one if a side was preferred, and they prove which versions went into it.
"""

import contextlib
import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, parse_index
from tfbuild.index.git import read_blobs
from tfbuild.index.history import EVERY_COMMIT, History
from tfbuild.model.index import FROZEN, Index
from tfbuild.model.settings import FILE_NAME, Config
from tfbuild.model.settings_file import parse_config
from tfbuild.text import decode_text

# The full seal, or the plain one of an index that ends with it.
_SEAL = re.compile(rb'^ *"(?:full_seal|seal(?=.*"\r?$))": "([0-9a-f]+)"', re.MULTILINE)
_BASE_SECTION = re.compile(rb"^\|{7}.*?^={7}\r?$", re.MULTILINE | re.DOTALL)  # in the diff3 style of conflict
_MAX_ANCESTORS = 200
_MAX_COMMITS = 100


class Merge(NamedTuple):
    """The commits of a three-way merge. The base is blank where there is none."""

    ours: str
    theirs: str
    base: str
    inferred: bool = False  # git kept no record of it, and `ours` may be one of several copied commits


class Merges:
    """Finds candidate merges: unfinished ones, applied stashes, and those that are already committed."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._changes: dict[str, dict[str, str]] = {}

    @cached_property
    def _head(self) -> str:
        return self._history.commit("HEAD")

    def between(self, ours: str, theirs: str, inferred: bool = False) -> Merge:
        return Merge(ours, theirs, self._history.ask("merge-base", ours, theirs), inferred)

    def in_progress(self) -> Iterator[Merge]:
        history, head = self._history, self._head
        if theirs := history.commit("MERGE_HEAD"):
            yield self.between(head, theirs)
        if reverted := history.commit("REVERT_HEAD"):
            yield Merge(head, history.commit(f"{reverted}^"), reverted)
        # REBASE_HEAD can outlive its rebase.
        rebasing = self._git_file("rebase-merge/onto") or self._git_file("rebase-apply/onto")
        if picked := history.commit("CHERRY_PICK_HEAD") or (rebasing and history.commit("REBASE_HEAD")):
            yield Merge(head, picked, history.commit(f"{picked}^"))
            yield self.between(head, picked, inferred=True)
        yield from self._named_in(self._git_file("SQUASH_MSG"), head)

    def stashed(self) -> Iterator[Merge]:
        for stash in self._history.ask("stash", "list", "--format=%H").split()[:_MAX_COMMITS]:
            yield Merge(self._head, stash, self._history.commit(f"{stash}^"))

    def finished(self, seals: set[str]) -> Iterator[Merge]:
        """Yields the merges since the index last changed, newest first. `seals` are those now in `index.json`."""
        history = self._history
        blob = history.ask("hash-object", "--no-filters", "--", f"{history.folder}/{INDEX}")
        origins = [
            version.commit
            for seal in seals
            for version in history.versions(INDEX, f"-S{seal}", *EVERY_COMMIT, "--not", "HEAD")
        ]
        if blob != history.index_in(self._head):
            yield from (self.between(self._head, origin, inferred=True) for origin in origins)
            return
        unchanged = {self._head}
        for line in history.ask("rev-list", "--parents", "--topo-order", f"-{_MAX_COMMITS}", "HEAD").splitlines():
            commit, *parents = line.split()
            if commit not in unchanged:
                continue
            same = {parent for parent in parents if history.index_in(parent) == blob}
            unchanged |= same
            if len(parents) > 1:
                yield self.between(parents[0], parents[1])
            elif parents:
                yield from self._named_in(history.ask("cat-file", "commit", commit), parents[0])
                for theirs in (*(() if same else origins), *self._originals(commit)):
                    if self._time(theirs) <= self._time(commit):
                        yield self.between(parents[0], theirs, inferred=True)

    def _named_in(self, message: str, ours: str) -> Iterator[Merge]:
        """Yields a squash or a revert, if `message` is the one that git proposes for it and so names the commit."""
        history = self._history
        if (match := re.search(r"^commit ([0-9a-f]{40,})", message, re.MULTILINE)) and history.commit(match[1]):
            yield self.between(ours, match[1])
        if (match := re.search(r"This reverts commit ([0-9a-f]{7,})", message)) and history.commit(match[1]):
            yield Merge(ours, history.commit(f"{match[1]}^"), history.commit(match[1]))

    def _originals(self, commit: str) -> Iterator[str]:
        """Yields the commits that this one was copied or squashed from: it repeats their changes to user files."""
        for other in self._off_branch:
            ours, theirs = self._changed(commit), self._changed(other)
            if not (theirs and theirs.keys() <= ours.keys()):
                continue
            # A table that git merged line by line has new content, so there the authorship has to match.
            if theirs.items() <= ours.items() or self._authorship(commit) == self._authorship(other):
                yield other

    @cached_property
    def _off_branch(self) -> list[str]:
        """The latest commits that changed an index and did not lead to HEAD."""
        selection = ("--topo-order", f"-{_MAX_COMMITS}", *EVERY_COMMIT, "--not", "HEAD")
        return list(dict.fromkeys(version.commit for version in self._history.versions(INDEX, *selection)))

    def _changed(self, commit: str) -> dict[str, str]:
        """Returns the new blob of each file outside `records` that a commit changed."""
        if commit not in self._changes:
            options = ("-r", "-z", "--no-commit-id", "--no-abbrev", commit, "--", ":(exclude,glob)**/records/**")
            fields = self._history.ask("diff-tree", *options).split("\0")
            self._changes[commit] = {
                path: about.split()[3] for about, path in zip(fields[::2], fields[1::2], strict=False)
            }
        return self._changes[commit]

    def _authorship(self, commit: str) -> str:
        return self._history.ask("rev-list", "-1", "--format=%ae %at %s", commit).partition("\n")[2]

    def _time(self, commit: str) -> int:
        return int(self._history.ask("rev-list", "-1", "--timestamp", commit).split()[0])

    def _git_file(self, name: str) -> str:
        """Returns the text of a file in the `.git` folder, or "" if it is missing."""
        path = self._history.top / self._history.ask("rev-parse", "--git-path", name)
        return path.read_text(errors="replace") if path.is_file() else ""


def seals_in(data: bytes) -> list[str]:
    """Returns the seal of each side that a merged `index.json` shows, ours first."""
    return list(dict.fromkeys(seal.decode() for seal in _SEAL.findall(_BASE_SECTION.sub(b"", data))))


def settings_from(data: bytes | None) -> Config | None:
    """Parses the bytes of a `dataset.toml`. Returns None if it is missing, invalid or still in conflict."""
    with contextlib.suppress(TfbuildError, ValueError, RecursionError):
        return parse_config(tomllib.loads(decode_text(data or b"")))
    return None


class Side(IndexFiles):
    """One version of a merged index. Its lists are found by their hashes, on disk or anywhere in git."""

    def __init__(self, history: History, data: bytes, index: Index, *, seal: str, commit: str, git_folder: str) -> None:
        super().__init__(history.records, data, index)
        self._history, self.seal, self.commit, self.git_folder = history, seal, commit, git_folder

    def read(self, name: str) -> bytes | None:
        return next((data for data in self._versions(name) if data and digest(data) == self._hashes[name]), None)

    def _versions(self, name: str) -> Iterator[bytes | None]:
        history = self._history
        yield super().read(name)
        for revision in (self.commit, "HEAD", ":2", ":3"):
            yield history.blob(f"{revision}:{self.git_folder}/{name}")
        yield from read_blobs(history.top, (version.blob for version in history.versions(name, *EVERY_COMMIT)))
        yield from history.uncommitted

    @cached_property
    def settings(self) -> Config | None:
        path = Path(self.git_folder).with_name(FILE_NAME)
        return settings_from(self._history.blob(f"{self.commit}:{path}")) if self.commit else None

    @cached_property
    def frozen(self) -> set[str]:
        """The frozen splits. An index of an early release does not list them, so the commit's settings count too."""
        listed = {decision.subject for decision in self.decisions() if decision.topic == FROZEN}
        return listed.union(self.settings.splits.frozen if self.settings else ())


class Sides(NamedTuple):
    """The merged versions, ours first, and their base. An earlier merge that was never resolved adds versions."""

    versions: list[Side]
    base: Side | None


class SideFinder:
    """Finds the merge whose two sides have the seals that `index.json` shows."""

    def __init__(self, history: History, merged: bytes) -> None:
        """`merged` is the `index.json` in the work tree."""
        self._history, self._merges, self._seals = history, Merges(history), seals_in(merged)

    @cached_property
    def _unmerged(self) -> dict[str, str]:
        return self._stages("--unmerged")

    @property
    def is_unmerged(self) -> bool:
        """Whether git lists `index.json` as in conflict."""
        return bool(self._unmerged)

    def find(self) -> Sides | None:
        if (staged := self._staged(self._unmerged)) and len(self._seals) < 2:
            self._seals = [side.seal for side in staged.versions]  # someone has edited the markers away
        proven = (sides for sides in self._candidates() if sides and self._explains(sides))
        return next(proven, None) or (self._by_seals() if len(self._seals) > 1 else None)

    def _candidates(self) -> Iterator[Sides | None]:
        """Yields possible sides. Commits come before git's staging area, since they also give the settings."""
        yield from map(self._sides_of, self._merges.in_progress())
        if len(self._seals) > 1:
            yield from map(self._sides_of, self._merges.stashed())
        yield self._staged(self._unmerged)
        yield self._staged(self._stages("--resolve-undo"))  # what `git add` replaced
        yield from map(self._sides_of, self._merges.finished(set(self._seals)))

    def _explains(self, sides: Sides) -> bool:
        """Whether both sides changed the index, and the merged file has their seals and no other."""
        states = [(side.seal, side.frozen) for side in sides.versions]
        if sides.base and (sides.base.seal, sides.base.frozen) in states:
            return False
        seals = {side.seal for side in sides.versions}
        return len(seals) > 1 and bool(self._seals) and seals.issuperset(self._seals)

    def _sides_of(self, merge: Merge) -> Sides | None:
        history = self._history
        copied = set()
        if merge.inferred:
            copied = {version.blob for version in history.versions(INDEX, merge.theirs, "--not", merge.ours)}
        ours, theirs = self._readable(merge.ours, skipping=copied), self._readable(merge.theirs, skipping=set())
        return Sides([*ours, *theirs], self._side_at(merge.base)) if ours and theirs else None

    def _readable(self, commit: str, skipping: set[str]) -> list[Side]:
        """Returns a commit's index or, if that is damaged or among the blobs to skip, its nearest ancestors'."""
        sides, commits = [], [commit]
        for each in commits:
            if blob := self._history.index_in(each):
                if blob not in skipping and (side := self._side_at(each)):
                    sides.append(side)
                elif len(commits) < _MAX_ANCESTORS:
                    parents = self._history.ask("rev-parse", f"{each}^@").split()
                    commits.extend(parent for parent in parents if parent not in commits)
        return sides

    def _by_seals(self) -> Sides | None:
        """Looks for each seal in every commit, and then in the files that no commit has."""
        found = [next(self._with_seal(seal), None) for seal in self._seals]
        versions = [side for side in found if side]
        if len(versions) < len(found):
            return None
        commits = [side.commit for side in versions]
        base = self._history.ask("merge-base", "--octopus", *commits) if all(commits) else ""
        return Sides(versions, self._side_at(base))

    def _with_seal(self, seal: str) -> Iterator[Side]:
        def candidates() -> Iterator[Side | None]:
            for version in self._history.versions(INDEX, f"-S{seal}", "--reverse", *EVERY_COMMIT):
                yield self._side_at(version.commit)
            yield from (self._side(data) for data in self._history.uncommitted if seals_in(data) == [seal])

        return (side for side in candidates() if side and side.seal == seal)

    def _stages(self, option: str) -> dict[str, str]:
        """Returns the blobs of a conflict, by git's number for each: 1 is the base, 2 ours and 3 theirs."""
        listed = self._history.ask("ls-files", option, "--", f":(literal){self._history.folder}/{INDEX}")
        return {fields[2]: fields[1] for fields in map(str.split, listed.splitlines())}

    def _staged(self, stages: dict[str, str]) -> Sides | None:
        if not {"2", "3"} <= stages.keys():
            return None
        head, base = self._history.commit("HEAD"), stages.get("1")
        ours = self._side(self._history.blob(stages["2"]), head if self._history.index_in(head) == stages["2"] else "")
        theirs = self._side(self._history.blob(stages["3"]))
        return (
            Sides([ours, theirs], self._side(self._history.blob(base)) if base else None) if ours and theirs else None
        )

    def _side_at(self, commit: str) -> Side | None:
        blob = self._history.index_in(commit)
        return self._side(self._history.blob(blob), commit) if blob else None

    def _side(self, data: bytes | None, commit: str = "") -> Side | None:
        history = self._history
        if not (data and (seals := seals_in(data))):
            return None
        with contextlib.suppress(TfbuildError):
            git_folder = history.folder_in(commit) if commit else history.folder
            index = parse_index(data, history.records / INDEX)
            return Side(history, data, index, seal=seals[0], commit=commit, git_folder=git_folder)
        return None
