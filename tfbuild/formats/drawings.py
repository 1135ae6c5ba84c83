"""What the exports of labelling tools share: their shapes, and how those become an example."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.annotation_files import AnnotationFolder, OutlinedObjects, annotation_folders
from tfbuild.formats.base import Source, annotated
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource
from tfbuild.formats.named_images import Named
from tfbuild.fs.source_files import SourceFiles
from tfbuild.kinds.boxes import Edges, bounds
from tfbuild.kinds.geometry import Size
from tfbuild.kinds.images import MAX_PIXELS, check_pixel_count
from tfbuild.kinds.outlines import in_pixels, run_lengths
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.masks import Outline, Polygons, RunLengths
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.parsing.samples import spread
from tfbuild.text import counted, shown

_ELLIPSE_CORNERS = 96
_MOST_EDGE_PIXELS = 10_000_000  # of the painted masks of one image

# The marks that no record holds. Each is also the topic of a remark.
_UNSTORED = ("point", "line", "cuboid", "skeleton", "empty mask", "ignored region", "other annotation")
_OTHER_REMARKS = {
    "tag": 'left out {} of whole images, which this layout cannot hold ({}). Set layout = "multilabel" to store those',
    "shape": 'left out {}, which this layout cannot hold ({}). Set layout = "detection" to store shapes',
    "object": "joined shapes of one class and group into {} ({})",
}
_WITH_CLASS, _WITHOUT_CLASS = "with a class", "without a class"

_FILES_TRIED = 5  # in each folder

Point = tuple[float, float]


# The shapes, in pixels. Each has a box, and covers a polygon or a patch of pixels.


class Patch(NamedTuple):
    """A painted mask. It is never drawn here, since a few bytes can describe gigabytes of pixels.

    A border is a position at which a run of covered pixels starts or ends.
    """

    left: int
    top: int
    width: int
    borders: bytes  # counted row by row, as 64-bit numbers. Bytes let shapes be compared


class Shape(Struct, gc=False):
    label: str
    edges: Edges
    cover: Sequence[Point] | Patch
    is_rectangle: bool = False
    may_overhang: bool = False  # tools let a round or rotated shape leave the image
    group: str | None = None  # shapes of one class and group are parts of one object


class Drawing(Struct):
    """All that was marked on one image."""

    shapes: list[Shape] = []
    tags: list[str] = []  # the classes of the whole image
    captions: list[str] = []
    unstored: list[str] = []  # the kind of each mark that no record can hold, such as "polyline"
    size: Size | None = None  # of the image, according to the tool
    is_relative: bool = False  # the shapes scale with the image, if it has another size
    is_upright: bool = False  # the tool shows a photo as its EXIF orientation says


def class_name(written: object, kind: str) -> str:
    """Returns the class of a mark of this kind. Raises BadExample."""
    if not isinstance(written, str | int) or not (name := str(written).strip()):
        raise BadExample(f"has a {kind} with no label. Give it one", Reason.NO_CLASS)
    return name


def polygon(label: str, corners: Sequence[Point]) -> Shape:
    """Raises BadExample."""
    xs, ys = [x for x, _ in corners], [y for _, y in corners]
    _require_finite(label, sum(xs), sum(ys))
    return Shape(label, bounds(xs, ys), corners)


def rectangle(label: str, edges: Edges, degrees: float = 0, pivot: Point | None = None) -> Shape:
    """The rectangle is rotated clockwise about `pivot`, or else about its centre. Raises BadExample."""
    left, top, right, bottom = edges
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if not degrees % 360:
        _require_finite(label, *edges)
        return Shape(label, edges, corners, is_rectangle=True)
    shape = polygon(label, _rotated(label, corners, degrees, pivot or ((left + right) / 2, (top + bottom) / 2)))
    shape.is_rectangle = shape.may_overhang = True
    return shape


def ellipse(label: str, centre: Point, radii: Point, degrees: float = 0) -> Shape:
    """The ellipse is rotated clockwise about its centre. Raises BadExample."""
    (x, y), (a, b) = centre, radii
    _require_finite(label, x, y, a, b)
    angles = (math.tau * at / _ELLIPSE_CORNERS for at in range(_ELLIPSE_CORNERS))
    corners = _rotated(label, [(x + a * math.cos(each), y + b * math.sin(each)) for each in angles], degrees, centre)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return Shape(label, (x - across, y - down, x + across, y + down), corners, may_overhang=True)


def painted(label: str, left: int, top: int, width: int, borders: Any) -> Shape | None:
    """Takes the parts of a `Patch`, with its borders as an array in any order. Returns None if it is empty."""
    if not len(borders := _uncancelled(borders)):
        return None
    (tops, lefts), (bottoms, rights) = divmod(borders[::2], width), divmod(borders[1::2] - 1, width)
    first, last = (0, width - 1) if (tops < bottoms).any() else (int(lefts.min()), int(rights.max()))
    edges = left + first, top + int(tops[0]), left + last + 1, top + int(bottoms[-1]) + 1
    return Shape(label, edges, Patch(left, top, width, borders.astype("int64").tobytes()))


def check_edge_pixels(count: int) -> None:
    if count > _MOST_EDGE_PIXELS:
        text = f"has painted masks whose edges are longer than the limit of {_MOST_EDGE_PIXELS:,} pixels. Simplify them"
        raise BadExample(text, Reason.TOO_LARGE)


def _check_patches(shapes: list[Shape]) -> None:
    """Raises BadExample if `outline_of` would take too long for the shapes of one image."""
    patches = (shape.cover for shape in shapes if isinstance(shape.cover, Patch))
    check_edge_pixels(sum(int(_level_edges(patch)[1].sum()) for patch in patches))


def _uncancelled(borders: Any) -> Any:
    """Sorts borders. Two in one place cancel out, as where a run is empty or two runs touch."""
    import numpy

    places, counts = numpy.unique(borders, return_counts=True)
    return places[counts % 2 == 1]


def _level_edges(patch: Patch) -> tuple[Any, Any]:
    """Returns the start and the length of each run of pixels that differ from those above them."""
    import numpy

    borders = numpy.frombuffer(patch.borders, numpy.int64)
    edges = _uncancelled(numpy.concatenate([borders, borders + patch.width]))
    return edges[::2], edges[1::2] - edges[::2]


def _column_borders(patch: Patch, size: Size) -> Any:
    """Returns a patch's borders in an image of this size, counted column by column as COCO does."""
    import numpy

    (width, height), (starts, lengths) = size, _level_edges(patch)
    left, top = (max(-MAX_PIXELS, min(each, MAX_PIXELS)) for each in (patch.left, patch.top))
    pixels = (starts - lengths.cumsum() + lengths).repeat(lengths) + numpy.arange(lengths.sum())
    rows, columns = pixels // patch.width + top, pixels % patch.width + left
    return _uncancelled((columns * height + rows.clip(0, height))[(columns >= 0) & (columns < width)])


def _require_finite(label: str, *numbers: float) -> None:
    if not math.isfinite(sum(numbers)):
        raise BadExample(f'has a shape of "{label}" with a value that is not a number. Correct it', Reason.INVALID_BOX)


def _rotated(label: str, points: list[Point], degrees: float, pivot: Point) -> list[Point]:
    _require_finite(label, degrees)
    cos, sin, (px, py) = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), pivot
    return [(px + (x - px) * cos - (y - py) * sin, py + (x - px) * sin + (y - py) * cos) for x, y in points]


def _objects(shapes: list[Shape]) -> list[list[Shape]]:
    """Returns the parts of each object. Rectangles alone are never joined, since each already marks a whole object."""
    outlined = {(each.label, each.group) for each in shapes if each.group is not None and not each.is_rectangle}
    parts: dict[object, list[Shape]] = {}
    for at, shape in enumerate(shapes):
        parts.setdefault(key if (key := (shape.label, shape.group)) in outlined else at, []).append(shape)
    return list(parts.values())


def _edges_of(parts: list[Shape], size: Size | None) -> Edges:
    """Returns the box around an object."""
    if len(parts) == 1:
        return _within(parts[0], size)
    lefts, tops, rights, bottoms = zip(*(_within(part, size) for part in parts), strict=True)
    return bounds(lefts + rights, tops + bottoms)


def _within(shape: Shape, size: Size | None) -> Edges:
    if not shape.may_overhang:
        return shape.edges
    (left, top, right, bottom), (width, height) = shape.edges, size or (math.inf, math.inf)
    if 0 <= left + right <= 2 * width and 0 <= top + bottom <= 2 * height:  # its centre is inside
        return max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    return shape.edges


def outline_of(parts: list[Shape], size: Size | None, unit: Size) -> Outline:
    """Returns what an object covers. The corners of polygons are divided by `unit`. Raises BadExample."""
    covers = [part.cover for part in parts if not part.is_rectangle] or [parts[0].cover]
    corners = [cover for cover in covers if not isinstance(cover, Patch)]
    if len(corners) == len(covers):
        return _polygons(corners, unit)
    if size is None:
        raise BadExample("has a painted mask, but not the image's width and height. Export it again")
    import numpy
    from pycocotools import mask

    check_pixel_count(*size)
    width, height = size
    borders = [_column_borders(cover, size) for cover in covers if isinstance(cover, Patch)]
    if corners:
        counts = run_lengths(in_pixels(_polygons(corners, (1, 1)), size, is_in_pixels=True), size)
        borders.append(counts[: len(counts) // 2 * 2].cumsum())
    # A pixel is covered where more runs have started than ended.
    places, which = numpy.unique(numpy.concatenate(borders), return_inverse=True)
    is_covered = numpy.bincount(which, numpy.resize([1, -1], len(which))).cumsum() > 0
    changes = places[numpy.diff(is_covered, prepend=False) & (places < width * height)]
    counts = numpy.diff(changes, prepend=0, append=width * height).tolist()
    packed = mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return RunLengths(width, height, packed["counts"].decode())


def _polygons(corners: list[Sequence[Point]], unit: Size) -> Polygons:
    return Polygons.of([[value for x, y in each for value in (x / unit[0], y / unit[1])] for each in corners])


# An example gets the part of a drawing that the dataset's layout can hold, and the rest is counted.


class DrawnObjects(OutlinedObjects, frozen=True):
    """The base class of the exports of tools that draw both rectangles and outlines."""

    fill_rectangles: bool | None = None  # with `masks`: whether a rectangle is its object's mask, or else is bad

    image_folders: ClassVar[tuple[str, ...]] = ("images", "../images")


class Annotator(Struct, frozen=True):
    """Gives examples their drawings, as a part of a parse. Call `report_marks` after the last block."""

    labelled: bool
    has_boxes: bool
    has_captions: bool
    has_masks: bool
    fills: bool | None

    @classmethod
    def of(cls, source: Source, context: SourceContext) -> "Annotator":
        layout, fills = context.layout, source.fill_rectangles if isinstance(source, DrawnObjects) else None
        return cls(source.labelled, layout.has_boxes, layout.has_captions, source.has_box_masks, fills)

    def annotated(self, name: str, found: Example | Rejected, read: Callable[[], Drawing]) -> Named:
        """`name` is the image's. `read` may raise BadExample."""
        remarks: list[str] = []
        return Named(name, annotated(found, partial(self._fill, read, remarks)) if self.labelled else found, remarks)

    def _fill(self, read: Callable[[], Drawing], remarks: list[str], example: Example) -> None:
        drawing = read()
        left_out: dict[str, Sized] = {"shape": drawing.shapes, "tag": drawing.tags}
        if self.has_boxes:
            remarks.append(_WITH_CLASS if left_out.pop("shape") else _WITHOUT_CLASS)
            if self.has_masks:
                _check_patches(drawing.shapes)
            boxes = [self._box(parts, drawing, remarks) for parts in _objects(drawing.shapes)]
            example.boxes = Boxes(boxes, pixels=not drawing.is_relative, size=drawing.size, upright=drawing.is_upright)
        elif self.has_captions:
            example.fields = {"caption": drawing.captions}
        else:
            example.labels = sorted(set(drawing.tags))
            remarks.append(_WITH_CLASS if left_out.pop("tag") else _WITHOUT_CLASS)
        remarks += (*drawing.unstored, *(kind for kind, marks in left_out.items() for _ in range(len(marks))))

    def _box(self, parts: list[Shape], drawing: Drawing, remarks: list[str]) -> Box:
        width, height = unit = (drawing.is_relative and drawing.size) or (1, 1)
        left, top, right, bottom = _edges_of(parts, drawing.size)
        box = Box(parts[0].label, left / width, top / height, right / width, bottom / height)
        if len(parts) > 1:
            remarks.append("object")
        if self.has_masks:
            if not self.fills and all(part.is_rectangle for part in parts):
                raise BadExample(
                    f'has only a rectangle for "{box.label}", which is no mask. Draw its outline',
                    Reason.NEEDS_SETTING if self.fills is None else Reason.INVALID_BOX,
                    "set fill_rectangles on the source: true stores the whole rectangle, and false makes the image bad",
                )
            box.outline = outline_of(parts, drawing.size, unit)
        return box


def report_marks(source: Source, context: SourceContext) -> None:
    """Warns of the marks that were left out or joined."""
    texts = dict.fromkeys(_UNSTORED, "left out {}, which tfbuild does not store ({})") | _OTHER_REMARKS
    warnings = []
    for kind, text in texts.items():
        if cases := context.blocks.take_remarks(kind):
            such_as = ", ".join(dict.fromkeys(cases.first))
            place = f"in {such_as}" if cases.count == len(cases.first) else f"such as in {such_as}"
            warnings.append(text.format(counted(cases.count, kind), place))
    with_class, without = map(context.blocks.take_remarks, (_WITH_CLASS, _WITHOUT_CLASS))
    # Records that all say "nothing here" are wrong if the marks were of another kind, or under another name.
    if without and not with_class and (context.layout.has_labels or (context.layout.has_boxes and warnings)):
        nothing = f'no image of the source "{source.title}" has a {"box" if context.layout.has_boxes else "class"}'
        if len(context.config.source) == 1:
            raise ConfigError(". ".join([nothing, *(f"It {each}" for each in warnings), "Check its settings."]))
        warnings.append(nothing)  # it may hold the negative examples
    for text in warnings:
        context.warn(text)


# Exports with a JSON file for each image


def json_folders(paths: list[Path], files: SourceFiles) -> list[AnnotationFolder]:
    """`paths` are the matches of a source's path. Raises TfbuildError if they have no JSON file."""
    if not (found := annotation_folders(paths, ".json", files)):
        raise TfbuildError(f"{shown(paths[0])} has no JSON files. Correct the source's path.")
    return found


def folders_by_split(tree: FileTree, fits: Callable[[Path], bool]) -> Iterator[tuple[Path, str | None, list[Path]]]:
    """For `init`: yields the path of a source, its split and its files, from the folders where some file `fits`."""
    found = {}
    for folder, names in tree.other_files.items():
        names = [name for name in names if extension(name) == "json"]
        if any(fits(folder / name) for name in spread(names, _FILES_TRIED)):
            found[folder] = [folder / name for name in names]
    by_split = defaultdict(list)
    for folder in found:
        by_split[tree.split_of(folder)].append(folder)
    for split, folders in by_split.items():
        top = Path(os.path.commonpath(folders))
        if tree.path != tree.root:
            yield tree.path, split, found[top]
        elif not any(other.is_relative_to(top) for other in found.keys() - set(folders)):
            yield top, split, [file for folder in folders for file in found[folder]]
        else:  # a source at `top` would read another split's files too
            for folder in folders:
                has_others_below = any(folder in other.parents for other in found)
                yield folder / "*.json" if has_others_below else folder, split, found[folder]


# Detection: the layout follows from what was marked.


class Survey:
    """Call `add` for each image, and then `proposal`."""

    def __init__(self) -> None:
        self._has_outlines = self._has_captions = self.has_problems = False
        self._labels: set[str] = set()
        self._tags: set[str] = set()
        self._tag_counts: set[int] = set()
        self._unstored: set[str] = set()

    def add(self, read: Callable[[], Drawing]) -> None:
        try:
            drawing = read()
        except BadExample:
            self.has_problems = True  # the trial reports them
            return
        self._labels.update(shape.label for shape in drawing.shapes)
        self._has_outlines |= not all(shape.is_rectangle for shape in drawing.shapes)
        self._has_captions |= bool(drawing.captions)
        self._tags.update(drawing.tags)
        self._tag_counts.add(len(set(drawing.tags)))
        self._unstored.update(drawing.unstored)

    @property
    def classes(self) -> set[str]:
        return self._labels or self._tags

    def proposal(self, format: str, sources: list[ProposedSource]) -> Proposal:
        proposal = Proposal(format, sources)
        if self._has_outlines:
            proposal.mention_masks([source.path for source in sources])
        if self._labels or not sources:
            return proposal
        if self._tags:
            is_yes_or_no = len(self._tags) == 1 and 0 in self._tag_counts
            proposal.layout = "multilabel" if max(self._tag_counts) > 1 or is_yes_or_no else "classification"
        elif self._has_captions:
            proposal.layout = "caption"
        elif not self.has_problems:
            only = f", only other marks ({', '.join(sorted(self._unstored))})" if self._unstored else ""
            sources[0].objection = f"{shown(sources[0].path)} has no boxes, outlines or classes{only}"
            proposal.doubtful = True
        return proposal
