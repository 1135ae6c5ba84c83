"""Saves and loads the ledger and the readers' notes. A file starts with its hash, and a damaged one counts as absent.

Neither can be in the store. The ledger cannot be worked out again. A reader may be another user, who cannot write the
store, and may know only an output folder, which has none.
"""

from pathlib import Path
from typing import TypeVar

import msgspec

from tfbuild.fs import disk
from tfbuild.hashing import digest

T = TypeVar("T")


def load(path: Path, kind: type[T]) -> T | None:
    try:
        data = path.read_bytes()
        return msgspec.msgpack.decode(data[32:], type=kind) if data[:32] == digest(data[32:]).encode() else None
    except (OSError, ValueError):
        return None


def save(path: Path, value: object, durable: bool = False) -> None:
    data = msgspec.msgpack.encode(value)
    disk.make_folder(path.parent)
    disk.replace_file(path, digest(data).encode() + data, path.parent, durable)
