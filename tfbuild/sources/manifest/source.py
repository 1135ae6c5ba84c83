"""A JSON list, or JSON Lines, of entries such as `{"filename": ..., "id": ..., "class": {...}, "object": {...}}`."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

from tfbuild.errors import TfbuildError
from tfbuild.model.examples import Input, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.parsing.json_files import JsonFile, plain
from tfbuild.sources.base import Part
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.manifest.entries import Entries
from tfbuild.text import nfc, printable, shown


class Manifest(AnnotationFiles, frozen=True):
    layout: ClassVar[str] = "annotated"

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        """Each entry is decoded twice, which takes far less memory than keeping them all."""
        files = [JsonFile(path, context.files.read_bytes(path)) for path in self.annotation_files(context)]
        entries = Entries(context, self.labelled, (entry for file in files for _, entry in _entries(file)))
        images = NamedImages(self, part, context)
        find = partial(self.find, images)
        for file in files:
            images.start_file(file.path)
            where = context.where(file.path)
            for place, entry in _entries(file):
                yield entries.example(entry, f"{where}, {place}", find)
        images.report()

    def find(self, images: NamedImages, name: str, key: str) -> str:
        """Returns the path of the image that an entry names. Raises BadExample."""
        if isinstance(found := images.example(name, "", key=printable(nfc(key))), Rejected):
            raise BadExample(f'"{name}": {found.problem.text}', found.problem.reason)
        return found.path


def _entries(file: JsonFile) -> Iterator[tuple[str, Any]]:
    for place, raw in file.items():
        try:
            entry = plain(raw)
        except ValueError:
            raise TfbuildError(f"{shown(file.path)}, {place}: a number has too many digits. Correct it.") from None
        is_most_of_the_file = 2 * len(raw) > len(file.data)
        is_no_entry = isinstance(entry, dict) and "id" not in entry and "filename" not in entry
        if is_no_entry and is_most_of_the_file and bytes(raw) == file.data.strip():
            remedy = 'Set format = "coco"' if "annotations" in entry else 'Write [{"filename": ..., "id": ...}, ...]'
            raise TfbuildError(f"{shown(file.path)} holds one object, where a list of entries belongs. {remedy}.")
        yield place, entry


SOURCE = Manifest
