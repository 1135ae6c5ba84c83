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

from tfbuild.containers import CONTAINERS
from tfbuild.errors import ConfigError
from tfbuild.hashing import digest, digest_of
from tfbuild.kinds.base import Checked, Context, Description, File, Findings, Patch, Rules, Values
from tfbuild.kinds.encoder import Attached, ExampleContent, RecordContent
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.geometry import Size
from tfbuild.kinds.layouts import MISSING_MASK, Feature, RequiredAnswers, Role, images_of
from tfbuild.kinds.schema import extension_of
from tfbuild.kinds.text_kind import check_text
from tfbuild.model.examples import CopiedRecord, Example, Input, RawRecord
from tfbuild.model.index import NO_LABEL, FeatureSpec, Member, add_features
from tfbuild.model.masks import IGNORED
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.parsing.values import typed_values
from tfbuild.text import counted, human_size, printable

Attachments = Mapping[str, tuple[File, Checked]]  # an example's files besides the main one, by role
_NO_FILE = Checked(0, "")
MAX_BYTES = 1 << 30  # of one example
_MISSING = "is missing. Add it, or exclude the example"
_pack = msgspec.msgpack.Encoder().encode


class MemberBuilder:
    """Makes the members of one run, and gathers its `findings`."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._layout, self._texts = rules, rules.layout, rules.texts
        self._images, self._findings = images_of(rules.spec), Findings()
        self._main, self._others = self._layout.main, [role for role in self._layout.roles if not role.is_main]
        self._from_fields = [feature for feature in self._layout.features if feature.field]
        self._is_whole = not rules.config.step  # else steps may still return what `[features]` names
        self._defaults: dict[str, list[Any] | None] = {}  # by key, typed once they are needed
        required = (each for each in self._from_fields if not each.derived and each.default is None)
        self._required = list(required) if self._is_whole else []
        self._label = next((each for each in self._layout.features if each.derived == "@label_id"), None)
        self._writes_names = any(
            map(self._layout.derives, ("@label_name", "@label_text", "@box_texts", "@label_texts"))
        )
        self._overridable_text = None if self._layout.derives("@label_name") else self._layout.key_of("@label_text")
        self._answers, self._has_target = RequiredAnswers(self._layout, rules.has_classes), self._layout.has_target
        self._numbered = self._layout.derives("@source_id")
        files = [role for role in self._layout.roles if not role.is_answer]
        self._has_own_files = any(role.kind != "image" or not role.is_main for role in files)
        # Whether an image and a label may be all that an example has.
        has_more = self._required or self._numbered or self._others or self._has_own_files
        self._is_plain = bool(self._label and self._main) and not has_more
        self._texts_of_fields = [each.key for each in self._from_fields if each.is_text]
        self._specified: set[tuple[str, bytes, Size | None]] = set()  # for what `spec` is in the findings
        self._plain_annotations: dict[str | None, str] = {}  # by label, for examples that have nothing else
        self._converted: dict[bytes, bool] = {}  # what `admit` said of the main files, by their facts
        self._warned: dict[Problem, list[str]] = defaultdict(list)
        self._names_files = CONTAINERS[rules.config.shards.format].names_files
        self._extensions: set[tuple[str, str]] = set()  # those in the findings, each after its role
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
        labelled = labelled or bool(example.corrected_by)
        if main and checked.problem:
            raise BadExample(*main.explained(checked.problem))
        if problem := labelled and self._answers.problem_of(example):
            raise BadExample(problem.text, problem.reason, problem.setting)
        if main and checked.facts not in self._converted:
            self._admit(main, checked.facts)
        if checked.warning:
            self._warn(Problem(checked.warning))
        label = sys.intern(example.label) if self._label and example.label is not None else None
        number, given = example.number if self._numbered else None, example.split is not None
        member = Member(source, example.key, checked.size, checked.hash, "", label, (), number, given)
        content = ExampleContent(example.path, checked.facts, None, example.encoded) if main else ExampleContent()
        if labelled and self._is_plain and not (example.fields or example.boxes):
            member.annotation = self._plain_annotations.get(label) or self._hash(member, {})
            self._plain_annotations[label] = member.annotation
        elif not (main or self._others or self._layout.has_labels):
            content.values = self._values(example.fields or {}, labelled) or None
            member.annotation = self._hash(member, content.values or {})
        else:
            frame = KINDS[main.kind].frame(checked.facts, self._images) if main else None
            context = Context(
                self._rules, example.corrected_by or source, labelled, example, frame, self._warn, self._findings
            )
            self._annotate(member, content, context)
            if self._others:
                self._attach(member, content, context, others or {})
        if not main:
            self._name_by_content(member, content)
        elif self._converted[checked.facts]:
            self._findings.converts = True
        if self._has_own_files:
            self._note_files(member, content, checked, others or {})
        if self._names_files:
            self._note_extensions((example.encoded or example.path, checked), others or {})
        if member.size > MAX_BYTES:
            text = f"would take {human_size(member.size)}, over the limit of 1 GiB for one example. Divide it"
            raise BadExample(text, Reason.TOO_LARGE)
        return member, content

    def _admit(self, main: Role, facts: bytes) -> None:
        try:
            self._converted[facts] = KINDS[main.kind].admit(facts, self._rules)
        except BadExample as error:
            raise BadExample(*main.explained(error.problem)) from None

    def _name_by_content(self, member: Member, content: ExampleContent) -> None:
        """Without a main file, the other files give the hash, or else the texts, so that equal ones share a split."""
        values = content.values or {}
        files = [each.hash for each in content.attached.values()] if content.attached else None
        member.size = len(packed := _pack(values))
        texts = self._texts_of_fields if self._is_whole else [key for key in self._texts_of_fields if key in values]
        if files or 0 < len(texts) < len(values):
            packed = _pack(files or {key: values.get(key) for key in texts})
        member.hash = digest(packed if files or values else member.key.encode())

    def _note_files(self, member: Member, content: ExampleContent, own: Checked, others: Attachments) -> None:
        """Gives the member the size of its record, by which shards and batches are filled, and notes arrays' shapes."""
        member.size -= own.size
        image = self._picture_size(own.facts)
        for role in (
            role for role in self._layout.roles if role.is_main or (role.name in others and not role.is_answer)
        ):
            kind, checked = KINDS[role.kind], own if role.is_main else others[role.name][1]
            member.size += (size := kind.stored_size(checked.facts, checked.size))
            if content.attached and not role.is_main:
                content.attached[role.name].size = size
            if (role.name, checked.facts, image) not in self._specified and (spec := kind.spec(checked.facts, image)):
                self._specified.add((role.name, checked.facts, image))
                add_features(self._findings.features, {self._layout.keys_of(role)[kind.parts[0]]: spec})

    def _picture_size(self, facts: bytes) -> Size | None:
        """Takes the facts of the main file. Where the layout has no image, that may be a table of numbers."""
        if not (self._main and (frame := (kind := KINDS[self._main.kind]).frame(facts, self._images))):
            return None
        spec = None if self._layout.has_image else kind.spec(facts, None)
        return None if spec and -1 in spec.rows else frame.size

    def _note_extensions(self, own: tuple[File, Checked], others: Attachments) -> None:
        for role in (
            role for role in self._layout.roles if role.is_main or (role.name in others and not role.is_answer)
        ):
            file, checked = own if role.is_main else others[role.name]
            if (role.name, found := extension_of(role.kind, file, checked.facts, self._images)) not in self._extensions:
                self._extensions.add((role.name, found))
                key = self._layout.keys_of(role)[KINDS[role.kind].parts[0]]
                add_features(self._findings.features, {key: FeatureSpec("bytes", extension=found)})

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
                if role.is_answer or (role.field and not self._is_whole):
                    continue
                raise BadExample(f'has no "{role.field or "file"}". Add it')
            kind, (file, checked) = KINDS[role.kind], files[role.name]
            path, encoded = (file, None) if isinstance(file, str) else ("", file)
            if problem := checked.problem:
                if problem.reason == Reason.MISSING_FILE:
                    problem = Problem(MISSING_MASK if role.is_answer else _MISSING, problem.reason)
                raise self._of_its(role, path, problem)
            try:
                converts |= kind.admit(checked.facts, self._rules)
                told = kind.describe(role, path, checked.facts, context)
            except BadExample as error:
                raise self._of_its(role, path, error.problem) from None
            if checked.warning:
                self._warn(Problem(checked.warning))
            content.attached[role.name] = Attached(path, encoded, checked.hash, checked.facts, told.details)
            member.boxes += told.classes
            member.annotation = digest_of(member.annotation, [checked.hash, *told.annotation])
        self._findings.converts |= converts

    def _of_its(self, role: Role, path: str, problem: Problem) -> BadExample:
        """The message goes into the index, so it has only the end of a path that leads out of the dataset's folder."""
        path = path.removeprefix(f"{self._rules.folder}/")
        if role.is_answer:
            path = "" if problem.reason == Reason.LFS_POINTER else os.path.basename(path)
        elif path.startswith("/"):
            path = "/".join(path.split("/")[-2 - self._key.count("/") :]).lstrip("/")
        text, reason, setting = role.explained(problem)
        return BadExample(f"its {role.name} {path}".rstrip() + f" {text}", reason, setting)

    def _hash(self, member: Member, values: Values) -> str:
        """Class ids are not in it, since they are planned later. Nor is a name that a field of the source overrides."""
        names = (member.label, *member.boxes) if self._writes_names else ()
        if self._overridable_text in values:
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
            if feature.is_text and feature.default is None and isinstance(value, str):
                values[feature.key] = [value.encode()]
                continue
            typed = typed_values(feature.field, feature.type, value)
            if feature.is_text and not isinstance(value, str):
                _check_texts(feature.field, value, typed)
            if not feature.many and len(typed) != 1 and feature.key not in self._rules.spec.own_features:
                raise BadExample(f"{feature.field} has {counted(len(typed), 'value')}, where one belongs. Correct it")
            if feature.optional or (len(typed) != 1 and not feature.many):
                self._findings.features[feature.key] = FeatureSpec(feature.type, many=True)
            # Spelling out a default is no change.
            if feature.optional or feature.derived or typed != self._default(feature):
                values[feature.key] = typed
        return values

    def _default(self, feature: Feature) -> list[Any] | None:
        if (key := feature.key) not in self._defaults:
            self._defaults[key] = None if feature.default is None else typed_values(key, feature.type, feature.default)
        return self._defaults[key]


def _check_texts(field: str, value: Any, texts: list[bytes]) -> None:
    try:
        if isinstance(value, dict):
            raise BadExample(f"is {value!r:.60}, which is not text. Correct it")
        for text in texts:
            check_text(text)
    except BadExample as error:
        raise BadExample(f"{field} {error}", error.problem.reason) from None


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
