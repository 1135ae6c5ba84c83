"""Builds, then uploads the shards that the dataset's [remote] lacks. The index goes last."""

import argparse

from tfbuild.cli.options import add_json, add_names, add_switches, add_threads, print_datasets
from tfbuild.console import Console
from tfbuild.ops.push import push
from tfbuild.repo import select

EXAMPLE = "tfbuild push flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    add_threads(parser)
    add_switches(parser, "force")
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    results = push(select(options.names), console, threads=options.threads, force=options.force)
    if options.json:
        print_datasets({result.name: result for result in results})
    return 0
