"""Joins the examples that must share a split."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from tfbuild.plan.incoming import Columns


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
