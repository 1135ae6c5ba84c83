"""Applies a source's `list` to its tables: a split list, or a folder that holds some of the images that they name."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.sources.common.image_sets import list_pattern
from tfbuild.sources.common.split_lists import ImageLookup, parse_list
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, shown, some


class ListedNames:
    """Divides the names of images in the tables at `path` among the sources that have that path."""

    def __init__(self, path: str, names: set[str], context: SourceContext) -> None:
        self._path, self._names, self._context, self._files = path, names, context, context.files
        self._lookup = ImageLookup(sorted(names))

    def named_in(self, pattern: str) -> dict[str, str]:
        """Returns the names that `pattern` lists, each with the name or the path by which to look up its image."""
        listed: dict[str, str] = {}
        in_folders: dict[str, list[Path]] = defaultdict(list)
        for path in self._files.find(list_pattern(self._files, pattern), "list"):
            is_folder = self._files.is_folder(path)
            for entry, name in self._matches(path, self._images_below(path) if is_folder else self._lines(path)):
                if is_folder:
                    in_folders[name].append(path / entry)
                else:
                    listed[name] = name
        if listed:
            self._warn_of_unlisted(pattern)
        for name, (first, *others) in in_folders.items():
            # A download by class has an image in the folder of each of its classes. Files that differ stay ambiguous.
            are_copies = all(self._files.read_bytes(other) == self._files.read_bytes(first) for other in others)
            listed[name] = str(first) if are_copies else name
        return listed

    def _images_below(self, folder: Path) -> list[str]:
        walked = self._files.walk(folder, lenient=True)
        return [prefix + name for prefix, names in walked for name in self._files.images_among(folder / prefix, names)]

    def _lines(self, path: Path) -> list[str]:
        return [entry.name for entry in parse_list(self._files.read_text(path), self._find)]

    def _find(self, entry: str) -> list[str]:
        """Unlike a folder, a table may name an image without its extension."""
        if (fits := self._lookup.find(entry)) or extension(entry) not in IMAGE_EXTENSIONS:
            return fits
        return [name for name in self._lookup.find(entry.rpartition(".")[0]) if extension(name) not in IMAGE_EXTENSIONS]

    def _matches(self, path: Path, entries: list[str]) -> Iterator[tuple[str, str]]:
        unknown = []
        for entry in entries:
            if len(fits := self._find(entry)) > 1:
                raise TfbuildError(
                    f"{shown(path)} has {entry}, which fits several images of the table ({some(fits)}). "
                    "Give its folders as the table does."
                )
            if fits:
                yield entry, fits[0]
            else:
                unknown.append(entry)
        if unknown:
            self._context.warn(
                f"left out {counted(len(unknown), 'image')} of {shown(path)} that no row names: {some(unknown)}"
            )

    def _warn_of_unlisted(self, pattern: str) -> None:
        """Of several sources with one path, only the first warns."""
        patterns = [each.get("list") for each in self._context.config.source if each.get("path") == self._path]
        if not all(patterns) or patterns[0] != pattern:
            return
        paths = (path for each in patterns for path in self._files.find(list_pattern(self._files, str(each)), "list"))
        entries = (self._images_below(path) if self._files.is_folder(path) else self._lines(path) for path in paths)
        if left := sorted(self._names - {name for each in entries for entry in each for name in self._find(entry)}):
            self._context.warn(
                f"left out {counted(len(left), 'image')} of {shown(self._files.locate(self._path))} that no list names "
                f"({some(left)}). To use them, add them to a list"
            )
