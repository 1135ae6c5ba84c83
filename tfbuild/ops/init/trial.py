"""Tries out a proposal: reads its sources as a build would, but checks no image and writes no file."""

import math
import os
import tomllib
from collections import Counter
from pathlib import Path

from msgspec import Struct, field

from tfbuild.config.paths import DatasetPaths
from tfbuild.config.reading import parse_config
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.fs.file_system import FileSystem
from tfbuild.model.examples import Boxes, Example, Rejected
from tfbuild.model.problems import Problem
from tfbuild.ops.init.settings_file import settings_toml
from tfbuild.scan.answers import MISSING_MASK, RequiredAnswers
from tfbuild.scan.part_reader import read_inputs
from tfbuild.sources import parse_sources
from tfbuild.sources.discovery.proposal import Proposal
from tfbuild.sources.registry import Kind
from tfbuild.text import counted, shown, some

_RELATIVE_PIXEL = 1 / 1000  # about one pixel, for boxes in 0..1 whose image's size is not known


class Trial(Struct):
    """What reading the sources of a proposal found."""

    splits: Counter[str | None] = field(default_factory=Counter)  # how many usable examples each split has
    classes: set[str] = set()
    boxes: int = 0
    empty_boxes: list[str] = []  # for each box with no area, the key of its image
    misplaced_boxes: list[str] = []  # likewise, for each that is reversed or reaches outside its image
    images: dict[str, str | None] = {}  # the split of each image, by its path
    problems: list[str] = []  # a message for each bad example
    failure: str = ""  # why a build would fail, even if it skipped the bad examples

    def summary(self) -> str:
        text = counted(self.splits.total(), "image")
        if self.boxes:
            text += f" with {counted(self.boxes, 'box')}"
        if self.classes:
            text += f" in {counted(len(self.classes), 'class')} ({some(sorted(self.classes))})"
        return text

    def check_boxes(self, key: str, boxes: Boxes) -> None:
        """Records the boxes that are invalid by their numbers alone. Like a build, it allows a pixel for rounding."""
        width, height, tolerance = 1.0, 1.0, _RELATIVE_PIXEL
        if boxes.pixels:
            width, height = boxes.size if boxes.size and min(boxes.size) > 0 else (math.inf, math.inf)
            tolerance = 1
        for box in boxes.items:
            overhang = max(-box.xmin, -box.ymin, box.xmax - width, box.ymax - height)
            if box.xmin > box.xmax or box.ymin > box.ymax or overhang > tolerance:
                self.misplaced_boxes.append(key)
            elif min(box.xmax, width) <= max(box.xmin, 0) or min(box.ymax, height) <= max(box.ymin, 0):
                self.empty_boxes.append(key)


def try_out(proposal: Proposal, folder: Path, system: FileSystem) -> Trial:
    """Returns what a dataset in `folder`, which need not exist, would read. An error becomes the trial's `failure`."""
    trial = Trial()
    try:
        with explained():
            _read(proposal, folder, system, trial)
    except TfbuildError as error:
        trial.failure = str(error)
    if not trial.failure and not trial.splits and proposal.traits.kind is not Kind.RECORDS:
        trial.failure = f"no example is usable. {trial.problems[0]}." if trial.problems else "it lists no images."
    return trial


def _read(proposal: Proposal, folder: Path, system: FileSystem, trial: Trial) -> None:
    config = parse_config(tomllib.loads(settings_toml(proposal, folder)))
    sources = parse_sources(config.source)
    if proposal.traits.kind is Kind.RECORDS:  # reading them would take about as long as a build
        return
    dataset = Dataset(folder.name, folder, config, sources, DatasetPaths(folder / "records", folder / "records"))
    dataset.file_system = system  # which has already listed the archive or the bucket
    answers = RequiredAnswers(dataset.layout)
    owners: dict[str, int] = {}  # for each image, the position of the first source that has it
    for at, source in enumerate(sources):
        for part in list(source.parts(dataset.context(source))):
            for example in read_inputs(source, part, context := dataset.context(source)):
                if isinstance(example, Example) and source.labelled:
                    problem = answers.problem_of(example) or _missing_mask(example, part.root, system)
                    example = Rejected(example, problem) if problem else example
                if isinstance(example, Rejected):
                    where = f"{shown(folder / example.example.where)}: " if example.example.where else ""
                    trial.problems.append(f"{where}{example.key}: {example.problem.sentence()}")
                if not isinstance(example, Example):
                    continue
                boxes = example.boxes.items if example.boxes else []
                trial.splits[example.split] += 1
                trial.boxes += len(boxes)
                trial.classes.update(
                    filter(None, (example.label, *(example.labels or ()), *(box.label for box in boxes)))
                )
                if example.boxes:
                    trial.check_boxes(example.key, example.boxes)
                if not example.path:
                    continue
                trial.images.setdefault(image := os.path.join(part.root, example.path), example.split)
                first = owners.setdefault(image, at)
                if first != at and sources[first].split == source.split:
                    one, other = (shown(proposal.sources[each].path) for each in (first, at))
                    raise TfbuildError(
                        f"{one} and {other} both describe {example.key}. Give the one that you want as the path."
                    )
            if dataset.layout.has_mask:  # the masks are not all read, so the classes are known only if they are listed
                trial.classes.update(context.declared.classes)


def _missing_mask(example: Example, root: Path, system: FileSystem) -> Problem | None:
    path = example.mask.path if example.mask else ""
    is_missing = path and not system.is_file(Path(os.path.normpath(root / path)))
    return Problem(f"its mask {MISSING_MASK}") if is_missing else None
