"""Counts classes and boxes over all records, and picks examples of each class. It reads only the index."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby, zip_longest
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct, field

from tfbuild.index.files import IndexFiles
from tfbuild.listener import Progress
from tfbuild.model.index import NO_CLASS, Index, Member, Slot
from tfbuild.report.colours import PALETTE

_ID_RANGES = 6
_EXAMPLES_PER_CLASS = {1: 24, 2: 12, 40: 6, 300: 3, math.inf: 1}  # for up to that many classes


class RecordLocation(NamedTuple):
    """Where a record is. Locations sort by position, since records near the start of a shard are cheaper to read."""

    position: int
    hash: str  # breaks ties, so that no split is favoured
    slot: Slot
    source: str
    key: str
    size: int
    classes: tuple[str, ...]


class RecordCounts(Struct):
    """The parts of the report that cover every record."""

    bands: dict[str, int]  # each class's part of a shard's bar, in order of id; many classes share a few parts
    images: dict[str, Counter[str]]  # by split and class; an image counts for each of its classes
    boxes: Counter[str] = field(default_factory=Counter)  # by class; also several labels, or the classes in masks
    shard_bands: dict[Slot, Counter[int | None]] = {}  # each shard's images by band, with None for no class
    examples: dict[str, list[RecordLocation]] = {}  # by class: the records to make thumbnails of
    repeated: set[str] = set()  # the hashes that several records have

    def total(self, name: str) -> int:
        return sum(images[name] for images in self.images.values())


def count_records(files: IndexFiles, progress: Progress) -> RecordCounts:
    index = files.require()
    counts = RecordCounts(_bands(index), {name: Counter() for name in index.splits})
    wanted = next(examples for classes, examples in _EXAMPLES_PER_CLASS.items() if len(index.labels) <= classes)
    max_candidates = wanted * 4  # an image may be a candidate of several classes
    candidates: defaultdict[str, list[RecordLocation]] = defaultdict(list)
    seen: set[str] = set()
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        members = [member for _, member in rows]
        images: Counter[str] = Counter()
        for position, member in enumerate(members):
            if member.hash in seen:
                counts.repeated.add(member.hash)
            seen.add(member.hash)
            for name in set(member.classes) if member.boxes else (member.label or NO_CLASS,):
                images[name] += 1
                if len(earliest := candidates[name]) < max_candidates or position <= earliest[-1].position:
                    bisect.insort(earliest, location_of(member, slot, position))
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
    return counts


def in_turn(lists: Iterable[Iterable[RecordLocation]]) -> list[RecordLocation]:
    """Returns the first of each list, then the second of each, and so on, so that a limit cuts all of them alike."""
    return [record for row in zip_longest(*lists) for record in row if record]


def location_of(member: Member, slot: Slot, position: int) -> RecordLocation:
    return RecordLocation(position, member.hash, slot, member.source, member.key, member.size, member.classes)


def _bands(index: Index) -> dict[str, int]:
    names = [label.name for label in sorted(index.labels, key=lambda label: label.id)]
    bands = len(names) if len(names) <= len(PALETTE) else _ID_RANGES
    return {name: at * bands // len(names) for at, name in enumerate(names)}
