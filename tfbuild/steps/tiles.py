"""The step that cuts an image into tiles, with all that lies on it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

from tfbuild.kinds.array_kind import covers
from tfbuild.model.masks import IGNORED
from tfbuild.model.problems import BadExample

REVISION = 1  # goes up when the same example would give other tiles
AREA = "image/object/area"
_OF_EACH_BOX = "image/object/"
_X, _Y, _VISIBILITY = (f"image/object/keypoint/{name}" for name in ("x", "y", "visibility"))
_NO_MAPS = ("image", "boxes", "masks")
_SLIVER = 0.01  # of a pixel. Rounding may put a box this far over the edge that it ends on


class _Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def scaled(self, old: tuple[int, ...], new: tuple[int, ...]) -> "_Window":
        """Returns the same part of a map that has another size than its image."""
        top, left, height, width = (round(each * new[at % 2] / old[at % 2]) for at, each in enumerate(self))
        height, width = max(1, height), max(1, width)
        return _Window(max(0, min(top, new[0] - height)), max(0, min(left, new[1] - width)), height, width)

    def cut(self, array: Any, axis: int, fill: int = 0) -> Any:
        """`axis` runs down the picture, and the next one across it."""
        import numpy

        rows, columns = slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)
        piece, padding = array[(*[slice(None)] * axis, rows, columns)], [(0, 0)] * array.ndim
        padding[axis : axis + 2] = (0, self.height - piece.shape[axis]), (0, self.width - piece.shape[axis + 1])
        return numpy.pad(piece, padding, constant_values=fill) if any(after for _, after in padding) else piece


def tile(
    example: Mapping[str, Any], size: int | Sequence[int], overlap: int | Sequence[int] = 0
) -> Iterator[dict[str, Any]]:
    """Yields tiles row by row. `size` and `overlap` are pixels: one number, or a height and a width.

    The last tile of a row or column is shifted inward, and an image that is smaller than a tile is padded.
    """
    tile_sides, overlaps = _pair("size", size), _pair("overlap", overlap)
    if not all(0 <= shared < side for side, shared in zip(tile_sides, overlaps, strict=True)):
        raise ValueError(f"size is {size} and overlap is {overlap}. Give an overlap from 0 to less than the size")
    if "image" not in example:
        raise ValueError('there is no field "image" to cut. Give the dataset a layout with images')
    axis = example.get("image/axis", 0)
    sides = example["image"].shape[axis : axis + 2]
    maps = {name: _axis_of(value, sides) for name, value in example.items() if name not in _NO_MAPS}
    for top, left in product(*map(_starts, sides, tile_sides, overlaps)):
        window = _Window(top, left, *tile_sides)
        part = {"image": window.cut(example["image"], axis)}
        for name, at in ((name, at) for name, at in maps.items() if at is not None):
            own = window.scaled(sides, example[name].shape[at : at + 2])
            part[name] = own.cut(example[name], at, IGNORED if name == "mask" else 0)
        yield part | _objects_in(window, example, sides) if "boxes" in example else part


def _pair(name: str, given: Any) -> tuple[int, int]:
    pair = given if isinstance(given, list | tuple) else (given, given)
    if len(pair) != 2 or not all(type(each) is int for each in pair):
        raise ValueError(f"{name} is {given!r}. Give whole pixels: one number, or [height, width]")
    return pair[0], pair[1]


def _starts(length: int, side: int, overlap: int) -> list[int]:
    last = max(0, length - side)
    return [*range(0, last, side - overlap), last]


def _axis_of(value: Any, sides: tuple[int, ...]) -> int | None:
    """Returns where an array has the image's height and width, or else its proportions, as a depth map may."""
    pairs = list(pairwise(getattr(value, "shape", ())))
    fitting = (at for at, pair in enumerate(pairs) if covers(pair, (sides[0], sides[1])))
    return pairs.index(sides) if sides in pairs else next(fitting, None)


def _objects_in(window: _Window, example: Mapping[str, Any], sides: tuple[int, ...]) -> dict[str, Any]:
    import numpy

    whole = example["boxes"].astype(float) * (sides * 2) - window[:2] * 2
    boxes = whole.clip(0, window[2:] * 2)
    kept = numpy.flatnonzero((boxes[:, 2:] - boxes[:, :2] > _SLIVER).all(axis=1))
    part: dict[str, Any] = {}
    if "masks" in example:
        masks = window.cut(example["masks"], 1)[kept]
        shows = masks.any(axis=(1, 2))
        kept, part["masks"] = kept[shows], masks[shows]
    for name in (name for name in example if name.startswith(_OF_EACH_BOX) and len(whole)):
        if len(example[name]) % len(whole):
            raise BadExample(f"has {len(example[name])} values of {name} for {len(whole)} boxes. Give each as many")
        part[name] = example[name].reshape(len(whole), -1)[kept].ravel()
    if AREA in part:
        inside, full = ((each[kept, 2:] - each[kept, :2]).prod(axis=1) for each in (boxes, whole))
        cut = part["masks"].sum(axis=(1, 2)) if "masks" in part else part[AREA] * inside / full
        part[AREA] = numpy.where(inside == full, part[AREA], cut)
    if _X in part:
        part |= _keypoints_in(window, part, sides)
    return part | {"boxes": boxes[kept] / (window[2:] * 2), "box_labels": [example["box_labels"][at] for at in kept]}


def _keypoints_in(window: _Window, part: dict[str, Any], sides: tuple[int, ...]) -> dict[str, Any]:
    """A point outside the tile becomes an unlabelled one, which is at (0, 0)."""
    import numpy

    points = numpy.stack([part[_Y], part[_X]], axis=1).astype(float) * sides - window[:2]
    shows = ((points > -_SLIVER) & (points < numpy.add(window[2:], _SLIVER))).all(axis=1)
    shows &= (part[_VISIBILITY] > 0) | (part[_X] != 0) | (part[_Y] != 0)
    y, x = ((points / window[2:]).clip(0, 1) * shows[:, None]).T
    return {_X: x, _Y: y, _VISIBILITY: part[_VISIBILITY] * shows}
