"""YOLO: a data YAML, Darknet's `obj.data` or a folder with `classes.txt`, and a text file of boxes for each image."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from tfbuild.errors import TfbuildError
from tfbuild.images.boxes import KEYPOINT_FIELDS
from tfbuild.labels.vocabulary import is_background
from tfbuild.model.examples import Boxes, Example, Input
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import Part, annotated, glob_matcher
from tfbuild.sources.common.annotation_files import AnnotationFiles, id_shift, tidy_names
from tfbuild.sources.common.image_sets import list_paths, unused_lists, warn_of_unused
from tfbuild.sources.common.named_images import example_at
from tfbuild.sources.common.placeholders import is_placeholder
from tfbuild.sources.context import SPLIT_FOLDERS, SourceContext
from tfbuild.sources.yolo import darknet
from tfbuild.sources.yolo.rows import REPEATED, Extra, Pose, RowReader, parse_numbers
from tfbuild.text import counted, decode_text, nfc, shown, some

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_CLASS_LISTS = tuple(folder + name for name in CLASS_FILES for folder in ("", "labels/", "images/"))
_YAMLS = ("data.yaml", "data.yml", "dataset.yaml")
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_NO_LABEL_FILE = re.compile(r"classes|readme.*|licen[cs]e|notes|train|val|valid|test")

Images = list[tuple[str, Path]]  # each with its key
Splits = dict[str | None, Images]


class Yolo(AnnotationFiles, frozen=True):
    unlabelled: Literal["keep", "skip"] = "keep"
    list: str | None = None
    extra: Extra | None = None

    layout: ClassVar[str] = "detection"

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        if not is_folder:
            return ()
        return ("../images",) if path.name.lower() == "labels" else ("images",)

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        self.require_boxes(context)
        base = context.files.glob_base(self.path)
        for path in self.annotation_paths(context):
            is_folder = context.files.is_folder(path)
            folder = path if is_folder else path.parent
            prefix = "" if path == base or folder == base else f"{folder.relative_to(base).as_posix()}/"
            file = _main_file(path, context) if is_folder else path
            yield from _Dataset(self, part, context, folder, prefix).read(file)


def _main_file(folder: Path, context: SourceContext) -> Path:
    """A list of classes comes before `obj.data`, whose splits would move those of a dataset that is already built."""
    file = next(filter(context.files.is_file, (folder / name for name in (*_YAMLS, *_CLASS_LISTS))), None)
    if found := file or _data_file(folder, context):
        return found
    raise TfbuildError(
        f"{shown(folder)} has no classes.txt. Add it, or set the source's path to the data YAML or to obj.data."
    )


def _data_file(folder: Path, context: SourceContext) -> Path | None:
    names = [name for name in context.files.listing(folder).files if extension(name) == "data"]
    return folder / min(names, key=lambda name: name != "obj.data") if len(names) == 1 or "obj.data" in names else None


class _Dataset:
    def __init__(self, source: Yolo, part: Part, context: SourceContext, folder: Path, prefix: str) -> None:
        self._source, self._context, self._folder, self._prefix = source, context, folder, prefix
        self._files = context.files
        self._root = os.path.join(part.root, "")
        self._included = glob_matcher(source.include) or (lambda key: True)
        self._excluded = glob_matcher(source.exclude) or (lambda key: False)
        self._names: dict[int, str] = {}
        self._pose: Pose | None = None
        self._label_files = cache(self._list_labels)
        self._label_folders = cache(self._find_label_folders)
        self._used: set[Path] = set()  # label files and lists
        self._covered: set[Path] = set()  # the folders in which every image is known, and so every label has one
        self._listed_as: dict[Path, Path] = {}  # the folder that a list names for an image that lies elsewhere
        self._remarks: dict[str, list[str]] = defaultdict(list)  # the label files that each is about
        self._unlabelled: list[str] = []

    def read(self, file: Path) -> Iterator[Input]:
        if extension(file.name) in ("txt", "names", "labels"):
            splits = self._of_folder(file)
        else:
            splits = self._of_darknet(file) if extension(file.name) == "data" else self._of_yaml(file)

        def texts() -> Iterator[str]:
            for label in filter(None, (self._label_file(image) for each in splits.values() for _, image in each)):
                with contextlib.suppress(UnicodeError):
                    yield decode_text(self._files.read_bytes(label))

        rows = RowReader(self._names, self._pose, self._source.extra, texts)
        self._declare(file, rows)
        for split, images in splits.items():
            yield from self._examples(split, images, rows)
        self._report_labels()
        self._report_lists(splits)

    def _of_folder(self, classes: Path) -> Splits:
        folder = self._source.image_folder(self._folder, self._context)
        images = [] if self._source.list else self._walk(folder)
        if not (images or self._source.list) and (data_file := _data_file(self._folder, self._context)):
            return self._of_darknet(data_file)
        self._set_names(self._class_list(classes), classes)
        if self._source.list:
            return self._of_list(self._source.list)
        splits: Splits = {}
        for name, image in images:
            top = name.partition("/")[0].lower()
            splits.setdefault(top if top in SPLIT_FOLDERS else None, []).append((self._prefix + name, image))
        return splits

    def _of_list(self, written: str) -> Splits:
        images = [image for path in list_paths(self._context, written) for image in self._listed(path)]
        if not images:
            raise TfbuildError(f"{shown(self._files.locate(written))} lists no images. Correct or remove it.")
        top = self._source.image_folder(self._folder, self._context)
        return {None: [(self._prefix + _key(image, top), image) for image in images]}

    def _of_darknet(self, path: Path) -> Splits:
        settings = darknet.parse_data_file(self._files.read_text(path), path)

        def find(key: str) -> Path:
            if found := next(
                filter(self._files.is_file, darknet.places(self._files, self._folder, settings[key])), None
            ):
                return found
            raise _missing(path, key, settings[key])

        names = self._class_list(find("names")) if "names" in settings else {}
        if (count := settings.get("classes", "")).lstrip("0") not in ("", str(len(names))) and names:
            self._context.warn(f"{shown(path)}: classes is {count}, but there are {len(names)} names, which are used")
        self._set_names(names, path)
        if self._source.list:
            return self._of_list(self._source.list)
        top = self._folder if self._source.images is None else self._files.locate(self._source.images)
        splits: Splits = {}
        for split in sorted(self._split_names(settings, path), key=lambda name: name != "train"):
            if (file := find(split)) in self._used:  # Darknet wants a valid list, so people repeat train's
                self._context.warn(f"{shown(path)}: {split} repeats the list {file.name}, and is left out")
            elif images := self._listed(file):
                splits[split] = [(f"{split}/{self._prefix}{_key(image, top)}", image) for image in images]
            else:
                raise _no_images(path, split)
        if not any(map(self._excluded, settings)):
            self._covered.update(image.parent for images in splits.values() for _, image in images)
        return splits

    def _of_yaml(self, path: Path) -> Splits:
        from tfbuild.parsing.yaml_files import parse_yaml

        data = parse_yaml(self._files.read_text(path), path)
        settings = {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
        settings = {key: value for key, value in settings.items() if value not in _NULLS}
        split_names = [] if self._source.list else self._split_names(settings, path)
        self._set_names(self._class_names(settings, path), path)
        self._pose = _pose(settings.get("kpt_shape"), path)
        splits = self._of_list(self._source.list) if self._source.list else {}
        for split in split_names:
            entries, images = _texts(settings[split], split, path), []
            for entry in entries:
                found = self._locate(entry, _texts(settings.get("path", "."), "path", path)[0], split, path)
                is_folder = self._files.is_folder(found)
                named = self._walk(found) if is_folder else [("", image) for image in self._listed_in_yaml(found)]
                if len(entries) > 1 or not is_folder:  # names alone may then repeat
                    named = [(_key(image, self._folder), image) for _, image in named]
                images += [(f"{split}/{self._prefix}{name}", image) for name, image in named]
            if entries and not images:
                raise _no_images(path, split)
            splits[split] = images
        return splits

    def _split_names(self, settings: dict[str, Any], path: Path) -> list[str]:
        if not (splits := sorted(SPLIT_FOLDERS & settings.keys())):
            raise TfbuildError(f"{shown(path)} is not a YOLO data file. Add train, val or test, with its images.")
        for key, value in settings.items():  # CVAT lets a subset have any name
            is_list = isinstance(value, str) and extension(value) == "txt" and key not in (*splits, "names", "labels")
            if is_list and not self._excluded(key):
                self._context.warn(
                    f"{shown(path)}: {key} is not train, val or test, so {value} is not read. "
                    f'Give it a source with list and split, and set exclude = "{key}" on this one'
                )
        return [split for split in splits if not self._excluded(split)]

    def _class_list(self, path: Path) -> dict[int, str]:
        return dict(enumerate(filter(None, map(str.strip, self._files.read_text(path).splitlines()))))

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

    def _set_names(self, names: dict[int, str], path: Path) -> None:
        if self._source.labelled and not names:
            raise TfbuildError(f"{shown(path)} has no names of classes. List them, in the order of their numbers.")
        self._names = tidy_names(names, path, self._context)

    def _declare(self, path: Path, rows: RowReader) -> None:
        """Class 0 gets the first id, unless it is a placeholder for the background. Then class 1 does."""
        names, first_id = dict(self._names), self._context.config.labels.first_id
        leads = len(names) > 1 and is_background(names.get(0, ""))
        if skipped := leads and is_placeholder(names[0], lambda: rows.has_class(0), self._context):
            del names[0]
        ids = {index + (first_id or 1) - 1: name for index, name in sorted(names.items())}
        shift = id_shift(ids, path, self._context, guess=int(not skipped))
        for id, name in ids.items():
            self._context.declare(name, id + shift)

    def _locate(self, entry: str, root: str, key: str, yaml: Path) -> Path:
        """As written; else beside the YAML, without the `../` or the other machine's folders in front."""
        here, parts = self._folder, [part for part in re.split(r"[/\\]", entry) if part not in ("", ".", "..")]
        top = here if self._source.images is None else self._files.locate(self._source.images)
        locate = self._files.locate
        usual = [locate(entry, locate(root, top)), locate(entry, top), top.joinpath(*parts)]
        if found := next(filter(self._files.exists, usual), None):
            return found
        moved = [
            locate(entry, locate(root, here.parent)),
            *(top.joinpath(*parts[at:]) for at in range(1, len(parts) - 1)),
        ]
        if found := next(filter(self._files.exists, moved), None):
            self._context.warn(f"{shown(yaml)}: {key} is {entry}, which does not exist; {shown(found)} is used")
            return found
        raise _missing(yaml, key, entry)

    def _walk(self, folder: Path) -> Images:
        images = []
        for prefix, names in self._files.walk(folder):
            self._covered.add(below := folder / prefix)
            images += [(prefix + name, below / name) for name in names if self._files.is_image(below, name)]
        return images

    def _listed(self, path: Path) -> list[Path]:
        self._used.add(path)
        found = darknet.find_listed(
            self._files,
            darknet.list_lines(self._files, path),
            homes=(path.parent, self._folder),
            images=self._source.image_places(self._folder, self._context)[::-1],
            images_first=self._source.images is not None,
        )
        images = []
        for image, named in found:
            images.append(image)
            if named and named != image.parent:
                self._listed_as[image] = named
        return images

    def _listed_in_yaml(self, path: Path) -> list[Path]:
        """A YAML's list is read line by line, beside the list or the YAML. Only if that finds nothing is more tried."""
        self._used.add(path)
        images, any_exists = [], False
        for line in darknet.list_lines(self._files, path):
            places = dict.fromkeys((self._files.locate(line, path.parent), *darknet.tails(self._folder, line)[:-1]))
            found = next(filter(self._is_spelled_right, places), None)
            any_exists |= found is not None
            images.append(found or next(iter(places)))
        return images if any_exists else self._listed(path)

    def _is_spelled_right(self, image: Path) -> bool:
        below = os.path.relpath(image, self._folder)
        return self._files.is_file(image) and self._files.has_file(str(self._folder), below)

    def _find_label_folders(self, folder: Path) -> list[Path]:
        """Where the labels of an image folder may lie, the likeliest first. Links are not resolved."""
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

    def _label_file(self, image: Path) -> Path | None:
        stem = nfc(image.stem if extension(image.name) else image.name)
        listed = self._label_folders(self._listed_as[image]) if image in self._listed_as else ()
        for folder in (*listed, *self._label_folders(image.parent)):
            files = self._label_files(folder)
            if name := files.get(stem) or files.get(nfc(image.name)) or files.get(stem.casefold()):
                return folder / name
        return None

    def _examples(self, split: str | None, images: Images, rows: RowReader) -> Iterator[Input]:
        labelled = self._source.labelled
        found = [(key, image, self._label_file(image) if labelled else None) for key, image in images]
        self._used.update(label for _, _, label in found if label)
        wanted = {key for key, image in images if self._is_wanted(key, image)}
        if labelled and wanted and not any(label for _, _, label in found):
            raise TfbuildError(
                f"{shown(images[0][1].parent)} has no label files, under labels or beside the images. Restore them, "
                + (f'set exclude = "{split}", ' if split else "")
                + "or set labelled = false."
            )
        skipping = labelled and self._source.unlabelled == "skip"
        for key, image, label in found:
            if labelled and not label and key in wanted:
                self._unlabelled.append(key)
            if label or not skipping:
                example = Example(key, str(image).removeprefix(self._root), split=split, boxes=Boxes([]))
                example.fields = {field: [] for field in KEYPOINT_FIELDS} if self._pose else None
                yield annotated(example, partial(self._read_labels, label, rows)) if label else example

    def _is_wanted(self, key: str, image: Path) -> bool:
        names = (nfc(key), nfc(str(image).removeprefix(self._root)))
        return any(map(self._included, names)) and not any(map(self._excluded, names))

    def _read_labels(self, path: Path, rows: RowReader, example: Example) -> None:
        example.where, boxes, line = self._context.where(path), {}, 1
        remarks: set[str] = set()
        try:
            for text in decode_text(self._files.read_bytes(path)).splitlines():
                if (row := parse_numbers(text)) in boxes:
                    remarks.add(REPEATED)
                elif row:
                    boxes[row] = rows.box(row, remarks)
                line += 1
        except UnicodeError:
            raise BadExample("its label file is not text. Save it as UTF-8") from None
        except BadExample:
            example.where = f"{example.where}, line {line}"
            raise
        finally:
            example.boxes = Boxes(list(boxes.values()))
            for remark in sorted(remarks):
                self._remarks[remark].append(shown(path))

    def _report_lists(self, splits: Splits) -> None:
        """Warns of lists that go unused, unless the split that each is named after has been read in another way."""
        if None in splits and not self._source.list and (data_file := _data_file(self._folder, self._context)):
            self._context.warn(
                f"the split lists of {shown(data_file)} are not used, since the source's path is not that file. "
                f'To use them, set path = "{self._context.where(data_file)}"'
            )
            return
        folders = [self._folder, *([self._folder.parent] if self._folder.name.lower() == "labels" else ())]
        known = () if None in splits else tuple(split[:3] for split in splits if split)
        lists = [
            path
            for path in unused_lists(self._context, folders)
            if path not in self._used
            and not path.stem.lower().startswith(known)
            and not self._excluded(path.stem.lower())
        ]
        warn_of_unused(self._context, self._source, lists)

    def _report_labels(self) -> None:
        for remark, paths in self._remarks.items():
            self._context.warn(f"{counted(len(paths), 'label file')} ({some(paths)}) with {remark}")
        if keys := self._unlabelled:
            images = f"{counted(len(keys), 'image')} with no label file ({some(keys)})"
            if self._source.unlabelled == "skip":
                self._context.warn(f"left out {images}")
            else:
                self._context.warn(f'kept {images} as having no objects. To leave them out, set unlabelled = "skip"')
        folders = {place for folder in self._covered if self._source.labelled for place in self._label_folders(folder)}
        files = {folder / name for folder in folders for name in self._label_files(folder).values()}
        if left := sorted(
            shown(path) for path in files - self._used if not _NO_LABEL_FILE.fullmatch(path.stem.lower())
        ):
            self._context.warn(f"left out {counted(len(left), 'label file')} with no image in any split: {some(left)}")


def _key(image: Path, top: Path) -> str:
    return example_at(str(image), f"{top}/", "").key


def _missing(path: Path, key: str, entry: str) -> TfbuildError:
    remedy = f', or set exclude = "{key}" on its source' if key in SPLIT_FOLDERS else ""
    return TfbuildError(f"{shown(path)}: {key} is {entry}, which does not exist. Correct it{remedy}.")


def _no_images(path: Path, split: str) -> TfbuildError:
    return TfbuildError(f'{shown(path)}: {split} has no images. Restore them, or set exclude = "{split}".')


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
