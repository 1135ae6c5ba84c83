"""Bytes that move from memory to a temporary file when they grow large."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk

MOST_IN_MEMORY = 2 << 20
_WORTH_SETTING_ASIDE = 1 << 15


class Spool:
    """The file has no name, so a crash leaves nothing behind. It is not mapped, since that would count as memory."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` need not exist. None is the system's temporary folder."""
        self._folder, self._unwritten = folder, bytearray()
        self._descriptor, self._size = -1, 0
        self._reading = threading.Lock()  # threads that take turns at each short read only hand the GIL around

    @property
    def is_on_disk(self) -> bool:
        return self._descriptor >= 0

    def append(self, data: bytes) -> int:
        """Returns where the data starts."""
        self._unwritten += data
        self._size += len(data)
        if len(self._unwritten) > MOST_IN_MEMORY:
            self._write()
        return self._size - len(data)

    def set_aside(self, data: bytes) -> Callable[[], bytes]:
        """Returns a function that gives the data back. Small data stays where it is."""
        if len(data) < _WORTH_SETTING_ASIDE:
            return lambda: data
        start = self.append(data)
        self.flush()
        return partial(self.read, [start], [len(data)])

    def flush(self) -> None:
        """Makes all that was appended readable."""
        if self.is_on_disk and self._unwritten:
            self._write()

    def read(self, starts: Sequence[int], lengths: Sequence[int]) -> bytes:
        """These ranges, joined."""
        if not self.is_on_disk:
            return b"".join([self._unwritten[at : at + length] for at, length in zip(starts, lengths, strict=True)])
        with self._reading, self._explained():
            data = b"".join(map(os.pread, repeat(self._descriptor), lengths, starts))
            return data if len(data) == sum(lengths) else b"".join(map(self._read_fully, starts, lengths))

    def _read_fully(self, start: int, length: int) -> bytes:
        """One call may return less than it is asked for, and never returns 2 GiB."""
        data = b""
        while len(data) < length:
            if not (more := os.pread(self._descriptor, length - len(data), start + len(data))):
                raise OSError("the file was cut short")
            data += more
        return data

    def _write(self) -> None:
        with self._explained():
            if not self.is_on_disk:
                if self._folder:
                    disk.make_folder(self._folder)
                with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            disk.write(self._descriptor, [bytes(self._unwritten)])
        self._unwritten.clear()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with explained(self._folder or tempfile.tempdir or "TMPDIR"):
                yield
        except TfbuildError as error:
            other = "" if self._folder else " TMPDIR chooses another folder."
            raise TfbuildError(f"cannot use a temporary file in {error}{other}") from error
