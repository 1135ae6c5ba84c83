"""Names the code and the image decoders that are installed. A cache that other code made is not used."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tfbuild.fs.stamps import file_stamp
from tfbuild.hashing import digest, digest_of

_DECODERS = ("PIL", "simplejpeg", "pillow_heif")


@cache
def code_hash() -> str:
    """A hash of tfbuild's source. Its version would miss an install from git, or an edit."""
    hashes = []
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = (name for name in folders if name != "__pycache__")
        # This runs on every build, and plain system calls take a third of the time of `Path.read_bytes`.
        for descriptor in (os.open(f"{folder}/{name}", os.O_RDONLY) for name in names if name.endswith(".py")):
            hashes.append(digest(os.read(descriptor, os.fstat(descriptor).st_size)))
            os.close(descriptor)
    return digest_of(sorted(hashes))


def installation_hash() -> str:
    """The decoders are known by their files' stats, since importing them takes longer than a build with no work."""
    return digest_of(code_hash(), sys.getfilesystemencoding(), [_stamp(name) for name in _DECODERS])


def _stamp(module: str) -> bytes:
    try:
        spec = find_spec(module)
    except ValueError:  # it is imported already, and came from no file
        return b"imported"
    return file_stamp(spec.origin) if spec and spec.origin else b""
