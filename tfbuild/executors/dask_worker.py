"""What runs on a cluster's worker."""

import os
import pickle
import stat
import zlib
from contextlib import closing
from typing import Any

from tfbuild.errors import TfbuildError
from tfbuild.executors.threads import Executor
from tfbuild.version import VERSION
from tfbuild.write.shard_writer import ShardJob, Written, write_shard

MOUNT = "Mount the same file system at the same path on every worker"
Sights = dict[str, str]  # how each of some paths looks


def versions(compressing: bool = False) -> dict[str, str]:
    """Of what decides which images pass, and the shards' bytes."""
    import PIL

    return {"tfbuild": VERSION, "Pillow": PIL.__version__} | (
        {"zlib": zlib.ZLIB_RUNTIME_VERSION} if compressing else {}
    )


def look_at(*paths: str) -> Sights:
    return {path: _look(path) for path in paths}


def _look(path: str) -> str:
    """Blank if it cannot be read. Opening a file, unlike a stat, gets past NFS's cache."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    status = os.fstat(descriptor)
    os.close(descriptor)
    return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns // 10**9}"


def unfitness(expected: dict[str, str], sights: Sights) -> str:
    """How this machine differs from the coordinator, or nothing."""
    for name, version in versions(compressing=True).items():
        if expected.get(name, version) != version:
            return f"has {name} {version}, but this machine has {expected[name]}. Install the same version on both"
    for path, look in sights.items():
        if look and (here := _look(path)) != look:
            cause = f"sees another {path} than this machine does" if here else f"cannot see or read {path}"
            return f"{cause}. {MOUNT}"
    return ""


def work(expected: dict[str, str], sights: Sights, pickled: bytes) -> tuple[str, list[Any]]:
    """Returns the worker's address and each job's result. A worker may join at any time, so each call checks it."""
    from distributed import get_worker

    address = get_worker().address
    if problem := unfitness(expected, sights):
        raise TfbuildError(f"the worker {address} {problem}.")
    function, jobs = pickle.loads(pickled)
    return address, [function(job) for job in jobs]


def write_alone(job: ShardJob) -> Written:
    """Dask gives each job one core."""
    with closing(Executor(1)) as workers:
        return write_shard(job, workers)
