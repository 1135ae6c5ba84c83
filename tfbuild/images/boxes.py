"""Checks an image's boxes against the image, and brings them into the stored image's frame, as 0..1."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfbuild.config.settings import BoxSettings
from tfbuild.images.geometry import PointMap, Transform, drawn_upright
from tfbuild.images.outlines import in_pixels
from tfbuild.model.examples import Box, Boxes
from tfbuild.model.masks import Outline
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.values import typed_values

Edges = tuple[float, float, float, float]  # xmin, ymin, xmax, ymax
Warn = Callable[[Problem], None]

_EDGES = ("object/bbox/xmin", "object/bbox/ymin", "object/bbox/xmax", "object/bbox/ymax")
KEYPOINT_FIELDS = ("object/keypoint/x", "object/keypoint/y", "object/keypoint/visibility")
_POINTS = (KEYPOINT_FIELDS, ("object/parts/x", "object/parts/y", "object/parts/v"))
_FLAGS = ("object/is_crowd", "object/difficult")
_SET_INVALID = 'set [boxes] invalid = "clip" or "drop"'
_ROTATION = "@rotation"


def rotation_field(degrees: float) -> dict[str, Any]:
    """The entry of `Box.fields` that rotates a box about its centre. Half a turn changes nothing."""
    return {_ROTATION: degrees} if degrees % 180 else {}


def bounds(xs: Sequence[float], ys: Sequence[float]) -> Edges:
    """The box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


class PlacedBoxes(NamedTuple):
    labels: list[str | None]  # the class of each box that is kept
    columns: dict[str, list[Any]]  # for each field, the values of all those boxes
    outlines: list[Outline]  # in the pixels that they were drawn on
    is_upright: bool  # whether those are the upright image's


def place_boxes(
    boxes: Boxes, transform: Transform, settings: BoxSettings, warn: Warn, *, with_outlines: bool = False
) -> PlacedBoxes:
    """Checks the boxes, and moves them into the record's image. Raises BadExample."""
    if not boxes.items:
        return PlacedBoxes([], {}, [], is_upright=True)
    upright = drawn_upright(transform, boxes.size, settings.frame, what="boxes that are", warn=warn)
    if boxes.size and boxes.size not in (transform.stored_size, transform.upright_size) and min(boxes.size) > 0:
        warn(Problem("another size than the annotation says; the image's own size is used"))
    (width, height), turn = transform.upright_size if upright else transform.stored_size, transform.point_map(upright)
    unit = (width, height) if boxes.pixels else (1, 1)
    shrink = math.prod(transform.size) / (width * height)
    labels: list[str | None] = []
    outlines = []
    columns: dict[str, list[Any]] = defaultdict(list)
    for box in boxes.items:
        edges = (box.xmin / unit[0], box.ymin / unit[1], box.xmax / unit[0], box.ymax / unit[1])
        degrees = box.fields.get(_ROTATION, 0) if box.fields else 0
        if not all(map(math.isfinite, (*edges, degrees))):
            raise BadExample(f"{_described(box)} has a value that is not a number. Correct it", Reason.INVALID_BOX)
        if wrong_unit := _wrong_unit(box, boxes.pixels, width, height):
            raise BadExample(f"{_described(box)} {wrong_unit}", Reason.INVALID_BOX)
        if degrees:
            edges = _rotated(edges, degrees, width / height)
        left, right = sorted(_clip(x) for x in edges[::2])
        top, bottom = sorted(_clip(y) for y in edges[1::2])
        empty = left == right or top == bottom
        if fault := _fault(edges, empty, width, height):
            if settings.invalid == "bad":
                raise BadExample(f"{_described(box)} {fault}. Correct it", Reason.INVALID_BOX, _SET_INVALID)
            dropped = settings.invalid == "drop" or empty
            warn(Problem(f"an invalid box, which was {'dropped' if dropped else 'corrected'}"))
            if dropped:
                continue
        (x1, y1), (x2, y2) = turn(left, top), turn(right, bottom)
        for name, edge in zip(_EDGES, (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), strict=True):
            columns[name].append(edge)
        area = (right - left) * width * (bottom - top) * height if box.area is None else box.area
        columns["object/pixel_area"].append(area * shrink)
        for name, value in _box_fields(box, unit, turn).items():
            columns[name].extend(value if isinstance(value, list | tuple) else (value,))
        labels.append(box.label)
        if with_outlines:
            outlines.append(_outline(box, (width, height), boxes.pixels))
    return PlacedBoxes(labels, columns, outlines, upright)


def _outline(box: Box, size: tuple[int, int], pixels: bool) -> Outline:
    try:
        if box.outline is None:
            raise BadExample("has no polygon or mask. Draw one", setting="remove masks = true from its source")
        return in_pixels(box.outline, size, is_in_pixels=pixels)
    except BadExample as error:
        raise BadExample(f"{_described(box)} {error.problem.text}", Reason.INVALID_BOX, error.problem.setting) from None


def _described(box: Box) -> str:
    """Not by its position, which need not be the one in the file."""
    name = f' of "{box.label}"' if box.label else ""
    return f"the box{name} (x {box.xmin:g} to {box.xmax:g}, y {box.ymin:g} to {box.ymax:g})"


def _rotated(edges: Edges, degrees: float, aspect: float) -> Edges:
    """The bounds of a rotated box. Tools let its corners leave the image, so only its centre has to be inside."""
    left, top, right, bottom = edges
    x, y, half_width, half_height = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    if min(half_width, half_height) <= 0:
        return edges
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = half_width * cos + half_height * sin / aspect, half_height * cos + half_width * sin * aspect
    if 0 <= x <= 1 and 0 <= y <= 1:
        return _clip(x - across), _clip(y - down), _clip(x + across), _clip(y + down)
    return x - across, y - down, x + across, y + down


def _wrong_unit(box: Box, pixels: bool, width: int, height: int) -> str:
    """Clipping would turn these into boxes that look valid, so they are bad under every setting."""
    edges = (box.xmin, box.ymin, box.xmax, box.ymax)
    if not pixels and min(box.xmax, box.ymax) >= 2:
        return "looks like pixel values, where 0..1 belongs. Divide by the image's width and height"
    if pixels and min(width, height) > 2 and max(edges) <= 1 and any(edge % 1 for edge in edges):
        return "looks like 0..1 values, where pixels belong. Multiply by the image's width and height"
    return ""


def _fault(edges: Edges, empty: bool, width: int, height: int) -> str:
    left, top, right, bottom = edges
    if left > right or top > bottom:
        return "is reversed"
    if max(-left * width, (right - 1) * width, -top * height, (bottom - 1) * height) > 1 + 1e-6:
        return f"reaches outside the {width} x {height} image"
    return "has no area" if empty else ""


def _box_fields(box: Box, unit: tuple[int, int], turn: PointMap) -> dict[str, Any]:
    fields = dict.fromkeys(_FLAGS, 0) | (box.fields or {})
    fields.pop(_ROTATION, None)
    for x_name, y_name, visibility_name in _POINTS:
        if x_name in fields and y_name in fields:
            xs, ys = (typed_values(name, "float", fields[name]) for name in (x_name, y_name))
            visible = typed_values(visibility_name, "int64", fields.get(visibility_name) or [1] * len(xs))
            # An unlabelled point is (0, 0) by convention, and stays there.
            points = [
                turn(x / unit[0], y / unit[1]) if seen or x or y else (0.0, 0.0)
                for x, y, seen in zip(xs, ys, visible, strict=True)
            ]
            fields[x_name], fields[y_name] = [x for x, _ in points], [y for _, y in points]
    return fields


def _clip(value: float) -> float:
    return min(1.0, max(0.0, value))
