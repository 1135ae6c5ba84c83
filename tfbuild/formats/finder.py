"""Finds the images in a folder that a name may mean, whether or not it is written exactly."""

import os
import posixpath
import re
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example
from tfbuild.model.names import AUDIO_EXTENSIONS, IMAGE_ENDING, IMAGE_EXTENSIONS, extension
from tfbuild.text import nfc

_Folders = tuple[str, ...]  # the folders of a path, case-folded
_FEW = 8
_OTHER_EXTENSIONS = AUDIO_EXTENSIONS | {"npy", "txt"}
_EXTENSION = re.compile(rf"{IMAGE_ENDING}\0")
_LEADING_OUT = re.compile(r"^(?:\.\./|/)+")


class _SameStem(NamedTuple):
    """The images of one stem, arranged for look-up: each of a thousand videos may have a `frame0.jpg`."""

    by_folders: dict[_Folders, list[str]]
    by_ending: dict[_Folders, list[str]]  # under each ending of their folders


class ImageFinder:
    """Searches one folder. It returns paths as the disk spells them, relative to `root` if they are below it."""

    def __init__(self, files: SourceFiles, root: Path) -> None:
        self._files, self.root = files, root
        self._prefix = os.path.join(root, "")
        self._arranged = cache(self._arrange)
        self._best = cache(self._find_best)
        self._refuse_lost_folder = cache(lambda folder: "\0" in folder or files.exists(root / folder))

    def exact(self, written: str) -> str | None:
        """Returns the image that has exactly this name, if there is one."""
        path = normalised(written)
        for spelling in (path, written) if "\\" in written else (path,):
            if self._files.has_file(self._prefix, spelling):
                return spelling.removeprefix(self._prefix)
        return None

    def has_distinct_stems(self) -> bool:
        """Whether no two files in the folder have paths that differ only in case, or in an image's extension."""
        return len(self._by_path_stem) == len(self._files_below)

    def with_extension(self, written: str) -> str | None:
        """Returns the image whose path is this name and an extension. Call it only if `has_distinct_stems`."""
        path = nfc(normalised(written))
        found = self._by_path_stem.get(path.casefold())
        if not found or extension(found) not in IMAGE_EXTENSIONS or extension(path) in IMAGE_EXTENSIONS:
            return None
        return found if nfc(found).rpartition(".")[0] == path == path.strip() else None

    def loose(self, written: str) -> list[str]:
        """Returns the best of the images that differ from the name only in case, extension, or folders in front."""
        path = normalised(written)
        if "\0" not in path and path.startswith(("/", "../", ".")):  # where the walk below does not look
            self._files.exists(self.root / path)
        self._refuse_lost_folder(posixpath.dirname(path))
        return self._best(nfc(path.strip()))

    @cached_property
    def _walked(self) -> list[tuple[str, list[str]]]:
        return list(self._files.walk(self.root, lenient=True)) if self._files.is_folder(self.root) else []

    @cached_property
    def _files_below(self) -> list[str]:
        return [prefix + name for prefix, names in self._walked for name in names]

    @cached_property
    def _by_path_stem(self) -> dict[str, str]:
        return dict(zip(stems_of(self._files_below), self._files_below, strict=True))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        images, has_others = defaultdict(list), self._files.extensions is not IMAGE_EXTENSIONS
        for prefix, files in self._walked:
            names = self._files.images_among(self.root / prefix, files)
            for stem, name in zip(stems_of(names), names, strict=True):
                images[stem].append(prefix + name)
                if has_others and (bare := bare_name(name)):
                    images[bare].append(prefix + name)
        return images

    @cached_property
    def _folders(self) -> set[str]:
        return {posixpath.dirname(nfc(path)).casefold() for paths in self._by_stem.values() for path in paths}

    def _arrange(self, stem: str) -> _SameStem:
        images = _SameStem(defaultdict(list), defaultdict(list))
        for path in self._by_stem.get(stem, ()):
            folders = _folders_of(nfc(path))
            images.by_folders[folders].append(path)
            for start in range(len(folders) + 1):
                images.by_ending[folders[start:]].append(path)
        return images

    def _find_best(self, path: str) -> list[str]:
        folder, name = posixpath.split(path)
        wanted, stem = _folders_of(path), stem_of(name)
        is_common = len(self._by_stem.get(stem, ())) > _FEW  # only then is the arrangement worth its memory
        by_folders, by_ending = self._arranged(stem) if is_common else self._arrange(stem)
        fits = by_folders.get(wanted)
        # If cat/ is here, then cat/1.jpg is missing, and no other 1.jpg may take its place.
        if not (fits or (wanted and folder.casefold() in self._folders)):
            shorter = (by_folders.get(wanted[start:]) for start in range(1, len(wanted) + 1))
            fits = by_ending.get(wanted) or next(filter(None, shorter), None)
        ranked = defaultdict(list)
        for candidate in fits or ():
            its_folder, its_name = posixpath.split(nfc(candidate))
            likeness = (its_name == name) + (its_name.casefold() == name.casefold())
            ranked[likeness, its_folder == folder].append(candidate)
        return ranked[max(ranked)] if ranked else []


def _folders_of(path: str) -> _Folders:
    return tuple(filter(None, posixpath.dirname(path).casefold().split("/")))


def normalised(written: str) -> str:
    """Returns a path with forward slashes, and without `.` or needless `..`."""
    return posixpath.normpath(written.replace("\\", "/"))


def stem_of(name: str) -> str:
    """Returns what the names of one image have in common, whatever their case and extension."""
    return nfc(name.rpartition(".")[0] if extension(name) in IMAGE_EXTENSIONS else name).casefold()


def bare_name(name: str) -> str:
    """Returns the name of a sound, an array or a text without its extension, which `stem_of` keeps. Otherwise blank."""
    return nfc(name.rpartition(".")[0]).casefold() if extension(name) in _OTHER_EXTENSIONS else ""


def stems_of(names: list[str]) -> list[str]:
    """Returns `stem_of` each name, in a fifth of the time. No name starts with a dot."""
    return nfc(_EXTENSION.sub("\0", "\0".join(names) + "\0")).casefold().split("\0")[: len(names)]


def without_leading_out(path: str) -> str:
    """Returns a path without the `/` or `../` in front."""
    return _LEADING_OUT.sub("", path)


def example_at(image: str, root: str, where: str) -> Example:
    """Starts the example of an image. Both paths are absolute, and `root` ends in a slash.

    The key is the path below `root`. Even for an image outside `root`, it holds no path of this machine.
    """
    path = image.removeprefix(root)
    key = without_leading_out(os.path.relpath(image, root)) if path.startswith(("/", "../")) else path
    return Example(key, path, where=where)
