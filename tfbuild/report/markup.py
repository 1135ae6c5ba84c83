"""HTML in which text is escaped unless it is known to be markup."""

import html
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tfbuild.text import printable

_LONGEST_TEXT = 400
_VOID = ("img", "input", "meta", "link")


class Markup(str):
    """Made by `tag`, or written in this package. Never a user's text."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """`name` may end in classes, as in "td.number". An _ in an attribute's name stands for a -."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(filter(None, classes)) or None, **attributes}
    texts = {key: f"{value:.5g}" if isinstance(value, int | float) else value for key, value in attributes.items()}
    written = "".join(f' {key.replace("_", "-")}="{_joined(text)}"' for key, text in texts.items() if text is not None)
    return Markup(f"<{name}{written}>" + ("" if name in _VOID else f"{_joined(children)}</{name}>"))


def _joined(content: Content) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    if isinstance(content, str):
        half = _LONGEST_TEXT // 2
        return html.escape(printable(content if len(content) <= 2 * half else f"{content[:half]}…{content[-half:]}"))
    return f"{content:,}" if isinstance(content, int) else "".join(map(_joined, content))


def table(columns: Sequence[tuple[Content, str]], rows: Iterable[Sequence[Content]]) -> Markup:
    """Each column has a heading and a class."""
    head = tag("tr", (tag(f"th.{kind}", heading) for heading, kind in columns))
    body = (tag("tr", (tag(f"td.{kind}", cell) for cell, (_, kind) in zip(row, columns, strict=True))) for row in rows)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)), tabindex="0")


def swatch(colour: str, *text: Content) -> Markup:
    return tag("span.key", tag(f"i.{colour}"), tag("bdi", text))


def bar(parts: Iterable[tuple[str, float]], length: float = 1) -> Markup:
    """Colours side by side, each as wide as its amount. `length` is the share of the room that they fill."""
    pieces = (tag(f"i.{colour}", style=f"flex:{amount}") for colour, amount in parts if amount)
    return tag("div.bar", pieces, style=f"width:{length:.1%}")
