"""Compares the index with a git revision's: what was added, removed, changed, moved and relabelled.

It reads no image and no shard, so build first to include your latest edits.
"""

import argparse
from pathlib import Path

from tfbuild.cli.console import Console
from tfbuild.cli.diff_text import Markdown, Text, describe_comparison
from tfbuild.cli.options import add_names
from tfbuild.index.files import IndexFiles, NoIndex
from tfbuild.index.history import History
from tfbuild.index.revision import IndexAt, Revision
from tfbuild.plan.comparison import compare
from tfbuild.repo import dataset_folders, find_repo, select
from tfbuild.text import nfc

EXAMPLE = "tfbuild diff origin/main --markdown"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("revision", metavar="REV", help="a branch, tag or commit")
    add_names(parser)
    parser.add_argument("--markdown", action="store_true", help="write Markdown, for a pull request")
    parser.add_argument("--all", action="store_true", help="shorten no table or list")


def run(options: argparse.Namespace, console: Console) -> int:
    repo = find_repo(Path.cwd()) or Path.cwd()
    revision, present = Revision(repo, options.revision), dataset_folders(repo)
    paths = (path for path in revision.listing("datasets/") if path.partition("/")[2] not in present)
    earlier = {path.partition("/")[2]: IndexAt(revision, f"{path}/records") for path in paths}
    gone = {name: files for name, files in earlier.items() if files.index}
    names = list(map(nfc, options.names))
    sides: dict[str, tuple[IndexFiles, IndexFiles]] = {
        name: (files, NoIndex(repo)) for name, files in gone.items() if name in names or not names
    }
    former_names = {}
    others = [name for name in names if name not in gone]
    for folder in select(others) if others or (not names and (present or not gone)) else ():
        # Asked from inside the folder, which may be a link to another place.
        old, new = IndexAt(Revision(folder, options.revision), "records"), IndexFiles(folder / "records")
        if old.index:
            new.require()
        elif gone and new.index and (former := _former_name(folder, revision)) in gone:
            old, former_names[nfc(folder.name)] = gone[former], former
            sides.pop(former, None)
        sides[nfc(folder.name)] = old, new
    form = Markdown() if options.markdown else Text()
    for at, name in enumerate(sorted(sides)):
        before, after = sides.pop(name)
        comparison = compare(before.index, before, after.index, after)
        if name in former_names:
            comparison.notes.insert(0, ("the dataset was renamed from {}", former_names[name]))
        text = describe_comparison(name, revision.name, comparison, form, options.all)
        console.answer(f"\n{text}" if at else text)
    return 0


def _former_name(folder: Path, revision: Revision) -> str:
    return nfc(Path(History(folder / "records").folder_in(revision.commit)).parent.name)
