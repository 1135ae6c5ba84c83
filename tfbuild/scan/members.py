"""Turns a checked example into a member, or finds it bad. Its annotation hash covers just what its record will hold."""

import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import BadExample
from tfbuild.hashing import digest_of
from tfbuild.images.boxes import settle_boxes
from tfbuild.images.check import LFS_PROBLEM, ImageInfo, target_of
from tfbuild.model.examples import Declared, Example, Stored
from tfbuild.model.index import NO_LABEL, ExampleId, FeatureSpec, Index, Member, Skipped
from tfbuild.model.plan import Found, ScanResult
from tfbuild.parsing.values import typed_values
from tfbuild.records.layouts import Feature, images_of
from tfbuild.scan.cache import Checked
from tfbuild.sources.base import Source
from tfbuild.text import counted, printable, shown, some


class Material(Struct, array_like=True, omit_defaults=True, gc=False):
    """What the writer needs of an example, beside its member."""

    path: str
    picture: ImageInfo | None
    values: dict[str, list[Any]] | None = None
    encoded: bytes | None = None
    stored: Stored | None = None


class BadInput(Struct):
    id: ExampleId
    location: str
    reason: str

    @classmethod
    def of(cls, skipped: Skipped, index: Index) -> "BadInput":
        """For one whose file is not at hand."""
        id = skipped.source, skipped.key
        return cls(id, printable(index.describe(*id)), skipped.reason)

    @property
    def fatal(self) -> bool:
        """Skipping what was merely not fetched would publish a dataset that nobody has."""
        return self.reason == LFS_PROBLEM


_pack = msgspec.msgpack.Encoder().encode
unpack_material = msgspec.msgpack.Decoder(Material).decode


class MemberBuilder:
    """Gathers `findings`, `bad` inputs and warnings."""

    def __init__(self, dataset: Dataset, declared: Declared, gone: set[ExampleId] | None) -> None:
        self._folder, self._layout = dataset.folder, dataset.layout
        self._images, self._box_settings = images_of(dataset.spec), dataset.config.boxes
        self._texts, self._own = declared.texts, dataset.spec.own_features
        self._from_fields = [feature for feature in self._layout.features if feature.field]
        self._required = [f for f in self._from_fields if not f.derived and f.default is None]
        self._label = next((f for f in self._layout.features if f.derived == "@label_id"), None)
        self._writes_names = any(map(self._layout.derives, ("@label_name", "@label_text", "@box_texts")))
        self._numbered, self._has_boxes = self._layout.derives("@source_id"), self._layout.has_boxes
        self._plain_annotations: dict[str | None, str] = {}
        self._pictures: set[ImageInfo] = set()
        self._warned: dict[str, list[str]] = defaultdict(list)
        self._several_sources = len(dataset.sources) > 1
        self._relabelling = bool(dataset.vocabulary.rename or dataset.vocabulary.texts)
        self.scanned = ScanResult({source.title: {} for source in dataset.sources}, declared, gone=gone)
        self.bad: list[BadInput] = []

    def add(self, source: Source, root: str, rows: list[tuple[Example, Checked | None]]) -> None:
        name = sys.intern(source.title)
        found = self.scanned.found[name]
        for example, checked in rows:
            try:
                member, material = self._member(name, source.labelled, example, checked)
            except BadExample as error:
                self.scanned.bad.append(Skipped(name, example.key, str(error)))
                self.bad.append(BadInput((name, example.key), self._location(name, root, example), str(error)))
            else:
                found[example.key] = Found(member, example.split and sys.intern(example.split), root, _pack(material))

    def _location(self, source: str, root: str, example: Example) -> str:
        if example.path:
            image = shown(os.path.join(root, example.path))
        else:
            image = printable(f"{source}:{example.key}" if self._several_sources else example.key)
        return f"{shown(Path(self._folder, example.where))}: {image}" if example.where else image

    @property
    def converts(self) -> bool:
        """Whether any of the good images has to be encoded anew."""
        return any(target_of(picture, self._images).converted for picture in self._pictures)

    def warnings(self) -> list[str]:
        warnings = []
        for what, cases in self._warned.items():
            keys = list(dict.fromkeys(cases))
            have, total = "has" if len(keys) == 1 else "have", f" ({len(cases):,} in all)" * (len(cases) > len(keys))
            warnings.append(f"{counted(len(keys), 'image')} {have} {what}{total}: {some(keys)}")
        return warnings

    def _member(
        self, source: str, labelled: bool, example: Example, checked: Checked | None
    ) -> tuple[Member, Material]:
        if example.problem:
            raise BadExample(example.problem)
        label = sys.intern(example.label) if self._label and example.label is not None else None
        number = example.number if self._numbered else None
        given = example.split is not None
        if stored := example.stored:
            values = self._renamed(label, stored.boxes) if stored.shard_hash and self._layout.features else None
            annotation = digest_of(stored.annotation, values, number) if stored.shard_hash else stored.hash
            member = Member(
                source, example.key, stored.size, stored.hash, annotation, label, stored.boxes, number, given
            )
            return member, Material("", None, values, stored=stored)

        assert checked is not None
        if checked.picture is None:
            raise BadExample(checked.remark)
        if checked.remark:
            self._warned[checked.remark].append(example.key)
        if labelled and label is None and self._label and self._label.default is None:
            raise BadExample("has no class. Give it one, or set labelled = false on its source")
        if labelled and not (example.fields or example.boxes or self._required or self._numbered):
            boxes: tuple[str, ...] = ()
            values = None
            annotation = self._plain_annotations.get(label) or self._annotation(label, (), {}, None)
            self._plain_annotations[label] = annotation
        else:
            boxes, values = self._values(example, checked.picture, labelled)
            annotation = self._annotation(label, boxes, values, number)
        self._pictures.add(checked.picture)
        member = Member(source, example.key, checked.size, checked.hash, annotation, label, boxes, number, given)
        return member, Material(example.path, checked.picture, values or None, example.encoded)

    def _annotation(self, label: str | None, boxes: tuple[str, ...], values: dict[str, Any], number: int | None) -> str:
        """Ids are not in it: they are planned later. Nor is a name that the source's own fields override."""
        names = (label, *boxes) if self._writes_names else ()
        if self._layout.key_of("@label_text") in values and not self._layout.derives("@label_name"):
            names = names[1:]
        return digest_of([(name, self._texts.get(name or "")) for name in names], values, number)

    def _values(
        self, example: Example, picture: ImageInfo, labelled: bool
    ) -> tuple[tuple[str, ...], dict[str, list[Any]]]:
        fields = dict(example.fields or {})
        names: list[str | None] = []
        if not labelled and self._label and self._label.field:
            fields[self._label.field] = NO_LABEL
        if example.boxes and self._has_boxes:
            names, columns = settle_boxes(
                example.boxes,
                picture,
                target_of(picture, self._images),
                self._box_settings,
                lambda what: self._warned[what].append(example.key),
            )
            fields |= columns
        values = {}
        for feature in self._from_fields:
            value = fields.get(feature.field)
            if value is None:
                if feature in self._required:
                    raise BadExample(f'has no "{feature.field}". Add it, or give [features] "{feature.key}" a default')
                continue
            typed = typed_values(feature.field, feature.type, value)
            if not feature.many and len(typed) != 1 and feature.key not in self._own:
                raise BadExample(f"{feature.field} has {counted(len(typed), 'value')}, where one belongs. Correct it")
            if feature.optional or (len(typed) != 1 and not feature.many):
                self.scanned.declared.features[feature.key] = FeatureSpec(feature.type, many=True)
            # Spelling out a default is no change.
            if feature.optional or feature.derived or typed != _default(feature):
                values[feature.key] = typed
        return tuple(sys.intern(name) for name in names if name is not None), values

    def _renamed(self, label: str | None, boxes: tuple[str, ...]) -> dict[str, list[Any]]:
        """The class names of a copied record, as this dataset spells them."""
        texts = {
            "@label_name": label and [label],
            "@label_text": label and [self._texts.get(label, label)],
            "@box_texts": [self._texts.get(name, name) for name in boxes],
        }
        # A record's own text may say more than its class's name, as in a manifest.
        return {
            feature.key: typed_values(feature.key, "bytes", texts[feature.derived])
            for feature in self._layout.features
            if texts.get(feature.derived) and (not feature.field or self._relabelling)
        }


def _default(feature: Feature) -> list[Any] | None:
    return None if feature.default is None else typed_values(feature.key, feature.type, feature.default)
