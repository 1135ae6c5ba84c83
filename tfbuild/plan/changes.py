"""Compares the inputs with the index, and holds the examples that a plan has to place."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress, filterfalse, product
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tfbuild.model.batches import batched, slices, take
from tfbuild.model.index import GroupOf, Index, IndexedMember, Member, Removed
from tfbuild.model.plan import Found
from tfbuild.model.settings import Config, SplitSettings
from tfbuild.plan.look_alikes import LookAlikes, signature_of
from tfbuild.plan.shards import shuffle_ranks, tie_breaks
from tfbuild.scan.index_table import (
    Hashes,
    IndexTable,
    Positions,
    as_column,
    as_sequence,
    group_hash,
    image_hash,
    is_among,
)
from tfbuild.scan.inputs import Inputs


class Group(NamedTuple):
    name: str


Constraint = str | Group  # what makes examples share a split: the picture that they show, or their group


class Pictures(dict[str, str]):
    """Gives the picture that an image shows: its own hash, or the lowest of those of its near-duplicates."""

    @classmethod
    def of(cls, groups: list[list[str]]) -> "Pictures":
        return cls((hash, lowest) for group, lowest in zip(groups, map(min, groups), strict=True) for hash in group)

    def __missing__(self, hash: str) -> str:
        return hash


def constraints_of(settings: SplitSettings, pictures: Pictures, member: Member | Removed) -> tuple[Constraint, ...]:
    group = group_of(member.key) if (group_of := settings.group_finder()) else None
    return (pictures[member.hash],) if group is None else (pictures[member.hash], Group(group))


def splits_by_constraint(
    settings: SplitSettings, pictures: Pictures, members: Iterable[tuple[Member | Removed, str]]
) -> dict[Constraint, str]:
    """The split of each picture and group. Of several splits, the first by name counts, so order decides nothing."""
    splits: dict[Constraint, str] = {}
    for member, split in members:
        for constraint in constraints_of(settings, pictures, member):
            splits[constraint] = min(split, splits.get(constraint, split))
    return splits


class Incoming:
    """The inputs that are new, or not as the index has them, in the sources' order.

    They are known by position, and only a few columns of them are in memory. Reading one unpacks it.
    """

    def __init__(self, found: Inputs, rows: Sequence[int], before: dict[int, IndexedMember]) -> None:
        """`rows` are their positions in `found`."""
        self._found, self.rows = found, rows
        self.before = before  # by position: what the index has under the same key
        self.source_ids: array[int] | None = None  # once they are assigned
        self.known: dict[str, bytes] = {}  # see `signature_of`. The index's hold on every machine, so they come first
        self.signs = False  # whether the other members keep the ones that the scan gave them

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Member]:
        return chain.from_iterable(map(self.members, slices(range(len(self)))))

    def members(self, positions: Sequence[int]) -> list[Member]:
        members = self._found.members(take(self.rows, positions))
        self._complete(members, positions)
        return members

    def inputs(self, positions: Sequence[int]) -> list[Found]:
        inputs = self._found.found(take(self.rows, positions))
        self._complete([found.member for found in inputs], positions)
        return inputs

    def with_members(self, positions: Iterable[int]) -> Iterator[tuple[int, Member]]:
        for batch in batched(positions):
            yield from zip(batch, self.members(batch), strict=True)

    def learn(self, indexed: Iterable[IndexedMember]) -> None:
        """Takes signatures from the index. Members of one hash may have different pictures, and each keeps its own."""
        self.known |= {each.member.hash: each.member.signature for each in indexed if each.member.signature}
        for member in (each.member for each in self.before.values()):
            if member.signature and self.known.get(member.hash) != member.signature:
                self.known.setdefault(member.content, member.signature)

    def gathered(self, positions: Sequence[int]) -> "Incoming":
        """Just these examples, made quick to read in this order."""
        rows = array("q", map(self.rows.__getitem__, positions))
        before = (
            {at: self.before[each] for at, each in enumerate(positions) if each in self.before} if self.before else {}
        )
        gathered = Incoming(self._found, self._found.gather(rows), before)
        gathered.known, gathered.signs = self.known, self.signs
        if self.source_ids is not None:
            gathered.source_ids = array("Q", map(self.source_ids.__getitem__, positions))
        return gathered

    def overwritten(self) -> Iterator[tuple[Member, Removed]]:
        """Each member that is another image than the index has under its key, with that one."""
        pairs = ((member, self.before[position]) for position, member in self.with_members(self.before))
        return ((member, as_removed(before)) for member, before in pairs if before.member.hash != member.hash)

    def _complete(self, members: list[Member], positions: Sequence[int]) -> None:
        if self.known or not self.signs:
            for member in members:
                member.signature = signature_of(member, self.known) or (member.signature if self.signs else b"")
        if self.source_ids is not None:
            for member, id in zip(members, take(self.source_ids, positions), strict=True):
                member.source_id = id


class Kind(NamedTuple):
    """What many examples have in common."""

    source: str
    label: str | None
    main_class: str
    split: str | None  # if the source gives one


class Order(NamedTuple):
    """An order of rows. Each function gives a number of 64 bits for each of a few rows."""

    ranks: Callable[[Sequence[int]], Sequence[int]]
    tie_breaks: Callable[[Sequence[int]], Sequence[int]]

    def key(self, row: int) -> tuple[int, int]:
        return self.ranks([row])[0], self.tie_breaks([row])[0]

    def sorted(self, rows: Sequence[int]) -> "array[int]":
        """A stable sort."""

        def column(numbers: Callable[[Sequence[int]], Sequence[int]]) -> Hashes:
            return np.fromiter(chain.from_iterable(map(numbers, slices(rows))), np.uint64, len(rows))

        order = np.argsort(ranks := column(self.ranks))
        ranks.sort()
        if (ranks[1:] == ranks[:-1]).any():
            order = np.lexsort((column(self.tie_breaks), column(self.ranks)))
        del ranks
        result = array("q", [0]) * len(rows)
        np.asarray(rows, np.int64).take(order, out=np.frombuffer(result, np.int64), mode="clip")
        return result


class Columns(Struct, kw_only=True):
    """What the planner needs of every incoming example, by position.

    A constraint is a picture or a group. Here each has a number, which is below `constraint_count`.
    """

    kinds: list[Kind]
    sizes: "array[int]"
    shuffled: Order
    targets: "array[float]"  # empty unless the examples have some
    classes: set[str]  # of the examples and of their boxes
    pictures: Pictures
    group_of: GroupOf | None
    hashes: Hashes  # of the constraints, ascending. A number is a position here, plus `image_count` for a group
    image_count: int
    numbers: "array[int]"  # each example's constraints, one after the other
    is_tied: bytes  # whether each example shares a constraint with another incoming one

    @property
    def constraint_count(self) -> int:
        return len(self.hashes)

    def tied(self) -> Iterator[int]:
        """The examples that share a constraint with another incoming one."""
        return compress(range(len(self.is_tied)), self.is_tied)

    def alike(self) -> list[int]:
        """The examples that have a near-duplicate."""
        wanted = is_among(self.hashes[: self.image_count], as_column(map(image_hash, self.pictures.values())))
        return np.flatnonzero(wanted[np.asarray(self.numbers)[:: 2 if self.group_of else 1]]).tolist()

    def constraints(self, position: int) -> Sequence[int]:
        """The example's picture, and then its group if `[splits] group` is set."""
        return self.numbers[2 * position : 2 * position + 2] if self.group_of else self.numbers[position : position + 1]

    def image(self, position: int) -> int:
        return self.numbers[2 * position if self.group_of else position]

    def is_group(self, constraint: int) -> bool:
        return constraint >= self.image_count

    def constraints_of(self, other: Member | Removed) -> list[int]:
        """The constraints that an example of the old index shares with incoming ones."""
        wanted = [(0, self.image_count, image_hash(self.pictures[other.hash]))]
        if self.group_of and (group := self.group_of(other.key)):
            wanted.append((self.image_count, len(self.hashes), group_hash(group)))
        hashes = self.hashes.data
        nearest = ((bisect_left(hashes, hash, start, end), end, hash) for start, end, hash in wanted)
        return [at for at, end, hash in nearest if at < end and hashes[at] == hash]


def columns_of(incoming: Incoming, settings: SplitSettings, pictures: Pictures, *, seed: int) -> Columns:
    count, group_of, known = len(incoming), settings.group_finder(), _Kinds()
    # The columns get their full size at once. Growing side by side, they would leave holes in the heap.
    kinds, targets, classes = [Kind("", None, "", None)] * count, array("d"), set[str]()
    sizes, ranks = array("Q", [0]) * count, array("Q", [0]) * count
    images, groups = np.empty(count, np.uint64), np.empty(count if group_of else 0, np.uint64)
    for positions in slices(range(count)):
        inputs, batch = incoming.inputs(positions), slice(positions[0], positions[-1] + 1)
        members = [found.member for found in inputs]
        kinds[batch] = [
            known[member.source, member.label, member.label or member.main_class, found.split]
            for member, found in zip(members, inputs, strict=True)
        ]
        sizes[batch] = array("Q", [member.size for member in members])
        ranks[batch] = array("Q", shuffle_ranks(seed, members))
        classes.update(*[member.boxes for member in members if member.boxes])
        targets.extend([found.target or 0 for found in inputs] if inputs[0].target is not None else ())
        hashes = [pictures[member.hash] if pictures else member.hash for member in members]
        images[batch] = array("Q", map(image_hash, hashes))
        if group_of:  # an example without a group is in one of its own
            names = (group_of(each.key) or f"\0{at}" for at, each in zip(positions, members, strict=True))
            groups[batch] = array("Q", map(group_hash, names))
    classes.update(kind.label for kind in known.values() if kind.label is not None)

    distinct: list[Hashes] = []
    numbers, is_tied = np.empty((count, 2 if group_of else 1), np.int32), np.zeros(count, bool)
    for place, column in enumerate((images, groups) if group_of else (images,)):
        order = np.argsort(column)  # `np.unique` would take twice the memory, at the peak of a build
        column.sort()
        is_first = np.ones(count + 1, bool)
        is_first[1:-1] = column[1:] != column[:-1]
        numbers[order, place] = np.cumsum(is_first[:-1], dtype=np.int32) + (sum(map(len, distinct)) - 1)
        is_tied[order] |= ~(is_first[:-1] & is_first[1:])
        del order
        distinct.append(column[is_first[:-1]])
    return Columns(
        kinds=kinds,
        sizes=sizes,
        shuffled=Order(partial(take, ranks), lambda positions: tie_breaks(incoming.members(positions))),
        targets=targets,
        classes=classes,
        pictures=pictures,
        group_of=group_of,
        hashes=np.concatenate(distinct),
        image_count=len(distinct[0]),
        numbers=array("i", numbers.tobytes()),
        is_tied=is_tied.tobytes(),
    )


class _Kinds(dict[tuple[str, str | None, str, str | None], Kind]):
    """Makes each kind once, so that a column of them costs a pointer a row."""

    def __missing__(self, values: tuple[str, str | None, str, str | None]) -> Kind:
        return self.setdefault(values, Kind(*values))


class Dirty(NamedTuple):
    """The rows that a plan has to look at. All the others are the same in the sources and in the index."""

    inputs: Positions
    members: Positions


def find_dirty(inputs: Inputs, indexed: IndexTable, *, everything: bool) -> Dirty:
    rows, is_good = indexed.column("row"), inputs.rows != 0
    if everything:
        return Dirty(np.flatnonzero(is_good), np.arange(len(rows)))
    on_one_side = np.setxor1d(inputs.rows[is_good], rows, assume_unique=True)
    return Dirty(np.flatnonzero(is_among(inputs.rows, on_one_side)), np.flatnonzero(is_among(rows, on_one_side)))


class Changes(Struct, dict=True, kw_only=True):
    """Examples are `incoming` (new, or not as the index has them), or have `departed`, or stay."""

    incoming: Incoming
    columns: Columns
    departed: list[IndexedMember]
    related: list[IndexedMember]  # those that stay, and share a picture or a group with an incoming example
    staying_count: int
    renamed: dict[str, str]  # each source's new name, by its old one
    classes: set[str]  # of all the dirty inputs
    other_source_id: list[Member]  # dirty inputs that stay, and ask for another id than they have
    look_alikes: LookAlikes

    @property
    def pictures(self) -> Pictures:
        return self.columns.pictures

    def _updates(self) -> Iterator[tuple[IndexedMember, Member]]:
        """Each incoming member that the index already has, as it was and as it is."""
        before = self.incoming.before
        return ((before[position], member) for position, member in self.incoming.with_members(before))

    def not_staying(self) -> list[IndexedMember]:
        """The members that departed, and those that are placed again."""
        return [*self.departed, *self.incoming.before.values()]

    def is_new_image(self, position: int, member: Member) -> bool:
        """Whether the index lacks this incoming image under its key."""
        return (before := self.incoming.before.get(position)) is None or not same_image(before.member, member)

    def is_unseen(self, position: int, member: Member) -> bool:
        """Whether this incoming image is new, and neither a renamed nor an edited one."""
        is_known = member.hash in self._moving or member.hash in self.look_alikes.replaced
        return self.is_new_image(position, member) and not is_known

    @cached_property
    def _moving(self) -> set[str]:
        return {entry.hash for entry in self.left_behind}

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
        return [*map(as_removed, self.departed), *(entry for _, entry in self.incoming.overwritten())]


def find_changes(
    old: Index,
    indexed: IndexTable,
    inputs: Inputs,
    dirty: Dirty,
    *,
    config: Config,
    has_source_ids: bool,
    reconsider: bool,
    removed: Callable[[], list[Removed]],
    search: Callable[[Incoming, list[IndexedMember]], LookAlikes] | None,
) -> Changes:
    """With `reconsider`, every dirty input is incoming, even if the index has it just so.

    `search` takes the incoming and the departed examples, if near-duplicates are to share a split.
    """
    renamed = _renamed_sources(old, indexed.members(dirty.members), inputs)

    def under_new_names(members: Iterable[IndexedMember]) -> Iterator[IndexedMember]:
        for each in members:
            each.member.source = renamed.get(each.member.source, each.member.source)
            yield each

    is_incoming = np.zeros(len(inputs.rows), bool)
    is_incoming[dirty.inputs] = True
    before, departed, classes, other_source_id = {}, [], set[str](), []
    for batch in batched(under_new_names(indexed.members(dirty.members))):
        pairs = list(zip(inputs.positions([each.member.id for each in batch]), batch, strict=True))
        departed += [each for at, each in pairs if at < 0]
        paired = {at: each for at, each in pairs if at >= 0}
        for (at, each), found in zip(paired.items(), inputs.found(list(paired)), strict=True):
            if reconsider or not _is_as_indexed(found, each, has_source_ids):
                before[at] = each
                continue
            is_incoming[at] = False
            classes.update(found.member.classes)
            if found.member.source_id not in (None, each.member.source_id):
                other_source_id.append(found.member)
    rows = as_sequence(np.flatnonzero(is_incoming))
    incoming = Incoming(inputs, rows, {bisect_left(rows, at): before[at] for at in sorted(before)})

    incoming.known = {each.hash: each.signature for each in (removed() if len(incoming) else ()) if each.signature}
    incoming.signs = bool(search)
    incoming.learn([*departed, *before.values()])
    departed.sort(key=lambda each: each.member.id)
    look_alikes = search(incoming, departed) if search and len(incoming) else LookAlikes()
    pictures = Pictures.of(look_alikes.groups)
    columns = columns_of(incoming, config.splits, pictures, seed=config.seed)
    related, staying_count = [], old.records - len(departed) - len(before)
    if staying_count and len(incoming):
        images, groups = np.split(columns.hashes, [columns.image_count])
        sharing = indexed.sharing(np.concatenate([images, as_column(map(image_hash, pictures))]), groups)
        others = {(each.slot, each.position) for each in (*departed, *before.values())}
        related = [each for each in under_new_names(sharing) if (each.slot, each.position) not in others]
        incoming.learn(related)
    return Changes(
        incoming=incoming,
        columns=columns,
        departed=departed,
        related=related,
        staying_count=staying_count,
        renamed=renamed,
        classes=classes | columns.classes,
        other_source_id=other_source_id,
        look_alikes=look_alikes,
    )


def as_removed(indexed: IndexedMember) -> Removed:
    member = indexed.member
    return Removed(member.source, member.key, member.hash, indexed.split, member.signature)


def same_image(before: Member, member: Member) -> bool:
    """The signatures tell where the picture is not the main file."""
    return before.hash == member.hash and len({before.signature, member.signature} - {b""}) < 2


def same_example(one: Member, other: Member) -> bool:
    return (one.hash, one.annotation, one.label, one.boxes) == (other.hash, other.annotation, other.label, other.boxes)


def _is_as_indexed(found: Found, indexed: IndexedMember, has_source_ids: bool) -> bool:
    return (
        same_example(found.member, indexed.member)
        and found.split == (indexed.split if indexed.member.split_given else None)
        and has_source_ids == (indexed.member.source_id is not None)
    )


def _renamed_sources(old: Index, dirty: Iterable[IndexedMember], found: Inputs) -> dict[str, str]:
    """A source that vanishes while another appears with its keys is that source, renamed."""
    appeared = [name for name in found.sources if name not in old.sources]
    vanished = old.sources.keys() - set(found.sources)
    if not (appeared and vanished):
        return {}
    shared: Counter[tuple[str, str]] = Counter()
    for members in batched(each.member for each in dirty if each.member.source in vanished):
        for name in appeared:
            for member, twin in zip(members, found.get([(name, each.key) for each in members]), strict=True):
                if twin:
                    shared[member.source, name] += 2 if twin.member.hash == member.hash else 1
    renamed: dict[str, str] = {}
    for (before, after), _ in shared.most_common():
        if before not in renamed and after not in renamed.values():
            renamed[before] = after
    return renamed


class Units:
    """Sets of examples that must share a split, as lists of positions. Most have one example."""

    def __init__(self, positions: Sequence[int], columns: Columns) -> None:
        """The units come in the order of `positions`, and so do the examples in each."""
        tied = array("i", filter(columns.is_tied.__getitem__, positions))
        parents = array("i", range(columns.constraint_count if tied else 0))  # a union-find forest of the constraints

        def root(constraint: int) -> int:
            while (parent := parents[constraint]) != constraint:
                parents[constraint] = parents[parent]
                constraint = parent
            return constraint

        for position in tied:
            image, *groups = columns.constraints(position)
            for group in groups:
                parents[root(image)] = root(group)
        self._next = array("i", [-1]) * len(columns.kinds)  # the following example of the same unit
        last, is_later = array("i", [-1]) * len(parents), bytearray(len(columns.kinds))
        for position in tied:
            unit = root(columns.image(position))
            if last[unit] >= 0:
                self._next[last[unit]], is_later[position] = position, True
            last[unit] = position
        self._firsts = array("i", filterfalse(is_later.__getitem__, positions))

    def __iter__(self) -> Iterator[list[int]]:
        following = self._next
        for position in self._firsts:
            unit = [position]
            while following[unit[-1]] >= 0:
                unit.append(following[unit[-1]])
            yield unit
