"""Hashes every source and shard afresh against the index, lists every difference, and exits 1 if there is one."""

import argparse
from collections.abc import Iterator
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, add_switches, print_datasets
from tfbuild.cli.summaries import describe_verification
from tfbuild.dataset import Dataset
from tfbuild.executors.threads import Executor
from tfbuild.ops.verify import Verification, verify
from tfbuild.repo import select, with_upstream

EXAMPLE = "tfbuild verify --no-shards"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_switches(parser, "no-shards", "no-sources", "decode", "remote")
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    results = {}
    for name, result in (_of_remotes if options.remote else _of_checkout)(options, console):
        results[name] = result
        if not options.json:
            (console.say if result.ok else console.answer)(describe_verification(name, result, options.remote))
    if options.json:
        print_datasets(results)
    return 0 if all(result.ok for result in results.values()) else 1


def _of_checkout(options: argparse.Namespace, console: Console) -> Iterator[tuple[str, Verification]]:
    folders, sources, shards = select(options.names), not options.no_sources, not options.no_shards
    with closing(Executor()) as executor:
        for dataset in with_upstream(folders) if sources else map(Dataset.load, folders):
            yield dataset.name, verify(dataset, executor, console, sources, shards, options.decode)


def _of_remotes(options: argparse.Namespace, console: Console) -> Iterator[tuple[str, Verification]]:
    from tfbuild.ops.verify_remote import verify_remote
    from tfbuild.remote.dataset_remote import with_remotes

    for dataset in with_remotes(options.names):
        yield dataset.name, verify_remote(dataset, console, not options.no_shards, options.decode)
