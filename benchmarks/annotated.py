"""Annotates one flat folder of tiny images in each format. The annotations are made once, beside the images."""

import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import corpus
from corpus import SIDE

CLASSES = 80
_BOXES = 3


class ListFormat(NamedTuple):
    """A format with one file that lists every image."""

    format: str
    file: str
    entry: Callable[[str, int], str]  # from an image's name and number
    start: str = ""
    separator: str = "\n"
    end: str = "\n"


def _manifest_entry(name: str, number: int) -> str:
    return json.dumps({"filename": name, "id": number, "class": {"label": number % CLASSES}})


LISTS = {
    "json": ListFormat("manifest", "manifest.json", _manifest_entry, start="[", separator=", ", end="]"),
    "jsonl": ListFormat("manifest", "manifest.jsonl", _manifest_entry),
    "csv": ListFormat("table", "table.csv", lambda name, number: f"{name},c{number % CLASSES}", "filename,label\n"),
}


def list_file(repo: Path, count: int, kind: ListFormat) -> Path:
    def write(path: Path) -> None:
        entries = (kind.entry(corpus.key(number, 1), number) for number in range(count))
        _write_joined(path, entries, start=kind.start, separator=kind.separator, end=kind.end)

    return _made_once(corpus.dataset(repo) / kind.file, write)


def voc_text(name: str, number: int) -> str:
    objects = "".join(
        f"  <object>\n    <name>c{(number + at) % CLASSES}</name>\n    <difficult>0</difficult>\n"
        f"    <bndbox><xmin>{2 + at}</xmin><ymin>{2 + number % 9}</ymin><xmax>20</xmax><ymax>24</ymax></bndbox>\n"
        "  </object>\n"
        for at in range(_BOXES)
    )
    size = f"<size><width>{SIDE}</width><height>{SIDE}</height><depth>3</depth></size>"
    return f"<annotation>\n  <filename>{name}</filename>\n  {size}\n{objects}</annotation>\n"


def yolo_text(name: str, number: int) -> str:
    return "".join(f"{(number + at) % CLASSES} 0.{4 + at} 0.5{number % 9} 0.25 0.375\n" for at in range(_BOXES))


def voc_folder(repo: Path, count: int) -> Path:
    return _file_for_each_image(corpus.dataset(repo) / "voc", count, ".xml", voc_text)


def yolo_folder(repo: Path, count: int) -> Path:
    """The folder of text files. `data.yaml` is in the repo's dataset folder."""
    name, dataset = Path(corpus.key(0, 1)).parent, corpus.dataset(repo)
    description = f"train: images/{name}\nnames: {json.dumps([f'c{id}' for id in range(CLASSES)])}\n"
    _made_once(dataset / "data.yaml", lambda path: path.write_text(description))
    return _file_for_each_image(dataset / "labels" / name, count, ".txt", yolo_text)


def coco_file(repo: Path, count: int) -> Path:
    """Like COCO's own training file: seven objects an image, with polygons."""
    polygon = json.dumps([[round(at * 1.37 % 640, 2) for at in range(68)]])

    def annotation(id: int) -> str:
        box = {"id": id, "image_id": id // 7, "category_id": id % CLASSES + 1, "bbox": [id % 7, 1.5, 4.25, 9]}
        return f'{json.dumps(box)[:-1]}, "area": 30, "iscrowd": 0, "segmentation": {polygon}}}'

    def write(path: Path) -> None:
        image = {"width": SIDE, "height": SIDE}
        listed = ", ".join(json.dumps({"id": id, "file_name": corpus.key(id, 1)} | image) for id in range(count))
        categories = json.dumps([{"id": id, "name": f"class {id}"} for id in range(1, CLASSES + 1)])
        start = f'{{"images": [{listed}], "categories": {categories}, "annotations": ['
        _write_joined(path, map(annotation, range(7 * count)), start=start, separator=",", end="]}")

    return _made_once(corpus.dataset(repo) / "coco.json", write)


def copy_with_insertion(original: Path, copy: Path, *, after: str, text: str) -> None:
    """Copies a file, and inserts `text` where `after` first ends in its second half."""
    shutil.copyfile(original, copy)
    with open(original, "rb") as source, open(copy, "r+b") as target:
        middle = source.seek(original.stat().st_size // 2)
        at = middle + source.read(1 << 16).index(after.encode()) + len(after)
        source.seek(at)
        target.seek(at)
        target.write(text.encode())
        shutil.copyfileobj(source, target)


def _file_for_each_image(folder: Path, count: int, suffix: str, text: Callable[[str, int], str]) -> Path:
    def write(path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        for number in range(count):
            image = Path(corpus.key(number, 1))
            (path / f"{image.stem}{suffix}").write_text(text(image.name, number))

    return _made_once(folder, write)


def _write_joined(path: Path, entries: Iterable[str], *, start: str, separator: str, end: str) -> None:
    with open(path, "w") as file:
        for at, entry in enumerate(entries):
            file.write((separator if at else start) + entry)
        file.write(end)


def _made_once(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        write(unfinished := path.with_name(f"unfinished-{path.name}"))
        unfinished.rename(path)
    return path
