"""Build, status and verify for notebooks and programs. `folder` is a dataset's: the one with `dataset.toml`."""

import os
from contextlib import closing
from pathlib import Path

from tfbuild.cli.console import Console
from tfbuild.cli.words import describe_build
from tfbuild.engine import verify as verification
from tfbuild.engine.build import Build, BuildResult
from tfbuild.engine.dataset import Dataset, with_upstream
from tfbuild.engine.status import Status, statuses
from tfbuild.engine.verify import Verification
from tfbuild.engine.workers import Workers
from tfbuild.errors import explained


def build(
    folder: str | os.PathLike[str], *, threads: int | None = None, fresh: bool = False, quiet: bool = False
) -> BuildResult:
    """Brings the shards up to date, after those of the datasets that it copies from. Raises TfbuildError."""
    with explained(), closing(Console(quiet)) as console, closing(Workers(threads)) as workers:
        datasets = with_upstream([Path(folder)])
        for dataset in datasets:
            result = Build(dataset, workers, console, fresh and dataset is datasets[-1]).run()
            console.say(describe_build(result))
    return result


def status(folder: str | os.PathLike[str]) -> Status:
    """Says what a build would do, and writes nothing."""
    with explained(), closing(Console(quiet=True)) as console, closing(Workers()) as workers:
        return list(statuses(with_upstream([Path(folder)]), workers, console).values())[-1]


def verify(
    folder: str | os.PathLike[str], *, sources: bool = True, shards: bool = True, decode: bool = False
) -> Verification:
    """Hashes every source and shard afresh against the index. A difference is a result, not an error."""
    with explained(), closing(Console(quiet=True)) as console, closing(Workers()) as workers:
        return verification.verify(Dataset.load(Path(folder)), workers, console, sources, shards, decode)
