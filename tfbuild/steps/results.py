"""What a call of a step gave: a short `Result` for the index, and a *body* for each field that it returned.

A body waits in a file, under its hash, until a shard holds it. Each worker also appends its results to a log as they
come, so a build that is killed loses none. Nothing here is synced, since all of it is checked as it is read.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from tfbuild.fs import disk
from tfbuild.hashing import digest, digest_file

_LOGS = "logs"
_CHECKSUM = 16  # characters


class Value(Struct, omit_defaults=True, gc=False):
    """What the plan needs to know of a returned field. Users commit it, so a new attribute needs a default."""

    hash: str  # of its body; blank if it needs none
    size: int
    shape: tuple[int, ...] | None = None  # of an array, a sound or a list
    dtype: str = ""
    sides: tuple[int, ...] = ()  # the width and height of a picture, and then the axis of its rows unless that is 0
    classes: tuple[str, ...] = ()
    numbers: tuple[int | float, ...] = ()  # the values in a mask, or the first target
    extension: str = ""  # of a file


class Result(Struct, omit_defaults=True, gc=False):
    parts: list[dict[str, Value]]  # the fields that changed, by name. No part leaves the example out
    is_yielded: bool = False
    problem: str = ""  # why the step called the example bad

    def text(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()


parse_result = msgspec.json.Decoder(Result).decode


class Entry(Struct, array_like=True, gc=False):
    """A line of a log."""

    input: str  # the hash of the fields that the call was given
    result: str  # the text of a `Result`
    needs: dict[str, str]  # what the worker has come to depend on since its last entry, as in `Step.needs`

    def line(self) -> bytes:
        text = msgspec.json.encode(self)
        return b"%s%s\n" % (xxh3_64_hexdigest(text).encode(), text)


def _entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    """Stops at a damaged line, since the later ones rely on its `needs`."""
    for line in lines:
        if line[:_CHECKSUM] != xxh3_64_hexdigest(text := line[_CHECKSUM:-1]).encode():
            return
        yield msgspec.json.decode(text, type=Entry)


class ResultFolder(NamedTuple):
    path: str

    def path_of(self, hash: str) -> str:
        return f"{self.path}/{hash[:1]}/{hash}"

    def put(self, body: bytes) -> str:
        """Returns the hash. The file is never emptied first, since another worker may be reading the same body."""
        descriptor = _opened(self.path_of(hash := digest(body)))
        try:
            disk.write(descriptor, [body])
            os.ftruncate(descriptor, len(body))
        finally:
            os.close(descriptor)
        return hash

    def get(self, hash: str) -> bytes:
        with open(self.path_of(hash), "rb", buffering=0) as file:
            return file.read()

    def has(self, hash: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return not hash or digest_file(self.path_of(hash)) == hash
        return False

    def new_log(self, step_id: str) -> int:
        return _opened(f"{self.path}/{_LOGS}/{step_id}-{os.urandom(6).hex()}")

    def logs(self, step_id: str) -> Iterator[list[Entry]]:
        for name in disk.names_in(folder := Path(self.path, _LOGS)):
            if name.startswith(f"{step_id}-"):
                with open(folder / name, "rb") as file:
                    yield list(_entries(file))

    def keep_only(self, hashes: Collection[str]) -> None:
        """Removes the logs too."""
        top, kept_folders = Path(self.path), {hash[:1] for hash in hashes}
        for folder in disk.names_in(top):
            for name in disk.names_in(top / folder):
                if name not in hashes:
                    os.unlink(f"{self.path}/{folder}/{name}")
            if folder not in kept_folders:
                disk.remove(top / folder)
        if not hashes and top.is_dir():
            disk.remove(top)


def _opened(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)
