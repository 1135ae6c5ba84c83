"""Gives the pictures of an element one size, and moves the masks, boxes and keypoints with their pixels.

`Resized` holds the rules for both readers. What differs between numpy and TensorFlow is in the two classes of tools.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, get_args

import numpy
import simplejpeg

from tfbuild.errors import ConfigError
from tfbuild.kinds.base import Kind
from tfbuild.kinds.elements import Element, Item
from tfbuild.kinds.images import MAX_PIXELS
from tfbuild.kinds.layouts import Role
from tfbuild.kinds.masks import decode_plane
from tfbuild.kinds.pillow import Image
from tfbuild.model.index import FeatureSpec, Index
from tfbuild.model.masks import IGNORED

Fit = Literal["stretch", "pad", "crop"]

_POINTS = (
    ("image/object/keypoint/x", "image/object/keypoint/y", "image/object/keypoint/visibility"),
    ("image/object/parts/x", "image/object/parts/y", "image/object/parts/v"),
)
_RATIOS = (1, 2, 4, 8)  # by which TensorFlow's JPEG decoder can shrink
_SMALLEST_PHOTO = 100_000  # pixels, from which finer scales save time
_BLENDED = ("uint8", "int8", "uint16", "int16", "float16", "float32", "float64")  # which is done in float32
DIFFERENT_RANKS = (
    "has more axes in some examples than in others, which size and batch_size of tfbuild.load cannot take. "
    "Save all its files in the same way."
)
_ROUNDING = 1e-6  # of a box's edge, in float32


class Axis(NamedTuple):
    """How one side of a picture gets its new length. The numbers may be tensors."""

    source: Any
    scaled: Any  # the length of the whole picture, before it is cropped or padded
    skipped: Any  # of that, by a crop
    kept: Any
    before: Any  # the padding
    target: int

    @property
    def padding(self) -> tuple[Any, Any]:
        return self.before, self.target - self.before - self.kept


Axes = tuple[Axis, Axis]  # down, and across


class Resize(NamedTuple):
    height: int
    width: int
    fit: Fit

    def axes(self, height: Any, width: Any, least: Any = min, most: Any = max) -> Axes:
        """Centres a picture of this size. `least` and `most` compare two of its numbers."""

        def axis(source: Any, target: int, other_source: Any, other_target: int) -> Axis:
            in_proportion = most((2 * source * other_target + other_source) // (2 * other_source), 1)
            scaled = target if self.fit == "stretch" else (least if self.fit == "pad" else most)(in_proportion, target)
            kept = least(scaled, target) if self.fit == "pad" else target
            return Axis(source, scaled, (scaled - kept) // 2, kept, (target - kept) // 2, target)

        return axis(height, self.height, width, self.width), axis(width, self.width, height, self.height)


def resize_of(size: Any, fit: Fit) -> Resize | None:
    """Checks a reader's arguments of these names."""
    if fit not in get_args(Fit):
        raise ConfigError(f'fit is {fit!r}. Give "stretch", "pad" or "crop".')
    if size is None:
        if fit != "stretch":
            raise ConfigError(f'fit is "{fit}", but there is no size to fit into. Add size=(height, width).')
        return None
    with suppress(TypeError, ValueError):
        height, width = map(operator.index, size)
        if min(height, width) > 0 and height * width <= MAX_PIXELS:
            return Resize(height, width, fit)
    raise ConfigError(f"size is {size!r}. Give (height, width) in pixels, such as (224, 224), of up to 500 megapixels.")


def resized(element: Element | None, index: Index, resize: Resize | None) -> "Element | Resized | None":
    if resize is None:
        return element
    if element is None or not (rows := _rows_of_pictures(element)):
        raise ConfigError("size is for images, and these records have none that tfbuild knows of. Leave it out.")
    points = [keys for keys in _POINTS if set(keys) <= set(index.features) and set(keys) & element.needed]
    needed = element.needed.union(*points)
    of_boxes = [
        each.key
        for each in element.layout.features
        if each.key in needed
        and index.features[each.key].many
        and (each.key.startswith("image/object/") or each.field.startswith("object/"))
    ]
    return Resized(element, resize, needed, element.largest, rows, points, of_boxes)


def _rows_of_pictures(element: Element) -> dict[str, int]:
    """Returns the axis that runs down each picture, by the picture's name."""
    rows = {}
    for role, kind, keys in element.files:
        axes = {"photo": (0,), "values": element.specs[keys[0]].rows}.get(kind.pixels, ())
        if axes and -1 not in axes:
            rows[role.name], *others = axes
            if others:
                raise ConfigError(
                    f'"{role.name}" has pages or bands before its rows in some examples and not in others, so size '
                    "cannot apply to it. Save all its files in the same way."
                )
    return rows


class Resized(NamedTuple):
    """Works like its element."""

    element: Element
    resize: Resize
    needed: set[str]
    largest: str
    rows: dict[str, int]
    points: list[tuple[str, str, str]]  # the keys of x, y and visibility
    of_boxes: list[str]  # the keys of the lists that have one value, or several, for each box

    def item(self, values: Item, *, decode: bool) -> Item:
        values, files = self._fitted(values, _Arrays(self.resize))
        return self.element.item(values, decode=decode, files=files)

    def tensors(self, tf: Any, values: Item) -> Item:
        return self.element.tensors(tf, *self._fitted(values, _Tensors(self.resize, tf)))

    def _fitted(self, values: Item, tools: "_Tools") -> tuple[Item, Item]:
        """Returns the moved values, and the decoded files. Masks and boxes follow the main picture, which is first."""
        files: Item = {}
        frames: list[Axes] = []
        for role, kind, keys in self.element.files:
            decode = partial(tools.decode, kind, [values[key] for key in keys], self.element.specs[keys[0]])
            if role.name not in self.rows:
                files[role.name] = tools.nearest(decode(), frames[0], IGNORED) if kind.pixels == "ids" else decode()
                continue
            if kind.pixels == "photo":
                files[role.name], axes = tools.photo(values[keys[0]], decode)
            else:
                files[role.name], axes = _fitted_array(role, decode(), self.rows[role.name], tools)
            frames.append(axes)
        if self.resize.fit != "stretch" and self.element.edges:
            values = self._with_objects_moved(dict(values), frames[0], tools)
        if self.element.layout.has_box_masks:
            files["masks"] = tools.box_masks(values[self.element.keys["masks"]], frames[0])
        return values, files

    def _with_objects_moved(self, values: Item, axes: Axes, tools: "_Tools") -> Item:
        xp = tools.xp
        for keys in self.points:
            values |= zip(keys, _moved_points([values[key] for key in keys], axes, tools), strict=True)
        for key, axis in zip(self.element.edges, axes * 2, strict=True):
            values[key] = xp.minimum(xp.maximum(_moved(values[key], axis, tools), 0), 1)
        if self.resize.fit == "crop":
            top, left, bottom, right = (values[key] for key in self.element.edges)
            is_kept = xp.minimum(bottom - top, right - left) > _ROUNDING
            for key in self.of_boxes:
                length, boxes = xp.size(values[key]), xp.maximum(xp.size(is_kept), 1)
                each = xp.where(length % boxes == 0, length // boxes, 0)  # none, if no box can be told its own
                values[key] = values[key][tools.of_length(xp.repeat(is_kept, each), length, True)]
        return values


def _fitted_array(role: Role, array: Any, rows: int, tools: "_Tools") -> tuple[Any, Axes]:
    """Only the main one is blended. Between two depths or two ids lies a value that neither pixel has."""
    if (rank := tools.rank(array)) is None:
        raise ConfigError(f'"{role.name}" {DIFFERENT_RANKS}')
    order = [rows, rows + 1, *range(rows), *range(rows + 2, rank)]
    axes = tools.axes(array := tools.xp.transpose(array, order))
    is_blended = role.is_main and array.dtype.name in _BLENDED
    array = tools.blended(array, axes) if is_blended else tools.nearest(array, axes, 0)
    return tools.xp.transpose(array, numpy.argsort(order)), axes


def _moved(places: Any, axis: Axis, tools: "_Tools") -> Any:
    """Takes and returns places from 0 to 1."""
    return (places * tools.floats(axis.scaled) + tools.floats(axis.before - axis.skipped)) / axis.target


def _moved_points(points: list[Any], axes: Axes, tools: "_Tools") -> tuple[Any, Any, Any]:
    """A point that ends up outside becomes an unlabelled one, which is (0, 0) and not visible."""
    xs, ys, visibility = points
    xp, count = tools.xp, tools.xp.size(xs)
    ys = tools.of_length(ys, count, 0)
    is_labelled = (tools.of_length(visibility, count, 1) != 0) | (xs != 0) | (ys != 0)
    places = _moved(xs, axes[1], tools), _moved(ys, axes[0], tools)
    is_inside = xp.maximum(abs(places[0] - 0.5), abs(places[1] - 0.5)) <= 0.5 + _ROUNDING
    is_kept = is_labelled & is_inside
    xs, ys = (xp.where(is_kept, each, xp.zeros_like(each)) for each in places)
    return xs, ys, xp.where(tools.of_length(is_kept, xp.size(visibility), True), visibility, xp.zeros_like(visibility))


def _nearest_pixels(numbers: Any, length: Any, axis: Axis) -> Any:
    """Returns the pixel, of `length`, that lies under the middle of each new one."""
    return (2 * (numbers + axis.skipped) + 1) * length // (2 * axis.scaled)


_axes_of = lru_cache(maxsize=4096)(Resize.axes)


class _Arrays(NamedTuple):
    resize: Resize
    xp: Any = numpy

    def floats(self, number: Any) -> Any:
        return numpy.float32(number)

    def of_length(self, values: Any, length: Any, fill: Any) -> Any:
        return numpy.concatenate([values, numpy.full(length, fill, values.dtype)])[:length]

    def decode(self, kind: Kind, parts: list[Any], spec: FeatureSpec) -> Any:
        return kind.decode(parts)

    def rank(self, array: Any) -> Any:
        return array.ndim

    def axes(self, array: Any) -> Axes:
        return _axes_of(self.resize, *array.shape[:2])

    def photo(self, content: Any, decode: Callable[[], Any]) -> tuple[Any, Axes]:
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(content, strict=False)
            axes = _axes_of(self.resize, height, width)
            eighths = min(8, max(-(-8 * axis.scaled // axis.source) for axis in axes))
            if height * width < _SMALLEST_PHOTO:  # with TensorFlow's scales, the two readers agree more closely
                eighths = 1 << (eighths - 1).bit_length()
            least = {"min_height": -(-height * eighths // 8), "min_width": -(-width * eighths // 8)}
            pixels = simplejpeg.decode_jpeg(content, "RGBX", fastdct=True, strict=False, **least)
            image = Image.frombytes("RGB", pixels.shape[1::-1], pixels, "raw", "RGBX")  # as Pillow keeps its pixels
        except (ValueError, KeyError):
            image, eighths = Image.fromarray(decode()), 8
            axes = _axes_of(self.resize, image.height, image.width)
        data = bytearray(self._smooth(image, axes, eighths).tobytes())
        return self._padded(numpy.frombuffer(data, numpy.uint8).reshape(axes[0].kept, -1, 3), axes, 0), axes

    def blended(self, array: Any, axes: Axes) -> Any:
        bands = numpy.moveaxis(array.reshape(*array.shape[:2], -1), 2, 0)
        images = (Image.fromarray(band.astype(numpy.float32)) for band in bands)
        values = numpy.dstack([numpy.asarray(self._smooth(image, axes)) for image in images])
        values = values if array.dtype.kind == "f" else values.round()
        return self._padded(values.astype(array.dtype).reshape(values.shape[:2] + array.shape[2:]), axes, 0)

    def _smooth(self, image: Image.Image, axes: Axes, eighths: int = 8) -> Image.Image:
        """The image may have been decoded at some eighths of its size, and then overhangs by a part of a pixel."""
        (top, bottom), (left, right) = (
            [edge * axis.source * eighths / (axis.scaled * 8) for edge in (axis.skipped, axis.skipped + axis.kept)]
            for axis in axes
        )
        return image.resize((axes[1].kept, axes[0].kept), Image.Resampling.BILINEAR, (left, top, right, bottom))

    def nearest(self, pixels: Any, axes: Axes, fill: int) -> Any:
        for at, axis in enumerate(axes):
            pixels = pixels.take(_nearest_pixels(numpy.arange(axis.kept), pixels.shape[at], axis), at)
        return self._padded(pixels, axes, fill)

    def _padded(self, pixels: Any, axes: Axes, fill: int) -> Any:
        if self.resize.fit != "pad":
            return pixels
        whole = numpy.full((self.resize.height, self.resize.width, *pixels.shape[2:]), fill, pixels.dtype)
        whole[tuple(slice(axis.before, axis.before + axis.kept) for axis in axes)] = pixels
        return whole

    def box_masks(self, pngs: Any, axes: Axes) -> Any:
        masks = numpy.empty((len(pngs), self.resize.height, self.resize.width), numpy.uint8)
        for at, png in enumerate(pngs):
            masks[at] = self.nearest(decode_plane(png), axes, 0)
        return masks


class _Tensors(NamedTuple):
    resize: Resize
    xp: Any  # TensorFlow

    def floats(self, number: Any) -> Any:
        return self.xp.cast(number, self.xp.float32)

    def of_length(self, values: Any, length: Any, fill: Any) -> Any:
        tf = self.xp
        return tf.concat([values, tf.fill([length], tf.constant(fill, values.dtype))], 0)[:length]

    def decode(self, kind: Kind, parts: list[Any], spec: FeatureSpec) -> Any:
        return kind.decode_tensor(self.xp, parts, spec)

    def rank(self, array: Any) -> Any:
        return array.shape.rank

    def axes(self, array: Any) -> Axes:
        return self._axes(self.xp.shape(array, self.xp.int64))

    def photo(self, content: Any, decode: Callable[[], Any]) -> tuple[Any, Axes]:
        tf = self.xp

        def jpeg() -> tuple[Any, Any, Any]:
            shape = tf.io.extract_jpeg_shape(content, tf.int64)
            most = tf.minimum(*(axis.source // axis.scaled for axis in self._axes(shape)))
            choice = tf.reduce_sum(tf.cast(most >= _RATIOS[1:], tf.int32))
            decoders = [partial(tf.io.decode_jpeg, content, channels=3, ratio=ratio) for ratio in _RATIOS]
            return tf.switch_case(choice, decoders), shape, tf.gather(_RATIOS, choice)

        def other() -> tuple[Any, Any, Any]:
            return (pixels := decode()), tf.shape(pixels, tf.int64), tf.constant(1)

        pixels, shape, ratio = tf.cond(tf.io.is_jpeg(content), jpeg, other)
        pixels = tf.cast(self._smooth(pixels, axes := self._axes(shape), ratio) + 0.5, tf.uint8)
        return self._padded(tf.ensure_shape(pixels, (None, None, 3)), axes, 0), axes

    def blended(self, array: Any, axes: Axes) -> Any:
        tf, shape = self.xp, self.xp.shape(array)
        values = self._smooth(self.floats(tf.reshape(array, [shape[0], shape[1], -1])), axes)
        values = tf.cast(values if array.dtype.is_floating else tf.round(values), array.dtype)
        values = tf.reshape(values, tf.concat([tf.shape(values)[:2], shape[2:]], 0))
        return self._padded(tf.ensure_shape(values, (None, None, *array.shape[2:])), axes, 0)

    def _axes(self, shape: Any) -> Axes:
        return self.resize.axes(shape[0], shape[1], self.xp.minimum, self.xp.maximum)

    def _smooth(self, pixels: Any, axes: Axes, ratio: Any = 1) -> Any:
        """This is `tf.image.resize` with `antialias`, which has no argument for a part of the picture."""
        tf = self.xp
        return tf.raw_ops.ScaleAndTranslate(
            images=pixels[None],
            size=[tf.cast(axis.kept, tf.int32) for axis in axes],
            scale=[self.floats(axis.scaled) * self.floats(ratio) / self.floats(axis.source) for axis in axes],
            translation=[-self.floats(axis.skipped) for axis in axes],
            kernel_type="triangle",
        )[0]

    def nearest(self, pixels: Any, axes: Axes, fill: int) -> Any:
        tf = self.xp
        for at, axis in enumerate(axes):
            numbers = tf.range(axis.kept, dtype=tf.int64)
            pixels = tf.gather(pixels, _nearest_pixels(numbers, tf.shape(pixels, tf.int64)[at], axis), axis=at)
        return self._padded(pixels, axes, fill)

    def _padded(self, pixels: Any, axes: Axes, fill: int) -> Any:
        tf, others = self.xp, pixels.shape[2:]
        if self.resize.fit == "pad":
            padding = [*(list(axis.padding) for axis in axes), *[[0, 0]] * len(others)]
            pixels = tf.pad(pixels, padding, constant_values=tf.cast(fill, pixels.dtype))
        return tf.ensure_shape(pixels, (self.resize.height, self.resize.width, *others))

    def box_masks(self, pngs: Any, axes: Axes) -> Any:
        tf = self.xp

        def mask(png: Any) -> Any:
            return self.nearest(tf.io.decode_png(png, channels=1)[..., 0], axes, 0)

        return tf.map_fn(mask, pngs, fn_output_signature=tf.TensorSpec(self.resize[:2], tf.uint8))


_Tools = _Arrays | _Tensors
