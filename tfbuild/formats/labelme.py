"""LabelMe: a JSON file for each image."""

import base64
import contextlib
import io
import math
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.formats import drawings
from tfbuild.formats.annotation_files import AnnotationFolder
from tfbuild.formats.base import Part, annotated, example_of
from tfbuild.formats.blocks import Block, Read, Remark
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.drawings import (
    Annotator,
    Drawing,
    DrawnObjects,
    Point,
    Shape,
    Survey,
    folders_by_split,
    json_folders,
    report_marks,
)
from tfbuild.formats.finder import example_at, normalised, stem_of, stems_of
from tfbuild.formats.named_images import Named, NamedImages
from tfbuild.kinds.geometry import stated_size
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.text import counted, escaped

_RENAMED, _EMBEDDED, _FOREIGN, _PASSED_OVER = "renamed", "embedded", "foreign", "passed over"  # the topics of remarks
_HAS_FILES = "images are files"  # also the topic of a decision
_SET_EMBEDDED = "set embedded = true on the source to use the copy in imageData"

_UNSTORED = {"point": "point", "points": "point", "line": "line", "linestrip": "line", "cuboid": "cuboid"}
# How many points each kind of shape may have. X-AnyLabeling writes all four corners of a rectangle.
_POINTS = {"rectangle": (2, 4), "circle": (2,), "mask": (2,), "oriented_rectangle": (4,), "rotation": (4,)}
_MOST_MASK_PIXELS = 200_000_000  # in one file. A blank PNG of that size takes 25 kB


class LabelMe(DrawnObjects, frozen=True):
    embedded: bool | None = None  # whether `imageData` stands in for an image file that is missing

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        folders = json_folders(context.paths(self.path), context.files)
        reader = _Reader(self, part, context, folders)
        for folder in folders:
            yield from reader.blocks(folder)
        reader.report()


SOURCE = LabelMe


class _Reader:
    """Turns JSON files into examples."""

    def __init__(self, source: LabelMe, part: Part, context: SourceContext, folders: list[AnnotationFolder]) -> None:
        self._source, self._context, self._root = source, context, os.path.join(part.root, "")
        self._images, self._annotator = NamedImages(source, part, context), Annotator.of(source, context)
        self._image_folder = cache(lambda top: source.image_folder(top, context))
        self._unpaired: list[str] = []
        self._paired: set[str] = set()
        self._takes_copies = context.blocks.question("imageData is used", partial(self._are_embedded, folders))

    def _are_embedded(self, folders: list[AnnotationFolder]) -> bool:
        """Only where there never were image files. Elsewhere, one that is missing may have been deleted on purpose."""
        if self._source.embedded is not None:
            return self._source.embedded
        if self._context.indexed.stored_answer(_HAS_FILES, ""):
            return False
        files, stems = self._context.files, {stem for folder in folders for stem in folder.stems}
        places = dict.fromkeys(self._image_folder(folder.top) for folder in folders)
        found = (names for top in places for _, names in files.walk_images(top, lenient=True))
        return stems.isdisjoint(chain.from_iterable(map(stems_of, found)))

    def blocks(self, folder: AnnotationFolder) -> Iterator[Block]:
        files, self._folder = self._context.files, folder
        self._images.start_file(folder.top)
        self._place = os.path.join(self._image_folder(folder.top), "")
        images, stems = files.images_in(Path(self._place + folder.prefix)), folder.stems
        by_stem = defaultdict(list)
        for stem, image in zip(stems_of(images), images, strict=True):
            by_stem[stem].append(image)
        pairs = [(name, by_stem.get(stem, [])) for name, stem in zip(folder.names, stems, strict=True)]
        unpaired = by_stem.keys() - set(stems)
        self._unpaired += sorted(self._place + folder.prefix + image for stem in unpaired for image in by_stem[stem])
        where = where_below(folder.top / folder.prefix, self._context.folder)
        settings = _Settings(folder.top, folder.prefix, where, self._place, self._root, self._annotator, files.encoding)
        # They are yielded singly, since a file may hold its whole image, which is too much to send between processes.
        for run in runs(pairs, lambda pair: text_bytes(pair[0])):
            yield Block(run, settings, _parse, self._link)

    def _link(self, parsed: Iterable["_File | Rejected | Remark"]) -> Iterator[Input]:
        for each in self._context.blocks.link(parsed):
            yield self._images.joined(each.named, self._image(*each)) if isinstance(each, _File) else each

    def _image(self, named: Named, document: "_Document", namesakes: list[str]) -> Example | Rejected:
        """The file's own stem comes first: files get renamed, and `imagePath` stays behind."""
        name, where = named.name, example_of(named.example).where
        blocks, files, prefix, stem = self._context.blocks, self._context.files, self._folder.prefix, name[:-5]
        written = self._below_image_folder(document.image_path or stem)
        if namesakes and stem_of(base := posixpath.basename(written)) != stem_of(stem):
            blocks.remark(_RENAMED, f"{name} ({base})")
            written = prefix + (namesakes[0] if len(namesakes) == 1 else stem)
        is_beside = stem_of(written) == stem_of(prefix + stem)  # only then is the image among the block's names
        has_only_copy = document.has_image and not files.has_file(self._place, written)
        if has_only_copy and self._takes_copies():
            if not is_beside:
                files.watch_folder(Path(self._place + written).parent)
            blocks.remark(_EMBEDDED, prefix + name)
            ending = "" if extension(stem) in IMAGE_EXTENSIONS else posixpath.splitext(written)[1]
            key = example_at(self._place + prefix + stem + ending, self._root, where).key
            return annotated(Example(key, where=where), lambda each: setattr(each, "encoded", document.image()))
        if stem_of(posixpath.basename(written)) != stem_of(stem):
            blocks.read_every_time()
            self._paired.add(self._place + written)
        found = self._images.example(written, where)
        if isinstance(found, Example):
            if document.has_image:
                blocks.remark(_HAS_FILES)
            for other in namesakes if len(namesakes) > 1 and extension(stem) not in IMAGE_EXTENSIONS else ():
                if other != posixpath.basename(found.path):
                    blocks.remark(_PASSED_OVER, prefix + other)
        elif has_only_copy and found.problem.reason == Reason.MISSING_FILE:
            text = "its image file is missing. Restore it, or delete the JSON file too"
            return Rejected(found.example, replace(found.problem, text=text, setting=_SET_EMBEDDED))
        return found

    def _below_image_folder(self, image_path: str) -> str:
        """`imagePath` starts at the JSON file. If it leads out of the image folder, the files have been moved."""
        top, prefix, _ = self._folder
        path = normalised(image_path)
        is_relative = "/" in path and not path.startswith("/") and ":" not in path
        if is_relative and (target := normalised(f"{top}/{prefix}{path}")).startswith(self._place):
            return target.removeprefix(self._place)
        return prefix + posixpath.basename(path)

    def report(self) -> None:
        self._images.report()
        report_marks(self._source, self._context)
        warn, indexed = self._context.warn_of_remarks, self._context.indexed
        instead = "; the image with the file's own name is used"
        warn(_RENAMED, "imagePath differs from the image in", "JSON file", instead)
        warn(_EMBEDDED, "found no image file for", "JSON file", ", and took the image from imageData")
        warn(_FOREIGN, "left out", "JSON file", " with no shapes, which LabelMe did not write")
        warn(_PASSED_OVER, "left out", "image", " with the stem of a JSON file that names another image")
        # Like every decision, it is made when the source is new.
        if indexed.stored_answer(_HAS_FILES, "") or (
            self._context.blocks.take_remarks(_HAS_FILES) and not indexed.labels
        ):
            indexed.record(_HAS_FILES, "", "yes")
        left = [path for path in self._unpaired if path not in self._paired]
        self._source.warn_of_unannotated(left, "json", self._root, self._context)


# What one file says


class _Settings(NamedTuple):
    top: Path  # these two are as in `AnnotationFolder`
    prefix: str
    where: str
    place: str  # the image folder
    root: str  # the part's
    annotator: Annotator
    encoding: str | None


class _File(NamedTuple):
    named: Named  # after the JSON file
    document: "_Document"
    namesakes: list[str]


def _parse(pairs: list[tuple[str, list[str]]], settings: _Settings, read: Read) -> Iterator[_File | Rejected | Remark]:
    """Takes the names of JSON files, each with the images that have its stem."""
    top, prefix, start, place, root, annotator, encoding = settings
    for name, namesakes in pairs:
        where, data = start + escaped(name), read(str(top / prefix / name))
        try:
            document = _parse_document(name, data, encoding)
            if namesakes and not document.is_labelme:
                raise BadExample("its JSON has no shapes, so it is not LabelMe's. Save it from LabelMe")
        except BadExample as error:
            own = place + prefix + (namesakes[0] if namesakes else name)
            yield Rejected(Example(example_at(own, root, where).key, where=where), error.problem)
            continue
        if document.is_labelme:
            yield _File(annotator.annotated(name, Example("", where=where), document.drawing), document, namesakes)
        else:
            yield Remark(_FOREIGN, prefix + name)


class _Shape(Struct, gc=False):
    points: list[Point]
    label: str | int | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None


class _Document(Struct, rename="camel"):
    shapes: Raw = Raw()
    flags: Any = None
    image_path: str | None = None
    image_data: Raw = Raw()  # it is most of the file, and is seldom needed
    image_width: Any = None
    image_height: Any = None

    @property
    def is_labelme(self) -> bool:
        return len(self.shapes) > 0

    @property
    def has_image(self) -> bool:
        return len(self.image_data) > len("null")

    def image(self) -> bytes:
        """Raises BadExample."""
        try:
            return base64.b64decode(msgspec.json.decode(self.image_data, type=str).rpartition(",")[2])
        except (ValueError, msgspec.ValidationError):
            raise BadExample("its imageData is not base64, and its image is missing. Restore the image") from None

    def drawing(self) -> Drawing:
        """Raises BadExample."""
        try:
            written = msgspec.json.decode(self.shapes, type=list[_Shape] | None, strict=False)
        except msgspec.ValidationError as error:
            raise BadExample(f"has a shape that cannot be read ({error}). Correct it") from None
        drawing = Drawing(size=stated_size(self.image_width, self.image_height), is_upright=True)
        if isinstance(self.flags, dict):
            drawing.tags = [drawings.class_name(name, "flag") for name, is_set in self.flags.items() if is_set is True]
        masks = (_open_mask(each.mask) for each in written or () if each.shape_type == "mask")
        if sum(math.prod(each.size) for each in masks) > _MOST_MASK_PIXELS:
            text = "has masks of more than 200 megapixels together, which is the limit. Shrink or tile the image"
            raise BadExample(text, Reason.TOO_LARGE)
        for each in written or ():
            if isinstance(shape := _shape(each), str):
                drawing.unstored.append(shape)
            else:
                shape.group = None if each.group_id in (None, "") else str(each.group_id)
                drawing.shapes.append(shape)
        return drawing


def _parse_document(name: str, data: bytes, encoding: str | None) -> _Document:
    """Valid JSON of another kind gives a document with no shapes. Raises BadExample."""
    try:
        file = json_file(Path(name), data, encoding)
        found: _Document | list[Raw] = file.decode(_Document | list[Raw])  # type: ignore[arg-type]
        return found if isinstance(found, _Document) else _Document()
    except msgspec.ValidationError as error:
        raise BadExample(f"its JSON is not LabelMe's ({error}). Correct it") from None
    except BadExample:
        raise
    except TfbuildError as error:
        raise BadExample(str(error).rstrip(".")) from None


def _shape(written: _Shape) -> Shape | str:
    """Returns the kind of a mark that is not stored."""
    kind, points = written.shape_type or "polygon", written.points
    if kind != "polygon" and kind not in _POINTS:
        return _UNSTORED.get(kind, "other annotation")
    label = drawings.class_name(written.label, kind)
    if label == "__ignore__":
        return "ignored region"
    if kind == "polygon":
        return drawings.polygon(label, points) if len(points) > 2 else "line" if len(points) == 2 else "point"
    if len(points) not in _POINTS[kind]:
        has = counted(len(points), "point")
        raise BadExample(f'has a {kind} of "{label}" with {has}, not {_POINTS[kind][0]}. Draw it again')
    if kind == "circle":
        radius = math.dist(*points)
        return drawings.ellipse(label, points[0], (radius, radius))
    shape = drawings.polygon(label, points)
    if kind == "mask":
        return drawings.painted(label, int(shape.edges[0]), int(shape.edges[1]), *_runs(written.mask)) or "empty mask"
    if kind == "rectangle":  # it may have been dragged from any corner
        return drawings.rectangle(label, shape.edges)
    shape.is_rectangle = shape.may_overhang = True
    return shape


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    from tfbuild.kinds.pillow import Image

    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise BadExample("has a mask that is too large, or is not a PNG in base64. Draw it again") from None


def _open_mask(png: str | None) -> Any:
    """Reads only the header."""
    from tfbuild.kinds.pillow import Image

    with _decoding():
        return Image.open(io.BytesIO(base64.b64decode(png or "")), formats=["PNG"])


def _runs(png: str | None) -> tuple[int, Any]:
    """Returns a mask's width and borders."""
    import numpy

    with _decoding():
        plane = numpy.asarray(_open_mask(png).convert("L")) > 0
    changes = numpy.diff(plane.ravel(), prepend=False, append=False)
    drawings.check_edge_pixels(int(numpy.count_nonzero(changes)))
    return plane.shape[1], numpy.flatnonzero(changes)


# Detection


def detect(tree: FileTree) -> Proposal:
    def fits(path: Path) -> bool:
        head = tree.head(path)
        has_shapes = '"shapes"' in head
        if has_shapes and '"imagePath"' in head:
            return True
        # Long polygons, or the image itself, may fill the whole head.
        document = _read(tree, path) if has_shapes or '"imageData"' in head else None
        return document is not None and document.is_labelme and document.image_path is not None

    survey, sources, claimed = Survey(), [], set()
    for path, split, files in folders_by_split(tree, fits):
        top, names, embedded = tree.folder_of(path), [], 0
        for file in files:
            if (document := _read(tree, file)) is None:
                survey.has_problems = True
                names.append(_image_name(tree, file, top, _Document()))
            elif document.is_labelme:
                survey.add(document.drawing)
                names.append(_image_name(tree, file, top, document))
                embedded += document.has_image
                claimed.add(file)
        found = propose_source(tree, top, names, split=split)
        if not found.has_images and 2 * embedded > len(names):
            found = ProposedSource(top, settings={"embedded": True})
        found.path, found.split = path, split
        sources.append(found)
    proposal = survey.proposal("labelme", sources)
    proposal.claims = claimed.__contains__
    proposal.class_ids = _listed_ids(tree, survey.classes, first_id=0 if proposal.layout else 1)
    return proposal


def _listed_ids(tree: FileTree, classes: set[str], first_id: int) -> dict[str, int]:
    """LabelMe's list of labels starts with two entries that are no classes, which other label files do not have."""
    for path in tree.files("txt"):
        first, *lines = [line.strip() for line in tree.head(path).strip().splitlines()] or [""]
        names = dict.fromkeys(line for line in lines if line and line != "_background_")
        if first == "__ignore__" and classes <= names.keys():
            return {name: id for id, name in enumerate(names, first_id)}
    return {}


def _read(tree: FileTree, path: Path) -> _Document | None:
    """Returns None for a file that cannot be read, of which the trial says more."""
    with contextlib.suppress(TfbuildError, OSError):
        if tree.system.is_file(path):
            return _parse_document(path.name, tree.source_files.read_bytes(path), None)
    return None


def _image_name(tree: FileTree, file: Path, top: Path, document: _Document) -> str:
    """Returns the name by which to look for a file's image, with the folders that lead from `top` to the file."""
    name = posixpath.basename(normalised(document.image_path or file.stem))
    if stem_of(name) != stem_of(file.stem) and stem_of(file.stem) in tree.root_tree.images_by_stem:
        name = file.stem
    return os.path.relpath(file.parent / name, top)
