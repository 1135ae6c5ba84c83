"""doit tasks for every dataset under `datasets/`. A `dodo.py` needs only `from tfbuild.tasks import *`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from doit.exceptions import InvalidDodoFile
from doit.task import DelayedLoader, Task

from tfbuild.cli.doit_run import Reporter, Run
from tfbuild.cli.words import describe_build, describe_status, describe_verification
from tfbuild.engine.build import Build
from tfbuild.engine.dataset import Dataset, dataset_folders, select, with_upstream
from tfbuild.engine.workers import cores, shards_at_once
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.text import nfc

__all__ = ["DOIT_CONFIG", "task_tfbuild"]

DOIT_CONFIG: dict[str, Any] = {
    "default_tasks": ["build"],
    # Freshness lives in the index, so doit has nothing to remember.
    "backend": "sqlite3",
    "dep_file": ":memory:",
    "par_type": "thread",
    "num_process": shards_at_once(cores()),
    "reporter": Reporter,
}

_run = Reporter.run = Run()


def _flag(name: str, help: str, kind: type = bool) -> dict[str, Any]:
    return {"name": name, "long": name, "type": kind, "default": kind(), "help": help}


_THREADS = _flag("threads", "how many threads work on images (default: one a core)", int)
_BUILD_FLAGS = [_THREADS, _flag("fresh", "forget the index first: splits and label ids may change")]
_VERIFY_FLAGS = [
    _flag("no-shards", "only the sources: for CI, which has no shards"),
    _flag("no-sources", "only the shards: for a machine with no images"),
    _flag("decode", "also have TensorFlow decode every record"),
]


def task_tfbuild() -> Iterator[Task]:
    folders = dataset_folders(Path.cwd())
    for name in folders:
        if set(name) & set("=*"):
            raise InvalidDodoFile(f"datasets/{name}: doit cannot have = or * in a task's name. Rename the folder.")
    upstream = {name: _upstream(folder, folders) for name, folder in folders.items()}

    def verb(
        name: str,
        doc: str,
        action: Callable[[str, Path], object],
        flags: list[dict[str, Any]] | None = None,
        after: Callable[[str], list[str]] = lambda dataset: [],
        clean: Callable[[Path], list[Any]] = lambda folder: [],
    ) -> Iterator[Task]:
        """The task `VERB`, and `VERB:DATASET` for each dataset."""
        subtasks = [f"{name}:{dataset}" for dataset in folders]
        complain = None if folders else lambda: select([])
        yield _run.task(name, complain, doc=doc, task_dep=subtasks, has_subtask=True, params=flags or [])
        for subtask, (dataset, folder) in zip(subtasks, folders.items(), strict=True):
            attributes = {"params": flags or [], "task_dep": after(dataset), "clean": clean(folder)}
            yield _run.task(subtask, partial(action, dataset, folder), doc=doc, subtask_of=name, **attributes)

    yield _run.task("_everything", _note_that_everything_is_selected)
    yield from verb(
        "build", "bring the shards up to date", _publish, _BUILD_FLAGS, lambda name: [f"shard:{name}"], _cleaners
    )
    yield from verb(
        "scan",
        "hash and check what changed, and plan the build",
        _scan,
        after=lambda name: [f"build:{each}" for each in upstream[name]],
    )
    for name in folders:
        loader = DelayedLoader(partial(_shard_tasks, name), executed=f"scan:{name}")
        yield _run.task(f"shard:{name}", loader=loader, subtask_of="build", doc="write the stale shards, one task each")
    yield from verb("status", "say what a build would do, and why", _status)
    yield from verb("verify", "hash every source and shard afresh against the index", _verify, _VERIFY_FLAGS)
    yield from verb(
        "reshard", "place the records as a first build would, by copying", _if_asked_for(_reshard), [_THREADS]
    )


def _upstream(folder: Path, folders: dict[str, Path]) -> list[str]:
    """A wrong setting is reported by the dataset's own tasks, so that `doit list` and other datasets still work."""
    try:
        *upstream, _ = with_upstream([folder])
    except TfbuildError:
        return []
    return [nfc(each.folder.name) for each in upstream if each.folder in folders.values()]


def _note_that_everything_is_selected() -> None:
    _run.everything_selected = True


def _if_asked_for(action: Callable[[str, Path], object]) -> Callable[[str, Path], object]:
    """A `DOIT_CONFIG` that replaces ours has no `default_tasks`, and then a bare `doit` runs every task."""
    return lambda name, folder: None if _run.everything_selected else action(name, folder)


def _scan(name: str, folder: Path) -> None:
    threads, fresh = (_run.option("build", name, flag) for flag in ("threads", "fresh"))
    if threads is not None and threads < 1:
        raise ConfigError("--threads takes a whole number above 0.")
    with _run.one_scan_at_a_time:
        build = Build(with_upstream([folder])[-1], _run.workers(threads), _run.console, bool(fresh))
        try:
            build.prepare()
        except BaseException:
            build.close()
            raise
        _run.builds[name] = build


def _shard_tasks(name: str) -> Iterator[Task]:
    build = _run.builds.get(name)  # with --continue, doit asks even after a failed scan
    subtasks = []
    for _, shard in build.plan.index.shards() if build else ():
        assert build
        subtasks.append(f"shard:{name}:{shard.name}".replace("=", "-").replace("*", "-"))
        yield _run.task(subtasks[-1], partial(build.write, shard.name), uptodate=[shard.name not in build.stale])
    yield _run.task(f"shard:{name}", task_dep=subtasks)


def _publish(name: str, folder: Path) -> None:
    if name not in _run.builds:  # `doit --single` skips the tasks that this one depends on
        _scan(name, folder)
    build = _run.builds.pop(name)
    try:
        _run.console.say(describe_build(build.publish()))
    finally:
        build.close()


def _status(name: str, folder: Path) -> None:
    from tfbuild.engine.status import statuses

    _run.console.answer(describe_status(name, statuses(with_upstream([folder]), _run.workers(), _run.console)[name]))


def _verify(name: str, folder: Path) -> bool:
    from tfbuild.engine.verify import verify

    no_shards, no_sources, decode = (bool(_run.option("verify", name, flag["name"])) for flag in _VERIFY_FLAGS)
    alone = no_sources or _run.tasks["verify"].options is not None  # `doit verify` comes to the upstream by itself
    ok = True
    for dataset in [Dataset.load(folder)] if alone else with_upstream([folder]):
        result = verify(dataset, _run.workers(), _run.console, not no_sources, not no_shards, decode)
        _run.console.answer(describe_verification(dataset.name, result))
        ok &= result.ok
    return ok


def _reshard(name: str, folder: Path) -> None:
    from tfbuild.engine.reshard import Reshard

    workers = _run.workers(_run.option("reshard", name, "threads"))
    _run.console.say(describe_build(Reshard(Dataset.load(folder), workers, _run.console).run()))


def _cleaners(folder: Path) -> list[Any]:
    def remove_shards(dryrun: bool) -> None:
        from tfbuild.engine.clean import clean

        # doit ignores what a clean action returns.
        if _run.guarded(lambda: clean(Dataset.load(folder), _run.console, dryrun))():
            raise SystemExit(1)

    remove_shards.__qualname__ = "remove_shards"  # doit prints it
    return [remove_shards]
