"""Checks an image's boxes against the image, and brings them into the stored image's frame, as 0..1."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfbuild.kinds.geometry import PointMap, Size, Transform, frame_is_upright, has_shape
from tfbuild.kinds.images import check_pixel_count
from tfbuild.kinds.outlines import in_pixels, run_lengths
from tfbuild.model.examples import Box, Boxes
from tfbuild.model.masks import Outline, Polygons, RunLengths
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.model.settings import BoxSettings
from tfbuild.parsing.values import typed_values

Edges = tuple[float, float, float, float]  # xmin, ymin, xmax, ymax
Warn = Callable[[Problem], None]

_EDGES = ("object/bbox/xmin", "object/bbox/ymin", "object/bbox/xmax", "object/bbox/ymax")
KEYPOINT_FIELDS = ("object/keypoint/x", "object/keypoint/y", "object/keypoint/visibility")
POINT_FIELDS = (KEYPOINT_FIELDS, ("object/parts/x", "object/parts/y", "object/parts/v"))
_FLAGS = ("object/is_crowd", "object/difficult")
_USUAL_FIELDS = (*_EDGES, "object/pixel_area", *_FLAGS)
_SET_INVALID = 'set [boxes] invalid = "clip" or "drop"'
_SET_SIZE = 'set [boxes] size = "annotation" to scale the boxes with the image, or "image" if the annotation is wrong'
_ROTATION = "@rotation"
_SLOPPY = 0.05  # of the image's side. A box that a person drew seldom reaches further outside


def rotation_field(degrees: float) -> dict[str, Any]:
    """The entry of `Box.fields` that rotates a box about its centre. Half a turn changes nothing."""
    return {_ROTATION: degrees} if degrees % 180 else {}


def bounds(xs: Sequence[float], ys: Sequence[float]) -> Edges:
    """The box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


def may_be_corners(x: float, y: float, width: float, height: float, size: tuple[float, float]) -> bool:
    """Whether these numbers also make a valid box if the last two are its second corner."""
    return x < width <= size[0] + 1 and y < height <= size[1] + 1


def is_far_outside(xmax: float, ymax: float, size: tuple[float, float]) -> bool:
    return max(xmax / size[0], ymax / size[1]) > 1 + _SLOPPY


class PlacedBoxes(NamedTuple):
    labels: list[str | None]  # the class of each box that is kept
    columns: dict[str, list[Any]]  # for each field, the values of all those boxes
    outlines: list[Outline]  # in the pixels of the image file
    is_upright: bool  # whether those have been turned upright


def place_boxes(
    boxes: Boxes, transform: Transform, settings: BoxSettings, warn: Warn, *, with_outlines: bool = False
) -> PlacedBoxes:
    """Checks the boxes, and moves them into the record's image. Raises BadExample."""
    if not boxes.items:
        return PlacedBoxes([], {}, [], is_upright=True)
    stated = boxes.size if boxes.size and min(boxes.size) > 0 else None
    upright = _are_upright(boxes, stated, transform, settings)
    size, turn = transform.upright_size if upright else transform.stored_size, transform.point_map(upright)
    width, height = measured = size
    if stated and stated not in (transform.stored_size, transform.upright_size):
        width, height = measured = _measured_size(boxes, stated, size, transform, settings)
    unit = (width, height) if boxes.pixels else (1, 1)
    shrink = math.prod(transform.size) / (width * height)
    labels: list[str | None] = []
    outlines = []
    columns: dict[str, list[Any]] = defaultdict(list)
    xmins, ymins, xmaxes, ymaxes, areas, crowded, difficult = [columns[name] for name in _USUAL_FIELDS]
    for box in boxes.items:
        left, top, right, bottom = box.xmin / unit[0], box.ymin / unit[1], box.xmax / unit[0], box.ymax / unit[1]
        is_plain = 0 < left < right <= 1 and 0 < top < bottom <= 1 and not (boxes.pixels and box.xmax <= 1)
        if not is_plain or (box.fields and _ROTATION in box.fields):
            if not (edges := _checked(box, (left, top, right, bottom), boxes, measured, settings, warn)):
                continue
            left, top, right, bottom = edges
        (x1, y1), (x2, y2) = turn(left, top), turn(right, bottom)
        xmins.append(x1 if x1 <= x2 else x2)  # `min` and `max` take four times as long
        ymins.append(y1 if y1 <= y2 else y2)
        xmaxes.append(x2 if x1 < x2 else x1)
        ymaxes.append(y2 if y1 < y2 else y1)
        areas.append(((right - left) * width * (bottom - top) * height if box.area is None else box.area) * shrink)
        if box.fields:
            for name, value in _box_fields(box.fields, unit, turn).items():
                columns[name].extend(value if isinstance(value, list | tuple) else (value,))
        else:
            crowded.append(0)
            difficult.append(0)
        labels.append(box.label)
        if with_outlines:
            outlines.append(_outline(box, measured, size, pixels=boxes.pixels))
    return PlacedBoxes(labels, columns if labels else {}, outlines, upright)


def _checked(box: Box, edges: Edges, boxes: Boxes, size: Size, settings: BoxSettings, warn: Warn) -> Edges | None:
    """Takes a box's edges as 0..1, and returns them in order and inside the image, or None if the box is dropped."""
    (width, height), degrees = size, box.fields.get(_ROTATION, 0) if box.fields else 0
    if not all(map(math.isfinite, (*edges, degrees))):
        raise BadExample(f"{_described(box)} has a value that is not a number. Correct it", Reason.INVALID_BOX)
    if wrong_unit := _wrong_unit(box, boxes.pixels, width, height):
        raise BadExample(f"{_described(box)} {wrong_unit}", Reason.INVALID_BOX)
    if degrees:
        edges = _rotated(edges, degrees, width / height)
    (left, right), (top, bottom) = sorted(map(_clip, edges[::2])), sorted(map(_clip, edges[1::2]))
    empty = left == right or top == bottom
    if fault := _fault(edges, empty, width, height):
        if settings.invalid == "bad":
            raise _invalid(box, fault, boxes, size)
        dropped = settings.invalid == "drop" or empty
        warn(Problem(f"an invalid box, which was {'dropped' if dropped else 'corrected'}"))
        if dropped:
            return None
    return left, top, right, bottom


def _are_upright(boxes: Boxes, stated: Size | None, transform: Transform, settings: BoxSettings) -> bool:
    """Whether the boxes were drawn on the upright image. `stated` is its size according to the annotation."""
    stored, upright = transform.stored_size, transform.upright_size
    # Only a tool that turned the photo knows its turned size. The file's own size proves nothing.
    if transform.orientation == 1 or stated == upright != stored:
        return True
    if boxes.upright and settings.frame is None:
        # Older versions of these tools did not turn photos, which shows in the size that they wrote.
        is_sideways = stated and (stated == stored != upright or _fits_only_turned(stated, upright))
        if not is_sideways:
            return True
    return frame_is_upright(settings.frame, "its boxes ")


def _measured_size(boxes: Boxes, stated: Size, size: Size, transform: Transform, settings: BoxSettings) -> Size:
    """Returns the size that the boxes are measured in, where the annotation gives another than the image's `size`."""
    if transform.orientation >= 5 and _fits_only_turned(stated, size):
        stated = stated[::-1]
    if settings.size is None and (boxes.pixels or not has_shape(stated, size)):
        raise BadExample(
            f"its size is {size[0]} x {size[1]}, but its annotation says {stated[0]} x {stated[1]}. "
            "Restore the image that was annotated",
            Reason.NEEDS_SETTING,
            _SET_SIZE,
        )
    return stated if boxes.pixels and settings.size == "annotation" else size


def _fits_only_turned(stated: Size, size: Size) -> bool:
    return has_shape(stated[::-1], size) and not has_shape(stated, size)


def _invalid(box: Box, fault: str, boxes: Boxes, size: Size) -> BadExample:
    written = box.xmin, box.ymin, box.xmax - box.xmin, box.ymax - box.ymin
    if boxes.by_size and boxes.pixels and is_far_outside(box.xmax, box.ymax, size) and may_be_corners(*written, size):
        return BadExample(
            f"{_described(box)} {fault}. Its numbers ({', '.join(f'{each:g}' for each in written)}) look like two "
            "corners, where x, y, width and height belong. Correct it",
            Reason.INVALID_BOX,
        )
    return BadExample(f"{_described(box)} {fault}. Correct it", Reason.INVALID_BOX, _SET_INVALID)


def _outline(box: Box, measured: Size, size: Size, *, pixels: bool) -> Outline:
    """Returns the outline in the pixels of the image, which has this `size`."""
    try:
        if box.outline is None:
            raise BadExample("has no polygon or mask. Draw one", setting="remove masks = true from its source")
        if isinstance(box.outline, RunLengths) and not pixels:  # it covers the whole image, at whatever size
            measured = box.outline.width, box.outline.height
        outline = in_pixels(box.outline, measured, is_in_pixels=pixels)
        return outline if measured == size else _scaled(outline, measured, size)
    except BadExample as error:
        raise BadExample(f"{_described(box)} {error.problem.text}", Reason.INVALID_BOX, error.problem.setting) from None


def _scaled(outline: Outline, old: Size, new: Size) -> Outline:
    if isinstance(outline, Polygons):
        return Polygons.of(
            [value * new[at % 2] / old[at % 2] for at, value in enumerate(points)] for points in outline.points()
        )
    import numpy
    from pycocotools import mask

    check_pixel_count(*old)
    ends = run_lengths(outline, old).cumsum()
    columns, rows = ((2 * numpy.arange(to) + 1) * side // (2 * to) for side, to in zip(old, new, strict=True))
    plane = numpy.empty(new[::-1], numpy.uint8, order="F")
    for at, column in enumerate(columns):
        plane[:, at] = ends.searchsorted(column * old[1] + rows, side="right") % 2
    return RunLengths(*new, mask.encode(plane)["counts"].decode())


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


def _box_fields(given: dict[str, Any], unit: tuple[int, int], turn: PointMap) -> dict[str, Any]:
    fields = dict.fromkeys(_FLAGS, 0) | given
    fields.pop(_ROTATION, None)
    for x_name, y_name, visibility_name in POINT_FIELDS:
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
