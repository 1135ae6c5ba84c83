"""Finds an index, reads it from its files, and explains any damage to them.

The files are `index.json` and the lists in `index/`: one of members for each shard, and three for the whole dataset.
"""

import codecs
import io
import re
import sys
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tfbuild.errors import TfbuildError
from tfbuild.fs.disk import names_in, read_if_there
from tfbuild.fs.file_system import locate
from tfbuild.hashing import digest
from tfbuild.index.format1 import Row, decode_index, decode_list, encode_header, encode_list, encode_rows, is_newer
from tfbuild.model.batches import slices
from tfbuild.model.index import Decision, Index, IndexedMember, Member, Removed, Skipped, Slot
from tfbuild.model.names import name_problem, split_problem
from tfbuild.model.settings import DROP_IN_PREFIX, FILE_NAME
from tfbuild.model.settings_file import read_config
from tfbuild.text import shown

INDEX = "index.json"
REMOVED = "index/removed.jsonl"
SKIPPED = "index/skipped.jsonl"
DECISIONS = "index/decisions.jsonl"
LIST_NAME = re.compile(r"(.+-\d{5}|removed|skipped|decisions)\.jsonl")

_WHOLE_HEADER = encode_header(Member)
_HEADER = _WHOLE_HEADER.partition(b',"signature"')[0]  # a row may end before its signature
_members = msgspec.json.Decoder(Member)
_CONFLICT = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)
_RESTORE = (
    "The index holds the splits and the label ids, so it is never rebuilt silently. After a merge, rebase or "
    "cherry-pick, run `tfbuild resolve`. Otherwise restore it from git "
    "(git checkout -- {folder}), or start over with `tfbuild build --fresh`."
)


def list_name(slot: Slot) -> str:
    return f"index/{slot.split}-{slot.position:05d}.jsonl"


def list_hashes(index: Index) -> dict[str, str]:
    """Returns the hash of each list of an index, by the list's path below the index's folder."""
    hashes = {list_name(slot): shard.members for slot, shard in index.shards()}
    others = {REMOVED: index.removed, SKIPPED: index.skipped, DECISIONS: index.decisions}
    return hashes | {name: hash for name, hash in others.items() if hash}


def parse_index(data: bytes, path: Path) -> Index:
    """Parses the bytes of an `index.json`. An error names `path` and gives the remedy."""
    data = data.removeprefix(codecs.BOM_UTF8)  # `decode_text` would also take U+FEFF out of names, and break the seal
    try:
        if is_newer(data):
            raise TfbuildError(f"{shown(path)} has a format from a newer tfbuild. Upgrade tfbuild.")
        index = decode_index(data)
        _check_names(index)
    except (ValueError, OverflowError, RecursionError) as error:
        raise _damaged(path, path.parent, data, str(error)) from None
    return index


def _check_names(index: Index) -> None:
    """Refuses names that could point outside the output folder, since an index may come from other people."""
    problems = [(name, split_problem(name)) for name in index.splits]
    problems += [(shard.name, name_problem(shard.name)) for _, shard in index.shards()]
    for name, problem in problems:
        if problem:
            raise ValueError(f"{name!r:.80} is not a safe name")


def _damaged(path: Path, folder: Path, data: bytes, cause: str) -> TfbuildError:
    if _CONFLICT.search(data):
        return TfbuildError(f"{shown(path)} has a merge conflict. Run `tfbuild resolve`, which joins the two sides.")
    if data.startswith(b"version https://git-lfs"):
        return TfbuildError(f"{shown(path)} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return TfbuildError(f"{shown(path)} is damaged: {cause}. {_RESTORE.format(folder=shown(folder))}")


class MemberList:
    """A shard's member list as bytes, of which only the rows that are asked for are parsed."""

    def __init__(self, data: bytes, damaged: Callable[[str], Exception]) -> None:
        """`damaged` makes the error for a row that cannot be parsed, from the cause."""
        self._data, self._damaged = data, damaged

    @cached_property
    def _offsets(self) -> "array[int]":
        return array("q", accumulate(map(len, io.BytesIO(self._data))))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def lines(self) -> Iterator[bytes]:
        """Yields each row as it is written."""
        return islice(io.BytesIO(self._data), 1, None)

    def members(self, positions: Sequence[int]) -> list[Member]:
        try:
            rows = _members.decode_lines(self._lines(positions))
        except (ValueError, RecursionError) as error:
            raise self._damaged(str(error)) from None
        if len(rows) != len(positions):
            raise self._damaged("it does not have one row on each line")
        return rows

    def encoded(self, positions: range) -> bytes:
        """Returns these rows as this release writes them."""
        is_ours = self._data.startswith(_WHOLE_HEADER)
        return self._lines(positions) if is_ours else encode_rows(self.members(positions))

    def _lines(self, positions: Sequence[int]) -> bytes:
        data, offsets = self._data, self._offsets
        if isinstance(positions, range):
            return data[offsets[positions.start] : offsets[positions.stop]]
        return b"".join([data[offsets[position] : offsets[position + 1]] for position in positions])


class IndexFiles:
    """An index and its lists, as a folder holds them. Without an `index.json`, `index` is None."""

    def __init__(self, folder: Path, data: bytes | None, index: Index | None, overlay: Path | None = None) -> None:
        """`data` is the bytes of `index.json`."""
        self.folder, self.data, self.index, self._overlay = folder, data, index, overlay
        self._parsed: dict[str, list[Any]] = {}

    @cached_property
    def _hashes(self) -> dict[str, str]:
        return list_hashes(self.index) if self.index else {}

    @property
    def is_pending(self) -> bool:
        """Whether the index is read from a journal that is not installed yet."""
        return self.path(INDEX) != self.folder / INDEX

    def require(self) -> Index:
        if self.index is None:
            raise TfbuildError(f"{shown(self.folder / INDEX)} is missing. Run `doit` to build the dataset first.")
        return self.index

    def refuse_if_lost(self) -> None:
        """Raises if only `index.json` is missing, since a build would then assign every split again."""
        if self.index is None and any(map(LIST_NAME.fullmatch, names_in(self.folder / "index"))):
            raise _damaged(self.folder / INDEX, self.folder, b"", "it is missing, though its lists are there")

    def path(self, name: str) -> Path:
        return _path_of(name, self.folder, self._overlay)

    def read(self, name: str) -> bytes | None:
        return read_if_there(self.path(name))

    def raw_list(self, name: str) -> bytes:
        """Returns a list's bytes, checked against the hash in `index.json`."""
        data = self.read(name)
        if data is not None and digest(data) != self._hashes[name]:
            data = data.replace(b"\r\n", b"\n")  # a copy that went through Windows
            if digest(data) != self._hashes[name]:
                raise _damaged(self.folder / name, self.folder, data, f"it does not match {INDEX}")
        if data is None:
            raise _damaged(self.folder / name, self.folder, b"", "it is missing")
        return data

    def _rows(self, name: str, kind: type[Row]) -> list[Row]:
        if name not in self._hashes:
            return []
        try:
            return decode_list(self.raw_list(name), kind)
        except (ValueError, RecursionError) as error:
            raise _damaged(self.folder / name, self.folder, b"", str(error)) from None

    def _cached_rows(self, name: str, kind: type[Row]) -> list[Row]:
        if name not in self._parsed:
            self._parsed[name] = self._rows(name, kind)
        return self._parsed[name]

    def members(self, slot: Slot) -> list[Member]:
        name = list_name(slot)
        if name not in self._parsed:
            for member in self._cached_rows(name, Member):  # these strings repeat, so sharing saves memory
                member.source, member.annotation = sys.intern(member.source), sys.intern(member.annotation)
                member.label = member.label and sys.intern(member.label)
        return self._parsed[name]

    def member_table(self, slot: Slot) -> MemberList:
        name = list_name(slot)
        if not (data := self.raw_list(name)).startswith(_HEADER):  # another release may have other columns
            data = encode_list(self._rows(name, Member), Member)
        return MemberList(data, partial(_damaged, self.folder / name, self.folder, b""))

    def _member_tables(self) -> Iterator[tuple[Slot, MemberList]]:
        for slot, _ in self.index.shards() if self.index else ():
            yield slot, self.member_table(slot)

    def all_members(self) -> Iterator[tuple[Slot, Member]]:
        """Yields every member with its shard, holding only one list in memory at a time."""
        for slot, table in self._member_tables():
            for positions in slices(range(len(table))):
                yield from zip(repeat(slot), table.members(positions))

    def indexed(self) -> Iterator[IndexedMember]:
        for slot, table in self._member_tables():
            yield from _indexed(slot, table, range(len(table)))

    def with_images(self, hashes: Collection[str]) -> Iterator[IndexedMember]:
        return (each for each in (self.indexed() if hashes else ()) if each.member.hash in hashes)

    def removed(self) -> list[Removed]:
        return self._cached_rows(REMOVED, Removed)

    def skipped(self) -> list[Skipped]:
        return self._cached_rows(SKIPPED, Skipped)

    def decisions(self) -> list[Decision]:
        return self._cached_rows(DECISIONS, Decision)


def open_index(folder: Path, overlay: Path | None = None) -> IndexFiles:
    """Files in `overlay`, the journal of an unfinished publication, take the place of those in `folder`."""
    data = read_if_there(_path_of(INDEX, folder, overlay))
    return IndexFiles(folder, data, None if data is None else parse_index(data, folder / INDEX), overlay)


def require_index(folder: Path) -> IndexFiles:
    files = open_index(folder)
    files.require()
    return files


def _path_of(name: str, folder: Path, overlay: Path | None) -> Path:
    return overlay / name if overlay and (overlay / name).exists() else folder / name


def _indexed(slot: Slot, table: MemberList, positions: Sequence[int]) -> Iterator[IndexedMember]:
    for batch in slices(positions):
        yield from map(IndexedMember, table.members(batch), repeat(slot), batch)


class NoIndex(IndexFiles):
    """Acts as a folder without an index, which is what `--fresh` plans against."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, None, None)

    def read(self, name: str) -> bytes | None:
        return None


class Built(NamedTuple):
    """The folders that hold the shards and their indexes."""

    shards: Path
    indexes: list[Path]  # several if drop-in commands share one output folder


def find_built(folder: Path) -> Built:
    """Finds the shards and indexes, given a dataset's folder, its output folder or a drop-in command's."""
    if (folder / FILE_NAME).is_file():
        require_index(folder / "records")
        return Built(output_of(folder), [folder / "records"])
    if not (indexes := _index_folders(folder)):
        cause = f"has no {INDEX} or {FILE_NAME}" if folder.exists() else "does not exist"
        raise TfbuildError(f"{shown(folder)} {cause}. Give the folder of a dataset that is built, or of its shards.")
    if folder.name.startswith(DROP_IN_PREFIX):
        return Built(folder.parent, indexes)
    if indexes == [folder] and folder.name == "records" and (folder.parent / FILE_NAME).is_file():
        shards = open_index(folder).require().shards()
        if not any((folder / shard.name).exists() for _, shard in shards):
            return Built(output_of(folder.parent), indexes)
    return Built(folder, indexes)


def output_of(dataset: Path) -> Path:
    """Returns the folder that a dataset's settings send its shards to."""
    return locate(dataset, read_config(dataset / FILE_NAME).output or "records")


def _index_folders(folder: Path) -> list[Path]:
    """Returns the folders that hold an index of the shards in `folder`: itself, or those of drop-in commands."""
    if (folder / INDEX).is_file():
        return [folder]
    hidden = (folder / name for name in names_in(folder) if name.startswith(DROP_IN_PREFIX))
    return [each for each in hidden if (each / INDEX).is_file()]
