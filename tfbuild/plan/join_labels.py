"""Joins the class tables of a merge's two sides."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import astuple, replace

from tfbuild.model.index import Label

T = TypeVar("T")


def three_way(kept: T, other: T, base: T) -> T:
    """The value of the side that changed it, or the kept side's if both did."""
    return other if kept == base else kept


class JoinedLabels(NamedTuple):
    labels: list[Label]
    names: dict[str, str]  # what each class of the kept side is now called; a dropped one is absent
    notes: list[str]


def join_labels(
    kept: list[Label], other: list[Label], *, base: list[Label], renames: Mapping[str, str], needed: set[str]
) -> JoinedLabels:
    """
    `base` is empty where it is unknown, and `renames` is `[labels] rename`. A class that one side dropped stays only if
    it is `needed`, which means that the other side gave it new examples.
    """
    before = {label.name: label for label in (*_renamed(kept, other, renames), *_renamed(other, kept, renames), *base)}
    ours, theirs = _by_former_name(kept, before, renames), _by_former_name(other, before, renames)
    notes = []
    shared = {}
    for name in (name for name in ours if name in theirs):
        one, two, was = ours[name], theirs[name], before.get(name)
        shared[name] = Label(*map(three_way, astuple(one), astuple(two), astuple(was))) if was else one
        if one.id != two.id and (was is None or was.id not in (one.id, two.id)):
            notes.append(f'the class "{shared[name].name}" has the ids {one.id} and {two.id}; it keeps {one.id}')

    # In the order of their right to an id.
    claims = sorted(shared.items(), key=lambda claim: claim[1].id != ours[claim[0]].id)
    one_sided = [(name, label) for side in (ours, theirs) for name, label in side.items() if name not in shared]
    claims += [(name, label) for name, label in one_sided if name not in before]
    claims += [(name, label) for name, label in one_sided if name in before and label.name in needed]
    labels, id_notes = _grant(label for _, label in claims)
    names = {ours[name].name: label.name for name, label in claims if name in ours}
    return JoinedLabels(labels, names, notes + id_notes)


def _renamed(side: list[Label], opposite: list[Label], renames: Mapping[str, str]) -> list[Label]:
    """The classes of one side that the opposite side has under a new name, with the same id."""
    names, ids = {label.name for label in side}, {label.name: label.id for label in opposite}
    return [
        label
        for label in side
        if (new := renames.get(label.name)) and new not in names and label.name not in ids and ids.get(new) == label.id
    ]


def _by_former_name(side: list[Label], before: Mapping[str, Label], renames: Mapping[str, str]) -> dict[str, Label]:
    """A new name is a renamed class if the settings say so, or if it has the id of a class that is gone."""
    found = {label.name: label for label in side}
    by_id = {label.id: label.name for label in side}
    for name, was in before.items():
        successors = [new for new in (renames.get(name), by_id.get(was.id)) if new in found and new not in before]
        if name not in found and successors:
            found[name] = found.pop(successors[0] or "")
    return found


def _grant(claims: Iterable[Label]) -> tuple[list[Label], list[str]]:
    """The first claim to a name or an id gets it. A class whose id is taken gets the next free one."""
    by_name: dict[str, Label] = {}
    notes = []
    for label in claims:
        if (first := by_name.setdefault(label.name, label)).id != label.id:
            notes.append(f'the class "{label.name}" has the ids {first.id} and {label.id}; it keeps {first.id}')
    by_id: dict[int, Label] = {}
    displaced = [label for label in by_name.values() if by_id.setdefault(label.id, label) is not label]
    for id, label in enumerate(displaced, max(by_id, default=0) + 1):
        by_id[id] = replace(label, id=id)
        holder = by_id[label.id].name
        notes.append(
            f'the new class "{label.name}" is renumbered from {label.id} to {id}, since "{holder}" has {label.id}'
        )
    return [by_id[id] for id in sorted(by_id)], notes
