"""CVAT's XML for images, of a job, a task or a project."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.problems import Problem
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.sources.base import Part
from tfbuild.sources.blocks import Block, key_of, key_of_texts
from tfbuild.sources.common.annotation_files import OutlinedObjects
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.drawings.annotator import Annotator
from tfbuild.text import counted

_OTHER_SUBSET = "other subset"  # the topic of a remark


class Cvat(OutlinedObjects, frozen=True):
    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        return "images", "../images"

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        from tfbuild.sources.cvat.document import Document, drawing_of, split_of  # the XML parser is slow to import

        images, annotator = NamedImages(self, part, context), Annotator(self, context)

        def examples(document: Document, run: list[str], file: str, subfolders: list[str]) -> Iterator[Input]:
            for image in map(document.parse, run):
                where = f"{file}, image {image.get('id', '')}".removesuffix(", image ")
                if not (name := image.get("name")):
                    yield Rejected(Example(f"image {image.get('id')}", where=file), Problem("has no name. Add it"))
                    continue
                subset = image.get("subset", document.subset)
                is_below = "subset" in image.attrib and subset in subfolders and not name.startswith(f"{subset}/")
                found = images.example(f"{subset}/{name}" if is_below else name, where)
                if isinstance(found, Example) and subset not in ("", "default"):
                    found.split = split_of(subset)
                    if found.split is None and self.split is None:
                        context.blocks.remark(_OTHER_SUBSET, f"{found.key} in {subset}")
                yield annotator.annotated(found, partial(drawing_of, image))

        for path in self.annotation_files(context):
            document = Document(path, context.files.read_bytes(path))
            for name in document.classes(of_boxes=context.layout.has_boxes):
                context.declare(name)
            images.start_file(path)
            subfolders = context.files.listing(self.image_folder(path, context)).folders
            of_file = key_of(path, images.block_key, document.subset, subfolders)
            for run in runs(document.images, text_bytes):
                read = partial(examples, document, run, context.where(path), subfolders)
                yield Block(key_of_texts([of_file, *run]), read)
        images.report()
        annotator.report()
        if cases := context.blocks.take_remarks(_OTHER_SUBSET):
            context.warn(
                f"gave no split to {counted(cases.count, 'image')} whose subset is not train, validation or test "
                f"({cases.some()}). To keep a subset out of train, give it a source with include and split"
            )


SOURCE = Cvat
