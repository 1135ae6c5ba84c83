"""The examples that a plan has to place. They are known by position, and only a few columns of them are in memory."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from xxhash import xxh3_128_digest

from tfbuild.config.settings import SplitSettings
from tfbuild.model.columns import DigestIndex, Order, batched, slices, take
from tfbuild.model.index import IndexedMember, Member, Removed
from tfbuild.model.plan import Found, FoundInputs
from tfbuild.plan.shards import shuffle_ranks, tie_breaks
from tfbuild.plan.split_constraints import Pictures, group_finder


class Incoming:
    """The inputs that are new, or not as the index has them, in the sources' order. Reading one unpacks it."""

    def __init__(self, found: FoundInputs, rows: Sequence[int], before: dict[int, IndexedMember]) -> None:
        """`rows` are their positions in `found`."""
        self._found, self.rows = found, rows
        self.before = before  # by position: what the index has under the same key
        self.source_ids: array[int] | None = None  # once they are assigned

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Member]:
        return chain.from_iterable(map(self.members, slices(range(len(self)))))

    def members(self, positions: Sequence[int]) -> list[Member]:
        members = self._found.members(take(self.rows, positions))
        self._number(members, positions)
        return members

    def inputs(self, positions: Sequence[int]) -> list[Found]:
        inputs = self._found.inputs(take(self.rows, positions))
        self._number((found.member for found in inputs), positions)
        return inputs

    def with_members(self, positions: Iterable[int]) -> Iterator[tuple[int, Member]]:
        for batch in batched(positions):
            yield from zip(batch, self.members(batch), strict=True)

    def gathered(self, positions: Sequence[int]) -> "Incoming":
        """Just these examples, made quick to read in this order."""
        rows = positions if self.rows == range(len(self)) else array("q", map(self.rows.__getitem__, positions))
        before = (
            {at: self.before[each] for at, each in enumerate(positions) if each in self.before} if self.before else {}
        )
        gathered = Incoming(self._found, self._found.gather(rows), before)
        if self.source_ids is not None:
            gathered.source_ids = array("Q", map(self.source_ids.__getitem__, positions))
        return gathered

    def _number(self, members: Iterable[Member], positions: Sequence[int]) -> None:
        if self.source_ids is not None:
            for member, id in zip(members, take(self.source_ids, positions), strict=True):
                member.source_id = id


class Kind(NamedTuple):
    """What many examples have in common."""

    source: str
    label: str | None
    main_class: str
    split: str | None  # if the source gives one


class Columns:
    """What the planner needs of every incoming example, by position.

    A constraint is a picture or a group. Here each has a number, which is below `constraint_count`.
    """

    def __init__(
        self, incoming: Incoming, settings: SplitSettings, pictures: Pictures, *, seed: int, has_history: bool
    ) -> None:
        """Without `has_history`, the index knows of no other examples, so `constraints_of` is not needed."""
        count = len(incoming)
        # The columns get their full size at once. Growing side by side, they would leave holes in the heap.
        self.kinds = [Kind("", None, "", None)] * count
        self.sizes = array("Q", [0]) * count
        self.ranks, self.tie_breaks = array("Q", [0]) * count, array("Q", [0]) * count  # of the shuffled order
        self.classes: set[str] = set()  # of the examples and of their boxes
        self.targets = array("d")  # empty unless the examples have some
        self._group_of, self._pictures = group_finder(settings), pictures
        self._width = 2 if self._group_of else 1  # the constraints of each example
        row_bytes = 16 * self._width
        kinds, digests = _Kinds(), bytearray(row_bytes * count)
        for positions in slices(range(count)):
            inputs, run = incoming.inputs(positions), slice(positions[0], positions[-1] + 1)
            members = [found.member for found in inputs]
            self.kinds[run] = [
                kinds[member.source, member.label, member.label or member.main_class, found.split]
                for member, found in zip(members, inputs, strict=True)
            ]
            self.sizes[run] = array("Q", [member.size for member in members])
            self.ranks[run] = array("Q", shuffle_ranks(seed, members))
            self.tie_breaks[run] = array("Q", tie_breaks(members))
            self.classes.update(*[member.boxes for member in members if member.boxes])
            if inputs[0].target is not None:
                self.targets.extend([found.target or 0 for found in inputs])
            digests[run.start * row_bytes : run.stop * row_bytes] = self._digests(positions, members)
        self.classes.update(kind.label for kind in kinds.values() if kind.label is not None)

        index = DigestIndex(digests)
        self._constraints, self.constraint_count = index.firsts, len(index.firsts)
        self._index = index if has_history else None
        shared = index.shared()
        # Whether each example shares a constraint with another incoming one.
        self.is_tied = bytearray(map(max, shared[::2], shared[1::2])) if self._group_of else shared

    def _digests(self, positions: Sequence[int], members: list[Member]) -> bytes:
        """The digest of each constraint of these examples. One without a group is in a group of its own."""
        hashes = [member.hash for member in members]
        pictures = list(map(self._pictures.__getitem__, hashes)) if self._pictures else hashes
        if (group_of := self._group_of) is None:
            return bytes.fromhex("".join(pictures))
        return b"".join(
            bytes.fromhex(picture) + _group_digest(group_of(member.key) or position)
            for position, member, picture in zip(positions, members, pictures, strict=True)
        )

    @property
    def shuffled(self) -> Order:
        return Order(partial(take, self.ranks), partial(take, self.tie_breaks))

    def tied(self) -> Iterator[int]:
        """The examples that share a constraint with another incoming one."""
        return compress(range(len(self.is_tied)), self.is_tied)

    def constraints(self, position: int) -> Sequence[int]:
        """The example's picture, and then its group if `[splits] group` is set."""
        return self._constraints[position * self._width : (position + 1) * self._width]

    def image(self, position: int) -> int:
        return self._constraints[position * self._width]

    def is_group(self, constraint: int) -> bool:
        return constraint % self._width == 1

    def constraints_of(self, other: Member | Removed) -> list[int]:
        """The constraints that an example of the old index shares with incoming ones."""
        assert self._index is not None
        digests = [bytes.fromhex(self._pictures[other.hash])]
        if self._group_of and (group := self._group_of(other.key)):
            digests.append(_group_digest(group))
        return [number for number in map(self._index.find, digests) if number is not None]


class _Kinds(dict[tuple[str, str | None, str, str | None], Kind]):
    """Makes each kind once, so that a column of them costs a pointer a row."""

    def __missing__(self, values: tuple[str, str | None, str, str | None]) -> Kind:
        return self.setdefault(values, Kind(*values))


def _group_digest(group: str | int) -> bytes:
    return xxh3_128_digest(repr(group).encode())
