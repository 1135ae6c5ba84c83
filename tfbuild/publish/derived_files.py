"""Writes the files derived from the index: label files, offsets, and its copy in a separate output folder."""

import contextlib
from collections.abc import Callable, Container
from functools import partial
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, list_hashes
from tfbuild.labels.writing import LABEL_FILES, label_files
from tfbuild.model.index import Index, Shard
from tfbuild.publish.git_files import GIT_FILES
from tfbuild.publish.ledger import Ledger
from tfbuild.publish.ownership import Ownership, derived_paths_in_output, remove_obsolete_lists
from tfbuild.records.framing import record_offsets
from tfbuild.text import shown


class _Wanted(Struct):
    """The hash that a file should have, and a function that returns its bytes."""

    hash: str
    content: Callable[[], bytes]

    @classmethod
    def of(cls, data: bytes) -> "_Wanted":
        return cls(digest(data), lambda: data)


class DerivedFiles:
    def __init__(self, paths: DatasetPaths, ledger: Ledger, ownership: Ownership) -> None:
        self._paths, self._ledger, self._ownership = paths, ledger, ownership
        self._folders = [paths.records, paths.output] if paths.mirrored else [paths.records]

    def refuse_foreign(self, index: Index) -> None:
        """Raises if someone else's file has a path that a derived file of `index` needs."""
        paths, content = self._paths, label_files(index)
        for path in (*(paths.records / name for name in content), *derived_paths_in_output(paths, index)):
            same = path.name in content and self._ledger.hash_of(path) == digest(content[path.name])
            if path.exists() and not same and not self._ownership.may_replace(path):
                raise TfbuildError(f"{shown(path)} was not written by tfbuild, which needs that name. Move it away.")

    def _wanted(self, files: IndexFiles, with_output: bool) -> dict[Path, _Wanted]:
        index, output = files.require(), self._paths.output
        folders = self._folders if with_output else self._folders[:1]
        texts = label_files(index).items()
        wanted = {folder / name: _Wanted.of(data) for name, data in texts for folder in folders}
        if with_output and index.settings.offsets:
            for _, shard in index.shards():
                if self._ledger.hash_of(output / shard.name) == shard.xxh3:
                    wanted[self._paths.offsets_of(shard.name)] = self._offsets(shard)
        if with_output and self._paths.mirrored:
            for name, hash in list_hashes(index).items():
                wanted[output / name] = _Wanted(hash, partial(files.raw_list, name))
            wanted[output / INDEX] = _Wanted.of(files.data or b"")
        return wanted

    def _offsets(self, shard: Shard) -> _Wanted:
        def content() -> bytes:
            offsets = record_offsets(str(self._paths.output / shard.name))
            return "".join(f"{start} {end - start}\n" for start, end in pairwise(offsets)).encode()

        if shard.xxh3 not in self._ledger.offsets:
            self._ledger.offsets[shard.xxh3] = digest(content())
        return _Wanted(self._ledger.offsets[shard.xxh3], content)

    def stale(self, files: IndexFiles, with_output: bool = True) -> list[Path]:
        """Returns the derived files that are missing or differ. Line ends that git changed do not count."""
        return [
            path
            for path, wanted in self._wanted(files, with_output).items()
            if self._ledger.hash_of(path) != wanted.hash and not _has_hash(path, wanted.hash)
        ]

    def update(self, files: IndexFiles, warn: Callable[[str], None]) -> list[str]:
        """Writes the stale files and removes the obsolete ones. Returns the hashes of those now in place."""
        paths, wanted = self._paths, self._wanted(files, with_output=True)
        if paths.records.name == "records":  # any other folder may be the top of a project
            wanted |= {
                paths.records / n: _Wanted.of(data) for n, data in GIT_FILES.items() if not (paths.records / n).exists()
            }
        touched = set()
        for path in self.obsolete(wanted):
            disk.remove(path)
            touched.add(path.parent)
        for path, each in wanted.items():
            if self._ledger.hash_of(path) != each.hash:
                if self._ownership.is_edited(path) and not _has_hash(path, each.hash):
                    self._keep_edit(path, warn)
                disk.make_folder(path.parent)
                scratch = paths.state if path.parent == paths.records else paths.output_state
                disk.replace_file(path, each.content(), scratch)
                self._ledger.remember(path, each.hash)
                touched.add(path.parent)
        for folder in sorted(touched):
            disk.sync_folder(folder)
        if paths.mirrored:
            remove_obsolete_lists(paths.output, files.require())
        if paths.offsets in touched:
            with contextlib.suppress(OSError):  # it is not empty
                paths.offsets.rmdir()
        hashes = {shard.xxh3 for _, shard in files.require().shards()}
        self._ledger.offsets = {shard: hash for shard, hash in self._ledger.offsets.items() if shard in hashes}
        return [each.hash for path, each in wanted.items() if path.name not in GIT_FILES]

    def obsolete(self, wanted: Container[Path] = ()) -> list[Path]:
        """Returns our label files and offsets files, except for the `wanted` ones."""
        candidates = [folder / name for folder in self._folders for name in LABEL_FILES]
        candidates += [self._paths.offsets / name for name in disk.names_in(self._paths.offsets)]
        return [
            path for path in candidates if path not in wanted and path.is_file() and self._ownership.may_remove(path)
        ]

    def _keep_edit(self, path: Path, warn: Callable[[str], None]) -> None:
        # No split or shard starts with a dot, and the hash keeps each edit apart from earlier ones.
        kept = path.with_name(f".{path.name}.edited-{digest(path.read_bytes())[:8]}")
        disk.rename(path, kept)
        warn(
            f"{shown(path)} may have been edited, and is written again from the index. The old file is now "
            f"{shown(kept)}. To choose the classes' ids or names, use [labels] in dataset.toml"
        )


def _has_hash(path: Path, hash: str) -> bool:
    """Compares without the carriage returns that git may have added."""
    return path.is_file() and digest(path.read_bytes().replace(b"\r\n", b"\n")) == hash
