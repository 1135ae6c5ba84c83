"""What a scan hands to the planner, and what the planner hands to the writer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from tfbuild.model.index import Decision, Index, Member, Removed, Skipped, Slot
from tfbuild.model.problems import BadInput


class Found(Struct, gc=False):
    """A good input, as the member that it will be."""

    member: Member
    split: str | None  # if its source gives one
    root: str  # what its paths are relative to
    content: bytes | Callable[[], bytes]  # what the writer needs, packed; if it is large, a function that reads it
    target: float | None = None  # its first one, by which splits are stratified

    def read_content(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content()


class Origin(Struct, gc=False):
    """A planned member, and what its record could be made from."""

    member: Member
    found: Found | None  # its input, if that is new or has changed
    was: Member | None = None  # what the old index has under its key, at this position of this shard
    slot: Slot | None = None
    position: int = 0


class Members(Protocol):
    """Members that are unpacked a batch at a time as they are iterated over."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Member]: ...


class PlannedMembers(Members, Protocol):
    """The members of a shard, in order."""

    def sizes(self) -> Sequence[int]: ...
    def origins(self, run: slice) -> list[Origin]: ...

    def encoded(self) -> Iterator[bytes]:
        """Yields the lines of their list, a batch at a time."""

    def old_place(self, run: slice) -> tuple[Slot, range] | None:
        """Returns their shard and positions in the old index, if they follow each other there and have not changed."""


class PlannedShard(Struct):
    slot: Slot
    old_slot: Slot | None  # the shard of the old index that it continues
    members: PlannedMembers | None  # None if they are that shard's
    reason: str = ""  # why its bytes differ from that shard's


class Plan(Struct):
    index: Index
    shards: list[PlannedShard]
    removed_list: list[Removed] | None = None  # each list is None if the old one is kept
    skipped_list: list[Skipped] | None = None
    decision_list: list[Decision] | None = None
    added: Members = ()
    changed: list[Member] = []
    removed: list[Member] = []
    summary: dict[str, int] = {}  # the same changes, counted in the words of `tfbuild diff`
    bad: list[BadInput] = []  # with the good inputs that a frozen split rules out
    blockers: list[str] = []  # why it must not be published, each with its remedy
    pending: list[str] = []  # why steps have to run, which only a build does. The plan lacks their results
    notes: list[str] = []
    warnings: list[str] = []
