"""What the formats of an export share: the records that they get, and the folder that they fill."""

import errno
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

from tfbuild.containers.base import Features
from tfbuild.errors import ConfigError
from tfbuild.hashing import digest_of
from tfbuild.kinds.layouts import Layout, layout_of
from tfbuild.model.index import Decision, Index, Label, Member
from tfbuild.model.names import SNIFF_BYTES, split_named_by
from tfbuild.model.names import sniff as image_format
from tfbuild.readers.snapshot import Records, Snapshot, all_ranges
from tfbuild.text import nfc

EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
POINTS = tuple(f"image/object/keypoint/{part}" for part in ("x", "y", "visibility"))
CROWD, AREA, MASKS = "image/object/is_crowd", "image/object/area", "image/object/mask"

_is_plain = re.compile(r"(?:[\w@+-][\w@+. -]{0,59}/){0,8}[\w@+-][\w@+. -]{0,59}").fullmatch
_UNSAFE = re.compile(r"^\.|[\x00-\x1f\x7f/\\]")  # a name with a leading dot is hidden, and most readers skip it
_LONGEST_NAME, _LONGEST_PATH = 200, 600  # in bytes
_TAKEN = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_LARGE, _MOST_UNWRITTEN = 1 << 15, 16  # another thread writes files of this size, while the next record is decoded
_EXTENSIONS = {"jpeg": ("jpg", "jpeg"), "tiff": ("tif", "tiff")}


class Record(NamedTuple):
    member: Member
    content: bytes | memoryview  # of its main file, such as the image
    features: Features  # at least those that were asked for

    def values(self, key: str) -> list[Any]:
        return found[1] if (found := self.features.get(key)) else []


class Built:
    """The version of a dataset that is exported."""

    def __init__(
        self, snapshot: Snapshot, splits: list[str], decisions: list[Decision], labelled: dict[str, bool]
    ) -> None:
        """`labelled` has that setting of each source, as far as the settings are at hand."""
        self.index, self.layout = snapshot.index, layout_of(snapshot.index.spec)
        self.splits, self._decisions, self._snapshot = splits, decisions, snapshot
        self._labelled = labelled

    @cached_property
    def _unlabelled(self) -> set[str]:
        """A source whose settings are unknown counts if it has no box at all, since an empty label could be wrong."""
        if not self.layout.has_boxes:
            return set()
        if unknown := self.index.sources.keys() - self._labelled.keys():
            unknown -= {each.source for split in self.splits for each in self.members(split) if each.classes}
        return unknown | {name for name in self.index.sources if self._labelled.get(name) is False}

    def is_unlabelled(self, member: Member) -> bool:
        """Whether nobody has said what objects it shows. A correction may have labelled it."""
        return member.source in self._unlabelled and not member.classes

    def lacks_labels(self, split: str) -> bool:
        return bool(self._unlabelled) and all(map(self.is_unlabelled, self.members(split)))

    def decisions(self, topic: str) -> list[Decision]:
        return [each for each in self._decisions if each.topic == topic]

    def members(self, split: str) -> Iterator[Member]:
        for slot in (each.slot for each in all_ranges(self.index, [split])):
            table = self._snapshot.files.member_table(slot)
            yield from table.members(range(len(table)))

    def batches(self, split: str, content_key: str, keys: set[str]) -> Iterator[list[Record]]:
        """Yields a split's records, a few megabytes at a time."""
        decode = self._snapshot.container.decode_around
        for shard in all_ranges(self.index, [split]):
            table, start = self._snapshot.files.member_table(shard.slot), 0
            for payloads in _read_ahead(Records(self._snapshot).batches(shard.slot, 0, shard.end)):
                members = table.members(range(start, start := start + len(payloads)))
                yield [Record(m, *decode(each, content_key, keys)) for m, each in zip(members, payloads, strict=True)]


def _read_ahead(batches: Iterator[list[memoryview]]) -> Iterator[list[memoryview]]:
    def read() -> list[memoryview] | None:
        return next(batches, None)

    with ThreadPoolExecutor(1) as reader:
        following = reader.submit(read)
        while batch := following.result():
            following = reader.submit(read)
            yield batch


class Folder:
    """Creates files below one folder, and never replaces one. A name that is taken shows on the disk, not in memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.renamed = 0  # how many examples could not have the name that their key gives
        self._writer, self._unwritten = ThreadPoolExecutor(1), deque[Future[None]]()
        self._names = sqlite3.connect("")  # a temporary database, which spills to the disk
        self._names.execute("CREATE TABLE names (name BLOB PRIMARY KEY) WITHOUT ROWID")

    def close(self) -> None:
        self._names.close()
        self._writer.shutdown()
        self.wait()

    def wait(self, but: int = 0) -> None:
        """Waits until all files are whole, but for the last few. It raises what writing them did."""
        while len(self._unwritten) > but:
            self._unwritten.popleft().result()

    def write(self, name: str, data: bytes | memoryview) -> None:
        path = f"{self.path}/{name}"
        try:
            descriptor = os.open(path, _NEW_FILE, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path))
            descriptor = os.open(path, _NEW_FILE, 0o666)
        if len(data) < _LARGE:
            _fill(descriptor, data)
            return
        self._unwritten.append(self._writer.submit(_fill, descriptor, data))
        self.wait(but=_MOST_UNWRITTEN)

    def add(self, member: Member, wanted: str, files: Iterable[tuple[str, str, bytes | memoryview]]) -> str:
        """Writes an example's files under one stem, and returns that. Each has a folder, an ending and its content."""
        stem, attempt = wanted if _is_plain(wanted) else _safe_path(wanted), 0
        while not self._try(stem, files):
            attempt += 1
            stem = f"{safe_name(wanted.rpartition('/')[2])}-{digest_of(member.id, attempt)[:8]}"
        self.renamed += stem != wanted
        return stem

    def _try(self, stem: str, files: Iterable[tuple[str, str, bytes | memoryview]]) -> bool:
        written = []
        try:
            for folder, ending, data in files:
                self._claim(name := f"{folder}/{stem}{ending}")
                self.write(name, data)
                written.append(name)
        except OSError as error:
            if error.errno not in _TAKEN or os.path.isfile(f"{self.path}/{folder}"):
                raise
            for name in written:
                os.remove(f"{self.path}/{name}")
            return False
        return True

    def _claim(self, name: str) -> None:
        """An export is handed on, and on macOS or Windows names that differ only in case are one file."""
        folded = nfc(name.casefold()).encode()
        if not self._names.execute("INSERT OR IGNORE INTO names VALUES (?)", [folded]).rowcount:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)


def _fill(descriptor: int, data: bytes | memoryview) -> None:
    try:
        while (written := os.write(descriptor, data)) < len(data):
            data = data[written:]
    finally:
        os.close(descriptor)


def safe_name(name: str) -> str:
    """Returns a name that one file or folder can have."""
    return _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME].decode(errors="ignore") or "_"


def _safe_path(key: str) -> str:
    parts = [safe_name(part) for part in re.split(r"[/\\]", key) if part not in ("", ".", "..")] or ["_"]
    return path if len((path := "/".join(parts)).encode()) <= _LONGEST_PATH else parts[-1]


def image_name(key: str, image: bytes | memoryview) -> tuple[str, str]:
    """Returns a stem and an ending. The ending tells what the image is now, since a build may have converted it."""
    stem, dot, ending = key.rpartition(".")
    format = image_format(bytes(image[:SNIFF_BYTES])) or "jpeg"
    usual = _EXTENSIONS.get(format, (format,))
    return (stem, dot + ending) if stem and ending.lower() in usual else (key, f".{usual[0]}")


def below_split(key: str) -> str:
    """Returns a key without the folder of a split that it starts with."""
    first, _, rest = key.partition("/")
    return rest if rest and split_named_by(first) else key


def box_classes(index: Index) -> list[Label]:
    return index.box_labels or index.labels


class Format(ABC):
    """Gets the records of each split in turn."""

    title: str
    holds_boxes = False  # so that an image without any is taken to show no objects

    def __init__(self, built: Built, folder: Folder) -> None:
        self.built, self.folder = built, folder
        self.left_out: Counter[str] = Counter()  # by a noun
        self.notes: list[str] = []

    @staticmethod
    @abstractmethod
    def content_key(layout: Layout, index: Index) -> str | None:
        """Returns the feature that becomes each example's file, or None if the format does not fit the dataset."""

    @abstractmethod
    def keys(self) -> set[str]:
        """Returns the other features that it reads. Any that is neither here nor in `from_index` is left out."""

    def from_index(self) -> set[str]:
        """Returns the features that it holds without reading them, or that the rest implies."""
        return set()

    @abstractmethod
    def write_split(self, split: str, batches: Iterator[list[Record]]) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Writes the files by which other tools know the format, so that a stopped export has none."""

    def boxes(self, record: Record, ids: Iterable[int]) -> Iterator[tuple[int, int, float, float, float, float]]:
        """Yields the position, the class id and the edges of each box whose class is one of `ids`."""
        own = record.values(self.built.layout.key_of("@box_ids") or "")
        for at, (xmin, ymin, xmax, ymax) in enumerate(zip(*map(record.values, EDGES), strict=True)):
            if at < len(own) and own[at] in ids:
                yield at, int(own[at]), xmin, ymin, xmax, ymax
            else:
                self.left_out["classless box"] += 1


def image_key(layout: Layout) -> str | None:
    """Returns the feature that holds the image of a layout, if that is an image file."""
    main = layout.main
    return layout.keys_of(main)["@encoded"] if main and main.kind == "image" else None


def keypoints_of(record: Record, box: int) -> list[tuple[float, float, int]]:
    """Returns x, y and the visibility of each keypoint of the box at this position."""
    xs, ys, flags = map(record.values, POINTS)
    count, rest = divmod(len(xs), len(record.values(EDGES[0])))
    if rest:
        raise ConfigError(f"{record.member.key}: its boxes have different numbers of keypoints. Give each as many.")
    own = slice(box * count, (box + 1) * count)
    return list(zip(xs[own], ys[own], flags[own] or [2] * count, strict=True))
