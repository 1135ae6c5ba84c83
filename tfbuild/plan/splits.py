"""Which split each new or changed example gets. What is remembered comes first; only the rest is dealt out."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from tfbuild.config import Splits
from tfbuild.model import Found, Id, Index, Member, Removed
from tfbuild.plan.changes import Changes
from tfbuild.plan.quotas import Quotas
from tfbuild.plan.shards import shuffled

Tie = str | tuple[str]  # a content hash, or a group


def group_of(settings: Splits, key: str) -> str | None:
    match = re.search(settings.group, key) if settings.group else None
    if match is None:
        return None
    return next(filter(None, match.groups() or [match[0]]), None)


class SplitChooser:
    """Chooses for `changes.incoming`; `splits` and `refusals` are the result, by position in that list."""

    def __init__(self, settings: Splits, seed: int, old: Index, changes: Changes, removed: list[Removed]) -> None:
        self._settings, self._seed, self._old, self._changes = settings, seed, old, changes
        self._incoming = changes.incoming
        self._frozen = {split for split in settings.frozen if split in old.splits}
        self._open = {split: ratio for split, ratio in settings.ratios.items() if split not in self._frozen and ratio}
        self._new_ratios = settings.ratios != old.rules.ratios
        self._gone = [*changes.left_behind(), *removed]
        self._last_split: dict[Id, str] = {}
        for entry in reversed(self._gone):
            self._last_split[entry.source, entry.key] = entry.split
        self.splits: list[str | None] = [found.split for found in self._incoming]
        self.refusals: dict[int, str] = {}

        if len(settings.ratios) == 1:
            (only,) = settings.ratios
            self.splits = [split or only for split in self.splits]
        else:
            self._choose()
        self._guard_frozen_splits()

    def _ties(self, member: Member | Removed) -> tuple[Tie, ...]:
        group = group_of(self._settings, member.key)
        return (member.hash,) if group is None else (member.hash, (group,))

    def _choose(self) -> None:
        live = self._anchors((seat.member, seat.split) for seat in self._changes.staying())
        self._anchors(self._decided(), live)
        past = self._anchors((entry, entry.split) for entry in self._gone if self._still_valid(entry.split))
        held: dict[int, str] = {}
        for position, found in enumerate(self._incoming):
            if found.split is None and (split := self._remembered(found, live, past)):
                if self._new_ratios and split not in self._frozen:
                    held[position] = split
                else:
                    self.splits[position] = split
        self._anchors(self._decided(), live)

        free = array("q")
        units = self._units([position for position, split in enumerate(self.splits) if split is None])
        for unit in units():
            ties = [tie for position in unit for tie in self._ties(self._incoming[position].member)]
            ties.sort(key=lambda tie: isinstance(tie, tuple))  # the same bytes bind more than the same group
            anchors = (live, past) if not self._new_ratios else (live,)
            split = next((splits[tie] for splits in anchors for tie in ties if tie in splits), None)
            for position in unit:
                self.splits[position] = split
            free.extend(() if split else unit)
        if free and self._open:
            self._deal(units, free, held)

    def _remembered(self, found: Found, live: dict[Tie, str], past: dict[Tie, str]) -> str | None:
        """Bytes count for more than the key: files that are renumbered keep their splits."""
        member, seat = found.member, self._changes.seats.get(found.member.id)
        if seat and seat.member.hash == member.hash:
            valid = seat.split in self._settings.ratios if seat.member.split_given else self._still_valid(seat.split)
            return seat.split if valid else None
        split = live.get(member.hash) or past.get(member.hash)
        last = self._last_split.get(member.id)
        return split or (last if last and self._still_valid(last) else None)

    def _still_valid(self, split: str) -> bool:
        return split in self._settings.ratios or (not self._new_ratios and split in self._old.splits)

    def _decided(self) -> Iterator[tuple[Member, str]]:
        return ((found.member, split) for found, split in zip(self._incoming, self.splits, strict=True) if split)

    def _anchors(
        self, placed: Iterable[tuple[Member | Removed, str]], anchors: dict[Tie, str] | None = None
    ) -> dict[Tie, str]:
        """The split of each hash and group. Where one spans splits, the choice does not depend on any order."""
        found: dict[Tie, str] = {}
        for member, split in placed:
            for tie in self._ties(member):
                found[tie] = min(split, found.get(tie, split))
        if anchors is not None:
            anchors.update({tie: split for tie, split in found.items() if tie not in anchors})
        return found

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
        first: dict[Tie, int] = {}
        for position in positions:
            for tie in self._ties(self._incoming[position].member):
                if (other := first.setdefault(tie, position)) != position:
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
        for seat in self._changes.vacated():
            counts[seat.split][seat.member.main_class] -= not seat.member.split_given
        for member, name in self._decided():
            counts[name][member.main_class] += not member.split_given
        return counts

    def _guard_frozen_splits(self) -> None:
        """A frozen split takes back what it once had, under any name, and nothing else."""
        if not self._frozen:
            return
        vacancies = Counter((entry.hash, entry.split) for entry in self._gone)
        newcomers = []
        for position, (found, split) in enumerate(zip(self._incoming, self.splits, strict=True)):
            if split is None or split in self._frozen:
                seat = self._changes.seats.get(found.member.id)
                if (seat.split if seat else self._last_split.get(found.member.id)) != (split or ""):
                    newcomers.append(position)
                elif split and not (seat and seat.member.hash == found.member.hash):
                    vacancies[found.member.hash, split] -= 1
        for position in sorted(newcomers, key=lambda position: self._incoming[position].member.id):
            found, split = self._incoming[position], self.splits[position]
            if split and vacancies[found.member.hash, split] > 0:
                vacancies[found.member.hash, split] -= 1
                continue
            if split is None:
                cause = "is new, and every split is frozen"
            elif found.split or len(self._settings.ratios) == 1:
                cause = f'is new to the frozen split "{split}"'
            else:
                cause = f'is a copy or group-mate of an example in the frozen split "{split}"'
            self.refusals[position] = f"{cause}. Remove it, or take the split out of [splits] frozen"
            self.splits[position] = None
