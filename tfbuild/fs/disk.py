"""Writes to disk. Every change to an output folder goes through this module, so that tests can fail each step."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfbuild.errors import explained

_MAX_PIECES = 1024  # IOV_MAX
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL, errno.ENOSYS)


def create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)


def write(descriptor: int, pieces: Sequence[bytes]) -> None:
    for start in range(0, len(pieces), _MAX_PIECES):
        batch = pieces[start : start + _MAX_PIECES]
        written = os.writev(descriptor, batch)
        if written < sum(map(len, batch)):
            rest = memoryview(b"".join(batch))[written:]
            while rest:
                rest = rest[os.write(descriptor, rest) :]


def start_writeback(descriptor: int) -> None:
    """Asks the kernel to start writing the file out, and to leave the page cache to the source files."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync(descriptor: int) -> None:
    """Makes a file or folder survive a power cut. On macOS, `fsync` leaves the data in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Some network file systems lack it. After any other error, `fsync` could report success for lost data.
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def rename(source: Path, target: Path) -> None:
    os.replace(source, target)


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def remove(path: Path) -> None:
    """Removes a file or an empty folder, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        (os.rmdir if path.is_dir() and not path.is_symlink() else os.unlink)(path)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


# The functions below change the disk only through those above.


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with explained(path):
            sync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_file(path: Path, durable: bool = True) -> Iterator[int]:
    """Opens a file for writing. It is synced at the end, or removed if anything fails."""
    with explained(path):
        descriptor = create(path)
        try:
            yield descriptor
            if durable:
                sync(descriptor)
        except BaseException:
            with contextlib.suppress(OSError):
                remove(path)
            raise
        finally:
            os.close(descriptor)


def write_file(path: Path, data: bytes, durable: bool = True) -> None:
    with new_file(path, durable) as descriptor:
        write(descriptor, [data])


def replace_file(path: Path, data: bytes, scratch: Path, durable: bool = True) -> None:
    """Replaces a file atomically. `scratch` is a folder on the same file system."""
    write_file(temporary := scratch / "replacing", data, durable)
    rename(temporary, path)


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_tree(path: Path) -> None:
    if not path.is_symlink():
        for name in names_in(path):
            remove_tree(path / name)
    remove(path)
