"""Reads an example's image or other file, and tells a fault of that file from a fault of the machine."""

import errno
import os
from pathlib import Path

from tfbuild.fs.file_system import FileSystem, FileTooLarge, NotAFile, PathKind
from tfbuild.fs.paths import lost_folder, lost_folder_error
from tfbuild.model.problems import BadExample, Reason

MAX_BYTES = 512 * 2**20
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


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
        raise BadExample("is over the limit of 512 MiB for an image. Shrink or tile it", Reason.TOO_LARGE) from None
    except OSError as error:
        if error.errno in _NOT_THE_FILES_FAULT:
            raise
        if error.errno not in (errno.ENOENT, errno.ELOOP):
            text = f"cannot be read ({error.strerror}). Check its permissions and its disk"
            raise BadExample(text, Reason.UNREADABLE_FILE) from None
        if link := lost_folder(system, Path(path).parent):
            raise lost_folder_error(link) from None
        found = "a link that leads nowhere" if system.kind(path) is PathKind.BROKEN_LINK else "missing"
        raise BadExample(f"is {found}. Restore the image, or remove what refers to it", Reason.MISSING_FILE) from None
