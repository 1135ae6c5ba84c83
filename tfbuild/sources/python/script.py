"""Runs a user's script in a process of its own, where it can change nothing in the build's."""

import marshal
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.text import printable, shown

_STANDARD_ERROR = 2


class Script:
    def __init__(self, path: Path, folder: Path) -> None:
        """`folder` is its working folder."""
        self._path, self._folder = path, folder
        self.modules: list[str] = []  # the files that it imported, once it has ended

    def examples(self) -> Iterator[tuple[bytes, object]]:
        """Yields each value with its bytes. Raises if the script stops early, since the rest would look deleted."""
        reading, writing = os.pipe()
        with open(reading, "rb") as channel:
            try:
                command = [
                    sys.executable,
                    "-B",
                    "-P",
                    str(Path(__file__).with_name("runner.py")),
                    str(self._path),
                    str(writing),
                ]
                # What it prints must not get into the output of --json.
                process = subprocess.Popen(command, cwd=self._folder, stdout=_STANDARD_ERROR, pass_fds=[writing])
            finally:
                os.close(writing)
            try:
                while (size := int.from_bytes(channel.read(8))) and len(data := channel.read(size)) == size:
                    kind, content = marshal.loads(data)
                    if kind == "error":
                        line, cause = content
                        place = f"{shown(self._path)}, line {line}" if line else shown(self._path)
                        raise TfbuildError(f"{place}: {printable(cause).rstrip('.')}. Nothing was published.")
                    if kind == "done":
                        self.modules = content
                        process.wait()
                        return
                    yield data, content
                raise TfbuildError(
                    f"{shown(self._path)} ended with status {process.wait()} before examples() was through. "
                    "Run it by itself to see why."
                )
            finally:
                process.kill()
                process.wait()
