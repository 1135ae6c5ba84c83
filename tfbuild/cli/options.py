"""What several commands share."""

import argparse
from collections.abc import Mapping

import msgspec


def add_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="datasets of this repo; by default, all")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, alone on standard output")


def add_threads(parser: argparse.ArgumentParser, flag: str = "--threads", default: int | None = None) -> None:
    words = f"how many threads work on images (default: {default or 'one a core'})"
    parser.add_argument(flag, dest="threads", type=positive, default=default, metavar="N", help=words)


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def print_json(value: object) -> None:
    import json

    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_datasets(results: Mapping[str, object]) -> None:
    print_json({"datasets": results})
