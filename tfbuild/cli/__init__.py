"""The `tfbuild` command. Each module under `commands` is one verb, loaded only when it is used."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from tfbuild.console import Console
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.text import suggestion
from tfbuild.version import VERSION

COMMANDS = {
    "init": "look at a folder of data, and write the settings for it",
    "build": "bring the shards up to date",
    "status": "say what a build would do, and why",
    "verify": "hash every source and shard again, and compare with the index",
    "reshard": "copy the records into new shards, divided as a first build would",
    "clean": "remove the shards and caches, and keep the index",
    "report": "write an HTML page that shows what the shards hold",
    "audit": "list duplicates and near-duplicates, and fail on a leak or a conflict",
    "where": "find an example by its key, or by a picture that looks like it",
    "diff": "compare the index with a git revision's, or those of two revisions",
    "resolve": "join the two sides of an index that git merged",
    "push": "build, then upload the changed shards to object storage",
    "pull": "download the shards that the index names",
    "versions": "list the versions that a remote holds",
    "gc": "remove a remote's old versions, except the tagged ones",
    "inspect": "show what is in any record files",
    "merge": "merge and shuffle any record files",
    "create": "write shards from a JSON manifest, with no dataset.toml",
    "imagenet": "write shards from the ImageNet folders, with no dataset.toml",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    console = Console()
    try:
        options = _parser(next((word for word in arguments if not word.startswith("-")), None)).parse_args(arguments)
        console = Console(quiet=getattr(options, "quiet", False), json=getattr(options, "json", False))
        with explained():
            status: int = options.run(options, console)
            sys.stdout.flush()
        return status
    except TfbuildError as error:
        console.close()
        console.error(str(error))
        return error.exit_status
    except BrokenPipeError:  # as in `tfbuild status | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        console.interrupted()
        raise


def _parser(verb: str | None) -> argparse.ArgumentParser:
    """Lists every command, but loads the module and the flags of `verb` alone."""
    if verb is not None and verb not in COMMANDS:
        raise ConfigError(f'"{verb}" is not a tfbuild command. {suggestion(verb, COMMANDS)}')
    parser = argparse.ArgumentParser(
        prog="tfbuild",
        description="make for TFRecord shards: rewrites only what is stale.",
        epilog="example:\n  tfbuild init photos/ && tfbuild build\n\n`tfbuild COMMAND --help` says more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tfbuild {VERSION}")
    _add_quiet(parser)
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = verbs.add_parser(name, help=summary, formatter_class=parser.formatter_class, allow_abbrev=False)
        if name == verb:
            module = importlib.import_module(f"tfbuild.cli.commands.{name}")
            command.description, command.epilog = module.__doc__, f"example:\n  {module.EXAMPLE}"
            module.add_arguments(command)
            _add_quiet(command)
            command.set_defaults(run=module.run)
    return parser


def _add_quiet(parser: argparse.ArgumentParser) -> None:
    # With no default, the flag works both before and after the verb.
    parser.add_argument(
        "-q", "--quiet", action="store_true", default=argparse.SUPPRESS, help="print only warnings, errors and answers"
    )
