"""Turns what an annotation says into the type that a feature holds, or says why it cannot."""

import math
from typing import Any

import msgspec

from tfbuild.model.index import FeatureType
from tfbuild.model.problems import BadExample

_MAX_FLOAT32 = 3.4028234e38


def typed_values(name: str, kind: FeatureType, value: Any) -> list[Any]:
    """Returns a value or a list of them as a list of the feature's type. `name` is for the message."""
    values = value if isinstance(value, list | tuple) else (value,)
    try:
        return list(map(_CONVERTERS[kind], values))
    except (TypeError, ValueError, OverflowError):
        wanted = {"bytes": "text", "int64": "a whole number", "float": "a finite number"}[kind]
        raise BadExample(f"{name} is {value!r:.60}, which is not {wanted}. Correct it") from None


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
    if (whole := int(value)) != value or not -(2**63) <= whole < 2**63:
        raise ValueError
    return whole


def _float(value: Any) -> float:
    if not math.isfinite(number := float(value)) or abs(number) > _MAX_FLOAT32:
        raise ValueError
    return number


_CONVERTERS = {"bytes": _bytes, "int64": _int64, "float": _float}
