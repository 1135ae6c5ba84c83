"""Turns a record's features into an item of `open_dataset`, or an element of `load`.

Each file is decoded by its kind. Numpy is imported late, and TensorFlow is passed in as `tf`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfbuild.errors import ConfigError
from tfbuild.kinds.base import Kind
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import Layout, Role, has_wide_ids, layout_of
from tfbuild.model.index import Index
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
    has_wide_ids: bool

    @property
    def needed(self) -> set[str]:
        """The keys of the features that it is made from."""
        return {*self.keys.values(), *self.edges}

    @property
    def largest(self) -> str:
        """The key of the first file's content, which may be given as a memoryview. Blank if there is no file."""
        return self.files[0][2][0] if self.files else ""

    def item(self, values: Item, *, decode: bool) -> Item:
        """Raises BadExample."""
        item = {name: values[key] for name, key in self.keys.items()}
        for role, kind, keys in self.files if decode else ():
            item[role.name] = kind.decode([values[key] for key in keys])
        for name, value in item.items():
            if type(value) is memoryview:
                item[name] = bytes(value)
        if self.edges or self.layout.has_box_masks or self.multi_hot is not None:
            self._add_arrays(item, values, decode)
        return item

    def _add_arrays(self, item: Item, values: Item, decode: bool) -> None:
        import numpy

        if decode and self.layout.has_box_masks:
            from tfbuild.kinds.masks import decode_plane

            pngs, item["masks"] = item["masks"], numpy.empty((len(item["masks"]), *item["image"].shape[:2]), "uint8")
            for at, png in enumerate(pngs):
                item["masks"][at] = decode_plane(png)
        if self.edges:
            item["boxes"] = numpy.stack([values[edge] for edge in self.edges], axis=1)
        if self.multi_hot is not None:
            item["label"] = numpy.bincount(item["label"], minlength=self.multi_hot).astype(numpy.float32)

    def tensors(self, tf: Any, values: Item, *, decode: bool = True) -> Item:
        item = self._decoded(tf, values) if decode else {name: values[key] for name, key in self.keys.items()}
        if self.edges:
            item["boxes"] = tf.stack([values[edge] for edge in self.edges], axis=1)
        if self.multi_hot is not None:
            ids = item["label"][:, None]
            item["label"] = tf.scatter_nd(ids, tf.ones(tf.shape(ids)[:1]), [self.multi_hot])
        return item

    def check_tensors(self, tf: Any, values: Item) -> None:
        """Decodes every file, and asserts that it fits the rest of its record."""
        item, main = self._decoded(tf, values), self.layout.main
        for role, kind, _ in self.files:
            parts = {part: values[key] for part, key in self.layout.keys_of(role).items() if key in values}
            kind.check_tensor(tf, item[role.name], parts, item[main.name] if main else None)
            tf.debugging.assert_non_negative(tf.size(item[role.name]))  # TensorFlow skips a decode that nothing uses
        if self.layout.has_box_masks:
            boxes, shape = tf.size(item["box_labels"]), tf.shape(item["image"])
            tf.debugging.assert_equal(tf.shape(item["masks"]), tf.stack([boxes, shape[0], shape[1]]))

    def _decoded(self, tf: Any, values: Item) -> Item:
        item = {name: values[key] for name, key in self.keys.items()}
        for role, kind, keys in self.files:
            item[role.name] = kind.decode_tensor(tf, [values[key] for key in keys], self.has_wide_ids)
        if self.layout.has_box_masks:
            item["masks"] = _box_masks(tf, item["masks"], tf.shape(item["image"]))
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
    for role, _, (content, *others) in files_in(layout):
        names |= {role.name: content} | {key: key for key in others}
    origins = {each.field if each.is_answer else each.derived: each.key for each in layout.features}
    return names | {name: origins[origin] for origin, name in _NAMES.items() if origin in origins}


def element_of(index: Index, features: Sequence[str] = ()) -> Element | None:
    """Returns None for records of no known layout. `features` are the further keys that the user asks for."""
    features = [features] if isinstance(features, str) else list(features)
    if not index.features:
        if features:
            raise ConfigError("these records have no known layout, so they come unparsed. Leave features out.")
        return None
    keys = names_of(layout := layout_of(index.spec))
    for key in features:
        if key not in index.features:
            raise ConfigError(f'the records have no feature "{printable(key)}". {suggestion(key, index.features)}')
        if keys.setdefault(key, key) != key or (key == "boxes" and layout.has_boxes):
            raise ConfigError(f'the feature "{key}" has the name of a key that is always there. Rename it.')
    edges = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax") if layout.has_boxes]
    multi_hot = max((label.id + 1 for label in index.labels), default=0) if layout.has_labels else None
    return Element(layout, keys, files_in(layout), edges, multi_hot, has_wide_ids(index.spec, index.labels))
