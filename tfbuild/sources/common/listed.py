"""What the manifest and the pickle share: files that list images by name, each with its annotation."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from tfbuild.errors import TfbuildError
from tfbuild.sources.common.finder import ImageFinder
from tfbuild.sources.common.reader import Reader, locate
from tfbuild.sources.common.source import Part, Source
from tfbuild.text import shown


class Listed(Source, frozen=True, kw_only=True):
    images: str | None = None
    on_duplicate: Literal["bad", "last"] = "bad"

    @property
    def last_duplicate_wins(self) -> bool:
        return self.on_duplicate == "last"

    def parts(self, reader: Reader) -> list[Part]:
        if self.images is None:
            base = reader.glob_base(self.path)
            return [Part("", base if base.is_dir() else base.parent)]
        if not (root := locate(reader.folder, self.images)).is_dir():
            raise TfbuildError(f"{shown(root)} is not a folder. Correct the source's images, or mount its disk.")
        return [Part("", root)]

    def files(self, reader: Reader) -> list[Path]:
        paths = reader.paths(self.path)
        if not (files := [path for path in paths if reader.is_file(path)]):
            raise TfbuildError(f"{shown(paths[0])} is a folder. Give the {self.format} file, or a glob of such files.")
        return files

    def finders(self, files: list[Path], part: Part, reader: Reader) -> Iterator[Callable[[str], str]]:
        """For each file, the way from a name in it to a path from the part's root. Run this to its end."""
        finders: dict[Path, ImageFinder] = {}
        for file in files:
            folder = file.parent if self.images is None else part.root
            finder = finders.setdefault(folder, ImageFinder(reader, folder))
            yield finder.find if folder == part.root else _from_above(finder, part.root)
        for finder in finders.values():
            finder.report()


def _from_above(finder: ImageFinder, root: Path) -> Callable[[str], str]:
    return lambda name: os.path.normpath(finder.root / finder.find(name)).removeprefix(os.path.join(root, ""))
