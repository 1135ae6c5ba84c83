"""Joins the two sides of an index with a merge conflict, and marks it as resolved in git.

Every example keeps its split. A class keeps its id, unless both sides gave that id to a new class.
"""

import argparse

from tfbuild.cli.console import Console
from tfbuild.cli.options import add_names
from tfbuild.engine.dataset import select
from tfbuild.engine.resolve import resolve

EXAMPLE = "tfbuild resolve && doit && git add -A && git commit"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)


def run(options: argparse.Namespace, console: Console) -> int:
    for folder in select(options.names):
        notes = resolve(folder, console)
        for note in notes or ():
            console.warn(f"{folder.name}: {note}")
        done = "the index has no conflict" if notes is None else "joined the two sides; run `doit`, then commit"
        console.say(f"{folder.name}: {done}")
    return 0
