"""Record files from any program. Payloads of any kind are copied byte for byte."""

import fnmatch
import glob
import os
import re
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import xxhash

from tfbuild.containers import container_named_by
from tfbuild.containers.base import DamagedRecord
from tfbuild.containers.compression import Compression
from tfbuild.containers.tfrecord import (
    HEAD_BYTES,
    HEADER,
    compression_from,
    decode_entry,
    describe_loss,
    detect_compression,
    detect_compression_despite_damage,
    record_views,
    skim_example,
)
from tfbuild.errors import TfbuildError, explained
from tfbuild.formats.base import Part, Source, glob_matcher
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource
from tfbuild.fs.file_system import LOCAL_DISK, in_bucket
from tfbuild.fs.source_files import SourceFiles
from tfbuild.kinds.images import what_it_is
from tfbuild.kinds.layouts import record_spec_of
from tfbuild.model.examples import CopiedRecord, Input, RawRecord
from tfbuild.model.index import RecordSpec
from tfbuild.model.names import LFS_POINTER, LFS_PROBLEM, extension, sniff
from tfbuild.model.settings import STATE, Config
from tfbuild.parsing.text_files import text_of
from tfbuild.text import counted, nfc, printable, shown, some

_SYSTEM_FILES = frozenset(("thumbs.db", "ehthumbs.db", "desktop.ini"))
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1c-\x1f]")
_FIRST_EVENT = re.compile(rb"(?s)\x09.{8}(?:\x10\x00)?\x1a.brain\.Event:")  # wall_time, step and file_version
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")

_THREADS = 4
_HASH_BYTES = 16
_MAX_LISTED = 20

_MAX_CLASHES = 5

_NOT_RECORDS = frozenset(("txt", "xml", "json", "csv", "yaml", "yml", "md", "py", "pbtxt", "idx"))
_MAX_MISSES = 20  # after this many other files, the rest of a folder is not opened


# Finds the files that a path names, and tells record files from what else lies among them.
#
# Record files are streamed, and later copied by offset, so those in an archive or a bucket are copied to disk first.


class NoRecordFile(TfbuildError):
    """A file that is neither records nor harmless."""


class FoundFiles(NamedTuple):
    files: list[Path]  # in order of path
    clutter: list[Path]  # hidden files, and those that an operating system adds


def find_files(matches: list[Path], files: SourceFiles) -> FoundFiles:
    """Returns every file at or below these paths."""
    found, clutter = set(), set()
    for match in matches:
        if not files.system.is_folder(match):
            found.add(match)
            continue
        for prefix, names in files.walk(match):
            folder = match / prefix
            found |= {folder / name for name in names}
            clutter |= {folder / name for name in files.system.names(str(folder)) if _is_hidden(name)}
    clutter |= {path for path in found if path.name.lower() in _SYSTEM_FILES}
    return FoundFiles(sorted(found - clutter, key=lambda path: [nfc(part) for part in path.parts]), sorted(clutter))


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and not name.startswith(STATE))


def compression_of(path: Path) -> Compression | None:
    """Returns the compression of a record file, even a damaged one, or None for text and for an empty file."""
    if not LOCAL_DISK.is_file(path):
        what = "a pipe or a device" if LOCAL_DISK.exists(path) else "a link that leads nowhere"
        raise NoRecordFile(f"{shown(path)} is {what}, not a record file. Put the file itself there, or move it away.")
    head = LOCAL_DISK.read(path, 4096)
    if head and (compression := detect_compression(str(path))):
        return compression
    if head.startswith(LFS_POINTER):
        raise NoRecordFile(f"{shown(path)} {LFS_PROBLEM}.")
    if container := container_named_by(path.name):
        raise NoRecordFile(
            f'{shown(path)} is no TFRecord file: its name says "{container.name}". Move it away. '
            'To copy a dataset of that format, use a source with format = "dataset".'
        )
    what = "an image" if sniff(head) else "a TAR archive" if head[257:262] == b"ustar" else what_it_is(head)
    is_text = not _CONTROL.search(head.decode("utf-16" if head.startswith(_UTF16_MARKS) else "latin-1", "replace"))
    # Text under a record file's name is a download that failed.
    if is_text and not (head and is_named_like_records(path)):
        return None
    if what in ("of an unknown format", "nothing but zeros"):
        if compression := "none" if len(head) < HEADER else detect_compression_despite_damage(str(path)):
            return compression
        what += ", or is damaged from record 0, at offset 0, to its end"
    raise NoRecordFile(f"{shown(path)} is no record file: it is {what}. Restore it, or move it away.")


def _is_event_log(path: Path, head: bytes) -> bool:
    """Whether a file is a TensorBoard log. It is framed like records, and its first event gives the version."""
    return "tfevents" in path.name or bool(_FIRST_EVENT.match(head, HEADER))


def is_named_like_records(path: Path) -> bool:
    return bool(re.search(r"\.(tfrec|(tf)?records?)(\.gz)?$|-\d+-of-\d+$", path.name))


# The source.


class _Scanned:
    """The offsets, sizes and hashes of one file's whole records, and the feature keys and classes in them."""

    def __init__(self, path: Path, local: Path, encoding: str | None) -> None:
        """`local` is the file itself, or its copy if it is in an archive or a bucket."""
        self.path, self._local, self._encoding = path, local, encoding
        self.keys: set[bytes] = set()
        self.classes: set[tuple[str, int, str]] = set()  # the feature, an id, and its name
        self.offsets, self.sizes, self.hashes = array("q"), array("q"), bytearray()
        self.damage: list[DamagedRecord] = []
        self.error: TfbuildError | None = None

    def scan(self, salvage: bool, stop: threading.Event) -> None:
        try:
            with explained(self.path):
                if compression := compression_of(self._local):
                    self._read(compression, salvage, stop)
                elif self.path.name == "labels.txt":  # some layouts name their classes only there
                    text = text_of(LOCAL_DISK.read(self._local), self.path, self._encoding)
                    lines = re.findall(r"^(\d{1,18}):(.*)", text, re.MULTILINE)
                    self.classes.update(("labels.txt", int(id), nfc(name).strip()) for id, name in lines)
        except TfbuildError as error:
            self.error = error
        for damage in (*self.damage, self.error):
            if isinstance(damage, DamagedRecord):
                damage.path = str(self.path)

    def _read(self, compression: Compression, salvage: bool, stop: threading.Event) -> None:
        if (name := str(self.path)) != name.encode(errors="replace").decode():
            raise TfbuildError(f"{shown(name)}: its name is not valid Unicode. Rename it.")
        for offset, payload in record_views(str(self._local), compression, self.damage.append if salvage else None):
            if stop.is_set():
                return
            self.offsets.append(offset)
            self.sizes.append(len(payload))
            self.hashes += xxhash.xxh3_128_digest(payload)
            self._note_features(payload)

    def _note_features(self, payload: memoryview) -> None:
        entries = skim_example(payload) or {}
        self.keys.update(entries)
        for ids, names in _NAMED_IDS.items():
            if ids in entries and names in entries:
                self.classes.update(_classes(ids, entries[ids].tobytes(), entries[names].tobytes()))

    def records(self) -> Iterator[RawRecord]:
        path = str(self.path)
        for at, (offset, size) in enumerate(zip(self.offsets, self.sizes, strict=True)):
            yield RawRecord(path, offset, size, self.hashes[at * _HASH_BYTES : (at + 1) * _HASH_BYTES].hex())


class Records(Source, frozen=True):
    salvage: bool = False
    trust_ids: bool = False  # a class id means one class, even where the records name it differently

    copies_records: ClassVar[bool] = True
    layout: ClassVar[str] = "records"
    filters_its_files: ClassVar[bool] = True  # its keys are hashes
    how_to_salvage: ClassVar[str] = "set salvage = true on the source"

    def finished_spec(self, folder: Path) -> RecordSpec:
        return record_spec_of(self.layout, Config(source=()))

    def is_output(self, path: Path, context: SourceContext) -> bool:
        return context.files.system.real_path(path).parent in context.files.outputs

    def report_clashes(self, clashes: list[str], context: SourceContext) -> None:
        """Each of the sentences gives a class id that has several names."""
        remedy = (
            "Records are copied, so different classes would share an id. Leave out the files that differ, "
            "or set trust_ids = true on the source if only the names do"
        )
        raise TfbuildError("\n  ".join(f"{line}." for line in (*clashes, remedy)))

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        paths, clutter = find_files(context.paths(self.path), context.files)
        left_out: dict[str, list[Path]] = defaultdict(list, {"hidden or system files": clutter})
        files = []
        for path in self._chosen(paths, context.files.glob_base(self.path)):
            if self.is_output(path, context):
                left_out["its own output"].append(path)
            else:
                context.files.watch(path)
                files.append(_Scanned(path, context.files.system.local_file(path), self.encoding))
        self._scan(files)
        left_out["text, or empty"] = [file.path for file in files if not (file.sizes or file.damage)]
        notices = [
            f"left out {counted(len(paths), 'file')} as {why}: {some(list(map(shown, paths)), _MAX_LISTED)}"
            for why, paths in left_out.items()
            if paths
        ]
        notices += [
            f"{file.damage[0]}. Kept the file's {counted(len(file.sizes), 'whole record')}, "
            f"and left out {describe_loss(file.damage)}"
            for file in files
            if file.damage
        ]
        if not any(file.sizes for file in files):
            cause = (
                f"{shown(context.folder / self.path)} holds no records. Check the path, and that its disk is mounted"
            )
            raise TfbuildError("\n  ".join(f"{line}." for line in (cause, *notices)))
        if not self.trust_ids and (clashes := _clashing_ids(files)):
            self.report_clashes(clashes, context)
        for key, id, name in () if self.trust_ids else sorted({each for file in files for each in file.classes}):
            context.declared.copied_ids[f"{id} ({key})"] = printable(name)
        for warning in (*notices, *_different_keys(files)):
            context.warn(warning)

        occurrences: Counter[str] = Counter()
        for file in files:
            for record in file.records():
                occurrences[record.hash] += 1
                yield CopiedRecord(f"{record.hash}-{occurrences[record.hash]}", record)

    def _chosen(self, paths: list[Path], base: Path) -> Iterator[Path]:
        included, excluded = glob_matcher(self.include), glob_matcher(self.exclude)
        for path in paths:
            name = nfc(path.name if path == base else os.path.relpath(path, base))
            if (not included or included(name)) and not (excluded and excluded(name)):
                yield path

    def _scan(self, files: list[_Scanned]) -> None:
        """Reads each file once, and names all the bad ones together."""
        from concurrent.futures import ThreadPoolExecutor

        stop = threading.Event()
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1), "tfbuild-records") as pool:
            try:
                list(pool.map(lambda file: file.scan(self.salvage, stop), files))
            finally:
                stop.set()
        remedy = f". Restore the file, or {self.how_to_salvage} to keep its whole records."
        errors = [each.error for each in files if each.error]
        lines = [f"{error}{remedy}" if isinstance(error, DamagedRecord) else str(error) for error in errors]
        if len(lines) > 1:
            lines.insert(0, f"{len(lines):,} files cannot be read:")
        if lines:
            raise TfbuildError("\n  ".join(lines))


SOURCE = Records


# Notices record files that do not belong together: their feature keys or their class ids differ.


# The features that hold class ids, each with the one that names them.
_NAMED_IDS = {
    prefix + b"label": prefix + b"text"
    for prefix in (b"image/class/", b"image/object/class/", b"image/object/bbox/", b"class/")
}


@lru_cache(maxsize=4096)
def _classes(key: bytes, ids: bytes, names: bytes) -> list[tuple[str, int, str]]:
    return [
        (key.decode(), int(id), nfc(name.decode(errors="backslashreplace")).strip())
        for id, name in zip(decode_entry(ids), decode_entry(names), strict=False)
        if isinstance(id, int | float) and id % 1 == 0 and isinstance(name, bytes) and name
    ]


def _different_keys(files: list[_Scanned]) -> Iterator[str]:
    by_keys: dict[frozenset[bytes], list[_Scanned]] = defaultdict(list)
    for file in files:
        if file.sizes:
            by_keys[frozenset(file.keys)].append(file)
    kinds = sorted(by_keys, key=lambda keys: -len(by_keys[keys]))
    for keys in kinds[1 : 1 + _MAX_CLASHES]:
        differences = [
            f"{verb} {some(sorted(key.decode(errors='replace') for key in difference), 5)}"
            for verb, difference in (("with", keys - kinds[0]), ("without", kinds[0] - keys))
            if difference
        ]
        yield (
            f"the feature keys differ: unlike {shown(by_keys[kinds[0]][0].path)}, there are records "
            f"{' and '.join(differences)} in {some([shown(file.path) for file in by_keys[keys]])}. "
            "One parser may not read them all"
        )


def _clashing_ids(files: list[_Scanned]) -> list[str]:
    """Describes the first few class ids that have two names, in one file or in two."""
    first: dict[tuple[str, int], tuple[str, Path]] = {}
    clashes: dict[tuple[str, int], str] = {}
    for file in files:
        for key, id, name in sorted(file.classes):
            earlier, path = first.setdefault((key, id), (name, file.path))
            if earlier != name and (key, id) not in clashes:
                clashes[key, id] = (
                    f'class id {id} ({key}) is "{printable(earlier)}" in {shown(path)}, but '
                    f'"{printable(name)}" in {shown(file.path)}'
                )
    lines = [clashes[each] for each in sorted(clashes)]
    if len(lines) > _MAX_CLASHES:
        lines[_MAX_CLASHES:] = [f"the same is true of {counted(len(lines) - _MAX_CLASHES, 'more class id')}"]
    return lines


# Detects TFRecord files by their framing, whatever they are called.


def detect(tree: FileTree) -> Proposal:
    sources = []
    for folder, names in tree.other_files.items():
        by_split, misses = defaultdict(list), 0
        for name in sorted(names, key=lambda name: not re.search(r"rec|-of-", name)):  # likely names first
            if extension(name) in _NOT_RECORDS or misses > _MAX_MISSES:
                continue
            if _is_framed(tree, path := folder / name):
                if not _is_event_log(path, b"" if in_bucket(path) else tree.system.read(path, HEAD_BYTES)):
                    by_split[tree.split_of(path)].append(name)
            else:
                misses += 1
        sources += [_source_for_files(tree, folder, split, files) for split, files in by_split.items()]
    return Proposal("records", sources)


def _is_framed(tree: FileTree, path: Path) -> bool:
    if in_bucket(path):  # where a look at a file would download all of it
        return is_named_like_records(path)
    head = tree.system.read(path, HEAD_BYTES) if tree.system.is_file(path) else b""
    return bool(head and compression_from(head))


def _source_for_files(tree: FileTree, folder: Path, split: str | None, names: list[str]) -> ProposedSource:
    """Uses a glob if one matches exactly these files, so that shards added later are read too."""
    if len(names) == 1:
        return ProposedSource(folder / names[0], split)
    pattern = re.sub(r"\d+", "*", glob.escape(names[0]))
    if sorted(fnmatch.filter(tree.system.names(str(folder)), pattern)) == sorted(names):
        return ProposedSource(folder / pattern, split)
    return ProposedSource(folder, split, {"include": sorted(names)})
