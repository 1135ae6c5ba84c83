"""An array as a kind of file. A record holds its raw values, its shape and its type. `arrays.py` reads the files."""

import math
from typing import Any

from msgspec import Struct, msgpack

from tfbuild.errors import TfbuildError
from tfbuild.kinds.base import Context, Description, Drawing, Measure, Parts, Writing
from tfbuild.kinds.geometry import Size, Transform, has_shape
from tfbuild.kinds.image_kind import Picture
from tfbuild.kinds.layouts import Role
from tfbuild.model.index import FeatureSpec
from tfbuild.model.names import IMAGE_EXTENSIONS
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings

_SIGNED = {"uint32": "int32", "uint64": "int64"}  # `decode_raw` lacks the unsigned ones
_SMALLEST_MAP = 16


class _Facts(Struct, array_like=True, gc=False):
    shape: tuple[int, ...]
    dtype: str
    bytes: int
    size: Size | None  # as a picture, if it has rows and columns
    orientation: int
    rows: int = 0
    is_image_file: bool = False


_unpack = msgpack.Decoder(_Facts).decode


class _Array(Picture):
    name, parts, spent = "array", ("@content", "@shape", "@dtype"), ("@shape", "@dtype")
    extensions = IMAGE_EXTENSIONS | {"npy", "npz"}
    pixels = "values"

    def as_file(self, value: Any, rate: Any) -> bytes:
        from tfbuild.kinds.arrays import as_npy

        return as_npy(value)

    def check(self, data: bytes, settings: ImageSettings, trusted: bool) -> tuple[_Facts, str]:
        from tfbuild.kinds.arrays import is_npy, open_array

        shape, dtype, load, rows, orientation = open_array(data)
        if not trusted:
            load()
        length = math.prod(shape) * dtype.itemsize
        return _Facts(shape, dtype.name, length, size_of(shape, rows), orientation, rows, not is_npy(data)), ""

    def successor(self, facts: bytes, shape: tuple[int, ...], dtype: str, rows: int) -> bytes:
        """Returns the facts of an array that takes the place of a file, or of none. They serve only for `spec`."""
        is_image_file = bool(facts) and _unpack(facts).is_image_file
        return msgpack.encode(_Facts(shape, dtype, 0, size_of(shape, rows), 1, rows, is_image_file))

    def spec(self, facts: bytes, image: Size | None) -> FeatureSpec:
        info = _unpack(facts)
        is_picture = info.size and (info.is_image_file or (image and covers(info.size, image)))
        return FeatureSpec("bytes", dtypes=(info.dtype,), shape=info.shape, rows=(info.rows if is_picture else -1,))

    def stored_size(self, facts: bytes, size: int) -> int:
        return _unpack(facts).bytes

    def frame(self, facts: bytes, settings: ImageSettings) -> Transform | None:
        info = _unpack(facts)
        return Transform.of(info.size, info.orientation, orient=False, max_side=None) if info.size else None

    def describe(self, role: Role, path: str, facts: bytes, context: Context) -> Description:
        if role.is_main and not context.frame and context.rules.layout.has_image:
            raise BadExample(
                f"has the shape {_unpack(facts).shape}, and so is no picture. Give it rows and columns",
                Reason.UNSUPPORTED_FILE,
                'set layout = "plain"',
            )
        return super().describe(role, path, facts, context)

    def summary(self, facts: bytes, writing: Writing) -> Parts:
        info = _unpack(facts)
        width, height = info.size or (0, 0)
        return {"@shape": info.shape, "@dtype": info.dtype, "@format": "raw", "@height": height, "@width": width}

    def encode(self, data: bytes, facts: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        from tfbuild.kinds.arrays import open_array, raw_bytes

        return self.parts_around(raw_bytes(open_array(data).load()), details, frame, writing)

    def decode(self, values: list[Any]) -> Any:
        return _viewed(values).copy()

    def decode_tensor(self, tf: Any, values: list[Any], spec: FeatureSpec) -> Any:
        dtype, *others = spec.dtypes or ("uint8",)
        if others:
            raise TfbuildError(
                f"the arrays of one feature are {' and '.join(spec.dtypes)}, and a tensor has one type. "
                "Convert the files to one, or read them with `tfbuild.open_dataset`."
            )
        flat = tf.io.decode_raw(values[0], tf.as_dtype(_SIGNED.get(dtype, dtype)))
        flat = tf.bitcast(flat, tf.as_dtype(dtype)) if dtype in _SIGNED else flat
        return tf.ensure_shape(tf.reshape(flat, values[1]), spec.static_shape)

    def measure(self, values: list[Any]) -> Measure:
        return Measure(math.prod(values[1]), "values", f"{values[2].decode()} {list(values[1])}")

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        drawing.arrays.append((name, _viewed(values)))


ARRAY = _Array()


def size_of(shape: tuple[int, ...], rows: int) -> Size | None:
    return (shape[rows + 1], shape[rows]) if len(shape) > rows + 1 and all(shape) else None


def covers(size: Size, image: Size) -> bool:
    """Whether an array is a map of the image. A camera's matrix of 3 x 4 has a photo's proportions too."""
    return size == image or (min(size) >= _SMALLEST_MAP and has_shape(size, image))


def _viewed(values: list[Any]) -> Any:
    import numpy

    content, shape, dtype = values
    return numpy.frombuffer(content, numpy.dtype(dtype.decode()).newbyteorder("<")).reshape(shape)
