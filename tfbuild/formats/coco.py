"""COCO's JSON, of instances, keypoints or captions."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from tfbuild.errors import TfbuildError
from tfbuild.formats.annotation_files import OutlinedObjects
from tfbuild.formats.base import Part, annotated
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.class_ids import id_shift, is_placeholder, tidy_names
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, json_bytes, propose_source, sample_strings
from tfbuild.formats.named_images import Named, NamedImages, Parsed
from tfbuild.kinds.boxes import KEYPOINT_FIELDS, Edges, is_far_outside, may_be_corners, rotation_field
from tfbuild.kinds.geometry import Size, stated_size
from tfbuild.kinds.outlines import outline_bounds
from tfbuild.labels.vocabulary import is_background
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.masks import Outline, Polygons, RunLengths
from tfbuild.model.names import EXPORTED
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.runs import runs_within
from tfbuild.parsing.values import is_numeral, numeral
from tfbuild.text import counted, shown, some

_SPLIT_IN_NAME = re.compile(r"(?:train|val|test|unlabeled|default)[^_]*$")  # of instances_train2017.json
_NO_CAPTION = "annotations with no caption"
_BYTES_PER_BLOCK = 1 << 19  # of annotations, on average; decoded, they take several times as much

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_OUTLINE = re.compile(rb'"segmentation"\s*:\s*(?:[\[\s]+[-\d]|\{\s*")')

_Written = int | float | str  # an id, as a file has it
_Id = int | str
T = TypeVar("T")


class Coco(OutlinedObjects, frozen=True):
    corners: bool | None = None  # whether each bbox is x1, y1, x2, y2

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        split = _SPLIT_IN_NAME.search(path.stem)
        named = [above + split[0] for above in ("images/", "", "../", "../images/")] if split else []
        return *named, "images", "data", "../images"

    def read(self, part: Part, context: SourceContext) -> Reading:
        if not context.layout.has_captions:
            self.require_boxes(context)
        images = NamedImages(self, part, context)
        for path in context.paths(self.path):
            if context.files.is_folder(path):
                raise TfbuildError(f"{shown(path)} is a folder. Set the source's path to a COCO JSON file.")
            images.start_file(path)
            yield from _blocks(self, path, context, images)
            context.warn_of_remarks(_NO_CAPTION, "left out", "annotation", f" of {shown(path)} with no caption")
        images.report()


SOURCE = Coco


def _blocks(source: Coco, path: Path, context: SourceContext, images: NamedImages) -> Reading:
    raws, by_image, settings = _read_file(source, path, context)
    if source.corners is None and not settings.takes_captions:
        sizes = ((_id_of(image.id), stated_size(image.width, image.height)) for image in _images(raws, path))
        # Those boxes that happen to fit their images would be stored wrongly, so the whole file has to wait.
        if _look_like_corners((raw, size) for id, size in sizes for raw in by_image.get(id, ())):
            raise TfbuildError(
                f"{shown(path)}: each bbox looks like two corners (x1, y1, x2, y2), where COCO has x, y, width "
                "and height. Set corners = true on its source if they are, or corners = false if they are not."
            )
    first_names: dict[_Id, object] = {}
    ids, shared = [], set()
    for image in _images(raws, path):
        ids.append(id := _id_of(image.id))
        if first_names.setdefault(id, image.file_name) != image.file_name:
            shared.add(id)
    if orphans := Counter({id: len(each) for id, each in by_image.items() if id not in first_names}):
        context.warn(
            f"left out {counted(orphans.total(), 'annotation')} of {shown(path)} whose image_id is not "
            f"among its images: {some([str(id) for id in orphans])}"
        )
    del first_names
    entries = ((raw, by_image.get(id, ()), id in shared) for raw, id in zip(raws, ids, strict=True))
    # They are yielded singly, since sending one to another process takes as long as parsing it.
    for run in runs_within(_BYTES_PER_BLOCK, entries, itemgetter(0), lambda entry: sum(map(len, entry[1]))):
        yield Block(run, settings, _parse, images.link)


def _images(raws: list[Raw], path: Path) -> Iterator[_Image]:
    for position, raw in enumerate(raws):
        try:
            yield _decode_image(raw)
        except msgspec.ValidationError as error:
            raise _unreadable(path, "images", position, error) from None


def _read_file(source: Coco, path: Path, context: SourceContext) -> tuple[list[Raw], dict[_Id, list[Raw]], _Annotator]:
    """Declares the classes. Returns the images, the annotations of each, and the settings of the parse."""
    labelled = source.labelled
    try:
        document = context.files.read_json(path).decode(_Document)
    except msgspec.ValidationError as error:
        raise TfbuildError(
            f"{shown(path)} is not a COCO file ({error}). It needs images, annotations and categories."
        ) from None
    if labelled and document.annotations is None:
        raise TfbuildError(f"{shown(path)} has no annotations. For a test set, set labelled = false on its source.")
    categories = document.categories or []
    keypoints = {_id_of(each.id): len(each.keypoints or ()) for each in categories}
    most_keypoints = declared = max(keypoints.values(), default=0)
    by_image: dict[_Id, list[Raw]] = defaultdict(list)
    for position, raw in enumerate((document.annotations or ()) if labelled else ()):
        try:
            reference = _decode_reference(raw)
        except msgspec.ValidationError as error:
            raise _unreadable(path, "annotations", position, error) from None
        by_image[_id_of(reference.image_id)].append(raw)
        if not declared and reference.keypoints:
            most_keypoints = max(most_keypoints, len(reference.keypoints) // 3)
    has_classes = not context.layout.has_captions
    if labelled and has_classes and not categories and _has_captions(document):
        raise TfbuildError(f'{shown(path)} has captions, and no categories. Set layout = "caption".')
    names = _declare(categories, by_image, path, context) if has_classes else {}
    where, takes_captions = context.where(path), labelled and not has_classes
    settings = _Annotator(where, names, keypoints, most_keypoints, source.masks, source.corners, takes_captions)
    return document.images, by_image, settings


def _unreadable(path: Path, section: str, position: int, error: object) -> TfbuildError:
    return TfbuildError(f"{shown(path)}, {section}[{position}]: {error}. Correct or remove the entry.")


def _declare(
    categories: list[_Category], by_image: dict[_Id, list[Raw]], path: Path, context: SourceContext
) -> dict[_Id, str]:
    """Declares the classes, and returns the name of each by its id in the file."""
    names: dict[_Id, str] = {}
    for category in categories:
        id, name = _id_of(category.id), str(category.name)
        if names.setdefault(id, name).strip() != name.strip():
            raise TfbuildError(
                f'{shown(path)} gives the id {id} to both "{names[id]}" and "{name}". Renumber one of them.'
            )
    placeholder = {id: names.pop(id).strip() for id in _placeholder(categories, by_image, context)}
    names = tidy_names(names, path, context)
    numbers = sorted(id for id in names if isinstance(id, int) and id >= 0)
    shift = id_shift({number: names[number] for number in numbers}, path, context)
    for number in numbers:
        context.declare(names[number], number + shift)
    for name in sorted(names.values()):
        context.declare(name)
    return names | placeholder


def _placeholder(categories: list[_Category], by_image: dict[_Id, list[Raw]], context: SourceContext) -> list[_Id]:
    """Returns the id of the first category if that is a placeholder, and nothing otherwise."""
    numbered = {id: each for each in categories if isinstance(id := _id_of(each.id), int)}
    if len(numbered) < 2:
        return []
    first = numbered.pop(id := min(numbered))
    parents = [each.supercategory for each in numbered.values()]
    is_root = id == 0 and first.name in parents and first.supercategory in (None, "", "none") and bool(first.name)

    def has_boxes() -> bool:
        raws = (raw for each in by_image.values() for raw in each)
        return any(_id_of(_decode_classified(raw).category_id) == id for raw in raws)

    name = str(first.name)
    return [id] if (is_root or is_background(name)) and is_placeholder(name, has_boxes, context) else []


def _parse(run: list[tuple[Raw, Sequence[Raw], bool]], annotator: _Annotator, _: Read) -> Iterator[Parsed]:
    """Takes each image with its annotations, and whether another image has its id."""
    for raw, raws, shares_its_id in run:
        id = _id_of((image := _decode_image(raw)).id)
        name = (image.coco_url or "").rpartition("/")[2] if image.file_name is None else str(image.file_name)
        if name:
            example, remarks = Example("", where=f"{annotator.where}, image {id}"), list[str]()
            found = annotated(example, partial(annotator.annotate, image, raws, shares_its_id, remarks))
            yield Named(name, found, remarks)
        else:
            yield Rejected(Example(f"image {id}", where=annotator.where), Problem("has no file_name. Add it"))


class _Annotator(Struct, frozen=True):
    """The settings under which the images of one file are parsed."""

    where: str
    names: dict[_Id, str]  # of the categories
    keypoints: dict[_Id, int]  # how many each category declares
    most_keypoints: int
    masks: bool
    corners: bool | None
    takes_captions: bool

    def annotate(
        self, image: _Image, raws: Sequence[Raw], shares_its_id: bool, remarks: list[str], example: Example
    ) -> None:
        id = _id_of(image.id)
        example.number = id if isinstance(id, int) and id >= 0 else None
        example.fields = {field: [] for field in KEYPOINT_FIELDS} if self.most_keypoints else None
        if shares_its_id and raws:
            raise BadExample("shares its id with another image, so its boxes are unknown. Renumber them")
        if self.takes_captions:
            ranked = sorted((_rank_of(each.id), each.caption or "") for each in _decoded(_decode_caption, raws))
            captions = [caption for _, caption in ranked if caption.strip()]
            example.fields = {"caption": captions}
            remarks += [_NO_CAPTION] * (len(raws) - len(captions))
        else:
            boxes, size = self._boxes(raws), stated_size(image.width, image.height)
            example.boxes = Boxes(boxes, pixels=True, size=size, by_size=self.corners is None)

    def _boxes(self, raws: Sequence[Raw]) -> list[Box]:
        """Returns the boxes in the order of their ids, since the order of the file is no part of a record."""
        boxes = [(_rank_of(annotation.id), self._box(annotation)) for annotation in _decoded(_decode_annotation, raws)]
        tied = len({rank for rank, _ in boxes}) < len(boxes)
        boxes.sort(key=lambda pair: (pair[0], repr(pair[1])) if tied else pair[0])
        return [box for _, box in boxes]

    def _box(self, annotation: _Annotation) -> Box:
        named = "an annotation" if annotation.id is None else f"annotation {annotation.id}"
        category = _id_of(annotation.category_id)
        if category not in self.names:
            raise BadExample(
                f"{named} has the category_id {category}, which is not among the categories. Add it there",
                Reason.UNKNOWN_CLASS,
            )
        outline = _outline_of(annotation.segmentation, named) if self.masks or not annotation.bbox else None
        if not annotation.bbox:
            edges = _bounds_of(outline, named)
        elif len(annotation.bbox) == 4:
            x, y, width, height = annotation.bbox
            edges = (x, y, width, height) if self.corners else (x, y, x + width, y + height)
        else:
            raise BadExample(f"{named} has a bbox of {len(annotation.bbox)} numbers. Write x, y, width, height")
        fields: dict[str, Any] = {"object/is_crowd": 1} if annotation.iscrowd else {}
        fields |= rotation_field(_rotation_of(annotation))
        if self.most_keypoints:
            points = annotation.keypoints or []
            wanted = self.keypoints[category] or min(len(points) // 3, self.most_keypoints)
            if points and len(points) != 3 * wanted:
                raise BadExample(
                    f"{named} has {len(points)} keypoint values. Give x, y, v for each of {wanted} keypoints"
                )
            points += [0.0] * (3 * self.most_keypoints - len(points))  # readers expect as many with each box
            fields |= {field: points[at::3] for at, field in enumerate(KEYPOINT_FIELDS)}
        area = annotation.area if annotation.area and 0 < annotation.area < math.inf else None
        return Box(self.names[category], *edges, fields or None, area, outline if self.masks else None)


# The entries of a file: its categories, images, annotations and captions


class _Category(Struct):
    id: _Written
    name: _Written
    supercategory: Any = None
    keypoints: list[Raw] | None = None


class _Document(Struct):
    """The long lists stay views of the file, and each entry is decoded when its turn comes."""

    images: list[Raw]
    annotations: list[Raw] | None = None
    categories: list[_Category] | None = None


class _Image(Struct, gc=False):
    id: _Written
    file_name: str | int | None = None
    coco_url: str | None = None  # LVIS has no file names
    width: Any = None
    height: Any = None


class _ImageReference(Struct, gc=False):
    image_id: _Written
    keypoints: list[Raw] | None = None


class _Classified(Struct, gc=False):
    category_id: Any = None


class _Annotation(Struct, gc=False):
    category_id: _Written
    id: _Written | None = None
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    keypoints: list[float] | None = None
    segmentation: Raw = Raw()
    attributes: Any = None


class _Caption(Struct, gc=False):
    id: _Written | None = None
    caption: str | None = None


class _Rle(Struct, gc=False):
    size: tuple[int, int]  # height and width
    counts: str | list[int]


_decode_image = msgspec.json.Decoder(_Image).decode
_decode_reference = msgspec.json.Decoder(_ImageReference).decode
_decode_classified = msgspec.json.Decoder(_Classified).decode
_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode
_decode_caption = msgspec.json.Decoder(_Caption).decode
_decode_segmentation = msgspec.json.Decoder(list[list[float] | float] | _Rle | None, strict=False).decode


def _decoded(decode: Callable[[Raw], T], raws: Sequence[Raw]) -> list[T]:
    try:
        return list(map(decode, raws))
    except msgspec.ValidationError as error:
        raise BadExample(f"has an annotation that cannot be read ({error}). Correct it") from None


def _id_of(written: _Written) -> _Id:
    """Returns an id in one spelling: 7, 7.0 and "7" are the same."""
    if type(written) is int and abs(written) < 10**18:
        return written
    match = re.fullmatch(r"\s*(-?[0-9]{1,18})(?:\.0*)?\s*", str(written))
    return int(match[1]) if match else str(written)


def _has_captions(document: _Document) -> bool:
    return any(b'"caption"' in bytes(raw) for raw in (document.annotations or [])[:1])


def _look_like_corners(annotations: Iterable[tuple[Raw, Size | None]]) -> bool:
    """Whether a file's boxes are x1, y1, x2, y2. Takes each annotation with the size of its image.

    All must be valid as corners, which an ordinary file refutes within a few boxes, and a tenth must speak for it.
    """
    count = signs = 0
    for raw, stated in annotations:
        try:
            annotation = _decode_annotation(raw)
            x, y, width, height = annotation.bbox or []
        except (msgspec.ValidationError, ValueError):  # its own example reports that
            continue
        size = stated or (math.inf, math.inf)
        if (x, y) == (width, height) or not (width and height):  # empty, in one reading or the other
            continue
        if not may_be_corners(x, y, width, height, size):
            return False
        count += 1
        # The size may be that of a photo on its side.
        is_outside = all(is_far_outside(x + width, y + height, each) for each in (size, size[::-1]))
        signs += is_outside or _agrees_with_corners(annotation)
    return signs > 0 and 10 * signs >= count


def _agrees_with_corners(annotation: _Annotation) -> bool:
    """Whether the outline, or else the area, is that of the box between two corners."""
    x, y, right, bottom = annotation.bbox or []
    if max(x, y) <= 2:  # both readings give the same box
        return False
    with contextlib.suppress(BadExample):
        if isinstance(outline := _outline_of(annotation.segmentation, ""), Polygons):
            return math.dist(_bounds_of(outline, ""), (x, y, right, bottom)) <= 1
    return math.isclose(annotation.area or 0, (right - x) * (bottom - y), rel_tol=1e-4)


def _rank_of(written: _Written | None) -> tuple[int, str]:
    id = "" if written is None else _id_of(written)
    return (id, "") if isinstance(id, int) else (0, id)


def _rotation_of(annotation: _Annotation) -> float:
    """CVAT writes a rectangle as it is before its rotation, but the bbox of an outline as it is after."""
    if not isinstance(annotation.attributes, dict) or not (degrees := annotation.attributes.get("rotation")):
        return 0
    has_outline = re.search(rb"[0-9]", bytes(annotation.segmentation))
    return float(numeral("rotation", str(degrees))) if is_numeral(str(degrees)) and not has_outline else 0


def _outline_of(segmentation: Raw, named: str) -> Outline | None:
    try:
        found = _decode_segmentation(segmentation) if len(segmentation) else None
    except msgspec.DecodeError as error:
        raise BadExample(f"{named} has a segmentation that cannot be read ({error}). Correct it") from None
    if isinstance(found, _Rle):
        return RunLengths(found.size[1], found.size[0], found.counts)
    # Some converters write one polygon without the list around it.
    polygons = [
        [each for each in found or () if isinstance(each, float)],
        *(e for e in found or () if isinstance(e, list)),
    ]
    return Polygons.of([each for each in polygons if each]) if any(polygons) else None


def _bounds_of(outline: Outline | None, named: str) -> Edges:
    try:
        edges = outline_bounds(outline) if outline else None
    except BadExample as error:
        raise BadExample(f"{named} {error}") from None
    if edges is None:
        raise BadExample(f"{named} has neither a bbox nor a polygon. Use a file of instances or keypoints")
    return edges


# Detection


def detect(tree: FileTree) -> Proposal:
    proposal, paths = Proposal("coco", []), list(tree.files("json"))
    has_instances = any(path.name.startswith("instances") for path in paths)
    if left_out := [path.name for path in paths if has_instances and path.name.startswith(_OTHER_TASKS)]:
        proposal.warnings.append(f"left out {', '.join(left_out)}: give such a file as the path to build it")
    of_captions, outlined, exported = [], list[Path](), list[Path]()
    for path in paths:
        if path.name not in left_out and tree.head(path).lstrip().startswith("{"):
            data = json_bytes(tree, path)
            names = sample_strings(data, "file_name", "coco_url")
            if names and re.search(rb'"images"\s*:\s*\[', data) and b'"segments_info"' not in data:
                settings = {} if b'"annotations"' in data else {"labelled": False}
                proposal.sources.append(source := propose_source(tree, path, names, settings=settings))
                if is_export := f'"{EXPORTED}"' in tree.head(path)[:100]:
                    source.split = path.stem
                    source.settings |= {"images": path.with_suffix(""), "corners": False}
                if re.search(rb'"caption"\s*:', data) and b'"category_id"' not in data:
                    of_captions.append(source)
                elif _OUTLINE.search(data):
                    (exported if is_export else outlined).append(path)
    others = [source for source in proposal.sources if source not in of_captions]
    if any(source.is_labelled for source in others):
        proposal.keep_only(others, "give such a file of captions as the path to build it")
    elif any(source.is_labelled for source in of_captions):
        proposal.layout = "caption"
    for source in proposal.sources if exported else ():
        source.settings["masks"] = True
    proposal.mention_masks(outlined)
    return proposal
