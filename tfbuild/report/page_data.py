"""Selects and arranges the data that the report's templates show."""

from collections import Counter
from itertools import groupby

from tfbuild.model.index import Index, Skipped, Slot
from tfbuild.report.checks import run_checks
from tfbuild.report.counts import CLASS_COLOURS, NO_CLASS, DuplicateGroup, RecordCounts, RecordLocation
from tfbuild.report.sample import MAX_CONFLICTS, Sample
from tfbuild.report.size_chart import size_chart

_MAX_SPLITS = 8  # style.css has a colour for each


class PageData:
    """What the templates know as `page`. `max_items` limits the classes, thumbnails or files in one section."""

    def __init__(
        self, name: str, index: Index, *, counts: RecordCounts, sample: Sample, skipped: list[Skipped], max_items: int
    ) -> None:
        self.name, self.index, self.counts, self.sample = name, index, counts, sample
        self.skipped, self.max_items = skipped, max_items
        self.shards = [shard for _, shard in index.shards()]
        self.splits = dict(sorted(index.splits.items(), key=lambda item: -item[1].records)[:_MAX_SPLITS])
        self.labels = {label.name: label for label in index.labels}
        self.checks = run_checks(index, counts, len(skipped))
        self.size_chart = size_chart(sample.sizes) if sample.sizes else None
        self.class_totals = {name: counts.total(name) for name in counts.colours}
        if NO_CLASS in counts.examples:
            self.class_totals[NO_CLASS] = counts.total(NO_CLASS)
        # A box in a record carries its class's text, which may differ from the class's name.
        self._colours = {label.text: counts.colours[label.name] for label in index.labels if label.text}
        self._colours |= counts.colours

    def class_colour(self, name: str) -> int:
        return self._colours.get(name, CLASS_COLOURS)

    def box_colour(self, name: str) -> int:
        """Returns a box's colour. Classes with adjacent ids often share an image, so here they must not share one."""
        if len(self.labels) <= CLASS_COLOURS and name in self._colours:
            return self._colours[name]
        return sum(name.encode()) % CLASS_COLOURS

    def class_title(self, name: str) -> str:
        if name == NO_CLASS:
            return "(no boxes)" if self.index.spec.layout == "detection" else "(no class)"
        text = self.labels[name].text if name in self.labels else None
        return f"{name} {text}" if text and text != name else name

    def classes_by_colour(self) -> dict[int, list[str]]:
        colours = self.counts.colours
        return {colour: list(names) for colour, names in groupby(colours, key=colours.__getitem__)}

    def galleries(self) -> dict[str, list[RecordLocation]]:
        """Returns the records to show for each class. A class without thumbnails is left out."""
        galleries: dict[str, list[RecordLocation]] = {}
        for name, records in self.counts.examples.items():
            if len(galleries) < self.max_items and (drawn := list(filter(self.sample.thumbnail, records))):
                galleries[name] = drawn[: max(1, self.max_items // len(self.counts.examples))]
        return galleries

    def listed_classes(self) -> list[str]:
        """Returns the classes for the table, in order of id: all of them, or else the largest and the smallest."""
        ranked, half = sorted(self.class_totals, key=self.class_totals.__getitem__), max(1, self.max_items // 2)
        listed = {*ranked[:half], *ranked[-half:]}
        return [name for name in self.class_totals if name in listed]

    def listed_conflicts(self) -> list[DuplicateGroup]:
        return self.counts.conflicts[: min(self.max_items, MAX_CONFLICTS)]

    def images_by_split(self, name: str) -> list[int]:
        return [self.counts.images[split][name] for split in self.splits]

    def records_by_colour(self, split: str, position: int) -> list[int]:
        records = self.counts.shard_colours.get(Slot(split, position), Counter())
        return [records[colour] for colour in range(CLASS_COLOURS + 1)]
