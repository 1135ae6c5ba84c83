"""Meets the shares of `[splits]`: for one class of each example, or for several."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

ClassCounts = Mapping[str, Counter[str]]  # by split, then by class
_SLACK = 0.02  # how far a split may grow past its share, to take a class that it lacks


class Quotas:
    """The room that each split has left for each class, so that both the classes and the whole meet the shares."""

    def __init__(
        self, ratios: Mapping[str, float], *, fixed: ClassCounts, free: Counter[str], preferred: ClassCounts
    ) -> None:
        """`fixed` examples keep their splits. `free` ones need one, and `preferred` says where some of them are now."""
        total = sum(ratios.values())
        self._shares = {split: ratio / total for split, ratio in ratios.items()}
        self._room: dict[str, dict[str, int]] = defaultdict(dict)
        everything = free.total() + sum(fixed[split].total() for split in ratios)
        lacking = {split: share * everything - fixed[split].total() for split, share in self._shares.items()}

        needs = {name: self._whole_places(name, count, fixed) for name, count in sorted(free.items())}
        for room in self._room.values():
            for split, indexed in room.items():
                lacking[split] -= indexed
        # What rounding leaves over goes where it moves no example, and then where the whole dataset lacks most.
        for staying in (True, False):
            for name, need in needs.items():
                room = self._room[name]
                while sum(room.values()) < free[name]:
                    choices = [split for split in need if need[split] > 1e-9]
                    if staying:
                        choices = [s for s in choices if preferred[s][name] > room[s] and lacking[s] >= 0.5]
                    if not choices:
                        break
                    split = max(choices, key=lacking.__getitem__)
                    room[split] += 1
                    need[split] -= 1
                    lacking[split] -= 1
        self._places = {split: sum(room[split] for room in self._room.values()) for split in ratios}
        self._left = dict(self._places)

    def _whole_places(self, name: str, count: int, fixed: ClassCounts) -> dict[str, float]:
        """Gives each split the whole part of what it is owed of a class, and returns the fractions that remain."""
        size = count + sum(fixed[split][name] for split in self._shares)
        need = {split: share * size - fixed[split][name] for split, share in self._shares.items()}
        room = self._room[name] = {split: max(0, math.floor(owed + 1e-9)) for split, owed in need.items()}
        for _ in range(sum(room.values()) - count):  # another split is over its share
            room[min((split for split in room if room[split]), key=lambda split: need[split] - room[split])] -= 1
        return {split: need[split] - room[split] for split in need}

    def fits(self, classes: Mapping[str, int], split: str) -> bool:
        return split in self._shares and all(self._room[name][split] >= count for name, count in classes.items())

    def best(self, classes: Mapping[str, int]) -> str:
        """Where these examples, which must stay together, should go."""
        size, rooms = sum(classes.values()), [(self._room[name], count) for name, count in classes.items()]
        best, best_merit = "", None
        for split, left in self._left.items():
            fitting = 0
            for room, count in rooms:
                if (free := room[split]) > 0:
                    fitting += free if free < count else count
            merit = fitting == size, fitting > 0, left / (self._places[split] or 1)
            if best_merit is None or merit > best_merit:
                best, best_merit = split, merit
        return best

    def roomiest(self, classes: Mapping[str, int]) -> str:
        """The split with the most room for these classes, among those whose whole has room for them if any has."""

        def merit(split: str) -> tuple[bool, int]:
            return self._left[split] >= sum(classes.values()), sum(self._room[name][split] for name in classes)

        return max(self._left, key=merit)

    def take(self, classes: Mapping[str, int], split: str) -> None:
        for name, count in classes.items():
            self._room[name][split] -= count
            self._left[split] -= count


class Unit(NamedTuple):
    """Examples that must share a split."""

    size: int
    classes: tuple[str, ...]  # of each of them in turn
    preferred: str | None  # the split that they keep unless the shares need them elsewhere


class Stratification:
    """Iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), for examples that have several classes.

    The rarest class is placed first, while every split still has room, so it reaches each in proportion.
    """

    def __init__(self, ratios: Mapping[str, float], *, fixed: ClassCounts, fixed_sizes: Mapping[str, int]) -> None:
        """`fixed` counts the classes of the examples that keep their splits, and `fixed_sizes` those examples."""
        # `sum` rounds floats otherwise since Python 3.12, and every version must choose the same splits.
        self._shares = {split: ratio / math.fsum(ratios.values()) for split, ratio in ratios.items()}
        self._fixed, self._fixed_sizes = fixed, fixed_sizes

    def assign(self, units: Sequence[Unit]) -> list[str]:
        """Returns the split of each unit. They come in a shuffled order."""
        waiting = Counter(name for unit in units for name in unit.classes)
        self._owed = {name: self._owed_of(count, {s: self._fixed[s][name] for s in self._shares})
                      for name, count in waiting.items()}  # fmt: skip
        self._room = self._owed_of(sum(unit.size for unit in units), self._fixed_sizes)
        self._slack = {split: _SLACK * (room + self._fixed_sizes[split]) for split, room in self._room.items()}
        by_class: dict[str, list[int]] = defaultdict(list)
        for at, unit in enumerate(units):
            for name in dict.fromkeys(unit.classes):
                by_class[name].append(at)
        splits = [""] * len(units)
        rarest_first = sorted((count, name) for name, count in waiting.items())  # a heap
        while by_class:
            _, rarest = heapq.heappop(rarest_first)
            if rarest in by_class:  # else this entry is from when more of the class were waiting
                placed = self._place(units, by_class.pop(rarest), self._owed[rarest], splits)
                waiting.subtract(placed)
                for name in placed:
                    heapq.heappush(rarest_first, (waiting[name], name))
        self._place(units, range(len(units)), self._room, splits)  # those without a class
        return splits

    def _place(
        self, units: Sequence[Unit], positions: Sequence[int], owed: Mapping[str, float], splits: list[str]
    ) -> Counter[str]:
        """Fills in the `splits` that these units lack, and counts the classes that got one."""
        placed: list[str] = []
        for choose in (self._kept, self._best):
            for at in positions:
                unit = units[at]
                if not splits[at] and (split := choose(unit, owed)):
                    splits[at] = split
                    self._room[split] -= unit.size
                    for name in unit.classes:
                        self._owed[name][split] -= 1
                    placed += unit.classes
        return Counter(placed)

    def _owed_of(self, free: int, fixed: Mapping[str, int]) -> dict[str, float]:
        total = free + sum(fixed[split] for split in self._shares)
        return {split: round(share * total, 9) - fixed[split] for split, share in self._shares.items()}

    def _has_room(self, unit: Unit, split: str) -> bool:
        return self._room[split] + max(self._slack[split], 0.5) >= unit.size

    def _kept(self, unit: Unit, owed: Mapping[str, float]) -> str | None:
        split = unit.preferred
        return split if split in owed and split and owed[split] >= 0.5 and self._has_room(unit, split) else None

    def _best(self, unit: Unit, owed: Mapping[str, float]) -> str:
        def merit(split: str) -> tuple[bool, bool, float, float]:
            # What a split is owed of the other classes only breaks ties, as does its room.
            others = math.fsum(self._owed[name][split] for name in unit.classes) + self._room[split]
            # Going by the share lets a small split take its part all along, and not only at the end.
            need = owed[split] / self._shares[split] if owed[split] >= 1 else owed[split]
            return self._has_room(unit, split), owed[split] >= 1, round(need, 9), others / self._shares[split]

        return max(self._shares, key=merit)
