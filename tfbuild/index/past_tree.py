"""Shows a work tree as it was at a commit, without checking all of it out and without changing the repository."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfbuild.index.git import git, git_text, read_blobs
from tfbuild.model.names import LFS_POINTER

_LINK, _FILES = "120000", ("100644", "100755")


@contextmanager
def folder_at(commit: str, folder: Path, reaches: list[Path], is_needed: Callable[[str], bool]) -> Iterator[Path]:
    """Yields a temporary twin of `folder`. Files that have changed are the commit's, and all else is a link.

    What git does not track is as it is today. Relative paths lead as far out as `reaches` do. Of the files in Git LFS,
    only those that `is_needed` takes are fetched.
    """
    top = Path(os.path.normpath(folder / git_text(folder, "rev-parse", "--show-cdup")))
    base = Path(os.path.commonpath([top, *reaches]))
    old, new = _changes(top, commit)
    with tempfile.TemporaryDirectory(prefix="tfbuild-") as temporary:
        twin = Path(temporary, top.relative_to(base))
        (twin / folder.relative_to(top)).mkdir(parents=True, exist_ok=True)
        for path in (*old, *new):
            (twin / path).parent.mkdir(parents=True, exist_ok=True)
        blobs = read_blobs(top, [id for _, id in old.values()])
        for (name, (mode, _)), data in zip(old.items(), blobs, strict=False):
            if data.startswith(LFS_POINTER) and is_needed(name):
                data = git(top, "cat-file", "--filters", f"{commit}:{name}") or data
            if not os.path.lexists(twin / name):
                (twin / name).symlink_to(os.fsdecode(data)) if mode == _LINK else (twin / name).write_bytes(data)
        _link_the_rest(base, Path(temporary), {top / name for name in new})
        yield twin / folder.relative_to(top)


def _changes(top: Path, commit: str) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Returns the mode and the id of each of the commit's files that differs now, and the files that it lacks."""
    words = git_text(top, "diff", "--raw", "--no-abbrev", "--no-renames", "--no-relative", "-z", commit, "--").split(
        "\0"
    )
    old, new = {}, []
    for about, name in zip(words[::2], words[1::2], strict=False):
        mode, _, id, _, status = about.lstrip(":").split()
        if status == "A":
            new.append(name)
        elif mode in (_LINK, *_FILES) and not {"", ".."} & {*name.split("/")}:
            old[name] = mode, id
    # A whole folder that git does not know may be data that is kept out of it. A lone file is more likely new.
    unknown = git_text(top, "ls-files", "--others", "--exclude-standard", "--directory", "-z").split("\0")
    return old, new + [name for name in unknown if name and not name.endswith("/")]


def _link_the_rest(real: Path, twin: Path, left_out: set[Path]) -> None:
    for path in real.iterdir() if real.is_dir() else ():
        if not os.path.lexists(own := twin / path.name):
            if path not in left_out:
                own.symlink_to(path)
        elif own.is_dir() and not own.is_symlink():
            _link_the_rest(path, own, left_out)
