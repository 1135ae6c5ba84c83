"""Chooses the shard of each new example. Old ones never move, and additions touch as few shards as will hold them."""

import math
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from tfbuild.errors import ConfigError
from tfbuild.model.index import Shard, Sizing, Slot
from tfbuild.model.names import MAX_SHARDS


class ShardDraft:
    """A shard while it is being planned. The list of an old one is read only if it changes."""

    def __init__(self, old_slot: Slot | None = None, entry: Shard | None = None) -> None:
        self.old_slot = old_slot  # the old shard whose members it starts with
        self.continues: Slot | None = None  # after resharding, the old shard at its position
        self.records = entry.records if entry else 0
        self.source_bytes = entry.source_bytes if entry else 0
        self.leaving: set[int] = set()  # positions in the old shard
        self.joining = array("q")  # references to members
        self.events: Counter[str] = Counter()  # what makes its bytes stale

    def add(self, references: "array[int]", size: int) -> None:
        self.joining += references
        self.records += len(references)
        self.source_bytes += size

    def remove(self, position: int, size: int) -> None:
        self.leaving.add(position)
        self.records -= 1
        self.source_bytes -= size


class Waiting:
    """Members that need a shard, in the order in which they are placed."""

    def __init__(self, references: "array[int]", sizes: Iterable[int]) -> None:
        self._references, self._next = references, 0
        self._bytes_before = array("q", accumulate(sizes, initial=0))

    def __len__(self) -> int:
        return len(self._references) - self._next

    def fitting(self, size: int) -> int:
        """How many of the next members fit in so many bytes."""
        return bisect_right(self._bytes_before, self._bytes_before[self._next] + size) - 1 - self._next

    def move(self, count: int, draft: ShardDraft) -> None:
        start, self._next = self._next, self._next + count
        draft.add(self._references[start : self._next], self._bytes_before[self._next] - self._bytes_before[start])


def divide(waiting: Waiting, sizing: Sizing) -> list[ShardDraft]:
    """Divides the members into consecutive runs, as a first build does."""
    if sizing.count:
        ends = [-(-len(waiting) * position // sizing.count) for position in range(sizing.count + 1)]
        drafts = [ShardDraft() for _ in range(sizing.count)]
        for position, draft in enumerate(drafts):
            waiting.move(ends[position + 1] - ends[position], draft)
        return drafts
    return add_to([], waiting, sizing)


def add_to(drafts: list[ShardDraft], waiting: Waiting, sizing: Sizing) -> list[ShardDraft]:
    """Places additions, first in the shards that are being rewritten anyway. Returns the shards that remain."""
    limit = sizing.records or sizing.size
    if sizing.count:
        limit = math.ceil(1.5 * (sum(draft.records for draft in drafts) + len(waiting)) / sizing.count)

    def load(draft: ShardDraft) -> int:
        return draft.source_bytes if sizing.size else draft.records

    def fill(draft: ShardDraft) -> None:
        room = limit - load(draft)
        count = max(waiting.fitting(room) if sizing.size else room, 0 if draft.records else 1)
        if count := min(count, len(waiting)):
            waiting.move(count, draft)
            draft.events["added"] += count

    emptiest_first = sorted(drafts, key=load)
    rewritten = [draft for draft in emptiest_first if draft.events]
    roomy = [draft for draft in emptiest_first if sizing.count or load(draft) < 0.75 * limit]
    for draft in (*rewritten, *roomy, *drafts[-1:]):
        fill(draft)
    drafts = [draft for draft in drafts if draft.records or sizing.count]
    while waiting:
        if len(drafts) == MAX_SHARDS:
            raise ConfigError(f"[shards] would make over {MAX_SHARDS:,} shards in one split. Choose larger shards.")
        drafts.append(ShardDraft())
        fill(drafts[-1])
    return drafts
