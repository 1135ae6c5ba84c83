"""Says what a build would do, and why. It writes nothing, and exits 0 whether or not there is work."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, print_datasets
from tfbuild.cli.summaries import describe_status
from tfbuild.executors.threads import Executor
from tfbuild.ops.status import statuses
from tfbuild.repo import select, with_upstream

EXAMPLE = "tfbuild status --json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    with closing(Executor()) as executor:
        results = statuses(with_upstream(select(options.names)), executor, console)
    if options.json:
        print_datasets(results)
    else:
        console.answer("\n".join(describe_status(name, status) for name, status in results.items()))
    return 0
