"""Decides whether the examples of a group disagree about what their picture shows."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from tfbuild.audit.images import DatasetImages, Stored
from tfbuild.model.index import NO_LABEL, IndexedMember
from tfbuild.records.content import Values
from tfbuild.records.layouts import LAYOUTS
from tfbuild.similarity.alignment import Edges, fitting_turns, in_picture, turned_box
from tfbuild.similarity.signature import signature_of

_LEAST_OVERLAP = 0.7  # the intersection over union of two boxes around one object
_MARGIN = 0.01  # added around each box, since a small one would not overlap after a slight shift
_EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
# Where a record has the classes that the index does not know. Texts come first, since ids can differ from file to file.
_LABELS = ("image/class/text", "image/class/label", "image/label", "class/label", "label")
_BOX_LABELS = [f"image/object/{part}/{kind}" for kind in ("text", "label") for part in ("class", "bbox")]


class _Answer(NamedTuple):
    """What a model is to learn from an example. None is for a part that nobody annotated."""

    labels: frozenset[Any] | None
    targets: tuple[float, ...] | None = None
    boxes: list[tuple[Any, Edges]] | None = None  # each with its class, within the picture of the signature
    signature: bytes = b""


def disagreements(images: DatasetImages, groups: Sequence[list[IndexedMember]]) -> list[str]:
    """Returns "labels", "targets", "boxes" or nothing for each group."""
    name = images.index.spec.layout
    needs_records = name in ("records", "regression") or LAYOUTS[name].has_boxes
    # An image without boxes or classes shows none, unless it is part of a whole split that was left unlabelled.
    annotated = {(each.member.source, each.split) for each in images.examples if each.member.boxes}
    distinct = [list({(e.member.hash, e.member.annotation, e.member.classes): e for e in g}.values()) for g in groups]
    compared = chain.from_iterable(group for group in distinct if len(group) > 1)
    read = images.read(compared, with_annotation=True) if needs_records else (Stored(e, b"", {}) for e in compared)
    answers = {}
    for stored in read:
        example = stored.example
        answers[example.member.id] = _answer(stored, name, (example.member.source, example.split) in annotated)
    return [
        next(_disagreements([answers[each.member.id] for each in group]), "") if len(group) > 1 else ""
        for group in distinct
    ]


def _answer(stored: Stored, layout: str, is_annotated: bool) -> _Answer:
    member, values = stored.example.member, stored.values
    labels: Sequence[Any] = () if member.label is None else (member.label,)
    if layout == "records":
        labels = [each for each in _first(values, _LABELS) if each not in (NO_LABEL, b"")]
    elif not LAYOUTS[layout].has_boxes and is_annotated:
        return _Answer(frozenset(member.boxes))
    targets = array("f", values.get("image/target", ()) if layout == "regression" else ())  # as a record rounds them
    answer = _Answer(frozenset(labels) or None, tuple(targets) or None)
    edges = list(zip(*(values.get(key, ()) for key in _EDGES), strict=False))
    if not (edges or is_annotated) or not all(isinstance(value, int | float) for value in chain(*edges)):
        return answer
    if move := stored.to_image:
        edges = [(*move(left, top), *move(right, bottom)) for left, top, right, bottom in edges]
    signature = signature_of(stored.image)
    placed = [in_picture(box, signature) for box in edges]
    names: Sequence[Any] = member.boxes or _first(values, _BOX_LABELS)
    names = names if len(names) == len(edges) else [None] * len(edges)
    return answer._replace(boxes=list(zip(names, placed, strict=True)), signature=signature)


def _first(values: Values, keys: Sequence[str]) -> list[Any]:
    return next(filter(None, map(values.get, keys)), [])


def _disagreements(answers: list[_Answer]) -> Iterator[str]:
    if len({each.labels for each in answers} - {None}) > 1:
        yield "labels"
    if len({each.targets for each in answers} - {None}) > 1:
        yield "targets"
    boxed = [each for each in answers if each.boxes is not None]
    if not all(_have_the_same_boxes(each, boxed[0]) for each in boxed[1:]):
        yield "boxes"


def _have_the_same_boxes(one: _Answer, other: _Answer) -> bool:
    ours, theirs = one.boxes or [], other.boxes or []
    return len(ours) == len(theirs) and any(
        _match([(name, turned_box(edges, turn)) for name, edges in ours], list(theirs))
        for turn in fitting_turns(one.signature, other.signature)
    )


def _match(ours: list[tuple[Any, Edges]], theirs: list[tuple[Any, Edges]]) -> bool:
    """Pairs each box with the one of its class that it overlaps most, and removes that from `theirs`."""
    for name, edges in ours:
        overlaps = [_overlap(edges, other) if name == its_name else 0 for its_name, other in theirs]
        if (most := max(overlaps)) < _LEAST_OVERLAP:
            return False
        del theirs[overlaps.index(most)]
    return True


def _overlap(one: Edges, other: Edges) -> float:
    shared = _area((*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:])))
    return shared / (_area(one) + _area(other) - shared)


def _area(edges: Sequence[float]) -> float:
    left, top, right, bottom = edges
    return max(0, right - left + 2 * _MARGIN) * max(0, bottom - top + 2 * _MARGIN)
