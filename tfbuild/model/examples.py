"""What a source yields: one input for each key, and what it declares besides them.

An input is an `Example` to encode, a `CopiedRecord` that is already encoded, or `Rejected`.
"""

from typing import Any

from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.model.index import Decision, FeatureSpec, add_features
from tfbuild.model.masks import Legend, MaskFile, Outline
from tfbuild.model.problems import Problem


class Box(Struct, array_like=True, omit_defaults=True, gc=False):
    label: str | None
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    fields: dict[str, Any] | None = None  # more about this box, such as "object/is_crowd"; lists are concatenated
    area: float | None = None  # in pixels; by default the box's own
    outline: Outline | None = None  # for its mask


class Boxes(Struct, array_like=True, omit_defaults=True, gc=False):
    items: list[Box]
    pixels: bool = False  # else 0..1. Keypoints are in the same unit
    size: tuple[int, int] | None = None  # the image's width and height, according to the annotation
    upright: bool = False  # the format's tools turn a photo by its EXIF orientation before anything is drawn
    by_size: bool = False  # the annotation gives x, y, width and height, which get mixed up with corners


class Example(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """An image or other data, with its annotation. Paths are absolute, or relative to the root of the source's part."""

    key: str
    path: str = ""  # of its own file, such as the image
    label: str | None = None
    split: str | None = None
    where: str = ""  # the file and row that describe it, for messages
    fields: dict[str, Any] | None = None  # values by the names that layouts ask for, such as "class/conf"
    boxes: Boxes | None = None
    number: int | None = None  # the `source_id` that it asks for
    encoded: bytes | None = None  # the content of that file, if it has no path
    labels: list[str] | None = None  # in place of `label`, where an image can have several classes or none
    mask: MaskFile | None = None  # the class of each pixel
    is_keyless: bool = False  # its source has no keys, so it gets one from its content, and may come several times
    corrected_by: str = ""  # the source whose labels it has, if that is not its own
    is_dropped: bool = False  # it is a correction to a class that `[labels]` drops


class RawRecord(Struct, tag=0, array_like=True, gc=False):
    """A record in another program's file. Its size and hash are those of its payload."""

    path: str
    offset: int
    size: int
    hash: str


class ShardRecord(Struct, tag=1, array_like=True, gc=False):
    """A record in another dataset's shard. Its size and hash are those of its image."""

    path: str
    position: int
    size: int
    hash: str
    shard_hash: str
    annotation: str
    container: str


class CopiedRecord(Struct, tag=1, array_like=True, omit_defaults=True, gc=False):
    """A finished record. Only its class ids, class texts and `source_id` may change as it is copied."""

    key: str
    record: RawRecord | ShardRecord
    label: str | None = None
    split: str | None = None
    box_labels: tuple[str, ...] = ()  # as in `Member.boxes`
    number: int | None = None
    mask_classes: dict[int, str | None] | None = None  # the class of each id in its mask; None if it is dropped
    signature: bytes = b""  # of its picture, if the other dataset's index has that


class Rejected(Struct, tag=2, array_like=True, gc=False):
    """A bad input. `example` holds as much as could be read, since filters and `[labels] drop` apply to it too."""

    example: Example
    problem: Problem

    @property
    def key(self) -> str:
        return self.example.key


Input = Example | CopiedRecord | Rejected


class Declared(Struct, omit_defaults=True):
    """What a source says besides its inputs."""

    classes: dict[str, int | None] = {}  # each with the id that the source asks for
    seen: set[str] = set()  # every class that an example has, good or bad
    matched: set[str] = set()  # the names in `[labels] rename` and `drop` that the source has
    texts: dict[str, str] = {}
    box_classes: dict[str, int] = {}  # where boxes are numbered apart from the classes, and written as given
    features: dict[str, FeatureSpec] = {}
    warnings: list[str] = []
    decisions: list[Decision] = []
    legends: dict[str, Legend] = {}  # of the masks, by source
    copied_ids: dict[str, str] = {}  # what copied records call each id, such as "1 (image/class/label)"

    @property
    def has_classes(self) -> bool:
        return bool(self.seen or self.classes)

    def merge(self, other: "Declared") -> None:
        """Adds another part's declarations. Where the two disagree, the first wins, unless records are copied."""
        for name, id in other.classes.items():
            if self.classes.get(name) is None:
                self.classes[name] = id
        self.seen |= other.seen
        self.matched |= other.matched
        self.texts = other.texts | self.texts if other.texts else self.texts
        self.box_classes = other.box_classes | self.box_classes if other.box_classes else self.box_classes
        add_features(self.features, other.features)
        self.warnings += other.warnings
        self.decisions += other.decisions
        self.legends |= other.legends
        for number, name in other.copied_ids.items():
            if (first := self.copied_ids.setdefault(number, name)) != name:
                raise TfbuildError(
                    f'class id {number} is "{first}" in one records source, but "{name}" in another. '
                    "Remove one, or set trust_ids = true on it if only the names differ."
                )
