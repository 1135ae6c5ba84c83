"""Keeps the files that follow from the index in step with it: label files, offsets, and the copy beside the shards."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from tfbuild.config.paths import DatasetPaths, Vouchers
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, list_hashes
from tfbuild.labels.writing import GIT_FILES, LABEL_FILES, label_files
from tfbuild.model.index import Index, Shard
from tfbuild.publish.journal import is_list, remove_other_lists
from tfbuild.publish.ledger import Ledger
from tfbuild.records.framing import record_offsets
from tfbuild.text import shown


class Wanted(Struct):
    hash: str
    content: Callable[[], bytes]


class DerivedFiles:
    def __init__(self, paths: DatasetPaths, ledger: Ledger, vouchers: Vouchers) -> None:
        self._paths, self._ledger = paths, ledger
        self._folders = [paths.records, paths.output] if paths.mirrored else [paths.records]
        self._vouchers = vouchers

    @cached_property
    def _ours(self) -> set[Path]:
        records, vouchers = self._paths.records, self._vouchers
        ours = {records / name for index in vouchers.records for name in label_files(index)}
        return ours | {path for index in vouchers.output for path in self._paths_in_output(index)}

    def _paths_in_output(self, index: Index) -> Iterator[Path]:
        if self._paths.mirrored:
            yield from (self._paths.output / name for name in (*label_files(index), *list_hashes(index)))
        if index.settings.offsets:
            yield from (self._offsets_path(shard) for _, shard in index.shards())

    def _offsets_path(self, shard: Shard) -> Path:
        return self._paths.output / "offsets" / f"{shard.name}.idx"

    def _is_ours(self, path: Path) -> bool:
        return path in self._ours or self._ledger.hash_of(path) in self._ledger.published

    def refuse_strangers(self, index: Index) -> None:
        """A file that tfbuild did not write is never overwritten."""
        content = label_files(index)
        for path in (*(self._paths.records / name for name in content), *self._paths_in_output(index)):
            same = path.name in content and self._ledger.hash_of(path) == digest(content[path.name])
            if path.exists() and not same and not self._is_ours(path) and not is_list(path):
                raise TfbuildError(f"{shown(path)} was not written by tfbuild, which needs that name. Move it away.")

    def _wanted(self, files: IndexFiles, with_output: bool) -> dict[Path, Wanted]:
        index, output = files.require(), self._paths.output
        folders = self._folders if with_output else self._folders[:1]
        texts = label_files(index).items()
        wanted = {folder / name: _given(data) for name, data in texts for folder in folders}
        if with_output and index.settings.offsets:
            for _, shard in index.shards():
                if self._ledger.hash_of(output / shard.name) == shard.xxh3:
                    wanted[self._offsets_path(shard)] = self._offsets(shard)
        if with_output and self._paths.mirrored:
            for name, hash in list_hashes(index).items():
                wanted[output / name] = Wanted(hash, partial(files.raw_list, name))
            wanted[output / INDEX] = _given(files.data or b"")
        return wanted

    def _offsets(self, shard: Shard) -> Wanted:
        def content() -> bytes:
            offsets = record_offsets(str(self._paths.output / shard.name))
            return "".join(f"{start} {end - start}\n" for start, end in pairwise(offsets)).encode()

        if shard.xxh3 not in self._ledger.offsets:
            self._ledger.offsets[shard.xxh3] = digest(content())
        return Wanted(self._ledger.offsets[shard.xxh3], content)

    def stale(self, files: IndexFiles, with_output: bool = True) -> list[Path]:
        """What is missing or differs. Line ends that git changed do not count."""
        return [
            path
            for path, wanted in self._wanted(files, with_output).items()
            if self._ledger.hash_of(path) != wanted.hash
            and not (path.is_file() and digest(path.read_bytes().replace(b"\r\n", b"\n")) == wanted.hash)
        ]

    def update(self, files: IndexFiles) -> list[str]:
        """Returns the hashes of the files that are now in place."""
        paths, wanted = self._paths, self._wanted(files, with_output=True)
        if not paths.is_drop_in:
            wanted |= {
                paths.records / n: _given(data) for n, data in GIT_FILES.items() if not (paths.records / n).exists()
            }
        touched = set()
        for path in self.obsolete(wanted):
            disk.remove(path)
            touched.add(path.parent)
        for path, each in wanted.items():
            if self._ledger.hash_of(path) != each.hash:
                disk.make_folder(path.parent)
                scratch = paths.state if path.parent == paths.records else paths.output_state
                disk.replace_file(path, each.content(), scratch)
                self._ledger.note(path, each.hash)
                touched.add(path.parent)
        for folder in sorted(touched):
            disk.sync_folder(folder)
        if paths.mirrored:
            remove_other_lists(paths.output / "index", list_hashes(files.require()))
        if paths.output / "offsets" in touched:
            with contextlib.suppress(OSError):  # it is not empty
                (paths.output / "offsets").rmdir()
        hashes = {shard.xxh3 for _, shard in files.require().shards()}
        self._ledger.offsets = {shard: hash for shard, hash in self._ledger.offsets.items() if shard in hashes}
        return [each.hash for path, each in wanted.items() if path.name not in GIT_FILES]

    def obsolete(self, wanted: dict[Path, Wanted]) -> list[Path]:
        offsets = self._paths.output / "offsets"
        candidates = [folder / name for folder in self._folders for name in LABEL_FILES]
        candidates += [offsets / name for name in disk.names_in(offsets)]
        return [path for path in candidates if path not in wanted and path.is_file() and self._may_remove(path)]

    def _may_remove(self, path: Path) -> bool:
        """A label file that someone has edited is theirs from then on."""
        if path.name not in LABEL_FILES:
            return self._is_ours(path)
        written = (label_files(index).get(path.name) for index in (*self._vouchers.records, *self._vouchers.output))
        return self._ledger.hash_of(path) in self._ledger.published or (
            path.read_bytes().replace(b"\r\n", b"\n") in written
        )


def _given(data: bytes) -> Wanted:
    return Wanted(digest(data), lambda: data)
