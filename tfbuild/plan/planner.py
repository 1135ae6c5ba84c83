"""From the old index and a scan's findings to a plan: the new index, and the members of each shard that changes."""

from collections.abc import Iterator

from msgspec.structs import replace

from tfbuild.config.settings import Config
from tfbuild.errors import ConfigError
from tfbuild.model.index import Decision, Index, Label, Lists, Member, Removed, Skipped, Slot
from tfbuild.model.plan import Plan, ScanResult
from tfbuild.plan import side_lists
from tfbuild.plan.assignment import ShardAssignment
from tfbuild.plan.changes import Changes, as_removed, same_example
from tfbuild.plan.comparison import Placed, compare_members
from tfbuild.plan.labels import ClassNumbering
from tfbuild.plan.leaks import leak_warnings
from tfbuild.plan.source_ids import REFUSED, allot_source_ids, refused_requests
from tfbuild.plan.split_constraints import group_of
from tfbuild.plan.splits import SplitChooser
from tfbuild.plan.warnings import class_warnings, frozen_id_warnings, frozen_warnings, split_warnings
from tfbuild.text import counted, some, suggestion

# Searching the raw lists for one word costs about a hundredth of parsing them.
_MOST_WORDS = 64


def plan_build(
    config: Config, blank: Index, old: Index, lists: Lists, scanned: ScanResult, numbered: bool, reshard_all: bool
) -> Plan:
    """`blank` is an index of today's settings with no examples. `afresh` deals all shards out again."""
    regrouped = blank.settings.group != old.settings.group
    reconsider = regrouped or blank.settings.ratios != old.settings.ratios
    changes = Changes(old, lists, _slots_to_open(config, old, lists, scanned, numbered), scanned, numbered, reconsider)
    removed = lists.removed() if changes.incoming or changes.departed or changes.renamed else []
    remembered = [replace(entry, source=changes.renamed.get(entry.source, entry.source)) for entry in removed]
    chooser = SplitChooser(config.splits, config.seed, old, changes, remembered)

    members = [found.member for found in changes.incoming]
    decisions = [*scanned.declared.decisions, *(Decision("", "frozen", split, "") for split in config.splits.frozen)]
    if numbered:
        rows = (row for row in lists.decisions() if row.topic == REFUSED)
        refused = {(changes.renamed.get(row.source, row.source), row.subject): row.value for row in rows}
        members = allot_source_ids(changes, refused if old.minor else None)
        decisions += refused_requests(scanned, changes, members, refused)
    numbering = ClassNumbering(
        config.labels,
        blank.settings,
        old=old,
        decisions=lists.decisions(),
        scanned=scanned,
        changes=changes,
        reserve_zero=numbered,
    )
    box_labels = [Label(id, name) for name, id in scanned.declared.box_classes.items()]
    box_labels.sort(key=lambda label: label.id)
    index = replace(blank, labels=numbering.labels, box_labels=box_labels, features=scanned.declared.features)
    plan = Plan(index, [], notes=numbering.notes)

    assignment = ShardAssignment(old, lists, changes.renamed)
    left = _place(plan, assignment, changes, members, chooser)
    order = None if config.shards.shuffle else (found.member.id for found in scanned)
    plan.index, plan.shards = assignment.finish(plan.index, config.shards, reshard_all, order)
    _check_split_names(config, plan.index, old, lists)

    def arriving() -> Iterator[tuple[Member, str]]:
        return ((member, split) for member, split in zip(members, chooser.splits, strict=True) if split)

    def is_new(member: Member) -> bool:
        return (indexed := changes.indexed_by_id.get(member.id)) is None or indexed.member.hash != member.hash

    arrivals = ((member, split, is_new(member)) for member, split in arriving())
    side_lists.update_removed(plan, old, lists, [*left, *remembered], arrivals)
    side_lists.update_skipped(plan, old, lists, scanned)
    side_lists.update_decisions(plan, old, lists, [*decisions, *numbering.decisions])
    side_lists.defer_upgrades(plan, old, lists)

    _summarise(plan, config, changes, arriving())
    if members:
        staying = ((indexed.member, indexed.split) for indexed in changes.staying())
        plan.warnings += leak_warnings(staying, arriving, config.splits, plan.index.describe)
    if config.splits.group and (regrouped or not old.splits):
        if not any(group_of(config.splits, member.key) for member in members):
            plan.warnings.append(f"[splits] group matches no key, such as {some([each.key for each in members], 2)}")
        elif old.splits and any("one group" in warning for warning in plan.warnings):
            plan.warnings.append(
                "a new [splits] group moves no old example. `tfbuild build --fresh` assigns every split again"
            )
    if (index.labels, index.box_labels) != (old.labels, old.box_labels):
        plan.warnings += class_warnings(index, scanned.declared.seen, index.labels if numbered else box_labels)
        plan.warnings += frozen_id_warnings(config.splits, index, old)
    if _shape(plan.index) != _shape(old):
        plan.warnings += split_warnings(config.splits, plan.index)
    return plan


def _place(
    plan: Plan, assignment: ShardAssignment, changes: Changes, members: list[Member], chooser: SplitChooser
) -> list[Removed]:
    """Enters each change in the roster and the plan. Returns the images that left."""
    left = changes.left_behind()
    for indexed in changes.departed:
        assignment.leave(indexed)
        plan.removed.append(indexed.member)
    moved = 0
    for position, (member, split) in enumerate(zip(members, chooser.splits, strict=True)):
        before = changes.indexed_by_id.get(member.id) if changes.indexed_by_id else None
        if split is None:
            plan.refused.append(Skipped(member.source, member.key, chooser.refusals[position]))
        if before is None:
            if split:
                assignment.arrive(member, split)
                plan.added.append(member)
        elif split is None:
            assignment.leave(before)
            plan.removed.append(before.member)
            left.append(as_removed(before))
        else:
            assignment.update(before, member, split)
            moved += split != before.split
            if split != before.split or not same_example(member, before.member):
                plan.changed.append(member)
    if moved:
        plan.notes.append(f"{counted(moved, 'example')} moved to another split")
    return left


def _summarise(plan: Plan, config: Config, changes: Changes, arriving: Iterator[tuple[Member, str]]) -> None:
    """Counts the changes in the words of `tfbuild diff`, and warns of those that touch a frozen split."""
    if not (plan.removed or plan.changed):
        plan.summary = {"added": len(plan.added)} if plan.added else {}
        return
    indexed_by_id = (changes.indexed_by_id[member.id] for member in (*plan.removed, *plan.changed))
    touched = {member.id for member in (*plan.added, *plan.changed)}
    come = [Placed(member, split) for member, split in arriving if member.id in touched]
    kinds = compare_members(
        [Placed(indexed.member, indexed.split) for indexed in indexed_by_id], come, set(plan.index.sources)
    )
    plan.summary = {kind: len(found) for kind, found in kinds.items()}
    plan.warnings += frozen_warnings(config.splits, kinds, plan.index)


def _shape(index: Index) -> object:
    """What the warnings about splits depend on. They are given when it changes, and not with every build."""
    splits = {
        name: (split.given == split.classes, sum(not shard.records for shard in split.shards))
        for name, split in index.splits.items()
    }
    return splits, index.settings.ratios


def plan_reshard(config: Config, old: Index, lists: Lists) -> Plan:
    """Places the indexed records as a first build would."""
    shards = config.shards
    rules = replace(
        old.settings, seed=config.seed, shuffle=shards.shuffle, compression=shards.compression, offsets=shards.offsets
    )
    index, planned = ShardAssignment(old, lists, {}).finish(
        replace(old, settings=rules), shards, reshard_all=True, order=None
    )
    return Plan(
        index, planned, warnings=list(split_warnings(config.splits, index)) if _shape(index) != _shape(old) else []
    )


def _slots_to_open(config: Config, old: Index, lists: Lists, scanned: ScanResult, numbered: bool) -> list[Slot]:
    everything = [slot for slot, _ in old.shards()]
    if scanned.gone is None:
        return everything
    words = {key for _, key in scanned.gone} | {bad.key for bad in scanned.bad}
    for found in scanned:
        if numbered or len(words) > _MOST_WORDS:  # a source_id must be unique in the whole dataset
            return everything
        key = found.member.key
        words |= {found.member.hash, group_of(config.splits, key) or key}
    return everything if len(words) > _MOST_WORDS else lists.mentioning(words)


def _check_split_names(config: Config, index: Index, old: Index, lists: Lists) -> None:
    """A misspelt split would otherwise be passed over in silence."""
    known = {*index.splits, *config.splits.ratios, *old.splits}
    counts = config.shards.count if isinstance(config.shards.count, dict) else {}
    for setting, names in (("[splits] frozen", config.splits.frozen), ("[shards] count", counts)):
        for split in names if index.splits else ():
            if split not in known and all(entry.split != split for entry in lists.removed()):
                raise ConfigError(f'{setting} names "{split}", which is no split. {suggestion(split, sorted(known))}')
