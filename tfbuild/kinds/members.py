"""Turns each checked input into a member of the index, or finds it bad.

A member's `annotation` is a hash of just what its record will hold, so an edit that changes no record rewrites nothing.
"""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from tfbuild.errors import ConfigError
from tfbuild.hashing import digest, digest_of
from tfbuild.kinds.base import Checked, Context, Description, File, Findings, Patch, Rules, Values
from tfbuild.kinds.encoder import Attached, ExampleContent, RecordContent
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import MISSING_MASK, Feature, RequiredAnswers, Role, images_of
from tfbuild.model.examples import CopiedRecord, Example, Input, RawRecord
from tfbuild.model.index import NO_LABEL, FeatureSpec, Member
from tfbuild.model.masks import IGNORED
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.values import typed_values
from tfbuild.text import counted, printable

Attachments = Mapping[str, tuple[File, Checked]]  # an example's files besides the main one, by role
_NO_FILE = Checked(0, "")


class MemberBuilder:
    """Makes the members of one run, and gathers its `findings`."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._layout, self._texts = rules, rules.layout, rules.texts
        self._images, self._findings = images_of(rules.spec), Findings()
        self._main, self._others = self._layout.main, [role for role in self._layout.roles if not role.is_main]
        self._from_fields = [feature for feature in self._layout.features if feature.field]
        self._required = [each for each in self._from_fields if not each.derived and each.default is None]
        self._label = next((each for each in self._layout.features if each.derived == "@label_id"), None)
        self._writes_names = any(
            map(self._layout.derives, ("@label_name", "@label_text", "@box_texts", "@label_texts"))
        )
        self._answers, self._has_target = RequiredAnswers(self._layout), self._layout.has_target
        self._numbered = self._layout.derives("@source_id")
        # Whether a main file and a label may be all that an example has.
        self._is_plain = bool(self._label and self._main) and not (self._required or self._numbered or self._others)
        self._plain_annotations: dict[str | None, str] = {}  # by label, for examples that have nothing else
        self._converted: dict[bytes, bool] = {}  # what `admit` said of the main files, by their facts
        self._warned: dict[Problem, list[str]] = defaultdict(list)
        self._key = ""  # of the example at hand

    def findings(self) -> Findings:
        return msgspec.structs.replace(self._findings, warnings=list(self._warned.items()))

    def target(self, item: Input) -> float | None:
        """Returns the number by which splits are stratified, or None if the layout has no such numbers."""
        if not self._has_target:
            return None
        with contextlib.suppress(BadExample, IndexError):
            fields = item.fields if isinstance(item, Example) else None
            return float(typed_values("", "float", (fields or {}).get("target", ()))[0])
        return 0

    def provisional(self, source: str, example: Example, *, size: int, hash: str) -> Member:
        """Returns the member that an example will be if its file and boxes are good. Its hashes are made up."""
        boxes = example.boxes.items if example.boxes and self._layout.has_boxes else ()
        names, label = tuple(filter(None, (box.label for box in boxes))), example.label if self._label else None
        names = tuple(example.labels or ()) if self._layout.has_labels else names
        number = example.number if self._numbered else None
        return Member(source, example.key, size, hash, hash, label, names, number, example.split is not None)

    def member(
        self, source: str, labelled: bool, example: Example, checked: Checked | None, others: Attachments | None = None
    ) -> tuple[Member, ExampleContent]:
        """`checked` is the example's main file, if the layout has one. Raises BadExample."""
        self._key, main, checked = example.key, self._main, checked or _NO_FILE
        if problem := checked.problem or (labelled and self._answers.problem_of(example)):
            raise BadExample(problem.text, problem.reason, problem.setting)
        if main and checked.facts not in self._converted:
            self._converted[checked.facts] = KINDS[main.kind].admit(checked.facts, self._rules)
        if checked.warning:
            self._warn(Problem(checked.warning))
        label = sys.intern(example.label) if self._label and example.label is not None else None
        number, given = example.number if self._numbered else None, example.split is not None
        member = Member(source, example.key, checked.size, checked.hash, "", label, (), number, given)
        content = ExampleContent(example.path, checked.facts, None, example.encoded) if main else ExampleContent()
        if labelled and self._is_plain and not (example.fields or example.boxes):
            member.annotation = self._plain_annotations.get(label) or self._hash(member, {})
            self._plain_annotations[label] = member.annotation
        else:
            frame = KINDS[main.kind].frame(checked.facts, self._images) if main else None
            context = Context(self._rules, source, labelled, example, frame, self._warn, self._findings)
            self._annotate(member, content, context)
            if self._others:
                self._attach(member, content, context, others or {})
        if not main:
            _name_by_content(member, content, others or {})
        elif self._converted[checked.facts]:
            self._findings.converts = True
        return member, content

    def _annotate(self, member: Member, content: ExampleContent, context: Context) -> None:
        """Adds the example's fields and classes, and what its main file says of them."""
        main, example, labelled = self._main, context.example, context.labelled
        told = KINDS[main.kind].describe(main, example.path, content.facts, context) if main else Description()
        fields = dict(example.fields or {})
        if not labelled and self._label and self._label.field:
            fields[self._label.field] = NO_LABEL
        values = self._values({**fields, **told.fields}, labelled)
        names = (example.labels or ()) if self._layout.has_labels and labelled else told.classes
        member.boxes, content.values, content.details = tuple(map(sys.intern, names)), values or None, told.details
        hash = self._hash(member, values)
        member.annotation = digest_of(hash, *told.annotation) if told.annotation else hash
        if self._has_target and labelled:
            self._findings.target_counts.setdefault(len(values.get("image/target", ())), example.key)

    def _attach(self, member: Member, content: ExampleContent, context: Context, files: Attachments) -> None:
        """Adds the files besides the main one."""
        content.attached, converts = {}, False
        for role in self._others:
            if role.name not in files:
                if role.is_answer:
                    continue
                raise BadExample(f'has no "{role.field or role.name}". Add it')
            kind, (file, checked) = KINDS[role.kind], files[role.name]
            path, encoded = (file, None) if isinstance(file, str) else ("", file)
            if problem := checked.problem:
                text = MISSING_MASK if problem.reason == Reason.MISSING_FILE else problem.text
                raise _of_its(role, path, Problem(text, problem.reason))
            try:
                converts |= kind.admit(checked.facts, self._rules)
                told = kind.describe(role, path, checked.facts, context)
            except BadExample as error:
                raise _of_its(role, path, error.problem) from None
            if checked.warning:
                self._warn(Problem(checked.warning))
            content.attached[role.name] = Attached(path, encoded, checked.hash, checked.facts, told.details)
            member.boxes += told.classes
            member.annotation = digest_of(member.annotation, [checked.hash, *told.annotation])
        self._findings.converts |= converts

    def _hash(self, member: Member, values: Values) -> str:
        """Class ids are not in it, since they are planned later. Nor is a name that a field of the source overrides."""
        names = (member.label, *member.boxes) if self._writes_names else ()
        if self._layout.key_of("@label_text") in values and not self._layout.derives("@label_name"):
            names = names[1:]
        return digest_of([(name, self._texts.get(name or "")) for name in names], values, member.source_id)

    def _warn(self, what: Problem) -> None:
        self._warned[what].append(self._key)

    def _values(self, fields: dict[str, Any], labelled: bool) -> Values:
        values = {}
        for feature in self._from_fields:
            value = fields.get(feature.field)
            if feature.is_answer and not labelled:
                continue
            if value is None:
                if feature in self._required:
                    raise BadExample(
                        f'has no "{feature.field}". Add it', setting=f'give [features] "{feature.key}" a default'
                    )
                continue
            typed = typed_values(feature.field, feature.type, value)
            if not feature.many and len(typed) != 1 and feature.key not in self._rules.spec.own_features:
                raise BadExample(f"{feature.field} has {counted(len(typed), 'value')}, where one belongs. Correct it")
            if feature.optional or (len(typed) != 1 and not feature.many):
                self._findings.features[feature.key] = FeatureSpec(feature.type, many=True)
            # Spelling out a default is no change.
            if feature.optional or feature.derived or typed != _default(feature):
                values[feature.key] = typed
        return values


def _default(feature: Feature) -> list[Any] | None:
    return None if feature.default is None else typed_values(feature.key, feature.type, feature.default)


def _of_its(role: Role, path: str, problem: Problem) -> BadExample:
    name = role.name if problem.reason == Reason.LFS_POINTER else f"{role.name} {os.path.basename(path)}".rstrip()
    return BadExample(f"its {name} {problem.text}", problem.reason, problem.setting)


def _name_by_content(member: Member, content: ExampleContent, files: Attachments) -> None:
    """Without a main file, the values and the other files give the size and the hash, so equal ones share a split."""
    checks = [checked for _, checked in files.values()]
    held = msgspec.msgpack.encode([content.values, [each.hash for each in checks]])
    member.size = len(held) + sum(each.size for each in checks)
    member.hash = digest(held if content.values or checks else member.key.encode())


class CopyBuilder:
    """Turns a finished record into a member, and says what has to change in it as it is copied."""

    def __init__(self, rules: Rules) -> None:
        self._layout, self._texts, self._converts, self._renames = (
            rules.layout,
            rules.texts,
            rules.converts_copies,
            rules.renames,
        )
        self._has_label, self._numbered = self._layout.derives("@label_id"), self._layout.derives("@source_id")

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


def check_agreement(rules: Rules, runs: list[tuple[str, Findings]]) -> None:
    """Raises ConfigError if examples contradict each other, and none is more wrong than the rest.

    Each run comes with the name of its source.
    """
    for kind in dict.fromkeys(role.kind for role in rules.layout.roles):
        KINDS[kind].check_agreement(rules, runs)
    keys = {count: key for _, findings in reversed(runs) for count, key in findings.target_counts.items()}
    if len(keys) > 1:
        cases = ", and ".join(f"{printable(keys[n])} has {counted(n, 'target')}" for n in (min(keys), max(keys)))
        raise ConfigError(
            f"{cases}, so one place in the list does not mean the same in every record. "
            "Give each example as many numbers, or exclude those that differ."
        )
