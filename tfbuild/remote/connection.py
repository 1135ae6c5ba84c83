"""Tells remotes from datasets and other folders, and opens the storage that a URL or `[remote] url` names."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from tfbuild.cloud.services import open_client
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.fs.file_system import locate
from tfbuild.index import upgrade
from tfbuild.index.files import INDEX
from tfbuild.model.settings import FILE_NAME, STATE, DatasetPaths, RemoteSettings
from tfbuild.remote.storage import CATALOG, SCRATCH, Folder, Storage
from tfbuild.remote.versions import read_versions
from tfbuild.repo import Selection, dataset_folders, find_repo, select
from tfbuild.text import nfc, shown


class FolderKind(Enum):
    DATASET = auto()  # it has the settings
    BUILT = auto()  # a dataset's `records` or its output folder
    PULLED = auto()  # by `pull --to`
    REMOTE = auto()  # or a copy of one
    OTHER = auto()  # or there is no such folder


def kind_of(folder: Path) -> FolderKind:
    if (folder / FILE_NAME).is_file():
        return FolderKind.DATASET
    if any(path.name == "records" and (path.parent / FILE_NAME).exists() for path in (folder, folder.resolve())):
        return FolderKind.BUILT
    paths, is_filled = DatasetPaths(folder, folder), (folder / CATALOG).is_file() or (folder / INDEX).is_file()
    if not paths.state.exists():
        return FolderKind.REMOTE if is_filled else FolderKind.OTHER
    # Only a build leaves a cache. A pull writes its ledger before the index, and a separate output folder has none.
    has_cache = paths.store.exists() or upgrade.has_earlier_cache(paths)
    if has_cache or (is_filled and not (paths.state / "ledger").exists()):
        return FolderKind.BUILT
    return FolderKind.PULLED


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


def is_bucket(url: str) -> bool:
    return url.startswith(("s3://", "gs://"))


def connect_url(url: str) -> Storage:
    """Opens a remote that is given without a dataset."""
    try:
        RemoteSettings(url=url)
    except ValueError as error:
        raise ConfigError(f"the {error}.") from None
    if not is_bucket(url):
        return Folder(locate(Path.cwd(), url.removeprefix("file://")))
    client = open_client(url, "remote")  # it names any package that is missing
    from tfbuild.remote.buckets import Bucket

    bucket = Bucket(url, client)
    bucket.entries(f"{SCRATCH}/")  # so that a dead endpoint or a missing bucket is reported before any work
    return bucket


def is_url(word: str) -> bool:
    """Tells a remote from a dataset on the command line. A path that is mistyped or not mounted counts as a remote."""
    if "://" in word:
        return True
    repo = find_repo(Path.cwd())
    if repo and nfc(word) in dataset_folders(repo):
        return False
    kind = kind_of(path := Path(word))
    is_outside = "/" in word and not (repo and path.resolve().is_relative_to(repo.resolve()))
    return kind is FolderKind.REMOTE or (kind is FolderKind.OTHER and is_outside)


def named_datasets(words: Sequence[str]) -> list[Dataset]:
    """Loads the datasets among these names and URLs. No words at all mean every dataset that has a remote."""
    names = [word for word in words if not is_url(word)]
    return with_remotes(select(names)) if names or not words else []


def named_remotes(words: Sequence[str]) -> dict[str, Storage]:
    """Opens the remotes of datasets, or those at URLs. Each is under its dataset's name, or else under its URL."""
    remotes = {word: connect_url(word) for word in words if is_url(word)}
    return remotes | {dataset.name: connect(dataset) for dataset in named_datasets(words)}


def remotes_by_name(words: Sequence[str]) -> dict[str, Storage]:
    """Works like `named_remotes`, but a URL must hold a dataset, and goes by its name unless that is taken."""
    remotes = named_remotes(words)
    for url in filter(is_url, dict.fromkeys(words)):
        versions = read_versions(remotes[url])
        if (name := versions.index(versions.find(None).index).name) not in remotes:
            remotes = {name if key == url else key: storage for key, storage in remotes.items()}
    return remotes


def connect(dataset: Dataset) -> Storage:
    """Opens the dataset's remote. A bucket is contacted at once, so that one out of reach fails early."""
    url = _url(dataset)
    if is_bucket(url):
        return connect_url(url)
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
