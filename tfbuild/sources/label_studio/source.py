"""Label Studio's exports of tasks with images."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import Part
from tfbuild.sources.blocks import Block, key_of
from tfbuild.sources.common.annotation_files import OutlinedObjects
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.drawings.annotator import Annotator
from tfbuild.sources.drawings.shapes import Drawing
from tfbuild.sources.label_studio.image_names import TaskImages, image_column, images_below, path_in
from tfbuild.sources.label_studio.results import default_controls, drawing_of, has_place, labels_of
from tfbuild.sources.label_studio.tasks import Task, TaskRun, task_runs
from tfbuild.text import counted, some

_UNFINISHED = "unfinished task"  # the topic of a remark


class LabelStudio(OutlinedObjects, frozen=True):
    choices: str | tuple[str, ...] = ()

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        return "images", "../images"

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        images, annotator = NamedImages(self, part, context), Annotator(self, context)
        listed = cache(partial(images_below, context.files))
        for path in self.annotation_files(context):
            images.start_file(path)
            task_images = TaskImages(images, listed(self.image_folder(path, context)), context.blocks)
            yield from _Export(self, path, context, images=task_images, annotator=annotator).blocks()
        images.report()
        annotator.report()
        if cases := context.blocks.take_remarks(_UNFINISHED):
            context.warn(f"left out {counted(cases.count, 'task')} with no submitted annotation: {cases.some()}")


class _Regions(Struct):
    """What the regions of some tasks show about the labelling setup, which an export does not include."""

    controls: set[str] = set()
    have_labels: bool = False


def _regions_in(run: TaskRun) -> _Regions:
    results = (result for _, task in run.read() for each in task.finished() for result in each.result or ())
    found = _Regions()
    for result in results:
        found.have_labels = found.have_labels or bool(labels_of(result))
        if has_place(result):
            found.controls.add(result.from_name)
            found.have_labels = found.have_labels or "choices" in result.value
    return found


class _Export:
    """One exported file."""

    def __init__(
        self, source: LabelStudio, path: Path, context: SourceContext, *, images: TaskImages, annotator: Annotator
    ) -> None:
        self._source, self._path, self._context = source, path, context
        self._images, self._annotator = images, annotator
        self._runs = list(task_runs(path, context.files))
        found = [context.blocks.summary(run.hash, partial(_regions_in, run), _Regions) for run in self._runs]
        self._region_controls = sorted({name for each in found for name in each.controls})
        self._has_labels = any(each.have_labels for each in found)

    def blocks(self) -> Iterator[Block]:
        of_file = key_of(self._path, self._images.block_key, self._region_controls, self._has_labels)
        for run in self._runs:
            yield Block(key_of(of_file, run.hash), partial(self._examples, run), run.first)

    def _examples(self, run: TaskRun) -> Iterator[Input]:
        file, blocks = self._context.where(self._path), self._context.blocks
        for place, task in run.read():
            where = f"{file}, {place}"
            try:
                url = task.data[image_column(task.data)]
            except BadExample as error:
                blocks.read_every_time()  # the key holds its position
                yield Rejected(Example(f"{self._path.name}, {place}", where=where), error.problem)
                continue
            if self._source.labelled and not task.finished():
                blocks.remark(_UNFINISHED, path_in(url).rpartition("/")[2])
            else:
                yield self._annotator.annotated(self._images.example(url, where), partial(self._drawing, task))

    def _drawing(self, task: Task) -> Drawing:
        """Raises BadExample."""
        for name in self._region_controls if task.is_flat else ():
            if task.data.get(name):
                raise BadExample(f'has {task.data[name]!r:.40} in "{name}", where regions belong. Export it again')
        choices = self._source.choices
        controls = (choices,) if isinstance(choices, str) else choices
        finished = task.finished()[-1:] if self._source.last_duplicate_wins else task.finished()
        if not (controls or self._context.layout.has_boxes) and len(names := default_controls(task, finished[0])) > 1:
            raise BadExample(f"has the choices of several controls ({some(names)}). Name one or more in choices")
        first, *others = (drawing_of(task, each, controls, has_labels=self._has_labels) for each in finished)
        if any((other.shapes, {*other.tags}) != (first.shapes, {*first.tags}) for other in others):
            raise BadExample(
                f"has {len(finished)} annotations that differ. Keep one, or mark one as the ground truth",
                setting='set on_duplicate = "last"',
            )
        return first


SOURCE = LabelStudio
