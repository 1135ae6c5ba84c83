"""The nouns: an example comes from a source, and becomes a member of a shard that the index lists."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Protocol

from msgspec import Struct

FORMAT = 1
MINOR = 1  # goes up when an index gains something that older releases can ignore
MAX_SHARDS = 99_999
NO_LABEL = -1
ASKED_IDS = "asks for id"  # the topic of a decision: the ids that a source gives a class
# The top of an output folder holds these beside the shards, and trainers glob `SPLIT*`.
OWN_NAMES = (
    "index.json",
    "labels.txt",
    "label_map.pbtxt",
    "label_map.csv",
    "dataset_info.json",
    "features.json",
    "offsets",
    "image.class.label.labels.txt",
    "image.label.labels.txt",
)

FeatureType = Literal["bytes", "int64", "float"]
Id = tuple[str, str]  # source and key


def name_problem(name: str) -> str:
    """Why this cannot name a file in the output folder, or nothing."""
    if not name or name[0] == "." or re.search(r"[/\\\x00-\x1f\x7f]", name) or len(name.encode()) > 200:
        return "cannot be a file name. Choose a short one without a slash or a leading dot"
    return "is the name of one of tfbuild's own files. Choose another" if name in (*OWN_NAMES, "index") else ""


def split_problem(name: str) -> str:
    clashes = [own for own in OWN_NAMES if name and own.startswith(name)]
    return name_problem(name) or (f"cannot name a split: {name}* would match {clashes[0]}" if clashes else "")


# What sources yield


class Box(Struct, array_like=True, omit_defaults=True, gc=False):
    label: str | None
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    fields: dict[str, Any] | None = None  # more about this box, such as "object/is_crowd"; a list is joined in
    area: float | None = None  # in pixels; by default the box's own


class Boxes(Struct, array_like=True, omit_defaults=True, gc=False):
    items: list[Box]
    pixels: bool = False  # else 0..1. Keypoints are in the same unit
    size: tuple[int, int] | None = None  # the image's width and height, according to the annotation


class Stored(Struct, array_like=True, omit_defaults=True, gc=False):
    """A finished record in someone's file, to be copied."""

    path: str
    place: int
    size: int
    hash: str
    # With the hash of a shard that an index vouches for, `place` is the record's position and `size` and `hash` are
    # its image's. Without, `place` is its offset, and `size` and `hash` are its payload's.
    shard_hash: str = ""
    annotation: str = ""
    boxes: tuple[str, ...] = ()


class Example(Struct, array_like=True, omit_defaults=True, gc=False):
    key: str
    path: str = ""  # the image: absolute, or relative to the root of the source's part
    label: str | None = None
    split: str | None = None
    where: str = ""  # the file and row that describe it, for messages
    fields: dict[str, Any] | None = None  # by the names that layouts ask for, such as "class/conf"
    boxes: Boxes | None = None
    number: int | None = None  # the `source_id` that it would like
    problem: str = ""  # why it is bad, with the remedy
    encoded: bytes | None = None  # in place of a file
    stored: Stored | None = None  # in place of an image


class Dependency(Struct, array_like=True, gc=False):
    """A source's question to the file system, and the answer. While all answers hold, it is not read again."""

    question: Literal["listing", "kind", "format", "content", "never"]
    path: bytes
    answer: str
    signature: bytes = b""  # while a file keeps it, its content is not hashed


class Decision(Struct, array_like=True, frozen=True, order=True, gc=False):
    """Something that was inferred or set once, and that later builds need to know."""

    source: str  # blank for the dataset as a whole
    topic: str
    subject: str
    value: str


class Declared(Struct, omit_defaults=True):
    """What a source says besides its examples."""

    classes: dict[str, int | None] = {}  # with the id that is asked for
    seen: set[str] = set()  # every class that an example has, good or bad
    matched: set[str] = set()  # the names in `[labels] rename` and `drop` that it has
    texts: dict[str, str] = {}
    box_classes: dict[str, int] = {}  # where boxes are numbered apart from the classes, and written as given
    features: dict[str, "FeatureSpec"] = {}
    warnings: list[str] = []
    decisions: list[Decision] = []

    def absorb(self, other: "Declared") -> None:
        """What was declared first stands."""
        for name, id in other.classes.items():
            if self.classes.get(name) is None:
                self.classes[name] = id
        self.seen |= other.seen
        self.matched |= other.matched
        self.texts = other.texts | self.texts if other.texts else self.texts
        self.box_classes = other.box_classes | self.box_classes if other.box_classes else self.box_classes
        self.features |= {key: spec for key, spec in other.features.items() if spec.many or key not in self.features}
        self.warnings += other.warnings
        self.decisions += other.decisions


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
    def id(self) -> Id:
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


class Style(Struct, frozen=True):
    """Every setting that shapes records."""

    layout: str
    revision: int
    images: dict[str, Any]
    own_features: dict[str, Any]


class Rules(Struct, frozen=True):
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
    style: Style
    style_hash: str
    rules: Rules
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

    def shards(self) -> Iterator[tuple["Slot", Shard]]:
        for name, split in self.splits.items():
            for position, shard in enumerate(split.shards):
                yield (name, position), shard

    def shard(self, slot: "Slot") -> Shard:
        return self.splits[slot[0]].shards[slot[1]]

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    def describe(self, source: str, key: str) -> str:
        return f"{source}:{key}" if len(self.sources) > 1 else key


Slot = tuple[str, int]  # a shard's split and position


class Lists(Protocol):
    """The lists of an index. They are large, so each is parsed only when asked for."""

    def members(self, slot: Slot) -> list[Member]: ...
    def mentioning(self, words: Iterable[str]) -> list[Slot]:
        """At least the shards that have one of these words in a key or a hash."""

    def removed(self) -> list[Removed]: ...
    def skipped(self) -> list[Skipped]: ...
    def decisions(self) -> list[Decision]: ...


# What a scan hands to the planner


class Found(Struct, gc=False):
    """A good example."""

    member: Member
    split: str | None
    root: str
    packed: bytes  # what the writer needs of it


class Findings(Struct):
    """What the sources hold: everything, or only what differs from the index."""

    found: dict[str, dict[str, Found]]  # by source and key, in the sources' order
    declared: Declared
    bad: list[Skipped] = []
    gone: set[Id] | None = None  # None: `found` and `bad` are everything

    def __iter__(self) -> Iterator[Found]:
        for by_key in self.found.values():
            yield from by_key.values()


# What the planner hands back


class PlannedShard(Struct):
    slot: Slot
    was: Slot | None  # the shard of the old index that it continues
    members: list[Member] | None  # None: that shard's list stands
    reason: str = ""  # how its bytes differ from that shard's


class Plan(Struct):
    index: Index
    shards: list[PlannedShard]
    removed_list: list[Removed] | None = None  # None: the old list stands
    skipped_list: list[Skipped] | None = None
    decision_list: list[Decision] | None = None
    deferred: bool = False  # the index could say more, or say it better, but that waits for a real change
    added: list[Member] = []
    changed: list[Member] = []
    removed: list[Member] = []
    summary: dict[str, int] = {}  # the same changes, counted in the words of `tfbuild diff`
    refused: list[Skipped] = []  # good examples that a frozen split cannot take
    notes: list[str] = []
    warnings: list[str] = []
