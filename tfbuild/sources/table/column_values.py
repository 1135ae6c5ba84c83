"""Tells a column of classes from one of captions, measurements or other values. A build only words its advice by it."""

import re
from collections.abc import Callable, Sequence

from tfbuild.parsing.numerals import is_numeral

_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(?:[eE][-+]?\d+)?|[-+]?\d[.\d]*[eE]-\d+")
_JSON = re.compile(r"(?s)\{.*\}|\[.*\]")
_NUMBERS = re.compile(r"(?:\S+\s+)?(?:[-+.\d]+[\s,;]+){3}[-+.\d]+\b.*")  # a box, a polygon or a run-length mask
_DATE = re.compile(r"\d{4}[-/:]\d\d[-/:]\d\d(?:[T ].*)?")
_PROSE_HEADING = re.compile(r"(?i)caption|text|descri|sentence|prompt|comment|question|title")
_MEASURE_HEADING = re.compile(r"(?i)size|count|bytes|width|height|area")
_FEW = 20  # in fewer rows, classes need not repeat


def why_not_classes(values: Sequence[str], heading: str | None) -> str:
    """Returns what a column holds in place of classes, or "". `heading` is None if it is a usual one for classes."""

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(value)) for value in values) > len(values)

    distinct = len(set(values))
    seldom_repeat = distinct > 0.9 * len(values)
    if mostly(_JSON.fullmatch):
        return "JSON text"
    if mostly(is_numeral) and any(map(_FRACTION.fullmatch, values)):
        return "fractions"
    if mostly(_NUMBERS.fullmatch):
        return "lists of numbers"
    if mostly(lambda value: "://" in value):
        return "URLs"
    is_prose = heading is not None and _PROSE_HEADING.search(heading)
    if mostly(lambda value: len(value.split()) > 3) and (is_prose or seldom_repeat):
        return "captions"
    if mostly(lambda value: " " in value) and is_prose and seldom_repeat:
        return "captions"
    if heading is None:
        return ""
    if re.search(r"(?i)caption", heading):
        return "captions"
    if mostly(_DATE.fullmatch):
        return "dates"
    if _MEASURE_HEADING.search(heading) and mostly(is_numeral):
        return "measurements"
    return "another value in each row" if distinct == len(values) >= _FEW else ""
