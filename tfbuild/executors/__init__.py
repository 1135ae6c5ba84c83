"""Where jobs run: on threads and worker processes, or on a Dask cluster."""

from tfbuild.executors.base import Executor


def create_executor(threads: int | None = None, scheduler: str | None = None) -> Executor:
    """Returns an executor for this machine, or the Dask cluster at the address `scheduler`. The caller closes it."""
    from tfbuild.executors.threads import ThreadExecutor

    local = ThreadExecutor(threads)
    if scheduler is None:
        return local
    from tfbuild.executors.dask import DaskExecutor

    return DaskExecutor(scheduler, local.threads)
