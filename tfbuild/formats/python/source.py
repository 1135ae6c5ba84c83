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
from tfbuild.formats.blocks import Block, HashedRun, Read, Remark, key_of
from tfbuild.formats.class_ids import negative_classes
from tfbuild.formats.context import SourceContext
from tfbuild.formats.masks.legend import LegendSource
from tfbuild.formats.python.script import Execution, execute
from tfbuild.fs.file_system import locate
from tfbuild.fs.source_files import SourceFiles
from tfbuild.hashing import digest
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.masks import MaskFile, Polygons
from tfbuild.model.names import split_named_by
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import OWN_FILE, Config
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
        dicts, lists = _dicts_of(self, execution.path, context), set[tuple[Any, ...]]()
        for run in execution.runs():
            examples = HashedRun(key_of([digest(data) for data, _ in run]), [given for _, given in run])
            lists |= _declare_ids(examples.items, dicts, context)
            yield Block(examples, (dicts, legend), _parse, context.blocks.link)
        _check_lists(lists, execution.path, self.multi_hot)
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


def _declare_ids(examples: Iterable[Any], dicts: "_Dicts", context: SourceContext) -> set[tuple[Any, ...]]:
    """A label that is a whole number is its class's id, and not only its name.

    Returns the different values of `labels` that hold only numbers.
    """
    lists = set()
    for given in (each for each in examples if isinstance(each, dict) and dicts.source.labelled):
        read = {name: given.get(name) for name in ("label", "labels", "boxes") if name in dicts.read}
        if isinstance(labels := read.get("labels"), list) and labels and all(map(_is_number, labels)):
            lists.add(tuple(labels))
            read["labels"] = list(range(len(labels))) if dicts.source.multi_hot else labels
        listed = (each for value in read.values() for each in (value if isinstance(value, list) else [value]))
        for label in (each.get("label") if isinstance(each, dict) else each for each in listed):
            if type(label) is int and 0 <= label < 2**63:
                context.declare(str(label), label)
    return lists


def _check_lists(lists: set[tuple[Any, ...]], script: Path, multi_hot: bool | None) -> None:
    """Raises TfbuildError if the lists of labels, taken together, may not be what the setting takes them for."""
    if multi_hot is None and _may_be_multi_hot(lists):
        raise TfbuildError(
            f"{shown(script)} yields labels such as {list(max(lists, key=str))!r:.60}, which may have "
            "a place for each class. If so, set multi_hot = true on its source. If they are ids, set it to false."
        )
    if multi_hot and len(lengths := sorted(set(map(len, lists)))) > 1:
        raise TfbuildError(
            f"{shown(script)} yields lists of {lengths[0]} and of {lengths[-1]} labels. "
            "With multi_hot = true, give each a 0 or a 1 for every class."
        )


def _dicts_of(source: PythonSource, script: Path, context: SourceContext) -> "_Dicts":
    layout = context.layout
    own = (each for each in layout.features if each.key in context.config.features and each.field)
    has_classes = layout.has_own_classes
    held = {"label": has_classes, "labels": has_classes, "boxes": layout.has_boxes, "mask": layout.has_mask}
    own_file = "image" if layout.has_image else OWN_FILE if layout.main else ""
    return _Dicts(
        source,
        context.folder,
        context.where(script),
        guessed_layout=None if context.config.layout else layout.name,
        own_file=own_file,
        fields=sorted(layout.fields | layout.rate_fields),
        of_boxes={each.field: each.default for each in own if each.key.startswith("image/object/")},
        read=sorted({"key", own_file, "split", *layout.fields, *layout.rate_fields, *filter(held.get, held)}),
        negative=negative_classes(context.vocabulary),
    )


def _parse(run: HashedRun, settings: tuple["_Dicts", object], _: Read) -> Iterator[Example | Rejected | Remark]:
    """The settings end with the legend, which only the checks need."""
    unread: set[str] = set()
    yield from (settings[0].example(given, unread) for given in run.items)
    yield from (Remark(f"{_UNREAD} {name}") for name in sorted(unread))


class _Dicts(Struct, frozen=True):
    """Turns a script's dicts into examples, and adds the names of the fields that it passes over to `unread`."""

    source: PythonSource
    folder: Path  # the dataset's
    where: str
    guessed_layout: str | None
    own_file: str  # the field that has it, if the layout has one
    fields: list[str]  # that the layout takes
    of_boxes: dict[str, Any]  # those that `[features]` takes from each box, with their defaults
    read: list[str]
    negative: list[str]  # the `negative_classes`

    def example(self, given: Any, unread: set[str]) -> Example | Rejected:
        key = given.get("key") if isinstance(given, dict) else None
        if type(key) in (str, int) and key != "":
            return annotated(Example(str(key), where=self.where), partial(self._fill, given, unread))
        if key is None and isinstance(given, dict) and self.own_file != "image":
            return annotated(Example("", where=self.where, is_keyless=True), partial(self._fill, given, unread))
        image = given.get("image") if isinstance(given, dict) else None
        name = image if isinstance(image, str) else digest(ascii(given).encode())[:8]
        problem = BadExample('has no key. Yield a dict whose "key" is a text that no other example has').problem
        return Rejected(Example(f"{name} (no key)", where=self.where), problem)

    def _fill(self, given: dict[str, Any], unread: set[str], example: Example) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        others = given.keys() - self.read
        if self.source.labelled and self.guessed_layout and (name := min(others & _LAYOUTS.keys(), default="")):
            raise _layout_error(self.folder / self.where, name, self.guessed_layout)
        _note_unread(others, unread)
        if (split := given.get("split")) is not None:
            example.split = _name("split", split)
        elif self.source.split is None and not self.source.resplit:
            _refuse_held_out(given)
        example.fields = {name: given[name] for name in self.fields if name in given} or None
        if self.source.labelled:
            self._add_labels(example, given, unread)
        if self.own_file:
            example.path, example.encoded = self._file(self.own_file, given.get(self.own_file))

    def _add_labels(self, example: Example, given: dict[str, Any], unread: set[str]) -> None:
        labels = given.get("labels")
        if "label" in self.read and "label" in given:
            if labels is not None:
                raise BadExample("has both label and labels. Keep one")
            example.label = self._class("label", given["label"])
        if "labels" in self.read and labels is not None:
            if not isinstance(labels, list):
                raise BadExample(f"labels is {labels!r:.60}, where a list belongs. Correct it")
            ids = _ids_of_flags(labels) if self.source.multi_hot else labels
            example.labels = [self._class("a label", each) for each in ids]
        if "boxes" in self.read and "boxes" in given:
            example.boxes = self._boxes(given["boxes"], unread)
            example.fields = (example.fields or {}) | {name: [] for name in self.of_boxes} or None
        elif "boxes" in self.read and "label" not in self.read:
            raise BadExample('has no boxes. For an image without objects, yield "boxes": []')
        if "mask" in self.read and "mask" in given:
            example.mask = MaskFile(*self._file("mask", given["mask"]))

    def _class(self, field: str, value: Any) -> str:
        name = _name(field, value)
        if type(value) is int and value < 0 and name not in self.negative:
            raise BadExample(
                f'{field} is {value}, which is no class id. Yield the text "{value}" if it is a class',
                setting="put examples without a label in a source with labelled = false",
            )
        return name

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
        return str(locate(self.folder, value)) if is_elsewhere else os.path.normpath(value), None

    def _boxes(self, given: Any, unread: set[str]) -> Boxes:
        try:
            parsed = msgspec.convert(given, list[_Box])
        except msgspec.ValidationError as error:
            raise BadExample(
                f"its boxes cannot be read ({error}). Give each label, xmin, ymin, xmax and ymax"
            ) from None
        boxes = []
        for box, whole in zip(parsed, given, strict=True):
            flags = {"object/is_crowd": int(box.is_crowd), "object/difficult": int(box.difficult)}
            fields = flags | {name: whole.get(name, default) for name, default in self.of_boxes.items()}
            if lacking := next((name for name, value in fields.items() if value is None), None):
                raise BadExample(f'has a box with no "{lacking}". Add it, or give it a default in [features]')
            _note_unread(whole.keys() - {*_Box.__struct_fields__, *fields}, unread)
            outline = Polygons.of(box.polygons) if self.source.masks and box.polygons else None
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


def _note_unread(names: Iterable[str], unread: set[str]) -> None:
    for name in sorted(names):
        # Without these two, the record would be wrong, and not only lack something.
        if (meant := _MISSPELT.get(name.lower(), name.lower())) != name and meant in _MISSPELT.values():
            raise BadExample(f'has "{name}", which is not read. Name it "{meant}"', Reason.NEEDS_SETTING)
        unread.add(name)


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
