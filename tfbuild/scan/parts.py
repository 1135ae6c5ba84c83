"""Finds the parts of the sources, and reads those that have changed. It checks no image."""

import contextlib
import os
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.fs.dependencies import Listings, is_unchanged
from tfbuild.scan.cache import Cache, CachedPart, Chunk, DamagedChunk
from tfbuild.scan.chunks import KnownFiles, PendingChunk
from tfbuild.scan.part_reader import Earlier, Entry, PartReader
from tfbuild.scan.stat_pool import StatPool
from tfbuild.sources.base import Part, Source


class ScannedPart(Struct):
    source: Source
    cached: CachedPart  # its `chunks` are filled in when none is pending any more
    entries: list[Entry]
    was_read: bool

    def stored(self) -> list[Chunk]:
        return [entry for entry in self.entries if isinstance(entry, Chunk)]

    def pending(self) -> list[PendingChunk]:
        return [entry for entry in self.entries if isinstance(entry, PendingChunk)]


class _SourcePart(NamedTuple):
    source: Source
    part: Part
    held_out: Path | None  # a path of the source that is named like held-out data


def source_name(part_name: str) -> str:
    return part_name.partition("\0")[0]


class PartScan:
    """Scans when it is made. `parts` and `warnings` are the result."""

    def __init__(self, dataset: Dataset, cache: Cache, *, threads: int, same_settings: bool, same_index: bool) -> None:
        """The last two say whether the cached parts were read under today's settings, and against today's index."""
        self._dataset, self._cache, self._system = dataset, cache, dataset.file_system
        self._same_settings, self._same_index = same_settings, same_index
        self._listings: Listings = {}
        self._spool = cache.new_spool()
        self.warnings: list[str] = []
        old = cache.summary.parts
        chunks = [(part.root, chunk) for part in old.values() for chunk in part.chunks] if same_settings else []
        self._stats = StatPool(cache.folder, chunks, system=self._system, threads=threads)
        found = self._find_parts()
        # All that needs no stats comes first, since helpers are busy with those.
        valid = {name for name, each in found.items() if name in old and self._is_valid(each.part, old[name])}
        read = {name: self._read(each, old.get(name)) for name, each in found.items() if name not in valid}
        self.parts = {
            name: read.get(name) or self._reuse(each, old[name]) or self._read(each, old[name])
            for name, each in found.items()
        }

    def has_nested_parts(self) -> bool:
        """Whether one part's name starts with another's, as under a glob that matches a folder and one inside it."""
        names = sorted(name.rpartition("\0")[0] for name in self.parts)
        return any(other.startswith(one) for one, other in pairwise(names))

    def _find_parts(self) -> dict[str, _SourcePart]:
        parts = {}
        for source in self._dataset.sources:
            context, title = self._dataset.context(source), source.title
            for part in list(source.parts(context)):
                name = f"{title}\0{part.name}\0{part.split}".encode(errors="backslashreplace").decode()
                if name in parts:
                    raise TfbuildError(f'the source "{title}" has "{part.name}" twice. Narrow its path.')
                parts[name] = _SourcePart(source, part, context.held_out)
            self.warnings += context.declared.warnings
        return parts

    def _is_valid(self, part: Part, cached: CachedPart) -> bool:
        """Whether reading the part again would give the same inputs, if the files of its chunks are as they were."""
        return (
            self._same_settings
            and cached.root == os.fsencode(part.root)
            and (self._same_index or not cached.consulted_index)
            and all(is_unchanged(self._system, each, self._listings) for each in cached.dependencies)
        )

    def _reuse(self, found: _SourcePart, old: CachedPart) -> ScannedPart | None:
        """Keeps a part's inputs, of which some images may be touched. Returns None if it must be read after all."""
        entries = []
        for chunk in old.chunks:
            if not (entry := self._if_inputs_hold(old.root, chunk)):
                return None
            entries.append(entry)
        return ScannedPart(found.source, old, entries, was_read=False)

    def _if_inputs_hold(self, root: bytes, chunk: Chunk) -> Entry | None:
        if not self._stats.is_touched(root, chunk):
            return chunk
        with contextlib.suppress(DamagedChunk):
            pending = PendingChunk(self._cache.rows(chunk), chunk, self._spool)
            return pending if pending.stat(self._system, root) else None
        return None

    def _read(self, found: _SourcePart, old: CachedPart | None) -> ScannedPart:
        context, root = self._dataset.context(found.source), os.fsencode(found.part.root)
        context.files.listings = self._listings
        by_key = {}
        if old and self._same_settings and old.root == root:
            context.blocks.earlier_summaries = self._cache.summaries(old)
            by_key = {chunk.key: chunk for chunk in old.chunks}

        def take(key: str) -> Entry | None:
            return self._if_inputs_hold(root, by_key.pop(key)) if key in by_key else None

        reader = PartReader(found.source, found.part, context, self._spool, held_out=found.held_out)
        entries = reader.read(Earlier(self._cache, take))
        self._stat_new_chunks(entries, root, old.chunks if old else [])
        part = CachedPart(
            root=root,
            dependencies=context.files.dependencies,
            declared=context.declared,
            chunks=[],
            consulted_index=context.indexed.consulted,
            summaries=self._cache.put_summaries(context.blocks.summaries),
        )
        return ScannedPart(found.source, part, entries, was_read=True)

    def _stat_new_chunks(self, entries: list[Entry], root: bytes, old: list[Chunk]) -> None:
        """A file keeps its check if one of the chunks that are being replaced has it under the same stamp."""
        kept = {each.chunk.name if isinstance(each, PendingChunk) else each.name for each in entries}
        known = KnownFiles()
        for chunk in old:
            if chunk.name not in kept:
                with contextlib.suppress(DamagedChunk):
                    known.add(self._cache.rows(chunk))
        for each in entries:
            if isinstance(each, PendingChunk) and not each.chunk.name:
                each.stat(self._system, root, known)
