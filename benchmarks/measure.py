"""Times whole processes, and prints each beside its yardstick."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parent.parent
Command = Sequence[str | Path]


class Sample(NamedTuple):
    seconds: float
    megabytes: float
    output: str


class Job(NamedTuple):
    name: str
    command: Command
    folder: Path
    before: Callable[[], object] = lambda: None  # not timed
    says: str = ""  # proves that it did the work that it is timed for

    def run(self) -> Sample:
        self.before()
        os.sync()
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            log.seek(0)
            output = log.read()
        if status or self.says not in output:
            raise SystemExit(f"{self.name} failed, or did not say {self.says!r}:\n{output[-3000:]}")
        return Sample(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output)


def heading() -> None:
    print("| work | seconds | peak MB | yardstick | seconds | median ratio | at most |\n|---|--:|--:|---|--:|--:|--:|")


def compare(job: Job, yardsticks: Sequence[tuple[Job, float | None]], rounds: int) -> None:
    """Alternates a job with its yardsticks, each of which may come with the ratio to stay within."""
    table = [[each.run() for each in (job, *(yardstick for yardstick, _ in yardsticks))] for _ in range(rounds)]
    seconds = [statistics.median(row[at].seconds for row in table) for at in range(len(yardsticks) + 1)]
    peak = max(row[0].megabytes for row in table)
    for at, (yardstick, limit) in enumerate(yardsticks, start=1):
        ratio = statistics.median(row[0].seconds / row[at].seconds for row in table)
        goal = "" if limit is None else f"{limit}{' MISSED' * (ratio > limit)}"
        row = (job.name, f"{seconds[0]:.2f}", f"{peak:.0f}", yardstick.name, f"{seconds[at]:.2f}", f"{ratio:.2f}", goal)
        print(f"| {' | '.join(row)} |", flush=True)


def footprint(job: Job, *inputs: Path) -> None:
    sample, size = job.run(), sum(path.stat().st_size for path in inputs)
    print(f"| {job.name} | {size / 1e6:,.0f} | {sample.seconds:.0f} | {sample.megabytes:.0f} |", flush=True)


def environment(folder: Path, *requirements: str) -> Path:
    """The `bin` of a virtual environment with these packages, which is made only once."""
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin"


def installed_tfbuild(work: Path) -> Path:
    """As users have it: copied into site-packages, with compiled bytecode."""
    bin = environment(work / "venv", str(PROJECT))
    shutil.rmtree(PROJECT / "build", ignore_errors=True)
    subprocess.run([bin / "pip", "install", "--quiet", "--no-deps", "--force-reinstall", PROJECT], check=True)
    return bin
