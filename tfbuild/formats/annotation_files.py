"""The base class of the formats whose annotation files name their images."""

from collections.abc import Iterable
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import msgspec

from tfbuild.errors import TfbuildError
from tfbuild.formats.base import Part, Source, refuse_url
from tfbuild.formats.context import SourceContext
from tfbuild.formats.finder import stem_of, stems_of
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.text import shown


class AnnotationFiles(Source, frozen=True):
    """Adds the settings `images` and `on_duplicate`, and finds the folder of the images, where the keys start."""

    images: str | None = None
    on_duplicate: Literal["bad", "last"] = "bad"

    names_its_images: ClassVar[bool] = True
    image_folders: ClassVar[tuple[str, ...]] = ()  # the `usual_places`, unless they depend on the path

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("images", self.images or "")

    @property
    def last_duplicate_wins(self) -> bool:
        return self.on_duplicate == "last"

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        """Returns where this format keeps the images of the annotations at `path`, relative to their folder."""
        return self.image_folders

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """Returns one part. For a glob, keys start before its first wildcard, so that a new match changes no key."""
        base = context.files.glob_base(self.path)
        is_glob = base != context.files.locate(self.path)
        return [Part("", base if is_glob and self.images is None else self.image_folder(base, context))]

    def image_folder(self, path: Path, context: SourceContext) -> Path:
        """Returns the one of `image_places` that holds the images."""
        first, *others = self.image_places(path, context)
        count = partial(_count_images, context.files.system)
        # A stray screenshot beside the annotations must not change every key.
        return others[0] if others and (count(others[0]) or 1) > count(first) else first

    def image_places(self, path: Path, context: SourceContext) -> list[Path]:
        """Returns the source's `images`, or else the annotations' own folder and the first usual place that exists."""
        if self.images is not None:
            if not context.files.is_folder(folder := context.files.locate(self.images)):
                raise TfbuildError(f"{shown(folder)} is not a folder. Correct the source's images, or mount its disk.")
            return [folder]
        is_folder = context.files.system.is_folder(path)
        own = path if is_folder else path.parent
        places = self.usual_places(path, is_folder) if context.files.system.is_folder(own) else ()
        usual = (context.files.locate(place, own) for place in places)
        return [own, *islice((place for place in usual if place != own and context.files.is_folder(place)), 1)]

    def annotation_files(self, context: SourceContext) -> list[Path]:
        """Returns the files that the source's `path` names."""
        paths = context.paths(self.path)
        if not (files := [path for path in paths if context.files.is_file(path)]):
            raise TfbuildError(f"{shown(paths[0])} is a folder. Give the {self.format} file, or a glob of such files.")
        return files

    def warn_of_unannotated(self, images: list[str], ending: str, root: str, context: SourceContext) -> None:
        """Warns of the images at these paths, which have no file with this extension, unless another source has one."""
        left = [path.removeprefix(root) for path in self._not_annotated_elsewhere(images, ending, context)]
        kind = f"{ending.upper()} file"
        remedy = f"An image with no objects needs {'an' if ending == 'xml' else 'a'} {kind} with none"
        context.warn_left_out(left, "image", f"with no {kind}", remedy)

    def _not_annotated_elsewhere(self, images: list[str], ending: str, context: SourceContext) -> list[str]:
        files, taken = context.files, set[str]()
        tables = context.sources_in(self.format) if images else []
        for other in (msgspec.convert(each, type(self)) for each in tables if each.get("path") != self.path):
            for path in files.find(other.path):
                is_folder = files.is_folder(path)
                places = other.image_places(path if is_folder else path.parent, context)
                for prefix, names in files.walk(path) if is_folder else [("", [path.name])]:
                    stems = [name[: -len(ending) - 1] for name in names if extension(name) == ending]
                    starts = [f"{place}/{below}" for place in places for below in {prefix, ""}]
                    taken.update(stem_of(start + stem) for start in starts for stem in stems)
        return [path for path in images if stem_of(path) not in taken]

    def require_boxes(self, context: SourceContext) -> None:
        self.require_layout(context, "boxes", "detection", fits=context.layout.has_boxes)


class OutlinedObjects(AnnotationFiles, frozen=True):
    """Adds the setting `masks`, for a format whose objects may be polygons. Set `Box.outline` only if it is true."""

    masks: bool = False

    layout: ClassVar[str] = "detection"

    @property
    def has_box_masks(self) -> bool:
        return self.masks


class AnnotationFolder(NamedTuple):
    """The annotation files in one folder, for a format that may have a file for each image."""

    top: Path  # a folder that the source's path matches, or that of files which it matches
    prefix: str  # leads from there to this folder, such as "a/b/"
    names: list[str]

    @property
    def stems(self) -> list[str]:
        return stems_of([name.rpartition(".")[0] for name in self.names])


def annotation_folders(paths: list[Path], ending: str, files: SourceFiles) -> list[AnnotationFolder]:
    """Returns the files with an ending such as ".xml" that are among the matches of a source's path, or below them."""
    found = []
    for parent, matches in groupby(paths, lambda path: None if files.is_folder(path) else path.parent):
        if parent:
            found.append((parent, "", [path.name for path in matches]))
        else:
            found += [(top, prefix, names) for top in matches for prefix, names in files.walk(top)]
    start = -len(ending)
    kept = ((top, prefix, [name for name in names if name[start:].lower() == ending]) for top, prefix, names in found)
    return [AnnotationFolder(top, prefix, names) for top, prefix, names in kept if names]


def _count_images(system: FileSystem, folder: Path) -> int:
    """Counts the images in a folder, up to a number that stray ones never reach."""
    with system.entries(folder) as entries:
        images = (entry for entry in entries if entry.name[0] != "." and extension(entry.name) in IMAGE_EXTENSIONS)
        return len(list(islice(images, 100)))
