"""Imports TensorFlow, and describes a dataset's records in its terms. No other module imports TensorFlow."""

import os
from typing import Any

from tfbuild.errors import ConfigError
from tfbuild.model.index import Index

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


def feature_spec(index: Index) -> dict[str, Any]:
    """Returns the features that `tf.io.parse_single_example` needs for this dataset's records."""
    tf = import_tensorflow()
    types = {"bytes": tf.string, "int64": tf.int64, "float": tf.float32}
    return {
        key: tf.io.VarLenFeature(types[spec.type]) if spec.many else tf.io.FixedLenFeature((), types[spec.type])
        for key, spec in index.features.items()
    }


def compression_type(index: Index) -> str:
    """Returns the argument of that name that `tf.data.TFRecordDataset` needs for this dataset's shards."""
    return "GZIP" if index.settings.compression == "gzip" else ""
