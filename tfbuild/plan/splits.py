"""Which split each new or changed example gets. What is remembered comes first; only the rest is dealt out."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Index, Member, Removed
from tfbuild.model.plan import Found
from tfbuild.plan import frozen
from tfbuild.plan.changes import Changes
from tfbuild.plan.quotas import Quotas
from tfbuild.plan.shards import shuffled
from tfbuild.plan.split_constraints import Constraint, constraints_of, group_of, repeated, splits_by_constraint


class SplitChooser:
    """Chooses for `changes.incoming`; `splits` and `refusals` are the result, by position in that list."""

    def __init__(
        self, settings: SplitSettings, seed: int, old: Index, changes: Changes, removed: list[Removed]
    ) -> None:
        self._settings, self._seed, self._old, self._changes = settings, seed, old, changes
        self._incoming = changes.incoming
        self._gone = [*changes.left_behind(), *removed]  # the latest first
        self._last_split = {(entry.source, entry.key): entry.split for entry in reversed(self._gone)}
        self._frozen = set(settings.frozen) & {*old.splits, *(entry.split for entry in removed)}
        self._open = {split: ratio for split, ratio in settings.ratios.items() if split not in self._frozen and ratio}
        self._new_ratios = settings.ratios != old.settings.ratios
        self.splits: list[str | None] = [found.split for found in self._incoming]
        self.refusals: dict[int, str] = {}

        if self._frozen:
            admitted = frozen.readmitted(self._frozen, changes, self._gone)
            self.refusals = frozen.refused(settings, self._frozen, changes, self._gone, admitted)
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

    def _choose(self) -> None:
        staying = self._anchors((indexed.member, indexed.split) for indexed in self._changes.staying())
        live = self._anchors(self._decided()) | staying
        past = self._anchors((entry, entry.split) for entry in self._gone if self._still_valid(entry.split))
        held: dict[int, str] = {}  # these stay unless the shares need them elsewhere
        returning: dict[int, str] = {}
        moving = {entry.hash for entry in self._changes.left_behind()}
        for position in self._undecided():
            member = self._incoming[position].member
            indexed = self._changes.indexed_by_id.get(member.id)
            if split := self._remembered(self._incoming[position], live, past):
                if self._new_ratios or (indexed and indexed.member.split_given):
                    held[position] = split
                elif (indexed and indexed.split == split) or member.hash in live or member.hash in moving:
                    self.splits[position] = split
                else:
                    returning[position] = split
        self._take_back(returning)
        live = self._anchors(self._decided()) | live

        free = array("q")
        units = self._units(list(self._undecided()))
        for unit in units():
            constraints = [
                constraint
                for position in unit
                for constraint in constraints_of(self._settings, self._incoming[position].member)
            ]
            constraints.sort(
                key=lambda constraint: isinstance(constraint, tuple)
            )  # the same bytes bind more than the same group
            known = (live, past) if not self._new_ratios else (live,)
            split = next(
                (splits[constraint] for splits in known for constraint in constraints if constraint in splits), None
            )
            for position in unit:
                self.splits[position] = split
            free.extend(() if split else unit)
        if free and self._open:
            self._deal(units, free, held)

    def _take_back(self, returning: dict[int, str]) -> None:
        """Gives each returning example its old split, unless its group is now in another, as after a merge."""
        groups: dict[str | None, set[str]] = defaultdict(set)
        if returning and self._settings.group:
            for member, split in (
                *((indexed.member, indexed.split) for indexed in self._changes.staying()),
                *self._decided(),
            ):
                groups[group_of(self._settings, member.key)].add(split)
        for position in sorted(returning, key=lambda position: self._incoming[position].member.id):
            group, split = group_of(self._settings, self._incoming[position].member.key), returning[position]
            if group is None or not groups[group] or split in groups[group]:
                self.splits[position] = split
                groups[group].add(split)

    def _remembered(self, found: Found, live: dict[Constraint, str], past: dict[Constraint, str]) -> str | None:
        """Bytes count for more than the key: files that are renumbered keep their splits."""
        member, indexed = found.member, self._changes.indexed_by_id.get(found.member.id)
        if indexed and indexed.member.hash == member.hash:
            on_offer = not indexed.member.split_given or indexed.split in self._settings.ratios
            return indexed.split if on_offer and self._still_valid(indexed.split) else None
        split = live.get(member.hash) or past.get(member.hash)
        last = self._last_split.get(member.id)
        return split or (last if last and self._still_valid(last) else None)

    def _still_valid(self, split: str) -> bool:
        exists = split in self._settings.ratios or (not self._new_ratios and split in self._old.splits)
        return exists and split not in self._frozen

    def _decided(self) -> Iterator[tuple[Member, str]]:
        return ((found.member, split) for found, split in zip(self._incoming, self.splits, strict=True) if split)

    def _anchors(self, placed: Iterable[tuple[Member | Removed, str]]) -> dict[Constraint, str]:
        """A frozen split draws nobody in."""
        return splits_by_constraint(self._settings, (each for each in placed if each[1] not in self._frozen))

    def _units(self, positions: list[int]) -> Callable[[], Iterator[list[int]]]:
        """Joins what shares bytes or a group. Gives a function that yields the units in shuffled order."""
        leaders: dict[int, int] = {}

        def leader(position: int) -> int:
            while (above := leaders.get(position, position)) != position:
                leaders[position] = leaders.get(above, above)
                position = above
            return position

        order = shuffled(self._seed)
        positions.sort(key=lambda position: order(self._incoming[position].member))
        first: dict[Constraint, int] = {}
        copied = repeated(self._incoming[position].member.hash for position in positions)
        for position in positions:
            for constraint in constraints_of(self._settings, self._incoming[position].member):
                if (isinstance(constraint, tuple) or constraint in copied) and (
                    other := first.setdefault(constraint, position)
                ) != position:
                    leaders[leader(position)] = leaders.setdefault(leader(other), leader(other))
        joined: dict[int, list[int]] = defaultdict(list)
        for position in positions:
            if position in leaders:
                joined[leader(position)].append(position)
        led_by = {unit[0]: unit for unit in joined.values()}
        starts = array("q", (position for position in positions if position in led_by or position not in leaders))
        return lambda: (led_by.get(position) or [position] for position in starts)

    def _deal(self, units: Callable[[], Iterator[list[int]]], free: "array[int]", held: dict[int, str]) -> None:
        def main_class(position: int) -> str:
            return self._incoming[position].member.main_class

        now_held: dict[str, Counter[str]] = defaultdict(Counter)
        for position in free:
            if position in held:
                now_held[held[position]][main_class(position)] += 1
        quotas = Quotas(self._open, self._chosen_counts(), Counter(map(main_class, free)), now_held)
        for keeping in (True, False) if held else (False,):
            for unit in units():
                if self.splits[unit[0]] is None:
                    classes = Counter(map(main_class, unit)) if len(unit) > 1 else {main_class(unit[0]): 1}
                    split = next((held[at] for at in unit if at in held), "") if keeping else quotas.best(classes)
                    if not keeping or quotas.fits(classes, split):
                        quotas.take(classes, split)
                        for position in unit:
                            self.splits[position] = split

    def _chosen_counts(self) -> dict[str, Counter[str]]:
        """The examples that count towards the ratios, and whose split is settled."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for name, split in self._old.splits.items():
            counts[name] = Counter(split.classes) - Counter(split.given)
        for indexed in self._changes.vacated():
            counts[indexed.split][indexed.member.main_class] -= not indexed.member.split_given
        for member, name in self._decided():
            counts[name][member.main_class] += not member.split_given
        return counts
