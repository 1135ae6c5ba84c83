"""Arranges what the report's templates show, and renders them."""

import base64
import bisect
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tfbuild.kinds.geometry import Size
from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.kinds.stored import as_text
from tfbuild.model.index import NO_CLASS, ExampleId, Index, Skipped, Slot
from tfbuild.report.checks import Duplicates, run_checks
from tfbuild.report.colours import SPLIT_COLOURS, ClassColours, shade
from tfbuild.report.records import RecordCounts, RecordLocation, in_turn
from tfbuild.report.sample import Measurements, Sample
from tfbuild.text import counted, human_size, printable
from tfbuild.version import VERSION

_AREAS = (32**2, 96**2)  # where COCO's evaluation divides small, medium and large objects
_MAX_TARGET_VALUES = 8

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 500, 20, 278  # the plot area, within the viewBox in size-chart.svg
_GRID = 4  # sizes that fall on the same point of this grid share a dot

# Every report starts with this, in every release. A later run replaces only a file that does.
PREFIX = '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="generator" content="tfbuild report">'
_MAX_TEXT_LENGTH = 400


# Sums up the measurements for the sections on box sizes, pixels and targets.


class _BoxSizes(NamedTuple):
    by_area: list[int]  # how many are small, medium and large
    median: Size


class _TargetSummary(NamedTuple):
    records: int
    figures: dict[str, float]
    shares: list[float]  # of the records, in each bin


class _Histogram(NamedTuple):
    """One value of the target, in bins that all splits share."""

    edges: list[float]
    splits: dict[str, _TargetSummary]

    @property
    def tallest(self) -> float:
        return max(max(split.shares) for split in self.splits.values())


def box_sizes(sizes: Counter[Size]) -> _BoxSizes:
    by_area = [0, 0, 0]
    for (width, height), boxes in sizes.items():
        by_area[bisect.bisect_right(_AREAS, width * height)] += boxes
    width, height = (statistics.median_low(size[axis] for size in sizes.elements()) for axis in (0, 1))
    return _BoxSizes(by_area, (width, height))


def _pixel_shares(index: Index, measured: Measurements) -> dict[str, float]:
    """Returns each class's share of all pixels. A split counts by its size, however many of its masks were read."""
    if not measured.masks:
        return {}
    estimate = {label.name: 0.0 for label in index.labels}
    for split, pixels in measured.pixels.items():
        for name, count in pixels.items():
            estimate[name] = estimate.get(name, 0) + count * index.splits[split].records / measured.masks[split]
    total = sum(estimate.values())
    return {name: count / total for name, count in estimate.items()}


def histograms(targets: Mapping[str, list[list[float]]]) -> list[_Histogram]:
    """Returns a histogram for each of the first few values of a target."""
    length = max((len(target) for split in targets.values() for target in split), default=0)
    return [
        _histogram({split: [each[at] for each in rows if at < len(each)] for split, rows in targets.items()})
        for at in range(min(length, _MAX_TARGET_VALUES))
    ]


def _histogram(by_split: dict[str, list[float]]) -> _Histogram:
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
            splits[split] = _TargetSummary(len(own), figures, [counts[at] / len(own) for at in bins])
    return _Histogram([float(at * step) for at in (*bins, bins.stop)], splits)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


# Selects and arranges the data that the report's templates show.


class _Band(NamedTuple):
    """A part of a shard's bar: one class, or a range of them."""

    colour: str
    title: str


class PageData:
    """What the templates know as `page`. `max_items` limits the classes, thumbnails or files in one section."""

    def __init__(
        self,
        name: str,
        index: Index,
        *,
        counts: RecordCounts,
        colours: ClassColours,
        duplicates: Duplicates,
        sample: Sample,
        skipped: list[Skipped],
        origins: dict[ExampleId, str],
        max_items: int,
    ) -> None:
        self.name, self.index, self.counts, self.sample = name, index, counts, sample
        self.colour, self.duplicates, self.skipped, self.max_items = colours, duplicates, skipped, max_items
        self.origins = origins  # the annotation file of each record that is drawn
        self.layout = LAYOUTS[index.spec.layout]
        self.indexed_boxes = self.layout.box_count(counts.boxes)
        self.shards = [shard for _, shard in index.shards()]
        self.splits = dict(sorted(index.splits.items(), key=lambda item: -item[1].records)[: len(SPLIT_COLOURS)])
        self.split_colours = dict(zip(self.splits, SPLIT_COLOURS, strict=False))
        self.labels = {label.name: label for label in index.labels}
        self.checks = run_checks(index, counts, duplicates, len(skipped))
        self.class_totals = {name: counts.total(name) for name in counts.bands}
        if NO_CLASS in counts.examples:
            self.class_totals[NO_CLASS] = counts.total(NO_CLASS)
        is_drawn_on = any(each.boxes or each.overlay for each in sample.thumbnails.values())
        self.has_gallery_for_each_class = bool(index.labels) and not (counts.boxes or is_drawn_on)
        self.bands = self._bands()
        measured = sample.measured
        self.all_box_sizes: Counter[Size] = Counter()
        for sizes in measured.box_sizes.values():
            self.all_box_sizes.update(sizes)
        self.pixel_shares = _pixel_shares(index, measured)
        self.pixel_totals = {split: pixels.total() for split, pixels in measured.pixels.items() if pixels}
        self.target_length = max((len(each) for targets in measured.targets.values() for each in targets), default=0)
        self.histograms = histograms({split: measured.targets.get(split, []) for split in self.splits})

    def class_title(self, name: str) -> str:
        if name == NO_CLASS:
            return self.layout.title_of_no_class
        text = self.labels[name].text if name in self.labels else None
        return f"{name} {text}" if text and text != name else name

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Sorts classes by id. Those that the index does not list come last."""
        return sorted(names, key=lambda name: (0, self.labels[name].id) if name in self.labels else (1, not name, name))

    def listed(self, amounts: Mapping[str, float]) -> list[str]:
        """Returns the classes for a table, in order of id: all of them, or else the largest and the smallest."""
        ranked, half = sorted(amounts, key=amounts.__getitem__), max(1, self.max_items // 2)
        return self.in_order({*ranked[:half], *ranked[-half:]})

    def galleries(self) -> dict[str, list[RecordLocation]]:
        """Returns the records to show for each class. A class without thumbnails is left out."""
        galleries: dict[str, list[RecordLocation]] = {}
        for name, records in self.counts.examples.items():
            if len(galleries) < self.max_items and (drawn := list(filter(self.sample.thumbnail, records))):
                galleries[name] = drawn[: max(1, self.max_items // len(self.counts.examples))]
        return galleries

    def mixed_gallery(self) -> dict[RecordLocation, dict[str, int]]:
        """Returns each record to show once, with what `classes_in` gives. Targets are in rising order."""
        records = in_turn(self.galleries().values())
        targets = {record: thumbnail.target for record in records if (thumbnail := self.sample.thumbnail(record))}
        return {record: self.classes_in(record) for record in sorted(targets, key=targets.__getitem__)}

    def classes_in(self, record: RecordLocation) -> dict[str, int]:
        """Returns a record's classes in order of id, each with its number of boxes."""
        thumbnail = self.sample.thumbnail(record)
        boxes = thumbnail.box_counts if thumbnail else Counter[str]()
        names = {*record.classes, *boxes, *(thumbnail.mask_classes if thumbnail else ())}
        return {name: boxes[name] for name in self.in_order(names)}

    def legend(self, classes: Iterable[Iterable[str]]) -> dict[str, str]:
        """Gives each of the pictures' classes a name that is safe in HTML and CSS."""
        names = {name for each in classes for name in each}
        return {name: f"k{at}" for at, name in enumerate(self.in_order(names)[: self.max_items])}

    def box_sizes(self) -> dict[str | None, _BoxSizes]:
        """Returns the sizes of all boxes under None, and then those of each class if there are several."""
        by_class = self.sample.measured.box_sizes
        names = self.listed({name: sizes.total() for name, sizes in by_class.items()}) if len(by_class) > 1 else []
        rows = {None: self.all_box_sizes} | {name: by_class[name] for name in names}
        return {name: box_sizes(sizes) for name, sizes in rows.items()}

    def images_by_split(self, name: str) -> list[int]:
        return [self.counts.images[split][name] for split in self.splits]

    def shard_parts(self, split: str, position: int) -> list[tuple[str, int]]:
        images = self.counts.shard_bands.get(Slot(split, position), Counter())
        return [(band.colour, images[number]) for number, band in self.bands.items()]

    def _bands(self) -> dict[int | None, _Band]:
        numbers = self.counts.bands
        ranges = {number: list(names) for number, names in groupby(numbers, key=numbers.__getitem__)}
        bands: dict[int | None, _Band] = {}
        for number, names in ranges.items():
            if len(ranges) == len(numbers):
                bands[number] = _Band(self.colour(names[0]), names[0])
            else:
                bands[number] = _Band(shade(number, len(ranges)), f"{names[0]} … {names[-1]}")
        if NO_CLASS in self.class_totals:
            bands[None] = _Band(self.colour(NO_CLASS), self.class_title(NO_CLASS))
        return bands


# Computes the coordinates for the chart of image width against height.


class _SizeChart(NamedTuple):
    x_ticks: dict[int, float]  # the coordinate of each labelled width
    y_ticks: dict[int, float]
    dots: dict[tuple[int, int], float]  # the radius at each point, which grows with the number of images


def _size_chart(sizes: Counter[tuple[int, int]]) -> _SizeChart:
    widths, heights = (_ticks(max(size[axis] for size in sizes)) for axis in (0, 1))

    def x(width: int) -> float:
        return _LEFT + width / widths[-1] * (_RIGHT - _LEFT)

    def y(height: int) -> float:
        return _BOTTOM - height / heights[-1] * (_BOTTOM - _TOP)

    images: Counter[tuple[int, int]] = Counter()
    for (width, height), count in sizes.items():
        images[round(x(width) / _GRID) * _GRID, round(y(height) / _GRID) * _GRID] += count
    most = max(20, *images.values())
    return _SizeChart(
        x_ticks={width: round(x(width), 2) for width in widths},
        y_ticks={height: round(y(height), 2) for height in heights},
        dots={point: round(2 + 10 * math.sqrt(count / most), 3) for point, count in images.most_common()},
    )


def _ticks(largest: int) -> list[int]:
    """Returns up to seven round numbers, from 0 to just beyond `largest`."""
    steps = (factor * 10**power for power in range(12) for factor in (1, 2, 5))
    step = next(step for step in steps if step * 6 > largest)
    return list(range(0, largest + step + 1, step))


# Renders the report's templates. Text from a dataset is shortened, made printable and escaped on the way.


def render(page: PageData) -> bytes:
    sample = page.sample
    return render_template(
        "page.html", page=page, index=page.index, counts=page.counts, sample=sample, measured=sample.measured
    )


def render_template(name: str, **values: object) -> bytes:
    """Every macro sees the values too."""
    environment = Environment(
        loader=PackageLoader("tfbuild.report"),
        autoescape=True,
        finalize=_readable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        as_text=as_text,
        base64=lambda data: Markup(base64.b64encode(data).decode()),
        counted=counted,
        median=statistics.median_low,
        number="{:,}".format,
        percent="{:.1%}".format,
        share=_share,
        short=_short,
        size=human_size,
        size_chart=_size_chart,
    )
    environment.tests["binary"] = lambda value: isinstance(value, bytes) and (len(value) > 200 or b"\0" in value)
    environment.globals.update(values, NO_CLASS=NO_CLASS, shade=shade, zip=zip)
    return environment.get_template(name).render(prefix=Markup(PREFIX), version=VERSION).encode()


def _share(share: float) -> str:
    """A rare class must not read as absent."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}" if share >= 0.00001 else "<0.001%"


def _short(number: float) -> str:
    return f"{number:,.7g}" if abs(number) >= 1000 else f"{number:.5g}"


def _readable(value: object) -> object:
    """Cuts the middle out of a long text, and spells out its control characters. Markup is left as it is."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    half = _MAX_TEXT_LENGTH // 2
    return printable(value if len(value) <= _MAX_TEXT_LENGTH else f"{value[:half]}…{value[-half:]}")
