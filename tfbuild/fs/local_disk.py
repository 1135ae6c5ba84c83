"""The local disk as a source's file system. Its methods run once for each image, so they make few system calls."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import AnyStr, BinaryIO, cast

from tfbuild.fs import stamps
from tfbuild.fs.file_system import AnyPath, FileSystem, FileTooLarge, FolderEntry, NotAFile, PathKind
from tfbuild.fs.stamps import file_stamp
from tfbuild.hashing import digest_stream


class LocalDisk(FileSystem):
    def entries(self, folder: AnyPath) -> AbstractContextManager[Iterable[FolderEntry]]:
        return os.scandir(os.fsdecode(folder))

    def kind(self, path: AnyPath) -> PathKind:
        try:
            mode = os.stat(path).st_mode
        except (OSError, ValueError):
            return PathKind.BROKEN_LINK if os.path.islink(path) else PathKind.MISSING
        return PathKind.FILE if stat.S_ISREG(mode) else PathKind.FOLDER if stat.S_ISDIR(mode) else PathKind.SPECIAL

    def real_path(self, path: AnyPath) -> Path:
        return Path(os.path.realpath(os.fsdecode(path)))

    def open(self, path: AnyPath) -> BinaryIO:
        return open(path, "rb")

    def read_regular(self, path: str, expected_size: int, limit: int) -> bytes:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang the build
        try:
            # Each system call hands the GIL to another thread, so a file of the expected size is not statted.
            if 0 < expected_size < limit and len(data := os.read(descriptor, expected_size + 1)) == expected_size:
                return data
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise NotAFile
            if status.st_size >= limit:
                raise FileTooLarge
            data = b""
            while len(data) < status.st_size and (more := os.pread(descriptor, status.st_size - len(data), len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def digest(self, path: AnyPath) -> str:
        """Closing a file drops all of a process's POSIX locks on it. That could lose data in an SQLite database that
        `dodo.py` or the caller has open, so another process reads such a file.
        """
        if not _is_open(path):
            return super().digest(path)
        import subprocess

        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
            value = digest_stream(cast(BinaryIO, reader.stdout))
        if reader.returncode:
            raise OSError(errno.EIO, os.strerror(errno.EIO), path)
        return value

    def stamps(self, root: bytes, paths: bytes) -> bytes:
        return stamps.file_stamps(root, paths)

    def names(self, folder: AnyStr) -> list[AnyStr]:
        return os.listdir(folder)

    def is_file(self, path: AnyPath) -> bool:
        return os.path.isfile(path)

    stamp = staticmethod(file_stamp)

    def stamp_helper_command(self) -> list[str] | None:
        return [sys.executable, "-I", "-S", stamps.__file__] if sys.executable else None


def _is_open(path: AnyPath) -> bool:
    """Whether this process has the file open."""
    status = os.stat(path)
    for descriptor in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError):  # it has been closed since
            if os.path.samestat(status, os.fstat(int(descriptor))):
                return True
    return False


LOCAL_DISK = LocalDisk()


def is_local(system: FileSystem) -> bool:
    """Whether it is the plain disk, which every process sees alike. Any other may depend on this process's state."""
    return type(system) is LocalDisk
