"""Notes of what checking each object of a bucket found. They are committed, so that a clone need not download it again.

They lie in `index/objects/`, and `index.json` does not refer to them: an object's version changes with each upload and
may differ in a mirror, while the dataset stays the same. Each line stands alone and has its own checksum. So git can
join two versions line by line, and a line that is outdated, damaged or missing costs one download and nothing else.
"""

import contextlib
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from tfbuild.fs import disk
from tfbuild.fs.file_system import BUCKETS, IN_BUCKET, is_local, join_path
from tfbuild.fs.stamps import STAMP, file_stamp
from tfbuild.hashing import digest_of
from tfbuild.kinds.base import Checked
from tfbuild.kinds.files import files_of
from tfbuild.model.examples import Input
from tfbuild.scan import check
from tfbuild.scan.checks import load_checks, results_of, save_checks
from tfbuild.scan.runs import ScannedRun, require
from tfbuild.scan.scanner import DECODERS, Scan
from tfbuild.store import Damaged, pack

FOLDER = "index/objects"
LINES_PER_FILE = 4096  # on average
_FILE_NAME = re.compile(r"[0-9a-f]{16}\.jsonl")
_GIT_FILES = {".gitattributes": b"*.jsonl merge=union linguist-generated\n", ".gitignore": b"!*.jsonl\n"}
_TOPIC = "object notes"
_END = len(b',"0123456789abcdef"]')  # of a line: its checksum
_encode = msgspec.json.Encoder().encode
# A line: the object's key, its kind, its version, the check, whether that looked for a signature, and a checksum.
_decode = msgspec.json.Decoder(tuple[str, str, str, Checked, bool, str]).decode


class _Object(NamedTuple):
    """A file of a run that lies in a bucket."""

    at: int  # among the run's files
    start: bytes  # of its line. It has no bucket's name, so that it holds in a mirror too
    needs_signature: bool
    needs_sha256: bool


class _Notes:
    """Sorted lines, which are parsed only when they are asked for."""

    def __init__(self, lines: list[bytes], checker: str) -> None:
        self.lines, self._checker = lines, checker

    def find(self, wanted: _Object) -> tuple[bytes, Checked] | None:
        """Returns a line that says what a check would find today, and that result."""
        lines, at = self.lines, bisect_left(self.lines, wanted.start)
        while at < len(lines) and (line := lines[at]).startswith(wanted.start):
            at += 1
            try:
                _, _, _, checked, has_signature, _ = _decode(line)
            except (ValueError, RecursionError):
                continue
            is_enough = has_signature >= wanted.needs_signature and bool(checked.sha256) >= wanted.needs_sha256
            if is_enough and line == self._sealed(line[:-_END], checked):
                return line, checked
        return None

    def line_for(self, wanted: _Object, checked: Checked) -> bytes:
        """A line that holds is kept, or machines that note different extras would undo each other's work."""
        if (found := self.find(wanted)) and (found[1].hash, found[1].facts) == (checked.hash, checked.facts):
            return found[0]
        return self._sealed(wanted.start + _encode((checked, wanted.needs_signature))[1:-1], checked)

    def _sealed(self, text: bytes, checked: Checked) -> bytes:
        """The checksum covers the checker too. Another decoder may read what this one could not."""
        checker = self._checker + _decoder_versions() if checked.problem else self._checker
        return b'%s,"%s"]' % (text, xxh3_64_hexdigest(text + checker.encode()).encode())


def recall_checks(scan: Scan) -> None:
    """Gives each object that is due for a check the one that is noted for its version."""
    folder = scan.dataset.paths.records / FOLDER
    touched = [each for each in scan.runs if each.touched and _has_objects(scan, each)]
    if not (touched and (notes := _read(folder, scan)).lines):
        return
    for scanned in touched:
        assert scanned.touched
        checks = load_checks(scanned.run, scan.store)
        holding = checks.holding(scanned.touched)
        due = (each for each in _objects(scan, scanned, scanned.touched.joined) if not holding[each.at])
        if recalled := [(each.at, found[1]) for each in due if (found := notes.find(each))]:
            for at, checked in recalled:
                checks.results[at] = checked  # `enter` would prefer an earlier result of the same bytes
            checks.enter(scanned.touched, recalled)
            save_checks(scanned.run, checks, scan.store)


def note_checks(scan: Scan) -> None:
    """Brings the notes up to date with a finished scan. The store keeps each run's lines, as they were last written."""
    paths, store = scan.dataset.paths, scan.store
    folder = paths.records / FOLDER
    if is_local(scan.dataset.file_system) and not folder.is_dir():
        return
    keys = [digest_of(each.run.checks, each.run.stamps, each.run.results) for each in scan.runs]
    is_as_written = store.get(_TOPIC, "files") == _stamp_of(folder)
    if is_as_written and store.get(_TOPIC, "runs") == pack(keys):
        return
    with contextlib.suppress(Damaged):  # the next scan mends the store
        notes, lines = _read(folder, scan), []
        for scanned, key, text in zip(scan.runs, keys, store.get_all(_TOPIC, keys), strict=True):
            if text is None or not is_as_written:
                store.put(_TOPIC, key, text := b"\n".join(_lines_of(scan, scanned, notes)))
            lines += text.splitlines()
        _write(folder, sorted(lines), paths.state)
        store.put_all(_TOPIC, [("files", _stamp_of(folder)), ("runs", pack(keys))])
        store.keep_only(_TOPIC, {"files", "runs", *keys})


def _lines_of(scan: Scan, scanned: ScannedRun, notes: _Notes) -> Iterator[bytes]:
    if _has_objects(scan, scanned):
        results, stamps = results_of(scanned.run, scan.store), load_checks(scanned.run, scan.store).stamps
        for each in _objects(scan, scanned, b"".join(stamps)):
            if (checked := results[each.at]) and checked.hash:
                yield notes.line_for(each, checked)


def _has_objects(scan: Scan, scanned: ScannedRun) -> bool:
    if is_local(scan.dataset.file_system):
        return False
    return BUCKETS in scanned.root or BUCKETS.encode() in require(scan.store, scanned.run.paths, bytes)


def _objects(scan: Scan, scanned: ScannedRun, stamps: bytes) -> Iterator[_Object]:
    files = files_of(require(scan.store, scanned.run.inputs, list[Input]), scan.dataset.layout)
    signatures = scan.summary.extras.signature
    for at, (size, _, _, token) in enumerate(STAMP.iter_unpack(stamps)):
        file, role = files.items[at], files.roles[at]
        if size >= 0 and isinstance(file, str):
            path = os.path.normpath(join_path(scanned.root, file))
            if bucket := IN_BUCKET.match(path):
                start = _encode((path[bucket.end() + 1 :], role.kind, f"{size}-{token:016x}"))[:-1] + b","
                yield _Object(at, start, signatures, scanned.source.lfs)


@cache
def _decoder_versions() -> str:
    from importlib.metadata import distributions

    return " ".join(each.version for name in DECODERS.values() for each in [*distributions(name=name)][:1])


# The files


def _files_in(folder: Path) -> list[Path]:
    return [folder / name for name in disk.names_in(folder) if _FILE_NAME.fullmatch(name)]


def _stamp_of(folder: Path) -> bytes:
    return b"".join(map(file_stamp, _files_in(folder)))


def _read(folder: Path, scan: Scan) -> _Notes:
    lines = [line for path in _files_in(folder) for line in (disk.read_if_there(path) or b"").splitlines()]
    # Defaults are left out, so that a setting that a later release adds outdates no note.
    images, defaults = (msgspec.structs.asdict(each) for each in (scan.images, type(scan.images)()))
    settings = {name: value for name, value in images.items() if value != defaults[name]}
    return _Notes(sorted(lines), digest_of(check.REVISION, settings))


def _write(folder: Path, lines: list[bytes], scratch: Path) -> None:
    """The hash of a key decides whether it starts a file, so a change moves no other line."""
    first, obsolete = 0, set(_files_in(folder))

    def file_of(line: bytes) -> int:
        nonlocal first
        if (hash := xxh3_64_intdigest(line.partition(b'",')[0])) % LINES_PER_FILE == 0:
            first = hash
        return first

    def write(path: Path, data: bytes) -> None:
        obsolete.discard(path)
        if disk.read_if_there(path) != data:
            disk.make_folder(folder)
            disk.replace_file(path, data, scratch, durable=False)

    for number, group in groupby(lines, file_of):
        write(folder / f"{number:016x}.jsonl", b"\n".join(dict.fromkeys(group)) + b"\n")
    for name, data in _GIT_FILES.items():
        if not lines:
            obsolete.add(folder / name)
        elif not (folder / name).exists():
            write(folder / name, data)
    for path in obsolete:
        disk.remove(path)
    if not disk.names_in(folder):
        disk.remove(folder)
