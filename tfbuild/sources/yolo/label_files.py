"""Finds the label file of each image of a YOLO dataset."""

import os
import re
from functools import cache
from pathlib import Path

from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.context import SourceContext
from tfbuild.sources.yolo.description import Description
from tfbuild.text import nfc

_NOT_A_LABEL_FILE = re.compile(r"classes|readme.*|licen[cs]e|notes|train|val|valid|test")


class LabelFiles:
    def __init__(self, source: AnnotationFiles, description: Description, context: SourceContext) -> None:
        self._source, self._description, self._context, self._files = source, description, context, context.files
        self._folder = description.folder
        self._label_files = cache(self._list_labels)
        self._label_folders = cache(self._find_label_folders)

    def unused(self, used: set[str]) -> set[str]:
        """Returns the label files, apart from those in `used`, that should each have an image in some split."""
        places = {place for folder in self._description.covered for place in self._label_folders(folder)}
        files = (path for place in places for path in self._label_files(place).values() if path not in used)
        return {path for path in files if not _NOT_A_LABEL_FILE.fullmatch(Path(path).stem.lower())}

    def _find_label_folders(self, image_folder: str) -> list[str]:
        """Returns the folders that hold the labels of an image folder, the likeliest first. Links are not resolved."""
        folder = Path(image_folder)
        parts, places = folder.parts, []
        if marks := [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]:
            places += [Path(*parts[: marks[-1]], name, *parts[marks[-1] + 1 :]) for name in ("labels", "Labels")]
        images = self._source.image_folder(self._folder, self._context)
        if folder.is_relative_to(images):
            below = folder.relative_to(images)
            places += [self._folder / "labels" / below, self._folder / below]
        found = dict.fromkeys(os.path.join(place, "") for place in (*places, folder))
        return [place for place in found if self._label_files(place)]

    def _list_labels(self, folder: str) -> dict[str, str]:
        """Returns the paths of a folder's label files by their stems, which are also there in lower case."""
        names = self._files.listing(Path(folder)).files if self._files.is_folder(Path(folder)) else []
        stems = {nfc(name[:-4]): folder + name for name in names if name[-4:].lower() == ".txt"}
        if stems.get("classes") == f"{folder}classes.txt":
            del stems["classes"]
        return dict(zip(map(str.casefold, stems), stems.values(), strict=True)) | stems

    def of_image(self, folder: str, name: str) -> str | None:
        places, stem = self._label_folders(folder), nfc(name.rpartition(".")[0] or name)
        if self._description.listed_as and (named := self._description.listed_as.get(folder + name)):
            places = [*self._label_folders(named), *places]
        for place in places:
            files = self._label_files(place)
            if path := files.get(stem) or files.get(nfc(name)) or files.get(stem.casefold()):
                return path
        return None
