"""Saves the checks of a long scan now and then, so that an interrupted build need not repeat them."""

import time

from msgspec.structs import replace

from tfbuild.fs.dependencies import Dependency
from tfbuild.model.examples import Declared
from tfbuild.scan.cache import Cache, CachedPart, Chunk
from tfbuild.scan.parts import ScannedPart

CHECKPOINT_SECONDS = 20  # between two checkpoints; longer in proportion if saving one takes over a second


class Checkpoints:
    def __init__(self, cache: Cache, parts: dict[str, ScannedPart]) -> None:
        self._cache, self._parts = cache, parts
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        self._partial: set[str] = set()  # the chunks of the last checkpoint that had only some of their checks

    def save_if_due(self) -> None:
        """The parts that it saves must be read again by the next run, which takes only their checks."""
        if (started := time.monotonic()) <= self._due:
            return
        cache, old, partial = self._cache, self._cache.summary.parts, set()
        summary = replace(cache.summary, baseline=None, parts={})
        for name, part in self._parts.items():
            chunks = [*(old[name].chunks if name in old else ()), *part.stored()]
            for rows in filter(None, (pending.partly_checked() for pending in part.pending())):
                chunks.append(cache.put(rows, Chunk()))
                partial.add(chunks[-1].name)
            keyless = {chunk.name: replace(chunk, key="") for chunk in chunks}
            never = [Dependency("never", b"", "")]
            summary.parts[name] = CachedPart(part.cached.root, never, Declared(), list(keyless.values()))
        cache.save_checkpoint(summary, obsolete=self._partial - partial)
        self._partial, now = partial, time.monotonic()
        self._due = now + CHECKPOINT_SECONDS * max(1.0, now - started)
