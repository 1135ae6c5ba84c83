"""Finds the groups of near-duplicates among signatures.

Two frames of a fixed camera can be nearer to each other than a photo is to its watermarked copy, so no one distance
serves. The search therefore looks at each *neighbourhood*, which is a set of images connected by loose resemblance. In
a small one, or one that is mostly copies of one picture, near images form a group. Any other is a set in which
everything looks alike, and there only plain copies do.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tfbuild.similarity.candidates import Candidates, Hashed, tables
from tfbuild.similarity.comparison import BATCH, best_turns, coefficients_of, differ_in_one_spot, distances, turned
from tfbuild.similarity.components import Components, Positions, divide

NEAR = 0.16  # the closest of three million pairs of unrelated photos are 0.40 apart

_NEIGHBOURS = 0.3  # like NEAR and the next two, a distance
_COPIES = (0.008, 0.001)  # resized copies, and those that were only compressed again
_SAME_PICTURE = 0.04
_FEW = 24  # a neighbourhood up to this size is never taken for a set in which everything looks alike
_MOST = 128  # distinct signatures in a group
_PROBES = 4  # the members that are tried as the original of the others
_MOST_ROUNDS = 5  # of following links outwards, before searching everything is quicker
_TABLES_FOR_COPIES = 16  # plain copies share a bucket so often that the other tables would add little
_FULLY_LINKED = 32


def similar_pairs(signatures: Sequence[bytes], among: Sequence[int] | None = None) -> list[tuple[int, int]]:
    """Returns the links between near-duplicates, in order, each as two positions with the lower first.

    Any two of a group are linked. To bound their number, all but the first 32 of equal signatures link only to the
    first. With `among`, only the links that touch those positions are returned, which takes far less time.
    """
    links: list[tuple[int, int]] = []
    for group in similar_groups(signatures, among):
        equal = _by_signature(signatures, group)
        links += combinations(sorted(at for positions in equal for at in positions[:_FULLY_LINKED]), 2)
        links += ((positions[0], at) for positions in equal for at in positions[_FULLY_LINKED:])
    wanted = None if among is None else set(among)
    return sorted(link for link in links if wanted is None or not wanted.isdisjoint(link))


def similar_groups(signatures: Sequence[bytes], among: Sequence[int] | None = None) -> list[list[int]]:
    """Returns the positions in each group, in order. With `among`, only the groups that hold one of those."""
    if among is not None and not any(signatures[at] for at in among):
        return []
    numbers: dict[bytes, int] = {b"": -1}
    number_at = np.fromiter((numbers.setdefault(each, len(numbers) - 1) for each in signatures), np.intp)
    distinct = list(numbers)[1:]
    del numbers
    wanted = None if among is None else np.setdiff1d(number_at[list(among)], [-1])
    names = np.arange(len(distinct))
    for members in _Search(distinct).groups(wanted):
        names[members] = members[0]
    positions = np.flatnonzero(number_at >= 0)
    if wanted is not None:
        positions = positions[np.isin(names[number_at[positions]], names[wanted])]
    return sorted(group.tolist() for group in divide(positions, names[number_at[positions]]))


def near(signature: bytes, signatures: Sequence[bytes]) -> dict[int, float]:
    """Compares one signature with all the others. Returns the distance of each that is near, by its position."""
    positions = [at for at, other in enumerate(signatures) if other] if signature else []
    found: dict[int, float] = {}
    for start in range(0, len(positions), BATCH):
        batch = positions[start : start + BATCH]
        others, one = coefficients_of([signatures[at] for at in batch]), coefficients_of([signature] * len(batch))
        least = distances(turned(one, best_turns(one, others)), others)
        found |= {batch[at]: float(least[at]) for at in np.flatnonzero(least <= NEAR)}
    return found


def _by_signature(signatures: Sequence[bytes], positions: Iterable[int]) -> list[list[int]]:
    found: dict[bytes, list[int]] = {}
    for at in positions:
        found.setdefault(signatures[at], []).append(at)
    return list(found.values())


class _Search:
    """The components that distinct signatures form at each distance."""

    def __init__(self, signatures: Sequence[bytes]) -> None:
        self._signatures = signatures
        self._coefficients = coefficients_of(signatures)
        self._hashed = Hashed(self._coefficients)
        self._all = np.arange(len(signatures))
        self._neighbourhoods, self._near = Components(len(signatures)), Components(len(signatures))
        self._copies = [Components(len(signatures)) for _ in _COPIES]

    def groups(self, wanted: Positions | None) -> Iterator[Positions]:
        for neighbourhood in self._neighbourhoods.divide(self._explore(wanted)):
            if self._may_be_a_group(neighbourhood, _SAME_PICTURE):
                yield from self._near.divide(neighbourhood)
            else:
                yield from self._plain_copies(neighbourhood)

    def _explore(self, wanted: Positions | None) -> Positions:
        """Finds every link that decides the groups of the wanted signatures, and returns their neighbourhoods."""
        if wanted is not None:
            explored = new = wanted
            for _ in range(_MOST_ROUNDS):
                self._link_all(new)
                # Once a neighbourhood is known to be too large for a group, only the plain copies in it matter.
                is_large = self._neighbourhoods.sizes()[wanted] > _MOST
                reached = np.union1d(
                    self._neighbourhoods.joined_with(wanted[~is_large]), self._copies[0].joined_with(wanted[is_large])
                )
                new, explored = np.setdiff1d(reached, explored), np.union1d(reached, explored)
                if not len(new):
                    return self._neighbourhoods.joined_with(wanted)
                if len(new) * 2 > len(self._all):
                    break
        self._link_all(None)
        return self._all

    def _link_all(self, near: Positions | None) -> None:
        """Skips the pairs that can add nothing: known plain copies, and later those of a large neighbourhood."""
        closest, neighbourhoods = self._copies[-1], self._neighbourhoods
        for table in tables()[:_TABLES_FOR_COPIES]:
            for pairs in self._hashed.candidates(table, near):
                self._link(pairs, closest.are_joined(pairs.first, pairs.second), for_copies=True)
        is_large = neighbourhoods.sizes() > _MOST
        for table in tables()[_TABLES_FOR_COPIES:]:
            for pairs in self._hashed.candidates(table, near):
                skipped = is_large[pairs.first] & neighbourhoods.are_joined(pairs.first, pairs.second)
                self._link(pairs, skipped | closest.are_joined(pairs.first, pairs.second), for_copies=False)

    def _link(self, pairs: Candidates, skipped: NDArray[np.bool_], *, for_copies: bool) -> None:
        if skipped.all():
            return
        first, second, first_turns, second_turns = Candidates._make(column[~skipped] for column in pairs)
        a, b = self._coefficients.take(first, axis=0), self._coefficients.take(second, axis=0)
        unlike = np.flatnonzero(first_turns != second_turns)
        a[unlike], b[unlike] = turned(a[unlike], first_turns[unlike]), turned(b[unlike], second_turns[unlike])
        distance = distances(a, b)
        for components, limit in ((self._neighbourhoods, _NEIGHBOURS), (self._near, NEAR)):
            components.join(first[distance <= limit], second[distance <= limit])
        if not for_copies:
            return
        close = np.flatnonzero(distance <= _COPIES[0])
        close = close[~differ_in_one_spot(a[close], b[close])]
        for components, limit in zip(self._copies, _COPIES, strict=True):
            linked = close[distance[close] <= limit]
            components.join(first[linked], second[linked])

    def _plain_copies(self, positions: Positions, level: int = 0) -> Iterator[Positions]:
        for members in self._copies[level].divide(positions):
            if self._may_be_a_group(members, _COPIES[level]):
                yield members
            elif level + 1 < len(_COPIES):
                yield from self._plain_copies(members, level + 1)

    def _may_be_a_group(self, members: Positions, limit: float) -> bool:
        """Whether the members are few, or half of them are copies of one."""
        if not _FEW < len(members) <= _MOST:
            return len(members) <= _FEW
        all_of_them = self._coefficients[members]
        for probe in sorted(members.tolist(), key=self._signatures.__getitem__)[:: len(members) // _PROBES]:
            one = np.broadcast_to(self._coefficients[probe], all_of_them.shape)
            aligned = turned(all_of_them, best_turns(all_of_them, one))
            copies = (distances(aligned, one) <= limit) & ~differ_in_one_spot(aligned, one)
            if np.count_nonzero(copies) * 2 >= len(members):
                return True
        return False
