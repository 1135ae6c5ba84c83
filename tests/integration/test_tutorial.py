"""Follows docs/tutorial.md as a reader would, and compares the facts in each output with those that the page shows.

In a `console` block, a line that starts with `$ ` is a command and the lines below it are its output. A `toml` or
`python` block is a file, whose path is the comment on its first line.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from typing import NamedTuple

from support import BIN, HANG, PROJECT

MEASUREMENT = re.compile(r"\b\d+\.\d+\b")  # a time, a size or an accuracy, which differs between runs
# Whatever has a digit, a dot or a slash in it, the classes and splits, and the kinds of change.
FACT = re.compile(
    r"[\w/.-]*(?:\d|\w[./]\w)(?:[\w/.-]*\w)?"
    r"|\b(?:circle|square|triangle|train|test|added|removed|relabelled|verified|up to date)\b"
)


class Step(NamedTuple):
    command: str
    shown: str = ""


def steps_of(page):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                yield Step(*step.split("\n", 1))
        else:
            path = re.match(r"# (\S+)\n", text)[1]
            yield Step(f"printf %s {shlex.quote(text)} > {path}")


def run_in_one_shell(steps, folder):
    """The output and the exit status of each step. `$?` is put back, so that the next step can print it."""
    script = "".join(f"{step.command}\nstatus=$?; printf '\\0%s\\0' $status; (exit $status)\n" for step in steps)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"], cwd=folder, env=environment, capture_output=True, timeout=HANG
    )
    pieces = done.stdout.decode().split("\0")
    return list(zip(pieces[:-1:2], map(int, pieces[1::2]), strict=True))


def facts(output):
    return Counter(FACT.findall(MEASUREMENT.sub("", output)))


def test_the_tutorial_leads_from_photos_to_a_trained_model(tmp_path):
    clone = tmp_path / "tfbuild"
    for folder in ("datasets/shapes/images", "docs/ci"):
        shutil.copytree(PROJECT / folder, clone / folder)
    steps = list(steps_of((PROJECT / "docs/tutorial.md").read_text()))

    results = run_in_one_shell(steps, clone)

    for step, following, (output, status) in zip(steps, [*steps[1:], Step("")], results, strict=True):
        assert status == 0 or following.command == "echo $?", f"{step.command}\n{output}"
        assert not facts(step.shown) - facts(output), f"{step.command}\n{output}"
    accuracy = re.search(r"test accuracy: (\S+)", results[-1][0])
    assert float(accuracy[1]) > 0.8  # chance is 1/3
    assert (tmp_path / "shapes-repo/.github/workflows/verify.yml").exists()
