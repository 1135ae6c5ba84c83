"""What the formats of labelling tools share: where their images lie, what their keys are, and their class ids."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

from tfbuild.errors import BadExample, ConfigError, TfbuildError
from tfbuild.model import Example
from tfbuild.sources.common.finder import ImageFinder
from tfbuild.sources.common.reader import IMAGE_EXTENSIONS, SPLIT_FOLDERS, Reader, extension, locate
from tfbuild.sources.common.source import Part, Source, refuse_url
from tfbuild.text import shown, some

_LEADING_OUT = re.compile(r"^(?:\.\./|/)+")
Id = TypeVar("Id")


class AnnotationFiles(Source, frozen=True):
    images: str | None = None
    on_duplicate: Literal["bad", "last"] = "bad"

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("images", self.images or "")

    @property
    def last_duplicate_wins(self) -> bool:
        return self.on_duplicate == "last"

    def usual_places(self, path: Path) -> tuple[str, ...]:
        """Where this format keeps the images of the annotations at `path`, from the annotations' own folder."""
        return ()

    def parts(self, reader: Reader) -> Iterable[Part]:
        """Keys start at the image folder or, of a glob, before its first wildcard: a new match changes no key."""
        base = reader.glob_base(self.path)
        is_glob = base != locate(reader.folder, self.path)
        return [Part("", base if is_glob and self.images is None else self.image_folder(base, reader))]

    def image_folder(self, path: Path, reader: Reader) -> Path:
        first, *others = self.image_places(path, reader)
        # A stray screenshot beside the annotations must not change every key.
        return others[0] if others and (_some_images(others[0]) or 1) > _some_images(first) else first

    def image_places(self, path: Path, reader: Reader) -> list[Path]:
        """The source's `images`; else the annotations' own folder, and the usual place if there is one."""
        if self.images is not None:
            if not reader.is_folder(folder := locate(reader.folder, self.images)):
                raise TfbuildError(f"{shown(folder)} is not a folder. Correct the source's images, or mount its disk.")
            return [folder]
        own = path if path.is_dir() else path.parent
        usual = (locate(own, place) for place in self.usual_places(path) if own.is_dir())
        return [own, *islice((place for place in usual if place != own and reader.is_folder(place)), 1)]

    def annotation_paths(self, reader: Reader) -> list[Path]:
        paths = reader.paths(self.path)
        for folder in (path.parent for path in paths):  # tools export to valid/annotations.json
            if folder.name.lower() in SPLIT_FOLDERS - {"train"} and not reader.folder.is_relative_to(folder):
                reader.held_out = reader.held_out or folder
        return paths

    def require_boxes(self, reader: Reader) -> None:
        if self.labelled and not reader.layout.has_boxes:
            raise ConfigError(
                f'the source "{self.title}" has boxes, which the {reader.layout.name} layout cannot hold. '
                'Set layout = "detection".'
            )


class NamedImages:
    """Starts the example of each image that a source's annotation files name."""

    def __init__(self, source: AnnotationFiles, part: Part, reader: Reader) -> None:
        self._source, self._root, self._reader = source, os.path.join(part.root, ""), reader
        self._finders: dict[Path, ImageFinder] = {}
        self._watch = cache(self._note_listing)

    def turn_to(self, path: Path) -> None:
        """The names that follow are those in this file, or folder of files."""
        folder, places = self._source.image_folder(path, self._reader), self._source.image_places(path, self._reader)
        self._finder = self._finders.setdefault(folder, ImageFinder(self._reader, folder))
        self._folder = os.path.join(folder, "")
        self._rivals = sorted(places, key=lambda place: place != folder) if len(places) > 1 else []

    def example(self, written: str, where: str) -> Example:
        """It has a `problem` if no one image fits."""
        name = posixpath.normpath(written.replace("\\", "/"))
        for place in self._rivals if "\0" not in name else ():  # an exact name in either place beats a loose one
            if os.path.isfile(image := os.path.join(place, name)):
                return example_at(os.path.normpath(image), self._root, where)
            self._watch(os.path.dirname(image))  # it may yet turn up there
        try:
            found = self._finder.find(written)
        except BadExample as error:
            key = example_at(os.path.join(self._folder, _LEADING_OUT.sub("", name)), self._root, where).key
            return Example(key, where=where, problem=str(error))
        return example_at(found if found[0] == "/" else self._folder + found, self._root, where)

    def _note_listing(self, folder: str) -> None:
        """A name from the labelling machine may lead into a folder that is not ours to list."""
        if self._reader.is_folder(Path(folder)) and os.access(folder, os.R_OK):
            self._reader.listing(Path(folder))

    def report(self) -> None:
        for finder in self._finders.values():
            finder.report()


def example_at(image: str, root: str, where: str) -> Example:
    """Both paths are absolute, and `root` ends in a slash. Even outside it, the key holds no path of the machine."""
    path = image.removeprefix(root)
    key = _LEADING_OUT.sub("", os.path.relpath(image, root)) if path.startswith(("/", "../")) else path
    return Example(key, path, where=where)


def tidy_names(names: Mapping[Id, str], path: Path, reader: Reader) -> dict[Id, str]:
    """A file's classes, by id. Spaces around a name are an accident, unless they are all that tells two apart."""
    spellings = Counter(name.strip() for name in set(names.values()))
    tidy = {id: name if spellings[name.strip()] > 1 else name.strip() for id, name in names.items()}
    tidy = {id: name if name.strip() else str(id) for id, name in tidy.items()}
    if repeated := sorted(name for name, count in Counter(tidy.values()).items() if count > 1):
        reader.warn(f"{shown(path)} has several ids for one name ({some(repeated)}); they are one class")
    return tidy


def id_shift(names: Mapping[int, str], path: Path, reader: Reader, guess: int | None = None) -> int:
    """What to add to the ids that a file gives to its classes of boxes: 1 where they count from 0, else 0.

    `names` gives each class by its id in the file. The shift is decided once, and stays when class 0 comes or goes.
    """
    settings, indexed = reader.config.labels, reader.indexed
    if settings.first_id == 0:
        return 0

    def fits(shifted: bool) -> bool:
        labels = indexed.labels if indexed.first_id == reader.vocabulary.first_id else {}
        known = ((id, labels.get(reader.vocabulary.renamed(name))) for id, name in names.items())
        return any(label and label.given == id + shifted for id, label in known)

    shifted = indexed.decide("ids are shifted", reader.where(path), bool(0 in names if guess is None else guess), fits)
    if shifted and 0 in names and guess is None and not settings.renumber and settings.file is None:
        reader.warn(
            f"{shown(path)} has a class with id 0, which detectors keep for the background: ids are shifted by 1"
        )
    return int(shifted)


def _some_images(folder: Path) -> int:
    """How many it holds, up to a number that no stray ones reach."""
    with os.scandir(folder) as entries:
        images = (entry for entry in entries if entry.name[0] != "." and extension(entry.name) in IMAGE_EXTENSIONS)
        return len(list(islice(images, 100)))
