"""Asks the file system the questions that a source depends on, so that they can be asked again."""

import os
import time

from tfbuild.codec.images import SNIFF_BYTES, sniff
from tfbuild.hashing import digest, digest_file
from tfbuild.model import Dependency
from tfbuild.signatures import if_settled, signature


def listing_answer(names: list[bytes]) -> str:
    # A folder's own times would be cheaper, but network and FUSE file systems do not keep them.
    return digest(b"\0".join(names))


def kind_answer(path: bytes) -> str:
    if os.path.isdir(path):
        return f"folder {digest(os.path.realpath(path))}"
    return "file" if os.path.exists(path) else ""


def format_answer(path: bytes) -> str:
    """The image format of a regular file, "folder", or nothing."""
    if not os.path.isfile(path):
        return "folder" if os.path.isdir(path) else ""
    with open(path, "rb") as file:
        return sniff(file.read(SNIFF_BYTES)) or ""


def settled_signature(path: bytes) -> bytes:
    """To be taken before the file is read."""
    now = time.time_ns()
    return if_settled(signature(path), now)


def still_holds(dependency: Dependency) -> bool:
    """A file that was only touched holds, and its new signature is noted."""
    path = dependency.path
    try:
        match dependency.question:
            case "listing":
                return listing_answer(os.listdir(path)) == dependency.answer
            case "kind":
                return kind_answer(path) == dependency.answer
            case "format":
                return format_answer(path) == dependency.answer
            case "content" if signature(path) == dependency.signature:
                return True
            case "content" if dependency.answer:
                settled = settled_signature(path)
                if digest_file(os.fsdecode(path)) == dependency.answer:
                    dependency.signature = settled
                    return True
    except OSError:
        pass
    return False
