"""Compares the index with a git revision's: what was added, removed, changed, moved and relabelled.

It reads no image and no shard, so build first to include your latest edits.
"""

import argparse

from tfbuild.cli.diff_text import Markdown, Text, describe_comparison
from tfbuild.cli.options import add_names
from tfbuild.console import Console
from tfbuild.ops.diff import diff

EXAMPLE = "tfbuild diff origin/main --markdown"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("revision", metavar="REV", help="a branch, tag or commit")
    add_names(parser)
    parser.add_argument("--markdown", action="store_true", help="write Markdown, for a pull request")
    parser.add_argument("--all", action="store_true", help="shorten no table or list")


def run(options: argparse.Namespace, console: Console) -> int:
    form = Markdown() if options.markdown else Text()
    for position, (name, comparison) in enumerate(diff(options.revision, options.names)):
        text = describe_comparison(name, comparison, form, revision=options.revision, in_full=options.all)
        console.answer(f"\n{text}" if position else text)
    return 0
