"""The colours of splits and of classes. A class has one colour in every part of the page."""

import colorsys
import zlib
from collections.abc import Collection, Mapping

from tfbuild.model.index import NO_CLASS

SPLIT_COLOURS = ("#5468d4", "#3fb8c4", "#e8a33d", "#c66fb4", "#7aa84f", "#d9705c", "#8d93a8", "#a58a5a")
# Dark text can be read on each of these.
PALETTE = (
    *("#3d8bfd", "#f59f2f", "#2fbf8f", "#ee6a8a", "#a37cf0", "#f0e130", "#35d3ee", "#b9814f", "#9be02f", "#f45fe0"),
    *("#ff4f38", "#b3c7ff", "#3c9e2d", "#ffc9a8", "#a8f5d2", "#a3a028", "#ffb8e6", "#2496a8", "#b56aa0", "#e6f5a3"),
)
_GREY, _NEAR_BLACK = "#9aa1ad", "#454b59"
_GOLDEN_RATIO = 0.618034  # successive multiples of it give hues that lie far apart


class ClassColours:
    def __init__(self, images: Mapping[str, int], *, dark: Collection[str]) -> None:
        """`images` counts the images of each class, in order of id. `dark` classes let the others stand out."""
        names = [name for name in images if name not in dark]
        if len(names) > len(PALETTE):  # the colours that are easiest to tell apart go to the commonest classes
            names.sort(key=lambda name: -images[name])
        self._numbers = {name: number for number, name in enumerate(names)}
        self._fixed = {NO_CLASS: _GREY} | dict.fromkeys(dark, _NEAR_BLACK)

    def __call__(self, name: str) -> str:
        """Returns a colour as #rrggbb. Copied records may name classes that the index does not list."""
        if name in self._fixed:
            return self._fixed[name]
        number = self._numbers[name] if name in self._numbers else zlib.crc32(name.encode())
        if number < len(PALETTE):
            return PALETTE[number]
        channels = colorsys.hls_to_rgb(number * _GOLDEN_RATIO % 1, (0.58, 0.68, 0.78)[number % 3], 0.85)
        return "#" + bytes(round(255 * channel) for channel in channels).hex()


def shade(step: int, steps: int) -> str:
    """Returns one of a series of blue greys from light to dark, for things that have an order and are not classes."""
    return f"hsl(222 24% {80 - 42 * step // max(1, steps - 1)}%)"
