"""Gives one example the labels of another, its correction. The example keeps its key, its split and its own files."""

import math
import os
from typing import Any, NamedTuple

from msgspec.structs import replace

from tfbuild.hashing import digest_of
from tfbuild.kinds.base import Checked, File, Rules
from tfbuild.kinds.boxes import POINT_FIELDS
from tfbuild.kinds.encoder import ExampleContent
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.geometry import Size, Transform, has_shape
from tfbuild.kinds.image_kind import draw_alike
from tfbuild.kinds.layouts import Layout, images_of
from tfbuild.kinds.members import MemberBuilder
from tfbuild.model.examples import Box, Boxes, CopiedRecord, Example, Input, Rejected
from tfbuild.model.index import Member
from tfbuild.model.masks import Polygons
from tfbuild.model.names import split_problem
from tfbuild.model.problems import BadExample, Reason
from tfbuild.parsing.values import typed_values

_OF_LABELS = (Reason.BAD_ANNOTATION, Reason.INVALID_BOX, Reason.NO_CLASS, Reason.UNKNOWN_CLASS, Reason.DUPLICATE_KEY)
_AREA = "image/object/area"
_ROUNDING = 1e-5  # of an image's side. YOLO's files have six digits


class CheckedInput(NamedTuple):
    item: Input
    files: dict[str, tuple[File, Checked]]  # by role


def content_of(input: CheckedInput, layout: Layout) -> str:
    """Returns a hash of what the input is apart from its labels, such as its image. It is blank if that is unknown."""
    item, files = input
    if not isinstance(item, Example):
        return item.record.hash if isinstance(item, CopiedRecord) else ""
    if layout.main:
        return files[layout.main.name][1].hash if layout.main.name in files else ""
    if layout.roles:
        hashes = [files[role.name][1].hash if role.name in files else "" for role in layout.roles]
        return digest_of(hashes) if all(hashes) else ""
    fields = _texts(layout) or sorted(layout.fields)
    values = [(item.fields or {}).get(field) for field in fields]
    return digest_of(repr(values)) if any(value is not None for value in values) else ""


def _texts(layout: Layout) -> list[str]:
    return [each.field for each in layout.features if each.is_text and each.field]


class Relabeller:
    def __init__(self, rules: Rules) -> None:
        self._builder, self._layout, self._images = MemberBuilder(rules), rules.layout, images_of(rules.spec)
        layout, texts = rules.layout, _texts(rules.layout)
        self._answers = {role.name for role in layout.roles if role.is_answer}
        self._label_fields = {
            each.field for each in layout.features if each.is_answer or each.field.startswith(("class/", "object/"))
        }
        self._own_fields = {"filename", *layout.rate_fields, *(role.field for role in layout.roles)}
        self._own_fields.update(texts if len(texts) == 1 and not layout.roles else ())

    def corrected(
        self, original: CheckedInput, source: str, correction: CheckedInput, its_source: str, *, root: str
    ) -> CheckedInput | None:
        """Returns `original` itself if nothing changes, and None if its class is dropped. Raises BadExample.

        `root` is what the correction's paths are relative to.
        """
        item, new = original.item, correction.item
        assert isinstance(new, Example)
        if new.is_dropped:
            return None
        if isinstance(item, CopiedRecord):
            return CheckedInput(self._copy(item, new), {})
        new = replace(new, corrected_by=its_source)
        if new.mask and new.mask.path:
            new.mask = replace(new.mask, path=os.path.join(root, new.mask.path))
        if isinstance(item, Rejected):
            result = CheckedInput(self._in_place_of(item, new, root), correction.files)
        else:
            result = self._relabelled(item, original.files, new, correction.files)
        self._member(result, source)
        return original if self.agree(result, original, source) else result

    def agree(self, one: CheckedInput | None, other: CheckedInput | None, source: str) -> bool:
        """Whether two inputs give the same labels. A tool rounds the numbers even of what nobody has touched."""
        if not (one and other and isinstance(one.item, Example) and isinstance(other.item, Example)):
            return one == other
        try:
            (ours, content), (theirs, their_content) = self._member(one, source), self._member(other, source)
        except BadExample:
            return False
        values, their_values = content.values or {}, their_content.values or {}
        boxes = (box for each in (one.item, other.item) if each.boxes for box in each.boxes.items)
        unstated = {_AREA} if any(box.area is None for box in boxes) else set()  # as in a format without areas
        frame = KINDS[main.kind].frame(content.facts, self._images) if (main := self._layout.main) else None
        return (
            (ours.label, ours.boxes, _attached(content)) == (theirs.label, theirs.boxes, _attached(their_content))
            and values.keys() == their_values.keys()
            and all(_are_close(key, values[key], their_values[key]) for key in values.keys() - unstated)
            and (not frame or draw_alike(content.details, their_content.details, frame.size))
        )

    def _member(self, input: CheckedInput, source: str) -> tuple[Member, ExampleContent]:
        item, files, main = *input, self._layout.main
        assert isinstance(item, Example)
        return self._builder.member(
            source, True, item, files[main.name][1] if main and main.name in files else None, files
        )

    def _copy(self, record: CopiedRecord, new: Example) -> CopiedRecord:
        if self._layout.has_boxes or not self._layout.derives("@label_id"):
            raise BadExample("corrects a record that is only copied. Correct it in the dataset that it comes from")
        if new.label is None:
            raise BadExample("has no class. Give it one", Reason.NO_CLASS)
        return replace(record, label=new.label)

    def _in_place_of(self, rejected: Rejected, new: Example, root: str) -> Example:
        """An example whose annotation could not be read has lost its file too, so it takes that of its correction."""
        old, problem = rejected.example, rejected.problem
        if problem.reason not in _OF_LABELS or (old.split is not None and split_problem(old.split)):
            raise BadExample(
                "corrects an example that is bad for more than its labels. Mend that first", problem.reason
            )
        fields, paths = new.fields or {}, {role.field for role in self._layout.roles}
        rooted = {k: os.path.join(root, v) for k, v in fields.items() if k in paths and v and isinstance(v, str)}
        path = new.path and os.path.join(root, new.path)
        return replace(
            new, key=old.key, path=path, split=old.split, number=old.number, fields=fields | rooted, where=""
        )

    def _relabelled(
        self,
        old: Example,
        files: dict[str, tuple[File, Checked]],
        new: Example,
        its_files: dict[str, tuple[File, Checked]],
    ) -> CheckedInput:
        fields = {name: value for name, value in (old.fields or {}).items() if name not in self._label_fields}
        fields |= {k: v for k, v in (new.fields or {}).items() if k not in self._own_fields and v is not None}
        boxes, main = new.boxes, self._layout.main
        if boxes and main and main.name in files and main.name in its_files:
            ours, theirs = files[main.name][1], its_files[main.name][1]
            if theirs.problem and theirs.problem.reason != Reason.MISSING_FILE:
                raise BadExample(*main.explained(theirs.problem))
            if ours.hash != theirs.hash and not (ours.problem or theirs.problem):
                frame, its_frame = (KINDS[main.kind].frame(each.facts, self._images) for each in (ours, theirs))
                boxes = _moved(boxes, its_frame, frame) if frame and its_frame else boxes
        example = replace(
            old, label=new.label, labels=new.labels, boxes=boxes, mask=new.mask, corrected_by=new.corrected_by
        )
        example.fields = fields or None
        kept = {role: each for role, each in files.items() if role not in self._answers}
        return CheckedInput(example, kept | {role: each for role, each in its_files.items() if role in self._answers})


def _attached(content: ExampleContent) -> dict[str, object]:
    return {role: (each.hash, each.details) for role, each in (content.attached or {}).items()}


def _are_close(key: str, ours: list[Any], theirs: list[Any]) -> bool:
    if ours == theirs or len(ours) != len(theirs) or not key.startswith("image/object/"):
        return ours == theirs
    share = 100 * _ROUNDING if key == _AREA else 0
    pairs = zip(ours, theirs, strict=True)
    return all(isinstance(a, float) and math.isclose(a, b, rel_tol=share, abs_tol=_ROUNDING) for a, b in pairs)


def _moved(boxes: Boxes, drawn_on: Transform, target: Transform) -> Boxes:
    """Brings boxes from a tool's copy of an image, which it may have scaled or turned upright, onto the image."""
    size = drawn_on.stored_size
    fitting = [each for each in (target.upright_size, target.stored_size) if has_shape(size, each)]
    if not fitting or drawn_on.orientation not in (1, target.orientation):
        raise BadExample(
            f"is {size[0]} x {size[1]}, and is cropped or turned against the image with its key, which is "
            f"{target.stored_size[0]} x {target.stored_size[1]}. Correct that image's own file"
        )
    if drawn_on.orientation != 1:
        is_upright = boxes.size == drawn_on.upright_size != size or (boxes.upright and boxes.size != size)
        size, own = (size[::-1], target.upright_size) if is_upright else (size, target.stored_size)
    else:
        own = fitting[0]
    if boxes.size not in (None, size):  # it claims to be measured on another image, and is judged by that
        return boxes
    if own == size or not boxes.pixels:
        return replace(boxes, size=own)
    shrink = math.prod(own) / math.prod(size)
    return replace(boxes, items=[_relative(each, size, shrink) for each in boxes.items], pixels=False, size=own)


def _relative(box: Box, size: Size, shrink: float) -> Box:
    """Returns the box in 0..1."""
    (width, height), fields, outline = size, dict(box.fields or {}), box.outline
    for names in POINT_FIELDS:
        for name, side in zip(names, size, strict=False):
            if name in fields:
                fields[name] = [each / side for each in typed_values(name, "float", fields[name])]
    if isinstance(outline, Polygons):
        outline = Polygons.of([value / size[at % 2] for at, value in enumerate(each)] for each in outline.points())
    edges = box.xmin / width, box.ymin / height, box.xmax / width, box.ymax / height
    return Box(box.label, *edges, fields or None, box.area and box.area * shrink, outline)
