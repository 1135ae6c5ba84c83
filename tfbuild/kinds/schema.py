"""Describes a dataset's records to the containers that lay them out by feature, with names and types of their own."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from tfbuild.containers import CONTAINERS, container_of
from tfbuild.containers.base import Column, Schema
from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.kinds.base import File
from tfbuild.kinds.elements import edges_of, files_in, names_of
from tfbuild.kinds.images import ImageInfo, target_of
from tfbuild.kinds.layouts import Layout, layout_of
from tfbuild.model.index import FeatureSpec, Index, Label, RecordSpec, add_features
from tfbuild.model.names import extension, one_line, sniff
from tfbuild.model.settings import ImageSettings

_MAX_CLASSES = 1_000_000
_MAX_UNUSED_IDS = 10_000  # each takes a place in the list of names
_CLASS_IDS = ("@label_id", "@label_ids", "@box_ids")
# The extensions that a file of each kind may get, the default first. A reader parses or runs files with some others.
_EXTENSIONS = {
    "image": ("jpg", "png"),
    "mask": ("png",),
    "audio": ("wav", "flac", "ogg", "opus", "mp3"),
    "array": ("npy",),
    "text": ("txt",),
}
_OTHER_EXTENSIONS = ("bin", "avi", "dcm", "mkv", "mov", "mp4", "nii", "pdf", "webm")
_SOUNDS = {b"fLaC": "flac", b"OggS": "ogg", b"ID3": "mp3", b"\xff": "mp3"}
_RECORDS_TO_SNIFF = 64


def schema_of(spec: RecordSpec, features: dict[str, FeatureSpec], labels: list[Label]) -> Schema:
    layout = layout_of(spec)
    edges, files = edges_of(layout), {keys[0]: (role, keys[1:]) for role, _, keys in files_in(layout)}
    names = {key: name for name, key in names_of(layout).items() if key in features}
    names |= {} if layout.has_image else {"key": "key"}
    taken, columns = {"key", *names.values(), *["boxes"] * bool(edges)}, {}
    for feature in (each for each in layout.features if each.key in features):
        key, name = feature.key, feature.key
        while key not in names and (name in taken or (name != key and name in features)):
            name += "_"
        role, parts = files.get(key, (None, []))
        if role or feature.derived == "@box_masks":
            kind = role.kind if role else "mask"
        else:  # only what `[features]` adds as bytes may be something other than text
            is_added = feature.field and spec.own_features.get(key, {}).get("from")
            kind = "text" if feature.type == "bytes" and (feature.is_text or not is_added) else ""
        columns[key] = Column(
            feature.type,
            features[key].many,
            names.get(key, name),
            kind,
            is_main=bool(role and role.is_main),
            extension=features[key].extension or _choices(kind)[0] if role else "",
            parts=tuple(parts),
            is_label=feature.derived == "@label_id" and feature.type != "bytes",
            # A manifest may number its boxes apart from its classes.
            has_class_ids=feature.derived in _CLASS_IDS and feature.type == "int64" and layout.name != "annotated",
        )
    return Schema(columns, edges, class_names(labels))


def packing_of(index: Index) -> str:
    """Names all that decides a shard's bytes besides its records."""
    if (container := container_of(index)).tensorflow_reads:
        return index.settings.compression
    return f"{container.name} {digest(container.description(schema_of(index.spec, index.features, index.labels)))}"


def class_names(labels: list[Label], *, any_gaps: bool = False) -> list[str]:
    """Returns the name of each id from 0 on, or nothing if the ids do not suit such a list.

    TFDS strips lines and drops blank ones. Both it and Hugging Face refuse repeated names.
    """
    if not labels or labels[0].id < 0 or labels[-1].id >= _MAX_CLASSES:
        return []
    if not any_gaps and labels[-1].id + 1 - len(labels) > _MAX_UNUSED_IDS:
        return []
    by_id = {label.id: one_line(label.name).strip() for label in labels}
    names: dict[str, None] = {}
    for id in range(labels[-1].id + 1):
        name = by_id.get(id) or f"unused_{id}"
        while name in names:
            name += f"_{id}"
        names[name] = None
    return list(names)


# Where a container names files, all those of one feature have one extension, which the index keeps. Readers need that,
# and their decoders go by the content.


def _choices(kind: str) -> tuple[str, ...]:
    return _EXTENSIONS.get(kind, _OTHER_EXTENSIONS)


def extension_of(kind: str, file: File, facts: bytes = b"", images: ImageSettings | None = None) -> str:
    """Returns the extension that suits a file as it is stored. For an image in a source, its facts tell."""
    if kind == "image" and images:
        found: str | None = target_of(msgpack.decode(facts, type=ImageInfo), images).kind
    elif isinstance(file, str):
        found = extension(file)
    else:
        found = sniff(file) or next((name for magic, name in _SOUNDS.items() if file.startswith(magic)), None)
    return found if found and found in _choices(kind) else _choices(kind)[0]


def with_extensions_found(index: Index, folder: Path, target: str) -> dict[str, FeatureSpec]:
    """Returns a built dataset's features. If the `target` container needs extensions, its first records give them."""
    features, container = dict(index.features), container_of(index)
    kinds = {key: kind for key, kind in _contents(layout_of(index.spec)) if not features[key].extension}
    if not (kinds and CONTAINERS[target].names_files):
        return features
    shard = next(shard for _, shard in index.shards() if shard.records)
    positions = set(range(min(shard.records, _RECORDS_TO_SNIFF)))
    with suppress(TfbuildError, OSError):  # copying the records reports it
        for _, payload in container.read_at(str(folder / shard.name), index.settings.compression, positions):
            record = container.decode(payload) or {}
            found = {key: extension_of(kind, record[key][1][0]) for key, kind in kinds.items()}
            add_features(features, {key: FeatureSpec("bytes", extension=each) for key, each in found.items()})
    return features


def with_extensions_settled(
    features: dict[str, FeatureSpec], earlier: dict[str, FeatureSpec], spec: RecordSpec, container: str
) -> dict[str, FeatureSpec]:
    """An extension stays as it was, so that one file of another format makes no other shard stale."""
    settled = dict(features)
    for key, kind in _contents(layout_of(spec)):
        found = "" if kind == "image" and spec.images["format"] == "jpeg" else features[key].extension
        chosen = (earlier[key].extension if key in earlier else "") or found or _choices(kind)[0]
        settled[key] = replace(features[key], extension=chosen if CONTAINERS[container].names_files else "")
    return settled


def _contents(layout: Layout) -> Iterator[tuple[str, str]]:
    """Yields the key and the kind of each feature that holds a file."""
    return ((keys[0], role.kind) for role, _, keys in files_in(layout))
