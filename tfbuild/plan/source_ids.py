"""The `source_id` of detection records: unique, stable, and exact in a float32 where tfbuild chooses it."""

from collections import Counter

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.hashing import rank
from tfbuild.model import Member

_LIMIT = 2**24


def allot_source_ids(members: list[Member], previous: list[int | None], taken: set[int]) -> list[Member]:
    """Each member asks for its `source_id`, or for nothing. It gets that if unique, else its previous one."""
    taken = set(taken)
    claims = Counter(member.source_id for member in members)
    ids: list[int | None] = [None] * len(members)

    def grant(position: int, id: int | None) -> None:
        if ids[position] is None and id is not None and id not in taken:
            ids[position] = id
            taken.add(id)

    for position, member in enumerate(members):
        if member.source_id in (None, previous[position]):
            grant(position, previous[position])
    for position, member in enumerate(members):
        if claims[member.source_id] == 1:
            grant(position, member.source_id)
    for position, id in enumerate(previous):
        grant(position, id)
    if len(taken) + ids.count(None) >= _LIMIT:
        raise TfbuildError("a detection dataset can number only 16,777,215 images. Divide it into several datasets.")
    for position in sorted((at for at, id in enumerate(ids) if id is None), key=lambda at: members[at].id):
        # Starting from a hash, two branches of a repo seldom choose the same number.
        candidate = rank(0, members[position].key)
        while ids[position] is None:
            grant(position, candidate % (_LIMIT - 1) + 1)
            candidate += 1
    return [replace(member, source_id=id) for member, id in zip(members, ids, strict=True)]
