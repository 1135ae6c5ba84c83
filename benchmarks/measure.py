"""Times whole processes, and prints each beside its yardstick."""

import contextlib
import os
import re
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

_SECONDS_BETWEEN_SAMPLES = 0.02
_RATIOS = "| work | seconds | peak MB | yardstick | seconds | median ratio | at most |\n|---|--:|--:|---|--:|--:|--:|"
_FOOTPRINTS = "| work | input MB | seconds | peak MB |\n|---|--:|--:|--:|"
_headings: list[str] = []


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

    def run(self, all_processes: bool = False) -> Sample:
        """The memory is that of the largest process, or with `all_processes` the peak of their sum."""
        self.before()
        os.sync()
        with contextlib.suppress(OSError):  # a child would inherit this process's peak memory as its own
            Path("/proc/self/clear_refs").write_text("5")
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
            peak = _peak_of_sum(process.pid) if all_processes else 0
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            log.seek(0)
            output = log.read()
        if status or self.says not in output:
            raise SystemExit(f"{self.name} failed, or did not say {self.says!r}:\n{output[-3000:]}")
        return Sample(seconds, (peak or usage.ru_maxrss * 1024) / 1e6, output)


def _peak_of_sum(pid: int) -> int:
    """Samples the resident bytes of a process and its descendants until it ends. Shared pages count for each."""
    peak = 0
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        # The kernel's high-water mark catches a short peak of the first process between two samples.
        peak = max(peak, sum(_memory(each, "VmRSS") for each in _process_tree(pid)), _memory(pid, "VmHWM"))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    return peak


def _process_tree(pid: int) -> list[int]:
    tree = [pid]
    with contextlib.suppress(OSError):  # it may just have ended
        for thread in os.listdir(f"/proc/{pid}/task"):
            for child in Path(f"/proc/{pid}/task/{thread}/children").read_text().split():
                tree += _process_tree(int(child))
    return tree


def _memory(pid: int, field: str) -> int:
    try:
        match = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(match[1]) * 1024 if match else 0


def table_row(heading: str, *cells: str) -> None:
    """Prints a row of a Markdown table, and starts a new table if the last row had another heading."""
    if _headings[-1:] != [heading]:
        _headings.append(heading)
        print(f"\n{heading}")
    print(f"| {' | '.join(cells)} |", flush=True)


def goal(value: float, limit: float | None) -> str:
    if limit is None:
        return ""
    return f"{limit} MISSED" if value > limit else str(limit)


def compare(job: Job, yardsticks: Sequence[tuple[Job, float | None]], rounds: int) -> None:
    """Alternates a job with its yardsticks, each of which may come with the ratio to stay within."""
    table = [[each.run() for each in (job, *(yardstick for yardstick, _ in yardsticks))] for _ in range(rounds)]
    seconds = [statistics.median(row[at].seconds for row in table) for at in range(len(yardsticks) + 1)]
    peak = max(row[0].megabytes for row in table)
    for at, (yardstick, limit) in enumerate(yardsticks, start=1):
        ratio = statistics.median(row[0].seconds / row[at].seconds for row in table)
        row = (job.name, f"{seconds[0]:.2f}", f"{peak:.0f}", yardstick.name, f"{seconds[at]:.2f}", f"{ratio:.2f}")
        table_row(_RATIOS, *row, goal(ratio, limit))


def footprint(job: Job, *inputs: Path) -> None:
    sample, size = job.run(all_processes=True), sum(path.stat().st_size for path in inputs)
    table_row(_FOOTPRINTS, job.name, f"{size / 1e6:,.0f}", f"{sample.seconds:.0f}", f"{sample.megabytes:.0f}")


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
