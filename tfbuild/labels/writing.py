"""Makes the label files that are published beside the shards. They depend only on the index.

They are committed and verified, so a change to their bytes must apply only from a new `Index.minor` on.
"""

import csv
import glob
import io
import json
import re
from typing import Any

from tfbuild.containers import container_of
from tfbuild.hashing import digest_of
from tfbuild.index import upgrade
from tfbuild.kinds.elements import files_in
from tfbuild.kinds.layouts import Layout, has_wide_ids, layout_of
from tfbuild.kinds.schema import class_names
from tfbuild.model.index import FeatureSpec, Index, Label
from tfbuild.model.names import OWN_NAMES, one_line

_TFDS = "tensorflow_datasets.core.features."

_FORMULA = re.compile(r"(?![+-][\d.]+$)'*\s*[=+@-].")


COMMITTED_FILES = tuple(name for name in OWN_NAMES if name not in ("index.json", "offsets"))
CARD = "README.md"  # it goes with the shards, since the `.gitignore` of an earlier release keeps it out of git
LABEL_FILES = (*COMMITTED_FILES, CARD)


def label_files(index: Index) -> dict[str, bytes]:
    """Returns the bytes of each label file by its name."""
    layout, files = layout_of(index.spec), {}
    if index.labels:
        files["labels.txt"] = "".join(f"{label.id}:{one_line(label.name)}\n" for label in index.labels)
    if layout.has_boxes and (labels := index.box_labels or index.labels):
        files["label_map.pbtxt"] = _pbtxt(labels)
        files["label_map.csv"] = _csv(labels, guarded=upgrade.guards_csv_names(index))
    files |= _tfds_files(index, layout)
    if container_of(index).hugging_face_reads:
        files[CARD] = _card(index)
    return {name: text.encode() for name, text in files.items()}


def _pbtxt(labels: list[Label]) -> str:
    def quoted(name: str) -> str:
        return re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\{ord(match[0]):03o}", re.sub(r'["\\]', r"\\\g<0>", name))

    # The Object Detection API lets the text in a record override its id, so the map holds that text.
    return "".join(f'item {{\n  id: {each.id}\n  name: "{quoted(each.text or each.name)}"\n}}\n' for each in labels)


def _csv(labels: list[Label], *, guarded: bool) -> str:
    """`guarded` puts a quote in front of what a spreadsheet would run as a formula."""
    # No header: the Model Garden reads every row as an id and a name.
    output = io.StringIO()
    rows = ((each.id, one_line(each.text or each.name)) for each in labels)
    csv.writer(output, lineterminator="\n").writerows(
        (id, f"'{name}" if guarded and _FORMULA.match(name) else name) for id, name in rows
    )
    return output.getvalue()


def _card(index: Index) -> str:
    """Returns the header by which `datasets.load_dataset` finds the splits of a folder. JSON's strings are YAML's."""
    # Its cache goes by the header, and not by the files. Without the hash it would give an earlier version.
    version = digest_of([shard.recipe for _, shard in index.shards()])
    lines = ["---", "configs:", "- config_name: default", f"  description: shards {version}", "  data_files:"]
    taken = {"all", *index.splits}
    for name, split in index.splits.items():
        if name == "all" or not re.fullmatch(r"\w+(\.\w+)*", name):  # which it refuses
            name = re.sub(r"\W", "_", name)
            while name in taken:
                name += "_"
            taken.add(name)
        paths = [json.dumps(glob.escape(shard.name), ensure_ascii=False) for shard in split.shards if shard.records]
        lines += [f"  - split: {json.dumps(name, ensure_ascii=False)}", "    path:", *(f"    - {p}" for p in paths)]
    note = f"Written by tfbuild, for the version of this dataset with the fingerprint {index.fingerprint}."
    return "\n".join([*lines, "---", "", note, ""])


# The metadata files that let `tfds.builder_from_directory` read the shards.


def _tfds_files(index: Index, layout: Layout) -> dict[str, str]:
    """Returns the text of each file by its name, or no files if TFDS could not read the shards."""
    templates = {name: _name_template(name, [s.name for s in split.shards]) for name, split in index.splits.items()}
    usable = all(templates.values()) and all(re.fullmatch(r"[\w-]+", name) and name != "all" for name in templates)
    file_format = container_of(index).tfds_format
    if not (usable and file_format and index.features and index.settings.compression == "none"):
        return {}
    info: dict[str, Any] = {
        "name": re.sub(r"\W", "_", re.sub(r"^(?![A-Za-z])", "d", index.name), flags=re.ASCII).lower(),
        "version": "1.0.0",
        "fileFormat": file_format,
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
    kinds = {keys[0]: role.kind for role, _, keys in files_in(layout)}  # by the key of each file's content
    kinds |= {each.key: "text" for each in layout.features if each.is_text}
    input_key, label_key = next(iter(kinds), None), layout.key_of("@label_id") or layout.key_of("@label_ids")
    label_key = label_key if label_key in index.features else None
    answer_key = label_key or layout.key_of("@mask") or next((e.key for e in layout.features if e.is_answer), None)
    if not upgrade.has_first_tfds_files(index) and input_key and answer_key:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": input_key}, {"featureKey": answer_key}]}}
    special: dict[str | None, dict[str, Any]] = {
        key: _image(channels=3) if kind == "image" else _tensor("string")
        for key, kind in kinds.items()
        if kind != "text"
    }
    special |= {
        layout.key_of("@mask"): _image(
            channels=1, dtype="uint16" if has_wide_ids(index.spec, index.labels) else "uint8"
        ),
        layout.key_of("@box_masks"): _image(channels=1),
    }
    files, names = {}, class_names(index.labels, any_gaps=upgrade.has_first_tfds_files(index))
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


def _image(*, channels: int, dtype: str = "uint8") -> dict[str, Any]:
    return _node("image_feature.Image", image={"shape": {"dimensions": ["-1", "-1", str(channels)]}, "dtype": dtype})


def _scalar(spec: FeatureSpec) -> dict[str, Any]:
    if spec.type == "bytes":
        return _node("text_feature.Text", text={})
    return _tensor("float32" if spec.type == "float" else "int64")


def _tensor(dtype: str) -> dict[str, Any]:
    return _node("tensor_feature.Tensor", tensor={"shape": {}, "dtype": dtype, "encoding": "none"})


def _node(class_name: str, **body: Any) -> dict[str, Any]:
    return {"pythonClassName": _TFDS + class_name, **body}


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
