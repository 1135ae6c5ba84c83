"""The `build` verb: brings datasets' shards up to date."""

from contextlib import closing

from tfbuild.executors import create_executor
from tfbuild.listener import Listener
from tfbuild.ops.build_steps import Build
from tfbuild.ops.build_summary import BuildResult
from tfbuild.repo import Selection, with_upstream


def build(
    selection: Selection,
    listener: Listener,
    *,
    threads: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    regroup: bool = False,
) -> list[BuildResult]:
    """Builds the selected datasets, each after those that it copies from. The switches apply only to the selected."""
    results = []
    with closing(create_executor(threads, scheduler)) as executor:
        for dataset in with_upstream(selection.folders):
            chosen = selection.includes(dataset)
            results.append(Build(dataset, executor, listener, fresh=fresh and chosen, regroup=regroup and chosen).run())
    return results
