"""The Parquet container: a column for each feature, with the types and the metadata that Hugging Face expects.

Parquet's own checksums leave out the headers of pages and the footer. So a table of CRCs lies just before the footer,
where other readers do not look. pyarrow is an extra, and is imported only to write or read a shard.
"""

import io
import json
import struct
import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

from tfbuild.containers.base import NOT_OURS, Column, Container, DamagedRecord, FileBytes, Pieces, Reader, Schema
from tfbuild.containers.framing import crc32c
from tfbuild.containers.rows import ROWS, Row, Rows, boxes_of, payload_of, rows_in
from tfbuild.errors import TfbuildError, importing
from tfbuild.text import printable

# To get one record, a reader takes its whole row group.
_GROUP_BYTES, _GROUP_ROWS = 1 << 20, 1000
_MEDIA = {"image": "Image", "mask": "Image", "audio": "Audio"}  # Hugging Face's type, by kind
_PAIR = struct.Struct("<QI")  # where a row group ends, and its CRC. The last has their number, and the CRC of the rest

_Type = dict[str, Any]  # as Hugging Face spells it


def _pyarrow() -> Any:
    with importing("parquet", "pyarrow", '[shards] format = "parquet"'):
        import pyarrow
        import pyarrow.parquet
    return pyarrow


class _Parquet(Rows):
    name, plain = "parquet", ROWS
    hugging_face_reads = True

    def libraries(self) -> dict[str, str]:
        return {"pyarrow": _pyarrow().__version__}

    def description(self, schema: Schema) -> bytes:
        return json.dumps(_metadata(schema)).encode()

    def file(self, batches: Iterable[Pieces], schema: Schema) -> Iterator[Pieces]:
        pa, sink, types = _pyarrow(), _Sink(), _types(schema)
        fields = pa.schema([(name, _arrow_type(pa, each)) for name, each in types.items()], _metadata(schema))
        leaves = dict(leaf for field in fields for leaf in _leaves(pa, field.name, field.type))
        compressed = {f"{each.name}.bytes" for each in schema.columns.values() if each.kind in _MEDIA}
        writer = pa.parquet.ParquetWriter(
            sink,
            fields,
            compression={leaf: "none" if leaf in compressed else "snappy" for leaf in leaves},
            use_dictionary=False,
            write_statistics=[leaf for leaf, type in leaves.items() if type != pa.binary()],
        )
        with writer:
            for group in _row_groups(batches):
                columns = _columns(group, schema)
                arrays = [_checked(pa, field.name, _array(pa, field.type, columns[field.name])) for field in fields]
                writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=fields))
                yield sink.take_group()
        yield sink.take_footer()

    def open(self, file: FileBytes) -> Reader:
        return _Reader(file)


PARQUET: Container = _Parquet()


# The schema.


def _metadata(schema: Schema) -> dict[str, str]:
    features = [(key, column.type, column.name) for key, column in schema.columns.items()]
    return {"huggingface": json.dumps({"info": {"features": _types(schema)}}), "tfbuild": json.dumps(features)}


def _types(schema: Schema) -> dict[str, _Type]:
    """Returns the type of each column. The key, the main file and the answers come first."""
    columns = sorted(schema.columns.items(), key=lambda item: item[0] == item[1].name and not item[1].is_main)
    types = {"key": _value("string")} | {column.name: _type_of(column, schema) for _, column in columns}
    return types | ({"boxes": _list(_list(_value("float32")))} if schema.edges else {})


def _type_of(column: Column, schema: Schema) -> _Type:
    if column.kind in _MEDIA:
        one: _Type = {"_type": _MEDIA[column.kind]}
    elif column.has_class_ids and schema.classes:
        one = {"_type": "ClassLabel", "names": schema.classes}
    elif column.type == "bytes":
        one = _value("string" if column.kind == "text" else "binary")
    else:
        one = _value("int64" if column.type == "int64" else "float32")
    return _list(one) if column.many else one


def _value(dtype: str) -> _Type:
    return {"_type": "Value", "dtype": dtype}


def _list(item: _Type) -> _Type:
    return {"_type": "Sequence", "feature": item}  # later versions of `datasets` call it List, and read both


def _arrow_type(pa: Any, type: _Type) -> Any:
    if "feature" in type:
        return pa.list_(_arrow_type(pa, type["feature"]))
    if type["_type"] in _MEDIA.values():
        return pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    return pa.type_for_alias(type.get("dtype", "int64"))


def _leaves(pa: Any, path: str, type: Any) -> list[tuple[str, Any]]:
    """Returns the columns that Parquet makes of a field, each with its type."""
    if pa.types.is_list(type):
        return _leaves(pa, f"{path}.list.element", type.value_type)
    return [(f"{path}.{each.name}", each.type) for each in type] if pa.types.is_struct(type) else [(path, type)]


# Writing.


class _Sink(io.RawIOBase):
    """Collects what pyarrow writes, and adds the table of CRCs."""

    def __init__(self) -> None:
        self._pieces: Pieces = []
        self._size, self._table = 0, b""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        self._size += len(data)
        return len(data)

    def take_group(self) -> Pieces:
        pieces, self._pieces, crc = self._pieces, [], 0
        for piece in pieces:
            crc = crc32c(piece, crc)
        self._table += _PAIR.pack(self._size, crc)
        return pieces

    def take_footer(self) -> Pieces:
        rest, table = b"".join(self._pieces), self._table
        start = len(rest) - _footer_size(rest)
        return [rest[:start], table, _PAIR.pack(len(table) // _PAIR.size, crc32c(table + rest[start:])), rest[start:]]


def _footer_size(end: bytes) -> int:
    """A file ends with the length of its metadata and four letters."""
    return int.from_bytes(end[-8:-4], "little") + 8


def _row_groups(batches: Iterable[Pieces]) -> Iterator[list[tuple[str, Row]]]:
    """Where a group ends depends on its rows alone, and not on the batches."""
    group, total = [], 0
    for key, row, size in chain.from_iterable(map(rows_in, batches)):
        group.append((key, row))
        if (total := total + size) >= _GROUP_BYTES or len(group) == _GROUP_ROWS:
            yield group
            group, total = [], 0
    if group:
        yield group


def _columns(group: list[tuple[str, Row]], schema: Schema) -> dict[str, list[Any]]:
    """Returns the cells of each column by its name. That of a feature which a record lacks is None."""
    columns: dict[str, list[Any]] = {"key": [key.encode() for key, _ in group]}
    for key, column in schema.columns.items():
        cells: list[Any] = [row.get(key) for _, row in group]
        if column.kind in _MEDIA:
            paths = [each.rpartition("/")[2].encode() if column.is_main else None for each, _ in group]
            cells = [cell and [(data, path) for data in cell] for cell, path in zip(cells, paths, strict=True)]
        columns[column.name] = cells if column.many else [cell[0] if cell else None for cell in cells]
    return columns | ({"boxes": [boxes_of(row, schema) for _, row in group]} if schema.edges else {})


def _array(pa: Any, type: Any, cells: Sequence[Any]) -> Any:
    """Works like `pyarrow.array`, which would spend half a second on importing pandas."""
    buffers: list[Any] = [None]
    children, present = None, [each for each in cells if each is not None]
    if len(present) < len(cells):
        bits = sum(1 << at for at, each in enumerate(cells) if each is not None)
        buffers = [bits.to_bytes(len(cells) // 8 + 1, "little")]
    if pa.types.is_struct(type):
        children = [_array(pa, field.type, [each and each[at] for each in cells]) for at, field in enumerate(type)]
    elif pa.types.is_primitive(type):
        buffers.append(array("q" if type == pa.int64() else "f", [0 if each is None else each for each in cells]))
    else:
        buffers.append(array("i", accumulate([len(each or ()) for each in cells], initial=0)))
        if pa.types.is_list(type):
            children = [_array(pa, type.value_type, list(chain.from_iterable(present)))]
        else:
            buffers.append(b"".join(present))
    wrapped = [None if each is None else pa.py_buffer(each) for each in buffers]
    return pa.Array.from_buffers(type, len(cells), wrapped, children=children)


def _checked(pa: Any, name: str, values: Any) -> Any:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise TfbuildError(
            f'"{printable(name)}" is a column of text in Parquet, but a value of it is not UTF-8. '
            "Correct it in the source, or choose another [shards] format."
        ) from None
    return values


class _Reader(Reader):
    """Marks are row numbers."""

    def __init__(self, file: FileBytes) -> None:
        super().__init__(file)
        self._lock = threading.Lock()
        self._last: tuple[int, Any] = (-1, None)  # the row group that was read last, after its number

    @cached_property
    def _checksums(self) -> list[tuple[int, int]]:
        """Where each row group ends, and its CRC. Raises ValueError unless the footer is intact."""
        file = self.file

        def read(start: int, end: int) -> bytes:
            if start < 0:
                raise ValueError(start)
            return file.read(start, end)

        footer = file.size - _footer_size(read(file.size - 8, file.size))
        count, crc = _PAIR.unpack(read(footer - _PAIR.size, footer))
        table = read(footer - _PAIR.size * (count + 1), footer - _PAIR.size)
        if crc32c(table + read(footer, file.size)) != crc:
            raise ValueError(crc)
        return list(_PAIR.iter_unpack(table))

    @cached_property
    def _opened(self) -> tuple[Any, list[list[Any]], list[int]]:
        """The file, the key, type and column of each feature, and the first row of each group."""
        groups = range(len(self._checksums))
        file = _pyarrow().parquet.ParquetFile(self.file.path, pre_buffer=False)
        firsts = list(accumulate((file.metadata.row_group(at).num_rows for at in groups), initial=0))
        return file, json.loads(file.schema_arrow.metadata[b"tfbuild"]), firsts

    def marks(self) -> "array[int]":
        try:
            return array("q", range(self._opened[2][-1] + 1))
        except ValueError:
            raise DamagedRecord(self.file.name, 0, None, NOT_OURS) from None

    def read(self, start: int, end: int) -> list[memoryview] | None:
        _, features, firsts = self._opened
        payloads = []
        while start < end:
            number = bisect_right(firsts, start) - 1
            if (group := self._group(number)) is None:
                return None
            rows = group.slice(start - firsts[number], min(end, firsts[number + 1]) - start)
            columns = [_values_in(rows[name]) for *_, name in features]
            for key, *cells in zip(rows["key"].to_pylist(), *columns, strict=True):
                row = ((each[0], each[1], cell) for each, cell in zip(features, cells, strict=True))
                payloads.append(payload_of(key, row))
            start += len(rows)
        return payloads

    def _group(self, number: int) -> Any:
        """Returns None if it is damaged."""
        with self._lock:
            if self._last[0] != number:
                start, (end, crc) = self._checksums[number - 1][0] if number else 0, self._checksums[number]
                is_intact = crc32c(self.file.read(start, end)) == crc
                self._last = number, self._opened[0].read_row_group(number, use_threads=False) if is_intact else None
            return self._last[1]


def _values_in(column: Any) -> list[list[Any] | None]:
    def value(item: Any) -> Any:
        return item.encode() if type(item) is str else item["bytes"] if type(item) is dict else item

    cells = column.to_pylist()
    return [None if cell is None else [*map(value, cell)] if type(cell) is list else [value(cell)] for cell in cells]
