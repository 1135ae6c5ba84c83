"""Parses a label map in protobuf's text format. Pure, and without protobuf, which is slow to import."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(r"""(\s+|\#[^\r\n]*)|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|.""")
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|[xX]([0-9A-Fa-f]{1,2})|(u.{4}|U.{8})|(.))")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_CLOSERS = {"{": "}", "<": ">"}
_MAX_DEPTH = 64


class PbtxtError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Item(NamedTuple):
    line: int
    id: int
    name: str
    display_name: str  # one of the two names may be blank


def parse_label_map(text: str) -> list[Item]:
    """Fields that it does not know, such as `keypoints`, are passed over. Raises PbtxtError, and nothing else."""
    parser, items = _Parser(text), []
    for field in parser.message("", 0):
        if field.name != "item" or not isinstance(field.value, list):
            raise PbtxtError(field.line, f"`{field.name:.40}` stands where `item {{` belongs")
        items.append(_item(field.line, field.value))
    return items


class _Field(NamedTuple):
    line: int
    name: str
    value: "str | bytes | list[_Field]"  # a bare word, a string, or a message


def _item(line: int, fields: list[_Field]) -> Item:
    known: dict[str, _Field] = {}
    for field in fields:
        if field.name in ("id", "name", "display_name") and known.setdefault(field.name, field) is not field:
            raise PbtxtError(field.line, f"the item has a second {field.name}")
    id = known["id"].value if "id" in known else None
    if not isinstance(id, str) or not re.fullmatch(r"-?[0-9]{1,18}", id):
        raise PbtxtError(line, "the item has no whole number as its id")
    name, display_name = (_text(known[key]) if key in known else "" for key in ("name", "display_name"))
    if not (name or display_name):
        raise PbtxtError(line, "the item has no name")
    return Item(line, int(id), name, display_name)


def _text(field: _Field) -> str:
    if not isinstance(field.value, bytes):
        raise PbtxtError(field.line, f"the {field.name} needs straight quotes")
    try:
        return field.value.decode()
    except UnicodeDecodeError:
        raise PbtxtError(field.line, f"the escapes of the {field.name} are not UTF-8") from None


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match[1]:
            line += match[1].count("\n")
        else:
            yield line, match[0]


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._line, self._next = next(self._tokens, (1, ""))

    def _take(self) -> str:
        """Blank at the end."""
        token = self._next
        self._line, self._next = next(self._tokens, (self._line, ""))
        return token

    def _skip(self, *tokens: str) -> None:
        if self._next in tokens:
            self._take()

    def _unexpected(self, wanted: str) -> PbtxtError:
        if self._next in ("'", '"'):
            return PbtxtError(self._line, "a quote is not closed")
        found = f"`{self._next:.40}` stands" if self._next else "the file ends"
        return PbtxtError(self._line, f"{found} where {wanted} belongs")

    def message(self, closer: str, depth: int) -> list[_Field]:
        fields = []
        while self._next != closer:
            if not self._next.isidentifier():
                raise self._unexpected(f"a field or `{closer}`" if closer else "`item {`")
            line, name = self._line, self._take()
            self._skip(":")
            fields += self._values(line, name, depth)
            self._skip(",", ";")
        self._take()
        return fields

    def _values(self, line: int, name: str, depth: int) -> list[_Field]:
        if depth >= _MAX_DEPTH:
            raise PbtxtError(line, f"it is nested more than {_MAX_DEPTH} deep")
        if self._next in ("{", "<"):
            return [_Field(line, name, self.message(_CLOSERS[self._take()], depth + 1))]
        if self._next == "[":
            self._take()
            fields = []
            while self._next != "]":
                fields += self._values(self._line, name, depth + 1)
                self._skip(",")
            self._take()
            return fields
        strings = []
        while len(self._next) > 1 and self._next[0] in "'\"":
            strings.append(_unescaped(self._line, self._take()[1:-1]))
        if not strings and not re.match(r"[\w.+-]", self._next):
            raise self._unexpected("a number, or a name in straight quotes,")
        return [_Field(line, name, b"".join(strings) if strings else self._take())]


def _unescaped(line: int, text: str) -> bytes:
    def replacement(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, code_point, letter = match.groups()
        if code_point:
            return codecs.decode(match[0], "unicode_escape").encode()
        return bytes([_LETTERS[letter[0]] if letter else int(octal, 8) if octal else int(hexadecimal, 16)])

    try:
        return _ESCAPE.sub(replacement, text.encode())
    except (KeyError, ValueError):
        raise PbtxtError(line, "a name has an unknown escape (a backslash is written \\\\)") from None
