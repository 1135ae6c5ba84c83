"""Creates the executor that a verb runs its jobs on."""

from tfbuild.executors.threads import Executor


def create_executor(threads: int | None = None, scheduler: str | None = None) -> Executor:
    """Returns a pool of threads, or the Dask cluster at the address `scheduler`. The caller closes it."""
    if scheduler is None:
        return Executor(threads)
    from tfbuild.executors.dask import DaskExecutor

    return DaskExecutor(scheduler, threads)
