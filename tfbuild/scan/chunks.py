"""Brings one chunk of the cache up to date: stats its files, and checks those that are new or touched."""

import os
import time
from array import array
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import msgspec

from tfbuild.config.settings import ImageSettings
from tfbuild.executors.base import batches
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import DISTRUSTED, MISSING, STAMP, if_settled
from tfbuild.hashing import digest, rank
from tfbuild.model.examples import Input
from tfbuild.scan.cache import CachedPart, Rows, pack, unpack_rows
from tfbuild.scan.check import Checked, CheckJob

ROWS_PER_CHUNK = 4096  # on average
_WIDTH = STAMP.size
_unpack_check = msgspec.msgpack.Decoder(Checked).decode


def into_chunks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    """The keys decide where a chunk ends, so an insertion leaves the later chunks as they were."""
    chunk, half = [], ROWS_PER_CHUNK // 2 + 1
    for each in inputs:
        chunk.append(each)
        if len(chunk) >= half and (rank(0, each.key) % half == 0 or len(chunk) >= 4 * half):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


class KnownFiles:
    """The stamp and the check that each file of a part had before the part was read again."""

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}

    def add(self, rows: Rows) -> None:
        for at, (file, checked) in enumerate(zip(rows.files(), rows.checks, strict=True)):
            if checked:
                self._packed[_name(file, at >= len(rows.inputs))] = _stamp(rows.stamps, at) + pack(checked)

    def rows_for(self, inputs: list[Input]) -> Rows:
        rows = Rows(inputs, b"", [])
        files, count = rows.files(), len(inputs)
        if not self._packed:
            return Rows(inputs, DISTRUSTED * len(files), [None] * len(files))
        known = [self._packed.get(_name(file, at >= count), DISTRUSTED) for at, file in enumerate(files)]
        checks = [_unpack_check(each[_WIDTH:]) if len(each) > _WIDTH else None for each in known]
        return Rows(inputs, b"".join([each[:_WIDTH] for each in known]), checks)


class ChunkUpdate:
    """A chunk whose files have been statted. Its rows stay packed until their turn comes, to save memory."""

    def __init__(
        self, part: CachedPart, position: int, rows: Rows, *, system: FileSystem, changed: Iterable[int] = ()
    ) -> None:
        """`changed` are the positions of the inputs whose annotations are new or differ."""
        self.part, self.position, self._system = part, position, system
        self.root = os.fsdecode(part.root)
        self._statted_ns = time.time_ns()
        before, rows.stamps = rows.stamps, system.stamps(part.root, rows.paths())
        due = (
            at
            for at, (file, checked) in enumerate(zip(rows.files(), rows.checks, strict=True))
            if file != "" and (checked is None or _stamp(before, at) != _stamp(rows.stamps, at))
        )
        self.due = array("i", due)  # the files to check
        self._changed, self._packed = array("i", changed), pack(rows)

    def lost_a_file(self, rows: Rows) -> bool:
        """Whether a file is gone, or is now a folder. Then the source may name other files than the chunk has."""
        files = rows.files()
        due = ((at, file) for at in self.due if isinstance(file := files[at], str))
        return any(
            _stamp(rows.stamps, at) == MISSING or self._system.is_folder(os.path.join(self.root, f)) for at, f in due
        )

    def jobs(self, settings: ImageSettings, known_good: Mapping[str, str]) -> Iterator[CheckJob]:
        """Unpacks the rows. `known_good` gives, by key, the hashes of images that need not be decoded again."""
        self.rows, self._packed = unpack_rows(self._packed), b""
        self.checks: list[Checked] = []  # the results so far
        return self._jobs(settings, known_good)

    def _jobs(self, settings: ImageSettings, known_good: Mapping[str, str]) -> Iterator[CheckJob]:
        rows, all_files = self.rows, self.rows.files()
        for are_images, group in groupby(self.due, lambda at: at < len(rows.inputs)):
            due = list(group)
            files = [all_files[at] for at in due]
            sizes = [
                len(file) if isinstance(file, bytes) else STAMP.unpack_from(rows.stamps, at * _WIDTH)[0]
                for at, file in zip(due, files, strict=True)
            ]
            passed = [
                last.hash if (last := rows.checks[at]) and last.image else known_good.get(rows.inputs[at].key, "")
                for at in (due if are_images else ())
            ]
            for run, light in batches(sizes):
                yield CheckJob(
                    system=self._system,
                    root=self.root,
                    files=files[run],
                    sizes=sizes[run],
                    passed=passed[run],
                    settings=settings if are_images else None,
                    light=light,
                )

    def finish(self) -> list[int]:
        """Enters the checks into the rows. Returns the positions of the inputs that differ from the cache's."""
        rows, changed = self.rows, set(self._changed)
        stamps, others = bytearray(rows.stamps), rows.other_files()
        for at, checked in zip(self.due, self.checks, strict=True):
            last, stamp = rows.checks[at], _stamp(rows.stamps, at)
            # An image that passed before was not decoded again, so only its old check has its warning.
            is_same_image = last and last.image and (last.hash, last.image) == (checked.hash, checked.image)
            if not is_same_image and checked != last:
                rows.checks[at] = checked
                changed.add(at if at < len(rows.inputs) else others[at - len(rows.inputs)][0])
            # A file that could not be read may be readable next time, without any change to it.
            unreadable = not checked.hash and stamp != MISSING
            stamps[at * _WIDTH : (at + 1) * _WIDTH] = DISTRUSTED if unreadable else if_settled(stamp, self._statted_ns)
        rows.stamps = bytes(stamps)
        return sorted(changed)


def _stamp(stamps: bytes, at: int) -> bytes:
    return stamps[at * _WIDTH : (at + 1) * _WIDTH]


def _name(file: str | bytes, is_other: bool) -> str:
    """One path may be both an image and another example's other file, and the two are checked differently."""
    if isinstance(file, bytes):
        return f"\0{digest(file)}"
    return f"{file}\0" if is_other else file
