"""YOLO: a data YAML, Darknet's `obj.data` or a folder with `classes.txt`, and a text file of boxes for each image."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, compress, filterfalse, groupby
from operator import itemgetter, not_
from pathlib import Path
from typing import Literal, NamedTuple

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.annotation_files import AnnotationFiles, OutlinedObjects
from tfbuild.formats.base import Part
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.class_ids import id_shift, is_placeholder
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.unused_lists import goes_into_train, refuse_held_out, unused_lists, warn_of_unused
from tfbuild.formats.yolo.description import (
    Description,
    Image,
    Images,
    Splits,
    describe,
    find_data_file,
    held_out_lists,
)
from tfbuild.formats.yolo.rows import (
    REMARKS,
    REPEATED,
    Answers,
    Extra,
    RowReader,
    Undecided,
    boxes_are_tracked,
    has_class,
    one_is_an_id,
    parse_numbers,
)
from tfbuild.kinds.boxes import KEYPOINT_FIELDS
from tfbuild.labels.vocabulary import is_background
from tfbuild.model.examples import Boxes, Example, Input, Rejected
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.text_files import text_of
from tfbuild.text import counted, escaped, nfc, shown, some

_NOT_A_LABEL_FILE = re.compile(r"classes|readme.*|licen[cs]e|notes|train|val|valid|test")
_NO_ANSWERS = Answers()

_Labelled = tuple[str, str, str, str]  # an `Image`, and the path of its label file or blank
_Parsed = tuple[Example | Rejected, list[str]]  # with the remarks on its label file


class Yolo(OutlinedObjects, frozen=True):
    unlabelled: Literal["keep", "skip"] | None = None
    list: str | None = None
    extra: Extra | None = None

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        if not is_folder:
            return ()
        return ("../images",) if path.name.lower() == "labels" else ("images",)

    def read(self, part: Part, context: SourceContext) -> Reading:
        self.require_boxes(context)
        for path in context.paths(self.path):
            description = describe(self, path, context, split_list=self.list)
            yield from _Dataset(self, description, part=part, context=context).read()


SOURCE = Yolo


class _Dataset:
    """Turns the images of one `Description`, with their label files, into examples."""

    def __init__(self, source: Yolo, description: Description, *, part: Part, context: SourceContext) -> None:
        self._source, self._description, self._context, self._files = source, description, context, context.files
        self._labels = _LabelFiles(source, description, context)
        self._root = os.path.join(part.root, "")
        self._wanted, self._excluded = source.wanted(), source.excluded()
        self._used: set[str] = set()  # label files
        self._unlabelled: list[str] = []

    def read(self) -> Reading:
        description, splits = self._description, self._description.splits
        labels = {split: self._labels_of(images) for split, images in splits.items()}
        shared = self._shared(labels)

        def texts() -> Iterator[str]:
            for label in filter(None, chain.from_iterable(labels.values())):
                with contextlib.suppress(BadExample):  # its own example reports that
                    yield self._files.read_text(Path(label))

        def question(work_out: Callable[[Iterable[str]], bool]) -> Callable[[], bool]:
            return self._context.blocks.question(f"{description.file}: {work_out.__name__}", lambda: work_out(texts()))

        source, answers = self._source, Answers(question(boxes_are_tracked), question(one_is_an_id))
        rows = RowReader(description.names, description.pose, source.extra, source.masks)
        self._declare(description.file, lambda: has_class(0, texts()))
        for split, images in splits.items():
            settings = _Settings(rows, split, shared, self._root, self._context.folder, source.encoding)
            found = runs(self._with_labels(split, images, labels[split]), lambda each: text_bytes(each[0]))
            yield [Block(run, settings, _parse, partial(self._link, run, settings, answers)) for run in found]
        self._report_labels()
        self._report_lists(splits)

    def _declare(self, path: Path, uses_first: Callable[[], bool]) -> None:
        """Declares the classes. Class 0 gets the first id, unless it is a placeholder for the background."""
        names, first_id = dict(self._description.names), self._context.config.labels.first_id
        leads = len(names) > 1 and is_background(names.get(0, ""))
        if skipped := leads and is_placeholder(names[0], uses_first, self._context):
            del names[0]
        ids = {index + (first_id or 1) - 1: name for index, name in sorted(names.items())}
        shift = id_shift(ids, path, self._context, guess=int(not skipped))
        for id, name in ids.items():
            self._context.declare(name, id + shift)

    def _labels_of(self, images: Images) -> list[str]:
        return self._labels.of_images(images) if self._source.labelled else [""] * len(images)

    def _shared(self, labels: dict[str | None, list[str]]) -> dict[str, list[str]]:
        """Returns the label files that fit several images, such as 1.jpg and 1.png, each with the names of those.

        An image that also has a file of its whole name gets that one in `labels`.
        """
        counts = Counter(filter(None, chain.from_iterable(labels.values())))
        if len(counts) == counts.total():
            return {}
        names = defaultdict(set)
        for split, images in self._description.splits.items():
            for at, (image, label) in enumerate(zip(images, labels[split], strict=True)):
                if counts[label] > 1 and self._is_wanted(image):
                    labels[split][at] = label = self._labels.own_file(*image[1:]) or label
                    names[label].add(image[2])
        return {label: sorted(each) for label, each in names.items() if len(each) > 1}

    def _with_labels(self, split: str | None, images: Images, labels: list[str]) -> Iterator[_Labelled]:
        """Yields each image of a split that is not left out, with its label file."""
        if not self._source.labelled:
            return ((*image, "") for image in images)
        self._used.update(labels)
        unlabelled = [image[0] for image in compress(images, map(not_, labels)) if self._is_wanted(image)]
        if unlabelled and not any(labels):
            raise TfbuildError(
                f"{shown(images[0][1])} has no label files, under labels or beside the images. Restore them, "
                + (f'set exclude = "{split}", ' if split else "")
                + "or set labelled = false."
            )
        self._unlabelled += unlabelled
        labelled = ((*image, label) for image, label in zip(images, labels, strict=True))
        return compress(labelled, labels) if self._source.unlabelled == "skip" else labelled

    def _is_wanted(self, image: Image) -> bool:
        key, folder, name = image
        return self._wanted(key, (folder + name).removeprefix(self._root))

    def _link(
        self, run: list[_Labelled], settings: "_Settings", answers: Answers, parsed: Iterable[_Parsed | None]
    ) -> Iterator[Input]:
        """Reads the files that the parse left undecided, and counts the remarks."""
        for image, each in zip(run, parsed, strict=True):
            example, remarks = each or _parse_one(image, settings, self._files.read_bytes, answers)
            for remark in remarks:
                self._context.blocks.remark(remark, shown(image[3]))
            yield example

    def _report_lists(self, splits: Splits) -> None:
        """Tells of lists that go unused, unless the split that each is named after has been read in another way."""
        folder = self._description.folder
        unsplit = [] if self._source.list else splits.get(None, [])

        def names_an_example(path: Path) -> bool:
            listed = set(map(str, self._description.listed(path)))
            return any(image[1] + image[2] in listed and self._is_wanted(image) for image in unsplit)

        if unsplit and (data_file := find_data_file(folder, self._files)):
            remedy = f'To use them, set path = "{self._context.where(data_file)}"'
            unused = f"the split lists of {shown(data_file)} are not used, since the source's path is not that file"
            held_out = held_out_lists(data_file, self._files) if goes_into_train(self._context, self._source) else []
            if any(map(names_an_example, held_out)):
                raise ConfigError(f"{unused}. {remedy}. To ignore them, set resplit = true.")
            self._context.warn(f"{unused}. {remedy}")
            return
        folders = [folder, folder.parent] if folder.name.lower() == "labels" else [folder]
        known = () if None in splits else tuple(split[:3] for split in splits if split)
        lists = [
            path
            for path in unused_lists(self._context, folders)
            if str(path) not in self._used
            and path not in self._description.used_lists
            and not path.stem.lower().startswith(known)
            and not self._excluded(path.stem.lower())
        ]
        refuse_held_out(self._context, self._source, lists if unsplit else [], names_an_example)
        warn_of_unused(self._context, self._source, lists)

    def _report_labels(self) -> None:
        for remark in REMARKS:
            if cases := self._context.blocks.take_remarks(remark):
                self._context.warn(f"{counted(cases.count, 'label file')} ({cases.some()}) with {remark}")
        files = self._labels.unused(self._used) if self._source.labelled else set()
        left = sorted(files - set(map(str, self._description.used_lists)))
        if keys := self._unlabelled:
            images = f"{counted(len(keys), 'image')} with no label file ({some(keys)})"
            if self._source.unlabelled == "skip":
                self._context.warn(f"left out {images}")
            elif self._source.unlabelled is None:
                _refuse_strays(keys, left)
                self._context.warn(f'kept {images} as having no objects. To leave them out, set unlabelled = "skip"')
        self._context.warn_left_out([*map(shown, left)], "label file", "with no image in any split")


def _refuse_strays(unlabelled: list[str], unused: list[str]) -> None:
    """An image without a label file has no objects, unless its file merely lies elsewhere or is spelled otherwise."""

    def letters(path: str) -> str:
        return re.sub(r"[\W_]", "", Path(path).stem).casefold()

    strays = {letters(path): path for path in unused}
    for key in unlabelled if strays else ():
        if stray := strays.get(letters(key)):
            raise ConfigError(
                f"{key} has no label file, and {shown(stray)} has no image. If they belong together, move or rename "
                'one. Otherwise set unlabelled = "keep" (the image has no objects) or "skip" on the source.'
            )


# The example of each image


class _Settings(NamedTuple):
    rows: RowReader
    split: str | None
    shared: dict[str, list[str]]  # see `_Dataset._shared`
    root: str  # the part's
    folder: Path  # the dataset's
    encoding: str | None


def _parse(run: list[_Labelled], settings: _Settings, read: Read) -> Iterator[_Parsed | None]:
    """Yields None for a file whose rows depend on the other files."""
    for image in run:
        try:
            yield _parse_one(image, settings, read, _NO_ANSWERS)
        except Undecided:
            yield None


def _parse_one(image: _Labelled, settings: _Settings, read: Read, answers: Answers) -> _Parsed:
    key, folder, name, label = image
    example = Example(key, (folder + name).removeprefix(settings.root), split=settings.split, boxes=Boxes([]))
    example.fields = {field: [] for field in KEYPOINT_FIELDS} if settings.rows.pose else None
    if not label:
        return example, []
    place, _, file = label.rpartition("/")
    example.where = _where_below(place, settings.folder) + escaped(file)
    if fits := settings.shared.get(label):
        text = f"its label file fits several images ({some(fits)}). Rename or exclude all but one"
        return Rejected(example, Problem(text, Reason.AMBIGUOUS_NAME)), []
    boxes, remarks, line, problem = {}, set[str](), 0, None
    try:
        for text in text_of(read(label), label, settings.encoding).splitlines():
            line += 1
            if (row := parse_numbers(text)) in boxes:
                remarks.add(REPEATED)
            elif row:
                boxes[row] = settings.rows.box(row, remarks, answers)
    except BadExample as error:
        example.where += f", line {line}" if line else ""
        problem = error.problem
    example.boxes = Boxes(list(boxes.values()), upright=True)  # as Ultralytics and OpenCV load it
    return Rejected(example, problem) if problem else example, sorted(remarks)


@lru_cache(64)
def _where_below(folder: str, dataset: Path) -> str:
    return where_below(Path(folder or "/"), dataset)


# The label file of each image


class _LabelFiles:
    def __init__(self, source: AnnotationFiles, description: Description, context: SourceContext) -> None:
        self._source, self._description, self._context, self._files = source, description, context, context.files
        self._folder = description.folder
        self._label_files = cache(self._list_labels)
        self._label_folders = cache(self._find_label_folders)

    def unused(self, used: set[str]) -> set[str]:
        """Returns the label files, apart from those in `used`, that should each have an image in some split."""
        places = {place for folder in self._description.covered for place in self._label_folders(folder)}
        files = (path for place in places for path in filterfalse(used.__contains__, self._label_files(place).values()))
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
        if (joined := "".join(stems)) == joined.casefold():
            return stems
        return dict(zip(map(str.casefold, stems), stems.values(), strict=True)) | stems

    def of_images(self, images: Images) -> list[str]:
        """Returns the path of each image's label file, or blank if it has none."""
        labels, listed_as = [], self._description.listed_as
        for folder, neighbours in groupby(images, itemgetter(1)):
            places = self._label_folders(folder)
            # Nearly every label has its image's exact stem, in the likeliest folder.
            usual = self._label_files(places[0]) if places and not listed_as else {}
            labels += [usual.get(name.rpartition(".")[0]) or self._of_image(folder, name) for _, _, name in neighbours]
        return labels

    def own_file(self, folder: str, name: str) -> str:
        """Returns the label file that has an image's whole name, such as `1.png.txt`, or blank."""
        found = (self._label_files(place).get(nfc(name)) for place in self._label_folders(folder))
        return next(filter(None, found), "")

    def _of_image(self, folder: str, name: str) -> str:
        named, stem = self._description.listed_as.get(folder + name), nfc(name.rpartition(".")[0] or name)
        for place in (*(self._label_folders(named) if named else ()), *self._label_folders(folder)):
            files = self._label_files(place)
            if path := files.get(stem) or files.get(nfc(name)) or files.get(stem.casefold()):
                return path
        return ""
