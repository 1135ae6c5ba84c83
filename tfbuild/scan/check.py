"""The job of hashing and checking a batch of images."""

import errno
import os
import stat
from pathlib import Path

from msgspec import Struct

from tfbuild.config.settings import ImageSettings
from tfbuild.errors import BadExample
from tfbuild.fs.paths import lost_folder, lost_folder_error
from tfbuild.hashing import digest
from tfbuild.images.check import MAX_BYTES, examine
from tfbuild.scan.cache import Checked

_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class CheckJob(Struct):
    root: str
    images: list[str | bytes]  # a path, or the image itself
    sizes: list[int]  # as the scan saw them
    trusted: list[str]  # the hash that each had when it last passed, or blank
    settings: ImageSettings


def check_images(job: CheckJob) -> list[Checked]:
    """An image that cannot be read has a blank hash."""
    return [_check(job, *each) for each in zip(job.images, job.sizes, job.trusted, strict=True)]


def _check(job: CheckJob, image: str | bytes, expected_size: int, trusted: str) -> Checked:
    size, hash = 0, ""
    try:
        data = image if isinstance(image, bytes) else read_image(os.path.join(job.root, image), expected_size)
        size, hash = len(data), digest(data)
        return Checked(size, hash, *examine(data, job.settings, hash == trusted))
    except BadExample as error:
        return Checked(size, hash, None, str(error))


def read_image(path: str, expected_size: int = 0) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang us
        try:
            # Each system call hands the GIL to another thread, so a file of the expected size is spared its stat.
            if 0 < expected_size < MAX_BYTES and len(data := os.read(descriptor, expected_size + 1)) == expected_size:
                return data
            return _read_whole(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _OUR_OWN_TROUBLE:
            raise
        if error.errno in (errno.ENOENT, errno.ELOOP):
            if link := lost_folder(Path(path).parent):
                raise lost_folder_error(link) from None
            found = "a link that leads nowhere" if os.path.islink(path) else "missing"
            raise BadExample(f"is {found}. Restore the image, or remove what refers to it") from None
        raise BadExample(f"cannot be read ({error.strerror}). Check its permissions and its disk") from None


def _read_whole(descriptor: int) -> bytes:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise BadExample("is not a file. Remove it")
    if status.st_size >= MAX_BYTES:
        raise BadExample("is over the limit of 512 MiB for an image. Shrink or tile it")
    data = b""
    while len(data) < status.st_size and (more := os.pread(descriptor, status.st_size - len(data), len(data))):
        data += more
    return data
