"""The image as a kind of file: how boxes lie on it, and what a record holds of it."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from tfbuild.containers.base import Features
from tfbuild.kinds.base import Context, Description, Drawing, Kind, Parts, Patch, Rules, Writing
from tfbuild.kinds.boxes import place_boxes
from tfbuild.kinds.geometry import Size, Transform
from tfbuild.kinds.image_check import examine, examine_with_preview
from tfbuild.kinds.images import (
    ImageInfo,
    Target,
    check_excess,
    target_of,
)
from tfbuild.kinds.layouts import Role, images_of
from tfbuild.model.index import FeatureSpec
from tfbuild.model.masks import Outline
from tfbuild.model.names import IMAGE_EXTENSIONS
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings
from tfbuild.parsing.values import typed_values

_TURNED_TARGET = (
    "has an EXIF orientation, and turning a photo does not change its targets. If they hold for the upright photo, "
    "set [images] orient = true; if they were measured on the stored pixels, set it to false"
)
_info_of = lru_cache(maxsize=4096)(msgpack.Decoder(ImageInfo).decode)


class _Outlines(Struct, array_like=True, gc=False):
    """For the masks of an image's boxes."""

    items: list[Outline]
    size: Size  # of the image that they were drawn on
    orientation: int  # the turn that leads into the record's image


class Picture(Kind):
    """A kind on whose main file boxes can lie."""

    def describe(self, role: Role, path: str, facts: bytes, context: Context) -> Description:
        """Places the boxes of a main image. The details are their outlines."""
        config, layout, boxes, frame = context.rules.config, context.rules.layout, context.example.boxes, context.frame
        if not (role.is_main and frame):
            return Description()
        if layout.has_target and context.labelled and frame.orientation > 1 and config.images.orient is None:
            raise BadExample(_TURNED_TARGET, Reason.NEEDS_SETTING)
        if not (boxes and layout.has_boxes):
            return Description()
        placed = place_boxes(boxes, frame, config.boxes, context.warn, with_outlines=layout.has_box_masks)
        classes = tuple([name for name in placed.labels if name is not None])
        if not placed.outlines:
            return Description((), classes, None, placed.columns)
        size = frame.upright_size if placed.is_upright else frame.stored_size
        outlines = _Outlines(placed.outlines, size, frame.orientation_from(placed.is_upright))
        return Description([outlines], classes, msgpack.encode(outlines), placed.columns)

    def parts_around(self, content: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        """Returns the content, with its hash and the masks of its boxes."""
        parts: Parts = {self.parts[0]: content}
        if "@sha256" in writing.keys:
            parts["@sha256"] = hashlib.sha256(content).hexdigest()
        if details and frame:
            parts["@box_masks"] = _drawn(msgpack.decode(details, type=_Outlines), frame.size)
        return parts


class _Image(Picture):
    name, parts, extensions = "image", ("@encoded",), IMAGE_EXTENSIONS
    pixels = "photo"
    check = staticmethod(examine)
    check_with_preview = staticmethod(examine_with_preview)

    def as_file(self, value: Any, rate: Any) -> bytes:
        if isinstance(value, bytes) and not value.startswith(b"\x93NUMPY"):
            return value
        from tfbuild.kinds.arrays import as_png

        return as_png(value)

    def admit(self, facts: bytes, rules: Rules) -> bool:
        check_excess(info := _info_of(facts), rules.config.images)
        return target_of(info, images_of(rules.spec)).converted

    def frame(self, facts: bytes, settings: ImageSettings) -> Transform:
        return target_of(_info_of(facts), settings).transform

    def summary(self, facts: bytes, writing: Writing) -> Parts:
        return _summary(target_of(_info_of(facts), writing.images), writing)

    def encode(self, data: bytes, facts: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        target = target_of(info := _info_of(facts), writing.images)
        if target.converted:
            from tfbuild.kinds.conversion import convert

            data = convert(data, info, target, writing.images)
        return self.parts_around(data, details, target.transform, writing)

    def patch(self, features: Features, patch: Patch, size: Size | None, writing: Writing) -> Size | None:
        """Applies `[images]` to a finished record."""
        if not patch.converts:
            return size
        from tfbuild.kinds.masks import decode_plane, encode_plane

        (data,) = features[writing.keys["@encoded"]][1]
        # Its boxes and masks belong to the pixels as they are stored.
        writing = writing._replace(images=replace(writing.images, orient=False))
        info, _ = examine(data, writing.images, trusted=True)
        target = target_of(info, writing.images)
        own = target.transform.size
        if not target.converted:
            return size or own
        parts = _summary(target, writing) | self.encode(data, msgpack.encode(info), None, None, writing)
        for feature in writing.layout.features:
            key, old = feature.key, features.get(feature.key, (None, []))[1]
            if key == writing.keys.get("@box_masks"):
                features[key] = feature.type, [encode_plane(decode_plane(png), size=own) for png in old]
            elif key == writing.keys.get(feature.derived):
                features[key] = feature.type, typed_values(key, feature.type, parts[feature.derived])
            elif feature.field == "object/pixel_area" and not size:
                features[key] = feature.type, [area * math.prod(own) / (info.width * info.height) for area in old]
        return size or own

    def decode(self, values: list[Any]) -> Any:
        return self._decode_rgb(values[0])

    @cached_property
    def _decode_rgb(self) -> Callable[[memoryview], Any]:
        from tfbuild.kinds.conversion import decode_rgb

        return decode_rgb

    def decode_tensor(self, tf: Any, values: list[Any], spec: FeatureSpec) -> Any:
        return tf.ensure_shape(tf.io.decode_image(values[0], channels=3, expand_animations=False), (None, None, 3))

    def check_tensor(self, tf: Any, decoded: Any, parts: Parts, size: Any) -> None:
        for axis, part in enumerate(("@height", "@width")):
            if part in parts and parts[part].dtype == tf.int64:
                tf.debugging.assert_equal(tf.shape(decoded, tf.int64)[axis], parts[part])

    def measure(self, values: list[Any]) -> None:
        """The report has a section for the sizes of images."""

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        drawing.pictures.append(values[0])


IMAGE: Kind = _Image()


def _summary(target: Target, writing: Writing) -> Parts:
    width, height = target.transform.size
    return {"@format": writing.layout.jpeg_name if target.kind == "jpeg" else "png", "@height": height, "@width": width}


def draw_alike(details: bytes | None, other: bytes | None, size: Size) -> bool:
    """Whether two descriptions of one image give the same masks, as a polygon and its run lengths do."""
    if not (details and other) or details == other:
        return details == other
    ours, theirs = (_drawn(msgpack.decode(each, type=_Outlines), size) for each in (details, other))
    return ours == theirs


def _drawn(drawn: _Outlines, size: Size) -> list[bytes]:
    """Returns a PNG for each outline."""
    from tfbuild.kinds import masks, outlines

    drawings = (outlines.draw(each, drawn.size) for each in drawn.items)
    return [masks.encode_plane(each, size=size, orientation=drawn.orientation) for each in drawings]
