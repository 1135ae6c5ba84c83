"""Encodes the files of the index that a plan changes."""

from collections.abc import Iterable, Iterator

import xxhash
from msgspec.structs import replace

from tfbuild.hashing import digest
from tfbuild.index.files import DECISIONS, INDEX, REMOVED, SKIPPED, IndexFiles, list_name
from tfbuild.index.format1 import encode_index, encode_list, encode_list_in_pieces
from tfbuild.model.index import Decision, Member, Removed, Skipped
from tfbuild.model.plan import Plan


def changed_index_files(plan: Plan, old: IndexFiles) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Yields each file's name and pieces, with `index.json` last because it holds the hashes of the others.

    A member list can be large, so it is encoded as its pieces are taken. Take them all before the next file.
    """
    index = plan.index
    for planned in plan.shards:
        if planned.members is not None:
            hasher = xxhash.xxh3_128()
            yield list_name(planned.slot), _hashed(encode_list_in_pieces(planned.members, Member), hasher)
            shards = index.splits[planned.slot.split].shards
            shards[planned.slot.position] = replace(shards[planned.slot.position], members=hasher.hexdigest())
        elif planned.old_slot and planned.old_slot != planned.slot:
            yield list_name(planned.slot), [old.raw_list(list_name(planned.old_slot))]
    if plan.removed_list:
        index = replace(index, removed=digest(data := encode_list(plan.removed_list, Removed)))
        yield REMOVED, [data]
    if plan.skipped_list:
        index = replace(index, skipped=digest(data := encode_list(plan.skipped_list, Skipped)))
        yield SKIPPED, [data]
    if plan.decision_list:
        index = replace(index, decisions=digest(data := encode_list(plan.decision_list, Decision)))
        yield DECISIONS, [data]
    yield INDEX, [encode_index(index)]


def _hashed(pieces: Iterable[bytes], hasher: xxhash.xxh3_128) -> Iterator[bytes]:
    for piece in pieces:
        hasher.update(piece)
        yield piece
