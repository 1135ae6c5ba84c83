"""The settings of a dataset: frozen, and checked once, where `dataset.toml` is read."""

import re
import string
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from tfbuild.errors import ConfigError, explained
from tfbuild.model import MAX_SHARDS, FeatureType, Sizing, name_problem, split_problem
from tfbuild.text import decode_text, shown, suggestion

FILE_NAME = "dataset.toml"
Count = Annotated[int, Meta(ge=1, le=MAX_SHARDS)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a [list]",
    "object": "a table",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of `dataset.toml`. `__post_init__` raises ValueError for what types alone cannot say."""


class Splits(Settings, frozen=True):
    ratios: dict[str, float] = msgspec.field(default_factory=lambda: {"train": 1.0})
    group: str | None = None
    frozen: tuple[str, ...] = ()


class Shards(Settings, frozen=True):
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
        if self.offsets and self.compression == "gzip":
            raise ValueError("offsets cannot point into GZIP shards. Remove offsets or compression")
        self._bytes()
        self._check_name()

    def sizing(self, split: str) -> Sizing:
        if isinstance(self.count, dict):
            if split not in self.count:
                raise ConfigError(f'[shards] count has no number for the split "{split}". Add one.')
            return Sizing(count=self.count[split])
        if self.count or self.records:
            return Sizing(count=self.count or 0, records=self.records or 0)
        return Sizing(size=self._bytes())

    def _bytes(self) -> int:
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


class Images(Settings, frozen=True):
    """Where a key is unset, the layout decides."""

    check: Literal["decode", "header"] = "decode"
    format: Literal["keep", "jpeg"] | None = None
    quality: Annotated[int, Meta(ge=1, le=100)] | None = None
    max_side: Positive | None = None
    orient: bool | None = None


class Labels(Settings, frozen=True):
    file: str | None = None
    names: str | dict[str, str] | None = None
    first_id: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    renumber: bool = False
    rename: dict[str, str] = {}
    drop: tuple[str, ...] = ()


class Boxes(Settings, frozen=True):
    invalid: Literal["bad", "clip", "drop"] = "bad"
    frame: Literal["upright", "stored"] | None = None  # what boxes were drawn on, if a photo has an EXIF orientation


class OwnFeature(Settings, frozen=True):
    origin: str | None = msgspec.field(default=None, name="from")
    type: FeatureType | None = None
    default: str | int | float | None = None


class RemoteSettings(Settings, frozen=True):
    url: str | None = None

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
    source: tuple[dict[str, Any], ...]  # each format checks its own keys
    layout: Literal["classification", "slim", "simple", "imagenet", "annotated", "detection"] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    on_error: Literal["fail", "skip"] = "fail"
    output: str | None = None
    splits: Splits = Splits()
    shards: Shards = Shards()
    images: Images = Images()
    labels: Labels = Labels()
    boxes: Boxes = Boxes()
    features: dict[str, OwnFeature] = {}
    remote: RemoteSettings = RemoteSettings()


S = TypeVar("S", bound=msgspec.Struct)


def read_config(path: Path) -> Config:
    with explained(path):
        data = path.read_bytes()
    try:
        return parse_config(tomllib.loads(decode_text(data).replace("\r\n", "\n").replace("\r", "\n")))
    except UnicodeError:
        raise ConfigError(f"{shown(path)}: its encoding is unknown. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{shown(path)}: it is nested too deeply. Flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and text with a \\ in it needs 'single' ones."
        raise ConfigError(f"{shown(path)}: this is not valid TOML: {error}. {hint}") from None
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{shown(path)}: {error}") from None


def parse_config(table: dict[str, Any]) -> Config:
    table = {"source": [], **table}
    if isinstance(table["source"], dict):
        table["source"] = [table["source"]]
    if isinstance(table.get("splits"), dict):
        table["splits"] = _parse_splits(table["splits"])
    if isinstance(table.get("features"), dict):
        for key, feature in table["features"].items():
            parse_table(feature, OwnFeature, f'[features] "{key}"')
    config = parse_table(table, Config, "")
    if not config.source:
        raise ConfigError('there is no source. Add [[source]] with, say, format = "folders" and path = "images".')
    return config


def parse_table(table: Any, kind: type[S], where: str) -> S:
    """Converts a TOML table; an error names the key and the nearest valid spelling."""
    _check_spelling(table, kind, where)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
        section, _, key = path.rstrip("`").replace("[...]", "").partition(".")
        place = f"[{section}] {key}" if key or cause.endswith((".", "?")) or error.__cause__ else section
        place = f"{where} {place}".strip() if path else where
        raise ConfigError(f"{place}: {_in_plain_words(cause)}") from None


def _check_spelling(table: Any, kind: type[msgspec.Struct], where: str) -> None:
    if not isinstance(table, dict):
        return
    types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    for key, value in table.items():
        place = f"{where} {key}".strip()
        if key not in types:
            if where and key in ("layout", "seed", "on_error", "output"):
                raise ConfigError(f"{place} is a top-level setting. Move it above the first [table].")
            raise ConfigError(f"{place} is not a setting. {suggestion(key, types)}")
        if isinstance(types[key], type) and issubclass(types[key], msgspec.Struct):
            _check_spelling(value, types[key], f"{where} [{key}]".strip())
        elif (choices := _choices(types[key])) and value not in (*choices, None):
            raise ConfigError(f'{place} cannot be "{value}". {suggestion(str(value), choices)}')


def _choices(annotation: Any) -> tuple[str, ...]:
    literals = [part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal]
    return get_args(literals[0]) if literals else ()


def _in_plain_words(cause: str) -> str:
    def spell(match: re.Match[str]) -> str:
        return " or ".join(_TYPE_NAMES.get(name, name) for name in match[1].split(" | ") if name != "null")

    cause = cause.replace("Object missing required field", "add the key").replace("Expected", "expected")
    return re.sub("`([^`]*)`", spell, cause).replace(", got", ", found") + ("" if cause[-1] in ".?" else ".")


def _parse_splits(table: dict[str, Any]) -> dict[str, Any]:
    """Gathers the keys that name splits under `ratios`."""
    options = {key: table[key] for key in ("group", "frozen") if key in table}
    ratios = {key: value for key, value in table.items() if key not in options}
    for name, ratio in ratios.items():
        if isinstance(ratio, bool) or not isinstance(ratio, int | float) or not 0 <= ratio < 1e9:
            hint = suggestion(name, ("group", "frozen"))
            remedy = hint if hint.startswith("Did") else "Give a share between 0 and 1, without quotes."
            raise ConfigError(f"[splits] {name} = {ratio!r} is not a share. {remedy}")
        if problem := split_problem(name):
            raise ConfigError(f'[splits] "{name}" {problem}.')
    if ratios and not abs(sum(ratios.values()) - 1) <= 0.0101:
        raise ConfigError(f"[splits] add up to {sum(ratios.values()):g}. Give shares that add up to 1, like 0.8, 0.2.")
    if isinstance(options.get("group"), str):
        try:
            re.compile(options["group"])
        except (re.error, OverflowError) as error:
            raise ConfigError(f"[splits] group is not a regular expression: {error}.") from None
    return options | ({"ratios": dict(sorted(ratios.items()))} if ratios else {})
