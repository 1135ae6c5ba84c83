"""Lists the git operations that may have merged two versions of an index. `merge_sides.py` decides which one did."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tfbuild.index.files import INDEX
from tfbuild.index.history import EVERY_COMMIT, History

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
        self._head = history.commit("HEAD")
        self._blob = history.ask("hash-object", "--no-filters", "--", f"{history.folder}/{INDEX}")
        self._changes: dict[str, dict[str, str]] = {}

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
        origins = [
            version.commit
            for seal in seals
            for version in history.versions(INDEX, f"-S{seal}", *EVERY_COMMIT, "--not", "HEAD")
        ]
        if self._blob != history.index_in(self._head):
            yield from (self.between(self._head, origin, inferred=True) for origin in origins)
            return
        unchanged = {self._head}
        for line in history.ask("rev-list", "--parents", "--topo-order", f"-{_MAX_COMMITS}", "HEAD").splitlines():
            commit, *parents = line.split()
            if commit not in unchanged:
                continue
            same = {parent for parent in parents if history.index_in(parent) == self._blob}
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
