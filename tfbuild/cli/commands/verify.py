"""Hashes every source and shard afresh against the index, lists every difference, and exits 1 if there is one."""

import argparse
from contextlib import closing

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_json, add_names, print_datasets
from tfbuild.cli.words import describe_verification
from tfbuild.engine.dataset import Dataset, select, with_upstream
from tfbuild.engine.verify import verify
from tfbuild.engine.workers import Workers

EXAMPLE = "tfbuild verify --no-shards"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    parser.add_argument("--no-shards", action="store_true", help="only the sources: for CI, which has no shards")
    parser.add_argument("--no-sources", action="store_true", help="only the shards: for a machine with no images")
    parser.add_argument("--decode", action="store_true", help="also have TensorFlow decode every record")
    add_json(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    folders, results = select(options.names), {}
    with closing(Workers()) as workers:
        for dataset in map(Dataset.load, folders) if options.no_sources else with_upstream(folders):
            result = verify(dataset, workers, console, not options.no_sources, not options.no_shards, options.decode)
            results[dataset.name] = result
            if not options.json:
                (console.say if result.ok else console.answer)(describe_verification(dataset.name, result))
    if options.json:
        print_datasets(results)
    return 0 if all(result.ok for result in results.values()) else 1
