"""Downloads shards from a remote into the staging folder, and checks their hashes."""

import os
from collections import defaultdict
from contextlib import closing

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import IndexFiles
from tfbuild.listener import Listener
from tfbuild.model.index import Shard
from tfbuild.publish.inventory import ShardFile, staged_path
from tfbuild.remote.catalog import VERSIONS
from tfbuild.remote.contents import Contents
from tfbuild.remote.storage import Entry
from tfbuild.remote.transfers import file_progress, in_parallel, kilobytes
from tfbuild.remote.versions import RemoteVersions
from tfbuild.text import counted, some


def download_shards(
    versions: RemoteVersions, files: IndexFiles, shards: list[Shard], *, paths: DatasetPaths, listener: Listener
) -> list[ShardFile]:
    """Stages some shards of the index in `files`, or fails unless all arrive intact."""
    name, index_hash = files.require().name, digest(files.data or b"")
    remote, url = Contents(versions.storage, paths.state), versions.storage.url
    is_there = any(version.index == index_hash for version in versions.all)
    if is_there:
        remedy = "The remote is damaged, or a push is unfinished. `tfbuild verify --remote` says how to repair it."
    elif versions.all:
        remedy = (
            "This version was never pushed, or gc has removed it; the remote holds another version. "
            "Run `git pull`, or `doit push` where this one was built."
        )
    else:
        remedy = "The remote has no index. Check [remote] url, or run `doit push` where the images are."

    stored = {s.name: entry for s in shards if (entry := remote.entries.get(versions.catalog.name_of(s.xxh3)))}
    origins = stored | _plain_origins(remote, [shard for shard in shards if shard.name not in stored])
    if absent := [shard.name for shard in shards if shard.name not in origins]:
        raise TfbuildError(f"{url} lacks {counted(len(absent), 'shard')} of this index: {some(absent)}. {remedy}")
    if not is_there:
        listener.warn(f"{name}: {url} does not have this checkout's index. Is a `git pull` or a push due?")
    total = sum(kilobytes(shard.bytes) for shard in shards)
    with closing(listener.progress(f"{name}: pulling", total, "kB")) as progress:

        def download(shard: Shard) -> ShardFile | None:
            def receive(block: bytes) -> None:
                disk.write(descriptor, [block])
                advance(len(block))

            advance = file_progress(progress, shard.bytes)
            disk.make_folder(staging := paths.staging)
            with disk.new_file(unfinished := staging / f"unfinished-{os.urandom(6).hex()}") as descriptor:
                hash = remote.download(origins[shard.name], receive)
            if hash != shard.xxh3:
                disk.remove(unfinished)
                return None
            disk.rename(unfinished, path := staged_path(staging, shard.recipe, hash))
            return ShardFile(path, hash, shard.recipe)

        staged = in_parallel(download, shards)
    if damaged := [shard.name for shard, file in zip(shards, staged, strict=True) if file is None]:
        raise TfbuildError(
            f"{url}: the download of {some(damaged)} differs from the index, so nothing was published. {remedy}"
        )
    return [file for file in staged if file]


def _plain_origins(remote: Contents, shards: list[Shard]) -> dict[str, Entry]:
    """Finds shards that the first release pushed. Under another index, or after half a push, they have any name."""
    by_size: dict[int, list[Entry]] = defaultdict(list)
    for entry in remote.entries.values():
        if not entry.name.startswith(VERSIONS):
            by_size[entry.size].append(entry)
    # The download is hashed anyway, so an object of the right name is taken if no other has the same size.
    origins = {s.name: by_size[s.bytes][0] for s in shards if [each.name for each in by_size[s.bytes]] == [s.name]}
    sizes = {shard.bytes for shard in shards if shard.name not in origins}
    hashes = remote.hashes(entry.name for size in sizes for entry in by_size[size])
    holders = {hash: remote.entries[name] for name, hash in hashes.items()}
    return {shard.name: holders[shard.xxh3] for shard in shards if shard.xxh3 in holders} | origins
