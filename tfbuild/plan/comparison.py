"""What happened to the examples, the classes and the settings between two indexes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tfbuild.index.files import IndexFiles
from tfbuild.index.parts import first_parts
from tfbuild.kinds.layouts import LAYOUTS, is_relabelling
from tfbuild.model.index import FROZEN, Index, IndexedMember, Member
from tfbuild.model.names import part_numbers
from tfbuild.model.plan import Plan
from tfbuild.text import counted, some

KINDS = ("added", "removed", "changed", "moved", "relabelled")


class MemberInSplit(NamedTuple):
    member: Member
    split: str


class Change(NamedTuple):
    """An added example is its own `old`, and a removed one its own `new`."""

    old: MemberInSplit
    new: MemberInSplit

    def classes(self) -> tuple[list[str], list[str]]:
        """Those that it lost, and those that it gained."""
        before, after = Counter(self.old.member.classes), Counter(self.new.member.classes)
        return sorted(before - after), sorted(after - before)


class Comparison(Struct):
    old: Index | None
    new: Index | None
    changes: dict[str, list[Change]]  # by kind; one example may have several
    notes: list[tuple[str, ...]]  # a sentence with a {} for each name, then the names


def compare(old: Index | None, old_lists: IndexFiles, new: Index | None, new_lists: IndexFiles) -> Comparison:
    gone, come = _only_in(old, old_lists, new), _only_in(new, new_lists, old)
    lasting = old.sources.keys() & new.sources.keys() if old and new else set()
    notes = [*_class_notes(old, new), *_setting_notes(old, new)] if old and new else []
    if (old.skipped if old else "") != (new.skipped if new else ""):
        notes += _skipped_notes(old_lists, new_lists, new)
    if new:
        notes[:0] = _leak_notes({each.member.hash for each in come}, old_lists if old else None, new, new_lists)
    changes = compare_members(gone, come, lasting, layout=new.spec.layout if new else "")
    if old and new:
        frozen = {row.subject for row in (*old_lists.decisions(), *new_lists.decisions()) if row.topic == FROZEN}
        notes[:0] = frozen_notes(sorted(frozen), changes, old, new, old_lists)
    return Comparison(old, new, changes, notes)


def compare_members(
    gone: list[MemberInSplit], come: list[MemberInSplit], lasting: set[str], *, layout: str
) -> dict[str, list[Change]]:
    """The changes by kind, from the members that only one side has. `lasting` names the sources that both have."""
    identities: tuple[Callable[[MemberInSplit], Hashable], ...] = (
        lambda each: (each.member.source, each.member.key, each.member.hash),
        # A renamed source is known by its keys.
        lambda each: (each.member.source in lasting and each.member.source, each.member.key, each.member.hash),
        # Of identical images, the likeliest is the one that moved.
        lambda each: (each.member.hash, part_numbers(each.member.key), each.member.classes, each.split),
        lambda each: (each.member.hash, each.member.key.rpartition("/")[2]),
        lambda each: (each.member.hash, part_numbers(each.member.key)),
        lambda each: each.member.hash,
        # Last, since a moved image may have taken another's name.
        lambda each: (each.member.source in lasting and each.member.source, each.member.key),
    )
    changes: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    for identity in identities:
        pairs, gone, come = _paired(gone, come, identity)
        for pair in pairs:
            for kind in _kinds(pair, lasting, layout):
                changes[kind].append(pair)
    changes["added"], changes["removed"] = ([Change(each, each) for each in rest] for rest in (come, gone))
    for found in changes.values():
        found.sort(key=lambda change: change.new.member.id)
    return {kind: found for kind, found in changes.items() if found}


def frozen_notes(
    frozen: Iterable[str], changes: dict[str, list[Change]], old: Index, new: Index, old_lists: IndexFiles
) -> Iterator[tuple[str, ...]]:
    """Says what these splits lose, and what changes in them. A new name for an example is no change."""
    ids = {label.name: label.id for label in new.labels}
    renumbered = {label.name for label in old.labels if ids.get(label.name, label.id) != label.id}
    for split in filter(old.splits.__contains__, frozen):
        keys: dict[str, set[str]] = {"loses": set(), "changes": set()}
        for kind, found in changes.items():
            for was, now in found if kind != "added" else ():
                if was.split == split and (kind == "removed" or now.split != split):
                    keys["loses"].add(old.describe(*was.member.id))
                elif was.split == split and kind != "moved":
                    keys["changes"].add(new.describe(*now.member.id))
        for verb, each in keys.items():
            if each:
                yield f"the frozen split {{}} {verb} {counted(len(each), 'example')}: {{}}", split, some(sorted(each))
        slots = (slot for slot, _ in old.shards() if renumbered and slot.split == split)
        if names := renumbered & {name for slot in slots for each in old_lists.members(slot) for name in each.classes}:
            yield "the frozen split {} gets other ids for the classes {}", split, some(sorted(names))
        if _image_settings(old) != _image_settings(new):
            yield "the frozen split {} gets other images, since [images] differs", split


def _image_settings(index: Index) -> dict[str, Any]:
    return {key: value for key, value in index.spec.images.items() if value is not None}


def describe_fresh_start(old: Index, old_lists: IndexFiles, plan: Plan, frozen: Collection[str]) -> str:
    """What `--fresh` changed that a build never would: splits and class ids."""
    come = [MemberInSplit(member, shard.slot.split) for shard in plan.shards for member in shard.members or ()]
    gone = _only_in(old, old_lists, None)
    changes = compare_members(gone, come, old.sources.keys() & plan.index.sources.keys(), layout=plan.index.spec.layout)
    moved = [(was.split, now.split) for was, now in changes.get("moved", ()) if was.split != now.split]
    words = f"--fresh moved {counted(len(moved), 'example')} to another split"
    if frozen:
        left, entered = (sum(splits[side] in frozen for splits in moved) for side in (0, 1))
        words += f" ({left:,} left a frozen split, and {entered:,} entered one)"
    if relabelled := changes.get("relabelled"):
        words += f", gave {len(relabelled):,} another class"
    source_ids = {each.member.id: each.member.source_id for each in gone}
    if count := sum(source_ids.get(each.member.id) not in (None, each.member.source_id) for each in come):
        words += f", gave {count:,} another source_id"
    ids = {label.name: label.id for label in old.labels}
    renumbered = [f"{e.name} ({ids[e.name]} to {e.id})" for e in plan.index.labels if ids.get(e.name, e.id) != e.id]
    return f"{words}, and changed " + (f"these class ids: {some(renumbered, 50)}" if renumbered else "no class's id")


def _only_in(index: Index | None, lists: IndexFiles, other: Index | None) -> list[MemberInSplit]:
    """The members of the lists that the other index lacks. The rest are not opened."""
    shared = {(slot.split, shard.members) for slot, shard in other.shards()} if other else set()
    slots = [slot for slot, shard in index.shards() if (slot.split, shard.members) not in shared] if index else []
    return [MemberInSplit(member, slot.split) for slot in slots for member in lists.members(slot)]


def _paired(
    gone: list[MemberInSplit], come: list[MemberInSplit], identity: Callable[[MemberInSplit], Hashable]
) -> tuple[list[Change], list[MemberInSplit], list[MemberInSplit]]:
    """The pairs with one identity, and what is left on each side."""
    if not gone or not come:
        return [], gone, come
    waiting = defaultdict(list)
    for each in gone:
        waiting[identity(each)].append(each)
    pairs, unmatched = [], []
    for each in come:
        if not (candidates := waiting.get(identity(each))):
            unmatched.append(each)
        elif (earlier := candidates.pop()) != each:
            pairs.append(Change(earlier, each))
    return pairs, [each for left in waiting.values() for each in left], unmatched


def _is_relabelled(change: Change, layout: str) -> bool:
    old, new = change.old.member, change.new.member
    return old.label != new.label or (old.boxes != new.boxes and is_relabelling(layout, *change.classes()))


def _kinds(change: Change, lasting_sources: set[str], layout: str) -> Iterator[str]:
    old, new, relabelled = change.old.member, change.new.member, _is_relabelled(change, layout)
    renamed = old.key != new.key or (old.source != new.source and bool({old.source, new.source} & lasting_sources))
    if relabelled:
        yield "relabelled"
    if old.hash != new.hash or (not relabelled and (old.annotation, old.boxes) != (new.annotation, new.boxes)):
        yield "changed"
    if change.old.split != change.new.split or (renamed and not relabelled):
        yield "moved"


def _leak_notes(hashes: set[str], old: IndexFiles | None, index: Index, new: IndexFiles) -> Iterator[tuple[str, ...]]:
    """Names the images with these hashes that are in two splits, or have two labels, and were not so before."""

    def copies(lists: IndexFiles, wanted: set[str]) -> dict[str, list[IndexedMember]]:
        found = defaultdict(list)
        for each in first_parts(lists, lists.with_images(wanted)):
            found[each.member.hash].append(each)
        return {hash: sorted(group, key=lambda each: each.member.id) for hash, group in found.items() if len(group) > 1}

    now = copies(new, hashes)
    before = copies(old, set(now)) if old else {}
    sides: dict[str, Callable[[IndexedMember], str]] = {
        "in": lambda each: each.split,
        "as": lambda each: ", ".join(sorted(set(each.member.classes))),
    }
    for word, side in sides.items():
        for hash, group in sorted(now.items(), key=lambda item: item[1][0].member.id):
            firsts = {side(each): each.member for each in reversed(group) if side(each)}
            earlier = set(map(side, before.get(hash, ())))
            if len(firsts) > 1 and not firsts.keys() <= earlier:
                places = sorted(firsts)
                names = (name for place in places for name in (index.describe(*firsts[place].id), place))
                what = "image" if LAYOUTS[index.spec.layout].has_image else "content"
                yield f"the same {what} is now {' and '.join([f'{{}} {word} {{}}'] * len(places))}", *names


def _class_notes(old: Index, new: Index) -> Iterator[tuple[str, ...]]:
    for before, after in ((old.labels, new.labels), (old.box_labels, new.box_labels)):
        earlier = {label.name: label for label in before}
        for label in after:
            if (was := earlier.pop(label.name, None)) is None:
                yield f"new class {{}}, with id {label.id}", label.name
            elif was.id != label.id:
                yield f"the id of {{}} went from {was.id} to {label.id}", label.name
            elif was.text != label.text:
                yield "the text of {} is now {}", label.name, label.text or label.name
        yield from ((f"the class {{}}, with id {label.id}, is gone", label.name) for label in earlier.values())


def _setting_notes(old: Index, new: Index) -> Iterator[tuple[str, ...]]:
    before, after = _settings(old), _settings(new)
    for name in after:
        if name in before and before[name] != after[name]:
            yield "{} went from {} to {}", name, *(msgspec.json.encode(each[name]).decode() for each in (before, after))
    if old.sources.keys() != new.sources.keys():
        yield "the sources went from {} to {}", ", ".join(old.sources), ", ".join(new.sources)


def _settings(index: Index) -> dict[str, Any]:
    style = index.spec
    return {
        "layout": style.layout,
        "layout revision": style.revision,
        **{f"[images] {key}": value for key, value in style.images.items()},
        "[features]": style.own_features,
        **msgspec.structs.asdict(index.settings),
        **{f"the shard size of {name}": split.sizing for name, split in index.splits.items()},
    }


def _skipped_notes(old: IndexFiles, new: IndexFiles, index: Index | None) -> Iterator[tuple[str, ...]]:
    before, after = ({(row.source, row.key): row for row in lists.skipped()} for lists in (old, new))
    for id in sorted(after.keys() - before.keys()):
        yield "newly skipped: {}, because: {}", index.describe(*id) if index else id[1], after[id].reason
    if fixed := len(before.keys() - after.keys()):
        yield (f"no longer skipped: {fixed:,}",)
