"""Turns each checked input into a member of the index, or finds it bad.

A member's `annotation` is a hash of just what its record will hold, so an edit that changes no record rewrites nothing.
"""

import os
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tfbuild.dataset import Dataset
from tfbuild.hashing import digest_of
from tfbuild.images.boxes import place_boxes
from tfbuild.images.check import ImageInfo, target_of
from tfbuild.model.examples import CopiedRecord, Declared, Example, Input, RawRecord, Rejected
from tfbuild.model.index import NO_LABEL, ExampleId, FeatureSpec, Member, Skipped
from tfbuild.model.plan import Delta, Found, Full
from tfbuild.model.problems import BadExample, BadInput, Problem, Reason
from tfbuild.parsing.values import typed_values
from tfbuild.records.content import Content, ImageContent, OtherFile, RecordContent, Values, pack_content
from tfbuild.records.layouts import Feature, images_of
from tfbuild.scan.cache import Rows
from tfbuild.scan.check import Checked
from tfbuild.scan.found_table import FoundTable
from tfbuild.scan.row_hashes import member_hash, skipped_hash
from tfbuild.sources.base import Source
from tfbuild.sources.blocks import moved_by
from tfbuild.text import counted, printable, shown, some

# An input, the check of its image, and by field the checks of its other files.
CheckedInput = tuple[Input, Checked | None, dict[str, Checked | None] | None]


def checked_inputs(rows: Rows) -> list[CheckedInput]:
    others: dict[int, dict[str, Checked | None]] = defaultdict(dict)
    for (at, field, _), checked in zip(rows.other_files(), rows.checks[len(rows.inputs) :], strict=True):
        others[at][field] = checked
    return list(zip(rows.inputs, rows.checks, map(others.get, range(len(rows.inputs))), strict=False))


class _Annotation(NamedTuple):
    box_labels: tuple[str, ...]
    values: Values


class MemberBuilder:
    """Gathers a scan's result: the good inputs in a table, and the bad ones."""

    def __init__(self, dataset: Dataset, declared: Declared, table: FoundTable) -> None:
        self._dataset, self._layout, self._declared, self._table = dataset, dataset.layout, declared, table
        self._images, self._texts = images_of(dataset.spec), declared.texts
        self._bad: list[BadInput] = []
        self._from_fields = [feature for feature in self._layout.features if feature.field]
        self._required = [each for each in self._from_fields if not each.derived and each.default is None]
        self._label = next((each for each in self._layout.features if each.derived == "@label_id"), None)
        self._writes_names = any(map(self._layout.derives, ("@label_name", "@label_text", "@box_texts")))
        self._numbered, self._has_boxes = self._layout.derives("@source_id"), self._layout.has_boxes
        self._plain_annotations: dict[str | None, str] = {}  # by label, for examples that have nothing else
        self._kinds_of_image: set[ImageInfo] = set()
        self._warned: dict[Problem, list[str]] = defaultdict(list)  # the keys that each warning is about

    def add(self, source: Source, root: str, inputs: Iterable[CheckedInput], *, moved: int) -> bytes:
        """Returns the hash of each input's row in the index. `moved` is their chunk's."""
        name, labelled = sys.intern(source.title), source.labelled
        found, hashes = [], array("Q")
        content: Content
        for each, checked, others in inputs:
            try:
                if isinstance(each, Example):
                    member, content = self.encoded(name, labelled, each, checked, others)
                elif isinstance(each, CopiedRecord):
                    member, content = self._copied(name, each)
                else:
                    raise BadExample(each.problem.text, each.problem.reason, each.problem.setting)
            except BadExample as error:
                example = each.example if isinstance(each, Rejected) else each
                self._bad.append(bad := self._bad_input(name, root, example, error.problem, moved=moved))
                hashes.append(skipped_hash(Skipped(bad.source, bad.key, bad.sentence, bad.code)))
            else:
                found.append(Found(member, each.split and sys.intern(each.split), root, pack_content(content)))
                hashes.append(member_hash(member, each.split))
        self._table.extend(found)
        return hashes.tobytes()

    def extend(self, found: list[Found]) -> None:
        self._table.extend(found)

    def provisional(self, source: str, example: Example, *, size: int, hash: str) -> Member:
        """Returns the member that an example will be if its image and boxes are good. Its hashes are made up."""
        boxes = example.boxes.items if example.boxes and self._has_boxes else ()
        names, label = tuple(filter(None, (box.label for box in boxes))), example.label if self._label else None
        number = example.number if self._numbered else None
        return Member(source, example.key, size, hash, hash, label, names, number, example.split is not None)

    def full(self) -> Full:
        self._finish()
        return Full(declared=self._declared, found=self._table, bad=self._bad, converts=self._converts())

    def delta(self, gone: set[ExampleId]) -> Delta:
        self._finish()
        return Delta(declared=self._declared, found=self._table, bad=self._bad, converts=self._converts(), gone=gone)

    def _converts(self) -> bool:
        return any(target_of(each, self._images).converted for each in self._kinds_of_image)

    def _finish(self) -> None:
        self._table.finish()
        for what, cases in self._warned.items():
            keys = list(dict.fromkeys(cases))
            have = "has" if len(keys) == 1 else "have"
            total = f" ({len(cases):,} in all)" if len(cases) > len(keys) else ""
            advice = f" ({what.setting})" if what.setting and self._dataset.has_settings_file else ""
            self._declared.warnings.append(
                f"{counted(len(keys), 'image')} {have} {what.text}{advice}{total}: {some(keys)}"
            )

    def _bad_input(
        self, source: str, root: str, item: Example | CopiedRecord, problem: Problem, *, moved: int
    ) -> BadInput:
        dataset, (path, where) = self._dataset, (item.path, item.where) if isinstance(item, Example) else ("", "")
        if path:
            location = shown(os.path.join(root, path))
        else:
            location = printable(f"{source}:{item.key}" if len(dataset.sources) > 1 else item.key)
        if where:
            location = f"{shown(Path(dataset.folder, moved_by(where, moved)))}: {location}"
        sentence = problem.sentence(dataset.has_settings_file)
        return BadInput(source=source, key=item.key, location=location, sentence=sentence, code=problem.reason)

    def _copied(self, source: str, copied: CopiedRecord) -> tuple[Member, RecordContent]:
        label = sys.intern(copied.label) if self._label and copied.label is not None else None
        number, record = copied.number if self._numbered else None, copied.record
        if isinstance(record, RawRecord):
            patch, annotation = None, record.hash
        else:
            patch = self._class_texts(label, copied.box_labels) if self._layout.features else None
            annotation = digest_of(record.annotation, patch, number)
        given = copied.split is not None
        member = Member(
            source, copied.key, record.size, record.hash, annotation, label, copied.box_labels, number, given
        )
        return member, RecordContent(record, patch)

    def encoded(
        self,
        source: str,
        labelled: bool,
        example: Example,
        checked: Checked | None,
        others: dict[str, Checked | None] | None,
    ) -> tuple[Member, ImageContent]:
        """Raises BadExample."""
        assert checked is not None
        if problem := checked.problem:
            raise BadExample(problem.text, problem.reason, problem.setting)
        assert checked.image is not None
        if checked.warning:
            self._warned[Problem(checked.warning)].append(example.key)
        label = sys.intern(example.label) if self._label and example.label is not None else None
        if labelled and label is None and self._label and self._label.default is None:
            raise BadExample("has no class. Give it one", Reason.NO_CLASS, "set labelled = false on its source")
        number = example.number if self._numbered else None
        content = ImageContent(example.path, checked.image, encoded=example.encoded)
        if labelled and not (example.fields or example.boxes or others or self._required or self._numbered):
            boxes: tuple[str, ...] = ()
            annotation = self._plain_annotations.get(label) or self._hash(label, _Annotation((), {}), None)
            self._plain_annotations[label] = annotation
        else:
            content.files = self._other_files(example, others) if others else None
            boxes, values = self._annotation(example, checked.image, labelled)
            hashes = {key: [file.hash] for key, file in (content.files or {}).items()}
            annotation, content.values = self._hash(label, _Annotation(boxes, values | hashes), number), values or None
        self._kinds_of_image.add(checked.image)
        given = example.split is not None
        return Member(source, example.key, checked.size, checked.hash, annotation, label, boxes, number, given), content

    def _hash(self, label: str | None, annotation: _Annotation, number: int | None) -> str:
        """Class ids are not in it, since they are planned later. Nor is a name that a field of the source overrides."""
        names = (label, *annotation.box_labels) if self._writes_names else ()
        if self._layout.key_of("@label_text") in annotation.values and not self._layout.derives("@label_name"):
            names = names[1:]
        return digest_of([(name, self._texts.get(name or "")) for name in names], annotation.values, number)

    def _other_files(self, example: Example, checks: dict[str, Checked | None]) -> dict[str, OtherFile]:
        """The files that the layout has a place for, by feature key."""
        files = {}
        for feature in self._from_fields:
            if (checked := checks.get(feature.field)) and example.files:
                path = example.files[feature.field]
                if problem := checked.problem:
                    raise BadExample(f"its file {os.path.basename(path)} {problem.text}", problem.reason)
                files[feature.key] = OtherFile(path, checked.hash)
        return files

    def _annotation(self, example: Example, image: ImageInfo, labelled: bool) -> _Annotation:
        fields = dict(example.fields or {})
        names: list[str | None] = []
        if not labelled and self._label and self._label.field:
            fields[self._label.field] = NO_LABEL
        if example.boxes and self._has_boxes:
            transform, settings = target_of(image, self._images).transform, self._dataset.config.boxes
            names, columns = place_boxes(
                example.boxes, transform, settings, lambda what: self._warned[what].append(example.key)
            )
            fields |= columns
        values = {}
        for feature in self._from_fields:
            value = fields.get(feature.field)
            if value is None:
                if feature in self._required and feature.field not in (example.files or ()):
                    raise BadExample(
                        f'has no "{feature.field}". Add it', setting=f'give [features] "{feature.key}" a default'
                    )
                continue
            typed = typed_values(feature.field, feature.type, value)
            if not feature.many and len(typed) != 1 and feature.key not in self._dataset.spec.own_features:
                raise BadExample(f"{feature.field} has {counted(len(typed), 'value')}, where one belongs. Correct it")
            if feature.optional or (len(typed) != 1 and not feature.many):
                self._declared.features[feature.key] = FeatureSpec(feature.type, many=True)
            # Spelling out a default is no change.
            if feature.optional or feature.derived or typed != _default(feature):
                values[feature.key] = typed
        return _Annotation(tuple(sys.intern(name) for name in names if name is not None), values)

    def _class_texts(self, label: str | None, boxes: tuple[str, ...]) -> Values:
        """The class names of a copied record, as this dataset spells them."""
        texts = {
            "@label_name": label and [label],
            "@label_text": label and [self._texts.get(label, label)],
            "@box_texts": [self._texts.get(name, name) for name in boxes],
        }
        # A record's own text may say more than its class's name, as in a manifest, so only settings replace it.
        renames = bool(self._dataset.vocabulary.rename or self._dataset.vocabulary.texts)
        return {
            feature.key: typed_values(feature.key, "bytes", texts[feature.derived])
            for feature in self._layout.features
            if texts.get(feature.derived) and (not feature.field or renames)
        }


def _default(feature: Feature) -> list[Any] | None:
    return None if feature.default is None else typed_values(feature.key, feature.type, feature.default)
