"""Selects and arranges the data that the report's templates show."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from tfbuild.images.geometry import Size
from tfbuild.model.index import Index, Skipped, Slot
from tfbuild.records.layouts import LAYOUTS
from tfbuild.report import distributions
from tfbuild.report.checks import run_checks
from tfbuild.report.colours import NO_CLASS, SPLIT_COLOURS, ClassColours, shade
from tfbuild.report.counts import RecordCounts, RecordLocation, in_turn
from tfbuild.report.duplicates import Duplicates
from tfbuild.report.sample import Sample


class Band(NamedTuple):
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
        max_items: int,
    ) -> None:
        self.name, self.index, self.counts, self.sample = name, index, counts, sample
        self.colour, self.duplicates, self.skipped, self.max_items = colours, duplicates, skipped, max_items
        self.layout = LAYOUTS[index.spec.layout]
        self.indexed_boxes = counts.boxes.total() if self.layout.has_boxes else 0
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
        self.pixel_shares = distributions.pixel_shares(index, measured)
        self.pixel_totals = {split: pixels.total() for split, pixels in measured.pixels.items() if pixels}
        self.target_length = max((len(each) for targets in measured.targets.values() for each in targets), default=0)
        self.histograms = distributions.histograms({split: measured.targets.get(split, []) for split in self.splits})

    def class_title(self, name: str) -> str:
        if name == NO_CLASS:
            return "(no boxes)" if self.layout.has_boxes and not self.layout.derives("@label_id") else "(no class)"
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

    def box_sizes(self) -> dict[str | None, distributions.BoxSizes]:
        """Returns the sizes of all boxes under None, and then those of each class if there are several."""
        by_class = self.sample.measured.box_sizes
        names = self.listed({name: sizes.total() for name, sizes in by_class.items()}) if len(by_class) > 1 else []
        rows = {None: self.all_box_sizes} | {name: by_class[name] for name in names}
        return {name: distributions.box_sizes(sizes) for name, sizes in rows.items()}

    def images_by_split(self, name: str) -> list[int]:
        return [self.counts.images[split][name] for split in self.splits]

    def shard_parts(self, split: str, position: int) -> list[tuple[str, int]]:
        images = self.counts.shard_bands.get(Slot(split, position), Counter())
        return [(band.colour, images[number]) for number, band in self.bands.items()]

    def _bands(self) -> dict[int | None, Band]:
        numbers = self.counts.bands
        ranges = {number: list(names) for number, names in groupby(numbers, key=numbers.__getitem__)}
        bands: dict[int | None, Band] = {}
        for number, names in ranges.items():
            if len(ranges) == len(numbers):
                bands[number] = Band(self.colour(names[0]), names[0])
            else:
                bands[number] = Band(shade(number, len(ranges)), f"{names[0]} … {names[-1]}")
        if NO_CLASS in self.class_totals:
            bands[None] = Band(self.colour(NO_CLASS), self.class_title(NO_CLASS))
        return bands
