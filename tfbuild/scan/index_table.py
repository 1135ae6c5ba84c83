"""The members of an index as columns of 64-bit hashes, for comparing and searching them without parsing their lists.

The columns of a list are facts about its content, so the store has them until the list changes. Then only the lines
that are new are parsed.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfbuild.hashing import digest_of
from tfbuild.index.files import IndexFiles, MemberList
from tfbuild.model.batches import slices
from tfbuild.model.index import IndexedMember, Member, Removed, Slot
from tfbuild.model.settings import SplitSettings
from tfbuild.similarity import SIZE
from tfbuild.store import Store, pack

Hashes = NDArray[np.uint64]
Positions = NDArray[np.intp]
Column = Literal["row", "id", "image", "group", "source_id", "unsigned"]
NO_SOURCE_ID = 2**64 - 1
_TOPIC = "index"
_WIDTHS = dict.fromkeys((*get_args(Column), "line"), 8) | {"signature": SIZE}  # in bytes
_FEW = 16  # values, for which `np.isin` compares one at a time


def row_hash(member: Member, given_split: str | None) -> int:
    """Covers what a source decides about a member. The planner chooses the rest."""
    row = member.source, member.key, member.hash, member.annotation, member.label, member.boxes, given_split
    return xxh3_64_intdigest(pack(row))


def id_hash(source: str, key: str) -> int:
    return xxh3_64_intdigest(f"{source}\0{key}".encode())


def image_hash(hash: str) -> int:
    return int(hash[:16], 16)


def group_hash(group: str) -> int:
    return xxh3_64_intdigest(group.encode())


def joined_signatures(rows: Iterable[Member | Removed]) -> bytes:
    none = bytes(SIZE)
    return b"".join([each.signature if len(each.signature) == SIZE else none for each in rows])


def as_column(hashes: Iterable[int]) -> Hashes:
    return np.fromiter(hashes, np.uint64)


def as_sequence(ascending: Positions) -> Sequence[int]:
    """Returns positions in a form that Python is quick with. A range tells the table that they follow each other."""
    if not len(ascending) or ascending[-1] - ascending[0] == len(ascending) - 1:
        return range(ascending[0], ascending[-1] + 1) if len(ascending) else range(0)
    return array("q", ascending.astype(np.int64).tobytes())


def is_among(column: Hashes, values: Hashes) -> NDArray[np.bool_]:
    """Works like `np.isin`, which takes several times the time and the memory unless the values are few."""
    if len(values) < _FEW:
        return np.isin(column, values)
    values = np.sort(values)
    found: NDArray[np.bool_] = values.take(values.searchsorted(column), mode="clip") == column
    return found


def finder(column: Hashes) -> Callable[[Hashes], Positions]:
    """Returns a function that gives the position of each of some values in the column, or -1."""
    order = np.argsort(column)

    def find(values: Hashes) -> Positions:
        if not len(column):
            return np.full(len(values), -1)
        nearest = order.take(column.searchsorted(values, sorter=order), mode="clip")
        return np.where(column[nearest] == values, nearest, -1)

    return find


class IndexTable:
    """A member's position here counts through all the lists."""

    def __init__(self, files: IndexFiles, store: Store, settings: SplitSettings, producer: str) -> None:
        """`producer` names the code that makes the columns."""
        self._files, self._store, self._settings, self._producer = files, store, settings, producer
        self._shards = list(files.index.shards()) if files.index else []

    def column(self, name: Column) -> Hashes:
        return np.frombuffer(self._joined(name), np.uint64)

    def signatures(self) -> bytearray:
        """`SIZE` bytes for each member, all 0 where it has no picture or is `unsigned`."""
        return self._joined("signature")

    def _joined(self, name: str) -> bytearray:
        keys, joined, is_new = self._keys, bytearray(), False
        stored = self._store.get_all(_TOPIC, [f"{key} {name}" for key in keys])
        for (slot, shard), key, values in zip(self._shards, keys, stored, strict=True):
            if values is None:
                columns, is_new = self._columns_of(slot), True
                entries = [(f"{key} {each}", data) for each, data in columns.items()]
                self._store.put_all(_TOPIC, [*entries, (self._key_of_latest(slot), key.encode())])
                values = columns[name]
            joined += values or bytes(SIZE * shard.records if name == "signature" else 0)
        if is_new:
            latest = (self._key_of_latest(slot) for slot, _ in self._shards)
            self._store.keep_only(_TOPIC, {*latest, *(f"{key} {each}" for key in keys for each in _WIDTHS)})
        return joined

    def members(self, positions: Positions) -> Iterator[IndexedMember]:
        """Yields the members at these ascending positions, holding only one list in memory at a time."""
        ends = np.cumsum([shard.records for _, shard in self._shards])
        pieces = np.split(positions, positions.searchsorted(ends))
        for (slot, shard), end, piece in zip(self._shards, ends, pieces, strict=False):
            table = self._files.member_table(slot) if len(piece) else None
            for batch in slices((piece - (end - shard.records)).tolist()):
                assert table is not None
                yield from map(IndexedMember, table.members(batch), repeat(slot), batch)

    def sharing(self, images: Hashes, groups: Hashes) -> Iterator[IndexedMember]:
        """Yields the members that have one of these images, or are in one of these groups."""
        found = is_among(self.column("image"), images)
        if len(groups):
            found |= is_among(self.column("group"), groups)
        return self.members(np.flatnonzero(found))

    def hashes_of(self, source: str, keys: list[str]) -> list[str]:
        """Returns the start of the hash of the image that each key has, or a blank."""
        positions = self._find_ids(as_column(id_hash(source, key) for key in keys))
        return [f"{self._images[at]:016x}" if at >= 0 else "" for at in positions.tolist()]

    @cached_property
    def _find_ids(self) -> Callable[[Hashes], Positions]:
        return finder(self.column("id"))

    @cached_property
    def _images(self) -> Hashes:
        return self.column("image")

    @cached_property
    def _keys(self) -> list[str]:
        return [
            digest_of(self._producer, shard.members, slot.split, self._settings.group) for slot, shard in self._shards
        ]

    def _key_of_latest(self, slot: Slot) -> str:
        """Leads to the columns of the list that was last seen in this slot."""
        return digest_of(self._producer, slot, self._settings.group)

    def _columns_of(self, slot: Slot) -> dict[str, bytes]:
        """The columns of the groups and of the signatures are blank if there are none."""
        table, key = self._files.member_table(slot), self._store.get(_TOPIC, self._key_of_latest(slot)) or b""
        earlier = dict(zip(_WIDTHS, self._store.get_all(_TOPIC, [f"{key.decode()} {n}" for n in _WIDTHS]), strict=True))
        lines = as_column(map(xxh3_64_intdigest, table.lines()))
        had = finder(np.frombuffer(b"" if None in earlier.values() else earlier["line"] or b"", np.uint64))(lines)
        is_new, is_old = had < 0, had >= 0
        parsed, columns = self._parse(table, np.flatnonzero(is_new), slot.split), {"line": lines.tobytes()}
        for name in parsed:
            before, kind = is_old.any() and earlier[name], f"V{_WIDTHS[name]}"
            column = np.zeros(len(lines) if before or parsed[name] else 0, kind)
            if before:
                column[is_old] = np.frombuffer(before, kind)[had[is_old]]
            if parsed[name]:
                column[is_new] = np.frombuffer(parsed[name], kind)
            columns[name] = column.tobytes()
        return columns

    def _parse(self, table: MemberList, positions: Positions, split: str) -> dict[str, bytes]:
        group_of, signatures = self._settings.group_finder(), []
        rows, ids, images, groups, numbers, unsigned = (array("Q") for _ in range(6))
        for members in map(table.members, slices(as_sequence(positions))):
            rows.extend([row_hash(each, split if each.split_given else None) for each in members])
            ids.extend([id_hash(each.source, each.key) for each in members])
            images.extend([image_hash(each.hash) for each in members])
            groups.extend([group_hash(group_of(each.key) or "") for each in members] if group_of else ())
            numbers.extend([NO_SOURCE_ID if each.source_id is None else each.source_id for each in members])
            unsigned.extend([not each.signature for each in members])
            signatures.append(joined_signatures(members))
        columns: dict[Column, array[int]] = {
            "row": rows,
            "id": ids,
            "image": images,
            "group": groups,
            "source_id": numbers,
            "unsigned": unsigned,
        }
        joined = b"" if all(unsigned) else b"".join(signatures)
        return {name: values.tobytes() for name, values in columns.items()} | {"signature": joined}
