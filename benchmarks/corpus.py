"""Makes the benchmarks' images. A corpus that is already there is used again."""

import io
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

WORK = Path(tempfile.gettempdir()) / "tfbuild-benchmarks"
FOLDERS = '[[source]]\nformat = "folders"\npath = "images"\n'


def photos(work: Path, originals: Path, count: int) -> Path:
    """Copies of the photos, made distinct by bytes after their end marker."""
    content = [path.read_bytes() for path in sorted(originals.iterdir()) if path.suffix.lower() in (".jpg", ".jpeg")]
    if not content:
        raise SystemExit(f"{originals} holds no JPEG photos.")
    return _repo(work / f"photos-{count}", count, 100, lambda number: content[number % len(content)] + b"%d" % number)


def tiny(work: Path, count: int, classes: int) -> Path:
    return _repo(work / f"tiny-{count}-{classes}", count, classes, tiny_image)


def tiny_image(number: int) -> bytes:
    return _TINY + b"%d" % number


def _tiny_jpeg() -> bytes:
    output = io.BytesIO()
    Image.linear_gradient("L").resize((16, 16)).convert("RGB").save(output, "JPEG", optimize=True)
    return output.getvalue()


_TINY = _tiny_jpeg()


def key(number: int, classes: int) -> str:
    return f"n{number % classes:08d}/n{number % classes:08d}_{number}.JPEG"


def _repo(repo: Path, count: int, classes: int, content: Callable[[int], bytes]) -> Path:
    if not (repo / "dodo.py").exists():
        shutil.rmtree(repo, ignore_errors=True)
        for first in range(classes):
            (images(repo) / key(first, classes)).parent.mkdir(parents=True)
            for number in range(first, count, classes):
                (images(repo) / key(number, classes)).write_bytes(content(number))
        (repo / "dodo.py").write_text("from tfbuild.tasks import *\n")
        settle()
    return repo


def write_manifest(repo: Path, count: int, extra: list[Path]) -> None:
    """Lists a flat corpus, and some more files in its folder."""
    names = [key(number, 1) for number in range(count)] + [f"{path.parent.name}/{path.name}" for path in extra]
    with open(dataset(repo) / "manifest.jsonl", "w") as file:
        for number, name in enumerate(names):
            print(
                json.dumps({"filename": f"images/{name}", "id": number, "class": {"label": number % 1000}}), file=file
            )


def write_coco(repo: Path, count: int) -> Path:
    """Like COCO's own training file: seven objects an image, with polygons. It lists images of a flat corpus."""
    polygon = json.dumps([[round(at * 1.37 % 640, 2) for at in range(68)]])
    with open(path := dataset(repo) / "coco.json", "w") as file:
        listed = [{"id": number, "file_name": key(number, 1), "width": 16, "height": 16} for number in range(count)]
        categories = [{"id": id, "name": f"class {id}"} for id in range(1, 81)]
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}, "annotations": [')
        for id in range(7 * count):
            box = {
                "id": id,
                "image_id": id // 7,
                "category_id": id % 80 + 1,
                "bbox": [id % 7, 1.5, 4.25, 9],
                "area": 30,
            }
            file.write(f'{"," * bool(id)}{json.dumps(box)[:-1]}, "iscrowd": 0, "segmentation": {polygon}}}')
        file.write("]}")
    return path


def settle() -> None:
    """Waits until the stat cache can trust what was just written."""
    time.sleep(2.1)


def dataset(repo: Path) -> Path:
    return repo / "datasets" / "d"


def images(repo: Path) -> Path:
    return dataset(repo) / "images"


def records(repo: Path) -> Path:
    return dataset(repo) / "records"


def configure(repo: Path, text: str) -> None:
    (dataset(repo) / "dataset.toml").write_text(text)
