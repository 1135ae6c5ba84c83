"""Writes the images in records back out. Their names come from strangers, so none is trusted."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

from tfbuild.errors import explained
from tfbuild.fs import disk
from tfbuild.images.check import sniff
from tfbuild.records.proto import Features
from tfbuild.text import printable

_IMAGE, _NAMES = "image/encoded", ("image/filename", "filename", "file_name")
_EXTENSIONS = {"jpeg": ("jpg", "jpeg", "jpe", "jfif"), "tiff": ("tif", "tiff"), "jpeg2000": ("jp2", "j2k")}
_MOST_BYTES = 120  # in a name, with room for what is added to it
_MOST_FOLDERS = 6


class Extraction:
    """Nothing is overwritten, and no link is followed. An image that is there already is not written again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tried: Counter[str] = Counter()  # by name: how many of its spellings are taken
        self.written = self.present = 0

    def add(self, number: int, features: Features) -> None:
        images = [
            (key, value, kind)
            for key, (type, values) in sorted(features.items())
            for value in (values if type == "bytes" else ())
            if (kind := _kind(key, value))
        ]
        names = (features[key][1] for key in _NAMES if key in features and features[key][0] == "bytes")
        *folders, name = _safe_parts(next(filter(None, names), [b""])[0]) or [f"{number:06d}"]
        for key, data, kind in images:
            extensions = _EXTENSIONS.get(kind, (kind,))
            stem, dot, extension = name.rpartition(".")
            if not dot or extension.lower() not in extensions:
                stem, extension = name, extensions[0]
            if key != _IMAGE and len(images) > 1:
                stem += "." + re.sub(r"\W+", "_", key, flags=re.ASCII)[:60]
            with explained(self._folder):
                self._write(self._made(folders), stem, extension, data)

    def _made(self, names: list[str]) -> Path:
        """The deepest of these folders that can be had without following a link."""
        folder = self._folder
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            with contextlib.suppress(FileExistsError):
                (folder / name).mkdir()
            if (folder / name).is_symlink() or not (folder / name).is_dir():
                break
            folder /= name
        return folder

    def _write(self, folder: Path, stem: str, extension: str, data: bytes) -> None:
        wanted = f"{folder / stem}.{extension}"
        while True:
            self._tried[wanted] += 1
            path = Path(wanted) if self._tried[wanted] == 1 else folder / f"{stem}~{self._tried[wanted]}.{extension}"
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            except FileExistsError:
                if not path.is_symlink() and path.is_file() and _holds(path, data):
                    self.present += 1
                    return
                continue
            try:
                disk.write(descriptor, [data])
            except BaseException:
                path.unlink()
                raise
            finally:
                os.close(descriptor)
            self.written += 1
            return


def _kind(key: str, value: bytes) -> str | None:
    """The record's own image comes out whatever it is: a broken one is often why people look."""
    kind = sniff(value)
    if key == _IMAGE and value:
        return kind or "bin"
    return None if kind == "ppm" else kind  # ordinary text can start like a PPM file


def _holds(path: Path, data: bytes) -> bool:
    return path.stat().st_size == len(data) and path.read_bytes() == data


def _safe_parts(name: bytes) -> list[str]:
    """A relative name keeps its folders, which are often its class. Any other keeps only its last part."""
    parts = re.split(r"[/\\]", name.decode(errors="replace"))
    if not parts[0] or ":" in parts[0] or ".." in parts or len(parts) > _MOST_FOLDERS + 1:
        parts = parts[-1:]
    ends = (printable(part).replace("\\", "_").encode()[-_MOST_BYTES:] for part in parts)
    return list(filter(None, (end.decode(errors="ignore").lstrip(". ") for end in ends)))
