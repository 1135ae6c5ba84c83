"""Reads an index from a git commit."""

import os
from pathlib import Path

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.index.files import INDEX, IndexFiles
from tfbuild.index.git import git, read_blobs
from tfbuild.index.history import image_hashes
from tfbuild.text import nfc, shown


def commit_of(folder: Path, name: str) -> str:
    """Returns the id of the one commit that a name means, or else nothing."""
    found = (git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}") or b"").strip()
    return found.decode() if found.isalnum() else ""


class Revision:
    """A commit that the user named."""

    def __init__(self, folder: Path, name: str) -> None:
        """Paths are relative to `folder`, which is anywhere in a work tree."""
        self.folder, self.name = folder, name
        if git(folder, "rev-parse", "--git-dir") is None:
            raise ConfigError(
                f"{shown(folder)} is not in a git repository, or git is not installed. "
                "diff compares with a commit: commit the index first."
            )
        self.commit = commit_of(folder, name)
        if not self.commit:
            raise ConfigError(
                f'git knows no commit "{name}". Give one branch, tag or commit, such as HEAD or origin/main; '
                "a shallow clone may have to `git fetch` it first."
            )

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

    def __init__(self, revision: Revision, records: str) -> None:
        """`records` is the path of the index's folder, below the revision's."""
        self._revision = revision
        ids = revision.listing(f"{records}/{INDEX}", f"{records}/index/")
        self._ids = {nfc(path).removeprefix(nfc(f"{records}/")): id for path, id in ids.items()}
        super().__init__(Path(f"{revision.name}:{os.path.relpath(revision.folder / records)}"))

    def read(self, name: str) -> bytes | None:
        return self._revision.content(self._ids[nfc(name)]) if nfc(name) in self._ids else None

    def image_hashes(self) -> set[bytes]:
        return image_hashes(read_blobs(self._revision.folder, (id for name, id in self._ids.items() if name != INDEX)))
