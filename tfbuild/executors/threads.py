"""Runs jobs on this machine: on one pool of threads, and light jobs in worker processes once there are many.

All the shards that are being written share both.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple

from tfbuild.errors import ConfigError
from tfbuild.executors.base import Advance, Executor, Job, Result, Stopped, no_progress

MAX_SHARDS_AT_ONCE = 8  # a shard's own thread only hashes, writes and syncs
IMAGES_FOR_A_WORKER = 6_000  # handling this many tiny images takes about as long as starting a process
_IMAGES_IN_A_BUNDLE = 500
_JOBS_IN_A_BUNDLE = 4  # the caller may hold much for each, however small it is

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from tfbuild.executors.processes import Answer, ProcessPool


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Started(NamedTuple, Generic[Result]):
    result: Callable[[], Result]  # waits for it
    cancel: Callable[[], object] = lambda: None


class _Bundle(Job[list[Result]]):
    """Jobs that go to a worker in one message, since a message costs about as much as fifty tiny images."""

    jobs: list[Job[Result]]

    def run(self, executor: Executor, advance: Advance) -> list[Result]:
        return [executor.run(job) for job in self.jobs]

    def portable_images(self) -> int:
        return sum(job.portable_images() for job in self.jobs)

    def confirmed(self, result: list[Result]) -> list[Result]:
        return [job.confirmed(each) for job, each in zip(self.jobs, result, strict=True)]


def _bundled(jobs: Iterable[Job[Result]]) -> Iterator[_Bundle[Result]]:
    """A job that no worker process may run stays alone."""
    waiting, images = list[Job[Result]](), 0
    for job in jobs:
        if more := job.portable_images() if job.light else 0:
            waiting.append(job)
            images += more
        if waiting and (not more or images >= _IMAGES_IN_A_BUNDLE or len(waiting) == _JOBS_IN_A_BUNDLE):
            yield _Bundle(waiting, light=True)
            waiting, images = [], 0
        if not more:
            yield _Bundle([job], light=job.light)
    if waiting:
        yield _Bundle(waiting, light=True)


class ThreadExecutor(Executor):
    runs_calls = True

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ConfigError(f"The number of threads is {threads}. Give a whole number above 0, or leave it out.")
        self.threads = threads or cores()
        self.shards_at_once = min(self.threads + 1, MAX_SHARDS_AT_ONCE)
        self._most_workers = min(self.threads, cores())
        self._pool: ThreadPoolExecutor | None = None
        self._processes: ProcessPool | None = None
        self._portable_images = 0  # in all the light jobs so far
        self._starting, self._light_work = threading.Lock(), threading.Lock()
        self._maps: list[object] = []  # one token for each `map` under way; they share the pools
        self._stopped = False

    def map(self, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        with closing(self._map(_bundled(jobs))) as bundles:
            for results in bundles:
                yield from results

    def _map(self, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        running: deque[_Started[Result]] = deque()
        self._maps.append(token := object())
        try:
            for job in jobs:
                # Light jobs take little memory, and a longer queue keeps the workers busy while the caller computes.
                most = (4 if job.light else 2) * self.threads // len(self._maps) + 1
                while len(running) > most:
                    yield running.popleft().result()
                if self._stopped:
                    raise Stopped
                if not job.light:
                    future = self._thread_pool().submit(self.run, job)
                    running.append(_Started(future.result, future.cancel))
                elif answer := self._sent_to_a_worker(job):
                    running.append(_Started(partial(self._result_from_worker, job, answer)))
                elif running:
                    running.append(_Started(partial(self._run_light, job)))
                else:
                    yield self._run_light(job)
            while running:
                yield running.popleft().result()
        finally:
            self._maps.remove(token)
            for started in running:
                started.cancel()

    def run(self, job: Job[Result], advance: Advance = no_progress) -> Result:
        return job.run(self, advance)

    def _run_light(self, job: Job[Result]) -> Result:
        with self._light_work:  # threads that compete for the GIL are slower than one
            if self._stopped:
                raise Stopped
            return self.run(job)

    def _sent_to_a_worker(self, job: Job[Result]) -> "Answer | None":
        """The number of workers grows with the work so far, so starting them never costs more than that work did."""
        if self._most_workers < 2 or not (images := job.portable_images()):
            return None
        with self._starting:
            self._portable_images += images
            workers = min(self._portable_images // IMAGES_FOR_A_WORKER, self._most_workers)
            if workers < 2 or self._stopped:
                return None
            from tfbuild.executors.processes import ProcessPool

            processes = self._processes = self._processes or ProcessPool()
        processes.grow(workers)
        return processes.submit(job)

    def _result_from_worker(self, job: Job[Result], answer: "Answer") -> Result:
        import pickle

        if message := answer.wait():
            return job.confirmed(pickle.loads(message))
        return self._run_light(job)

    def _thread_pool(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        with self._starting:
            self._pool = self._pool or ThreadPoolExecutor(self.threads, "tfbuild")
            return self._pool

    def close(self) -> None:
        with self._starting:
            self._stopped = True
        if self._pool:
            self._pool.shutdown(wait=False)
        if self._processes:
            self._processes.close()
