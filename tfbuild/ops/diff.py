"""The `diff` verb: compares each dataset's index with that of a git revision. It reads no image and no shard."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbuild.index.files import IndexFiles, NoIndex
from tfbuild.index.history import History
from tfbuild.index.revision import IndexAt, Revision
from tfbuild.plan.comparison import Comparison, compare
from tfbuild.repo import dataset_folders, find_repo, select
from tfbuild.text import nfc


class _Versions(NamedTuple):
    """A dataset's index at the revision and in the working tree."""

    old: IndexFiles
    new: IndexFiles
    former_name: str = ""  # if the dataset was renamed since


def diff(revision: str, names: Sequence[str]) -> Iterator[tuple[str, Comparison]]:
    """Yields each dataset's name and changes. It takes names, since a dataset may exist only in the revision."""
    versions = _find_versions(revision, list(map(nfc, names)))
    for name in sorted(versions):
        old, new, former_name = versions.pop(name)  # so that its lists are freed before the next are read
        comparison = compare(old.index, old, new.index, new)
        if former_name:
            comparison.notes.insert(0, ("the dataset was renamed from {}", former_name))
        yield name, comparison


def _find_versions(revision_name: str, names: list[str]) -> dict[str, _Versions]:
    repo = find_repo(Path.cwd()) or Path.cwd()
    revision, present = Revision(repo, revision_name), dataset_folders(repo)
    paths = (path for path in revision.listing("datasets/") if path.partition("/")[2] not in present)
    earlier = {path.partition("/")[2]: IndexAt(revision, f"{path}/records") for path in paths}
    deleted = {name: files for name, files in earlier.items() if files.index}
    versions = {name: _Versions(files, NoIndex(repo)) for name, files in deleted.items() if name in names or not names}
    others = [name for name in names if name not in deleted]
    if deleted and not (others if names else present):
        return versions
    for folder in select(others).folders:
        # Git is run inside the folder, which may be a link to another place.
        found = _Versions(IndexAt(Revision(folder, revision_name), "records"), IndexFiles(folder / "records"))
        if found.old.index:
            found.new.require()
        elif deleted and found.new.index and (former := _former_name(folder, revision)) in deleted:
            found = _Versions(deleted[former], found.new, former)
            versions.pop(former, None)
        versions[nfc(folder.name)] = found
    return versions


def _former_name(folder: Path, revision: Revision) -> str:
    return nfc(Path(History(folder / "records").folder_in(revision.commit)).parent.name)
