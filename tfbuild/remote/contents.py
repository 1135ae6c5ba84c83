"""What a remote holds, and what pushes have claimed there. An object is known by its hash, never by its name alone."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

import msgspec
import xxhash

from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.model.settings import DatasetPaths
from tfbuild.remote.storage import CLAIMS, OBJECTS, SCRATCH, UNFINISHED, Entry, Storage, in_parallel
from tfbuild.store import Store, pack
from tfbuild.text import printable, some

_FOLDERS = ("", "index/", "offsets/", f"{SCRATCH}/", OBJECTS)
_HASHES = ("remote", "hashes")  # their topic and key in the store
_LARGEST_JSON = 1 << 30


def list_contents(storage: Storage, paths: DatasetPaths | None = None) -> "Contents":
    """Lists the remote. It takes the hashes that earlier pushes found from the store of the dataset at `paths`."""
    with contextlib.closing(Store(paths.store if paths else None)) as store:
        remote = Contents(storage, dict(store.load(*_HASHES, list[tuple[Entry, str]]) or ()))
    remote.refresh()
    return remote


class Contents:
    def __init__(self, storage: Storage, hashes: dict[Entry, str]) -> None:
        self.storage, self._hashes = storage, hashes
        self.entries: dict[str, Entry] = {}

    def refresh(self) -> None:
        listings = in_parallel(self.storage.entries, _FOLDERS)
        self.entries = {entry.name: entry for listing in listings for entry in listing}
        self._hashes = {
            entry: hash
            for entry, hash in self._hashes.items()
            if entry.version and self.entries.get(entry.name) == entry
        }

    def where(self, name: str) -> str:
        return f"{self.storage.url}/{printable(name)}"

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the hashes of those that exist. Only an object with no stored hash is downloaded, and only once."""
        entries = [self.entries[name] for name in names if name in self.entries]
        if unknown := {entry for entry in entries if entry not in self._hashes}:
            in_parallel(self._find_hash, unknown)
        return {entry.name: self._hashes[entry] for entry in entries}

    def _find_hash(self, entry: Entry) -> None:
        self._hashes[entry] = self.storage.stored_hash(entry) or self.download(entry)

    def pushed(self, names: Iterable[str]) -> set[str]:
        """Returns the names whose own metadata shows that a push wrote them there. Nothing is downloaded."""
        entries = [self.entries[name] for name in names]
        marked = in_parallel(self.storage.was_pushed, entries)
        return {entry.name for entry, is_marked in zip(entries, marked, strict=True) if is_marked}

    def download(self, entry: Entry, receive: Callable[[bytes], object] = len) -> str:
        """Passes each block of the object to `receive`, and returns the object's hash."""
        hasher = xxhash.xxh3_128()
        for block in self.storage.blocks(entry):
            hasher.update(block)
            receive(block)
        return hasher.hexdigest()

    def read(self, name: str) -> bytes | None:
        if (entry := self.entries.get(name)) is None:
            return None
        if entry.size > _LARGEST_JSON:
            raise TfbuildError(f"{self.where(name)} is too large to be tfbuild's. Move it away.")
        return b"".join(self.storage.blocks(entry))

    def expect(self, hashes: dict[str, str]) -> None:
        """Fails unless the objects have these hashes. A blank one means that there is no such object."""
        found = self.hashes(hashes)
        if differing := [name for name, hash in hashes.items() if found.get(name, "") != hash]:
            raise TfbuildError(
                f"{self.storage.url}: {some(differing)} changed during the push. "
                "Push again once nobody else is writing there."
            )

    def copy(self, origin: str, name: str, hash: str, progress: Callable[[int], None]) -> None:
        self.expect({origin: hash})
        self.storage.copy(self.entries[origin], name, hash, progress)

    def save_hashes(self, paths: DatasetPaths) -> None:
        """The caller holds the dataset's lock."""
        with contextlib.closing(Store(paths.store, writable=True)) as store:
            store.put(*_HASHES, pack([(entry, hash) for entry, hash in self._hashes.items() if entry.version]))


def claims_of_objects(keys: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Returns the claims that keep `gc` away from these objects, in whatever generation."""
    return ((OBJECTS + key, "") for key in keys)


def read_claims(remote: Contents) -> "Claims":
    """Returns those of the pushes that have not finished, for a new one to take over."""
    files, claimed = _claims_files(remote), defaultdict[str, set[str]](set)
    for file in files:
        with contextlib.suppress(ValueError, RecursionError):  # damaged claims prove nothing
            for name, hashes in msgspec.json.decode(remote.read(file) or b"{}", type=dict[str, set[str]]).items():
                claimed[name] |= hashes
    return Claims(remote, files, claimed)


def _claims_files(remote: Contents) -> list[str]:
    return [name for name in remote.entries if fnmatchcase(name, CLAIMS)]


class Claims:
    """The claims of a push: for each name that it may touch, the hashes that tfbuild has put or will put there.

    They let any checkout finish, or clear away, a push that was interrupted. Each push writes them to a file of its
    own, so none is lost when two overlap. Nothing tells a slow push from a dead one, so a push takes over from those
    before it: it copies their claims into its file, and removes theirs. It changes the remote only while its file is
    there.
    """

    def __init__(self, remote: Contents, earlier: list[str], hashes: defaultdict[str, set[str]]) -> None:
        self.remote, self._storage, self._earlier, self.hashes = remote, remote.storage, earlier, hashes
        self._name = CLAIMS.replace("*", f"-{os.urandom(8).hex()}")

    def object_keys(self) -> set[str]:
        """Returns the keys of the objects that unfinished pushes need."""
        return {name.removeprefix(OBJECTS) for name in self.hashes if name.startswith(OBJECTS)}

    @contextlib.contextmanager
    def held(self, names_and_hashes: Iterable[tuple[str, str]], *, repairs_mirror: bool = True) -> Iterator[None]:
        """Writes these claims, and takes over from earlier pushes.

        They stay for the next push after a failure, and if this one does not repair what an earlier one left.
        """
        storage = self._storage
        must_stay = not repairs_mirror and any(not name.startswith(OBJECTS) for name in self.hashes)
        for name, hash in names_and_hashes:
            self.hashes[name].add(hash)
        data = msgspec.json.encode(self.hashes, order="sorted")
        storage.put(self._name, data, digest(data))
        if self._earlier:
            in_parallel(storage.remove, self._earlier)
            # One of them may have passed its check, and be about to give such a file its name.
            in_parallel(
                storage.remove, [e.name for e in storage.entries(f"{SCRATCH}/") if e.name.startswith(UNFINISHED)]
            )
        storage.before_change = self._check_still_held
        try:
            yield
            if must_stay:
                return
            scratch = [name for name in self.remote.entries if name.startswith(f"{SCRATCH}/") and name != self._name]
            in_parallel(storage.remove, scratch)
            storage.remove(self._name)
        finally:
            del storage.before_change

    def refuse_other_pushes(self) -> None:
        """Fails if the latest listing shows that another push has begun."""
        if _claims_files(self.remote) != [self._name]:
            raise self.overlap()

    def is_held(self) -> bool:
        return self._storage.exists(self._name)

    def _check_still_held(self) -> None:
        if not self.is_held():
            raise self.overlap()

    def overlap(self) -> TfbuildError:
        return TfbuildError(
            f"{self._storage.url}: another push began during this one. Push again once nobody else is writing there."
        )
