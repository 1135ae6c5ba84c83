"""Builds, then uploads the shards that the dataset's [remote] lacks. The index goes last."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, add_switches, add_threads, print_datasets
from tfbuild.cli.summaries import describe_build, describe_push
from tfbuild.executors.threads import Executor
from tfbuild.ops.build import Build
from tfbuild.ops.push import push
from tfbuild.remote.dataset_remote import connect, index_hash, with_remotes
from tfbuild.repo import with_upstream

EXAMPLE = "tfbuild push flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_threads(parser)
    add_switches(parser, "force")
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    # A remote that is out of reach is named before a long build, not after it.
    storages = {dataset.folder: connect(dataset) for dataset in with_remotes(options.names)}
    results = {}
    with closing(Executor(options.threads)) as executor:
        for dataset in with_upstream(storages):
            built_from = index_hash(dataset)
            console.say(describe_build(Build(dataset, executor, console).run()))
            if storage := next((each for folder, each in storages.items() if folder.samefile(dataset.folder)), None):
                results[dataset.name] = push(dataset, storage, console, built_from, options.force)
                console.say(describe_push(results[dataset.name]))
    if options.json:
        print_datasets(results)
    return 0
