"""The rows of a YOLO label file: boxes, polygons and poses, all in 0..1.

Ultralytics writes a class, a shape, and then perhaps a confidence and a track id. Other tools put an angle after a
box, or a box before a polygon. No row says which of these it holds, so its length and its values have to tell.
"""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from tfbuild.kinds.boxes import KEYPOINT_FIELDS, bounds, rotation_field
from tfbuild.model.examples import Box
from tfbuild.model.masks import Polygons
from tfbuild.model.problems import BadExample, Reason
from tfbuild.parsing.values import numeral

Pose = tuple[int, int]  # the number of keypoints, and of values for each
Extra = Literal["ignore", "degrees", "radians"]  # what a value after a box is
Row = tuple[float, ...]

_SET_EXTRA = 'set extra = "degrees" or "radians" on the source if it is an angle, or else extra = "ignore"'
REPEATED = "rows that repeat an earlier one, which are left out"
_IGNORED = f"a last value that is taken for a confidence or a track id, and is not stored; {_SET_EXTRA}"
_BOX_FIRST = "rows that are read as a box followed by its polygon"
REMARKS = (REPEATED, _IGNORED, _BOX_FIRST)
_is_plain = re.compile(r"[-+0-9.eE \t]*").fullmatch
_MARGIN = 0.01  # as much as Ultralytics lets a point lie outside the image


def parse_numbers(line: str) -> Row:
    """Returns a line's numbers, of which a blank line or a comment has none. Raises BadExample."""
    if _is_plain(line):
        try:
            return tuple(map(float, line.split()))
        except ValueError:
            pass  # `numeral` says why
    words = line.partition("#")[0].split()
    words = words[0].split(",") if len(words) == 1 else [word.rstrip(",") for word in words]
    return tuple(float(numeral("a value", word)) for word in words)


class Undecided(Exception):
    """A row can be read in two ways, and only all the label files together show which is meant."""


def _undecided() -> bool:
    raise Undecided


class Answers(NamedTuple):
    """What `boxes_are_tracked` and `one_is_an_id` say. A parse does not know it."""

    are_tracked: Callable[[], bool] = _undecided
    is_one_an_id: Callable[[], bool] = _undecided


class RowReader(Struct, frozen=True):
    """Turns one dataset's rows into boxes."""

    names: dict[int, str]
    pose: Pose | None
    extra: Extra | None
    masks: bool  # whether a polygon is kept as its box's outline

    def box(self, row: Row, remarks: set[str], answers: Answers) -> Box:
        """Returns a row's box, and adds any warning about the row to `remarks`. Raises BadExample."""
        index, values = row[0], row[1:]
        if not index.is_integer() or int(index) not in self.names:
            raise BadExample(
                f"has the class {index:g}, which is not among the {len(self.names)} names, counted from 0. Add it",
                Reason.UNKNOWN_CLASS,
            )
        name = self.names[int(index)]
        if len(values) == 5 and not self.pose and self.extra in ("degrees", "radians"):
            degrees = values[4] if self.extra == "degrees" else math.degrees(values[4])
            return Box(name, *_corners(values), rotation_field(degrees) or None)
        shape = values[: self._shape_length(values, answers)]
        if len(shape) < len(values) and self.extra != "ignore":
            remarks.add(_IGNORED)
        if self.pose:
            return Box(name, *_corners(shape), _keypoints(shape[4:], step=self.pose[1]))
        if len(shape) == 4:
            return Box(name, *_corners(shape))
        if _starts_with_its_box(shape):
            remarks.add(_BOX_FIRST)
            return Box(name, *_corners(shape), outline=Polygons.of([shape[4:]]) if self.masks else None)
        return Box(name, *bounds(shape[::2], shape[1::2]), outline=Polygons.of([shape]) if self.masks else None)

    def _shape_length(self, values: Row, answers: Answers) -> int:
        """Returns how many values come before the confidence and the track id."""
        count = len(values)
        if self.pose:
            if count - (length := 4 + math.prod(self.pose)) not in (0, 1, 2):
                raise BadExample(f"has a row of {count + 1} values, where kpt_shape asks for {length + 1}. Correct it")
            return length
        if count < 4 or _looks_like_a_pose(values):
            raise BadExample(
                f"has a row of {count + 1} values. Write `class x y width height` or a polygon, "
                "or give keypoints a kpt_shape in the YAML"
            )
        last = values[-1]
        if count % 2:
            is_id = _is_id(last) and (count > 5 or last <= 1 or self.extra == "ignore" or answers.are_tracked())
            if not (0 <= last <= 1 or is_id or self.extra == "ignore"):
                # Skipping this row would not do: in the others, a small angle would pass for a confidence.
                text = f"has {last:g} after its shape, which is no confidence. Remove it, or {_SET_EXTRA}"
                raise BadExample(text, Reason.NEEDS_SETTING if count == 5 else Reason.BAD_ANNOTATION)
            return count - 1
        if count > 4 and last >= 1 and _is_id(last) and 0 <= values[-2] <= 1 and (last > 1 or answers.is_one_an_id()):
            return count - 2
        return count


# Questions about the texts of all the label files


def _files(texts: Iterable[str]) -> Iterator[list[Row]]:
    for text in texts:
        with contextlib.suppress(BadExample):  # its own example reports that
            yield list(dict.fromkeys(map(parse_numbers, text.splitlines())))


def has_class(index: int, texts: Iterable[str]) -> bool:
    return any(row[:1] == (index,) for rows in _files(texts) for row in rows)


def boxes_are_tracked(texts: Iterable[str]) -> bool:
    """Whether the values after boxes are ids and not angles: whole, counted from 1, and unique in each file."""
    seen: set[float] = set()
    for rows in _files(texts):
        ids = Counter(row[5] for row in rows if len(row) == 6)
        if not all(_is_id(id) and times == 1 for id, times in ids.items()):
            return False
        seen.update(ids)
    return 1 in seen


def one_is_an_id(texts: Iterable[str]) -> bool:
    """Whether a last value of 1 is a track id, and not a polygon's corner on the image's lower edge."""
    has_other_ids, has_polygons = False, False
    for row in (row for rows in _files(texts) for row in rows if len(row) >= 7 and len(row) % 2):
        if row[-1] < 1 or not _is_id(row[-1]):
            return False
        has_other_ids |= row[-1] > 1
        has_polygons |= len(row) > 7
    return has_other_ids or not has_polygons


def _is_id(value: float) -> bool:
    return value >= 0 and value.is_integer()


def _corners(values: Row) -> tuple[float, float, float, float]:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _in_box(values: Row, x: float, y: float) -> bool:
    return abs(x - values[0]) <= values[2] / 2 + _MARGIN and abs(y - values[1]) <= values[3] / 2 + _MARGIN


def _starts_with_its_box(shape: Row) -> bool:
    """Whether the first four values are a box that the other points fill, and would widen it if read as points."""
    if len(shape) < 10:
        return False
    left, top, right, bottom = bounds(shape[4::2], shape[5::2])
    width, height = shape[2:4]
    fills = right - left >= 0.8 * width and bottom - top >= 0.8 * height
    widens = not (left <= width <= right and top <= height <= bottom)
    return fills and widens and _in_box(shape, left, top) and _in_box(shape, right, bottom)


def _looks_like_a_pose(values: Row) -> bool:
    """Whether a box is followed by points inside it, each with a third value that is no coordinate."""
    count, rest = divmod(len(values) - 4, 3)
    if not count:
        return False
    thirds = values[6::3]
    has_flags = not rest and set(thirds) <= {0, 1, 2}
    if has_flags and len(values) % 2:
        return True
    if not has_flags and count < 5:
        return False
    points = zip(values[4::3], values[5::3], thirds, strict=False)
    if not all(_in_box(values, x, y) or x == y == 0 for x, y, _ in points):
        return False
    low, high = min(_corners(values)) - _MARGIN, max(_corners(values)) + _MARGIN
    return 2 in thirds or 2 * sum(not low <= third <= high for third in thirds) > count


def _keypoints(values: Row, step: int) -> dict[str, list[float]]:
    xs, ys = list(values[::step]), list(values[1::step])
    if step == 2:  # Ultralytics marks a missing point with a negative value, and converters with (0, 0)
        visibility = [2.0 if min(x, y) >= 0 and (x or y) else 0.0 for x, y in zip(xs, ys, strict=True)]
    else:
        visibility = list(values[2::3])
        if any(0 < value < 1 for value in visibility):  # a prediction has confidences here
            visibility = [2.0 if value >= 0.5 else 0.0 for value in visibility]
    return dict(zip(KEYPOINT_FIELDS, (xs, ys, visibility), strict=True))
