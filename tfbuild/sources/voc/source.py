"""Pascal VOC: an XML file for each image."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfbuild.errors import TfbuildError
from tfbuild.images.boxes import Edges, bounds, rotation_field
from tfbuild.model.examples import Box, Boxes, Example, Input, Rejected
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.numerals import flag, is_numeral, numeral
from tfbuild.sources.base import Part, annotated
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import example_at, stem_of
from tfbuild.sources.common.image_sets import list_paths, unused_lists, warn_of_unused
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, shown, some

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


class Voc(AnnotationFiles, frozen=True):
    list: str | None = None

    layout: ClassVar[str] = "detection"

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        split = path.name if is_folder else path.parent.name  # of annotations/train
        below = (f"../../{folder}/{split}" for folder in ("JPEGImages", "images"))
        return "JPEGImages", "images", "../JPEGImages", "../images", *below

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """Gives `Annotations/*.xml` the same keys as `Annotations`."""
        base, path = context.files.glob_base(self.path), context.files.locate(self.path)
        is_one_folder = path.parent == base and extension(path.name) == "xml"
        return [Part("", self.image_folder(base, context))] if is_one_folder else super().parts(context)

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        self.require_boxes(context)
        paths = self.annotation_paths(context)
        files = [(path, name) for path in paths for name in _xml_files(path, context)]
        annotations = _Annotations(self, part, context, files=files)
        if self.list is not None:
            yield from annotations.listed(list_paths(context, self.list))
        elif files:
            yield from (annotations.example(*file) for file in files)
        else:
            raise TfbuildError(
                f"{shown(context.files.glob_base(self.path))} has no XML files. Correct the source's path."
            )
        annotations.report(whole=self.list is None and len(context.config.source) == 1)
        folders = dict.fromkeys(path.parent if extension(path.name) == "xml" else path for path in paths)
        warn_of_unused(context, self, unused_lists(context, (*folders, *(folder.parent for folder in folders))))


def _xml_files(path: Path, context: SourceContext) -> list[str]:
    """Returns the names of the XML files below a folder. A path that is itself an XML file gives one empty name."""
    if not context.files.is_folder(path):
        return [""] if extension(path.name) == "xml" else []
    return [prefix + name for prefix, names in context.files.walk(path) for name in names if extension(name) == "xml"]


class _Annotations:
    """Turns XML files into examples. A file is given as a match of the source's path, and its name below that."""

    def __init__(self, source: Voc, part: Part, context: SourceContext, *, files: list[tuple[Path, str]]) -> None:
        self._source, self._context, self._files = source, context, files
        self._root = os.path.join(part.root, "")
        self._images = NamedImages(source, part, context)
        self._by_stem = cache(self._list_images)
        self._places = cache(self._find_places)
        self._stems = {_stem((path / name).name) for path, name in files}
        self._renamed: list[str] = []
        self._used: set[str] = set()
        self._image_folders: set[Path] = set()

    def listed(self, lists: list[Path]) -> Iterator[Input]:
        """Yields the examples that ImageSets files name, in their order."""
        known = defaultdict(list)
        for path, name in self._files:
            for spelling in {_stem(name or path.name), _stem((path / name).name)}:
                known[spelling].append((path, name))
        for path in lists:
            for number, line in enumerate(self._context.files.read_text(path).splitlines(), 1):
                if not (line := line.strip().replace("\\", "/")) or line.startswith("# "):
                    continue
                unflagged = re.sub(r"\s+-?[01]$", "", line)  # a class's list says whether the image shows it
                spellings = (_stem(each) for text in (line, unflagged) for each in (text, text.rpartition("/")[2]))
                where = f"{self._context.where(path)}, line {number}"
                if fits := next((known[each] for each in spellings if each in known), None):
                    yield from (self.example(*file) for file in fits)
                    continue
                self._images.start_file(self._context.files.glob_base(self._source.path))
                found = self._images.example(unflagged, where)
                if self._source.labelled:
                    problem = Problem(
                        "has no XML file. Restore it, or take the line out of the list", Reason.MISSING_FILE
                    )
                    found = Rejected(found.example if isinstance(found, Rejected) else found, problem)
                yield found

    def example(self, path: Path, name: str) -> Example | Rejected:
        from tfbuild.parsing.xml_files import parse_xml

        file, written, boxes, problem = path / name, "", None, None
        try:
            root = parse_xml(self._context.files.read_bytes(file))
            if root.tag != "annotation":
                raise BadExample(f"its XML holds <{root.tag}>, not VOC's <annotation>. Export it as Pascal VOC")
            written = _text(root, "filename")
            if self._source.labelled:
                boxes = Boxes([_box(each, at) for at, each in enumerate(_objects(root), 1)], True, _size(root))
        except BadExample as error:
            problem = error.problem
        found = self._image(path, name, written)
        example = found.example if isinstance(found, Rejected) else found
        example.boxes = boxes
        self._used.add(example.path)
        return Rejected(example, problem) if problem else found

    def _list_images(self, folder: Path) -> dict[str, list[str]]:
        images = defaultdict(list)
        for name in self._context.files.listing(folder).files if self._context.files.is_folder(folder) else ():
            if self._context.files.is_image(folder, name):
                images[stem_of(name)].append(name)
        return images

    def _find_places(self, top: Path, below: str) -> list[Path]:
        """Returns the folders that may hold the images of one folder of XML files, the likeliest first."""
        places = self._source.image_places(top, self._context)
        nearest = self._source.image_places(top / below, self._context)
        return list(dict.fromkeys((*(place / below for place in places), *nearest, places[-1])))

    def _image(self, path: Path, name: str, written: str) -> Example | Rejected:
        """Finds an XML file's image. Its own stem comes first: files get renamed, and `<filename>` stays behind."""
        file, top = path / name, path if name else path.parent
        where, stem, base = self._context.where(file), file.name[:-4], re.split(r"[/\\]", written)[-1]
        for folder in self._places(top, name.rpartition("/")[0]):
            if fits := self._by_stem(folder).get(_stem(file.name)):
                fits = [each for each in fits if nfc(each).startswith(nfc(stem))] or fits
                fits = [each for each in fits if nfc(each).casefold() == nfc(base).casefold()] or fits
                self._image_folders.add(folder)
                example = example_at(str(folder / fits[0]), self._root, where)
                found = annotated(example, partial(self._check_choice, folder, fits, base))
                break
        else:
            self._images.start_file(top)
            # An image that has an XML file of its own name is not this file's.
            is_free = stem_of(base) == _stem(file.name) or stem_of(base) not in self._stems
            found = self._images.example(name[:-4] or stem, where, other_name=written if is_free else "")
        if base and isinstance(found, Example):
            chosen = os.path.basename(found.path)
            if stem_of(chosen) == _stem(file.name) and nfc(base) not in (nfc(stem), nfc(chosen)):
                self._renamed.append(f"{file.name} ({base})")
        return found

    def _check_choice(self, folder: Path, fits: list[str], named: str, example: Example) -> None:
        """Raises BadExample unless `fits[0]` is clearly the image. `fits` have the XML's stem; `named` is in it."""
        if len(fits) > 1:
            text = f"its name fits several images ({some(fits)}). Name one in <filename>"
            raise BadExample(text, Reason.AMBIGUOUS_NAME)
        # If the named image was deleted, a mask with the same stem must not take its place.
        if nfc(named) != nfc(fits[0]) and stem_of(named) == stem_of(fits[0]):
            key = nfc(example_at(str(folder / named), self._root, "").key)
            if self._context.indexed.hash_of(key):
                self._images.matches.moved(key, key, [example])

    def report(self, whole: bool) -> None:
        """Gives the warnings. `whole` says that no list and no other source can account for unused images."""
        self._images.report()
        if self._renamed:
            self._context.warn(
                f"<filename> differs from the image in {counted(len(self._renamed), 'XML file')}; "
                f"the image with the XML's own name is used: {some(self._renamed)}"
            )
        folders = sorted(self._image_folders) if whole else ()
        images = (str(folder / name) for folder in folders for each in self._by_stem(folder).values() for name in each)
        if left := [path for image in images if (path := image.removeprefix(self._root)) not in self._used]:
            self._context.warn(
                f"left out {counted(len(left), 'image')} with no XML file ({some(left)}). "
                "An image with no objects needs an XML file with none"
            )


def _stem(name: str) -> str:
    return stem_of(name[:-4] if extension(name) == "xml" else name)


def _text(element: "Element", path: str) -> str:
    found = element.find(path)
    return "" if found is None else " ".join(filter(None, map(str.strip, "".join(found.itertext()).splitlines())))


def _objects(root: "Element") -> list["Element"]:
    """Returns the objects, without their parts. Some tools gather them in an `<objects>` element."""
    return [*root.findall("object"), *root.findall("objects/object")]


def _size(root: "Element") -> tuple[int, int] | None:
    try:
        width, height = (int(float(numeral(side, _text(root, f"size/{side}")))) for side in ("width", "height"))
    except (BadExample, OverflowError):  # it only tells which way up the boxes are
        return None
    return width, height


def _box(element: "Element", number: int) -> Box:
    try:
        if not (name := _text(element, "name")):
            raise BadExample("has no <name>. Add it", Reason.NO_CLASS)
        edges, degrees = _shape(element)
        difficult = flag("<difficult>", _text(element, "difficult"))
    except BadExample as error:
        raise BadExample(f"object {number}: {error}", error.problem.reason) from None
    fields = rotation_field(degrees) | ({"object/difficult": 1} if difficult else {})
    return Box(name, *edges, fields or None)


def _shape(element: "Element") -> tuple[Edges, float]:
    """Returns an object's box, and the degrees by which it is rotated about its centre."""
    boxes = element.findall("bndbox") or element.findall("robndbox")
    if not boxes and (polygons := element.findall("polygon")):
        return bounds(_coordinates(polygons, "x"), _coordinates(polygons, "y")), 0
    if len(boxes) != 1:
        raise BadExample(f"has {len(boxes) or 'no'} <bndbox>. Give each object one, or a <polygon>")
    if boxes[0].tag == "robndbox":  # roLabelImg's, in radians
        x, y, width, height, angle = _numbers(boxes[0], "cx", "cy", "w", "h", "angle")
        return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
    left, top, right, bottom = _numbers(boxes[0], "xmin", "ymin", "xmax", "ymax")
    attributes = {_text(each, "name"): _text(each, "value") for each in element.findall("attributes/attribute")}
    rotation = attributes.get("rotation", "")  # CVAT's. Any other text is a user's own attribute
    return (left, top, right, bottom), float(numeral("rotation", rotation)) if is_numeral(rotation) else 0


def _numbers(element: "Element", *tags: str) -> list[float]:
    return [float(numeral(f"<{tag}>", _text(element, tag))) for tag in tags]


def _coordinates(polygons: list["Element"], axis: str) -> list[float]:
    """Tools write <x1>, <y1>, <x2> and so on, or a <pt> with <x> and <y> for each corner."""
    tags = [each for polygon in polygons for each in polygon.iter() if re.fullmatch(rf"{axis}[0-9]*", each.tag)]
    if len(tags) < 3:
        raise BadExample("has no <bndbox>, and its <polygon> has fewer than three corners. Give it either")
    return [float(numeral(f"<{each.tag}>", _text(each, "."))) for each in tags]


SOURCE = Voc
