"""Where jobs run: here, on one pool of threads that all shards share. A cluster overrides `map`, `run` and `write`."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from tfbuild.errors import ConfigError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from tfbuild.dataset import Dataset
    from tfbuild.write.shard_writer import ShardJob, Written

Job = TypeVar("Job")
Result = TypeVar("Result")

_BATCH_BYTES = 2 << 20
_BATCH_ITEMS = 512
_LIGHT_BYTES = 6_000


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shards_at_once(threads: int) -> int:
    """A shard's own thread only hashes, writes and syncs, so a few keep the pool busy."""
    return min(threads + 1, 8)


def batches(sizes: Sequence[int]) -> Iterator[tuple[slice, bool]]:
    """Cuts work into runs of bounded bytes, and says of each whether its items are tiny."""
    start = total = 0
    for end, size in enumerate(sizes, start=1):
        total += size
        if total >= _BATCH_BYTES or end - start == _BATCH_ITEMS or end == len(sizes):
            yield slice(start, end), total < _LIGHT_BYTES * (end - start)
            start, total = end, 0


class Stopped(Exception):
    """The run is over, and this job's result is no longer wanted."""


class Executor:
    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ConfigError(f"The number of threads is {threads}. Give a whole number above 0, or leave it out.")
        self.threads = threads or cores()
        self.shards_at_once = shards_at_once(self.threads)
        self._pool: ThreadPoolExecutor | None = None
        self._starting, self._light_work = threading.Lock(), threading.Lock()
        self._maps: list[object] = []
        self._stopped = False

    def admit(self, dataset: "Dataset") -> None:
        """Fails, before any work is done, unless every worker can build this dataset."""

    def map(self, function: Callable[[Job], Result], jobs: Iterable[tuple[Job, bool]]) -> Generator[Result, None, None]:
        """Results in order, with few jobs in flight. Each job comes with whether it is light."""
        running: deque[Future[Result]] = deque()
        self._maps.append(token := object())
        try:
            for job, light in jobs:
                while running and (light or len(running) > 2 * self.threads // len(self._maps) + 1):
                    yield running.popleft().result()
                if self._stopped:
                    raise Stopped
                if light:
                    # Tiny files are mostly Python's work, and threads that fight for the GIL are slower than one.
                    with self._light_work:
                        result = function(job)
                    yield result
                else:
                    running.append(self._started().submit(function, job))
            while running:
                yield running.popleft().result()
        finally:
            self._maps.remove(token)
            for future in running:
                future.cancel()

    def run(self, function: Callable[[Job], Result], job: Job) -> Result:
        """A job that reads a whole file."""
        return function(job)

    def write(self, job: "ShardJob", advance: Callable[[int], None]) -> "Written":
        from tfbuild.write.shard_writer import write_shard

        return write_shard(job, self, advance)

    def _started(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        with self._starting:
            self._pool = self._pool or ThreadPoolExecutor(self.threads, "tfbuild")
            return self._pool

    def close(self) -> None:
        self._stopped = True
        if self._pool:
            self._pool.shutdown(wait=False)
