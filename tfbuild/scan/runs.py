"""What the store holds about the sources. A source has parts, and a part has runs of about a thousand inputs.

A run is the unit that is read, checked and turned into rows again when something in it changes. Its values are large,
so `Run` has only their keys, and a run that has not changed costs no more than the stats of its files.
"""

import contextlib
import marshal
import os
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, TypeVar

from msgspec import Struct, field

from tfbuild.executors.base import Executor
from tfbuild.formats.base import Source
from tfbuild.formats.blocks import BlockRecord
from tfbuild.fs.dependencies import Dependency
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import STAMP, sizes_in
from tfbuild.hashing import digest
from tfbuild.model.examples import Declared
from tfbuild.scan.check import NO_EXTRAS, Extras
from tfbuild.scan.looking import take_stamps, workers_look
from tfbuild.store import Damaged, Store

T = TypeVar("T")
TOPIC = "scan"
FILES_FOR_HELPERS = 20_000  # below this, starting a process costs more than it saves
_MAX_HELPERS = 8
Manifest = dict[str, str]  # what a result depends on: a hash for each of the words that a message would use


class Run(Struct, array_like=True, kw_only=True):
    count: int  # of its inputs
    files: int  # how many `files_of` gives
    real_files: int  # of those, the ones that are not blank
    # The keys of its values.
    inputs: str  # a list of them
    notes: str
    paths: str  # as `FileSystem.stamps` takes them: its files, and then the annotation files that only it is read from
    checks: str  # this key covers the files and what checks them, so its value changes with them
    rows: str = ""  # this one covers all that the rows are made from
    # Hashes, which show whether those values still hold.
    annotation_stamps: str
    stamps: str = ""
    results: str = ""  # of its checks
    has_problems: bool = False  # among those
    # Where it comes from.
    block: str = ""  # the key of its block, if that need not be read again
    line: int = 0  # where the block started when it was read
    moved: int = 0  # how many lines it has moved since


class Notes(Struct, array_like=True):
    """What reading a run found, besides its inputs."""

    key_hashes: bytes  # eight bytes for each input
    classes: list[str] = []  # as the source names them
    resolved: str = ""  # a hash of what `[labels]` made of those
    record: BlockRecord = field(default_factory=BlockRecord)


class StoredPart(Struct):
    root: bytes
    dependencies: list[Dependency]
    declared: Declared
    runs: list[Run]
    consulted_index: bool  # then it holds only under the index that the summary names
    summaries: str  # the key of its blocks' summaries


class Summary(Struct):
    """The one value that leads to all the others."""

    reading: Manifest = {}
    checking: Manifest = {}
    extras: Extras = NO_EXTRAS  # what every check has
    index: str = ""  # the hash of the `index.json` that the parts were read against
    parts: dict[str, StoredPart] = {}
    published: str = ""  # a hash of the last scan that was planned and published, and of the index that it gave
    code: str = ""  # the hash of the tfbuild that wrote this
    corrected: list[str] = []  # the keys of what was last made of the runs with corrections

    def keys(self) -> Iterator[str]:
        yield from self.corrected
        for part in self.parts.values():
            yield part.summaries
            for run in part.runs:
                yield from (run.inputs, run.notes, run.paths, run.checks, run.rows)


class Stamps(Struct):
    """The stamps that a run's files have now."""

    joined: bytes
    taken_ns: int

    def sizes(self) -> list[int]:
        return sizes_in(self.joined)


class ScannedRun(Struct):
    source: Source
    root: str
    run: Run
    touched: Stamps | None = None  # while some of its files may need a check
    start: int = 0  # the position of its first input among those of all the sources


def joined_paths(files: list[str | bytes]) -> bytes:
    return os.fsencode("\0".join([each if isinstance(each, str) else "" for each in files]))


def add(store: Store, *values: bytes) -> list[str]:
    """Stores values under their hashes, and returns those."""
    keys = list(map(digest, values))
    store.put_all(TOPIC, dict(zip(keys, values, strict=True)).items())
    return keys


def require(store: Store, key: str, kind: type[T]) -> T:
    value = store.get(TOPIC, key) if kind is bytes else store.load(TOPIC, key, kind)
    if value is None:
        raise Damaged
    return value  # type: ignore[return-value]


class _Request(NamedTuple):
    """Where a helper's answer for one run will be."""

    helper: "subprocess.Popen[bytes]"
    answers: IO[bytes]
    start: int
    size: int


class Stamper:
    """Takes the stamps of the files of runs, which is nearly all the work of a build with nothing to do.

    Many files go to helper processes, which work while this one lists the folders, or else to a cluster's workers.
    """

    def __init__(self, store: Store, system: FileSystem) -> None:
        self._store, self._system, self._started = store, system, time.time_ns()
        self.requests: dict[tuple[bytes, str], _Request] = {}
        self.taken: dict[tuple[bytes, str], bytes] = {}

    def stamps(self, root: bytes, run: Run) -> Stamps:
        """Returns those of all the run's paths. It takes over from a helper that has failed."""
        if joined := self.taken.get((root, run.paths)):
            return Stamps(joined, self._started)
        if (request := self.requests.get((root, run.paths))) and request.helper.wait() == 0:
            joined = os.pread(request.answers.fileno(), request.size, request.start)
            if len(joined) == request.size:
                return Stamps(joined, self._started)
        paths, now = require(self._store, run.paths, bytes), time.time_ns()
        return Stamps(self._system.stamps(root, paths) if paths or run.files else b"", now)


@contextlib.contextmanager
def stamping(runs: list[tuple[bytes, Run]], store: Store, system: FileSystem, executor: Executor) -> Iterator[Stamper]:
    """Starts on these runs, each of which comes with the root of its paths."""
    command, stamper = system.stamp_helper_command(), Stamper(store, system)
    runs = sorted((each for each in runs if each[1].files), key=lambda each: each[1].files)
    count = min(executor.threads, _MAX_HELPERS) if sum(run.files for _, run in runs) >= FILES_FOR_HELPERS else 0
    with contextlib.ExitStack() as cleanup:
        if workers_look(system, executor):
            questions = ((root, require(store, run.paths, bytes)) for root, run in runs)
            answers = take_stamps(questions, system, executor)
            stamper.taken = dict(zip([(root, run.paths) for root, run in runs], answers, strict=True))
        elif command and count > 1:
            for first in range(count):
                with contextlib.suppress(OSError):
                    stamper.requests |= _start_helper(command, runs[first::count], store, cleanup)
        yield stamper


def with_stamps(runs: Iterable[ScannedRun], store: Store, system: FileSystem, executor: Executor) -> list[ScannedRun]:
    """Returns the runs. The files of those that were just read get their stamps while the next are being read."""
    every, asked = list[ScannedRun](), deque[Stamps]()

    def questions() -> Iterator[tuple[bytes, bytes]]:
        for scanned in runs:
            every.append(scanned)
            if (stamps := scanned.touched) and scanned.run.files and not stamps.joined:
                stamps.taken_ns = time.time_ns()
                asked.append(stamps)
                paths = require(store, scanned.run.paths, bytes)
                annotations = paths.count(0) + 1 - scanned.run.files
                yield os.fsencode(scanned.root), paths.rsplit(b"\0", annotations)[0]

    for joined in take_stamps(questions(), system, executor):
        asked.popleft().joined = joined
    return every


def _start_helper(
    command: list[str], runs: list[tuple[bytes, Run]], store: Store, cleanup: contextlib.ExitStack
) -> dict[tuple[bytes, str], _Request]:
    """It reads and writes files and not pipes, so that no thread has to serve it."""
    answers, sizes = cleanup.enter_context(tempfile.TemporaryFile()), []  # noqa: SIM115
    with tempfile.TemporaryFile() as questions:
        for (root, _), paths in zip(runs, store.get_all(TOPIC, [run.paths for _, run in runs]), strict=True):
            if paths is None:
                raise Damaged
            marshal.dump((root, paths), questions)
            sizes.append((paths.count(0) + 1) * STAMP.size)
        questions.seek(0)
        helper = cleanup.enter_context(subprocess.Popen(command, stdin=questions, stdout=answers))
    cleanup.callback(helper.kill)
    requests, start = {}, 0
    for (root, run), size in zip(runs, sizes, strict=True):
        requests[root, run.paths] = _Request(helper, answers, start, size)
        start += size
    return requests
