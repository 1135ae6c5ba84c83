"""What each of doit's tasks does. An action takes a dataset's name and folder, and imports what only it needs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from doit import get_initial_workdir
from doit.task import Task

from tfbuild.cli import summaries
from tfbuild.cli.doit_run import Run
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.ops.build import Build
from tfbuild.repo import with_upstream


class Actions:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._builds: dict[str, Build] = {}  # between scanning and publishing
        self._built_from: dict[str, str] = {}  # for a push, the hash of the index before the build
        self._one_scan_at_a_time = threading.Lock()

    def scan(self, name: str, folder: Path) -> None:
        run = self._run
        threads, scheduler, fresh = (run.option("build", name, flag) for flag in ("threads", "scheduler", "fresh"))
        with self._one_scan_at_a_time:
            dataset, executor = with_upstream([folder])[-1], run.executor(threads, scheduler or None)
            executor.admit(dataset)
            if dataset.config.remote.url:
                from tfbuild.remote.dataset_remote import index_hash

                self._built_from[name] = index_hash(dataset)
            build = Build(dataset, executor, run.console, bool(fresh))
            try:
                build.prepare()
            except BaseException:
                build.close()
                raise
            self._builds[name] = build

    def shard_tasks(self, name: str) -> Iterator[Task]:
        build = self._builds.get(name)  # with --continue, doit asks even after a failed scan
        subtasks = []
        if build:
            for _, shard in build.plan.index.shards():
                subtasks.append(f"shard:{name}:{shard.name}".replace("=", "-").replace("*", "-"))
                write = partial(build.write, shard.name)
                yield self._run.task(subtasks[-1], write, uptodate=[shard.name not in build.stale])
        yield self._run.task(f"shard:{name}", task_dep=subtasks)

    def publish(self, name: str, folder: Path) -> None:
        if name not in self._builds:  # `doit --single` skips the tasks that this one depends on
            self.scan(name, folder)
        with closing(self._builds.pop(name)) as build:
            self._run.console.say(summaries.describe_build(build.publish()))

    def status(self, name: str, folder: Path) -> None:
        from tfbuild.ops.status import statuses

        run = self._run
        run.console.answer(
            summaries.describe_status(name, statuses(with_upstream([folder]), run.executor(), run.console)[name])
        )

    def verify(self, name: str, folder: Path) -> bool:
        from tfbuild.ops.verify import verify

        run = self._run
        flags = ("no-shards", "no-sources", "decode", "remote")
        no_shards, no_sources, decode, remote = (bool(run.option("verify", name, flag)) for flag in flags)
        if remote:
            return self._verify_remote(folder, not no_shards, decode)
        alone = no_sources or run.selected("verify")  # `doit verify` comes to the upstream by itself
        ok = True
        for dataset in [Dataset.load(folder)] if alone else with_upstream([folder]):
            result = verify(dataset, run.executor(), run.console, not no_sources, not no_shards, decode)
            run.console.answer(summaries.describe_verification(dataset.name, result))
            ok &= result.ok
        return ok

    def _verify_remote(self, folder: Path, shards: bool, decode: bool) -> bool:
        from tfbuild.ops.verify_remote import verify_remote

        if not (dataset := self._with_remote("verify", folder)):
            return True
        result = verify_remote(dataset, self._run.console, shards, decode)
        self._run.console.answer(summaries.describe_verification(dataset.name, result, remote=True))
        return result.ok

    def reshard(self, name: str, folder: Path) -> None:
        from tfbuild.ops.reshard import Reshard

        run = self._run
        executor = run.executor(run.option("reshard", name, "threads"))
        run.console.say(summaries.describe_build(Reshard(Dataset.load(folder), executor, run.console).run()))

    def report(self, name: str, folder: Path) -> None:
        from tfbuild.report import write_report

        run, dataset = self._run, Dataset.load(folder)
        output = run.option("report", name, "output")
        if output and run.selected("report") and len(run.tasks["report"].task_dep) > 1:
            raise ConfigError("--output takes one dataset's report. Name it: `doit report:NAME --output FILE`.")
        # doit has moved to dodo.py's folder, but the path was typed where the user stands.
        path = Path(get_initial_workdir() or "", output) if output else dataset.paths.records / "report.html"
        write_report(dataset, path, run.console)

    def push(self, name: str, folder: Path) -> None:
        from tfbuild.ops.push import push
        from tfbuild.remote.dataset_remote import connect

        if dataset := self._with_remote("push", folder):
            force, console = bool(self._run.option("push", name, "force")), self._run.console
            result = push(dataset, connect(dataset), console, self._built_from.get(name, ""), force)
            console.say(summaries.describe_push(result))

    def pull(self, name: str, folder: Path) -> None:
        from tfbuild.ops.pull import pull
        from tfbuild.remote.dataset_remote import connect

        if dataset := self._with_remote("pull", folder):
            self._run.console.say(summaries.describe_pull(pull(dataset, connect(dataset), self._run.console)))

    def _with_remote(self, verb: str, folder: Path) -> Dataset | None:
        """A verb without a name passes over the datasets that have no remote, unless none has one."""
        from tfbuild.remote.dataset_remote import with_remotes

        dataset = Dataset.load(folder)
        if dataset.config.remote.url or not self._run.selected(verb):
            return dataset
        with_remotes([])
        return None

    def cleaners(self, folder: Path) -> list[Callable[[bool], None]]:
        def remove_shards(dryrun: bool) -> None:
            from tfbuild.ops.clean import clean

            # doit ignores what a clean action returns.
            if self._run.guarded(lambda: clean(Dataset.load(folder), self._run.console, dryrun))():
                raise SystemExit(1)

        remove_shards.__qualname__ = "remove_shards"  # doit prints it
        return [remove_shards]
