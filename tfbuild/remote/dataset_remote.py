"""What push, pull and `verify --remote` share: a dataset's remote, and the names that belong there."""

from collections.abc import Callable, Iterable, Sequence

from tfbuild.config.paths import STATE
from tfbuild.config.settings import FILE_NAME
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.fs.paths import locate
from tfbuild.hashing import digest_file
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.listener import Progress
from tfbuild.model.index import Index
from tfbuild.publish.inventory import shard_pattern
from tfbuild.remote.storage import Folder, Storage
from tfbuild.repo import select
from tfbuild.text import shown, some


def with_remotes(names: Sequence[str]) -> list[Dataset]:
    """The named datasets or, without names, all that have a remote."""
    datasets = [Dataset.load(folder) for folder in select(names)]
    chosen = datasets if names else [each for each in datasets if each.config.remote.url] or datasets
    for dataset in chosen:
        _url(dataset)
    return chosen


def _url(dataset: Dataset) -> str:
    if dataset.config.remote.url is None:
        raise ConfigError(
            f'{shown(dataset.folder / FILE_NAME)} names no remote. Add [remote] with, say, url = "s3://bucket/prefix".'
        )
    return dataset.config.remote.url


def connect(dataset: Dataset) -> Storage:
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


def index_hash(dataset: Dataset) -> str:
    """Taken before a build, it lets the push that follows replace the index that the build started from."""
    path = dataset.paths.records / INDEX
    return digest_file(path) if path.is_file() else ""


def offsets_names(index: Index) -> dict[str, str]:
    """By the shard's name."""
    return {shard.name: f"offsets/{shard.name}.idx" for _, shard in index.shards() if index.settings.offsets}


def names_of(index: Index) -> set[str]:
    """All that a push writes: the files of an output folder, so that a plain copy of the remote is one."""
    try:
        labels = label_files(index).keys() & set(LABEL_FILES)
    except (TfbuildError, LookupError, TypeError, ValueError):  # someone else's index, with a layout unknown here
        labels = set()
    shards = (shard.name for _, shard in index.shards())
    return {INDEX, *shards, *offsets_names(index).values(), *labels, *list_hashes(index)}


def like_shards(dataset: Dataset, index: Index, names: Iterable[str]) -> set[str]:
    """The names that a trainer's glob would take for shards of the index's splits."""
    pattern = shard_pattern(dataset.config.shards.name, dataset.name, index.splits, any_split=False)
    return {name for name in names if "/" not in name and pattern.fullmatch(name)}


def read_by_glob(index: Index, names: Iterable[str]) -> set[str]:
    """The names that a glob such as `train*` would read along with one of the index's splits."""
    starts = set()
    for split, each in index.splits.items():
        if each.shards and split in (name := each.shards[0].name):
            starts.add(name[: name.index(split)] + split)
    return {name for name in names if "/" not in name and name.startswith(tuple(starts))}


def glob_warning(url: str, names: Iterable[str]) -> str:
    return (
        f"{url} also holds {some(sorted(names), 20)}, which the index does not list. A glob for a split's name "
        "would read them along with the shards. Move them away if a trainer uses one."
    )


def file_progress(progress: Progress, size: int) -> Callable[[int], None]:
    """Turns counts of one file's bytes into steps of `progress`, which add up to `kilobytes(size)` at most."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, min(size, done + count)  # a request's body holds a little more than the file
        progress.advance(kilobytes(done) - kilobytes(before))

    return advance


def kilobytes(size: int) -> int:
    """The unit of a transfer's progress."""
    return -(-size // 1000)
