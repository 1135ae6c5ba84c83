"""The interface between a build and wherever its jobs run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

Result = TypeVar("Result")
Advance = Callable[[int], None]  # reports that this many more steps are done

_BATCH_BYTES = 2 << 20
_BATCH_ITEMS = 512
_LIGHT_BYTES = 6_000


def no_progress(steps: int) -> None:
    pass


class Job(Struct, Generic[Result], kw_only=True):
    """A piece of work. It holds plain data and paths, so that it can be sent to another process or machine."""

    light: bool = False  # whether it is mostly Python's own work, which threads only slow down

    def run(self, executor: "Executor", advance: Advance) -> Result:
        """Does the work. `executor` is one on the same machine, for dividing it further."""
        raise NotImplementedError

    def steps(self) -> int:
        """How many steps `run` reports in all."""
        return 0

    def portable_images(self) -> int:
        """For a light job that a worker process may run: how many images it handles. 0 keeps it in this process.

        Such a job must change nothing, since it is run again if its worker fails.
        """
        return 0

    def confirmed(self, result: Result) -> Result:
        """Returns a worker process's result, after this process has redone any part that it should not trust."""
        return result

    def as_plain_data(self) -> "Job[Result]":
        """The job as it is sent to another machine, with whatever it computes lazily filled in."""
        return self

    def sample_paths(self) -> list[str]:
        """A few paths that another machine must see just as this one does, before it runs the job."""
        return []

    def missed_path(self, result: Result) -> str | None:
        """After another machine has run the job: a path that shows that it has another file system."""
        return None


class Call(Job[Result]):
    """A job that calls a function. It cannot leave this process."""

    function: Callable[[], Result]

    def run(self, executor: "Executor", advance: Advance) -> Result:
        return self.function()


class Stopped(Exception):
    """The run is over, and this job's result is no longer wanted."""


class Executor(ABC):
    threads: int  # for work on this machine
    shards_at_once: int
    runs_calls = False  # whether it takes a `Call`

    def check_workers(self, sources: Sequence[Path], state: Path, uses_zlib: bool) -> None:  # noqa: B027
        """Fails, before any work is done, unless every worker can read the sources and write below `state`."""

    @abstractmethod
    def map(self, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        """Runs small jobs side by side, with few in flight, and yields their results in order."""

    def map_on(self, workers: int | None, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        """Works like `map` for longer jobs, and gives them to at most this many of a cluster's workers."""
        return self.map(jobs)

    def on_each_machine(self, call: Callable[[], None]) -> None:
        """For releasing what jobs have left there."""
        call()

    @abstractmethod
    def run(self, job: Job[Result], advance: Advance = no_progress) -> Result:
        """Runs one long job. Several threads may call this at once."""

    @abstractmethod
    def close(self) -> None:
        """Stops handing out jobs, and waits for none."""


class Batch(NamedTuple):
    items: slice
    light: bool


def batches(sizes: Sequence[int]) -> Iterator[Batch]:
    """Divides items of these sizes into runs of bounded bytes. A run of tiny items is light."""
    start = 0
    while start < len(sizes):
        window = sizes[start : start + _BATCH_ITEMS]
        count, total = len(window), sum(window)
        if total >= _BATCH_BYTES:
            count, total = next(each for each in enumerate(accumulate(window), 1) if each[1] >= _BATCH_BYTES)
        yield Batch(slice(start, start + count), total < _LIGHT_BYTES * count)
        start += count
