"""Finds and reads the versions of a dataset's index in git, also from before the dataset was renamed or moved."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.index.files import INDEX, IndexFiles, parse_index
from tfbuild.index.git import git, git_text, read_blobs
from tfbuild.model.index import Index
from tfbuild.model.settings import FILE_NAME
from tfbuild.text import nfc, shown

EVERY_COMMIT = ("--all", "--reflog")
_HASH = re.compile(rb'",\d+,"([0-9a-f]{32})"')  # in a member's row, after its key and size


class Version(NamedTuple):
    """A version of a file in a `records` folder, and the commit that wrote it."""

    commit: str
    folder: str
    blob: str


class History:
    """The git history of one index, which is empty outside a repository. Folders are relative to the work tree."""

    def __init__(self, records: Path) -> None:
        self.records = records
        self._folders: dict[str, str] = {}

    @cached_property
    def top(self) -> Path:
        return Path(git_text(self.records, "rev-parse", "--show-toplevel") or self.records)

    @cached_property
    def folder(self) -> str:
        return git_text(self.records, "rev-parse", "--show-prefix").removesuffix("/")

    def ask(self, *arguments: str) -> str:
        """Runs a git command at the top of the work tree."""
        return git_text(self.top, *arguments)

    def commit(self, name: str) -> str:
        """Returns the id of the commit with this name, or "" if there is none."""
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def blob(self, name: str) -> bytes | None:
        return git(self.top, "cat-file", "blob", name)

    def index_in(self, commit: str) -> str:
        """Returns the id of the blob that is the dataset's `index.json` in a commit, or "" if there is none."""
        folder = commit and self.folder_in(commit)
        return folder and self.ask("rev-parse", "--verify", "--quiet", f"{commit}:{folder}/{INDEX}")

    def folder_in(self, commit: str) -> str:
        """Returns the folder in which a commit has the dataset's index, or "" if there is none."""
        if commit not in self._folders:
            unmoved = git(self.top, "cat-file", "-e", f"{commit}:{self.folder}/{INDEX}") is not None
            self._folders[commit] = self.folder if unmoved else self._former_folder(commit)
        return self._folders[commit]

    def _former_folder(self, commit: str) -> str:
        """Finds the dataset under an earlier name, among those that no longer exist."""
        paths = self.ask("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
        candidates = {}
        for folder in (path.removesuffix(f"/{INDEX}") for path in paths if path.endswith(f"/records/{INDEX}")):
            if not (self.top / folder).with_name(FILE_NAME).exists():
                lists = self.ask("ls-tree", f"{commit}:{folder}/index").splitlines()
                candidates[folder] = image_hashes(read_blobs(self.top, (line.split()[2] for line in lists)))
        return former_self(self._images, candidates) if candidates else ""

    @cached_property
    def _images(self) -> set[bytes]:
        return image_hashes(path.read_bytes() for path in (self.records / "index").glob("*.jsonl"))

    def versions(self, name: str, *selection: str) -> Iterator[Version]:
        """Yields the versions of a file in any dataset's `records`, newest first. `selection` is for `git log`."""
        escaped = re.sub(r"[][*?\\]", r"\\\g<0>", name)
        folders = ("**/records", re.sub(r"[][*?\\]", r"\\\g<0>", self.folder))  # the second may be a link's target
        options = ("--format=%H", "--raw", "-z", "--no-abbrev", "--no-renames", "--full-history", "--root", "-m")
        settings = ("-c", "log.diffMerges=separate", "-c", "log.showSignature=false")
        paths = (f":(glob){folder}/{escaped}" for folder in folders)
        fields = iter(self.ask(*settings, "log", *options, *selection, "--", *paths).split("\0"))
        commit = ""
        for field in map(str.strip, fields):
            if not field.startswith(":"):
                commit = field
                continue
            blob, path = field.split()[3], next(fields)
            if blob.strip("0"):
                yield Version(commit, path.removesuffix(f"/{name}"), blob)

    @cached_property
    def uncommitted(self) -> list[bytes]:
        """The JSON files that git holds outside its commits, such as those of a patch or of a dropped stash."""
        found = self.ask("fsck", "--connectivity-only", "--unreachable", "--no-progress")
        # What is staged, or was staged in a conflict, counts as reachable.
        found += "\n" + self.ask("ls-files", "--stage", "--resolve-undo", "--", ":(glob)**/records/**")
        blobs = read_blobs(self.top, set(re.findall(r"^(?:\w+ blob|\d+) ([0-9a-f]{40,})", found, re.MULTILINE)))
        return [data for data in blobs if data.startswith(b"{")]


def former_self(images: set[bytes], candidates: Mapping[str, set[bytes]]) -> str:
    """Returns the candidate that shares most of a dataset's images, if those are half of the smaller one's or more."""
    shared = {name: len(images & others) for name, others in candidates.items()}
    fits = (name for name, count in shared.items() if count and 2 * count >= min(len(images), len(candidates[name])))
    return max(fits, key=shared.__getitem__, default="")


def image_hashes(lists: Iterable[bytes]) -> set[bytes]:
    """Finds the hashes without parsing the lists, since a merge may have damaged them."""
    return {hash for data in lists for hash in _HASH.findall(data)}


def commit_of(folder: Path, name: str) -> str:
    """Returns the id of the one commit that a name means, or else nothing."""
    found = (git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}") or b"").strip()
    return found.decode() if found.isalnum() else ""


def find_revision(folder: Path, name: str) -> "Revision":
    if git(folder, "rev-parse", "--git-dir") is None:
        raise ConfigError(
            f"{shown(folder)} is not in a git repository, or git is not installed. "
            "To compare with a commit, commit the index first."
        )
    if not (commit := commit_of(folder, name)):
        raise ConfigError(
            f'git knows no commit "{name}". Give one branch, tag or commit, such as HEAD or origin/main; '
            "a shallow clone may have to `git fetch` it first."
        )
    return Revision(folder, name, commit)


class Revision(NamedTuple):
    """A commit that the user named."""

    folder: Path  # anywhere in a work tree. Paths are relative to it
    name: str
    commit: str

    def index_at(self, records: str) -> "IndexAt":
        """`records` is the path of the index's folder."""
        listing = self.listing(f"{records}/{INDEX}", f"{records}/index/")
        ids = {nfc(path).removeprefix(nfc(f"{records}/")): id for path, id in listing.items()}
        folder = Path(f"{self.name}:{os.path.relpath(self.folder / records)}")
        data = self.content(ids[INDEX]) if INDEX in ids else None
        return IndexAt(folder, data, None if data is None else parse_index(data, folder / INDEX), self, ids)

    def listing(self, *paths: str) -> dict[str, str]:
        """Returns git's id for each entry that the paths name, by its path."""
        output = self._git("--literal-pathspecs", "ls-tree", "-z", self.commit, "--", *paths)
        entries = (os.fsdecode(entry).partition("\t") for entry in output.split(b"\0") if entry)
        return {path: about.split()[-1] for about, _, path in entries}

    def content(self, id: str) -> bytes:
        return self._git("cat-file", "blob", id)

    def _git(self, *arguments: str) -> bytes:
        output = git(self.folder, *arguments)
        if output is None:
            raise TfbuildError(f"git cannot read the files of {self.name}. Run `git fetch`, or else `git fsck`.")
        return output


class IndexAt(IndexFiles):
    """An index and its lists, as a commit holds them."""

    def __init__(
        self, folder: Path, data: bytes | None, index: Index | None, revision: Revision, ids: dict[str, str]
    ) -> None:
        """`ids` has git's id for each file, by its name."""
        super().__init__(folder, data, index)
        self._revision, self._ids = revision, ids

    def read(self, name: str) -> bytes | None:
        return self._revision.content(self._ids[nfc(name)]) if nfc(name) in self._ids else None

    def image_hashes(self) -> set[bytes]:
        return image_hashes(read_blobs(self._revision.folder, (id for name, id in self._ids.items() if name != INDEX)))
