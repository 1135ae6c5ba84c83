"""Imports TensorFlow, and describes a dataset's records in its terms. No other module imports TensorFlow."""

import functools
import os
import sys
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeVar

from tfbuild.errors import ConfigError
from tfbuild.model.index import Index

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


def import_tensorflow(purpose: str = "this") -> Any:
    """Returns the `tensorflow` module. Importing it takes seconds, so a build never calls this."""
    was_unset = _LOG_LEVEL not in os.environ
    os.environ.setdefault(_LOG_LEVEL, "3")  # its start-up is noisy
    try:
        import tensorflow
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs TensorFlow, which cannot be imported ({error}). Run `pip install tensorflow`. "
            "`tfbuild.open_dataset` reads the shards without it."
        ) from None
    finally:
        if was_unset:
            del os.environ[_LOG_LEVEL]
    return tensorflow


def unconverted(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps AutoGraph out of a function that TensorFlow may trace, and does not import TensorFlow for that.

    AutoGraph rewrites all that a traced function calls. At a method of `os.environ` it gives up, with a warning that
    shows the whole environment. It also rewrites `call`, which must therefore call nothing else.
    """

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        autograph = getattr(sys.modules.get("tensorflow"), "autograph", None)
        kept = autograph.experimental.do_not_convert(function) if autograph else function
        return kept(*arguments, **options)

    return call


def parse(payload: Any, index: Index, keys: Collection[str]) -> dict[str, Any]:
    """Returns some features of a `tf.train.Example`, as dense tensors."""
    tf = import_tensorflow()
    types = {"bytes": tf.string, "int64": tf.int64, "float": tf.float32}
    wanted = {
        key: tf.io.VarLenFeature(types[spec.type]) if spec.many else tf.io.FixedLenFeature((), types[spec.type])
        for key, spec in index.features.items()
        if key in keys
    }
    parsed = tf.io.parse_single_example(payload, wanted)
    return {key: value.values if index.features[key].many else value for key, value in parsed.items()}


def compression_type(index: Index) -> str:
    """Returns the argument of that name that `tf.data.TFRecordDataset` needs for this dataset's shards."""
    return "GZIP" if index.settings.compression == "gzip" else ""
