"""A Python script whose function `examples()` yields a dict for each example."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Part, annotated, refuse_url
from tfbuild.formats.blocks import Block, HashedRun, key_of
from tfbuild.formats.context import SourceContext
from tfbuild.formats.masks.legend import LegendSource
from tfbuild.formats.python.script import Execution, execute
from tfbuild.fs.source_files import SourceFiles
from tfbuild.hashing import digest
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.masks import MaskFile, Polygons
from tfbuild.model.names import split_named_by
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import Config
from tfbuild.text import shown, some

# The layout that is made for each field.
_LAYOUTS = {
    "label": "classification",
    "labels": "multilabel",
    "boxes": "detection",
    "mask": "segmentation",
    "target": "regression",
    "caption": "caption",
}

_UNREAD = "unread field"  # the topic of a remark
_FLAGS = {0, 1, -1, "0", "1", "-1"}  # -1 is often "unsure"
_MISSPELT = {"iscrowd": "is_crowd", "splits": "split"}
_LIKE_SPLIT = ("subset", "partition", "set", "usage", "dataset", "phase", "fold")


class PythonSource(LegendSource, frozen=True, dict=True):
    depends: str | tuple[str, ...] | None = None
    masks: bool = False
    multi_hot: bool | None = None  # whether `labels` has a 0 or a 1 for each class

    reaches_anywhere: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_stored:
            raise ValueError("path must be a script on this machine, and not in an archive or a bucket")

    @property
    def has_box_masks(self) -> bool:
        return self.masks

    @cached_property
    def _started(self) -> list[Execution]:
        """What `choose_layout` has started, and `read` goes on with, so that the script runs once."""
        return []

    def choose_layout(self, files: SourceFiles, config: Config, built: str | None) -> str:
        """The first examples decide. After that the index does, so that an unchanged script need not run."""
        if self.masks or not self.labelled:
            return "detection" if self.masks else self.layout
        if built and built in _LAYOUTS.values():
            return built
        self._started.append(execution := execute(self.path, self.depends, files, config))
        return _LAYOUTS[_deciding_field(execution.path, execution.first_examples(), config) or "label"]

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        legend = self.declare_legend(context) if context.layout.has_mask and self.labelled else None
        started = self._started
        execution = started.pop() if started else execute(self.path, self.depends, context.files, context.config)
        self._refuse_another_layout(execution, context)
        dicts = _Dicts(
            execution.path,
            context,
            labelled=self.labelled,
            masks=self.masks,
            multi_hot=self.multi_hot,
            needs_splits=self.split is None and not self.resplit,
        )
        for run in execution.runs():
            dicts.declare_ids(given for _, given in run)
            examples = HashedRun(key_of([digest(data) for data, _ in run]), [given for _, given in run])
            yield Block(examples, legend, link=partial(map, dicts.example))
        dicts.check_lists()
        context.files.dependencies += execution.files.dependencies
        if unread := context.blocks.take_topics(f"{_UNREAD} "):
            context.warn(
                f"{shown(execution.path)} yields fields that the {context.layout.name} layout does not store: "
                f"{some(unread, 10)}. Name them in [features], or set another layout"
            )

    def _refuse_another_layout(self, execution: Execution, context: SourceContext) -> None:
        """The index's layout must still be the one that a first build would choose."""
        is_first = context.config.source[0].get("path") == self.path
        if is_first and context.config.layout is None and self.labelled and not self.masks:
            field = _deciding_field(execution.path, execution.first_examples(), context.config)
            if field and _LAYOUTS[field] != context.layout.name:
                raise _layout_error(execution.path, field, context.layout.name)


SOURCE = PythonSource


# The layout that a script's fields call for, if `dataset.toml` names none


def _deciding_field(script: Path, examples: Iterable[object], config: Config) -> str | None:
    """Returns the one of those fields that the examples have, not counting any that `[features]` takes."""
    given = {name for each in examples if isinstance(each, dict) for name in _LAYOUTS if each.get(name) is not None}
    given -= {feature.origin for feature in config.features.values()} - {"label"}
    if "labels" in given:
        given.discard("label")
    if len(fields := [name for name in _LAYOUTS if name in given]) > 1:
        choices = " or ".join(f'layout = "{_LAYOUTS[name]}"' for name in fields)
        raise ConfigError(f"{shown(script)} yields {' and '.join(fields)}, so the layout is unclear. Set {choices}.")
    return fields[0] if fields else None


def _layout_error(script: Path, field: str, layout: str) -> ConfigError:
    return ConfigError(
        f'{shown(script)} yields "{field}", but the dataset has the {layout} layout. '
        f'Set layout = "{_LAYOUTS[field]}" to change that, or layout = "{layout}" to keep it.'
    )


# The examples in the dicts that a script yields


class _Dicts:
    def __init__(
        self,
        script: Path,
        context: SourceContext,
        *,
        labelled: bool,
        masks: bool,
        multi_hot: bool | None,
        needs_splits: bool,
    ) -> None:
        """`needs_splits` says that the settings leave it to the script to hold examples out."""
        self._script, self._where, self._context = script, context.where(script), context
        self._labelled, self._masks, self._multi_hot, self._needs_splits = labelled, masks, multi_hot, needs_splits
        self._lists: set[tuple[Any, ...]] = set()  # the different values of `labels` that hold only numbers
        layout = context.layout
        self._fields = layout.fields
        own = (each for each in layout.features if each.key in context.config.features and each.field)
        self._of_boxes = {each.field: each.default for each in own if each.key.startswith("image/object/")}
        has_classes = layout.derives("@label_id") or layout.has_labels
        held = {"label": has_classes, "labels": has_classes, "boxes": layout.has_boxes, "mask": layout.has_mask}
        self._read = {"key", "image", "split", *self._fields, *filter(held.get, held)}

    def declare_ids(self, examples: Iterable[Any]) -> None:
        """A label that is a whole number is its class's id, and not only its name."""
        for given in (each for each in examples if isinstance(each, dict) and self._labelled):
            read = {name: given.get(name) for name in ("label", "labels", "boxes") if name in self._read}
            if isinstance(labels := read.get("labels"), list) and labels and all(map(_is_number, labels)):
                self._lists.add(tuple(labels))
                read["labels"] = list(range(len(labels))) if self._multi_hot else labels
            listed = (each for value in read.values() for each in (value if isinstance(value, list) else [value]))
            for label in (each.get("label") if isinstance(each, dict) else each for each in listed):
                if type(label) is int and 0 <= label < 2**63:
                    self._context.declare(str(label), label)

    def check_lists(self) -> None:
        """Raises TfbuildError if the lists of labels, taken together, may not be what the setting takes them for."""
        if self._multi_hot is None and _may_be_multi_hot(self._lists):
            raise TfbuildError(
                f"{shown(self._script)} yields labels such as {list(max(self._lists, key=str))!r:.60}, which may have "
                "a place for each class. If so, set multi_hot = true on its source. If they are ids, set it to false."
            )
        if self._multi_hot and len(lengths := sorted(set(map(len, self._lists)))) > 1:
            raise TfbuildError(
                f"{shown(self._script)} yields lists of {lengths[0]} and of {lengths[-1]} labels. "
                "With multi_hot = true, give each a 0 or a 1 for every class."
            )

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
        elif self._needs_splits:
            _refuse_held_out(given)
        example.fields = {name: given[name] for name in sorted(self._fields & given.keys())} or None
        if self._labelled:
            self._add_labels(example, given)
        example.path, example.encoded = self._file("image", given.get("image"))

    def _add_labels(self, example: Example, given: dict[str, Any]) -> None:
        labels = given.get("labels")
        if "label" in self._read and "label" in given:
            if labels is not None:
                raise BadExample("has both label and labels. Keep one")
            example.label = self._class("label", given["label"])
        if "labels" in self._read and labels is not None:
            if not isinstance(labels, list):
                raise BadExample(f"labels is {labels!r:.60}, where a list belongs. Correct it")
            ids = _ids_of_flags(labels) if self._multi_hot else labels
            example.labels = [self._class("a label", each) for each in ids]
        if "boxes" in self._read and "boxes" in given:
            example.boxes = self._boxes(given["boxes"])
            example.fields = (example.fields or {}) | {name: [] for name in self._of_boxes} or None
        elif "boxes" in self._read and "label" not in self._read:
            raise BadExample('has no boxes. For an image without objects, yield "boxes": []')
        if "mask" in self._read and "mask" in given:
            example.mask = MaskFile(*self._file("mask", given["mask"]))

    def _class(self, field: str, value: Any) -> str:
        name = _name(field, value)
        if type(value) is int and value < 0 and not self._context.vocabulary.mentions(name):
            raise BadExample(
                f'{field} is {value}, which is no class id. Yield the text "{value}" if it is a class',
                setting="put examples without a label in a source with labelled = false",
            )
        return name

    def _note_unread(self, given: dict[str, Any]) -> None:
        unread = given.keys() - self._read
        if (
            self._labelled
            and self._context.config.layout is None
            and (name := min(unread & _LAYOUTS.keys(), default=""))
        ):
            raise _layout_error(self._context.folder / self._where, name, self._context.layout.name)
        self._remark_unread(unread)

    def _remark_unread(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            # Without these two, the record would be wrong, and not only lack something.
            if (meant := _MISSPELT.get(name.lower(), name.lower())) != name and meant in _MISSPELT.values():
                raise BadExample(f'has "{name}", which is not read. Name it "{meant}"', Reason.NEEDS_SETTING)
            self._context.blocks.remark(f"{_UNREAD} {name}")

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
            self._remark_unread(whole.keys() - {*_Box.__struct_fields__, *fields})
            outline = Polygons.of(box.polygons) if self._masks and box.polygons else None
            label = self._class("a box's label", box.label)
            boxes.append(Box(label, box.xmin, box.ymin, box.xmax, box.ymax, fields, outline=outline))
        return Boxes(boxes, pixels=True)


class _Box(Struct):
    label: str | int
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    polygons: list[list[float]] = []
    is_crowd: bool | int = False
    difficult: bool | int = False


def _refuse_held_out(given: dict[str, Any]) -> None:
    for name in _LIKE_SPLIT:
        if isinstance(value := given.get(name), str) and split_named_by(value) not in (None, "train"):
            raise BadExample(
                f'has "{name}": "{value}", but could go into train. Yield that as "split"',
                Reason.NEEDS_SETTING,
                "set resplit = true on its source if it does not matter",
            )


def _is_number(label: Any) -> bool:
    return isinstance(label, int | float) or (isinstance(label, str) and label in _FLAGS)


def _may_be_multi_hot(lists: set[tuple[Any, ...]]) -> bool:
    """Lists of ids seldom repeat one, and differ in length."""
    repeating = sum(len(set(each)) < len(each) for each in lists)
    lengths = set(map(len, lists))
    if all(map(_FLAGS.issuperset, lists)):
        return bool(repeating) or (lengths == {2} and len(lists) > 1)
    return len(lengths) == 1 and repeating > max(1, len(lists) / 2)


def _ids_of_flags(flags: list[Any]) -> list[int]:
    if not flags or not all(each in (0, 1, "0", "1") for each in flags):
        raise BadExample(f"labels is {flags!r:.60}, where multi_hot = true wants a 0 or a 1 for each class. Correct it")
    return [id for id, flag in enumerate(flags) if int(flag)]


def _name(field: str, value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise BadExample(f"{field} is {value!r:.60}, where a text or a whole number belongs. Correct it")
    return str(value)
