"""Finds the shards of a built split, divides their records among workers, and checks that the files are usable."""

from pathlib import Path

from msgspec import Struct

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs.paths import locate
from tfbuild.index.built import find_built
from tfbuild.index.files import IndexFiles
from tfbuild.model.index import Index, Shard
from tfbuild.publish.ledger import Ledger
from tfbuild.remote.storage import CLAIMS
from tfbuild.text import counted, shown, some, suggestion


class ShardRange(Struct, frozen=True):
    """The records of a shard from `start` up to, but not including, `end`."""

    shard: Shard
    start: int
    end: int


class WorkerShare(Struct, frozen=True):
    """The part of a split that one worker reads."""

    index: Index
    folder: Path  # holds the shards
    ranges: list[ShardRange]


def find_share(folder: str, split: str, *, worker: int, workers: int) -> WorkerShare:
    """Returns one worker's share of a split. It comes from the index, so no file is globbed and no record counted."""
    if not 0 <= worker < workers:
        raise ConfigError(f"worker is {worker} and workers is {workers}. Count workers from 0 to workers - 1.")
    if "://" in folder:
        raise ConfigError(f"{folder} is a URL. Give a local folder; `tfbuild pull` downloads the shards.")
    with explained():
        built = find_built(locate(Path.cwd(), folder))
        index_folder, index = _index_with_split(built.shards, built.indexes, split)
        ranges = _worker_ranges(index.splits[split].shards, worker, workers)
        _check_files(DatasetPaths(index_folder, built.shards), index, [each.shard for each in ranges])
    return WorkerShare(index, built.shards, ranges)


def _index_with_split(output: Path, folders: list[Path], split: str) -> tuple[Path, Index]:
    """Returns the one index that has the split, and its folder. Several commands can share an output folder."""
    indexes = {folder: IndexFiles(folder).require() for folder in folders}
    matches = [folder for folder, index in indexes.items() if split in index.splits]
    if not matches:
        splits = {name for index in indexes.values() for name in index.splits}
        raise ConfigError(f'{shown(output)} has no split "{split}". {suggestion(split, sorted(splits))}')
    if len(matches) > 1:
        raise ConfigError(
            f'several commands wrote a split "{split}" into {shown(output)}. '
            f"Choose one by the folder of its index: {some(list(map(shown, matches)))}."
        )
    return matches[0], indexes[matches[0]]


def _worker_ranges(shards: list[Shard], worker: int, workers: int) -> list[ShardRange]:
    """Returns a worker's consecutive records. Dividing by whole shards would give the workers unequal epochs."""
    total = sum(shard.records for shard in shards)
    start, end = total * worker // workers, total * (worker + 1) // workers
    ranges = []
    for shard in shards:
        if max(start, 0) < min(end, shard.records):
            ranges.append(ShardRange(shard, max(start, 0), min(end, shard.records)))
        start, end = start - shard.records, end - shard.records
    return ranges


def _check_files(paths: DatasetPaths, index: Index, shards: list[Shard]) -> None:
    """Raises an error if a shard is missing or differs from the index, so that training does not fail halfway."""
    output, ledger, remedy = paths.output, Ledger(paths.state), "Run `tfbuild build` or `tfbuild pull`."
    if pushing := (output / CLAIMS).exists():
        remedy = "A push was under way there. Let it finish or push again, then copy it again if this is a copy."
    if missing := [shard.name for shard in shards if not (output / shard.name).is_file()]:
        raise TfbuildError(f"{shown(output)} lacks {counted(len(missing), 'shard')}: {some(missing)}. {remedy}")
    if other := [shard.name for shard in shards if (output / shard.name).stat().st_size != shard.bytes]:
        raise TfbuildError(f"{shown(output)}: the index gives another size for {some(other)}. {remedy}")
    # A changed label can leave the size the same. Hashing is slow, so it is done only when a mismatch is likely.
    published = {hash for hash, recipe in ledger.published.items() if recipe}
    if pushing or (published and published != {shard.xxh3 for _, shard in index.shards()}):
        for shard in shards:
            if ledger.hash_of(output / shard.name) != shard.xxh3:
                raise TfbuildError(f"{shown(output / shard.name)} is of another version than the index. {remedy}")
