"""Runs jobs on one pool of threads, which all the shards that are being written share."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

from tfbuild.errors import ConfigError
from tfbuild.executors.base import Advance, Executor, Job, Result, Stopped, no_progress

MAX_SHARDS_AT_ONCE = 8  # a shard's own thread only hashes, writes and syncs

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadExecutor(Executor):
    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ConfigError(f"The number of threads is {threads}. Give a whole number above 0, or leave it out.")
        self.threads = threads or cores()
        self.shards_at_once = min(self.threads + 1, MAX_SHARDS_AT_ONCE)
        self._pool: ThreadPoolExecutor | None = None
        self._starting, self._light_work = threading.Lock(), threading.Lock()
        self._maps: list[object] = []  # one token for each `map` under way; they share the pool
        self._stopped = False

    def map(self, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        running: deque[Future[Result]] = deque()
        self._maps.append(token := object())
        try:
            for job in jobs:
                while running and (job.light or len(running) > 2 * self.threads // len(self._maps) + 1):
                    yield running.popleft().result()
                if self._stopped:
                    raise Stopped
                if job.light:
                    with self._light_work:  # threads that compete for the GIL are slower than one
                        result = self.run(job)
                    yield result
                else:
                    running.append(self._started().submit(self.run, job))
            while running:
                yield running.popleft().result()
        finally:
            self._maps.remove(token)
            for future in running:
                future.cancel()

    def run(self, job: Job[Result], advance: Advance = no_progress) -> Result:
        return job.run(self, advance)

    def _started(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        with self._starting:
            self._pool = self._pool or ThreadPoolExecutor(self.threads, "tfbuild")
            return self._pool

    def close(self) -> None:
        self._stopped = True
        if self._pool:
            self._pool.shutdown(wait=False)
