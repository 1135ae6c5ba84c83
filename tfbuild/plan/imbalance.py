"""Says when additions and removals have left the shards uneven enough to be worth a reshard."""

import math

from tfbuild.model.index import Index, Shard, Split


def imbalance(index: Index) -> list[str]:
    if not index.settings.shuffle:
        return []
    found = ((name, _uneven_sizes(split) or _uneven_classes(split)) for name, split in index.splits.items())
    return [f"{name} {words}" for name, words in found if words]


def _uneven_sizes(split: Split) -> str:
    records = [shard.records for shard in split.shards]
    if split.sizing.count:
        uneven = max(records) > 2 * min(records) + 4
        return f"has shards of {min(records):,} to {max(records):,} records" if uneven else ""
    if split.sizing.records:
        needed = split.records / split.sizing.records
    else:  # a shard closes with up to one example's worth to spare
        size = sum(shard.source_bytes for shard in split.shards)
        needed = size / max(split.sizing.size - 2 * size / split.records, size / split.records, 1)
    sparse = len(records) > 1.4 * math.ceil(needed) + 1
    return f"has {len(records):,} shards where about {math.ceil(needed):,} would do" if sparse else ""


def _uneven_classes(split: Split) -> str:
    # A fresh shuffle would be this lopsided less than once in a thousand builds.
    threshold = math.log(1000 * len(split.shards) * max(1, len(split.classes)))
    worst = max(split.shards, key=lambda shard: _surprise(shard, split))
    if _surprise(worst, split) < threshold or worst.top_class is None:
        return ""
    name, count = worst.top_class
    usual = split.classes[name] / split.records
    return f'is {usual:.0%} "{name}", but {worst.name} is {count / worst.records:.0%}'


def _surprise(shard: Shard, split: Split) -> float:
    """Minus the log of the Chernoff bound on its top class's share; zero for an excess too small to matter."""
    if shard.top_class is None:
        return 0
    name, count = shard.top_class
    share, usual = count / shard.records, split.classes[name] / split.records
    if share < usual + 0.2:
        return 0
    rest = (1 - share) * math.log((1 - share) / (1 - usual)) if share < 1 else 0
    return shard.records * (share * math.log(share / usual) + rest)
