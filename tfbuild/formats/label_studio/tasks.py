"""Reads the tasks of an export. JSON, JSON-MIN and CSV all become the same `Task`."""

import ast
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.formats import drawings
from tfbuild.formats.drawings import Drawing, Point, Shape
from tfbuild.fs.source_files import SourceFiles
from tfbuild.kinds.geometry import Size, stated_size
from tfbuild.kinds.images import check_pixel_count
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample
from tfbuild.parsing.json_files import JsonRun
from tfbuild.parsing.tables import Piece, TableError, folded, naming_file, parse_table
from tfbuild.parsing.values import as_list
from tfbuild.text import shown

# The columns that JSON-MIN and CSV have besides a task's data and its results, as `folded` spells them.
_BOOKKEEPING = ("id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history")
_STRUCTURE = re.compile(r"""(?:[\[{]\s*)+(["'])|\[\]$""")
_RESULT_KEYS = frozenset(("choices", "taxonomy", "rectanglelabels", "polygonlabels", "ellipselabels"))

_PLACE_KEYS = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")

_folded = lru_cache(1000)(folded)
Recency = tuple[float, float]  # when an annotation was made, and its id


class Result(Struct, gc=False):
    """One answer, such as a rectangle or a choice."""

    value: dict[str, Any] = {}
    from_name: str = ""  # the name of the control in the labelling setup
    id: Any = None  # several results may be about one region
    original_width: Any = None
    original_height: Any = None

    @property
    def is_answer(self) -> bool:
        """Whether it is a choice or a text. One that is about a region repeats that region's place."""
        return "choices" in self.value or "taxonomy" in self.value or "text" in self.value


class Annotation(Struct, gc=False):
    result: list[Result] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None
    id: Any = None
    created_at: Any = None

    @property
    def recency(self) -> Recency:
        """A newer annotation has a greater one. What an export or a spreadsheet has lost counts as 0."""
        time = number = 0.0
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            time = datetime.fromisoformat(self.created_at).timestamp()
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            number = float(self.id)
        return time, number


class Task(Struct, gc=False):
    data: dict[str, Any]
    annotations: list[Annotation] | None = None
    completions: list[Annotation] | None = None  # their name before version 1
    is_flat: bool = False  # it is from JSON-MIN or CSV, where a choice looks like the task's own data
    id: Any = None
    inputs: frozenset[str] = frozenset()  # the keys of a flat task's `data` that are known to be no results

    def finished(self) -> list[Annotation]:
        """Returns the annotations that were submitted, or only those that are marked as ground truth."""
        done = [each for each in self.annotations or self.completions or () if not (each.was_cancelled or each.skipped)]
        return [each for each in done if each.ground_truth] or done


TaskRun = JsonRun | Piece  # some consecutive tasks


def task_runs(path: Path, files: SourceFiles) -> Sequence[TaskRun]:
    """Raises TfbuildError."""
    if extension(path.name) not in ("csv", "tsv"):
        return files.read_json(path).runs()
    with naming_file(path):
        table = parse_table(files.read_text(path), _BOOKKEEPING)
        if table.header is None:
            raise TableError("has no header. Export it again")
    return list(table.pieces())


def tasks_in(path: Path, run: TaskRun) -> Iterator[tuple[str, Task]]:
    """Yields each task with its place. Raises TfbuildError."""
    return _json_tasks(path, run) if isinstance(run, JsonRun) else _csv_tasks(path, run)


def _json_tasks(path: Path, run: JsonRun) -> Iterator[tuple[str, Task]]:
    for place, raw in run.with_places():
        try:
            entry = msgspec.json.decode(raw, type=dict[str, Any])
            is_full = isinstance(entry.get("data"), dict) and "annotation_id" not in entry
            task = msgspec.convert(entry, Task, strict=False) if is_full else _flat_task(entry, in_order=True)
        except msgspec.ValidationError as error:
            raise TfbuildError(
                f"{shown(path)}, {place}: this is not a task of Label Studio ({error}). Correct or remove it."
            ) from None
        yield place, task


def _csv_tasks(path: Path, piece: Piece) -> Iterator[tuple[str, Task]]:
    headings = piece.header or []
    with naming_file(path):
        for row in piece.rows():
            try:
                if len(row.cells) > len(headings):
                    raise ValueError("it has more cells than the header")
                entry = {heading: _cell(row.cell(at)) for at, heading in enumerate(headings) if heading}
            except (ValueError, SyntaxError, TypeError, RecursionError) as error:
                raise TableError(f"cannot be read in line {row.line} ({error}). Export it again") from None
            yield f"line {row.line}", _flat_task(entry, in_order=False)


def _cell(text: str) -> Any:
    """A spreadsheet cuts a long cell short, so one that starts like JSON has to be whole."""
    if not (start := _STRUCTURE.match(text)):
        return text or None
    return ast.literal_eval(text) if start[1] == "'" else json.loads(text)  # pandas writes lists as Python does


def _flat_task(entry: dict[str, Any], *, in_order: bool) -> Task:
    """JSON-MIN is `in_order`: a task's data comes before its id, and its results come after."""
    data, books = dict[str, Any](), dict[str, Any]()
    results: list[Result] = []
    inputs: frozenset[str] = frozenset()
    for name, cell in entry.items():
        values = cell if isinstance(cell, list) else [cell]
        if _folded(name) in _BOOKKEEPING:
            books[_folded(name)] = cell
            if name == "id" and in_order and not results:
                inputs = frozenset(data)
        elif values and all(map(_is_result, values)):
            results += [
                Result(each, name, None, each.get("original_width"), each.get("original_height")) for each in values
            ]
        elif cell is not None:
            data[name] = cell
    results.sort(key=lambda result: result.is_answer)  # so that the regions keep their order
    marks = [books[name] for name in ("annotationid", "annotator") if name in books]
    is_annotated = results or not marks or any(mark not in (None, "") for mark in marks)
    annotation = Annotation(results, id=books.get("annotationid"), created_at=books.get("createdat"))
    return Task(data, [annotation] if is_annotated else [], is_flat=True, id=books.get("id"), inputs=inputs)


def _is_result(value: Any) -> bool:
    return isinstance(value, dict) and ("original_width" in value or not _RESULT_KEYS.isdisjoint(value))


# The shapes, classes and captions in an annotation's results


class _Place(Struct, rename="camel", gc=False):
    """Where a region is, in per cent of the image's width and height."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = None
    radius_y: float | None = None
    rotation: float | None = None
    points: list[Point] | None = None
    rle: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None


class Controls(NamedTuple):
    """Which controls of the labelling setup, or which columns, say what."""

    tags: tuple[str, ...] = ()  # the classes of the whole image
    captions: tuple[str, ...] = ()
    region_classes: tuple[str, ...] = ()  # the choices for regions that have no label
    has_labels: bool = False  # some region has one. If none has, nor a choice, its control's name is its class


def choices_of(task: Task, annotation: Annotation) -> dict[str, list[str]]:
    """Returns the classes of the whole image by the name of their control. In a flat task, any text may be one."""
    found: dict[str, list[str]] = defaultdict(list)
    for result in _about_the_image(annotation):
        if chosen := _chosen(result.value):
            found[result.from_name] += chosen
    for name, cell in task.data.items() if task.is_flat else ():
        if isinstance(cell, str | int):
            found[name] = [drawings.class_name(cell, "choice")] if str(cell).strip() else []
    return found


def texts_of(task: Task, annotation: Annotation) -> dict[str, list[str]]:
    """Returns the texts about the whole image by the name of their control. In a flat task, any text may be one."""
    cells = [(result.from_name, result.value) for result in _about_the_image(annotation)]
    found: dict[str, list[str]] = defaultdict(list)
    for name, cell in (*cells, *(task.data.items() if task.is_flat else ())):
        texts = (text for each in as_list(cell) for text in as_list(each.get("text") if type(each) is dict else each))
        if written := [text for text in texts if isinstance(text, str) and text.strip()]:
            found[name] += written
    return found


def _about_the_image(annotation: Annotation) -> list[Result]:
    results = annotation.result or []
    regions = {str(each.id) for each in results if each.id and has_place(each)}
    return [each for each in results if not has_place(each) and str(each.id) not in regions]


def regions_of(annotation: Annotation) -> list[list[Result]]:
    """Returns the results about each region. The first of them has its place."""
    regions: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in filter(has_place, annotation.result or ()):
        regions[str(result.id), repr([result.value.get(key) for key in _PLACE_KEYS])].append(result)
    by_id = {id: region for (id, _), region in regions.items() if region[0].id}
    for result in annotation.result or ():
        if not has_place(result) and str(result.id) in by_id:
            by_id[str(result.id)].append(result)
    return list(regions.values())


def default_controls(task: Task, annotation: Annotation) -> tuple[str, ...]:
    return ("choice",) if task.is_flat else tuple(choices_of(task, annotation))


def drawing_of(task: Task, annotation: Annotation, controls: Controls) -> Drawing:
    """Raises BadExample."""
    drawing, choices = Drawing(is_relative=True, is_upright=True), choices_of(task, annotation)
    tags = [name for name in controls.tags or default_controls(task, annotation) if name not in controls.region_classes]
    for control in tags:
        drawing.tags += [f"{control}/{name}" if len(tags) > 1 else name for name in choices.get(control, ())]
    for control in controls.captions:
        drawing.captions += texts_of(task, annotation).get(control, ())
    for result in _about_the_image(annotation):
        if result.from_name not in controls.captions and not (result.from_name in tags and _chosen(result.value)):
            drawing.unstored.append("other annotation")

    regions = regions_of(annotation)
    for control in controls.region_classes if task.is_flat and regions else ():
        _deal_out(control, as_list(task.data.get(control)), regions)
    sizes = (stated_size(region[0].original_width, region[0].original_height) for region in regions)
    drawing.size = next(filter(None, sizes), None)
    for region in regions:
        if isinstance(found := _shapes(region, drawing.size, controls), str):
            drawing.unstored.append(found)
        else:
            drawing.shapes += found
    return drawing


def _deal_out(control: str, choices: list[Any], regions: list[list[Result]]) -> None:
    """Gives each region its choice. A flat export lists those in the order of the regions, without their places."""
    if choices and (len(choices) != len(regions) or len({region[0].from_name for region in regions}) > 1):
        raise BadExample(f'does not show which region each choice in "{control}" is for. Export the project as JSON')
    for region, choice in zip(regions, choices, strict=False):
        region.append(Result(choice if isinstance(choice, dict) else {"choices": [choice]}, control))


def has_place(result: Result) -> bool:
    return "x" in result.value or "points" in result.value or "rle" in result.value


def labels_of(result: Result) -> list[Any]:
    """They are under a key such as `rectanglelabels`, or just `labels`."""
    return [name for key, value in result.value.items() if key.endswith("labels") for name in as_list(value)]


def _chosen(value: dict[str, Any]) -> list[str]:
    """A nested choice is a list, from the top down."""
    chosen = as_list(value.get("choices") or value.get("taxonomy"))
    return ["/".join(drawings.class_name(step, "choice") for step in as_list(each)) for each in chosen]


def _shapes(region: list[Result], size: Size | None, controls: Controls) -> list[Shape] | str:
    """Returns a shape for each class of a region, or else the kind of a mark that is not stored."""
    value = region[0].value
    try:
        place = msgspec.convert(value, _Place, strict=False)
    except msgspec.ValidationError as error:
        raise BadExample(f"has a region that cannot be read ({error}). Correct it") from None
    if place.rle is not None:
        if size is None:
            raise BadExample("has a brush mask, but no original_width and original_height. Add them")
        borders = _brush_borders(bytes(place.rle), size)
        painted = (drawings.painted(label, 0, 0, size[0], borders) for label in _labels(region, controls))
        return [shape for shape in painted if shape] or "empty mask"
    if place.points is not None and len(place.points) < 3:
        return "line"
    if place.points is None and place.radius_x is None and "height" not in value and "rectanglelabels" not in value:
        return "point"
    return [_shape(label, place, size) for label in _labels(region, controls)]


def _labels(region: list[Result], controls: Controls) -> list[str]:
    names = [name for each in region for name in labels_of(each)]
    chosen = (each for each in region if controls.has_labels or each.from_name in controls.region_classes)
    names = names or [name for each in chosen for name in _chosen(each.value)]
    has_key = any(key.endswith("labels") for each in region for key in each.value)
    expects_label = controls.has_labels or controls.region_classes or has_key
    names = names or ["" if expects_label else region[0].from_name]
    return list(dict.fromkeys(drawings.class_name(name, "region") for name in names))


def _shape(label: str, place: _Place, size: Size | None) -> Shape:
    width, height = size or (1, 1)

    def pixels(x: float | None, y: float | None) -> Point:
        if x is None or y is None:
            raise BadExample(f'has a region of "{label}" that lacks its position or its size. Draw it again')
        return x * width / 100, y * height / 100

    if place.points is not None:
        return drawings.polygon(label, [pixels(*point) for point in place.points])
    if (degrees := place.rotation or 0) and size is None:
        raise BadExample("has a rotated region, but no original_width and original_height. Add them")
    x, y = pixels(place.x, place.y)
    if place.radius_x is not None:
        return drawings.ellipse(label, (x, y), pixels(place.radius_x, place.radius_y), degrees)
    across, down = pixels(place.width, place.height)
    (left, right), (top, bottom) = sorted((x, x + across)), sorted((y, y + down))  # a flipped one has a negative side
    return drawings.rectangle(label, (left, top, right, bottom), degrees, pivot=(x, y))


# What the brush and the magic wand paint: an RGBA image, as runs in a stream of bits


def _brush_borders(rle: bytes, size: Size) -> Any:
    """Returns where each run of pixels that are at least half opaque starts and ends. Raises BadExample."""
    import numpy

    check_pixel_count(*size)
    width, height = size
    try:
        values, lengths = _runs(rle, 4 * width * height)
    except ValueError:
        raise BadExample(f"has a brush mask that is damaged, or is not {width} x {height}. Export it again") from None
    # A run covers the alpha of each pixel that ends within it.
    borders = (numpy.cumsum([0, *lengths]) // 4).clip(max=width * height)
    is_opaque = numpy.array(values) >= 128
    return numpy.concatenate([borders[:-1][is_opaque], borders[1:][is_opaque]])


def _runs(rle: bytes, total: int) -> tuple[list[int], list[int]]:
    """Returns the value and the length of each run. Raises ValueError."""
    bits, at = f"{int.from_bytes(rle):0{8 * len(rle)}b}", 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    if take(32) != total:
        raise ValueError
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    values, lengths, done = [], [], 0
    while done < total:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        values += [take(value_bits) for _ in range(1 if repeats else length)]
        lengths += [length] if repeats else [1] * length
        done += length
    return values, lengths
