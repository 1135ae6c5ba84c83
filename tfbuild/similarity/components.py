"""Joins positions into connected components, many links at a time."""

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]


class Components:
    """A union-find over `range(count)`. A component is named by its least position."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def names(self, positions: Positions) -> Positions:
        names = self._parents[positions]
        while not np.array_equal(above := self._parents[names], names):
            self._parents[names] = names = self._parents[above]  # halves each path
        self._parents[positions] = names
        return names

    def join(self, first: Positions, second: Positions) -> None:
        while len(first):
            first, second = self.names(first), self.names(second)
            apart = first != second
            first, second = np.minimum(first, second)[apart], np.maximum(first, second)[apart]
            self._parents[second] = first

    def are_joined(self, first: Positions, second: Positions) -> NDArray[np.bool_]:
        joined: NDArray[np.bool_] = self.names(first) == self.names(second)
        return joined

    def sizes(self) -> Positions:
        """The size of each position's component."""
        names = self.names(np.arange(len(self._parents)))
        return np.bincount(names)[names]

    def joined_with(self, positions: Positions) -> Positions:
        names = self.names(np.arange(len(self._parents)))
        return np.flatnonzero(np.isin(names, names[positions]))

    def divide(self, positions: Positions) -> list[Positions]:
        return divide(positions, self.names(positions))


def divide(positions: Positions, names: Positions) -> list[Positions]:
    """Returns the positions that share each name, and leaves out those that are alone."""
    order = np.argsort(names, kind="stable")
    _, starts, sizes = np.unique(names[order], return_index=True, return_counts=True)
    shared = sizes > 1
    return [positions[order[at : at + size]] for at, size in zip(starts[shared], sizes[shared], strict=True)]
