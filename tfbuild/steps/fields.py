"""The fields of an example, as a step sees them. Each stands for some features of the record.

A field's body is the values of those features, just as the record will hold them. So the writer only puts them in, and
a body can be taken from a shard again. Numpy is imported late, since a build with no work loads this module too.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from tfbuild.containers.base import Features
from tfbuild.hashing import digest_of
from tfbuild.kinds.array_kind import ARRAY, size_of
from tfbuild.kinds.base import Parts, Values, Writing
from tfbuild.kinds.elements import names_of
from tfbuild.kinds.encoder import Attached, ExampleContent
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.geometry import Size, Transform
from tfbuild.kinds.images import ImageInfo, check_excess
from tfbuild.kinds.layouts import Feature, Role, images_of, layout_of
from tfbuild.kinds.schema import extension_of
from tfbuild.model.index import FeatureSpec, Member, RecordSpec
from tfbuild.model.masks import IGNORED
from tfbuild.model.problems import BadExample
from tfbuild.model.settings import ImageSettings
from tfbuild.parsing.values import typed_values
from tfbuild.steps.results import Value
from tfbuild.steps.returned import (
    as_box_edges,
    as_box_masks,
    as_builtin,
    as_class_names,
    as_numbers,
    as_plain_data,
    as_values,
    as_values_by_box,
    unfit,
)
from tfbuild.steps.tiles import AREA
from tfbuild.text import counted

Given = dict[str, Any]  # by the names that a step knows
Read = Callable[[Attached], bytes]
Encoded = tuple[bytes, Value]  # a body or nothing, and a value that still lacks its hash and size
_EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax"))
_BOX_MASKS = "image/object/mask"
_DTYPES: dict[str, Any] = {"int64": "int64", "float": "float32", "bytes": object}
_pack = msgpack.Encoder(order="sorted").encode


class Source(NamedTuple):
    """An example as its source gave it."""

    member: Member
    content: ExampleContent
    frame: Transform | None  # of its main file


class Field:
    """A method that takes a `value` gets None for a field that no step has returned."""

    name: str
    features: tuple[Feature, ...] = ()
    companions: tuple[str, ...] = ()  # further names that are given and returned with it
    alias = ""  # its `from` in `[features]`
    lies_on_image = False  # whether a step that uses it knows the size of the image
    may_be_picture = True  # or may lie on one, so that `tile` uses it

    def __init__(self, fields: "Fields", name: str) -> None:
        self.fields, self.name = fields, name

    def form(self) -> object:
        """Returns what decides the body of a returned value."""
        return [(each.key, each.type, each.is_text) for each in self.features]

    def identity(self, source: Source, value: Value | None) -> object:
        """Returns what decides the decoded field, or None if the example lacks it."""
        return value or self._identity(source)

    def _identity(self, source: Source) -> object:
        return None

    def load(self, source: Source, read: Read) -> Given:
        """Decodes what the source gave."""
        raise NotImplementedError

    def decode(self, body: bytes, value: Value) -> Given:
        raise NotImplementedError

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        """`sides` are the image's, if the step knows them. Raises BadExample."""
        raise NotImplementedError

    def body_in(self, record: Features, ids: Mapping[str, int]) -> bytes:
        """Returns the body that a record with these class ids holds."""
        return _pack({each.key: record.get(each.key, (None, []))[1] for each in self.features})

    def apply(self, value: Value, member: Member, content: ExampleContent) -> None:
        """Takes from an example what a returned value replaces, and gives it the value's classes."""
        if content.values:
            keys = {each.key for each in self.features}
            content.values = {key: each for key, each in content.values.items() if key not in keys}

    def specs(self, source: Source, value: Value | None, image: Size | None) -> dict[str, FeatureSpec]:
        """Returns what readers have to know of its features."""
        return {}


class _Label(Field):
    may_be_picture = False

    def _identity(self, source: Source) -> object:
        return [source.member.boxes if self.fields.layout.has_labels else source.member.label]

    def load(self, source: Source, read: Read) -> Given:
        return {"label": list(source.member.boxes) if self.fields.layout.has_labels else source.member.label}

    def decode(self, body: bytes, value: Value) -> Given:
        return {"label": list(value.classes) if self.fields.layout.has_labels else value.classes[0]}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        label = returned["label"]
        names = sorted(set(as_class_names(label))) if self.fields.layout.has_labels else as_class_names([label])
        return b"", Value("", 0, classes=tuple(names))

    def apply(self, value: Value, member: Member, content: ExampleContent) -> None:
        super().apply(value, member, content)
        if self.fields.layout.has_labels:
            member.boxes = value.classes
        else:
            member.label = value.classes[0]


class _Plain(Field):
    """Numbers, texts or bytes, in one feature."""

    may_be_picture = False

    def _identity(self, source: Source) -> object:
        values = self._values(source)
        return None if values is None else [self.form(), values, self._is_list()]

    def _values(self, source: Source) -> list[Any] | None:
        (feature,), own = self.features, source.content.values or {}
        if feature.key in own or feature.default is None:
            return own.get(feature.key)
        return typed_values(feature.key, feature.type, feature.default)

    def _is_list(self) -> bool:
        declared = self.fields.settings.declared.get(self.features[0].key)
        return self.features[0].many or bool(declared and declared.many)

    def load(self, source: Source, read: Read) -> Given:
        return self._decoded(self._values(source) or [], self._is_list())

    def decode(self, body: bytes, value: Value) -> Given:
        return self._decoded(msgpack.decode(body)[self.features[0].key], value.shape is not None)

    def _decoded(self, values: list[Any], is_list: bool) -> Given:
        feature = self.features[0]
        decoded = [each.decode() for each in values] if feature.is_text else _array(feature, values)
        return {self.name: decoded if is_list else decoded[0]}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        (feature,), value = self.features, as_builtin(returned[self.name])
        values, is_list = as_values(feature, value), feature.many or isinstance(value, list)
        if feature.is_answer and not values:
            raise BadExample("is empty. Give it at least one value")
        target = tuple(values[:1]) if feature.is_answer and feature.type == "float" else ()
        return _pack({feature.key: values}), Value("", 0, (len(values),) if is_list else None, numbers=target)

    def specs(self, source: Source, value: Value | None, image: Size | None) -> dict[str, FeatureSpec]:
        feature = self.features[0]
        return {feature.key: FeatureSpec(feature.type, many=True)} if value and value.shape is not None else {}


class _File(Field):
    """The file of a role. This class serves images, texts and files of any kind."""

    def __init__(self, fields: "Fields", role: Role) -> None:
        super().__init__(fields, role.name)
        self.role, self.kind, self.alias = role, KINDS[role.kind], "" if role.path else role.field
        self.features = tuple(each for each in fields.layout.features if each.role == role and each.key != _BOX_MASKS)
        self.writing = Writing(fields.layout, fields.layout.keys_of(role), images_of(fields.settings.spec), {}, False)
        self.lies_on_image = role.is_main or role.is_answer
        self.may_be_picture = bool(self.kind.pixels)

    def form(self) -> object:
        images = {key: value for key, value in self.fields.settings.spec.images.items() if value is not None}
        return [super().form(), self.kind.name, self.kind.pixels == "photo" and (images, self.fields.layout.jpeg_name)]

    @cached_property
    def _form(self) -> str:
        return digest_of(self.form())

    def file(self, source: Source) -> Attached | None:
        member, content, _ = source
        if self.role.is_main:
            return Attached(content.path, content.encoded, member.hash, content.facts)
        return (content.attached or {}).get(self.name)

    def _identity(self, source: Source) -> object:
        return (file := self.file(source)) and [self._form, file.hash]

    def load(self, source: Source, read: Read) -> Given:
        file = self.file(source)
        assert file
        return self._decoded(self._stored(read(file), file.facts))

    def _stored(self, data: bytes, facts: bytes) -> Values:
        kind, writing = self.kind, self.writing
        return self._values(kind.summary(facts, writing) | kind.encode(data, facts, None, None, writing))

    def _values(self, parts: Parts) -> Values:
        return {each.key: typed_values(each.key, each.type, parts[each.derived]) for each in self.features}

    def decode(self, body: bytes, value: Value) -> Given:
        return self._decoded(msgpack.decode(body))

    def _decoded(self, values: Values) -> Given:
        parts = {each.derived: values[each.key] if each.many else values[each.key][0] for each in self.features}
        return {self.name: self.kind.decode([parts[name] for name in self.kind.parts])}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        from tfbuild.kinds.arrays import as_png

        value = returned[self.name]
        if isinstance(value, str) and self.kind.name == "text":
            value = as_values(self.features[0], value)[0]
        elif not isinstance(value, bytes):
            if not self.kind.pixels:
                raise unfit(value, "text" if self.kind.name == "text" else "bytes")
            is_pillow = hasattr(value, "getbands") and value.mode in ("1", "P", "CMYK", "YCbCr", "HSV", "LAB")
            value = as_png(as_numbers(value.convert("RGB") if is_pillow else value), level=1)
        return self._encoded(value, trusted=value is not returned[self.name])

    def _encoded(self, data: bytes, *, trusted: bool) -> Encoded:
        info, _ = self.kind.check(data, self.writing.images, trusted)
        if isinstance(info, ImageInfo):
            check_excess(info, self.fields.settings.images)
        facts = msgpack.encode(info)
        spec, frame = self.kind.spec(facts, None) or FeatureSpec("bytes"), self.kind.frame(facts, self.writing.images)
        value = Value("", 0, spec.shape, "".join(spec.dtypes), frame.size if frame else ())
        value.extension = extension_of(self.kind.name, data, facts, self.writing.images)
        return _pack(self._stored(data, facts)), value

    def apply(self, value: Value, member: Member, content: ExampleContent) -> None:
        attached = content.attached or {}
        if self.role.is_main:
            member.size, content.encoded = sum(each.size for each in attached.values()), None
            content.is_replaced = True
        elif self.name in attached:
            member.size -= attached[self.name].size
            content.attached = {name: each for name, each in attached.items() if name != self.name}

    def specs(self, source: Source, value: Value | None, image: Size | None) -> dict[str, FeatureSpec]:
        if value:
            dtypes = (value.dtype,) if value.dtype else ()
            return {self.features[0].key: FeatureSpec("bytes", False, dtypes, value.shape, extension=value.extension)}
        if not (file := self.file(source)):
            return {}
        spec = self.kind.spec(file.facts, image) or FeatureSpec("bytes")
        extension = self.fields.settings.declared.get(key := self.features[0].key, spec).extension
        return {key: replace(spec, extension=extension) if extension else spec}


class _Audio(_File):
    def __init__(self, fields: "Fields", role: Role) -> None:
        super().__init__(fields, role)
        self._rate = f"{role.name}/rate"
        self.companions = (self._rate,)

    def _decoded(self, values: Values) -> Given:
        return super()._decoded(values) | {self._rate: values[self._rate][0]}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        sound, rate = ((given | returned).get(name) for name in (self.name, self._rate))
        if isinstance(sound, bytes):
            return self._encoded(sound, trusted=False)
        return self._encoded(self.kind.as_file(as_numbers(sound), as_builtin(rate)), trusted=True)


class _Array(_File):
    def __init__(self, fields: "Fields", role: Role) -> None:
        super().__init__(fields, role)
        self._axis = f"{role.name}/axis"  # that runs down a picture whose pages or bands come first
        self.companions = (self._axis,)

    def load(self, source: Source, read: Read) -> Given:
        from tfbuild.kinds.arrays import open_array, raw_bytes

        file = self.file(source)
        assert file
        shape, dtype, load, axis, _ = open_array(read(file))
        values = self.kind.decode([raw_bytes(load()), shape, dtype.name.encode()])
        return {self.name: values} | ({self._axis: axis} if axis else {})

    def decode(self, body: bytes, value: Value) -> Given:
        return super().decode(body, value) | ({self._axis: value.sides[2]} if value.sides[2:] else {})

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        from tfbuild.kinds.arrays import raw_bytes

        values, before = as_numbers((given | returned).get(self.name)), given.get(self.name)
        keeps_axes = getattr(before, "ndim", 0) == values.ndim
        axis = as_builtin(returned.get(self._axis, given.get(self._axis, 0) if keeps_axes else 0))
        if type(axis) is not int or axis < 0:
            raise BadExample(f'has {axis!r:.60} as "{self._axis}". Give the number of the axis of its rows')
        if not (size := size_of(values.shape, axis) or ()) and self.role.is_main and self.fields.layout.has_image:
            raise BadExample(f"has the shape {values.shape}, and so is no picture. Give it rows and columns")
        parts = self.kind.parts_around(raw_bytes(values), None, None, self.writing)
        parts |= {"@shape": values.shape, "@dtype": values.dtype.name, "@format": "raw"}
        stored = self._values(parts | dict(zip(("@width", "@height"), size, strict=False)))
        sides = (*size, axis) if size and axis else size
        return _pack(stored), Value("", 0, values.shape, values.dtype.name, sides)

    def specs(self, source: Source, value: Value | None, image: Size | None) -> dict[str, FeatureSpec]:
        if not value:
            return super().specs(source, value, image)
        file, (axis,) = self.file(source) or Attached(), value.sides[2:] or (0,)
        facts = ARRAY.successor(file.facts, value.shape or (), value.dtype, axis)
        return {self.features[0].key: ARRAY.spec(facts, image)}


class _Mask(_File):
    """Its pixels have the numbers that the sources give the classes, since the ids are only planned later."""

    companions = ("mask_classes",)

    def classes(self, source: Source, value: Value | None) -> dict[int, str]:
        """Returns the class of each value in the mask."""
        if value is None:
            return {self.fields.settings.mask_values[name]: name for name in source.member.boxes}
        return self._classes(value)

    def _classes(self, value: Value) -> dict[int, str]:
        names = value.classes or [self._by_value.get(int(each), str(each)) for each in value.numbers]
        return dict(zip(map(int, value.numbers), names, strict=True))

    @cached_property
    def _by_value(self) -> dict[int, str]:
        return {value: name for name, value in self.fields.settings.mask_values.items()}

    def identity(self, source: Source, value: Value | None) -> object:
        if value:
            return [value, sorted(self._classes(value).items())]
        if not (file := self.file(source)):
            return None
        names, turn = file.details
        return [file.hash, list(names.items()), turn, sorted(self.classes(source, None).items())]

    def load(self, source: Source, read: Read) -> Given:
        file, classes = self.file(source), self.classes(source, None)
        assert file
        ids = self.fields.settings.mask_values
        writing = self.writing._replace(ids=ids, has_wide_ids=max(classes, default=0) > 255)
        parts = self.kind.encode(read(file), file.facts, file.details, source.frame, writing)
        return {"mask": self.kind.decode([parts["@mask"]]), "mask_classes": classes}

    def decode(self, body: bytes, value: Value) -> Given:
        return super().decode(body, value) | {"mask_classes": self._classes(value)}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        import numpy

        mask, named = as_numbers((given | returned).get("mask")), returned.get("mask_classes", {})
        if mask.dtype.kind not in "biu" or mask.ndim < 2 or mask.shape[2:] not in ((), (1,)) or not mask.size:
            raise unfit(mask, "whole numbers, as height x width")
        if not isinstance(named, Mapping):
            raise BadExample(f'has {named!r:.60} as "mask_classes". Give a dict of names by number')
        before = given.get("mask_classes", {})
        of_earlier_steps = {value: name for value, name in before.items() if name != self._by_value.get(value)}
        named = {**of_earlier_steps, **({} if named == before else named)}
        values, known = [int(each) for each in numpy.unique(mask) if each != IGNORED], {**self._by_value, **named}
        if unknown := [each for each in values if each not in known or not 0 <= each < 2**16]:
            raise BadExample(f'has the value {unknown[0]}, which is no class. Name it in the field "mask_classes"')
        classes = as_class_names([known[each] for each in values]) if named else ()
        plane = mask.reshape(mask.shape[:2])
        return self._body(plane), Value("", 0, sides=plane.shape[::-1], classes=classes, numbers=tuple(values))

    def _body(self, plane: Any) -> bytes:
        from tfbuild.kinds.masks import encode_plane

        png = encode_plane(plane.astype("uint16" if plane.max() > 255 else "uint8"), size=plane.shape[::-1])
        return _pack({self.features[0].key: [png]})

    def body_in(self, record: Features, ids: Mapping[str, int]) -> bytes:
        import numpy

        table = numpy.arange(2**16, dtype="uint16")
        for name in ids.keys() & self.fields.settings.mask_values.keys():
            table[ids[name]] = self.fields.settings.mask_values[name]
        pngs = record.get(self.features[0].key, (None, []))[1]
        return self._body(table[self.kind.decode(pngs)[..., 0]]) if pngs else b""

    def apply(self, value: Value, member: Member, content: ExampleContent) -> None:
        classes = self._classes(value)
        member.boxes = tuple(dict.fromkeys(classes.values()))
        content.attached = {**(content.attached or {}), self.name: Attached(details=({IGNORED: None} | classes, 1))}


class _Boxes(Field):
    """The boxes, with all that the record holds for each of them."""

    lies_on_image = True

    def __init__(self, fields: "Fields") -> None:
        super().__init__(fields, "boxes")
        of_boxes = (each for each in fields.layout.features if each.key.startswith("image/object/"))
        self.features = tuple(each for each in of_boxes if each.derived in ("", "@box_masks"))
        self._others = [each for each in self.features if each.key not in (*_EDGES, _BOX_MASKS)]
        masks = ("masks",) if fields.layout.has_box_masks else ()
        self.companions = ("box_labels", *masks, *(each.key for each in self._others))

    def _values(self, source: Source) -> Values:
        own = source.content.values or {}
        return _without_empty({each.key: own.get(each.key, []) for each in self.features})

    def _identity(self, source: Source) -> object:
        return [self._values(source), source.member.boxes, source.content.details]

    def load(self, source: Source, read: Read) -> Given:
        assert source.frame
        main, values = self.fields.main, self._values(source)
        if main and source.content.details:
            values[_BOX_MASKS] = main.kind.parts_around(b"", source.content.details, source.frame, main.writing)[
                "@box_masks"
            ]
        return self._decoded(values, source.member.boxes, source.frame.size)

    def decode(self, body: bytes, value: Value) -> Given:
        return self._decoded(msgpack.decode(body), value.classes, value.sides)

    def _decoded(self, values: Values, classes: tuple[str, ...], sides: tuple[int, ...]) -> Given:
        import numpy

        from tfbuild.kinds.masks import decode_plane

        given = {e.key: _array(e, values.get(e.key, [])) for e in self._others if e.key in values or not e.optional}
        if self.fields.layout.has_box_masks:
            given["masks"] = numpy.empty((len(classes), *sides[::-1]), "uint8")
            for at, png in enumerate(values.get(_BOX_MASKS, ())):
                given["masks"][at] = decode_plane(png)
        boxes = numpy.array([values.get(edge, []) for edge in _EDGES], "float32").T.copy()
        return given | {"boxes": boxes, "box_labels": list(classes)}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        import numpy

        if self.fields.layout.mirrors_manifests:
            raise BadExample('cannot change in the annotated layout. Set layout = "detection"')
        if not sides:
            raise BadExample('needs the size of the image. Add "image" or "boxes" to the step\'s uses')
        merged = given | returned
        boxes, classes = as_box_edges(merged.get("boxes")), as_class_names(merged.get("box_labels", ()))
        if len(classes) != len(boxes):
            raise BadExample(f'has {counted(len(boxes), "row")}, but "box_labels" has {len(classes)}. Return both')
        values = {edge: boxes[:, at].tolist() for at, edge in enumerate(_EDGES)}
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * sides[0] * sides[1]
        if self.fields.layout.has_box_masks:
            values[_BOX_MASKS], areas = as_box_masks(merged.get("masks", ()), len(boxes), sides[:2])
        if AREA not in returned or numpy.shape(returned[AREA]) != areas.shape:
            merged[AREA] = areas if returned.keys() & {"boxes", "masks"} else merged[AREA]
        before = len(given.get("boxes", ()))
        for feature in self._others:
            values[feature.key] = as_values_by_box(feature, merged.get(feature.key, ()), len(boxes), given, before)
        has_keypoints = any(values[each.key] for each in self._others if each.optional)
        return _pack(_without_empty(values)), Value("", 0, None, "keypoints" * has_keypoints, sides[:2], classes)

    def body_in(self, record: Features, ids: Mapping[str, int]) -> bytes:
        return _pack(_without_empty({each.key: record.get(each.key, (None, []))[1] for each in self.features}))

    def apply(self, value: Value, member: Member, content: ExampleContent) -> None:
        super().apply(value, member, content)
        member.boxes, content.details = value.classes, None

    def specs(self, source: Source, value: Value | None, image: Size | None) -> dict[str, FeatureSpec]:
        optional = (each for each in self._others if each.optional and value and value.dtype)
        return {each.key: FeatureSpec(each.type, many=True) for each in optional}


class _Unstored(Field):
    """A field that only later steps see."""

    def decode(self, body: bytes, value: Value) -> Given:
        import numpy

        def loaded(code: int, data: memoryview) -> Any:
            return numpy.load(io.BytesIO(data))[()]

        return {self.name: msgpack.decode(body, ext_hook=loaded)}

    def encode(self, returned: Given, given: Given, sides: tuple[int, ...]) -> Encoded:
        return as_plain_data(returned[self.name]), Value("", 0)

    def body_in(self, record: Features, ids: Mapping[str, int]) -> bytes:
        return b""


def _array(feature: Feature, values: list[Any]) -> Any:
    import numpy

    return numpy.array(values, _DTYPES[feature.type])


def _without_empty(values: Values) -> Values:
    return {key: each for key, each in values.items() if each}


# The fields of a dataset.


class FieldSettings(Struct, frozen=True):
    """All that a worker needs to know of the dataset."""

    spec: RecordSpec
    images: ImageSettings  # as they are written
    declared: dict[str, FeatureSpec] = {}  # what the sources' examples show of the features
    mask_values: dict[str, int] = {}  # by class


class Fields:
    def __init__(self, settings: FieldSettings) -> None:
        self.settings, self.layout = settings, layout_of(settings.spec)

    @cached_property
    def stored(self) -> dict[str, Field]:
        """The fields that records hold, with the main file first."""
        return {field.name: field for field in self._all()}

    def _all(self) -> Iterator[Field]:
        layout, classes = self.layout, {"audio": _Audio, "array": _Array, "mask": _Mask}
        yield from (classes.get(role.kind, _File)(self, role) for role in layout.roles)
        if layout.has_own_classes:
            label = _Label(self, "label")
            label.features = tuple(each for each in layout.features if each.derived.startswith("@label"))
            yield label
        boxes = _Boxes(self) if layout.has_boxes else None
        yield from filter(None, [boxes])
        names = {key: name for name, key in names_of(layout).items()}
        for feature in layout.features:
            is_own = feature.key in self.settings.spec.own_features and not feature.derived
            if feature.field and (is_own or feature.is_answer) and not (boxes and feature in boxes.features):
                field = _Plain(self, names.get(feature.key, feature.key))
                field.features, field.alias = (feature,), feature.field if is_own else ""
                yield field

    @cached_property
    def main(self) -> _File | None:
        field = self.stored.get(self.layout.main.name) if self.layout.main else None
        return field if isinstance(field, _File) else None

    @cached_property
    def required(self) -> list[Field]:
        """Those of `[features]` that every example must have once the steps are through."""
        own = (each for each in self.stored.values() if each.name in self.settings.spec.own_features)
        return [each for each in own if each.features and each.features[0].default is None]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Field, str]]]:
        found: dict[str, list[tuple[Field, str]]] = {}
        for field in self.stored.values():
            found |= {name: [(field, name)] for name in (field.name, *field.companions)}
        for field in (each for each in self.stored.values() if each.alias not in ("", each.name)):
            for name in (field.name, *field.companions):
                found.setdefault(field.alias + name.removeprefix(field.name), []).append((field, name))
        return found

    def named(self, name: str) -> list[tuple[Field, str]]:
        """Returns the fields that a step means by a name, each with its own name for that."""
        return self._by_name.get(name) or [(_Unstored(self, name), name)]

    def get(self, name: str) -> Field:
        return self.stored.get(name) or _Unstored(self, name)

    def form_of(self, name: str) -> str:
        """Returns a hash of how records hold what a step returns under this name."""
        return digest_of([(field.name, field.form()) for field, _ in self.named(name)])

    def source(self, member: Member, content: ExampleContent) -> Source:
        main = self.main
        return Source(member, content, main.kind.frame(content.facts, main.writing.images) if main else None)

    def sides(self, source: Source, values: Mapping[str, Value]) -> tuple[int, ...]:
        """Returns the width and height that the example's image has now."""
        if self.main and self.main.name in values:
            return values[self.main.name].sides[:2]
        return source.frame.size if source.frame else ()

    def specs(self, source: Source, values: Mapping[str, Value]) -> Iterator[tuple[str, FeatureSpec]]:
        """The main array of a layout without images may be a table of numbers, on which nothing lies."""
        main, sides = self.main, self.sides(source, values)
        own = main.specs(source, values.get(main.name), None) if main and not self.layout.has_image else {}
        image = (sides[0], sides[1]) if sides and not any(-1 in spec.rows for spec in own.values()) else None
        for name, field in self.stored.items():
            yield from field.specs(source, values.get(name), image).items()

    def for_sources(self, declared: dict[str, FeatureSpec], classes: Mapping[str, int | None]) -> "Fields":
        """Returns these fields for what the sources declare. A class without a number of its own gets the next."""
        by_value: dict[int, str] = {}
        for name, id in sorted(classes.items(), key=lambda each: (each[1] is None, each[0])):
            if id is None or id in by_value or id == IGNORED or not 0 <= id < 2**16:
                id = max(by_value, default=-1) + 1
                id += id == IGNORED
            by_value[id] = name
        values = {name: value for value, name in by_value.items()} if self.layout.has_mask else {}
        return Fields(replace(self.settings, declared=declared, mask_values=values))
