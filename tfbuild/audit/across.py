"""Finds the images that one dataset trains on and another holds out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from tfbuild.audit.groups import group_names
from tfbuild.audit.images import DatasetImages
from tfbuild.audit.signatures import Picture
from tfbuild.plan.held_out import held_out_splits
from tfbuild.text import counted, some


class Compared(NamedTuple):
    images: DatasetImages
    pictures: dict[str, Picture] | None  # None for a dataset that is not audited, and is compared by its hashes alone


class _Sides(NamedTuple):
    name: str
    is_audited: bool
    trained: set[str]  # the names of groups
    held_out: dict[str, list[str]]  # the keys in each group


def opposite_sides(datasets: Sequence[Compared]) -> Iterator[str]:
    """Yields a warning for each pair of datasets, of which at least one is audited."""
    if len(datasets) < 2 or not any(held_out_splits(each.images.index) for each in datasets):
        return
    audited = [each.pictures for each in datasets if each.pictures]
    names = group_names(picture for each in audited for picture in each.values()) if len(audited) > 1 else {}
    for one, other in permutations([_sides(each, names) for each in datasets], 2):
        # What the one has on both sides is a leak of its own.
        crossing = (one.held_out.keys() & other.trained) - one.trained if one.is_audited or other.is_audited else ()
        if keys := sorted(key for name in crossing for key in one.held_out[name]):
            yield (
                f"{other.name} trains on {counted(len(keys), 'image')} that {one.name} holds out: {some(keys)}. "
                f"Do not score a model of {other.name} on {one.name}"
            )


def _sides(dataset: Compared, names: dict[str, str]) -> _Sides:
    images, pictures = dataset
    sides = _Sides(images.dataset.name, pictures is not None, set(), defaultdict(list))
    held_out = held_out_splits(images.index)
    for example in images.files.indexed():
        hash = pictures[example.member.hash].hash if pictures else example.member.hash
        if example.split in held_out:
            sides.held_out[names.get(hash, hash)].append(images.key(example))
        else:
            sides.trained.add(names.get(hash, hash))
    return sides
