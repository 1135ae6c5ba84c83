"""The verbs of a remote: `push` and `pull` move a version, `versions` lists them, and `gc` removes old ones."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from tfbuild.commands.build import Build
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.fs import disk
from tfbuild.hashing import digest, digest_file
from tfbuild.index.files import INDEX, IndexFiles, list_hashes
from tfbuild.listener import Listener
from tfbuild.model.settings import DatasetPaths, ShardSettings
from tfbuild.publish.output import Output
from tfbuild.remote.connection import FolderKind, connect, kind_of, named_datasets, remotes_by_name, with_remotes
from tfbuild.remote.download import download_shards
from tfbuild.remote.garbage import Collected, collect_garbage
from tfbuild.remote.ownership import note_seen, refuse_other_owner
from tfbuild.remote.storage import Storage, in_parallel
from tfbuild.remote.upload import Pushed, upload_version
from tfbuild.remote.versions import RemoteVersions, read_versions
from tfbuild.repo import Selection, with_upstream
from tfbuild.text import counted, human_size, printable, shown, some

_LISTS_AT_ONCE = 32


@contextmanager
def _opened(output: Output, listener: Listener) -> Iterator[Output]:
    with explained(output.paths.output):
        try:
            output.lock(listener)
            output.open()
            yield output
        finally:
            output.unlock()


# Push


def push(
    selection: Selection, listener: Listener, *, threads: int | None = None, force: bool = False, tag: str | None = None
) -> list[Pushed]:
    """Runs the three steps that doit runs as separate tasks: connect, build and upload."""
    check_tag(tag)
    storages = connect_remotes(selection)
    results = []
    with closing(create_executor(threads)) as executor:
        for dataset in with_upstream(each.folder for each in storages):
            build = Build(dataset, executor, listener)
            build.run()
            if storage := next((storages[each] for each in storages if each.folder.samefile(dataset.folder)), None):
                results.append(
                    upload(dataset, storage, listener, built_from=build.initial_index_hash, force=force, tag=tag)
                )
    return results


def check_tag(tag: str | None) -> None:
    if tag is not None and not re.fullmatch(r"\w[\w.+/-]{0,99}", tag):
        raise ConfigError(
            f'"{printable(tag)}" cannot be a tag. Use up to 100 letters, digits and the marks . + / - _, as in v1.2.'
        )


def connect_remotes(selection: Selection) -> dict[Dataset, Storage]:
    """Opens the remotes. This comes first, so that a missing or unreachable one is reported before a long build."""
    return {dataset: connect(dataset) for dataset in with_remotes(selection)}


def upload(
    dataset: Dataset, storage: Storage, listener: Listener, *, built_from: str, force: bool, tag: str | None = None
) -> Pushed:
    """Uploads a dataset that is built. `built_from` is that build's `initial_index_hash`."""
    with _opened(dataset.output(), listener) as output:
        result = upload_version(dataset, output, storage, listener, built_from=built_from, force=force, tag=tag)
    listener.say(_describe_push(result) + (f"; tagged {tag}" if tag else ""))
    return result


def _describe_push(result: Pushed) -> str:
    if not result.changed:
        return f"{result.name}: {result.url} is up to date; {counted(result.shards, 'shard')}"
    done = [f"uploaded {len(result.uploaded):,} of {counted(result.shards, 'shard')} ({human_size(result.bytes)})"]
    if result.copied:
        done.append(f"copied {len(result.copied):,} on the server")
    if result.removed:
        done.append(f"removed {len(result.removed):,}")
    return (
        f"{result.name}: pushed {result.fingerprint[:8]} to {result.url}; {', '.join(done)} in {result.seconds:.1f} s"
    )


# Pull


class Pulled(Struct, frozen=True):
    """What a pull did."""

    name: str
    url: str
    shards: int
    downloaded: list[str]
    bytes: int
    seconds: float
    fingerprint: str


def pull(selection: Selection, listener: Listener) -> list[Pulled]:
    """Pulls the version that each dataset's local index describes."""
    return [_pull_dataset(dataset, listener) for dataset in with_remotes(selection)]


def _pull_dataset(dataset: Dataset, listener: Listener) -> Pulled:
    versions = read_versions(connect(dataset))
    with _opened(dataset.output(), listener) as output:
        if output.files.index is None:
            raise TfbuildError(
                f"{shown(dataset.paths.records / INDEX)} is missing, and it says which shards to fetch. "
                "It comes with git: have whoever pushed commit it, then run `git pull`."
            )
        if versions.newest_hash == digest(output.files.data or b""):
            note_seen(dataset.paths, [versions.newest_hash])
        return _pull(dataset.name, versions, output.files, output=output, listener=listener)


def pull_version(storage: Storage, listener: Listener, *, at: str | None, folder: Path) -> Pulled:
    """Makes `folder` an output folder with one of a remote's versions. It needs no dataset."""
    versions = read_versions(storage)
    files = versions.files_of(versions.find(at))
    name = files.require().name
    _refuse_other_uses(folder)
    if not folder.exists():
        with explained(folder):
            disk.make_folder(folder)
            disk.write_file(folder / ".gitignore", b"*\n", durable=False)
    with _opened(Output(DatasetPaths(folder, folder), name, ShardSettings().name), listener) as output:
        if (there := output.files.index) and there.name != name:
            raise ConfigError(f'{shown(folder)} holds the dataset "{printable(there.name)}". Choose another folder.')
        return _pull(name, versions, files, output=output, listener=listener)


def _refuse_other_uses(folder: Path) -> None:
    """The index of a dataset is the user's work, and a pull must never replace it."""
    if folder.is_file():
        raise ConfigError(f"{shown(folder)} is a file. Give --to a folder.")
    kind = kind_of(folder)
    if kind in (FolderKind.DATASET, FolderKind.BUILT):
        raise ConfigError(
            f"{shown(folder)} belongs to a dataset. Choose a folder of its own, or check out the version's commit "
            "and pull without --to."
        )
    if kind is FolderKind.REMOTE:
        raise ConfigError(
            f"{shown(folder)} is a remote, or has an index that no pull put there. Choose another folder."
        )


def _pull(name: str, versions: RemoteVersions, files: IndexFiles, *, output: Output, listener: Listener) -> Pulled:
    started, index = time.monotonic(), files.require()
    shards = [shard for _, shard in index.shards()]
    inventory = output.inventory(splits=index.splits)
    output.refuse_foreign_files(index, inventory)
    output.remove_unfinished(inventory)
    present = inventory.match(shards)
    missing = [shard for shard in shards if shard.name not in present]
    for file in download_shards(versions, files, missing, paths=output.paths, listener=listener):
        inventory.add(file)
    output.publish(index, inventory, None if files.data == output.files.data else _changed_files(files, output.files))
    result = Pulled(
        name=name,
        url=versions.storage.url,
        shards=len(shards),
        downloaded=[shard.name for shard in missing],
        bytes=sum(shard.bytes for shard in missing),
        seconds=round(time.monotonic() - started, 3),
        fingerprint=index.fingerprint,
    )
    listener.say(_describe_pull(result))
    return result


def _changed_files(files: IndexFiles, old: IndexFiles) -> Iterator[tuple[str, list[bytes]]]:
    """Downloads the lists that the folder lacks, a few at a time, and yields them before `index.json`."""
    there = list_hashes(old.index).items() if old.index else ()
    names = sorted(name for name, _ in list_hashes(files.require()).items() - there)
    for start in range(0, len(names), _LISTS_AT_ONCE):
        batch = names[start : start + _LISTS_AT_ONCE]
        yield from zip(batch, in_parallel(lambda name: [files.raw_list(name)], batch), strict=True)
    yield INDEX, [files.data or b""]


def _describe_pull(result: Pulled) -> str:
    if not result.downloaded:
        return f"{result.name}: nothing to download; {counted(result.shards, 'shard')}"
    done = f"downloaded {len(result.downloaded):,} of {counted(result.shards, 'shard')} ({human_size(result.bytes)})"
    return f"{result.name}: pulled {result.fingerprint[:8]} from {result.url}; {done} in {result.seconds:.1f} s"


# Versions and gc


class ListedVersion(Struct, frozen=True):
    fingerprint: str
    records: int
    tags: list[str]
    time: str  # of its latest push, in UTC
    bytes: int  # of its shards, which other versions may share


class Listing(Struct, frozen=True):
    url: str
    versions: list[ListedVersion]  # the newest first


def list_versions(words: Sequence[str]) -> dict[str, Listing]:
    """Takes the names of datasets, or URLs. Returns each remote's versions under the name of its dataset."""
    listings = {}
    for name, storage in remotes_by_name(words).items():
        remote = read_versions(storage)
        found = [
            ListedVersion(e.fingerprint, e.records, remote.tags_of(e), time=e.time, bytes=e.bytes) for e in remote.all
        ]
        listings[name] = Listing(storage.url, found)
    return listings


def gc(words: Sequence[str], listener: Listener, *, keep: int, dry_run: bool, force: bool) -> dict[str, Collected]:
    """Keeps the newest versions and the tagged ones. Takes the names of datasets, or URLs."""
    remotes, results = remotes_by_name(words), {}
    for dataset in named_datasets(words):
        index_hash = digest_file(path) if (path := dataset.paths.records / INDEX).is_file() else ""
        refuse_other_owner(dataset, read_versions(remotes[dataset.name]), index_hash=index_hash)
    for name, storage in remotes.items():
        result, unfinished = collect_garbage(storage, keep=keep, dry_run=dry_run, force=force)
        results[name] = result
        which = f" ({some([each[:8] for each in result.removed], 8)})" if result.removed else ""
        removed, kept = ("would remove", "keep") if dry_run else ("removed", "kept")
        listener.say(
            f"{printable(name)}: {removed} {counted(len(result.removed), 'version')}{which} and "
            f"{human_size(result.bytes)}, and {kept} {counted(result.kept, 'version')}"
        )
        if unfinished.objects:
            listener.warn(
                f"{printable(name)}: an unfinished push holds {counted(unfinished.objects, 'object')} "
                f"({human_size(unfinished.bytes)}), which gc keeps so that it need not upload them again. "
                "If it was abandoned, free them with --force, or with a gc after the next push."
            )
    return results
