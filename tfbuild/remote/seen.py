"""Tracks which indexes this checkout has seen, so that a push does not replace a colleague's newer one."""

import contextlib
import hashlib
from collections.abc import Iterable

import msgspec

from tfbuild.config.paths import DatasetPaths
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX
from tfbuild.index.history import History

_FILE_NAME = ".last-seen"  # beside the caches and not among them, since it must outlive `clean`


def _last_seen(paths: DatasetPaths) -> list[str]:
    with contextlib.suppress(OSError, ValueError):
        return msgspec.json.decode((paths.records / _FILE_NAME).read_bytes(), type=list[str])
    return []


def note_seen(paths: DatasetPaths, index_hashes: Iterable[str]) -> None:
    if (hashes := sorted(set(filter(None, index_hashes)))) != _last_seen(paths):
        disk.replace_file(paths.records / _FILE_NAME, msgspec.json.encode(hashes), paths.state)


def has_seen(paths: DatasetPaths, index: bytes) -> bool:
    """Whether the index was last pushed or pulled here, or is in git's history under any name of the dataset."""
    if digest(index) in _last_seen(paths):
        return True
    history, blob = History(paths.records), b"blob %d\0%b" % (len(index), index)
    ids = {hashlib.new(kind, blob, usedforsecurity=False).hexdigest() for kind in ("sha1", "sha256")}
    return any(
        version.blob in ids and version.folder == history.folder_in(version.commit)
        for version in history.versions(INDEX, "HEAD")
    )
