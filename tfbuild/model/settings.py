"""A dataset's paths, and its settings: a frozen struct for each table of `dataset.toml`, which checks its values."""

import os
import re
import string
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from tfbuild.errors import ConfigError
from tfbuild.model.index import FeatureType, GroupOf, Sizing
from tfbuild.model.names import DEFAULT_CONTAINER, MAX_SHARDS, SHARD_ENDINGS, STEM, name_problem, without_part_numbers
from tfbuild.text import suggestion

FILE_NAME = "dataset.toml"
STATE = ".tfbuild"
DROP_IN_PREFIX = ".tfbuild-"
Count = Annotated[int, Meta(ge=1, le=MAX_SHARDS)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
LayoutName = Literal[
    "classification", "slim", "simple", "imagenet", "annotated", "detection",
    "segmentation", "multilabel", "regression", "caption", "plain", "plain-multilabel",
]  # fmt: skip
DataType = Literal["text", "audio", "array", "image", "file"]
OWN_FILE = "file"  # as the `from` of such a feature

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of `dataset.toml`. `__post_init__` raises ValueError for a rule that types cannot express."""


class SplitSettings(Settings, frozen=True):
    ratios: dict[str, float] = msgspec.field(default_factory=lambda: {"train": 1.0})
    group: str | None = None
    frozen: tuple[str, ...] = ()
    similar: bool | None = None  # whether near-duplicates share a split; if unset, wherever there is a choice
    has_parts: bool = False  # no setting: whether the dataset has steps, whose parts are in their source's group

    def group_finder(self) -> GroupOf | None:
        """Returns the function that gives a key's group, if `group` is set."""
        return _group_finder(self.group, self.has_parts) if self.group else None


@cache
def _group_finder(pattern: str, has_parts: bool) -> GroupOf:
    search = re.compile(pattern).search

    def group_of(key: str) -> str | None:
        match = search(without_part_numbers(key) if has_parts else key)
        return next(filter(None, match.groups() or [match[0]]), None) if match else None

    return group_of


class ShardSettings(Settings, frozen=True):
    format: Literal["tfrecord", "webdataset", "parquet", "array_record"] = "tfrecord"
    size: Positive | str | None = None
    records: Positive | None = None
    count: Count | dict[str, Count] | None = None
    shuffle: bool = True
    name: str = "{split}-{index:05d}-of-{count:05d}"
    compression: Literal["none", "gzip"] = "none"
    offsets: bool = False

    def __post_init__(self) -> None:
        given = [key for key in ("size", "records", "count") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each decide the shards' size. Keep one")
        for key, is_set in (("offsets", self.offsets), ("compression", self.compression != "none")):
            if is_set and self.format != DEFAULT_CONTAINER:
                raise ValueError(f'{key} is only for TFRecord, and format is "{self.format}". Remove {key}')
        if self.offsets and self.compression == "gzip":
            raise ValueError("offsets cannot point into GZIP shards. Remove offsets or compression")
        self._size_in_bytes()
        self._check_name()

    @property
    def template(self) -> str:
        """The `name` with the ending of its format."""
        return self.name.removesuffix(SHARD_ENDINGS[self.format]) + SHARD_ENDINGS[self.format]

    def sizing(self, split: str) -> Sizing:
        if isinstance(self.count, dict):
            if split not in self.count:
                raise ConfigError(f'[shards] count has no number for the split "{split}". Add one.')
            return Sizing(count=self.count[split])
        if self.count or self.records:
            return Sizing(count=self.count or 0, records=self.records or 0)
        return Sizing(size=self._size_in_bytes())

    def _size_in_bytes(self) -> int:
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([a-z]*)", str(self.size or "128MiB").strip().lower())
        size = int(float(match[1]) * _UNITS.get(match[2], 0)) if match else 0
        if not 0 < size < 2**62:
            raise ValueError(f'size = "{self.size}" is not a size. Write it like "128MiB" or "1GB"')
        return size

    def _check_name(self) -> None:
        try:
            fields = {field for _, field, _, _ in string.Formatter().parse(self.name) if field is not None}
            for field in fields - set(known := ("split", "index", "count", "dataset")):
                raise ValueError(f"{{{field}}} is not a field. {suggestion(field, known)}")
            if re.search(r"\{[^{}]*\d{3}[^{}]*\}", self.name):
                raise ValueError("a field is too wide")
            sample = self.name.format(split="train", index=0, count=1, dataset="d")
        except (ValueError, KeyError, IndexError, AttributeError, TypeError) as error:
            raise ValueError(f'name = "{self.name}": {error}') from None
        if problem := name_problem(sample):
            raise ValueError(f'name = "{self.name}" {problem}')


class ImageSettings(Settings, frozen=True, cache_hash=True):
    """`[images]`. Where a key is unset, the layout decides."""

    check: Literal["decode", "header"] = "decode"
    format: Literal["keep", "jpeg", "array"] | None = None
    quality: Annotated[int, Meta(ge=1, le=100)] | None = None
    max_side: Positive | None = None
    orient: bool | None = None
    flatten: bool = False  # whether an image may lose bits, bands or pages

    def __post_init__(self) -> None:
        for key in ("quality", "max_side", "orient", "flatten"):
            if self.format == "array" and getattr(self, key):
                raise ValueError(f'format = "array" keeps every value as it is, so {key} cannot apply. Remove one')


class LabelSettings(Settings, frozen=True):
    file: str | None = None
    names: str | dict[str, str] | None = None
    encoding: str | None = None  # of `file` and `names`
    first_id: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    renumber: bool = False
    rename: dict[str, str] = {}
    drop: tuple[str, ...] = ()


class BoxSettings(Settings, frozen=True):
    invalid: Literal["bad", "clip", "drop"] = "bad"
    frame: Literal["upright", "stored"] | None = None  # what boxes were drawn on, if a photo has an EXIF orientation
    size: Literal["annotation", "image"] | None = None  # which one boxes are measured in, where the two differ


class OwnFeature(Settings, frozen=True):
    """An entry of `[features]`: a feature that the user adds to the layout's."""

    origin: str | None = msgspec.field(default=None, name="from")
    type: Literal[FeatureType, DataType] | None = None
    default: str | int | float | None = None
    path: str | None = None  # the pattern of a companion file

    def __post_init__(self) -> None:
        if self.path is not None:
            if self.origin is not None:
                raise ValueError("from and path each say where the value is. Keep one")
            if self.path.count(STEM) != 1 or re.search(r"[\x00-\x1f]", self.path):
                raise ValueError(f'path = {self.path!r} needs {STEM} in it once, as in "depth/{STEM}.png"')
            if self.type not in get_args(DataType):
                raise ValueError('path needs the type of its files: "text", "audio", "array", "image" or "file"')
        if self.is_file and self.default is not None:
            raise ValueError("a file cannot have a default. Remove it")

    @property
    def is_file(self) -> bool:
        """Whether it is a file, and not a value. A text may be either."""
        is_value = self.type == "text" and self.path is None and self.origin != OWN_FILE
        return self.type in get_args(DataType) and not is_value


class SampleSettings(Settings, frozen=True):
    per_class: Positive | None = None
    share: Annotated[float, Meta(gt=0, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.per_class and self.share:
            raise ValueError("per_class and share each decide the sample's size. Keep one")

    def __bool__(self) -> bool:
        return bool(self.per_class or self.share)


class StepSettings(Settings, frozen=True):
    run: str
    params: dict[str, Any] = {}
    uses: tuple[str, ...] | None = None
    batch: Count | None = None
    workers: Count | None = None
    depends: str | tuple[str, ...] = ()
    version: int | str = 0

    def __post_init__(self) -> None:
        is_module = all(map(str.isidentifier, self.module.split(".")))
        if not (self.function.isidentifier() and (self.is_script or is_module) and self.run.isprintable()):
            raise ValueError(
                f'run = {self.run!r} names no function. Write it like "steps.py:embed" or "package.module:embed"'
            )
        if not all(each.strip() and each.isprintable() and "://" not in each for each in self.patterns):
            raise ValueError('depends takes local files, folders or globs, such as "weights/*"')

    @property
    def module(self) -> str:
        return self.run.rpartition(":")[0]

    @property
    def function(self) -> str:
        return self.run.rpartition(":")[2]

    @property
    def is_script(self) -> bool:
        return self.module.endswith(".py")

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.depends,) if isinstance(self.depends, str) else self.depends


class AuditSettings(Settings, frozen=True):
    allow: tuple[tuple[str, ...], ...] = ()  # groups of keys that are accepted as they are


class RemoteSettings(Settings, frozen=True):
    url: str | None = None
    mirror: bool = True  # whether the newest version is also kept under its plain names

    def __post_init__(self) -> None:
        # No message quotes the URL, since a wrong one may hold a secret.
        if self.url is None:
            return
        scheme, is_url, rest = self.url.partition("://")
        bucket, _, prefix = rest.partition("/")
        if is_url and ("@" in bucket or "?" in rest or (":" in bucket and "@" in rest)):
            raise ValueError("url has credentials or a query in it. Remove them: they come from the environment")
        if not self.url.strip() or re.search(r"[\x00-\x1f]", self.url):
            raise ValueError("url is empty or has a control character. Write / between folders")
        if is_url and scheme in ("s3", "gs"):
            if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or re.search(r"(^|/)\.{0,2}/|(^|/)\.\.?$|#", prefix):
                raise ValueError(f'url has no usable bucket or prefix. Write it like "{scheme}://bucket/prefix"')
        elif re.match(r"[A-Za-z][\w+.-]+:", self.url) and not self.url.startswith("file:///"):
            raise ValueError(
                'url must be "s3://bucket/prefix", "gs://bucket/prefix" or a folder. '
                "The address of an S3 server of your own goes into AWS_ENDPOINT_URL"
            )


class Config(Settings, frozen=True):
    """The whole of `dataset.toml`."""

    source: tuple[dict[str, Any], ...]  # each format checks its own keys
    layout: LayoutName | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    on_error: Literal["fail", "skip"] = "fail"
    output: str | None = None
    after: tuple[str, ...] = ()  # the doit tasks that a build waits for
    splits: SplitSettings = SplitSettings()
    shards: ShardSettings = ShardSettings()
    images: ImageSettings = ImageSettings()
    labels: LabelSettings = LabelSettings()
    boxes: BoxSettings = BoxSettings()
    features: dict[str, OwnFeature] = {}
    step: tuple[StepSettings, ...] = ()
    sample: SampleSettings = SampleSettings()
    audit: AuditSettings = AuditSettings()
    remote: RemoteSettings = RemoteSettings()


class DatasetPaths(Struct, frozen=True):
    """The two folders that a build writes to. They are the same unless `output` is set."""

    records: Path  # the index and the label files
    output: Path  # the shards

    @classmethod
    def of_drop_in(cls, output: Path, name: str) -> "DatasetPaths":
        """A drop-in command, such as `create`, has no dataset folder and hides its index beside the shards."""
        return cls(output / f"{DROP_IN_PREFIX}{name}", output)

    @property
    def is_drop_in(self) -> bool:
        return self.records.name.startswith(DROP_IN_PREFIX)

    @property
    def mirrored(self) -> bool:
        """Whether the shards are in a separate folder, which also gets a copy of the index and the label files."""
        return self.output != self.records and not self.is_drop_in

    @property
    def output_id(self) -> bytes:
        """The value that identifies the output folder in the ledger."""
        return os.fsencode(self.output) if self.mirrored else b""

    @property
    def offsets(self) -> Path:
        return self.output / "offsets"

    def offsets_of(self, shard: str) -> Path:
        return self.offsets / f"{shard}.idx"

    @property
    def state(self) -> Path:
        """The folder for this machine's lock, ledger, journal and caches."""
        return self.records / STATE

    @property
    def output_state(self) -> Path:
        """The state folder on the shards' file system, since shards are published by renaming."""
        return self.output / STATE if self.mirrored else self.state

    @property
    def staging(self) -> Path:
        return self.output_state / "staging"

    @property
    def scratch(self) -> Path:
        return self.output_state / "scratch"

    @property
    def results(self) -> Path:
        """The folder in which what steps return waits for its shard."""
        return self.output_state / "results"

    @property
    def store(self) -> Path:
        return self.state / "store.sqlite"

    @property
    def source_copies(self) -> Path:
        """The folder for the files that were downloaded from buckets or unpacked from archives."""
        return self.state / "sources"
