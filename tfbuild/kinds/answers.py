"""Finds what a model is to learn from an example, so that the audit can compare that between duplicates."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from tfbuild.kinds.base import Values
from tfbuild.kinds.layouts import Layout
from tfbuild.model.index import NO_LABEL, Member

# Where a record has the classes that the index does not know. Texts come first, since ids can differ from file to file.
_LABELS = ("image/class/text", "image/class/label", "image/label", "class/label", "label")
_EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
_BOX_LABELS = [f"image/object/{part}/{kind}" for kind in ("text", "label") for part in ("class", "bbox")]


class Answers(NamedTuple):
    """None is for a part that nobody annotated."""

    labels: frozenset[Any] | None
    targets: tuple[float, ...] | None = None
    edges: list[tuple[float, float, float, float]] | None = None  # of each box: left, top, right and bottom
    box_classes: Sequence[Any] = ()


def is_indexed(layout: Layout) -> bool:
    """Whether a member has all the answers, so that `answers_of` needs no values of its record."""
    return bool(layout.features) and not (layout.has_target or layout.has_boxes)


def answers_of(layout: Layout, member: Member, values: Values, *, is_annotated: bool) -> Answers:
    """`is_annotated` says that having no boxes or classes is an answer too."""
    labels: Sequence[Any] = () if member.label is None else (member.label,)
    if not layout.features:
        labels = [each for each in _first(values, _LABELS) if each not in (NO_LABEL, b"")]
    elif not layout.has_boxes and is_annotated:
        return Answers(frozenset(member.boxes))
    targets = array("f", values.get("image/target", ()) if layout.has_target else ())  # as a record rounds them
    answers = Answers(frozenset(labels) or None, tuple(targets) or None)
    edges = list(zip(*(values.get(key, ()) for key in _EDGES), strict=False))
    if not (edges or is_annotated) or not all(isinstance(value, int | float) for value in chain(*edges)):
        return answers
    names: Sequence[Any] = member.boxes or _first(values, _BOX_LABELS)
    return answers._replace(edges=edges, box_classes=names if len(names) == len(edges) else [None] * len(edges))


def _first(values: Values, keys: Sequence[str]) -> list[Any]:
    return next(filter(None, map(values.get, keys)), [])
