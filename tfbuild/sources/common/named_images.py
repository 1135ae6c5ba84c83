"""Decides which image each name in an annotation file stands for, and holds later builds to that."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from tfbuild.errors import BadExample
from tfbuild.hashing import digest_file
from tfbuild.model.examples import Example
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.sources.base import Part
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import ImageFinder, normalised
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, printable, shown, some

_LEADING_OUT = re.compile(r"^(?:\.\./|/)+")
_MOST_HASHED = 10
_MATCH = "image"  # the topic of a decision, whose value is "NAME -> PATH"


class NamedImages:
    """Starts the example of each image that a source's annotation files name.

    A name that is exact, or lacks only its extension, needs no decision. Any other match is stored in the index. Once
    a name has had an image, no other file stands in for it, unless that file has the same bytes.
    """

    def __init__(self, source: AnnotationFiles, part: Part, context: SourceContext) -> None:
        self._source, self._root, self._context = source, os.path.join(part.root, ""), context
        self._finders: Callable[[Path], ImageFinder] = cache(lambda folder: ImageFinder(context, folder))
        self._places = cache(lambda path: (source.image_folder(path, context), source.image_places(path, context)))
        self._watch = cache(self._note_listing)
        self._guesses: dict[Path, list[str]] = {}

    def turn_to(self, path: Path) -> None:
        """The names that follow are those in this file, or folder of files."""
        folder, places = self._places(path)
        self._finder = self._finders(folder)
        self._folder = os.path.join(folder, "")
        self._rivals = sorted(places, key=lambda place: place != folder) if len(places) > 1 else []

    def example(self, written: str, where: str, key: str | None = None) -> Example:
        """It has a `problem` if no one image fits. `key` is for a source whose keys are not the images' paths."""
        name = normalised(written)
        for place in self._rivals if "\0" not in name else ():  # an exact name in either place beats a loose one
            image = os.path.join(place, name)
            if self._context.has_file(str(place), name):
                return example_at(os.path.normpath(image), self._root, where)
            self._watch(os.path.dirname(image))  # it may yet turn up there
        if found := self._finder.exact(written):
            return self._at(found, where)
        unfound = self._at(_LEADING_OUT.sub("", name), where)
        try:
            return self._match(written, unfound, key)
        except BadExample as error:
            return Example(unfound.key, where=where, problem=str(error))

    def _at(self, path: str, where: str) -> Example:
        return example_at(path if path.startswith("/") else self._folder + path, self._root, where)

    def _match(self, written: str, unfound: Example, key: str | None) -> Example:
        """`unfound` is the example as it would be if the name were exact."""
        fits, indexed = [self._at(path, unfound.where) for path in self._finder.loose(written)], self._context.indexed
        name = printable(nfc(normalised(written)))
        subject, start = key or printable(nfc(unfound.key)), f"{name} -> "
        is_direct = len(fits) == 1 and nfc(unfound.key) in (nfc(fits[0].key), nfc(fits[0].key).rpartition(".")[0])
        stored = indexed.recorded(_MATCH).get(subject)
        earlier = stored.removeprefix(start) if stored and stored.startswith(start) else None
        if not (stored or is_direct):
            earlier = self._direct_match(nfc(unfound.key), key)
        if earlier:
            indexed.record(_MATCH, subject, start + earlier)  # also while the image is gone
            had = example_at(os.path.normpath(os.path.join(self._root, earlier)), self._root, unfound.where)
            if self._context.has_file(self._root, earlier):
                fits = [had]
            elif fits:
                fits = [self.moved(key or nfc(had.key), earlier, fits)]
        if len(fits) > 1:
            raise BadExample(f"its name fits several images ({some([e.key for e in fits])}). Write the path in full")
        if not fits:
            raise BadExample("no image has this name. Restore the image, correct the name, or set the source's images")
        if not is_direct or earlier:
            indexed.record(_MATCH, subject, start + os.path.relpath(os.path.join(self._root, fits[0].path), self._root))
        if nfc(fits[0].key) != nfc(unfound.key):
            self._guesses.setdefault(self._finder.root, []).append(f"{written} as {fits[0].key}")
        return fits[0]

    def moved(self, key: str, gone: str, candidates: list[Example]) -> Example:
        """The candidate with the bytes that the example `key` had before its image went. Raises BadExample."""
        hash = self._context.indexed.hash_of(key)
        for candidate in candidates[:_MOST_HASHED]:
            with contextlib.suppress(OSError):
                if digest_file(os.path.join(self._root, candidate.path)) == hash:
                    return candidate
        raise BadExample(
            f"its image, {gone}, is gone, and {candidates[0].key} is another image. "
            "Restore it or, if that one is meant, write its name in full"
        )

    def _direct_match(self, path: str, key: str | None) -> str | None:
        """The image that this name had in the index without a decision, if it had one."""
        members = self._context.indexed.members
        if key is not None:
            return path if key in members else None
        return path if path in members else self._keys_without_extension.get(path)

    @cached_property
    def _keys_without_extension(self) -> dict[str, str]:
        keys = self._context.indexed.members
        return {key.rpartition(".")[0]: key for key in keys if extension(key) in IMAGE_EXTENSIONS}

    def _note_listing(self, folder: str) -> None:
        """A name from the labelling machine may lead into a folder that is not ours to list."""
        if self._context.is_folder(Path(folder)) and os.access(folder, os.R_OK):
            self._context.listing(Path(folder))

    def report(self) -> None:
        """To be called once, after the last example."""
        for folder, guesses in self._guesses.items():
            self._context.warn(
                f"{counted(len(guesses), 'name')} fitted an image in {shown(folder)} only loosely: {some(guesses)}"
            )


def example_at(image: str, root: str, where: str) -> Example:
    """Both paths are absolute, and `root` ends in a slash. Even outside it, the key holds no path of the machine."""
    path = image.removeprefix(root)
    key = _LEADING_OUT.sub("", os.path.relpath(image, root)) if path.startswith(("/", "../")) else path
    return Example(key, path, where=where)
