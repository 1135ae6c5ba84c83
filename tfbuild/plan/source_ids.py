"""The `source_id` of detection records: unique, stable, and exact in a float32 where tfbuild chooses it."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import compress, groupby

import numpy as np

from tfbuild.errors import TfbuildError
from tfbuild.hashing import rank
from tfbuild.model.index import REFUSED_ID, Decision, ExampleId, Member
from tfbuild.plan.changes import Changes, Dirty
from tfbuild.scan.index_table import NO_SOURCE_ID, Hashes, IndexTable, as_column, is_among
from tfbuild.scan.inputs import Inputs

_LIMIT = 2**24
_LIKELY_PROBES = 16


def assign_source_ids(
    inputs: Inputs, dirty: Dirty, changes: Changes, indexed: IndexTable, decisions: list[Decision] | None
) -> list[Decision]:
    """Numbers the incoming examples. Returns a decision for each example that does not have the id that it asks for.

    `decisions` are the old index's, or None if it predates them.
    """
    if changes.staying_count + len(changes.incoming) >= _LIMIT:
        raise TfbuildError("a detection dataset can number only 16,777,215 images. Divide it into several datasets.")
    rows = (row for row in decisions or () if row.topic == REFUSED_ID)
    earlier = {(changes.renamed.get(row.source, row.source), row.subject): row.value for row in rows}
    numbering = _Numbering(changes, None if decisions is None else earlier)
    staying = indexed.column("source_id") if len(changes.incoming) else as_column(())
    former = as_column(id for id in numbering.former if id is not None)
    ids = numbering.ids(_IdSet(staying[(staying != NO_SOURCE_ID) & ~is_among(staying, former)]))

    # An example that is away keeps its decision for its return, and one that is not dirty keeps it too.
    is_dirty = np.isin(inputs.positions(list(earlier)), dirty.inputs)
    refused = {
        id: asked for (id, asked), is_decided_anew in zip(earlier.items(), is_dirty, strict=True) if not is_decided_anew
    }
    turned_down = (member for _, member in changes.incoming.with_members(numbering.turned_down(ids)))
    refused.update((member.id, str(member.source_id)) for member in (*changes.other_source_id, *turned_down))
    changes.incoming.source_ids = ids
    return [Decision(source, REFUSED_ID, key, asked) for (source, key), asked in refused.items()]


class _IdSet:
    """A set of ids, with one bit for each that tfbuild could choose."""

    def __init__(self, ids: Hashes | None = None) -> None:
        ids = as_column(()) if ids is None else ids
        self._bits, self._large = bytearray(_LIMIT // 8), np.sort(ids[ids >= _LIMIT]).data
        small = ids[ids < _LIMIT].astype(np.intp)
        np.bitwise_or.at(np.frombuffer(self._bits, np.uint8), small >> 3, (1 << (small & 7)).astype(np.uint8))
        self._added = set[int]()

    def __contains__(self, id: int) -> bool:
        if id < _LIMIT:
            return bool(self._bits[id >> 3] >> (id & 7) & 1)
        at = bisect_left(self._large, id)
        return id in self._added or (at < len(self._large) and self._large[at] == id)

    def add(self, id: int) -> None:
        if id < _LIMIT:
            self._bits[id >> 3] |= 1 << (id & 7)
        else:
            self._added.add(id)


class _Numbering:
    """An example keeps its id until its source asks for another that is unique."""

    def __init__(self, changes: Changes, refused: Mapping[ExampleId, str] | None) -> None:
        """`refused` holds the requests that earlier builds turned down. It is None if the index did not store them."""
        self._incoming, self._refused = changes.incoming, refused
        before = ((position, each.member.source_id) for position, each in changes.incoming.before.items())
        self._had = {position: id for position, id in before if id is not None}
        self.former = {each.member.source_id for each in changes.not_staying()}  # no member that stays has these
        self._candidates = array("i")  # by position
        # These three have a row for each example that asks for an id.
        self._askers, self._asked, self._is_new_request = array("i"), array("Q"), bytearray()
        for position, member in enumerate(changes.incoming):
            self._candidates.append(_candidate(member.key))
            if member.source_id is not None:
                self._askers.append(position)
                self._asked.append(member.source_id)
                self._is_new_request.append(self._asks_anew(position, member))
        _, inverse, counts = np.unique(self._asked, return_inverse=True, return_counts=True)
        self._is_contested = (counts > 1)[inverse].tobytes()

    def _asks_anew(self, position: int, member: Member) -> bool:
        if (had := self._had.get(position)) is not None:
            if had == member.source_id or self._incoming.before[position].member.annotation == member.annotation:
                return False
            if self._refused is None:
                return (had - _candidate(member.key)) % (_LIMIT - 1) >= _LIKELY_PROBES
        return not self._refused or self._refused.get(member.id) != str(member.source_id)

    def ids(self, taken: _IdSet) -> "array[int]":
        """The id of each incoming example, given those of the members that stay."""
        count = len(self._candidates)
        ids, waiting = array("Q", [0]) * count, bytearray(b"\1") * count

        def grant(position: int, id: int) -> None:
            if waiting[position] and id not in taken:
                ids[position], waiting[position] = id, False
                if id < _LIMIT or id in self.former:  # no other example can come to want any other id
                    taken.add(id)

        asking = {position for position in compress(self._askers, self._is_new_request) if position in self._had}
        for position, id in self._had.items():
            if position not in asking:
                grant(position, id)
        requests = zip(self._askers, self._asked, self._is_new_request, self._is_contested, strict=True)
        for position, id, is_new, is_contested in requests:
            if is_new and not is_contested:
                grant(position, id)
        for position, id in self._had.items():
            grant(position, id)
        for position in self._in_order_of_choice(array("i", compress(range(count), waiting)), taken):
            id = self._candidates[position]
            while waiting[position]:
                grant(position, id)
                id = _following(id)
        return ids

    def _in_order_of_choice(self, positions: "array[int]", taken: _IdSet) -> Iterator[int]:
        """Each example takes the first free id from its candidate on, in the order of sources and keys.

        The order matters only within a run of ids that several examples try, and those runs are the same in any
        order. So a trial finds the runs, and only one run's keys are held at a time.
        """
        tried, crowded = _IdSet(), _IdSet()
        for position in positions:
            id = first = self._candidates[position]
            while id in tried or id in taken:
                crowded.add(id)
                id = _following(id)
            tried.add(id)
            if id != first:
                crowded.add(id)
        in_runs = []
        for position in positions:
            if (start := self._candidates[position]) not in crowded:
                yield position
                continue
            for _ in range(_LIMIT):
                if (previous := start - 1 or _LIMIT - 1) not in crowded:
                    break
                start = previous
            in_runs.append(start << 32 | position)
        in_runs.sort()
        for _, run in groupby(in_runs, key=lambda each: each >> 32):
            members = self._incoming.with_members(each & 0xFFFFFFFF for each in run)
            yield from (position for position, _ in sorted(members, key=lambda each: each[1].id))

    def turned_down(self, ids: "array[int]") -> Iterator[int]:
        """The examples that ask for another id than they get."""
        return (position for position, id in zip(self._askers, self._asked, strict=True) if ids[position] != id)


def _candidate(key: str) -> int:
    """Starting from a hash, two branches of a repo seldom choose the same number."""
    return rank(0, key) % (_LIMIT - 1) + 1


def _following(id: int) -> int:
    return id % (_LIMIT - 1) + 1
