"""The ArrayRecord container: the `tf.train.Example` of a TFRecord, in a file with a table of where each one is.

array-record is an extra, and is imported only to write or read a shard.
"""

import errno
import os
import threading
from array import array
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from typing import Any

from tfbuild.containers import framing
from tfbuild.containers.base import Container, DamagedRecord, FileBytes, Pieces, Reader
from tfbuild.containers.tfrecord import TFRECORD, Examples
from tfbuild.errors import importing

# Files note these options. The number of threads is among them, and would otherwise follow the machine.
_WRITING = "group_size:1,uncompressed,max_parallelism:1"
_READING = "readahead_buffer_size:0,max_parallelism:0"  # no threads, which a forked process would wait for in vain


def _library() -> Any:
    with importing("array-record", "array-record", '[shards] format = "array_record"'):
        from array_record.python import array_record_module
    return array_record_module


class _ArrayRecord(Examples):
    name = tfds_format = "array_record"
    plain, writes_to_path = TFRECORD, True

    def libraries(self) -> dict[str, str]:
        from importlib.metadata import version

        _library()
        return {"array-record": version("array-record")}

    def write(self, batches: Iterable[Pieces], path: str) -> None:
        try:
            with closing(_library().ArrayRecordWriter(path, _WRITING)) as writer:
                for pieces in batches:
                    for payload in framing.payloads_in(b"".join(pieces)):
                        writer.write(payload)
        except RuntimeError as error:  # it has the system's error only in words
            code = next((code for code in errno.errorcode if os.strerror(code) in str(error)), None)
            raise OSError(code, os.strerror(code) if code else str(error)) from error

    def open(self, file: FileBytes) -> Reader:
        return _Reader(file)


ARRAY_RECORD: Container = _ArrayRecord()


class _Reader(Reader):
    """Marks are record numbers."""

    def __init__(self, file: FileBytes) -> None:
        super().__init__(file)
        self._lock = threading.Lock()

    @cached_property
    def _reader(self) -> Any:
        reader = _library().ArrayRecordReader(self.file.path, _READING)
        if not reader.ok():
            reader.close()  # raises the cause
        return reader

    def marks(self) -> "array[int]":
        try:
            return array("q", range(self._reader.num_records() + 1))
        except (RuntimeError, ValueError):
            raise DamagedRecord(self.file.name, 0, None, "cannot be found, since the file's end is damaged") from None

    def read(self, start: int, end: int) -> list[memoryview] | None:
        with self._lock:
            try:
                self._reader.seek(start)
                return [memoryview(self._reader.read()) for _ in range(start, end)]
            except (RuntimeError, ValueError, IndexError):
                self.__dict__.pop("_reader", None)  # after one failure it reads nothing more
                return None
