"""Finds the images in a folder that a name may stand for, as people really write names."""

import os
import posixpath
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.sources.context import SourceContext
from tfbuild.text import nfc

Folders = tuple[str, ...]  # the folders of a path, case-folded
_FEW = 8


class _Namesakes(NamedTuple):
    """The images of one stem, arranged for look-up: each of a thousand videos may have a `frame0.jpg`."""

    by_folders: dict[Folders, list[str]]
    by_ending: dict[Folders, list[str]]  # under each ending of their folders


class ImageFinder:
    """Paths are spelled as on disk, and are relative to the root if they lie below it."""

    def __init__(self, context: SourceContext, root: Path) -> None:
        self._context, self.root = context, root
        self._prefix = os.path.join(root, "")
        self._namesakes = cache(self._arrange_namesakes)
        self._best = cache(self._find_best)
        self._refuse_lost_folder = cache(lambda folder: "\0" in folder or context.files.exists(root / folder))

    def exact(self, written: str) -> str | None:
        # An exact hit needs no dependency: the scan watches the image, and reads the source again if it goes.
        path = normalised(written)
        for spelling in (path, written) if "\\" in written else (path,):
            if self._context.files.has_file(self._prefix, spelling):
                return spelling.removeprefix(self._prefix)
        return None

    def loose(self, written: str) -> list[str]:
        """The best of the images that differ only in case, extension, or folders in front."""
        path = normalised(written)
        if "\0" not in path and path.startswith(("/", "../", ".")):  # where the walk below does not look
            self._context.files.exists(self.root / path)
        self._refuse_lost_folder(posixpath.dirname(path))
        return self._best(nfc(path.strip()))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for prefix, files in (
            self._context.files.walk(self.root, lenient=True) if self._context.files.is_folder(self.root) else ()
        ):
            for name in files:
                if self._context.files.is_image(self.root / prefix, name):
                    images[stem_of(name)].append(prefix + name)
        return images

    @cached_property
    def _folders(self) -> set[str]:
        return {posixpath.dirname(nfc(path)).casefold() for paths in self._by_stem.values() for path in paths}

    def _arrange_namesakes(self, stem: str) -> _Namesakes:
        namesakes = _Namesakes(defaultdict(list), defaultdict(list))
        for path in self._by_stem.get(stem, ()):
            folders = _folders_of(nfc(path))
            namesakes.by_folders[folders].append(path)
            for start in range(len(folders) + 1):
                namesakes.by_ending[folders[start:]].append(path)
        return namesakes

    def _find_best(self, path: str) -> list[str]:
        folder, name = posixpath.split(path)
        wanted, stem = _folders_of(path), stem_of(name)
        is_common = len(self._by_stem.get(stem, ())) > _FEW  # only then is the arrangement worth its memory
        by_folders, by_ending = self._namesakes(stem) if is_common else self._arrange_namesakes(stem)
        fits = by_folders.get(wanted)
        # If cat/ is here, then cat/1.jpg is missing, and no other 1.jpg can stand in for it.
        if not (fits or (wanted and folder.casefold() in self._folders)):
            shorter = (by_folders.get(wanted[start:]) for start in range(1, len(wanted) + 1))
            fits = by_ending.get(wanted) or next(filter(None, shorter), None)
        ranked = defaultdict(list)
        for candidate in fits or ():
            its_folder, its_name = posixpath.split(nfc(candidate))
            likeness = (its_name == name) + (its_name.casefold() == name.casefold())
            ranked[likeness, its_folder == folder].append(candidate)
        return ranked[max(ranked)] if ranked else []


def _folders_of(path: str) -> Folders:
    return tuple(filter(None, posixpath.dirname(path).casefold().split("/")))


def normalised(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/"))


def stem_of(name: str) -> str:
    """What names of one image have in common, whatever their case and extension."""
    return nfc(name.rpartition(".")[0] if extension(name) in IMAGE_EXTENSIONS else name).casefold()
