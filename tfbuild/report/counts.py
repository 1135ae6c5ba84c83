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

NO_CLASS = ""
CLASS_COLOURS = 10  # style.css has these, and one more for NO_CLASS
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

    colours: dict[str, int]  # by class, in order of id; where classes are many, neighbours share one
    images: dict[str, Counter[str]]  # by split and class; an image with boxes counts for each of their classes
    boxes: Counter[str] = field(default_factory=Counter)  # by class
    shard_colours: dict[Slot, Counter[int]] = {}  # each shard's records, by the colour of their main class
    examples: dict[str, list[RecordLocation]] = {}  # by class: the records to make thumbnails of
    conflicts: list[DuplicateGroup] = []  # images in several splits, or under several labels
    repeats: int = 0  # extra copies of an image within one split and label

    def total(self, name: str) -> int:
        return sum(images[name] for images in self.images.values())


def count_records(files: IndexFiles, progress: Progress) -> RecordCounts:
    index = files.require()
    counts = RecordCounts(_class_colours(index), {name: Counter() for name in index.splits})
    wanted = next(examples for classes, examples in _EXAMPLES_PER_CLASS.items() if len(index.labels) <= classes)
    max_candidates = wanted * 4 if index.spec.layout in ("detection", "annotated") else wanted
    candidates: defaultdict[str, list[RecordLocation]] = defaultdict(list)
    seen: set[str] = set()
    repeated = set()
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        members = [member for _, member in rows]
        images = counts.images[slot.split]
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
        counts.shard_colours[slot] = Counter(counts.colours.get(each.main_class, CLASS_COLOURS) for each in members)
        progress.advance(len(members))
    del seen
    taken: set[RecordLocation] = set()
    for name in sorted(candidates, key=lambda name: (counts.total(name), name)):
        # An image with several classes is shown a second time only if the class has too few others.
        candidates[name] = sorted(candidates[name], key=taken.__contains__)[:wanted]
        taken.update(candidates[name])
    counts.examples = {name: candidates[name] for name in (*counts.colours, NO_CLASS) if name in candidates}
    if repeated:
        _count_duplicates(files, repeated, counts)
    return counts


def _location(member: Member, slot: Slot, position: int) -> RecordLocation:
    return RecordLocation(position, member.hash, slot, source=member.source, key=member.key, size=member.size)


def _class_colours(index: Index) -> dict[str, int]:
    names = [label.name for label in sorted(index.labels, key=lambda label: label.id)]
    return {name: at * min(len(names), CLASS_COLOURS) // len(names) for at, name in enumerate(names)}


def _count_duplicates(files: IndexFiles, repeated: set[str], counts: RecordCounts) -> None:
    groups: defaultdict[str, DuplicateGroup] = defaultdict(DuplicateGroup)
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        for position, (_, member) in enumerate(rows):
            if member.hash in repeated:
                groups[member.hash].add(member, slot, position)
    conflicts = (group for group in groups.values() if group.is_conflict)
    counts.conflicts = sorted(conflicts, key=lambda group: len(group.splits) == 1)  # leaks between splits first
    counts.repeats = sum(group.count - 1 for group in groups.values() if not group.is_conflict)
