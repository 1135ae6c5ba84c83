"""The mask as a kind of file: which class each of its values is, and whether it fits its image and the other masks.

The pixels are left to `masks.py`, which is imported only when one is read.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from tfbuild.containers.base import Features
from tfbuild.errors import ConfigError
from tfbuild.kinds.base import Context, Description, Drawing, File, Findings, Kind, Parts, Patch, Rules, Writing
from tfbuild.kinds.geometry import Size, Transform, frame_is_upright
from tfbuild.kinds.layouts import Role
from tfbuild.model.examples import Example, Input
from tfbuild.model.index import FeatureSpec
from tfbuild.model.masks import (
    IGNORED,
    UNCLEAR_TRANSPARENCY,
    Legend,
    MaskInfo,
    MaskSurvey,
    color_value,
    describe_value,
)
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.model.settings import ImageSettings
from tfbuild.text import printable, some

_MOST_TINT = 8  # how far the channels of a grey may differ, since tools that make a palette round each on its own
_SOFT_EDGE = range(16, 240)  # the grey levels of a binary mask that are neither black nor white
_MOST_OF_ONE_GREY = 0.01  # the share of the pixels that such a level may have; more is a third class

_unpack_facts = msgpack.Decoder(MaskInfo).decode


class _Mask(Kind):
    name, parts = "mask", ("@mask",)
    pixels = "ids"

    def files(self, role: Role, inputs: list[Input]) -> dict[int, File]:
        masks = {at: each.mask for at, each in enumerate(inputs) if isinstance(each, Example) and each.mask}
        return {at: mask.path if mask.encoded is None else mask.encoded for at, mask in masks.items()}

    def check(self, data: bytes, settings: ImageSettings, trusted: bool) -> tuple[MaskInfo, str]:
        from tfbuild.kinds.masks import examine_mask

        return examine_mask(data), ""

    def describe(self, role: Role, path: str, facts: bytes, context: Context) -> Description:
        """The details are the class of each value in the file, and the turn that leads into the record's image."""
        assert context.frame, "a mask goes with an image"
        info, legend = _unpack_facts(facts), context.rules.legends.get(context.source, Legend())
        upright = _is_upright(info, context.frame, context.rules)
        keys = _binary_values(info, context.warn) if legend.binary else _legend_values(info, legend)
        if info.opacity and (legend.binary or legend.has_colors):
            _check_opacity(info, keys)
        names = {value: _class_of(key, legend, context) for value, key in keys.items()}
        if not (legend.binary or legend.has_colors):
            context.findings.masks.add(printable(os.path.basename(path)) or "a mask", info)
        classes = tuple(dict.fromkeys(filter(None, names.values())))  # in the order of their first values
        places = [(value, name and classes.index(name)) for value, name in names.items()]
        orientation = context.frame.orientation_from(upright)
        return Description([places, orientation], classes, (names, orientation))

    def check_agreement(self, rules: Rules, runs: list[tuple[str, Findings]]) -> None:
        surveys: dict[str, MaskSurvey] = defaultdict(MaskSurvey)
        for source, findings in runs:
            surveys[source].merge(findings.masks)
        # Sources that name their values alike share their classes, so their palettes must agree too.
        alike: dict[object, MaskSurvey] = defaultdict(MaskSurvey)
        for source, survey in surveys.items():
            legend = rules.legends.get(source, Legend())
            if not legend.palette_ids:
                (together := alike[frozenset(legend.names.items())]).merge(survey)
                _check_palettes(source, survey.palette_doubt() or together.palette_doubt())
            if legend.binary is None:
                _check_greys(source, legend, survey)

    def encode(self, data: bytes, facts: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        from tfbuild.kinds.masks import ignored_mask

        assert frame
        if not data:
            return {"@mask": ignored_mask(frame.size, is_deep=writing.has_wide_ids)}
        classes, orientation = details
        return {"@mask": _stored(data, classes, orientation, frame.size, writing)}

    def parts_around(self, content: bytes, details: Any, frame: Transform | None, writing: Writing) -> Parts:
        return {"@mask": _stored(content, details[0], 1, None, writing)}

    def patch(self, features: Features, patch: Patch, size: Size | None, writing: Writing) -> Size | None:
        if patch.mask_classes:
            (mask,) = features[key := writing.keys["@mask"]][1]
            features[key] = "bytes", [_stored(mask, patch.mask_classes, 1, size, writing)]
        return size

    def decode(self, values: list[Any]) -> Any:
        from tfbuild.kinds.masks import decode_plane

        return decode_plane(values[0])[..., None]

    def decode_tensor(self, tf: Any, values: list[Any], spec: FeatureSpec) -> Any:
        return tf.io.decode_png(values[0], channels=1, dtype=tf.as_dtype(spec.dtypes[0]))

    def check_tensor(self, tf: Any, decoded: Any, parts: Parts, size: Any) -> None:
        tf.debugging.assert_equal(tf.shape(decoded)[:2], size)

    def measure(self, values: list[Any]) -> None:
        """The report has a section for the pixels of masks."""

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        drawing.mask = values[0]


MASK: Kind = _Mask()


def _stored(data: bytes, classes: dict[int, str | None], turn: int, size: Size | None, writing: Writing) -> bytes:
    """Without a `size`, the mask keeps its own."""
    from tfbuild.kinds.masks import store_mask

    ids = {value: IGNORED if name is None else writing.ids[name] for value, name in classes.items()}
    return store_mask(data, ids, is_deep=writing.has_wide_ids, size=size, orientation=turn)


def _is_upright(info: MaskInfo, transform: Transform, rules: Rules) -> bool:
    if info.size not in (transform.stored_size, transform.upright_size):
        (width, height), (image_width, image_height) = info.size, transform.upright_size
        raise BadExample(
            f"is {width} x {height}, but the image is {image_width} x {image_height}. Save it in the image's size"
        )
    if transform.stored_size != transform.upright_size:
        return info.size == transform.upright_size
    return info.has_orientation or transform.orientation == 1 or frame_is_upright(rules.config.boxes.frame)


def _class_of(value: int, legend: Legend, context: Context) -> str | None:
    """Returns None for pixels that are ignored. A class that has no name but its value is declared when it is met."""
    if value == IGNORED:
        return None
    if legend.names and value not in legend.names:
        text = f"has {describe_value(value)}, which is not among the source's classes. Add it there"
        setting = "" if legend.has_colors else f'list "{value}" in [labels] drop'
        raise BadExample(text, Reason.UNKNOWN_CLASS, setting)
    try:
        name = context.rules.resolve(legend.names.get(value, str(value)), None if legend.names else value)
    except BadExample as error:
        raise BadExample(f"has {describe_value(value)}, but {error}", Reason.UNKNOWN_CLASS) from None
    if name is not None:
        context.findings.classes.setdefault(name, None if legend.names else value)
    return name


def _legend_values(info: MaskInfo, legend: Legend) -> dict[int, int]:
    """Returns, for each value in the file, the one under which the legend knows it."""
    if info.is_lossy:
        raise BadExample(
            "is compressed with loss, which blends its classes. Export it as PNG",
            Reason.UNSUPPORTED_IMAGE,
            "set binary = true on the source if it is black and white",
        )
    if not legend.has_colors:
        if info.kind == "color":
            text = "has colours in place of class ids. Give the source classes, with a colour for each"
            raise BadExample(text, Reason.UNKNOWN_CLASS)
        return {value: value for value in info.pixels}
    if info.kind == "grey":
        return {value: color_value(value, value, value) if value < 256 else value for value in info.pixels}
    colors = info.palette or {value: value for value in info.pixels}
    # VOC draws the borders of objects in the palette's last colour, which its tables leave out.
    return {
        value: value if value == IGNORED and color not in legend.names else color for value, color in colors.items()
    }


def _check_opacity(info: MaskInfo, keys: dict[int, int]) -> None:
    """Where a palette's colours are read, they must tell the pixels apart, and what is clear must be the background."""
    looks = {(color, info.opacity.get(value, 255)) for value, color in info.palette.items()}
    clear = {keys[value] for value, opacity in info.opacity.items() if not opacity}
    if len(looks) > len(set(info.palette.values())) or clear - {0, color_value(0, 0, 0), IGNORED}:
        raise BadExample(UNCLEAR_TRANSPARENCY, Reason.UNSUPPORTED_IMAGE)


def _binary_values(info: MaskInfo, warn: Callable[[Problem], None]) -> dict[int, int]:
    """Returns 0 or 1 for each value in a mask that is black and white, or holds 0 and 1."""
    levels = _levels(info)
    highest = max(levels.values())
    if highest <= 1:
        return levels
    has_ids = not info.is_lossy and len(levels) < 8 and not set(levels.values()) <= {0, highest}
    if highest > 255:
        levels = {value: level >> 8 for value, level in levels.items()}
    soft = [value for value, level in levels.items() if level in _SOFT_EDGE]
    has_third_class = any(info.pixels[value] > _MOST_OF_ONE_GREY * math.prod(info.size) for value in soft)
    is_light = info.kind != "color" and max(levels.values()) >= 128
    if not info.has_soft_edges and (not is_light or has_third_class or has_ids):
        text = "is not black and white. Correct it, or remove binary from the source"
        raise BadExample(text, Reason.UNKNOWN_CLASS)
    if soft and len(levels) > 2:
        warn(Problem("a binary mask with grey edges, which are rounded to black or white"))
    return {value: int(level >= 128) for value, level in levels.items()}


def _levels(info: MaskInfo) -> dict[int, int]:
    """Returns how light each value of a binary mask is. Other colours than greys are for show, so positions count."""
    colors = {value: color.to_bytes(4)[1:] for value, color in info.palette.items()}
    tint = max((max(color) - min(color) for color in colors.values()), default=0)
    black = {value for value, color in colors.items() if tint and max(color) <= _MOST_TINT}
    if colors and tint <= _MOST_TINT:
        return {value: 0 if value in black else max(color) for value, color in colors.items()}
    if len(colors) == 2 and len(black) == 1:  # a tool that makes files smaller may have put black second
        return {value: int(value not in black) for value in colors}
    return {value: value for value in info.pixels}


def _check_palettes(source: str, doubt: str) -> None:
    if doubt:
        raise ConfigError(
            f'{doubt}. If the colours tell the classes apart, give the source "{source}" classes with a colour for '
            "each, or set binary = true. If the positions do, set palette_ids = true."
        )


def _check_greys(source: str, legend: Legend, survey: MaskSurvey) -> None:
    masks = f'the masks of the source "{source}"'
    values = some([*map(str, sorted(survey.values))], 8)
    if survey.has_white_objects:
        raise ConfigError(
            f"{masks} hold only the values {values}, and white may be the object or, as 255, mark pixels to ignore. "
            "If it is the object, set binary = true on the source; otherwise set binary = false."
        )
    if survey.has_soft_edges and not legend.names:
        raise ConfigError(
            f"{masks} look black and white with soft edges, and each of their greys would be a class. "
            "To round the greys, set binary = true on the source; if they are classes, set binary = false."
        )
    if survey.has_blended_greys and not legend.names:
        raise ConfigError(
            f"{masks} have a few greys with blends between them, and each blend would be a class. Export them "
            "without smoothing. If all the values are classes, set binary = false on the source."
        )
    if survey.has_spread_greys and IGNORED not in legend.names:
        raise ConfigError(
            f"{masks} hold the greys {values}, so white may be a class, but 255 marks pixels to ignore. If it is a "
            'class, give the source classes with colours, such as "#ffffff" for 255; otherwise set binary = false.'
        )
