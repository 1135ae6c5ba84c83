"""Runs a build's jobs on a Dask cluster that shares the file system. Jobs name files, so no image passes through."""

import contextlib
import logging
import os
import pickle
import pkgutil
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any

from tfbuild.dataset import Dataset
from tfbuild.errors import BadExample, ConfigError, TfbuildError, explained
from tfbuild.executors import dask_worker
from tfbuild.executors.dask_worker import MOUNT, Sights, look_at, versions
from tfbuild.executors.threads import Executor, Job, Result, Stopped
from tfbuild.extras import importing
from tfbuild.fs import disk
from tfbuild.fs.paths import locate
from tfbuild.scan.cache import Checked
from tfbuild.scan.check import CheckJob, read_image
from tfbuild.text import printable, shown
from tfbuild.version import VERSION
from tfbuild.write.shard_writer import ShardJob, Written

_SECONDS_TO_CONNECT = 5
_SECONDS_FOR_A_FIRST_WORKER = 10
_SECONDS_FOR_A_NEW_WORKER = 60
_JOBS_A_TASK = 8  # a check job takes some 20 ms, and Dask spends about one on a task
_MOST_SHARDS_AT_ONCE = 1024  # each has a thread here, which waits


class DaskExecutor(Executor):
    def __init__(self, address: str, threads: int | None = None) -> None:
        """`threads` are for the coordinator's own work."""
        super().__init__(threads)
        self._address, self._client = address, _connect(address)
        try:
            with self._explained():
                self._slots = self._wait_for_workers(_SECONDS_FOR_A_FIRST_WORKER)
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

    def admit(self, dataset: Dataset) -> None:
        state = dataset.paths.output_state
        token = state / f"token-{os.urandom(6).hex()}"  # another checkout at the same path has all else
        sources = (str(locate(dataset.folder, source.path)) for source in dataset.sources)
        with explained(state):
            disk.make_folder(state)
            disk.write_file(token, b"", durable=False)
        try:
            with self._explained():
                expected = versions(dataset.config.shards.compression == "gzip")
                sights = look_at(*sources, str(token))
                problems = self._client.run(dask_worker.unfitness, expected, sights, on_error="ignore")
        finally:
            disk.remove(token)
        _refuse(
            f"the worker {name} {printable(problem.replace(str(token), str(dataset.paths.output)))}."
            for name, problem in problems.items()
            if problem
        )

    def map(self, function: Callable[[Job], Result], jobs: Iterable[tuple[Job, bool]]) -> Generator[Result, None, None]:
        waiting = (job for job, _ in jobs)
        running: deque[tuple[Any, list[Job]]] = deque()

        def results() -> Iterator[Result]:
            future, group = running.popleft()
            worker, answers = self._result(future)
            for job, answer in zip(group, answers, strict=True):
                if isinstance(job, CheckJob):
                    _refuse_blindness(worker, job, answer)
                yield answer

        try:
            while group := list(islice(waiting, _JOBS_A_TASK)):
                samples = (_path(job, 0) for job in group if isinstance(job, CheckJob))
                running.append((self._submit(function, group, look_at(*filter(None, samples))), group))
                if len(running) > 4 * self._slots:
                    yield from results()
            while running:
                yield from results()
        finally:
            running.clear()  # Dask drops a task once nobody holds its future

    def run(self, function: Callable[[Job], Result], job: Job) -> Result:
        result: Result = self._result(self._submit(function, [job], {}))[1][0]
        return result

    def write(self, job: ShardJob, advance: Callable[[int], None]) -> Written:
        future = self._submit(dask_worker.write_alone, [job], look_at(job.staging), job.compression == "gzip")
        worker, answers = self._result(future)
        written: Written = answers[0]
        if not _appears(written.path):
            raise TfbuildError(f"the worker {worker} wrote {shown(written.path)}, which is not here. {MOUNT}.")
        advance(len(job.items))
        return written

    def _submit(self, function: Callable[[Job], object], jobs: list[Job], sights: Sights, gzip: bool = False) -> Any:
        # Pickled here, so that the scheduler passes the jobs on without unpacking them.
        with self._explained():
            return self._client.submit(
                dask_worker.work, versions(gzip), sights, pickle.dumps((function, jobs)), pure=False
            )

    def _result(self, future: Any) -> tuple[str, list[Any]]:
        """Dask gives a dead worker's job to another, and would wait for ever if there is none."""
        with self._explained():
            while True:
                try:
                    result: tuple[str, list[Any]] = future.result(timeout=5)
                    return result
                except TimeoutError:
                    if future.status == "error":
                        raise
                    self._wait_for_workers(_SECONDS_FOR_A_NEW_WORKER)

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
            cause = "the scheduler went away" if "scheduler-connection-lost" in cause else cause
            raise TfbuildError(
                f"the Dask cluster at {self._address} failed ({cause}). Check its scheduler and its workers, "
                "then build again: finished shards are kept."
            ) from None

    def close(self) -> None:
        super().close()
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
            connected.set_result(distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False))
        except Exception as error:
            connected.set_exception(error)

    # Dask's own timeout does not cover a server that accepts the connection and then says nothing.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return connected.result(2 * _SECONDS_TO_CONNECT)
    except Exception as error:  # whatever listens there may answer anything
        raise TfbuildError(
            f"the Dask scheduler at {address} cannot be reached ({printable(str(error)) or 'no answer'}). "
            "Check the address, and that `dask scheduler` runs there."
        ) from None


def _refuse(problems: Iterable[str]) -> None:
    if lines := sorted(problems):
        raise TfbuildError("\n".join(lines[:5] + [f"So it is with {len(lines) - 5:,} more."] * (len(lines) > 5)))


def _path(job: CheckJob, position: int) -> str:
    """Blank for an image that is no file."""
    return os.path.join(job.root, image) if isinstance(image := job.images[position], str) else ""


def _refuse_blindness(worker: str, job: CheckJob, checks: list[Checked]) -> None:
    """An image that only a worker cannot read is not a bad one, and must never be skipped as such."""
    for position, checked in enumerate(checks):
        if not checked.hash and (path := _path(job, position)):
            with contextlib.suppress(BadExample):
                read_image(path)
                raise TfbuildError(f"the worker {worker} cannot see or read {shown(path)}. {MOUNT}.")


def _appears(path: str) -> bool:
    """Listing the folder gets past NFS's memory of what it did not hold."""
    return os.path.exists(path) or os.path.basename(path) in os.listdir(os.path.dirname(path))
