"""What near-duplicates ask of the splits once those are chosen: no new leak, and no split that a chain has emptied."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tfbuild.model.index import NO_CLASS, Member, Skipped
from tfbuild.model.problems import Problem, Reason
from tfbuild.plan.changes import Changes
from tfbuild.plan.shares import ClassCounts
from tfbuild.similarity import LONG_CHAIN
from tfbuild.text import counted, some


def left_out(splits: Collection[str]) -> Problem:
    where = " and ".join(sorted(splits))
    text = f"is left out, since near-duplicates tie it to {where}. `tfbuild where FILE` lists them"
    return Problem(text, Reason.LOOK_ALIKE)


def _alike(changes: Changes, splits: Sequence[str | None]) -> Iterator[tuple[int, Member, str]]:
    """The incoming examples that have a split and a near-duplicate."""
    for position, member in changes.incoming.with_members(changes.columns.alike()):
        if split := splits[position]:
            yield position, member, split


def would_leak(changes: Changes, splits: Sequence[str | None]) -> dict[int, Problem]:
    """The new images whose near-duplicates are in two splits, or not in that of their group. They are by position."""
    spanned, new = defaultdict[str, set[str]](set), {}
    for each in changes.related:
        spanned[changes.pictures[each.member.hash]].add(each.split)
    for position, member, split in _alike(changes, splits):
        spanned[picture := changes.pictures[member.hash]].add(split)
        if changes.is_unseen(position, member) and not member.split_given:
            new[position] = spanned[picture]
    if changes.columns.group_of:
        new |= _parted_from_groups(changes, splits, [at for at, its in new.items() if len(its) == 1], new.keys())
    return {position: left_out(its) for position, its in new.items() if len(its) > 1}


def still_left_out(changes: Changes, skipped: list[Skipped]) -> dict[int, Problem]:
    """The images that were left out, and cannot be compared again on this machine, such as Git LFS pointers."""
    texts = {(each.source, each.key): each.reason for each in skipped if each.code == Reason.LOOK_ALIKE}
    unsigned = ((at, each.id) for at, each in enumerate(changes.incoming if texts else ()) if not each.signature)
    return {at: Problem(texts[id], Reason.LOOK_ALIKE) for at, id in unsigned if id in texts}


def _parted_from_groups(
    changes: Changes, splits: Sequence[str | None], positions: list[int], new: Collection[int]
) -> dict[int, set[str]]:
    """Gives each example its own split and its group's. A group of none but `new` images has that of the first."""
    columns = changes.columns
    of_group = {number: e.split for e in changes.related for number in columns.constraints_of(e.member)}
    for position in (*(at for at in columns.tied() if at not in new), *columns.shuffled.sorted(positions)):
        if split := splits[position]:
            of_group.setdefault(columns.constraints(position)[1], split)
    return {at: {splits[at] or "", of_group[columns.constraints(at)[1]]} for at in positions}


def long_chains(changes: Changes, splits: Sequence[str | None], shares: Mapping[str, float]) -> list[list[Member]]:
    """The long chains of near-duplicates for which one of these splits was chosen just now, the longest first."""
    if all(len(group) <= LONG_CHAIN for group in changes.look_alikes.groups):
        return []
    chains, built, placed = defaultdict[str, list[Member]](list), changes.built_splits(splits), set()
    for position, member, split in _alike(changes, splits):
        if split in shares and not member.split_given:
            chains[picture := changes.pictures[member.hash]].append(member)
            if built.get(position) != split and member.hash not in changes.look_alikes.replaced:
                placed.add(picture)
    return sorted((chains[each] for each in sorted(placed) if len(chains[each]) > LONG_CHAIN), key=len, reverse=True)


def starved_split(chains: list[list[Member]], shares: Mapping[str, float], counts: ClassCounts) -> str | None:
    """A split that has less than half of its share because of the chains. `counts` are of the chosen splits."""
    total = sum(counts[split].total() for split in shares) / sum(shares.values())
    lacking = {split: share * total / 2 - counts[split].total() for split, share in shares.items()}
    return next((split for split in shares if 0 < lacking[split] < sum(map(len, chains))), None)


def swallowed_classes(chains: list[list[Member]], counts: ClassCounts) -> list[str]:
    """The classes of the chains that have all their examples in one split."""
    names = {member.main_class for chain in chains for member in chain} - {NO_CLASS}
    return sorted(name for name in names if sum(classes[name] > 0 for classes in counts.values()) == 1)


def describe_chains(chains: list[list[Member]], split: str) -> str:
    first, others = chains[0], sum(map(len, chains[1:]))
    more = f", and {counted(others, 'other')} form {counted(len(chains) - 1, 'more chain')}" if others else ""
    return (
        f"{counted(len(first), 'image')} form one chain of near-duplicates, as the frames of a video do "
        f"({some(sorted(each.key for each in first), 3)}){more}. Keeping that together would leave {split} less than "
        "half of its share"
    )
