"""Compares what a scan found with what the index lists."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.model import Findings, Found, Id, Index, Lists, Member, Removed, Slot


class Seat(Struct, gc=False):
    """A member of the old index, and where it is."""

    member: Member
    slot: Slot

    @property
    def split(self) -> str:
        return self.slot[0]


class Changes:
    """
    `seats` is the part of the index that was opened. It must hold every member that shares a key, a hash or a group
    with a finding; holding more changes nothing.
    """

    def __init__(
        self, old: Index, lists: Lists, slots: Iterable[Slot], findings: Findings, numbered: bool, reconsider: bool
    ) -> None:
        """`numbered`: members need a `source_id`. `reconsider`: every split is chosen again."""
        seats = [Seat(member, slot) for slot in slots for member in lists.members(slot)]
        self.renamed = _renamed_sources(old, seats, findings)
        for seat in seats if self.renamed else ():
            seat.member = replace(seat.member, source=self.renamed.get(seat.member.source, seat.member.source))
        self.seats: dict[Id, Seat] = {seat.member.id: seat for seat in seats}

        self.incoming: list[Found] = []  # new, or not as the index has it
        for found in findings:
            held = self.seats.get(found.member.id) if seats else None
            if held is None or reconsider or not _is_seated(found, held, numbered):
                self.incoming.append(found)

        absent = (
            self.seats if findings.gone is None else findings.gone | {(bad.source, bad.key) for bad in findings.bad}
        )
        self.departed: list[Seat] = [
            self.seats[id] for id in absent if id in self.seats and id[1] not in findings.found.get(id[0], ())
        ]
        self.departed.sort(key=lambda seat: seat.member.id)

    def vacated(self) -> Iterator[Seat]:
        """The seats of those who left, and of those who are placed again."""
        yield from self.departed
        if self.seats:
            yield from filter(None, (self.seats.get(found.member.id) for found in self.incoming))

    def staying(self) -> Iterator[Seat]:
        vacated = {seat.member.id for seat in self.vacated()}
        return (seat for id, seat in self.seats.items() if id not in vacated)

    def left_behind(self) -> list[Removed]:
        """Images that the dataset no longer has under that key."""
        overwritten = (
            seat
            for found in (self.incoming if self.seats else ())
            if (seat := self.seats.get(found.member.id)) and seat.member.hash != found.member.hash
        )
        return [as_removed(seat) for seat in (*self.departed, *overwritten)]


def as_removed(seat: Seat) -> Removed:
    return Removed(seat.member.source, seat.member.key, seat.member.hash, seat.split)


def same_example(one: Member, other: Member) -> bool:
    return (one.hash, one.annotation, one.label, one.boxes) == (other.hash, other.annotation, other.label, other.boxes)


def _is_seated(found: Found, seat: Seat, numbered: bool) -> bool:
    return (
        same_example(found.member, seat.member)
        and found.split == (seat.split if seat.member.split_given else None)
        and numbered == (seat.member.source_id is not None)
    )


def _renamed_sources(old: Index, seats: list[Seat], findings: Findings) -> dict[str, str]:
    """A source that vanishes while another appears with its keys is that source, renamed."""
    appeared = [name for name in findings.found if name not in old.sources]
    shared: Counter[tuple[str, str]] = Counter()
    for member in (seat.member for seat in seats if seat.member.source not in findings.found):
        for name in appeared:
            if found := findings.found[name].get(member.key):
                shared[member.source, name] += 1 + (found.member.hash == member.hash)
    renamed: dict[str, str] = {}
    for (before, after), _ in shared.most_common():
        if before not in renamed and after not in renamed.values():
            renamed[before] = after
    return renamed
