"""One self-contained page that shows what a dataset's shards hold."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.listener import Listener
from tfbuild.publish.output import Output
from tfbuild.report.census import take_census
from tfbuild.report.page import OPENING, Page
from tfbuild.report.sample import take_sample
from tfbuild.text import human_size, shown, some

MOST_BYTES = 9_500_000
_MOST_BYTES_HASHED = 2**30


def write_report(dataset: Dataset, output: Path, listener: Listener) -> None:
    """Reads the index and the shards, never the sources. `output` may replace only an earlier report."""
    with explained(output):
        _refuse_to_overwrite(output)
        built = dataset.output()
        built.open()
        remedy = f"Run `doit build:{dataset.name}`, or `doit pull`."
        index = built.files.require()
        if wrong := list(_wrong_shards(built)):
            raise TfbuildError(
                f"{shown(dataset.paths.output)}: the report is read from the shards, and these are missing "
                f"or differ from the index: {some(wrong)}. {remedy}"
            )
        with closing(listener.progress(f"{dataset.name}: counting", index.records, "records")) as progress:
            census = take_census(built.files, progress)
        sample = take_sample(index, census, dataset.paths.output, listener, remedy)
        page = Page(dataset.name, index, census, sample, built.files.skipped())
        # Thumbnails are made to fit. Only very long names, or crowds of boxes, need a second round.
        while len(data := page.render().encode()) > MOST_BYTES:
            page.halve()
        _replace(output.resolve(), data)
    listener.say(f"{dataset.name}: wrote {shown(output)} ({human_size(len(data))})")


def _refuse_to_overwrite(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(OPENING)) == OPENING.encode():
                return
    if os.path.lexists(path):
        raise ConfigError(f"{shown(path)} exists, and is not an earlier report. Give another file name, or remove it.")


def _wrong_shards(built: Output) -> Iterator[str]:
    """Hashing terabytes is `verify`'s job: past the first shards, their sizes must do."""
    passed = 0
    for _, shard in built.files.require().shards():
        path = built.paths.output / shard.name
        passed += shard.bytes
        fits = path.is_file() and path.stat().st_size == shard.bytes
        if not fits or (passed <= _MOST_BYTES_HASHED and built.ledger.hash_of(path) != shard.xxh3):
            yield shard.name


def _replace(path: Path, data: bytes) -> None:
    disk.make_folder(path.parent)
    temporary = path.with_name(f".tfbuild-report.{os.getpid()}")
    disk.write_file(temporary, data, durable=False)
    disk.rename(temporary, path)
