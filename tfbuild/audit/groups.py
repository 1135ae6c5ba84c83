"""The groups of identical and near-identical images in a dataset, and what is wrong with each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, permutations, product
from typing import Any, NamedTuple

from msgspec import Struct

from tfbuild.audit.allowed import AllowList, Entry
from tfbuild.audit.images import DatasetImages, Picture, Stored, pictures_of
from tfbuild.index.parts import first_parts, whole_keys
from tfbuild.kinds.answers import Answers, answers_of, is_indexed
from tfbuild.kinds.image_check import preview_of
from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.model.index import IndexedMember
from tfbuild.plan.held_out import held_out_splits
from tfbuild.similarity import LONG_CHAIN, SIZE
from tfbuild.similarity.likeness import Edges, Likeness, details_from, fitting_turns, in_picture, likeness, turned_box
from tfbuild.similarity.search import Links, find_links
from tfbuild.similarity.signature import as_signatures
from tfbuild.text import counted, some

# The least intersection over union of two boxes around one object. Between frames it may move anywhere.
_LEAST_OVERLAP = {Likeness.COPY: 0.7, Likeness.EDITED: 0.5, Likeness.FRAME: 0.0}
_MOST_PARTNERS = 32  # that an example is compared with, so that a huge group stays quick
_MARGIN = 0.01  # added around each box, since a small one would not overlap after a slight shift


# Decides whether the examples of a group disagree about what their picture shows.
#
# Plain copies must agree in everything. Other near-duplicates may be two moments of one scene, between which objects
# move, come and go, so they disagree only if they differ in most of their classes or boxes.


class _Answer(NamedTuple):
    """What a model is to learn from an example. None is for a part that nobody annotated."""

    details: bytes
    labels: frozenset[Any] | None
    targets: tuple[float, ...] | None = None
    boxes: list[tuple[Any, Edges]] | None = None  # each with its class, within the picture between its bars


def _conflicts(
    images: DatasetImages, groups: Sequence[list[IndexedMember]], pictures: Mapping[str, Picture]
) -> list[str]:
    """Returns "labels", "targets", "boxes" or nothing for each group."""
    layout = LAYOUTS[images.index.spec.layout]
    # An image without boxes or classes shows none, unless it is part of a whole split that was left unlabelled.
    annotated = {(each.member.source, each.split) for each in images.examples if each.member.boxes}
    distinct = [list({(e.member.hash, e.member.annotation, e.member.classes): e for e in g}.values()) for g in groups]
    compared = chain.from_iterable(group for group in distinct if len(group) > 1)
    read = (Stored(e, b"", {}) for e in compared) if is_indexed(layout) else images.read(compared, with_annotation=True)
    answers = {}
    for stored in read:
        member, split = stored.example.member, stored.example.split
        found = answers_of(layout, member, stored.values, is_annotated=(member.source, split) in annotated)
        answers[member.id] = _answer(stored, pictures[member.hash].details, found)
    return [
        next(_disagreements([answers[each.member.id] for each in group]), "") if len(group) > 1 else ""
        for group in distinct
    ]


def _answer(stored: Stored, details: bytes, found: Answers) -> _Answer:
    if (edges := found.edges) is None:
        return _Answer(details, found.labels, found.targets)
    if move := stored.to_image:
        edges = [(*move(left, top), *move(right, bottom)) for left, top, right, bottom in edges]
    details = details_from(preview_of(stored.image))  # a shard may hold the image with other bars, or turned
    boxes = [(name, in_picture(box, details)) for name, box in zip(found.box_classes, edges, strict=True)]
    return _Answer(details, found.labels, found.targets, boxes)


def _disagreements(answers: list[_Answer]) -> Iterator[str]:
    labelled = [each for each in answers if each.labels is not None]
    sets = {each.labels or frozenset() for each in labelled}
    if len(sets) > 1:
        pairs = _pairs(labelled)
        if len({each.details for each in labelled}) > LONG_CHAIN:  # what a video shows changes as it goes on
            pairs = (pair for pair in pairs if pair[2] is Likeness.COPY)
        elif all(len(each) == 1 for each in sets):
            yield "labels"
        if not all(_labels_agree(*pair) for pair in pairs):
            yield "labels"
    with_targets = [each for each in answers if each.targets is not None]
    if any(one.targets != other.targets and like is Likeness.COPY for one, other, like in _pairs(with_targets)):
        yield "targets"
    if not all(_boxes_agree(*pair) for pair in _pairs([each for each in answers if each.boxes is not None])):
        yield "boxes"


def _pairs(answers: list[_Answer]) -> Iterator[tuple[_Answer, _Answer, Likeness]]:
    """Leaves out the pairs that are in one group only through others, as the ends of a run of frames are."""
    for at, one in enumerate(answers):
        for other in answers[max(0, at - _MOST_PARTNERS) : at]:
            if like := likeness(one.details, other.details):
                yield one, other, like


def _is_enough(shared: int, total: int, like: Likeness) -> bool:
    return shared == total if like is Likeness.COPY else 2 * shared >= total


def _labels_agree(one: _Answer, other: _Answer, like: Likeness) -> bool:
    ours, theirs = one.labels or frozenset(), other.labels or frozenset()
    return _is_enough(len(ours & theirs), len(ours | theirs), like)


def _boxes_agree(one: _Answer, other: _Answer, like: Likeness) -> bool:
    ours, theirs = one.boxes or [], other.boxes or []
    paired = max(
        _count_pairs([(name, turned_box(edges, turn)) for name, edges in ours], list(theirs), _LEAST_OVERLAP[like])
        for turn in fitting_turns(one.details, other.details)
    )
    return _is_enough(paired, max(len(ours), len(theirs)), like)


def _count_pairs(ours: list[tuple[Any, Edges]], theirs: list[tuple[Any, Edges]], least_overlap: float) -> int:
    """Pairs each box with the one of its class that it overlaps most, and removes that from `theirs`."""
    count = len(theirs)
    for name, edges in ours:
        overlaps = [_overlap(edges, other) if name == its_name else -1 for its_name, other in theirs]
        if (most := max(overlaps, default=-1)) >= least_overlap:
            del theirs[overlaps.index(most)]
    return count - len(theirs)


def _overlap(one: Edges, other: Edges) -> float:
    shared = _area((*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:])))
    return shared / (_area(one) + _area(other) - shared)


def _area(edges: Sequence[float]) -> float:
    left, top, right, bottom = edges
    return max(0, right - left + 2 * _MARGIN) * max(0, bottom - top + 2 * _MARGIN)


# The groups of one dataset.


class Group(Struct):
    """Two or more examples that show one picture."""

    examples: list[IndexedMember]  # in the order of their keys
    keys: list[str]
    is_identical: bool  # whether they all have the same bytes
    disagreement: str  # "labels", "targets", "boxes" or nothing
    allowed_by: Entry | None  # the entry of `[audit] allow` that accepts it
    is_in_long_chain: bool = False

    @property
    def splits(self) -> set[str]:
        return {each.split for each in self.examples}

    @property
    def is_leak(self) -> bool:
        return len(self.splits) > 1 and not self.allowed_by

    @property
    def is_conflict(self) -> bool:
        return bool(self.disagreement) and not self.allowed_by


class Findings(Struct):
    groups: list[Group]  # in the order of their keys
    leaked: dict[str, int]  # for each held-out split, how many of its examples are in a leak
    uncompared: int  # the examples that are blank, tiny or no image, of which only exact copies are found
    unjudged: int  # those that are near others, in a set where that need not make them near-duplicates
    pictures: dict[str, Picture]  # by each member's hash


def find_groups(images: DatasetImages) -> Findings:
    """Raises NoImages."""
    pictures = pictures_of(images)
    search, held_out = _search(pictures.values()), held_out_splits(images.index)
    by_picture: dict[int | str, list[IndexedMember]] = defaultdict(list)
    whole = whole_keys(images.files)
    for example in first_parts(images.files, images.examples):
        by_picture[search.picture(pictures[example.member.hash].hash)].append(example)
    by_name: dict[int | str, dict[int | str, list[IndexedMember]]] = defaultdict(dict)
    for picture, examples in by_picture.items():
        by_name[search.group(picture)][picture] = examples
    partners = search.partners()
    divided = (part for group in by_name.values() for part in _divided(group, partners, held_out))
    found = [sorted(examples, key=images.key) for examples in divided if len(examples) > 1]
    found.sort(key=lambda examples: list(map(images.key, examples)))
    allowed = AllowList(images.dataset.config.audit)
    chained = {picture for group in by_name.values() if len(group) > LONG_CHAIN for picture in group}
    groups = [
        Group(
            examples=examples,
            keys=[images.index.describe(each.member.source, whole(each.member)) for each in examples],
            is_identical=len({pictures[each.member.hash].hash for each in examples}) == 1,
            disagreement=disagreement,
            allowed_by=allowed.entry_for(each.member for each in examples),
            is_in_long_chain=search.picture(pictures[examples[0].member.hash].hash) in chained,
        )
        for examples, disagreement in zip(found, _conflicts(images, found, pictures), strict=True)
    ]
    leaking = {(e.member.source, whole(e.member)) for group in groups if group.is_leak for e in group.examples}
    leaked = Counter(each.split for each in images.examples if (each.member.source, whole(each.member)) in leaking)
    # Examples that share a main file are compared by one of their pictures.
    shown = (each.member for picture, own in by_picture.items() if isinstance(picture, int) for each in own)
    passed_over = sum(each.signature not in (b"", pictures[each.hash].signature) for each in shown)
    return Findings(
        groups=groups,
        leaked={split: leaked[split] for split in held_out_splits(images.index)},
        uncompared=passed_over + sum(len(own) for picture, own in by_picture.items() if isinstance(picture, str)),
        unjudged=sum(len(by_picture[picture]) for picture in search.links.unjudged.nonzero()[0].tolist()),
        pictures=pictures,
    )


class _Search(NamedTuple):
    """A picture is known by its number, or by the hash of its file if it cannot be compared. So is a group."""

    numbers: dict[str, int]
    links: Links

    def picture(self, hash: str) -> int | str:
        return self.numbers.get(hash, hash)

    def group(self, picture: int | str) -> int | str:
        return picture if isinstance(picture, str) else int(self.links.groups[picture])

    def partners(self) -> dict[int | str, set[int]]:
        partners: dict[int | str, set[int]] = defaultdict(set)
        for one, other in zip(self.links.first.tolist(), self.links.second.tolist(), strict=True):
            partners[one].add(other)
            partners[other].add(one)
        return partners


def _search(pictures: Iterable[Picture]) -> _Search:
    signatures = {picture.hash: picture.signature for picture in pictures if len(picture.signature) == SIZE}
    links = find_links(as_signatures(b"".join(signatures.values())))
    return _Search(dict(zip(signatures, links.pictures.tolist(), strict=True)), links)


def _divided(
    group: Mapping[int | str, list[IndexedMember]], partners: Mapping[int | str, set[int]], held_out: list[str]
) -> list[list[IndexedMember]]:
    """Leaves a few copies whole. The ends of a chain are not alike, so one that spans splits is reported by pairs.

    That gives each held-out picture with its near-duplicates in other splits, and what the chain has in each split.
    """
    everything = list(chain.from_iterable(group.values()))
    splits = sorted({each.split for each in everything})
    if len(splits) == 1 or len(group) == 1:
        return [everything]
    leaks, is_whole = {}, len(group) <= LONG_CHAIN
    for (picture, examples), split in product(group.items(), [each for each in splits if each in held_out]):
        if own := [each for each in examples if each.split == split]:
            across = [e for other in (picture, *partners[picture]) for e in group[other] if e.split != split]
            is_whole &= bool(across)
            if across:
                leaks[frozenset(each.member.id for each in own + across)] = own + across
    if is_whole or not leaks:
        return [everything]
    return [*leaks.values(), *([each for each in everything if each.split == split] for split in splits)]


# Finds the images that one dataset trains on and another holds out.


class Compared(NamedTuple):
    images: DatasetImages
    pictures: dict[str, Picture] | None  # None for a dataset that is not audited, and is compared by its hashes alone


class _Sides(NamedTuple):
    name: str
    is_audited: bool
    trained: set[int | str]  # pictures
    held_out: dict[int | str, list[str]]  # the keys that show each picture


def opposite_sides(datasets: Sequence[Compared]) -> Iterator[str]:
    """Yields a warning for each pair of datasets, of which at least one is audited."""
    if len(datasets) < 2 or not any(held_out_splits(each.images.index) for each in datasets):
        return
    audited = [each.pictures for each in datasets if each.pictures]
    search = _search(picture for each in audited if len(audited) > 1 for picture in each.values())
    partners = search.partners()
    for one, other in permutations([_sides(each, search) for each in datasets], 2):
        near = {
            picture: {picture, *partners[picture]} for picture in one.held_out if one.is_audited or other.is_audited
        }
        # What the one has on both sides is a leak of its own.
        crossing = (picture for picture, alike in near.items() if alike & other.trained and not alike & one.trained)
        if keys := sorted(key for picture in crossing for key in one.held_out[picture]):
            yield (
                f"{other.name} trains on {counted(len(keys), 'image')} that {one.name} holds out: {some(keys)}. "
                f"Do not score a model of {other.name} on {one.name}"
            )


def _sides(dataset: Compared, search: _Search) -> _Sides:
    images, pictures = dataset
    sides = _Sides(images.dataset.name, pictures is not None, set(), defaultdict(list))
    held_out = held_out_splits(images.index)
    for example in images.files.indexed():
        hash = pictures[example.member.hash].hash if pictures else example.member.hash
        if example.split in held_out:
            sides.held_out[search.picture(hash)].append(images.key(example))
        else:
            sides.trained.add(search.picture(hash))
    return sides
