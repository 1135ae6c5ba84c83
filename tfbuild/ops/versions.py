"""The `versions` verb: lists what remotes hold."""

from collections.abc import Sequence

from msgspec import Struct

from tfbuild.remote.connection import is_url, named_remotes
from tfbuild.remote.versions import RemoteVersions


class ListedVersion(Struct, frozen=True):
    fingerprint: str
    records: int
    tags: list[str]
    time: str  # of its latest push, in UTC
    bytes: int  # of its shards, which other versions may share


class Listing(Struct, frozen=True):
    url: str
    versions: list[ListedVersion]  # the newest first


def versions(words: Sequence[str]) -> dict[str, Listing]:
    """Takes the names of datasets, or URLs. Returns each remote's versions under the name of its dataset."""
    listings = {}
    for word, storage in named_remotes(words).items():
        remote, name = RemoteVersions(storage), word
        if word in words and is_url(word):
            name = remote.index(remote.find(None).index).name
        found = [
            ListedVersion(e.fingerprint, e.records, remote.tags_of(e), time=e.time, bytes=e.bytes) for e in remote.all
        ]
        listings[word if name in listings else name] = Listing(storage.url, found)
    return listings
