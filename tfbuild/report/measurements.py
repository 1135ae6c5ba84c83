"""Measures what the index does not hold: the sizes of images and boxes, the pixels of each class, and targets."""

from collections import Counter, defaultdict
from contextlib import suppress

import numpy

from tfbuild.images.geometry import Size
from tfbuild.images.pillow import Image
from tfbuild.records.proto import Features
from tfbuild.report.stored import ClassNames, StoredRecord

MAX_MASK_PIXELS = 800 * 10**6


class Measurements:
    def __init__(self, records: int) -> None:
        """`records` is how many will be added."""
        self.records = records
        self.first_record: Features = {}
        self.sizes: Counter[Size] = Counter()
        self.boxes = 0
        self.box_sizes: defaultdict[str, Counter[Size]] = defaultdict(Counter)  # by class, in pixels
        self.targets: defaultdict[str, list[list[float]]] = defaultdict(list)  # by split
        self.pixels: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by split and class
        self.masks: Counter[str] = Counter()  # how many of each split's masks `pixels` covers
        # Half of the budget comes in with the records, so that large masks are thinned out and not cut short.
        self._pixels_left = MAX_MASK_PIXELS / 2

    def add(self, record: StoredRecord, split: str) -> None:
        self.first_record = self.first_record or record.features
        self.boxes += record.box_count
        if image := record.image():
            self.sizes[image.size] += 1
            for box in record.boxes():
                size = _length(box.xmax - box.xmin, image.width), _length(box.ymax - box.ymin, image.height)
                self.box_sizes[box.name][size] += 1
        if target := record.target():
            self.targets[split].append(target)
        self._pixels_left += MAX_MASK_PIXELS / 2 / self.records
        if (self._pixels_left > 0 or not self.masks[split]) and (mask := record.mask()):
            self._pixels_left -= mask.width * mask.height
            with suppress(Exception):  # Pillow's decoders raise many kinds
                self.pixels[split].update(_count_pixels(mask, record.names))
                self.masks[split] += 1


def _length(share: float, whole: int) -> int:
    return round(min(max(share, 0), 1) * whole)


def _count_pixels(mask: Image.Image, names: ClassNames) -> dict[str, int]:
    counts = numpy.array(mask.histogram()) if mask.mode == "L" else numpy.bincount(numpy.asarray(mask).ravel())
    return {names.of_pixel(value): int(counts[value]) for value in numpy.flatnonzero(counts).tolist()}
