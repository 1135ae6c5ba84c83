"""Turns a finished record into a member, and says what has to change in it as it is copied."""

import sys

from tfbuild.dataset import Dataset
from tfbuild.hashing import digest_of
from tfbuild.model.examples import CopiedRecord, RawRecord
from tfbuild.model.index import Member
from tfbuild.model.masks import IGNORED
from tfbuild.parsing.values import typed_values
from tfbuild.records.content import Patch, RecordContent, Values


class Copies:
    def __init__(self, dataset: Dataset, texts: dict[str, str]) -> None:
        """`texts` are the readable texts of the classes."""
        self._layout, self._texts = dataset.layout, texts
        self._has_label, self._numbered = self._layout.derives("@label_id"), self._layout.derives("@source_id")
        self._converts = dataset.converts_copies
        self._renames = bool(dataset.vocabulary.rename or dataset.vocabulary.texts)

    def member(self, source: str, copied: CopiedRecord) -> tuple[Member, RecordContent]:
        label = sys.intern(copied.label) if self._has_label and copied.label is not None else None
        number, record, classes = copied.number if self._numbered else None, copied.record, copied.box_labels
        if isinstance(record, RawRecord):
            patch, annotation = None, record.hash
        elif self._layout.has_mask:
            names = {IGNORED: None} | (copied.mask_classes or {})
            classes = tuple(dict.fromkeys(filter(None, names.values())))
            places = [(id, name and classes.index(name)) for id, name in names.items()]
            patch, annotation = Patch({}, names), digest_of(record.annotation, places)
        elif self._layout.has_labels:
            texts = [self._texts.get(name, name) for name in classes]
            patch, annotation = Patch({}), digest_of(record.annotation, texts)
        else:
            patch = Patch(self._class_texts(label, classes)) if self._layout.features else None
            annotation = digest_of(record.annotation, patch and patch.values, number)
        if patch and self._converts:
            patch.converts, annotation = True, digest_of(annotation, "converted")
        given = copied.split is not None
        member = Member(source, copied.key, record.size, record.hash, annotation, label, classes, number, given)
        return member, RecordContent(record, patch)

    def _class_texts(self, label: str | None, boxes: tuple[str, ...]) -> Values:
        """The class names of a copied record, as this dataset spells them."""
        texts = {
            "@label_name": label and [label],
            "@label_text": label and [self._texts.get(label, label)],
            "@box_texts": [self._texts.get(name, name) for name in boxes],
        }
        # A record's own text may say more than its class's name, as in a manifest, so only settings replace it.
        return {
            feature.key: typed_values(feature.key, "bytes", texts[feature.derived])
            for feature in self._layout.features
            if texts.get(feature.derived) and (not feature.field or self._renames)
        }
