"""What a shard's members say about it: their order, and the hashes that make it fresh or stale."""

from collections import Counter
from collections.abc import Callable, Mapping

from tfbuild.hashing import digest, digest_of, rank
from tfbuild.model.index import Index, Label, Member, Shard, Split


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


def describe_shard(members: list[Member], record_hash: Callable[[Member], str], index: Index) -> Shard:
    """Returns a shard's index entry, without its name, and without the size and hash that only writing tells."""
    hashes = list(map(record_hash, members))
    classes = Counter(member.main_class for member in members)
    return Shard(
        name="",
        records=len(members),
        bytes=0,
        xxh3="",
        members="",
        recipe=digest_of(index.spec_hash, index.settings.compression, "".join(hashes)),
        content=_sum(hashes),
        source_bytes=sum(member.size for member in members),
        top_class=min(classes.items(), key=lambda item: (-item[1], item[0]), default=None),
    )


def fingerprint(spec_hash: str, splits: Mapping[str, Split]) -> str:
    """Names the records of each split, whatever their sharding, order and compression."""
    sums = {name: _sum([shard.content for shard in split.shards]) for name, split in splits.items()}
    return digest_of(spec_hash, sums)


def _sum(hashes: list[str]) -> str:
    return f"{sum(int(each, 16) for each in hashes) % 2**128:032x}"
