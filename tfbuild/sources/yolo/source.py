"""YOLO: a data YAML, Darknet's `obj.data` or a folder with `classes.txt`, and a text file of boxes for each image."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

from tfbuild.errors import TfbuildError
from tfbuild.images.boxes import KEYPOINT_FIELDS
from tfbuild.labels.vocabulary import is_background
from tfbuild.model.examples import Boxes, Example, Input
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import Part, annotated, glob_matcher
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.common.class_ids import id_shift, is_placeholder
from tfbuild.sources.common.image_sets import unused_lists, warn_of_unused
from tfbuild.sources.context import SourceContext
from tfbuild.sources.yolo.description import Description, Images, Splits, find_data_file
from tfbuild.sources.yolo.label_files import LabelFiles
from tfbuild.sources.yolo.rows import REPEATED, Extra, RowReader, parse_numbers
from tfbuild.text import counted, decode_text, nfc, shown, some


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
        for path in self.annotation_paths(context):
            description = Description(self, path, context, split_list=self.list)
            yield from _Dataset(self, description, part=part, context=context).read()


class _Dataset:
    """Turns the images of one `Description`, with their label files, into examples."""

    def __init__(self, source: Yolo, description: Description, *, part: Part, context: SourceContext) -> None:
        self._source, self._description, self._context, self._files = source, description, context, context.files
        self._labels = LabelFiles(source, description, context)
        self._root = os.path.join(part.root, "")
        self._included = glob_matcher(source.include) or (lambda key: True)
        self._excluded = glob_matcher(source.exclude) or (lambda key: False)
        self._used: set[Path] = set()  # label files
        self._remarks: dict[str, list[str]] = defaultdict(list)  # the label files that each is about
        self._unlabelled: list[str] = []

    def read(self) -> Iterator[Input]:
        description, splits = self._description, self._description.splits

        def texts() -> Iterator[str]:
            for label in filter(None, (self._labels.of_image(image) for each in splits.values() for _, image in each)):
                with contextlib.suppress(UnicodeError):
                    yield decode_text(self._files.read_bytes(label))

        rows = RowReader(description.names, pose=description.pose, extra=self._source.extra, texts=texts)
        self._declare(description.file, rows)
        for split, images in splits.items():
            yield from self._examples(split, images, rows)
        self._report_labels()
        self._report_lists(splits)

    def _declare(self, path: Path, rows: RowReader) -> None:
        """Declares the classes. Class 0 gets the first id, unless it is a placeholder for the background."""
        names, first_id = dict(self._description.names), self._context.config.labels.first_id
        leads = len(names) > 1 and is_background(names.get(0, ""))
        if skipped := leads and is_placeholder(names[0], lambda: rows.has_class(0), self._context):
            del names[0]
        ids = {index + (first_id or 1) - 1: name for index, name in sorted(names.items())}
        shift = id_shift(ids, path, self._context, guess=int(not skipped))
        for id, name in ids.items():
            self._context.declare(name, id + shift)

    def _examples(self, split: str | None, images: Images, rows: RowReader) -> Iterator[Input]:
        labelled = self._source.labelled
        found = [(key, image, self._labels.of_image(image) if labelled else None) for key, image in images]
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
                example.fields = {field: [] for field in KEYPOINT_FIELDS} if self._description.pose else None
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
        folder = self._description.folder
        if None in splits and not self._source.list and (data_file := find_data_file(folder, self._files)):
            self._context.warn(
                f"the split lists of {shown(data_file)} are not used, since the source's path is not that file. "
                f'To use them, set path = "{self._context.where(data_file)}"'
            )
            return
        folders = [folder, folder.parent] if folder.name.lower() == "labels" else [folder]
        known = () if None in splits else tuple(split[:3] for split in splits if split)
        lists = [
            path
            for path in unused_lists(self._context, folders)
            if path not in self._used
            and path not in self._description.used_lists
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
        files = self._labels.in_covered_folders() if self._source.labelled else set()
        if left := sorted(map(shown, files - self._used - self._description.used_lists)):
            self._context.warn(f"left out {counted(len(left), 'label file')} with no image in any split: {some(left)}")


SOURCE = Yolo
