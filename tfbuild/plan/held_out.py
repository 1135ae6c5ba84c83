"""Tells the splits that a model trains on from those that it is scored on."""

from collections.abc import Collection, Iterable

from tfbuild.model.index import Index


def held_out_splits(index: Index) -> list[str]:
    """The splits that are not for training. Where several have no name that says so, the largest is for training."""
    splits = [name for name, split in index.splits.items() if split.records]
    if any(name.lower().startswith("train") for name in splits):
        return [name for name in splits if not name.lower().startswith("train")]
    unnamed = [name for name in splits if not name.lower().startswith(("test", "val", "dev", "eval"))]
    training = max(unnamed, key=lambda name: index.splits[name].records, default=None)
    return [name for name in splits if name != training]


def split_to_keep(splits: Iterable[str], index: Index, frozen: Collection[str]) -> str:
    """Of the splits that a leak spans, the one that should keep its examples when the others' are excluded."""
    held_out = held_out_splits(index)
    return min(splits, key=lambda name: (name not in frozen, name not in held_out, name.lower()[:4] != "test", name))
