"""Reads the data as a build would under some settings, without opening an image or writing a file."""

import os
import tomllib
from collections import Counter
from pathlib import Path

from msgspec import Struct, field

from tfbuild.config import parse_config
from tfbuild.engine.dataset import Dataset
from tfbuild.engine.reading import read_part
from tfbuild.errors import TfbuildError, explained
from tfbuild.init.proposal import Proposal
from tfbuild.sources import parse_sources
from tfbuild.store.places import Places
from tfbuild.text import counted, shown, some


class Trial(Struct):
    splits: Counter[str | None] = field(default_factory=Counter)  # the good examples
    classes: set[str] = set()
    boxes: int = 0
    images: dict[str, int] = {}  # each path, and the position of the first source that has it
    problems: list[str] = []
    failure: str = ""  # why a build would get nowhere

    def summary(self) -> str:
        words = counted(self.splits.total(), "image") + f" with {counted(self.boxes, 'box')}" * bool(self.boxes)
        return (
            f"{words} in {counted(len(self.classes), 'class')} ({some(sorted(self.classes))})"
            if self.classes
            else words
        )


def try_out(proposal: Proposal, folder: Path) -> Trial:
    """`folder` is the dataset's, and need not exist."""
    trial = Trial()
    try:
        with explained():
            _read(proposal, folder, trial)
    except TfbuildError as error:
        trial.failure = str(error)
    if not trial.failure and not trial.splits and proposal.format not in ("records", "dataset"):
        trial.failure = f"no example is usable. {trial.problems[0]}." if trial.problems else "it lists no images."
    return trial


def _read(proposal: Proposal, folder: Path, trial: Trial) -> None:
    config = parse_config(tomllib.loads(proposal.as_toml(folder)))
    sources = parse_sources(config.source)
    if proposal.format in ("records", "dataset"):  # reading these is most of a build
        return
    dataset = Dataset(folder.name, folder, config, sources, Places(folder / "records", folder / "records"))
    for at, source in enumerate(sources):
        for part in list(source.parts(dataset.reader())):
            for example in read_part(source, part, dataset.reader(), None):
                if example.problem:
                    trial.problems.append(f"{example.key}: {example.problem}")
                    continue
                boxes = example.boxes.items if example.boxes else []
                trial.splits[example.split] += 1
                trial.boxes += len(boxes)
                trial.classes.update(filter(None, (example.label, *(box.label for box in boxes))))
                first = trial.images.setdefault(os.path.join(part.root, example.path), at) if example.path else at
                if first != at and sources[first].split == source.split:
                    one, other = (shown(proposal.drafts[each].path) for each in (first, at))
                    raise TfbuildError(
                        f"{one} and {other} both describe {example.key}. Give the one that you want as the path."
                    )
