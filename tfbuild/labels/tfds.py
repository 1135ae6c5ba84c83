"""The metadata files that let `tfds.builder_from_directory` read the shards. See `writing.py` before changing them."""

import json
import re
from typing import Any

from tfbuild.model.index import FeatureSpec, Index
from tfbuild.model.names import one_line
from tfbuild.records.layouts import Layout

_MAX_CLASSES = 1_000_000
_MAX_UNUSED_IDS = 10_000  # each takes a line in TFDS's list of names
_TFDS = "tensorflow_datasets.core.features."


def tfds_files(index: Index, layout: Layout) -> dict[str, str]:
    """Returns the text of each file by its name, or no files if TFDS could not read the shards."""
    templates = {name: _name_template(name, [s.name for s in split.shards]) for name, split in index.splits.items()}
    usable = all(templates.values()) and all(re.fullmatch(r"[\w-]+", name) and name != "all" for name in templates)
    if not (usable and index.features and index.settings.compression == "none"):
        return {}
    info: dict[str, Any] = {
        "name": re.sub(r"\W", "_", re.sub(r"^(?![A-Za-z])", "d", index.name), flags=re.ASCII).lower(),
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [
            {
                "name": name,
                "shardLengths": [str(shard.records) for shard in split.shards],
                "numBytes": str(sum(shard.bytes for shard in split.shards)),
                "filepathTemplate": templates[name],
            }
            for name, split in index.splits.items()
        ],
    }
    image_key, label_key = layout.key_of("@encoded"), layout.key_of("@label_id") or layout.key_of("@label_ids")
    answer_key = label_key or layout.key_of("@mask") or next((e.key for e in layout.features if e.is_answer), None)
    if index.minor >= 1 and image_key and answer_key:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": image_key}, {"featureKey": answer_key}]}}
    special = {
        image_key: _image(channels=3),
        layout.key_of("@mask"): _image(channels=1, dtype="uint16" if index.has_deep_masks else "uint8"),
        layout.key_of("@box_masks"): _image(channels=1),
    }
    files, names = {}, _class_names(index)
    if label_key and names and index.features[label_key].type == "int64":
        special[label_key] = _node("class_label_feature.ClassLabel", classLabel={"numClasses": str(len(names))})
        files[f"{label_key.replace('/', '.')}.labels.txt"] = "".join(f"{name}\n" for name in names)
    nodes = {}
    for key, spec in index.features.items():
        node = special.get(key) or _scalar(spec)
        is_list = spec.many and not (key == layout.key_of("@label_id") and key in special)
        nodes[key] = _node("sequence_feature.Sequence", sequence={"feature": node, "length": "-1"}) if is_list else node
    features = _node("features_dict.FeaturesDict", featuresDict={"features": nodes})
    return files | {"dataset_info.json": _json(info), "features.json": _json(features)}


def _name_template(split: str, names: list[str]) -> str | None:
    """Returns a TFDS file name template that gives these shard names, or None if there is none."""
    fields = {"{SHARD_X_OF_Y}": "{0:05d}-of-{1:05d}", "{SHARD_INDEX}": "{0:05d}"}
    for field, spelling in fields.items():
        before, found, after = names[0].rpartition(spelling.format(0, len(names)))
        spelled = [before + spelling.format(position, len(names)) + after for position in range(len(names))]
        if found and spelled == names and not re.search("[{}]", before + after):
            return before.replace(split, "{SPLIT}", 1) + field + after
    return names[0].replace(split, "{SPLIT}", 1) if len(names) == 1 and not re.search("[{}]", names[0]) else None


def _class_names(index: Index) -> list[str]:
    """Returns the name of each id from 0 on, or nothing if the ids do not suit such a list.

    TFDS strips lines, drops blank ones and refuses repeated names.
    """
    labels = index.labels
    if not labels or labels[0].id < 0 or labels[-1].id >= _MAX_CLASSES:
        return []
    if index.minor >= 1 and labels[-1].id + 1 - len(labels) > _MAX_UNUSED_IDS:
        return []
    by_id = {label.id: one_line(label.name).strip() for label in labels}
    names: dict[str, None] = {}
    for id in range(labels[-1].id + 1):
        name = by_id.get(id) or f"unused_{id}"
        while name in names:
            name += f"_{id}"
        names[name] = None
    return list(names)


def _image(*, channels: int, dtype: str = "uint8") -> dict[str, Any]:
    return _node("image_feature.Image", image={"shape": {"dimensions": ["-1", "-1", str(channels)]}, "dtype": dtype})


def _scalar(spec: FeatureSpec) -> dict[str, Any]:
    if spec.type == "bytes":
        return _node("text_feature.Text", text={})
    dtype = "float32" if spec.type == "float" else "int64"
    return _node("tensor_feature.Tensor", tensor={"shape": {}, "dtype": dtype, "encoding": "none"})


def _node(class_name: str, **body: Any) -> dict[str, Any]:
    return {"pythonClassName": _TFDS + class_name, **body}


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
