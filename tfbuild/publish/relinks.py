"""Notes which changes of a file's ctime came only from making or removing a hard link.

Without these notes, a build would hash every shard again after each training run, since a ctime is part of a stamp.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

from tfbuild.fs import state_files
from tfbuild.fs.stamps import STAMP, stamp_of, without_ctime

_MOST_NOTES = 200_000


class Relinks:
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
