"""The WebDataset container: a tar file in which the members of one example follow each other, and share a stem.

An example has a member for each of its files, `cls` if it has one class, and `json` with its key and other features.
Headers are written here and not by `tarfile`, since they hold two things that tar's readers pass over. A comment at
the start of the file says which feature is where, and the unused end of each header has the CRC of its member.
"""

import base64
import io
import json
import re
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from tfbuild.containers.base import NOT_OURS, SMALL_PIECE, Container, DamagedRecord, FileBytes, Pieces, Reader, Schema
from tfbuild.containers.framing import crc32c
from tfbuild.containers.rows import ROWS, Row, Rows, boxes_of, payload_of, rows_in
from tfbuild.model.index import NO_LABEL, FeatureType

_BLOCK = 512
_END = bytes(2 * _BLOCK)
_COMMENT = b" comment=tfbuild "
_BASE64 = "data:;base64,"  # starts a value in `json` that is not text
_UNSAFE = re.compile(r"[^A-Za-z0-9]+")
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode  # its spelling never changes


class _Place(Struct, array_like=True):
    """Where a feature is: in the member with this `suffix`, or else under this `name` in `json`."""

    key: str
    type: FeatureType
    many: bool
    name: str
    suffix: str


class _Contents(Struct):
    """What the comment says."""

    features: list[_Place]
    label: str  # the key of the feature that `cls` repeats


class _WebDataset(Rows):
    name, plain = "webdataset", ROWS
    names_files = hugging_face_reads = True

    def description(self, schema: Schema) -> bytes:
        return msgspec.json.encode(_contents_of(schema))

    def file(self, batches: Iterable[Pieces], schema: Schema) -> Iterator[Pieces]:
        contents, stems = _contents_of(schema), Counter[str]()
        start = _comment(self.description(schema))  # readers refuse a tar that holds nothing else
        for batch in batches:
            pieces, start = start, []
            for key, row, _ in rows_in(batch):
                pieces += _example(key, _members(key, row, contents, schema), stems)
            yield pieces
        yield [_END]

    def open(self, file: FileBytes) -> Reader:
        return _Reader(file)


WEBDATASET: Container = _WebDataset()


def _contents_of(schema: Schema) -> _Contents:
    places, label, taken = [], "", Counter[tuple[str, str]]()
    for key, column in schema.columns.items():
        suffix = column.extension
        if suffix and not column.is_main:
            name = _UNSAFE.sub("_", column.name).strip("_").lower()[:24] or "file"  # readers lower its case
            taken[name, suffix] += 1
            suffix = f"{name}.{suffix}" if taken[name, suffix] == 1 else f"{name}-{taken[name, suffix]}.{suffix}"
        places.append(_Place(key, column.type, column.many, column.name, suffix))
        label = key if column.is_label and not column.many else label
    return _Contents(places, label)


def _members(key: str, row: Row, contents: _Contents, schema: Schema) -> dict[str, bytes]:
    """Returns the content of each member of an example by its suffix."""
    members, document = {}, dict[str, Any](key=key)
    for place in contents.features:
        values = row.get(place.key)
        if place.suffix.endswith("npy"):
            shape, dtype = (row[each] for each in schema.columns[place.key].parts)
            members[place.suffix] = _npy_header(tuple(shape), str(dtype[0], "ascii")) + row[place.key][0]
        elif place.suffix:
            members[place.suffix] = row[place.key][0]
        elif values is None:
            document[place.name] = None
        else:
            values = list(map(_as_text, values)) if place.type == "bytes" else values
            document[place.name] = values if place.many else values[0]
    if schema.edges:
        document["boxes"] = boxes_of(row, schema)
    if contents.label:
        (label,) = row[contents.label]
        members["cls"] = b"%d" % (label if label % 1 == 0 else NO_LABEL)
    members["json"] = _encode_json(document).encode()
    return members


def _example(key: str, members: dict[str, bytes], stems: Counter[str]) -> Pieces:
    """The hash in the stem tells apart keys that differ only in unsafe characters, or only in their source."""
    crcs = list(map(crc32c, members.values()))
    readable = _UNSAFE.sub("_", key)[-36:].strip("_") or "example"
    stem = f"{readable}-{xxhash.xxh3_64_hexdigest(f'{crcs}{key}'.encode())}"
    stems[stem] += 1
    stem += f"-{stems[stem]}" if stems[stem] > 1 else ""
    pieces: Pieces = []
    for (suffix, data), crc in zip(members.items(), crcs, strict=True):
        pieces += _header(f"{stem}.{suffix}".encode(), len(data), crc), data, _padding(len(data))
    return pieces if len(pieces[1]) > SMALL_PIECE or len(members) > 3 else [b"".join(pieces)]


def _as_text(value: memoryview) -> str:
    with suppress(UnicodeError):
        if not (text := str(value, "utf-8")).startswith(_BASE64):
            return text
    return _BASE64 + base64.b64encode(value).decode()


def _as_bytes(text: str) -> bytes:
    return base64.b64decode(text[len(_BASE64) :]) if text.startswith(_BASE64) else text.encode()


@lru_cache(maxsize=1024)
def _npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    import numpy

    fields = {"descr": numpy.dtype(dtype).newbyteorder("<").str, "fortran_order": False, "shape": shape}
    numpy.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


# The ustar format of POSIX. The mode is 644, and the owner and the time are 0.

_OWNER = b"0000644\0" + b"0000000\0" * 2
_USTAR = (bytes(100) + b"ustar\x0000").ljust(343, b"\0")


def _header(name: bytes, size: int, crc: int, type: bytes = b"0") -> bytes:
    before = b"%b%b%011o\0%011o\0" % (name.ljust(100, b"\0"), _OWNER, size, 0)
    after = b"%b%b%08x\0\0\0\0" % (type, _USTAR, crc)
    total = zlib.adler32(before + b" " * 8 + after, 0) & 0xFFFF  # the sum of the bytes, where they are ASCII
    return b"%b%06o\0 %b" % (before, total, after)


def _padding(size: int) -> bytes:
    return _END[: -size % _BLOCK]


def _comment(text: bytes) -> Pieces:
    """Returns a global header of pax. Its one line starts with its own length."""
    line = _COMMENT + text + b"\n"
    line = b"%d%b" % (len(line) + len(str(len(line) + len(str(len(line))))), line)
    return [_header(b"pax_global_header", len(line), crc32c(line), b"g"), line, _padding(len(line))]


def _size_in(header: bytes) -> int:
    """Raises ValueError."""
    if not (digits := header[124:135]).isdigit():
        raise ValueError(digits)
    return int(digits, 8)


def _room_for(size: int) -> int:
    return _BLOCK + size + -size % _BLOCK


def _checked_members(data: bytes, type: bytes = b"0") -> Iterator[tuple[str, memoryview]]:
    """Yields each member's suffix and content. Raises ValueError."""
    view, at = memoryview(data), 0
    while at < len(data):
        header = data[at : at + _BLOCK]
        name, content = header[:100].rstrip(b"\0"), view[at + _BLOCK : at + _BLOCK + (size := _size_in(header))]
        if header != _header(name, len(content), crc32c(content), type):
            raise ValueError(name)
        yield name.decode().partition(".")[2], content
        at += _room_for(size)


class _Reader(Reader):
    """Marks are byte offsets."""

    @cached_property
    def _start(self) -> tuple[int, _Contents]:
        """Where the first example is, and the comment. Raises ValueError."""
        if (header := self.file.read(0, _BLOCK))[156:157] != b"g":
            raise ValueError(header)
        end = min(_room_for(_size_in(header)), self.file.size)
        _, line = next(_checked_members(self.file.read(0, end), b"g"))
        return end, msgspec.json.decode(bytes(line).partition(_COMMENT)[2], type=_Contents)

    def marks(self) -> "array[int]":
        file, end = self.file, self.file.size - len(_END)
        if end == 0 and file.read(0, file.size) == _END:
            return array("q", [0])
        try:
            marks = array("q", [at := self._start[0]])
        except ValueError:
            raise DamagedRecord(file.name, 0, None, NOT_OURS) from None
        with suppress(ValueError):
            while at < end:
                header = file.read(at, at + _BLOCK)
                at += _room_for(_size_in(header))
                if header[:100].rstrip(b"\0").partition(b".")[2] == b"json" and at <= end:
                    marks.append(at)
        if marks[-1] != end or file.read(end, file.size) != _END:
            raise DamagedRecord(file.name, len(marks) - 1, marks[-1], "has a damaged header, or is cut short")
        return marks

    def read(self, start: int, end: int) -> list[memoryview] | None:
        payloads, members = [], {}
        try:
            for suffix, content in _checked_members(self.file.read(start, end)):
                members[suffix] = content
                if suffix == "json":
                    payloads.append(self._payload(members))
                    members = {}
        except (ValueError, KeyError):
            return None
        return None if members else payloads

    def _payload(self, members: dict[str, memoryview]) -> memoryview:
        document, features = json.loads(str(members["json"], "utf-8")), []
        for place in self._start[1].features:
            values: list[Any] | None = None
            if place.suffix.endswith("npy"):
                data = members[place.suffix]
                values = [data[10 + int.from_bytes(data[8:10], "little") :]]
            elif place.suffix:
                values = [members[place.suffix]]
            elif (value := document[place.name]) is not None:
                values = value if place.many else [value]
                values = list(map(_as_bytes, values)) if place.type == "bytes" else values
            features.append((place.key, place.type, values))
        return payload_of(document["key"], features)
