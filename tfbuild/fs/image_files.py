"""Reads the files of an example with as few system calls as possible."""

import errno
import os
import stat
from pathlib import Path

from tfbuild.fs.paths import lost_folder, lost_folder_error
from tfbuild.model.problems import BadExample, Reason

MAX_BYTES = 512 * 2**20
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def read_file(path: str, expected_size: int = 0) -> bytes:
    """Raises BadExample if the file is missing, unreadable or too large."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang the build
        try:
            # Each system call hands the GIL to another thread, so a file of the expected size is spared its stat.
            if 0 < expected_size < MAX_BYTES and len(data := os.read(descriptor, expected_size + 1)) == expected_size:
                return data
            return _read_whole(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _NOT_THE_FILES_FAULT:
            raise
        if error.errno not in (errno.ENOENT, errno.ELOOP):
            text = f"cannot be read ({error.strerror}). Check its permissions and its disk"
            raise BadExample(text, Reason.UNREADABLE_FILE) from None
        if link := lost_folder(Path(path).parent):
            raise lost_folder_error(link) from None
        found = "a link that leads nowhere" if os.path.islink(path) else "missing"
        raise BadExample(f"is {found}. Restore the image, or remove what refers to it", Reason.MISSING_FILE) from None


def _read_whole(descriptor: int) -> bytes:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise BadExample("is not a file. Remove it", Reason.UNREADABLE_FILE)
    if status.st_size >= MAX_BYTES:
        raise BadExample("is over the limit of 512 MiB for an image. Shrink or tile it", Reason.TOO_LARGE)
    data = b""
    while len(data) < status.st_size and (more := os.pread(descriptor, status.st_size - len(data), len(data))):
        data += more
    return data
