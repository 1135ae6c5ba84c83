"""Hashes every source and shard afresh, and lists every way in which they differ from the index."""

from contextlib import closing

from msgspec import Struct

from tfbuild.engine.dataset import Dataset
from tfbuild.engine.listener import Listener
from tfbuild.engine.stale import changes_index
from tfbuild.engine.status import keys_that_differ
from tfbuild.engine.survey import Survey
from tfbuild.engine.workers import Workers
from tfbuild.errors import ConfigError, explained
from tfbuild.model import Index
from tfbuild.store.cache import Cache
from tfbuild.store.ledger import Ledger
from tfbuild.store.output import Output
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
    workers: Workers,
    listener: Listener,
    sources: bool = True,
    shards: bool = True,
    decode: bool = False,
) -> Verification:
    if not shards and (decode or not sources):
        raise ConfigError(
            f"--no-shards leaves nothing for {'--decode' if decode else '--no-sources'}. Drop one of them."
        )
    output = dataset.output(trust_signatures=False)
    differences: list[str] = []
    remedies: list[str] = []
    rebuild = f"Run `doit build:{dataset.name}`"
    with explained(dataset.places.output):
        output.open()
        index = output.files.require()
        if output.interrupted:
            differences.append("a build was interrupted before it had published everything")
        if sources:
            survey = Survey(
                dataset, output.files, Cache(dataset.places.cache, read=False, write=False), workers, listener
            )
            differences += survey.blockers() + _source_differences(survey, index)
        if shards:
            differences += _shard_differences(output, index, workers, listener, remedies)
        stale_files = output.derived().stale(output.files, with_output=shards)
        differences += [f"{shown(path)} is missing or differs from the index" for path in stale_files]
        if decode and not differences:
            from tfbuild.engine.decode import undecodable

            differences += undecodable(output.files, dataset.places.output, listener)
            rebuild = f'Mend or remove those images, and set [images] check = "decode". {rebuild}'
    if differences:
        commit = f", then commit {shown(dataset.places.records)}" if sources else ", or `doit pull`"
        remedies.append(f"{rebuild}{commit}.")
    return Verification(not differences, differences, remedies, index.records, len(list(index.shards())))


def _source_differences(survey: Survey, old: Index) -> list[str]:
    plan = survey.plan
    kinds = zip(("added", "changed", "removed"), keys_that_differ(survey), strict=True)
    differences = [f"{kind}: {printable(key)}" for kind, keys in kinds for key in keys]
    if survey.blocking():
        return differences
    if not differences:
        differences = [f"{plan.index.shard(s.slot).name} is stale: {s.reason}" for s in plan.shards if s.reason]
    if not differences and changes_index(plan, old):
        fields = [name for name in old.__struct_fields__ if getattr(old, name) != getattr(plan.index, name)]
        names = {"splits": "shards", "rules": "settings", "skipped": "skipped inputs"}
        what = ", ".join(names.get(field, field) for field in fields or ["skipped"])
        differences = [f"index.json is out of date in its {what}"]
    return differences


def _shard_differences(
    output: Output, index: Index, workers: Workers, listener: Listener, remedies: list[str]
) -> list[str]:
    folder, shards = output.places.output, [shard for _, shard in index.shards()]
    hashes = workers.map(output.ledger.hash_of, ((folder / shard.name, False) for shard in shards))
    differences = []
    trusting = Ledger(output.places.state)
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
    shelf, listed = output.shelf(), {shard.name for shard in shards}
    differences += [
        f"{shown(folder / name)} is left from another index" for name in shelf.published if name not in listed
    ]
    strays = [name for name in shelf.strays if name not in listed]
    differences += [f"{shown(folder / name)} looks like a shard, but is not in the index" for name in strays]
    remedies += ["Move away the files that are not in the index."] * bool(strays)
    return differences
