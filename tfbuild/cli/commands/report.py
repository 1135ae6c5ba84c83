"""Draws one self-contained page of what the shards hold: examples, classes, sizes, duplicates and skipped files."""

import argparse
from pathlib import Path

from tfbuild.cli.console import Console
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.repo import select
from tfbuild.text import some

EXAMPLE = "tfbuild report flowers --output flowers.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a built dataset; by default, the repo's only one")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the page (default: NAME-report.html)")


def run(options: argparse.Namespace, console: Console) -> int:
    from tfbuild.report import write_report

    folders = select([] if options.name is None else [options.name])
    if len(folders) > 1:
        raise ConfigError(f"a report is of one dataset. Name it: {some([folder.name for folder in folders], 12)}.")
    dataset = Dataset.load(folders[0])
    write_report(dataset, options.output or Path(f"{dataset.name}-report.html"), console)
    return 0
