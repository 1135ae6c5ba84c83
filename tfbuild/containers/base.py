"""What the rest of tfbuild knows of a container: it writes features, reads record n, and may copy records.

A *mark* is a number by which a container finds a record in a file, such as a byte offset or a row number. A file has
one for the start of each record and one for the end of the last, in ascending order, so two marks name a run of
records. A *payload* is one record as it is read, in a form that only its container can decode.

A container either is *plain*, with a file that is nothing but its records, or it packs those of a plain one. It then
makes records and payloads as that one does, and differs in the file around them.

A container implements the abstract methods. The others are there to be replaced by quicker ones.
"""

import os
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from io import FileIO
from typing import Any, NamedTuple

from tfbuild.containers.compression import Compression
from tfbuild.errors import TfbuildError
from tfbuild.model.index import FeatureType, Member
from tfbuild.text import shown

Features = dict[str, tuple[FeatureType | None, list[Any]]]  # the type and the values, by key
Pieces = list[bytes]  # bytes that follow each other. Joining them would copy whole images
SMALL_PIECE = 1 << 14  # copying this many bytes is quicker than handling them as a piece of their own
_BYTES_A_READ = 1 << 20
NOT_OURS = "cannot be found, since the file is damaged or tfbuild did not write it"


class DamagedRecord(TfbuildError):
    """A place in a record file that cannot be read. `position` counts records, and `offset` decompressed bytes."""

    def __init__(self, path: str, position: int, offset: int | None, cause: str) -> None:
        super().__init__(path, position, offset, cause)
        self.path, self.position, self.offset, self.cause = path, position, offset, cause
        self.size = 0  # the bytes that were skipped to get past the damage
        self.is_one_record = False  # if False, the number of lost records is unknown

    def __str__(self) -> str:
        place = "" if self.offset is None else f", at offset {self.offset},"
        return f"{shown(self.path)}: record {self.position}{place} {self.cause}"


OnDamage = Callable[[DamagedRecord], None] | None


class Column(NamedTuple):
    type: FeatureType
    many: bool  # whether it holds a list. A record may lack such a feature
    name: str  # what readers call it
    kind: str  # of the file that it holds, such as "image"; "text" for any text, and blank for other values
    is_main: bool  # whether it holds the example's own file
    extension: str  # if it holds one file
    parts: tuple[str, ...]  # the keys of the features that explain that file, such as its shape and its type
    is_label: bool  # whether it is the class of the whole example
    has_class_ids: bool


class Schema(NamedTuple):
    """What the records of a dataset hold."""

    columns: dict[str, Column]  # by feature key, in the records' order
    edges: list[str]  # the keys of the features that readers join into `boxes`
    classes: list[str]  # the name of each id from 0 on, if the ids suit such a list


class FileBytes(NamedTuple):
    """The bytes of a file on a disk or in a bucket."""

    name: str  # for messages
    size: int
    read: Callable[[int, int], bytes]  # takes a start and an end, and gives less only at the end of the file
    path: str = ""  # by which a library opens this very file, even once it is deleted. Blank if it is on no disk

    @classmethod
    def of(cls, file: FileIO, name: str) -> "FileBytes":
        """The file is closed when the result is gone, so no thread loses it in the middle of a read."""
        return cls(name, os.fstat(file.fileno()).st_size, _OpenFile(file).read, f"/dev/fd/{file.fileno()}")


class _OpenFile:
    def __init__(self, file: FileIO) -> None:
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        data = b""
        while start < end and (more := os.pread(self._file.fileno(), end - start, start)):
            data, start = data + more, start + len(more)
        return data

    def __del__(self) -> None:
        self._file.close()


class Reader(ABC):
    """Reads one file, which is not compressed as a whole. Several threads may use it at once."""

    def __init__(self, file: FileBytes) -> None:
        self.file = file

    @abstractmethod
    def marks(self) -> "array[int]":
        """Finds the marks of the file. Raises DamagedRecord."""

    @abstractmethod
    def read(self, start: int, end: int) -> list[memoryview] | None:
        """Returns the payloads between two marks, or None if they are damaged."""

    def copy(self, start: int, end: int, payload_hash: str = "") -> Pieces | None:
        """Returns the records between two marks as `Container.record` gave them, if the container is plain.

        Returns None if they are damaged, or if `payload_hash` is given and is not that of the only one.
        """
        raise NotImplementedError


class Container(ABC):
    name: str
    plain: "Container | None" = None  # the one whose records it packs
    writes_to_path = False  # whether `write` takes the place of `file`
    names_files = False  # whether the files in a record get extensions
    has_offsets = False  # whether a file is nothing but its records, and their marks are byte offsets
    tfds_format = ""  # what TensorFlow Datasets calls it, if that reads it
    holds_examples = False  # whether a payload is a `tf.train.Example`
    tensorflow_reads = False  # whether `tf.data.TFRecordDataset` reads its files
    hugging_face_reads = False

    def libraries(self) -> dict[str, str]:
        """Returns the version of each optional package that it needs. Raises ConfigError if one is missing."""
        return {}

    # Writing. The same features must always give the same bytes.

    @abstractmethod
    def feature(self, key: str, kind: FeatureType | None, values: Sequence[Any]) -> bytes:
        """Encodes one feature. The result goes into every record that has these values."""

    def text_feature(self, key: str, text: str) -> bytes:
        """Encodes a feature of one text that differs in each record."""
        return self.feature(key, "bytes", [text.encode()])

    @abstractmethod
    def record(self, member: Member, features: list[bytes]) -> Pieces:
        """Makes a record of encoded features. Blank ones are to be left out."""

    def record_around(self, member: Member, features: list[bytes], at: int, key: str, data: bytes) -> Pieces:
        """Works like `record`, with one large value in place of the blank feature `at`. Raises BadExample."""
        return self.record(member, [*features[:at], self.feature(key, "bytes", [data]), *features[at + 1 :]])

    @abstractmethod
    def framed(self, payload: bytes | memoryview) -> Pieces:
        """Returns the record that a payload was read from."""

    def description(self, schema: Schema) -> bytes:
        """Returns all that a file's bytes owe to the schema. When it changes, every shard is stale."""
        return b""

    def file(self, batches: Iterable[Pieces], schema: Schema) -> Iterable[Pieces]:
        """Turns batches of whole records into the bytes of a file. It may add a header, or regroup them in columns."""
        return batches

    def write(self, batches: Iterable[Pieces], path: str) -> None:
        """Works like `file`, for a library that only writes to a path. Raises OSError."""
        raise NotImplementedError

    # Reading.

    @abstractmethod
    def open(self, file: FileBytes) -> Reader: ...

    @abstractmethod
    def decode(self, payload: bytes | memoryview) -> Features | None:
        """Returns the features in order, or None if the payload is another program's and has none."""

    def decode_around(self, payload: memoryview, key: str, others: Set[str]) -> tuple[memoryview, Features]:
        """Returns the one large value of the feature `key`, and at least the features `others`."""
        features = self.decode(payload) or {}
        return memoryview(features.pop(key)[1][0]), features

    def compression_of(self, path: str) -> Compression:
        """Returns how a file is compressed as a whole."""
        return "none"

    def marks_in(self, path: str) -> "array[int]":
        """Returns the marks of a local file without compression."""
        return self.open_path(path).marks()

    def open_path(self, path: str) -> Reader:
        return self.open(FileBytes.of(FileIO(path), path))

    def payloads_in(self, path: str, on_damage: OnDamage = None) -> Iterator[list[memoryview]]:
        """Yields all of a local file without compression. Damage is raised or, given `on_damage`, skipped."""
        reader = self.open_path(path)
        marks = reader.marks()
        count = len(marks) - 1
        step = max(1, count * _BYTES_A_READ // max(1, reader.file.size))
        for first in range(0, count, step):
            last = min(first + step, count)
            if (payloads := reader.read(marks[first], marks[last])) and len(payloads) == last - first:
                yield payloads
                continue
            for position in range(first, last):
                if payloads := reader.read(marks[position], marks[position + 1]):
                    yield payloads
                    continue
                error = DamagedRecord(path, position, None, "fails its checksum")
                if on_damage is None:
                    raise error
                on_damage(error)

    def read_at(self, path: str, compression: str, positions: Set[int]) -> Iterator[tuple[int, memoryview]]:
        """Yields some positions in a local shard in order, each with its payload. Raises DamagedRecord."""
        reader = self.open_path(path)
        marks = reader.marks()
        for position in sorted(positions):
            if position + 1 >= len(marks) or not (payloads := reader.read(marks[position], marks[position + 1])):
                raise DamagedRecord(path, position, None, "is damaged")
            yield position, payloads[0]
