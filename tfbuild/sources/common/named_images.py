"""Finds the image that each name in an annotation file means."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from tfbuild.fs.paths import as_written, in_bucket
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import Part
from tfbuild.sources.blocks import key_of
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import ImageFinder, example_at, normalised, without_leading_out
from tfbuild.sources.common.stored_matches import InexactName, StoredMatches
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, shown


class NamedImages:
    """Starts an example for each name. Call `start_file` for each file, `example` for each name, and `report` last.

    An exact name in the image folder is simply taken. For any other, the candidates are an exact match in the format's
    other usual place or else the loose matches of `ImageFinder`, and `StoredMatches` chooses among them.
    """

    def __init__(self, source: AnnotationFiles, part: Part, context: SourceContext) -> None:
        self._root, self._context = os.path.join(part.root, ""), context
        self.matches = StoredMatches(self._root, source.images or "", context)
        self._finders: Callable[[Path], ImageFinder] = cache(partial(ImageFinder, context.files))
        self._places = cache(lambda path: (source.image_folder(path, context), source.image_places(path, context)))
        self._watch = cache(lambda folder: context.files.watch_folder(Path(folder)))
        self._questions = cache(self._question_for)
        self._folders: dict[Path, None] = {}  # the image folders so far

    def start_file(self, path: Path) -> None:
        """Says which annotation file, or folder of them, the next names come from."""
        folder, places = self._places(path)
        self._finder = self._finders(folder)
        self._folder = os.path.join(folder, "")
        self._url = f"{as_written(folder, folder)}/" if in_bucket(folder) else ""
        self._other_places = [place for place in places if place != folder]
        self._folders[folder], self._only_extensions_vary = None, self._questions(folder)

    @property
    def block_key(self) -> str:
        """What decides, besides the names, which images the blocks of this file have."""
        return key_of(self._folder, self._other_places)

    def _question_for(self, folder: Path) -> Callable[[], bool]:
        """If this is answered with yes, a name that lacks only its extension can mean no other image."""

        def work_out() -> bool:
            return not self.matches.has_any() and self._finders(folder).has_distinct_stems()

        return self._context.blocks.question(f"distinct stems in {folder}", work_out)

    def example(self, written: str, where: str, *, key: str | None = None, other_name: str = "") -> Example | Rejected:
        """Starts the example of the image with this name, or rejects it if no one image fits.

        `key` is for a source whose keys are not the images' paths. `other_name` is tried if the first is unclear.
        """
        written = written.removeprefix(self._url)  # an object's whole URL is an exact name
        if found := self._finder.exact(written):
            return self._at(found, where)
        may_lack_extension = not self._other_places and extension(written) not in IMAGE_EXTENSIONS
        if may_lack_extension and self._only_extensions_vary() and (found := self._finder.with_extension(written)):
            return self._matched_loosely(written, self._at(found, where))
        self._context.blocks.read_every_time()  # the choice depends on the other images, and on the index
        name = InexactName(written, self._candidates(written, where), self._if_exact(written, where), key)
        if len(name.candidates) != 1 and other_name:
            name = name._replace(written=other_name, candidates=self._candidates(other_name, where))
        try:
            example = self.matches.choose(name)
        except BadExample as error:
            return Rejected(Example(name.if_exact.key, where=where), error.problem)
        is_exact = nfc(example.key) == nfc(self._if_exact(name.written, where).key)
        return example if is_exact else self._matched_loosely(name.written, example)

    def _matched_loosely(self, written: str, example: Example) -> Example:
        self._context.blocks.remark(f"loose in {self._folder}", f"{written} as {example.key}")
        return example

    def report(self) -> None:
        """Warns of the names that matched only loosely."""
        for folder in self._folders:
            if cases := self._context.blocks.take_remarks(f"loose in {os.path.join(folder, '')}"):
                self._context.warn(
                    f"{counted(cases.count, 'name')} fitted an image in {shown(folder)} only loosely: {cases.some()}"
                )

    def _candidates(self, written: str, where: str) -> list[Example]:
        if found := self._finder.exact(written):
            return [self._at(found, where)]
        name = normalised(written)
        for place in self._other_places if "\0" not in name else ():
            self._watch(os.path.dirname(self._folder + name))  # the image may yet turn up in the image folder
            image = os.path.join(place, name)
            if self._context.files.has_file(str(place), name):
                return [example_at(os.path.normpath(image), self._root, where)]
            self._watch(os.path.dirname(image))
        return [self._at(path, where) for path in self._finder.loose(written)]

    def _if_exact(self, written: str, where: str) -> Example:
        return self._at(without_leading_out(normalised(written)), where)

    def _at(self, path: str, where: str) -> Example:
        return example_at(path if path.startswith("/") else self._folder + path, self._root, where)
