"""Members by reference, so that a plan holds a number for each of its members and reads them a batch at a time.

A reference is a table's number, shifted left by 32 bits, plus a position in that table. Table 0 has the incoming
examples, so their references are their positions. The others are the member lists of the old index.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tfbuild.model.columns import batched
from tfbuild.model.index import Index, Lists, Member, MemberTable, Slot
from tfbuild.model.plan import Origin
from tfbuild.plan.incoming import Incoming

Row = TypeVar("Row")
FIRST_OLD = 1 << 32  # the lowest reference to a member of the old index


class MemberStore:
    """Reads the members that references stand for."""

    def __init__(self, old: Index, lists: Lists, renamed: dict[str, str], incoming: Incoming | None) -> None:
        self._lists, self._renamed, self._incoming = lists, renamed, incoming
        self._slots = dict(enumerate((slot for slot, _ in old.shards()), start=1))
        self._numbers = {slot: number for number, slot in self._slots.items()}
        self._opened: dict[Slot, MemberTable] = {}

    def table(self, slot: Slot) -> MemberTable:
        if slot not in self._opened:
            self._opened[slot] = self._lists.member_table(slot)
        return self._opened[slot]

    def close(self, slot: Slot) -> None:
        """Frees a list until it is needed again."""
        self._opened.pop(slot, None)

    def references(self, slot: Slot) -> "array[int]":
        """The members of an old shard."""
        first = self._numbers[slot] * FIRST_OLD
        return array("q", range(first, first + len(self.table(slot))))

    def members(self, references: Sequence[int]) -> list[Member]:
        return _by_table(references, self._members)

    def origins(self, references: Sequence[int]) -> list[Origin]:
        return _by_table(references, self._origins)

    def _members(self, number: int, positions: Sequence[int]) -> list[Member]:
        if not number:
            assert self._incoming is not None
            return self._incoming.members(positions)
        members = self.table(self._slots[number]).members(positions)
        for member in members if self._renamed else ():
            member.source = self._renamed.get(member.source, member.source)
        return members

    def _origins(self, number: int, positions: Sequence[int]) -> list[Origin]:
        if number:
            slot, members = self._slots[number], self._members(number, positions)
            return [Origin(member, None, member, slot, at) for at, member in zip(positions, members, strict=True)]
        assert self._incoming is not None
        origins = [Origin(found.member, found) for found in self._incoming.inputs(positions)]
        for origin, position in zip(origins, positions, strict=True) if self._incoming.before else ():
            if before := self._incoming.before.get(position):
                origin.was, origin.slot, origin.position = before.member, before.slot, before.position
        return origins


def _by_table(references: Sequence[int], read: Callable[[int, Sequence[int]], list[Row]]) -> list[Row]:
    """Reads each table's share of the references at once, and returns the rows in the references' order."""
    if not references:
        return []
    if (number := max(references) >> 32) == min(references) >> 32:
        return read(number, [each % FIRST_OLD for each in references] if number else references)
    positions = defaultdict(list)
    for each in references:
        positions[each >> 32].append(each % FIRST_OLD)
    rows = {number: iter(read(number, share)) for number, share in positions.items()}
    return [next(rows[each >> 32]) for each in references]


class MemberView:
    """The members that some references stand for, as `PlannedMembers`."""

    def __init__(self, store: MemberStore, references: Sequence[int]) -> None:
        self._store, self._references = store, references
        self._sizes: array[int] | None = None

    def __len__(self) -> int:
        return len(self._references)

    def __iter__(self) -> Iterator[Member]:
        sizes = array("q")
        for members in map(self._store.members, batched(self._references)):
            sizes.extend([member.size for member in members])
            yield from members
        self._sizes = sizes  # saves reading them again for the writer

    def sizes(self) -> Sequence[int]:
        return array("q", (member.size for member in self)) if self._sizes is None else self._sizes

    def origins(self, run: slice) -> list[Origin]:
        return self._store.origins(self._references[run])
