"""Says which features of a record make an element of `load`, or an item of `open_dataset`."""

from collections.abc import Sequence
from typing import NamedTuple

from tfbuild.errors import ConfigError
from tfbuild.model.index import Index
from tfbuild.records.layouts import layout_of
from tfbuild.text import printable, suggestion

_ORIGINS = {"image": "@encoded", "label": "@label_id", "box_labels": "@box_ids"}


class Element(NamedTuple):
    keys: dict[str, str]  # the record's key for each key of the element
    edges: list[str]  # the record's keys of the columns of `boxes`, if there are boxes


def element_of(index: Index, features: Sequence[str]) -> Element | None:
    """Returns None for records of no known layout. `features` are the further keys that the user asks for."""
    features = [features] if isinstance(features, str) else list(features)
    if not index.features:
        if features:
            raise ConfigError("these records have no known layout, so they come unparsed. Leave features out.")
        return None
    layout = layout_of(index.spec)
    keys = {name: key for name, origin in _ORIGINS.items() if (key := layout.key_of(origin))}
    for key in features:
        if key not in index.features:
            raise ConfigError(f'the records have no feature "{printable(key)}". {suggestion(key, index.features)}')
        if keys.setdefault(key, key) != key or (key == "boxes" and layout.has_boxes):
            raise ConfigError(f'the feature "{key}" has the name of a key that is always there. Rename it.')
    edges = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax") if layout.has_boxes]
    return Element(keys, edges)
