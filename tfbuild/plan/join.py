"""Joins the two sides of a merge. One side's index stands, and remembers the other's splits for the next build."""

from collections.abc import Iterable

from msgspec.structs import replace

from tfbuild.model import Label, Removed
from tfbuild.text import counted, some


def join_labels(kept: list[Label], other: list[Label]) -> tuple[list[Label], list[str]]:
    """The joined table, and a note on each id that the other side loses."""
    ids, taken = {label.name: label.id for label in kept}, {label.id: label.name for label in kept}
    notes = [
        f'the class "{label.name}" has the ids {ids[label.name]} and {label.id}; it keeps {ids[label.name]}'
        for label in other
        if ids.get(label.name, label.id) != label.id
    ]
    new = [label for label in other if label.name not in ids]
    joined = kept + [label for label in new if label.id not in taken]
    for label in new:
        if label.id in taken:
            joined.append(replace(label, id=max(each.id for each in joined) + 1))
            notes.append(
                f'the new class "{label.name}" is renumbered from {label.id} to {joined[-1].id}, '
                f'since "{taken[label.id]}" has {label.id}'
            )
    return sorted(joined, key=lambda label: label.id), notes


def join_memory(
    kept: Iterable[Removed], other: Iterable[Removed], removed: Iterable[Removed]
) -> tuple[list[Removed], list[str]]:
    """`kept` and `other` are each side's members. The other's become examples that left, and so come back in place."""
    by_hash = {entry.hash: entry.split for entry in kept}
    memory: dict[tuple[str, str, str], Removed] = {}
    disputed = []
    for entry in other:
        if entry.hash not in by_hash:
            memory[entry.source, entry.key, entry.hash] = entry
        elif by_hash[entry.hash] != entry.split:
            disputed.append(f"{entry.key} ({by_hash[entry.hash]})")
    members = {entry.hash for entry in memory.values()}
    for entry in removed:
        if entry.hash not in members:
            memory.setdefault((entry.source, entry.key, entry.hash), entry)
    notes = [f"the two sides put {counted(len(disputed), 'image')} in different splits; now: {some(disputed, 10)}"]
    return sorted(memory.values(), key=lambda entry: (entry.source, entry.key)), notes if disputed else []
