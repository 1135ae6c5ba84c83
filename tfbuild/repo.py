"""Finds the datasets of a repo, and orders them so that each comes after those it copies from."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.model.settings import FILE_NAME
from tfbuild.text import nfc, shown, some, suggestion


class Selection(NamedTuple):
    """The datasets that a verb is run on."""

    folders: list[Path]
    by_name: bool = True  # False if the user named no dataset, and so meant all that the verb applies to

    def load(self) -> Iterator[Dataset]:
        return map(Dataset.load, self.folders)

    def only(self, rule: str, how: str = "") -> Path:
        """Returns the one folder. `rule` says why there must not be several, and `how` is the flag that names one."""
        if len(self.folders) > 1:
            names = some([folder.name for folder in self.folders], 12)
            raise ConfigError(f"{rule}. Name it{how and ' with '}{how}: {names}.")
        return self.folders[0]

    def includes(self, dataset: Dataset) -> bool:
        """Tells a selected dataset from one that was loaded only because a selected one copies from it."""
        return any(folder.resolve() == dataset.folder.resolve() for folder in self.folders)


def find_repo(start: Path) -> Path | None:
    """Returns the nearest folder, from `start` upwards, that has datasets."""
    return next((folder for folder in (start, *start.parents) if dataset_folders(folder)), None)


def dataset_folders(repo: Path) -> dict[str, Path]:
    """Returns the folder of each of the repo's datasets, by name."""
    files = sorted(repo.glob(f"datasets/*/{FILE_NAME}"))
    return {nfc(file.parent.name): file.parent for file in files if not file.parent.name.startswith(".")}


def select(names: Iterable[str]) -> Selection:
    """Finds datasets of the current repo by name or by path. Without names, it selects all of them."""
    repo = find_repo(Path.cwd())
    if repo is None:
        raise ConfigError(f"there is no datasets/NAME/{FILE_NAME} here or above. `tfbuild init PATH` writes one.")
    folders = dataset_folders(repo)
    by_path = {folder.resolve(): name for name, folder in folders.items()}
    chosen = [nfc(name) if nfc(name) in folders else by_path.get(Path(name).resolve(), name) for name in names]
    for name in chosen:
        if name not in folders:
            raise ConfigError(
                f'there is no dataset "{name}" in {shown(repo / "datasets")}. {suggestion(name, folders)}'
            )
    return Selection([folders[name] for name in chosen or folders], by_name=bool(chosen))


def with_upstream(folders: Iterable[Path]) -> list[Dataset]:
    """Loads these datasets and their upstream, the datasets that they copy from. Each comes after its upstream."""
    loaded: dict[Path, Dataset] = {}

    def visit(folder: Path, downstream: tuple[Path, ...]) -> None:
        real = folder.resolve()
        if real in downstream:
            cycle = " -> ".join(each.name for each in (*downstream[downstream.index(real) :], real))
            raise ConfigError(f"{shown(folder / FILE_NAME)}: its sources form a cycle, {cycle}. Remove one of them.")
        if real not in loaded:
            dataset = Dataset.load(folder)
            for upstream in dataset.upstream():
                visit(upstream, (*downstream, real))
            loaded[real] = dataset

    for folder in folders:
        visit(folder, ())
    return list(loaded.values())
