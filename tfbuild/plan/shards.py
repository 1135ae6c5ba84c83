"""What a shard's members say about it: their order, and the hashes that make it fresh or stale."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import repeat

import msgspec
import xxhash

from tfbuild.hashing import digest, digest_of, rank
from tfbuild.model.columns import batched
from tfbuild.model.index import Index, Label, Member, Shard, Split
from tfbuild.model.plan import Members


def shuffled(seed: int) -> Callable[[Member], int]:
    """Returns the sort key of the shuffled order. Where two sources have one key, the content decides."""
    return lambda member: rank(seed, member.key) << 64 | int(member.hash[:8] + member.annotation[:8], 16)


def record_hasher(labels: list[Label]) -> Callable[[Member], str]:
    """Returns a function that hashes a member. Under one spec, equal hashes mean equal records."""
    ids = {label.name: str(label.id) for label in labels}

    def record_hash(member: Member) -> str:
        classes = ",".join([ids[name] for name in member.boxes]) if member.boxes else ""
        label = "" if member.label is None else ids[member.label]
        return digest(f"{member.hash} {member.annotation} {label} {classes} {member.source_id} {member.key}".encode())

    return record_hash


def describe_shard(members: Members, record_hash: Callable[[Member], str], index: Index) -> Shard:
    """Returns a shard's index entry, without its name, and without the size and hash that only writing tells."""
    recipe = xxhash.xxh3_128(_recipe_start(index, 32 * len(members)))
    classes: Counter[str] = Counter()
    sums, source_bytes = [], 0
    for batch in batched(members):
        hashes = list(map(record_hash, batch))
        recipe.update("".join(hashes).encode())
        sums.append(_sum(hashes))
        classes.update([member.label or member.main_class for member in batch])
        source_bytes += sum([member.size for member in batch])
    return Shard(
        name="",
        records=len(members),
        bytes=0,
        xxh3="",
        members="",
        recipe=recipe.hexdigest(),
        content=_sum(sums),
        source_bytes=source_bytes,
        top_class=min(classes.items(), key=lambda item: (-item[1], item[0]), default=None),
    )


def _recipe_start(index: Index, length: int) -> bytes:
    """A recipe is `digest_of` the spec's hash, the compression, and one string of all the records' hashes.

    This is the MessagePack that comes before the characters of that string, so that they need not be held at once.
    """
    start = msgspec.msgpack.encode([index.spec_hash, index.settings.compression, ""])
    if not length:
        return start
    marker, width = (b"\xd9", 1) if length < 2**8 else (b"\xda", 2) if length < 2**16 else (b"\xdb", 4)
    return start[:-1] + marker + length.to_bytes(width)


def fingerprint(spec_hash: str, splits: Mapping[str, Split]) -> str:
    """Names the records of each split, whatever their sharding, order and compression."""
    sums = {name: _sum([shard.content for shard in split.shards]) for name, split in splits.items()}
    return digest_of(spec_hash, sums)


def _sum(hashes: list[str]) -> str:
    return f"{sum(map(int, hashes, repeat(16))) % 2**128:032x}"
