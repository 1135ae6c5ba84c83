"""Downloads and hashes everything that the index calls for on the remote, and lists every difference."""

from contextlib import closing

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.ops.verify import Verification
from tfbuild.remote.contents import Contents, in_parallel
from tfbuild.remote.dataset_remote import (
    connect,
    file_progress,
    glob_warning,
    kilobytes,
    like_shards,
    names_of,
    offsets_names,
    read_by_glob,
)
from tfbuild.remote.storage import Entry
from tfbuild.text import some


def verify_remote(dataset: Dataset, listener: Listener, shards: bool = True, decode: bool = False) -> Verification:
    """Needs no image and no local shard."""
    if decode or not shards:
        flag = "--decode" if decode else "--no-shards"
        raise ConfigError(f"--remote hashes the remote's shards, and does not go with {flag}. Drop one of them.")
    output = dataset.output()
    with explained(dataset.paths.output):
        output.open()
        index = output.files.require()
    remote = Contents(connect(dataset), dataset.paths.state)
    by_name = {shard.name: shard for _, shard in index.shards()}
    expected = {name: digest(data) for name, data in label_files(index).items()} | list_hashes(index)
    expected |= {name: shard.xxh3 for name, shard in by_name.items()} | {INDEX: digest(output.files.data or b"")}
    names = names_of(index)
    entries = [remote.entries[name] for name in sorted(names & remote.entries.keys())]
    total = sum(kilobytes(entry.size) for entry in entries)
    with closing(listener.progress(f"{dataset.name}: hashing the remote", total, "kB")) as progress:

        def hash_of(entry: Entry) -> str:
            advance = file_progress(progress, entry.size)
            return remote.download(entry, lambda block: advance(len(block)))

        hashes = in_parallel(hash_of, entries)
    found = {entry.name: hash for entry, hash in zip(entries, hashes, strict=True)}
    # The index has no hash for an offsets file. This machine has one if it had the shard; else the stamp must do.
    for shard, name in offsets_names(index).items():
        if name in found:
            known = output.ledger.offsets.get(by_name[shard].xxh3)
            expected[name] = known or remote.storage.stamp(remote.entries[name]) or found[name]

    differing = [name for name, hash in found.items() if hash != expected[name]]
    globbed = read_by_glob(index, remote.entries) - names
    left_by_a_push = remote.pushed(globbed)
    strays = sorted(like_shards(dataset, index, remote.entries) - names | left_by_a_push)
    if others := globbed.difference(strays):
        listener.warn(glob_warning(remote.storage.url, others))
    differences = [f"{remote.where(name)} is missing" for name in sorted(names - found.keys())]
    differences += [f"{remote.where(name)} differs from the index" for name in differing]
    differences += [f"{remote.where(name)} looks like a shard, but is not in the index" for name in strays]
    remedies = []
    if trusted := [name for name, hash in remote.hashes(differing).items() if hash == expected[name]]:
        remedies.append(f"Delete {some(trusted, 20)} there: the damage left no trace, so a push would not see it.")
    if left_by_a_push:
        remedies.append("An overlapping push left shards there. A push with --force removes them.")
    if differences:
        remedies.append(f"Run `doit push:{dataset.name}` where the images are, or `git pull` if the remote is newer.")
    return Verification(not differences, differences, remedies, index.records, len(by_name))
