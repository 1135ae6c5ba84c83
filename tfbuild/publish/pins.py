"""Keeps a version's files for as long as a trainer reads them, whatever is published meanwhile.

A *pin* is a folder of hard links, which are named by their hashes. All the readers of a version share one, and hold a
shared lock in it, which the kernel frees if they die. A pin that nobody holds is removed by the next who comes along.
"""

import atexit
import contextlib
import fcntl
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.lock import exclusively
from tfbuild.fs.stamps import STAMP, file_stamp, stamp_of, without_ctime
from tfbuild.publish import state_files

_MOST_NOTES = 200_000

PINS = ".tfbuild.readers"  # in the folder of the shards
_HASH = re.compile(r"[0-9a-f]{32}")
_LOCK = "lock"


class Relinks:
    """Notes which changes of a file's ctime came only from making or removing a hard link.

    Otherwise a build would hash every shard again after each training run, since a ctime is part of a stamp.
    """

    def __init__(self, file: Path) -> None:
        self._file = file

    @cached_property
    def _spans(self) -> dict[bytes, tuple[int, int]]:
        """By stamp without its ctime: the first and last ctime, between which only links came and went."""
        return state_files.load(self._file, dict[bytes, tuple[int, int]]) or {}

    def explain(self, earlier: bytes, now: bytes) -> bool:
        """Whether a file with the stamp `now` has the content that it had with the stamp `earlier`."""
        if (rest := without_ctime(now)) != without_ctime(earlier) or rest not in self._spans:
            return False
        first, last = self._spans[rest]
        return first <= _ctime(earlier) <= last == _ctime(now)

    @contextmanager
    def noting(self, path: Path) -> Iterator[None]:
        """Surrounds the making or removal of a link to a file."""
        with open(path, "rb", buffering=0) as file:
            before = stamp_of(os.fstat(file.fileno()))
            yield
            status = os.fstat(file.fileno())
        first, last = self._spans.pop(rest := without_ctime(before), (0, -1))
        if status.st_nlink:
            self._spans[rest] = first if last == _ctime(before) else _ctime(before), status.st_ctime_ns

    def save(self) -> None:
        """The caller keeps other processes from saving between its first note and this."""
        state_files.save(self._file, dict(islice(self._spans.items(), max(0, len(self._spans) - _MOST_NOTES), None)))


def _ctime(stamp: bytes) -> int:
    ctime: int = STAMP.unpack(stamp)[2]
    return ctime


_held: "weakref.WeakSet[Pin]" = weakref.WeakSet()


class Replaced(Exception):
    """A file is no longer the one that was to be pinned."""


def relinks_of(output: Path) -> Relinks:
    return Relinks(output / PINS / "relinks")


class Pin:
    """Holds a pin until this object is gone."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder = folder
        self.release = weakref.finalize(self, _release, descriptor, folder.parent.parent)


def pin_version(output: Path, index_hash: str, files: Mapping[str, tuple[Path, bytes]]) -> Pin:
    """Raises OSError where a pin cannot be made.

    `files` has, by hash, each file to add and the stamp that it must still have. The index is among them.
    """
    folder = output / PINS / index_hash
    _remove_all_at_exit(output)
    with _changing(output) as relinks:
        if files:
            disk.make_folder(folder)
        descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            for hash, (path, stamp) in files.items():
                _link(path, stamp, folder / hash, relinks)
            _remove_unused(output, relinks, current_too=False)
        except BaseException:
            os.close(descriptor)
            _remove_unused(output, relinks, current_too=True)
            raise
    _held.add(pin := Pin(folder, descriptor))
    return pin


def _link(path: Path, stamp: bytes, link: Path, relinks: Relinks) -> None:
    if without_ctime(file_stamp(link)) == without_ctime(stamp):
        return
    disk.remove(unchecked := link.with_name("unchecked"))
    try:
        with relinks.noting(path):
            os.link(os.path.realpath(path), unchecked)
            if without_ctime(file_stamp(unchecked)) != without_ctime(stamp):
                raise Replaced
            disk.rename(unchecked, link)
    except FileNotFoundError:
        raise Replaced from None


def remove_unused_pins(output: Path, *, current_too: bool, wait: bool = True) -> None:
    """Frees the space of old versions that nobody reads. The pin of the current version takes none.

    A failure is ignored, since the pins may be another user's, and the next try may do better.
    """
    with contextlib.suppress(OSError, TfbuildError):
        if any(map(_HASH.fullmatch, disk.names_in(output / PINS))):
            with _changing(output, wait=wait) as relinks:
                _remove_unused(output, relinks, current_too=current_too)


@contextlib.contextmanager
def _changing(output: Path, *, wait: bool = True) -> Iterator[Relinks]:
    if not (output / PINS / ".gitignore").exists():
        disk.make_folder(output / PINS)
        disk.write_file(output / PINS / ".gitignore", b"*\n", durable=False)
    with exclusively(output / PINS / _LOCK, wait=wait):
        relinks = relinks_of(output)
        try:
            yield relinks
        finally:
            relinks.save()


def _remove_unused(output: Path, relinks: Relinks, *, current_too: bool) -> None:
    for name in filter(_HASH.fullmatch, disk.names_in(output / PINS)):
        folder = output / PINS / name
        with contextlib.suppress(OSError), open(folder / _LOCK, "ab") as lock:
            # The index has a second link for as long as it is the published one.
            if not current_too and (folder / name).exists() and (folder / name).stat().st_nlink > 1:
                continue
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for each in filter(_HASH.fullmatch, disk.names_in(folder)):
                with relinks.noting(folder / each):
                    disk.remove(folder / each)
            lock.close()  # NFS would keep the name of an open file
            disk.remove_tree(folder)


def _release(descriptor: int, output: Path) -> None:
    """The current version's links take no space, and stay until the process ends for its next reader."""
    os.close(descriptor)
    # The garbage collector may call this while the same thread is making another pin.
    remove_unused_pins(output, current_too=False, wait=False)


@cache
def _remove_all_at_exit(output: Path) -> None:
    def remove() -> None:
        for pin in list(_held):
            pin.release()
        remove_unused_pins(output, current_too=True)

    atexit.register(remove)
