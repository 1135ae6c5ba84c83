"""Brings one chunk of the cache up to date: stats its files, and checks those that are new or touched."""

import os
import time
import zlib
from array import array
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby

import msgspec
from msgspec.structs import replace

from tfbuild.config.settings import ImageSettings
from tfbuild.executors.base import batches
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import DISTRUSTED, MISSING, STAMP, if_settled
from tfbuild.hashing import digest
from tfbuild.model.examples import Input
from tfbuild.scan.cache import Chunk, Rows, joined_paths, pack, unpack_rows
from tfbuild.scan.check import Checked, CheckJob, Extras
from tfbuild.scan.spool import Spool

_WIDTH = STAMP.size
_LARGE = 1 << 23  # such a chunk holds images, which do not shrink
_unpack_check = msgspec.msgpack.Decoder(Checked).decode
_unpack_inputs = msgspec.msgpack.Decoder(list[Input]).decode
_unpack_early = msgspec.msgpack.Decoder(list[tuple[int, Checked]]).decode


class KnownFiles:
    """The stamp and the check that each file had, in the chunks that a new reading replaces."""

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}

    def add(self, rows: Rows) -> None:
        for at, (file, checked) in enumerate(zip(rows.files(), rows.checks, strict=True)):
            if checked:
                self._packed[_name(file, at >= len(rows.inputs))] = _stamp(rows.stamps, at) + pack(checked)

    def fill_in(self, rows: Rows) -> None:
        files, count = rows.files(), len(rows.inputs)
        if not self._packed:
            rows.stamps, rows.checks = DISTRUSTED * len(files), [None] * len(files)
            return
        known = [self._packed.get(_name(file, at >= count), DISTRUSTED) for at, file in enumerate(files)]
        rows.checks = [_unpack_check(each[_WIDTH:]) if len(each) > _WIDTH else None for each in known]
        rows.stamps = b"".join([each[:_WIDTH] for each in known])


class PendingChunk:
    """A chunk that is not in the cache yet. Its rows are compressed between the steps, to save memory.

    The steps are `stat`, `jobs` and `finish`.
    """

    def __init__(self, rows: Rows, chunk: Chunk, spool: Spool) -> None:
        """`chunk` has a name if the rows are those of a cached chunk, with its stamps and checks."""
        self.chunk = chunk
        self.due = array("i")  # the files to check
        self.due_bytes, self._statted_ns = 0, time.time_ns()
        self._early, self._early_count = bytearray(), 0
        self.checks: list[Checked] = []  # the results of its jobs so far
        self._inputs = spool.set_aside(_compressed(rows.inputs))
        self._pack(rows)

    def _pack(self, rows: Rows) -> None:
        """Packs all but the inputs, which never change."""
        self._packed = _compressed(replace(rows, inputs=[]))

    def unpacked(self) -> Rows:
        rows = unpack_rows(zlib.decompress(self._packed))
        rows.inputs = _unpack_inputs(zlib.decompress(self._inputs()))
        return rows

    def stat(self, system: FileSystem, root: bytes, known: KnownFiles | None = None) -> bool:
        """Finds the files that are due for a check. `known` is for a chunk that was just read.

        Returns whether the inputs still hold. They do not if an annotation file was touched, or if an image is gone or
        is now a folder, since the source may then name other files.
        """
        self._system, self.root, rows = system, os.fsdecode(root), self.unpacked()
        if known:
            known.fill_in(rows)
        self._statted_ns, files = time.time_ns(), rows.files()
        before, rows.stamps = rows.stamps, system.stamps(root, joined_paths(files)) if files else b""
        due = (
            at
            for at, (file, checked) in enumerate(zip(files, rows.checks, strict=True))
            if file != "" and (checked is None or _stamp(before, at) != _stamp(rows.stamps, at))
        )
        self.due, sizes = array("i", due), _sizes(rows.stamps)
        self.due_bytes = sum(map(sizes.__getitem__, self.due))
        self._pack(rows)
        return bool(known) or self._has_its_files(rows, files)

    def _has_its_files(self, rows: Rows, files: list[str | bytes]) -> bool:
        if (
            rows.annotation_files
            and self._system.stamps(b"/", b"\0".join(rows.annotation_files)) != rows.annotation_stamps
        ):
            return False
        paths = ((at, os.path.join(self.root, file)) for at in self.due if isinstance(file := files[at], str))
        return not any(_stamp(rows.stamps, at) == MISSING or self._system.is_folder(path) for at, path in paths)

    def add_early_check(self, at: int, checked: Checked) -> None:
        """Takes the check of a due file that was made before `jobs`. A file that could not be read is tried again."""
        if checked.hash:
            self._early += pack((at, checked))
            self._early_count += 1

    def _with_early_checks(self) -> Rows:
        rows = self.unpacked()
        for at, checked in _unpack_early(b"\xdd" + self._early_count.to_bytes(4) + self._early):  # an array's header
            rows.checks[at] = checked
        return rows

    def partly_checked(self) -> Rows | None:
        """Returns rows for a checkpoint, if there are early checks that `rows` has not taken yet."""
        rows = self._with_early_checks() if self._early_count else None
        return rows and replace(rows, stamps=if_settled(rows.stamps, self._statted_ns))

    @property
    def checks_left(self) -> int:
        return len(self.due) - self._early_count

    def due_keys(self) -> list[str]:
        inputs = self.unpacked().inputs if self.due else []
        return [inputs[at].key for at in self.due if at < len(inputs)]

    @cached_property
    def rows(self) -> Rows:
        """Unpacks the rows for good."""
        rows = self._with_early_checks()
        if self._early_count:
            self.due = array("i", (at for at in self.due if rows.checks[at] is None))
        self._packed, self._inputs, self._early, self._early_count = b"", bytes, bytearray(), 0
        return rows

    def jobs(self, settings: ImageSettings, known_good: Mapping[str, str], extras: Extras) -> Iterator[CheckJob]:
        """`known_good` gives, by key, the hashes of images that need not be decoded again."""
        if not self.checks_left:  # it stays packed, since an executor may pass over many such chunks at once
            return
        rows, all_files = self.rows, self.rows.files()
        all_sizes = _sizes(rows.stamps)
        for are_images, group in groupby(self.due, len(rows.inputs).__gt__):
            due = list(group)
            files = [all_files[at] for at in due]
            sizes = [len(file) if isinstance(file := all_files[at], bytes) else all_sizes[at] for at in due]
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
                    extras=extras,
                    light=light,
                )

    def finish(self) -> bool:
        """Enters the checks into the rows. Returns whether any of them differs from the one before."""
        rows, differs = self.rows, False
        stamps = bytearray(if_settled(rows.stamps, self._statted_ns))
        for at, checked in zip(self.due, self.checks, strict=True):
            last = rows.checks[at]
            # An image that passed before was not decoded again, so only its old check has its warning.
            is_same_image = last and last.image and (last.hash, last.image) == (checked.hash, checked.image)
            if not is_same_image and checked != last:
                rows.checks[at], differs = checked, True
            # A file that could not be read may be readable next time, without any change to it.
            if not checked.hash and _stamp(rows.stamps, at) != MISSING:
                stamps[at * _WIDTH : (at + 1) * _WIDTH] = DISTRUSTED
        rows.stamps = bytes(stamps)
        return differs


def _compressed(value: object) -> bytes:
    packed = pack(value)
    return zlib.compress(packed, level=int(len(packed) < _LARGE))


def _sizes(stamps: bytes) -> list[int]:
    return [stamp[0] for stamp in STAMP.iter_unpack(stamps)]


def _stamp(stamps: bytes, at: int) -> bytes:
    return stamps[at * _WIDTH : (at + 1) * _WIDTH]


def _name(file: str | bytes, is_mask: bool) -> str:
    """One file may be both an image and another example's mask, and the two are checked differently."""
    name = f"\0{digest(file)}" if isinstance(file, bytes) else file
    return f"{name}\0" if is_mask else name
