"""Format 1 of the index: the bytes of `index.json` and of the lists in `index/`.

Users commit these files, so nothing here may change. The structs below give the stored keys in their stored order.
They are converted by attribute name to and from those of `model/index.py`, which say what each field means.
Readers ignore keys and trailing columns that they do not know, so a later release can add some outside the seal.
An index of another container than TFRecord gives its format as 2, so that earlier releases ask to be upgraded.
"""

import io
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tfbuild.hashing import digest_of
from tfbuild.model.batches import batched
from tfbuild.model.index import FORMAT, Decision, Index, Member, Removed, Skipped
from tfbuild.model.names import DEFAULT_CONTAINER, SHARD_ENDINGS

NEWEST_FORMAT = 2
Row = TypeVar("Row", Member, Removed, Skipped, Decision)

# A list is JSON Lines: the header {"columns": [...]}, then one array for each row.
_COLUMNS: dict[type[Struct], tuple[str, ...]] = {
    Member: ("source", "key", "size", "hash", "annotation", "label", "boxes", "source_id", "split_given", "signature"),
    Removed: ("source", "key", "hash", "split", "signature"),
    Skipped: ("source", "key", "reason", "code"),
    Decision: ("source", "topic", "subject", "value"),
}
# Rows are too many to convert, so they are encoded as they are.
assert all(kind.__struct_fields__ == columns for kind, columns in _COLUMNS.items()), "a row differs from format 1"


class _ListHeader(Struct):
    columns: tuple[str, ...]


class _RecordSpec(Struct):
    layout: str
    revision: int
    images: dict[str, Any]
    own_features: dict[str, Any]


class _Settings(Struct, omit_defaults=True):
    seed: int
    shuffle: bool
    ratios: dict[str, float]
    group: str | None
    compression: str
    check: str
    first_id: int
    renumber: bool
    offsets: bool
    container: Literal["tfrecord", "webdataset", "parquet", "array_record"] = "tfrecord"


class _Feature(Struct, omit_defaults=True):
    type: Literal["bytes", "int64", "float"]
    many: bool = False
    dtypes: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None
    rows: tuple[int, ...] = ()
    extension: str = ""


class _Label(Struct, omit_defaults=True):
    id: int
    name: str
    given: int | None = None
    text: str | None = None


class _Sizing(Struct, omit_defaults=True):
    count: int = 0
    records: int = 0
    size: int = 0


class _Shard(Struct):
    name: str
    records: int
    bytes: int
    xxh3: str
    members: str
    recipe: str
    content: str
    source_bytes: int
    top_class: tuple[str, int] | None = None


class _Split(Struct, omit_defaults=True):
    records: int
    sizing: _Sizing
    classes: dict[str, int]
    shards: list[_Shard]
    given: dict[str, int] = {}


class _Index(Struct):
    format: Literal[1, 2]
    name: str
    fingerprint: str
    spec: _RecordSpec = field(name="style")
    spec_hash: str = field(name="style_hash")
    settings: _Settings = field(name="rules")
    codecs: dict[str, str]
    sources: dict[str, int]
    features: dict[str, _Feature]
    labels: list[_Label]
    box_labels: list[_Label]
    removed: str
    skipped: str
    splits: dict[str, _Split]
    minor: int = 0  # at 0, the file has neither this key nor `decisions` and `full_seal`
    decisions: str = ""
    seal: str = ""
    full_seal: str = ""


def _seals(index: _Index) -> tuple[str, str]:
    """Returns `seal` and `full_seal`, the checksums that reveal an edit or a flipped bit which leaves valid JSON.

    `seal` covers the fields of the first release. `full_seal` also covers those that minor version 1 added.
    """

    def values(struct: Struct, names: str) -> list[object]:
        return [getattr(struct, name) for name in names.split()]

    def split_values(split: _Split) -> list[object]:
        shard_fields = "name records bytes xxh3 members recipe content source_bytes top_class"
        shards = [values(shard, shard_fields) for shard in split.shards]
        return [split.records, values(split.sizing, "count records size"), split.classes, shards, split.given]

    sealed = [
        *values(index, "format name fingerprint"),
        values(index.spec, "layout revision images own_features"),
        index.spec_hash,
        values(index.settings, "seed shuffle ratios group compression check first_id renumber offsets"),
        *values(index, "codecs sources"),
        {
            key: values(feature, "type many" + " dtypes shape" * bool(feature.dtypes) + " rows" * bool(feature.rows))
            for key, feature in index.features.items()
        },
        *([values(label, "id name given text") for label in labels] for labels in (index.labels, index.box_labels)),
        *values(index, "removed skipped"),
        {name: split_values(split) for name, split in index.splits.items()},
    ]
    if index.settings.container != DEFAULT_CONTAINER:
        sealed += [index.settings.container, [feature.extension for feature in index.features.values()]]
    seal = digest_of(sealed)
    return seal, digest_of(seal, index.minor, index.decisions) if index.minor or index.decisions else ""


def encode_index(index: Index) -> bytes:
    """Returns the bytes of `index.json`."""
    stored = msgspec.convert(index, _Index, from_attributes=True)
    stored.format = 1 if index.settings.container == DEFAULT_CONTAINER else 2
    stored.seal, stored.full_seal = _seals(stored)
    fields = msgspec.to_builtins(stored)
    if not stored.minor:
        del fields["minor"], fields["decisions"], fields["full_seal"]
    return (_indented(fields, 0, "") + "\n").encode()


def _indented(value: Any, depth: int, name: str) -> str:
    """Formats JSON with one line for each shard, label and feature, so that a diff is as small as the change."""
    if not value or not (depth == 0 or name in ("splits", "labels", "box_labels", "shards", "features", "split")):
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    if isinstance(value, list):
        lines, ends = [_indented(item, depth + 1, "") for item in value], "[]"
    else:
        inner = {"splits": "split", "features": "feature"}.get(name)
        lines = [f"{_indented(key, 1, '')}: {_indented(item, depth + 1, inner or key)}" for key, item in value.items()]
        ends = "{}"
    indent = "  " * depth
    return f"{ends[0]}\n{indent}  " + f",\n{indent}  ".join(lines) + f"\n{indent}{ends[1]}"


class _AnyFormat(Struct):
    format: int  # the one field that `index.json` has in every format
    rules: Any = None


def is_newer(data: bytes) -> bool:
    """Whether it takes a later release to read this `index.json`. Raises ValueError."""
    stored = msgspec.json.decode(data, type=_AnyFormat)
    names_container = isinstance(stored.rules, dict) and stored.rules.get("container") in list(SHARD_ENDINGS)
    return stored.format > (NEWEST_FORMAT if names_container else FORMAT)


def decode_index(data: bytes) -> Index:
    """Parses `index.json` and checks its seals. Raises ValueError."""
    stored = msgspec.json.decode(data, type=_Index)
    if (stored.seal, stored.full_seal) != _seals(stored):
        raise ValueError("it was changed after tfbuild wrote it")
    return replace(msgspec.convert(stored, Index, from_attributes=True), format=FORMAT)


def encode_list(rows: Iterable[Row], kind: type[Row]) -> bytes:
    buffer = io.BytesIO()  # joining the pieces would hold the list twice
    buffer.write(encode_header(kind))
    buffer.writelines(map(encode_rows, batched(rows)))
    return buffer.getvalue()


def encode_header(kind: type[Row]) -> bytes:
    return msgspec.json.encode(_ListHeader(_COLUMNS[kind])) + b"\n"


def encode_rows(rows: list[Row]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def decode_list(data: bytes, kind: type[Row]) -> list[Row]:
    """Parses a list, whose header may give the columns in another order. Raises ValueError."""
    header, _, body = data.partition(b"\n")
    columns, known = msgspec.json.decode(header, type=_ListHeader).columns, _COLUMNS[kind]
    if columns[: len(known)] == known[: len(columns)]:
        return msgspec.json.Decoder(kind).decode_lines(body)
    order = [columns.index(name) for name in known if name in columns or name != "signature"]
    rows = msgspec.json.Decoder(list).decode_lines(body)
    return msgspec.convert([[row[at] for at in order if at < len(row)] for row in rows], list[kind])  # type: ignore[valid-type]
