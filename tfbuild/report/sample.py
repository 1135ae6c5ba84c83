"""Reads a sample of records from the shards, for thumbnails and measurements. Limits keep it quick at any size."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

import numpy
from msgspec import Struct

from tfbuild.containers import container_of
from tfbuild.containers.base import DamagedRecord, Features
from tfbuild.errors import TfbuildError
from tfbuild.kinds.base import Measure
from tfbuild.kinds.geometry import Size
from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.kinds.pillow import Image
from tfbuild.kinds.stored import Interpreter, StoredRecord
from tfbuild.kinds.thumbnails import Thumbnail, ThumbnailRenderer
from tfbuild.listener import Listener
from tfbuild.model.index import Index, Shard, Slot
from tfbuild.report.colours import ClassColours
from tfbuild.report.records import RecordLocation

MAX_THUMBNAILS = 1500  # on the whole page
_MAX_BYTES_DECODED = 400 * 10**6
_MAX_BYTES_DECOMPRESSED = 1000 * 10**6
_MAX_HEADERS = 200_000
MAX_MEASURED = 10_000  # records
_MAX_BYTES_MEASURED = 250 * 10**6
_MAX_SHARDS_MEASURED = 256
MAX_MASK_PIXELS = 800 * 10**6


class Measurements:
    """What the index does not hold: the sizes of files, images and boxes, the pixels of each class, and targets."""

    def __init__(self, records: int) -> None:
        """`records` is how many will be added."""
        self.records = records
        self.first_record: Features = {}
        self.sizes: Counter[Size] = Counter()
        self.lengths: defaultdict[str, list[Measure]] = defaultdict(list)  # by feature
        self.forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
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
        for name, measure in record.names.measures(record.features):
            self.lengths[name].append(measure)
            self.forms[name].update(filter(None, [measure.form]))
        if sides := record.size():
            self.sizes[sides] += 1
            for box in record.boxes():
                size = _length(box.xmax - box.xmin, sides[0]), _length(box.ymax - box.ymin, sides[1])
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


def _count_pixels(mask: Image.Image, names: Interpreter) -> dict[str, int]:
    counts = numpy.array(mask.histogram()) if mask.mode == "L" else numpy.bincount(numpy.asarray(mask).ravel())
    return {names.of_pixel(value): int(counts[value]) for value in numpy.flatnonzero(counts).tolist()}


class Sample(Struct):
    """The parts of the report that come from reading records."""

    measured: Measurements
    shards_measured: int
    thumbnails: dict[tuple[Slot, int], Thumbnail] = {}  # by shard and position

    def thumbnail(self, record: RecordLocation) -> Thumbnail | None:
        return self.thumbnails.get((record.slot, record.position))


def take_sample(
    index: Index,
    wanted: Iterable[RecordLocation],
    colours: ClassColours,
    *,
    folder: Path,
    listener: Listener,
    remedy: str,
) -> Sample:
    """Draws as many of the `wanted` records as the limits allow, the first ones first."""
    drawn, measured = _choose_thumbnails(index, wanted), _choose_measured(index)
    sample = Sample(Measurements(sum(measured.values())), shards_measured=len(measured))
    renderer, names = ThumbnailRenderer(sum(map(len, drawn.values())), colours), Interpreter(index)
    container = container_of(index)
    work = {slot: {*drawn.get(slot, ()), *range(measured.get(slot, 0))} for slot in sorted({*drawn, *measured})}
    with closing(listener.progress(f"{index.name}: drawing", sum(map(len, work.values())), "records")) as progress:
        for slot, positions in work.items():
            path = str(folder / index.shard(slot).name)
            try:
                for position, payload in container.read_at(path, index.settings.compression, positions):
                    record = StoredRecord(container.decode(payload) or {}, names)
                    if position < measured.get(slot, 0):
                        sample.measured.add(record, slot.split)
                    if position in drawn.get(slot, ()) and (thumbnail := renderer.draw(record)):
                        sample.thumbnails[slot, position] = thumbnail
                    progress.advance(1)
            except DamagedRecord as error:
                raise TfbuildError(f"{error}. Delete that shard. {remedy}") from None
    return sample


def _choose_thumbnails(index: Index, wanted: Iterable[RecordLocation]) -> dict[Slot, set[int]]:
    """Returns the positions to draw in each shard."""
    chosen: defaultdict[Slot, set[int]] = defaultdict(set)
    reached: Counter[Slot] = Counter()
    is_gzip = index.settings.compression == "gzip"
    thumbnails, decoded, spent = 0, 0, 0.0
    for record in wanted:
        # Reaching a record means decompressing those before it, or reading their headers. The budget for that is 1.
        step = _record_size(index.shard(record.slot)) / _MAX_BYTES_DECOMPRESSED if is_gzip else 0
        cost = max(0, record.position + 1 - reached[record.slot]) * max(step, 1 / _MAX_HEADERS)
        affordable = thumbnails < MAX_THUMBNAILS and decoded + record.size <= _MAX_BYTES_DECODED
        if affordable and spent + cost <= 1 and record.position not in chosen.get(record.slot, ()):
            chosen[record.slot].add(record.position)
            reached[record.slot] = max(reached[record.slot], record.position + 1)
            thumbnails, decoded, spent = thumbnails + 1, decoded + record.size, spent + cost
    return chosen


def _choose_measured(index: Index) -> dict[Slot, int]:
    """Returns how many records to read from the start of each shard: all, or a share of evenly spaced shards."""
    shards = [(slot, shard) for slot, shard in index.shards() if shard.records]
    size = sum(_record_size(shard) * shard.records for _, shard in shards)
    share = min(1, MAX_MEASURED / max(1, index.records), _MAX_BYTES_MEASURED / max(1, size))
    if share == 1:
        return {slot: shard.records for slot, shard in shards}
    # For figures that are shown for each split, a small split needs more than its share.
    is_by_split = LAYOUTS[index.spec.layout].is_measured_by_split
    least = share * index.records / len(index.splits) / 2 if is_by_split else 0
    step = math.ceil(len(shards) / max(1, min(_MAX_SHARDS_MEASURED, int(share * index.records))))
    chosen: dict[Slot, int] = {}
    for split, group in groupby(shards, key=lambda item: item[0].split):
        spaced = list(group)[::step]
        wanted = max(least, share * index.splits[split].records)
        part = min(1, wanted / sum(shard.records for _, shard in spaced))
        chosen |= {slot: max(1, int(shard.records * part)) for slot, shard in spaced}
    return chosen


def _record_size(shard: Shard) -> float:
    """Returns the mean size of a record before compression. For a GZIP shard it is an estimate."""
    return max(shard.bytes, shard.source_bytes) / shard.records
