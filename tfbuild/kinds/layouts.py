"""The record layouts: which features a record has, and where their values come from.

To add a layout, add an entry to `_TABLE`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.model.examples import Example
from tfbuild.model.index import FeatureType, Index, Label, RecordSpec
from tfbuild.model.masks import IGNORED
from tfbuild.model.names import DEFAULT_CONTAINER
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.model.settings import OWN_FILE, Config, ImageSettings, OwnFeature
from tfbuild.parsing.values import typed_values
from tfbuild.text import suggestion

# An origin names where a feature's value comes from. tfbuild derives these; any other is a field of the source.
_DERIVED: dict[str, FeatureType] = {
    "@encoded": "bytes",
    "@format": "bytes",
    "@sha256": "bytes",
    "@height": "int64",
    "@width": "int64",
    "@key": "bytes",
    "@basename": "bytes",
    "@source_id": "int64",
    "@label_id": "int64",
    "@label_name": "bytes",
    "@label_text": "bytes",
    "@box_ids": "int64",
    "@box_texts": "bytes",
    "@box_masks": "bytes",
    "@label_ids": "int64",
    "@label_texts": "bytes",
    "@mask": "bytes",
}
MISSING_MASK = "is missing. Add it, or exclude the image"


class Role(Struct, frozen=True):
    """One of the files that each example of a dataset has."""

    name: str  # what readers and messages call it
    kind: str  # a key of `files.KINDS`
    is_main: bool = False  # it is the example's own file, whose size and hash the index lists
    field: str = ""  # for another: the source's field that has its path, or its bytes
    is_answer: bool = False  # an example without labels has none
    path: str = ""  # the pattern by which that field is filled in, for a companion file

    def explained(self, problem: Problem) -> tuple[str, Reason, str]:
        """Returns the arguments of a BadExample. A file of `[features]` becomes an array by its type."""
        setting = problem.setting.replace('[images] format = "array"', f'type = "array" for "{self.name}"')
        return problem.text, problem.reason, problem.setting if self.name == "image" and self.is_main else setting


class Feature(Struct, frozen=True):
    """One key of a record. Its value is the source's `field`, else what is `derived`, else the `default`."""

    key: str
    type: FeatureType
    field: str = ""
    derived: str = ""
    default: Any = None
    many: bool = False  # holds a list of any length, and not exactly one value
    optional: bool = False  # written only where the source has the field
    is_answer: bool = False  # what a model is to learn, so a labelled example needs at least one value
    role: Role | None = None  # if `derived` names a part that the kind of this file gives
    is_text: bool = False  # readers give it as `str`


class Layout(Struct, frozen=True, dict=True):
    """The features of a record, in order, and the defaults for class ids and images that go with them."""

    name: str
    revision: int  # goes up when the same input gives other bytes
    features: tuple[Feature, ...]
    first_id: int = 0
    format: Literal["keep", "jpeg"] = "keep"
    orient: bool = True
    jpeg_name: str = "jpeg"  # how `image/format` spells it

    @cached_property
    def roles(self) -> list[Role]:
        """The main one comes first, if there is one."""
        roles = dict.fromkeys(feature.role for feature in self.features if feature.role)
        return sorted(roles, key=lambda role: not role.is_main)

    @property
    def main(self) -> Role | None:
        return next((role for role in self.roles if role.is_main), None)

    @property
    def fields(self) -> set[str]:
        """The fields that it takes from a source, as values or as files."""
        return {each.field for each in self.features if each.field} | self.file_fields

    @cached_property
    def file_fields(self) -> set[str]:
        """The fields in which a source gives a path, or the content of a file."""
        return {role.field for role in self.roles if role.field and not role.path}

    @property
    def rate_fields(self) -> set[str]:
        """The fields that give the rate of a sound that comes as an array."""
        return {f"{role.field or role.name}/rate" for role in self.roles if role.kind == "audio" and not role.path}

    @property
    def has_image(self) -> bool:
        return self.name not in PLAIN_LAYOUTS

    def keys_of(self, role: Role) -> dict[str, str]:
        """Returns the key of each part of a file that the records hold."""
        return {feature.derived: feature.key for feature in self.features if feature.role == role}

    def derives(self, origin: str) -> bool:
        return any(feature.derived == origin for feature in self.features)

    @cached_property
    def has_boxes(self) -> bool:
        return self.derives("@box_ids")

    @cached_property
    def has_box_masks(self) -> bool:
        return self.derives("@box_masks")

    @property
    def has_mask(self) -> bool:
        """Whether each pixel has a class."""
        return self.derives("@mask")

    @property
    def has_target(self) -> bool:
        """Whether an image has numbers to predict."""
        return self.name == "regression"

    @property
    def has_captions(self) -> bool:
        return self.name == "caption"

    @property
    def mirrors_manifests(self) -> bool:
        """Whether its features are the fields of a manifest's entries, which may be stored just as they are written."""
        return self.name == "annotated"

    @property
    def has_own_classes(self) -> bool:
        """Whether an example as a whole has a class, or several."""
        return self.derives("@label_id") or self.has_labels

    @cached_property
    def has_labels(self) -> bool:
        """Whether an example has a list of classes."""
        return self.derives("@label_ids")

    @property
    def makes_pngs(self) -> bool:
        """Whether its records hold files that tfbuild compresses, whatever their images are."""
        return self.has_mask or self.has_box_masks

    @property
    def reserved_id(self) -> int | None:
        """An id that no class may have."""
        return IGNORED if self.has_mask else None

    @property
    def stratifies_by_every_class(self) -> bool:
        """Whether splits are balanced by all the classes of an example, and not by its main one."""
        return self.has_mask or self.has_labels

    def key_of(self, origin: str) -> str | None:
        return next((feature.key for feature in self.features if feature.derived == origin), None)

    # The classes that sources give.

    def check_ids(self, ids: Iterable[int]) -> None:
        if self.has_mask and not all(0 <= id < 2**16 for id in ids):
            raise ConfigError("[labels] gives a class id outside 0 to 65535, which a mask cannot hold. Renumber it.")

    def lacks_classes(self, labels: list[Label]) -> bool:
        """Whether a dataset with these classes has none to learn, though none of its examples is bad for that."""
        return self.has_labels and not labels

    def fit_labels(self, example: Example, renamed: Callable[[str], str | None]) -> bool:
        """Gives the example one label or a list of them, as the records have it. Returns False if it has too many."""
        if self.has_labels:
            if example.labels is None and example.label is not None:
                example.labels, example.label = [example.label], None
        elif example.labels:
            kept = [name for name in example.labels if renamed(name)] or example.labels[:1]
            example.label, example.labels = kept[0], None
            return len(set(map(renamed, kept))) == 1
        return True

    def copied_classes(self, names: list[str | None]) -> tuple[str, ...] | None:
        """Leaves out a copied record's dropped classes, which are None. Returns None if the record cannot lose them."""
        if None in names and self.has_boxes:
            return None
        return tuple(sorted({*filter(None, names)}) if self.has_labels else filter(None, names))

    # For messages and the report.

    @property
    def noun(self) -> str:
        """What an example is called."""
        return self.main.name if self.main and self.has_image else "record"

    @property
    def file_noun(self) -> str:
        """What an example's own file is called."""
        return "image" if self.has_image else "file"

    @property
    def with_several_classes(self) -> str:
        """The name of the layout to advise for examples that have several."""
        return "multilabel" if self.has_image else PLAIN_MULTILABEL

    @property
    def title_of_no_class(self) -> str:
        return "(no boxes)" if self.has_boxes and not self.derives("@label_id") else "(no class)"

    @property
    def is_measured_by_split(self) -> bool:
        return self.has_mask or self.has_target

    def box_count(self, listed: Counter[str]) -> int:
        """Takes the classes that members list under `boxes`, which may be labels or those of a mask."""
        return listed.total() if self.has_boxes else 0

    def backgrounds(self, classes: Iterable[str]) -> list[str]:
        """Returns the classes that fill the space between the objects in a mask."""
        return [name for name in classes if self.has_mask and name.strip("_").lower() == "background"]


_PHOTO = Role("image", "image", is_main=True)
_ROLES = dict.fromkeys(("@encoded", "@format", "@height", "@width", "@sha256", "@box_masks"), _PHOTO)
_ROLES["@mask"] = Role("mask", "mask", is_answer=True)


def _one(key: str, kind: FeatureType, *origins: str, default: Any = None) -> Feature:
    field = next((origin for origin in origins if origin not in _DERIVED), "")
    derived = next((origin for origin in origins if origin in _DERIVED), "")
    return Feature(f"image/{key}", kind, field, derived, default, role=_ROLES.get(derived))


def _many(key: str, kind: FeatureType, derived: str = "", field: str = "", optional: bool = False) -> Feature:
    return Feature(f"image/{key}", kind, field or key, derived, (), many=True, optional=optional)


def _derived_list(key: str, kind: FeatureType, origin: str) -> Feature:
    return Feature(f"image/{key}", kind, derived=origin, default=(), many=True, role=_ROLES.get(origin))


def _answers(key: str, kind: FeatureType) -> Feature:
    return Feature(f"image/{key}", kind, field=key, default=(), many=True, is_answer=True)


_ENCODED = _one("encoded", "bytes", "@encoded")
_IMAGE = (
    _ENCODED,
    _one("format", "bytes", "@format"),
    _one("height", "int64", "@height"),
    _one("width", "int64", "@width"),
)
_RGB = (_one("colorspace", "bytes", default="RGB"), _one("channels", "int64", default=3))
_LABEL = _one("class/label", "int64", "@label_id")
_TEXT = _one("class/text", "bytes", "@label_text")
_KEY = _one("filename", "bytes", "@key")
_PLAIN_KEY = Feature("key", "bytes", derived="@key")
_NAME_AS_WRITTEN = _one("filename", "bytes", "filename", "@key")
_EDGES = tuple(_many(f"object/bbox/{edge}", "float") for edge in ("xmin", "xmax", "ymin", "ymax"))
_DETECTION = (
    *_IMAGE,
    _KEY,
    _one("key/sha256", "bytes", "@sha256"),
    _one("source_id", "bytes", "@source_id"),
    *_EDGES,
    _many("object/area", "float", field="object/pixel_area"),
    _many("object/class/label", "int64", "@box_ids"),
    _many("object/class/text", "bytes", "@box_texts"),
    _many("object/is_crowd", "int64"),
    _many("object/difficult", "int64"),
    _many("object/keypoint/x", "float", optional=True),
    _many("object/keypoint/y", "float", optional=True),
    _many("object/keypoint/visibility", "int64", optional=True),
)
INSTANCES = "instances"  # what `detection` becomes if its sources have masks = true
PLAIN, PLAIN_MULTILABEL = PLAIN_LAYOUTS = "plain", "plain-multilabel"
# What a record holds of a file of `[features]` besides its content, with the type, and whether that is a list.
_FURTHER_PARTS: dict[str, dict[str, tuple[FeatureType, bool]]] = {
    "audio": {"rate": ("int64", False)},
    "array": {"shape": ("int64", True), "dtype": ("bytes", False)},
}
_GIVEN_BY_READERS = ("image", "key", "label", "boxes", "box_labels", "masks", "mask", "target", "captions")

_TABLE = (
    Layout("classification", 1, (*_IMAGE, _LABEL, _TEXT, _KEY)),
    Layout("slim", 1, (*_IMAGE, _LABEL), orient=False, jpeg_name="jpg"),
    Layout("simple", 1, (_ENCODED, _one("label", "int64", "@label_id"), _NAME_AS_WRITTEN), orient=False),
    Layout(
        "imagenet",
        1,
        (
            *_IMAGE,
            *_RGB,
            _LABEL,
            _TEXT,
            _one("class/synset", "bytes", "@label_name"),
            _one("filename", "bytes", "@basename"),
        ),
        first_id=1,
        format="jpeg",
        orient=False,
        jpeg_name="JPEG",
    ),
    Layout(
        "annotated",
        1,
        (
            *_IMAGE,
            *_RGB,
            _NAME_AS_WRITTEN,
            _one("id", "bytes", "@key"),
            _one("extra", "bytes", "extra", default=""),
            _one("class/label", "float", "class/label", "@label_id", default=0),
            _one("class/text", "bytes", "class/text", "@label_text", default=""),
            _one("class/conf", "float", "class/conf", default=1),
            _one("drive/steer", "float", "drive/steer", default=0),
            _one("object/count", "int64", "object/count", default=0),
            *_EDGES,
            _many("object/bbox/conf", "float"),
            _many("object/bbox/score", "float"),
            _many("object/bbox/label", "int64", "@box_ids"),
            _many("object/bbox/text", "bytes", "@box_texts"),
            _many("object/parts/x", "float"),
            _many("object/parts/y", "float"),
            _many("object/parts/v", "int64"),
            _many("object/parts/score", "float"),
            _many("object/area", "float"),
            _many("object/id", "bytes"),
        ),
        format="jpeg",
        orient=False,
        jpeg_name="JPEG",
    ),
    Layout("detection", 1, _DETECTION, first_id=1),
    Layout(INSTANCES, 1, (*_DETECTION, _derived_list("object/mask", "bytes", "@box_masks")), first_id=1),
    Layout(
        "segmentation",
        1,
        (
            *_IMAGE,
            _KEY,
            _one("segmentation/class/encoded", "bytes", "@mask"),
            _one("segmentation/class/format", "bytes", default="png"),
        ),
    ),
    Layout(
        "multilabel",
        1,
        (
            *_IMAGE,
            _derived_list("class/label", "int64", "@label_ids"),
            _derived_list("class/text", "bytes", "@label_texts"),
            _KEY,
        ),
    ),
    Layout("regression", 1, (*_IMAGE, _answers("target", "float"), _KEY)),
    Layout("caption", 1, (*_IMAGE, _answers("caption", "bytes"), _KEY)),
    Layout(PLAIN, 1, (_PLAIN_KEY, Feature("label", "int64", derived="@label_id", optional=True))),
    Layout(PLAIN_MULTILABEL, 1, (_PLAIN_KEY, Feature("label", "int64", derived="@label_ids", default=(), many=True))),
    Layout("records", 1, ()),  # payloads of any kind, copied
)
LAYOUTS = {layout.name: layout for layout in _TABLE}


def is_relabelling(layout: str, lost: list[str], gained: list[str]) -> bool:
    """Whether this change in the classes of an example counts as a new label, and not as a changed annotation."""
    if layout == "segmentation":  # which classes a mask has says little about an edit of its pixels
        return False
    # A box more or less is a changed annotation; a box of another class in its place is a new label.
    return bool(lost or gained) if layout in ("multilabel", PLAIN_MULTILABEL) else bool(lost and gained)


def has_wide_ids(spec: RecordSpec, labels: list[Label]) -> bool:
    """Whether class ids take 16 bits in the files that hold them. All masks have that once one class needs it."""
    return spec.layout == "segmentation" and any(label.id > 255 for label in labels)


def variant_of(index: Index) -> str:
    """Names what all the records owe to the dataset's classes as a whole. It is blank for most datasets."""
    if index.spec.layout == PLAIN and "label" not in index.features:
        return "no classes"
    return "16 bits" if has_wide_ids(index.spec, index.labels) else ""


def record_spec_of(layout: str, config: Config) -> RecordSpec:
    """Returns the settings that decide a record's bytes, with the layout's defaults filled in."""
    base, images = LAYOUTS[layout], config.images
    own = msgspec.to_builtins(dict(sorted(config.features.items())))
    for feature in own.values():
        if feature["path"] is None:  # as an index has always had it
            del feature["path"]
    return RecordSpec(
        layout=layout,
        revision=base.revision,
        images={
            "format": images.format or base.format,
            "max_side": images.max_side,
            "orient": base.orient and images.format != "array" if images.orient is None else images.orient,
            "quality": images.quality,
        },
        own_features=own,
    )


def spec_of_copies(theirs: RecordSpec, config: Config) -> RecordSpec:
    images = config.images
    if config.features:
        raise ConfigError("[features] cannot change records that are copied. Remove it.")
    if images != ImageSettings() and theirs.layout == "records":
        raise ConfigError("[images] cannot change records of no known layout. Remove it.")
    if images != ImageSettings() and "array" in (images.format, theirs.images.get("format")):
        raise ConfigError("[images] cannot change copied records to or from arrays. Set it upstream.")
    if images.orient is not None or images.check != ImageSettings().check:
        raise ConfigError("[images] orient and check cannot apply to records that are copied. Set them upstream.")
    own = {key: value for key in ("format", "max_side", "quality") if (value := getattr(images, key))}
    return msgspec.structs.replace(theirs, images=theirs.images | own)


def _shape(spec: RecordSpec, layout: str | None = None) -> str:
    own = ", ".join(f"{key}: {feature['type']}" for key, feature in spec.own_features.items())
    name = f"{layout or spec.layout}{' of arrays' if spec.images.get('format') == 'array' else ''}"
    return f"{name} (revision {spec.revision}{own and ', with '}{own})"


def check_copies(source: str, theirs: RecordSpec, spec: RecordSpec, asked: str | None, *, only_copies: bool) -> None:
    """Raises ConfigError if a source's finished records do not fit the spec. `asked` is the layout in the settings."""
    asked = None if (asked, spec.layout) == ("detection", INSTANCES) else asked
    if "records" in (theirs.layout, spec.layout) and not (only_copies and theirs == spec):
        raise ConfigError("a records source does not mix with other kinds. Give it a dataset of its own.")
    if _shape(theirs) != _shape(spec, asked):
        raise ConfigError(
            f'the source "{source}" has the layout {_shape(theirs)}, but this dataset has '
            f"{_shape(spec, asked)}. Records are copied, so give both the same layout and [features]."
        )


def check_container(spec: RecordSpec, container: str) -> None:
    if spec.layout == "records" and container != DEFAULT_CONTAINER:
        raise ConfigError(
            f'[shards] format = "{container}" cannot hold a records source, which stays TFRecord. Remove format.'
        )


def with_box_masks(layout: str, source: str) -> str:
    """Returns the layout that adds a mask to each box, which this source asks for."""
    if layout not in ("detection", INSTANCES):
        raise ConfigError(
            f'the source "{source}" has masks = true, which the {layout} layout cannot hold. Set layout = "detection".'
        )
    return INSTANCES


def images_of(spec: RecordSpec, check: Literal["decode", "header"] = "decode") -> ImageSettings:
    return ImageSettings(check=check, **spec.images)


def layout_of(spec: RecordSpec) -> Layout:
    """Returns the spec's layout, with the dataset's `[features]` applied."""
    base = LAYOUTS[spec.layout]
    if spec.images.get("format") == "array":
        base = _with_array_image(base)
    features = {feature.key: feature for feature in base.features}
    own_features = msgspec.convert(spec.own_features, dict[str, OwnFeature])
    for key, own in own_features.items():
        if own.is_file:
            has_main = any(each.role and each.role.is_main for each in features.values())
            for feature in _file_features(key, own, base, has_main):
                if feature.key in features or (feature.key != key and feature.key in own_features):
                    raise ConfigError(f'[features] "{key}" needs the key "{feature.key}", which is taken. Rename it.')
                features[feature.key] = feature
            continue
        features[key] = feature = _custom_feature(key, own, base)
        try:
            typed_values("its default", feature.type, () if feature.default is None else feature.default)
        except BadExample as error:
            raise ConfigError(f'[features] "{key}": {error}.') from None
    if not (base.has_image or own_features):
        raise ConfigError(
            "the plain layout holds only what [features] names. Add a feature, such as "
            'text = { from = "text", type = "text" } or audio = { from = "file", type = "audio" }.'
        )
    return msgspec.structs.replace(base, features=tuple(features.values()))


def takes_arrays(layout: str) -> bool:
    """Whether the layout has an image, and does not promise that it is RGB."""
    return LAYOUTS[layout].has_image and _RGB[0] not in LAYOUTS[layout].features


def _with_array_image(base: Layout) -> Layout:
    if not takes_arrays(base.name):
        raise ConfigError(
            f'[images] format = "array" does not fit the {base.name} layout. '
            'Choose another, or give a feature type = "array".'
        )
    role = Role("image", "array", is_main=True)
    content, *others = _parts_of("image", role)
    features = [msgspec.structs.replace(each, role=role) if each.role == _PHOTO else each for each in base.features]
    features[0] = msgspec.structs.replace(content, key=_ENCODED.key)
    return msgspec.structs.replace(base, features=(*features, *others))


def _file_features(key: str, own: OwnFeature, base: Layout, has_main: bool) -> list[Feature]:
    _check_name(key, base)
    if own.origin is None and own.path is None:
        raise ConfigError(f'[features] "{key}" needs from = "FIELD", from = "file", or path = "FOLDER/{{stem}}.EXT".')
    is_own = own.origin == OWN_FILE
    field = "" if is_own else own.origin or f"@{key}"
    return _parts_of(key, Role(key, str(own.type), is_own and not has_main, field, path=own.path or ""))


def _parts_of(key: str, role: Role) -> list[Feature]:
    further = _FURTHER_PARTS.get(role.kind, {}).items()
    return [
        Feature(key, "bytes", derived="@encoded" if role.kind == "image" else "@content", role=role),
        *(Feature(f"{key}/{name}", type, derived=f"@{name}", many=many, role=role) for name, (type, many) in further),
    ]


def _check_name(key: str, base: Layout) -> None:
    """For the features that readers give unasked."""
    if key in (_GIVEN_BY_READERS if base.has_image else ("key", "label")):
        raise ConfigError(f'[features] "{key}" has the name of something else that readers give. Rename it.')


def _custom_feature(key: str, own: OwnFeature, base: Layout) -> Feature:
    """Returns the feature that one line of `[features]` adds to the layout, or changes in it."""
    standard = next((feature for feature in base.features if feature.key == key), None)
    where = f'[features] "{key}"'
    if standard and key == _ENCODED.key:
        raise ConfigError(f"{where} is the image itself. Remove the line.")
    if standard and (key == "key" or standard.derived in ("@shape", "@dtype")):
        raise ConfigError(f"{where} is what tfbuild writes there, and cannot change. Remove the line.")
    if own.type == "text":
        _check_name(key, base)
    own_type = cast(FeatureType | None, "bytes" if own.type == "text" else own.type)
    if standard and (standard.is_answer or standard.derived in ("@mask", "@box_masks", "@label_ids")):
        raise ConfigError(f"{where} is what the {base.name} layout is for, and cannot change. Remove the line.")
    if own.origin is not None:
        if not (kind := own_type or (standard and standard.type)):
            raise ConfigError(f'{where} needs a type. Add one, such as type = "float", "int64" or "text".')
        return Feature(key, kind, field=own.origin, default=own.default, is_text=own.type == "text")
    if standard is None:
        hint = suggestion(key, (feature.key for feature in base.features))
        raise ConfigError(f'{where} is not in the {base.name} layout, so it needs from = "FIELD". {hint}')
    kind = own_type or standard.type
    if kind != "bytes" and (_DERIVED.get(standard.derived) == "bytes" or isinstance(standard.default, str)):
        raise ConfigError(f"{where} holds text, and cannot be {kind}. Remove the type.")
    default = standard.default if own.default is None else own.default
    return msgspec.structs.replace(standard, type=kind, default=default)


class RequiredAnswers:
    """Checks that a labelled example has what a model is to learn from it."""

    def __init__(self, layout: Layout, has_classes: bool = True) -> None:
        labels = (each for each in layout.features if each.derived == "@label_id" and each.default is None)
        self._label = any(has_classes or not each.optional for each in labels)
        self._labels, self._mask = layout.has_labels, layout.has_mask
        self._fields = [each.field for each in layout.features if each.is_answer]

    def problem_of(self, example: Example) -> Problem | None:
        if self._label and example.label is None:
            return _lacks("class. Give it one")
        if self._labels and example.labels is None:
            return _lacks("classes. Give it some")
        if self._mask and example.mask is None:
            return _lacks("mask. Give it one")
        for field in self._fields:
            if (example.fields or {}).get(field) in (None, "", [], ()):
                return _lacks(f"{field}. Give it one")
        return None


def _lacks(what: str) -> Problem:
    return Problem(f"has no {what}", Reason.NO_CLASS, "set labelled = false on its source")
