"""Joins examples into batches, in the same way for `tfbuild.collate` and for `load`.

The rules go by the names in an example, since `collate` gets nothing else, and a user may have changed the values.
"""

import importlib
import math
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy

from tfbuild.errors import ConfigError
from tfbuild.kinds.resizing import DIFFERENT_RANKS
from tfbuild.readers.tensorflow_io import import_tensorflow, unconverted

_SIZE_REMEDY = "so they make no batch. Pass size=(height, width) to"


def _fill_of(name: str, dtype: numpy.dtype[Any]) -> Any:
    """Returns what a list is padded with. For a label or a target, 0 would pass for an answer."""
    if dtype.kind in "OS":
        return b""
    if dtype.kind in "if" and name.endswith(("label", "labels")):
        return -1
    return math.nan if dtype.kind == "f" and name.rpartition("/")[2] == "target" else dtype.type()


def _is_picture(name: str, dtype: numpy.dtype[Any], shape: Sequence[int | None], names: Collection[str]) -> bool:
    """Pictures are never padded here, since their boxes would no longer fit."""
    is_rgb = dtype == numpy.uint8 and len(shape) == 3 and shape[2] == 3 and f"{name}/shape" not in names
    return is_rgb or (name == "image" and len(shape) > 1)


def _is_sound(name: str, shape: Sequence[int | None], names: Collection[str]) -> bool:
    return f"{name}/rate" in names and len(shape) > 0


def collate(examples: Sequence[Mapping[str, Any]], *, tensors: bool | None = None) -> dict[str, Any]:
    """Makes a batch of the items of `open_dataset`, as PyTorch's `collate_fn` or Grain's `batch_fn`.

    Lists and sounds are padded to the longest, and labels with -1. A sound `NAME` gains `NAME/length`. Texts come as
    lists. Numbers come as PyTorch's tensors if one of its loaders is asking, and otherwise as numpy arrays, unless
    `tensors` says which.
    """
    if not len(examples) or not all(
        isinstance(each, Mapping) and each.keys() == examples[0].keys() for each in examples
    ):
        raise ConfigError("collate takes a list of dicts with the same keys, such as the items of open_dataset.")
    batch: dict[str, Any] = {}
    for name in (names := examples[0].keys()):
        values = [each[name] for each in examples]
        if isinstance(values[0], str | bytes):
            batch[name] = values
            continue
        if (texts := _padded_texts(values)) is not None:
            batch[name] = texts
            continue
        arrays = list(map(numpy.asarray, values))
        stacked = _stacked(name, arrays, names)
        batch[name] = stacked.tolist() if stacked.dtype.kind in "OSU" else stacked
        if _is_sound(name, arrays[0].shape, names):
            batch[f"{name}/length"] = numpy.array(list(map(len, arrays)), numpy.int64)
    if not (_is_called_by_pytorch() if tensors is None else tensors):
        return batch
    tensor_of = importlib.import_module("torch").from_numpy
    return {name: value if isinstance(value, list) else tensor_of(value) for name, value in batch.items()}


def _padded_texts(values: list[Any]) -> list[list[Any]] | None:
    """Returns None unless these are lists of texts, or of nothing. Numpy would cut the zero bytes off their ends."""
    if not all(isinstance(each, list) for each in values):
        return None
    first = next((each[0] for each in values if each), "")
    if not isinstance(first, str | bytes):
        return None
    longest = max(map(len, values))
    return [each + [first[:0]] * (longest - len(each)) for each in values]


def _stacked(name: str, arrays: list[Any], names: Collection[str]) -> Any:
    shapes = list(dict.fromkeys(each.shape for each in arrays))
    if len(shapes) == 1:
        return numpy.ascontiguousarray(numpy.stack(arrays))
    differ = f'the examples have "{name}" in the shapes {shapes[0]} and {shapes[1]},'
    dtype = numpy.result_type(*{each.dtype for each in arrays})
    if _is_picture(name, dtype, shapes[0], names):
        raise ConfigError(f"{differ} {_SIZE_REMEDY} open_dataset.")
    if len(set(map(len, shapes))) > 1:
        raise ConfigError(f'"{name}" has more axes in some examples than in others. Give them all the same number.')
    padded = numpy.full((len(arrays), *numpy.max(shapes, axis=0)), _fill_of(name, dtype), dtype)
    is_sound = _is_sound(name, shapes[0], names)
    for row, array in zip(padded, arrays, strict=True):
        is_mono = is_sound and array.shape[1:] == (1,)  # which plays in every channel
        row[slice(len(array)) if is_mono else tuple(map(slice, array.shape))] = array
    return padded


def _is_called_by_pytorch() -> bool:
    """That PyTorch is imported says nothing, since a program may read through Grain as well."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "torch" in sys.modules and any(name.startswith(("torch.utils.data.", "torchdata.")) for name in modules)


def batched(elements: Any, batch_size: int) -> Any:
    """Does for a `tf.data.Dataset` what `collate` does."""
    tf, specs = import_tensorflow(), elements.element_spec
    if not isinstance(specs, dict) or all(spec.shape.is_fully_defined() for spec in specs.values()):
        return elements.batch(batch_size)
    for name, spec in specs.items():
        if spec.shape.rank is None:
            raise ConfigError(f'"{name}" {DIFFERENT_RANKS}')
    dtypes = {name: numpy.dtype(spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
    free = {name: spec.shape for name, spec in specs.items() if not spec.shape.is_fully_defined()}
    pictures = [name for name, shape in free.items() if _is_picture(name, dtypes[name], shape, specs)]
    sounds = [name for name, shape in free.items() if _is_sound(name, shape, specs)]
    mixed = [name for name in sounds if free[name].rank == 2 and free[name][1] is None]  # in their channels

    def measured(element: Any) -> Any:
        lengths = {f"{name}/length": tf.shape(element[name], tf.int64)[0] for name in sounds}
        return element | lengths, {name: tf.shape(element[name]) for name in (*pictures, *mixed)}

    def checked(batch: Any, shapes: Any) -> Any:
        for name in mixed:
            batch[name] = tf.where(shapes[name][:, 1, None, None] == 1, batch[name][..., :1], batch[name])
        checks = [
            tf.debugging.Assert(
                tf.reduce_all(each == each[:1]),
                [f'the examples have "{name}" in different shapes, {_SIZE_REMEDY} tfbuild.load.'],
            )
            for name, each in shapes.items()
            if name in pictures
        ]
        with tf.control_dependencies(checks):
            return {name: tf.identity(value) for name, value in batch.items()}

    fills = {name: tf.constant(_fill_of(name, dtypes[name]), spec.dtype) for name, spec in specs.items()}
    fills |= {f"{name}/length": tf.constant(0, tf.int64) for name in sounds}
    padded = elements.map(unconverted(measured)).padded_batch(
        batch_size, None, (fills, dict.fromkeys((*pictures, *mixed), 0))
    )
    return padded.map(unconverted(checked))
