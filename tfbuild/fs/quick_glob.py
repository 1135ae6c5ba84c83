"""Matches a glob on any file system, without recording what it looked at."""

import contextlib
import fnmatch
import glob
from collections.abc import Iterator
from pathlib import Path

from tfbuild.fs.file_system import FileSystem, PathKind
from tfbuild.fs.paths import ARCHIVE


def quick_glob(system: FileSystem, path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Matches as the `glob` module does, which lists a folder only for a wildcard."""
    if not parts:
        if system.kind(path) is not PathKind.MISSING:
            yield path
    elif not glob.has_magic(parts[0]):
        yield from quick_glob(system, path / parts[0], parts[1:])
    elif system.is_folder(path):
        if parts[0] == "**":
            yield from quick_glob(system, path, parts[1:])
        with contextlib.suppress(OSError), system.entries(path) as entries:
            names = [each.name for each in entries if len(parts) == 1 or each.is_dir() or ARCHIVE.search(parts[0])]
            for name in fnmatch.filter(names, parts[0]):
                if name[0] != ".":
                    yield from quick_glob(system, path / name, parts if parts[0] == "**" else parts[1:])
