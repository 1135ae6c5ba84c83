"""Finds a VOC source's XML files, and the images that have their stems. It opens no XML file.

This runs for every file after any change, so it works on whole lists of names.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import NamedTuple

from tfbuild.model.names import extension
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.finder import stem_of, stems_of
from tfbuild.sources.context import SourceContext

# The `path` of an XML file's folder, the file's name, the folder of the images with its stem, and their names with a
# slash between them. For a line of a split list that no XML file fits: blank, the name, where it is, and blank.
Pair = tuple[str, str, str, str]


class XmlFolder(NamedTuple):
    top: Path  # a folder that the source's path matches, or that of files which it matches
    prefix: str  # leads from there to this folder, such as "a/b/"
    names: list[str]

    @property
    def path(self) -> str:
        return f"{self.top}//{self.prefix}"  # the second slash marks the top


class Pairing:
    def __init__(self, source: AnnotationFiles, paths: list[Path], context: SourceContext) -> None:
        """`paths` are the matches of the source's path."""
        self._source, self._context, self._files = source, context, context.files
        self._folders = [folder for folder in self._find_folders(paths) if folder.names]
        self.folders = {folder.path: folder for folder in self._folders}
        self._by_stem = cache(self._list_images)
        self._paired: dict[str, set[str]] = defaultdict(set)  # by folder, the values of `_by_stem` that were taken

    def _find_folders(self, paths: list[Path]) -> Iterator[XmlFolder]:
        for parent, matches in groupby(paths, lambda path: None if self._files.is_folder(path) else path.parent):
            if parent:
                yield XmlFolder(parent, "", _xml_files([path.name for path in matches]))
                continue
            for top in matches:
                yield from (XmlFolder(top, prefix, _xml_files(names)) for prefix, names in self._files.walk(top))

    def pairs(self) -> Iterator[Pair]:
        return chain.from_iterable(map(self._pairs_in, self._folders))

    def _pairs_in(self, folder: XmlFolder) -> Iterator[Pair]:
        stems = _stems(folder.names)
        first, *others = self._places(folder)
        places, images = [first] * len(stems), list(map(self._by_stem(first).get, stems, repeat("")))
        if any(images):
            self._paired[first].update(images)
        for at in (at for at, found in enumerate(images) if not found) if not all(images) else ():
            places[at] = next((place for place in others if stems[at] in self._by_stem(place)), "")
            if place := places[at]:
                images[at] = self._by_stem(place)[stems[at]]
                self._paired[place].add(images[at])
        return zip(repeat(folder.path), folder.names, places, images, strict=False)

    def listed(self, lists: list[Path]) -> Iterator[Pair]:
        """Yields the pairs that ImageSets lists name, in their order."""
        known = defaultdict(list)
        for folder in self._folders:
            for pair, stem in zip(self._pairs_in(folder), _stems(folder.names), strict=True):
                known[stem].append(pair)
                if folder.prefix:
                    known[xml_stem(folder.prefix + pair[1])].append(pair)
        for path in lists:
            for number, line in enumerate(self._files.read_text(path).splitlines(), 1):
                if not (line := line.strip().replace("\\", "/")) or line.startswith("# "):
                    continue
                if fits := known.get(xml_stem(line)):
                    yield from fits
                    continue
                unflagged = re.sub(r"\s+-?[01]$", "", line)  # a class's list says whether the image shows it
                spellings = (xml_stem(each) for text in (line, unflagged) for each in (text, text.rpartition("/")[2]))
                unannotated = "", unflagged, f"{self._context.where(path)}, line {number}", ""
                yield from next((known[each] for each in spellings if each in known), [unannotated])

    @cached_property
    def stems(self) -> set[str]:
        """Those of all the XML files."""
        return {stem for folder in self._folders for stem in _stems(folder.names)}

    def unpaired_images(self) -> Iterator[str]:
        """Yields the paths of the images, beside paired ones, that are not alone in having an XML file's stem."""
        for place in sorted(self._paired, key=Path):
            paired = self._paired[place]
            left = (names for names in self._by_stem(place).values() if names not in paired or "/" in names)
            yield from (place + name for names in left for name in names.split("/"))

    def _list_images(self, place: str) -> dict[str, str]:
        files, folder = self._files, Path(place)
        names = files.images_among(folder, files.listing(folder).files) if files.is_folder(folder) else []
        images = dict(zip(stems := stems_of(names), names, strict=True))
        if len(images) < len(names):
            images.clear()
            for stem, name in zip(stems, names, strict=True):
                images[stem] = f"{images[stem]}/{name}" if stem in images else name
        return images

    def _places(self, folder: XmlFolder) -> list[str]:
        """Returns the folders that may hold the images of one folder of XML files, the likeliest first."""
        places = self._source.image_places(folder.top, self._context)
        nearest = self._source.image_places(folder.top / folder.prefix, self._context)
        found = (*(place / folder.prefix for place in places), *nearest, places[-1])
        return list(dict.fromkeys(os.path.join(place, "") for place in found))


def xml_stem(name: str) -> str:
    return stem_of(name[:-4] if extension(name) == "xml" else name)


def _stems(xml_files: list[str]) -> list[str]:
    return stems_of([name[:-4] for name in xml_files])


def _xml_files(names: list[str]) -> list[str]:
    return [name for name in names if name[-4:].lower() == ".xml"]
