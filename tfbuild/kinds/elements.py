"""Turns a record's features into an item of `open_dataset`, or an element of `load`.

Each file is decoded by its kind. Numpy is imported late, and TensorFlow is passed in as `tf`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfbuild.errors import ConfigError
from tfbuild.kinds.base import Kind
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import Layout, Role, has_wide_ids, layout_of
from tfbuild.model.index import FeatureSpec, Index
from tfbuild.text import printable, suggestion

Item = dict[str, Any]

# The element's name for a feature, by the feature's origin.
_NAMES = {
    "@label_id": "label",
    "@label_ids": "label",
    "@box_ids": "box_labels",
    "@box_masks": "masks",
    "target": "target",
    "caption": "captions",
}


class Element(NamedTuple):
    """The methods take the values of a record's features, by key."""

    layout: Layout
    keys: dict[str, str]  # the record's key for each key of the element
    files: list[tuple[Role, Kind, list[str]]]  # each with the keys of the parts that its kind reads
    edges: list[str]  # the record's keys of the columns of `boxes`, if there are boxes
    multi_hot: int | None  # the length of `label`, if that has a 0 or a 1 for each class id
    texts: list[str]  # the keys of the values that are given as `str`
    sides: list[str]  # the keys of the height and the width, if those are not the first two axes of the image
    specs: dict[str, FeatureSpec]

    @property
    def needed(self) -> set[str]:
        """The keys of the features that it is made from."""
        return {*self.keys.values(), *self.edges, *self.sides, *(key for *_, keys in self.files for key in keys)}

    @property
    def largest(self) -> str:
        """The key of the first file's content, which may be given as a memoryview. Blank if there is no file."""
        return self.files[0][2][0] if self.files else ""

    def item(self, values: Item, *, decode: bool, files: Item | None = None) -> Item:
        """`files` has all the files and masks by name, if they are decoded already. Raises BadExample."""
        item = {name: values[key] for name, key in self.keys.items()}
        if files:
            item |= files
        for role, kind, keys in self.files if decode and not files else ():
            item[role.name] = kind.decode([values[key] for key in keys])
        for key in self.texts if decode else ():
            item[key] = item[key].decode() if isinstance(item[key], bytes) else [each.decode() for each in item[key]]
        if not decode:
            item |= {key: values[key] for *_, keys in self.files for key in keys[1:]}
        for name, value in item.items():
            if type(value) is memoryview:
                item[name] = bytes(value)
        if self.edges or self.layout.has_box_masks or self.multi_hot is not None:
            self._add_arrays(item, values, decode and not files)
        return item

    def _add_arrays(self, item: Item, values: Item, decode: bool) -> None:
        import numpy

        if decode and self.layout.has_box_masks:
            from tfbuild.kinds.masks import decode_plane

            size = [values[key] for key in self.sides] or item["image"].shape[:2]
            pngs, item["masks"] = item["masks"], numpy.empty((len(item["masks"]), *size), "uint8")
            for at, png in enumerate(pngs):
                item["masks"][at] = decode_plane(png)
        if self.edges:
            item["boxes"] = numpy.stack([values[edge] for edge in self.edges], axis=1)
        if self.multi_hot is not None:
            item["label"] = numpy.bincount(item["label"], minlength=self.multi_hot).astype(numpy.float32)

    def tensors(self, tf: Any, values: Item, files: Item | None = None) -> Item:
        item = {name: values[key] for name, key in self.keys.items()} | files if files else self._decoded(tf, values)
        if self.edges:
            item["boxes"] = tf.stack([values[edge] for edge in self.edges], axis=1)
        if self.multi_hot is not None:
            ids = item["label"][:, None]
            item["label"] = tf.scatter_nd(ids, tf.ones(tf.shape(ids)[:1]), [self.multi_hot])
        return item

    def check_tensors(self, tf: Any, values: Item) -> None:
        """Decodes every file, and asserts that it fits the rest of its record."""
        item = self._decoded(tf, values)
        size = self._size(tf, item, values) if self.layout.has_mask or self.layout.has_box_masks else None
        for role, kind, _ in self.files:
            parts = {part: values[key] for part, key in self.layout.keys_of(role).items() if key in values}
            kind.check_tensor(tf, item[role.name], parts, size)
            tf.debugging.assert_non_negative(tf.size(item[role.name]))  # TensorFlow skips a decode that nothing uses
        if self.layout.has_box_masks:
            tf.debugging.assert_equal(tf.shape(item["masks"]), tf.concat([[tf.size(item["box_labels"])], size], 0))

    def _size(self, tf: Any, item: Item, values: Item) -> Any:
        """Returns the height and the width of the image."""
        return tf.cast([values[key] for key in self.sides], tf.int32) if self.sides else tf.shape(item["image"])[:2]

    def _decoded(self, tf: Any, values: Item) -> Item:
        item = {name: values[key] for name, key in self.keys.items()}
        for role, kind, keys in self.files:
            item[role.name] = kind.decode_tensor(tf, [values[key] for key in keys], self.specs[keys[0]])
        if self.layout.has_box_masks:
            item["masks"] = _box_masks(tf, item["masks"], self._size(tf, item, values))
        return item


def _box_masks(tf: Any, pngs: Any, image_shape: Any) -> Any:
    """Returns a tensor of boxes x height x width, which has the image's size even without a box."""

    def decode_all() -> Any:
        return tf.map_fn(lambda png: tf.io.decode_png(png, channels=1)[..., 0], pngs, fn_output_signature=tf.uint8)

    masks = tf.cond(tf.size(pngs) > 0, decode_all, lambda: tf.zeros((0, image_shape[0], image_shape[1]), tf.uint8))
    return tf.ensure_shape(masks, (None, None, None))


def files_in(layout: Layout) -> list[tuple[Role, Kind, list[str]]]:
    """Returns each role with its kind, and with the keys of the parts that the kind reads."""
    kinds = {role: KINDS[role.kind] for role in layout.roles}
    return [(role, kind, [layout.keys_of(role)[part] for part in kind.parts]) for role, kind in kinds.items()]


def names_of(layout: Layout) -> dict[str, str]:
    """Returns the record's key for each name that readers give unasked."""
    names: dict[str, str] = {}
    for role, kind, (content, *others) in files_in(layout):
        names[role.name] = content
        names |= {key: key for part, key in zip(kind.parts[1:], others, strict=True) if part not in kind.spent}
    own = (each for each in layout.features if each.is_text or (each.field and not layout.has_image))
    names |= {each.key: each.key for each in own}
    origins = {each.field if each.is_answer else each.derived: each.key for each in layout.features}
    return names | {name: origins[origin] for origin, name in _NAMES.items() if origin in origins}


def edges_of(layout: Layout) -> list[str]:
    """Returns the record's keys of the columns of `boxes`."""
    return [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax") if layout.has_boxes]


def asks_for_keys(index: Index, features: Sequence[str]) -> bool:
    """Whether "key" is among the features, and means the example's key, which the index has for every layout."""
    return "key" in ([features] if isinstance(features, str) else features) and "key" not in index.spec.own_features


def element_of(index: Index, features: Sequence[str] = ()) -> Element | None:
    """Returns None for records of no known layout. `features` are the further keys that the user asks for."""
    features = [features] if isinstance(features, str) else list(features)
    if not index.features:
        if set(features) - {"key"}:
            raise ConfigError("these records have no known layout, so they come unparsed. Leave features out.")
        return None
    layout = layout_of(index.spec)
    keys = {name: key for name, key in names_of(layout).items() if key in index.features}
    for key in features:
        if asks_for_keys(index, key):
            continue
        if key not in index.features:
            raise ConfigError(f'the records have no feature "{printable(key)}". {suggestion(key, index.features)}')
        if keys.setdefault(key, key) != key or (key == "boxes" and layout.has_boxes):
            raise ConfigError(f'the feature "{key}" has the name of a key that is always there. Rename it.')
    multi_hot = max((label.id + 1 for label in index.labels), default=0) if layout.has_labels else None
    texts = [each.key for each in layout.features if each.is_text]
    has_sides = (layout.has_mask or layout.has_box_masks) and layout.roles[0].kind != "image"
    sides = ["image/height", "image/width"] if has_sides else []
    specs = dict(index.features)
    if mask := layout.key_of("@mask"):
        specs[mask] = FeatureSpec("bytes", dtypes=("uint16" if has_wide_ids(index.spec, index.labels) else "uint8",))
    return Element(layout, keys, files_in(layout), edges_of(layout), multi_hot, texts, sides, specs)
