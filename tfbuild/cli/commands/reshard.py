"""Places the indexed records as a first build would, by copying. It reads no source, and keeps splits and ids."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, add_threads, print_datasets
from tfbuild.cli.summaries import describe_build
from tfbuild.dataset import Dataset
from tfbuild.executors.threads import Executor
from tfbuild.ops.reshard import Reshard
from tfbuild.repo import select

EXAMPLE = "tfbuild reshard flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_threads(parser)
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    results = {}
    with closing(Executor(options.threads)) as executor:
        for dataset in map(Dataset.load, select(options.names)):
            results[dataset.name] = Reshard(dataset, executor, console).run()
            console.say(describe_build(results[dataset.name]))
    if options.json:
        print_datasets(results)
    return 0
