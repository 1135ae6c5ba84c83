"""Pascal VOC: an XML file for each image."""

import contextlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import ClassVar
from xml.etree.ElementTree import Element

from tfbuild.errors import TfbuildError
from tfbuild.formats.annotation_files import AnnotationFiles, AnnotationFolder, annotation_folders
from tfbuild.formats.base import Part, annotated, example_of
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, plain_text_lists, propose_source
from tfbuild.formats.finder import example_at, stem_of, stems_of
from tfbuild.formats.named_images import NamedImages
from tfbuild.formats.split_lists import list_lines, list_paths
from tfbuild.formats.unused_lists import refuse_held_out, unused_lists, warn_of_unused
from tfbuild.kinds.boxes import Edges, bounds, rotation_field
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.values import flag, is_numeral, numeral
from tfbuild.parsing.xml_files import parse_xml
from tfbuild.text import escaped, nfc, shown, some

_RENAMED = "renamed image"  # the topic of a remark

_SPLITS = ("train", "trainval", "val", "valid", "validation", "dev", "eval", "holdout", "test")

# The `_path_of` an XML file's folder, the file's name, the folder of the images with its stem, and their names with a
# slash between them. For a line of a split list that no XML file fits: blank, the name, where it is, and blank.
_Pair = tuple[str, str, str, str]
_Parsed = tuple[str, Boxes | None, Problem | None]  # an XML file's <filename>, its boxes, and what is wrong with it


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

    def read(self, part: Part, context: SourceContext) -> Reading:
        self.require_boxes(context)
        paths = context.paths(self.path)
        pairing = _Pairing(self, annotation_folders(paths, ".xml", context.files), context)
        annotations = _Annotations(self, part, context, pairing=pairing)
        if self.list is not None:
            yield annotations.blocks(pairing.listed(list_paths(context, self.list)))
        elif pairing.folders:
            yield annotations.blocks(pairing.pairs())
        else:
            raise TfbuildError(
                f"{shown(context.files.glob_base(self.path))} has no XML files. Correct the source's path."
            )
        annotations.report()
        near = dict.fromkeys(path.parent if extension(path.name) == "xml" else path for path in paths)
        lists = unused_lists(context, (*near, *(folder.parent for folder in near)))
        if self.list is None:
            refuse_held_out(context, self, lists, annotations.has_one_of)
        warn_of_unused(context, self, lists)


SOURCE = Voc


class _Annotations:
    """Turns XML files into examples."""

    def __init__(self, source: Voc, part: Part, context: SourceContext, *, pairing: "_Pairing") -> None:
        self._source, self._context, self._pairing = source, context, pairing
        self._root = os.path.join(part.root, "")
        self._images = NamedImages(source, part, context)
        self._where = cache(lambda folder: where_below(Path(folder), context.folder))
        self._chosen: set[str] = set()  # the paths of the images that were chosen by more than their stem

    def blocks(self, pairs: Iterable[_Pair]) -> list[Block]:
        settings = self._source.labelled, self._source.encoding
        found = runs(pairs, lambda pair: text_bytes(pair[1]))
        return [Block(run, settings, _parse_files, partial(map, self._example, run)) for run in found]

    def _example(self, pair: _Pair, parsed: _Parsed) -> Example | Rejected:
        (folder, name, place, images), (written, boxes, problem) = pair, parsed
        if not folder:
            return self._unannotated(name, where=place)
        found = self._image(pair, written)
        example = example_of(found)
        example.boxes = boxes
        if not images or "/" in images:
            self._context.blocks.read_every_time()
            self._chosen.add(example.path)
        return Rejected(example, problem) if problem else found

    def _unannotated(self, name: str, *, where: str) -> Example | Rejected:
        self._context.blocks.read_every_time()
        self._images.start_file(self._context.files.glob_base(self._source.path))
        found = self._images.example(name, where)
        if not self._source.labelled:
            return found
        problem = Problem("has no XML file. Restore it, or take the line out of the list", Reason.MISSING_FILE)
        return Rejected(example_of(found), problem)

    def _image(self, pair: _Pair, written: str) -> Example | Rejected:
        """Finds an XML file's image. Its own stem comes first: files get renamed, and `<filename>` stays behind."""
        folder, name, place, images = pair
        stem, base = name[:-4], written.replace("\\", "/").rpartition("/")[2]
        where = self._where(folder) + escaped(name)
        if images and images == base:  # the one image with its stem is the one that it names
            return example_at(place + images, self._root, where)
        if images:
            fits = images.split("/")
            fits = [each for each in fits if nfc(each).startswith(nfc(stem))] or fits
            fits = [each for each in fits if nfc(each).casefold() == nfc(base).casefold()] or fits
            example = example_at(place + fits[0], self._root, where)
            found = annotated(example, partial(self._check_choice, place, fits, base))
        else:
            top, prefix, _ = self._pairing.folders[folder]
            self._images.start_file(top)
            # An image that has an XML file of its own name is not this file's.
            is_free = stem_of(base) == _xml_stem(name) or stem_of(base) not in self._pairing.stems
            found = self._images.example(prefix + stem, where, other_name=written if is_free else "")
        if base and isinstance(found, Example):
            chosen = os.path.basename(found.path)
            if nfc(base) not in (nfc(stem), nfc(chosen)) and stem_of(chosen) == _xml_stem(name):
                self._context.blocks.remark(_RENAMED, f"{name} ({base})")
        return found

    def _check_choice(self, place: str, fits: list[str], named: str, example: Example) -> None:
        """Raises BadExample unless `fits[0]` is clearly the image. `fits` have the XML's stem; `named` is in it."""
        if len(fits) > 1:
            text = f"its name fits several images ({some(fits)}). Name one in <filename>"
            raise BadExample(text, Reason.AMBIGUOUS_NAME)
        # If the named image was deleted, a mask with the same stem must not take its place.
        if nfc(named) != nfc(fits[0]) and stem_of(named) == stem_of(fits[0]):
            self._context.blocks.read_every_time()
            key = nfc(example_at(place + named, self._root, "").key)
            if self._context.indexed.hash_of(key):
                self._images.matches.moved(key, key, [example])

    def has_one_of(self, split_list: Path) -> bool:
        """Whether a list names an image of this source."""
        is_wanted, pairs = self._source.wanted(), self._pairing.listed([split_list])
        images = (place + (names or xml) for folder, xml, place, names in pairs if folder)
        return any(is_wanted(example_at(image, self._root, "").key) for image in images)

    def report(self) -> None:
        self._images.report()
        instead = "; the image with the XML's own name is used"
        self._context.warn_of_remarks(_RENAMED, "<filename> differs from the image in", "XML file", instead)
        unpaired = self._pairing.unpaired_images() if self._source.list is None else ()
        left = [path for path in unpaired if path.removeprefix(self._root) not in self._chosen]
        self._source.warn_of_unannotated(left, "xml", self._root, self._context)


# The image of each XML file


class _Pairing:
    """Finds the images that have the stems of the XML files, without opening any.

    This runs for every file after any change, so it works on whole lists of names.
    """

    def __init__(self, source: AnnotationFiles, folders: list[AnnotationFolder], context: SourceContext) -> None:
        self._source, self._context, self._files, self._folders = source, context, context.files, folders
        self.folders = {_path_of(folder): folder for folder in folders}
        self._by_stem = cache(self._list_images)
        self._paired: dict[str, set[str]] = defaultdict(set)  # by folder, the values of `_by_stem` that were taken

    def pairs(self) -> Iterator[_Pair]:
        return chain.from_iterable(map(self._pairs_in, self._folders))

    def _pairs_in(self, folder: AnnotationFolder) -> Iterator[_Pair]:
        stems = folder.stems
        first, *others = self._places(folder)
        places, images = [first] * len(stems), list(map(self._by_stem(first).get, stems, repeat("")))
        if any(images):
            self._paired[first].update(images)
        for at in (at for at, found in enumerate(images) if not found) if not all(images) else ():
            places[at] = next((place for place in others if stems[at] in self._by_stem(place)), "")
            if place := places[at]:
                images[at] = self._by_stem(place)[stems[at]]
                self._paired[place].add(images[at])
        return zip(repeat(_path_of(folder)), folder.names, places, images, strict=False)

    def listed(self, lists: list[Path]) -> Iterator[_Pair]:
        """Yields the pairs that ImageSets lists name, in their order."""
        known = defaultdict(list)
        for folder in self._folders:
            for pair, stem in zip(self._pairs_in(folder), folder.stems, strict=True):
                known[stem].append(pair)
                if folder.prefix:
                    known[_xml_stem(folder.prefix + pair[1])].append(pair)
        for path in lists:
            for number, line in list_lines(self._files.read_text(path).replace("\\", "/")):
                if fits := known.get(_xml_stem(line)):
                    yield from fits
                    continue
                unflagged = re.sub(r"\s+-?[01]$", "", line)  # a class's list says whether the image shows it
                spellings = (_xml_stem(each) for text in (line, unflagged) for each in (text, text.rpartition("/")[2]))
                unannotated = "", unflagged, f"{self._context.where(path)}, line {number}", ""
                yield from next((known[each] for each in spellings if each in known), [unannotated])

    @cached_property
    def stems(self) -> set[str]:
        """Those of all the XML files."""
        return {stem for folder in self._folders for stem in folder.stems}

    def unpaired_images(self) -> Iterator[str]:
        """Yields the paths of the images, beside paired ones, that are not alone in having an XML file's stem."""
        for place in sorted(self._paired, key=Path):
            paired = self._paired[place]
            left = (names for names in self._by_stem(place).values() if names not in paired or "/" in names)
            yield from (place + name for names in left for name in names.split("/"))

    def _list_images(self, place: str) -> dict[str, str]:
        names = self._files.images_in(Path(place))
        images = dict(zip(stems := stems_of(names), names, strict=True))
        if len(images) < len(names):
            images.clear()
            for stem, name in zip(stems, names, strict=True):
                images[stem] = f"{images[stem]}/{name}" if stem in images else name
        return images

    def _places(self, folder: AnnotationFolder) -> list[str]:
        """Returns the folders that may hold the images of one folder of XML files, the likeliest first."""
        places = self._source.image_places(folder.top, self._context)
        nearest = self._source.image_places(folder.top / folder.prefix, self._context)
        found = (*(place / folder.prefix for place in places), *nearest, places[-1])
        return list(dict.fromkeys(os.path.join(place, "") for place in found))


def _path_of(folder: AnnotationFolder) -> str:
    return f"{folder.top}//{folder.prefix}"  # the second slash marks the top


def _xml_stem(name: str) -> str:
    return stem_of(name[:-4] if extension(name) == "xml" else name)


# What one XML file says: the name of its image, and its boxes


def _parse_files(pairs: list[_Pair], settings: tuple[bool, str | None], read: Read) -> Iterator[_Parsed]:
    labelled, encoding = settings
    plain = cache(lambda folder: os.path.join(Path(folder), ""))
    for folder, name, _, _ in pairs:
        written, boxes, problem = "", None, None
        try:
            if folder:
                if (root := parse_xml(read(plain(folder) + name), encoding)).tag != "annotation":
                    raise BadExample(f"its XML holds <{root.tag}>, not VOC's <annotation>. Export it as Pascal VOC")
                written = _text(root, "filename")
                if labelled:
                    boxes = Boxes([_box(each, at) for at, each in enumerate(_objects(root), 1)], True, _size(root))
        except BadExample as error:
            problem = error.problem
        yield written, boxes, problem


def _text(element: Element, tag: str) -> str:
    found = element.find(tag)
    if found is None:
        return ""
    text = "".join(found.itertext()) if len(found) else found.text or ""
    return text if text.isalnum() else " ".join(filter(None, map(str.strip, text.splitlines())))


def _objects(root: Element) -> list[Element]:
    """Returns the objects, without their parts. Some tools gather them in an `<objects>` element."""
    return [each for parent in (root, *root.findall("objects")) for each in parent.findall("object")]


def _size(root: Element) -> tuple[int, int] | None:
    # A path such as size/width takes several times as long to find, and is needed only if there are several.
    sizes = root.findall("size")
    parent, start = (sizes[0], "") if len(sizes) == 1 else (root, "size/")
    try:
        width, height = map(int, _numbers(parent, f"{start}width", f"{start}height"))
    except (BadExample, OverflowError):  # many tools write none
        return None
    return width, height


def _box(element: Element, number: int) -> Box:
    try:
        if not (name := _text(element, "name")):
            raise BadExample("has no <name>. Add it", Reason.NO_CLASS)
        edges, degrees = _shape(element)
        difficult = flag("<difficult>", _text(element, "difficult"))
    except BadExample as error:
        raise BadExample(f"object {number}: {error}", error.problem.reason) from None
    fields = rotation_field(degrees) | ({"object/difficult": 1} if difficult else {})
    return Box(name, *edges, fields or None)


def _shape(element: Element) -> tuple[Edges, float]:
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
    if not (parents := element.findall("attributes")):
        return (left, top, right, bottom), 0
    listed = (each for parent in parents for each in parent.findall("attribute"))
    attributes = {_text(each, "name"): _text(each, "value") for each in listed}
    rotation = attributes.get("rotation", "")  # CVAT's. Any other text is a user's own attribute
    return (left, top, right, bottom), float(numeral("rotation", rotation)) if rotation and is_numeral(rotation) else 0


def _numbers(element: Element, *tags: str) -> list[float]:
    return [_number(element, tag) for tag in tags]


def _number(element: Element, tag: str) -> float:
    found = element.find(tag)
    if found is not None and (text := found.text) and text.isdigit() and text.isascii() and not len(found):
        return float(text)  # as nearly all are
    return float(numeral(f"<{tag}>", _text(element, tag)))


def _coordinates(polygons: list[Element], axis: str) -> list[float]:
    """Tools write <x1>, <y1>, <x2> and so on, or a <pt> with <x> and <y> for each corner."""
    tags = [each for polygon in polygons for each in polygon.iter() if re.fullmatch(rf"{axis}[0-9]*", each.tag)]
    if len(tags) < 3:
        raise BadExample("has no <bndbox>, and its <polygon> has fewer than three corners. Give it either")
    return [float(numeral(f"<{each.tag}>", _text(each, "."))) for each in tags]


# Detection


def detect(tree: FileTree) -> Proposal:
    sources: list[ProposedSource] = []
    unlisted: defaultdict[str | None, list[Path]] = defaultdict(list)  # XML files with no split list, by split
    for folder, names in tree.other_files.items():
        files = [folder / name for name in names if extension(name) == "xml"]
        if any(re.search(r"<annotation[\s>]", tree.head(file)) for file in files[:5]):
            lists = [*_image_sets(tree, folder).items()]
            if not lists and tree.split_of(folder) is None:
                found = plain_text_lists(tree, folder.parent, [f"{file.stem}.jpg" for file in files])
                lists = [(each.split, each.path) for each in found]
            if lists:
                settings = propose_source(tree, folder, _image_names(tree, folder, files)).settings
                sources += [ProposedSource(folder, split, settings | {"list": path}) for split, path in lists]
            else:
                unlisted[tree.split_of(folder)] += files
    for split, files in unlisted.items():
        top = Path(os.path.commonpath([file.parent for file in files]))
        if split is None and any(file.is_relative_to(top) for other in unlisted if other for file in unlisted[other]):
            continue  # a source at `top` would read the splits' files a second time
        settings = propose_source(tree, top, _image_names(tree, top, files), split=split).settings
        sources.append(ProposedSource(top, split, settings))
    return Proposal("voc", sources)


def _image_names(tree: FileTree, top: Path, files: list[Path]) -> list[str]:
    """Returns the stems of the XML files. A mask may have the stem too, so then the photo's extension is added."""
    written = re.search(r"<filename>[^<]*(\.\w+)\s*</filename>", tree.head(files[0]))
    ending, images = written[1] if written else "", tree.root_tree.images_by_stem

    def is_ambiguous(file: Path) -> bool:
        names = {name for _, name in images.get(stem_of(file.stem), ())}
        return len(names) > 1 and file.stem + ending in names

    return [str(file.relative_to(top))[:-4] + (ending if is_ambiguous(file) else "") for file in files]


def _image_sets(tree: FileTree, annotations: Path) -> dict[str, Path]:
    """Returns the list of each split in `ImageSets/Main` or `ImageSets`."""
    tops = _children_named(tree, annotations.parent, "imagesets")
    for folder in (*(main for top in tops for main in _children_named(tree, top, "main")), *tops):
        files = ((split, path) for split in _SPLITS for path in _children_named(tree, folder, f"{split}.txt"))
        if lists := {split: path for split, path in files if tree.head(path).strip()}:
            # trainval repeats train and val, so it replaces them only where train is missing.
            if "train" in lists:
                lists.pop("trainval", None)
            elif "trainval" in lists:
                held_out = {split: lists[split] for split in lists if split in ("holdout", "test")}
                return {"train": lists["trainval"], **held_out}
            return lists
    return {}


def _children_named(tree: FileTree, folder: Path, name: str) -> list[Path]:
    """Returns the entries called `name` in any letter case, since tools differ in that."""
    with contextlib.suppress(OSError):
        return sorted(folder / each for each in tree.system.names(str(folder)) if each.lower() == name)
    return []
