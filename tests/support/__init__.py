"""A dataset repo to test in, and TensorFlow as the oracle for what was written."""

import atexit
import contextlib
import functools
import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

from tfbuild.cli import main

PROJECT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
FOLDERS = '[[source]]\nformat = "folders"\npath = "images"\n'
RELEASE = "baa26c0"
HANG = 240  # seconds: a cap against hangs, not a measure of speed
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    "GIT_EDITOR": "true",
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}


@functools.cache
def tensorflow():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def noise(seed, size=(24, 16)):
    return Image.frombytes("RGB", size, random.Random(str(seed)).randbytes(size[0] * size[1] * 3))


def encoded(image, kind="JPEG", **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def picture(seed, kind="JPEG", size=(24, 16), mode="RGB", **options):
    """The bytes of a small image that no other seed gives."""
    return encoded(noise(seed, size).convert(mode), kind, **options)


def exif(orientation):
    """For `picture(..., exif=exif(6))`."""
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def payloads(path):
    """Every record of a plain or GZIP file, as TensorFlow reads it."""
    with open(path, "rb") as file:
        compression = "GZIP" if file.read(3) == b"\x1f\x8b\x08" else ""
    return list(tensorflow().compat.v1.io.tf_record_iterator(str(path), compression))


def parse(payload):
    """An Example as {key without "image/": list of values}."""
    parsed = {}
    for key, feature in tensorflow().train.Example.FromString(payload).features.feature.items():
        kind = feature.WhichOneof("kind")
        parsed[key.removeprefix("image/")] = list(getattr(feature, kind).value) if kind else []
    return parsed


def records(*paths):
    return [parse(payload) for path in paths for payload in payloads(path)]


def decode(data):
    return tensorflow().io.decode_image(data, channels=3, expand_animations=False).numpy()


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


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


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

    def fill(self, classes, numbers):
        for name in classes:
            for number in numbers:
                self.write(f"images/{name}/{number}.jpg", picture(f"{name}/{number}"))

    def tfbuild(self, *arguments):
        """Runs a command in this process, which is far quicker than starting one."""
        out, err = io.StringIO(), io.StringIO()
        with contextlib.chdir(self.root), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main([str(argument) for argument in arguments])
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

    def process(self, program, *arguments, **options):
        """Runs `doit` or `tfbuild` for real. It may fail, but not with a traceback."""
        command = [BIN / program, *map(str, arguments)]
        options = {"cwd": self.root, "timeout": HANG, **options}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def doit(self, *arguments):
        ran = self.process("doit", *arguments)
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
        return sorted(self.out.glob(f"{split}-?????-of-?????"))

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
