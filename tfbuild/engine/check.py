"""The job of hashing and checking a batch of images."""

import errno
import os
import stat

from msgspec import Struct

from tfbuild.codec.images import MAX_BYTES, examine
from tfbuild.config import Images
from tfbuild.errors import BadExample
from tfbuild.hashing import digest
from tfbuild.store.cache import Checked

_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class CheckJob(Struct):
    root: str
    images: list[str | bytes]  # a path, or the image itself
    trusted: list[str]  # the hash that each had when it last passed, or blank
    settings: Images


def check_images(job: CheckJob) -> list[Checked]:
    """An image that cannot be read has a blank hash."""
    return [_check(job, image, trusted) for image, trusted in zip(job.images, job.trusted, strict=True)]


def _check(job: CheckJob, image: str | bytes, trusted: str) -> Checked:
    size, hash = 0, ""
    try:
        data = image if isinstance(image, bytes) else read_image(os.path.join(job.root, image))
        size, hash = len(data), digest(data)
        return Checked(size, hash, *examine(data, job.settings, hash == trusted))
    except BadExample as error:
        return Checked(size, hash, None, str(error))


def read_image(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang us
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise BadExample("is not a file. Remove it")
            if status.st_size >= MAX_BYTES:
                raise BadExample("is over the limit of 512 MiB for an image. Shrink or tile it")
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (more := os.read(descriptor, status.st_size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _OUR_OWN_TROUBLE:
            raise
        if error.errno in (errno.ENOENT, errno.ELOOP):
            found = "a link that leads nowhere" if os.path.islink(path) else "missing"
            raise BadExample(f"is {found}. Restore the image, or remove what refers to it") from None
        raise BadExample(f"cannot be read ({error.strerror}). Check its permissions and its disk") from None
