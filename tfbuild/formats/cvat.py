"""CVAT's XML for images, of a job, a task or a project."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from xml.etree.ElementTree import Element

from tfbuild.errors import TfbuildError
from tfbuild.formats import drawings
from tfbuild.formats.base import Part
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.drawings import Annotator, Drawing, DrawnObjects, Shape, Survey, report_marks
from tfbuild.formats.named_images import NamedImages, Parsed
from tfbuild.formats.split_lists import split_named
from tfbuild.fs.source_files import SourceFiles
from tfbuild.kinds.geometry import stated_size
from tfbuild.kinds.images import check_pixel_count
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.names import split_problem
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.values import numeral
from tfbuild.parsing.xml_files import DividedXml, divide_xml, error_in_whole, parse_piece
from tfbuild.text import shown, some

_STORED = ("box", "polygon", "ellipse", "mask")
_UNSTORED = {"points": "point", "polyline": "line", "cuboid": "cuboid", "skeleton": "skeleton"}
_RLE = re.compile(r"\s*[0-9]{1,12}\s*(?:,\s*[0-9]{1,12}\s*)*+")
_TYPES_WITH_BOXES = ("any", "rectangle", "polygon", "ellipse", "mask")

_START = re.compile(r"<annotations[\s>].*?<(?:meta>|image\s[^>]*name\s*=)", re.DOTALL)

T = TypeVar("T")


class Cvat(DrawnObjects, frozen=True):
    subsets: dict[str, str] = {}  # the split of each

    def read(self, part: Part, context: SourceContext) -> Reading:
        images, annotator = NamedImages(self, part, context), Annotator.of(self, context)
        for path in self.annotation_files(context):
            document = _read_document(path, context.files)
            for name in document.classes(of_boxes=context.layout.has_boxes):
                context.declare(name)
            images.start_file(path)
            subfolders = context.files.listing(self.image_folder(path, context)).folders
            settings = _Settings(self, annotator, context.where(path), document.subset, subfolders)
            link = partial(_link, document, images)
            yield [Block(run, settings, _parse, link) for run in runs(document.xml.pieces, text_bytes)]
        images.report()
        report_marks(self, context)


SOURCE = Cvat


class _Settings(NamedTuple):
    source: Cvat
    annotator: Annotator
    where: str
    subset: str  # of the images that name none
    subfolders: list[str]  # of the image folder


def _parse(pieces: list[str], settings: _Settings, _: Read) -> Iterator[Parsed]:
    """Raises BadExample."""
    source, annotator, file, usual_subset, subfolders = settings
    for image in map(parse_piece, pieces):
        if not (name := image.get("name")):
            yield Rejected(Example(f"image {image.get('id')}", where=file), Problem("has no name. Add it"))
            continue
        subset = image.get("subset", usual_subset)
        if "subset" in image.attrib and subset in subfolders and not name.startswith(f"{subset}/"):
            name = f"{subset}/{name}"
        split = source.subsets.get(subset, _split_of(subset)) if source.split is None else ""
        where = f"{file}, image {image.get('id', '')}".removesuffix(", image ")
        example = Example("", split=split or None, where=where)
        found = Rejected(example, _unknown_subset(subset)) if split is None and not source.resplit else example
        yield annotator.annotated(name, found, partial(_drawing_of, image))


def _link(document: "_Document", images: NamedImages, parsed: Iterable[Parsed]) -> Iterator[Input]:
    return images.link(document.explained(parsed))


def _unknown_subset(subset: str) -> Problem:
    example = f'subsets = {{ "{subset}" = "test" }}'
    text = f'its subset "{subset}" may be held out. Give its split on the source, as in {example}'
    return Problem(text, Reason.NEEDS_SETTING, "set resplit = true if it is not")


# What a CVAT file says: its labels, and the marks on each image


class _Document(NamedTuple):
    path: Path
    xml: DividedXml  # its pieces are the images
    subset: str  # of those that name none

    def classes(self, *, of_boxes: bool) -> list[str]:
        """Returns the labels of the task, job or project that can be those of boxes, or else of whole images."""
        types = _TYPES_WITH_BOXES if of_boxes else ("any", "tag")
        labels = self.xml.rest.iterfind("meta/*/labels/label")
        fitting = (each for each in labels if (each.findtext("type") or "any").strip() in types)
        return [name for each in fitting if (name := each.findtext("name", "").strip()) and each.find("parent") is None]

    def explained(self, parsed: Iterable[T]) -> Iterator[T]:
        """Takes what comes of parsing pieces. Raises TfbuildError, with the line in the file, if one is malformed."""
        try:
            yield from parsed
        except BadExample as error:
            raise TfbuildError(f"{shown(self.path)}: {error_in_whole(self.xml.text) or error}.") from None


def _read_document(path: Path, files: SourceFiles) -> _Document:
    """Raises TfbuildError."""
    try:
        xml = divide_xml(files.read_bytes(path), "image", files.encoding)
    except BadExample as error:
        raise TfbuildError(f"{shown(path)}: {error}.") from None
    if (root := xml.rest).tag != "annotations":
        raise TfbuildError(f'{shown(path)} holds <{root.tag}>, not <annotations>. Export it as "CVAT for images".')
    if root.find("track") is not None:
        raise TfbuildError(f'{shown(path)} has the tracks of a video. Export it as "CVAT for images".')
    return _Document(path, xml, (root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or "").strip())


def _split_of(subset: str) -> str | None:
    """Returns "" for the subset of images that were given none, and None for a name that says nothing."""
    split = "" if subset.lower() in ("", "default") else split_named(subset)
    return "train" if split == "trainval" else split


def _drawing_of(image: Element) -> Drawing:
    """Raises BadExample."""
    drawing = Drawing(size=stated_size(image.get("width"), image.get("height")), is_upright=True)
    for element in image:
        if element.tag == "tag":
            drawing.tags.append(drawings.class_name(element.get("label"), "tag"))
        elif element.tag not in _STORED:
            drawing.unstored.append(_UNSTORED.get(element.tag, "other annotation"))
        elif shape := _shape(element):
            shape.group = group if (group := element.get("group_id", "0")) not in ("", "0") else None
            drawing.shapes.append(shape)
        else:
            drawing.unstored.append("empty mask")
    return drawing


def _shape(element: Element) -> Shape | None:
    label = drawings.class_name(element.get("label"), element.tag)
    if element.tag == "polygon":
        return drawings.polygon(label, _corners(element.get("points", ""), label))
    if element.tag == "mask":
        column, row, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
        return drawings.painted(label, column, row, *_runs(element.get("rle", ""), width, height))
    degrees = _numbers(element, "rotation")[0] if element.get("rotation") else 0
    if element.tag == "ellipse":
        x, y, across, down = _numbers(element, "cx", "cy", "rx", "ry")
        return drawings.ellipse(label, (x, y), (across, down), degrees)
    left, top, right, bottom = _numbers(element, "xtl", "ytl", "xbr", "ybr")
    return drawings.rectangle(label, (left, top, right, bottom), degrees)


def _numbers(element: Element, *names: str) -> list[float]:
    numbers = [float(numeral(f"{name} of a <{element.tag}>", element.get(name, "").strip())) for name in names]
    if not math.isfinite(sum(numbers)):
        raise BadExample(f"has a <{element.tag}> with a number that is too large. Correct it")
    return numbers


def _corners(points: str, label: str) -> list[drawings.Point]:
    try:
        return [(float(x), float(y)) for x, y in (each.split(",") for each in points.strip("; ").split(";"))]
    except ValueError:
        raise BadExample(f'has a polygon of "{label}" whose points are not "x,y;x,y;x,y". Correct it') from None


def _runs(rle: str, width: int, height: int) -> tuple[int, Any]:
    """Returns a mask's width and borders. Its runs alternate between 0 and 1, along each row of its own rectangle."""
    import numpy

    counts = [int(each) for each in rle.split(",")] if _RLE.fullmatch(rle) else []
    if sum(counts) == (width + 1) * (height + 1):  # the first versions with masks wrote each side one pixel short
        width, height = width + 1, height + 1
    if min(width, height) < 1 or sum(counts) != width * height:
        raise BadExample("has a <mask> whose rle does not add up to its width and height. Export it again")
    check_pixel_count(width, height)
    return width, numpy.cumsum(counts[: len(counts) // 2 * 2])


# Detection


def detect(tree: FileTree) -> Proposal:
    survey = Survey()
    sources = [_source(tree, path, survey) for path in tree.files("xml") if _START.search(tree.head(path))]
    proposal = survey.proposal("cvat", sources)
    if guessed := sorted({name for source in sources for name in source.settings.get("subsets", ())}):
        proposal.warnings.append(f"made a split of each subset ({some(guessed)}). If that is wrong, correct subsets")
    return proposal


def _as_split(subset: str) -> str:
    name = re.sub(r"\W+", "_", subset.lower())
    return f"subset_{name}" if split_problem(name) else name


def _source(tree: FileTree, path: Path, survey: Survey) -> ProposedSource:
    names, subsets = [], set()
    folders = {folder.name for top in tree.root_tree.images for folder in (top, *top.parents)}
    with contextlib.suppress(TfbuildError):
        document = _read_document(path, tree.source_files)
        for image in document.explained(map(parse_piece, document.xml.pieces)):
            survey.add(partial(_drawing_of, image))
            name, subset = image.get("name", ""), image.get("subset", "")
            names.append(f"{subset}/{name}" if subset and subset in folders else name)
            subsets.add(subset or document.subset)
        source = propose_source(tree, path, names)
        splits = {subset: _split_of(subset) for subset in sorted(subsets)}
        source.split = None if len({*splits.values()}) > 1 else source.split or next(iter(splits.values()), "") or None
        if source.split is None and None in splits.values():
            source.settings["subsets"] = {name: _as_split(name) for name in splits if splits[name] is None}
        return source
    survey.has_problems = True
    return ProposedSource(path, tree.split_of(path))  # the trial says what is wrong with it
