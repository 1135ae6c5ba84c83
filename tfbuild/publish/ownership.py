"""Which files tfbuild wrote, and so may replace or remove: the ledger, and the rules that read it."""

import os
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.fs.stamps import MISSING, file_stamp, if_settled
from tfbuild.hashing import digest, digest_file
from tfbuild.index.files import INDEX, LIST_NAME, IndexFiles, NoIndex, list_hashes, open_index
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.model.index import Index
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish import state_files
from tfbuild.publish.pins import Relinks, relinks_of
from tfbuild.text import shown

# The ledger: a local record of the files that this machine published, and a cache of file hashes.


class _Stored(Struct):
    hashes: dict[bytes, tuple[bytes, str]] = {}  # by path: a file stamp, and the hash that the file had with it
    published: dict[str, str] = {}  # by hash: a shard's recipe, or blank for another file
    names: set[str] = set()  # of those shards
    sizes: set[int] = set()
    folder: bytes | None = None  # the `output_id` of their folder
    offsets: dict[str, str] = {}  # by a shard's hash: that of its offsets file


def read_ledger(paths: DatasetPaths, trust_stamps: bool = True) -> "Ledger":
    """Without `trust_stamps`, the hashes of earlier runs are ignored and every file is read again."""
    saved = state_files.load(path := paths.state / "ledger", _Stored) or _Stored()
    return Ledger(path, saved, relinks_of(paths.output), trust_stamps)


class Ledger:
    def __init__(self, path: Path, saved: _Stored, relinks: Relinks, trust_stamps: bool) -> None:
        self._path, self._saved, self._relinks = path, saved, relinks
        self._known = self._saved.hashes if trust_stamps else {}
        self._hashes: dict[bytes, tuple[bytes, str]] = {}  # to be saved
        self._hashed_now: dict[bytes, tuple[bytes, str]] = {}  # also those whose stamps are too recent to save
        self.published = dict(self._saved.published)
        self.names, self.sizes = set(self._saved.names), set(self._saved.sizes)
        self.folder = self._saved.folder
        self.offsets = dict(self._saved.offsets)

    def hash_of(self, path: Path) -> str | None:
        """Returns a file's hash, or None if there is no such file. It is read only if its stamp has changed."""
        key, started = os.fsencode(path), time.time_ns()
        now = file_stamp(key)
        for known in (self._hashes, self._known):
            if (entry := known.get(key)) and (entry[0] == now or self._relinks.explain(entry[0], now)):
                self._hashes[key] = now, entry[1]
                return entry[1]
        if (entry := self._hashed_now.get(key)) and entry[0] == now:
            return entry[1]
        if now == MISSING or not path.is_file():
            return None
        hash = digest_file(path)
        self._hashed_now[key], self._hashes[key] = (now, hash), (if_settled(now, started), hash)
        return hash

    def remember(self, path: Path, hash: str) -> None:
        """Stores the hash of a file that was just written, so that it need not be read."""
        self._hashes[os.fsencode(path)] = file_stamp(path), hash

    def forget(self, path: Path) -> None:
        self._hashes.pop(os.fsencode(path), None)

    def claim(self, index: Index, folder: bytes, other_hashes: Iterable[str], forget_earlier: bool) -> None:
        """Records that tfbuild wrote an index's shards, and the files with `other_hashes`."""
        if forget_earlier:
            self.published, self.names, self.sizes, self.folder = {}, set(), set(), folder
        self.published |= dict.fromkeys(other_hashes, "")
        for _, shard in index.shards():
            self.published[shard.xxh3] = shard.recipe
            self.names.add(shard.name)
            self.sizes.add(shard.bytes)

    def save(self, durable: bool = False) -> None:
        stored = _Stored(
            hashes=dict(self._hashes),
            published=dict(self.published),
            names=set(self.names),
            sizes=set(self.sizes),
            folder=self.folder,
            offsets=dict(self.offsets),
        )
        if stored != self._saved:
            state_files.save(self._path, stored, durable)
            self._saved = stored


# Decides whether tfbuild wrote a file, and so may replace or remove it.
#
# The evidence is the ledger, and the indexes on disk. An index counts only for the folder that it was published in.
#
# - A shard is ours if both its name and its hash are known, so a user's copy or namesake of one is safe.
# - A label file, an offsets file or a copied list is ours if an index has its path, or the ledger has its hash.
#   A label file that was edited since is never lost: see `is_edited`.
# - A list in `index/` is ours if it has a list's name and header.
# - The `index.json` in a separate output folder is ours unless it belongs to another dataset.


def find_ownership(paths: DatasetPaths, ledger: Ledger, files: IndexFiles, dataset: str) -> "Ownership":
    """Raises if the output folder belongs to another dataset."""
    in_records = [files.index] if files.index else []
    # Until a publication is finished, some files are still those of the index that it replaces.
    if (files.is_pending or files.index is None) and (on_disk := _readable_index(paths.records)):
        in_records.append(on_disk)
    in_output = _index_copy(paths, ledger, files, dataset) if paths.mirrored else in_records
    # With a damaged index and no ledger, `--fresh` takes the label files for edited ones, so that it can go on.
    has_no_evidence = isinstance(files, NoIndex) and not in_records and not ledger.published
    return Ownership(paths, ledger, in_records, in_output, has_no_evidence)


def _index_copy(paths: DatasetPaths, ledger: Ledger, files: IndexFiles, dataset: str) -> list[Index]:
    """Returns the index in a separate output folder, if there is a readable one."""
    path = paths.output / INDEX
    if not path.exists():
        return []
    copy = _readable_index(paths.output)
    if copy and copy.name == dataset:
        return [copy]
    has_our_bytes = ledger.hash_of(path) in (*ledger.published, digest(files.data or b""))
    # Our index under another name means that the dataset was renamed or, if the other one still exists, copied.
    if not has_our_bytes or (copy and (paths.records.parent.parent / copy.name / "records").is_dir()):
        owner = f'the dataset "{copy.name}"' if copy else "someone else"
        raise TfbuildError(f"{shown(path)} belongs to {owner}. Give each dataset an output folder of its own.")
    return [copy] if copy else []


class Ownership:
    """Answers for the files as they were before a publication. Make a new one after it."""

    def __init__(
        self,
        paths: DatasetPaths,
        ledger: Ledger,
        in_records: list[Index],
        in_output: list[Index],
        has_no_evidence: bool,
    ) -> None:
        self._paths, self._ledger, self._has_no_evidence = paths, ledger, has_no_evidence
        self._in_records, self._in_output = in_records, in_output
        self._indexes = self._in_records + self._in_output if paths.mirrored else self._in_records
        self.splits = {split for index in self._indexes for split in index.splits}
        self.listed_shards = {shard.name for index in self._in_output for _, shard in index.shards()}
        shards = [shard for index in self._indexes for _, shard in index.shards()]
        self.recipes = {shard.xxh3: shard.recipe for shard in shards} | ledger.published  # by hash
        self._names = {shard.name for shard in shards} | ledger.names
        self._sizes = {shard.bytes for shard in shards} | ledger.sizes
        self._published_here = self.listed_shards & ledger.names if ledger.folder in (None, paths.output_id) else set()

    def shard_hash(self, path: Path) -> str | None:
        """Returns the hash of a shard that is ours, or None for any other file."""
        # A shard that this machine published here, and that the index still lists, is ours even if it is damaged.
        if path.name in self._published_here and path.parent == self._paths.output:
            return self._ledger.hash_of(path)
        # The size is checked before the hash, since someone else's file may be huge.
        if path.name in self._names and path.is_file() and path.stat().st_size in self._sizes:
            hash = self._ledger.hash_of(path)
            return hash if hash in self.recipes else None
        return None

    def may_replace(self, path: Path) -> bool:
        """Whether a derived file may be written over this file."""
        if self._has_no_evidence and path.parent == self._paths.records and path.name in LABEL_FILES:
            return True
        return path in self._derived_paths or self._has_published_hash(path) or _is_list(path)

    def may_remove(self, path: Path) -> bool:
        """Whether a label file or an offsets file that is no longer needed may be removed."""
        if path.name in LABEL_FILES:
            return not self.is_edited(path)
        return path in self._derived_paths or self._has_published_hash(path)

    def is_edited(self, path: Path) -> bool:
        """Whether this is a label file with bytes that tfbuild did not write. Changed line ends do not count."""
        if path.name not in LABEL_FILES or not path.is_file() or self._has_published_hash(path):
            return False
        data = path.read_bytes().replace(b"\r\n", b"\n")
        return all(data != label_files(index).get(path.name) for index in self._indexes)

    def _has_published_hash(self, path: Path) -> bool:
        return self._ledger.hash_of(path) in self._ledger.published

    @cached_property
    def _derived_paths(self) -> set[Path]:
        found = {self._paths.records / name for index in self._in_records for name in label_files(index)}
        return found | {path for index in self._in_output for path in derived_paths_in_output(self._paths, index)}


def derived_paths_in_output(paths: DatasetPaths, index: Index) -> Iterator[Path]:
    """Yields the paths of an index's offsets files, and of its copied files in a separate output folder."""
    if paths.mirrored:
        yield from (paths.output / name for name in (*label_files(index), *list_hashes(index)))
    if index.settings.offsets:
        yield from (paths.offsets_of(shard.name) for _, shard in index.shards())


def remove_obsolete_lists(folder: Path, index: Index) -> None:
    """Removes those of our lists in `folder`/index that `index` does not have."""
    lists, wanted = folder / "index", list_hashes(index)
    obsolete = [name for name in disk.names_in(lists) if f"index/{name}" not in wanted and _is_list(lists / name)]
    for name in obsolete:
        disk.remove(lists / name)
    if obsolete:
        disk.sync_folder(lists)


def _is_list(path: Path) -> bool:
    """Recognises a list by its header, since a merge can bring lists that no index on disk has a hash for."""
    if not (LIST_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with open(path, "rb") as file:
        return b'{"columns":' in file.read(200)  # a conflict marker may come first


def _readable_index(folder: Path) -> Index | None:
    try:
        return open_index(folder).index
    except TfbuildError:
        return None
