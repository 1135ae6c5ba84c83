"""XML in whatever encoding it declares, with no entity expanded."""

import contextlib
import re
from functools import lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import XML, Element, ParseError, TreeBuilder, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from tfbuild.model.problems import BadExample
from tfbuild.parsing.json_files import MAX_DEPTH
from tfbuild.parsing.text_files import text_of
from tfbuild.text import decode_text, find_encoding

_SMALL = 1 << 20
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)["']""")
_NOT_MARKUP = r"<!--.*?-->|<!\[CDATA\[.*?\]\]>"
_UTF16_STARTS = {b"<\0?\0": "utf-16-le", b"\0<\0?": "utf-16-be"}  # of a declaration
# Windows writes these wider encodings under the older names.
_AS_WINDOWS_MEANS_IT = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}


class _Builder(TreeBuilder):
    """Builds a tree of limited depth, whose tags are in lower case and have no namespace."""

    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise BadExample(f"its XML is nested more than {MAX_DEPTH} deep. Flatten it")
        return super().start(_plain_tag(tag), attributes)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(_plain_tag(tag))


@lru_cache(1024)
def _plain_tag(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def parse_xml(data: bytes, encoding: str | None = None) -> Element:
    """Returns the root element. `encoding` is the source's setting. Raises BadExample."""
    return parse_piece(_text(data, encoding))


class DividedXml(NamedTuple):
    """A large document whose elements of one tag are kept as text, so that only those that changed need parsing."""

    text: str
    pieces: list[str]
    rest: Element


def divide_xml(data: bytes, tag: str, encoding: str | None = None) -> DividedXml:
    """The tag's elements are children of the root. Raises BadExample."""
    text, pieces = _text(data, encoding), list[str]()

    def take(match: re.Match[str]) -> str:
        if match[1]:
            pieces.append(match[1])
        return "" if match[1] else match[0]

    start = rf"""<{tag}(?=[\s/>])(?:[^>"']++|"[^"]*+"|'[^']*+')*+>"""
    element = rf"{start}(?:(?<=/>)|(?:[^<]++|{_NOT_MARKUP}|<(?!/?{tag}[\s/>]))*+</{tag}\s*>)"
    try:
        rest = parse_piece(re.sub(rf"{_NOT_MARKUP}|({element})", take, text, flags=re.DOTALL))
    except BadExample as error:
        raise error_in_whole(text) or error from None
    # The pattern misses a tag in capitals, or with a namespace.
    return DividedXml(text, pieces + [tostring(each, "unicode") for each in rest.iterfind(tag)], rest)


def error_in_whole(text: str) -> BadExample | None:
    """Call it when a piece is malformed. Its error gives the line in the file."""
    try:
        parse_piece(text)
    except BadExample as error:
        return error
    return None


def _text(data: bytes, encoding: str | None) -> str:
    """Decodes the file, since expat knows few encodings. The setting is for a declaration that is missing or untrue."""
    text = None
    with contextlib.suppress(UnicodeError, LookupError):
        if declared := _declared_encoding(data):
            text = decode_text(data, declared)
    if not (text := (text or text_of(data, None, encoding)).strip()):
        raise BadExample("its XML file is empty. Restore it, or export it again")
    return text


def parse_piece(text: str) -> Element:
    """Raises BadExample."""
    try:
        if (plain := _parse_plain(text)) is not None:
            return plain
        parser = DefusedXMLParser(target=_Builder())
        parser.feed(text)
        root: Element = parser.close()
    except DefusedXmlException:
        raise BadExample("its XML defines an entity, and entities are never expanded. Write the text out") from None
    except ParseError as error:
        raise BadExample(f"its XML is not well-formed ({error}). Correct it, or export it again") from None
    return root


def _parse_plain(text: str) -> Element | None:
    """Parses a small, well-formed text five times as fast. Without a DOCTYPE, it can define no entity."""
    if len(text) > _SMALL or "<!DOCTYPE" in text:
        return None
    try:
        level = [root := XML(text)]
    except ParseError:
        return None
    for element in (elements := list(root.iter())):
        element.tag = _plain_tag(element.tag)
    if len(elements) <= MAX_DEPTH:
        return root
    for _ in range(MAX_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    return None


def _declared_encoding(data: bytes) -> str | None:
    if not (declared := _DECLARED.match(data)):
        return _UTF16_STARTS.get(data[:4])
    name: str = find_encoding(declared[1].decode()).codec_info.name
    # .NET declares UTF-16 in files of UTF-8. A declaration that is readable as ASCII is never that.
    return "utf-8" if name.startswith(("utf-16", "utf-32", "ascii")) else _AS_WINDOWS_MEANS_IT.get(name, name)
