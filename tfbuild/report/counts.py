"""Counts classes, boxes and duplicates over all records, and picks examples of each class. Reads only the index."""

import bisect
import math
from collections import Counter, defaultdict
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct, field

from tfbuild.index.files import IndexFiles
from tfbuild.listener import Progress
from tfbuild.model.index import Index, Member, Slot
from tfbuild.records.layouts import LAYOUTS
from tfbuild.report.colours import NO_CLASS, PALETTE

_ID_RANGES = 6
_EXAMPLES_PER_CLASS = {1: 24, 2: 12, 40: 6, 300: 3, math.inf: 1}  # for up to that many classes
_MAX_COPIES_LISTED = 6


class RecordLocation(NamedTuple):
    """Where a record is. Locations sort by position, since records near the start of a shard are cheaper to read."""

    position: int
    hash: str  # breaks ties, so that no split is favoured
    slot: Slot
    source: str
    key: str
    size: int
    classes: tuple[str, ...]


class DuplicateGroup(Struct, gc=False):
    """The records that hold the same image."""

    count: int = 0
    listed: dict[tuple[str, tuple[str, ...]], RecordLocation] = {}  # the first with each split and classes
    splits: set[str] = set()
    label_sets: set[tuple[str, ...]] = set()

    @property
    def is_conflict(self) -> bool:
        return len(self.splits) > 1 or len(self.label_sets) > 1

    def add(self, member: Member, slot: Slot, position: int) -> None:
        classes = tuple(sorted(set(member.classes)))
        self.count += 1
        self.splits.add(slot.split)
        if classes:  # an unlabelled copy contradicts no label
            self.label_sets.add(classes)
        if len(self.listed) < _MAX_COPIES_LISTED and (slot.split, classes) not in self.listed:
            self.listed[slot.split, classes] = _location(member, slot, position)


class RecordCounts(Struct):
    """The parts of the report that cover every record."""

    bands: dict[str, int]  # each class's part of a shard's bar, in order of id; many classes share a few parts
    images: dict[str, Counter[str]]  # by split and class; an image counts for each of its classes
    boxes: Counter[str] = field(default_factory=Counter)  # by class; also several labels, or the classes in masks
    shard_bands: dict[Slot, Counter[int | None]] = {}  # each shard's images by band, with None for no class
    examples: dict[str, list[RecordLocation]] = {}  # by class: the records to make thumbnails of
    conflicts: list[DuplicateGroup] = []  # images in several splits, or under several labels
    repeats: int = 0  # extra copies of an image within one split and label

    def total(self, name: str) -> int:
        return sum(images[name] for images in self.images.values())


def count_records(files: IndexFiles, progress: Progress) -> RecordCounts:
    index = files.require()
    counts = RecordCounts(_bands(index), {name: Counter() for name in index.splits})
    wanted = next(examples for classes, examples in _EXAMPLES_PER_CLASS.items() if len(index.labels) <= classes)
    layout = LAYOUTS[index.spec.layout]
    max_candidates = wanted * 4 if layout.has_boxes or layout.has_mask or layout.has_labels else wanted
    candidates: defaultdict[str, list[RecordLocation]] = defaultdict(list)
    seen: set[str] = set()
    repeated = set()
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        members = [member for _, member in rows]
        images: Counter[str] = Counter()
        for position, member in enumerate(members):
            if member.hash in seen:
                repeated.add(member.hash)
            seen.add(member.hash)
            for name in set(member.classes) if member.boxes else (member.label or NO_CLASS,):
                images[name] += 1
                if len(earliest := candidates[name]) < max_candidates or position <= earliest[-1].position:
                    bisect.insort(earliest, _location(member, slot, position))
                    del earliest[max_candidates:]
        counts.boxes.update(name for member in members for name in member.boxes)
        counts.images[slot.split].update(images)
        bands = counts.shard_bands.setdefault(slot, Counter())
        for name, count in images.items():
            bands[counts.bands.get(name)] += count
        progress.advance(len(members))
    del seen
    taken: set[RecordLocation] = set()
    for name in sorted(candidates, key=lambda name: (counts.total(name), name)):
        # An image with several classes is shown a second time only if the class has too few others.
        candidates[name] = sorted(candidates[name], key=taken.__contains__)[:wanted]
        taken.update(candidates[name])
    counts.examples = {name: candidates[name] for name in (*counts.bands, NO_CLASS) if name in candidates}
    if repeated:
        _count_duplicates(files, repeated, counts)
    return counts


def _location(member: Member, slot: Slot, position: int) -> RecordLocation:
    return RecordLocation(position, member.hash, slot, member.source, member.key, member.size, member.classes)


def _bands(index: Index) -> dict[str, int]:
    names = [label.name for label in sorted(index.labels, key=lambda label: label.id)]
    bands = len(names) if len(names) <= len(PALETTE) else _ID_RANGES
    return {name: at * bands // len(names) for at, name in enumerate(names)}


def _count_duplicates(files: IndexFiles, repeated: set[str], counts: RecordCounts) -> None:
    groups: defaultdict[str, DuplicateGroup] = defaultdict(DuplicateGroup)
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        for position, (_, member) in enumerate(rows):
            if member.hash in repeated:
                groups[member.hash].add(member, slot, position)
    conflicts = (group for group in groups.values() if group.is_conflict)
    counts.conflicts = sorted(conflicts, key=lambda group: len(group.splits) == 1)  # leaks between splits first
    counts.repeats = sum(group.count - 1 for group in groups.values() if not group.is_conflict)
