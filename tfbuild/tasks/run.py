"""What doit's tasks share during one run, and the reporter that prints doit's own messages."""

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any, NoReturn

from doit.exceptions import BaseFail, InvalidTask, TaskFailed, UnmetDependency
from doit.reporter import ConsoleReporter
from doit.task import Task

from tfbuild.console import Console
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.executors.base import Executor, Stopped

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
