"""Label Studio's exports of tasks with images."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import Part
from tfbuild.sources.blocks import Block, key_of
from tfbuild.sources.common.annotation_files import OutlinedObjects
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.context import SourceContext
from tfbuild.sources.drawings.annotator import Annotator
from tfbuild.sources.drawings.image_folder import ImageFolder
from tfbuild.sources.drawings.shapes import Drawing
from tfbuild.sources.label_studio.image_names import TaskImages, image_column, path_in
from tfbuild.sources.label_studio.results import default_controls, drawing_of
from tfbuild.sources.label_studio.tasks import Task, TaskRun, task_runs
from tfbuild.text import counted, some

_UNFINISHED = "unfinished task"  # the topic of a remark


class LabelStudio(OutlinedObjects, frozen=True):
    choices: str | tuple[str, ...] = ()

    def usual_places(self, path: Path, is_folder: bool) -> tuple[str, ...]:
        return "images", "../images"

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        images, annotator = NamedImages(self, part, context), Annotator(self, context)
        listed = cache(partial(ImageFolder, context.files))

        def examples(
            path: Path, run: TaskRun, task_images: TaskImages, has_labels: Callable[[], bool]
        ) -> Iterator[Input]:
            file = context.where(path)
            for place, task in run.read():
                try:
                    url = task.data[image_column(task.data)]
                except BadExample as error:
                    context.blocks.read_every_time()  # the key holds its position
                    yield Rejected(Example(f"{path.name}, {place}", where=f"{file}, {place}"), error.problem)
                    continue
                if self.labelled and not task.finished():
                    context.blocks.remark(_UNFINISHED, path_in(url).rpartition("/")[2])
                else:
                    found = task_images.example(url, f"{file}, {place}")
                    yield annotator.annotated(found, partial(self._drawing, task, context.layout.has_boxes, has_labels))

        for path in self.annotation_files(context):
            images.start_file(path)
            task_images = TaskImages(images, listed(self.image_folder(path, context)), context.blocks)
            has_labels = context.blocks.question(f"labels in {path}", partial(_has_labels, path, context))
            for run in task_runs(path, context.files):
                key = key_of(path, run.hash, task_images.block_key)
                yield Block(key, partial(examples, path, run, task_images, has_labels), run.first)
        images.report()
        annotator.report()
        if cases := context.blocks.take_remarks(_UNFINISHED):
            context.warn(f"left out {counted(cases.count, 'task')} with no submitted annotation: {cases.some()}")

    def _drawing(self, task: Task, has_boxes: bool, has_labels: Callable[[], bool]) -> Drawing:
        controls = (self.choices,) if isinstance(self.choices, str) else self.choices
        finished = task.finished()[-1:] if self.last_duplicate_wins else task.finished()
        if not (controls or has_boxes) and len(names := default_controls(task, finished[0])) > 1:
            raise BadExample(f"has the choices of several controls ({some(names)}). Name one or more in choices")
        first, *others = (drawing_of(task, annotation, controls, has_labels) for annotation in finished)
        if any((other.shapes, {*other.tags}) != (first.shapes, {*first.tags}) for other in others):
            raise BadExample(
                f"has {len(finished)} annotations that differ. Delete all but one, or mark one as the ground truth",
                setting='set on_duplicate = "last"',
            )
        return first


def _has_labels(path: Path, context: SourceContext) -> bool:
    return bool(re.search(r"""(?:labels|choices)["']+\s*:""", context.files.read_text(path)))


SOURCE = LabelStudio
