"""A dataset repo to test in."""

import contextlib
import functools
import hashlib
import io
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from doit.doit_cmd import DoitMain

from support.images import picture
from support.project import BIN, HANG
from support.reading import records
from tfbuild.cli import main
from tfbuild.commands.planning import scan_and_plan
from tfbuild.dataset import Dataset
from tfbuild.executors import create_executor
from tfbuild.index.files import open_index
from tfbuild.listener import Listener
from tfbuild.store import Store

SKIP = 'on_error = "skip"\n'
FOLDERS = '[[source]]\nformat = "folders"\npath = "images"\n'

_shared_picture = functools.cache(picture)


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def mentions(text, *facts):
    """Whether one line of a command's output holds all these facts. Within a fact, ` ... ` matches any wording."""
    patterns = [".*".join(map(re.escape, fact.split(" ... "))) for fact in facts]
    return any(all(re.search(pattern, line) for pattern in patterns) for line in text.splitlines())


def _doit(arguments):
    """Leaves behind nothing of `dodo.py` and of tfbuild's tasks, which are made for a single run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(sys, "excepthook", sys.excepthook)
        sys.modules.pop("tfbuild.tasks", None)
        try:
            return DoitMain(extra_config={"run": {"outfile": sys.stdout}}).run(arguments) or 0
        finally:
            sys.modules.pop("dodo", None)


class Repo:
    """A repo with a `dodo.py`, and helpers for one of its datasets."""

    def __init__(self, root, name="d"):
        self.root = Path(root)
        self.dataset = self.root / "datasets" / name
        self.images = self.dataset / "images"
        self.out = self.dataset / "records"
        self.dataset.mkdir(parents=True, exist_ok=True)
        if not (self.root / "dodo.py").exists():
            (self.root / "dodo.py").write_text("from tfbuild.tasks import *\n")

    def write(self, name, content):
        path = self.dataset / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, text):
        self.write("dataset.toml", text)

    def reconfigure(self, old, new):
        text = (self.dataset / "dataset.toml").read_text()
        assert old in text
        self.configure(text.replace(old, new, 1))

    def skip_bad_inputs(self):
        self.configure(SKIP + (self.dataset / "dataset.toml").read_text())

    def fill(self, classes, numbers):
        for name in classes:
            for number in numbers:
                self.write(f"images/{name}/{number}.jpg", _shared_picture(f"{name}/{number}"))

    def tfbuild(self, *arguments):
        """Runs a command in this process, which is far quicker than starting one."""
        return self._call(main, arguments)

    def _call(self, program, arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.chdir(self.root), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = program([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code
        return Ran(status, out.getvalue(), err.getvalue())

    def ok(self, *arguments):
        ran = self.tfbuild(*arguments)
        assert ran.status == 0, ran.text
        return ran.text

    def fails(self, *arguments, status=1):
        ran = self.tfbuild(*arguments)
        assert ran.status == status, ran.text
        return ran.text

    def build(self, *arguments):
        """Builds, and returns the names of the shards that were written; a renamed one does not count."""
        before = set(self.identities().values())
        self.said = self.ok("build", *arguments)
        return [name for name, identity in self.identities().items() if identity not in before]

    def status(self):
        ran = self.tfbuild("status", "--json")
        assert ran.status == 0, ran.text
        return json.loads(ran.out)["datasets"][self.dataset.name]

    def bad_codes(self):
        """The reason code of each input that a build could not use now, by its key. This uses no cache."""
        with contextlib.closing(Store(None)) as store:
            _, plan = scan_and_plan(
                Dataset.load(self.dataset), open_index(self.out), store, create_executor(), Listener()
            )
        return {each.key: each.code for each in plan.bad}

    def process(self, program, *arguments, **options):
        """Runs `doit` or `tfbuild` for real. It may fail, but not with a traceback."""
        command = [BIN / program, *map(str, arguments)]
        options = {"cwd": self.root, "timeout": HANG, **options}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def try_doit(self, *arguments):
        """Runs doit in this process. It may fail, but not with a traceback, and may then keep its dataset locked."""
        ran = self._call(_doit, arguments)
        assert "Traceback" not in ran.text, ran.text
        return ran

    def doit(self, *arguments):
        ran = self.try_doit(*arguments)
        assert ran.status == 0, ran.text
        return ran.text

    def git(self, *arguments, check=True):
        done = subprocess.run(["git", *map(str, arguments)], cwd=self.root, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-b", "main")
            (self.root / ".gitignore").write_text("__pycache__/\n")
        self.git("add", "-A")
        self.git("commit", "-m", "change", "--allow-empty")

    def index(self):
        return json.loads((self.out / "index.json").read_text())

    def shards(self, split="*"):
        endings = ("", ".tar", ".parquet", ".array_record")
        return sorted(path for ending in endings for path in self.out.glob(f"{split}-?????-of-?????{ending}"))

    def identities(self):
        return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in self.shards()}

    def digests(self):
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in self.shards()}

    def records(self, split="*"):
        return records(*self.shards(split))

    def by_key(self, split="*"):
        found = self.records(split)
        keyed = {record["filename"][0].decode(): record for record in found}
        assert len(keyed) == len(found), "an example was written twice"
        return keyed

    def splits(self):
        """Each key's split, read from the shards."""
        return {key: split for split in self.index()["splits"] for key in self.by_key(split)}

    def labels(self):
        lines = (self.out / "labels.txt").read_text().splitlines()
        return {name: int(id) for id, name in (line.split(":", 1) for line in lines)}
