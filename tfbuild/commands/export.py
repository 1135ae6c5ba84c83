"""The `export` verb: writes a built dataset as COCO, YOLO or plain folders. It reads the shards, and no source."""

from collections.abc import Sequence
from pathlib import Path

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.export.base import Built
from tfbuild.export.write import refuse_unless_empty, write_export
from tfbuild.fs.file_system import locate
from tfbuild.index.files import IndexFiles
from tfbuild.listener import Listener
from tfbuild.model.index import Index, Slot
from tfbuild.readers.opening import PinnedSnapshot, open_snapshot
from tfbuild.readers.snapshot import all_ranges
from tfbuild.remote.connection import is_url
from tfbuild.repo import select


def export(
    name: str | None, listener: Listener, *, format: str, to: str, splits: Sequence[str], at: str | None
) -> None:
    """`name` is a dataset of the repo, or the URL of a remote. Without `splits`, all are written."""
    if not to or "://" in to:
        raise ConfigError("--to is empty, or a URL. Give a local folder.")
    url = name if name and is_url(name) else None
    where = url or str(select([name] if name else []).only("an export is of one dataset"))
    wanted, folder = list(dict.fromkeys(splits)), locate(Path.cwd(), to)

    def chosen(index: Index) -> list[str]:
        return wanted or [split for split, each in index.splits.items() if each.records]

    def slots(index: Index) -> list[Slot]:
        return [each.slot for each in all_ranges(index, chosen(index))]

    with explained(folder):
        refuse_unless_empty(folder)
        snapshot = open_snapshot(where, wanted, slots, at=at, with_lists=True)
        files = snapshot.files
        if isinstance(snapshot, PinnedSnapshot):  # a pin has only the lists of members
            home = Path(snapshot.where)
            files = IndexFiles(home / "records" if (home / "records").is_dir() else home, files.data, files.index)
        sources = [] if url else Dataset.load(Path(where)).sources
        labelled = {each.title: each.labelled for each in sources}  # the index does not say
        write_export(Built(snapshot, chosen(snapshot.index), files.decisions(), labelled), format, folder, listener)
