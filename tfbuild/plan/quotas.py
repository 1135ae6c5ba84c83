"""Works out how many examples of each class each split should get, so that classes and the whole meet the shares."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

ClassCounts = Mapping[str, Counter[str]]  # by split, then by class


class Quotas:
    """The room that each split has left for each class."""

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

    def take(self, classes: Mapping[str, int], split: str) -> None:
        for name, count in classes.items():
            self._room[name][split] -= count
            self._left[split] -= count
