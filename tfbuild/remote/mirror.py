"""Keeps the newest version of a remote under plain names too, as an output folder has it.

An object is overwritten or removed only if the remote's index, the claims of a push, or the object's own metadata shows
that tfbuild wrote it.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.fs.stamps import file_stamp, without_ctime
from tfbuild.hashing import digest, digest_file
from tfbuild.index.files import INDEX, list_hashes
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.listener import Listener, Progress
from tfbuild.model.index import Index
from tfbuild.publish.inventory import shard_pattern
from tfbuild.remote.contents import Contents
from tfbuild.remote.storage import SCRATCH, VERSIONS, Storage, file_progress, in_parallel, kilobytes, no_progress
from tfbuild.remote.versions import Catalog
from tfbuild.text import shown, some


def _is_internal(name: str) -> bool:
    """Whether an object belongs to the versions, or to an unfinished push, and not to the mirror."""
    return name.startswith((f"{SCRATCH}/", VERSIONS))


def offsets_names(index: Index) -> dict[str, str]:
    """Returns the name of each shard's offsets file, by the shard's name."""
    return {shard.name: f"offsets/{shard.name}.idx" for _, shard in index.shards() if index.settings.offsets}


def names_of(index: Index) -> set[str]:
    """Returns the names in the mirror. These are an output folder's files, so a copy of the remote is one too."""
    try:
        labels = label_files(index).keys() & set(LABEL_FILES)
    except (TfbuildError, LookupError, TypeError, ValueError):  # someone else's index, with a layout unknown here
        labels = set()
    shards = (shard.name for _, shard in index.shards())
    return {INDEX, *shards, *offsets_names(index).values(), *labels, *list_hashes(index)}


def like_shards(dataset: Dataset, index: Index, names: Iterable[str]) -> set[str]:
    """Returns the names that a trainer's glob would take for shards of the index's splits."""
    pattern = shard_pattern(dataset.config.shards.template, dataset.name, index.splits, any_split=False)
    return {name for name in names if "/" not in name and pattern.fullmatch(name)}


def read_by_glob(index: Index, names: Iterable[str]) -> set[str]:
    """Returns the names that a glob such as `train*` would read along with one of the index's splits."""
    starts = set()
    for split, each in index.splits.items():
        if each.shards and split in (name := each.shards[0].name):
            starts.add(name[: name.index(split)] + split)
    return {name for name in names if "/" not in name and name.startswith(tuple(starts))}


def glob_warning(url: str, names: Iterable[str]) -> str:
    return (
        f"{url} also holds {some(sorted(names), 20)}, which the index does not list. A glob for a split's name "
        "would read them along with the shards. Move them away if a trainer uses one."
    )


class LocalFile(Struct, frozen=True):
    path: Path
    hash: str
    size: int

    def upload(self, storage: Storage, name: str, progress: Callable[[int], None] = no_progress) -> None:
        """The stored hash is trusted from now on, so the file is hashed again and must not change."""
        before = without_ctime(file_stamp(self.path))  # a reader may pin it meanwhile
        if digest_file(self.path) != self.hash:
            raise differs_from_index(self.path)
        storage.put(name, self.path, self.hash, progress)
        if without_ctime(file_stamp(self.path)) != before:
            storage.remove(name)
            raise differs_from_index(self.path)


def differs_from_index(path: Path) -> TfbuildError:
    return TfbuildError(f"{shown(path)} is missing or differs from the index. Run `tfbuild verify`, which says more.")


class _MirrorPlan(NamedTuple):
    ours: dict[str, str]  # the hashes of the objects that tfbuild wrote, by name
    to_write: list[str]
    obsolete: list[str]


class Mirror:
    def __init__(
        self,
        dataset: Dataset,
        remote: Contents,
        *,
        index: Index,
        old: Index | None,
        wanted: Mapping[str, LocalFile],
        claims: Mapping[str, set[str]],
        force: bool,
    ) -> None:
        """`old` is the plain index that is there. `wanted` has the files by name, and is empty to remove the mirror."""
        self._dataset, self._remote, self._storage, self._force = dataset, remote, remote.storage, force
        self._index, self.old, self.wanted, self._claims = index, old, wanted, claims

    def plan(self) -> _MirrorPlan:
        """Goes by the latest listing. Fails if an object that is not ours is in the way."""
        ours = self._our_objects()
        return _MirrorPlan(
            ours=ours,
            to_write=[name for name, file in self.wanted.items() if ours.get(name) != file.hash],
            obsolete=sorted(name for name in ours if name not in self.wanted and not _is_internal(name)),
        )

    def write(self, names: list[str], catalog: Catalog, new_progress: Callable[[int], Progress]) -> None:
        """Copies files from the version's objects. Label files are not among those, and are uploaded."""
        with closing(new_progress(sum(kilobytes(self.wanted[name].size) for name in names))) as progress:

            def write(name: str) -> None:
                file = self.wanted[name]
                origin, advance = catalog.name_of(file.hash), file_progress(progress, file.size)
                if origin in self._remote.entries:
                    self._remote.copy(origin, name, file.hash, advance)
                else:
                    file.upload(self._storage, name, advance)

            in_parallel(write, names)

    def remove(self, names: list[str]) -> None:
        if INDEX in names:  # first, so that no index is left without its shards
            self._storage.remove(INDEX)
        in_parallel(self._storage.remove, [name for name in names if name != INDEX])

    def _our_objects(self) -> dict[str, str]:
        remote, wanted, claims = self._remote, self.wanted, self._claims
        listed = names_of(self.old) if self.old else set()
        # An unknown object may be huge, so it is hashed only if it has the name and size of a local file.
        alike = (name for name, entry in remote.entries.items() if name in wanted and entry.size == wanted[name].size)
        hashes = remote.hashes({*listed, *claims, *alike})
        ours = {
            name: hash
            for name, hash in hashes.items()
            if hash in claims.get(name, ()) or (name in wanted and (name in listed or hash == wanted[name].hash))
        }
        if self.old:
            ours |= self._as_listed(self.old, {name: hashes[name] for name in listed & hashes.keys() - ours.keys()})
        if not wanted:  # without a mirror, nothing is in the way
            return ours
        unknown = {name for name in remote.entries if name not in ours and not _is_internal(name)}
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
        with suppress(TfbuildError, LookupError, TypeError, ValueError):  # its layout is unknown here
            known.update(map(digest, label_files(old).values()))
        unhashed = {INDEX, *offsets_names(old).values()}  # the index has no hash for these
        return {
            name: hash
            for name, hash in hashes.items()
            if hash in known or name in unhashed or self._storage.stored_hash(self._remote.entries[name])
        }

    def warn_of_others(self, listener: Listener, removed: list[str]) -> None:
        url, names = self._storage.url, self._remote.entries.keys() - self.wanted.keys() - {*removed}
        if self.wanted and (globbed := read_by_glob(self._index, names)):
            listener.warn(glob_warning(url, globbed))
            names -= globbed
        if self.old and (changed := names & names_of(self.old)):
            listener.warn(
                f"{url}: {some(sorted(changed))} changed since the last push, so this one did not remove them. "
                "The dataset no longer has such files. Delete them unless they are yours."
            )
