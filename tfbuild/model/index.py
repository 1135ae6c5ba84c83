"""The nouns: an example comes from a source, and becomes a member of a shard that the index lists."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct, field

FORMAT = 1
MINOR = 1  # goes up when an index gains something that older releases can ignore
NO_LABEL = -1
ASKED_IDS = "asks for id"  # the topic of a decision: the ids that a source gives a class

FeatureType = Literal["bytes", "int64", "float"]
ExampleId = tuple[str, str]  # source and key


class Slot(NamedTuple):
    """The place of a shard in an index."""

    split: str
    position: int


class Decision(Struct, array_like=True, frozen=True, order=True, gc=False):
    """Something that was inferred or set once, and that later builds need to know."""

    source: str  # blank for the dataset as a whole
    topic: str
    subject: str
    value: str


# What the index holds


class Member(Struct, array_like=True, gc=False):
    """A row of a shard's member list."""

    source: str
    key: str
    size: int
    hash: str
    annotation: str
    label: str | None = None
    boxes: tuple[str, ...] = ()  # each box's class
    source_id: int | None = None
    split_given: bool = False

    @property
    def id(self) -> ExampleId:
        return self.source, self.key

    @property
    def classes(self) -> tuple[str, ...]:
        return self.boxes if self.label is None else (self.label, *self.boxes)

    @property
    def main_class(self) -> str:
        """What splits are stratified by: its label, else the class of most of its boxes."""
        return self.label or (max(sorted(set(self.boxes)), key=self.boxes.count) if self.boxes else "")


class Removed(Struct, array_like=True, gc=False):
    """An example that left, and the split that it gets if it comes back."""

    source: str
    key: str
    hash: str
    split: str


class Skipped(Struct, array_like=True, gc=False):
    source: str
    key: str
    reason: str
    code: str = ""  # a `Reason`; blank in an index of the first release


class Label(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    given: int | None = None  # what a source or a label file last asked for
    text: str | None = None


class Sizing(Struct, frozen=True, omit_defaults=True):
    """Exactly one is set."""

    count: int = 0
    records: int = 0
    size: int = 0


class Shard(Struct, frozen=True):
    """`bytes`, `xxh3` and `members` are blank in a plan until the shard and its list are written."""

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
    classes: dict[str, int]  # records by their main class; "" stands for none
    shards: list[Shard]
    given: dict[str, int] = {}  # of those, the ones whose source gave the split


class FeatureSpec(Struct, frozen=True, omit_defaults=True):
    type: FeatureType
    many: bool = False


class RecordSpec(Struct, frozen=True):
    """Every setting that shapes records."""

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


class Index(Struct, frozen=True):
    format: int
    name: str
    fingerprint: str
    spec: RecordSpec = field(name="style")
    spec_hash: str = field(name="style_hash")
    settings: BuildSettings = field(name="rules")
    codecs: dict[str, str]  # versions of the libraries whose output is in the shards
    sources: dict[str, int]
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
        return f"{source}:{key}" if len(self.sources) > 1 else key


class Lists(Protocol):
    """The lists of an index. They are large, so each is parsed only when asked for."""

    def members(self, slot: Slot) -> list[Member]: ...
    def mentioning(self, words: Iterable[str]) -> list[Slot]:
        """At least the shards that have one of these words in a key or a hash."""

    def removed(self) -> list[Removed]: ...
    def skipped(self) -> list[Skipped]: ...
    def decisions(self) -> list[Decision]: ...


# What a scan hands to the planner


# What the planner hands back
