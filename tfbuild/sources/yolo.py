"""YOLO: a data YAML, or a folder with `classes.txt`, and a text file of boxes for each image."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from tfbuild.codec.boxes import KEYPOINT_FIELDS
from tfbuild.errors import BadExample, TfbuildError
from tfbuild.model import Boxes, Example
from tfbuild.sources.common.annotation_files import AnnotationFiles, example_at, tidy_names
from tfbuild.sources.common.reader import SPLIT_FOLDERS, Reader, extension, locate
from tfbuild.sources.common.source import Part, glob_matcher
from tfbuild.sources.common.yolo_rows import Pose, parse_row
from tfbuild.text import counted, decode_text, nfc, shown, some

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_CLASS_LISTS = tuple(folder + name for name in CLASS_FILES for folder in ("", "labels/", "images/"))
_YAMLS = ("data.yaml", "data.yml", "dataset.yaml")
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_NO_LABEL_FILE = re.compile(r"classes|readme.*|licen[cs]e|notes|train|val|valid|test")

Images = list[tuple[str, Path]]  # each with its key


class Yolo(AnnotationFiles, frozen=True):
    unlabelled: Literal["keep", "skip"] = "keep"

    layout: ClassVar[str] = "detection"

    def usual_places(self, path: Path) -> tuple[str, ...]:
        if not path.is_dir():
            return ()
        return ("../images",) if path.name.lower() == "labels" else ("images",)

    def read(self, part: Part, reader: Reader) -> Iterator[Example]:
        self.require_boxes(reader)
        base = reader.glob_base(self.path)
        for path in self.annotation_paths(reader):
            is_folder = reader.is_folder(path)
            folder = path if is_folder else path.parent
            prefix = "" if path == base or folder == base else f"{folder.relative_to(base).as_posix()}/"
            dataset = _Dataset(self, part, reader, folder)
            file = next(filter(reader.is_file, (path / name for name in (*_YAMLS, *_CLASS_LISTS))), None)
            if is_folder and file is None:
                raise TfbuildError(
                    f"{shown(path)} has no classes.txt. Add it, or set the source's path to the data YAML."
                )
            file = file or path
            is_list = extension(file.name) in ("txt", "names", "labels")
            for split, images in dataset.of_folder(file, prefix) if is_list else dataset.of_yaml(file, prefix):
                yield from dataset.examples(split, images)
            dataset.report()


class _Dataset:
    def __init__(self, source: Yolo, part: Part, reader: Reader, folder: Path) -> None:
        self._source, self._reader, self._folder = source, reader, folder
        self._root = os.path.join(part.root, "")
        self._included = glob_matcher(source.include) or (lambda key: True)
        self._excluded = glob_matcher(source.exclude) or (lambda key: False)
        self._names: dict[int, str] = {}
        self._pose: Pose | None = None
        self._label_files = cache(self._list_labels)
        self._label_folders = cache(self._find_label_folders)
        self._used: set[Path] = set()
        self._covered: set[Path] = set()  # the folders in which every image is known, and so every label has one

    def of_folder(self, classes: Path, prefix: str) -> Iterator[tuple[str | None, Images]]:
        self._declare(self._class_list(classes), classes)
        by_split: dict[str | None, Images] = {}
        for name, image in self._walk(self._source.image_folder(self._folder, self._reader)):
            top = name.partition("/")[0].lower()
            by_split.setdefault(top if top in SPLIT_FOLDERS else None, []).append((prefix + name, image))
        yield from by_split.items()

    def of_yaml(self, path: Path, prefix: str) -> Iterator[tuple[str | None, Images]]:
        from tfbuild.sources.common.yaml_files import parse_yaml

        data = parse_yaml(self._reader.read_text(path), path)
        settings = {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
        settings = {key: value for key, value in settings.items() if value not in _NULLS}
        if not (splits := sorted(SPLIT_FOLDERS & settings.keys())):
            raise TfbuildError(f"{shown(path)} is not a YOLO data file. Add train, val or test, with its image folder.")
        self._declare(self._class_names(settings, path), path)
        self._pose = _pose(settings.get("kpt_shape"), path)
        for split in (split for split in splits if not self._excluded(split)):
            entries, images = _texts(settings[split], split, path), []
            for entry in entries:
                found = self._locate(entry, _texts(settings.get("path", "."), "path", path)[0], split, path)
                is_folder = self._reader.is_folder(found)
                named = self._walk(found) if is_folder else self._listed(found)
                if len(entries) > 1 or not is_folder:  # names alone may then repeat
                    named = [(example_at(str(image), f"{self._folder}/", "").key, image) for _, image in named]
                images += [(f"{split}/{prefix}{name}", image) for name, image in named]
            if entries and not images:
                raise TfbuildError(f'{shown(path)}: {split} has no images. Restore them, or set exclude = "{split}".')
            yield split, images

    def _class_list(self, path: Path) -> dict[int, str]:
        return dict(enumerate(filter(None, map(str.strip, self._reader.read_text(path).splitlines()))))

    def _class_names(self, settings: dict[str, Any], path: Path) -> dict[int, str]:
        given, count = settings.get("names"), _texts(settings.get("nc", ""), "nc", path)[0]
        if isinstance(given, str):
            names = self._class_list(self._locate(given, ".", "names", path))
        elif isinstance(given, dict):
            if not all(re.fullmatch(r"[0-9]{1,9}", key) for key in given):
                raise TfbuildError(f"{shown(path)}: names needs a number before each name, as in `0: cat`. Correct it.")
            names = dict(zip(map(int, given), _texts(list(given.values()), "names", path), strict=True))
        elif given is None and re.fullmatch(r"[0-9]{1,5}", count):
            names = {index: str(index) for index in range(int(count))}
        else:
            names = dict(enumerate(_texts(given or [], "names", path)))
        if count.lstrip("0") not in ("", str(len(names)), str(max(names, default=0) + 1)):
            raise TfbuildError(f"{shown(path)}: nc is {count}, but there are {len(names)} names. Correct one of them.")
        return names

    def _declare(self, names: dict[int, str], path: Path) -> None:
        if self._source.labelled and not names:
            raise TfbuildError(f"{shown(path)} has no names of classes. List them, in the order of their numbers.")
        self._names, first_id = tidy_names(names, path, self._reader), self._reader.config.labels.first_id
        for index, name in sorted(self._names.items()):
            self._reader.declare(name, index + (1 if first_id is None else first_id))

    def _locate(self, entry: str, root: str, key: str, yaml: Path) -> Path:
        """As written; else beside the YAML, without the `../` or the other machine's folders in front."""
        here, parts = self._folder, [part for part in re.split(r"[/\\]", entry) if part not in ("", ".", "..")]
        top = here if self._source.images is None else locate(self._reader.folder, self._source.images)
        usual = [locate(locate(top, root), entry), locate(top, entry), top.joinpath(*parts)]
        if found := next(filter(self._reader.exists, usual), None):
            return found
        moved = [
            locate(locate(here.parent, root), entry),
            *(top.joinpath(*parts[at:]) for at in range(1, len(parts) - 1)),
        ]
        if found := next(filter(self._reader.exists, moved), None):
            self._reader.warn(f"{shown(yaml)}: {key} is {entry}, which does not exist; {shown(found)} is used")
            return found
        remedy = f', or set exclude = "{key}" on its source' if key in SPLIT_FOLDERS else ""
        raise TfbuildError(f"{shown(yaml)}: {key} is {entry}, which does not exist. Correct it{remedy}.")

    def _walk(self, folder: Path) -> Images:
        images = []
        for prefix, names in self._reader.walk(folder):
            self._covered.add(below := folder / prefix)
            images += [(prefix + name, below / name) for name in names if self._reader.is_image(below, name)]
        return images

    def _listed(self, path: Path) -> Images:
        images = []
        for line in filter(None, map(str.strip, self._reader.read_text(path).splitlines())):
            parts = [part for part in re.split(r"[/\\]", line) if part]
            tails = (self._folder.joinpath(*parts[at:]) for at in range(len(parts) - 1))
            places = dict.fromkeys((locate(path.parent, line), *(Path(os.path.normpath(tail)) for tail in tails)))
            images.append((line, next(filter(self._reader.is_file, places), next(iter(places)))))
        return images

    def _find_label_folders(self, folder: Path) -> list[Path]:
        """Where the labels of an image folder may lie, the likeliest first. Links are not resolved."""
        parts, places = folder.parts, []
        if marks := [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]:
            places += [Path(*parts[: marks[-1]], name, *parts[marks[-1] + 1 :]) for name in ("labels", "Labels")]
        images = self._source.image_folder(self._folder, self._reader)
        if folder.is_relative_to(images):
            below = folder.relative_to(images)
            places += [self._folder / "labels" / below, self._folder / below]
        return [place for place in dict.fromkeys((*places, folder)) if self._label_files(place)]

    def _list_labels(self, folder: Path) -> dict[str, str]:
        names = self._reader.listing(folder).files if self._reader.is_folder(folder) else []
        stems = {nfc(name[:-4]): name for name in names if extension(name) == "txt" and name != "classes.txt"}
        return {stem.casefold(): name for stem, name in stems.items()} | stems

    def _label_file(self, image: Path) -> Path | None:
        stem = nfc(image.stem if extension(image.name) else image.name)
        for folder in self._label_folders(image.parent):
            files = self._label_files(folder)
            if name := files.get(stem) or files.get(nfc(image.name)) or files.get(stem.casefold()):
                return folder / name
        return None

    def examples(self, split: str | None, images: Images) -> Iterator[Example]:
        labelled = self._source.labelled
        found = [(key, image, self._label_file(image) if labelled else None) for key, image in images]
        self._used.update(label for _, _, label in found if label)
        wanted = any(self._included(nfc(key)) and not self._excluded(nfc(key)) for key, _ in images)
        if labelled and wanted and not any(label for _, _, label in found):
            raise TfbuildError(
                f"{shown(images[0][1].parent)} has no label files, under labels or beside the images. Restore them, "
                + (f'set exclude = "{split}", ' if split else "")
                + "or set labelled = false."
            )
        skipping = labelled and self._source.unlabelled == "skip"
        for key, image, label in found:
            if label or not skipping:
                example = Example(key, str(image).removeprefix(self._root), split=split, boxes=Boxes([]))
                example.fields = {field: [] for field in KEYPOINT_FIELDS} if self._pose else None
                if label:
                    self._read_labels(label, example)
                yield example

    def _read_labels(self, path: Path, example: Example) -> None:
        example.where, boxes, line = self._reader.where(path), [], 1
        try:
            for text in decode_text(self._reader.read_bytes(path)).splitlines():
                if box := parse_row(text, self._names, self._pose):
                    boxes.append(box)
                line += 1
        except UnicodeError:
            example.problem = "its label file is not text. Save it as UTF-8"
        except BadExample as error:
            example.where, example.problem = f"{example.where}, line {line}", str(error)
        example.boxes = Boxes(boxes)

    def report(self) -> None:
        folders = {place for folder in self._covered if self._source.labelled for place in self._label_folders(folder)}
        files = {folder / name for folder in folders for name in self._label_files(folder).values()}
        if left := sorted(
            shown(path) for path in files - self._used if not _NO_LABEL_FILE.fullmatch(path.stem.lower())
        ):
            self._reader.warn(f"left out {counted(len(left), 'label file')} with no image: {some(left)}")


def _texts(value: Any, key: str, path: Path) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and "\0" not in each for each in values) or (key in ("nc", "path") and not values):
        raise TfbuildError(f"{shown(path)}: {key} holds a nested list or table, where text belongs. Correct it.")
    return values


def _pose(shape: Any, path: Path) -> Pose | None:
    if shape is None:
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]{0,4}) ([23])", " ".join(_texts(shape, "kpt_shape", path)))):
        raise TfbuildError(f"{shown(path)}: kpt_shape is not [KEYPOINTS, 2] or [KEYPOINTS, 3]. Correct it.")
    return int(match[1]), int(match[2])


SOURCE = Yolo
