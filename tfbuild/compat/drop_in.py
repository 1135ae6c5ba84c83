"""Makes and builds a dataset that has no `dataset.toml`, for the commands that replace common scripts."""

from contextlib import closing
from pathlib import Path
from typing import Any

from tfbuild.config.paths import DatasetPaths
from tfbuild.config.reading import parse_config
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.executors import create_executor
from tfbuild.fs.paths import locate
from tfbuild.listener import Listener
from tfbuild.model.names import name_problem
from tfbuild.ops.build_steps import Build
from tfbuild.ops.build_summary import BuildResult
from tfbuild.sources import parse_sources
from tfbuild.sources.base import Source


def drop_in(
    name: str,
    output: str | Path,
    settings: dict[str, Any],
    *,
    sources: list[Source] | None = None,
    reshard_all: bool = False,
) -> Dataset:
    """Makes a dataset from what `dataset.toml` would say, with paths relative to the working folder.

    If `sources` are given, they replace those of `settings`.
    """
    if "://" in str(output):
        raise ConfigError(f"{output} is a URL. Build into a local folder, and upload the shards from there.")
    if problem := name_problem(name):
        raise ConfigError(f'"{name}" {problem}.')
    config, folder = parse_config(settings), Path.cwd()
    paths = DatasetPaths.of_drop_in(locate(folder, str(output)), name)
    return Dataset(name, folder, config, sources or parse_sources(config.source), paths, reshard_all)


def build_drop_in(dataset: Dataset, listener: Listener, threads: int | None = None) -> BuildResult:
    with closing(create_executor(threads)) as executor:
        return Build(dataset, executor, listener).run()
