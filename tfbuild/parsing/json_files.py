"""JSON as people save it: with the NaN that Python writes, and with errors that give the line.

msgspec refuses NaN, and has no limit of depth that can be set, so both are looked for in the bytes. To decode a large
file for that, with the standard `json` or with msgspec, takes several times as long and several times the memory.
"""

import io
import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import msgspec

from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.parsing.runs import runs
from tfbuild.parsing.text_files import utf8_of
from tfbuild.text import shown

MAX_DEPTH = 64
T = TypeVar("T")

# JSON has no words for these, so they become text, in a spelling that `plain` can tell from anyone's own text.
_AS_TEXT = {b"NaN": rb'"\u004eaN"', b"Infinity": rb'"\u0049nfinity"', b"-Infinity": rb'"-\u0049nfinity"'}
# Before Python 3.11.5, a lookahead inside a possessive repeat loses its place.
_UP_TO_A_WORD = re.compile(rb'(?:[^"NI-]++|"(?:[^"\\]++|\\.)*+"|-\d)*+(NaN|-?Infinity)?')
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_STEP = 1 << 20
_LINES = msgspec.json.Decoder(msgspec.Raw)


class JsonRun(msgspec.Struct):
    """Some consecutive items of a JSON list, or values of JSON Lines."""

    hash: str
    first: int  # the number of its first item, or of the line where its text starts
    items: list[msgspec.Raw]
    text: msgspec.Raw | None = None  # for JSON Lines. It is a view that can be pickled

    def __len__(self) -> int:
        return len(self.items)

    def with_places(self) -> Iterator[tuple[str, msgspec.Raw]]:
        """Yields each item with its place, for messages."""
        if self.text is None:
            yield from ((f"entry {number}", item) for number, item in enumerate(self.items, self.first))
            return
        text, number, start = bytes(self.text), self.first, 0
        for item in self.items:
            end = text.find(item, start) + len(item)
            number, start = number + text.count(b"\n", start, end), end
            yield f"line {number}", item


class JsonFile(NamedTuple):
    """A JSON file in memory. Decode a large list as `list[msgspec.Raw]` and then item by item: a Raw is only a view."""

    path: Path  # for messages
    data: bytes

    def decode(self, kind: type[T], start: int = 0, end: int | None = None) -> T:
        """Decodes the file, or a range of it. Raises msgspec.ValidationError for valid JSON of another shape.

        Decoding is lax: where `kind` wants a float, NaN comes as one, and so does "0.5". Elsewhere NaN is "NaN".
        """
        try:
            return msgspec.json.decode(memoryview(self.data)[start:end], type=kind, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError as error:
            self._refuse(str(error), start, len(self.data) if end is None else end)

    def runs(self) -> list["JsonRun"]:
        """Returns the items of a list, or the values of JSON Lines, cut so that an edit changes few of the runs."""
        is_list = re.match(rb"\s*\[", self.data)
        try:
            items = self.decode(list[msgspec.Raw]) if is_list else _LINES.decode_lines(self.data)
        except msgspec.DecodeError as error:
            self._refuse(str(error), 0, len(self.data))
        found, number, start = [], 1, 0
        for run in runs(items, memoryview):
            joined = b"\n".join(run)
            if is_list:
                found.append(JsonRun(digest(joined), number, run))
                number += len(run)
                continue
            # Blank lines, and the spaces between values, may lengthen the run's text.
            end = self.data.find(run[-1], start + len(joined) - len(run) + 1 - len(run[-1])) + len(run[-1])
            if run.count(run[-1]) > 1:  # the search may have stopped at an earlier copy
                end = reduce(lambda at, item: self.data.find(item, at) + len(item), run, start)
            text = memoryview(self.data)[start:end]
            found.append(JsonRun(digest(joined) + digest(text), number, run, msgspec.Raw(text)))
            number, start = number + self.data.count(b"\n", start, end), end
        return found

    def _refuse(self, error: str, start: int, end: int) -> NoReturn:
        malformed = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", error)
        at = min(start + int(malformed[2]), end) if malformed else end
        line_start = self.data.rfind(b"\n", 0, at) + 1
        place = f"{shown(self.path)}, line {self.data.count(10, 0, at) + 1}"
        if not malformed:
            raise TfbuildError(f"{place}: the JSON is cut short. Copy or export the file again.")
        near = self.data[max(line_start, at - 20) : min(at + 20, end)].partition(b"\n")[0].decode(errors="replace")
        raise TfbuildError(f"{place}: this is not valid JSON ({malformed[1]}, near `{near.strip()}`). Correct it.")


def json_file(path: Path, data: bytes, encoding: str | None = None) -> JsonFile:
    """Prepares a file's bytes for decoding. Raises TfbuildError."""
    data = utf8_of(data, path, encoding)
    if not re.search(rb"\S", data):
        raise TfbuildError(f"{shown(path)} is empty. Restore it, or export it again.")
    if _is_too_deep(data):
        raise TfbuildError(f"{shown(path)} is nested more than {MAX_DEPTH} deep. Flatten it.")
    return JsonFile(path, _with_words_as_text(data) if b"NaN" in data or b"Infinity" in data else data)


def plain(raw: msgspec.Raw) -> Any:
    """Returns an item as Python's json would give it, with NaN as a float. Raises ValueError for a huge number."""
    data = bytes(raw)
    if rb"\u004" in data:
        for word, text in _AS_TEXT.items():
            data = data.replace(text, word)
        return json.loads(data)
    try:
        return msgspec.json.decode(data)
    except msgspec.ValidationError:  # a number out of range
        return json.loads(data)


def _is_too_deep(data: bytes) -> bool:
    marks = b"".join(map(_quotes_and_brackets, _steps(data)))
    brackets = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b""))
    for _ in range(MAX_DEPTH):  # each pass peels off the innermost level
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * (MAX_DEPTH + 1) in brackets


def _steps(data: bytes) -> Iterator[bytes]:
    """Yields the text in pieces, none of which ends within an escape. A copy of all would double the memory."""
    start = 0
    while start < len(data):
        end = start + _STEP
        while data[end - 1 : end] == b"\\":
            end += 1
        yield data[start:end]
        start = end


def _quotes_and_brackets(text: bytes) -> bytes:
    unescaped = text.replace(rb"\\", b"").replace(rb"\"", b"") if b"\\" in text else text
    return unescaped.translate(_ONE_KIND_OF_BRACKET, _NO_STRUCTURE)


def _with_words_as_text(data: bytes) -> bytes:
    view, start, quoted = memoryview(data), 0, io.BytesIO()
    while (match := _UP_TO_A_WORD.match(data, start)) and match[1]:
        quoted.writelines((view[start : match.start(1)], _AS_TEXT[match[1]]))
        start = match.end()
    if not start:
        return data
    quoted.write(view[start:])
    return quoted.getvalue()
