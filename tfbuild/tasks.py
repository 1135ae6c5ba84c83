"""doit tasks for every dataset under `datasets/`. A `dodo.py` needs only `from tfbuild.tasks import *`."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

from doit import get_initial_workdir
from doit.exceptions import BaseFail, InvalidDodoFile, InvalidTask, TaskFailed, UnmetDependency
from doit.reporter import ConsoleReporter
from doit.task import DelayedLoader, Task

from tfbuild.cli import COMMANDS, HELP, exit_quickly
from tfbuild.commands.build import Build
from tfbuild.commands.planning import Switches
from tfbuild.console import Console
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.executors.base import Executor, Stopped
from tfbuild.repo import Selection, dataset_folders, select, with_upstream
from tfbuild.text import nfc

__all__ = ["DOIT_CONFIG", "task_tfbuild"]

_Action = Callable[[str, Path], object]

_DOCS = {name: command.summary for name, command in COMMANDS.items()}
_DOCS["scan"] = "hash and check what changed, and plan the build"
_FLAG_HELP = HELP | {
    "threads": "how many threads work on images (default: one for each core)",
    "output": "the page (default: records/report.html of the dataset)",
}
_FLAG_TYPES = {"threads": int, "scheduler": str, "output": str, "tag": str}  # the others are switches
_NO_PROCESSES = "tfbuild's tasks share a plan, which doit's process runner loses. Use -P thread."


class _InProcessTask(Task):  # type: ignore[misc]
    """A task that refuses to be sent to another process.

    Under spawn and forkserver, doit pickles every task before it runs any. Under fork, `Run.guarded` refuses instead.
    """

    def __getstate__(self) -> NoReturn:
        raise InvalidTask(_NO_PROCESSES)


class Run:
    """One run of doit: its tasks and their flags, the console and the executors."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.everything_selected = False
        self._executors: dict[tuple[int | None, str | None], Executor] = {}
        self._errors: set[str] = set()

    @cached_property
    def console(self) -> Console:
        return Console()

    def task(self, name: str, action: Callable[[], object] | None = None, **attributes: Any) -> Task:
        """Creates a task. Its output is not captured, since doit's capture is global and loses other threads' lines."""
        actions = None if action is None else [self.guarded(action)]
        self.tasks[name] = _InProcessTask(name, actions, io={"capture": False}, meta={"tfbuild": True}, **attributes)
        return self.tasks[name]

    def guarded(self, action: Callable[[], object]) -> Callable[[], BaseFail | None]:
        """Wraps an action, so that a TfbuildError is printed without a traceback. That, or False, fails the task."""

        def tfbuild() -> BaseFail | None:
            try:
                if multiprocessing.parent_process():
                    raise TfbuildError(_NO_PROCESSES)
                with explained():
                    if action() is not False:
                        return None
            except TfbuildError as error:
                if str(error) not in self._errors:  # a full disk stops every shard alike
                    self._errors.add(str(error))
                    self.console.error(str(error))
            except (Stopped, BrokenPipeError):
                pass
            return TaskFailed("see above", report=False)

        return tfbuild

    def option(self, verb: str, dataset: str, name: str) -> Any:
        """Returns the value of a flag that was given after `VERB:DATASET` or after `VERB`, or else None."""
        values = ((self.tasks[task].options or {}).get(name) for task in (f"{verb}:{dataset}", verb))
        return next((value for value in values if value is not None and value is not False), None)

    def selected(self, verb: str) -> bool:
        """Whether the verb was given without a dataset's name. The answer holds only while its subtasks run."""
        return self.tasks[verb].options is not None

    def executor(self, threads: int | None, scheduler: str | None) -> Executor:
        """Returns an executor that stays open until the run ends, since a build spans several tasks."""
        if (threads, scheduler) not in self._executors:
            self._executors[threads, scheduler] = create_executor(threads, scheduler)
        return self._executors[threads, scheduler]

    def close(self) -> None:
        self.console.close()
        for executor in self._executors.values():
            executor.close()

    def excepthook(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        """Reports Ctrl-C without a traceback."""
        if issubclass(kind, KeyboardInterrupt):
            self.console.interrupted()
        sys.__excepthook__(kind, error, trace)


class Reporter(ConsoleReporter):  # type: ignore[misc]
    """Doit's console reporter for the user's own tasks only. tfbuild's tasks print their own summaries."""

    run: Run

    def initialize(self, tasks: dict[str, Task], selected_tasks: Sequence[str]) -> None:
        self.run.console  # noqa: B018 - binds the streams before any task captures them
        if all(map(_is_ours, tasks.values())):  # a user's own tasks may leave files for the collector to close
            exit_quickly()

    def execute_task(self, task: Task) -> None:
        if not _is_ours(task):
            super().execute_task(task)

    def skip_uptodate(self, task: Task) -> None:
        if not _is_ours(task):
            super().skip_uptodate(task)

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        if not (_is_ours(task) and isinstance(fail, UnmetDependency)):
            super().add_failure(task, fail)

    def complete_run(self) -> None:
        self.run.close()
        super().complete_run()


def _is_ours(task: Task) -> bool:
    return bool(task.meta and task.meta.get("tfbuild"))


class _Actions:
    """What the tasks do. Each action takes a dataset's name and folder, reads its flags, and calls a verb.

    Verbs other than `build` are imported when they are used, so that a build with nothing to do stays quick.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._builds: dict[str, Build] = {}  # between scanning and publishing
        self._built_from: dict[str, str] = {}  # for a push, the hash of the index before the build
        self._audits: dict[str, bool] = {}  # whether each passed
        self._one_scan_at_a_time = threading.Lock()

    def scan(self, name: str, folder: Path) -> None:
        run = self._run
        flag = partial(run.option, "build", name)
        with self._one_scan_at_a_time:
            dataset, executor = with_upstream([folder])[-1], run.executor(flag("threads"), flag("scheduler") or None)
            switches = Switches(bool(flag("fresh")), bool(flag("regroup")), bool(flag("change-frozen")))
            build = Build(dataset, executor, run.console, switches)
            try:
                build.prepare()
            except BaseException:
                build.close()
                raise
            self._builds[name], self._built_from[name] = build, build.initial_index_hash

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
            build.publish()

    def status(self, name: str, folder: Path) -> None:
        from tfbuild.commands.status import describe_status, status

        console = self._run.console
        console.answer(describe_status(name, status(Selection([folder]), console)[name]))

    def verify(self, name: str, folder: Path) -> bool:
        from tfbuild.commands.verify import Checks, describe_verification, verify

        flag, console = partial(self._run.option, "verify", name), self._run.console
        checks = Checks(
            sources=not flag("no-sources"),
            shards=not flag("no-shards"),
            decode=bool(flag("decode")),
            remote=bool(flag("remote")),
        )
        selection, ok = self._selection("verify", folder), True
        # Without a name, each upstream dataset is verified by its own task.
        for each, result in verify(selection, console, checks, upstream=selection.by_name):
            console.answer(describe_verification(each, result, checks))
            ok &= result.ok
        return ok

    def audit(self, name: str, folder: Path) -> bool:
        from tfbuild.commands.audit import audit

        with self._one_scan_at_a_time:
            if name not in self._audits:
                # The first task of `doit audit` does all the datasets, since they are compared with each other.
                selection = select([]) if self._run.selected("audit") else Selection([folder])
                for each, audited in audit(selection, self._run.console).items():
                    self._run.console.answer(audited.text)
                    self._audits[each] = audited.ok
        return self._audits[name]

    def reshard(self, name: str, folder: Path) -> None:
        from tfbuild.commands.reshard import reshard

        reshard(Selection([folder]), self._run.console, threads=self._run.option("reshard", name, "threads"))

    def report(self, name: str, folder: Path) -> None:
        from tfbuild.commands.report import report

        run = self._run
        output = run.option("report", name, "output")
        if output and run.selected("report") and len(run.tasks["report"].task_dep) > 1:
            raise ConfigError("--output takes one dataset's report. Name it: `doit report:NAME --output FILE`.")
        # doit has moved to dodo.py's folder, but the path is relative to the folder where the user typed it.
        path = Path(get_initial_workdir() or "", output) if output else folder / "records" / "report.html"
        report(Selection([folder]), run.console, output=path)

    def check_remote(self, name: str, folder: Path) -> None:
        from tfbuild.commands.remotes import connect_remotes

        connect_remotes(self._selection("push", folder))

    def push(self, name: str, folder: Path) -> None:
        from tfbuild.commands.remotes import check_tag, connect_remotes, upload

        force, tag = bool(self._run.option("push", name, "force")), self._run.option("push", name, "tag")
        check_tag(tag)
        for dataset, storage in connect_remotes(self._selection("push", folder)).items():
            upload(dataset, storage, self._run.console, built_from=self._built_from.get(name, ""), force=force, tag=tag)

    def pull(self, name: str, folder: Path) -> None:
        from tfbuild.commands.remotes import pull

        pull(self._selection("pull", folder), self._run.console)

    def _selection(self, verb: str, folder: Path) -> Selection:
        return Selection([folder], by_name=not self._run.selected(verb))

    def cleaners(self, folder: Path) -> list[Callable[[bool], None]]:
        def remove_shards(dryrun: bool) -> None:
            from tfbuild.commands.clean import clean

            # doit ignores what a clean action returns.
            if self._run.guarded(lambda: clean(Selection([folder]), self._run.console, dry_run=dryrun))():
                raise SystemExit(1)

        remove_shards.__qualname__ = "remove_shards"  # doit prints it
        return [remove_shards]


DOIT_CONFIG: dict[str, Any] = {
    "default_tasks": ["build"],
    # The index says what is up to date, so doit has nothing to remember.
    "backend": "sqlite3",
    "dep_file": ":memory:",
    "par_type": "thread",  # for `doit -n`; shards are written side by side without it
    "reporter": Reporter,
}

_run = Reporter.run = Run()
_do = _Actions(_run)


def task_tfbuild() -> Iterator[Task]:
    sys.excepthook = _run.excepthook  # here and not on import, as only doit calls this
    folders = dataset_folders(Path.cwd())
    for name in folders:
        if set(name) & set("=*"):
            raise InvalidDodoFile(f"datasets/{name}: doit cannot have = or * in a task's name. Rename the folder.")
    verb = partial(_verb, folders)

    def own(*steps: str) -> Callable[[str], list[str]]:
        return lambda name: [f"{step}:{name}" for step in steps]

    yield _run.task("_everything", _note_that_everything_is_selected)
    build_flags = ["threads", "scheduler", "fresh", "regroup", "change-frozen"]
    yield from verb("build", _do.publish, build_flags, after=own("shard"), clean=_do.cleaners)
    yield from verb("scan", _do.scan, after=lambda name: [_waiting_task(name)])
    for name, folder in folders.items():
        yield _run.task(_waiting_task(name), task_dep=_comes_first(folder, folders))
        loader = DelayedLoader(partial(_do.shard_tasks, name), executed=f"scan:{name}")
        yield _run.task(f"shard:{name}", loader=loader, subtask_of="build", doc="write the stale shards, one task each")
    yield from verb("status", _do.status)
    yield from verb("verify", _do.verify, ["no-shards", "no-sources", "decode", "remote"])
    yield from verb("audit", _if_asked_for(_do.audit))
    yield from verb("reshard", _if_asked_for(_do.reshard), ["threads"])
    yield from verb("report", _if_asked_for(_do.report), ["output"], after=own("build"))
    for name, folder in folders.items():
        yield _run.task(f"_remote:{name}", partial(_if_asked_for(_do.check_remote), name, folder))
    yield from verb("push", _if_asked_for(_do.push), ["force", "tag"], after=own("_remote", "build"))
    yield from verb("pull", _if_asked_for(_do.pull))


def _verb(
    folders: dict[str, Path],
    verb: str,
    action: _Action,
    flags: Sequence[str] = (),
    *,
    after: Callable[[str], list[str]] = lambda name: [],
    clean: Callable[[Path], list[Any]] = lambda folder: [],
) -> Iterator[Task]:
    """Yields the task `VERB`, and `VERB:NAME` for each dataset. `after` gives the tasks that the latter waits for."""
    shared = {"doc": _DOCS[verb], "params": [_param(flag) for flag in flags]}
    fail_if_empty = None if folders else lambda: select([])
    yield _run.task(verb, fail_if_empty, task_dep=[f"{verb}:{name}" for name in folders], has_subtask=True, **shared)
    for name, folder in folders.items():
        act = partial(action, name, folder)
        yield _run.task(f"{verb}:{name}", act, subtask_of=verb, task_dep=after(name), clean=clean(folder), **shared)


def _param(flag: str) -> dict[str, Any]:
    kind = _FLAG_TYPES.get(flag, bool)
    default = False if kind is bool else None
    return {"name": flag, "long": flag, "type": kind, "default": default, "help": _FLAG_HELP[flag]}


def _waiting_task(name: str) -> str:
    """Returns the name of the task that a scan waits for. If `after` has a mistake, doit's message starts with it."""
    return f"_after, in datasets/{name}/dataset.toml"


def _comes_first(folder: Path, folders: dict[str, Path]) -> list[str]:
    """Returns the tasks that the dataset names in `after`, and the builds of the datasets that it copies from."""
    try:
        *upstream, dataset = with_upstream([folder])
    except TfbuildError:  # left to the dataset's own tasks, so that `doit list` and other datasets still work
        return []
    builds = (f"build:{nfc(each.folder.name)}" for each in upstream if each.folder in folders.values())
    return [*dataset.config.after, *builds]


def _note_that_everything_is_selected() -> None:
    _run.everything_selected = True


def _if_asked_for(action: _Action) -> _Action:
    """Skips the action when a bare `doit` runs every task, as it does if the user has replaced `DOIT_CONFIG`."""
    return lambda name, folder: None if _run.everything_selected else action(name, folder)
