"""Brings the shards up to date, rewriting only the stale ones. Datasets that they copy from are built first."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import HELP, add_json, add_names, add_switches, add_threads, executor_for, print_datasets
from tfbuild.cli.summaries import describe_build
from tfbuild.ops.build import Build
from tfbuild.repo import select, with_upstream

EXAMPLE = "tfbuild build flowers --threads 8"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_threads(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help=HELP["scheduler"])
    add_switches(parser, "fresh")
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    chosen, results = select(options.names), {}
    with closing(executor_for(options.threads, options.scheduler)) as executor:
        for dataset in with_upstream(chosen):
            executor.admit(dataset)
            fresh = options.fresh and dataset.folder in chosen
            results[dataset.name] = Build(dataset, executor, console, fresh).run()
            console.say(describe_build(results[dataset.name]))
    if options.json:
        print_datasets(results)
    return 0
