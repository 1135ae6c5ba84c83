"""Hashes of tfbuild's own source, by which the store knows an upgrade. A version would miss an install from git.

The checks of files have a revision, since they are costly. What is read from annotations follows the code itself: it
is quickly read again, and a parser's fix that came without a new revision would leave wrong records behind.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tfbuild.hashing import digest, digest_of

# These have no say in what the scan finds. They are above it in the layers, or only run its jobs.
_AFTER_THE_SCAN = {
    *("answers.py", "api.py", "cli.py", "console.py", "repo.py", "tasks.py", "version.py"),
    *("audit", "commands", "executors", "export", "plan", "publish", "readers", "remote", "report", "write"),
}
_COMMENT_OR_BLANK = re.compile(rb"\n *(?:#.*)?(?=\n)")


@cache
def code_hash() -> str:
    return digest_of(sorted(map(digest, _modules(set()))))


@cache
def reading_code_hash() -> str:
    """Covers the code that turns sources into members."""
    return digest_of(sorted(digest(_COMMENT_OR_BLANK.sub(b"", b"\n" + each)) for each in _modules(_AFTER_THE_SCAN)))


def _modules(left_out: set[str]) -> Iterator[bytes]:
    top = str(Path(__file__).parents[1])
    for folder, folders, names in os.walk(top):
        skipped = {"__pycache__", *(left_out if folder == top else ())}
        folders[:] = (name for name in folders if name not in skipped)
        for name in (name for name in names if name.endswith(".py") and name not in skipped):
            # This runs on every build, and plain system calls take a third of the time of `Path.read_bytes`.
            descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
            yield os.read(descriptor, os.fstat(descriptor).st_size)
            os.close(descriptor)
