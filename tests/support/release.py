"""Runs the released version of tfbuild, which is taken from git's history."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from support.project import HANG, PROJECT

RELEASE = "baa26c0"


@functools.cache
def released_code():
    """A folder with the released package, from git's history."""
    archive = subprocess.run(["git", "archive", RELEASE, "tfbuild"], cwd=PROJECT, capture_output=True, check=False)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {RELEASE}")
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def released(repo, *arguments):
    """Runs a `tfbuild` command of the released version, and returns its output."""
    command = [sys.executable, "-c", "import sys, tfbuild.cli; sys.exit(tfbuild.cli.main())", *arguments]
    environment = os.environ | {"PYTHONPATH": released_code()}
    return subprocess.check_output(command, cwd=repo.root, env=environment, text=True, timeout=HANG)
