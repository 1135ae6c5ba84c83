"""Says what a build would do, and why. It writes nothing, and exits 0 whether or not there is work."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, print_datasets
from tfbuild.cli.words import describe_status
from tfbuild.engine.dataset import select, with_upstream
from tfbuild.engine.status import statuses
from tfbuild.engine.workers import Workers

EXAMPLE = "tfbuild status --json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    with closing(Workers()) as workers:
        results = statuses(with_upstream(select(options.names)), workers, console)
    if options.json:
        print_datasets(results)
    else:
        console.answer("\n".join(describe_status(name, status) for name, status in results.items()))
    return 0
