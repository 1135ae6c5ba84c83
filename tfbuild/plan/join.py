"""Joins the two sides of a merge. One side's index is kept, and notes the other's splits for the next build."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from tfbuild.index import upgrade
from tfbuild.kinds.schema import packing_of
from tfbuild.model.index import RENAMED, Decision, Index, IndexedMember, Label, Member, Removed, Slot
from tfbuild.plan.changes import as_removed
from tfbuild.plan.sampling import SAMPLE
from tfbuild.plan.shards import describe_shard, fingerprint, record_hasher
from tfbuild.text import counted, some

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


class Branch(Struct, frozen=True):
    """One version of an index, with its lists."""

    index: Index
    members: dict[Slot, list[Member]]
    removed: list[Removed]
    decisions: list[Decision]
    frozen: set[str]

    def indexed(self) -> list[IndexedMember]:
        return [IndexedMember(each, slot, at) for slot, rows in self.members.items() for at, each in enumerate(rows)]


def join(
    kept: Branch,
    other: Branch,
    base: Branch | None,
    *,
    frozen: Collection[str] | None,
    renames: Mapping[str, str],
    dropped: Collection[str],
) -> tuple[Branch, list[str]]:
    """
    The joined index, and what the user should know. The hashes of its lists are left to the caller. The last three
    arguments come from the settings; `frozen` is None while those are in conflict.
    """
    decisions = _join_decisions(kept, other, base)
    renames = {each.subject: each.value for each in decisions if each.topic == RENAMED} | dict(renames)
    known = {(indexed.member.hash, indexed.member.classes) for indexed in base.indexed()} if base else set()
    members = (indexed.member for side in (kept, other) for indexed in side.indexed())
    needed = {name for member in members if (member.hash, member.classes) not in known for name in member.classes}
    labels = join_labels(
        kept.index.labels,
        other.index.labels,
        base=base.index.labels if base else [],
        renames=renames,
        needed=needed - {*dropped, *renames},
    )

    if frozen is None:
        unfrozen = base.frozen - (kept.frozen & other.frozen) if base else set()
        frozen = (kept.frozen | other.frozen) - unfrozen
    notes = list(labels.notes)
    for split in sorted(frozen):
        keys: list[str] = []
        if _freezes(kept, split):
            # Where the split was frozen all along, each side's build has already kept new examples out.
            if not (split in other.frozen and base and split in base.frozen):
                other, keys = _limited_to(kept, other, split)
        elif _freezes(other, split):
            kept, keys = _limited_to(other, kept, split)
        if keys:
            notes.append(
                f'one side froze the split "{split}", and the other put {counted(len(keys), "example")} there. '
                f"The next build treats these as new to it: {some(keys, 10)}"
            )

    removed, split_notes = _join_memory(kept, other)
    index = replace(kept.index, labels=labels.labels, minor=max(kept.index.minor, other.index.minor))
    lists = {slot: [_with_new_classes(member, labels.names) for member in rows] for slot, rows in kept.members.items()}
    joined = Branch(index, lists, removed, decisions, (kept.frozen | other.frozen) & set(frozen))
    return _described(joined), notes + split_notes


def _join_decisions(kept: Branch, other: Branch, base: Branch | None) -> list[Decision]:
    def by_subject(side: Branch | None) -> dict[tuple[str, str, str], Decision]:
        if side and upgrade.predates_decisions(side.index):  # it stores none, and so changed none
            side = base
        return {(each.source, each.topic, each.subject): each for each in side.decisions} if side else {}

    ours, theirs, before = by_subject(kept), by_subject(other), by_subject(base)
    joined = (three_way(ours.get(key), theirs.get(key), before.get(key)) for key in ours | theirs)
    # The members are the kept side's, so the next build must compare [sample] with what they were sampled by.
    sample = [each for each in kept.decisions if each.topic == SAMPLE]
    return sorted([*sample, *(each for each in joined if each and each.topic != SAMPLE)])


def _freezes(side: Branch, split: str) -> bool:
    """A frozen split that never had an example is still open."""
    return split in side.frozen and (split in side.index.splits or any(each.split == split for each in side.removed))


def _limited_to(freezer: Branch, side: Branch, split: str) -> tuple[Branch, list[str]]:
    """
    Makes `side` agree with `freezer` on what a frozen split holds. Also returns the keys of the examples that only
    `side` had put there.
    """
    inside = [indexed.member for indexed in freezer.indexed() if indexed.split == split]
    ids, hashes = {member.id for member in inside}, {member.hash for member in inside}
    outside = {(indexed.member.id, indexed.member.hash) for indexed in freezer.indexed() if indexed.split != split}
    elsewhere = {hash for _, hash in outside}
    former = hashes | {each.hash for each in freezer.removed if each.split == split}

    def stays(member: Member, its_split: str) -> bool:
        if its_split == split:  # an edit keeps its place, but an image from another split does not
            return member.id in ids and (member.hash in hashes or member.hash not in elsewhere)
        return member.hash not in hashes or (member.id, member.hash) in outside

    members = {slot: [each for each in rows if stays(each, slot.split)] for slot, rows in side.members.items()}
    removed = [each for each in side.removed if each.split != split or each.hash in former]
    left = (indexed.member for indexed in side.indexed() if indexed.split == split and not stays(indexed.member, split))
    return replace(side, members=members, removed=removed), sorted(each.key for each in left if each.hash not in former)


def _join_memory(kept: Branch, other: Branch) -> tuple[list[Removed], list[str]]:
    """The other side's members are listed as removed, since a removed example returns to its split."""
    by_hash = {indexed.member.hash: indexed for indexed in kept.indexed()}
    ids, frozen_by_other = {indexed.member.id for indexed in kept.indexed()}, other.frozen - kept.frozen
    memory: dict[tuple[str, str, str], Removed] = {}
    disputed = []
    for indexed in other.indexed():
        member, held = indexed.member, by_hash.get(indexed.member.hash)
        # A frozen split takes back only as many copies of an image as it remembers.
        if held is None or (indexed.split in frozen_by_other and member.id not in ids):
            memory[member.source, member.key, member.hash] = as_removed(indexed)
        elif held.split != indexed.split and not member.split_given:
            disputed.append(f"{member.key} ({held.split})")
    members = {entry.hash for entry in memory.values()}
    for entry in (*kept.removed, *other.removed):
        if entry.hash not in members:
            memory.setdefault((entry.source, entry.key, entry.hash), entry)
    notes = [f"the two sides put {counted(len(disputed), 'example')} in different splits; now: {some(disputed, 10)}"]
    return sorted(memory.values(), key=lambda entry: (entry.source, entry.key)), notes if disputed else []


def _with_new_classes(member: Member, names: Mapping[str, str]) -> Member:
    """A member loses a dropped class but keeps its place, until the build compares it with its source."""
    label = None if member.label is None else names.get(member.label)
    boxes = tuple(names[name] for name in member.boxes if name in names)
    return member if (label, boxes) == (member.label, member.boxes) else replace(member, label=label, boxes=boxes)


def _described(branch: Branch) -> Branch:
    """Brings the index in line with its members and ids. A shard whose records change has no hash until it is built."""
    index, record_hashes = branch.index, record_hasher(branch.index)
    splits, packing = {}, packing_of(index)
    for name, split in index.splits.items():
        lists = [branch.members[Slot(name, position)] for position in range(len(split.shards))]
        shards = []
        for shard, members in zip(split.shards, lists, strict=True):
            now = replace(describe_shard(members, record_hashes, index.spec_hash, packing), name=shard.name)
            shards.append(replace(now, bytes=shard.bytes, xxh3=shard.xxh3) if now.recipe == shard.recipe else now)
        if members := [member for rows in lists for member in rows]:
            classes = Counter(sorted(member.main_class for member in members))
            given = Counter(sorted(member.main_class for member in members if member.split_given))
            splits[name] = replace(split, records=len(members), classes=dict(classes), given=dict(given), shards=shards)
    sources = dict(Counter(sorted(indexed.member.source for indexed in branch.indexed())))
    index = replace(index, splits=splits, sources=sources, fingerprint=fingerprint(index.spec_hash, splits))
    return replace(branch, index=index, members={slot: branch.members[slot] for slot, _ in index.shards()})
