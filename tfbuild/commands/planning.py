"""Scans a dataset and plans its build. `build`, `status` and `verify` all start here, so they cannot disagree."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from tfbuild.audit.allowed import AllowList
from tfbuild.dataset import Dataset
from tfbuild.executors.base import Executor
from tfbuild.index.files import IndexFiles
from tfbuild.listener import Listener
from tfbuild.model.index import Index, IndexedMember, Member
from tfbuild.model.plan import Found, Plan, PlannedShard
from tfbuild.model.problems import BadInput, Reason
from tfbuild.publish.inventory import ShardInventory
from tfbuild.scan.object_notes import recall_checks
from tfbuild.scan.scanner import Scan, check_files, despite_damage, joins_similar, read_sources
from tfbuild.store import Store
from tfbuild.text import counted, printable, shown

if TYPE_CHECKING:
    from tfbuild.scan.inputs import Inputs


_MOST_POINTERS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Switches(NamedTuple):
    """What a build may do that it otherwise never does."""

    fresh: bool = False
    regroup: bool = False
    change_frozen: bool = False
    ignore_notes: bool = False  # and download the objects that `index/objects` knows


NO_SWITCHES = Switches()


def scan_and_plan(
    dataset: Dataset,
    index: IndexFiles,
    store: Store,
    executor: Executor,
    listener: Listener,
    switches: Switches = NO_SWITCHES,
    before_checks: Callable[[Scan], None] = lambda scan: None,
    to_encode: Callable[[Plan], Iterable[Member]] = lambda plan: (),
) -> tuple[Scan, Plan]:
    """`to_encode` yields the members of a plan whose records a build has to make anew."""

    def attempt() -> tuple[Scan, Plan]:
        scan = read_sources(dataset, index, store, executor, listener, regroup=switches.regroup)
        if not switches.ignore_notes:
            recall_checks(scan)
        before_checks(scan)
        check_files(scan, executor, listener)
        if index.index and scan.is_published and not switches.regroup:
            plan = Plan(index.index, [PlannedShard(slot, slot, None) for slot, _ in index.index.shards()])
        else:
            plan = make_plan(scan, scan.inputs, switches)
        while not scan.stage.provide(to_encode(plan)):
            plan = make_plan(scan, scan.inputs, switches)
        return scan, plan

    with dataset.naming_settings_file(), collecting_seldom():
        scan, plan = despite_damage(store, attempt)
    # Sources that share a folder give the same warnings.
    plan.warnings = list(dict.fromkeys((*scan.declared.warnings, *plan.warnings)))
    return scan, plan


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """A build makes many objects and hardly any cycles, and looking for those took a tenth of a small rebuild."""
    first, *older = gc.get_threshold()
    gc.set_threshold(first and max(first, _OBJECTS_BETWEEN_COLLECTIONS), *older)
    try:
        yield
    finally:
        gc.set_threshold(first, *older)


def make_plan(scan: Scan, inputs: "Inputs", switches: Switches = NO_SWITCHES) -> Plan:
    from tfbuild.plan.planner import BuildRequest, plan_build
    from tfbuild.scan.pictures import further_signatures, signatures_in_shards

    dataset, allowed = scan.dataset, AllowList(scan.dataset.config.audit)
    request = BuildRequest(
        dataset=dataset,
        regroup=switches.regroup,
        change_frozen=switches.change_frozen,
        similar=joins_similar(dataset, switches.regroup),
        without_allowed=partial(_without_allowed, scan, allowed),
        further_signatures=cache(partial(further_signatures, scan, inputs)),
        signatures_in_shards=partial(signatures_in_shards, scan),
        is_allowed=lambda members: allowed.entry_for(members) is not None,
    )
    plan = plan_build(request, scan.index, scan.indexed, inputs)
    plan.pending = inputs.pending
    plan.blockers = _bad_inputs(dataset, plan) or _empty_sources(dataset, plan, inputs) or plan.blockers
    return plan


def _without_allowed(scan: Scan, allowed: AllowList, groups: list[list[str]]) -> list[list[str]]:
    """Leaves out each group that `[audit] allow` accepts, if joining it would move or refuse an example."""
    config = scan.dataset.config
    if not (groups and config.audit.allow):
        return groups
    named = scan.inputs.get(
        [(source, key) for source in scan.inputs.sources for key in sorted(allowed.possible_keys())]
    )
    built = scan.index.with_images({hash for group in groups for hash in group})
    placed: dict[str, list[tuple[Member, str | None]]] = defaultdict(list)
    for each in chain[Found | IndexedMember](filter(None, named), built):
        placed[each.member.hash].append((each.member, each.split))

    def may_lie_apart(group: list[str]) -> bool:
        if not all(hash in placed for hash in group):
            return False
        members, splits = zip(*(each for hash in group for each in placed[hash]), strict=True)
        is_in_the_way = len(set(splits) - {None}) > 1 or not set(splits).isdisjoint(config.splits.frozen)
        return is_in_the_way and allowed.entry_for(members) is not None

    return [group for group in groups if not may_lie_apart(group)]


def blocking(dataset: Dataset, plan: Plan) -> list[BadInput]:
    """Returns the bad inputs that stop a build."""
    bad = (each for each in plan.bad if each.code != Reason.LOOK_ALIKE)  # nothing is wrong with those
    return [each for each in bad if each.is_fatal(dataset.has_settings_file) or dataset.config.on_error == "fail"]


def _bad_inputs(dataset: Dataset, plan: Plan) -> list[str]:
    if not (bad := blocking(dataset, plan)):
        return []
    message = f"{dataset.name} has {counted(len(bad), 'bad input')}:\n{list_bad(bad)}"
    if dataset.has_settings_file and not any(each.is_fatal() for each in bad):
        message += '\nFix them, or set on_error = "skip" at the top of dataset.toml to leave them out.'
    return [message]


def _empty_sources(dataset: Dataset, plan: Plan, inputs: "Inputs") -> list[str]:
    empty = [source for source in dataset.originals if source.title not in plan.index.sources]
    if empty and dataset.config.sample:  # a small sample need not hold every source
        found = {each.member.source for each in inputs}
        empty = [source for source in empty if source.title not in found]
    cause = f"only bad inputs:\n{list_bad(plan.bad[:10])}" if plan.bad else "no examples."
    hints = "".join(f"\n{warning}." for warning in inputs.declared.warnings)
    return [
        f'{shown(dataset.folder / source.path)}: the source "{source.title}" has {cause}{hints}\n'
        "An empty source is taken for a mistake. Check its path and filters, and that its disk is mounted."
        for source in empty
    ]


def list_bad(bad: list[BadInput]) -> str:
    """Lists every input, and gives a reason that several share only once."""
    by_sentence: dict[str, list[str]] = defaultdict(list)
    for each in bad:
        by_sentence[printable(each.sentence).rstrip(".")].append(each.location)
    # Pointers come by the thousand, and one command mends them all.
    shortened = {printable(each.sentence).rstrip(".") for each in bad if each.code == Reason.LFS_POINTER}
    lines = []
    for sentence, locations in by_sentence.items():
        if len(locations) < 3:
            lines += [f"  {location}: {sentence}." for location in locations]
            continue
        listed = locations[:_MOST_POINTERS] if sentence in shortened else locations
        lines += [f"  each of these {len(locations):,}: {sentence}.", *(f"    {each}" for each in listed)]
        lines += [f"    and {len(locations) - len(listed):,} more"] if listed != locations else []
    return "\n".join(lines)


class StaleShard(NamedTuple):
    planned: PlannedShard
    reason: str


def stale_shards(plan: Plan, old: Index | None, inventory: ShardInventory) -> dict[str, StaleShard]:
    """The shards to be written, by name. One that needs only a new name is not among them."""
    present = inventory.match(shard for _, shard in plan.index.shards())
    stale = {}
    for planned in plan.shards:
        if (name := plan.index.shard(planned.slot).name) not in present:
            on_disk = old and planned.old_slot and old.shard(planned.old_slot).name in inventory.published
            stale[name] = StaleShard(planned, planned.reason or ("differs from the index" if on_disk else "missing"))
    return stale


def changes_index(plan: Plan, old: Index | None) -> bool:
    side_lists = (plan.removed_list, plan.skipped_list, plan.decision_list)
    return plan.index != old or any(rows is not None for rows in side_lists)
