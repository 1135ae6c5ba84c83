"""The `source_id` of detection records: unique, stable, and exact in a float32 where tfbuild chooses it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.hashing import rank
from tfbuild.model.index import Decision, ExampleId, Member
from tfbuild.model.plan import ScanResult
from tfbuild.plan.changes import Changes

_REFUSED = "source_id was taken"  # the topic of a decision, whose value is the number that the example asked for
_LIMIT = 2**24
_LIKELY_PROBES = 16


class SourceIds(NamedTuple):
    members: list[Member]  # the incoming ones, with their ids
    decisions: list[Decision]  # one for each example that does not have the id that it asks for


def assign_source_ids(scanned: ScanResult, changes: Changes, decisions: list[Decision] | None) -> SourceIds:
    """`decisions` are the old index's, or None if it predates them."""
    rows = (row for row in decisions or () if row.topic == _REFUSED)
    refused = {(changes.renamed.get(row.source, row.source), row.subject): row.value for row in rows}
    members = _with_ids(changes, None if decisions is None else refused)
    return SourceIds(members, _refused_requests(scanned, changes, members, refused))


def _with_ids(changes: Changes, refused: Mapping[ExampleId, str] | None) -> list[Member]:
    """The incoming members with their ids. One keeps its id until its source asks for another that is unique.

    `refused` holds the requests that earlier builds turned down. It is None if the index did not store them.
    """
    members = [found.member for found in changes.incoming]
    before = [indexed.member if (indexed := changes.indexed.get(member.id)) else None for member in members]
    taken = {indexed.member.source_id for indexed in changes.staying() if indexed.member.source_id is not None}
    claims = Counter(member.source_id for member in members)
    ids: list[int | None] = [None] * len(members)

    def grant(position: int, id: int | None) -> None:
        if ids[position] is None and id is not None and id not in taken:
            ids[position] = id
            taken.add(id)

    def asks_anew(member: Member, was: Member | None) -> bool:
        if member.source_id is None:
            return False
        if was and was.source_id is not None:
            if was.source_id == member.source_id or was.annotation == member.annotation:
                return False
            if refused is None:
                return (was.source_id - _candidate(member.key, 0)) % (_LIMIT - 1) >= _LIKELY_PROBES
        return (refused or {}).get(member.id) != str(member.source_id)

    asking = [asks_anew(member, was) for member, was in zip(members, before, strict=True)]
    for position, was in enumerate(before):
        if was and not asking[position]:
            grant(position, was.source_id)
    for position, member in enumerate(members):
        if asking[position] and claims[member.source_id] == 1:
            grant(position, member.source_id)
    for position, was in enumerate(before):
        grant(position, was.source_id if was else None)
    if len(taken) + ids.count(None) >= _LIMIT:
        raise TfbuildError("a detection dataset can number only 16,777,215 images. Divide it into several datasets.")
    for position in sorted((at for at, id in enumerate(ids) if id is None), key=lambda at: members[at].id):
        probe = 0
        while ids[position] is None:
            grant(position, _candidate(members[position].key, probe))
            probe += 1
    return [replace(member, source_id=id) for member, id in zip(members, ids, strict=True)]


def _candidate(key: str, probe: int) -> int:
    """Starting from a hash, two branches of a repo seldom choose the same number."""
    return (rank(0, key) + probe) % (_LIMIT - 1) + 1


def _refused_requests(
    scanned: ScanResult, changes: Changes, assigned: list[Member], earlier: Mapping[ExampleId, str]
) -> list[Decision]:
    refused = dict(earlier)  # an example that is away keeps its own, for its return
    now = {member.id: member for member in assigned}
    for member in (found.member for found in scanned.found):
        has = (now.get(member.id) or changes.indexed[member.id].member).source_id
        refused.pop(member.id, None)
        if member.source_id not in (None, has):
            refused[member.id] = str(member.source_id)
    return [Decision(source, _REFUSED, key, asked) for (source, key), asked in refused.items()]
