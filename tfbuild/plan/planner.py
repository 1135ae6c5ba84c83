"""From the old index and a scan's findings to a plan: the new index, and the members of each shard that changes."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from tfbuild.config import Config
from tfbuild.errors import ConfigError
from tfbuild.model import Decision, Findings, Index, Label, Lists, Member, Plan, Removed, Skipped, Slot
from tfbuild.plan.changes import Changes, Seat, as_removed, same_example
from tfbuild.plan.labels import lookalikes, number_classes
from tfbuild.plan.leaks import leak_warnings
from tfbuild.plan.roster import Roster
from tfbuild.plan.source_ids import allot_source_ids
from tfbuild.plan.splits import SplitChooser
from tfbuild.plan.ties import group_of
from tfbuild.text import counted, nfc, some, suggestion

# Searching the raw lists for one word costs about a hundredth of parsing them.
_MOST_WORDS = 64


def plan_build(
    config: Config, blank: Index, old: Index, lists: Lists, findings: Findings, numbered: bool, afresh: bool
) -> Plan:
    """`blank` is an index of today's settings with no examples. `afresh` deals all shards out again."""
    regrouped = blank.rules.group != old.rules.group
    reconsider = regrouped or blank.rules.ratios != old.rules.ratios
    changes = Changes(
        old, lists, _slots_to_open(config, old, lists, findings, numbered), findings, numbered, reconsider
    )
    removed = lists.removed() if changes.incoming or changes.departed or changes.renamed else []
    remembered = [replace(entry, source=changes.renamed.get(entry.source, entry.source)) for entry in removed]
    chooser = SplitChooser(config.splits, config.seed, old, changes, remembered)

    members = [found.member for found in changes.incoming]
    if numbered and members:
        members = _numbered(members, changes)
    labels, notes = number_classes(old.labels, old.rules, blank.rules, findings, config.labels.file is not None)
    box_labels = sorted(
        (Label(id, name) for name, id in findings.declared.box_classes.items()), key=lambda label: label.id
    )
    plan = Plan(
        replace(blank, labels=labels, box_labels=box_labels, features=findings.declared.features), [], notes=notes
    )

    roster = Roster(old, lists, changes.renamed)
    left = changes.left_behind()
    for seat in changes.departed:
        roster.leave(seat)
        plan.removed.append(seat.member)
    moved = 0
    for position, (member, split) in enumerate(zip(members, chooser.splits, strict=True)):
        before = changes.seats.get(member.id) if changes.seats else None
        if split is None:
            plan.refused.append(Skipped(member.source, member.key, chooser.refusals[position]))
        if before is None:
            if split:
                roster.arrive(member, split)
                plan.added.append(member)
        elif split is None:
            roster.leave(before)
            plan.removed.append(before.member)
            left.append(as_removed(before))
        else:
            roster.update(before, member, split)
            moved += split != before.split
            if split != before.split or not same_example(member, before.member):
                plan.changed.append(member)
    if moved:
        plan.notes.append(f"{counted(moved, 'example')} moved to another split")

    order = None if config.shards.shuffle else (found.member.id for found in findings)
    plan.index, plan.shards = roster.finish(plan.index, config.shards, afresh, order)
    _check_frozen_names(config, plan.index, old, lists)
    _settle_side_lists(plan, old, lists, findings, removed, [*left, *remembered])
    _settle_decisions(plan, config, old, lists, findings.declared.decisions)

    def arriving() -> Iterator[tuple[Member, str]]:
        return ((member, split) for member, split in zip(members, chooser.splits, strict=True) if split)

    if members:
        staying = ((seat.member, seat.split) for seat in changes.staying())
        plan.warnings += leak_warnings(staying, arriving, config.splits, plan.index.describe)
    if config.splits.group and (regrouped or not old.splits):
        if not any(group_of(config.splits, member.key) for member in members):
            plan.warnings.append(f"[splits] group matches no key, such as {some([each.key for each in members], 2)}")
        elif old.splits and any("one group" in warning for warning in plan.warnings):
            plan.warnings.append("a new [splits] group moves no old example. `tfbuild build --fresh` deals all afresh")
    if labels != old.labels:
        plan.warnings += lookalikes(labels, findings.declared.seen)
    plan.warnings += _emptiness(config, plan.index, old)
    return plan


def plan_reshard(config: Config, old: Index, lists: Lists) -> Plan:
    """Places the indexed records as a first build would."""
    shards = config.shards
    rules = replace(
        old.rules, seed=config.seed, shuffle=shards.shuffle, compression=shards.compression, offsets=shards.offsets
    )
    index, planned = Roster(old, lists, {}).finish(replace(old, rules=rules), shards, afresh=True, order=None)
    return Plan(index, planned, warnings=_emptiness(config, index, old))


def _slots_to_open(config: Config, old: Index, lists: Lists, findings: Findings, numbered: bool) -> list[Slot]:
    everything = [slot for slot, _ in old.shards()]
    if findings.gone is None:
        return everything
    words = {key for _, key in findings.gone} | {bad.key for bad in findings.bad}
    for found in findings:
        if numbered or len(words) > _MOST_WORDS:  # a source_id must be unique in the whole dataset
            return everything
        key = found.member.key
        words |= {found.member.hash, group_of(config.splits, key) or key}
    return everything if len(words) > _MOST_WORDS else lists.mentioning(words)


def _check_frozen_names(config: Config, index: Index, old: Index, lists: Lists) -> None:
    known = {*index.splits, *config.splits.ratios, *old.splits}
    for split in config.splits.frozen if index.splits else ():
        if split not in known and all(entry.split != split for entry in lists.removed()):
            raise ConfigError(f'[splits] frozen names "{split}", which is no split. {suggestion(split, sorted(known))}')


def _numbered(members: list[Member], changes: Changes) -> list[Member]:
    seats: Iterator[Seat | None] = (changes.seats.get(member.id) for member in members)
    taken = {seat.member.source_id for seat in changes.staying() if seat.member.source_id is not None}
    return allot_source_ids(members, [seat.member.source_id if seat else None for seat in seats], taken)


def _settle_side_lists(
    plan: Plan, old: Index, lists: Lists, findings: Findings, removed: list[Removed], candidates: list[Removed]
) -> None:
    """The lists of removed and skipped examples. One that does not change keeps its hash."""
    if candidates:
        back = {member.hash for member in (*plan.added, *plan.changed)}
        # The latest entry of a key comes first, and the sort keeps it there.
        latest: dict[tuple[str, str, str], Removed] = {}
        for entry in candidates:
            if entry.hash not in back:
                latest.setdefault((entry.source, entry.key, entry.hash), entry)
        now_removed = sorted(latest.values(), key=lambda entry: (entry.source, entry.key))
        plan.removed_list = None if now_removed == removed else now_removed

    skipped = [*findings.bad, *plan.refused]
    if findings.gone is not None:
        settled = findings.gone | {(entry.source, entry.key) for entry in skipped}
        skipped += [
            entry
            for entry in lists.skipped()
            if (entry.source, entry.key) not in settled and entry.key not in findings.found.get(entry.source, ())
        ]
    skipped.sort(key=lambda entry: (entry.source, entry.key))
    plan.skipped_list = None if skipped == lists.skipped() else skipped
    plan.index = replace(
        plan.index,
        removed=old.removed if plan.removed_list is None else "",
        skipped=old.skipped if plan.skipped_list is None else "",
    )


def _settle_decisions(plan: Plan, config: Config, old: Index, lists: Lists, of_sources: list[Decision]) -> None:
    """An index from before decisions were stored gains them with its next change, and is up to date until then."""
    rows = sorted(
        {
            *of_sources,
            *(Decision("", "frozen", split, "") for split in config.splits.frozen),
            *(Decision("", "rename", nfc(name), nfc(new)) for name, new in config.labels.rename.items()),
        }
    )
    as_before = replace(plan.index, minor=old.minor, decisions=old.decisions)
    if not old.minor and as_before == old and plan.removed_list is None and plan.skipped_list is None:
        plan.index, plan.deferred = old, True
    elif rows == lists.decisions():
        plan.index = replace(plan.index, decisions=old.decisions)
    else:
        plan.decision_list = rows


def _emptiness(config: Config, index: Index, old: Index) -> list[str]:
    if index.splits == old.splits:
        return []
    empty = Counter(slot[0] for slot, shard in index.shards() if not shard.records)
    warnings = [
        f"{split} has {counted(count, 'empty shard')}: there are too few records for [shards] count"
        for split, count in empty.items()
    ]
    if len(config.splits.ratios) > 1:
        absent = (split for split, ratio in config.splits.ratios.items() if ratio and split not in index.splits)
        warnings += [f"the split {split} got no examples, so it has no shards" for split in absent]
    return warnings
