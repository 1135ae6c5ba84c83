"""Passes a dataset's records to a format, counts what that leaves out, and makes the folder appear once it is whole."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.export.base import CROWD, EDGES, MASKS, Built, Folder, Format, Record
from tfbuild.export.coco import Coco
from tfbuild.export.folders import Folders
from tfbuild.export.yolo import Yolo
from tfbuild.fs import disk
from tfbuild.kinds.layouts import Feature
from tfbuild.listener import Listener
from tfbuild.text import counted, printable, shown, some

FORMATS: dict[str, type[Format]] = {"coco": Coco, "yolo": Yolo, "folders": Folders}
_UNFINISHED = ".tfbuild-unfinished"
_NOUNS = {EDGES[0]: "box", MASKS: "mask", CROWD: "crowd flag", "image/object/difficult": "difficult flag"}
_IMPLIED = ("filename", "object/count", "object/bbox/text", "object/class/text")  # fields that the files repeat


def refuse_unless_empty(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise ConfigError(f"{shown(folder)} is not a folder. Give a new or an empty one.")
    if names := [name for name in disk.names_in(folder) if name != _UNFINISHED]:
        raise ConfigError(f"{shown(folder)} is not empty: it has {some(names)}. Give a new or an empty folder.")


def write_export(built: Built, format: str, folder: Path, listener: Listener) -> None:
    index, content_key = built.index, _content_key(built, format)
    total, written = sum(index.splits[split].records for split in built.splits), Counter[str]()
    with (
        _staged(folder) as staging,
        closing(Folder(str(staging))) as files,
        closing(listener.progress(f"{index.name}: exporting", total, "records")) as progress,
    ):
        writer = FORMATS[format](built, files)
        unheld, lost = _unheld(writer, content_key), Counter[str]()
        keys = (writer.keys() | {each.key for each in unheld}) & index.features.keys()

        def batches(split: str) -> Iterator[list[Record]]:
            takes_all = not writer.holds_boxes or built.lacks_labels(split)
            for found in built.batches(split, content_key, keys):
                batch = found if takes_all else [each for each in found if not built.is_unlabelled(each.member)]
                written[split] += len(batch)
                for feature in unheld:
                    lost[feature.key] += sum(_amount(feature, each.values(feature.key)) for each in batch)
                yield batch
                progress.advance(len(found))

        for split in built.splits:
            writer.write_split(split, batches(split))
        if unlabelled := total - written.total():
            writer.left_out["unlabelled image"] = unlabelled
        files.wait()
        writer.finish()
    for warning in _warnings(writer, +lost):
        listener.warn(f"{index.name}: {warning}")
    splits = some([f"{split} {written[split]:,}" for split in built.splits], 8)
    listener.say(f"{index.name}: wrote {counted(written.total(), built.layout.noun)} ({splits}) into {shown(folder)}")


def _content_key(built: Built, format: str) -> str:
    keys = {name: each.content_key(built.layout, built.index) for name, each in FORMATS.items()}
    if key := keys[format]:
        return key
    fitting = " or ".join(f"--format {name}" for name in keys if keys[name])
    needs = "one class and one file or text for each example, or masks" if format == "folders" else "images with boxes"
    raise ConfigError(
        f"--format {format} needs {needs}, which {built.index.name} does not have: its layout is {built.layout.name}. "
        + (f"Use {fitting}." if fitting else "No format fits it; `tfbuild.open_dataset` reads its examples.")
    )


def _unheld(writer: Format, content_key: str) -> list[Feature]:
    """Returns the features that came from the sources, and that the format has no place for. One stands for a file."""
    held, layout = {content_key, *writer.keys(), *writer.from_index(), *EDGES[1:]}, writer.built.layout
    return [
        each
        for each in layout.features
        if each.key not in held and each.key in writer.built.index.features and each.field not in _IMPLIED
        if each.field or each.derived in ("@encoded", "@content", "@box_masks", "@label_id")
    ]


def _amount(feature: Feature, values: list[object]) -> int:
    """Counts the boxes, masks or flags of a record, or else the record itself if it has more than the default."""
    if feature.key in _NOUNS:
        return len(values) if feature.key == EDGES[0] else sum(map(bool, values))
    default = feature.default.encode() if isinstance(feature.default, str) else feature.default
    return values not in ([], [default])


def _warnings(writer: Format, lost: Counter[str]) -> Iterator[str]:
    parts = [counted(count, noun) for noun, count in writer.left_out.items()]
    for key, count in lost.items():
        parts.append(counted(count, _NOUNS[key]) if key in _NOUNS else f'"{key}" of {counted(count, "example")}')
    if texts := sum(label.text not in (None, label.name) for label in writer.built.index.labels):
        parts.append(f"the readable text of {counted(texts, 'class')}")
    if parts:
        yield printable(f"left out what {writer.title} cannot hold: {', '.join(parts)}")
    if renamed := writer.folder.renamed:
        yield f"changed the file name of {counted(renamed, 'example')}, since it was taken or no file can have it"
    yield from writer.notes


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, which becomes `folder` at the end. One that exists may be a mount, and so is kept."""
    exists = folder.exists()
    staging = folder / _UNFINISHED if exists else folder.with_name(f".{folder.name[:50]}{_UNFINISHED}")
    staging.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(staging, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise TfbuildError(f"another export is writing {shown(folder)}. Wait for it, or give another folder.") from None
    try:
        for name in disk.names_in(staging):  # of an export that was killed
            disk.remove_tree(staging / name)
        yield staging
        refuse_unless_empty(folder)
        if exists:
            for path in sorted(staging.iterdir(), key=Path.is_file):
                disk.rename(path, folder / path.name)
        else:
            disk.rename(staging, folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        os.close(descriptor)
