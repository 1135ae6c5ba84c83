"""Hashes every source and shard afresh, and lists every way in which they differ from the index."""

from contextlib import closing

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.executors.threads import Executor
from tfbuild.listener import Listener
from tfbuild.model.index import Index
from tfbuild.ops.planning import BuildPlanner
from tfbuild.ops.stale import changes_index
from tfbuild.ops.status import keys_that_differ, newly_bad
from tfbuild.publish.ledger import Ledger
from tfbuild.publish.output import Output
from tfbuild.scan.cache import Cache
from tfbuild.text import printable, shown


class Verification(Struct):
    """Each difference is one line, which names its file."""

    ok: bool
    differences: list[str]
    remedies: list[str]
    records: int
    shards: int


def verify(
    dataset: Dataset,
    executor: Executor,
    listener: Listener,
    sources: bool = True,
    shards: bool = True,
    decode: bool = False,
) -> Verification:
    if not shards and (decode or not sources):
        raise ConfigError(
            f"--no-shards leaves nothing for {'--decode' if decode else '--no-sources'}. Drop one of them."
        )
    output = dataset.output(trust_stamps=False)
    differences: list[str] = []
    remedies: list[str] = []
    rebuild = f"Run `doit build:{dataset.name}`"
    with explained(dataset.paths.output):
        output.open()
        index = output.files.require()
        if output.interrupted:
            differences.append("a build was interrupted before it had published everything")
        if sources:
            planner = BuildPlanner(
                dataset, output.files, Cache(dataset.paths.cache, read=False, write=False), executor, listener
            )
            differences += planner.blockers() + _source_differences(planner, index)
        if shards:
            differences += _shard_differences(output, index, executor, listener, remedies)
        stale_files = output.derived().stale(output.files, with_output=shards)
        differences += [f"{shown(path)} is missing or differs from the index" for path in stale_files]
        if decode and not differences:
            from tfbuild.readers.decoding import undecodable

            differences += undecodable(output.files, dataset.paths.output, listener)
            rebuild = f'Mend or remove those images, and set [images] check = "decode". {rebuild}'
    if differences:
        commit = f", then commit {shown(dataset.paths.records)}" if sources else ", or `doit pull`"
        remedies.append(f"{rebuild}{commit}.")
    return Verification(not differences, differences, remedies, index.records, len(list(index.shards())))


def _source_differences(planner: BuildPlanner, old: Index) -> list[str]:
    plan = planner.plan
    kinds = zip(("added", "changed", "removed"), keys_that_differ(planner), strict=True)
    differences = [f"{kind}: {printable(key)}" for kind, keys in kinds for key in keys]
    if planner.blocking():
        return differences
    differences += [f"now bad: {printable(key)}" for key in newly_bad(planner)]
    if not differences:
        differences = [f"{plan.index.shard(s.slot).name} is stale: {s.reason}" for s in plan.shards if s.reason]
    if not differences and changes_index(plan, old):
        fields = [name for name in old.__struct_fields__ if getattr(old, name) != getattr(plan.index, name)]
        names = {"splits": "shards", "rules": "settings", "skipped": "skipped inputs"}
        what = ", ".join(names.get(field, field) for field in fields or ["skipped"])
        differences = [f"index.json is out of date in its {what}"]
    return differences


def _shard_differences(
    output: Output, index: Index, executor: Executor, listener: Listener, remedies: list[str]
) -> list[str]:
    folder, shards = output.paths.output, [shard for _, shard in index.shards()]
    hashes = executor.map(output.ledger.hash_of, ((folder / shard.name, False) for shard in shards))
    differences = []
    trusting = Ledger(output.paths.state)
    with closing(listener.progress(f"{index.name}: hashing", len(shards), "shards")) as progress:
        for shard, hash in zip(shards, hashes, strict=True):
            progress.advance(1)
            path = folder / shard.name
            if hash != shard.xxh3:
                differences.append(f"{shown(path)} {'differs from the index' if hash else 'is missing'}")
                if hash and trusting.hash_of(path) == shard.xxh3:
                    remedies.append(
                        f"Delete {shown(path)}: it changed without a trace in its times, so a build trusts it."
                    )
    inventory, listed = output.inventory(), {shard.name for shard in shards}
    differences += [
        f"{shown(folder / name)} is left from another index" for name in inventory.published if name not in listed
    ]
    strays = [name for name in inventory.foreign if name not in listed]
    differences += [f"{shown(folder / name)} looks like a shard, but is not in the index" for name in strays]
    remedies += ["Move away the files that are not in the index."] * bool(strays)
    return differences
