"""Compares what a scan found with what the index lists."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.model.index import ExampleId, Index, Lists, Member, Removed, Slot
from tfbuild.model.plan import Found, ScanResult


class IndexedMember(Struct, gc=False):
    """A member of the old index, and where it is."""

    member: Member
    slot: Slot

    @property
    def split(self) -> str:
        return self.slot.split


class Changes:
    """
    `seats` is the part of the index that was opened. It must hold every member that shares a key, a hash or a group
    with a finding; holding more changes nothing.
    """

    def __init__(
        self, old: Index, lists: Lists, slots: Iterable[Slot], scanned: ScanResult, numbered: bool, reconsider: bool
    ) -> None:
        """`numbered`: members need a `source_id`. `reconsider`: every split is chosen again."""
        indexed_by_id = [IndexedMember(member, slot) for slot in slots for member in lists.members(slot)]
        self.renamed = _renamed_sources(old, indexed_by_id, scanned)
        for indexed in indexed_by_id if self.renamed else ():
            indexed.member = replace(
                indexed.member, source=self.renamed.get(indexed.member.source, indexed.member.source)
            )
        self.indexed_by_id: dict[ExampleId, IndexedMember] = {indexed.member.id: indexed for indexed in indexed_by_id}

        self.incoming: list[Found] = []  # new, or not as the index has it
        for found in scanned:
            held = self.indexed_by_id.get(found.member.id) if indexed_by_id else None
            if held is None or reconsider or not _is_seated(found, held, numbered):
                self.incoming.append(found)

        absent = (
            self.indexed_by_id
            if scanned.gone is None
            else scanned.gone | {(bad.source, bad.key) for bad in scanned.bad}
        )
        self.departed: list[IndexedMember] = [
            self.indexed_by_id[id]
            for id in absent
            if id in self.indexed_by_id and id[1] not in scanned.found.get(id[0], ())
        ]
        self.departed.sort(key=lambda indexed: indexed.member.id)

    def vacated(self) -> Iterator[IndexedMember]:
        """The seats of those who left, and of those who are placed again."""
        yield from self.departed
        if self.indexed_by_id:
            yield from filter(None, (self.indexed_by_id.get(found.member.id) for found in self.incoming))

    def staying(self) -> Iterator[IndexedMember]:
        vacated = {indexed.member.id for indexed in self.vacated()}
        return (indexed for id, indexed in self.indexed_by_id.items() if id not in vacated)

    def relabellings(self) -> Iterator[tuple[str, str]]:
        """Each class that an example lost, with each that it gained."""
        for found in self.incoming if self.indexed_by_id else ():
            if indexed := self.indexed_by_id.get(found.member.id):
                before, now = set(indexed.member.classes), set(found.member.classes)
                yield from product(before - now or before, now - before)

    def left_behind(self) -> list[Removed]:
        """Images that the dataset no longer has under that key."""
        overwritten = (
            indexed
            for found in (self.incoming if self.indexed_by_id else ())
            if (indexed := self.indexed_by_id.get(found.member.id)) and indexed.member.hash != found.member.hash
        )
        return [as_removed(indexed) for indexed in (*self.departed, *overwritten)]


def as_removed(indexed: IndexedMember) -> Removed:
    return Removed(indexed.member.source, indexed.member.key, indexed.member.hash, indexed.split)


def same_example(one: Member, other: Member) -> bool:
    return (one.hash, one.annotation, one.label, one.boxes) == (other.hash, other.annotation, other.label, other.boxes)


def _is_seated(found: Found, indexed: IndexedMember, numbered: bool) -> bool:
    return (
        same_example(found.member, indexed.member)
        and found.split == (indexed.split if indexed.member.split_given else None)
        and numbered == (indexed.member.source_id is not None)
    )


def _renamed_sources(old: Index, indexed_by_id: list[IndexedMember], scanned: ScanResult) -> dict[str, str]:
    """A source that vanishes while another appears with its keys is that source, renamed."""
    appeared = [name for name in scanned.found if name not in old.sources]
    shared: Counter[tuple[str, str]] = Counter()
    for member in (indexed.member for indexed in indexed_by_id if indexed.member.source not in scanned.found):
        for name in appeared:
            if found := scanned.found[name].get(member.key):
                shared[member.source, name] += 1 + (found.member.hash == member.hash)
    renamed: dict[str, str] = {}
    for (before, after), _ in shared.most_common():
        if before not in renamed and after not in renamed.values():
            renamed[before] = after
    return renamed
