"""Fetches the shards that the local index names and the output folder lacks, and publishes them as a build does."""

import os
import time
from collections import defaultdict
from contextlib import closing

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX
from tfbuild.listener import Listener
from tfbuild.model.index import Shard
from tfbuild.publish.inventory import ShardFile, ShardInventory, staged_path
from tfbuild.publish.output import Output
from tfbuild.remote.contents import Contents, in_parallel
from tfbuild.remote.dataset_remote import file_progress, kilobytes
from tfbuild.remote.seen import note_seen
from tfbuild.remote.storage import Entry, Storage
from tfbuild.text import counted, shown, some


class Pulled(Struct, frozen=True):
    name: str
    url: str
    shards: int
    downloaded: list[str]
    bytes: int
    seconds: float


def pull(dataset: Dataset, storage: Storage, listener: Listener) -> Pulled:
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
            at_hand = inventory.match(shards)
            missing = [shard for shard in shards if shard.name not in at_hand]
            _fetch(dataset, output, Contents(storage, dataset.paths.state), missing, inventory, listener)
            output.publish(index, inventory, None)
        finally:
            output.unlock()
    names, size = [shard.name for shard in missing], sum(shard.bytes for shard in missing)
    return Pulled(dataset.name, storage.url, len(shards), names, size, round(time.monotonic() - started, 3))


def _fetch(
    dataset: Dataset,
    output: Output,
    remote: Contents,
    shards: list[Shard],
    inventory: ShardInventory,
    listener: Listener,
) -> None:
    url, ours = remote.storage.url, digest(output.files.data or b"")
    theirs = remote.hashes([INDEX]).get(INDEX)
    if theirs == ours:
        note_seen(dataset.paths, [ours])
        remedy = "The remote is damaged, or a push is unfinished. `tfbuild verify --remote` says how to repair it."
    elif theirs:
        remedy = (
            "The remote holds another version of the dataset. Run `git pull`, or `doit push` where this one was built."
        )
    else:
        remedy = "The remote has no index. Check [remote] url, or run `doit push` where the images are."

    origins = _origins(remote, shards)
    if absent := [shard.name for shard in shards if shard.name not in origins]:
        raise TfbuildError(f"{url} lacks {counted(len(absent), 'shard')} of this index: {some(absent)}. {remedy}")
    if theirs != ours:
        listener.warn(f"{dataset.name}: {url} does not have this checkout's index. Is a `git pull` or a push due?")
    total = sum(kilobytes(shard.bytes) for shard in shards)
    with closing(listener.progress(f"{dataset.name}: pulling", total, "kB")) as progress:

        def download(shard: Shard) -> bool:
            def receive(block: bytes) -> None:
                disk.write(descriptor, [block])
                advance(len(block))

            advance = file_progress(progress, shard.bytes)
            disk.make_folder(staging := dataset.paths.staging)
            with disk.new_file(unfinished := staging / f"unfinished-{os.urandom(6).hex()}") as descriptor:
                hash = remote.download(origins[shard.name], receive)
            if hash != shard.xxh3:
                disk.remove(unfinished)
                return False
            disk.rename(unfinished, path := staged_path(staging, shard.recipe, hash))
            inventory.add(ShardFile(path, hash, shard.recipe))
            return True

        whole = in_parallel(download, shards)
    if damaged := [shard.name for shard, ok in zip(shards, whole, strict=True) if not ok]:
        raise TfbuildError(
            f"{url}: what came for {some(damaged)} differs from the index, so nothing was published. {remedy}"
        )


def _origins(remote: Contents, shards: list[Shard]) -> dict[str, Entry]:
    """An object that should hold each shard. Under another index, or after half a push, it may have any name."""
    by_size: dict[int, list[Entry]] = defaultdict(list)
    for entry in remote.entries.values():
        by_size[entry.size].append(entry)
    # The download is hashed anyway, so a namesake with no rival of its size needs no second look.
    origins = {s.name: by_size[s.bytes][0] for s in shards if [each.name for each in by_size[s.bytes]] == [s.name]}
    sizes = {shard.bytes for shard in shards if shard.name not in origins}
    hashes = remote.hashes(entry.name for size in sizes for entry in by_size[size])
    holders = {hash: remote.entries[name] for name, hash in hashes.items()}
    return {shard.name: holders[shard.xxh3] for shard in shards if shard.xxh3 in holders} | origins
