"""What the member lists say about every record: exact counts, duplicates, and which records are easy to reach."""

import bisect
import math
from collections import Counter, defaultdict
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from tfbuild.index.files import IndexFiles
from tfbuild.listener import Progress
from tfbuild.model.index import Index, Member, Slot

NO_CLASS = ""
MOST_COLOURS = 10
_EXAMPLES_OF_A_CLASS = ((1, 24), (2, 12), (40, 6), (300, 3), (math.inf, 1))  # by the number of classes
_MOST_COPIES_NAMED = 6


class Spot(NamedTuple):
    """Where a record is. The nearer to the start of a shard, the cheaper it is to read."""

    position: int
    hash: str  # breaks ties, so that no split is favoured
    slot: Slot
    source: str
    key: str
    size: int


class Copies(Struct, gc=False):
    """The records that hold one image."""

    count: int
    named: dict[tuple[str, tuple[str, ...]], Spot]  # the first with each split and classes
    splits: set[str]
    labellings: set[tuple[str, ...]]

    @property
    def conflict(self) -> bool:
        return len(self.splits) > 1 or len(self.labellings) > 1


class Census(Struct):
    colours: dict[str, int]  # by class, in order of id; where classes are many, neighbours share one
    images: dict[str, Counter[str]]  # by split and class; one with boxes counts for each class that it has
    boxes: Counter[str]
    mixes: dict[Slot, Counter[int]]  # each shard's records, by colour
    earliest: dict[str, list[Spot]]  # by class
    conflicts: list[Copies]  # in several splits, or under several labels
    plain_copies: int  # further records of an image, alike in split and label

    def total(self, name: str) -> int:
        return sum(counts[name] for counts in self.images.values())


def take_census(files: IndexFiles, progress: Progress) -> Census:
    index = files.require()
    census = Census(_colours(index), {name: Counter() for name in index.splits}, Counter(), {}, {}, [], 0)
    wanted = next(each for most, each in _EXAMPLES_OF_A_CLASS if len(index.labels) <= most)
    spare = wanted * 4 if index.spec.layout in ("detection", "annotated") else wanted
    earliest: defaultdict[str, list[Spot]] = defaultdict(list)
    seen: set[str] = set()
    repeated = set()
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        members = [member for _, member in rows]
        images = census.images[slot.split]
        for position, member in enumerate(members):
            if member.hash in seen:
                repeated.add(member.hash)
            seen.add(member.hash)
            for name in set(member.classes) if member.boxes else (member.label or NO_CLASS,):
                images[name] += 1
                if len(spots := earliest[name]) < spare or position <= spots[-1].position:
                    bisect.insort(spots, Spot(position, member.hash, slot, member.source, member.key, member.size))
                    del spots[spare:]
        census.boxes.update(name for member in members for name in member.boxes)
        census.mixes[slot] = Counter(census.colours.get(member.main_class, MOST_COLOURS) for member in members)
        progress.advance(len(members))
    del seen
    taken: set[Spot] = set()
    for name in sorted(earliest, key=lambda name: (census.total(name), name)):
        # An image with several classes is shown again only for want of others.
        earliest[name] = sorted(earliest[name], key=taken.__contains__)[:wanted]
        taken.update(earliest[name])
    census.earliest = {name: earliest[name] for name in (*census.colours, NO_CLASS) if name in earliest}
    if repeated:
        _count_copies(files, repeated, census)
    return census


def _colours(index: Index) -> dict[str, int]:
    names = [label.name for label in sorted(index.labels, key=lambda label: label.id)]
    return {name: at * min(len(names), MOST_COLOURS) // len(names) for at, name in enumerate(names)}


def _count_copies(files: IndexFiles, repeated: set[str], census: Census) -> None:
    groups: dict[str, Copies] = {}
    for slot, rows in groupby(files.all_members(), key=itemgetter(0)):
        for position, (_, member) in enumerate(rows):
            if member.hash in repeated:
                if member.hash not in groups:
                    groups[member.hash] = Copies(0, {}, set(), set())
                _add(groups[member.hash], member, slot, position)
    # Leaks between splits come first.
    conflicts = (copies for copies in groups.values() if copies.conflict)
    census.conflicts = sorted(conflicts, key=lambda copies: len(copies.splits) == 1)
    census.plain_copies = sum(copies.count - 1 for copies in groups.values() if not copies.conflict)


def _add(copies: Copies, member: Member, slot: Slot, position: int) -> None:
    classes = tuple(sorted(set(member.classes)))
    copies.count += 1
    copies.splits.add(slot.split)
    if classes:  # a test set without answers contradicts no label
        copies.labellings.add(classes)
    if len(copies.named) < _MOST_COPIES_NAMED and (slot.split, classes) not in copies.named:
        copies.named[slot.split, classes] = Spot(position, member.hash, slot, member.source, member.key, member.size)
