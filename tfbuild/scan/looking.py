"""Lists folders and takes stamps. On a cluster the workers share that, since each request waits for a file server.

A worker may see another disk, or other inodes, and a wrong answer would look like changed or deleted files. So this
machine compares one stamp of each answer with its own, and looks for itself if they differ.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any, TypeVar

from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.fs.dependencies import FolderContent, Listings, list_folder, settled_stamp
from tfbuild.fs.file_system import LOCAL_DISK, FileSystem, is_local
from tfbuild.fs.stamps import DISTRUSTED, MISSING, STAMP, file_stamps

T = TypeVar("T")
_MOST_JOBS = 4096
_STAMPS_PER_IMAGE = 4  # so many take about as long as checking a tiny image


def workers_look(system: FileSystem, executor: Executor) -> bool:
    """The stamps in an archive or a bucket come with its listing, which this machine has."""
    return not executor.runs_calls and is_local(system)


def take_stamps(questions: Iterable[tuple[bytes, bytes]], system: FileSystem, executor: Executor) -> Iterator[bytes]:
    """Yields `system.stamps` for each root with its paths."""
    if not is_local(system):
        yield from starmap(system.stamps, questions)
        return
    if not workers_look(system, executor):
        yield from executor.map(_StampJob(*each, light=True) for each in questions)
        return
    asked = list(questions)
    for (root, paths), stamps in zip(asked, _on_workers(file_stamps, asked, executor), strict=True):
        names = paths.split(b"\0")
        first = next((at for at, name in enumerate(names) if name), 0)
        is_alike = stamps.startswith(system.stamps(root, names[first]), first * STAMP.size)
        yield stamps if is_alike and stamps.count(MISSING) == names.count(b"") else system.stamps(root, paths)


def listed_ahead(
    folders: dict[str, list[bytes]], listings: Listings, system: FileSystem, executor: Executor
) -> Iterator[str]:
    """Yields each name of `folders`, once `listings` has what the workers found in those folders."""
    if not workers_look(system, executor):
        yield from folders
        return
    every = [(path,) for paths in folders.values() for path in paths]
    contents = _on_workers(_listing, every, executor)
    for name, paths in folders.items():
        for path, content in zip(paths, contents, strict=False):
            if content and content.stamp == settled_stamp(system, path) != DISTRUSTED:
                listings[path] = content
        yield name


def _listing(path: bytes) -> FolderContent | None:
    with contextlib.suppress(OSError):
        return list_folder(LOCAL_DISK, path)
    return None


class _StampJob(Job[bytes]):
    root: bytes
    paths: bytes

    def run(self, executor: Executor, advance: Advance) -> bytes:
        return file_stamps(self.root, self.paths)

    def portable_images(self) -> int:
        return self.paths.count(0) // _STAMPS_PER_IMAGE


class _Calls(Job[list[Any]]):
    function: Callable[..., Any]
    arguments: list[tuple[bytes, ...]]

    def run(self, executor: Executor, advance: Advance) -> list[Any]:
        return list(starmap(self.function, self.arguments))


def _on_workers(function: Callable[..., T], arguments: Sequence[tuple[bytes, ...]], executor: Executor) -> Iterator[T]:
    step = len(arguments) // _MOST_JOBS + 1
    batches = (list(arguments[start : start + step]) for start in range(0, len(arguments), step))
    for results in executor.map(_Calls(function, batch) for batch in batches):
        yield from results
