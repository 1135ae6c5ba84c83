"""How a row gives several classes or captions: as a list in one cell, or with a column of 0 and 1 for each class."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from tfbuild.model.problems import BadExample
from tfbuild.parsing.samples import mostly
from tfbuild.parsing.tables import TableError, literal

_YES = re.compile(r"(?i)\+?1(?:[.,]0*)?(?:e\+?0+)?|true|yes")
_NO = re.compile(r"(?i)0(?:[.,]0*)?(?:e\+?0+)?|false|no")
_MINUS_ONE = re.compile(r"[-\u2212]1(?:[.,]0*)?(?:[eE]\+?0+)?")
_DIGIT = re.compile(r"[01](?:\.0*)?|True|False")
_NUMPY_LIST = re.compile(r"\[(?:\s*+(?:'[^'\\]*+'|[-+.\deE]++)(?![^\s\]]))*+\s*\]")  # it has no commas
_PLURAL = re.compile(r"(?i)labels|tags|classes|categories|genres|attributes|ids$")


def is_yes_or_no(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell) or _MINUS_ONE.fullmatch(cell))


def is_yes(cell: str) -> bool:
    return bool(_YES.fullmatch(cell))


def is_minus_one(cell: str) -> bool:
    return bool(_MINUS_ONE.fullmatch(cell))


def marked_classes(cells: Mapping[str, str]) -> list[str]:
    """Returns the classes whose cell says yes. Raises BadExample.

    No may be 0, -1 or a blank, but only one of them in a row: beside a 0, the other two mean "unknown".
    """
    others = {name: cell for name, cell in cells.items() if not is_yes(cell)}
    no = next((each for each in (_NO, _MINUS_ONE) if any(map(each.fullmatch, others.values()))), None)
    for name, cell in others.items():
        if not (no.fullmatch(cell) if no else not cell and len(others) < len(cells)):
            written = f'"{cell:.60}"' if cell else "blank"
            raise BadExample(f'its column "{name}" is {written}. Write 1 if the example has that class, or else 0')
    return sorted(cells.keys() - others.keys())


def items_of(cell: str) -> list[str] | None:
    """Returns the items of a list as JSON or pandas writes it, or None if the cell is no such list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if _NUMPY_LIST.fullmatch(cell):
        return [quoted or bare for quoted, bare in re.findall(r"'([^']*)'|([^\s']+)", cell[1:-1])]
    if isinstance(items := literal(cell), list) and all(isinstance(item, str | int | float) for item in items):
        return [text for item in items if (text := str(item).strip())]
    return None


def split_labels(cell: str, separator: str | None) -> list[str]:
    """Returns the classes in a cell, which may be a list such as ['cat', 'dog'] unless the separator is ""."""
    if separator == "":
        return [cell] if cell else []
    names = _parts(cell, separator)
    return [str(at) for at, name in enumerate(names) if is_yes(name)] if _is_multi_hot(names) else names


def _parts(cell: str, separator: str | None) -> list[str]:
    if (items := items_of(cell)) is not None:
        return items
    inner = cell[1:-1] if separator and cell[:1] == "[" and cell[-1] == "]" else cell
    parts = inner.split(separator.strip() or None) if separator else [inner]
    return [name for part in parts if (name := part.strip())]


def _is_multi_hot(items: list[str]) -> bool:
    return len(items) > 2 and all(map(_DIGIT.fullmatch, items))  # no list of ids repeats one


def is_pair_of_flags(items: list[str]) -> bool:
    """Such a pair may be two ids, or a yes or no for each of two classes."""
    return len(items) == 2 and all(map(is_yes_or_no, items))


def check_lists(cells: Collection[str], separator: str | None, heading: str) -> None:
    """Raises TableError if a column's distinct cells, taken together, would be misread as lists of classes."""
    if separator is None and (mark := likely_separator(cells, heading)):
        raise TableError(
            f'seems to have several classes in a cell of "{heading}". '
            f'Set separator = "{mark}" on its source, or separator = "" if each cell is one class'
        )
    lists = {cell: items for cell in cells if (items := _parts(cell, separator))}
    if len(lists) > 1 and all(map(is_pair_of_flags, lists.values())):
        raise TableError(
            f'has pairs of 0 and 1 in "{heading}", which may be two ids or a yes or no for each of two classes. '
            "Give each class a column of its own"
        )
    if hot := min((cell for cell, items in lists.items() if _is_multi_hot(items)), default=None):
        length = len(lists[hot])
        for odd in sorted(cell for cell, items in lists.items() if len(items) != length or not _is_multi_hot(items)):
            raise TableError(
                f'has both "{hot:.60}" and "{odd:.60}" in "{heading}". '
                "Write each cell as a list of ids with none twice, or each with a 0 or a 1 for every class"
            )


def texts_in(cell: str) -> list[str]:
    """Returns the captions in a cell."""
    texts = items_of(cell) if cell[:2] in ('["', "['", "[]") else None
    return [text.replace("\r\n", "\n").replace("\r", "\n") for text in ([cell] if texts is None else texts) if text]


def likely_separator(cells: Collection[str], heading: str) -> str | None:
    """Returns what seems to divide the classes in a column's distinct cells, or None if each seems to be one class."""
    cells = {cell for cell in cells if items_of(cell) is None}
    for mark in "|;, ":
        if not (lists := [split_labels(cell, mark) for cell in cells if mark in cell.strip(mark)]):
            continue
        uses = Counter(part for cell in cells for part in {*split_labels(cell, mark)})
        are_classes = mostly(all, [[part in cells or part.isdigit() for part in parts] for parts in lists])
        are_shared = mostly(bool, [uses[part] > 1 for parts in lists for part in parts]) or "tags" in heading.lower()
        is_plural = bool(_PLURAL.search(heading))
        if mark in "|;" or are_classes or (is_plural and (are_shared or mark == ",")):
            return mark
    return None
