"""Makes a remote hold what the output folder holds.

Before it changes anything, a push writes its claims to the remote: for each name that it will touch, the hashes that
tfbuild has put or will put there. They let any checkout finish, or clear away, a push that was interrupted.
"""

import contextlib
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from tfbuild.engine.dataset import Dataset
from tfbuild.engine.listener import Listener
from tfbuild.engine.remote import kilobytes, like_shards, names_of
from tfbuild.errors import TfbuildError, explained
from tfbuild.hashing import digest, digest_file
from tfbuild.model import Index
from tfbuild.signatures import signature
from tfbuild.store.index import INDEX
from tfbuild.store.output import Output
from tfbuild.store.remote.contents import Contents, in_parallel
from tfbuild.store.remote.seen import has_seen, note_seen
from tfbuild.store.remote.storage import CLAIMS, SCRATCH, Storage
from tfbuild.text import printable, shown, some


class Pushed(Struct, frozen=True):
    """The lists name shards."""

    name: str
    url: str
    changed: bool
    shards: int
    uploaded: list[str]
    copied: list[str]
    removed: list[str]
    bytes: int
    seconds: float


class _File(Struct, frozen=True):
    path: Path
    hash: str
    size: int


def push(dataset: Dataset, storage: Storage, listener: Listener, built_from: str = "", force: bool = False) -> Pushed:
    """The dataset is built."""
    output = dataset.output()
    with explained(dataset.places.output):
        try:
            output.lock(listener.say)
            output.open()
            return _Push(dataset, output, storage, listener).run(built_from, force)
        finally:
            output.unlock()


class _Push:
    def __init__(self, dataset: Dataset, output: Output, storage: Storage, listener: Listener) -> None:
        self._dataset, self._storage, self._listener = dataset, storage, listener
        self._started = time.monotonic()
        self._index = output.files.require()
        self._shards = {shard.name: shard.xxh3 for _, shard in self._index.shards()}
        self._wanted = self._local_files(output)
        self._remote = Contents(storage, dataset.places.state)
        self._old, self._old_hash = self._remote.index()
        self._earlier_claims: dict[str, set[str]] = {}
        with contextlib.suppress(ValueError, RecursionError):  # damaged claims prove nothing
            self._earlier_claims = msgspec.json.decode(self._remote.read(CLAIMS) or b"{}", type=dict[str, set[str]])

    def _local_files(self, output: Output) -> dict[str, _File]:
        files = {}
        for name in sorted(names_of(self._index)):
            hash = output.ledger.hash_of(path := output.places.output / name)
            if hash is None or hash != self._shards.get(name, hash):
                raise self._not_as_built(path)
            files[name] = _File(path, hash, path.stat().st_size)
        return files

    def _not_as_built(self, path: Path) -> TfbuildError:
        return TfbuildError(
            f"{shown(path)} is missing or differs from the index. Run `tfbuild verify`, which says more."
        )

    def run(self, built_from: str, force: bool) -> Pushed:
        places, wanted, remote = self._dataset.places, self._wanted, self._remote
        new_hash = wanted[INDEX].hash
        if not force and self._old and self._old_hash not in (new_hash, built_from):
            self._refuse_if_moved_on(self._old)
        ours = self._our_objects()
        due = [name for name, file in wanted.items() if ours.get(name) != file.hash]
        obsolete = sorted(name for name in ours if name not in wanted and not name.startswith(SCRATCH))
        copied: set[str] = set()
        if due or obsolete:
            note_seen(places, [self._old_hash, new_hash])
            self._claim(ours, due)
            copied = self._transfer([name for name in due if name != INDEX], ours)
            self._confirm()
            if INDEX in due:
                self._upload(INDEX)
            in_parallel(self._storage.remove, obsolete)
        in_parallel(self._storage.remove, [name for name in remote.entries if name.startswith(f"{SCRATCH}/")])
        note_seen(places, [new_hash])
        remote.save()
        uploaded = sorted({*due} & {*self._shards} - copied)
        old_shards = {shard.name for _, shard in self._old.shards()} if self._old else set()
        return Pushed(
            self._dataset.name,
            self._storage.url,
            bool(due or obsolete),
            len(self._shards),
            uploaded,
            sorted(copied & {*self._shards}),
            sorted(old_shards.intersection(obsolete) | like_shards(self._dataset, self._index, obsolete)),
            sum(wanted[name].size for name in uploaded),
            round(time.monotonic() - self._started, 3),
        )

    def _refuse_if_moved_on(self, old: Index) -> None:
        data = self._remote.read(INDEX) or b""
        if digest(data) == self._old_hash and has_seen(self._dataset.places, data):
            return
        if old.name != self._index.name:
            raise TfbuildError(
                f'{self._storage.url} holds the dataset "{printable(old.name)}". '
                "Give each dataset a [remote] url of its own, or replace that one with --force."
            )
        raise TfbuildError(
            f"{self._storage.url} has moved on: it holds an index that this checkout has not seen ({old.records:,} "
            f"records; {self._index.records:,} here). Get that commit with `git pull`, then push again; "
            "or replace what is there with --force."
        )

    def _our_objects(self) -> dict[str, str]:
        """Their hashes, by name. Refuses to go on if anyone else's object is in the way."""
        remote, wanted, claims = self._remote, self._wanted, self._earlier_claims
        listed = names_of(self._old) if self._old else set()
        # Hashing a stranger's terabyte would prove nothing.
        alike = (name for name, entry in remote.entries.items() if name in wanted and entry.size == wanted[name].size)
        ours = {
            name: hash
            for name, hash in remote.hashes({*listed, *claims, *alike}).items()
            if name in listed or hash in claims.get(name, ()) or (name in wanted and hash == wanted[name].hash)
        }
        in_the_way = like_shards(self._dataset, self._index, remote.entries) | wanted.keys() & remote.entries.keys()
        if strangers := sorted(in_the_way - ours.keys()):
            raise TfbuildError(
                f"{self._storage.url} holds {some(strangers, 20)}, which tfbuild cannot prove that it wrote. It would "
                "have to overwrite them, or a trainer would read them along with the shards. Move them away, or "
                "choose another [remote] url."
            )
        return ours

    def _claim(self, ours: dict[str, str], due: list[str]) -> None:
        claims = {name: {hash} for name, hash in ours.items()}
        for name in due:
            hash = self._wanted[name].hash
            claims.setdefault(name, set()).add(hash)
            claims[_parked(hash)] = {hash}
        for name, hashes in self._earlier_claims.items():  # that push may still have an upload under way
            claims.setdefault(name, set()).update(hashes)
        data = msgspec.json.encode(claims, order="sorted")
        self._storage.put(CLAIMS, data, digest(data))

    def _transfer(self, names: list[str], ours: dict[str, str]) -> set[str]:
        """Returns the names that were copied on the server."""
        wanted, due = self._wanted, set(names)
        # Where several objects have the same content, the last wins: one that is not about to be overwritten.
        holders = {ours[name]: name for name in sorted(ours, key=lambda name: name not in due)}
        origins = {name: holders[wanted[name].hash] for name in names if wanted[name].hash in holders}
        if in_danger := due.intersection(origins.values()):
            in_parallel(lambda name: self._copy(name, _parked(ours[name]), ours[name]), sorted(in_danger))
            self._remote.refresh()
            origins = {name: _parked(ours[old]) if old in in_danger else old for name, old in origins.items()}
        total = sum(kilobytes(wanted[name].size) for name in names)
        with contextlib.closing(self._listener.progress(f"{self._dataset.name}: pushing", total, "kB")) as progress:

            def send(name: str) -> None:
                if name in origins:
                    self._copy(origins[name], name, wanted[name].hash)
                else:
                    self._upload(name)
                progress.advance(kilobytes(wanted[name].size))

            shards = due.intersection(self._shards)
            in_parallel(send, sorted(shards))
            in_parallel(send, sorted(due - shards))
        return set(origins)

    def _copy(self, origin: str, name: str, hash: str) -> None:
        if self._remote.hashes([origin]) != {origin: hash}:
            raise self._disturbed([origin])
        self._storage.copy(self._remote.entries[origin], name, hash)

    def _upload(self, name: str) -> None:
        """The object's stamp is trusted from now on, so the file is hashed afresh, and must not change meanwhile."""
        file = self._wanted[name]
        before = signature(file.path)
        if digest_file(file.path) != file.hash:
            raise self._not_as_built(file.path)
        self._storage.put(name, file.path, file.hash)
        if signature(file.path) != before:
            self._storage.remove(name)
            raise self._not_as_built(file.path)

    def _confirm(self) -> None:
        """Object storage has no lock, so the index goes up only after a second look at all that it names."""
        self._remote.refresh()
        expected = {name: file.hash for name, file in self._wanted.items()} | {INDEX: self._old_hash}
        found = self._remote.hashes(expected)
        if differing := [name for name, hash in expected.items() if found.get(name, "") != hash]:
            raise self._disturbed(differing)

    def _disturbed(self, names: list[str]) -> TfbuildError:
        return TfbuildError(
            f"{self._storage.url}: {some(names)} changed during the push. Push again once nobody else is writing there."
        )


def _parked(hash: str) -> str:
    """Where content waits while another shard takes its name."""
    return f"{SCRATCH}/{hash}"
