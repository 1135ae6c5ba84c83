"""Decides whether tfbuild wrote a file, and so may replace or remove it.

The evidence is the ledger, and the indexes on disk. An index counts only for the folder that it was published in.

- A shard is ours if both its name and its hash are known, so a user's copy or namesake of one is safe.
- A label file, an offsets file or a copied list is ours if an index accounts for its path, or the ledger has its hash.
  A label file that was edited since is never lost: see `is_edited`.
- A list in `index/` is ours if it has a list's name and header.
- The `index.json` in a separate output folder is ours unless it belongs to another dataset.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, LIST_NAME, IndexFiles, NoIndex, list_hashes
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.model.index import Index
from tfbuild.publish.ledger import Ledger
from tfbuild.text import shown


class Ownership:
    """Answers for the files as they were before a publication. Make a new one after it."""

    def __init__(self, paths: DatasetPaths, ledger: Ledger, files: IndexFiles, dataset: str) -> None:
        """Raises if the output folder belongs to another dataset."""
        self._paths, self._ledger = paths, ledger
        self._in_records = [files.index] if files.index else []
        # Until a publication is finished, some files are still those of the index that it replaces.
        if (files.is_pending or files.index is None) and (on_disk := _readable_index(paths.records)):
            self._in_records.append(on_disk)
        # With a damaged index and no ledger, `--fresh` takes the label files for edited ones, so that it can go on.
        self._has_no_evidence = isinstance(files, NoIndex) and not self._in_records and not ledger.published
        self._in_output = self._index_copy(files, dataset) if paths.mirrored else self._in_records
        self._indexes = self._in_records + self._in_output if paths.mirrored else self._in_records
        self.splits = {split for index in self._indexes for split in index.splits}
        self.listed_shards = {shard.name for index in self._in_output for _, shard in index.shards()}
        shards = [shard for index in self._indexes for _, shard in index.shards()]
        self.recipes = {shard.xxh3: shard.recipe for shard in shards} | ledger.published  # by hash
        self._names = {shard.name for shard in shards} | ledger.names
        self._sizes = {shard.bytes for shard in shards} | ledger.sizes
        self._published_here = self.listed_shards & ledger.names if ledger.folder in (None, paths.output_id) else set()

    def _index_copy(self, files: IndexFiles, dataset: str) -> list[Index]:
        """Returns the index in a separate output folder, if there is a readable one."""
        path = self._paths.output / INDEX
        if not path.exists():
            return []
        copy = _readable_index(self._paths.output)
        if copy and copy.name == dataset:
            return [copy]
        has_our_bytes = self._ledger.hash_of(path) in (*self._ledger.published, digest(files.data or b""))
        # Our index under another name means that the dataset was renamed or, if the other one still exists, copied.
        if not has_our_bytes or (copy and (self._paths.records.parent.parent / copy.name / "records").is_dir()):
            owner = f'the dataset "{copy.name}"' if copy else "someone else"
            raise TfbuildError(f"{shown(path)} belongs to {owner}. Give each dataset an output folder of its own.")
        return [copy] if copy else []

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
        return IndexFiles(folder).index
    except TfbuildError:
        return None
