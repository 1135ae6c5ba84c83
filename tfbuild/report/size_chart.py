"""Computes the coordinates for the chart of image width against height."""

import math
from collections import Counter
from typing import NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 500, 20, 278  # the plot area, within the viewBox in size-chart.svg
_GRID = 4  # sizes that fall on the same point of this grid share a dot


class SizeChart(NamedTuple):
    x_ticks: dict[int, float]  # the coordinate of each labelled width
    y_ticks: dict[int, float]
    dots: dict[tuple[int, int], float]  # the radius at each point, which grows with the number of images


def size_chart(sizes: Counter[tuple[int, int]]) -> SizeChart:
    widths, heights = (_ticks(max(size[axis] for size in sizes)) for axis in (0, 1))

    def x(width: int) -> float:
        return _LEFT + width / widths[-1] * (_RIGHT - _LEFT)

    def y(height: int) -> float:
        return _BOTTOM - height / heights[-1] * (_BOTTOM - _TOP)

    images: Counter[tuple[int, int]] = Counter()
    for (width, height), count in sizes.items():
        images[round(x(width) / _GRID) * _GRID, round(y(height) / _GRID) * _GRID] += count
    most = max(20, *images.values())
    return SizeChart(
        x_ticks={width: round(x(width), 2) for width in widths},
        y_ticks={height: round(y(height), 2) for height in heights},
        dots={point: round(2 + 10 * math.sqrt(count / most), 3) for point, count in images.most_common()},
    )


def _ticks(largest: int) -> list[int]:
    """Returns up to seven round numbers, from 0 to just beyond `largest`."""
    steps = (factor * 10**power for power in range(12) for factor in (1, 2, 5))
    step = next(step for step in steps if step * 6 > largest)
    return list(range(0, largest + step + 1, step))
