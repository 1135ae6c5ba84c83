"""What runs on a worker of a Dask cluster."""

import os
import pickle
import stat
import zlib
from contextlib import closing
from typing import Any, NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.executors.threads import ThreadExecutor
from tfbuild.version import VERSION

MOUNT = "Mount the same file system at the same path on every worker"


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
            return f"{cause}. {MOUNT}"
    return ""


def run_jobs(expected: Expected, pickled_jobs: bytes) -> Answer:
    """A worker may join at any time, so every call checks it first."""
    from distributed import get_worker

    address = get_worker().address
    if problem := difference(expected):
        raise TfbuildError(f"the worker {address} {problem}.")
    with closing(ThreadExecutor(1)) as executor:  # Dask gives each task one core
        return Answer(address, [executor.run(job) for job in pickle.loads(pickled_jobs)])
