"""Turns the dicts that a script yields into examples."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from tfbuild.hashing import digest
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.masks import MaskFile, Polygons
from tfbuild.model.problems import BadExample
from tfbuild.sources.base import annotated, refuse_url
from tfbuild.sources.context import SourceContext
from tfbuild.sources.python.layouts import LAYOUTS, layout_error

UNREAD = "unread field"  # the topic of a remark


class _Box(Struct):
    label: str | int
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    polygons: list[list[float]] = []
    is_crowd: bool | int = False
    difficult: bool | int = False


class Dicts:
    def __init__(self, script: str, context: SourceContext, *, labelled: bool, masks: bool) -> None:
        self._where, self._context, self._labelled, self._masks = script, context, labelled, masks
        layout = context.layout
        self._fields = {feature.field for feature in layout.features if feature.field}
        own = (each for each in layout.features if each.key in context.config.features and each.field)
        self._of_boxes = {each.field: each.default for each in own if each.key.startswith("image/object/")}
        has_classes = layout.derives("@label_id") or layout.has_labels
        held = {"label": has_classes, "labels": has_classes, "boxes": layout.has_boxes, "mask": layout.has_mask}
        self._read = {"key", "image", "split", *self._fields, *filter(held.get, held)}

    def declare_ids(self, examples: Iterable[Any]) -> None:
        """A label that is a whole number is its class's id, and not only its name."""
        for given in (each for each in examples if isinstance(each, dict) and self._labelled):
            read = {name: given.get(name) for name in ("label", "labels", "boxes") if name in self._read}
            listed = (each for value in read.values() for each in (value if isinstance(value, list) else [value]))
            for label in (each.get("label") if isinstance(each, dict) else each for each in listed):
                if type(label) is int and 0 <= label < 2**63:
                    self._context.declare(str(label), label)

    def example(self, given: Any) -> Example | Rejected:
        key = given.get("key") if isinstance(given, dict) else None
        if type(key) in (str, int) and key != "":
            return annotated(Example(str(key), where=self._where), lambda example: self._fill(example, given))
        image = given.get("image") if isinstance(given, dict) else None
        name = image if isinstance(image, str) else digest(ascii(given).encode())[:8]
        problem = BadExample('has no key. Yield a dict whose "key" is a text that no other example has').problem
        return Rejected(Example(f"{name} (no key)", where=self._where), problem)

    def _fill(self, example: Example, given: dict[str, Any]) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        self._note_unread(given)
        if (split := given.get("split")) is not None:
            example.split = _name("split", split)
        example.fields = {name: given[name] for name in sorted(self._fields & given.keys())} or None
        if self._labelled:
            self._add_labels(example, given)
        example.path, example.encoded = self._file("image", given.get("image"))

    def _add_labels(self, example: Example, given: dict[str, Any]) -> None:
        labels = given.get("labels")
        if "label" in self._read and "label" in given:
            if labels is not None:
                raise BadExample("has both label and labels. Keep one")
            example.label = _name("label", given["label"])
        if "labels" in self._read and labels is not None:
            if not isinstance(labels, list):
                raise BadExample(f"labels is {labels!r:.60}, where a list belongs. Correct it")
            example.labels = [_name("a label", each) for each in labels]
        if "boxes" in self._read and "boxes" in given:
            example.boxes = self._boxes(given["boxes"])
            example.fields = (example.fields or {}) | {name: [] for name in self._of_boxes} or None
        elif "boxes" in self._read and "label" not in self._read:
            raise BadExample('has no boxes. For an image without objects, yield "boxes": []')
        if "mask" in self._read and "mask" in given:
            example.mask = MaskFile(*self._file("mask", given["mask"]))

    def _note_unread(self, given: dict[str, Any]) -> None:
        unread = given.keys() - self._read
        if (
            self._labelled
            and self._context.config.layout is None
            and (name := min(unread & LAYOUTS.keys(), default=""))
        ):
            raise layout_error(self._context.folder / self._where, name, self._context.layout.name)
        for name in sorted(unread):
            self._context.blocks.remark(f"{UNREAD} {name}")

    def _file(self, field: str, value: Any) -> tuple[str, bytes | None]:
        if isinstance(value, bytes):
            return "", value
        if not isinstance(value, str) or not value:
            raise BadExample(f"{field} is {value!r:.60}. Give a path, the URL of an object, or the bytes of a file")
        try:
            refuse_url(field, value)
        except ValueError as error:
            raise BadExample(f"its {error}") from None
        is_elsewhere = "://" in value or value.startswith("~")
        return str(self._context.files.locate(value)) if is_elsewhere else os.path.normpath(value), None

    def _boxes(self, given: Any) -> Boxes:
        try:
            parsed = msgspec.convert(given, list[_Box])
        except msgspec.ValidationError as error:
            raise BadExample(
                f"its boxes cannot be read ({error}). Give each label, xmin, ymin, xmax and ymax"
            ) from None
        boxes = []
        for box, whole in zip(parsed, given, strict=True):
            flags = {"object/is_crowd": int(box.is_crowd), "object/difficult": int(box.difficult)}
            fields = flags | {name: whole.get(name, default) for name, default in self._of_boxes.items()}
            if lacking := next((name for name, value in fields.items() if value is None), None):
                raise BadExample(f'has a box with no "{lacking}". Add it, or give it a default in [features]')
            for name in sorted(whole.keys() - {*_Box.__struct_fields__, *fields}):
                self._context.blocks.remark(f"{UNREAD} {name}")
            outline = Polygons.of(box.polygons) if self._masks and box.polygons else None
            boxes.append(
                Box(_name("a box's label", box.label), box.xmin, box.ymin, box.xmax, box.ymax, fields, outline=outline)
            )
        return Boxes(boxes, pixels=True)


def _name(field: str, value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise BadExample(f"{field} is {value!r:.60}, where a text or a whole number belongs. Correct it")
    return str(value)
