"""Removes the shards and the caches. The index stays, so the next build gives the same bytes."""

import argparse

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_names
from tfbuild.dataset import Dataset
from tfbuild.ops.clean import clean
from tfbuild.repo import select

EXAMPLE = "tfbuild clean flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    for folder in select(options.names):
        clean(Dataset.load(folder), console)
    return 0
