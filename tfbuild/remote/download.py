"""Downloads shards from a remote into the staging folder, and checks their hashes."""

import os
from collections import defaultdict
from contextlib import closing

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.index.files import INDEX
from tfbuild.listener import Listener
from tfbuild.model.index import Shard
from tfbuild.publish.inventory import ShardFile, staged_path
from tfbuild.remote.contents import Contents
from tfbuild.remote.seen import note_seen
from tfbuild.remote.storage import Entry, Storage
from tfbuild.remote.transfers import file_progress, in_parallel, kilobytes
from tfbuild.text import counted, some


def download_shards(
    dataset: Dataset, storage: Storage, shards: list[Shard], *, index_hash: str, listener: Listener
) -> list[ShardFile]:
    """Returns the staged files, or fails unless all arrive intact. `index_hash` is the hash of the local index."""
    remote, url = Contents(storage, dataset.paths.state), storage.url
    theirs = remote.hashes([INDEX]).get(INDEX)
    if theirs == index_hash:
        note_seen(dataset.paths, [index_hash])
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
    if theirs != index_hash:
        listener.warn(f"{dataset.name}: {url} does not have this checkout's index. Is a `git pull` or a push due?")
    total = sum(kilobytes(shard.bytes) for shard in shards)
    with closing(listener.progress(f"{dataset.name}: pulling", total, "kB")) as progress:

        def download(shard: Shard) -> ShardFile | None:
            def receive(block: bytes) -> None:
                disk.write(descriptor, [block])
                advance(len(block))

            advance = file_progress(progress, shard.bytes)
            disk.make_folder(staging := dataset.paths.staging)
            with disk.new_file(unfinished := staging / f"unfinished-{os.urandom(6).hex()}") as descriptor:
                hash = remote.download(origins[shard.name], receive)
            if hash != shard.xxh3:
                disk.remove(unfinished)
                return None
            disk.rename(unfinished, path := staged_path(staging, shard.recipe, hash))
            return ShardFile(path, hash, shard.recipe)

        files = in_parallel(download, shards)
    if damaged := [shard.name for shard, file in zip(shards, files, strict=True) if file is None]:
        raise TfbuildError(
            f"{url}: the download of {some(damaged)} differs from the index, so nothing was published. {remedy}"
        )
    return [file for file in files if file]


def _origins(remote: Contents, shards: list[Shard]) -> dict[str, Entry]:
    """Finds an object for each shard. Under another index, or after an interrupted push, it may have any name."""
    by_size: dict[int, list[Entry]] = defaultdict(list)
    for entry in remote.entries.values():
        by_size[entry.size].append(entry)
    # The download is hashed anyway, so an object of the right name is taken if no other has the same size.
    origins = {s.name: by_size[s.bytes][0] for s in shards if [each.name for each in by_size[s.bytes]] == [s.name]}
    sizes = {shard.bytes for shard in shards if shard.name not in origins}
    hashes = remote.hashes(entry.name for size in sizes for entry in by_size[size])
    holders = {hash: remote.entries[name] for name, hash in hashes.items()}
    return {shard.name: holders[shard.xxh3] for shard in shards if shard.xxh3 in holders} | origins
