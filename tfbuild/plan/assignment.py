"""Tracks which shard holds each member while members come and go, and then fills in the splits of the new index."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from tfbuild.config.settings import ShardSettings
from tfbuild.errors import ConfigError
from tfbuild.model.index import ExampleId, Index, Lists, Member, Shard, Sizing, Slot, Split
from tfbuild.model.names import name_problem
from tfbuild.model.plan import Plan, PlannedShard
from tfbuild.plan import placement
from tfbuild.plan.changes import IndexedMember, same_example
from tfbuild.plan.placement import ShardDraft
from tfbuild.plan.shards import describe_shard, fingerprint, record_hasher, shuffled

SortKey = Callable[[Member], int]


class ShardAssignment:
    def __init__(self, old: Index, lists: Lists, renamed: dict[str, str]) -> None:
        self._old, self._lists, self._renamed = old, lists, renamed
        self._drafts: dict[str, list[ShardDraft]] = defaultdict(list)
        for slot, entry in old.shards():
            self._drafts[slot.split].append(ShardDraft(slot, entry))
        self._arrivals: dict[str, list[Member]] = defaultdict(list)
        self._sources = Counter({renamed.get(name, name): count for name, count in old.sources.items()})
        self._classes = defaultdict[str, Counter[str]](Counter, {n: Counter(s.classes) for n, s in old.splits.items()})
        self._given = defaultdict[str, Counter[str]](Counter, {n: Counter(s.given) for n, s in old.splits.items()})

    def add(self, member: Member, split: str) -> None:
        self._arrivals[split].append(member)
        self._count(member, split, 1)

    def remove(self, indexed: IndexedMember) -> None:
        self._take_out(indexed).events["removed"] += 1

    def update(self, indexed: IndexedMember, member: Member, split: str) -> None:
        if split != indexed.split:
            self.remove(indexed)
            self.add(member, split)
        elif member != indexed.member:
            draft = self._take_out(indexed)
            draft.add(member)
            self._count(member, split, 1)
            if not same_example(member, indexed.member):
                draft.events["changed"] += 1

    def _take_out(self, indexed: IndexedMember) -> ShardDraft:
        draft = self._drafts[indexed.split][indexed.slot.position]
        draft.remove(indexed.member)
        self._count(indexed.member, indexed.split, -1)
        return draft

    def _count(self, member: Member, split: str, step: int) -> None:
        name = member.main_class
        self._sources[member.source] += step
        self._classes[split][name] += step
        if member.split_given:
            self._given[split][name] += step

    def finish(
        self, plan: Plan, settings: ShardSettings, *, reshard_all: bool, order: Iterable[ExampleId] | None
    ) -> None:
        """Fills in the plan's shards, and its index's splits, sources and fingerprint.

        With shuffling off, `order` is that of the sources. Without one, records keep their order.
        """
        index, sort_key = plan.index, _sort_key(settings, plan.index.settings.seed, order)
        describer = _ShardDescriber(self._old, index)
        splits = {}
        for split in sorted(name for name, classes in self._classes.items() if classes.total()):
            sizing = settings.sizing(split)
            resharded = self._why_reshard(split, sizing, index) or ("resharded" if reshard_all else "")
            if order is not None:
                resharded = resharded or "its run of the sources changed"
            drafts, shards = self._place(split, sizing, sort_key, bool(resharded)), []
            for position, draft in enumerate(drafts):
                old_slot, members = draft.old_slot or draft.continues, None
                shard = self._old.shard(old_slot) if old_slot else None
                if (
                    shard is None
                    or resharded
                    or describer.all_may_differ
                    or self._renamed
                    or draft.leaving
                    or draft.joining
                ):
                    members = self._members(draft)
                    if sort_key and not resharded:
                        members.sort(key=sort_key)
                    before, shard = shard, describer.describe(members, shard)
                    if old_slot and before and members == self._lists.members(old_slot):
                        members, shard = None, replace(shard, members=before.members)
                reason = "" if shard.xxh3 else resharded or describer.reason(draft)
                name = settings.name.format(split=split, index=position, count=len(drafts), dataset=index.name)
                shards.append(replace(shard, name=name))
                plan.shards.append(PlannedShard(Slot(split, position), old_slot, members, reason))
            classes, given = (dict(sorted((+counts[split]).items())) for counts in (self._classes, self._given))
            splits[split] = Split(
                records=sum(classes.values()), sizing=sizing, classes=classes, shards=shards, given=given
            )
        _check_names([shard for split in splits.values() for shard in split.shards], settings)
        sources = dict(sorted((+self._sources).items()))
        plan.index = replace(index, splits=splits, sources=sources, fingerprint=fingerprint(index.spec_hash, splits))

    def _place(self, split: str, sizing: Sizing, sort_key: SortKey | None, reshard: bool) -> list[ShardDraft]:
        """Returns the split's shards, with its new members in them."""
        drafts, waiting = self._drafts[split], self._arrivals.pop(split, [])
        if reshard:
            waiting = [member for draft in drafts for member in self._members(draft)] + waiting
        if sort_key:
            waiting.sort(key=sort_key)
        if not reshard:
            return placement.add_to(drafts, waiting, sizing)
        new = placement.divide(waiting, sizing)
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

    def _members(self, draft: ShardDraft) -> list[Member]:
        members = self._lists.members(draft.old_slot) if draft.old_slot else []
        if self._renamed:
            members = [replace(member, source=self._renamed.get(member.source, member.source)) for member in members]
        return [member for member in members if member.id not in draft.leaving] + draft.joining


def _sort_key(settings: ShardSettings, seed: int, order: Iterable[ExampleId] | None) -> SortKey | None:
    if order is None:
        return shuffled(seed) if settings.shuffle else None
    positions = {id: position for position, id in enumerate(order)}
    return lambda member: positions[member.id]


class _ShardDescriber:
    """Makes the index entries of shards, and says why they differ from the old ones."""

    def __init__(self, old: Index, index: Index) -> None:
        self._old, self._index, self._record_hash = old, index, record_hasher(index.labels)
        self._by_recipe = {shard.recipe: shard for _, shard in old.shards()}
        self._changed_setting = _changed_setting(old, index)
        ids = {label.name: label.id for label in index.labels}
        self._renumbered = any(ids.get(label.name, label.id) != label.id for label in old.labels)
        self.all_may_differ = bool(self._changed_setting) or self._renumbered

    def describe(self, members: list[Member], before: Shard | None) -> Shard:
        """The entry has a size and a hash already if an old shard has the same recipe."""
        shard = describe_shard(members, self._record_hash, self._index)
        twin = before if before and before.recipe == shard.recipe else self._by_recipe.get(shard.recipe)
        return replace(shard, bytes=twin.bytes, xxh3=twin.xxh3) if twin else shard

    def reason(self, draft: ShardDraft) -> str:
        if draft.old_slot is None:
            return "new"
        events = ", ".join(f"{count:,} {event}" for event, count in sorted(draft.events.items()))
        if self._changed_setting or events:
            return self._changed_setting or events
        if self._renumbered:
            return "a label id changed"
        return "a source_id changed" if self._old.shard(draft.old_slot).xxh3 else "changed by a merge"


def _changed_setting(old: Index, index: Index) -> str:
    """Names a change of settings that makes every shard stale, if there is one."""
    before, now = old.spec, index.spec
    if before.layout != now.layout:
        return "the layout changed"
    if before.revision != now.revision:
        return f"the {now.layout} layout is now at revision {now.revision}"
    if old.spec_hash != index.spec_hash:
        return "[images] changed" if before.images != now.images else "[features] changed"
    return "the compression changed" if old.settings.compression != index.settings.compression else ""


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
