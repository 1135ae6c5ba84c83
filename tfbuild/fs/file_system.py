"""The interface through which every source is read, and the local disk, which implements it."""

import contextlib
import errno
import os
import re
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path
from typing import AnyStr, BinaryIO, Protocol, cast

from tfbuild.errors import TfbuildError
from tfbuild.fs import stamps
from tfbuild.fs.stamps import file_stamp
from tfbuild.hashing import digest, digest_stream
from tfbuild.model.names import IMAGE_EXTENSIONS, LFS_POINTER, LFS_PROBLEM, extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.store import Store
from tfbuild.text import shown

ARCHIVE = re.compile(r"\.(?:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))(?=/|$)", re.IGNORECASE)
# Formats look for files in the folders above a source. From here, those are neither other buckets nor local folders.
BUCKETS = "/dev/null/buckets/"
IN_BUCKET = re.compile(f"{BUCKETS}(?:s3|gs):[^/]+")  # how the path of an object starts
BUCKET_SCHEMES = ("s3://", "gs://")

MAX_BYTES = 512 * 2**20
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

AnyPath = str | bytes | Path


class PathKind(Enum):
    """What a path leads to, once links are followed."""

    FILE = auto()
    FOLDER = auto()
    SPECIAL = auto()  # a pipe or a device
    BROKEN_LINK = auto()
    MISSING = auto()


class FolderEntry(Protocol):
    """One name in a folder. `os.DirEntry` fits this, so the local disk makes no second object for each image."""

    @property
    def name(self) -> str: ...
    def is_dir(self, *, follow_symlinks: bool = True) -> bool: ...
    def is_symlink(self) -> bool: ...


class NotAFile(OSError):
    """A folder, a pipe or a device is where a regular file should be."""


class FileTooLarge(OSError):
    """A file is over the limit that the caller gave."""


class FileSystem(ABC):
    """Read-only access to files by their absolute paths. A fault of one file is raised as OSError.

    Jobs carry this object to other threads and machines, so it must be safe for threads and survive pickling.
    """

    @abstractmethod
    def entries(self, folder: AnyPath) -> AbstractContextManager[Iterable[FolderEntry]]:
        """Lists a folder. The order is arbitrary, but the same as that of `names`."""

    @abstractmethod
    def kind(self, path: AnyPath) -> PathKind:
        """Returns what is at a path."""

    @abstractmethod
    def real_path(self, path: AnyPath) -> Path:
        """Returns the path with every link followed."""

    @abstractmethod
    def open(self, path: AnyPath) -> BinaryIO:
        """Opens a file for reading."""

    @abstractmethod
    def read_regular(self, path: str, expected_size: int, limit: int) -> bytes:
        """Reads a whole file, or raises NotAFile or FileTooLarge. `expected_size` is a hint, and 0 if unknown."""

    @abstractmethod
    def stamps(self, root: bytes, paths: bytes) -> bytes:
        """Returns the joined stamps (see `stamps.py`) of NUL-separated paths, each absolute or relative to `root`."""

    # The rest follows from the methods above. An implementation overrides those for which it has a quicker way.

    def names(self, folder: AnyStr) -> list[AnyStr]:
        with self.entries(folder) as entries:
            return [os.fsencode(each.name) if isinstance(folder, bytes) else each.name for each in entries]

    def is_file(self, path: AnyPath) -> bool:
        return self.kind(path) is PathKind.FILE

    def is_folder(self, path: AnyPath) -> bool:
        return self.kind(path) is PathKind.FOLDER

    def exists(self, path: AnyPath) -> bool:
        return self.kind(path) not in (PathKind.MISSING, PathKind.BROKEN_LINK)

    def read(self, path: AnyPath, size: int = -1) -> bytes:
        """Reads a file, or its first `size` bytes."""
        with self.open(path) as file:
            return file.read(size)

    def digest(self, path: AnyPath) -> str:
        with self.open(path) as file:
            return digest_stream(file)

    def stamp(self, path: bytes) -> bytes:
        return self.stamps(b"/", path)

    def stamp_helper_command(self) -> list[str] | None:
        """Returns the command of a process that takes stamps (see `stamps.py`), if such processes save time."""
        return None

    def local_file(self, path: Path) -> Path:
        """Returns a file on the local disk with the same content, which lasts until `close`."""
        return path

    # These matter only where files have to be downloaded.

    def keep_copies(self, store: Store | None) -> None:  # noqa: B027
        """Allows it to keep downloads, and to put what it finds out into `store`. A build calls this under its lock."""

    def for_worker(self, paths: Iterable[str]) -> "FileSystem":
        """Returns what to send to another machine that is to read these files."""
        return self

    def prefetch(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Says that `read_regular` will soon be called for these."""

    def release(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Says that these are in a finished shard."""

    def release_all(self) -> None:  # noqa: B027
        """Says that the build has succeeded."""

    def close(self) -> None:  # noqa: B027
        """Frees temporary files and threads."""


# The local disk. Its methods run once for each image, so they make few system calls.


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

    def read(self, path: AnyPath, size: int = -1) -> bytes:
        with open(path, "rb", buffering=0 if size < 0 else -1) as file:  # a whole file needs no buffer
            return file.read(size)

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


# The paths that settings give, and links to folders that are gone


def locate(folder: Path, written: str, system: FileSystem = LOCAL_DISK) -> Path:
    """Returns the absolute form of a path that is relative to `folder`, and may have `~` or Windows' backslashes."""
    if written.startswith(BUCKET_SCHEMES):
        return Path(os.path.normpath(BUCKETS + written.replace("://", ":", 1)))
    path = Path(os.path.abspath(folder / os.path.expanduser(written)))
    return path if "\\" not in written or system.exists(path) else locate(folder, written.replace("\\", "/"), system)


def in_bucket(path: Path) -> bool:
    return bool(IN_BUCKET.match(str(path)))


def as_written(path: Path, folder: Path) -> str:
    """The reverse of `locate`: a URL, or else a path that is relative to `folder`."""
    if in_bucket(path):
        return str(path).removeprefix(BUCKETS).replace(":", "://", 1)
    return os.path.relpath(path, folder)


def leads_into_store(written: str) -> bool:
    """Whether a path from the settings may lead into an archive or a bucket."""
    return written.startswith(BUCKET_SCHEMES) or bool(ARCHIVE.search(written.replace("\\", "/")))


def as_plain_folders(path: Path) -> Path:
    """Returns the path as if its bucket and its archives were folders, named without scheme and extension."""
    return Path(ARCHIVE.sub("", IN_BUCKET.sub(lambda bucket: "/" + bucket[0].partition(":")[2], str(path))))


def lost_folder(system: FileSystem, path: Path) -> Path | None:
    """Returns the broken link at or above a missing path. A link that is named like an image is only a bad image."""
    if "\0" not in str(path):
        for each in (path, *path.parents):
            if (kind := system.kind(each)) is not PathKind.MISSING:
                is_image = each == path and extension(each.name) in IMAGE_EXTENSIONS
                return each if kind is PathKind.BROKEN_LINK and not is_image else None
    return None


def lost_folder_error(link: Path) -> TfbuildError:
    return TfbuildError(f"{shown(link)} is a link that leads nowhere. Mount its disk, or remove the link.")


# Reading an example's file. A fault of that file is told from a fault of the machine.


def join_path(root: str, path: str) -> str:
    """Works like `os.path.join`, in a fifth of the time for the usual case."""
    return f"{root}/{path}" if root and root[-1] != "/" and path[:1] != "/" else os.path.join(root, path)


def read_file(system: FileSystem, path: str, expected_size: int = 0) -> bytes:
    """Returns the file's bytes. Raises BadExample if it is missing, unreadable or too large."""
    try:
        return system.read_regular(path, expected_size, MAX_BYTES)
    except NotAFile:
        raise BadExample("is not a file. Remove it", Reason.UNREADABLE_FILE) from None
    except FileTooLarge:
        raise BadExample("is over the limit of 512 MiB for a file. Shrink or divide it", Reason.TOO_LARGE) from None
    except OSError as error:
        if error.errno in _NOT_THE_FILES_FAULT:
            raise
        if error.errno not in (errno.ENOENT, errno.ELOOP):
            text = f"cannot be read ({error.strerror}). Check its permissions and its disk"
            raise BadExample(text, Reason.UNREADABLE_FILE) from None
        if link := lost_folder(system, Path(path).parent):
            raise lost_folder_error(link) from None
        found = "a link that leads nowhere" if system.kind(path) is PathKind.BROKEN_LINK else "missing"
        raise BadExample(f"is {found}. Restore it, or remove what refers to it", Reason.MISSING_FILE) from None


def read_unchanged(system: FileSystem, path: str, hash: str, *, size: int = 0) -> bytes:
    """The file is hashed again, so that the index never describes other bytes than the shard holds."""
    if digest(data := read_file(system, path, size)) != hash:
        if data.startswith(LFS_POINTER):
            raise TfbuildError(f"{shown(path)} is needed for a shard that has to be written, but {LFS_PROBLEM}.")
        raise TfbuildError(f"{shown(path)}: changed during the build. Run it again.")
    return data
