"""For `inspect`: summarises record files from any writer, and extracts their images."""

import contextlib
import glob
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from tfbuild.containers import container_named_by
from tfbuild.containers.base import Container, DamagedRecord, Features
from tfbuild.containers.compression import Compression
from tfbuild.containers.tfrecord import TFRECORD, describe_loss, read_records
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.formats.records import NoRecordFile, compression_of, find_files, is_named_like_records
from tfbuild.fs import disk
from tfbuild.fs.file_system import locate
from tfbuild.fs.source_files import SourceFiles
from tfbuild.index.files import INDEX, find_built
from tfbuild.listener import Listener
from tfbuild.model.names import sniff
from tfbuild.model.settings import FILE_NAME
from tfbuild.text import human_size, printable, shown, some

_SAMPLES = 3
_MAX_VALUES = 6
_MAX_CHARACTERS = 64

Span = tuple[int, int]  # the minimum and the maximum

_IMAGE_KEY = "image/encoded"
_NAME_KEYS = ("image/filename", "filename", "file_name")
_EXTENSIONS = {"jpeg": ("jpg", "jpeg", "jpe", "jfif"), "tiff": ("tif", "tiff"), "jpeg2000": ("jp2", "j2k")}
_MAX_NAME_BYTES = 120  # leaves room for suffixes
_MAX_FOLDER_DEPTH = 6


class RecordFile(Struct):
    path: str
    compression: str
    bytes: int
    records: int = 0


class FeatureSummary(Struct):
    """How one feature key is used across all the records."""

    types: list[str]  # more than one, if records disagree
    records: int  # that have it
    values: Span  # in a record
    bytes: Span | None  # in a value


class Inspection(Struct):
    """The result of `inspect`. Its fields are those of `inspect --json`."""

    records: int = 0
    examples: int = 0  # those that are a `tf.train.Example`
    files: list[RecordFile] = []
    features: dict[str, FeatureSummary] = {}
    samples: list[dict[str, list[Any]] | str] = []  # a string describes a payload that is not an Example
    damage: list[str] = []
    left_out: list[str] = []  # files that are not record files


def inspect(
    patterns: list[str], listener: Listener, visit: Callable[[int, Features], None] | None = None
) -> Inspection:
    """Reads every record, skipping damage. `visit` is called with the record number and features of each Example."""
    result = Inspection()
    files = _record_files(patterns, result)
    with closing(listener.progress("reading", len(files), "files")) as progress:
        for path, (container, compression) in files.items():
            with explained(path):
                result.files.append(file := RecordFile(shown(path), compression, os.path.getsize(path)))
                for payload in _payloads(str(path), container, compression, result.damage):
                    features = container.decode(payload)
                    if features is not None and visit:
                        visit(result.records, features)
                    _add_record(result, payload, features)
                    file.records += 1
            progress.advance(1)
    result.features = dict(sorted(result.features.items()))
    return result


def _payloads(path: str, container: Container, compression: Compression, damage: list[str]) -> Iterator[bytes]:
    if container is TFRECORD:
        lost: list[DamagedRecord] = []
        yield from (payload for _, payload in read_records(path, compression, lost.append))
        damage += [f"{each}; that costs {describe_loss([each])}" for each in lost]
        return
    for payloads in container.payloads_in(path, lambda error: damage.append(str(error))):
        yield from map(bytes, payloads)


def _matching_paths(pattern: str) -> list[Path]:
    """Returns the files that an argument names. A dataset's folder names its shards."""
    if not pattern or "://" in pattern:
        raise ConfigError(f'"{pattern}" is {"a URL" if pattern else "empty"}. Give a local file, folder or glob.')
    if ((folder := locate(Path.cwd(), pattern)) / FILE_NAME).is_file():
        pattern = str(find_built(folder).shards)
    elif not folder.exists() and not glob.has_magic(pattern):
        raise TfbuildError(f"{shown(folder)} does not exist. Check the path, and that its disk is mounted.")
    return _find_files(pattern)


def _find_files(pattern: str) -> list[Path]:
    """Finds files as a `records` source would."""
    files = SourceFiles(Path.cwd())
    return find_files(files.find(pattern), files).files


def _record_files(patterns: list[str], result: Inspection) -> dict[Path, tuple[Container, Compression]]:
    """Returns the record files with their container and compression, and notes all other files in `result`."""
    paths = dict.fromkeys(path for pattern in patterns for path in _matching_paths(pattern))
    files: dict[Path, tuple[Container, Compression]] = {}
    refusals = []
    for path in paths:
        try:
            if found := _kind_of(path):
                files[path] = found
                continue
        except (NoRecordFile, DamagedRecord) as error:
            refusals.append(f"{str(error).removesuffix('.')}.")
            is_shard = is_named_like_records(path.with_suffix("")) or path.with_name(INDEX).exists()
            if is_named_like_records(path) or (isinstance(error, DamagedRecord) and is_shard):
                result.damage.append(str(error).removesuffix("."))
        result.left_out.append(shown(path))
    if not files:
        cause = refusals[0] if refusals else "Give a shard, or a folder or glob with some."
        raise TfbuildError(cause if refusals and len(paths) == 1 else f"{some(patterns)}: no records. {cause}")
    return files


def _kind_of(path: Path) -> tuple[Container, Compression] | None:
    if (container := container_named_by(path.name)) and path.is_file():
        with explained(path):
            container.marks_in(str(path))  # raises if it cannot be opened
        return container, "none"
    compression = compression_of(path) or ("none" if os.path.getsize(path) == 0 else None)
    return (TFRECORD, compression) if compression else None


def _add_record(result: Inspection, payload: bytes, features: Features | None) -> None:
    result.records += 1
    result.examples += features is not None
    if len(result.samples) < _SAMPLES:
        sample = {key: _brief_list(values) for key, (_, values) in sorted((features or {}).items())}
        result.samples.append(_brief(payload) if features is None else sample)
    for key, (kind, values) in (features or {}).items():
        count = len(values)
        if (summary := result.features.get(key)) is None:
            summary = result.features[key] = FeatureSummary(types=[], records=0, values=(count, count), bytes=None)
        summary.records += 1
        summary.values = _widened(summary.values, count)
        if kind and kind not in summary.types:
            summary.types.append(kind)
        for value in values if kind == "bytes" else ():
            summary.bytes = _widened(summary.bytes, len(value))


def _widened(span: Span | None, number: int) -> Span:
    return (number, number) if span is None else (min(span[0], number), max(span[1], number))


def _brief_list(values: list[Any]) -> list[Any]:
    first = [_brief(value) for value in values[:_MAX_VALUES]]
    return first if len(values) <= _MAX_VALUES else [*first, f"<{len(values) - _MAX_VALUES:,} more>"]


def _brief(value: bytes | float) -> Any:
    """Returns a value in a form that is valid in JSON and fits on one line."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else f"<{value}>"
    if isinstance(value, int):
        return value
    text = value[: 4 * _MAX_CHARACTERS + 4].decode(errors="surrogateescape")
    start = text[:_MAX_CHARACTERS]
    if printable(squeezed := "".join(start.split())) != squeezed:
        kind = sniff(value)
        return f"<{f'{kind.upper()} image' if kind else 'binary'}, {human_size(len(value))}>"
    return text if text == start else f"{start}<{human_size(len(value))} in all>"


# Writes the images in records to a folder, for `inspect --extract`. File names in records are not trusted.


class Extraction:
    """Writes images to a folder. It overwrites nothing, follows no link, and skips images that are already there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tried: Counter[str] = Counter()  # by path: how many of NAME, NAME~2, NAME~3 ... are taken
        self.written = self.present = 0

    def add(self, number: int, features: Features) -> None:
        """Writes every image in a record. `number` names the files if the record has no file name."""
        images = [
            (key, value, kind)
            for key, (type, values) in sorted(features.items())
            for value in (values if type == "bytes" else ())
            if (kind := _image_format(key, value))
        ]
        names = (features[key][1] for key in _NAME_KEYS if key in features and features[key][0] == "bytes")
        *folders, name = _safe_parts(next(filter(None, names), [b""])[0]) or [f"{number:06d}"]
        for key, data, kind in images:
            extensions = _EXTENSIONS.get(kind, (kind,))
            stem, dot, extension = name.rpartition(".")
            if not dot or extension.lower() not in extensions:
                stem, extension = name, extensions[0]
            if key != _IMAGE_KEY and len(images) > 1:
                stem += "." + re.sub(r"\W+", "_", key, flags=re.ASCII)[:60]
            with explained(self._folder):
                self._write(self._make_folders(folders) / stem, extension, data)

    def _make_folders(self, names: list[str]) -> Path:
        """Creates nested folders and returns the deepest. It stops early at a name that is a link or a file."""
        folder = self._folder
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            with contextlib.suppress(FileExistsError):
                (folder / name).mkdir()
            if (folder / name).is_symlink() or not (folder / name).is_dir():
                break
            folder /= name
        return folder

    def _write(self, stem: Path, extension: str, data: bytes) -> None:
        wanted = f"{stem}.{extension}"
        while True:
            self._tried[wanted] += 1
            path = Path(wanted if self._tried[wanted] == 1 else f"{stem}~{self._tried[wanted]}.{extension}")
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            except FileExistsError:
                if not path.is_symlink() and path.is_file() and _has_content(path, data):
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


def _image_format(key: str, value: bytes) -> str | None:
    """Returns the format of a value, or None if it is not an image."""
    kind = sniff(value)
    if key == _IMAGE_KEY and value:
        return kind or "bin"  # a broken image is often the reason for extracting
    return None if kind == "ppm" else kind  # ordinary text can start like a PPM file


def _has_content(path: Path, data: bytes) -> bool:
    return path.stat().st_size == len(data) and path.read_bytes() == data


def _safe_parts(name: bytes) -> list[str]:
    """Splits a file name into safe parts. Folders often name the class, so a plain relative path keeps them."""
    parts = re.split(r"[/\\]", name.decode(errors="replace"))
    if not parts[0] or ":" in parts[0] or ".." in parts or len(parts) > _MAX_FOLDER_DEPTH + 1:
        parts = parts[-1:]
    ends = (printable(part).replace("\\", "_").encode()[-_MAX_NAME_BYTES:] for part in parts)
    return list(filter(None, (end.decode(errors="ignore").lstrip(". ") for end in ends)))
