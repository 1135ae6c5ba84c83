"""Finds the chunks of the cache whose files have changed. This is nearly all the work of a build with nothing to do."""

import marshal
import threading
from collections import deque
from collections.abc import Callable

from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import STAMP
from tfbuild.scan.cache import Cache, Chunk, state_of

# Below this, starting a process costs more than it saves.
FILES_FOR_HELPERS = 20_000
_MAX_HELPERS = 8


class StatPool:
    """Stats the files of chunks in the background. Many files go to helper processes, since threads share the GIL."""

    def __init__(self, cache: Cache, chunks: list[tuple[bytes, Chunk]], *, system: FileSystem, threads: int) -> None:
        """Starts the work. Each chunk comes with the root of its paths."""
        self._cache, self._system, self._waiting = cache, system, deque(chunks)
        self._changed: set[tuple[bytes, Chunk]] = set()
        command = system.stamp_helper_command()
        many = threads > 1 and command and sum(chunk.files for _, chunk in chunks) >= FILES_FOR_HELPERS
        count = min(threads, _MAX_HELPERS) if many else 0
        self._threads = [threading.Thread(target=self._feed_helper, args=[command], daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def changed(self) -> set[tuple[bytes, Chunk]]:
        """Waits for the work, and returns the chunks in which some file has another stamp."""
        for thread in self._threads:
            thread.join()
        self._work(self._system.stamps)  # also whatever a failed helper left
        return self._changed

    def _work(self, stat: Callable[[bytes, bytes], bytes]) -> None:
        while True:
            try:
                root, chunk = self._waiting.popleft()
            except IndexError:
                return
            self._changed.add((root, chunk))  # until proved otherwise
            paths = self._cache.paths(chunk)
            try:
                found = stat(root, paths)
            except (OSError, EOFError):
                self._waiting.append((root, chunk))
                raise
            if state_of(paths, found) == chunk.state:
                self._changed.discard((root, chunk))

    def _feed_helper(self, command: list[str]) -> None:
        import subprocess

        def stat(root: bytes, paths: bytes) -> bytes:
            assert helper.stdin
            assert helper.stdout
            request = marshal.dumps((root, paths))
            helper.stdin.write(len(request).to_bytes(8) + request)
            helper.stdin.flush()
            size = (paths.count(0) + 1) * STAMP.size
            answer: bytes = helper.stdout.read(size)
            if len(answer) < size:
                raise EOFError
            return answer

        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper:
                self._work(stat)
        except (OSError, EOFError):
            return
