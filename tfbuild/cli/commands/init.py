"""Recognises the format and the splits of some data, and writes datasets/NAME/dataset.toml and dodo.py for it.

It moves no data, and overwrites no file.
"""

import argparse

from tfbuild.console import Console
from tfbuild.sources import formats

EXAMPLE = "tfbuild init ~/photos/flowers --name flowers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a folder of data, or one annotation file")
    parser.add_argument("--name", help="the dataset's name (default: the folder's)")
    words = f"the format, if PATH could be read in several ways: {', '.join(formats())}"
    parser.add_argument("--format", choices=formats(), metavar="FORMAT", help=words)
    parser.add_argument("--images", metavar="FOLDER", help="the image folder, if it is far from the annotations")


def run(options: argparse.Namespace, console: Console) -> int:
    from tfbuild.ops.init.initialize import init

    init(options.path, name=options.name, format=options.format, images=options.images, listener=console)
    return 0
