"""Removes a dataset's shards and caches. The index stays, so the next build gives the same bytes."""

from tfbuild.dataset import Dataset
from tfbuild.errors import explained
from tfbuild.listener import Listener
from tfbuild.text import counted


def clean(dataset: Dataset, listener: Listener, dry_run: bool = False) -> None:
    output, removed = dataset.output(), []
    with explained(dataset.paths.output):
        try:
            if dataset.paths.records.exists():
                if not dry_run:
                    output.lock(listener)
                output.open()
                removed = output.clean(dry_run)
        finally:
            output.unlock()
    verb = "would remove" if dry_run else "removed"
    listener.say(f"{dataset.name}: {verb} {counted(len(removed), 'shard')} and the caches; the index stays")
