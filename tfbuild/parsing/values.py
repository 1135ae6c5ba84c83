"""Turns what an annotation says into numbers and the other types that a feature holds."""

import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from tfbuild.model.index import FeatureType
from tfbuild.model.problems import BadExample

_MAX_FLOAT32 = 3.4028234e38
_MAX_INT64 = 2**63 - 1

_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[ '\u2019\xa0\u202f][0-9]{3})+(?:[.,][0-9]*)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?P<mark>[.,])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?:(?!(?P=mark))[.,][0-9]*)?")
_FLAGS = dict.fromkeys(("", "0", "false", "no", "none", "unspecified"), 0) | dict.fromkeys(("1", "true", "yes"), 1)


def typed_values(name: str, kind: FeatureType, value: Any) -> list[Any]:
    """Returns a value or a list of them as a list of the feature's type. `name` is for the message."""
    values = value if isinstance(value, (list, tuple)) else (value,)
    try:
        return list(values) if _are_typed(kind, values) else list(map(_CONVERTERS[kind], values))
    except (TypeError, ValueError, OverflowError):
        wanted = {"bytes": "text", "int64": "a whole number", "float": "a finite number"}[kind]
        raise BadExample(f"{name} is {value!r:.60}, which is not {wanted}. Correct it") from None


def _are_typed(kind: FeatureType, values: Iterable[Any]) -> bool:
    """Most numbers need no converting, and this takes a third of the time."""
    plain, limit = (float, _MAX_FLOAT32) if kind == "float" else (int, _MAX_INT64)
    for each in values:  # noqa: SIM110 - `all` is slower
        if kind == "bytes" or type(each) is not plain or not -limit <= each <= limit:
            return False
    return True


def as_list(value: Any) -> list[Any]:
    """Returns a list as it is, None as an empty one, and anything else as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        raise TypeError
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a writer of JSON may spell 7 as 7.0
    return msgspec.json.encode(value, order="sorted")


def _int64(value: Any) -> int:
    if isinstance(value, str):
        value = int(value) if value.strip().lstrip("+-").isdigit() else float(value)
    if (whole := int(value)) != value or not -_MAX_INT64 - 1 <= whole <= _MAX_INT64:
        raise ValueError
    return whole


def _float(value: Any) -> float:
    if not math.isfinite(number := float(value)) or abs(number) > _MAX_FLOAT32:
        raise ValueError
    return number


_CONVERTERS = {"bytes": _bytes, "int64": _int64, "float": _float}


# Numbers as people write them: 12.5, 12,5 or 1 250


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the marks that some cell shows to be decimal, as 1,234 does not and 12,5 does."""
    marks = set()
    for cell in cells:
        if ("," in cell or "." in cell) and not _EITHER_WAY.fullmatch(cell):
            mark = cell[max(cell.rfind(","), cell.rfind("."))]
            if mark not in marks and cell.count(mark) == 1 and _respelt(cell) is not None:
                marks.add(mark)
    return marks


def numeral(name: str, text: str, decimal: str = ".", thousands: str = "") -> str:
    """Returns a number as Python spells it. The two marks say what 1,234 and 1.234 mean. Raises BadExample."""
    if text.isdigit() and text.isascii():
        return text
    if _EITHER_WAY.fullmatch(text):
        if text[-4] == decimal:
            return text.replace(",", ".")
        if text[-4] == thousands:
            return text.replace(thousands, "")
        raise BadExample(
            f'{name} is "{text}", where "{text[-4]}" may mark decimals or thousands. '
            f"Write {text.replace(text[-4], '')} or {text}0"
        )
    if (spelt := _respelt(text)) is None:
        raise BadExample(
            f'{name} is "{text:.60}", which is not a number. Correct it' if text else f"has no {name}. Add it"
        )
    return spelt


def is_numeral(text: str) -> bool:
    return _respelt(text) is not None


def flag(name: str, text: str) -> int:
    """Returns a yes or no, such as `difficult`, as 1 or 0."""
    word = text.lower()
    return _FLAGS[word] if word in _FLAGS else int(float(numeral(name, text)) != 0)


def _respelt(text: str) -> str | None:
    if _PLAIN.fullmatch(text):
        return text
    text = text.replace("\u2212", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[^-+0-9.,]", "", text)
    elif not _EITHER_WAY.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped["mark"], "")
    text = text.replace(",", ".")
    return text if _PLAIN.fullmatch(text) else None
