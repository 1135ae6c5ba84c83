"""Sums up the measurements for the sections on box sizes, pixels and targets."""

import bisect
import math
import statistics
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tfbuild.images.geometry import Size
from tfbuild.model.index import Index
from tfbuild.report.measurements import Measurements

_AREAS = (32**2, 96**2)  # where COCO's evaluation divides small, medium and large objects
_MAX_TARGET_VALUES = 8


class BoxSizes(NamedTuple):
    by_area: list[int]  # how many are small, medium and large
    median: Size


class TargetSummary(NamedTuple):
    records: int
    figures: dict[str, float]
    shares: list[float]  # of the records, in each bin


class Histogram(NamedTuple):
    """One value of the target, in bins that all splits share."""

    edges: list[float]
    splits: dict[str, TargetSummary]

    @property
    def tallest(self) -> float:
        return max(max(split.shares) for split in self.splits.values())


def box_sizes(sizes: Counter[Size]) -> BoxSizes:
    by_area = [0, 0, 0]
    for (width, height), boxes in sizes.items():
        by_area[bisect.bisect_right(_AREAS, width * height)] += boxes
    width, height = (statistics.median_low(size[axis] for size in sizes.elements()) for axis in (0, 1))
    return BoxSizes(by_area, (width, height))


def pixel_shares(index: Index, measured: Measurements) -> dict[str, float]:
    """Returns each class's share of all pixels. A split counts by its size, however many of its masks were read."""
    if not measured.masks:
        return {}
    estimate = {label.name: 0.0 for label in index.labels}
    for split, pixels in measured.pixels.items():
        for name, count in pixels.items():
            estimate[name] = estimate.get(name, 0) + count * index.splits[split].records / measured.masks[split]
    total = sum(estimate.values())
    return {name: count / total for name, count in estimate.items()}


def histograms(targets: Mapping[str, list[list[float]]]) -> list[Histogram]:
    """Returns a histogram for each of the first few values of a target."""
    length = max((len(target) for split in targets.values() for target in split), default=0)
    return [
        _histogram({split: [each[at] for each in rows if at < len(each)] for split, rows in targets.items()})
        for at in range(min(length, _MAX_TARGET_VALUES))
    ]


def _histogram(by_split: dict[str, list[float]]) -> Histogram:
    values = [value for split in by_split.values() for value in split]
    low, high = min(values), max(values)
    step = _round_step((high - low) / min(40, 4 + 2 * math.sqrt(len(values))) or abs(low) / 10 or 1)
    if all(value % 1 == 0 for value in values):
        step = max(1, step)

    def bin_of(value: float) -> int:
        # As a 32-bit float, 0.7 is a little less, and would fall into the bin before its own.
        return math.floor((value + min(abs(value) * 1e-7, step / 100)) / step)

    bins = range(bin_of(low), bin_of(high) + 1)
    splits = {}
    for split, own in by_split.items():
        if own:
            counts = Counter(map(bin_of, own))
            figures = {"least": min(own), "median": statistics.median(own), "mean": statistics.fmean(own)}
            figures |= {"most": max(own), "standard deviation": statistics.pstdev(own)}
            splits[split] = TargetSummary(len(own), figures, [counts[at] / len(own) for at in bins])
    return Histogram([float(at * step) for at in (*bins, bins.stop)], splits)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
