"""The `diff` verb: compares each dataset's index at a git revision with today's, or with another revision's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbuild.config.settings import FILE_NAME
from tfbuild.errors import ConfigError
from tfbuild.index.files import IndexFiles, NoIndex
from tfbuild.index.history import History
from tfbuild.index.revision import IndexAt, Revision, commit_of
from tfbuild.plan.comparison import Comparison, compare
from tfbuild.repo import dataset_folders, find_repo, select
from tfbuild.text import nfc, suggestion


class _Versions(NamedTuple):
    """A dataset's index before and after."""

    old: IndexFiles
    new: IndexFiles
    former_name: str = ""  # if the dataset was renamed since


def diff(revision: str, words: Sequence[str]) -> Iterator[tuple[str, Comparison]]:
    """Yields each dataset's name and changes. `words` are names of datasets, perhaps after a second revision."""
    repo, names = find_repo(Path.cwd()) or Path.cwd(), list(map(nfc, words))
    old = Revision(repo, revision)
    if names and commit_of(repo, words[0]) and not _is_dataset(names[0], repo, old):
        versions = _between(old, Revision(repo, words[0]), names[1:])
    else:
        versions = _since(old, repo, names)
    for name in sorted(versions):
        before, after, former_name = versions.pop(name)  # so that its lists are freed before the next are read
        comparison = compare(before.index, before, after.index, after)
        if former_name:
            comparison.notes.insert(0, ("the dataset was renamed from {}", former_name))
        yield name, comparison


def _is_dataset(word: str, repo: Path, revision: Revision) -> bool:
    """A dataset comes before a branch of the same name."""
    return word in dataset_folders(repo) or (Path(word) / FILE_NAME).is_file() or word in _indexes_at(revision)


def _indexes_at(revision: Revision) -> dict[str, IndexFiles]:
    found = {path.partition("/")[2]: IndexAt(revision, f"{path}/records") for path in revision.listing("datasets/")}
    return {name: files for name, files in found.items() if files.index}


def _between(old: Revision, new: Revision, names: list[str]) -> dict[str, _Versions]:
    before, after, nothing = _indexes_at(old), _indexes_at(new), NoIndex(old.folder)
    known = sorted(before.keys() | after.keys())
    for name in names:
        if name not in known:
            raise ConfigError(f'neither {old.name} nor {new.name} has a dataset "{name}". {suggestion(name, known)}')
    if not known:
        raise ConfigError(f"neither {old.name} nor {new.name} has an index below datasets/. Commit it first.")
    return {name: _Versions(before.get(name, nothing), after.get(name, nothing)) for name in names or known}


def _since(revision: Revision, repo: Path, names: list[str]) -> dict[str, _Versions]:
    present = dataset_folders(repo)
    paths = (path for path in revision.listing("datasets/") if path.partition("/")[2] not in present)
    earlier = {path.partition("/")[2]: IndexAt(revision, f"{path}/records") for path in paths}
    deleted = {name: files for name, files in earlier.items() if files.index}
    versions = {name: _Versions(files, NoIndex(repo)) for name, files in deleted.items() if name in names or not names}
    others = [name for name in names if name not in deleted]
    if deleted and not (others if names else present):
        return versions
    for folder in select(others).folders:
        # Git is run inside the folder, which may be a link to another place.
        found = _Versions(IndexAt(Revision(folder, revision.name), "records"), IndexFiles(folder / "records"))
        if found.old.index:
            found.new.require()
        elif deleted and found.new.index and (former := _former_name(folder, revision)) in deleted:
            found = _Versions(deleted[former], found.new, former)
            versions.pop(former, None)
        versions[nfc(folder.name)] = found
    return versions


def _former_name(folder: Path, revision: Revision) -> str:
    return nfc(Path(History(folder / "records").folder_in(revision.commit)).parent.name)
