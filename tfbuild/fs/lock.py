"""A file lock that allows one writer per folder. The kernel releases it when its holder dies, so it is never stale."""

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.text import printable, shown

_held: set[Path] = set()


class Lock:
    """A lock that this process holds."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor: int | None = descriptor

    def release(self) -> None:
        if self._descriptor is not None:
            _held.discard(self._path)
            os.close(self._descriptor)
            self._descriptor = None


def take_lock(state: Path, on_wait: Callable[[str], None]) -> Lock:
    """Takes the lock in a state folder. `on_wait` gets a message if another process holds it."""
    path = state / "lock"
    while True:
        disk.make_folder(state)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            _acquire(path, descriptor, on_wait)
            # `clean` removes the file, and a lock on a removed file guards nothing.
            if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
                os.ftruncate(descriptor, 0)
                os.pwrite(descriptor, f"process {os.getpid()} on {os.uname().nodename}".encode(), 0)
                _held.add(path)
                return Lock(path, descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _acquire(path: Path, descriptor: int, on_wait: Callable[[str], None]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = printable(os.pread(descriptor, 200, 0).decode(errors="replace")) or "another process"
        busy = f"{holder} is working in {shown(path.parent.parent)}"
        if path.resolve() in {each.resolve() for each in _held}:
            raise TfbuildError(
                f"two tasks of this run need {shown(path.parent.parent)} at once. "
                "Give each dataset an output folder of its own, or run the tasks one after the other."
            ) from None
        # Waiting only in one order keeps two runs from waiting for each other.
        if any(each > path for each in _held):
            raise TfbuildError(f"{busy}. Run the command again when it has finished.") from None
        on_wait(f"{busy}; waiting for it")
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def exclusively(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Holds a lock for a short piece of work, and waits for it in silence or raises OSError. The file stays."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):  # some mounts have no locks
                raise
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a process that was forked meanwhile shares the descriptor
        os.close(descriptor)
