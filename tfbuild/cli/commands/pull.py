"""Downloads, from the dataset's [remote], the shards that the local index names and that are missing or differ."""

import argparse

from tfbuild.cli.options import add_json, add_names, print_datasets
from tfbuild.console import Console
from tfbuild.ops.pull import pull
from tfbuild.repo import select

EXAMPLE = "tfbuild pull flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    results = pull(select(options.names), console)
    if options.json:
        print_datasets({result.name: result for result in results})
    return 0
