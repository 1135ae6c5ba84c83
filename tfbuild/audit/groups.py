"""The groups of identical and near-identical images in a dataset, and what is wrong with each."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from tfbuild.audit.allowed import AllowList, Entry
from tfbuild.audit.conflicts import disagreements
from tfbuild.audit.images import DatasetImages
from tfbuild.audit.signatures import Picture, pictures_of
from tfbuild.model.index import IndexedMember
from tfbuild.plan.held_out import held_out_splits
from tfbuild.similarity.search import similar_groups


class Group(Struct):
    """Two or more examples that show one picture."""

    examples: list[IndexedMember]  # in the order of their keys
    keys: list[str]
    is_identical: bool  # whether they all have the same bytes
    disagreement: str  # "labels", "targets", "boxes" or nothing
    allowed_by: Entry | None  # the entry of `[audit] allow` that accepts it

    @property
    def splits(self) -> set[str]:
        return {each.split for each in self.examples}

    @property
    def is_leak(self) -> bool:
        return len(self.splits) > 1 and not self.allowed_by

    @property
    def is_conflict(self) -> bool:
        return bool(self.disagreement) and not self.allowed_by


class Findings(Struct):
    groups: list[Group]  # in the order of their keys
    leaked: dict[str, int]  # for each held-out split, how many of its examples are in a leak
    uncompared: int  # the examples that are blank, tiny or no image, of which only exact copies are found
    pictures: dict[str, Picture]  # by each member's hash


def find_groups(images: DatasetImages) -> Findings:
    """Raises NoImages."""
    pictures = pictures_of(images)
    names = group_names(pictures.values())
    by_name: dict[str, list[IndexedMember]] = defaultdict(list)
    for example in images.examples:
        hash = pictures[example.member.hash].hash
        by_name[names.get(hash, hash)].append(example)
    found = [sorted(examples, key=images.key) for examples in by_name.values() if len(examples) > 1]
    found.sort(key=lambda examples: images.key(examples[0]))
    allowed = AllowList(images.dataset.config.audit)
    groups = [
        Group(
            examples=examples,
            keys=list(map(images.key, examples)),
            is_identical=len({pictures[each.member.hash].hash for each in examples}) == 1,
            disagreement=disagreement,
            allowed_by=allowed.entry_for(each.member for each in examples),
        )
        for examples, disagreement in zip(found, disagreements(images, found, pictures), strict=True)
    ]
    leaked = Counter(each.split for group in groups if group.is_leak for each in group.examples)
    return Findings(
        groups=groups,
        leaked={split: leaked[split] for split in held_out_splits(images.index)},
        uncompared=sum(not pictures[each.member.hash].signature for each in images.examples),
        pictures=pictures,
    )


def group_names(pictures: Iterable[Picture]) -> dict[str, str]:
    """Maps the hash of each image that has a near-duplicate to one hash of its group."""
    signatures = {picture.hash: picture.signature for picture in pictures}
    hashes = list(signatures)
    return {hashes[at]: hashes[group[0]] for group in similar_groups(list(signatures.values())) for at in group}
