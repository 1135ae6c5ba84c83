"""Finds what has changed in the sources. It reads only the parts, and checks only the files, that changed."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors.base import Executor
from tfbuild.fs.dependencies import Dependency, is_unchanged
from tfbuild.hashing import digest_of
from tfbuild.listener import Listener
from tfbuild.model.examples import Declared
from tfbuild.model.index import ExampleId
from tfbuild.model.plan import Delta, Full, Unchanged
from tfbuild.records.layouts import images_of
from tfbuild.scan.cache import Baseline, Cache, CachedPart, Chunk, DamagedChunk, pack
from tfbuild.scan.check import CheckJob
from tfbuild.scan.chunks import ChunkUpdate, KnownFiles, into_chunks
from tfbuild.scan.found_table import FoundTable
from tfbuild.scan.installation import installation_hash
from tfbuild.scan.members import CheckedInput, MemberBuilder, checked_inputs
from tfbuild.scan.reading import declarations, read_part
from tfbuild.scan.stat_pool import StatPool
from tfbuild.sources.base import Part, Source

CHECKPOINT_SECONDS = 20  # how often a long scan saves its checks


class _SourcePart(NamedTuple):
    source: Source
    part: Part
    held_out: Path | None  # a path of the source that is named like held-out data


class _Changes(Struct):
    """What differs from the cache's baseline."""

    inputs: list[tuple[Source, str, list[CheckedInput]]] = []  # with their source and root
    gone: set[ExampleId] = set()
    any_part: bool = False  # whether a part was read again or is gone, so that the declarations may differ


class Scanner:
    def __init__(
        self,
        dataset: Dataset,
        cache: Cache,
        executor: Executor,
        listener: Listener,
        known_good: Callable[[], Mapping[str, str]],
    ) -> None:
        """`known_good` gives, by key, the hashes of the images that the index has already found good."""
        self._dataset, self._cache, self._executor, self._listener = dataset, cache, executor, listener
        self._system = dataset.file_system
        self._images = images_of(dataset.spec, dataset.config.images.check)
        self._known_good = functools.cache(known_good)
        self._parts: dict[str, _SourcePart] = {}
        self._warnings: list[str] = []
        self._changes: _Changes | None = None  # None if the cache does not match the index

    def scan(self, index_hash: str) -> Unchanged | Delta | Full:
        """Updates the cache, and returns as little as the planner needs to bring that index up to date."""
        summary = self._cache.summary
        baseline, texts = summary.baseline, _texts(summary.parts)
        self._update_cache(index_hash)
        changes = self._changes
        if changes and not (changes.inputs or changes.any_part):
            return Unchanged(declared=self._declared(), found=self._table())
        summary.baseline = None
        self._cache.save()  # a build that fails from here on need not check the good images again
        # A class's text from one source is in the records of the others too.
        if not (changes and baseline and baseline.allows_delta and texts == _texts(summary.parts)):
            return self.full()
        delta = Delta(declared=self._declared(), found=(table := self._table()), gone=changes.gone)
        builder = MemberBuilder(self._dataset, delta, table)
        for source, root, inputs in changes.inputs:
            builder.add(source, root, inputs)
        builder.finish()
        return delta

    def full(self) -> Full:
        """Every input, from the updated cache."""
        full = Full(declared=self._declared(), found=(table := self._table()))
        builder = MemberBuilder(self._dataset, full, table)
        try:
            for name, cached in self._cache.summary.parts.items():
                for rows in map(self._cache.rows, cached.chunks):
                    builder.add(self._parts[name].source, os.fsdecode(cached.root), checked_inputs(rows))
        except DamagedChunk:  # read every part again, keeping the checks that are still whole
            self._cache.summary.reading_key, self._cache.summary.baseline = "", None
            self._cache.keep_in_memory()
            self._update_cache("")
            return self.full()
        builder.finish()
        return full

    def set_baseline(self, index_hash: str, allows_delta: bool) -> None:
        """Records that the published index lists exactly what was scanned."""
        summary = self._cache.summary
        summary.baseline = Baseline(index_hash, summary.baseline.allows_delta if summary.baseline else allows_delta)
        self._cache.save()

    def _table(self) -> FoundTable:
        folder = self._dataset.paths.state if self._cache._write else None
        return FoundTable([source.title for source in self._dataset.sources], folder)

    def _declared(self) -> Declared:
        parts = (part.declared for part in self._cache.summary.parts.values())
        return declarations(self._dataset, [Declared(warnings=self._warnings), *parts])

    def _update_cache(self, index_hash: str) -> None:
        dataset, summary = self._dataset, self._cache.summary
        reading_key = digest_of(
            dataset.name, os.fsencode(dataset.folder), dataset.config, dataset.spec, dataset.vocabulary
        )
        checking_key = digest_of(installation_hash(), self._images)
        old = summary.parts if summary.checking_key == checking_key else {}
        reusable = old if summary.reading_key == reading_key else {}
        matches_index = reusable and summary.baseline and summary.baseline.index_hash == index_hash
        self._changes = _Changes() if matches_index else None

        # The files are statted in the background while the folders are listed.
        chunks = [(part.root, chunk) for part in reusable.values() for chunk in part.chunks]
        stats = StatPool(self._cache, chunks, system=self._system, threads=self._executor.threads)
        self._find_parts()
        valid = {name for name, cached in reusable.items() if name in self._parts and self._is_valid(name, cached)}
        touched = stats.changed()

        parts, updates = {}, deque[tuple[Source, ChunkUpdate]]()
        for name, found in self._parts.items():
            reused = self._reuse(old[name], touched) if name in valid else None
            parts[name], more = reused or self._read(found, old.get(name))
            updates += ((found.source, update) for update in more)
        for name in old.keys() - parts.keys():
            self._note_gone(name.partition("\0")[0], self._recall(old[name], KnownFiles()))
        summary.reading_key, summary.checking_key = reading_key, checking_key
        self._check(updates, lambda: self._checkpoint(parts, old))
        summary.parts = parts

    def _find_parts(self) -> None:
        self._parts, self._warnings = {}, []
        for source in self._dataset.sources:
            context = self._dataset.context(source)
            for part in list(source.parts(context)):
                name = f"{source.title}\0{part.name}\0{part.split}".encode(errors="backslashreplace").decode()
                if name in self._parts:
                    raise TfbuildError(f'the source "{source.title}" has "{part.name}" twice. Narrow its path.')
                self._parts[name] = _SourcePart(source, part, context.held_out)
            self._warnings += context.declared.warnings

    def _is_valid(self, name: str, cached: CachedPart) -> bool:
        """Whether reading the part again would give the same inputs."""
        return (
            cached.root == os.fsencode(self._parts[name].part.root)
            and (self._changes is not None or not cached.consulted_index)
            and all(map(functools.partial(is_unchanged, self._system), cached.dependencies))
        )

    def _reuse(self, old: CachedPart, touched: set[tuple[bytes, Chunk]]) -> tuple[CachedPart, list[ChunkUpdate]] | None:
        """Keeps a part's inputs, of which some files may be touched. Returns None if it must be read after all."""
        part, updates = replace(old, chunks=list(old.chunks)), []
        for position, chunk in enumerate(part.chunks):
            if (part.root, chunk) in touched:
                try:
                    rows = self._cache.rows(chunk)
                except DamagedChunk:
                    return None
                updates.append(ChunkUpdate(part, position, rows, system=self._system))
                if updates[-1].lost_a_file(rows):
                    return None
        return part, updates

    def _read(self, found: _SourcePart, old: CachedPart | None) -> tuple[CachedPart, list[ChunkUpdate]]:
        context = self._dataset.context(found.source)
        inputs = read_part(found.source, found.part, context, found.held_out)
        part = CachedPart(
            root=os.fsencode(found.part.root),
            dependencies=context.files.dependencies,
            declared=context.declared,
            chunks=[],
            consulted_index=context.indexed.consulted,
        )
        known = KnownFiles()
        before = self._recall(old, known) if old else {}
        updates = []
        for position, chunk in enumerate(into_chunks(inputs)):
            changed = (at for at, each in enumerate(chunk) if before.pop(each.key, 0) != hash(pack(each)))
            part.chunks.append(Chunk())
            rows, changed_if_tracked = known.rows_for(chunk), changed if self._changes else ()
            updates.append(ChunkUpdate(part, position, rows, system=self._system, changed=changed_if_tracked))
        self._note_gone(found.source.title, before)
        return part, updates

    def _recall(self, part: CachedPart, known: KnownFiles) -> dict[str, int]:
        """Fills `known` from a part's old chunks. Returns a hash of each input by key, if changes are tracked."""
        inputs: dict[str, int] = {}
        for chunk in part.chunks:
            try:
                rows = self._cache.rows(chunk)
            except DamagedChunk:
                self._changes = None
                continue
            known.add(rows)
            if self._changes:
                inputs.update((each.key, hash(pack(each))) for each in rows.inputs)
        return inputs

    def _note_gone(self, source: str, keys: Iterable[str]) -> None:
        if self._changes:
            self._changes.any_part = True
            self._changes.gone.update((source, key) for key in keys)

    def _check(self, updates: deque[tuple[Source, ChunkUpdate]], checkpoint: Callable[[], None]) -> None:
        """Runs the checks of all chunks as one stream of jobs, and stores each chunk when its last job is done."""
        total = sum(len(update.due) for _, update in updates)
        running: deque[tuple[Source, ChunkUpdate]] = deque()

        def jobs() -> Iterator[CheckJob]:
            while updates:
                running.append(updates.popleft())
                update = running[-1][1]
                yield from update.jobs(self._images, self._known_good() if update.due and not self._changes else {})

        def store_finished() -> None:
            while running and len(running[0][1].checks) == len(running[0][1].due):
                self._store(*running.popleft())

        saved = time.monotonic()
        with closing(self._listener.progress(f"{self._dataset.name}: checking", total, "images")) as progress:
            for checks in self._executor.map(jobs()):
                store_finished()
                running[0][1].checks += checks
                progress.advance(len(checks))
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoint()
                    saved = time.monotonic()
            store_finished()

    def _store(self, source: Source, update: ChunkUpdate) -> None:
        changed = update.finish()
        update.part.chunks[update.position] = self._cache.put(update.rows)
        if self._changes and changed:
            inputs = checked_inputs(update.rows)
            self._changes.inputs.append((source, update.root, [inputs[at] for at in changed]))

    def _checkpoint(self, parts: dict[str, CachedPart], old: dict[str, CachedPart]) -> None:
        """Saves the checks made so far, in parts that the next run must read again."""
        summary = replace(self._cache.summary, baseline=None, parts={})
        for name, part in parts.items():
            chunks = dict.fromkeys((*(old[name].chunks if name in old else ()), *part.chunks))
            written = [chunk for chunk in chunks if chunk.name]
            summary.parts[name] = CachedPart(part.root, [Dependency("never", b"", "")], Declared(), written)
        self._cache.save_checkpoint(summary)


def _texts(parts: dict[str, CachedPart]) -> list[dict[str, str]]:
    return [part.declared.texts for part in parts.values() if part.declared.texts]
