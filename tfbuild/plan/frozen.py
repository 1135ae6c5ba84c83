"""A frozen split takes back what it once had, under any name, and nothing else. Nor may its examples be copied."""

from collections import Counter, defaultdict

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Removed
from tfbuild.plan.changes import Changes, as_removed
from tfbuild.plan.split_constraints import constraints_of, splits_by_constraint

REMEDY = "Remove it, or take the split out of [splits] frozen"


def readmitted(frozen: set[str], changes: Changes, gone: list[Removed]) -> dict[int, str]:
    """The incoming examples that belong in a frozen split, by position. Each old seat is taken at most once."""
    vacancies = Counter((entry.hash, entry.split) for entry in gone if entry.split in frozen)
    last = {(entry.source, entry.key): entry for entry in reversed(gone)}
    splits_of: dict[str, set[str]] = defaultdict(set)
    for entry in (*gone, *map(as_removed, changes.indexed_by_id.values())):
        splits_of[entry.hash].add(entry.split)
    arriving = {found.member.hash for found in changes.incoming}

    def has_the_same_key_and_bytes(position: int) -> bool:
        member = changes.incoming[position].member
        return member.id in last and last[member.id].hash == member.hash

    order = sorted(range(len(changes.incoming)), key=lambda position: changes.incoming[position].member.id)
    admitted = {}
    for position in sorted(order, key=has_the_same_key_and_bytes, reverse=True):
        found = changes.incoming[position]
        member, open_to_it = found.member, frozen if found.split is None else frozen & {found.split}
        indexed = changes.indexed_by_id.get(member.id)
        if indexed and indexed.member.hash == member.hash:
            split = indexed.split
        elif split := next((each for each in sorted(open_to_it) if vacancies[member.hash, each]), ""):
            vacancies[member.hash, split] -= 1
        elif indexed and indexed.member.hash not in arriving and splits_of[member.hash] <= {indexed.split}:
            # An edit: neither a new image under the name of one that moved, nor a copy from another split.
            split = indexed.split
        if split in open_to_it:
            admitted[position] = split
    return admitted


def refused(
    settings: SplitSettings, frozen: set[str], changes: Changes, gone: list[Removed], admitted: dict[int, str]
) -> dict[int, str]:
    """Why each incoming example that is new to a frozen split, or would leak it, is bad."""
    inside = [(indexed.member, indexed.split) for indexed in changes.staying() if indexed.split in frozen]
    inside += [(changes.incoming[position].member, split) for position, split in admitted.items()]
    constrained = splits_by_constraint(settings, inside)
    absent = splits_by_constraint(settings, ((entry, entry.split) for entry in gone if entry.split in frozen))
    constrained = {group: split for group, split in absent.items() if isinstance(group, tuple)} | constrained
    moving = {
        entry.hash for entry in changes.left_behind() if entry.split not in frozen or entry.hash not in constrained
    }
    refusals = {}
    for position, found in enumerate(changes.incoming):
        member, indexed = found.member, changes.indexed_by_id.get(found.member.id)
        if position in admitted:
            continue
        if found.split in frozen:
            refusals[position] = f'is new to the frozen split "{found.split}". {REMEDY}'
        elif member.hash not in moving and not (indexed and indexed.member.hash == member.hash):
            constraints = constraints_of(settings, member)[: 1 if indexed else None]  # an edit does not join a group
            if split := next(
                (constrained[constraint] for constraint in constraints if constraint in constrained), None
            ):
                refusals[position] = f'is a copy or group-mate of an example in the frozen split "{split}". {REMEDY}'
    return refusals
