"""LabelMe: a JSON file for each image."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.problems import BadExample
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.sources.base import Part, annotated
from tfbuild.sources.blocks import Block, key_of, key_of_texts
from tfbuild.sources.common.annotation_files import OutlinedObjects
from tfbuild.sources.common.finder import example_at, normalised, stem_of, stems_of
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.drawings.annotator import Annotator
from tfbuild.sources.drawings.json_folders import JsonFolder, json_folders
from tfbuild.sources.labelme.document import Document, parse_document
from tfbuild.text import counted, some

# The topics of remarks, with their warnings.
_RENAMED = "imagePath differs from the image in {}; the image with the file's own name is used: {}"
_EMBEDDED = "found no image file for {}, and took the image from imageData: {}"
_FOREIGN = "left out {} with no shapes, which LabelMe did not write: {}"


class LabelMe(OutlinedObjects, frozen=True):
    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        return "images", "../images"

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        reader = _Reader(self, part, context)
        for folder in json_folders(self.annotation_paths(context), context.files):
            yield from reader.blocks(folder)
        reader.report()


class _Reader:
    """Turns JSON files into examples."""

    def __init__(self, source: LabelMe, part: Part, context: SourceContext) -> None:
        self._source, self._context, self._root = source, context, os.path.join(part.root, "")
        self._images, self._annotator = NamedImages(source, part, context), Annotator(source, context)
        self._image_folder = cache(lambda top: source.image_folder(top, context))
        self._unpaired: list[str] = []
        self._paired: set[str] = set()

    def blocks(self, folder: JsonFolder) -> Iterator[Block]:
        files, self._folder = self._context.files, folder
        self._images.start_file(folder.top)
        self._place = os.path.join(self._image_folder(folder.top), "")
        self._where = f"{self._context.where(folder.top / folder.prefix)}/".removeprefix("./")
        beside = Path(self._place + folder.prefix)
        images = files.images_among(beside, files.listing(beside).files) if files.is_folder(beside) else []
        by_stem = defaultdict(list)
        for stem, image in zip(stems_of(images), images, strict=True):
            by_stem[stem].append(image)
        stems = stems_of([name[: -len(".json")] for name in folder.names])
        pairs = [(name, by_stem.get(stem, [])) for name, stem in zip(folder.names, stems, strict=True)]
        unpaired = by_stem.keys() - set(stems) if len(self._context.config.source) == 1 else ()
        self._unpaired += sorted(folder.prefix + image for stem in unpaired for image in by_stem[stem])
        of_folder = key_of(folder.top, folder.prefix, self._images.block_key)
        for run in runs(pairs, lambda pair: text_bytes(pair[0])):
            key = key_of_texts(chain([of_folder], *([name, *images] for name, images in run)))
            yield Block(key, partial(self._examples, run))

    def _examples(self, pairs: list[tuple[str, list[str]]]) -> Iterator[Input]:
        """Takes the names of JSON files, each with the images that have its stem."""
        top, prefix, _ = self._folder
        for name, namesakes in pairs:
            where = self._where + name.encode(errors="backslashreplace").decode()
            data = self._context.files.read_bytes(top / prefix / name)
            try:
                document = parse_document(name, data)
                if namesakes and not document.is_labelme:
                    raise BadExample("its JSON has no shapes, so it is not LabelMe's. Save it from LabelMe")
            except BadExample as error:
                own = self._place + prefix + (namesakes[0] if namesakes else name)
                yield Rejected(Example(example_at(own, self._root, where).key, where=where), error.problem)
                continue
            if document.is_labelme:
                yield self._annotator.annotated(self._image(document, name, namesakes, where), document.drawing)
            else:
                self._context.blocks.remark(_FOREIGN, prefix + name)

    def _image(self, document: Document, name: str, namesakes: list[str], where: str) -> Example | Rejected:
        """The file's own stem comes first: files get renamed, and `imagePath` stays behind."""
        blocks, files, prefix, stem = self._context.blocks, self._context.files, self._folder.prefix, name[:-5]
        written = self._below_image_folder(document.image_path or stem)
        if namesakes and stem_of(base := posixpath.basename(written)) != stem_of(stem):
            blocks.remark(_RENAMED, f"{name} ({base})")
            written = prefix + (namesakes[0] if len(namesakes) == 1 else stem)
        is_beside = stem_of(written) == stem_of(prefix + stem)  # only then does the block's key cover the image
        if document.has_image and not files.has_file(self._place, written):
            if not is_beside:
                files.watch_folder(Path(self._place + written).parent)
            blocks.remark(_EMBEDDED, prefix + name)
            ending = "" if extension(stem) in IMAGE_EXTENSIONS else posixpath.splitext(written)[1]
            key = example_at(self._place + prefix + stem + ending, self._root, where).key
            return annotated(Example(key, where=where), lambda each: setattr(each, "encoded", document.image()))
        if stem_of(posixpath.basename(written)) != stem_of(stem):
            blocks.read_every_time()
            self._paired.add(written)
        return self._images.example(written, where)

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
        self._annotator.report()
        for text in (_RENAMED, _EMBEDDED, _FOREIGN):
            if cases := self._context.blocks.take_remarks(text):
                self._context.warn(text.format(counted(cases.count, "JSON file"), cases.some()))
        if left := [path for path in self._unpaired if path not in self._paired]:
            self._context.warn(
                f"left out {counted(len(left), 'image')} with no JSON file ({some(left)}). "
                "An image with no objects needs a JSON file with none"
            )


SOURCE = LabelMe
