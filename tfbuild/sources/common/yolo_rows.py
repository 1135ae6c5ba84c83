"""The rows of a YOLO label file: boxes, polygons and poses, all in 0..1."""

from collections.abc import Mapping

from tfbuild.codec.boxes import KEYPOINT_FIELDS
from tfbuild.errors import BadExample
from tfbuild.model import Box
from tfbuild.sources.common.numerals import numeral

Pose = tuple[int, int]  # the number of keypoints, and of values for each


def parse_row(line: str, names: Mapping[int, str], pose: Pose | None) -> Box | None:
    """Nothing for a blank line or a comment. Raises BadExample."""
    words = line.partition("#")[0].replace("\ufeff", "").strip().rstrip("\x1a").split()
    if not words:
        return None
    words = [word.rstrip(",") for word in words] if len(words) > 1 else words[0].split(",")
    index, *values = (float(numeral("a value", word)) for word in words)
    if not index.is_integer() or int(index) not in names:
        raise BadExample(f"has the class {words[0]}, which is not among the {len(names)} names, counted from 0. Add it")
    name = names[int(index)]
    if pose:
        return _posed(name, values, *pose)
    if len(values) in (4, 5):  # the fifth is a confidence
        return _centred(name, values)
    if len(values) < 6 or len(values) % 2:
        raise BadExample(
            f"has a row of {len(words)} values. Write `class x y width height` or a polygon, "
            "or give keypoints a kpt_shape in the YAML"
        )
    return Box(name, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))


def _centred(name: str, values: list[float]) -> Box:
    x, y, width, height = values[:4]
    return Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _posed(name: str, values: list[float], count: int, step: int) -> Box:
    if len(values) - 4 - count * step not in (0, 1):
        raise BadExample(
            f"has a row of {len(values) + 1} values, where kpt_shape asks for {5 + count * step}. Correct it"
        )
    box, points = _centred(name, values), values[4 : 4 + count * step]
    xs, ys = points[::step], points[1::step]
    visibility = points[2::3] if step == 3 else [2 if x > 0 or y > 0 else 0 for x, y in zip(xs, ys, strict=True)]
    box.fields = dict(zip(KEYPOINT_FIELDS, (xs, ys, visibility), strict=True))
    return box
