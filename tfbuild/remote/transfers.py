"""Runs transfers side by side, and counts their progress."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from tfbuild.listener import Progress

Job = TypeVar("Job")
Result = TypeVar("Result")

_TRANSFERS_AT_ONCE = 8


def in_parallel(function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Maps over a few threads. A failure cancels the waiting jobs and waits for the others; Ctrl-C does not wait."""
    pool, wait = ThreadPoolExecutor(_TRANSFERS_AT_ONCE, "tfbuild-transfer"), True
    try:
        futures = [pool.submit(function, job) for job in jobs]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)


def file_progress(progress: Progress, size: int) -> Callable[[int], None]:
    """Turns counts of one file's bytes into steps of `progress`, which add up to `kilobytes(size)` at most."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, min(size, done + count)  # a request's body holds a little more than the file
        progress.advance(kilobytes(done) - kilobytes(before))

    return advance


def kilobytes(size: int) -> int:
    """Rounds bytes up to kilobytes, the unit of a transfer's progress."""
    return -(-size // 1000)
