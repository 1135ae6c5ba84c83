"""Compares what a scan found with what the index lists."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, product

from tfbuild.config.settings import SplitSettings
from tfbuild.model.columns import batched
from tfbuild.model.index import Index, IndexedMember, Lists, Member, Removed
from tfbuild.model.plan import Delta, Found, FoundInputs, ScanResult
from tfbuild.plan.incoming import Columns, Incoming
from tfbuild.plan.split_constraints import NearDuplicates, Pictures, group_finder


class Changes:
    """Sorts examples into `incoming` (new, or not as the index has them), `departed`, and those that stay.

    Of those that stay, only the `related` ones are held: all that share a picture or a group with an incoming example,
    and perhaps a few others.
    """

    def __init__(
        self,
        old: Index,
        lists: Lists,
        scanned: ScanResult,
        *,
        settings: SplitSettings,
        seed: int,
        has_source_ids: bool,
        reconsider_all: bool,
        near_duplicates: NearDuplicates | None = None,
    ) -> None:
        """`reconsider_all` counts every example that the scan reports as incoming."""
        self._scanned, self._has_source_ids, self._reconsider_all = scanned, has_source_ids, reconsider_all
        self._group_of, self._near_duplicates = group_finder(settings), near_duplicates
        self.renamed = _renamed_sources(old, lists, scanned.found)  # each source's new name, by its old one
        self.departed: list[IndexedMember] = []
        self.classes: set[str] = set()  # of all that the scan found
        self.other_source_id: list[Member] = []  # inputs that stay, and ask for another id than they have

        if isinstance(scanned, Delta):
            absent = scanned.gone | {bad.id for bad in scanned.bad}
            self._find_pictures(found.member for found in scanned.found)
            words = {key for _, key in absent} | self._words(found.member for found in scanned.found)
            opened = list(self._under_new_names(lists.matching(words, self._group_of)))
            self.incoming = self._compare(opened)
            self.departed = [each for each in self.departed if each.member.id in absent]
        else:
            self.incoming = self._compare(self._under_new_names(lists.indexed()))
            self._find_pictures(self.incoming)
            any_stays = old.records > len(self.not_staying())
            words = self._words(self.incoming) if any_stays else set()
            opened = list(self._under_new_names(lists.matching(words, self._group_of)))
        self.departed.sort(key=lambda each: each.member.id)
        others = {each.member.id for each in self.not_staying()} if opened else set()
        self.related = [each for each in opened if each.member.id not in others]
        self.staying_count = old.records - len(self.departed) - len(self.incoming.before)

        self.columns = Columns(
            self.incoming, settings, self.pictures, seed=seed, has_history=bool(old.splits or old.removed)
        )
        self.classes |= self.columns.classes

    def _find_pictures(self, members: Iterable[Member]) -> None:
        hashes = {member.hash for member in members} if self._near_duplicates else ()
        self.pictures = Pictures.of(self._near_duplicates(hashes) if self._near_duplicates and hashes else [])

    def _words(self, members: Iterable[Member]) -> set[str]:
        """What the index's rows have in common with these. Where a key has a group, that finds the key as well."""
        words = set(self.pictures)
        for member in members:
            words.update((member.hash, (self._group_of and self._group_of(member.key)) or member.key))
        return words

    def _under_new_names(self, indexed: Iterable[IndexedMember]) -> Iterator[IndexedMember]:
        for each in indexed:
            each.member.source = self.renamed.get(each.member.source, each.member.source)
            yield each

    def _compare(self, indexed: Iterable[IndexedMember]) -> Incoming:
        """Returns the inputs that are not among these members as they are. Members with no input count as departed."""
        table = self._scanned.found
        is_incoming, before = bytearray(b"\1") * len(table), {}
        for batch in batched(indexed):
            paired = {}
            for each in batch:
                if (row := table.position(each.member.id)) is None:
                    self.departed.append(each)
                else:
                    paired[row] = each
            for (row, each), found in zip(paired.items(), table.inputs(list(paired)), strict=True):
                if self._reconsider_all or not _is_as_indexed(found, each, self._has_source_ids):
                    before[row] = each
                    continue
                is_incoming[row] = False
                self.classes.update(found.member.classes)
                if found.member.source_id not in (None, each.member.source_id):
                    self.other_source_id.append(found.member)
        rows: Sequence[int] = range(len(table))
        if False in is_incoming:
            rows = array("i", compress(rows, is_incoming))
        return Incoming(table, rows, {bisect_left(rows, row): before[row] for row in sorted(before)})

    def _updates(self) -> Iterator[tuple[IndexedMember, Member]]:
        """Each incoming member that the index already has, as it was and as it is."""
        before = self.incoming.before
        return ((before[position], member) for position, member in self.incoming.with_members(before))

    def not_staying(self) -> list[IndexedMember]:
        """The members that departed, and those that are placed again."""
        return [*self.departed, *self.incoming.before.values()]

    def is_new_image(self, position: int, member: Member) -> bool:
        """Whether the index lacks this incoming image under its key."""
        return (before := self.incoming.before.get(position)) is None or before.member.hash != member.hash

    def relabellings(self) -> Iterator[tuple[str, str]]:
        """Pairs each class that an example lost with each that it gained."""
        for before, member in self._updates():
            had, has = set(before.member.classes), set(member.classes)
            yield from product(had - has or had, has - had)

    def built_splits(self, splits: Sequence[str | None]) -> dict[int, str]:
        """The old split of each incoming example that the index has, even if it was renamed or edited since.

        `splits` are the new ones. Of several copies that could be a renamed example, one in its split is taken for it.
        """
        built = {at: before.split for at, before in self.incoming.before.items()}
        if not self.left_behind:
            return built
        left: dict[str, list[Removed]] = defaultdict(list)
        for entry in self.left_behind:
            left[entry.hash].append(entry)
        new = [
            (at, member)
            for at, member in enumerate(self.incoming)
            if member.hash in left and self.is_new_image(at, member)
        ]
        renamed, old_keys = {}, set()
        for at, member in sorted(new, key=lambda each: (splits[each[0]] != left[each[1].hash][0].split, each[1].id)):
            if entries := left[member.hash]:
                entries.remove(entry := next((each for each in entries if each.split == splits[at]), entries[0]))
                renamed[at] = entry.split
                old_keys.add((entry.source, entry.key))
        return {
            at: split for at, split in built.items() if self.incoming.before[at].member.id not in old_keys
        } | renamed

    @cached_property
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


def _renamed_sources(old: Index, lists: Lists, found: FoundInputs) -> dict[str, str]:
    """A source that vanishes while another appears with its keys is that source, renamed."""
    appeared = [name for name in found.sources if name not in old.sources]
    vanished = old.sources.keys() - set(found.sources)
    if not (appeared and vanished):
        return {}
    shared: Counter[tuple[str, str]] = Counter()
    for member in (each.member for each in lists.indexed() if each.member.source in vanished):
        for name in appeared:
            if twin := found.get((name, member.key)):
                shared[member.source, name] += 2 if twin.member.hash == member.hash else 1
    renamed: dict[str, str] = {}
    for (before, after), _ in shared.most_common():
        if before not in renamed and after not in renamed.values():
            renamed[before] = after
    return renamed
