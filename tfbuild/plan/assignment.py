"""Assigns members to shards. Old ones never move, and additions touch as few shards as will hold them.

A plan holds a reference to each of its members, and reads them a batch at a time. A reference is a table's number,
shifted left by 32 bits, plus a position in that table. Table 0 has the incoming examples, so their references are their
positions. Next come the member lists of the old index, and last the incoming examples again, gathered by shard.
"""

import math
from array import array
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, repeat
from operator import eq
from typing import TypeVar

from msgspec.structs import replace

from tfbuild.errors import ConfigError
from tfbuild.index.files import IndexFiles, MemberList
from tfbuild.index.format1 import encode_rows
from tfbuild.kinds.schema import packing_of
from tfbuild.model.batches import slices, take
from tfbuild.model.index import Index, IndexedMember, Member, Shard, Sizing, Slot, Split
from tfbuild.model.names import MAX_SHARDS, name_problem
from tfbuild.model.plan import Members, Origin, Plan, PlannedShard
from tfbuild.model.settings import ShardSettings
from tfbuild.plan.changes import Changes, Incoming, Order, same_example
from tfbuild.plan.look_alikes import signature_of
from tfbuild.plan.shards import describe_shard, fingerprint, is_renumbered, record_hasher, shuffle_ranks, tie_breaks
from tfbuild.scan.inputs import Inputs

Row = TypeVar("Row")
FIRST_OLD = 1 << 32  # the lowest reference to a member of the old index
_READS_PER_SEARCH = 200  # a binary search of a list takes about as long as reading so many of its rows in order


class ShardDraft:
    """A shard while it is being planned. The list of an old one is read only if it changes."""

    def __init__(self, old_slot: Slot | None = None, entry: Shard | None = None) -> None:
        self.old_slot = old_slot  # the old shard whose members it starts with
        self.continues: Slot | None = None  # after resharding, the old shard at its position
        self.records = entry.records if entry else 0
        self.source_bytes = entry.source_bytes if entry else 0
        self.leaving: set[int] = set()  # positions in the old shard
        self.joining = array("q")  # references to members
        self.events: Counter[str] = Counter()  # what makes its bytes stale

    def add(self, references: "array[int]", size: int) -> None:
        self.joining += references
        self.records += len(references)
        self.source_bytes += size

    def remove(self, position: int, size: int) -> None:
        self.leaving.add(position)
        self.records -= 1
        self.source_bytes -= size


class Waiting:
    """Members that need a shard, in the order in which they are placed."""

    def __init__(self, references: "array[int]", sizes: Iterable[int]) -> None:
        self._references, self._next = references, 0
        self._bytes_before = array("q", accumulate(sizes, initial=0))

    def __len__(self) -> int:
        return len(self._references) - self._next

    def fitting(self, size: int) -> int:
        """How many of the next members fit in so many bytes."""
        return bisect_right(self._bytes_before, self._bytes_before[self._next] + size) - 1 - self._next

    def move(self, count: int, draft: ShardDraft) -> None:
        start, self._next = self._next, self._next + count
        draft.add(self._references[start : self._next], self._bytes_before[self._next] - self._bytes_before[start])


def divide(waiting: Waiting, sizing: Sizing) -> list[ShardDraft]:
    """Divides the members into consecutive runs, as a first build does."""
    if sizing.count:
        ends = [-(-len(waiting) * position // sizing.count) for position in range(sizing.count + 1)]
        drafts = [ShardDraft() for _ in range(sizing.count)]
        for position, draft in enumerate(drafts):
            waiting.move(ends[position + 1] - ends[position], draft)
        return drafts
    return add_to([], waiting, sizing)


def add_to(drafts: list[ShardDraft], waiting: Waiting, sizing: Sizing) -> list[ShardDraft]:
    """Places additions, first in the shards that are being rewritten anyway. Returns the shards that remain."""
    limit = sizing.records or sizing.size
    if sizing.count:
        limit = math.ceil(1.5 * (sum(draft.records for draft in drafts) + len(waiting)) / sizing.count)

    def load(draft: ShardDraft) -> int:
        return draft.source_bytes if sizing.size else draft.records

    def fill(draft: ShardDraft) -> None:
        room = limit - load(draft)
        count = max(waiting.fitting(room) if sizing.size else room, 0 if draft.records else 1)
        if count := min(count, len(waiting)):
            waiting.move(count, draft)
            draft.events["added"] += count

    emptiest_first = sorted(drafts, key=load)
    rewritten = [draft for draft in emptiest_first if draft.events]
    roomy = [draft for draft in emptiest_first if sizing.count or load(draft) < 0.75 * limit]
    for draft in (*rewritten, *roomy, *drafts[-1:]):
        fill(draft)
    drafts = [draft for draft in drafts if draft.records or sizing.count]
    while waiting:
        if len(drafts) == MAX_SHARDS:
            raise ConfigError(f"[shards] would make over {MAX_SHARDS:,} shards in one split. Choose larger shards.")
        drafts.append(ShardDraft())
        fill(drafts[-1])
    return drafts


class MemberStore:
    """Reads members by their references."""

    def __init__(self, old: Index, lists: IndexFiles, renamed: dict[str, str], incoming: Incoming | None) -> None:
        self._lists, self._renamed = lists, renamed
        self._incoming = {} if incoming is None else {0: incoming}  # by table number
        self._slots = dict(enumerate((slot for slot, _ in old.shards()), start=1))
        self._numbers = {slot: number for number, slot in self._slots.items()}
        self._opened: dict[Slot, MemberList] = {}
        self.signatures: Mapping[str, bytes] = {}  # for the old members that have none

    def table(self, slot: Slot) -> MemberList:
        if slot not in self._opened:
            self._opened[slot] = self._lists.member_table(slot)
        return self._opened[slot]

    def close(self, slot: Slot) -> None:
        """Frees a list until it is needed again."""
        self._opened.pop(slot, None)

    def references(self, slot: Slot) -> "array[int]":
        """The members of an old shard."""
        first = self._numbers[slot] * FIRST_OLD
        return array("q", range(first, first + len(self.table(slot))))

    def gathered(self, references: "array[int]") -> Sequence[int]:
        """Other references to the same members, by which they are quicker to read in this order."""
        if not references or max(references) >= FIRST_OLD:
            return references
        number = len(self._slots) + len(self._incoming)
        self._incoming[number] = self._incoming[0].gathered(references)
        return range(number << 32, (number << 32) + len(references))

    def members(self, references: Sequence[int]) -> list[Member]:
        return _by_table(references, self._members)

    def origins(self, references: Sequence[int]) -> list[Origin]:
        return _by_table(references, self._origins)

    def old_place(self, references: Sequence[int]) -> tuple[Slot, range] | None:
        if references[0] >> 32 in self._slots and (run := _as_run(references)):
            return self._slots[run[0]], run[1]
        return None

    def encoded(self, references: Sequence[int]) -> bytes:
        if not (self._renamed or self.signatures) and (place := self.old_place(references)):
            return self.table(place[0]).encoded(place[1])
        return encode_rows(self.members(references))

    def _members(self, number: int, positions: Sequence[int]) -> list[Member]:
        if number in self._incoming:
            return self._incoming[number].members(positions)
        members = self.table(self._slots[number]).members(positions)
        for member in members if self._renamed else ():
            member.source = self._renamed.get(member.source, member.source)
        for member in members if self.signatures else ():
            member.signature = member.signature or signature_of(member, self.signatures)
        return members

    def _origins(self, number: int, positions: Sequence[int]) -> list[Origin]:
        if number in self._slots:
            members = self._members(number, positions)
            return list(map(Origin, members, repeat(None), members, repeat(self._slots[number]), positions))
        incoming = self._incoming[number]
        origins = [Origin(found.member, found) for found in incoming.inputs(positions)]
        for origin, position in zip(origins, positions, strict=True) if incoming.before else ():
            if before := incoming.before.get(position):
                origin.was, origin.slot, origin.position = before.member, before.slot, before.position
        return origins


def _as_run(references: Sequence[int]) -> tuple[int, range] | None:
    """Returns a table's number and the positions in it, if the references follow each other."""
    run = range(references[0], references[0] + len(references))
    if references[-1] != run[-1] or not (references == run or all(map(eq, references, run))):
        return None
    number, start = divmod(run.start, FIRST_OLD)
    return number, range(start, start + len(run))


def _by_table(references: Sequence[int], read: Callable[[int, Sequence[int]], list[Row]]) -> list[Row]:
    """Reads each table's share of the references at once, and returns the rows in the references' order."""
    if not references:
        return []
    if run := _as_run(references):
        return read(*run)
    positions = defaultdict(list)
    for each in references:
        positions[each >> 32].append(each % FIRST_OLD)
    rows = {number: iter(read(number, share)) for number, share in positions.items()}
    return [next(rows[each >> 32]) for each in references]


class MemberView:
    """Some members, held as references. It implements `PlannedMembers`."""

    def __init__(self, store: MemberStore, references: Sequence[int]) -> None:
        self._store, self._references = store, references
        self._sizes: array[int] | None = None

    def __len__(self) -> int:
        return len(self._references)

    def __iter__(self) -> Iterator[Member]:
        return chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[list[Member]]:
        sizes, end = self._sizes or array("q", [0]) * len(self), 0
        for members in map(self._store.members, slices(self._references)):
            start, end = end, end + len(members)
            if self._sizes is None:
                sizes[start:end] = array("q", [member.size for member in members])
            yield members
        self._sizes = sizes  # saves reading them again for the writer

    def sizes(self) -> Sequence[int]:
        return array("q", (member.size for member in self)) if self._sizes is None else self._sizes

    def origins(self, run: slice) -> list[Origin]:
        return self._store.origins(self._references[run])

    def encoded(self) -> Iterator[bytes]:
        return map(self._store.encoded, slices(self._references))

    def old_place(self, run: slice) -> tuple[Slot, range] | None:
        return self._store.old_place(self._references[run])


class ShardAssignment:
    """Members are known by their references, which `store` reads. That of an incoming one is its position."""

    def __init__(self, old: Index, lists: IndexFiles, changes: Changes | None) -> None:
        self._old, self._changes = old, changes
        self._renamed = renamed = changes.renamed if changes else {}
        self.store = MemberStore(old, lists, renamed, changes.incoming if changes else None)
        self._drafts: dict[str, list[ShardDraft]] = defaultdict(list)
        for slot, entry in old.shards():
            self._drafts[slot.split].append(ShardDraft(slot, entry))
        self._arrivals: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._sources = Counter({renamed.get(name, name): count for name, count in old.sources.items()})
        self._classes = defaultdict[str, Counter[str]](Counter, {n: Counter(s.classes) for n, s in old.splits.items()})
        self._given = defaultdict[str, Counter[str]](Counter, {n: Counter(s.given) for n, s in old.splits.items()})

    def add(self, position: int, split: str) -> None:
        self._arrivals[split].append(position)

    def remove(self, indexed: IndexedMember) -> None:
        self._take_out(indexed).events["removed"] += 1

    def update(self, indexed: IndexedMember, position: int, member: Member, split: str) -> None:
        if split != indexed.split:
            self.remove(indexed)
            self.add(position, split)
        elif member != indexed.member:
            draft = self._take_out(indexed)
            draft.add(array("q", [position]), member.size)
            self._count(split, member.source, member.main_class, is_given=member.split_given, step=1)
            if not same_example(member, indexed.member):
                draft.events["changed"] += 1

    def _take_out(self, indexed: IndexedMember) -> ShardDraft:
        draft, member = self._drafts[indexed.split][indexed.slot.position], indexed.member
        draft.remove(indexed.position, member.size)
        self._count(indexed.split, member.source, member.main_class, is_given=member.split_given, step=-1)
        return draft

    def _count(self, split: str, source: str, main_class: str, *, is_given: bool, step: int) -> None:
        self._sources[source] += step
        self._classes[split][main_class] += step
        if is_given:
            self._given[split][main_class] += step

    def _count_arrivals(self) -> None:
        for split, positions in self._arrivals.items():
            assert self._changes is not None
            for kind, count in Counter(map(self._changes.columns.kinds.__getitem__, positions)).items():
                self._count(split, kind.source, kind.main_class, is_given=kind.split is not None, step=count)

    def finish(self, plan: Plan, settings: ShardSettings, *, reshard_all: bool, unshuffled: Inputs | None) -> None:
        """Fills in the plan's shards, and its index's splits, sources and fingerprint.

        With shuffling off, `unshuffled` has the order of the sources. Without it, records keep their order.
        """
        self._count_arrivals()
        index, order = plan.index, self._order(settings, plan.index.settings.seed, unshuffled)
        describer = _ShardDescriber(self._old, index)
        splits = {}
        for split in sorted(name for name, classes in self._classes.items() if classes.total()):
            sizing = settings.sizing(split)
            resharded = self._why_reshard(split, sizing, index) or ("resharded" if reshard_all else "")
            if unshuffled is not None:
                resharded = resharded or "its run of the sources changed"
            drafts, shards = self._place(split, sizing, order, bool(resharded)), []
            for position, draft in enumerate(drafts):
                old_slot, members = draft.old_slot or draft.continues, None
                shard = self._old.shard(old_slot) if old_slot else None
                if (
                    shard is None
                    or resharded
                    or describer.all_may_differ
                    or self._renamed
                    or self.store.signatures
                    or draft.leaving
                    or draft.joining
                ):
                    members = MemberView(self.store, self.store.gathered(self._in_order(draft, order)))
                    before, shard = shard, describer.describe(members, shard)
                    if old_slot and before and describer.may_be_equal(before, shard) and self._has(old_slot, members):
                        members, shard = None, replace(shard, members=before.members)
                        self.store.close(old_slot)
                reason = "" if shard.xxh3 else resharded or describer.reason(draft)
                name = settings.template.format(split=split, index=position, count=len(drafts), dataset=index.name)
                shards.append(replace(shard, name=name))
                plan.shards.append(PlannedShard(Slot(split, position), old_slot, members, reason))
            classes, given = (dict(sorted((+counts[split]).items())) for counts in (self._classes, self._given))
            splits[split] = Split(
                records=sum(classes.values()), sizing=sizing, classes=classes, shards=shards, given=given
            )
        _check_names([shard for split in splits.values() for shard in split.shards], settings)
        sources = dict(sorted((+self._sources).items()))
        plan.index = replace(index, splits=splits, sources=sources, fingerprint=fingerprint(index.spec_hash, splits))

    def _place(self, split: str, sizing: Sizing, order: Order | None, reshard: bool) -> list[ShardDraft]:
        """Returns the split's shards, with its new members in them."""
        drafts, references = self._drafts[split], self._arrivals.pop(split, array("q"))
        if reshard and drafts:
            references = array("q", chain(*(self._kept(draft) + draft.joining for draft in drafts), references))
        if order:
            references = order.sorted(references)
        waiting = Waiting(references, chain.from_iterable(map(self._sizes, slices(references))))
        if not reshard:
            return add_to(drafts, waiting, sizing)
        new = divide(waiting, sizing)
        for position, draft in enumerate(new[: len(drafts)]):
            draft.continues = Slot(split, position)
        return new

    def _why_reshard(self, split: str, sizing: Sizing, index: Index) -> str:
        """Why the split must be divided into shards again, or nothing."""
        before, now = self._old.settings, index.settings
        if split not in self._old.splits:
            return "new"
        if sizing != self._old.splits[split].sizing:
            return "the sizing changed"
        return "the order changed" if now.shuffle != before.shuffle or (now.shuffle and now.seed != before.seed) else ""

    def _kept(self, draft: ShardDraft) -> "array[int]":
        """The members of its old shard that stay as they are."""
        references = self.store.references(draft.old_slot) if draft.old_slot else array("q")
        if not draft.leaving:
            return references
        return array("q", (each for position, each in enumerate(references) if position not in draft.leaving))

    def _in_order(self, draft: ShardDraft, order: Order | None) -> "array[int]":
        """The shard's members. Those of its old shard are in order already, and so are those of a new one."""
        if draft.old_slot is None:
            return draft.joining
        references = self._kept(draft)
        if order is None:
            return references + draft.joining
        if len(draft.joining) * _READS_PER_SEARCH > len(references):
            return order.sorted(references + draft.joining)
        for reference in draft.joining:
            insort(references, reference, key=order.key)
        return references

    def _has(self, slot: Slot, members: MemberView) -> bool:
        """Whether an old shard's list has just these members."""
        table = self.store.table(slot)
        listed = chain.from_iterable(map(table.members, slices(range(len(table)))))
        return len(table) == len(members) and all(map(eq, listed, members))

    def _sizes(self, references: Sequence[int]) -> Iterable[int]:
        if self._changes and max(references) < FIRST_OLD:
            return map(self._changes.columns.sizes.__getitem__, references)
        return [member.size for member in self.store.members(references)]

    def _order(self, settings: ShardSettings, seed: int, unshuffled: Inputs | None) -> Order | None:
        changes = self._changes

        def are_incoming(references: Sequence[int]) -> bool:
            return max(references, default=0) < FIRST_OLD

        def ranks(references: Sequence[int]) -> Sequence[int]:
            if changes and are_incoming(references):
                return changes.columns.shuffled.ranks(references)
            return shuffle_ranks(seed, self.store.members(references))

        def ties(references: Sequence[int]) -> Sequence[int]:
            return tie_breaks(self.store.members(references))

        def source_ranks(references: Sequence[int]) -> Sequence[int]:
            assert changes and unshuffled is not None
            if are_incoming(references):
                return take(changes.incoming.rows, references)
            return [max(0, at) for at in unshuffled.positions([each.id for each in self.store.members(references)])]

        if unshuffled is not None:
            return Order(source_ranks, source_ranks)
        return Order(ranks, ties) if settings.shuffle else None


class _ShardDescriber:
    """Makes the index entries of shards, and says why they differ from the old ones."""

    def __init__(self, old: Index, index: Index) -> None:
        self._old, self._index, self._record_hashes = old, index, record_hasher(index)
        self._by_recipe = {shard.recipe: shard for _, shard in old.shards()}
        self._packing = packing_of(index)
        self._changed_setting = _changed_setting(old, index, self._packing)
        self._renumbered = is_renumbered(old, index)
        self.all_may_differ = bool(self._changed_setting) or self._renumbered

    def describe(self, members: Members, before: Shard | None) -> Shard:
        """The entry has a size and a hash already if an old shard has the same recipe."""
        shard = describe_shard(members, self._record_hashes, self._index.spec_hash, self._packing)
        twin = before if before and before.recipe == shard.recipe else self._by_recipe.get(shard.recipe)
        return replace(shard, bytes=twin.bytes, xxh3=twin.xxh3) if twin else shard

    def may_be_equal(self, before: Shard, shard: Shard) -> bool:
        """Whether two entries could have the same members."""
        return self.all_may_differ or before.recipe == shard.recipe

    def reason(self, draft: ShardDraft) -> str:
        if draft.old_slot is None:
            return "new"
        events = ", ".join(f"{count:,} {event}" for event, count in sorted(draft.events.items()))
        if self._changed_setting or events:
            return self._changed_setting or events
        if self._renumbered:
            return "a label id changed"
        return "a source_id changed" if self._old.shard(draft.old_slot).xxh3 else "changed by a merge"


def _changed_setting(old: Index, index: Index, packing: str) -> str:
    """Names a change of settings that makes every shard stale, if there is one."""
    before, now = old.spec, index.spec
    if before.layout != now.layout:
        return "the layout changed"
    if before.revision != now.revision:
        return f"the {now.layout} layout is now at revision {now.revision}"
    if old.spec_hash != index.spec_hash:
        return "[images] changed" if before.images != now.images else "[features] changed"
    if old.settings.container != index.settings.container:
        return "the format changed"
    if old.settings.compression != index.settings.compression:
        return "the compression changed"
    return "the classes or the columns that every shard lists changed" if packing_of(old) != packing else ""


def _check_names(shards: list[Shard], settings: ShardSettings) -> None:
    names = Counter(shard.name.casefold() for shard in shards)  # some file systems ignore case
    for shard in shards:
        if problem := name_problem(shard.name):
            raise ConfigError(f'[shards] name = "{settings.name}" gives "{shard.name}", which {problem}.')
        if names[shard.name.casefold()] > 1:
            raise ConfigError(
                f'[shards] name = "{settings.name}" gives several shards the name "{shard.name}". '
                "Put {split} and {index} in it, or set count = 1."
            )
