"""Compares a plan with the shards at hand."""

from tfbuild.model.index import Index
from tfbuild.model.plan import Plan, PlannedShard
from tfbuild.publish.inventory import ShardInventory


def stale_shards(plan: Plan, old: Index | None, inventory: ShardInventory) -> dict[str, tuple[PlannedShard, str]]:
    """The shards to be written, by name, each with its reason. One that needs only a new name is not among them."""
    at_hand = inventory.match(shard for _, shard in plan.index.shards())
    stale = {}
    for planned in plan.shards:
        name = plan.index.shard(planned.slot).name
        if name not in at_hand:
            on_disk = old and planned.was and old.shard(planned.was).name in inventory.published
            stale[name] = planned, planned.reason or ("differs from the index" if on_disk else "missing")
    return stale


def changes_index(plan: Plan, old: Index | None) -> bool:
    return plan.index != old or any(
        each is not None for each in (plan.removed_list, plan.skipped_list, plan.decision_list)
    )
