"""Compares a remote with the local index, by downloading and hashing every object that the index names."""

from contextlib import closing
from typing import NamedTuple

from tfbuild.dataset import Dataset
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.publish.output import Output
from tfbuild.remote.catalog import hashes_in
from tfbuild.remote.connection import connect
from tfbuild.remote.contents import Contents
from tfbuild.remote.names import glob_warning, like_shards, names_of, offsets_names, read_by_glob
from tfbuild.remote.storage import Entry
from tfbuild.remote.transfers import file_progress, in_parallel, kilobytes
from tfbuild.remote.versions import RemoteVersions
from tfbuild.text import some


class Findings(NamedTuple):
    differences: list[str]
    remedies: list[str]


def compare_remote(dataset: Dataset, output: Output, listener: Listener) -> Findings:
    """Lists every difference from the index of the opened `output`. It needs no image and no local shard."""
    index = output.files.require()
    versions, index_hash = RemoteVersions(connect(dataset)), digest(output.files.data or b"")
    remote, catalog = Contents(versions.storage, dataset.paths.state), versions.catalog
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
