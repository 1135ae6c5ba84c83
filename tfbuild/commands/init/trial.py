"""Tries out a proposal: reads its sources as a build would, but checks no image and writes no file."""

import os
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from msgspec import Struct, field
from msgspec.structs import replace
from tomlkit.items import Table

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.formats import parse_sources
from tfbuild.formats.discovery import Proposal, ProposedSource
from tfbuild.formats.registry import Kind
from tfbuild.fs.file_system import FileSystem, as_written
from tfbuild.kinds.layouts import MISSING_MASK, PLAIN_LAYOUTS, RequiredAnswers
from tfbuild.model.examples import Boxes, Example, Rejected
from tfbuild.model.problems import Problem, Reason
from tfbuild.model.settings import DatasetPaths
from tfbuild.model.settings_file import parse_config
from tfbuild.scan.parts import read_inputs
from tfbuild.text import counted, shown, some

_COMMENTS = {
    "images": "where the images are",
    "list": "which images belong to this split",
    "image_names": "what {stem} is in an image's name",
    "classes": "what the values in the masks mean",
    "binary": "white is the object, and not a pixel to ignore",
    "lfs": "the images are in Git LFS, and checks need not download them",
    "ids": "the labels are class ids, not names",
    "separator": 'what divides the items of a list; "" for nothing',
    "quotes": "they are part of the text, and enclose no cell",
    "box_unit": "boxes are in 0..1, and not in pixels",
    "invalid": "cut boxes to the image, and drop those with no area",
    "size": "what boxes are measured in, where an image has another size",
    "frame": "what boxes were drawn on, where a photo has an EXIF orientation",
    "labelled": "no answers: every label is -1",
    "file": "fixes the ids",
    "drop": "their id is 255, which marks pixels to ignore",
    "names": "a readable text for each class",
}
_PLAIN_COMMENTS = {key: _COMMENTS[key].replace("images", "files") for key in ("images", "list", "lfs")}
_PLAIN_COMMENTS["labelled"] = "these examples have no classes"
_HEADER = '# Paths are relative to this file.\n# on_error = "skip"  # leave bad inputs out, and list them\n'
_SPLITS_HINT = """\
# Everything goes into train. To hold some out:
# [splits]
# train = 0.8
# val = 0.1
# test = 0.1
"""
_SIZE_HINT = '# size = "128MiB"  # or records = 1000, or count = 8\n'


class BoxedImage(NamedTuple):
    path: str
    name: str  # of its annotation, for messages
    boxes: Boxes


class Trial(Struct):
    """What reading the sources of a proposal found."""

    splits: Counter[str | None] = field(default_factory=Counter)  # how many usable examples each split has
    classes: Counter[str] = field(default_factory=Counter)  # how often each is given
    declared: set[str] = set()  # the classes of objects and tags that the data lists as such
    boxes: int = 0
    boxed: list[BoxedImage] = []
    images: dict[str, str | None] = {}  # the split of each image, by its path
    image_classes: dict[str, str | None] = {}  # likewise its class, if it has just one
    problems: list[str] = []  # a message for each bad example
    failure: str = ""  # why a build would fail, even if it skipped the bad examples

    def summary(self, noun: str) -> str:
        text = counted(self.splits.total(), noun)
        if self.boxes:
            text += f" with {counted(self.boxes, 'box')}"
        if self.classes:
            text += f" in {counted(len(self.classes), 'class')} ({some(sorted(self.classes))})"
        return text

    def add(self, example: Example, image: str, name: str) -> None:
        boxes = example.boxes.items if example.boxes else []
        self.splits[example.split] += 1
        self.boxes += len(boxes)
        self.classes.update(filter(None, (example.label, *(example.labels or ()), *(box.label for box in boxes))))
        if example.boxes and boxes:
            size = example.boxes.size if example.boxes.size and min(example.boxes.size) > 0 else None
            items = [replace(box, outline=None) for box in boxes]  # outlines would take most of the memory
            self.boxed.append(BoxedImage(image, name, replace(example.boxes, items=items, size=size)))
        if image:
            self.images.setdefault(image, example.split)
            self.image_classes[image] = example.label


def try_out(proposal: Proposal, folder: Path, system: FileSystem) -> Trial:
    """Returns what a dataset in `folder`, which need not exist, would read. An error becomes the trial's `failure`."""
    trial = Trial()
    try:
        with explained():
            _read(proposal, folder, system, trial)
    except TfbuildError as error:
        trial.failure = str(error)
    if not trial.failure and not trial.splits and proposal.traits.kind is not Kind.RECORDS:
        trial.failure = f"no example is usable. {trial.problems[0]}." if trial.problems else "it lists no examples."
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
                    trial.problems.append(f"{_name(example.example, folder)}: {example.problem.sentence()}")
                    if example.problem.reason == Reason.NEEDS_SETTING:
                        raise TfbuildError(f"{trial.problems[-1]}.")
                if not isinstance(example, Example):
                    continue
                image = example.path and os.path.join(part.root, example.path)
                trial.add(example, image, _name(example, folder) if example.boxes else "")
                first = owners.setdefault(image, at) if image else at
                if first != at and sources[first].split == source.split:
                    one, other = (shown(proposal.sources[each].path) for each in (first, at))
                    raise TfbuildError(
                        f"{one} and {other} both describe {example.key}. Give the one that you want as the path."
                    )
            trial.declared.update(context.declared.classes)
    trial.declared.difference_update(trial.image_classes.values())  # a column of ids declares each of its values
    if dataset.layout.has_mask:  # the masks are not all read, so the classes are known only if they are listed
        trial.classes.update(trial.declared)


def _name(example: Example, folder: Path) -> str:
    return f"{shown(folder / example.where)}: {example.key}" if example.where else example.key


def _missing_mask(example: Example, root: Path, system: FileSystem) -> Problem | None:
    path = example.mask.path if example.mask else ""
    is_missing = path and not system.is_file(Path(os.path.normpath(root / path)))
    return Problem(f"its mask {MISSING_MASK}") if is_missing else None


# A proposal as the text of `dataset.toml`


def settings_toml(proposal: Proposal, folder: Path, suggest_splits: bool = False, container: str | None = None) -> str:
    """Returns the settings of a dataset in `folder`, with some optional ones commented out."""
    sources, comments = tomlkit.aot(), _COMMENTS | (_PLAIN_COMMENTS if proposal.layout in PLAIN_LAYOUTS else {})
    for source, name in zip(proposal.sources, _source_names(proposal.sources), strict=True):
        common = {"format": source.format or proposal.format, "name": name, "path": source.path, "split": source.split}
        sources.append(_table(common | source.settings, folder, comments))
    labels = {**proposal.labels, "encoding": proposal.labels_encoding, "drop": proposal.dropped or None}
    tables = {"source": sources, "labels": _table(labels, folder), "boxes": _table(proposal.boxes, folder)}
    tables |= {"images": _table(proposal.images, folder), "features": _table(proposal.features, folder)}
    body = tomlkit.dumps({key: table for key, table in tables.items() if table})
    shards = f'[shards]\nformat = "{container}"\n' if container else "# [shards]\n"
    hints = [*[_SPLITS_HINT] * suggest_splits, shards + _SIZE_HINT]
    layout = f'layout = "{proposal.layout}"\n' if proposal.layout else ""
    return "\n".join([_HEADER + layout, body, *hints])


def _source_names(sources: list[ProposedSource]) -> list[str | None]:
    """Returns a `name` for each source that would share its default name, which is its split or its file name."""
    defaults = [source.split or source.path.name for source in sources]
    common = os.path.commonpath([source.path for source in sources])
    names = [
        os.path.relpath(source.settings.get("list", source.path), common) if defaults.count(default) > 1 else None
        for source, default in zip(sources, defaults, strict=True)
    ]
    counts = Counter(names)
    return [f"{name} {at}" if name and counts[name] > 1 else name for at, name in enumerate(names, 1)]


def _table(settings: dict[str, Any], folder: Path, comments: dict[str, str] = _COMMENTS) -> Table:
    table = tomlkit.table()
    for key, value in settings.items():
        if value is not None:
            item = tomlkit.item(_toml_value(value, folder))
            if key in comments:
                item.comment(comments[key]).trivia.comment_ws = "  "
            table.add(key, item)
    return table


def _toml_value(value: Any, folder: Path) -> Any:
    if isinstance(value, Path):
        relative = as_written(value, folder)
        return f"./{relative}" if relative.startswith("~") else relative  # or it would mean the home folder
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    return value
