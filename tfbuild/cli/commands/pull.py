"""Downloads, from the dataset's [remote], the shards that the local index names and that are missing or differ."""

import argparse

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, print_datasets
from tfbuild.cli.summaries import describe_pull
from tfbuild.ops.pull import pull
from tfbuild.remote.dataset_remote import connect, with_remotes

EXAMPLE = "tfbuild pull flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    results = {}
    for dataset in with_remotes(options.names):
        results[dataset.name] = pull(dataset, connect(dataset), console)
        console.say(describe_pull(results[dataset.name]))
    if options.json:
        print_datasets(results)
    return 0
