"""The names of the objects that belong on a remote, and of others that a trainer could mistake for shards."""

from collections.abc import Iterable

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.model.index import Index
from tfbuild.publish.inventory import shard_pattern
from tfbuild.remote.catalog import VERSIONS
from tfbuild.remote.storage import SCRATCH
from tfbuild.text import some


def is_internal(name: str) -> bool:
    """Whether an object belongs to the versions, or to an unfinished push, and not to the mirror."""
    return name.startswith((f"{SCRATCH}/", VERSIONS))


def offsets_names(index: Index) -> dict[str, str]:
    """Returns the name of each shard's offsets file, by the shard's name."""
    return {shard.name: f"offsets/{shard.name}.idx" for _, shard in index.shards() if index.settings.offsets}


def names_of(index: Index) -> set[str]:
    """Returns the names in the mirror. These are an output folder's files, so a copy of the remote is one too."""
    try:
        labels = label_files(index).keys() & set(LABEL_FILES)
    except (TfbuildError, LookupError, TypeError, ValueError):  # someone else's index, with a layout unknown here
        labels = set()
    shards = (shard.name for _, shard in index.shards())
    return {INDEX, *shards, *offsets_names(index).values(), *labels, *list_hashes(index)}


def like_shards(dataset: Dataset, index: Index, names: Iterable[str]) -> set[str]:
    """Returns the names that a trainer's glob would take for shards of the index's splits."""
    pattern = shard_pattern(dataset.config.shards.name, dataset.name, index.splits, any_split=False)
    return {name for name in names if "/" not in name and pattern.fullmatch(name)}


def read_by_glob(index: Index, names: Iterable[str]) -> set[str]:
    """Returns the names that a glob such as `train*` would read along with one of the index's splits."""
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
