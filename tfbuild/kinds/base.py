"""What the rest of tfbuild knows of a kind of file, and what a kind is given to do its work.

An example has files by *role*, which its layout lists. A kind turns a file into *parts*, such as its bytes and its
height, and the layout says which feature holds which part. The methods' defaults accept any file, and store it as
it is.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from tfbuild.containers.base import Features
from tfbuild.kinds.geometry import Size, Transform
from tfbuild.kinds.images import Preview
from tfbuild.kinds.layouts import Layout, Role
from tfbuild.model.examples import Example, Input
from tfbuild.model.index import FeatureSpec, RecordSpec
from tfbuild.model.masks import Legend, MaskSurvey
from tfbuild.model.problems import BadExample, Problem
from tfbuild.model.settings import Config, ImageSettings

File = str | bytes  # a path, or the content of a file that is on no disk
Parts = dict[str, Any]  # by the name that a feature is `derived` from
Values = dict[str, list[Any]]  # by feature key, already of the feature's type


class Checked(Struct, array_like=True, omit_defaults=True, gc=False):
    """What checking a file found."""

    size: int
    hash: str  # blank if it cannot be read
    facts: bytes = b""  # if it is good: what its kind's `check` gave, as MessagePack
    warning: str = ""
    problem: Problem | None = None
    signature: bytes = b""  # for finding near-duplicates, if it was asked for
    sha256: str = ""  # likewise. Of a Git LFS pointer, it is the one that the pointer gives


class Rules(NamedTuple):
    """What a dataset's settings and its sources' declarations say about its members."""

    config: Config
    spec: RecordSpec
    layout: Layout
    texts: dict[str, str]  # the readable text of each class
    legends: dict[str, Legend]  # of the masks, by source
    resolve: Callable[[str, int | None], str | None]  # takes a source's name and id for a class; None drops it
    renames: bool  # whether `[labels]` changes any name or text
    converts_copies: bool
    has_classes: bool
    folder: str  # the dataset's


class Findings(Struct, omit_defaults=True):
    """What some good examples show about their dataset.

    Each run of a source keeps its own, so a build that reads one run comes to the same verdict as one that reads all.
    """

    warnings: list[tuple[Problem, list[str]]] = []  # each with a key for each time that it applies
    features: dict[str, FeatureSpec] = {}  # the optional ones that occur, those that are lists, and those of arrays
    classes: dict[str, int | None] = {}  # those that only files name, with the ids that they ask for
    converts: bool = False  # whether a file has to be encoded anew
    masks: MaskSurvey = field(default_factory=MaskSurvey)  # of those whose values are read as ids
    target_counts: dict[int, str] = {}  # each number of targets, with the key of an example that has it


class Context(NamedTuple):
    """The example that a file belongs to."""

    rules: Rules
    source: str
    labelled: bool
    example: Example
    frame: Transform | None  # of its main file
    warn: Callable[[Problem], None]
    findings: Findings  # to add to


class Description(NamedTuple):
    """What a file adds to its member."""

    annotation: Sequence[object] = ()  # what decides its parts, besides its bytes and class ids. It is hashed
    classes: tuple[str, ...] = ()
    details: Any = None  # plain data for `encode`
    fields: Mapping[str, Any] = {}  # from the main file: values for the features, as if the source had given them


class Writing(NamedTuple):
    """What a dataset asks of the files of one role."""

    layout: Layout
    keys: dict[str, str]  # of the features, by part
    images: ImageSettings
    ids: Mapping[str, int]  # of the classes
    has_wide_ids: bool


class Patch(Struct, array_like=True, gc=False):
    """What changes in another dataset's record, besides its ids."""

    values: Values
    mask_classes: dict[int, str | None] | None = None  # by each id in its mask; None is ignored
    converts: bool = False  # whether `[images]` applies to it


class Drawing(Struct):
    """What the report shows of a record's files."""

    pictures: list[bytes] = []  # image files. Boxes and masks lie over the first
    mask: bytes | None = None
    sounds: list[bytes] = []
    # Each of these comes with the name of its feature.
    arrays: list[tuple[str, Any]] = []
    texts: list[tuple[str, str]] = []
    notes: list[tuple[str, str]] = []  # a few words about a file


class Measure(NamedTuple):
    """What the report adds up of the files of one role."""

    length: float
    unit: str
    form: str = ""  # what many of them have in common, such as a shape


class Kind:
    name: str
    parts: tuple[str, ...] = ("@content",)  # those that readers get: the file's content, and then what explains it
    spent: tuple[str, ...] = ()  # those of them that the decoded value makes needless
    extensions: frozenset[str] | None = None  # by which a source finds such files in a folder; None takes all
    pixels: Literal["", "photo", "ids", "values"] = (
        ""  # what it holds, if a reader's `size` applies to it. See resizing.py
    )

    # Scanning. `facts` are what `check` gave, as MessagePack.

    def files(self, role: Role, inputs: list[Input]) -> dict[int, File]:
        """Returns the files of a role that is not the main one, by the position of their input."""
        if not role.field:
            return own_files(inputs)
        fields = {at: each.fields for at, each in enumerate(inputs) if isinstance(each, Example) and each.fields}
        return {at: file for at, own in fields.items() if isinstance(file := own.get(role.field), File) and file != ""}

    def as_file(self, value: Any, rate: Any) -> bytes:
        """Makes a file of what a source gives in place of a path. An array comes as `.npy`. Raises BadExample."""
        if not isinstance(value, bytes):
            raise BadExample(f"is {value!r:.60}. Give a path, or the bytes of a file")
        return value

    def check(self, data: bytes, settings: ImageSettings, trusted: bool) -> tuple[object, str]:
        """Returns the facts about a good file, and a warning or nothing. Raises BadExample.

        `trusted` bytes have passed before. The result is kept until they, the settings or `check.REVISION` change.
        """
        return None, ""

    def check_with_preview(
        self, data: bytes, settings: ImageSettings, trusted: bool
    ) -> tuple[object, str, Preview | None]:
        """Adds the picture by which near-duplicates are found, if the kind has one."""
        return *self.check(data, settings, trusted), None

    @property
    def has_pictures(self) -> bool:
        return type(self).check_with_preview is not Kind.check_with_preview

    def admit(self, facts: bytes, rules: Rules) -> bool:
        """Raises BadExample if the settings rule such files out. Returns whether they are encoded anew."""
        return False

    def spec(self, facts: bytes, image: Size | None) -> FeatureSpec | None:
        """Returns the type and the shape of the decoded file, if the index is to note them for readers.

        `image` is the size of the example's picture, if it has one.
        """
        return None

    def stored_size(self, facts: bytes, size: int) -> int:
        """Returns about how many bytes a file of this size takes in a record."""
        return size

    def frame(self, facts: bytes, settings: ImageSettings) -> Transform | None:
        """Returns how the file's pixels are turned and scaled, which boxes and masks follow."""
        return None

    def describe(self, role: Role, path: str, facts: bytes, context: Context) -> Description:
        """Judges a good file within its example. `path` is blank if it is on no disk. Raises BadExample.

        It is not called for an example that is nothing but an image and a label.
        """
        return Description()

    def check_agreement(self, rules: Rules, runs: list[tuple[str, Findings]]) -> None:
        """Raises ConfigError if the files contradict each other. Each run comes with the name of its source."""

    # Writing. These raise BadExample.

    def summary(self, facts: bytes, writing: Writing) -> Parts:
        """Returns the parts that follow from the facts alone. Many records share them."""
        return {}

    def encode(self, data: bytes, facts: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        """Returns the other parts. `data` and `facts` are blank for an answer that the example lacks."""
        return {self.parts[0]: data}

    def parts_around(self, content: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        """Works like `encode`, for content that is already as a record holds it, but for its class ids."""
        return {self.parts[0]: content}

    def patch(self, features: Features, patch: Patch, size: Size | None, writing: Writing) -> Size | None:
        """Changes its features in a copied record. It takes and returns the main file's `size`, if that is new."""
        return size

    # Reading. `values` has one for each of `parts`.

    def decode(self, values: list[Any]) -> Any:
        """Returns what `open_dataset` gives. The content may be a memoryview. Raises BadExample."""
        return bytes(values[0])

    def decode_tensor(self, tf: Any, values: list[Any], spec: FeatureSpec) -> Any:
        """Returns what `load` gives. `tf` is the TensorFlow module."""
        return values[0]

    def check_tensor(self, tf: Any, decoded: Any, parts: Parts, size: Any) -> None:
        """Asserts, for `verify --decode`, that the decoded file fits its other parts and the image's two sides."""

    def measure(self, values: list[Any]) -> Measure | None:
        """Returns the file's length, for the report. It is called for thousands of records, so it decodes nothing."""
        return Measure(len(values[0]), "bytes")

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        """Adds the file to what the report shows. It too decodes nothing."""


def own_files(inputs: list[Input]) -> dict[int, File]:
    """Returns each input's own file, or a blank."""
    return {
        at: "" if not isinstance(each, Example) else each.path if each.encoded is None else each.encoded
        for at, each in enumerate(inputs)
    }
