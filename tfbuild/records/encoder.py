"""Builds a record's payload in a layout, from an image and its annotation or from another dataset's record."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tfbuild.config.settings import ImageSettings
from tfbuild.images.check import ImageInfo, target_of
from tfbuild.model.index import NO_LABEL, FeatureType, Label, Member
from tfbuild.parsing.values import typed_values
from tfbuild.records import proto
from tfbuild.records.content import Values
from tfbuild.records.layouts import Feature, Layout

_IDS = ("@label_id", "@box_ids", "@source_id")


class RecordEncoder:
    """Encodes the members of one dataset, using its layout, image settings and class ids."""

    def __init__(self, layout: Layout, images: ImageSettings, labels: list[Label]) -> None:
        self._layout, self._images = layout, images
        self._ids = {label.name: label.id for label in labels}
        self._texts = {label.name: label.text or label.name for label in labels}
        # Each returns None if the member has no such value. The feature's default is then used.
        self._from_member: dict[str, Callable[[Member], Any]] = {
            "@key": lambda member: member.key,
            "@basename": lambda member: member.key.rpartition("/")[2],
            "@source_id": lambda member: member.source_id,
            "@label_id": lambda member: None if member.label is None else self._ids[member.label],
            "@label_name": lambda member: member.label,
            "@label_text": lambda member: member.label and self._texts[member.label],
            "@box_ids": lambda member: tuple(self._ids[name] for name in member.boxes) or None,
            "@box_texts": lambda member: tuple(self._texts[name] for name in member.boxes) or None,
        }

    def encode(self, member: Member, data: bytes, info: ImageInfo, values: Values) -> list[bytes]:
        """Returns the payload in pieces. `data` is the image file, which is converted if the settings require it."""
        target = target_of(info, self._images)
        if target.converted:
            from tfbuild.images.conversion import convert

            data = convert(data, info, target, self._images)
        from_image = {
            "@format": self._layout.jpeg_name if target.kind == "jpeg" else "png",
            "@height": target.transform.size[1],
            "@width": target.transform.size[0],
        }
        pieces = []
        for feature in self._layout.features:
            origin = feature.derived
            if origin == "@encoded":
                pieces += proto.encode_large_feature(feature.key, data)
            elif feature.key in values:
                pieces.append(proto.encode_feature(feature.key, feature.type, values[feature.key]))
            elif origin in from_image:
                pieces.append(_encode_cached(feature.key, feature.type, from_image[origin]))
            elif origin == "@sha256":
                pieces.append(_encode_cached(feature.key, feature.type, hashlib.sha256(data).hexdigest()))
            elif not feature.optional:
                value = self._from_member[origin](member) if origin else None
                if value is None:
                    value = _default_of(feature)
                pieces.append(_encode_cached(feature.key, feature.type, value))
        return proto.encode_example(pieces)

    def patch(self, member: Member, payload: bytes, values: Values) -> list[bytes]:
        """Returns another dataset's payload with this dataset's ids and with `values`. The image is not decoded."""
        features = proto.decode_example(payload)
        assert features is not None, "the record comes from a shard whose hash was checked"
        for feature in self._layout.features:
            if feature.key in values:
                features[feature.key] = feature.type, values[feature.key]
            elif feature.derived in _IDS and (value := self._from_member[feature.derived](member)) is not None:
                features[feature.key] = feature.type, typed_values(feature.key, feature.type, value)
        return proto.encode_example([proto.encode_feature(key, *feature) for key, feature in features.items()])


def _default_of(feature: Feature) -> Any:
    if feature.default is not None:
        return feature.default
    return NO_LABEL if feature.derived == "@label_id" else ""


@lru_cache(maxsize=8192)  # sizes, formats and classes repeat
def _encode_cached(key: str, kind: FeatureType, value: Any) -> bytes:
    return proto.encode_feature(key, kind, typed_values(key, kind, value))
