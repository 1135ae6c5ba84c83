"""Parses the Object Detection API's label map, which is in protobuf's text format.

protobuf is slow to import, so import this module only when there is such a file to read.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, message_factory, text_format

_SCHEMA = """
name: "label_map.proto"
message_type { name: "Map" field { name: "item" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Item" } }
message_type {
  name: "Item"
  field { name: "name" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
  field { name: "id" number: 2 label: LABEL_OPTIONAL type: TYPE_INT64 }
  field { name: "display_name" number: 3 label: LABEL_OPTIONAL type: TYPE_STRING }
}
"""
_LabelMap: Any = message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])["Map"]
_MAX_DEPTH = 64


class PbtxtError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Item(NamedTuple):
    line: int
    id: int
    name: str
    display_name: str  # one of the two names may be blank


class _Lines:
    """Hands lines to protobuf and counts them, since its messages and some of its errors have no line number."""

    def __init__(self, lines: list[str]) -> None:
        self._lines, self.number = lines, 1

    def __iter__(self) -> Iterator[str]:
        for self.number, line in enumerate(self._lines, start=1):  # noqa: B020
            yield line


def parse_label_map(text: str) -> list[Item]:
    """Returns the items, skipping their unknown fields, such as `keypoints`. Raises only PbtxtError."""
    lines, item_lines = _prepare(text)
    counted = _Lines(lines)
    try:
        items = text_format.ParseLines(counted, _LabelMap(), allow_unknown_field=True).item  # type: ignore[attr-defined]
    except text_format.ParseError as error:
        line = error.GetLine() or counted.number
        cause = re.sub(r"^\d+:\d+ : ", "", str(error)).removeprefix(f"'{lines[line - 1]}': ")
        raise PbtxtError(line, f"{cause:.120}".rstrip(".")) from None
    for line, item in zip(item_lines, items, strict=True):
        if not item.HasField("id") or abs(item.id) >= 10**18:
            raise PbtxtError(line, "the item has no whole number as its id")
        if not (item.name or item.display_name):
            raise PbtxtError(line, "the item has no name")
    return [Item(line, item.id, item.name, item.display_name) for line, item in zip(item_lines, items, strict=True)]


def _prepare(text: str) -> tuple[list[str], list[int]]:
    """Returns the lines in a spelling that protobuf reads as it was meant, and the line number of each item.

    It also refuses deep nesting, and a misspelt `item`, which protobuf would skip as an unknown field.
    """
    lines = text.split("\n")
    tokens: list[list[str]] = [[] for _ in lines]
    tokenizer = text_format.Tokenizer(counted := _Lines(lines))
    item_lines, depth, previous = [], 0, ""
    while token := tokenizer.token:
        line = counted.number
        if depth == 0 and token in ("{", "<"):
            item_lines.append(line)
        elif depth == 0 and token not in ("item", ":", "[", "]", ",", ";"):
            raise PbtxtError(line, f"expected `item {{`, found `{token:.40}`")
        depth += (token in ("{", "<")) - (token in ("}", ">"))
        if depth > _MAX_DEPTH:
            raise PbtxtError(line, f"it is nested more than {_MAX_DEPTH} deep")
        if previous.isidentifier() and token[0] in "'\"-0123456789":
            tokens[line - 1].append(":")  # files written by hand may leave it out
        tokens[line - 1].append(_respelled(token, line))
        previous = token
        tokenizer.NextToken()
    return [" ".join(each) for each in tokens], item_lines


def _respelled(token: str, line: int) -> str:
    def escape(match: re.Match[str]) -> str:
        if match[1][0] in "uU":  # protobuf 4 misreads these
            return "".join(f"\\{byte:03o}" for byte in codecs.decode(match[0], "unicode_escape").encode())
        # protobuf would keep the backslash of an escape that it does not know.
        return match[0] if match[1] in "abfnrtvx\\'\"01234567" else {"?": "?", "X": "\\x"}[match[1]]

    if token[0] not in "'\"":
        return re.sub(r"^(-?)0+(?=\d+$)", r"\1", token)  # a padded id, such as 010, is not meant as octal
    try:
        return re.sub(r"\\(u.{4}|U.{8}|.)", escape, token)
    except (KeyError, ValueError):
        raise PbtxtError(line, "a name has an unknown escape (a backslash is written \\\\)") from None
