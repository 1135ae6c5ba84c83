"""The `report` verb: writes an HTML page that shows what a dataset's shards hold, or what has changed in them."""

from functools import partial
from pathlib import Path

from tfbuild.commands.past_records import current_records, past_records
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.index.files import IndexFiles
from tfbuild.index.history import commit_of, find_revision
from tfbuild.listener import Listener
from tfbuild.remote.connection import connect
from tfbuild.remote.versions import read_versions
from tfbuild.repo import Selection
from tfbuild.report import write_report
from tfbuild.report.changes import Version, write_changes


def report(selection: Selection, listener: Listener, *, output: Path | None = None, since: str | None = None) -> None:
    """Writes the page of one dataset to `output`, or else to a file in the working folder that is named after it."""
    dataset = Dataset.load(selection.only("a report is of one dataset"))
    if since is None:
        write_report(dataset, output or Path(f"{dataset.name}-report.html"), listener)
        return
    with explained():
        built = dataset.output()
        built.open()
        built.files.require()
        files, commit = _index_at(dataset, since)
    old = Version(files, partial(past_records, dataset, files, commit))
    new = Version(built.files, partial(current_records, dataset, built.files))
    write_changes(dataset, since, old, new, output or Path(f"{dataset.name}-changes.html"), listener)


def _index_at(dataset: Dataset, name: str) -> tuple[IndexFiles, str | None]:
    """Returns the index at a git revision, with its commit. A name that git lacks is looked for in the remote."""
    if commit_of(dataset.folder, name) or dataset.config.remote.url is None:
        revision = find_revision(dataset.folder, name)
        return revision.index_at("records"), revision.commit
    versions = read_versions(connect(dataset))
    try:
        return versions.files_of(versions.find(name)), None
    except ConfigError as error:
        raise ConfigError(f"git knows no such commit, and {error}") from None
