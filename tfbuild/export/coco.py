"""COCO: `SPLIT.json`, with the images in `SPLIT/`."""

import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import IO, Any

from msgspec import json

from tfbuild.export.base import (
    AREA,
    CROWD,
    EDGES,
    MASKS,
    POINTS,
    Built,
    Folder,
    Format,
    Record,
    box_classes,
    image_key,
    image_name,
    keypoints_of,
)
from tfbuild.kinds.layouts import Layout
from tfbuild.model.index import REFUSED_ID, ExampleId, Index
from tfbuild.model.names import EXPORTED
from tfbuild.text import counted

_WIDTH, _HEIGHT, _CAPTION = "image/width", "image/height", "image/caption"
_DIGITS = 3  # of a pixel. For a photo, a record's 32 bits hold no more
_STEPS = 200_000  # at least, along a side. Coarser rounding would count as a change if it came back as a correction
_UNFINISHED = ".unfinished"

_Entry = dict[str, Any]


class Coco(Format):
    title = "COCO"
    holds_boxes = True

    def __init__(self, built: Built, folder: Folder) -> None:
        super().__init__(built, folder)
        self._names = {label.id: label.name for label in box_classes(built.index)}
        self._image_ids, self._annotation_ids = count(1), count(1)

    @staticmethod
    def content_key(layout: Layout, index: Index) -> str | None:
        return image_key(layout) if layout.has_boxes or layout.has_captions else None

    def keys(self) -> set[str]:
        return {
            _WIDTH,
            _HEIGHT,
            _CAPTION,
            *EDGES,
            *POINTS,
            CROWD,
            AREA,
            MASKS,
            self.built.layout.key_of("@box_ids") or "",
        }

    def write_split(self, split: str, batches: Iterator[list[Record]]) -> None:
        """The annotations come after all the images, so they wait in a file of their own."""
        asked = self._asked_ids(split)
        with (
            open(f"{self.folder.path}/{split}{_UNFINISHED}", "xb") as file,
            tempfile.TemporaryFile(dir=self.folder.path) as waiting,
            ThreadPoolExecutor(os.cpu_count()) as pool,
        ):
            categories = [{"id": id, "name": name} for id, name in self._names.items()]
            head = {"info": {"description": EXPORTED}, "licenses": [], "categories": categories}
            file.write(json.encode(head)[:-1] + b',"images":[')
            start = file.tell()
            for batch in batches:
                masks = pool.map(_run_lengths, [png for record in batch for png in record.values(MASKS)])
                images, annotations = [], list[_Entry]()
                for record in batch:
                    images.append(image := self._image(split, record, asked))
                    annotations += self._annotations(record, image, [next(masks) for _ in record.values(MASKS)])
                _append(file, images, start)
                _append(waiting, annotations, 0)
            if not self.built.lacks_labels(split):
                file.write(b'],"annotations":[')
                waiting.seek(0)
                shutil.copyfileobj(waiting, file)
            file.write(b"]}\n")

    def finish(self) -> None:
        for split in self.built.splits:
            os.rename(f"{self.folder.path}/{split}{_UNFINISHED}", f"{self.folder.path}/{split}.json")

    def _asked_ids(self, split: str) -> dict[ExampleId, int]:
        """An id must be unique in a whole dataset, but here only in its split, so most that were refused are free."""
        refused = {(each.source, each.subject): int(each.value) for each in self.built.decisions(REFUSED_ID)}
        if not refused:
            return {}
        asked, claims = {}, Counter[int | None]()
        for member in self.built.members(split):
            claims[member.source_id] += 1
            if member.id in refused:
                asked[member.id] = refused[member.id]
                claims[refused[member.id]] += 1
        free = {id: number for id, number in asked.items() if claims[number] == 1}
        if clashing := len(asked) - len(free):
            self.notes.append(f"{split} has new ids for {counted(clashing, 'image')} whose sources give the same ids")
        return free

    def _image(self, split: str, record: Record, asked: dict[ExampleId, int]) -> _Entry:
        member = record.member
        stem, ending = image_name(member.key, record.content)
        stem = self.folder.add(member, stem, [(split, ending, record.content)])
        id = next(self._image_ids) if member.source_id is None else asked.get(member.id, member.source_id)
        width, height = int(record.values(_WIDTH)[0]), int(record.values(_HEIGHT)[0])
        return {"id": id, "file_name": stem + ending, "width": width, "height": height}

    def _annotations(self, record: Record, image: _Entry, masks: list[_Entry]) -> Iterator[_Entry]:
        for caption in record.values(_CAPTION):
            yield {"id": next(self._annotation_ids), "image_id": image["id"], "caption": caption.decode()}
        width, height, areas, crowds = image["width"], image["height"], record.values(AREA), record.values(CROWD)
        has_points = record.values(POINTS[0])
        digits = max(_DIGITS, math.ceil(math.log10(_STEPS / min(width, height))))
        for at, id, xmin, ymin, xmax, ymax in self.boxes(record, self._names):
            box = [xmin * width, ymin * height, (xmax - xmin) * width, (ymax - ymin) * height]
            entry = {
                "id": next(self._annotation_ids),
                "image_id": image["id"],
                "category_id": id,
                "bbox": [round(each, digits) for each in box],
                "area": areas[at] if at < len(areas) else round(box[2] * box[3], digits),
                "iscrowd": crowds[at] if crowds else 0,
            }
            if masks:
                entry["segmentation"] = masks[at]
            if has_points:
                points = keypoints_of(record, at)
                scaled = ((round(x * width, digits), round(y * height, digits), seen) for x, y, seen in points)
                entry["keypoints"] = [value for point in scaled for value in point]
                entry["num_keypoints"] = sum(seen > 0 for *_, seen in points)
            yield entry


def _append(file: IO[bytes], entries: list[_Entry], start: int) -> None:
    """Adds to a JSON list whose first item belongs at `start`."""
    if entries:
        file.write(b"," * (file.tell() > start) + json.encode(entries)[1:-1])


def _run_lengths(png: bytes) -> _Entry:
    import numpy
    from pycocotools import mask

    from tfbuild.kinds.masks import decode_plane

    encoded = mask.encode(numpy.asfortranarray(decode_plane(png)))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}
