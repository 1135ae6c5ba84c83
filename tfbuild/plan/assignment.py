"""Keeps the books while members come and go, then draws up the new index and says why each shard differs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from tfbuild.config.settings import ShardSettings
from tfbuild.errors import ConfigError
from tfbuild.model.index import ExampleId, Index, Lists, Member, Shard, Sizing, Slot, Split
from tfbuild.model.names import name_problem
from tfbuild.model.plan import PlannedShard
from tfbuild.plan import placement
from tfbuild.plan.changes import IndexedMember, same_example
from tfbuild.plan.placement import ShardDraft
from tfbuild.plan.shards import describe_shard, fingerprint, record_hasher, shuffled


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

    def arrive(self, member: Member, split: str) -> None:
        self._arrivals[split].append(member)
        self._count(member, split, 1)

    def leave(self, indexed: IndexedMember) -> None:
        self._vacate(indexed).events["removed"] += 1

    def update(self, indexed: IndexedMember, member: Member, split: str) -> None:
        if split != indexed.split:
            self.leave(indexed)
            self.arrive(member, split)
        elif member != indexed.member:
            draft = self._vacate(indexed)
            draft.add(member)
            self._count(member, split, 1)
            if not same_example(member, indexed.member):
                draft.events["changed"] += 1

    def _vacate(self, indexed: IndexedMember) -> ShardDraft:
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
        self, index: Index, settings: ShardSettings, reshard_all: bool, order: Iterable[ExampleId] | None
    ) -> tuple[Index, list[PlannedShard]]:
        """Completes `index`. With shuffling off, `order` is that of the sources; without it, records keep theirs."""
        old = self._old
        positions = None if order is None else {id: position for position, id in enumerate(order)}
        sort_key = shuffled(index.settings.seed) if settings.shuffle else None
        if positions is not None:
            sort_key = lambda member: positions[member.id]  # noqa: E731
        record_hash, restyled = record_hasher(index.labels), _restyled(old, index)
        written = {shard.recipe: shard for _, shard in old.shards()}
        splits, planned = {}, []
        for split in sorted(name for name, classes in self._classes.items() if classes.total()):
            sizing, drafts, arrivals = settings.sizing(split), self._drafts[split], self._arrivals.pop(split, [])
            redealt = self._why_deal_again(split, sizing, index, reshard_all, positions is not None)
            if redealt:
                arrivals = [member for draft in drafts for member in self._members(draft)] + arrivals
            if sort_key:
                arrivals.sort(key=sort_key)
            if redealt:
                drafts = placement.divide(arrivals, sizing)
                for position, draft in enumerate(drafts[: len(self._drafts[split])]):
                    draft.continues = Slot(split, position)
            else:
                drafts = placement.add_to(drafts, arrivals, sizing)

            shards = []
            for position, draft in enumerate(drafts):
                was = draft.was or draft.continues
                members, entry = None, old.shard(was) if was else None
                if entry is None or redealt or restyled or self._renamed or draft.leaving or draft.joining:
                    members = self._members(draft)
                    if sort_key and not redealt:
                        members.sort(key=sort_key)
                    before, entry = entry, describe_shard(members, record_hash, index)
                    if twin := before if before and before.recipe == entry.recipe else written.get(entry.recipe):
                        entry = replace(entry, bytes=twin.bytes, xxh3=twin.xxh3)
                    if was and before and members == self._lists.members(was):
                        members, entry = None, replace(entry, members=before.members)
                reason = "" if entry.xxh3 else redealt or _reason(draft, restyled, old)
                name = settings.name.format(split=split, index=position, count=len(drafts), dataset=index.name)
                shards.append(replace(entry, name=name))
                planned.append(PlannedShard(Slot(split, position), was, members, reason))
            classes, given = (dict(sorted((+counts[split]).items())) for counts in (self._classes, self._given))
            splits[split] = Split(sum(classes.values()), sizing, classes, shards, given)
        _check_names([shard for split in splits.values() for shard in split.shards], settings)
        sources = dict(sorted((+self._sources).items()))
        return replace(index, splits=splits, sources=sources, fingerprint=fingerprint(index.spec_hash, splits)), planned

    def _why_deal_again(self, split: str, sizing: Sizing, index: Index, reshard_all: bool, in_order: bool) -> str:
        old = self._old
        if split not in old.splits:
            return "new"
        if sizing != old.splits[split].sizing:
            return "the sizing changed"
        if index.settings.shuffle != old.settings.shuffle or (
            index.settings.shuffle and index.settings.seed != old.settings.seed
        ):
            return "the order changed"
        return "dealt out afresh" if reshard_all else "its run of the sources changed" if in_order else ""

    def _members(self, draft: ShardDraft) -> list[Member]:
        members = self._lists.members(draft.was) if draft.was else []
        if self._renamed:
            members = [replace(member, source=self._renamed.get(member.source, member.source)) for member in members]
        return [member for member in members if member.id not in draft.leaving] + draft.joining


def _restyled(old: Index, index: Index) -> str:
    """What has changed that may make any shard stale."""
    before, now = old.spec, index.spec
    if before.layout != now.layout:
        return "the layout changed"
    if before.revision != now.revision:
        return f"the {now.layout} layout is now at revision {now.revision}"
    if old.spec_hash != index.spec_hash:
        return "[images] changed" if before.images != now.images else "[features] changed"
    if old.settings.compression != index.settings.compression:
        return "the compression changed"
    ids = {label.name: label.id for label in index.labels}
    return "a label id changed" if any(ids.get(label.name, label.id) != label.id for label in old.labels) else ""


def _reason(draft: ShardDraft, restyled: str, old: Index) -> str:
    if draft.was is None:
        return "new"
    events = ", ".join(f"{count:,} {event}" for event, count in sorted(draft.events.items()))
    general = restyled if not events or "label id" not in restyled else ""
    return general or events or ("a source_id changed" if old.shard(draft.was).xxh3 else "changed by a merge")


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
