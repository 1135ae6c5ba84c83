"""A pickled `{filename: label}`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from tfbuild.errors import BadExample, TfbuildError
from tfbuild.model import Example
from tfbuild.sources.common.class_names import are_ids, as_id
from tfbuild.sources.common.listed import Listed
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.sources.common.pickles import PickleError, read_pairs
from tfbuild.sources.common.reader import Reader
from tfbuild.sources.common.source import Part
from tfbuild.text import nfc, printable, shown

_LONGEST_NAME = 4096


class Pickle(Listed, frozen=True):
    layout: ClassVar[str] = "simple"

    def read(self, part: Part, reader: Reader) -> Iterator[Example]:
        paths = self.files(reader)
        files = [_pairs(path, reader) for path in paths]
        texts = {label: as_id(label) for pairs in files for _, label in pairs if isinstance(label, str)}
        numbers = {text: id for text, id in texts.items() if id is not None}
        numbered = are_ids(numbers, len(numbers) == len(texts), reader)  # among names, "50" is a name too
        images = NamedImages(self, part, reader)
        for path, pairs in zip(paths, files, strict=True):
            images.turn_to(path)
            where = reader.where(path)
            for number, (name, label) in enumerate(pairs, start=1):
                if not isinstance(name, str):
                    raise TfbuildError(
                        f"{shown(path)}, entry {number}: its key is no file name. Pickle a {{filename: label}} dict."
                    )
                example = images.example(name, f"{where}, entry {number}")
                example.fields = {"filename": name}
                try:
                    example.label = _class(label, numbered, reader) if self.labelled else None
                except BadExample as error:
                    example.problem = str(error)
                yield example
        images.report()


def _pairs(path: Path, reader: Reader) -> list[tuple[Any, Any]]:
    try:
        return [(_as_text(name), _as_text(label)) for name, label in read_pairs(reader.read_bytes(path))]
    except PickleError as error:
        raise TfbuildError(f"{shown(path)} {printable(str(error))}.") from None


def _as_text(value: Any) -> Any:
    """Python 2 wrote names as bytes, and a label may be wrapped in a list."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, str | bytes) and len(value) > _LONGEST_NAME:
        return None
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", errors="replace")


def _class(label: Any, numbered: bool, reader: Reader) -> str:
    if (id := as_id(label)) is not None and (numbered or not isinstance(label, str)):
        reader.declare(str(id), id)
        return str(id)
    if isinstance(label, str) and label:
        return nfc(label)
    found = repr(label) if isinstance(label, float | str | None) else "a collection or an object"
    raise BadExample(f"its label is {found}, where a whole number or a name belongs. Correct it")


SOURCE = Pickle
