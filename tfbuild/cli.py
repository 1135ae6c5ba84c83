"""The `tfbuild` command: each verb's flags and help, and a function that calls the verb and prints its result.

A verb's code is imported only when it runs, so that `--help` and a build with nothing to do stay quick.
"""

import argparse
import atexit
import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfbuild.console import Console
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.model.names import SHARD_ENDINGS
from tfbuild.text import counted, shown, suggestion
from tfbuild.version import VERSION

if TYPE_CHECKING:
    from tfbuild.repo import Selection

_Flag = Callable[[ArgumentParser], object]  # adds itself to a verb's parser
_Run = Callable[[Namespace, Console], int | None]  # may return an exit status


class Command(NamedTuple):
    summary: str
    example: str
    flags: Sequence[_Flag]
    run: _Run  # its docstring is the verb's help


COMMANDS: dict[str, Command] = {}  # filled by `_command`, in the order that `--help` lists them

# The help of the flags that doit's tasks have too.
HELP = {
    "fresh": "forget the index first: splits and label ids may change",
    "regroup": "move as few examples as it takes to put every group, copy and near-duplicate in one split",
    "change-frozen": "let a frozen split lose or change examples",
    "scheduler": "check and write on the Dask cluster at this address",
    "no-shards": "only the sources: for CI, which has no shards",
    "no-sources": "only the shards: for a machine with no images",
    "decode": "also have TensorFlow decode every record",
    "remote": "only the remote: download and hash what it holds",
    "force": "push although the remote's newest version is unseen here or is another dataset's, or the tag is taken",
    "tag": "give the version this name, which also keeps it from gc",
}

_BOOLEANS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        gc.set_threshold(10_000)  # the process is ours, and its imports make many objects and no garbage
        exit_quickly()
    console = Console()
    try:
        options = _parser(arguments).parse_args(arguments)
        console = Console(quiet=getattr(options, "quiet", False), json=getattr(options, "json", False))
        with explained():
            status: int = options.run(options, console) or 0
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


def exit_quickly() -> None:
    """Spares Python its last search for garbage, which takes a seventh of a build with nothing to do."""
    atexit.register(gc.freeze)


def _parser(arguments: Sequence[str]) -> ArgumentParser:
    """Adds the flags of the given verb alone. The other verbs are listed only if a flag such as --help comes first."""
    verb = next((word for word in arguments if not word.startswith("-")), None)
    if verb is not None and verb not in COMMANDS:
        raise ConfigError(f'"{verb}" is not a tfbuild command. {suggestion(verb, COMMANDS)}')
    parser = ArgumentParser(
        prog="tfbuild",
        description="make for record shards: rewrites only what is stale.",
        epilog="example:\n  tfbuild init photos/ && tfbuild build\n\n`tfbuild COMMAND --help` says more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tfbuild {VERSION}")
    _QUIET(parser)
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [verb] if verb and verb == arguments[0] else COMMANDS:
        command = COMMANDS[name]
        own = verbs.add_parser(name, help=command.summary, formatter_class=parser.formatter_class, allow_abbrev=False)
        if name == verb:
            own.description = (command.run.__doc__ or "").replace("\n    ", "\n")
            own.epilog = f"example:\n  {command.example}"
            own.set_defaults(run=command.run)
            for add_flag in (*command.flags, _QUIET):
                add_flag(own)
    return parser


def _command(name: str, summary: str, example: str, *flags: _Flag) -> Callable[[_Run], _Run]:
    def register(run: _Run) -> _Run:
        COMMANDS[name] = Command(summary, example, flags, run)
        return run

    return register


# Kinds of flag


def _flag(*names: str, **settings: Any) -> _Flag:
    """Takes the arguments of argparse's `add_argument`."""
    return lambda parser: parser.add_argument(*names, **settings)


def _switch(name: str, help: str) -> _Flag:
    return _flag(f"--{name}", action="store_true", help=help)


def _threads(name: str = "--threads", default: int | None = None) -> _Flag:
    help = f"how many threads work on images (default: {default or 'one for each core'})"
    return _flag(name, dest="threads", type=int, default=default, metavar="N", help=help)


def _with_default(name: str, metavar: str, default: str | int, help: str) -> _Flag:
    kind = _positive if isinstance(default, int) else str
    return _flag(name, metavar=metavar, default=default, type=kind, help=f"{help} (default: {default})")


def _absl_switch(name: str, default: bool, help: str) -> _Flag:
    """A switch that is spelled as absl does: --name, --name=false or --noname."""

    def add(parser: ArgumentParser) -> None:
        words = f"{help} (default: {str(default).lower()})"
        parser.add_argument(f"--{name}", nargs="?", type=_bool, const=True, default=default, metavar="BOOL", help=words)
        parser.add_argument(f"--no{name}", dest=name, action="store_false", help=argparse.SUPPRESS)

    return add


def _format_flag(parser: ArgumentParser) -> None:
    from tfbuild.formats import formats

    help = f"the format, to choose among several, or to overrule a refusal: {', '.join(formats())}"
    parser.add_argument("--format", choices=formats(), metavar="FORMAT", help=help)


def _json_or_markdown(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help=_JSON_HELP)
    either.add_argument("--markdown", action="store_true", help="write Markdown, for a pull request")


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _bool(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return _BOOLEANS[text.lower()]


# What several verbs share

_JSON_HELP = "print the result as JSON, alone on standard output"
_JSON = _switch("json", _JSON_HELP)
_NAMES = _flag("names", nargs="*", metavar="NAME", help="datasets of this repo; by default, all")
_REMOTES = _flag(
    "names",
    nargs="*",
    metavar="NAME|URL",
    help="datasets of this repo, by default all that have a remote; or a remote's URL or folder",
)
_NEW_DATA = (
    _flag("path", metavar="PATH", help="a folder of data, or one annotation file"),
    _format_flag,
    _flag("--images", metavar="FOLDER", help="the image folder, if it is far from the annotations"),
    _flag("--encoding", help="the encoding of text that is not UTF-8, such as cp1251 or gbk"),
)
# With no default, the flag works both before and after the verb.
_QUIET = _flag(
    "-q", "--quiet", action="store_true", default=argparse.SUPPRESS, help="print only warnings, errors and answers"
)


def _select(names: Sequence[str]) -> "Selection":
    from tfbuild.repo import select

    return select(names)


def _print_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2))


def _print_datasets(results: Mapping[str, object]) -> None:
    _print_json({"datasets": results})


# The verbs of a dataset


@_command(
    "init",
    "look at a folder of data, and write the settings for it",
    "tfbuild init ~/photos/flowers --name flowers",
    *_NEW_DATA,
    _flag("--name", help="the dataset's name (default: the folder's)"),
    _flag("--container", choices=SHARD_ENDINGS, help="the format of the shards (default: tfrecord)"),
)
def _init(options: Namespace, console: Console) -> None:
    """Recognises the format and the splits of some data, and writes datasets/NAME/dataset.toml and dodo.py for it.

    It moves no data, and overwrites no file.
    """
    from tfbuild.commands.init.initialize import init

    given = {key: getattr(options, key) for key in ("name", "format", "images", "encoding", "container")}
    init(options.path, **given, listener=console)


@_command(
    "add",
    "add a new batch of data to a dataset's settings",
    "tfbuild add ~/Downloads/week2 --split test",
    *_NEW_DATA,
    _flag("--name", help="the dataset, where the repo has several"),
    _flag("--split", help="put the whole batch into this split"),
    _switch("override", "take it for corrections, which replace the labels of examples that are already there"),
)
def _add(options: Namespace, console: Console) -> None:
    """Recognises a batch of data as init does, tries the dataset with it, and appends a [[source]] to dataset.toml.

    It reports new classes, and images that the dataset already has. It builds nothing.
    """
    from tfbuild.commands.add import Batch, add

    batch = Batch(*(getattr(options, key) for key in Batch._fields))
    add(_select([] if options.name is None else [options.name]), batch, console)


@_command(
    "build",
    "bring the shards up to date",
    "tfbuild build flowers --threads 8",
    _NAMES,
    _threads(),
    _flag("--scheduler", metavar="ADDRESS", help=HELP["scheduler"]),
    *(_switch(name, HELP[name]) for name in ("fresh", "regroup", "change-frozen")),
    _JSON,
)
def _build(options: Namespace, console: Console) -> None:
    """Brings the shards up to date, rewriting only the stale ones. Datasets that they copy from are built first."""
    from tfbuild.commands.build import build
    from tfbuild.commands.planning import Switches

    selection, switches = _select(options.names), Switches(options.fresh, options.regroup, options.change_frozen)
    results = build(selection, console, threads=options.threads, scheduler=options.scheduler, switches=switches)
    if options.json:
        _print_datasets({result.name: result for result in results})


@_command("status", "say what a build would do, and why", "tfbuild status --json", _NAMES, _JSON)
def _status(options: Namespace, console: Console) -> None:
    """Says what a build would do, and why. It writes nothing, and exits 0 whether or not there is work."""
    from tfbuild.commands.status import describe_status, status

    results = status(_select(options.names), console)
    if options.json:
        _print_datasets(results)
    else:
        console.answer("\n".join(describe_status(name, result) for name, result in results.items()))


@_command(
    "verify",
    "hash every source and shard again, and compare with the index",
    "tfbuild verify --no-shards",
    _NAMES,
    *(_switch(name, HELP[name]) for name in ("no-shards", "no-sources", "decode", "remote")),
    _JSON,
)
def _verify(options: Namespace, console: Console) -> int:
    """Hashes every source and shard again, lists every difference from the index, and exits 1 if there is one."""
    from tfbuild.commands.verify import Checks, describe_verification, verify

    checks = Checks(
        sources=not options.no_sources, shards=not options.no_shards, decode=options.decode, remote=options.remote
    )
    results = {}
    for name, result in verify(_select(options.names), console, checks):
        results[name] = result
        if not options.json:
            (console.say if result.ok else console.answer)(describe_verification(name, result, checks))
    if options.json:
        _print_datasets(results)
    return 0 if all(result.ok for result in results.values()) else 1


@_command(
    "reshard",
    "copy the records into new shards, divided as a first build would",
    "tfbuild reshard flowers",
    _NAMES,
    _threads(),
    _JSON,
)
def _reshard(options: Namespace, console: Console) -> None:
    """Copies the records into new shards, divided as a first build would.
    It reads no source, and keeps splits and ids."""
    from tfbuild.commands.reshard import reshard

    results = reshard(_select(options.names), console, threads=options.threads)
    if options.json:
        _print_datasets({result.name: result for result in results})


@_command("clean", "remove the shards and caches, and keep the index", "tfbuild clean flowers", _NAMES)
def _clean(options: Namespace, console: Console) -> None:
    """Removes the shards and the caches. The index stays, so the next build gives the same bytes."""
    from tfbuild.commands.clean import clean

    clean(_select(options.names), console)


@_command(
    "report",
    "write an HTML page that shows what the shards hold",
    "tfbuild report flowers --output flowers.html",
    _flag("name", nargs="?", metavar="NAME", help="a built dataset; by default, the repo's only one"),
    _flag(
        "-o", "--output", type=Path, metavar="FILE", help="the page (default: NAME-report.html or NAME-changes.html)"
    ),
    _flag("--since", metavar="REV", help="show only what changed since this git revision, or tag in the remote"),
)
def _report(options: Namespace, console: Console) -> None:
    """Writes one HTML page that shows what the shards hold: examples, classes, masks, sizes and near-duplicates.

    With --since, it shows what was added and removed, and each changed example before and after.
    """
    from tfbuild.commands.report import report

    report(_select([] if options.name is None else [options.name]), console, output=options.output, since=options.since)


@_command(
    "export",
    "write the built dataset as COCO, YOLO or plain folders",
    "tfbuild export traffic --format yolo --to traffic-yolo",
    _flag("name", nargs="?", metavar="NAME|URL", help="a built dataset, by default the repo's only one; or a remote"),
    _flag("--format", required=True, choices=("coco", "yolo", "folders"), help="what the other tool reads"),
    _flag("--to", required=True, metavar="FOLDER", help="a new or an empty folder"),
    _flag("--split", action="append", default=[], help="only this split; it may be repeated"),
    _flag("--at", metavar="VERSION", help="a tag in the remote, or 8 or more digits of a fingerprint"),
)
def _export(options: Namespace, console: Console) -> None:
    """Writes the built dataset as loose files, with its splits, ids, renames and corrections.

    It reads the shards and no source. Whatever the format cannot hold is named and counted.
    """
    from tfbuild.commands.export import export

    export(options.name, console, format=options.format, to=options.to, splits=options.split, at=options.at)


@_command(
    "audit",
    "list duplicates and near-duplicates, and fail on a leak or a conflict",
    "tfbuild audit flowers",
    _NAMES,
    _JSON,
)
def _audit(options: Namespace, console: Console) -> int:
    """Lists the groups of identical or near-identical images. Exits 1 if one spans splits, or its labels disagree."""
    from tfbuild.commands.audit import audit

    audits = audit(_select(options.names), console)
    if options.json:
        _print_datasets({name: each.result for name, each in audits.items()})
    else:
        console.answer("\n".join(each.text for each in audits.values()))
    return 0 if all(each.ok for each in audits.values()) else 1


@_command(
    "where",
    "find an example by its key, or by a picture that looks like it",
    "tfbuild where ~/Downloads/rose.jpg",
    _flag("wanted", metavar="KEY|FILE", help="an example's key, the end of one, or an image file"),
    _JSON,
)
def _where(options: Namespace, console: Console) -> None:
    """Finds an example in every dataset of the repo, by its key or by a picture that looks like it."""
    from tfbuild.answers import describe_matches
    from tfbuild.commands.where import where

    results = where(_select([]), options.wanted, console)
    if options.json:
        _print_datasets(results)
    else:
        console.answer(describe_matches(options.wanted, results))


@_command(
    "diff",
    "compare the index with a git revision's, or those of two revisions",
    "tfbuild diff origin/main --markdown",
    _flag("revision", metavar="REV", help="a branch, tag or commit"),
    _flag(
        "names",
        nargs="*",
        metavar="[REV] NAME",
        help="a second revision, in place of the work tree; then datasets of this repo, by default all",
    ),
    _json_or_markdown,
    _switch("all", "shorten no table or list"),
)
def _diff(options: Namespace, console: Console) -> None:
    """Compares the index with a git revision's: what was added, removed, changed, moved and relabelled.

    With a second revision, it compares the two. It reads no image and no shard, so build first to
    include your latest edits.
    """
    from tfbuild.answers import Markdown, Text, comparison_as_json, describe_comparison
    from tfbuild.commands.diff import diff

    until, comparisons = diff(options.revision, options.names)
    if options.json:
        _print_datasets({name: comparison_as_json(comparison) for name, comparison in comparisons})
        return
    form = Markdown() if options.markdown else Text()
    for position, (name, comparison) in enumerate(comparisons):
        text = describe_comparison(name, comparison, form, since=options.revision, until=until, in_full=options.all)
        console.answer(f"\n{text}" if position else text)


@_command(
    "resolve",
    "join the two sides of an index that git merged",
    "tfbuild resolve && doit && git add -A && git commit",
    _NAMES,
)
def _resolve(options: Namespace, console: Console) -> None:
    """Joins the two sides of an index that git merged, and marks it as resolved in git.

    Run it after a merge, rebase, cherry-pick, revert, squash, stash pop or `git am`, also if git reported no conflict.
    Every example keeps its split, unless the other side froze that split. A class keeps its id, unless both sides gave
    that id to a new class.
    """
    from tfbuild.commands.resolve import resolve

    resolve(_select(options.names), console)


# The verbs of a remote


@_command(
    "push",
    "build, then upload the changed shards to object storage",
    "tfbuild push flowers --tag v1",
    _NAMES,
    _threads(),
    _flag("--tag", metavar="TAG", help=HELP["tag"]),
    _switch("force", HELP["force"]),
    _JSON,
)
def _push(options: Namespace, console: Console) -> None:
    """Builds, then uploads the shards that the dataset's [remote] lacks. The earlier versions stay there."""
    from tfbuild.commands.remotes import push

    results = push(_select(options.names), console, threads=options.threads, force=options.force, tag=options.tag)
    if options.json:
        _print_datasets({result.name: result for result in results})


@_command(
    "pull",
    "download the shards that the index names",
    "tfbuild pull s3://training-data/flowers --at v1 --to flowers-v1",
    _REMOTES,
    _flag("--at", metavar="VERSION", help="a tag, or 8 or more digits of a fingerprint (default: the newest)"),
    _flag("--to", metavar="FOLDER", help="where the version goes, with its index and label files"),
    _JSON,
)
def _pull(options: Namespace, console: Console) -> None:
    """Downloads, from the dataset's [remote], the shards that the local index names and that are missing or differ.

    With --to, it downloads any version of a remote into a folder, and needs no clone.
    """
    from tfbuild.commands.remotes import pull, pull_version
    from tfbuild.fs.file_system import locate
    from tfbuild.remote.connection import is_url, named_remotes

    if options.to == "":  # as from a shell variable that is not set
        raise ConfigError("--to is empty. Give a folder.")
    if options.to is not None:
        storage, *others = named_remotes(options.names).values()
        if others:
            raise ConfigError("--to takes one version of one remote. Give one dataset's name, or one URL.")
        results = [pull_version(storage, console, at=options.at, folder=locate(Path.cwd(), options.to))]
    elif options.at is not None or any(map(is_url, options.names)):
        raise ConfigError("a pull with a URL or with --at does not change this repo's datasets. Add --to FOLDER.")
    else:
        results = pull(_select(options.names), console)
    if options.json:
        _print_datasets({result.name: result for result in results})


@_command(
    "versions", "list the versions that a remote holds", "tfbuild versions s3://training-data/flowers", _REMOTES, _JSON
)
def _versions(options: Namespace, console: Console) -> None:
    """Lists the versions that a remote holds, the newest first."""
    from tfbuild.answers import describe_versions
    from tfbuild.commands.remotes import list_versions

    listings = list_versions(options.names)
    if options.json:
        _print_datasets(listings)
    else:
        console.answer("\n\n".join(describe_versions(name, listing) for name, listing in listings.items()))


@_command(
    "gc",
    "remove a remote's old versions, except the tagged ones",
    "tfbuild gc flowers --keep 5 --dry-run",
    _REMOTES,
    _flag("--keep", type=_positive, required=True, metavar="N", help="how many of the newest stay"),
    _switch("dry-run", "say what would go, and change nothing"),
    _switch("force", "also remove what an unfinished push has uploaded"),
    _JSON,
)
def _gc(options: Namespace, console: Console) -> None:
    """Removes a remote's old versions.
    The newest ones and all tagged ones stay, and so does whatever is not tfbuild's."""
    from tfbuild.commands.remotes import gc

    results = gc(options.names, console, keep=options.keep, dry_run=options.dry_run, force=options.force)
    if options.json:
        _print_datasets(results)


# The verbs that need no dataset


@_command(
    "inspect",
    "show what is in any record files",
    "tfbuild inspect 'data/train-*' --extract pictures/",
    _flag("paths", nargs="+", metavar="PATH", help="record files, folders (searched at any depth) or globs"),
    _flag("--extract", type=Path, metavar="DIR", help="write the images into DIR, overwriting nothing"),
    _JSON,
)
def _inspect(options: Namespace, console: Console) -> int:
    """Shows what is in any record files: counts, compression, features and a few records. Exits 1 if any is damaged."""
    from msgspec.structs import asdict

    from tfbuild.answers import describe_damage, describe_inspection
    from tfbuild.commands.inspect import inspect

    folder = options.extract and options.extract.expanduser()
    result, extraction = inspect(options.paths, console, extract_to=folder)
    if options.json:
        _print_json(asdict(result) | ({"extracted": extraction.written + extraction.present} if extraction else {}))
    else:
        console.answer(describe_inspection(result))
    if extraction and extraction.written + extraction.present:
        present = f"; {extraction.present:,} there already" if extraction.present else ""
        console.say(f"wrote {counted(extraction.written, 'image')} into {shown(folder)}{present}")
    elif extraction:
        console.warn("nothing was extracted: no feature holds an encoded image")
    for error in describe_damage(result):
        console.error(error)
    return 1 if result.damage else 0


@_command(
    "merge",
    "merge and shuffle any record files",
    "tfbuild merge --path_to_records parts/ --output_file out/train --num_shards 10",
    _flag(
        "--path_to_records", required=True, metavar="PATH", help="a folder (searched at any depth), a file or a glob"
    ),
    _flag("--output_file", required=True, metavar="OUT", help="the shards are named OUT-00000-of-00010 and so on"),
    _with_default("--num_shards", "N", 10, "how many shards to write"),
    _absl_switch("shuffle", True, "shuffle across all the files; --noshuffle keeps their order"),
    _absl_switch("salvage", False, "keep the intact records of a damaged file, and count the rest"),
)
def _merge(options: Namespace, console: Console) -> None:
    """Merges any record files, plain or compressed, into even shards. Every payload is copied byte for byte."""
    from tfbuild.commands.drop_ins import build_drop_in, merged_dataset

    dataset = merged_dataset(
        options.path_to_records,
        options.output_file,
        shards=options.num_shards,
        shuffle=options.shuffle,
        salvage=options.salvage,
    )
    build_drop_in(dataset, console)


@_command(
    "create",
    "write shards from a JSON manifest, with no dataset.toml",
    "tfbuild create --dataset_path train.json --prefix train --output_dir records --shards 10",
    _flag(
        "--dataset_path", required=True, metavar="FILE", help="the manifest; its file names start at the working folder"
    ),
    _flag("--prefix", required=True, help="the start of the shards' names, such as train"),
    _flag("--output_dir", required=True, metavar="FOLDER", help="where the shards go"),
    _flag("--shards", required=True, type=_positive, metavar="N", help="how many shards to write"),
    _threads(),
    _flag(
        "--shuffle",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="shuffle (the default), or keep the order",
    ),
)
def _create(options: Namespace, console: Console) -> None:
    """Writes a JSON manifest's images to PREFIX-00000-of-0000N, in the annotated layout.
    What cannot be read is left out, and listed. Running it again rewrites only the shards that changed."""
    from tfbuild.commands.drop_ins import ManifestFile, build_shards, checked_prefix

    split = checked_prefix(options.prefix)
    try:
        source = ManifestFile(format="manifest", path=options.dataset_path, images=".", split=split)
    except ValueError as error:
        raise ConfigError(f"--dataset_{error}.") from None
    build_shards(
        source, options.output_dir, console, shards=options.shards, threads=options.threads, shuffle=options.shuffle
    )


@_command(
    "imagenet",
    "write shards from the ImageNet folders, with no dataset.toml",
    "tfbuild imagenet --train_dir raw/train --val_dir raw/val --output_dir records",
    _with_default("--train_dir", "FOLDER", "./dataset/raw_data/train/", "the training images, in a folder a synset"),
    _with_default("--val_dir", "FOLDER", "./dataset/raw_data/val/", "the validation images, likewise"),
    _with_default("--output_dir", "FOLDER", "./dataset/tfrecord/", "where the shards go"),
    _with_default("--train_shards", "N", 1024, "how many training shards to write"),
    _with_default("--val_shards", "N", 128, "how many validation shards to write"),
    _with_default(
        "--labels_file", "FILE", "./data/imagenet_lsvrc_2015_synsets.txt", "a synset a line; the first gets label 1"
    ),
    _with_default(
        "--imagenet_metadata_file", "FILE", "./data/imagenet_metadata.txt", "a synset, a tab and its text a line"
    ),
    _threads("--num_threads", 4),
)
def _imagenet(options: Namespace, console: Console) -> None:
    """Writes ImageNet's SYNSET/*.JPEG folders to train-* and validation-* shards, in the imagenet layout.
    PNG and CMYK files are found by their content, and converted. Running it again rewrites only what changed."""
    from tfbuild.commands.drop_ins import build_drop_in, drop_in

    folders = {"train": options.train_dir, "validation": options.val_dir}
    settings = {
        "source": [{"format": "imagenet", "path": path, "split": split} for split, path in folders.items()],
        "shards": {"count": {"train": options.train_shards, "validation": options.val_shards}},
        "labels": {"file": options.labels_file, "names": options.imagenet_metadata_file},
    }
    build_drop_in(drop_in("imagenet", options.output_dir, settings), console, options.threads)
