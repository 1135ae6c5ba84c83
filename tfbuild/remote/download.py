"""Downloads what a remote holds: shards for a pull, or everything to compare it with the index."""

import os
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.model.index import Shard
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish.inventory import ShardFile, staged_path
from tfbuild.publish.output import Output
from tfbuild.remote.connection import connect
from tfbuild.remote.contents import Contents, list_contents
from tfbuild.remote.mirror import glob_warning, like_shards, names_of, offsets_names, read_by_glob
from tfbuild.remote.storage import VERSIONS, Entry, file_progress, in_parallel, kilobytes
from tfbuild.remote.versions import RemoteVersions, hashes_in, read_versions
from tfbuild.text import counted, some


def download_shards(
    versions: RemoteVersions, files: IndexFiles, shards: list[Shard], *, paths: DatasetPaths, listener: Listener
) -> list[ShardFile]:
    """Stages some shards of the index in `files`, or fails unless all arrive intact."""
    name, index_hash = files.require().name, digest(files.data or b"")
    remote, url = list_contents(versions.storage, paths), versions.storage.url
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


class Findings(NamedTuple):
    differences: list[str]
    remedies: list[str]


def compare_remote(dataset: Dataset, output: Output, listener: Listener) -> Findings:
    """Lists every difference from the index of the opened `output`. It needs no image and no local shard."""
    index = output.files.require()
    versions, index_hash = read_versions(connect(dataset)), digest(output.files.data or b"")
    remote, catalog = list_contents(versions.storage, dataset.paths), versions.catalog
    by_name = {shard.name: shard for _, shard in index.shards()}
    expected = {name: digest(data) for name, data in label_files(index).items()} | list_hashes(index)
    expected |= {name: shard.xxh3 for name, shard in by_name.items()} | {INDEX: index_hash}
    # The mirror of a newer version would differ all over, and rightly so.
    is_older = catalog.lists(index_hash) and index_hash != versions.newest_hash == versions.plain_hash
    has_mirror = (dataset.config.remote.mirror or versions.unlisted is not None) and not is_older
    names = names_of(index) if has_mirror else set()
    stored, titles = hashes_in(index, index_hash), {}  # what each of the version's objects is
    for name in sorted(names_of(index) & expected.keys()) if catalog.lists(index_hash) else ():
        if expected[name] in stored:
            titles[catalog.name_of(expected[name])] = f" ({name})"
            expected[catalog.name_of(expected[name])] = expected[name]
    names |= titles.keys()
    entries = [remote.entries[name] for name in sorted(names & remote.entries.keys())]
    total = sum(kilobytes(entry.size) for entry in entries)
    with closing(listener.progress(f"{dataset.name}: hashing the remote", total, "kB")) as progress:

        def hash_of(entry: Entry) -> str:
            advance = file_progress(progress, entry.size)
            return remote.download(entry, lambda block: advance(len(block)))

        hashes = in_parallel(hash_of, entries)
    found = {entry.name: hash for entry, hash in zip(entries, hashes, strict=True)}
    # The index has no hash for an offsets file. Use the one noted on this machine, or else the object's own.
    for shard, name in offsets_names(index).items():
        if name in found:
            known = output.ledger.offsets.get(by_name[shard].xxh3)
            expected[name] = known or remote.storage.stored_hash(remote.entries[name]) or found[name]

    differing = [name for name, hash in found.items() if hash != expected[name]]
    others = remote.entries.keys() - names if has_mirror else set()
    globbed = read_by_glob(index, others)
    left_by_a_push = remote.pushed(globbed)
    unlisted = sorted(like_shards(dataset, index, others) | left_by_a_push)
    if foreign := globbed.difference(unlisted):
        listener.warn(glob_warning(remote.storage.url, foreign))
    differences = [f"{remote.where(name)}{titles.get(name, '')} is missing" for name in sorted(names - found.keys())]
    differences += [f"{remote.where(name)}{titles.get(name, '')} differs from the index" for name in differing]
    differences += [f"{remote.where(name)} looks like a shard, but is not in the index" for name in unlisted]
    if versions.newest_hash != index_hash and not differences:
        whole = ", which is whole there as an earlier version" if catalog.lists(index_hash) else ""
        differences.append(f"the newest version in {remote.storage.url} is not this index{whole}")
    remedies = []
    if trusted := [name for name, hash in remote.hashes(differing).items() if hash == expected[name]]:
        remedies.append(f"Delete {some(trusted, 20)} there: the stored hash looks right, so a push would skip it.")
    if left_by_a_push - (names_of(versions.index(versions.plain_hash)) if versions.plain_hash else set()):
        remedies.append("An overlapping push left shards there. A push with --force removes them.")
    if differences:
        remedies.append(f"Run `doit push:{dataset.name}` where the images are, or `git pull` if the remote is newer.")
    return Findings(differences, remedies)
