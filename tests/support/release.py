"""Runs the released version of tfbuild, which is taken from git's history."""

import atexit
import functools
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile

import pytest

from support.project import HANG, PROJECT

RELEASE = "baa26c0"
SERVE = """
import contextlib, io, json, os, sys, tfbuild.cli
assert tfbuild.__file__.startswith(os.environ["PYTHONPATH"])
for request in sys.stdin:
    folder, environment, arguments = json.loads(request)
    os.environ.clear()
    os.environ.update(environment)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = tfbuild.cli.main(arguments)
    print(json.dumps([status, out.getvalue(), err.getvalue()]), flush=True)
"""


@functools.cache
def released_code():
    """A folder with the released package, from git's history."""
    archive = subprocess.run(["git", "archive", RELEASE, "tfbuild"], cwd=PROJECT, capture_output=True, check=False)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {RELEASE}")
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@functools.cache
def _released_process():
    """One process serves all the tests, since starting one takes far longer than a small build."""
    environment = os.environ | {"PYTHONPATH": released_code()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-P", "-c", SERVE], env=environment, **pipes)
    atexit.register(process.communicate, timeout=HANG)
    return process


def released(repo, *arguments):
    """Runs a `tfbuild` command of the released version, and returns its output."""
    process = _released_process()
    print(json.dumps([str(repo.root), dict(os.environ), arguments]), file=process.stdin, flush=True)
    if not (answer := select.select([process.stdout], [], [], HANG)[0] and process.stdout.readline()):
        process.kill()
        _released_process.cache_clear()
        pytest.fail("the released version crashed or hung")
    status, out, err = json.loads(answer)
    assert status == 0, out + err
    return out
