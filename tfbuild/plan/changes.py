"""Compares what a scan found with what the index lists."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import ExampleId, Index, Lists, Member, Removed, Slot
from tfbuild.model.plan import Delta, Found, ScanResult
from tfbuild.plan.split_constraints import group_of

# Searching the raw lists for one word costs about a hundredth of parsing them.
_MOST_WORDS = 64


class IndexedMember(Struct, gc=False):
    """A member of the old index, and the shard that it is in."""

    member: Member
    slot: Slot

    @property
    def split(self) -> str:
        return self.slot.split


def slots_to_open(
    settings: SplitSettings, old: Index, lists: Lists, scanned: ScanResult, has_source_ids: bool
) -> list[Slot]:
    """The shards whose lists may share a key, a hash or a group with something that the scan reports."""
    everything = [slot for slot, _ in old.shards()]
    if not isinstance(scanned, Delta):
        return everything
    words = {key for _, key in scanned.gone} | {bad.key for bad in scanned.bad}
    for found in scanned.found:
        if has_source_ids or len(words) > _MOST_WORDS:  # a source_id must be unique in the whole dataset
            return everything
        words |= {found.member.hash, group_of(settings, found.member.key) or found.member.key}
    return everything if len(words) > _MOST_WORDS else lists.mentioning(words)


class Changes:
    """Sorts examples into `incoming` (new, or not as the index has them), `departed`, and those that stay."""

    def __init__(
        self,
        old: Index,
        lists: Lists,
        scanned: ScanResult,
        *,
        slots: Iterable[Slot],
        has_source_ids: bool,
        reconsider_all: bool,
    ) -> None:
        """Only the lists of `slots` are read. `reconsider_all` counts every example as incoming."""
        opened = [IndexedMember(member, slot) for slot in slots for member in lists.members(slot)]
        self.renamed = _renamed_sources(old, opened, scanned)  # each source's new name, by its old one
        for each in opened if self.renamed else ():
            each.member = replace(each.member, source=self.renamed.get(each.member.source, each.member.source))
        self.indexed: dict[ExampleId, IndexedMember] = {each.member.id: each for each in opened}

        self.incoming: list[Found] = []
        for found in scanned.found:
            before = self.indexed.get(found.member.id) if opened else None
            if before is None or reconsider_all or not _is_as_indexed(found, before, has_source_ids):
                self.incoming.append(found)

        absent = scanned.gone | {bad.id for bad in scanned.bad} if isinstance(scanned, Delta) else self.indexed
        departed = (id for id in absent if id in self.indexed and not scanned.found.get(id))
        self.departed = [self.indexed[id] for id in sorted(departed)]

    def _updates(self) -> Iterator[tuple[IndexedMember, Member]]:
        """Each incoming member that the index already has, as it was and as it is."""
        for found in self.incoming if self.indexed else ():
            if before := self.indexed.get(found.member.id):
                yield before, found.member

    def not_staying(self) -> list[IndexedMember]:
        """The members that departed, and those that are placed again."""
        return [*self.departed, *(before for before, _ in self._updates())]

    def staying(self) -> Iterator[IndexedMember]:
        others = {each.member.id for each in self.not_staying()}
        return (each for id, each in self.indexed.items() if id not in others)

    def staying_in_splits(self) -> Iterator[tuple[Member, str]]:
        return ((each.member, each.split) for each in self.staying())

    def is_new_image(self, member: Member) -> bool:
        """Whether the index lacks this image under this key."""
        return (before := self.indexed.get(member.id)) is None or before.member.hash != member.hash

    def relabellings(self) -> Iterator[tuple[str, str]]:
        """Pairs each class that an example lost with each that it gained."""
        for before, member in self._updates():
            had, has = set(before.member.classes), set(member.classes)
            yield from product(had - has or had, has - had)

    def left_behind(self) -> list[Removed]:
        """The images that the dataset no longer has under their keys: deleted, moved or overwritten."""
        overwritten = (before for before, member in self._updates() if before.member.hash != member.hash)
        return [as_removed(each) for each in (*self.departed, *overwritten)]


def as_removed(indexed: IndexedMember) -> Removed:
    return Removed(indexed.member.source, indexed.member.key, indexed.member.hash, indexed.split)


def same_example(one: Member, other: Member) -> bool:
    return (one.hash, one.annotation, one.label, one.boxes) == (other.hash, other.annotation, other.label, other.boxes)


def _is_as_indexed(found: Found, indexed: IndexedMember, has_source_ids: bool) -> bool:
    return (
        same_example(found.member, indexed.member)
        and found.split == (indexed.split if indexed.member.split_given else None)
        and has_source_ids == (indexed.member.source_id is not None)
    )


def _renamed_sources(old: Index, opened: list[IndexedMember], scanned: ScanResult) -> dict[str, str]:
    """A source that vanishes while another appears with its keys is that source, renamed."""
    appeared = [name for name in scanned.found.sources if name not in old.sources]
    shared: Counter[tuple[str, str]] = Counter()
    for member in (each.member for each in opened if each.member.source not in scanned.found.sources):
        for name in appeared:
            if found := scanned.found.get((name, member.key)):
                shared[member.source, name] += 2 if found.member.hash == member.hash else 1
    renamed: dict[str, str] = {}
    for (before, after), _ in shared.most_common():
        if before not in renamed and after not in renamed.values():
            renamed[before] = after
    return renamed
