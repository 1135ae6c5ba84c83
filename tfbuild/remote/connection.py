"""Finds the datasets that have a remote, and opens the storage that `[remote] url` names."""

from tfbuild.config.paths import STATE
from tfbuild.config.settings import FILE_NAME
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.fs.paths import locate
from tfbuild.remote.storage import Folder, Storage
from tfbuild.repo import Selection, select
from tfbuild.text import shown


def with_remotes(selection: Selection) -> list[Dataset]:
    """Loads the selected datasets that have a remote.

    One without a remote is an error if the user named it, or if no dataset of the repo has a remote.
    """
    datasets = list(selection.load())
    chosen = [dataset for dataset in datasets if dataset.config.remote.url]
    if selection.by_name or not (chosen or any(dataset.config.remote.url for dataset in select([]).load())):
        for dataset in datasets:
            _url(dataset)
    return chosen


def _url(dataset: Dataset) -> str:
    if dataset.config.remote.url is None:
        raise ConfigError(
            f'{shown(dataset.folder / FILE_NAME)} names no remote. Add [remote] with, say, url = "s3://bucket/prefix".'
        )
    return dataset.config.remote.url


def connect(dataset: Dataset) -> Storage:
    """Opens the dataset's remote. A bucket is contacted at once, so that one out of reach fails early."""
    url = _url(dataset)
    if url.startswith(("s3://", "gs://")):
        from tfbuild.remote.buckets import S3, Gcs

        return S3(url) if url.startswith("s3") else Gcs(url)
    root = locate(dataset.folder, url.removeprefix("file://"))
    sources = (locate(dataset.folder, source.path) for source in dataset.sources)
    for folder in (dataset.paths.records, dataset.paths.output, *sources):
        if root.resolve().is_relative_to(folder.resolve()):
            raise ConfigError(
                f"{shown(dataset.folder / FILE_NAME)}: [remote] url lies in {shown(folder)}, which the dataset "
                "reads or builds. Choose a folder elsewhere."
            )
    if (root / STATE).exists() or root.is_file():
        raise ConfigError(
            f"{shown(dataset.folder / FILE_NAME)}: [remote] url is {shown(root)}, which is a file or a folder that "
            "tfbuild builds in. Choose a folder of its own."
        )
    return Folder(root)
