"""What a source yields: examples, and what it declares besides them."""

from typing import Any

from msgspec import Struct

from tfbuild.model.index import Decision, FeatureSpec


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
