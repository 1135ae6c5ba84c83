"""Chooses the shard of each new example. Old ones never move, and additions touch as few shards as will hold them."""

import math
from collections import Counter, deque

from tfbuild.errors import ConfigError
from tfbuild.model.index import ExampleId, Member, Shard, Sizing, Slot
from tfbuild.model.names import MAX_SHARDS


class ShardDraft:
    """A shard while it is being planned. The list of an old one is read only if it changes."""

    def __init__(self, old_slot: Slot | None = None, entry: Shard | None = None) -> None:
        self.old_slot = old_slot  # the old shard whose members it starts with
        self.continues: Slot | None = None  # after resharding, the old shard at its position
        self.records = entry.records if entry else 0
        self.source_bytes = entry.source_bytes if entry else 0
        self.leaving: set[ExampleId] = set()
        self.joining: list[Member] = []
        self.events: Counter[str] = Counter()  # what makes its bytes stale

    def add(self, member: Member) -> None:
        self.joining.append(member)
        self.records += 1
        self.source_bytes += member.size

    def remove(self, member: Member) -> None:
        self.leaving.add(member.id)
        self.records -= 1
        self.source_bytes -= member.size


def divide(members: list[Member], sizing: Sizing) -> list[ShardDraft]:
    """Divides the members into consecutive runs, as a first build does."""
    if sizing.count:
        ends = [-(-len(members) * position // sizing.count) for position in range(sizing.count + 1)]
        drafts = [ShardDraft() for _ in range(sizing.count)]
        for position, draft in enumerate(drafts):
            for member in members[ends[position] : ends[position + 1]]:
                draft.add(member)
        return drafts
    return add_to([], members, sizing)


def add_to(drafts: list[ShardDraft], members: list[Member], sizing: Sizing) -> list[ShardDraft]:
    """Places additions, first in the shards that are being rewritten anyway. Returns the shards that remain."""
    waiting = deque(members)
    limit = sizing.records or sizing.size
    if sizing.count:
        limit = math.ceil(1.5 * (sum(draft.records for draft in drafts) + len(members)) / sizing.count)

    def load(draft: ShardDraft) -> int:
        return draft.source_bytes if sizing.size else draft.records

    def fill(draft: ShardDraft) -> None:
        while waiting and (not draft.records or load(draft) + (waiting[0].size if sizing.size else 1) <= limit):
            draft.add(waiting.popleft())
            draft.events["added"] += 1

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
