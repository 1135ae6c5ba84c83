"""Finds the image that each name in an annotation file means."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tfbuild.formats.annotation_files import AnnotationFiles
from tfbuild.formats.base import Part, example_of
from tfbuild.formats.blocks import Remark, key_of
from tfbuild.formats.context import SourceContext
from tfbuild.formats.finder import ImageFinder, example_at, normalised, stem_of, without_leading_out
from tfbuild.fs.file_system import as_written, in_bucket
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.text import nfc, printable, shown, some

_MAX_HASHED = 10
_FOLDER = "images"  # the topic of a decision, whose value is that setting of the source
_MATCH = "image"  # the topic of a decision, whose value is "NAME -> PATH"


class Named(Struct, gc=False):
    """What a parse gives for an image that it knows only by name. The example still lacks its key and its path."""

    name: str
    example: Example | Rejected
    remarks: Sequence[str] = ()  # the topics of those whose subject is the example's key


class ByPosition(NamedTuple):
    """An entry that names no image, and so has its position for a key. That key cannot move with its block."""

    rejected: Rejected


Parsed = Named | ByPosition | Example | Rejected | Remark  # what `NamedImages.link` takes


class NamedImages:
    """Starts an example for each name. Call `start_file` for each file, `example` for each name, and `report` last.

    An exact name in the image folder is simply taken. For any other, the candidates are an exact match in the format's
    other usual place or else the loose matches of `ImageFinder`, and `_StoredMatches` chooses among them.
    """

    def __init__(self, source: AnnotationFiles, part: Part, context: SourceContext) -> None:
        self._root, self._context = os.path.join(part.root, ""), context
        self._setting = source.images or ""
        self._finders: Callable[[Path], ImageFinder] = cache(partial(ImageFinder, context.files))
        self._places = cache(lambda path: (source.image_folder(path, context), source.image_places(path, context)))
        self._watch = cache(lambda folder: context.files.watch_folder(Path(folder)))
        self._questions = cache(self._question_for)
        self._folders: dict[Path, None] = {}  # the image folders so far

    @cached_property
    def matches(self) -> "_StoredMatches":
        same_folder = self._context.indexed.recorded(_FOLDER).get("", self._setting) == self._setting
        return _StoredMatches(self._root, self._context, same_folder=same_folder)

    def start_file(self, path: Path) -> None:
        """Says which annotation file, or folder of them, the next names come from."""
        folder, places = self._places(path)
        self._finder = self._finders(folder)
        self._folder = os.path.join(folder, "")
        self._url = f"{as_written(folder, folder)}/" if in_bucket(folder) else ""
        self._other_places = [place for place in places if place != folder]
        self._folders[folder], self._only_extensions_vary = None, self._questions(folder)
        self._context.blocks.image_folders = key_of(self._folder, self._other_places)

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
        name = _InexactName(written, self._candidates(written, where), self._if_exact(written, where), key)
        if len(name.candidates) != 1 and other_name:
            name = name._replace(written=other_name, candidates=self._candidates(other_name, where))
        try:
            example = self.matches.choose(name)
        except BadExample as error:
            return Rejected(Example(name.if_exact.key, where=where), error.problem)
        is_exact = nfc(example.key) == nfc(self._if_exact(name.written, where).key)
        return example if is_exact else self._matched_loosely(name.written, example)

    def link(
        self, parsed: Iterable[Parsed], find: Callable[[str, str], Example | Rejected] | None = None
    ) -> Iterator[Example | Rejected]:
        """The `link` of a block whose parse names its images. `find` may stand in for `example`."""
        find, blocks = find or self.example, self._context.blocks
        for each in parsed:
            if isinstance(each, Named):
                yield self.with_files(self.joined(each, find(each.name, example_of(each.example).where)))
            elif isinstance(each, Remark):
                blocks.remark(*each)
            elif isinstance(each, ByPosition):
                blocks.read_every_time()
                yield each.rejected
            else:
                yield self.with_files(each)

    def with_files(self, found: Example | Rejected) -> Example | Rejected:
        """The paths that `[features]` reads start in the image folder too."""
        for field in self._context.layout.file_fields:
            fields = example_of(found).fields or {}
            if isinstance(written := fields.get(field), str) and written:
                written = written.removeprefix(self._url)
                fields[field] = written if "://" in written else self._at(normalised(written), "").path
        return found

    def joined(self, named: Named, found: Example | Rejected) -> Example | Rejected:
        """Gives an example the image that was found for it. A missing image counts before any other problem."""
        example, image = example_of(named.example), example_of(found)
        has_own_key = example.key and not self._context.layout.has_image
        example.key, example.path, example.encoded = (
            example.key if has_own_key else image.key,
            image.path,
            image.encoded,
        )
        for topic in named.remarks:
            self._context.blocks.remark(topic, example.key)
        return Rejected(example, found.problem) if isinstance(found, Rejected) else named.example

    def _matched_loosely(self, written: str, example: Example) -> Example:
        self._context.blocks.remark(f"loose in {self._folder}", f"{written} as {example.key}")
        return example

    def report(self) -> None:
        """Warns of the names that matched only loosely, and stores the folder that the matches are for."""
        self._context.indexed.record(_FOLDER, "", self._setting)
        for folder in self._folders:
            topic = f"loose in {os.path.join(folder, '')}"
            self._context.warn_of_remarks(topic, "", "name", f" fitted a file in {shown(folder)} only loosely")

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


# Which image a name matched is remembered, so that no other image can later take its place.


class _InexactName(NamedTuple):
    """A name that is not exactly the path of an image in the image folder."""

    written: str
    candidates: list[Example]  # the images that it may mean
    if_exact: Example  # the example that it would give if it were exact
    key: str | None  # the example's key, if that is not the path of its image


class _StoredMatches:
    """Chooses among a name's candidates by these rules.

    1. If the name matched an image in an earlier build, and that image exists, it is chosen again.
    2. If that image is gone, only a candidate with the same bytes can replace it.
    3. Otherwise there must be exactly one candidate.

    The choice is stored in the index as a decision, unless the name merely lacks its extension.
    """

    def __init__(self, root: str, context: SourceContext, *, same_folder: bool) -> None:
        """`root` is the part's, and ends in a slash. Earlier matches say nothing unless it is the `same_folder`."""
        self._root, self._files, self._indexed, self._same_folder = root, context.files, context.indexed, same_folder
        self._noun = context.layout.file_noun

    def has_any(self) -> bool:
        return bool(self._indexed.recorded(_MATCH))

    def choose(self, name: _InexactName) -> Example:
        """Returns the example of the image that the name means. Raises BadExample."""
        fits = name.candidates
        subject = name.key or printable(nfc(name.if_exact.key))
        prefix = f"{printable(nfc(normalised(name.written)))} -> "
        lacks_only_extension = len(fits) == 1 and nfc(fits[0].path).rpartition(".")[0] == nfc(name.if_exact.path)
        if stored := self._indexed.recorded(_MATCH).get(subject):
            earlier = stored.removeprefix(prefix) if stored.startswith(prefix) else None
        else:
            earlier = None if lacks_only_extension else self._implied_by_keys(name)

        if earlier and (self._same_folder or len(fits) != 1):  # the next build, which knows the folder, must agree
            self._indexed.record(_MATCH, subject, prefix + earlier)  # it stays even while the image is gone
            chosen = self._earlier_or_moved(name, earlier)
        else:
            chosen = _only(fits, self._noun)
            if lacks_only_extension:
                return chosen
        path = os.path.relpath(os.path.join(self._root, chosen.path), self._root)
        self._indexed.record(_MATCH, subject, prefix + path)
        return chosen

    def _earlier_or_moved(self, name: _InexactName, earlier: str) -> Example:
        example = example_at(os.path.normpath(os.path.join(self._root, earlier)), self._root, name.if_exact.where)
        if self._files.has_file(self._root, earlier):
            return example
        if not name.candidates:
            raise _no_file(self._noun)
        return self.moved(name.key or nfc(example.key), earlier, name.candidates)

    def moved(self, key: str, gone: str, candidates: list[Example]) -> Example:
        """Returns the candidate with the bytes that the example `key` had at the path `gone`. Raises BadExample."""
        hash = self._indexed.hash_of(key)
        for candidate in candidates[:_MAX_HASHED]:
            if has_hash(self._files, os.path.join(self._root, candidate.path), hash):
                return candidate
        raise replaced_file(gone, candidates[0].key)

    def _implied_by_keys(self, name: _InexactName) -> str | None:
        """Returns the earlier image of a name that needed no decision then: it was exact, or lacked its extension."""
        indexed, path = self._indexed, nfc(name.if_exact.key)
        if name.key is not None:
            return path if name.key in indexed.keys else None
        same_stem = self._keys_by_stem.get(stem_of(posixpath.basename(path)), {})
        if found := same_stem.get(path):
            return found
        # An index from before decisions were stored has none for loose matches either.
        if indexed.predates_decisions and not any(nfc(each.key) in indexed.keys for each in name.candidates):
            return next((key for key in same_stem.values() if _folders_end_alike(key, path)), None)
        return None

    @cached_property
    def _keys_by_stem(self) -> dict[str, dict[str, str]]:
        """The keys of the index by their stems, then by themselves with and without their extension."""
        by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for key in sorted(self._indexed.keys):
            same_stem = by_stem[stem_of(posixpath.basename(key))]
            same_stem[key] = key
            if extension(key) in IMAGE_EXTENSIONS:
                same_stem.setdefault(key.rpartition(".")[0], key)
        return by_stem


def _only(candidates: list[Example], noun: str) -> Example:
    if len(candidates) > 1:
        keys = some([each.key for each in candidates])
        raise BadExample(f"its name fits several {noun}s ({keys}). Write the path in full", Reason.AMBIGUOUS_NAME)
    if not candidates:
        raise _no_file(noun)
    return candidates[0]


def _folders_end_alike(*paths: str) -> bool:
    one, other = (f"/{posixpath.dirname(path)}".rstrip("/").casefold() for path in paths)
    return one.endswith(other) or other.endswith(one)


def has_hash(files: SourceFiles, path: str | Path, hash: str | None) -> bool:
    with contextlib.suppress(OSError):
        return files.system.digest(path) == hash
    return False


def _no_file(noun: str) -> BadExample:
    text = f"no {noun} has this name. Restore the {noun}, correct the name, or set the source's images"
    return BadExample(text, Reason.MISSING_FILE)


def replaced_file(gone: str, candidate: str) -> BadExample:
    return BadExample(
        f"its file, {gone}, is gone, and {candidate} is another file. "
        "Restore it or, if that one is meant, write its name in full",
        Reason.REPLACED_IMAGE,
    )
