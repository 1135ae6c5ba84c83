"""Makes a record in a layout, from an example's files and annotation or from another dataset's record."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tfbuild.containers import CONTAINERS, container_of
from tfbuild.containers.base import Features, Pieces
from tfbuild.kinds.base import Parts, Patch, Values, Writing
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.geometry import Transform
from tfbuild.kinds.images import too_large_for_memory
from tfbuild.kinds.layouts import Feature, has_wide_ids, images_of, layout_of
from tfbuild.kinds.schema import schema_of
from tfbuild.model.examples import RawRecord, ShardRecord
from tfbuild.model.index import NO_LABEL, FeatureSpec, Index, Label, Member, RecordSpec
from tfbuild.parsing.values import typed_values
from tfbuild.text import printable

# What a record is made from, besides its member. The scan packs it, and the writer unpacks it.


class Attached(Struct, array_like=True, gc=False):
    """A file besides the main one."""

    path: str = ""
    encoded: bytes | None = None  # its content, if it has no path
    hash: str = ""
    facts: bytes = b""
    details: Any = None  # as its kind's `describe` gave them
    size: int = 0  # that it adds to its member's


class Ready(Struct, array_like=True, gc=False):
    """A local file with the finished `Values` of some features, as MessagePack."""

    path: bytes
    hash: str


class ExampleContent(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """For a record that is encoded. `path`, `facts`, `encoded` and `details` are those of the main file."""

    path: str = ""
    facts: bytes = b""
    values: Values | None = None
    encoded: bytes | None = None
    attached: dict[str, Attached] | None = None  # by role
    details: Any = None
    ready: list[Ready] | None = None  # to add to `values`
    is_replaced: bool = False  # whether those take the place of the main file, which is then not read

    def paths(self) -> list[str]:
        """Returns those of the files that its record is made from."""
        main = "" if self.is_replaced else self.path
        return list(filter(None, (main, *(each.path for each in (self.attached or {}).values()))))


class RecordContent(Struct, tag=1, array_like=True, gc=False):
    """For a record that is copied."""

    record: RawRecord | ShardRecord
    patch: Patch | None  # None copies it byte for byte


Content = ExampleContent | RecordContent
pack_content: Callable[[Content], bytes] = msgspec.msgpack.Encoder().encode
unpack_content: Callable[[bytes], Content] = msgspec.msgpack.Decoder(Content).decode
unpack_encoded: Callable[[bytes], ExampleContent] = msgspec.msgpack.Decoder(ExampleContent).decode
_EXAMPLE_TAG = ExampleContent.__struct_config__.tag


def unpack_copied(packed: bytes) -> RecordContent | None:
    """Returns None for a record that is encoded."""
    # Packed content is a short array that starts with its tag. Looking at that byte saves unpacking every example's.
    return (
        content if packed[1] != _EXAMPLE_TAG and isinstance(content := unpack_content(packed), RecordContent) else None
    )


# The encoder.


_FOLLOW_IDS = ("@label_id", "@box_ids", "@source_id", "@label_ids", "@label_texts")
_DISTINCT_TEXTS = ("@key", "@basename")
_OF_THE_CLASS = ("@label_id", "@label_name", "@label_text")
_MOST_TEMPLATES = 4096

_FeatureEncoder = Callable[[Member, Parts], bytes]  # takes the parts of the feature's role


class Encoding(Struct, array_like=True):
    """All that an encoder needs of an index."""

    container: str
    spec: RecordSpec
    features: dict[str, FeatureSpec]
    labels: list[Label]

    @classmethod
    def of(cls, index: Index) -> "Encoding":
        return cls(container_of(index).name, index.spec, index.features, index.labels)


class _Template(NamedTuple):
    """What the records of one class have in common, if their main files have the same facts."""

    frame: Transform | None
    features: list[bytes]  # encoded, in the layout's order; blank for those that vary
    varying: list[tuple[int, str, _FeatureEncoder]]  # the place and the key of those, but for the files' own


class RecordEncoder:
    """Encodes the members of one dataset, using its layout, settings and class ids."""

    def __init__(self, encoding: Encoding) -> None:
        self.container, spec, labels = CONTAINERS[encoding.container], encoding.spec, encoding.labels
        self._encoding, self._layout = encoding, (layout := layout_of(spec))
        ids = {label.name: label.id for label in labels}
        texts = {label.name: label.text or label.name for label in labels}
        # Each returns None if the member has no such value. The feature's default is then used.
        self._derive: dict[str, Callable[[Member], Any]] = {
            "": lambda member: None,
            "@key": lambda member: member.key,
            "@basename": lambda member: member.key.rpartition("/")[2],
            "@source_id": lambda member: member.source_id,
            "@label_id": lambda member: None if member.label is None else ids[member.label],
            "@label_name": lambda member: member.label,
            "@label_text": lambda member: member.label and texts[member.label],
            "@box_ids": lambda member: tuple([ids[name] for name in member.boxes]) or None,
            "@box_texts": lambda member: tuple([texts[name] for name in member.boxes]) or None,
            "@label_ids": lambda member: tuple(sorted([ids[name] for name in member.boxes])),
            "@label_texts": lambda member: tuple([texts[n] for n in sorted(member.boxes, key=ids.__getitem__)]),
        }
        self._places = {feature.key: (at, feature.type) for at, feature in enumerate(layout.features)}
        self._encoders = list(map(self._encoder_of, layout.features))
        self._writings = {
            role: Writing(layout, layout.keys_of(role), images_of(spec), ids, has_wide_ids(spec, labels))
            for role in layout.roles
        }
        self._main = (KINDS[main.kind], self._writings[main]) if (main := layout.main) else None
        self._others = [role for role in layout.roles if not role.is_main]
        self._content_key = layout.keys_of(main)[KINDS[main.kind].parts[0]] if main else ""
        self._templates: dict[tuple[bytes, str | None], _Template] = {}

    def encode(
        self, member: Member, data: bytes, content: ExampleContent, others: dict[str, bytes] | None = None
    ) -> Pieces:
        """`data` is the main file, and `others` has the attached ones by role. Raises BadExample.

        The content's values may hold any of those files instead, as a record does.
        """
        facts, values, parts = content.facts, content.values or {}, {}
        frame, shared, varying = self._templates.get((facts, member.label)) or self._new_template(member, facts)
        features = shared.copy()
        try:
            if self._others:
                self._attach(features, member, content, others or {}, frame)
            if self._main:
                kind, writing = self._main
                if content.is_replaced:
                    parts = kind.parts_around(values.pop(self._content_key)[0], content.details, frame, writing)
                else:
                    parts = kind.encode(data, facts, content.details, frame, writing)
                data = parts[kind.parts[0]]
        except MemoryError:
            raise too_large_for_memory(printable(member.key)) from None
        for at, key, encode in varying:
            if key not in values:
                features[at] = encode(member, parts)
        for key in values:
            at, type = self._places[key]
            features[at] = self.container.feature(key, type, values[key])
        if key := self._content_key:
            return self.container.record_around(member, features, self._places[key][0], key, data)
        return self.container.record(member, features)

    def _attach(
        self,
        features: list[bytes],
        member: Member,
        content: ExampleContent,
        files: dict[str, bytes],
        frame: Transform | None,
    ) -> None:
        attached, values = content.attached or {}, content.values or {}
        for role in self._others:
            kind, writing, file = KINDS[role.kind], self._writings[role], attached.get(role.name, Attached())
            if ready := values.pop(writing.keys[kind.parts[0]], None):
                parts = kind.parts_around(ready[0], file.details, None, writing)
            else:
                parts = kind.summary(file.facts, writing) if file.facts else {}
                parts |= kind.encode(files.get(role.name, b""), file.facts, file.details, frame, writing)
            for key in writing.keys.values():
                at = self._places[key][0]
                features[at] = b"" if key in values else self._encoders[at](member, parts)

    def _new_template(self, member: Member, facts: bytes) -> _Template:
        if len(self._templates) >= _MOST_TEMPLATES:
            self._templates.clear()
        frame, summary = None, {}
        if self._main:
            kind, writing = self._main
            frame, summary = kind.frame(facts, writing.images), kind.summary(facts, writing)
        template = _Template(frame, [b""] * len(self._encoders), [])
        for at, feature in enumerate(self._layout.features):
            role, origin = feature.role, feature.derived
            if feature.key == self._content_key or (role and not role.is_main):
                continue
            if origin in summary or origin in _OF_THE_CLASS or (not origin and feature.default is not None):
                template.features[at] = self._encoders[at](member, summary)
            else:
                template.varying.append((at, feature.key, self._encoders[at]))
        self._templates[facts, member.label] = template
        return template

    def _encoder_of(self, feature: Feature) -> _FeatureEncoder:
        """Returns what encodes a feature for which the source gives no value."""
        key, type, origin = feature.key, feature.type, feature.derived
        if feature.optional and not (origin and key in self._encoding.features):
            return lambda member, parts: b""

        def encode(value: Any) -> bytes:
            typed = typed_values(key, type, _default_of(feature) if value is None else value)
            return self.container.feature(key, type, typed)

        cached, encode_text = lru_cache(maxsize=8192)(encode), self.container.text_feature  # sizes and classes repeat

        def encode_part(member: Member, parts: Parts) -> bytes:
            if isinstance(value := parts.get(origin), str):
                return encode_text(key, value)
            return cached(value) if isinstance(value, int | None) else encode(value)

        if feature.role:
            return encode_part
        derive = self._derive[origin]
        if origin in _DISTINCT_TEXTS:
            return lambda member, parts: encode_text(key, derive(member))
        return lambda member, parts: cached(derive(member))

    def patched(self, member: Member, features: Features, patch: Patch) -> Features:
        """Gives another dataset's record this dataset's ids, and applies the patch. Raises BadExample."""
        size = None
        for role, writing in self._writings.items():
            size = KINDS[role.kind].patch(features, patch, size, writing)
        for feature in self._layout.features:
            if feature.key in patch.values:
                features[feature.key] = feature.type, patch.values[feature.key]
            elif feature.derived in _FOLLOW_IDS and (value := self._derive[feature.derived](member)) is not None:
                features[feature.key] = feature.type, typed_values(feature.key, feature.type, value)
            elif feature.derived == "@label_id" and feature.key in self._encoding.features:
                features.setdefault(feature.key, (feature.type, [NO_LABEL]))  # its dataset had no classes
            elif feature.key == "key" and feature.derived == "@key":
                features[feature.key] = feature.type, [member.key.encode()]
        return {key: features[key] for key in self._places if key in features}

    def file(self, batches: Iterable[Pieces]) -> Iterable[Pieces]:
        """Turns batches of records into the bytes of a shard."""
        encoding = self._encoding
        return self.container.file(batches, schema_of(encoding.spec, encoding.features, encoding.labels))


def _default_of(feature: Feature) -> Any:
    if feature.default is not None:
        return feature.default
    return NO_LABEL if feature.derived == "@label_id" else ""
