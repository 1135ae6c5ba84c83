"""Checks the values that a step returns, and converts them to what records hold.

Each check raises BadExample, with words that follow the field's name. Numpy is imported late, as in `fields.py`.
"""

import io
from array import array
from typing import Any

from msgspec import msgpack

from tfbuild.kinds.layouts import Feature
from tfbuild.model.problems import BadExample
from tfbuild.parsing.values import typed_values
from tfbuild.text import counted, nfc


def unfit(value: Any, wanted: str) -> BadExample:
    if hasattr(value, "shape") and hasattr(value, "dtype") and value.shape:
        return BadExample(f"is an array of {value.dtype} with the shape {tuple(value.shape)}. Return {wanted}")
    return BadExample(f"is {value!r:.60}. Return {wanted}")


def as_numbers(value: Any) -> Any:
    import numpy

    try:
        numbers = numpy.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:  # the last two are for a tensor on a GPU, or with gradients
        raise BadExample(f"is no array of numbers ({error!s:.200}). Convert it") from None
    if numbers.dtype.kind not in "biufc" or numbers.itemsize > (16 if numbers.dtype.kind == "c" else 8):
        raise unfit(value, "an array of numbers")
    return numbers


def as_builtin(value: Any) -> Any:
    """Turns arrays and their numbers into Python's own."""
    if getattr(value, "ndim", 0) > 1:
        raise unfit(value, 'one value or a flat list, or give the feature type = "array"')
    if hasattr(value, "tolist"):
        return value.tolist()
    if not isinstance(value, list | tuple):
        return value
    return list(value if {*map(type, value)} <= {int, float, str} else map(as_builtin, value))


def as_values(feature: Feature, value: Any) -> list[Any]:
    types: Any = str if feature.is_text else str | bytes if feature.type == "bytes" else int | float
    wanted = {"bytes": "text" if feature.is_text else "text or bytes", "int64": "whole numbers"}
    try:
        if all(issubclass(each, types) for each in {*map(type, value if isinstance(value, list) else [value])}):
            values = typed_values("", feature.type, value)
            return array("f", values).tolist() if feature.type == "float" else values
    except BadExample:
        pass
    raise unfit(value, wanted.get(feature.type, "finite numbers"))


def as_class_names(value: Any) -> tuple[str, ...]:
    if not isinstance(names := as_builtin(value), list):
        raise unfit(value, "a list of class names")
    for name in names:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise unfit(name, "a class by its name, as text")
    return tuple(map(nfc, names))


def as_plain_data(value: Any) -> bytes:
    import numpy

    def saved(value: Any) -> Any:
        if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "OSU":
            return value.tolist()
        numpy.save(file := io.BytesIO(), as_numbers(value))
        return msgpack.Ext(0, file.getvalue())

    try:
        return msgpack.encode(value, enc_hook=saved)
    except (OverflowError, RecursionError, TypeError, ValueError):
        raise unfit(value, "arrays, numbers, texts, or lists and dicts of those") from None


def as_box_edges(value: Any) -> Any:
    boxes = as_numbers(value)
    if boxes.size and boxes.shape[1:] != (4,):
        raise unfit(boxes, "a row of ymin, xmin, ymax and xmax for each box")
    boxes = boxes.reshape(-1, 4).astype("float32")
    is_valid = ((boxes >= -1e-6) & (boxes <= 1 + 1e-6)).all(axis=1) & (boxes[:, :2] < boxes[:, 2:]).all(axis=1)
    if not is_valid.all():
        row = ", ".join(f"{each:g}" for each in boxes[~is_valid][0])
        raise BadExample(f"has the row {row}. Give ymin, xmin, ymax and xmax in 0..1, with some area between them")
    return boxes.clip(0, 1)


def as_box_masks(value: Any, count: int, size: tuple[int, ...]) -> tuple[list[bytes], Any]:
    """Returns a PNG and the area of each."""
    from tfbuild.kinds.masks import encode_plane

    masks, wanted = as_numbers(value), (count, *size[::-1])
    if masks.shape != wanted and (count or len(masks)):
        raise BadExample(f'needs "masks" of the shape {wanted}, and has {masks.shape}. Return a mask for each box')
    planes = (masks.reshape(wanted) != 0).astype("uint8")
    return [encode_plane(each, size=(size[0], size[1])) for each in planes], planes.sum(axis=(1, 2))


def as_values_by_box(feature: Feature, value: Any, count: int, given: dict[str, Any], count_before: int) -> list[Any]:
    """Flags that are all 0 need not be returned with other boxes."""
    values, is_flag = as_values(feature, as_builtin(value)), feature.key.endswith(("/is_crowd", "/difficult"))
    if is_flag and not any(values):
        return [0] * count
    had = len(given.get(feature.key, ()))
    each = 1 if is_flag else had // count_before if had and count_before else len(values) // max(count, 1)
    if len(values) != each * count:
        raise BadExample(f'has {counted(count, "row")}, but "{feature.key}" has {len(values)} values. Return both')
    return values
