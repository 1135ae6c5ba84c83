"""Changes the index's many files as one.

The new files are gathered in a folder. Renaming that to `journal-BASE`, where BASE is the hash of the `index.json`
that it replaces, is the commit point: from then on, the next run finishes the job.
"""

from collections.abc import Iterable
from pathlib import Path

from tfbuild.config.paths import DatasetPaths
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, LIST_NAME, IndexFiles, list_hashes
from tfbuild.publish.ledger import Ledger


def _journal(paths: DatasetPaths) -> Path:
    """Its name changes when git swaps the index, and then nobody finds it."""
    index = paths.records / INDEX
    return paths.state / f"journal-{digest(index.read_bytes() if index.exists() else b'')}"


def commit(paths: DatasetPaths, files: Iterable[tuple[str, bytes]]) -> IndexFiles:
    """`files` are the lists that change, and `index.json`."""
    discard(paths)
    draft = paths.state / "journal-draft"
    disk.make_folder(draft / "index")
    for name, data in files:
        disk.write_file(draft / name, data)
    disk.sync_folder(draft / "index")
    disk.sync_folder(draft)
    disk.rename(draft, journal := _journal(paths))
    disk.sync_folder(paths.state)
    return IndexFiles(paths.records, overlay=journal)


def pending(paths: DatasetPaths) -> IndexFiles | None:
    """The index that a committed journal leads to, if that can still be reached whole."""
    if not any(name.startswith("journal-") for name in disk.names_in(paths.state)):
        return None
    journal = _journal(paths)
    if not (journal / INDEX).exists():
        return None
    try:
        files = IndexFiles(paths.records, overlay=journal)
        for name in list_hashes(files.require()):
            files.raw_list(name)
    except TfbuildError:
        return None
    return files


def install(paths: DatasetPaths, ledger: Ledger, files: IndexFiles) -> None:
    """Renames the committed files in, `index.json` last."""
    journal, lists = _journal(paths), paths.records / "index"
    hashes = list_hashes(files.require())
    disk.make_folder(lists)
    for name, hash in hashes.items():
        if (journal / name).exists():
            disk.rename(journal / name, paths.records / name)
            ledger.note(paths.records / name, hash)
    remove_other_lists(lists, hashes)
    disk.sync_folder(lists)
    disk.rename(journal / INDEX, paths.records / INDEX)
    disk.sync_folder(paths.records)
    discard(paths)


def is_list(path: Path) -> bool:
    """By its header, which a conflict marker may precede: git brings lists that no index at hand vouches for."""
    if not (LIST_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with open(path, "rb") as file:
        return b'{"columns":' in file.read(200)


def remove_other_lists(lists: Path, hashes: dict[str, str]) -> None:
    others = [name for name in disk.names_in(lists) if f"index/{name}" not in hashes and is_list(lists / name)]
    for name in others:
        disk.remove(lists / name)
    if others:
        disk.sync_folder(lists)


def discard(paths: DatasetPaths) -> None:
    for name in disk.names_in(paths.state):
        if name.startswith("journal-"):
            disk.remove_tree(paths.state / name)
