"""How a row gives several classes or captions: as a list in one cell, or with a column of 0 and 1 for each class."""

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tfbuild.model.problems import BadExample

_YES = re.compile(r"(?i)\+?1(?:[.,]0+)?|true|yes")
_NO = re.compile(r"(?i)0(?:[.,]0+)?|false|no")
_MINUS_ONE = re.compile(r"[-\u2212]1(?:[.,]0+)?")
_BRACKETED = re.compile(r"(?s)\[[^{\[]*\]|\([^()]*,[^()]*\)")
_PLURAL = re.compile(r"(?i)labels|tags|classes|categories|genres|attributes|ids$")


def is_yes_or_no(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell) or _MINUS_ONE.fullmatch(cell))


def is_yes(cell: str) -> bool:
    return bool(_YES.fullmatch(cell))


def marked_classes(cells: Mapping[str, str]) -> list[str]:
    """Returns the classes whose cell says yes. Raises BadExample.

    No may be 0, -1 or a blank, but only one of them in a row: beside a 0, the other two mean "unknown".
    """
    others = {name: cell for name, cell in cells.items() if not is_yes(cell)}
    no = next((each for each in (_NO, _MINUS_ONE) if any(map(each.fullmatch, others.values()))), None)
    for name, cell in others.items():
        if not (no.fullmatch(cell) if no else not cell and len(others) < len(cells)):
            written = f'"{cell:.60}"' if cell else "blank"
            raise BadExample(f'its column "{name}" is {written}. Write 1 if the image has that class, or else 0')
    return sorted(cells.keys() - others.keys())


def split_labels(cell: str, separator: str | None) -> list[str]:
    """Returns the classes in a cell. With a separator, it may be written as a list, such as ['cat', 'dog']."""
    if not separator:
        return [cell] if cell else []
    is_list = _BRACKETED.fullmatch(cell)
    parts = (part.strip() for part in (cell[1:-1] if is_list else cell).split(separator.strip() or None))
    return [name for part in parts if (name := part[1:-1] if is_list and part[:1] in "'\"" else part)]


def texts_in(cell: str) -> list[str]:
    """Returns the captions in a cell, which may be a list as JSON or pandas writes it."""
    for parse in (json.loads, ast.literal_eval) if cell[:2] in ('["', "['", "[]") else ():
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(texts := parse(cell), list) and all(isinstance(text, str) for text in texts):
                return [text.strip() for text in texts if text.strip()]
    return [cell.replace("\r\n", "\n").replace("\r", "\n")] if cell else []


def likely_separator(cells: Collection[str], heading: str) -> str | None:
    """Returns what seems to divide the classes in a column's distinct cells, or None if each seems to be one class."""
    if cells and all(cell[0] == "[" and _BRACKETED.fullmatch(cell) for cell in cells):
        return " " if any(re.search(r"['\"\d] +['\"\d]", cell) for cell in cells) else ","  # NumPy writes no commas
    for mark in "|;, ":
        if not (lists := [parts for cell in cells if len(parts := split_labels(cell, mark)) > 1]):
            continue
        uses = Counter(part for cell in cells for part in {*split_labels(cell, mark)})
        are_classes = _most(all(part in cells or part.isdigit() for part in parts) for parts in lists)
        are_shared = _most(any(uses[part] > 1 for part in parts) for parts in lists)
        is_plural = bool(_PLURAL.search(heading))
        if mark in "|;" or are_classes or (is_plural and (are_shared or mark == ",")):
            return mark
    return None


def _most(answers: Iterable[bool]) -> bool:
    counts = Counter(answers)
    return counts[True] > counts[False]
