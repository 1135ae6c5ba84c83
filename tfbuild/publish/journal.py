"""Replaces the many files of an index in one atomic step.

The new files are gathered in a folder. Renaming that to `journal-BASE`, where BASE is the hash of the `index.json`
that it replaces, is the commit point: from then on, the next run finishes the job.
"""

from collections.abc import Iterable
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, IndexFiles, list_hashes, open_index
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish.ownership import Ledger, remove_obsolete_lists


def _journal(paths: DatasetPaths) -> Path:
    """The path depends on `index.json`, so no journal is applied to an index that git swapped."""
    index = paths.records / INDEX
    return paths.state / f"journal-{digest(index.read_bytes() if index.exists() else b'')}"


def commit(paths: DatasetPaths, files: Iterable[tuple[str, Iterable[bytes]]]) -> IndexFiles:
    """Writes the changed lists and `index.json` to the journal, and returns the index that they make."""
    discard(paths)
    draft = paths.state / "journal-draft"
    disk.make_folder(draft / "index")
    for name, pieces in files:
        with disk.new_file(draft / name) as descriptor:
            for piece in pieces:
                disk.write(descriptor, [piece])
    disk.sync_folder(draft / "index")
    disk.sync_folder(draft)
    disk.rename(draft, journal := _journal(paths))
    disk.sync_folder(paths.state)
    return open_index(paths.records, overlay=journal)


def pending(paths: DatasetPaths) -> IndexFiles | None:
    """Returns the index of a journal that is committed but not installed, if all its lists are intact."""
    if not any(name.startswith("journal-") for name in disk.names_in(paths.state)):
        return None
    journal = _journal(paths)
    if not (journal / INDEX).exists():
        return None
    try:
        files = open_index(paths.records, overlay=journal)
        for name in list_hashes(files.require()):
            files.raw_list(name)
    except TfbuildError:
        return None
    return files


def install(paths: DatasetPaths, ledger: Ledger, files: IndexFiles) -> None:
    """Moves the committed files into place, `index.json` last."""
    journal, lists = _journal(paths), paths.records / "index"
    hashes = list_hashes(files.require())
    disk.make_folder(lists)
    for name, hash in hashes.items():
        if (journal / name).exists():
            disk.rename(journal / name, paths.records / name)
            ledger.remember(paths.records / name, hash)
    remove_obsolete_lists(paths.records, files.require())
    disk.sync_folder(lists)
    disk.rename(journal / INDEX, paths.records / INDEX)
    disk.sync_folder(paths.records)
    discard(paths)


def discard(paths: DatasetPaths) -> None:
    for name in disk.names_in(paths.state):
        if name.startswith("journal-"):
            disk.remove_tree(paths.state / name)
