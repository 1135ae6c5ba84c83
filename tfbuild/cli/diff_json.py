"""Turns a comparison of two indexes into the result that `diff --json` prints."""

from msgspec import Struct

from tfbuild.model.index import Index
from tfbuild.plan.comparison import KINDS, Comparison, MemberInSplit


class _Side(Struct):
    fingerprint: str
    records: int


class _Example(Struct):
    key: str
    split: str
    classes: tuple[str, ...]


def comparison_as_json(comparison: Comparison) -> dict[str, object]:
    old, new = comparison.old, comparison.new
    several = any(index and len(index.sources) > 1 for index in (old, new))

    def side(index: Index | None) -> _Side | None:
        return _Side(index.fingerprint, index.records) if index else None

    def example(each: MemberInSplit) -> _Example:
        return _Example(":".join(each.member.id) if several else each.member.key, each.split, each.member.classes)

    def examples(kind: str) -> list[object]:
        changes = comparison.changes.get(kind, ())
        if kind in ("added", "removed"):
            return [example(change.new) for change in changes]
        return [{"old": example(change.old), "new": example(change.new)} for change in changes]

    return {
        "old": side(old),
        "new": side(new),
        "changes": {kind: len(changes) for kind, changes in comparison.changes.items()},
        **{kind: examples(kind) for kind in KINDS},
        "notes": [sentence.format(*names) for sentence, *names in comparison.notes],
    }
