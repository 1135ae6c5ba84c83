"""Build, status and verify for notebooks and programs. `folder` is a dataset's: the one with `dataset.toml`."""

import os
from contextlib import closing
from pathlib import Path

from tfbuild.cli.console import Console
from tfbuild.cli.summaries import describe_build
from tfbuild.dataset import Dataset
from tfbuild.errors import explained
from tfbuild.executors.threads import Executor
from tfbuild.ops import verify as verification
from tfbuild.ops.build import Build, BuildResult
from tfbuild.ops.status import Status, statuses
from tfbuild.ops.verify import Verification
from tfbuild.repo import with_upstream


def build(
    folder: str | os.PathLike[str], *, threads: int | None = None, fresh: bool = False, quiet: bool = False
) -> BuildResult:
    """Brings the shards up to date, after those of the datasets that it copies from. Raises TfbuildError."""
    with explained(), closing(Console(quiet)) as console, closing(Executor(threads)) as executor:
        datasets = with_upstream([Path(folder)])
        for dataset in datasets:
            result = Build(dataset, executor, console, fresh and dataset is datasets[-1]).run()
            console.say(describe_build(result))
    return result


def status(folder: str | os.PathLike[str]) -> Status:
    """Says what a build would do, and writes nothing."""
    with explained(), closing(Console(quiet=True)) as console, closing(Executor()) as executor:
        return list(statuses(with_upstream([Path(folder)]), executor, console).values())[-1]


def verify(
    folder: str | os.PathLike[str], *, sources: bool = True, shards: bool = True, decode: bool = False
) -> Verification:
    """Hashes every source and shard afresh against the index. A difference is a result, not an error."""
    with explained(), closing(Console(quiet=True)) as console, closing(Executor()) as executor:
        return verification.verify(Dataset.load(Path(folder)), executor, console, sources, shards, decode)
