"""The rules of a frozen split. It takes back the images that it once had, under any name, and no others.

A new copy or group-mate of one of its examples is refused, and a near-duplicate is left out, since it would leak into
another split.
"""

from collections import Counter, defaultdict

from tfbuild.model.index import Removed
from tfbuild.model.plan import Found
from tfbuild.model.problems import Problem, Reason
from tfbuild.model.settings import SplitSettings
from tfbuild.plan.changes import Changes, Constraint, Group, as_removed, constraints_of, splits_by_constraint
from tfbuild.plan.leaks import left_out
from tfbuild.plan.side_lists import Arrival, still_absent


def refusal(cause: str) -> Problem:
    return Problem(f"{cause}. Remove it, or take the split out of [splits] frozen", Reason.FROZEN_SPLIT)


def readmitted(frozen: set[str], inputs: list[Found], *, changes: Changes, gone: list[Removed]) -> dict[int, str]:
    """The frozen split of each incoming example that belongs in one, by position. An image that left returns once."""
    vacancies = Counter((entry.hash, entry.split) for entry in gone if entry.split in frozen)
    last = {(entry.source, entry.key): entry for entry in reversed(gone)}
    splits_of: dict[str, set[str]] = defaultdict(set)
    for entry in (*gone, *map(as_removed, (*changes.related, *changes.not_staying()))):
        splits_of[changes.pictures[entry.hash]].add(entry.split)
    arriving, replaced = {found.member.hash for found in inputs}, changes.look_alikes.replaced
    for member in (found.member for found in inputs):  # an image has also moved if its edit has another name
        if (was := replaced.get(member.hash)) and (was.source, was.key) != member.id:
            arriving.add(was.hash)

    def has_the_same_key_and_bytes(position: int) -> bool:
        member = inputs[position].member
        return member.id in last and last[member.id].hash == member.hash

    order = sorted(range(len(inputs)), key=lambda position: inputs[position].member.id)
    admitted = {}
    for position in sorted(order, key=has_the_same_key_and_bytes, reverse=True):
        found = inputs[position]
        member, open_to_it = found.member, frozen if found.split is None else frozen & {found.split}
        indexed, picture = changes.incoming.before.get(position), changes.pictures[member.hash]
        hash = replaced.get(member.hash, member).hash  # an edit takes the place of its original
        if indexed and indexed.member.hash == member.hash:
            split = indexed.split
        elif split := next((each for each in sorted(open_to_it) if vacancies[hash, each]), ""):
            vacancies[hash, split] -= 1
        elif indexed and indexed.member.hash not in arriving and splits_of[picture] <= {indexed.split}:
            # An edit: neither a new image under the name of one that moved, nor a copy from another split.
            split = indexed.split
        if split in open_to_it:
            admitted[position] = split
    return admitted


def refused(
    settings: SplitSettings,
    frozen: set[str],
    inputs: list[Found],
    *,
    changes: Changes,
    gone: list[Removed],
    admitted: dict[int, str],
) -> dict[int, Problem]:
    """Why each incoming example that is new to a frozen split, or would leak it, is bad."""
    arriving = [
        Arrival(inputs[at].member, split, changes.is_new_image(at, inputs[at].member)) for at, split in admitted.items()
    ]
    inside = [(each.member, each.split) for each in changes.related if each.split in frozen]
    inside += [(each.member, each.split) for each in arriving]
    # The next build no longer knows the old name of an image that came back, so its old group cannot count now.
    away, pictures = still_absent(gone, arriving), changes.pictures
    absent = splits_by_constraint(settings, pictures, ((entry, entry.split) for entry in away if entry.split in frozen))
    taken: dict[Constraint, str] = {each: split for each, split in absent.items() if isinstance(each, Group)}
    taken |= splits_by_constraint(settings, pictures, inside)
    moving = {each.hash for each in changes.left_behind if each.split not in frozen or pictures[each.hash] not in taken}
    moving.update(hash for hash, was in changes.look_alikes.replaced.items() if was.split not in frozen)
    exact, refusals = {member.hash for member, _ in inside}, {}
    for position, found in enumerate(inputs):
        member, indexed = found.member, changes.incoming.before.get(position)
        if position in admitted:
            continue
        if found.split in frozen:
            refusals[position] = refusal(f'is new to the frozen split "{found.split}"')
        elif member.hash not in moving and changes.is_new_image(position, member):
            # An edit does not join a group.
            picture, *groups = constraints_of(settings, pictures, member)[: 1 if indexed else None]
            if split := next(filter(None, map(taken.get, [picture] * (member.hash in exact) + groups)), None):
                refusals[position] = refusal(f'is a copy or group-mate of an example in the frozen split "{split}"')
            elif picture in taken:
                refusals[position] = left_out([f'the frozen split "{taken[picture]}"'])
    return refusals
