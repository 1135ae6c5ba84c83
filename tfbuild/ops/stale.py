"""Compares a plan with the shards and the index that are on disk."""

from typing import NamedTuple

from tfbuild.model.index import Index
from tfbuild.model.plan import Plan, PlannedShard
from tfbuild.publish.inventory import ShardInventory


class StaleShard(NamedTuple):
    planned: PlannedShard
    reason: str


def stale_shards(plan: Plan, old: Index | None, inventory: ShardInventory) -> dict[str, StaleShard]:
    """The shards to be written, by name. One that needs only a new name is not among them."""
    present = inventory.match(shard for _, shard in plan.index.shards())
    stale = {}
    for planned in plan.shards:
        if (name := plan.index.shard(planned.slot).name) not in present:
            on_disk = old and planned.old_slot and old.shard(planned.old_slot).name in inventory.published
            stale[name] = StaleShard(planned, planned.reason or ("differs from the index" if on_disk else "missing"))
    return stale


def changes_index(plan: Plan, old: Index | None) -> bool:
    side_lists = (plan.removed_list, plan.skipped_list, plan.decision_list)
    return plan.index != old or any(rows is not None for rows in side_lists)
