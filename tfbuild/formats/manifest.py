"""A JSON list, or JSON Lines, of entries such as `{"filename": ..., "id": ..., "class": {...}, "object": {...}}`."""

from __future__ import annotations

import base64
import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.formats.annotation_files import AnnotationFiles
from tfbuild.formats.base import Part, example_of
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.class_ids import as_id
from tfbuild.formats.context import Indexed, SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, json_bytes, propose_source, sample_strings
from tfbuild.formats.headings import split_in_cell
from tfbuild.formats.named_images import Named, NamedImages
from tfbuild.hashing import digest
from tfbuild.labels.vocabulary import Vocabulary
from tfbuild.model.examples import Box, Boxes, Example, Rejected
from tfbuild.model.index import NO_LABEL
from tfbuild.model.names import split_named_by
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.json_files import JsonFile, JsonRun, plain
from tfbuild.parsing.values import as_list, typed_values
from tfbuild.text import nfc, printable, shown, some

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_EDGE_FIELDS = tuple(f"object/bbox/{edge}" for edge in _EDGES)
_NOTHING: dict[str, Any] = {}

# An array of objects, or an object on each line. One object that holds arrays of objects, as in COCO, does not match.
_START = re.compile(r'\s*(\[\s*\{|\{(?!\s*"[^"]*"\s*:\s*\[\s*\{).*\}\s*(\n|$))')

_Tree = dict[str, tuple[list[str], "_Tree"]]  # for each part of an entry: the fields that take it, and its parts
Counts = list[tuple[int, str, int]]  # an id, a text, and how many entries have the two


class Manifest(AnnotationFiles, frozen=True):
    layout: ClassVar[str] = "annotated"
    keys_are_ids: ClassVar[bool] = True

    def read(self, part: Part, context: SourceContext) -> Reading:
        """Each entry is decoded twice, which takes far less memory than keeping them all."""
        files = [context.files.read_json(path) for path in self.annotation_files(context)]
        runs = {file.path: _runs(file, context.layout.has_image) for file in files}
        reader = entry_reader(context, self.labelled, with_splits=not self.resplit)

        def survey(path: Path, run: JsonRun) -> Survey:
            return context.blocks.summary(run.hash, lambda: reader.survey(_entries(path, run)), Survey)

        all_runs = [(path, run) for path in runs for run in runs[path]]
        entries = (entry for each in all_runs for entry in _entries(*each))
        reader = with_classes(reader, starmap(survey, all_runs), entries, context)
        images = NamedImages(self, part, context)
        known = known_names(context.vocabulary)

        def link(parsed: Iterable[Named | Example | Rejected]) -> Iterator[Example | Rejected]:
            return map(images.with_files, with_images(parsed, partial(self.find, images)))

        for path in runs:
            images.start_file(path)
            where = context.where(path)
            yield [
                Block(run, (path, where, reader.only_for(survey(path, run), known)), _parse, link, run.first)
                for run in runs[path]
            ]
        images.report()

    def find(self, images: NamedImages, name: str, key: str) -> str:
        """Returns the path of the image that an entry names. Raises BadExample."""
        if isinstance(found := images.example(name, "", key=printable(nfc(key))), Rejected):
            raise BadExample(f'"{name}": {found.problem.text}', found.problem.reason)
        return found.path


SOURCE = Manifest


def _runs(file: JsonFile, has_image: bool) -> list[JsonRun]:
    runs = file.runs()
    if len(runs) == 1 and len(runs[0]) == 1 and runs[0].text is not None:
        [entry] = _entries(file.path, runs[0])
        if isinstance(entry, dict) and "id" not in entry and "filename" not in entry and has_image:
            remedy = 'Set format = "coco"' if "annotations" in entry else 'Write [{"filename": ..., "id": ...}, ...]'
            raise TfbuildError(f"{shown(file.path)} holds one object, where a list of entries belongs. {remedy}.")
    return runs


def _entries(path: Path, run: JsonRun) -> Iterator[Any]:
    for raw in run.items:
        try:
            yield plain(raw)
        except ValueError:
            place = next(place for place, each in run.with_places() if each is raw)
            raise TfbuildError(f"{shown(path)}, {place}: a number has too many digits. Correct it.") from None


def _parse(run: JsonRun, settings: tuple[Path, str, EntryReader], _: Read) -> Iterator[Named | Example | Rejected]:
    path, where, reader = settings
    for (place, _raw), entry in zip(run.with_places(), _entries(path, run), strict=True):
        yield reader.example(entry, f"{where}, {place}")


def with_images(
    parsed: Iterable[Named | Example | Rejected], find: Callable[[str, str], str]
) -> Iterator[Example | Rejected]:
    """The key is the entry's id, so only the path is looked up. `find` is like `Manifest.find`."""
    for each in parsed:
        if not isinstance(each, Named):
            yield each
            continue
        example = example_of(each.example)
        try:
            example.path = find(each.name, example.key)
        except BadExample as error:
            yield _rejected(example, each.name, error)
        else:
            yield example


def _rejected(example: Example, name: str, error: BadExample) -> Rejected:
    """`include` and `exclude` are tried on the name, also where the image is missing."""
    path = printable(name).replace("\\", "/").removeprefix("./")
    problem = Problem(printable(str(error)), error.problem.reason)
    return Rejected(Example(example.key, path, where=example.where), problem)


# The examples in the entries


def entry_reader(context: SourceContext, labelled: bool, *, with_splits: bool = False) -> EntryReader:
    """Returns a reader that can `survey`. For examples, it needs `with_classes` and then `only_for`."""
    layout, labels = context.layout, context.config.labels
    managed = labels.file is not None or labels.rename or labels.renumber or labels.first_id is not None
    own = {feature.origin for feature in context.config.features.values() if feature.origin} & layout.fields
    own |= layout.rate_fields
    of_labels = () if labelled else ("object/", "class/label", "class/text")
    fields = [feature.field for feature in layout.features if feature.field] + sorted(layout.file_fields)
    return EntryReader(
        is_annotated=layout.mirrors_manifests,
        as_given=layout.mirrors_manifests and not managed,
        has_class=labelled and layout.derives("@label_id"),
        has_boxes=labelled and layout.has_boxes,
        has_label_file=context.vocabulary.ids is not None,
        label_is_a_field="class/label" in fields,
        with_splits=with_splits,
        is_plain=not layout.has_image,
        has_own_file=layout.main is not None,
        own=sorted(own),
        wanted=_tree(field for field in fields if field in own or not field.startswith(of_labels)),
        dropped=dict.fromkeys(sorted(context.vocabulary.drop)),
    )


def with_classes(
    reader: EntryReader, surveys: Iterable[Survey], entries: Iterable[Any], context: SourceContext
) -> EntryReader:
    """Names and declares the classes. `entries` are all of them, and are needed only for an older index."""
    classes, box_classes = _ClassNames(), _ClassNames()
    for survey in surveys:
        classes.add(survey.classes)
        box_classes.add(survey.box_classes)
    for entry in entries if reader.has_class and context.indexed.predates_decisions else ():
        if member := context.indexed.members.get(_id_of(entry)):
            with contextlib.suppress(BadExample):
                classes.note_earlier_name(_label_and_text(_part(entry, "class"))[0], member.label)
    for topic, names in (("class name", classes), ("box class name", box_classes)):
        names.choose_names(context.indexed, topic)
        for id, name in sorted(names.by_id.items()):
            if reader.as_given and names is box_classes:
                context.declared.box_classes[name] = id
            else:
                context.declare(name, id)
        if names.namesakes and not reader.as_given and not reader.has_label_file:
            context.warn(f"labels of the manifest share a text, and stay apart as {some(names.namesakes)}")
    return replace(reader, classes=classes.by_id, box_classes=box_classes.by_id)


class _Known(NamedTuple):
    """What `[labels]` says about a name."""

    is_mentioned: bool
    renamed: str
    text: str


def known_names(vocabulary: Vocabulary) -> Callable[[str], _Known]:
    texts = vocabulary.texts
    return cache(lambda name: _Known(vocabulary.mentions(name), vocabulary.renamed(name), texts.get(name, "")))


class EntryReader(Struct, frozen=True):
    """Turns entries into examples."""

    is_annotated: bool  # the layout
    as_given: bool  # the records keep the entries' own ids and texts
    has_class: bool
    has_boxes: bool
    has_label_file: bool
    label_is_a_field: bool
    with_splits: bool
    is_plain: bool  # then an entry needs no id, and may have a `label` in place of its `class`
    has_own_file: bool
    own: list[str]  # the fields that `[features]` reads
    wanted: _Tree
    dropped: dict[str, None]  # unlike a set, it has the same hash in every process
    classes: dict[int, str] = {}
    box_classes: dict[int, str] = {}
    known: dict[str, _Known] = {}

    def survey(self, entries: Iterable[Any]) -> Survey:
        classes, box_classes = [], list[tuple[Any, Any]]()
        for entry in entries:
            try:
                of_class = self._class_part(entry)
                if self.has_class:
                    classes.append(_label_and_text(of_class))
                if self.has_boxes and (bbox := _part(_part(entry, "object"), "bbox")):
                    labels, texts = as_list(bbox.get("label")), as_list(bbox.get("text"))
                    box_classes += zip(labels, texts or [None] * len(labels), strict=False)
            except BadExample:
                continue
        return Survey(_count_classes(classes), _count_classes(box_classes))

    def _class_part(self, entry: Any) -> dict[str, Any]:
        if (part := _part(entry, "class")) or not self.is_plain or "label" in self.own or "label" not in entry:
            return part
        return {"text" if isinstance(entry["label"], str) else "label": entry["label"]}

    def only_for(self, survey: Survey, known: Callable[[str], _Known]) -> EntryReader:
        """Returns a reader that knows just the classes of these entries, so that the others may change."""
        both = (self.classes, survey.classes), (self.box_classes, survey.box_classes)
        classes, box_classes = ({id: by_id[id] for id, _, _ in counts if id != NO_LABEL} for by_id, counts in both)
        texts = (text for _, counts in both for _, text, _ in counts)
        names = (*classes.values(), *box_classes.values(), *texts, str(NO_LABEL))
        return replace(self, classes=classes, box_classes=box_classes, known={name: known(name) for name in names})

    def example(self, entry: Any, where: str) -> Named | Example | Rejected:
        example = Example(entry_key(entry), where=where)
        name = _file_name(entry.get("filename")) if isinstance(entry, dict) else ""
        try:
            self._fill(example, entry)
            if example.encoded is None and not name and self.has_own_file:
                raise BadExample("has no filename. Give it one, or the file itself as encoded")
        except BadExample as error:
            return _rejected(example, name, error)
        return Named(name, example) if example.encoded is None and self.has_own_file else example

    def _fill(self, example: Example, entry: Any) -> None:
        of_class = self._class_part(entry)
        example.is_keyless = self.is_plain and "id" not in entry
        if not (_id_of(entry) or example.is_keyless):
            raise BadExample("has no id. Give it a text or a number that no other entry has")
        fields: dict[str, Any] = {}
        _gather(entry, self.wanted, fields, "")
        for name in self.own:  # a field may have a dot in its own name
            if entry.get(name) is not None:
                fields[name] = entry[name]
        if (extra := of_class.get("extra", fields.get("extra"))) is not None:
            fields["extra"] = [extra] if isinstance(extra, list) else extra
        if self.has_class:
            example.label = self._class(of_class, fields)
        if self.has_boxes and (of_object := _part(entry, "object")):
            example.boxes = self._boxes(entry, of_object, fields)
        if self.has_class and _label_and_text(of_class) == [None, None]:
            self._refuse_misplaced(entry, ("label", "labels"), "class.label")
        if self.has_boxes and example.boxes is None:
            self._refuse_misplaced(entry, ("bbox", "boxes"), "object.bbox")
        if self.with_splits and (split := split_in_cell(_as_name(entry.get("split", "")).strip())):
            example.split = split_named_by(split) or split
        # An empty list is the same as none, unless [features] requires the field.
        example.fields = {name: value for name, value in fields.items() if value != [] or name in self.own}
        if (encoded := entry.get("encoded")) is not None and self.has_own_file:
            example.encoded = _image_bytes(encoded)

    def _refuse_misplaced(self, entry: dict[str, Any], names: tuple[str, ...], place: str) -> None:
        """People put these fields at the top of an entry, whose record would then lack them."""
        for name in names:
            if name in entry and entry[name] not in (None, "", []) and name not in self.own:
                raise BadExample(f'has a field "{name}", which is not read. Move it to {place}')

    def _class(self, of_class: dict[str, Any], fields: dict[str, Any]) -> str | None:
        label, text = _label_and_text(of_class)
        if self.as_given:
            name = _name_of(self.classes, label)
            if dropped := self._dropped_as(self.classes, label, text):
                return dropped
            if name is not None:  # else the record would hold the class's name
                fields.setdefault("class/text", self.known[name].text)
            return name
        if self.label_is_a_field and isinstance(label, float) and as_id(label) is None:
            return None  # a regression target
        fields.pop("class/label", None)
        fields.pop("class/text", None)
        return self._name(self.classes, "class.label", label, text)

    def _name(self, names: dict[int, str], field: str, label: Any, text: Any) -> str | None:
        """Returns a class's name where tfbuild assigns the ids. A label file knows the classes by their texts."""
        id, name = as_id(label), _as_name(text)
        if id == NO_LABEL:
            if known := next((each for each in (name, str(id)) if self.known[each].is_mentioned), None):
                return known
            raise BadExample(
                f'{field} is -1, which stands for no class. Give it one, or list "-1" in [labels] drop', Reason.NO_CLASS
            )
        if id is not None:
            if name and self.has_label_file:
                return name
            usual = names[id]
            if not name or usual == name or usual.startswith(f"{name} ({id})"):
                return usual
            if self.known[name].renamed != self.known[usual].renamed and name not in self.dropped:
                raise BadExample(
                    f'{field} is {id} with the text "{name}", but other entries call {id} "{usual}". Correct one',
                    setting=f'set [labels] rename = {{ "{name}" = "{usual}" }} if the label is right',
                )
            return name
        if label is not None and not isinstance(label, str | bytes):
            raise BadExample(f"{field} is {label!r:.60}, which is neither a whole number nor a name. Correct it")
        return _as_name(label) or name or None

    def _boxes(self, entry: dict[str, Any], of_object: dict[str, Any], fields: dict[str, Any]) -> Boxes | None:
        bbox = _part(of_object, "bbox")
        _check_lengths("object.parts", _part(of_object, "parts"), ("x", "y", "v", "score"))
        _check_lengths("object.bbox", bbox, (*_EDGES, "label", "text", "conf", "score"))
        edges = [typed_values(f"object.bbox.{edge}", "float", as_list(bbox.get(edge))) for edge in _EDGES]
        if not any(edges):
            return None
        if not all(edges):
            raise BadExample(f"object.bbox has no {_EDGES[edges.index([])]}. Give each box all four edges")
        count, boxes = len(edges[0]), []
        labels, texts = (as_list(bbox.get(name)) or [None] * count for name in ("label", "text"))
        for at, (label, text, shares) in enumerate(zip(labels, texts, self._shares(fields, count), strict=True)):
            name = None if self.as_given else self._name(self.box_classes, "object.bbox.label", label, text)
            if not (self.as_given and self._dropped_as(self.box_classes, label, text)):
                boxes.append(Box(name, edges[0][at], edges[1][at], edges[2][at], edges[3][at], shares or None))
        unnamed = sum(box.label is None for box in boxes)
        if unnamed and (unnamed < len(boxes) or not self.is_annotated):
            raise BadExample("has a box with no class. Give it an object.bbox.label or text", Reason.NO_CLASS)
        width, height = as_id(entry.get("width")), as_id(entry.get("height"))
        return Boxes(boxes, size=(width, height) if width and height else None)

    def _shares(self, fields: dict[str, Any], count: int) -> list[dict[str, Any]]:
        """Moves each box's share of the lists out of `fields`, so that a box that is dropped takes it along."""
        for name in _EDGE_FIELDS if self.as_given else (*_EDGE_FIELDS, "object/bbox/label", "object/bbox/text"):
            fields.pop(name, None)
        shares: list[dict[str, Any]] = [{} for _ in range(count)]
        for name in [name for name in fields if name.startswith(("object/", "object.")) and name != "object/count"]:
            values = as_list(fields[name])
            size, rest = divmod(len(values), count)
            if not rest and (name not in self.own or isinstance(fields[name], list)):
                for at, share in enumerate(shares):
                    share[name] = values[at * size : (at + 1) * size]
                fields[name] = []
        return shares

    def _dropped_as(self, names: dict[int, str], label: Any, text: Any) -> str | None:
        """Returns the name by which `[labels] drop` lists a class, if it does."""
        known_as = (_as_name(text), _name_of(names, label) or _as_name(label)) if self.dropped else ()
        return next((name for name in known_as if name in self.dropped), None)


def entry_key(entry: Any) -> str:
    """Returns an entry's id. An entry without one is bad, and gets a key only so that it can be listed."""
    if key := _id_of(entry):
        return key
    name = _as_name(entry.get("filename")) if isinstance(entry, dict) else ""
    return f"{name or digest(ascii(entry).encode())[:8]} (no id)"


def _id_of(entry: Any) -> str:
    id = entry.get("id") if isinstance(entry, dict) else None
    if isinstance(id, bool) or id != id:
        return ""
    return _as_name(id) or (str(id) if isinstance(id, int | float) else "")


class Survey(Struct, array_like=True):
    """What some entries contribute to the declarations."""

    classes: Counts
    box_classes: Counts


def _tree(fields: Iterable[str]) -> _Tree:
    root: _Tree = {}
    for field in fields:
        wanted_as: list[str] = []
        below = root
        for name in re.split(r"[./]", field):
            wanted_as, below = below.setdefault(name, ([], {}))
        wanted_as.append(field)
    return root


def _gather(part: dict[str, Any], wanted: _Tree, fields: dict[str, Any], above: str) -> None:
    for name, (wanted_as, below) in wanted.items():
        if (value := part.get(name)) is not None:
            for field in wanted_as:
                fields[field] = value
            if below:
                _gather(_part(part, name, above), below, fields, f"{above}{name}.")


def _part(whole: Any, name: str, above: str = "") -> dict[str, Any]:
    if not isinstance(whole, dict):
        raise BadExample(f"is {whole!r:.60}, where an entry with a filename and an id belongs. Correct it")
    part = whole.get(name)
    if isinstance(part, dict):
        return part
    if part is None or part == []:
        return _NOTHING
    shape = '{"label": 1, "text": "cat"}' if name == "class" else "{...}"
    raise BadExample(f'{above}{name} is {part!r:.60}, where an object belongs. Write "{name}": {shape}')


def _label_and_text(of_class: dict[str, Any]) -> list[Any]:
    values = of_class.get("label"), of_class.get("text")
    return [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]


def _check_lengths(name: str, part: dict[str, Any], keys: tuple[str, ...]) -> None:
    lengths = {key: length for key in keys if (length := len(as_list(part.get(key))))}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} {length}" for key, length in lengths.items())
        raise BadExample(f"the lists of {name} differ in length ({listed}). Make them alike")


def _file_name(name: Any) -> str:
    """Returns the name without normalising its Unicode, since a disk may know it only as written."""
    return name if isinstance(name, str) else _as_name(name)


def _image_bytes(encoded: Any) -> bytes:
    if isinstance(encoded, bytes):
        return encoded
    try:
        text = "".join(re.sub(r"^data:[^,]*,", "", encoded).split()).rstrip("=")
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except (TypeError, ValueError):
        raise BadExample("encoded is not base64. Encode the bytes of the file") from None


# The names of classes, where an entry has a number, a text, or both, and the two need not agree throughout


class _ClassNames:
    """Names each numbered class by its commonest text. A class keeps its name while some entry has that text."""

    def __init__(self) -> None:
        self._counts: dict[tuple[int, str], int] = {}
        self._earlier: dict[int, str] = {}
        self.by_id: dict[int, str] = {}
        self.namesakes: list[str] = []  # the names that got an id added, since another class has their text

    def add(self, counts: Counts) -> None:
        total = self._counts
        for id, text, count in counts:
            if id != NO_LABEL:
                total[id, text] = total.get((id, text), 0) + count

    def note_earlier_name(self, label: Any, name: str | None) -> None:
        """Notes a class's name in an older index, which has no decisions and shows the names only in its members."""
        if name is not None and (id := as_id(label)) is not None:
            self._earlier.setdefault(id, name)

    def choose_names(self, indexed: Indexed, topic: str) -> None:
        """Fills `by_id` and `namesakes`, and stores the names as decisions. Call it once, after the last `add`."""
        counts = self._counts
        if not counts:
            return
        earlier = {label.given: label.name for label in indexed.labels.values() if label.given is not None}
        earlier = self._earlier | earlier if indexed.predates_decisions else {}
        recorded = {int(id): name for id, name in indexed.recorded(topic).items()}
        earlier |= recorded
        taken = {str(id) for id, _ in counts}
        # A text that several labels have had tells no class, so a new label does not inherit it from one that is away.
        shared = {name.removesuffix(f" ({id})") for id, name in recorded.items() if name.endswith(f" ({id})")}
        reserved = {name for id, name in recorded.items() if name in shared and str(id) not in taken}
        spelled = {pair: pair[1].encode(errors="replace").decode() or str(pair[0]) for pair in counts}

        def had_it(pair: tuple[int, str]) -> bool:
            return bool(pair[1]) and earlier.get(pair[0]) in (spelled[pair], f"{spelled[pair]} ({pair[0]})")

        for pair in sorted(counts, key=lambda pair: (not had_it(pair), not pair[1], -counts[pair], pair)):
            id = pair[0]
            if id not in self.by_id:
                name = earlier[id] if had_it(pair) else spelled[pair]
                while (name in taken or name in reserved) and name != str(id):
                    name += f" ({id})"
                self.by_id[id] = name
                taken.add(name)
                if name != spelled[pair]:
                    self.namesakes.append(f'"{name}"')
        absent = {id: name for id, name in recorded.items() if name not in taken}
        for id, name in (absent | self.by_id).items():
            indexed.record(topic, str(id), name)


def _as_name(text: Any) -> str:
    """Returns text, bytes or a whole number as a name, and "" for anything else."""
    if isinstance(text, bytes):
        return nfc(text.decode(errors="replace"))
    if isinstance(text, str):
        return nfc(text)
    return "" if (id := as_id(text)) is None else str(id)


def _name_of(names: dict[int, str], label: Any) -> str | None:
    return None if (id := as_id(label)) is None or id == NO_LABEL else names[id]


def _count_classes(pairs: Iterable[Sequence[Any]]) -> Counts:
    """Counts the pairs of a label and a text whose label is an id."""
    counts = Counter((id, _as_name(text)) for label, text in pairs if (id := as_id(label)) is not None)
    return [(id, text, count) for (id, text), count in counts.items()]


# Detection: a manifest's entries have an `id`, and either a `filename` or an `encoded` image.


def detect(tree: FileTree) -> Proposal:
    sources = []
    for path in tree.files("json", "jsonl", "ndjson"):
        if _START.match(tree.head(path)) and b'"id"' in (data := json_bytes(tree, path)):
            if b'"encoded"' in data:
                sources.append(ProposedSource(path, tree.split_of(path)))
            elif names := sample_strings(data, "filename"):
                sources.append(propose_source(tree, path, names))
    return Proposal("manifest", sources)
