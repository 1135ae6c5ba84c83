"""Encodes the files of the index that a plan changes."""

from collections.abc import Iterator

from msgspec.structs import replace

from tfbuild.hashing import digest
from tfbuild.index.files import DECISIONS, INDEX, REMOVED, SKIPPED, IndexFiles, list_name
from tfbuild.index.format1 import encode_index, encode_list
from tfbuild.model.index import Decision, Member, Removed, Skipped
from tfbuild.model.plan import Plan


def changed_index_files(plan: Plan, old: IndexFiles) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and content, with `index.json` last because it holds the hashes of the others.

    The files are encoded one at a time, since all the lists together can be large.
    """
    index = plan.index
    for planned in plan.shards:
        if planned.members is not None:
            data = encode_list(planned.members, Member)
            shards = index.splits[planned.slot.split].shards
            shards[planned.slot.position] = replace(shards[planned.slot.position], members=digest(data))
            yield list_name(planned.slot), data
        elif planned.old_slot and planned.old_slot != planned.slot:
            yield list_name(planned.slot), old.raw_list(list_name(planned.old_slot))
    if plan.removed_list:
        index = replace(index, removed=digest(data := encode_list(plan.removed_list, Removed)))
        yield REMOVED, data
    if plan.skipped_list:
        index = replace(index, skipped=digest(data := encode_list(plan.skipped_list, Skipped)))
        yield SKIPPED, data
    if plan.decision_list:
        index = replace(index, decisions=digest(data := encode_list(plan.decision_list, Decision)))
        yield DECISIONS, data
    yield INDEX, encode_index(index)
