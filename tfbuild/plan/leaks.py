"""Finds the same picture in two splits or under two labels, and groups that span splits."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from tfbuild.model.index import Index
from tfbuild.plan.changes import Changes
from tfbuild.plan.comparison import MemberInSplit
from tfbuild.text import printable

_MOST_WARNINGS = 10


class Leak(NamedTuple):
    first: MemberInSplit
    second: MemberInSplit
    by_group: bool  # else the two are the same image, or near-duplicates


class Leaks:
    """Finds only the leaks that an arriving example takes part in, so that each is reported once.

    The incoming examples are numbered by position here, and those that stay come after them.
    """

    def __init__(self, changes: Changes, splits: Sequence[str | None]) -> None:
        """`splits` are those of the incoming examples. One that has none is refused."""
        self._changes, self._splits = changes, splits
        self._listed: list[Leak] = []
        self._count = 0
        self.any_by_group = False
        for first, second, by_group in self._pairs():
            self._count += 1
            self.any_by_group |= by_group
            if len(self._listed) < _MOST_WARNINGS:
                self._listed.append(Leak(self._example(first), self._example(second), by_group))

    def _pairs(self) -> Iterator[tuple[int, int, bool]]:
        columns, splits, related = self._changes.columns, self._splits, self._changes.related
        staying = enumerate((columns.constraints_of(each.member) for each in related), start=len(splits))
        positions = range(len(splits)) if related else columns.tied()
        arriving = ((position, columns.constraints(position)) for position in positions if splits[position])
        firsts = array("i", [-1]) * columns.constraint_count
        for number, constraints in chain(staying, arriving):
            for constraint in constraints:
                if (first := firsts[constraint]) < 0:
                    firsts[constraint] = number
                    continue
                (its_split, its_label), (split, label) = self._split_and_label(first), self._split_and_label(number)
                by_group = columns.is_group(constraint)
                if its_split != split or (its_label != label and not by_group):
                    if number < len(splits):
                        yield first, number, by_group
                    break

    def _split_and_label(self, number: int) -> tuple[str | None, str | None]:
        if number < len(self._splits):
            return self._splits[number], self._changes.columns.kinds[number].label
        staying = self._changes.related[number - len(self._splits)]
        return staying.split, staying.member.label

    def _example(self, number: int) -> MemberInSplit:
        if number < len(self._splits):
            return MemberInSplit(self._changes.incoming.members([number])[0], self._splits[number] or "")
        staying = self._changes.related[number - len(self._splits)]
        return MemberInSplit(staying.member, staying.split)

    def warnings(self, index: Index) -> list[str]:
        warnings = []
        for (one, its_split), (other, split), by_group in self._listed:
            cause = "are of one group" if by_group else "are the same image" if one.hash == other.hash else "look alike"
            how = f"in {its_split} and {split}" if its_split != split else f"as {one.label} and {other.label}"
            warnings.append(printable(f"{index.describe(*one.id)} and {index.describe(*other.id)} {cause}, {how}"))
        if self._count > _MOST_WARNINGS:
            warnings.append(f"and so are {self._count - _MOST_WARNINGS:,} more pairs")
        return warnings
