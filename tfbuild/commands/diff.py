"""The `diff` verb: compares each dataset's index at a git revision with today's, or with another revision's."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import ConfigError
from tfbuild.index.files import IndexFiles, NoIndex, open_index
from tfbuild.index.history import History, IndexAt, Revision, commit_of, find_revision, former_self
from tfbuild.plan.comparison import Comparison, compare
from tfbuild.repo import dataset_folders, find_repo, select
from tfbuild.text import nfc, printable, suggestion


class _Versions(NamedTuple):
    """A dataset's index before and after."""

    old: IndexFiles
    new: IndexFiles
    former_name: str = ""  # if the dataset was renamed since


class Diff(NamedTuple):
    until: str | None  # the second revision, or None for the work tree
    datasets: Iterator[tuple[str, Comparison]]  # each one's name and changes


def diff(revision: str, words: Sequence[str]) -> Diff:
    """`words` are names of datasets, perhaps after a second revision."""
    repo = find_repo(Path.cwd()) or Path.cwd()
    folders = dataset_folders(repo)
    by_path = {folder.resolve(): name for name, folder in folders.items()}
    names = [nfc(word) if nfc(word) in folders else by_path.get(Path(word).resolve(), nfc(word)) for word in words]
    old = find_revision(repo, revision)
    # A dataset comes before a branch of the same name.
    if names and names[0] not in folders and names[0] not in _indexes_at(old):
        if not commit_of(repo, words[0]):
            raise ConfigError(
                f'there is no dataset "{printable(names[0])}", and git knows no such commit. '
                f"{suggestion(names[0], folders)}"
            )
        return Diff(words[0], _comparisons(_between(old, find_revision(repo, words[0]), names[1:])))
    return Diff(None, _comparisons(_since(old, repo, names)))


def _comparisons(versions: dict[str, _Versions]) -> Iterator[tuple[str, Comparison]]:
    for name in sorted(versions):
        before, after, former_name = versions.pop(name)  # so that its lists are freed before the next are read
        comparison = compare(before.index, before, after.index, after)
        if former_name:
            comparison.notes.insert(0, ("the dataset was renamed from {}", former_name))
        yield name, comparison


def _indexes_at(revision: Revision, without: Container[str] = ()) -> dict[str, IndexAt]:
    names = (path.partition("/")[2] for path in revision.listing("datasets/"))
    found = {nfc(name): revision.index_at(f"datasets/{name}/records") for name in names if nfc(name) not in without}
    return {name: files for name, files in found.items() if files.index}


def _between(old: Revision, new: Revision, names: list[str]) -> dict[str, _Versions]:
    before, after, nothing = _indexes_at(old), _indexes_at(new), NoIndex(old.folder)
    known = sorted(before.keys() | after.keys())
    for name in names:
        if name not in known:
            raise ConfigError(f'neither {old.name} nor {new.name} has a dataset "{name}". {suggestion(name, known)}')
    if not known:
        raise ConfigError(f"neither {old.name} nor {new.name} has an index below datasets/. Commit it first.")
    versions = {name: _Versions(before.get(name, nothing), after.get(name, nothing)) for name in names or known}
    arrived = [name for name in versions if name not in before]
    deleted = {name: files.image_hashes() for name, files in before.items() if arrived and name not in after}
    for name in arrived if deleted else ():
        if former := former_self(after[name].image_hashes(), deleted):
            versions[name] = _Versions(before[former], after[name], former)
            versions.pop(former, None)
    return versions


def _since(revision: Revision, repo: Path, names: list[str]) -> dict[str, _Versions]:
    present = dataset_folders(repo)
    deleted = _indexes_at(revision, without=present)
    versions = {name: _Versions(files, NoIndex(repo)) for name, files in deleted.items() if name in names or not names}
    others = [name for name in names if name not in deleted]
    if deleted and not (others if names else present):
        return versions
    for folder in select(others).folders:
        # Git is run inside the folder, which may be a link to another place.
        found = _Versions(find_revision(folder, revision.name).index_at("records"), open_index(folder / "records"))
        if found.old.index:
            found.new.require()
        elif deleted and found.new.index and (former := _former_name(folder, revision)) in deleted:
            found = _Versions(deleted[former], found.new, former)
            versions.pop(former, None)
        versions[nfc(folder.name)] = found
    return versions


def _former_name(folder: Path, revision: Revision) -> str:
    return nfc(Path(History(folder / "records").folder_in(revision.commit)).parent.name)
