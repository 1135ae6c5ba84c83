"""Ultralytics' layout: `data.yaml`, `images/SPLIT/`, and a text file for each image in `labels/SPLIT/`."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

from tfbuild.export.base import (
    AREA,
    CROWD,
    EDGES,
    POINTS,
    Format,
    Record,
    below_split,
    box_classes,
    image_key,
    image_name,
    keypoints_of,
)
from tfbuild.kinds.geometry import PointMap
from tfbuild.kinds.layouts import Layout
from tfbuild.model.index import Index
from tfbuild.model.settings import ImageSettings
from tfbuild.text import counted, some

_IMAGE_FOLDER = re.compile(r"(?i)(?<![^/])(?:jpeg)?images/")  # readers swap the last such folder for labels/
_VALIDATION = ("val", "valid", "validation", "dev")
_MOST_GAPS = 100


class Yolo(Format):
    title = "YOLO"
    holds_boxes = True

    @staticmethod
    def content_key(layout: Layout, index: Index) -> str | None:
        return image_key(layout) if layout.has_boxes else None

    def keys(self) -> set[str]:
        return {*EDGES, *POINTS, CROWD, self.built.layout.key_of("@box_ids") or ""}

    def from_index(self) -> set[str]:
        return {AREA}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """YOLO's number for each class id. It counts from 0, where detectors' ids count from 1."""
        ids = sorted(label.id for label in box_classes(self.built.index))
        if ids and (ids[0] < 0 or ids[-1] - len(ids) > _MOST_GAPS):
            self.notes.append(f"YOLO's numbers have no gaps, so {counted(len(ids), 'class')} are numbered anew")
            return {id: number for number, id in enumerate(ids)}
        return {id: id - min(1, ids[0]) for id in ids}

    @cached_property
    def _keypoints(self) -> int:
        """Every row needs as many, so the most that a box has must be known before the first is written."""
        built, keys = self.built, {EDGES[0], POINTS[0]}
        splits = built.splits if POINTS[0] in built.index.features else []
        batches = (batch for split in splits for batch in built.batches(split, image_key(built.layout) or "", keys))
        sizes = ((len(each.values(POINTS[0])), len(each.values(EDGES[0]))) for batch in batches for each in batch)
        return max((points // boxes for points, boxes in sizes if boxes), default=0)

    def write_split(self, split: str, batches: Iterator[list[Record]]) -> None:
        images, labels = f"images/{split}", f"labels/{split}"
        for record in (record for batch in batches for record in batch):
            stem, ending = image_name(_IMAGE_FOLDER.sub("", below_split(record.member.key)), record.content)
            stem += "_" * (stem.rpartition("/")[2] == "classes")  # labelling tools keep the class names there
            text = "".join(self._rows(record)).encode()
            label_file = [] if self.built.is_unlabelled(record.member) else [(labels, ".txt", text)]
            self.folder.add(record.member, stem, [*label_file, (images, ending, record.content)])

    def _rows(self, record: Record) -> Iterator[str]:
        """The numbers have all their digits, so that the edges come back exactly."""
        crowds, turn = record.values(CROWD), self._turn(record)
        for at, id, x1, y1, x2, y2 in self.boxes(record, self._numbers):
            if crowds and crowds[at]:  # as a box it would pass for one object, so Ultralytics drops it too
                self.left_out["crowd box"] += 1
                continue
            if turn:
                (x1, y1), (x2, y2) = turn(x1, y1), turn(x2, y2)
            row = f"{self._numbers[id]} {(x1 + x2) / 2} {(y1 + y2) / 2} {abs(x2 - x1)} {abs(y2 - y1)}"
            yield f"{row}{''.join(self._points(record, at, turn)) if self._keypoints else ''}\n"

    def _points(self, record: Record, box: int, turn: PointMap | None) -> Iterator[str]:
        points = keypoints_of(record, box)
        for x, y, seen in points:
            if not (0 <= x <= 1 and 0 <= y <= 1):  # Ultralytics would skip the whole image
                self.left_out["outlying keypoint"] += 1
                x, y, seen = 0, 0, 0
            x, y = turn(x, y) if turn and seen else (x, y)
            yield f" {x} {y} {seen}"
        yield " 0 0 0" * (self._keypoints - len(points))

    def _turn(self, record: Record) -> PointMap | None:
        """Ultralytics turns a photo by its EXIF orientation, so the boxes follow if the build has not done that."""
        if self.built.index.spec.images["orient"]:
            return None
        from tfbuild.kinds.image_check import examine
        from tfbuild.kinds.images import target_of

        settings = ImageSettings(check="header", orient=True)
        info, _ = examine(bytes(record.content), settings, trusted=True)
        return target_of(info, settings).transform.point_map(is_upright=False)

    def finish(self) -> None:
        """There is no `path`, so Ultralytics starts at the file's own folder. It insists on the keys train and val."""
        splits = self.built.splits
        validation = next((name for name in _VALIDATION if name in splits), None)
        data: dict[str, Any] = {"train": None, "val": None}
        data |= {"val" if split == validation else split: f"images/{split}" for split in splits}
        if others := [key for key in data if key not in ("train", "val", "test")]:
            self.notes.append(f"YOLO's tools read only train, val and test, and pass over {some(others)}")
        if self._keypoints:
            data["kpt_shape"] = [self._keypoints, 3]
        names = {self._numbers[label.id]: label.name for label in box_classes(self.built.index)}
        data["names"] = {at: names.get(at, f"unused {at}") for at in range(max(names, default=-1) + 1)}
        if gaps := len(data["names"]) - len(names):
            self.notes.append(f'data.yaml fills {counted(gaps, "gap")} between the class ids with "unused" classes')
        self.folder.write("data.yaml", yaml.safe_dump(data, allow_unicode=True, sort_keys=False).encode())
