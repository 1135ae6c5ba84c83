"""Runs a user's script in a process of its own, where it can change nothing in the build's."""

import contextlib
import io
import marshal
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Collection, Iterator
from operator import itemgetter
from pathlib import Path
from typing import IO, Literal, NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.fs.source_files import ScriptFiles, SourceFiles
from tfbuild.model.settings import Config
from tfbuild.parsing.runs import runs_within
from tfbuild.text import printable, shown

_BYTES_PER_RUN = 8 << 20  # on average, if the examples hold their images
_LIBRARY = re.escape(sysconfig.get_path("stdlib"))
OF_THE_SYSTEM = re.compile(rf"/(site|dist)-packages(/|$)|^({_LIBRARY}|/proc|/sys)(/|$)|^/dev/[^/]+$")

_STANDARD_ERROR = 2
_SECONDS_TO_EXIT = 3  # for its clean-up, after its last example

Yielded = tuple[bytes, object]  # a value's bytes, and the value


def execute(written: str, depends: str | tuple[str, ...] | None, of_source: SourceFiles, config: Config) -> "Execution":
    """Starts the script that a source's `path` names, after recording what its `depends` names."""
    files = ScriptFiles(of_source.folder, of_source.system, outputs=of_source.outputs, excluded=of_source.excluded)
    if not files.is_file(path := files.locate(written)):
        raise TfbuildError(f"{shown(path)} is not a file. Set the source's path to a Python script.")
    if depends is None:
        files.never_cache()
    else:
        _watch_inputs(path, (depends,) if isinstance(depends, str) else depends, files)
    own = [each for each in config.features.values() if each.origin]
    fields = ["bytes:caption", "file:image"]
    fields += [f"file:{each.origin}" for each in own if each.is_file]
    fields += [f"bytes:{each.origin}" for each in own if each.type in ("bytes", "text") and not each.is_file]
    script = Script(path, files.folder, fields, logs_paths=depends is not None)
    runs = runs_within(_BYTES_PER_RUN, script.examples(), itemgetter(0), lambda each: len(each[0]))
    return Execution(path, script, files, next(runs, []), runs)


def _watch_inputs(script: Path, patterns: tuple[str, ...], files: SourceFiles) -> None:
    for match in (script, *(match for pattern in patterns for match in files.find(pattern, "depends"))):
        if files.is_folder(match):
            for path in (match / prefix / name for prefix, names in files.walk(match) for name in names):
                files.watch_content(path)
        else:
            files.watch_content(match)


class Execution:
    """A script that has yielded its first run of examples. `files` records what it depends on."""

    def __init__(
        self, path: Path, script: "Script", files: ScriptFiles, first: list[Yielded], others: Iterator[list[Yielded]]
    ) -> None:
        self.path, self._script, self.files, self._run, self._runs = path, script, files, first, others

    def first_examples(self) -> list[object]:
        return [given for _, given in self._run]

    def runs(self) -> Iterator[list[Yielded]]:
        while self._run:
            yield self._run
            self._run = next(self._runs, [])
        self._watch_used()

    def _watch_used(self) -> None:
        """Depends on what the script turned out to use, apart from Python's packages and what it made itself."""
        files, ignored = self.files, set(self.files.outputs)
        hashed = {each.path for each in files.dependencies if each.aspect == "content"}
        for used in self._script.used:
            path = Path(used.path)
            if used.use == "make":
                ignored.add(path)
            elif not (bytes(path) in hashed or OF_THE_SYSTEM.search(used.path) or ignored & {path, *path.parents}):
                files.watch_used(path, is_read=used.use == "read", is_listed=used.use == "list")
                if used.is_outdated():  # it was saved while the script ran
                    files.never_cache()


# The script's process


class Script:
    def __init__(self, path: Path, folder: Path, fields: Collection[str], *, logs_paths: bool) -> None:
        """`folder` is its working folder. `fields` are as `runner.py` takes them."""
        self._path, self._folder, self._fields, self._logs_paths = path, folder, fields, logs_paths
        self.used: list[_PathUse] = []  # in order, once it has ended

    def examples(self) -> Iterator[tuple[bytes, object]]:
        """Yields each value with its bytes. Raises if the script stops early, since the rest would look deleted."""
        with tempfile.TemporaryFile() as log, self._started(log.fileno()) as (process, channel):
            while (size := int.from_bytes(channel.read(8))) and len(data := channel.read(size)) == size:
                kind, content = marshal.loads(data)
                if kind == "error":
                    line, cause = content
                    place = f"{shown(self._path)}, line {line}" if line else shown(self._path)
                    raise TfbuildError(f"{place}: {printable(cause).rstrip('.')}. Nothing was published.")
                if kind == "done":
                    _let_exit(process)
                    self.used = list(_uses_in(log))
                    return
                yield data, content
            raise TfbuildError(
                f"{shown(self._path)} ended with status {_let_exit(process)} before examples() was through. "
                "Run it by itself to see why."
            )

    @contextlib.contextmanager
    def _started(self, log: int) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes]]]:
        reading, writing = os.pipe()
        arguments = [self._path, writing, log if self._logs_paths else -1, *self._fields]
        command = [sys.executable, "-B", "-P", str(Path(__file__).with_name("runner.py")), *map(str, arguments)]
        with open(reading, "rb") as channel, _output() as output:
            try:
                process = subprocess.Popen(
                    command, cwd=self._folder, stdout=output, stderr=output, pass_fds=[writing, log]
                )
            finally:
                os.close(writing)
            try:
                yield process, channel
            finally:
                process.kill()
                process.wait()


class _PathUse(NamedTuple):
    """The first time that a script used a path in one way."""

    use: Literal["read", "list", "test", "make"]
    path: str
    ctime_ns: int | None  # just before; None if the path was missing

    def is_outdated(self) -> bool:
        """Whether what the script saw has changed since."""
        try:
            now = os.stat(self.path).st_ctime_ns
        except OSError:
            return self.ctime_ns is not None
        return self.ctime_ns is None or (self.use != "test" and now != self.ctime_ns)


def _let_exit(process: "subprocess.Popen[bytes]") -> int:
    """Returns its status. Python would wait for any thread or process that the script has left running."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(_SECONDS_TO_EXIT)
    process.kill()
    return process.wait()


@contextlib.contextmanager
def _output() -> Iterator[int]:
    """Gives a descriptor that leads to standard error, since what a script prints must not get into that of --json.

    A pipe is not handed on. A child that the script left behind would keep it open, and its reader waiting.
    """
    if os.isatty(_STANDARD_ERROR):
        yield _STANDARD_ERROR
        return
    reading, writing = os.pipe()

    def relay() -> None:
        with open(reading, "rb", buffering=0) as printed, contextlib.suppress(OSError):
            while data := printed.read(4096):
                os.write(_STANDARD_ERROR, data)

    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield writing
    finally:
        os.close(writing)
        thread.join(0.5)


def _uses_in(log: IO[bytes]) -> Iterator[_PathUse]:
    # A child that was left behind may still write at the file's position.
    written = io.BytesIO(os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0))
    with contextlib.suppress(EOFError):
        while True:
            yield _PathUse(*marshal.load(written))
