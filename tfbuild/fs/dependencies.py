"""Asks the file system the questions that a source depends on, so that they can be asked again."""

import os
import time
from typing import Literal

from msgspec import Struct

from tfbuild.fs.stamps import DISTRUSTED, file_stamp, if_settled
from tfbuild.hashing import digest, digest_file
from tfbuild.images.check import SNIFF_BYTES, sniff


class Dependency(Struct, array_like=True, gc=False):
    """A source's question to the file system, and the answer. While all answers hold, it is not read again."""

    question: Literal["listing", "kind", "format", "content", "never"]
    path: bytes
    answer: str
    stamp: bytes = b""  # while a file keeps it, its content is not hashed


def listing_answer(names: list[str], folders: list[str]) -> str:
    """A hash of a folder's names, then one of those that are folders."""
    return "".join(digest(os.fsencode("\0".join(each))) for each in (names, folders))


def _listing_holds(dependency: Dependency) -> bool:
    # A folder's own times do not prove its names, since network and FUSE file systems do not keep them.
    path, stamp = dependency.path, settled_stamp(dependency.path)
    if stamp == dependency.stamp != DISTRUSTED:
        return dependency.answer.startswith(digest(b"\0".join(os.listdir(path))))
    with os.scandir(os.fsdecode(path)) as scan:
        entries = list(scan)
    folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    if listing_answer([entry.name for entry in entries], folders) != dependency.answer:
        return False
    dependency.stamp = stamp
    return True


def kind_answer(path: bytes) -> str:
    if os.path.isdir(path):
        return f"folder {digest(os.path.realpath(path))}"
    return "file" if os.path.exists(path) else "dangling" if os.path.islink(path) else ""


def format_answer(path: bytes) -> str:
    """The image format of a regular file, "folder", or nothing."""
    if not os.path.isfile(path):
        return "folder" if os.path.isdir(path) else ""
    with open(path, "rb") as file:
        return sniff(file.read(SNIFF_BYTES)) or ""


def settled_stamp(path: bytes) -> bytes:
    """To be taken before the file is read."""
    now = time.time_ns()
    return if_settled(file_stamp(path), now)


def still_holds(dependency: Dependency) -> bool:
    """A file that was only touched holds, and its new signature is noted."""
    path = dependency.path
    try:
        match dependency.question:
            case "listing":
                return _listing_holds(dependency)
            case "kind":
                return kind_answer(path) == dependency.answer
            case "format":
                return format_answer(path) == dependency.answer
            case "content" if file_stamp(path) == dependency.stamp:
                return True
            case "content" if dependency.answer:
                settled = settled_stamp(path)
                if digest_file(os.fsdecode(path)) == dependency.answer:
                    dependency.stamp = settled
                    return True
    except OSError:
        pass
    return False
