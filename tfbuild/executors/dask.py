"""Runs a build's jobs on a Dask cluster that shares the file system. Jobs name files, so no image passes through."""

import contextlib
import logging
import os
import pickle
import pkgutil
import re
import stat
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tfbuild.errors import ConfigError, TfbuildError, explained, importing
from tfbuild.executors.base import Advance, Executor, Job, Result, Stopped, no_progress
from tfbuild.executors.threads import ThreadExecutor
from tfbuild.fs import disk
from tfbuild.text import printable, shown
from tfbuild.version import VERSION

SECONDS_TO_CONNECT = 5
SECONDS_FOR_A_FIRST_WORKER = 10
_SECONDS_FOR_A_NEW_WORKER = 60
_MOST_WORKERS_NAMED = 5
_JOBS_A_TASK = 8  # a check job takes some 20 ms, and Dask spends about one on a task
_MOST_SHARDS_AT_ONCE = 1024  # each has a thread here, which waits
_MOUNT = "Mount the same file system at the same path on every worker"


# What runs on a worker


class Expected(NamedTuple):
    """What a worker must have in common with the coordinator."""

    versions: dict[str, str]  # of what decides which images pass, and the shards' bytes
    paths: dict[str, str]  # the `summary_of` each


class Answer(NamedTuple):
    worker: str  # its address
    results: list[Any]


def versions(uses_zlib: bool) -> dict[str, str]:
    import PIL

    found = {"tfbuild": VERSION, "Pillow": PIL.__version__}
    return found | {"zlib": zlib.ZLIB_RUNTIME_VERSION} if uses_zlib else found


def summary_of(path: str) -> str:
    """A file's size and time, "folder", or blank if it cannot be read. Unlike a stat, opening gets past NFS's cache."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    status = os.fstat(descriptor)
    os.close(descriptor)
    return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns // 10**9}"


def difference(expected: Expected) -> str:
    """How this machine differs from the coordinator, or nothing."""
    for name, version in versions(uses_zlib=True).items():
        if (theirs := expected.versions.get(name, version)) != version:
            return f"has {name} {version}, but this machine has {theirs}. Install the same version on both"
    for path, summary in expected.paths.items():
        if summary and (here := summary_of(path)) != summary:
            cause = f"sees another {path} than this machine does" if here else f"cannot see or read {path}"
            return f"{cause}. {_MOUNT}"
    return ""


def run_jobs(expected: Expected, pickled_jobs: bytes) -> Answer:
    """A worker may join at any time, so every call checks it first."""
    from distributed import get_worker

    address = get_worker().address
    if problem := difference(expected):
        raise TfbuildError(f"the worker {address} {problem}.")
    with closing(ThreadExecutor(1)) as executor:  # Dask gives each task one core
        return Answer(address, [executor.run(job) for job in pickle.loads(pickled_jobs)])


# What runs on the coordinator


class DaskExecutor(Executor):
    def __init__(self, address: str, threads: int) -> None:
        """`threads` are for the coordinator's own work."""
        self.threads, self._uses_zlib, self._stopped = threads, False, False
        self._address, self._client = address, _connect(address)
        try:
            with self._explained():
                self._slots = self._wait_for_workers(SECONDS_FOR_A_FIRST_WORKER)
                self._check_versions()
        except BaseException:
            self.close()
            raise
        self.shards_at_once = min(2 * self._slots, _MOST_SHARDS_AT_ONCE)

    def _wait_for_workers(self, seconds: float) -> int:
        """Returns how many jobs they run at once."""
        deadline = time.monotonic() + seconds
        while not (slots := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise TfbuildError(
                    f"the Dask scheduler at {self._address} has no workers. Start some with "
                    f"`dask worker {self._address}`, then build again: finished shards are kept."
                )
            time.sleep(0.2)
        return int(slots)

    def _check_versions(self) -> None:
        """Asks through the standard library, which a machine without tfbuild has too."""
        question = pkgutil.resolve_name, "tfbuild.version:VERSION"
        answers = {f"the worker {name}": each for name, each in self._client.run(*question, on_error="return").items()}
        try:
            self._client.run_on_scheduler(*question)  # it unpacks the tasks, though it runs none
        except ImportError as error:
            answers[f"the scheduler {self._address}"] = error
        _refuse(
            f"{who} has {f'tfbuild {version}' if isinstance(version, str) else 'no tfbuild'}, but this machine has "
            f"{VERSION}. Install the same version on both."
            for who, version in answers.items()
            if isinstance(version, str | ImportError) and version != VERSION  # else it has just died
        )

    def check_workers(self, sources: Sequence[Path], state: Path, uses_zlib: bool) -> None:
        self._uses_zlib = uses_zlib
        token = state / f"token-{os.urandom(6).hex()}"  # another checkout at the same path has every other file
        with explained(state):
            disk.make_folder(state)
            disk.write_file(token, b"", durable=False)
        try:
            with self._explained():
                expected = self._expected(map(str, (*sources, token)))
                problems = self._client.run(difference, expected, on_error="ignore")
        finally:
            disk.remove(token)
        _refuse(
            f"the worker {name} {printable(problem.replace(str(token), str(state.parent)))}."
            for name, problem in problems.items()
            if problem
        )

    def _expected(self, paths: Iterable[str]) -> Expected:
        return Expected(versions(self._uses_zlib), {path: summary_of(path) for path in paths})

    def map(self, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        return self._map(iter(jobs), _JOBS_A_TASK, None)

    def map_on(self, workers: int | None, jobs: Iterable[Job[Result]]) -> Generator[Result, None, None]:
        return self._map(iter(jobs), 1, workers)

    def on_each_machine(self, call: Callable[[], None]) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be gone
            self._client.run(call, on_error="ignore")

    def _map(
        self, waiting: Iterator[Job[Result]], jobs_a_task: int, workers: int | None
    ) -> Generator[Result, None, None]:
        with self._explained():
            addresses = sorted(self._client.nthreads())[:workers] if workers else None
        running: deque[tuple[Any, list[Job[Result]]]] = deque()
        try:
            while group := list(islice(waiting, jobs_a_task)):
                running.append((self._submit(group, addresses), group))
                if len(running) > 4 * self._slots:
                    yield from self._results(*running.popleft(), addresses)
            while running:
                yield from self._results(*running.popleft(), addresses)
        finally:
            running.clear()  # Dask drops a task once nobody holds its future

    def run(self, job: Job[Result], advance: Advance = no_progress) -> Result:
        (result,) = self._results(self._submit([job]), [job])
        advance(job.steps())
        return result

    def _submit(self, jobs: list[Job[Result]], addresses: list[str] | None = None) -> Any:
        expected = self._expected(path for job in jobs for path in job.sample_paths())
        # The jobs are pickled here, so that the scheduler passes them on without unpacking them.
        pickled = pickle.dumps([job.as_plain_data() for job in jobs])
        with self._explained():
            return self._client.submit(run_jobs, expected, pickled, pure=False, workers=addresses)

    def _results(self, future: Any, jobs: list[Job[Result]], addresses: list[str] | None = None) -> list[Result]:
        worker, results = self._wait(future, addresses)
        for job, result in zip(jobs, results, strict=True):
            if path := job.missed_path(result):
                raise TfbuildError(
                    f"the worker {worker} cannot see or read {shown(path)} as this machine does. {_MOUNT}."
                )
        return results

    def _wait(self, future: Any, addresses: list[str] | None) -> Answer:
        """Waits for a result. Dask moves a dead worker's task to another, and waits for ever if none is left."""
        with self._explained():
            while True:
                try:
                    answer: Answer = future.result(timeout=5)
                    return answer
                except TimeoutError:
                    if future.status == "error":
                        raise
                    self._wait_for_workers(_SECONDS_FOR_A_NEW_WORKER)
                    if addresses and self._client.nthreads().keys().isdisjoint(addresses):
                        raise TfbuildError(f"the worker {addresses[0]} went away. Build again to go on.") from None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker

        if self._stopped:
            raise Stopped
        try:
            yield
        except TfbuildError:
            raise
        except KilledWorker as error:
            raise TfbuildError(
                f"one job ended several workers in turn, the last being {error.last_worker.address}. See their logs; "
                "if they ran out of memory, raise `dask worker --memory-limit`."
            ) from None
        except Exception as error:
            if self._stopped:
                raise Stopped from None
            if isinstance(error, OSError) and error.filename:  # a worker's disk
                raise
            cause = printable(" ".join(f"{type(error).__name__}: {error}".split()).rstrip("."))
            if getattr(error, "reason", None) == "scheduler-connection-lost":
                cause = "the scheduler went away"
            raise TfbuildError(
                f"the Dask cluster at {self._address} failed ({cause}). Check its scheduler and its workers, "
                "then build again: finished shards are kept."
            ) from None

    def close(self) -> None:
        self._stopped = True
        with contextlib.suppress(Exception):  # the scheduler may be gone
            self._client.close(timeout=2)


def _connect(address: str) -> Any:
    with importing("dask", "distributed", "--scheduler"):
        import distributed

    if not re.fullmatch(r"(\w+://)?[^\s/@]+:\d{1,5}/?", address):
        raise ConfigError(f'--scheduler "{printable(address)}" is no address. Write it like tcp://10.0.0.5:8786.')
    for name in ("distributed", "distributed.client"):  # they log each error that is also raised
        logging.getLogger(name).setLevel(logging.CRITICAL)
    connected: Future[Any] = Future()

    def connect() -> None:
        try:
            connected.set_result(distributed.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False))
        except Exception as error:
            connected.set_exception(error)

    # Dask's own timeout does not cover a server that accepts the connection and then says nothing.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return connected.result(2 * SECONDS_TO_CONNECT)
    except Exception as error:  # whatever listens there may answer anything
        raise TfbuildError(
            f"the Dask scheduler at {address} cannot be reached ({printable(str(error)) or 'no answer'}). "
            "Check the address, and that `dask scheduler` runs there."
        ) from None


def _refuse(problems: Iterable[str]) -> None:
    if lines := sorted(problems):
        if len(lines) > _MOST_WORKERS_NAMED:
            lines[_MOST_WORKERS_NAMED:] = [f"The same holds for {len(lines) - _MOST_WORKERS_NAMED:,} more."]
        raise TfbuildError("\n".join(lines))
