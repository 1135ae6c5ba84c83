"""The `verify` verb: hashes every source and shard again, and lists every difference from the index."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from msgspec import Struct

from tfbuild.commands.planning import Switches, blocking, changes_index, scan_and_plan
from tfbuild.commands.status import keys_that_differ, newly_bad
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.executors import create_executor
from tfbuild.executors.base import Call, Executor
from tfbuild.listener import Listener
from tfbuild.model.index import Index
from tfbuild.model.plan import Plan
from tfbuild.publish.output import Output
from tfbuild.publish.ownership import read_ledger
from tfbuild.readers.tensorflow_io import import_tensorflow
from tfbuild.repo import Selection, with_upstream
from tfbuild.store import Store
from tfbuild.text import counted, printable, shown


class Verification(Struct):
    """How a dataset differs from its index. Each difference is one line, which names its file."""

    ok: bool
    differences: list[str]
    remedies: list[str]
    records: int
    shards: int


class Checks(Struct, frozen=True, kw_only=True):
    """What `verify` looks at."""

    sources: bool = True
    shards: bool = True
    decode: bool = False  # TensorFlow also decodes every record
    remote: bool = False  # the remote's files, in place of the local ones

    def __post_init__(self) -> None:
        if self.remote and (self.decode or not self.shards):
            flag = "--decode" if self.decode else "--no-shards"
            raise ConfigError(f"--remote hashes the remote's shards, and does not go with {flag}. Drop one of them.")
        if not self.shards and (self.decode or not self.sources):
            flag = "--decode" if self.decode else "--no-sources"
            raise ConfigError(f"--no-shards leaves nothing for {flag}. Drop one of them.")


def verify(
    selection: Selection, listener: Listener, checks: Checks, *, upstream: bool = True
) -> Iterator[tuple[str, Verification]]:
    """Yields each dataset's name and result as soon as it is known.

    A dataset that a selected one copies from is one of its sources, and is verified first unless `upstream` is False.
    """
    if checks.decode:
        import_tensorflow("verify --decode")  # so that its absence shows before the hashing
    if checks.remote:
        yield from _verify_remotes(selection, listener)
        return
    with closing(create_executor()) as executor:
        for dataset in with_upstream(selection.folders) if upstream and checks.sources else selection.load():
            yield dataset.name, _verify_local(dataset, checks, executor=executor, listener=listener)


def _verify_remotes(selection: Selection, listener: Listener) -> Iterator[tuple[str, Verification]]:
    from tfbuild.remote.connection import with_remotes
    from tfbuild.remote.download import compare_remote

    for dataset in with_remotes(selection):
        output = dataset.output()
        with explained(dataset.paths.output):
            output.open()
        differences, remedies = compare_remote(dataset, output, listener)
        yield dataset.name, _result(output.files.require(), differences, remedies)


def _result(index: Index, differences: list[str], remedies: list[str]) -> Verification:
    shards = len(list(index.shards()))
    return Verification(not differences, differences, remedies, records=index.records, shards=shards)


def _verify_local(dataset: Dataset, checks: Checks, *, executor: Executor, listener: Listener) -> Verification:
    output = dataset.output(trust_stamps=False)
    differences: list[str] = []
    remedies: list[str] = []
    rebuild = f"Run `doit build:{dataset.name}`"
    with explained(dataset.paths.output):
        output.open()
        index = output.files.require()
        if output.interrupted:
            differences.append("a build was interrupted before it had published everything")
        if checks.sources:
            with closing(Store(None)) as store:
                _, plan = scan_and_plan(
                    dataset, output.files, store, executor, listener, Switches(ignore_notes=checks.shards)
                )
                differences += plan.blockers + plan.pending + _source_differences(dataset, plan, index)
        if checks.shards:
            differences += _shard_differences(output, remedies, executor=executor, listener=listener)
        stale_files = output.derived().stale(output.files, with_output=checks.shards)
        differences += [f"{shown(path)} is missing or differs from the index" for path in stale_files]
        if checks.decode and not differences:
            from tfbuild.readers.decode_check import undecodable

            differences += undecodable(output.files, dataset.paths.output, listener)
            rebuild = f'Fix or remove those images, and set [images] check = "decode". {rebuild}'
    if differences:
        commit = f", then commit {shown(dataset.paths.records)}" if checks.sources else ", or `doit pull`"
        remedies.append(f"{rebuild}{commit}.")
    return _result(index, differences, remedies)


def _source_differences(dataset: Dataset, plan: Plan, old: Index) -> list[str]:
    kinds = keys_that_differ(plan)._asdict().items()
    differences = [f"{kind}: {printable(key)}" for kind, keys in kinds for key in keys]
    if blocking(dataset, plan) or plan.pending:
        return differences
    differences += [f"now bad: {printable(key)}" for key in newly_bad(plan, old)]
    if not differences:
        differences = [f"{plan.index.shard(s.slot).name} is stale: {s.reason}" for s in plan.shards if s.reason]
    if not differences and changes_index(plan, old):
        fields = [name for name in old.__struct_fields__ if getattr(old, name) != getattr(plan.index, name)]
        names = {
            "splits": "shards",
            "spec": "record settings",
            "spec_hash": "record settings",
            "skipped": "skipped inputs",
        }
        what = ", ".join(names.get(field, field) for field in fields or ["skipped"])
        differences = [f"index.json is out of date in its {what}"]
    return differences


def _shard_differences(output: Output, remedies: list[str], *, executor: Executor, listener: Listener) -> list[str]:
    """Lists the shards that are missing, damaged or not in the index, and adds what to do about them to `remedies`."""
    index = output.files.require()
    folder, shards = output.paths.output, [shard for _, shard in index.shards()]
    hashes = executor.map(Call(partial(output.ledger.hash_of, folder / shard.name)) for shard in shards)
    differences = []
    trusting = read_ledger(output.paths)
    with closing(listener.progress(f"{index.name}: hashing", len(shards), "shards")) as progress:
        for shard, hash in zip(shards, hashes, strict=True):
            progress.advance(1)
            path = folder / shard.name
            if hash != shard.xxh3:
                differences.append(f"{shown(path)} {'differs from the index' if hash else 'is missing'}")
                if hash and trusting.hash_of(path) == shard.xxh3:
                    remedies.append(f"Delete {shown(path)}: its size and times did not change, so a build trusts it.")
    inventory, listed = output.inventory(), {shard.name for shard in shards}
    differences += [
        f"{shown(folder / name)} is left from another index" for name in inventory.published if name not in listed
    ]
    strays = [name for name in inventory.foreign if name not in listed]
    differences += [f"{shown(folder / name)} looks like a shard, but is not in the index" for name in strays]
    if strays:
        remedies.append("Move away the files that are not in the index.")
    return differences


def describe_verification(name: str, result: Verification, checks: Checks) -> str:
    if result.ok:
        verdict = "remote verified" if checks.remote else "verified"
        return f"{name}: {verdict}; {counted(result.records, 'record')} in {counted(result.shards, 'shard')}"
    lines = (line for difference in result.differences for line in difference.splitlines())
    heading = f"{name}: {counted(len(result.differences), 'difference')} from the index"
    return "\n".join([heading, *(f"  {line}" for line in lines), *result.remedies])
