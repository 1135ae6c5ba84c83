"""The job of calling a step for some examples. It hands them to a process that keeps the step, and its model, loaded.

The user's code never runs in the build's own process, nor in a Dask worker's. It can crash or hang there without harm,
and an edited module is always imported anew.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.executors import channel
from tfbuild.executors.base import Advance, Executor, Job, Stopped
from tfbuild.fs.file_system import FileSystem, is_local, join_path
from tfbuild.kinds.encoder import unpack_encoded
from tfbuild.model.index import Member
from tfbuild.model.settings import StepSettings
from tfbuild.steps.fields import FieldSettings
from tfbuild.steps.results import Entry, ResultFolder, Value

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from tfbuild.steps.worker import serve; serve(int(sys.argv[1]))"
_STANDARD_ERROR = 2
_SECONDS_TO_EXIT = 2


class Setup(Struct, frozen=True, kw_only=True):
    """What all the calls of a step have in common."""

    token: str  # names the processes that may serve them
    id: str
    settings: StepSettings
    code: bytes
    folder: str  # the dataset's
    results: ResultFolder
    fields: FieldSettings
    processes: int  # on one machine, at most
    threads: int  # that the libraries in each should use


class Call(Struct, array_like=True, gc=False):
    input: str  # the hash of the fields that it is given
    key: str
    names: list[str]  # of those fields
    member: Member  # of the source's example
    root: str
    content: bytes
    values: dict[str, Value]  # what earlier steps returned

    def paths(self) -> list[str]:
        return [join_path(self.root, path) for path in unpack_encoded(self.content).paths()]


class Answer(Struct):
    entries: list[Entry]
    seconds: float = 0  # that the calls took
    error: str = ""
    status: int | None = None  # of a process that ended before it answered


class StepJob(Job[Answer], kw_only=True):
    setup: Setup
    system: FileSystem
    calls: list[Call]

    def run(self, executor: Executor, advance: Advance) -> Answer:
        request = pickle.dumps(self.as_plain_data())
        with _pool_of(self.setup).process() as process:
            return process.ask(request)

    def as_plain_data(self) -> "StepJob":
        if is_local(self.system):
            return self
        return replace(self, system=self.system.for_worker(path for call in self.calls for path in call.paths()))

    def sample_paths(self) -> list[str]:
        return [self.setup.folder]


class _Process:
    def __init__(self, connection: socket.socket, process: "subprocess.Popen[bytes]") -> None:
        self._connection, self._process = connection, process

    @classmethod
    def start(cls, setup: Setup) -> "_Process":
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever default timeout the host program has set
            paths = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
            flags = ["-B", "-P", "-u", "-X", f"utf8={sys.flags.utf8_mode}"]
            process = subprocess.Popen(
                [sys.executable, *flags, "-c", _PROGRAM, str(theirs.fileno()), *paths],
                cwd=setup.folder,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # what a step prints must not get into the output of --json
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": str(setup.threads), "PYTHONHASHSEED": "0", **os.environ},
                process_group=0,  # Ctrl-C is for the build, which then ends its workers
            )
        return cls(ours, process)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> Answer:
        try:
            channel.send(self._connection, request)
            answer: Answer = pickle.loads(channel.receive(self._connection))
        except (OSError, EOFError):
            return Answer([], status=self.end(_SECONDS_TO_EXIT))
        return answer

    def dismiss(self) -> None:
        """Lets it run its exit handlers, such as those that flush a file."""
        with contextlib.suppress(OSError):
            channel.send(self._connection, b"")

    def end(self, seconds: float) -> int:
        """Ends it with its children, and returns its status. This also wakes a thread that waits for its answer."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        if self._process.returncode is None or seconds:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
        return self._process.wait()


class _Pool:
    """The processes of one step on this machine. They start as they are needed."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._turns, self._lock = setup, threading.Semaphore(setup.processes), threading.Lock()
        self._idle, self._busy, self._is_closed = list[_Process](), set[_Process](), False

    @contextlib.contextmanager
    def process(self) -> Iterator[_Process]:
        with self._turns:
            with self._lock:
                if self._is_closed:
                    raise Stopped
                self._idle = [each for each in self._idle if each.is_alive]
                self._busy.add(process := self._idle.pop() if self._idle else _Process.start(self._setup))
            yield process
            with self._lock:
                self._busy.discard(process)
                self._idle.append(process)

    def close(self) -> None:
        with self._lock:
            self._is_closed, idle, busy = True, [each for each in self._idle if each.is_alive], [*self._busy]
        for process in busy:
            process.end(0)
        for process in idle:
            process.dismiss()
        for process in idle:
            process.end(_SECONDS_TO_EXIT)


_POOLS: dict[str, _Pool] = {}  # a closed one stays, so that a late job starts no process


def _pool_of(setup: Setup) -> _Pool:
    return _POOLS.setdefault(setup.token, _Pool(setup))


def close_pool(setup: Setup) -> None:
    _pool_of(setup).close()
