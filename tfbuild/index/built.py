"""Finds the indexes and the shards of what was built in a folder."""

from pathlib import Path
from typing import NamedTuple

from tfbuild.config.paths import DROP_IN_PREFIX
from tfbuild.config.reading import read_config
from tfbuild.config.settings import FILE_NAME
from tfbuild.errors import TfbuildError
from tfbuild.fs.disk import names_in
from tfbuild.fs.paths import locate
from tfbuild.index.files import INDEX, IndexFiles
from tfbuild.text import shown


class Built(NamedTuple):
    """The folders that hold the shards and their indexes."""

    shards: Path
    indexes: list[Path]  # several if drop-in commands share one output folder


def find_built(folder: Path) -> Built:
    """Finds the shards and indexes, given a dataset's folder, its output folder or a drop-in command's."""
    if (folder / FILE_NAME).is_file():
        IndexFiles.required(folder / "records")
        return Built(output_of(folder), [folder / "records"])
    if not (indexes := _index_folders(folder)):
        cause = f"has no {INDEX} or {FILE_NAME}" if folder.exists() else "does not exist"
        raise TfbuildError(f"{shown(folder)} {cause}. Give the folder of a dataset that is built, or of its shards.")
    if folder.name.startswith(DROP_IN_PREFIX):
        return Built(folder.parent, indexes)
    if indexes == [folder] and folder.name == "records" and (folder.parent / FILE_NAME).is_file():
        shards = IndexFiles(folder).require().shards()
        if not any((folder / shard.name).exists() for _, shard in shards):
            return Built(output_of(folder.parent), indexes)
    return Built(folder, indexes)


def output_of(dataset: Path) -> Path:
    """Returns the folder that a dataset's settings send its shards to."""
    return locate(dataset, read_config(dataset / FILE_NAME).output or "records")


def _index_folders(folder: Path) -> list[Path]:
    """Returns the folders that hold an index of the shards in `folder`: itself, or those of drop-in commands."""
    if (folder / INDEX).is_file():
        return [folder]
    hidden = (folder / name for name in names_in(folder) if name.startswith(DROP_IN_PREFIX))
    return [each for each in hidden if (each / INDEX).is_file()]
