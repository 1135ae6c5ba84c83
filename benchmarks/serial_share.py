"""Estimates the share of a photo build that cannot run in parallel, and the speed-up that Amdahl's law predicts.

py-spy samples two first builds on one thread, without pausing them. Two kinds of time count as serial:

- All the time in which the main thread is not waiting for another. That is the start-up, listing, planning and
  publishing, with their system calls, even where they overlap with other work.
- The time in which any other thread holds the GIL.

Each is taken as a share of its build's time. The prediction ignores the limits of the disk and of memory bandwidth,
and the cost of handing the GIL from thread to thread, so it is an upper bound.
"""

import re
import statistics
from collections import Counter

from bench import Bench
from corpus import FOLDERS
from measure import environment, table_row

CORES = 32
GOAL = 12
_RATE = 200  # samples a second
_MAIN = "MainThread"
_WAITING = re.compile(r"[.;](wait|_wait_for_tstate_lock|join) \(threading\.py:\d+\)$")
_HEADING = (
    f"| work | main thread | GIL on other threads | serial share | predicted on {CORES} cores | at least |\n"
    "|---|--:|--:|--:|--:|--:|"
)


def photos(bench: Bench) -> None:
    repo, count = bench.photos()
    spy, profile = environment(bench.work / "py-spy", "py-spy") / "py-spy", bench.work / "profile.txt"

    def sampled(which: str) -> tuple[Counter[str], float]:
        """Returns how often each stack was seen, and the build's seconds."""
        record = [spy, "record", which, "--threads", "--nonblocking", "--format=raw", f"--rate={_RATE}", "-o", profile]
        command = [*record, "--", bench.bin / "python", bench.bin / "tfbuild", "build", "--threads", "1"]
        seconds = bench.first_build("a sampled build", repo, FOLDERS, count)._replace(command=command).run().seconds
        lines = (line.rpartition(" ") for line in profile.read_text().splitlines())
        return Counter({stack: int(samples) for stack, _, samples in lines}), seconds

    def shares() -> tuple[float, float]:
        stacks, seconds = sampled("--idle")
        main = Counter({stack: samples for stack, samples in stacks.items() if _is_main(stack)})
        waiting = sum(samples for stack, samples in main.items() if _WAITING.search(stack))
        rate = main.total() / seconds  # lower than was asked for, if py-spy falls behind or loses samples
        stacks, seconds = sampled("--gil")
        holding = sum(samples for stack, samples in stacks.items() if not _is_main(stack))
        return 1 - waiting / main.total(), holding / rate / seconds

    main, gil = map(statistics.median, zip(*(shares() for _ in range(bench.rounds)), strict=True))
    serial = main + gil
    speed_up = 1 / (serial + (1 - serial) / CORES)
    cells = (f"{share:.1%}" for share in (main, gil, serial))
    verdict = f"{GOAL} MISSED" if speed_up < GOAL else str(GOAL)
    table_row(_HEADING, f"first build, {count:,} photos", *cells, f"{speed_up:.1f}", verdict)


def _is_main(stack: str) -> bool:
    """A thread has no name until `threading` is imported, and before that there is only one."""
    thread = stack.partition(";")[0]
    return thread.endswith(_MAIN) or ": " not in thread
