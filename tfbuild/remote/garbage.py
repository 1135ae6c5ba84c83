"""Removes a remote's old versions, and then the objects that no version needs."""

import contextlib
from typing import NamedTuple

from msgspec import Struct

from tfbuild.containers.offsets import OFFSETS_HEADER
from tfbuild.errors import TfbuildError
from tfbuild.remote.contents import Contents, list_contents, read_claims
from tfbuild.remote.storage import OBJECTS, Entry, Storage, in_parallel
from tfbuild.remote.versions import RemoteVersions, Version, is_offsets, key_of, keys_in, read_versions

_TRIES = 5


class Collected(Struct, frozen=True):
    """What a `gc` removed, or would remove."""

    url: str
    removed: list[str]  # the fingerprints of the versions
    kept: int
    bytes: int


class Unfinished(NamedTuple):
    """The objects that stay only because a push has claimed them. It may be running, or may have been abandoned."""

    objects: int
    bytes: int


def collect_garbage(storage: Storage, *, keep: int, dry_run: bool, force: bool = False) -> tuple[Collected, Unfinished]:
    """The catalog loses a version before any of its objects goes, so every version that it lists is whole.

    With `force`, claimed objects go too. A push that is still running then meets a new generation, and starts over.
    """
    for _ in range(_TRIES):
        versions = read_versions(storage)
        catalog, remote = versions.catalog, list_contents(storage)
        newest = versions.all[:keep]
        kept = [each for each in catalog.versions if each in newest or versions.tags_of(each)]
        dropped = [each for each in catalog.versions if each not in kept]
        try:
            keys = _keys(versions, kept)
            claimed = set() if force else read_claims(remote).object_keys() - keys
            keys |= claimed
            garbage = _garbage(remote, set(map(catalog.name_of, keys)), versions=versions, dropped=dropped)
        except TfbuildError:
            # A push that ends, or another gc, may have removed what was about to be read.
            is_all_there = remote.entries.keys() <= list_contents(storage).entries.keys()
            if is_all_there and read_versions(storage).catalog == catalog:
                raise
            continue
        if dry_run or not (dropped or garbage) or versions.replace_catalog(catalog.with_only(kept, keys)):
            in_parallel(storage.remove, [] if dry_run else [entry.name for entry in garbage])
            removed, size = [each.fingerprint for each in dropped], sum(entry.size for entry in garbage)
            spared = [remote.entries[name].size for name in map(catalog.name_of, claimed) if name in remote.entries]
            collected = Collected(url=storage.url, removed=removed, kept=len(versions.all) - len(dropped), bytes=size)
            return collected, Unfinished(len(spared), sum(spared))
    raise TfbuildError(f"{storage.url} keeps changing. Run gc again once fewer pushes are under way.")


def _keys(versions: RemoteVersions, some_versions: list[Version]) -> set[str]:
    keys = in_parallel(lambda version: keys_in(versions.index(version.index), version.index), some_versions)
    return set().union(*keys)


def _garbage(remote: Contents, needed: set[str], *, versions: RemoteVersions, dropped: list[Version]) -> list[Entry]:
    """An object is ours if a version that is dropped has it, or if its content is what its name says."""
    of_dropped = set()
    for version in dropped:
        with contextlib.suppress(TfbuildError):  # a damaged version can be dropped too
            of_dropped |= set(map(versions.catalog.name_of, _keys(versions, [version])))

    def is_ours(entry: Entry) -> bool:
        if entry.name in of_dropped:
            return True
        if not (key := key_of(entry.name)):
            return False
        if is_offsets(key):
            return (
                entry.size >= len(OFFSETS_HEADER)
                and remote.storage.read(entry.name, 0, len(OFFSETS_HEADER)) == OFFSETS_HEADER
            )
        return remote.hashes([entry.name]) == {entry.name: key}

    unneeded = [entry for name, entry in remote.entries.items() if name.startswith(OBJECTS) and name not in needed]
    return [entry for entry, ours in zip(unneeded, in_parallel(is_ours, unneeded), strict=True) if ours]
