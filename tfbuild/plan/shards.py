"""What a shard's members say about it: their order, the hashes that make it fresh or stale, and its balance."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import msgspec
import xxhash

from tfbuild.hashing import digest_of, rank
from tfbuild.kinds.layouts import variant_of
from tfbuild.model.batches import batched
from tfbuild.model.index import Index, Member, Shard, Split
from tfbuild.model.plan import Members

RecordHashes = Callable[[Iterable[Member]], list[bytes]]


def shuffle_ranks(seed: int, members: list[Member]) -> list[int]:
    """What the shuffled order sorts these members by."""
    return [rank(seed, member.key) for member in members]


def tie_breaks(members: list[Member]) -> list[int]:
    """Where two sources have one key, the content decides the order."""
    return [int(member.hash[:8] + member.annotation[:8], 16) for member in members]


def is_renumbered(old: Index, index: Index) -> bool:
    """Whether a member that has not changed may give another record, because of the class ids."""
    ids = {label.name: label.id for label in index.labels}
    return variant_of(old) != variant_of(index) or any(ids.get(e.name, e.id) != e.id for e in old.labels)


def record_hasher(index: Index) -> RecordHashes:
    """Returns a function that hashes each of some members. Under one spec, equal hashes mean equal records."""
    ids: dict[str | None, str] = {label.name: str(label.id) for label in index.labels}
    ids[None] = variant_of(index)  # the members that it bears on have no label
    id_of = ids.__getitem__

    def record_hashes(members: Iterable[Member]) -> list[bytes]:
        texts = [
            f"{each.hash} {each.annotation} {ids[each.label]} {','.join(map(id_of, each.boxes)) if each.boxes else ''} "
            f"{each.source_id} {each.key}"
            for each in members
        ]
        return list(map(xxhash.xxh3_128_digest, map(str.encode, texts)))

    return record_hashes


def describe_shard(members: Members, record_hashes: RecordHashes, spec_hash: str, packing: str) -> Shard:
    """Returns a shard's index entry, without its name, and without the size and hash that only writing tells."""
    recipe = xxhash.xxh3_128(_recipe_start(spec_hash, packing, 32 * len(members)))
    classes: Counter[str] = Counter()
    content = source_bytes = 0
    for batch in batched(members):
        hashes = record_hashes(batch)
        recipe.update(b"".join(hashes).hex().encode())
        content += sum(map(int.from_bytes, hashes))
        classes.update([member.label or member.main_class for member in batch])
        source_bytes += sum([member.size for member in batch])
    return Shard(
        name="",
        records=len(members),
        bytes=0,
        xxh3="",
        members="",
        recipe=recipe.hexdigest(),
        content=_hex(content),
        source_bytes=source_bytes,
        top_class=min(classes.items(), key=lambda item: (-item[1], item[0]), default=None),
    )


def _recipe_start(spec_hash: str, packing: str, length: int) -> bytes:
    """A recipe is `digest_of` the spec's hash, what `packing_of` gives, and one string of all the records' hashes.

    This is the MessagePack that comes before the characters of that string, so that they need not be held at once.
    """
    start = msgspec.msgpack.encode([spec_hash, packing, ""])
    if not length:
        return start
    marker, width = (b"\xd9", 1) if length < 2**8 else (b"\xda", 2) if length < 2**16 else (b"\xdb", 4)
    return start[:-1] + marker + length.to_bytes(width)


def fingerprint(spec_hash: str, splits: Mapping[str, Split]) -> str:
    """Names the records of each split, whatever their sharding, order and container."""
    sums = {name: _hex(sum(int(shard.content, 16) for shard in split.shards)) for name, split in splits.items()}
    return digest_of(spec_hash, sums)


def _hex(total: int) -> str:
    return f"{total % 2**128:032x}"


def imbalance(index: Index) -> list[str]:
    """Says in which splits additions and removals have left the shards uneven enough to be worth a reshard."""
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
