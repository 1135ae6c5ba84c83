"""Jobs that show where they ran. They are in a module of their own, so that a worker process can import them."""

import os
import signal
import time
from pathlib import Path

from support.project import HANG
from tfbuild.executors.base import Job
from tfbuild.executors.threads import IMAGES_FOR_A_WORKER


class Probe(Job[tuple[int, object]], kw_only=True):
    """Returns the id of its process, and its value."""

    light: bool = True
    value: object = None
    home: int = 0  # if this is set, the job kills any other process that runs it
    hold: str = ""  # a file to create, before waiting for ever

    def run(self, executor, advance):
        if self.home not in (0, os.getpid()):
            os.kill(os.getpid(), signal.SIGKILL)
        if isinstance(self.value, Exception):
            raise self.value
        if self.hold:
            Path(self.hold).touch()
            time.sleep(HANG)
        return os.getpid(), self.value

    def portable_images(self):
        return IMAGES_FOR_A_WORKER


def started_workers(executor):
    """Gives an executor of two threads work until both its workers answer, and returns their ids."""
    seen = set()

    def both_answered():
        seen.update(pid for pid, _ in executor.map([Probe()] * 4) if pid != os.getpid())
        return len(seen) == 2

    wait_for(both_answered)
    return seen


def wait_for(condition):
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
