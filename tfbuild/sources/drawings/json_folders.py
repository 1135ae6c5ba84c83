"""Finds annotations that are kept as one JSON file for each image."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.names import extension
from tfbuild.text import shown

if TYPE_CHECKING:
    from tfbuild.sources.discovery.tree import FileTree

_FILES_TRIED = 5  # in each folder


class JsonFolder(NamedTuple):
    top: Path  # a folder that the source's path matches, or that of files which it matches
    prefix: str  # leads from there to this folder, such as "a/b/"
    names: list[str]


def json_folders(paths: list[Path], files: SourceFiles) -> list[JsonFolder]:
    """`paths` are the matches of a source's path. Raises TfbuildError if they have no JSON file."""
    found = []
    for parent, matches in groupby(paths, lambda path: None if files.is_folder(path) else path.parent):
        if parent:
            found.append(JsonFolder(parent, "", _json_names([path.name for path in matches])))
        else:
            found += [JsonFolder(top, at, _json_names(names)) for top in matches for at, names in files.walk(top)]
    if not (found := [folder for folder in found if folder.names]):
        raise TfbuildError(f"{shown(paths[0])} has no JSON files. Correct the source's path.")
    return found


def _json_names(names: list[str]) -> list[str]:
    return [name for name in names if extension(name) == "json"]


def folders_by_split(tree: "FileTree", fits: Callable[[Path], bool]) -> Iterator[tuple[Path, str | None, list[Path]]]:
    """For `init`: yields the path of a source, its split and its files, from the folders where some file `fits`."""
    found = {}
    for folder, names in tree.other_files.items():
        names = _json_names(names)
        if any(fits(folder / name) for name in names[:: len(names) // _FILES_TRIED + 1]):
            found[folder] = [folder / name for name in names]
    by_split = defaultdict(list)
    for folder in found:
        by_split[tree.split_of(folder)].append(folder)
    for split, folders in by_split.items():
        top = Path(os.path.commonpath(folders))
        if tree.path != tree.root:
            yield tree.path, split, found[top]
        elif not any(other.is_relative_to(top) for other in found.keys() - set(folders)):
            yield top, split, [file for folder in folders for file in found[folder]]
        else:  # a source at `top` would read another split's files too
            for folder in folders:
                has_others_below = any(folder in other.parents for other in found)
                yield folder / "*.json" if has_others_below else folder, split, found[folder]
