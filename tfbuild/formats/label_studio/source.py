"""Label Studio's exports of tasks with images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.formats.base import Part
from tfbuild.formats.blocks import Block, BlockLog, Read, Reading, Remark, key_of
from tfbuild.formats.context import SourceContext
from tfbuild.formats.drawings import Annotator, Drawing, DrawnObjects, report_marks
from tfbuild.formats.finder import normalised
from tfbuild.formats.label_studio.tasks import (
    Annotation,
    Controls,
    Recency,
    Task,
    TaskRun,
    default_controls,
    drawing_of,
    has_place,
    labels_of,
    regions_of,
    task_runs,
    tasks_in,
    texts_of,
)
from tfbuild.formats.named_images import ByPosition, NamedImages, Parsed
from tfbuild.fs.source_files import SourceFiles
from tfbuild.kinds.layouts import Layout
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.parsing.tables import names_an_image
from tfbuild.text import nfc, shown, some

_UNFINISHED = "unfinished task"  # the topic of a remark

USUAL_CHOICES = re.compile(r"(?i)(?:choice|label|class)(?:e?s)?")  # names of controls
USUAL_TEXTS = re.compile(r"(?i)caption|descri|transcri|(?<![a-z])text")
_MOST_CLASSES = 20  # in a small export, where few values repeat
_MOST_WORDS = 3  # in most names of classes, and in few captions

_UPLOAD = re.compile(r"(?:^|/)upload/(?:[0-9]+/)?([^/]+)$")
_UPLOAD_PREFIX = re.compile(r"(?:[0-9a-f]{8}|[0-9a-f]{32})-(?=.)")
_HOST = re.compile(r"^[A-Za-z][\w+.-]+://[^/]*")


class LabelStudio(DrawnObjects, frozen=True):
    choices: str | tuple[str, ...] | None = None
    captions: str | tuple[str, ...] | None = None

    def read(self, part: Part, context: SourceContext) -> Reading:
        images, listed = NamedImages(self, part, context), cache(partial(_images_below, context.files))
        for path in self.annotation_files(context):
            images.start_file(path)
            task_images = _TaskImages(images, listed(self.image_folder(path, context)), context.blocks)
            yield _blocks(self, path, context, task_images)
        images.report()
        report_marks(self, context)
        context.warn_of_remarks(_UNFINISHED, "left out", "task", " with no submitted annotation")


SOURCE = LabelStudio


def _names(setting: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (setting,) if isinstance(setting, str) else setting or ()


def _setup_in(path: Path, run: TaskRun) -> "Setup":
    return setup_of(task for _, task in tasks_in(path, run))


def _identity(task: Task) -> str:
    """What the rows of one task have in common. Several projects may have been joined, so the id is not enough."""
    try:
        return key_of(task.id, task.data[image_column(task.data)])
    except BadExample:
        return ""


def _newest_in(path: Path, run: TaskRun) -> dict[str, Recency]:
    """JSON-MIN and CSV have a row for each annotation, with the newest first. This finds each task's newest."""
    flat = (task for _, task in tasks_in(path, run) if task.is_flat)
    return dict(sorted((_identity(task), each.recency) for task in flat for each in task.finished()))


def _find_controls(source: LabelStudio, setup: "Setup", path: Path, layout: Layout) -> Controls:
    controls = Controls(_names(source.choices), has_labels=setup.has_labels)
    if layout.has_captions:
        if source.captions is None and len(setup.captions) > 1:
            raise ConfigError(
                f"{shown(path)} has the texts of several controls ({some(sorted(setup.captions))}). "
                "Name one or more in the source's captions."
            )
        return controls._replace(captions=_names(source.captions) or tuple(setup.captions) or ("caption",))
    if setup.has_labels or not layout.has_boxes:
        return controls
    if source.choices is not None:
        named = (name for name in controls.tags if name in setup.region_choices or name in setup.texts)
        return controls._replace(region_classes=tuple(named))
    if (names := setup.region_classes()) and (len(names) > 1 or not setup.is_choice(names[0])):
        raise ConfigError(
            f"the regions in {shown(path)} have no labels, and their classes may be in {some(names)}. "
            f'Say so on the source, as in choices = "{names[0]}", or set choices = [] if they are all one class.'
        )
    return controls._replace(region_classes=tuple(names))


def _blocks(source: LabelStudio, path: Path, context: SourceContext, images: "_TaskImages") -> list[Block]:
    runs, summary, setup = task_runs(path, context.files), context.blocks.summary, Setup()
    for run in runs:
        setup.merge(summary(run.hash, partial(_setup_in, path, run), Setup))
    controls = _find_controls(source, setup, path, context.layout) if source.labelled else Controls()
    annotator, last_wins = Annotator.of(source, context), source.last_duplicate_wins
    export = _Export(path, context.where(path), annotator, controls, sorted(setup.regions), last_wins, images.hash)
    found = [
        summary(f"newest in {run.hash}", partial(_newest_in, path, run), dict[str, Recency]) if last_wins else {}
        for run in runs
    ]
    newest = dict(sorted(row for rows in found for row in rows.items()))
    return [
        Block(run, (export, {task: newest[task] for task in rows}), _parse, images.link, run.first)
        for run, rows in zip(runs, found, strict=True)
    ]


def _parse(run: TaskRun, settings: tuple["_Export", dict[str, Recency]], _: Read) -> Iterator[Parsed]:
    export, newest = settings
    for place, task in tasks_in(export.path, run):
        where = f"{export.where}, {place}"
        try:
            url = task.data[image_column(task.data)]
        except BadExample as error:
            yield ByPosition(Rejected(Example(f"{export.path.name}, {place}", where=where), error.problem))
            continue
        if export.annotator.labelled and not task.finished():
            yield Remark(_UNFINISHED, path_in(url).rpartition("/")[2])
        elif not (newest and any(each.recency < newest.get(_identity(task), ()) for each in task.finished())):
            yield export.annotator.annotated(url, Example("", where=where), partial(export.drawing, task))


class _Export(Struct, frozen=True):
    """The settings under which the tasks of one file are parsed."""

    path: Path
    where: str
    annotator: Annotator
    controls: Controls
    regions: list[str]  # as in `Setup`
    last_wins: bool
    images: str  # the hash of the `_TaskImages`

    def drawing(self, task: Task) -> Drawing:
        """Raises BadExample."""
        for name in self.regions if task.is_flat else ():
            if task.data.get(name):
                raise BadExample(f'has {task.data[name]!r:.40} in "{name}", where regions belong. Export it again')
        controls, finished = self.controls, task.finished()
        if self.last_wins:
            finished = [max(reversed(finished), key=lambda each: each.recency)]
        takes_tags = not (self.annotator.has_boxes or controls.captions)
        if takes_tags and not controls.tags and len(names := default_controls(task, finished[0])) > 1:
            raise BadExample(f"has the choices of several controls ({some(names)}). Name one or more in choices")
        first, *others = (drawing_of(task, each, controls) for each in finished)
        marks = first.shapes, {*first.tags}, first.captions
        if any((other.shapes, {*other.tags}, other.captions) != marks for other in others):
            raise BadExample(
                f"has {len(finished)} annotations that differ. Keep one, or mark one as the ground truth",
                setting='set on_duplicate = "last"',
            )
        return first


# The labelling setup, which an export does not include, is worked out from what its annotations hold.


class Setup(Struct):
    """What some tasks show. Each set holds names of controls, or of a flat export's columns."""

    has_labels: bool = False
    regions: set[str] = set()
    captions: set[str] = set()
    region_choices: set[str] = set()
    # JSON-MIN and CSV write a region's choice as a bare text, like a transcription or the task's own data.
    texts: dict[str, dict[str, int]] = {}  # how often each is in each column, beside regions without labels
    in_lists: set[str] = set()  # have had several texts in one row
    of_images: set[str] = set()  # have had one text for several regions

    def add(self, task: Task, annotation: Annotation) -> None:
        results = annotation.result or []
        self.regions.update(each.from_name for each in results if has_place(each) and not each.is_answer)
        if not task.is_flat and any("text" in each.value for each in results):
            self.captions.update(texts_of(task, annotation))
        self.has_labels = self.has_labels or any(map(labels_of, results))
        if self.has_labels or not (regions := regions_of(annotation)):
            return
        answers = (each for region in regions for each in region if each.is_answer)
        self.region_choices.update(each.from_name for each in answers if "text" not in each.value)
        for name, texts in texts_of(task, annotation).items() if task.is_flat else ():
            if name not in task.inputs and not names_an_image(path_in(texts[0])):
                self._count(name, Counter(texts))
                if isinstance(cell := task.data.get(name), list) and len(cell) > 1:
                    self.in_lists.add(name)
                elif len(regions) > 1:
                    self.of_images.add(name)

    def merge(self, other: "Setup") -> None:
        self.has_labels |= other.has_labels
        for field in ("regions", "captions", "region_choices", "in_lists", "of_images"):
            getattr(self, field).update(getattr(other, field))
        for name, counts in other.texts.items():
            self._count(name, counts)

    def _count(self, name: str, counts: dict[str, int]) -> None:
        known = self.texts.setdefault(name, {})
        known |= {text: known.get(text, 0) + count for text, count in counts.items()}

    def region_classes(self) -> list[str]:
        """Returns the controls that may give regions their classes."""
        columns = (name for name in self.texts if name in self.in_lists or name not in self.of_images)
        found = {*self.region_choices, *(name for name in columns if not USUAL_TEXTS.search(name))} - self.regions
        return [] if self.has_labels else sorted(found)

    def may_be_choice(self, name: str) -> bool:
        return name in self.region_choices or may_be_classes(Counter(self.texts[name]))

    def is_choice(self, name: str) -> bool:
        """Whether one of `region_classes` is plainly a choice for each region."""
        is_per_region = name in self.region_choices or name in self.in_lists or USUAL_CHOICES.fullmatch(name)
        return bool(is_per_region) and self.may_be_choice(name)


def setup_of(tasks: Iterable[Task]) -> Setup:
    setup = Setup()
    for task in tasks:
        for annotation in task.finished():
            setup.add(task, annotation)
    return setup


def is_sentence(text: str) -> bool:
    return len(text.split()) > _MOST_WORDS or text.endswith("\N{IDEOGRAPHIC FULL STOP}")


def may_be_classes(counts: Counter[str]) -> bool:
    is_few = 0 < len(counts) <= max(_MOST_CLASSES, counts.total() / 2)
    others = sum(is_sentence(text) or names_an_image(path_in(text)) for text in counts)
    return is_few and 2 * others < len(counts)


# The file that a task's URL means


class _TaskImages:
    """Finds the images of tasks in one folder."""

    def __init__(self, images: NamedImages, names: dict[str, list[str]], blocks: BlockLog) -> None:
        """`names` are the folder's `_images_below`."""
        self._images, self._names, self._blocks = images, names, blocks
        self._at_top = set(names.get("", ()))

    @cached_property
    def _has_prefixes(self) -> bool:
        return any(any(map(_UPLOAD_PREFIX.match, each)) for each in self._names.values())

    @property
    def hash(self) -> str:
        """Of what `link` depends on."""
        return key_of(self._has_prefixes, list(self._names))

    def link(self, parsed: Iterable[Parsed]) -> Iterator[Input]:
        return self._images.link(parsed, self._example)

    def _example(self, url: str, where: str) -> Example | Rejected:
        if not (uploaded := uploaded_names(path := path_in(url))):
            return self._images.example(self._without_outer_folders(path), where)
        on_server, original = uploaded
        name = on_server if self._has_prefixes else original
        if name not in self._at_top:
            self._blocks.read_every_time()  # the choice depends on the other images
            fits = self._by_uploaded_name.get(nfc(on_server)) or self._by_uploaded_name.get(nfc(original), [])
            name = fits[0] if len(fits) == 1 else name
        return self._images.example(name, where, other_name=original)

    def _without_outer_folders(self, path: str) -> str:
        """A URL has the folders of the server or the bucket in front. Only those that are also here are kept."""
        *folders, name = path.split("/")
        endings = ("".join(f"{folder}/" for folder in folders[start:]) for start in range(len(folders) + 1))
        return next((prefix + name for prefix in endings if prefix in self._names), path)

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for prefix, names in self._names.items():
            for name in names:
                found[as_uploaded(name)].append(prefix + name)
        return found


def path_in(url: str) -> str:
    """Returns the path of the file that a URL serves."""
    if not (_HOST.match(url) or url.startswith(("/data/", "data/local-files"))):
        return normalised(url)
    path, _, query = _HOST.sub("", url).partition("?")
    if "local-files" in path:
        return normalised(parse_qs(query.replace("+", "%2B")).get("d", [path])[0])
    return normalised(unquote(path))


def image_column(data: dict[str, Any]) -> str:
    """Returns the key of a task's data that has its image. Raises BadExample."""
    if isinstance(data.get("image"), str):
        return "image"
    found = {path: key for key, url in data.items() if isinstance(url, str) and names_an_image(path := path_in(url))}
    served = [key for key in found.values() if data[key].startswith("/data/") or _HOST.match(data[key])]
    if len(keys := served or list(found.values())) > 1:
        raise BadExample(f'has several images ({some(keys)}). Rename the one that was annotated to "image"')
    if not keys:
        raise BadExample('names no image. Give its data an "image"')
    return keys[0]


def uploaded_names(path: str) -> tuple[str, str] | None:
    """For an uploaded file, returns its name on the server, and that name without the server's random prefix."""
    if not (match := _UPLOAD.search(path)):
        return None
    prefix = _UPLOAD_PREFIX.match(match[1])
    return match[1], match[1][prefix.end() if prefix else 0 :]


def as_uploaded(name: str) -> str:
    """The server turns spaces into underscores, and drops other punctuation."""
    return re.sub(r"[^-\w.]", "", nfc(name).strip().replace(" ", "_"))


def _images_below(files: SourceFiles, folder: Path) -> dict[str, list[str]]:
    """Returns the names of the images in each folder that has some, by a prefix such as "a/b/"."""
    walked = files.walk_images(folder, lenient=True) if files.is_folder(folder) else ()
    return {prefix: names for prefix, names in walked if names}
