"""Chooses the split of each incoming example.

In order of priority, an example gets the split that its source gives, the one that it had before, the one that an
identical image or its group has, and otherwise the one that is furthest below its share.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Index, Member, Removed
from tfbuild.plan import frozen
from tfbuild.plan.changes import Changes
from tfbuild.plan.quotas import Quotas
from tfbuild.plan.shards import shuffled
from tfbuild.plan.split_constraints import Constraint, Group, constraints_of, group_of, repeated, splits_by_constraint

Splits = dict[Constraint, str]


class SplitChooser:
    """Chooses when it is made. `splits` and `refusals` are the result, by position in `changes.incoming`."""

    def __init__(
        self, settings: SplitSettings, *, seed: int, old: Index, changes: Changes, removed: list[Removed]
    ) -> None:
        self._settings, self._seed, self._old, self._changes = settings, seed, old, changes
        self._members = [found.member for found in changes.incoming]
        self._gone = [*changes.left_behind(), *removed]  # the latest first
        self._last_split = {(entry.source, entry.key): entry.split for entry in reversed(self._gone)}
        self._frozen = set(settings.frozen) & {*old.splits, *(entry.split for entry in removed)}
        self._open = {split: ratio for split, ratio in settings.ratios.items() if split not in self._frozen and ratio}
        self._new_ratios = settings.ratios != old.settings.ratios
        self._preferred: dict[int, str] = {}  # the splits that examples keep unless the shares need them elsewhere
        self.splits: list[str | None] = [found.split for found in changes.incoming]
        self.refusals: dict[int, str] = {}

        if self._frozen:
            admitted = frozen.readmitted(self._frozen, changes, self._gone)
            self.refusals = frozen.refused(settings, self._frozen, changes=changes, gone=self._gone, admitted=admitted)
            for position in (*admitted, *self.refusals):
                self.splits[position] = admitted.get(position)
        if len(settings.ratios) > 1:
            self._choose()
        for position in self._undecided():
            if len(settings.ratios) == 1 and self._open:
                (self.splits[position],) = self._open
            else:
                self.refusals[position] = f"is new, and every split that it could go to is frozen. {frozen.REMEDY}"

    def _undecided(self) -> Iterator[int]:
        return (at for at, split in enumerate(self.splits) if split is None and at not in self.refusals)

    def _decided(self) -> Iterator[tuple[Member, str]]:
        return ((member, split) for member, split in zip(self._members, self.splits, strict=True) if split)

    def _constrained(self, members: Iterable[tuple[Member | Removed, str]]) -> Splits:
        """New examples are never assigned to a frozen split, even when a duplicate of them is in it."""
        return splits_by_constraint(self._settings, (each for each in members if each[1] not in self._frozen))

    def _choose(self) -> None:
        present = self._constrained(self._decided()) | self._constrained(self._changes.staying_in_splits())
        past = self._constrained((entry, entry.split) for entry in self._gone if self._still_valid(entry.split))
        self._keep_earlier_splits(present, past)
        present = self._constrained(self._decided()) | present
        known = (present,) if self._new_ratios else (present, past)

        units = _Units(self._members, list(self._undecided()), self._settings, self._seed)
        free = array("q")
        for unit in units:
            constraints = [each for at in unit for each in constraints_of(self._settings, self._members[at])]
            constraints.sort(key=lambda each: isinstance(each, Group))  # identical bytes count for more than a group
            split = next((splits[each] for splits in known for each in constraints if each in splits), None)
            for position in unit:
                self.splits[position] = split
            free.extend(() if split else unit)
        if free and self._open:
            self._fill_shares(units, free)

    def _keep_earlier_splits(self, present: Splits, past: Splits) -> None:
        returning: dict[int, str] = {}
        moving = {entry.hash for entry in self._changes.left_behind()}
        present, members = dict(present), self._members
        known = [at for at in self._undecided() if self._earlier_split(members[at], present, past)]
        # Copies of one image follow the first of them, so those whose bytes did not change go first.
        for position in sorted(known, key=lambda at: (self._changes.is_new_image(members[at]), members[at].id)):
            member = members[position]
            split = self._earlier_split(member, present, past) or ""
            before = self._changes.indexed.get(member.id)
            if self._new_ratios or (before and before.member.split_given):
                self._preferred[position] = split
            elif (before and before.split == split) or member.hash in present or member.hash in moving:
                self.splits[position] = split
                present.setdefault(member.hash, split)
            else:
                returning[position] = split
        self._take_back(returning, present)

    def _earlier_split(self, member: Member, present: Splits, past: Splits) -> str | None:
        """Bytes count for more than the key, so files that are renumbered keep their splits."""
        before = self._changes.indexed.get(member.id)
        if before and before.member.hash == member.hash:
            has_share = not before.member.split_given or before.split in self._settings.ratios
            return before.split if has_share and self._still_valid(before.split) else None
        last = self._last_split.get(member.id)
        return present.get(member.hash) or past.get(member.hash) or (last if last and self._still_valid(last) else None)

    def _still_valid(self, split: str) -> bool:
        exists = split in self._settings.ratios or (not self._new_ratios and split in self._old.splits)
        return exists and split not in self._frozen

    def _take_back(self, returning: dict[int, str], present: Splits) -> None:
        """Gives each returning example its old split, unless its group or a copy is now in another."""
        groups: dict[str | None, set[str]] = defaultdict(set)
        if returning and self._settings.group:
            for member, split in (*self._changes.staying_in_splits(), *self._decided()):
                groups[group_of(self._settings, member.key)].add(split)
        for position in sorted(returning, key=lambda position: self._members[position].id):
            member, split = self._members[position], returning[position]
            group = group_of(self._settings, member.key)
            fits_group = group is None or not groups[group] or split in groups[group]
            if fits_group and present.setdefault(member.hash, split) == split:
                self.splits[position] = split
                groups[group].add(split)

    def _fill_shares(self, units: "_Units", free: "array[int]") -> None:
        """Assigns the `free` examples so that each class meets the shares, and as few as possible move."""

        def main_class(position: int) -> str:
            return self._members[position].main_class

        preferred = self._preferred
        staying_if_possible: dict[str, Counter[str]] = defaultdict(Counter)
        for position in filter(preferred.__contains__, free):
            staying_if_possible[preferred[position]][main_class(position)] += 1
        quotas = Quotas(
            self._open, fixed=self._fixed_counts(), free=Counter(map(main_class, free)), preferred=staying_if_possible
        )
        for keeping in (True, False) if preferred else (False,):
            for unit in units:
                if self.splits[unit[0]] is not None:
                    continue
                classes = Counter(map(main_class, unit)) if len(unit) > 1 else {main_class(unit[0]): 1}
                split = next((preferred[at] for at in unit if at in preferred), "") if keeping else quotas.best(classes)
                if not keeping or quotas.fits(classes, split):
                    quotas.take(classes, split)
                    for position in unit:
                        self.splits[position] = split

    def _fixed_counts(self) -> dict[str, Counter[str]]:
        """Counts the examples that already have a split, by split and class. Splits that sources give do not count."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for name, split in self._old.splits.items():
            counts[name] = Counter(split.classes) - Counter(split.given)
        for before in self._changes.not_staying():
            if not before.member.split_given:
                counts[before.split][before.member.main_class] -= 1
        for member, name in self._decided():
            if not member.split_given:
                counts[name][member.main_class] += 1
        return counts


class _Units:
    """Sets of examples that must share a split, as lists of positions, in shuffled order. Most have one example."""

    def __init__(self, members: list[Member], positions: list[int], settings: SplitSettings, seed: int) -> None:
        self._parents: dict[int, int] = {}  # a union-find forest of only the examples that are not alone
        order = shuffled(seed)
        positions.sort(key=lambda position: order(members[position]))
        first: dict[Constraint, int] = {}
        copied = repeated(members[position].hash for position in positions)
        for position in positions:
            for constraint in constraints_of(settings, members[position]):
                is_shared = isinstance(constraint, Group) or constraint in copied
                if is_shared and (other := first.setdefault(constraint, position)) != position:
                    root = self._root(other)
                    self._parents[self._root(position)] = self._parents.setdefault(root, root)
        joined: dict[int, list[int]] = defaultdict(list)
        for position in filter(self._parents.__contains__, positions):
            joined[self._root(position)].append(position)
        self._by_first = {unit[0]: unit for unit in joined.values()}
        self._firsts = array("q", (at for at in positions if at in self._by_first or at not in self._parents))

    def _root(self, position: int) -> int:
        while (parent := self._parents.get(position, position)) != position:
            self._parents[position] = self._parents.get(parent, parent)
            position = parent
        return position

    def __iter__(self) -> Iterator[list[int]]:
        return (self._by_first.get(position) or [position] for position in self._firsts)
