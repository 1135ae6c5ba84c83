"""Decides which image each name in an annotation file stands for, and holds later builds to that."""

import contextlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.sources.base import Part
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import ImageFinder, normalised, stem_of
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, printable, shown, some

_LEADING_OUT = re.compile(r"^(?:\.\./|/)+")
_MOST_HASHED = 10
_FOLDER = "images"  # the topic of a decision, whose value is that setting of the source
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
        self._watch = cache(lambda folder: context.files.watch_folder(Path(folder)))
        # A match says nothing about another folder of images.
        folder = source.images or ""
        self._same_folder = context.indexed.recorded(_FOLDER).get("", folder) == folder
        context.indexed.record(_FOLDER, "", folder)
        self._guesses: dict[Path, list[str]] = {}

    def turn_to(self, path: Path) -> None:
        """The names that follow are those in this file, or folder of files."""
        folder, places = self._places(path)
        self._finder = self._finders(folder)
        self._folder = os.path.join(folder, "")
        self._other_places = [place for place in places if place != folder]

    def example(self, written: str, where: str, key: str | None = None, other_name: str = "") -> Example | Rejected:
        """Starts the example of the image with this name, or rejects it if no one image fits.

        `key` is for a source whose keys are not the images' paths. `other_name` is tried if nothing fits the first.
        """
        if found := self._finder.exact(written):
            return self._at(found, where)
        unfound = self._at(_LEADING_OUT.sub("", normalised(written)), where)
        fits, named = self._candidates(written, where), written
        if len(fits) != 1 and other_name:
            fits, named = self._candidates(other_name, where), other_name
        try:
            example = self._match(named, fits, unfound, key)
        except BadExample as error:
            return Rejected(Example(unfound.key, where=where), error.problem)
        if nfc(example.key) != nfc(self._at(_LEADING_OUT.sub("", normalised(named)), where).key):
            self._guesses.setdefault(self._finder.root, []).append(f"{named} as {example.key}")
        return example

    def _candidates(self, written: str, where: str) -> list[Example]:
        """An exact name in either of the format's usual places beats a loose one."""
        if found := self._finder.exact(written):
            return [self._at(found, where)]
        name = normalised(written)
        for place in self._other_places if "\0" not in name else ():
            self._watch(os.path.dirname(self._folder + name))  # it may yet turn up in the image folder
            image = os.path.join(place, name)
            if self._context.files.has_file(str(place), name):
                return [example_at(os.path.normpath(image), self._root, where)]
            self._watch(os.path.dirname(image))
        return [self._at(path, where) for path in self._finder.loose(written)]

    def _at(self, path: str, where: str) -> Example:
        return example_at(path if path.startswith("/") else self._folder + path, self._root, where)

    def _match(self, written: str, fits: list[Example], unfound: Example, key: str | None) -> Example:
        """Chooses among the images that fit. `unfound` is the example as it would be if the name were exact."""
        indexed = self._context.indexed
        subject, start = key or printable(nfc(unfound.key)), f"{printable(nfc(normalised(written)))} -> "
        is_direct = len(fits) == 1 and nfc(fits[0].path).rpartition(".")[0] == nfc(unfound.path)
        stored = indexed.recorded(_MATCH).get(subject)
        earlier = stored.removeprefix(start) if stored and stored.startswith(start) else None
        if not (stored or is_direct):
            earlier = self._match_without_decision(nfc(unfound.key), fits, key)
        earlier = earlier if self._same_folder else None
        if earlier:
            indexed.record(_MATCH, subject, start + earlier)  # also while the image is gone
            had = example_at(os.path.normpath(os.path.join(self._root, earlier)), self._root, unfound.where)
            if self._context.files.has_file(self._root, earlier):
                fits = [had]
            elif fits:
                fits = [self.moved(key or nfc(had.key), earlier, fits)]
        if len(fits) > 1:
            raise BadExample(
                f"its name fits several images ({some([e.key for e in fits])}). Write the path in full",
                Reason.AMBIGUOUS_NAME,
            )
        if not fits:
            raise BadExample(
                "no image has this name. Restore the image, correct the name, or set the source's images",
                Reason.MISSING_FILE,
            )
        if not is_direct or earlier:
            indexed.record(_MATCH, subject, start + os.path.relpath(os.path.join(self._root, fits[0].path), self._root))
        return fits[0]

    def moved(self, key: str, gone: str, candidates: list[Example]) -> Example:
        """The candidate with the bytes that the example `key` had before its image went. Raises BadExample."""
        hash = self._context.indexed.hash_of(key)
        for candidate in candidates[:_MOST_HASHED]:
            if has_hash(self._context.files, os.path.join(self._root, candidate.path), hash):
                return candidate
        raise replaced_image(gone, candidates[0].key)

    def _match_without_decision(self, path: str, fits: list[Example], key: str | None) -> str | None:
        """The image that a name had in the index, where no decision says so: it was exact, or lacked its extension."""
        indexed = self._context.indexed
        if key is not None:
            return path if key in indexed.keys else None
        namesakes = self._indexed_by_stem.get(stem_of(posixpath.basename(path)), {})
        if found := namesakes.get(path):
            return found
        if indexed.predates_decisions and not any(nfc(each.key) in indexed.keys for each in fits):
            folder = f"/{posixpath.dirname(path)}".rstrip("/").casefold()  # such an index kept no loose match either
            loose = ((f"/{posixpath.dirname(each)}".rstrip("/").casefold(), each) for each in namesakes.values())
            return next((each for its, each in loose if its.endswith(folder) or folder.endswith(its)), None)
        return None

    @cached_property
    def _indexed_by_stem(self) -> dict[str, dict[str, str]]:
        """The keys of the index by their stems, then by themselves with and without their extension."""
        by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for key in sorted(self._context.indexed.keys):
            namesakes = by_stem[stem_of(posixpath.basename(key))]
            namesakes[key] = key
            if extension(key) in IMAGE_EXTENSIONS:
                namesakes.setdefault(key.rpartition(".")[0], key)
        return by_stem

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


def has_hash(files: SourceFiles, path: str | Path, hash: str | None) -> bool:
    with contextlib.suppress(OSError):
        return files.system.digest(path) == hash
    return False


def replaced_image(gone: str, candidate: str) -> BadExample:
    return BadExample(
        f"its image, {gone}, is gone, and {candidate} is another image. "
        "Restore it or, if that one is meant, write its name in full",
        Reason.REPLACED_IMAGE,
    )
