"""The index in memory. An example comes from a source and becomes a member of a shard, which the index lists.

`index/format1.py` says how these types are stored.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tfbuild.model.names import DEFAULT_CONTAINER

FORMAT = 1
MINOR = 2  # goes up when an index gains something; `index/upgrade.py` lists the steps
NO_LABEL = -1
NO_CLASS = ""  # where classes are counted: an example without any, or the ignored pixels of a mask
# The topics of the decisions that more than one module reads. Like all topics, they are stored and never change.
ASKED_IDS = "asks for id"  # the ids that a source gives a class
FROZEN = "frozen"  # a split that is frozen
RENAMED = "rename"  # a class's new name under `[labels] rename`
DROPPED = "dropped"  # the id that a dropped class had
REFUSED_ID = "source_id was taken"  # the `source_id` that an example asked for, and did not get
STEP = "step"  # with a space and an id: what the results of that step were made by

FeatureType = Literal["bytes", "int64", "float"]
ExampleId = tuple[str, str]  # source and key
GroupOf = Callable[[str], str | None]  # gives the `[splits] group` of a key


class Slot(NamedTuple):
    """The place of a shard in an index."""

    split: str
    position: int


class Decision(Struct, array_like=True, frozen=True, order=True, gc=False):
    """A choice that was inferred or set once, and is stored so that later builds make the same one."""

    source: str  # blank for the dataset as a whole
    topic: str
    subject: str
    value: str


class Member(Struct, array_like=True, gc=False):
    """An example in a shard, and a row of that shard's member list."""

    source: str
    key: str
    size: int  # of the source's file or payload. Arrays count by their values, and the files of `[features]` add to it
    hash: str  # of that file or payload
    annotation: str  # the hash of the record's other content
    label: str | None = None
    boxes: tuple[str, ...] = ()  # each box's class, or else its several labels, or the classes in its mask
    source_id: int | None = None
    split_given: bool = False  # its source chose the split
    signature: bytes = b""  # of its picture, where near-duplicates share a split

    @property
    def id(self) -> ExampleId:
        return self.source, self.key

    @property
    def content(self) -> str:
        """Names all that its record is made from. Where its picture is not its main file, the hash alone does not."""
        return self.hash + self.annotation

    @property
    def classes(self) -> tuple[str, ...]:
        return self.boxes if self.label is None else (self.label, *self.boxes)

    @property
    def main_class(self) -> str:
        """The class that splits are stratified by: the label, or else the class of most of the boxes."""
        return self.label or _commonest(self.boxes)


@lru_cache(maxsize=4096)  # the same few boxes recur
def _commonest(names: tuple[str, ...]) -> str:
    return max(sorted(set(names)), key=names.count, default="")


class IndexedMember(Struct, gc=False):
    """A member of an index, and its place there."""

    member: Member
    slot: Slot
    position: int  # in the shard

    @property
    def split(self) -> str:
        return self.slot.split


class Removed(Struct, array_like=True, gc=False):
    """An example that was removed, and the split that it gets if it is added again."""

    source: str
    key: str
    hash: str
    split: str
    signature: bytes = b""


class Skipped(Struct, array_like=True, gc=False):
    source: str
    key: str
    reason: str
    code: str = ""  # a `Reason`; blank in an index of the first release


class Label(Struct, frozen=True, omit_defaults=True):
    """A class, with the id and the readable text that its records carry."""

    id: int
    name: str
    given: int | None = None  # the id that a source or a label file last asked for
    text: str | None = None


class Sizing(Struct, frozen=True, omit_defaults=True):
    """How a split is divided: by shard count, records per shard or bytes per shard. Exactly one is set."""

    count: int = 0
    records: int = 0
    size: int = 0


class Shard(Struct, frozen=True):
    """A record file. In a plan, `bytes`, `xxh3` and `members` are blank until the file and its list are written."""

    name: str
    records: int
    bytes: int
    xxh3: str
    members: str  # the hash of its member list
    recipe: str  # the hash of all that decides its bytes
    content: str  # the sum of its members' hashes, whatever their order
    source_bytes: int
    top_class: tuple[str, int] | None = None  # its commonest class, and how many records have it


class Split(Struct, frozen=True, omit_defaults=True):
    records: int
    sizing: Sizing
    classes: dict[str, int]  # the number of records by main class, with "" for no class
    shards: list[Shard]
    given: dict[str, int] = {}  # of those, the ones whose source gave the split


class FeatureSpec(Struct, frozen=True, omit_defaults=True):
    type: FeatureType
    many: bool = False
    # Where it holds arrays or sounds: all their types, and their shape, with -1 where they differ.
    dtypes: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None  # None if even their ranks differ
    rows: tuple[int, ...] = ()  # each axis that runs down one of its arrays, or -1 for an array that is no picture
    extension: str = ""  # of the files that it holds, where the container names them

    @property
    def static_shape(self) -> list[int | None] | None:
        """The shape as TensorFlow spells it."""
        return None if self.shape is None else [None if size < 0 else size for size in self.shape]

    def joined(self, other: "FeatureSpec") -> "FeatureSpec":
        """Returns what holds for the values of both."""
        shape, theirs = self.shape if self.dtypes else other.shape, other.shape if other.dtypes else self.shape
        if shape is not None and theirs is not None and len(shape) == len(theirs):
            shape = tuple(one if one == another else -1 for one, another in zip(shape, theirs, strict=True))
        else:
            shape = None
        dtypes, rows = sorted({*self.dtypes, *other.dtypes}), sorted({*self.rows, *other.rows})
        extension = min(filter(None, (self.extension, other.extension)), default="")  # jpg, for a mix with png
        return FeatureSpec(self.type, self.many or other.many, tuple(dtypes), shape, tuple(rows), extension)


def add_features(features: dict[str, FeatureSpec], more: dict[str, FeatureSpec]) -> None:
    for key, spec in more.items():
        features[key] = features.get(key, spec).joined(spec)


class RecordSpec(Struct, frozen=True):
    """Every setting that affects a record's bytes."""

    layout: str
    revision: int
    images: dict[str, Any]
    own_features: dict[str, Any]


class BuildSettings(Struct, frozen=True):
    """The other settings that the index was built under."""

    seed: int
    shuffle: bool
    ratios: dict[str, float]
    group: str | None
    compression: str
    check: str
    first_id: int
    renumber: bool
    offsets: bool
    container: str = DEFAULT_CONTAINER


class Index(Struct, frozen=True):
    """The content of `index.json`: what a dataset's shards hold, and the settings that they were built with."""

    format: int
    name: str
    fingerprint: str
    spec: RecordSpec
    spec_hash: str
    settings: BuildSettings
    codecs: dict[str, str]  # versions of the libraries whose output is in the shards
    sources: dict[str, int]  # the number of records from each
    features: dict[str, FeatureSpec]
    labels: list[Label]
    box_labels: list[Label]  # where a manifest numbers its boxes apart from its classes
    removed: str  # the hashes of these two lists, blank if they are empty
    skipped: str
    splits: dict[str, Split]
    minor: int = 0
    decisions: str = ""  # the hash of that list

    def shards(self) -> Iterator[tuple[Slot, Shard]]:
        for name, split in self.splits.items():
            for position, shard in enumerate(split.shards):
                yield Slot(name, position), shard

    def shard(self, slot: Slot) -> Shard:
        return self.splits[slot.split].shards[slot.position]

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    def describe(self, source: str, key: str) -> str:
        """Names an example for the user."""
        return f"{source}:{key}" if len(self.sources) > 1 else key
