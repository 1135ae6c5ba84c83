"""The `status` verb: says what a build would do, and why. It writes nothing."""

from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from tfbuild.commands.build import reshard_advice
from tfbuild.commands.planning import blocking, changes_index, scan_and_plan, stale_shards
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.executors.base import Executor
from tfbuild.index.files import INDEX
from tfbuild.listener import Listener
from tfbuild.model.index import Index, Member
from tfbuild.model.plan import Plan
from tfbuild.publish.inventory import ShardInventory
from tfbuild.publish.output import Output
from tfbuild.repo import Selection, with_upstream
from tfbuild.store import Store
from tfbuild.text import counted, nfc, shown, some

_MOST_SHARDS = 20


class Status(Struct):
    """What a build would do. Examples are given by key, or as SOURCE:KEY where there are several sources."""

    up_to_date: bool
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    stale_shards: list[str] = []
    reasons: dict[str, str] = {}  # by stale shard
    other_work: list[str] = []  # what a build would do besides writing shards
    problems: list[str] = []  # what would make it fail
    advice: list[str] = []
    records: int = 0
    shards: int = 0
    skipped: list[str] = []  # the examples that have become bad, and that a build would leave out


def status(selection: Selection, listener: Listener) -> dict[str, Status]:
    """Returns the status of the selected datasets by name, each after those of the datasets that it copies from."""
    results: dict[str, Status] = {}
    with closing(create_executor()) as executor:
        for dataset in with_upstream(selection.folders):
            upstream = (nfc(folder.name) for folder in dataset.upstream())
            stale = [name for name in upstream if name in results and not results[name].up_to_date]
            results[dataset.name] = _status(dataset, executor, listener, stale_upstream=stale)
    return results


def _status(dataset: Dataset, executor: Executor, listener: Listener, *, stale_upstream: list[str]) -> Status:
    """Plans a build. `stale_upstream` names the datasets that this one copies from and that are not up to date."""
    waiting = [f"{name}, which it copies from, is built first" for name in stale_upstream]
    if any(not (folder / "records" / INDEX).exists() for folder in dataset.upstream()):
        return Status(up_to_date=False, other_work=waiting)
    with explained(dataset.paths.output), closing(Store(dataset.paths.store)) as store:
        output = dataset.output()
        output.open()
        try:
            with explained():
                _, plan = scan_and_plan(dataset, output.files, store, executor, listener)
        except ConfigError:
            raise
        except TfbuildError as error:  # a source that cannot be read
            return Status(up_to_date=False, problems=[str(error)])
        old = output.files.index
        inventory = output.inventory(splits=plan.index.splits)
        stale = {name: reason for name, (_, reason) in stale_shards(plan, old, inventory).items()}
        problems = [*plan.blockers]
        try:
            output.refuse_foreign_files(plan.index, inventory)
        except TfbuildError as error:
            problems.append(str(error))
        other_work = [
            *waiting,
            *plan.pending,
            *(["which shards are stale is a guess until the steps have run"] if plan.pending and stale else []),
            *plan.notes,
            *_other_work(plan, output, inventory, writes_shards=bool(stale)),
        ]
        keys = keys_that_differ(plan)
    return Status(
        up_to_date=not (stale or other_work or problems),
        added=keys.added,
        changed=keys.changed,
        removed=keys.removed,
        stale_shards=list(stale),
        reasons=stale,
        other_work=other_work,
        problems=problems,
        advice=reshard_advice(plan.index),
        records=plan.index.records,
        shards=len(plan.shards),
        skipped=[] if blocking(dataset, plan) else newly_bad(plan, old or plan.index),
    )


class DifferingKeys(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]


def keys_that_differ(plan: Plan) -> DifferingKeys:
    """Lists the examples that differ from the index. An input that has become bad does not count as removed."""
    bad = {each.id for each in plan.bad}
    several = len(plan.index.sources.keys() | {member.source for member in plan.removed}) > 1

    def keys(members: Iterable[Member]) -> list[str]:
        return sorted(f"{member.source}:{member.key}" if several else member.key for member in members)

    removed = [member for member in plan.removed if member.id not in bad]
    return DifferingKeys(keys(plan.added), keys(plan.changed), keys(removed))


def newly_bad(plan: Plan, old: Index) -> list[str]:
    bad = {each.id for each in plan.bad}
    return sorted(old.describe(*member.id) for member in plan.removed if member.id in bad)


def _other_work(plan: Plan, output: Output, inventory: ShardInventory, *, writes_shards: bool) -> list[str]:
    """Lists what a build would do besides writing shards."""
    work = ["an interrupted build is finished"] if output.interrupted else []
    matched = inventory.match(shard for _, shard in plan.index.shards())
    if renamed := [name for name, file in matched.items() if file.path != output.paths.output / name]:
        work.append(f"{counted(len(renamed), 'shard')} would only be renamed")
    if writes_shards:
        return work
    kept = {file.path.name for file in matched.values()}
    if obsolete := [name for name in inventory.published if name not in kept]:
        work.append(f"the index no longer lists {some(obsolete)}")
    if changes_index(plan, output.files.index):
        work.append("the index is updated")
    elif files := output.derived().stale(output.files):
        work.append(f"{some([shown(path) for path in files])} must be written")
    return work


def describe_status(name: str, status: Status) -> str:
    if status.up_to_date:
        lines = [f"{name}: up to date; {counted(status.records, 'record')} in {counted(status.shards, 'shard')}"]
    elif status.problems:
        lines = [f"{name}: a build would fail"]
    elif status.stale_shards:
        lines = [f"{name}: a build would write {len(status.stale_shards):,} of {counted(status.shards, 'shard')}"]
    else:
        lines = [f"{name}: not up to date"]
    details = [line for problem in status.problems for line in problem.splitlines()]
    for what, keys in (
        ("added", status.added),
        ("changed", status.changed),
        ("removed", status.removed),
        ("skipped", status.skipped),
    ):
        if keys:
            details.append(f"{len(keys):,} {what}: {some(keys, 5)}")
    shards_by_reason: dict[str, list[str]] = {}
    for shard, reason in status.reasons.items():
        shards_by_reason.setdefault(reason, []).append(shard)
    if len(status.reasons) <= _MOST_SHARDS:
        details += [f"{shard}: {reason}" for shard, reason in status.reasons.items()]
    else:
        details += [f"{some(shards)}: {reason}" for reason, shards in shards_by_reason.items()]
    return "\n".join(lines + [f"  {line}" for line in (*details, *status.other_work, *status.advice)])
