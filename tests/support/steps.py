"""Gives a dataset steps, and counts their calls."""

from textwrap import dedent

_HEAD = """
import os

import numpy as np
import tfbuild


def note(name="call"):
    with open("../../calls.log", "a") as log:
        log.write(f"{name} {os.getpid()}\\n")

"""


def step(name, more=""):
    return f'[[step]]\nrun = "{name if ":" in name else f"steps.py:{name}"}"\n{more}\n'


def write_steps(repo, code):
    """The code may call `note`."""
    repo.write("steps.py", _HEAD + dedent(code))


def edit_steps(repo, old, new):
    code = (repo.dataset / "steps.py").read_text()
    assert old in code
    repo.write("steps.py", code.replace(old, new))


def notes(repo):
    """Returns the name and the process of each note since the last look."""
    log = repo.root / "calls.log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


def calls(repo, name="call"):
    """Builds, and returns how often this name was noted. The build must leave nothing for `verify` to find."""
    repo.written = repo.build()
    count = sum(each == name for each, _ in notes(repo))
    repo.ok("verify")
    return count
