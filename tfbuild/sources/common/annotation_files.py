"""What the formats of labelling tools share: where their images lie, what their keys are, and their class ids."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.fs.file_system import FileSystem
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.sources.base import Part, Source, refuse_url
from tfbuild.sources.context import SPLIT_FOLDERS, SourceContext
from tfbuild.text import shown, some

SHIFTED = "ids are shifted"  # the topic of a decision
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

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        """Where this format keeps the images of the annotations at `path`, from the annotations' own folder."""
        return ()

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """Keys start at the image folder or, of a glob, before its first wildcard: a new match changes no key."""
        base = context.files.glob_base(self.path)
        is_glob = base != context.files.locate(self.path)
        return [Part("", base if is_glob and self.images is None else self.image_folder(base, context))]

    def image_folder(self, path: Path, context: SourceContext) -> Path:
        first, *others = self.image_places(path, context)
        count = partial(_count_images, context.files.system)
        # A stray screenshot beside the annotations must not change every key.
        return others[0] if others and (count(others[0]) or 1) > count(first) else first

    def image_places(self, path: Path, context: SourceContext) -> list[Path]:
        """The source's `images`; else the annotations' own folder, and the usual place if there is one."""
        if self.images is not None:
            if not context.files.is_folder(folder := context.files.locate(self.images)):
                raise TfbuildError(f"{shown(folder)} is not a folder. Correct the source's images, or mount its disk.")
            return [folder]
        is_folder = context.files.system.is_folder(path)
        own = path if is_folder else path.parent
        places = self.usual_places(path, is_folder) if context.files.system.is_folder(own) else ()
        usual = (context.files.locate(place, own) for place in places)
        return [own, *islice((place for place in usual if place != own and context.files.is_folder(place)), 1)]

    def annotation_paths(self, context: SourceContext) -> list[Path]:
        paths = context.paths(self.path)
        for folder in (path.parent for path in paths):  # tools export to valid/annotations.json
            if folder.name.lower() in SPLIT_FOLDERS - {"train"} and not context.folder.is_relative_to(folder):
                context.held_out = context.held_out or folder
        return paths

    def annotation_files(self, context: SourceContext) -> list[Path]:
        """Like `annotation_paths`, for a format that reads no folders."""
        paths = self.annotation_paths(context)
        if not (files := [path for path in paths if context.files.is_file(path)]):
            raise TfbuildError(f"{shown(paths[0])} is a folder. Give the {self.format} file, or a glob of such files.")
        return files

    def require_boxes(self, context: SourceContext) -> None:
        if self.labelled and not context.layout.has_boxes:
            raise ConfigError(
                f'the source "{self.title}" has boxes, which the {context.layout.name} layout cannot hold. '
                'Set layout = "detection".'
            )


def tidy_names(names: Mapping[Id, str], path: Path, context: SourceContext) -> dict[Id, str]:
    """A file's classes, by id. Spaces around a name are an accident, unless they are all that tells two apart."""
    spellings = Counter(name.strip() for name in set(names.values()))
    tidy = {id: name if spellings[name.strip()] > 1 else name.strip() for id, name in names.items()}
    tidy = {id: name if name.strip() else str(id) for id, name in tidy.items()}
    if repeated := sorted(name for name, count in Counter(tidy.values()).items() if count > 1):
        context.warn(f"{shown(path)} has several ids for one name ({some(repeated)}); they are one class")
    return tidy


def id_shift(
    names: Mapping[int, str], path: Path, context: SourceContext, guess: int | None = None, subject: str | None = None
) -> int:
    """What to add to the ids that a file gives to its classes of boxes: 1 where they count from 0, else 0.

    `names` gives each class by its id in the file. The shift is decided once, and stays when class 0 comes or goes.
    It is decided for each file, unless several share a `subject`.
    """
    settings, vocabulary = context.config.labels, context.vocabulary
    if settings.first_id == 0:
        return 0

    def fits(shifted: bool) -> bool:
        asked = (
            (id, context.indexed.asked_ids(vocabulary.renamed(name), vocabulary.first_id)) for id, name in names.items()
        )
        return any(id + shifted in ids for id, ids in asked)

    subject = context.where(path) if subject is None else subject
    shifted = context.indexed.decide(SHIFTED, subject, bool(0 in names if guess is None else guess), fits)
    if shifted and 0 in names and guess is None and not settings.renumber and settings.file is None:
        context.warn(
            f"{shown(path)} has a class with id 0, which detectors keep for the background: ids are shifted by 1"
        )
    return int(shifted)


def _count_images(system: FileSystem, folder: Path) -> int:
    """Counts the images in a folder, up to a number that stray ones never reach."""
    with system.entries(folder) as entries:
        images = (entry for entry in entries if entry.name[0] != "." and extension(entry.name) in IMAGE_EXTENSIONS)
        return len(list(islice(images, 100)))
