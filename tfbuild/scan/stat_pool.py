"""Finds the chunks of the cache whose files have changed. This is nearly all the work of a build with nothing to do."""

import contextlib
import marshal
import threading
from pathlib import Path

from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import has_same_stamps
from tfbuild.scan.cache import Chunk

# Below this, starting a process costs more than it saves.
FILES_FOR_HELPERS = 20_000
_MAX_HELPERS = 8

RootedChunk = tuple[bytes, Chunk]  # with the root of its paths


class StatPool:
    """Stats the files of chunks. Many files go to helper processes, which work while this one reads the sources."""

    def __init__(self, folder: Path, chunks: list[RootedChunk], *, system: FileSystem, threads: int) -> None:
        """Starts the work. `folder` is the cache's."""
        self._folder, self._system = folder, system
        self._answers: dict[tuple[bytes, str], bool] = {}
        command = system.stamp_helper_command()
        many = threads > 1 and command and sum(chunk.files for _, chunk in chunks) >= FILES_FOR_HELPERS
        count = min(threads, _MAX_HELPERS) if many else 0
        by_size = sorted(chunks, key=lambda each: each[1].files)
        self._threads = [
            threading.Thread(target=self._ask_helper, args=[command, by_size[first::count]], daemon=True)
            for first in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def is_touched(self, root: bytes, chunk: Chunk) -> bool:
        """Whether some file of the chunk has another stamp. This waits for the helpers."""
        while self._threads:
            self._threads.pop().join()
        if (root, chunk.name) not in self._answers:  # there are no helpers, or one has failed
            self._answers[root, chunk.name] = not has_same_stamps(*self._request(root, chunk), self._system.stamps)
        return self._answers[root, chunk.name]

    def _request(self, root: bytes, chunk: Chunk) -> tuple[bytes, str, int, int]:
        return root, f"{self._folder}/{chunk.name}", chunk.paths_size, chunk.files

    def _ask_helper(self, command: list[str], chunks: list[RootedChunk]) -> None:
        import subprocess

        request = marshal.dumps([self._request(root, chunk) for root, chunk in chunks])
        with contextlib.suppress(OSError):
            done = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=False)
            if done.returncode == 0 and len(done.stdout) == len(chunks):
                for (root, chunk), answer in zip(chunks, done.stdout, strict=True):
                    self._answers[root, chunk.name] = answer != 1
