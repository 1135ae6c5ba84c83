"""Reads a part of a source into chunks. A block that has not changed keeps its chunk, and is not read."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, cast

from msgspec.structs import replace

from tfbuild.errors import TfbuildError
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.scan.cache import Cache, Chunk, DamagedChunk, Notes, Rows, pack
from tfbuild.scan.chunks import PendingChunk
from tfbuild.scan.duplicates import chunks_with_duplicates, key_hashes, settle_duplicates
from tfbuild.scan.reading import InputRules, storable
from tfbuild.scan.spool import Spool
from tfbuild.sources.base import Part, Source
from tfbuild.sources.blocks import Block, key_of, moved_by
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, shown

Entry = Chunk | PendingChunk


class Earlier(NamedTuple):
    """The chunks of the last reading of a part."""

    cache: Cache
    take: Callable[[str], Entry | None]  # gives a block's chunk by its key, if its files are as they were


def read_inputs(source: Source, part: Part, context: SourceContext) -> Iterator[Input]:
    """Reads a whole part, without a cache."""
    for entry in PartReader(source, part, context, Spool(None)).read():
        assert isinstance(entry, PendingChunk)
        yield from entry.unpacked().inputs


class PartReader:
    def __init__(
        self, source: Source, part: Part, context: SourceContext, spool: Spool, *, held_out: Path | None = None
    ) -> None:
        self._source, self._part, self._context, self._spool = source, part, context, spool
        self._rules = InputRules(source, part, context, held_out)
        self._entries: list[Entry] = []
        self._key_hashes: list[bytes] = []

    def read(self, earlier: Earlier | None = None) -> list[Entry]:
        """Returns the part's chunks, in order. Those that were just read are pending, and have no name."""
        context, self._earlier = self._context, earlier
        try:
            items = self._source.read(self._part, context)
            for are_blocks, group in groupby(items, lambda item: isinstance(item, Block)):
                if are_blocks:
                    for block in cast(Iterable[Block], group):
                        self._add_block(block)
                else:
                    inputs = self._rules.apply(cast(Iterable[Input], group))
                    for run in runs(inputs, lambda each: text_bytes(each.key)):
                        self._add(Rows(storable(run)), Chunk())
            self._rules.finish()
            self._settle_duplicates()
        except MemoryError:
            raise TfbuildError(
                f"{shown(context.files.last_read or self._part.root)} is too large for this machine's memory. "
                "Check that it is the right file, or divide it among several datasets."
            ) from None
        return self._entries

    def _add(self, rows: Rows, chunk: Chunk) -> None:
        rows.notes.key_hashes = _key_hashes(rows)
        self._entries.append(PendingChunk(rows, chunk, self._spool))
        self._key_hashes.append(rows.notes.key_hashes)

    def _add_block(self, block: Block) -> None:
        key, classes = key_of(block.key, bool(self._rules.held_out)), self._rules.classes
        with contextlib.suppress(DamagedChunk):
            if self._reuse(key, block.line):
                return
        classes.met.clear()
        with self._context.blocks.recording() as (record, files):
            inputs = storable(list(self._rules.apply(block.read())))
        names = sorted(classes.met)
        notes = Notes(classes=names, resolved=classes.hash_of_outcomes(names), record=record)
        if not (record.reusable and _can_pack(notes)):
            key, notes = "", Notes()
        paths, stamps = [each.path for each in files], b"".join([each.stamp for each in files])
        rows = Rows(inputs, annotation_files=paths, annotation_stamps=stamps, notes=notes)
        self._add(rows, Chunk(key=key, line=block.line))

    def _reuse(self, key: str, line: int) -> bool:
        if not self._earlier or not (entry := self._earlier.take(key)):
            return False
        chunk = entry.chunk if isinstance(entry, PendingChunk) else entry
        notes, blocks = self._earlier.cache.notes(chunk), self._context.blocks
        if not blocks.has_same_answers(notes.record):
            return False
        if self._rules.classes.hash_of_outcomes(notes.classes) != notes.resolved:
            return False
        blocks.replay(notes.record)
        chunk = replace(chunk, moved=line - chunk.line)
        if isinstance(entry, PendingChunk):
            entry.chunk = chunk
        self._entries.append(entry if isinstance(entry, PendingChunk) else chunk)
        self._key_hashes.append(notes.key_hashes)
        return True

    def _settle_duplicates(self) -> None:
        """The chunks that share a key depend on each other, so they lose their keys, and are read every time."""
        positions = chunks_with_duplicates(self._key_hashes)
        chunks = [self._rows(self._entries[at]) for at in positions]
        if repeats := settle_duplicates([rows.inputs for rows in chunks], self._source):
            self._context.warn(
                f'the source "{self._source.title}" lists {counted(repeats, "example")} again, alike; each is kept once'
            )
        for at, rows in zip(positions, chunks, strict=True):
            rows.notes = Notes(_key_hashes(rows))
            self._entries[at] = PendingChunk(rows, Chunk(), self._spool)

    def _rows(self, entry: Entry) -> Rows:
        if isinstance(entry, PendingChunk):
            rows, moved = entry.unpacked(), entry.chunk.moved
        else:
            assert self._earlier
            rows, moved = self._earlier.cache.rows(entry), entry.moved
        for each in rows.inputs if moved else ():
            if isinstance(example := each.example if isinstance(each, Rejected) else each, Example):
                example.where = moved_by(example.where, moved)
        return rows


def _key_hashes(rows: Rows) -> bytes:
    return key_hashes([each.key for each in rows.inputs]).tobytes()


def _can_pack(notes: Notes) -> bool:
    try:
        return bool(pack(notes))
    except UnicodeError:
        return False
