"""The `pull` verb: downloads the shards that the local index names, and publishes them as a build does."""

import time

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX
from tfbuild.listener import Listener
from tfbuild.remote.connection import connect, with_remotes
from tfbuild.remote.download import download_shards
from tfbuild.remote.storage import Storage
from tfbuild.repo import Selection
from tfbuild.text import counted, human_size, shown


class Pulled(Struct, frozen=True):
    """What a pull did."""

    name: str
    url: str
    shards: int
    downloaded: list[str]
    bytes: int
    seconds: float


def pull(selection: Selection, listener: Listener) -> list[Pulled]:
    return [_pull(dataset, connect(dataset), listener) for dataset in with_remotes(selection)]


def _pull(dataset: Dataset, storage: Storage, listener: Listener) -> Pulled:
    started, output = time.monotonic(), dataset.output()
    with explained(dataset.paths.output):
        try:
            output.lock(listener)
            output.open()
            if (index := output.files.index) is None:
                raise TfbuildError(
                    f"{shown(dataset.paths.records / INDEX)} is missing, and it says which shards to fetch. "
                    "It comes with git: have whoever pushed commit it, then run `git pull`."
                )
            shards = [shard for _, shard in index.shards()]
            inventory = output.inventory(splits=index.splits)
            output.refuse_foreign_files(index, inventory)
            output.remove_unfinished(inventory)
            present = inventory.match(shards)
            missing = [shard for shard in shards if shard.name not in present]
            index_hash = digest(output.files.data or b"")
            for file in download_shards(dataset, storage, missing, index_hash=index_hash, listener=listener):
                inventory.add(file)
            output.publish(index, inventory, None)
        finally:
            output.unlock()
    result = Pulled(
        name=dataset.name,
        url=storage.url,
        shards=len(shards),
        downloaded=[shard.name for shard in missing],
        bytes=sum(shard.bytes for shard in missing),
        seconds=round(time.monotonic() - started, 3),
    )
    listener.say(_describe(result))
    return result


def _describe(result: Pulled) -> str:
    if not result.downloaded:
        return f"{result.name}: nothing to download; {counted(result.shards, 'shard')}"
    done = f"downloaded {len(result.downloaded):,} of {counted(result.shards, 'shard')} ({human_size(result.bytes)})"
    return f"{result.name}: pulled from {result.url}; {done} in {result.seconds:.1f} s"
