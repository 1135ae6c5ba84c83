"""Finds the image that an annotation names, as people really write names."""

import os
import posixpath
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from tfbuild.errors import BadExample
from tfbuild.sources.common.reader import IMAGE_EXTENSIONS, Reader, extension
from tfbuild.text import counted, nfc, shown, some


class ImageFinder:
    def __init__(self, reader: Reader, root: Path) -> None:
        self._reader, self.root = reader, root
        self._prefix = os.path.join(root, "")
        self._guesses: list[str] = []

    def find(self, written: str) -> str:
        """The image's path as it is on disk, relative to the root if it lies below. Raises BadExample."""
        # An exact hit needs no dependency: the scan watches the image, and reads the source again if it goes.
        path = posixpath.normpath(written.replace("\\", "/"))
        for exact in (path, written) if "\\" in written else (path,):
            if os.path.isfile(os.path.join(self._prefix, exact)):
                return exact.removeprefix(self._prefix)
        if "\0" not in path and path.startswith(("/", "../", ".")):  # where the walk below does not look
            self._reader.exists(self.root / path)
        fits = self._fits(nfc(path.strip()))
        if len(fits) > 1:
            raise BadExample(f"its name fits several images ({some(fits)}). Write the path in full")
        if not fits:
            raise BadExample("no image has this name. Restore the image, correct the name, or set the source's images")
        if nfc(fits[0]) != nfc(path):
            self._guesses.append(f"{written} as {fits[0]}")
        return fits[0]

    def report(self) -> None:
        """To be called once, after the last `find`."""
        if self._guesses:
            self._reader.warn(
                f"{counted(len(self._guesses), 'name')} fitted an image in {shown(self.root)} only loosely: "
                f"{some(self._guesses)}"
            )

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for prefix, files in self._reader.walk(self.root) if self._reader.is_folder(self.root) else ():
            for name in files:
                if self._reader.is_image(self.root / prefix, name):
                    images[stem_of(name)].append(prefix + name)
        return images

    @cached_property
    def _folders(self) -> set[str]:
        return {posixpath.dirname(nfc(path)).casefold() for paths in self._by_stem.values() for path in paths}

    def _fits(self, path: str) -> list[str]:
        """The best of the images that differ only in case, extension, or folders in front."""
        folder, name = posixpath.split(path)
        wanted = [part for part in folder.casefold().split("/") if part]
        ranked = defaultdict(list)
        for candidate in self._by_stem.get(stem_of(name), ()):
            its_folder, its_name = posixpath.split(nfc(candidate))
            has = [part for part in its_folder.casefold().split("/") if part]
            shared = min(len(wanted), len(has))
            # If cat/ is here, then cat/1.jpg is missing, and no other 1.jpg can stand in for it.
            elsewhere = has != wanted and bool(wanted) and folder.casefold() in self._folders
            if wanted[len(wanted) - shared :] == has[len(has) - shared :] and not elsewhere:
                likeness = (its_name == name) + (its_name.casefold() == name.casefold())
                ranked[shared, has == wanted, likeness, its_folder == folder].append(candidate)
        return ranked[max(ranked)] if ranked else []


def stem_of(name: str) -> str:
    """What names of one image have in common, whatever their case and extension."""
    return nfc(name.rpartition(".")[0] if extension(name) in IMAGE_EXTENSIONS else name).casefold()
