"""Pascal VOC: an XML file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import chain, filterfalse, groupby
from pathlib import Path
from typing import ClassVar, NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.sources.base import Part, annotated
from tfbuild.sources.blocks import Block, key_of
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import example_at, stem_of, stems_of
from tfbuild.sources.common.image_sets import list_paths, unused_lists, warn_of_unused
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, shown, some

_RENAMED = "renamed image"  # the topic of a remark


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

    def read(self, part: Part, context: SourceContext) -> Iterator[Input | Block]:
        self.require_boxes(context)
        paths = self.annotation_paths(context)
        folders = [folder for top, names in _matches(paths, context) for folder in _xml_folders(top, names, context)]
        annotations = _Annotations(self, part, context, folders=folders)
        if self.list is not None:
            yield from annotations.blocks(annotations.listed(list_paths(context, self.list)))
        elif any(folder.names for folder in folders):
            yield from annotations.blocks(annotations.files())
        else:
            raise TfbuildError(
                f"{shown(context.files.glob_base(self.path))} has no XML files. Correct the source's path."
            )
        annotations.report(whole=self.list is None and len(context.config.source) == 1)
        near = dict.fromkeys(path.parent if extension(path.name) == "xml" else path for path in paths)
        warn_of_unused(context, self, unused_lists(context, (*near, *(folder.parent for folder in near))))


class _XmlFolder(NamedTuple):
    top: Path  # a folder that the source's path matches, or that of files which it matches
    prefix: str  # leads from there to this folder, such as "a/b/"
    names: list[str]


def _matches(paths: list[Path], context: SourceContext) -> Iterator[tuple[Path, list[str] | None]]:
    """Yields each folder that the source's path matches, and each run of matching XML files with their folder."""
    for parent, siblings in groupby(paths, lambda path: None if context.files.is_folder(path) else path.parent):
        if parent is None:
            yield from ((path, None) for path in siblings)
        else:
            yield parent, [path.name for path in siblings]


def _xml_folders(top: Path, names: list[str] | None, context: SourceContext) -> Iterator[_XmlFolder]:
    for prefix, files in context.files.walk(top) if names is None else [("", names)]:
        yield _XmlFolder(top, prefix, [name for name in files if name[-4:].lower() == ".xml" and name[:-4]])


# An XML file, as its folder and its name. After those come the images that have its stem, as their folder and names.
_File = tuple[_XmlFolder, str, str, list[str]]


class _Unannotated(NamedTuple):
    """A line of a split list that no XML file fits."""

    name: str
    where: str


class _Annotations:
    """Turns XML files into examples."""

    def __init__(self, source: Voc, part: Part, context: SourceContext, *, folders: list[_XmlFolder]) -> None:
        self._source, self._context, self._folders = source, context, folders
        self._root = os.path.join(part.root, "")
        self._images = NamedImages(source, part, context)
        self._by_stem = cache(self._list_images)
        self._used: dict[str, set[str]] = defaultdict(set)  # by folder, the images that have an XML file's stem
        self._used_otherwise: set[str] = set()  # the paths of those that were chosen by more than their stem

    def files(self) -> Iterator[_File]:
        for folder in self._folders:
            places = self._places(folder) if folder.names else []
            stems = stems_of([name[:-4] for name in folder.names])
            for name, stem in zip(folder.names, stems, strict=True):
                for place in places:
                    if fits := self._by_stem(place).get(stem):
                        yield folder, name, place, fits
                        break
                else:
                    yield folder, name, "", []

    def listed(self, lists: list[Path]) -> Iterator[_File | _Unannotated]:
        """Yields the files that ImageSets lists name, in their order."""
        known = defaultdict(list)
        files = list(self.files())
        for file, stem in zip(files, stems_of([name[:-4] for _, name, _, _ in files]), strict=True):
            known[stem].append(file)
            if prefix := file[0].prefix:
                known[_stem(prefix + file[1])].append(file)
        for path in lists:
            for number, line in enumerate(self._context.files.read_text(path).splitlines(), 1):
                if not (line := line.strip().replace("\\", "/")) or line.startswith("# "):
                    continue
                if fits := known.get(_stem(line)):
                    yield from fits
                    continue
                unflagged = re.sub(r"\s+-?[01]$", "", line)  # a class's list says whether the image shows it
                spellings = (_stem(each) for text in (line, unflagged) for each in (text, text.rpartition("/")[2]))
                where = f"{self._context.where(path)}, line {number}"
                yield from next((known[each] for each in spellings if each in known), [_Unannotated(unflagged, where)])

    def blocks(self, entries: Iterable[_File | _Unannotated]) -> Iterator[Block]:
        for run in runs(entries, lambda entry: text_bytes(entry[1])):
            texts = []
            for entry in run:
                if isinstance(entry, _Unannotated):
                    texts.append("?")
                    continue
                folder, name, place, fits = entry
                texts += str(folder.top), folder.prefix, name, place, "/".join(fits)
                if fits:
                    self._used[place].update(fits if len(fits) == 1 else ())
            yield Block(key_of("\0".join(texts)), partial(self._examples, run))

    def _examples(self, entries: list[_File | _Unannotated]) -> Iterator[Input]:
        return (self._unannotated(each) if isinstance(each, _Unannotated) else self._example(each) for each in entries)

    def _unannotated(self, line: _Unannotated) -> Example | Rejected:
        self._context.blocks.read_every_time()
        self._images.start_file(self._context.files.glob_base(self._source.path))
        found = self._images.example(line.name, line.where)
        if not self._source.labelled:
            return found
        problem = Problem("has no XML file. Restore it, or take the line out of the list", Reason.MISSING_FILE)
        return Rejected(found.example if isinstance(found, Rejected) else found, problem)

    def _example(self, file: _File) -> Example | Rejected:
        from tfbuild.sources.voc.objects import VocFile  # the XML parser is slow to import

        folder, name, _, fits = file
        path, written, boxes, problem = folder.top / (folder.prefix + name), "", None, None
        try:
            content = VocFile(self._context.files.read_bytes(path))
            written = content.filename
            boxes = content.boxes() if self._source.labelled else None
        except BadExample as error:
            problem = error.problem
        found = self._image(file, written, self._context.where(path))
        example = found.example if isinstance(found, Rejected) else found
        example.boxes = boxes
        if len(fits) != 1:
            self._context.blocks.read_every_time()
            self._used_otherwise.add(example.path)
        return Rejected(example, problem) if problem else found

    def _list_images(self, place: str) -> dict[str, list[str]]:
        files, folder, images = self._context.files, Path(place), defaultdict(list)
        names = files.images_among(folder, files.listing(folder).files) if files.is_folder(folder) else []
        for stem, name in zip(stems_of(names), names, strict=True):
            images[stem].append(name)
        return images

    def _places(self, folder: _XmlFolder) -> list[str]:
        """Returns the folders that may hold the images of one folder of XML files, the likeliest first."""
        places = self._source.image_places(folder.top, self._context)
        nearest = self._source.image_places(folder.top / folder.prefix, self._context)
        found = (*(place / folder.prefix for place in places), *nearest, places[-1])
        return list(dict.fromkeys(os.path.join(place, "") for place in found))

    @cached_property
    def _stems(self) -> set[str]:
        return {_stem(name) for folder in self._folders for name in folder.names}

    def _image(self, file: _File, written: str, where: str) -> Example | Rejected:
        """Finds an XML file's image. Its own stem comes first: files get renamed, and `<filename>` stays behind."""
        folder, name, place, fits = file
        stem, base = name[:-4], re.split(r"[/\\]", written)[-1]
        if fits:
            fits = [each for each in fits if nfc(each).startswith(nfc(stem))] or fits
            fits = [each for each in fits if nfc(each).casefold() == nfc(base).casefold()] or fits
            example = example_at(place + fits[0], self._root, where)
            found = annotated(example, partial(self._check_choice, place, fits, base))
        else:
            self._images.start_file(folder.top)
            # An image that has an XML file of its own name is not this file's.
            is_free = stem_of(base) == _stem(name) or stem_of(base) not in self._stems
            found = self._images.example(folder.prefix + stem, where, other_name=written if is_free else "")
        if base and isinstance(found, Example):
            chosen = os.path.basename(found.path)
            if stem_of(chosen) == _stem(name) and nfc(base) not in (nfc(stem), nfc(chosen)):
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

    def report(self, whole: bool) -> None:
        """Gives the warnings. `whole` says that no list and no other source can account for unused images."""
        self._images.report()
        if renamed := self._context.blocks.take_remarks(_RENAMED):
            self._context.warn(
                f"<filename> differs from the image in {counted(renamed.count, 'XML file')}; "
                f"the image with the XML's own name is used: {renamed.some()}"
            )
        left = []
        for place in sorted(self._used, key=Path) if whole else ():
            names = filterfalse(self._used[place].__contains__, chain.from_iterable(self._by_stem(place).values()))
            left += [
                path for name in names if (path := (place + name).removeprefix(self._root)) not in self._used_otherwise
            ]
        if left:
            self._context.warn(
                f"left out {counted(len(left), 'image')} with no XML file ({some(left)}). "
                "An image with no objects needs an XML file with none"
            )


def _stem(name: str) -> str:
    return stem_of(name[:-4] if extension(name) == "xml" else name)


SOURCE = Voc
