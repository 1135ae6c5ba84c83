"""The page's pictures: thumbnails with their boxes, the spread of image sizes, and a split's shards."""

import base64
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from tfbuild.model.index import Shard
from tfbuild.report.markup import Content, Markup, tag
from tfbuild.report.thumbnails import DrawnBox, Thumbnail
from tfbuild.text import counted, human_size

_MOST_BOXES_NAMED = 6
_WIDTH, _HEIGHT, _LEFT, _BELOW, _MARGIN = 520, 320, 58, 42, 20
_CELL = 4


def picture(thumbnail: Thumbnail, description: str, colour_of: Callable[[str], str], subject: str = "") -> Markup:
    """In a crowd, only boxes of the class that it stands for are named."""
    source = Markup(f"data:image/jpeg;base64,{base64.b64encode(thumbnail.jpeg).decode()}")
    named = thumbnail.boxes
    if len(named) > _MOST_BOXES_NAMED:
        named = [box for box in named if box.text == subject][:_MOST_BOXES_NAMED]
    boxes = (_box(box, colour_of(box.text), box in named) for box in thumbnail.boxes)
    shape = f"--shape:{min(20, max(0.05, thumbnail.width / thumbnail.height)):.3f}"
    return tag("div.frame", tag("div.picture", tag("img", src=source, alt=description), boxes, style=shape))


def _box(box: DrawnBox, colour: str, is_named: bool) -> Markup:
    """Its name stands above it, and grows towards the middle, where there is room."""
    name = tag("span" + ".above" * (box.ymin > 0.1) + ".leftwards" * (box.xmin > 0.6), box.text)
    edges = f"inset:{box.ymin:.1%} {1 - box.xmax:.1%} {1 - box.ymax:.1%} {box.xmin:.1%}"
    return tag(f"b.box.{colour}", name if is_named and box.text else None, style=edges)


def size_chart(sizes: Counter[tuple[int, int]]) -> Markup:
    """Width against height. Sizes that would overlap share a dot, which grows with their number."""
    across, up = (_ticks(max(size[axis] for size in sizes)) for axis in (0, 1))

    def x(width: float) -> float:
        return _LEFT + width / across[-1] * (_WIDTH - _LEFT - _MARGIN)

    def y(height: float) -> float:
        return _HEIGHT - _BELOW - height / up[-1] * (_HEIGHT - _BELOW - _MARGIN)

    dots: Counter[tuple[int, int]] = Counter()
    for (width, height), count in sizes.items():
        dots[round(x(width) / _CELL) * _CELL, round(y(height) / _CELL) * _CELL] += count
    most = max(20, *dots.values())
    content: list[Content] = [
        *(tag("line", x1=x(tick), x2=x(tick), y1=y(0), y2=y(up[-1])) for tick in across),
        *(tag("line", x1=x(0), x2=x(across[-1]), y1=y(tick), y2=y(tick)) for tick in up),
        *(tag("text", tick, x=x(tick), y=y(0) + 17, text_anchor="middle") for tick in across),
        *(tag("text", tick, x=x(0) - 7, y=y(tick) + 4, text_anchor="end") for tick in up),
        tag("text", "width, pixels", x=x(across[-1] / 2), y=_HEIGHT - 4, text_anchor="middle"),
        tag("text", "height", transform=f"translate(11 {y(up[-1] / 2):.0f}) rotate(-90)", text_anchor="middle"),
        *(tag("circle", cx=cx, cy=cy, r=2 + 10 * math.sqrt(count / most)) for (cx, cy), count in dots.most_common()),
    ]
    return tag("svg.chart", content, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="width against height")


def _ticks(largest: int) -> list[int]:
    steps = (factor * 10**power for power in range(12) for factor in (1, 2, 5))
    step = next(step for step in steps if step * 6 > largest)
    return list(range(0, largest + step + 1, step))


def shard_chart(shards: Sequence[tuple[Shard, Mapping[int, int]]]) -> Markup:
    """A column a shard: as tall as its bytes, and coloured by its classes."""
    largest = max(1, *(shard.bytes for shard, _ in shards))

    def columns() -> Iterator[Markup]:
        for shard, mix in shards:
            pieces = (tag(f"i.c{colour}", style=f"flex:{count}") for colour, count in sorted(mix.items()))
            words = f"{shard.name}: {counted(shard.records, 'record')}, {human_size(shard.bytes)}"
            yield tag("div", pieces, style=f"height:{shard.bytes / largest:.1%}", title=words)

    return tag("div.columns", columns())
