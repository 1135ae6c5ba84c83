"""Makes the benchmarks' images and repos. A corpus that is already there is used again."""

import io
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image

WORK = Path(tempfile.gettempdir()) / "tfbuild-benchmarks"
FOLDERS = '[[source]]\nformat = "folders"\npath = "images"\n'
SIDE = 32  # of a tiny image
_PICTURES = 1009


def originals_in(folder: Path) -> list[Path]:
    if not (paths := [path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".jpg", ".jpeg")]):
        raise SystemExit(f"{folder} holds no JPEG photos.")
    return paths


def photos(work: Path, originals: Path, count: int) -> Path:
    """A repo of class folders with copies of the photos, made distinct by bytes after their end marker."""
    paths = originals_in(originals)

    def content(number: int) -> bytes:
        return paths[number % len(paths)].read_bytes() + b"%d" % number

    return _class_folders(work / f"photos-{count}", count, 100, content)


def tiny(work: Path, count: int, classes: int) -> Path:
    """A repo of class folders with distinct JPEGs of 32 x 32."""
    return _class_folders(work / f"tiny-{count}-{classes}", count, classes, tiny_image)


def tiny_image(number: int) -> bytes:
    return _picture(number % _PICTURES) + b"%d" % number


@cache
def _picture(seed: int) -> bytes:
    """Blurred noise, which takes about as many bytes as a picture of CIFAR-10."""
    noise = Image.frombytes("RGB", (8, 8), random.Random(seed).randbytes(8 * 8 * 3))
    noise.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(output := io.BytesIO(), "JPEG")
    return output.getvalue()


def key(number: int, classes: int) -> str:
    return f"n{number % classes:08d}/n{number % classes:08d}_{number}.JPEG"


def _class_folders(repo: Path, count: int, classes: int, content: Callable[[int], bytes]) -> Path:
    if not (repo / "dodo.py").exists():
        shutil.rmtree(repo, ignore_errors=True)
        folder = images(repo)
        for first in range(classes):
            (folder / key(first, classes)).parent.mkdir(parents=True)
            for number in range(first, count, classes):
                with open(f"{folder}/{key(number, classes)}", "wb") as file:
                    file.write(content(number))
        make_repo(repo)
        settle()
    return repo


def make_repo(repo: Path) -> Path:
    dataset(repo).mkdir(parents=True, exist_ok=True)
    (repo / "dodo.py").write_text("from tfbuild.tasks import *\n")
    return repo


def source(format: str, path: Path | str, images: Path | None = None) -> str:
    """A `[[source]]` of dataset.toml."""
    text = f'[[source]]\nformat = "{format}"\npath = "{path}"\n'
    return f'{text}images = "{images}"\n' if images else text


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
