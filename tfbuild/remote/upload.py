"""Uploads a built dataset, so that the remote holds what the output folder holds.

An object is overwritten or removed only if the remote's index, the claims of a push, or the object's own metadata shows
that tfbuild wrote it.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.fs.stamps import file_stamp
from tfbuild.hashing import digest, digest_file
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import label_files
from tfbuild.listener import Listener
from tfbuild.model.index import Index
from tfbuild.publish.output import Output
from tfbuild.remote.claims import Claims
from tfbuild.remote.contents import Contents
from tfbuild.remote.names import glob_warning, like_shards, names_of, offsets_names, read_by_glob
from tfbuild.remote.seen import has_seen, note_seen
from tfbuild.remote.storage import SCRATCH, Storage, no_progress
from tfbuild.remote.transfers import file_progress, in_parallel, kilobytes
from tfbuild.text import printable, shown, some


class Pushed(Struct, frozen=True):
    """What a push did. The lists hold the names of shards."""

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


class Upload:
    """One push of a built dataset, whose output the caller has locked and opened."""

    def __init__(self, dataset: Dataset, output: Output, storage: Storage, *, listener: Listener, force: bool) -> None:
        self._dataset, self._storage, self._listener, self._force = dataset, storage, listener, force
        self._started = time.monotonic()
        self._index = output.files.require()
        self._shards = {shard.name: shard.xxh3 for _, shard in self._index.shards()}
        self._wanted = self._local_files(output)
        self._remote = Contents(storage, dataset.paths.state)
        self._old, self._old_hash = self._remote.index()
        self._claims = Claims(self._remote)

    def _local_files(self, output: Output) -> dict[str, _File]:
        files = {}
        for name in sorted(names_of(self._index)):
            hash = output.ledger.hash_of(path := output.paths.output / name)
            if hash is None or hash != self._shards.get(name, hash):
                raise self._differs_from_index(path)
            files[name] = _File(path, hash, path.stat().st_size)
        return files

    def _differs_from_index(self, path: Path) -> TfbuildError:
        return TfbuildError(
            f"{shown(path)} is missing or differs from the index. Run `tfbuild verify`, which says more."
        )

    def run(self, built_from: str) -> Pushed:
        """Uploads. `built_from` is the hash of the index before the build; the remote's may be replaced if equal."""
        paths, wanted, remote = self._dataset.paths, self._wanted, self._remote
        new_hash = wanted[INDEX].hash
        if not self._force and self._old and self._old_hash not in (new_hash, built_from):
            self._refuse_if_unseen(self._old)
        ours = self._our_objects()
        to_send, obsolete = self._to_send(ours), self._obsolete(ours)
        copied: set[str] = set()
        if to_send or obsolete or any(map(_is_scratch, remote.entries)):
            note_seen(paths, [self._old_hash, new_hash])
            planned = [(name, wanted[name].hash) for name in wanted]
            planned += [(_temporary_name(wanted[name].hash), wanted[name].hash) for name in to_send]
            with self._claims.held([*ours.items(), *planned]):
                self._confirm({})
                ours = self._our_objects()  # an earlier push may have gone on until now
                to_send = self._to_send(ours)
                copied = self._transfer([name for name in to_send if name != INDEX], ours)
                self._confirm({name: file.hash for name, file in wanted.items()})
                obsolete = self._obsolete(self._our_objects())
                if INDEX in to_send:
                    self._upload(INDEX)
                in_parallel(self._storage.remove, obsolete)
        note_seen(paths, [new_hash])
        remote.save()
        self._warn_of_others(remote.entries.keys() - wanted.keys() - {*obsolete})
        uploaded = sorted({*to_send} & {*self._shards} - copied)
        old_shards = {shard.name for _, shard in self._old.shards()} if self._old else set()
        return Pushed(
            name=self._dataset.name,
            url=self._storage.url,
            changed=bool(to_send or obsolete),
            shards=len(self._shards),
            uploaded=uploaded,
            copied=sorted(copied & {*self._shards}),
            removed=sorted(old_shards.intersection(obsolete) | like_shards(self._dataset, self._index, obsolete)),
            bytes=sum(wanted[name].size for name in uploaded),
            seconds=round(time.monotonic() - self._started, 3),
        )

    def _refuse_if_unseen(self, old: Index) -> None:
        data = self._remote.read(INDEX) or b""
        if digest(data) == self._old_hash and has_seen(self._dataset.paths, data):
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

    def _to_send(self, ours: dict[str, str]) -> list[str]:
        return [name for name, file in self._wanted.items() if ours.get(name) != file.hash]

    def _obsolete(self, ours: dict[str, str]) -> list[str]:
        return sorted(name for name in ours if name not in self._wanted and not _is_scratch(name))

    def _our_objects(self) -> dict[str, str]:
        """Returns the hashes of the objects that tfbuild wrote, by name. Fails if another object is in the way."""
        remote, wanted, claims = self._remote, self._wanted, self._claims.hashes
        listed = names_of(self._old) if self._old else set()
        # An unknown object may be huge, so it is hashed only if it has the name and size of a local file.
        alike = (name for name, entry in remote.entries.items() if name in wanted and entry.size == wanted[name].size)
        hashes = remote.hashes({*listed, *claims, *alike})
        ours = {
            name: hash
            for name, hash in hashes.items()
            if hash in claims.get(name, ()) or (name in wanted and (name in listed or hash == wanted[name].hash))
        }
        if self._old:
            ours |= self._as_listed(self._old, {name: hashes[name] for name in listed & hashes.keys() - ours.keys()})
        unknown = {name for name in remote.entries if name not in ours and not _is_scratch(name)}
        in_the_way = like_shards(self._dataset, self._index, unknown) | unknown & wanted.keys()
        left_over = remote.pushed(unknown if self._force else in_the_way | read_by_glob(self._index, unknown))
        if foreign := sorted(in_the_way - left_over):
            raise TfbuildError(
                f"{self._storage.url} holds {some(foreign, 20)}, which tfbuild cannot prove that it wrote. It would "
                "have to overwrite them, or a trainer would read them along with the shards. Move them away, or "
                "choose another [remote] url."
            )
        if left_over and not self._force:
            raise TfbuildError(
                f"{self._storage.url} holds {some(sorted(left_over), 20)}, which another push wrote and no index "
                "lists. A trainer would read them along with the shards. Replace or remove them with --force."
            )
        return ours | remote.hashes(left_over)

    def _as_listed(self, old: Index, hashes: dict[str, str]) -> dict[str, str]:
        """Keeps those of the old index's files that nobody has replaced by hand."""
        known = {shard.xxh3 for _, shard in old.shards()} | {*list_hashes(old).values()}
        with contextlib.suppress(TfbuildError, LookupError, TypeError, ValueError):  # its layout is unknown here
            known.update(map(digest, label_files(old).values()))
        offsets = {*offsets_names(old).values()}  # the index has no hash for these
        return {
            name: hash
            for name, hash in hashes.items()
            if hash in known or name in offsets or self._storage.stored_hash(self._remote.entries[name])
        }

    def _warn_of_others(self, names: set[str]) -> None:
        url = self._storage.url
        if globbed := read_by_glob(self._index, names):
            self._listener.warn(glob_warning(url, globbed))
        if self._old and (changed := names & names_of(self._old) - globbed):
            self._listener.warn(
                f"{url}: {some(sorted(changed))} changed since the last push, so this one did not remove them. "
                "The dataset no longer has such files. Delete them unless they are yours."
            )

    def _transfer(self, names: list[str], ours: dict[str, str]) -> set[str]:
        """Sends the shards, then the other files. Returns the names that were copied on the server instead."""
        wanted, to_send = self._wanted, set(names)
        # Where several objects have the same content, the last wins: one that is not about to be overwritten.
        holders = {ours[name]: name for name in sorted(ours, key=lambda name: name not in to_send)}
        origins = {name: holders[wanted[name].hash] for name in names if wanted[name].hash in holders}
        if overwritten := to_send.intersection(origins.values()):
            in_parallel(lambda name: self._copy(name, _temporary_name(ours[name]), ours[name]), sorted(overwritten))
            self._remote.refresh()
            origins = {name: _temporary_name(ours[old]) if old in overwritten else old for name, old in origins.items()}
        total = sum(kilobytes(wanted[name].size) for name in names)
        with contextlib.closing(self._listener.progress(f"{self._dataset.name}: pushing", total, "kB")) as progress:

            def send(name: str) -> None:
                advance = file_progress(progress, wanted[name].size)
                if name in origins:
                    self._copy(origins[name], name, wanted[name].hash, advance)
                else:
                    self._upload(name, advance)

            shards = to_send.intersection(self._shards)
            in_parallel(send, sorted(shards))
            in_parallel(send, sorted(to_send - shards))
        return set(origins)

    def _copy(self, origin: str, name: str, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        if self._remote.hashes([origin]) != {origin: hash}:
            raise self._changed_meanwhile([origin])
        self._storage.copy(self._remote.entries[origin], name, hash, progress)

    def _upload(self, name: str, progress: Callable[[int], None] = no_progress) -> None:
        """Uploads a file. The stored hash is trusted from now on, so the file is hashed again and must not change."""
        file = self._wanted[name]
        before = file_stamp(file.path)
        if digest_file(file.path) != file.hash:
            raise self._differs_from_index(file.path)
        self._storage.put(name, file.path, file.hash, progress)
        if file_stamp(file.path) != before:
            self._storage.remove(name)
            raise self._differs_from_index(file.path)

    def _confirm(self, hashes: dict[str, str]) -> None:
        """Lists the remote again. It must hold these hashes and the old index, and no other push may have begun."""
        self._remote.refresh()
        self._claims.refuse_other_pushes()
        expected = hashes | {INDEX: self._old_hash}
        found = self._remote.hashes(expected)
        if differing := [name for name, hash in expected.items() if found.get(name, "") != hash]:
            raise self._changed_meanwhile(differing)

    def _changed_meanwhile(self, names: list[str]) -> TfbuildError:
        return TfbuildError(
            f"{self._storage.url}: {some(names)} changed during the push. Push again once nobody else is writing there."
        )


def _is_scratch(name: str) -> bool:
    return name.startswith(f"{SCRATCH}/")


def _temporary_name(hash: str) -> str:
    """Returns the name under which an object is kept while another shard takes its own name."""
    return f"{SCRATCH}/{hash}"
