"""Create ML's JSON: a list of images with their boxes, in one file or in a file for each image."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from tfbuild.errors import TfbuildError
from tfbuild.formats import drawings
from tfbuild.formats.annotation_files import AnnotationFiles
from tfbuild.formats.base import Part
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.drawings import Annotator, Drawing, Survey, folders_by_split, json_folders, report_marks
from tfbuild.formats.finder import stem_of
from tfbuild.formats.named_images import ByPosition, NamedImages, Parsed
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.parsing.json_files import JsonRun, json_file
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.text import escaped

_SIGNS = (
    re.compile(r"\A\s*\[\s*\{"),
    re.compile(r'"image(?:[fF]ilename)?"\s*:\s*"'),
    re.compile(r'"coordinates"\s*:\s*\{|"annotations"\s*:\s*\[\s*["\]]'),
)


class CreateMl(AnnotationFiles, frozen=True):
    layout: ClassVar[str] = "detection"
    image_folders: ClassVar[tuple[str, ...]] = ("images", "../images")

    def read(self, part: Part, context: SourceContext) -> Reading:
        images, annotator = NamedImages(self, part, context), Annotator.of(self, context)
        for top, prefix, names in json_folders(context.paths(self.path), context.files):
            images.start_file(top)
            folder = _Folder(top / prefix, prefix, where_below(top / prefix, context.folder), annotator, self.encoding)
            if len(names) > 1:
                yield [Block(run, folder, _parse_files, images.link) for run in runs(names, text_bytes)]
            else:
                of_file = context.files.read_json(folder.path / names[0]).runs()
                yield [Block(run, (folder, names[0]), _parse_run, images.link, run.first) for run in of_file]
        images.report()
        report_marks(self, context)


SOURCE = CreateMl


class _Folder(NamedTuple):
    path: Path
    prefix: str  # of the names of its images
    where: str
    annotator: Annotator
    encoding: str | None


def _parse_files(names: list[str], folder: _Folder, read: Read) -> Iterator[Parsed]:
    for name in names:
        for run in json_file(path := folder.path / name, read(str(path)), folder.encoding).runs():
            yield from _parse_run(run, (folder, name), read)


def _parse_run(run: JsonRun, settings: tuple[_Folder, str], _: Read) -> Iterator[Parsed]:
    folder, file = settings
    for place, raw in run.with_places():
        where = f"{folder.where}{escaped(file)}, {place}"
        try:
            name, entry = _parse_entry(raw)
        except BadExample as error:
            yield ByPosition(Rejected(Example(f"{folder.prefix}{file}, {place}", where=where), error.problem))
        else:
            yield folder.annotator.annotated(folder.prefix + name, Example("", where=where), entry.drawing)


# One entry of a file


class _Coordinates(Struct, gc=False):
    x: float  # of the centre
    y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    coordinates: _Coordinates
    label: str | int | None = None


_decode_annotations = msgspec.json.Decoder(list[_Object | str] | _Object | None, strict=False).decode


class _Entry(Struct, gc=False):
    """Apple's app and the tools that write for it spell the keys in several ways."""

    image: str | None = None
    imagefilename: str | None = None
    image_filename: str | None = field(default=None, name="imageFilename")
    annotations: Raw = Raw()
    annotation: Raw = Raw()

    @property
    def name(self) -> str | None:
        return self.image or self.imagefilename or self.image_filename

    def drawing(self) -> Drawing:
        """Raises BadExample."""
        if not (raw := self.annotations or self.annotation):
            raise BadExample("has no annotations. Give it a list of them, which may be empty")
        try:
            written = _decode_annotations(raw)
        except msgspec.ValidationError as error:
            raise BadExample(f"has an annotation that cannot be read ({error}). Correct it") from None
        drawing = Drawing()
        for each in [written] if isinstance(written, _Object) else written or ():
            if isinstance(each, str):
                drawing.tags.append(drawings.class_name(each, "tag"))
            else:
                x, y, width, height = msgspec.structs.astuple(each.coordinates)
                edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                drawing.shapes.append(drawings.rectangle(drawings.class_name(each.label, "box"), edges))
        return drawing


_decode_entry = msgspec.json.Decoder(_Entry).decode


def _parse_entry(raw: Raw) -> tuple[str, _Entry]:
    """Returns the name of the image too. Raises BadExample."""
    try:
        entry = _decode_entry(raw)
    except msgspec.ValidationError as error:
        raise BadExample(f"is not an entry of Create ML ({error}). Correct or remove it") from None
    if not entry.name:
        raise BadExample('has no "image". Add the name of its image')
    return entry.name, entry


# Detection


def detect(tree: FileTree) -> Proposal:
    survey, sources, claimed = Survey(), [], set[Path]()

    def add(path: Path, split: str | None, files: list[Path]) -> None:
        top = tree.folder_of(path)
        names = [os.path.relpath(each.parent / name, top) for each in files for name in _names(tree, each, survey)]
        source = propose_source(tree, top, names, split=split) if names else ProposedSource(path, split)
        source.path = path
        sources.append(source)
        claimed.update(files)

    def is_of_one_image(path: Path) -> bool:  # as labelImg saves them
        return _fits(tree, path) and stem_of(path.stem) in tree.root_tree.images_by_stem

    for path, split, files in folders_by_split(tree, is_of_one_image):
        add(path, split, files)
    for path in tree.files("json"):
        if path not in claimed and _fits(tree, path):
            add(path, tree.split_of(path), [path])
    proposal = survey.proposal("createml", sources)
    proposal.claims = claimed.__contains__
    return proposal


def _fits(tree: FileTree, path: Path) -> bool:
    head = tree.head(path)
    return all(sign.search(head) for sign in _SIGNS) and not re.search(r'"data"\s*:\s*\{', head)  # Label Studio's


def _names(tree: FileTree, path: Path, survey: Survey) -> Iterator[str]:
    """Yields the names of a file's images, and adds their boxes to the survey."""
    try:
        runs = tree.source_files.read_json(path).runs()
    except TfbuildError:
        survey.has_problems = True
        return
    for raw in (raw for run in runs for raw in run.items):
        with contextlib.suppress(BadExample):
            name, entry = _parse_entry(raw)
            survey.add(entry.drawing)
            yield name
