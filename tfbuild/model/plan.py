"""What a scan hands to the planner, and what the planner hands back."""

from collections.abc import Iterator

from msgspec import Struct

from tfbuild.model.examples import Declared
from tfbuild.model.index import Decision, ExampleId, Index, Member, Removed, Skipped, Slot


class Found(Struct, gc=False):
    """A good example."""

    member: Member
    split: str | None
    root: str
    packed: bytes  # what the writer needs of it


class ScanResult(Struct):
    """What the sources hold: everything, or only what differs from the index."""

    found: dict[str, dict[str, Found]]  # by source and key, in the sources' order
    declared: Declared
    bad: list[Skipped] = []
    gone: set[ExampleId] | None = None  # None: `found` and `bad` are everything

    def __iter__(self) -> Iterator[Found]:
        for by_key in self.found.values():
            yield from by_key.values()


class PlannedShard(Struct):
    slot: Slot
    was: Slot | None  # the shard of the old index that it continues
    members: list[Member] | None  # None: that shard's list stands
    reason: str = ""  # how its bytes differ from that shard's


class Plan(Struct):
    index: Index
    shards: list[PlannedShard]
    removed_list: list[Removed] | None = None  # None: the old list stands
    skipped_list: list[Skipped] | None = None
    decision_list: list[Decision] | None = None
    deferred: bool = False  # the index could say more, or say it better, but that waits for a real change
    added: list[Member] = []
    changed: list[Member] = []
    removed: list[Member] = []
    summary: dict[str, int] = {}  # the same changes, counted in the words of `tfbuild diff`
    refused: list[Skipped] = []  # good examples that a frozen split cannot take
    notes: list[str] = []
    warnings: list[str] = []
