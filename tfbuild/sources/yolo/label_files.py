"""Finds the label file of each image of a YOLO dataset."""

import re
from functools import cache
from pathlib import Path

from tfbuild.model.names import extension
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

    def in_covered_folders(self) -> set[Path]:
        """Returns the label files that should each have an image in some split."""
        folders = {place for folder in self._description.covered for place in self._label_folders(folder)}
        files = (folder / name for folder in folders for name in self._label_files(folder).values())
        return {path for path in files if not _NOT_A_LABEL_FILE.fullmatch(path.stem.lower())}

    def _find_label_folders(self, folder: Path) -> list[Path]:
        """Returns the folders that hold the labels of an image folder, the likeliest first. Links are not resolved."""
        parts, places = folder.parts, []
        if marks := [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]:
            places += [Path(*parts[: marks[-1]], name, *parts[marks[-1] + 1 :]) for name in ("labels", "Labels")]
        images = self._source.image_folder(self._folder, self._context)
        if folder.is_relative_to(images):
            below = folder.relative_to(images)
            places += [self._folder / "labels" / below, self._folder / below]
        return [place for place in dict.fromkeys((*places, folder)) if self._label_files(place)]

    def _list_labels(self, folder: Path) -> dict[str, str]:
        names = self._files.listing(folder).files if self._files.is_folder(folder) else []
        stems = {nfc(name[:-4]): name for name in names if extension(name) == "txt" and name != "classes.txt"}
        return {stem.casefold(): name for stem, name in stems.items()} | stems

    def of_image(self, image: Path) -> Path | None:
        stem = nfc(image.stem if extension(image.name) else image.name)
        listed = self._label_folders(named) if (named := self._description.listed_as.get(image)) else ()
        for folder in (*listed, *self._label_folders(image.parent)):
            files = self._label_files(folder)
            if name := files.get(stem) or files.get(nfc(image.name)) or files.get(stem.casefold()):
                return folder / name
        return None
