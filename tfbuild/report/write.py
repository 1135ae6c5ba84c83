"""Writes a dataset's report: checks the shards, gathers the data, and renders the page."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Protocol

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.kinds.layouts import layout_of
from tfbuild.listener import Listener
from tfbuild.publish.output import Output
from tfbuild.report.checks import find_duplicates
from tfbuild.report.colours import ClassColours
from tfbuild.report.page import PREFIX, PageData, render
from tfbuild.report.records import count_records, in_turn
from tfbuild.report.sample import take_sample
from tfbuild.scan.origins import find_origins
from tfbuild.text import human_size, shown, some

MAX_PAGE_BYTES = 9_500_000
MAX_BYTES_HASHED = 2**30  # the shards beyond this are compared by size only; `verify` hashes them all
MAX_ITEMS = 2000  # classes, thumbnails or files in one section; halved until the page fits


def write_report(dataset: Dataset, output: Path, listener: Listener) -> None:
    """Writes the report from the index and the shards. It replaces only an earlier report."""
    with explained(output):
        refuse_to_overwrite(output)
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
            counts = count_records(built.files, progress)
        totals = {name: counts.total(name) for name in counts.bands}
        colours = ClassColours(totals, dark=layout_of(index.spec).backgrounds(totals))
        duplicates = find_duplicates(dataset, built.files, counts.repeated, listener)
        copies = [record for _, records in duplicates.shown() for record in records]
        wanted = in_turn([copies, in_turn(counts.examples.values())])
        sample = take_sample(index, wanted, colours, folder=dataset.paths.output, listener=listener, remedy=remedy)
        skipped = built.files.skipped()
        page = PageData(
            dataset.name,
            index,
            counts=counts,
            colours=colours,
            duplicates=duplicates,
            sample=sample,
            skipped=skipped,
            origins=find_origins(dataset, built.files, {(e.source, e.key) for e in wanted if sample.thumbnail(e)}),
            max_items=MAX_ITEMS,
        )
        write_page(page, lambda: render(page), output, listener)


class _Page(Protocol):
    name: str
    max_items: int


def write_page(page: _Page, render: Callable[[], bytes], output: Path, listener: Listener) -> None:
    # Thumbnails are made to fit. Only very long names, or very many boxes, need a second attempt.
    while len(data := render()) > MAX_PAGE_BYTES:
        page.max_items //= 2
    _replace(output.resolve(), data)
    listener.say(f"{page.name}: wrote {shown(output)} ({human_size(len(data))})")


def refuse_to_overwrite(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(PREFIX)) == PREFIX.encode():
                return
    if os.path.lexists(path):
        raise ConfigError(f"{shown(path)} exists, and is not an earlier report. Give another file name, or remove it.")


def _wrong_shards(built: Output) -> Iterator[str]:
    """Yields the names of the shards that are missing or differ from the index."""
    total = 0
    for _, shard in built.files.require().shards():
        path = built.paths.output / shard.name
        total += shard.bytes
        has_size = path.is_file() and path.stat().st_size == shard.bytes
        if not has_size or (total <= MAX_BYTES_HASHED and built.ledger.hash_of(path) != shard.xxh3):
            yield shard.name


def _replace(path: Path, data: bytes) -> None:
    disk.make_folder(path.parent)
    temporary = path.with_name(f".tfbuild-report.{os.getpid()}")
    disk.write_file(temporary, data, durable=False)
    disk.rename(temporary, path)
