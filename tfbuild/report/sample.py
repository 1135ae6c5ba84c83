"""Reads some records back from the shards. Every kind of work has a budget, whatever the dataset's size."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path

from msgspec import Struct, field

from tfbuild.errors import TfbuildError
from tfbuild.listener import Listener
from tfbuild.model.index import Index, Shard, Slot
from tfbuild.records import framing
from tfbuild.records.proto import Features, decode_example
from tfbuild.records.reading import read_records
from tfbuild.report.census import Census, Spot
from tfbuild.report.thumbnails import Thumbnail, ThumbnailRenderer, count_boxes, size_of

MOST_CONFLICTS = 48
_MOST_THUMBNAILS = 1500
_MOST_BYTES_DECODED = 400 * 10**6
_MOST_BYTES_INFLATED = 1000 * 10**6
_MOST_HEADERS = 200_000
_MOST_MEASURED = 10_000
_MOST_BYTES_MEASURED = 250 * 10**6
_MOST_SHARDS_MEASURED = 256


class Sample(Struct):
    thumbnails: dict[tuple[Slot, int], Thumbnail] = {}
    measured: int = 0  # how many records the rest is about
    shards_measured: int = 0
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    boxes: int = 0
    first: Features = {}

    def thumbnail(self, spot: Spot) -> Thumbnail | None:
        return self.thumbnails.get((spot.slot, spot.position))


def take_sample(index: Index, census: Census, folder: Path, listener: Listener, remedy: str) -> Sample:
    drawn, measured = _to_draw(index, census), _to_measure(index)
    sample = Sample(measured=sum(measured.values()), shards_measured=len(measured))
    studio = ThumbnailRenderer(sum(map(len, drawn.values())))
    work = {slot: {*drawn.get(slot, ()), *range(measured.get(slot, 0))} for slot in sorted({*drawn, *measured})}
    with closing(listener.progress(f"{index.name}: drawing", sum(map(len, work.values())), "records")) as progress:
        for slot, positions in work.items():
            read = _inflated if index.settings.compression == "gzip" else _sought
            try:
                for position, payload in read(str(folder / index.shard(slot).name), positions):
                    features = decode_example(payload) or {}
                    if position < measured.get(slot, 0):
                        _measure(features, sample)
                    if position in drawn.get(slot, ()) and (thumbnail := studio.draw(features)):
                        sample.thumbnails[slot, position] = thumbnail
                    progress.advance(1)
            except framing.DamagedRecord as error:
                raise TfbuildError(f"{error}. Delete that shard. {remedy}") from None
    return sample


def _measure(features: Features, sample: Sample) -> None:
    sample.first = sample.first or features
    sample.boxes += count_boxes(features)
    if size := size_of(features):
        sample.sizes[size] += 1


def _to_draw(index: Index, census: Census) -> dict[Slot, set[int]]:
    """Duplicates first, then one of each class, then a second of each, for as long as the budgets last."""
    wishes = [min(copies.named.values()) for copies in census.conflicts[:MOST_CONFLICTS]]
    wishes += [spot for row in zip_longest(*census.earliest.values()) for spot in row if spot]
    chosen: defaultdict[Slot, set[int]] = defaultdict(set)
    reached: Counter[Slot] = Counter()
    is_gzip = index.settings.compression == "gzip"
    thumbnails, decoded, travelled = 0, 0, 0.0
    for spot in wishes:
        # To reach a record, those before it are inflated, or else their headers are read.
        step = _record_size(index.shard(spot.slot)) / _MOST_BYTES_INFLATED if is_gzip else 0
        way = max(0, spot.position + 1 - reached[spot.slot]) * max(step, 1 / _MOST_HEADERS)
        affordable = thumbnails < _MOST_THUMBNAILS and decoded + spot.size <= _MOST_BYTES_DECODED
        if affordable and travelled + way <= 1 and spot.position not in chosen.get(spot.slot, ()):
            chosen[spot.slot].add(spot.position)
            reached[spot.slot] = max(reached[spot.slot], spot.position + 1)
            thumbnails, decoded, travelled = thumbnails + 1, decoded + spot.size, travelled + way
    return chosen


def _to_measure(index: Index) -> dict[Slot, int]:
    """How many records to read from the start of each shard: all, or a like share of evenly spaced shards."""
    shards = [(slot, shard) for slot, shard in index.shards() if shard.records]
    size = sum(_record_size(shard) * shard.records for _, shard in shards)
    wanted = index.records * min(1, _MOST_MEASURED / max(1, index.records), _MOST_BYTES_MEASURED / max(1, size))
    if wanted < index.records:
        most = max(1, min(_MOST_SHARDS_MEASURED, int(wanted)))
        shards = shards[:: -(-len(shards) // most)]
    share = min(1, wanted / max(1, sum(shard.records for _, shard in shards)))
    return {slot: max(1, int(shard.records * share)) for slot, shard in shards}


def _record_size(shard: Shard) -> float:
    """Roughly, in a GZIP shard."""
    return max(shard.bytes, shard.source_bytes) / shard.records


def _inflated(path: str, positions: set[int]) -> Iterator[tuple[int, bytes]]:
    records = islice(read_records(path, "gzip"), max(positions) + 1)
    return ((position, payload) for position, (_, payload) in enumerate(records) if position in positions)


def _sought(path: str, positions: set[int]) -> Iterator[tuple[int, bytes]]:
    with open(path, "rb", buffering=0) as file:
        offset = 0
        for position in range(max(positions) + 1):
            header = os.pread(file.fileno(), framing.HEADER, offset)
            length = framing.payload_length(header)
            if length is None or length > framing.MAX_RECORD:
                raise framing.DamagedRecord(path, position, offset, "has a damaged length")
            if position in positions:
                rest = os.pread(file.fileno(), length + 4, offset + framing.HEADER)
                if not framing.is_intact(header, payload := rest[:length], rest[length:]):
                    raise framing.DamagedRecord(path, position, offset, "fails its checksum")
                yield position, payload
            offset += length + framing.OVERHEAD
