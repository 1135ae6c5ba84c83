"""Whether this checkout knows a remote's index, so that replacing it loses nobody's work."""

import contextlib
import hashlib
from collections.abc import Iterable

import msgspec

from tfbuild.hashing import digest
from tfbuild.store import disk
from tfbuild.store.history import History
from tfbuild.store.index import INDEX
from tfbuild.store.places import Places

_NOTE = ".last-seen"  # beside the caches and not among them, since it must outlive `clean`


def _last_seen(places: Places) -> list[str]:
    with contextlib.suppress(OSError, ValueError):
        return msgspec.json.decode((places.records / _NOTE).read_bytes(), type=list[str])
    return []


def note_seen(places: Places, index_hashes: Iterable[str]) -> None:
    if (hashes := sorted(set(filter(None, index_hashes)))) != _last_seen(places):
        disk.replace_file(places.records / _NOTE, msgspec.json.encode(hashes), places.state)


def has_seen(places: Places, index: bytes) -> bool:
    """At its last push or pull, or in a commit that led to the current one, under any name of the dataset."""
    if digest(index) in _last_seen(places):
        return True
    history, blob = History(places.records), b"blob %d\0%b" % (len(index), index)
    ids = {hashlib.new(kind, blob, usedforsecurity=False).hexdigest() for kind in ("sha1", "sha256")}
    return any(
        version.blob in ids and version.folder == history.folder_in(version.commit)
        for version in history.versions(INDEX, "HEAD")
    )
