"""Light jobs run in worker processes, which change nothing but the time that a build takes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import BIN, FOLDERS, HANG, PROJECT, SKIP, picture
from support.history_sources import DATASETS, Item
from support.probes import Probe, is_running, started_workers, wait_for

from tfbuild.commands.build import Build
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.executors import create_executor
from tfbuild.executors.base import Stopped
from tfbuild.executors.threads import IMAGES_FOR_A_WORKER, cores
from tfbuild.fs.file_system import LOCAL_DISK, LocalDisk
from tfbuild.fs.lock import take_lock
from tfbuild.listener import Listener
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings
from tfbuild.scan.check import CheckJob

pytestmark = pytest.mark.skipif(cores() < 2 or sys.platform != "linux", reason="needs two cores and /proc")

HOLDING = f"""
import sys
sys.path.append({str(PROJECT / "tests")!r})
from support.probes import Probe, started_workers
from tfbuild.executors import create_executor
executor = create_executor(2)
print(*started_workers(executor), flush=True)
try:
    list(executor.map([Probe(hold="held")]))
except KeyboardInterrupt:
    print("interrupted")
"""
# A script with no main guard. It prints how many workers each of its builds started.
COUNTING = """
import os, sys
print("top")
started = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and "serve()" in str(args[1]) and started.append(1))
import tfbuild, tfbuild.fs.stamps
tfbuild.fs.stamps.SETTLING_NS = 0  # or the second build would read every image again

def build(**options):
    started.clear()
    assert tfbuild.build("datasets/d", quiet=True, **options).written
    print(len(started))
    assert not any(open(f"/proc/self/task/{os.getpid()}/children").read().split())

build(threads=int(sys.argv[1]))
os.replace("new.jpg", "datasets/d/images/c0/new.jpg")
build()
"""


@pytest.fixture
def executor():
    with closing(create_executor(2)) as executor:
        yield executor


@pytest.fixture
def workers(executor):
    return started_workers(executor)


@pytest.fixture
def processes(monkeypatch):
    """Every process that the test starts."""
    started, real = [], subprocess.Popen

    def popen(*arguments, **options):
        started.append(process := real(*arguments, **options))
        return process

    monkeypatch.setattr(subprocess, "Popen", popen)
    return started


def check_job(folder, system=LOCAL_DISK):
    (folder / "a.jpg").write_bytes(picture(1))
    settings = ImageSettings(format="keep", orient=True)
    return CheckJob(
        system=system, root=str(folder), files=["a.jpg"], sizes=[0], passed=[""], settings=settings, light=True
    )


def test_results_keep_their_order_when_threads_share_the_workers(executor, workers):
    def run(thread):
        values = [bytes([thread, number]) * 200_000 for number in range(30)]  # more than a socket holds
        results = list(executor.map(Probe(value=value, light=at % 7 > 0) for at, value in enumerate(values)))
        assert [value for _, value in results] == values
        return {pid for pid, _ in results}

    with ThreadPoolExecutor(3) as pool:
        assert set().union(*pool.map(run, range(3))) == {*workers, os.getpid()}


def test_only_a_few_jobs_are_taken_ahead(executor, workers, tmp_path):
    jobs = iter([check_job(tmp_path)] * 1000)
    with closing(executor.map(jobs)) as results:
        next(results)
    assert len(list(jobs)) > 950


def test_an_abandoned_map_leaves_no_result_for_the_next(executor, workers):
    with closing(executor.map(Probe(value="old") for _ in range(99))) as results:
        next(results)
    assert [value for _, value in executor.map([Probe(value="new")] * 4)] == ["new"] * 4


def test_an_error_keeps_its_type_and_message(executor, workers):
    with pytest.raises(ConfigError, match=r"^a\.jpg: wrong$"):
        list(executor.map([Probe(value=ConfigError("a.jpg: wrong"))]))
    assert {pid for pid, _ in executor.map([Probe()] * 4)} == workers


def test_a_job_that_cannot_be_pickled_runs_here(executor, workers):
    assert list(executor.map([Probe(value=sys)])) == [(os.getpid(), sys)]


def test_the_jobs_of_dead_workers_run_here(executor, workers):
    results = list(executor.map(Probe(value=number, home=os.getpid()) for number in range(20)))
    assert results == [(os.getpid(), number) for number in range(20)]
    wait_for(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("program", ["/missing/python", shutil.which("false"), ""])
def test_jobs_run_here_if_no_worker_can_start(executor, monkeypatch, processes, program):
    monkeypatch.setattr(sys, "executable", program)
    for _ in range(2):
        assert list(executor.map([Probe(value=1)] * 4)) == [(os.getpid(), 1)] * 4
        for process in processes:
            process.wait(HANG)


def test_a_worker_with_other_decoders_gets_no_job(executor, monkeypatch, processes):
    monkeypatch.setitem(sys.modules, "pillow_heif", types.ModuleType("pillow_heif"))

    def all_were_dismissed():
        assert {pid for pid, _ in executor.map([Probe()] * 4)} == {os.getpid()}
        return [process.poll() for process in processes] == [-signal.SIGKILL] * 2

    wait_for(all_were_dismissed)


def test_only_this_process_calls_an_image_bad(executor, workers, tmp_path, monkeypatch):
    job = check_job(tmp_path)
    (tmp_path / "a.jpg").write_bytes(b"a format that only this process knows")
    [[bad]] = executor.map([job])
    assert bad.problem.reason == Reason.NOT_AN_IMAGE
    monkeypatch.setattr("tfbuild.kinds.image_kind._Image.check", lambda *arguments, **options: (None, "read here"))
    [[good]] = executor.map([job])
    assert (good.problem, good.warning) == (None, "read here")


class Refusing(LocalDisk):
    refuses = False

    def read_regular(self, *arguments):
        if Refusing.refuses:
            raise BadExample("is refused")
        return super().read_regular(*arguments)


def test_another_file_system_is_read_only_in_this_process(executor, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(Refusing, "refuses", True)
    job = check_job(tmp_path, Refusing())
    [[checked]] = executor.map([job])
    assert (job.portable_images(), checked.problem.text) == (0, "is refused")


def test_one_thread_means_no_worker(processes):
    with closing(create_executor(1)) as executor:
        assert {pid for pid, _ in executor.map([Probe()] * 9)} == {os.getpid()}
    assert processes == []


def test_close_ends_the_workers_and_wakes_whoever_waits(executor, workers, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list, executor.map([Probe(hold=str(tmp_path / "held"))]))
        wait_for((tmp_path / "held").exists)
        executor.close()
        assert isinstance(waiting.exception(HANG), Stopped)
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)


def test_workers_hold_no_file_of_the_build(executor, tmp_path):
    lock = take_lock(tmp_path, print)
    try:
        files = [link.readlink() for pid in started_workers(executor) for link in Path(f"/proc/{pid}/fd").iterdir()]
    finally:
        lock.release()
    assert files and tmp_path / "lock" not in files


def test_the_hosts_folder_path_and_socket_timeout_do_not_break_workers(executor, tmp_path, monkeypatch):
    for name in ("socket", "pickle", "queue", "site", "random", "threading"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    socket.setdefaulttimeout(1e-6)
    try:
        assert len(started_workers(executor)) == 2
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_busy_workers_end_silently_with_their_parent(tmp_path, number):
    with subprocess.Popen(
        [BIN / "python", "-c", HOLDING],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        workers = [int(pid) for pid in parent.stdout.readline().split()]
        wait_for((tmp_path / "held").exists)
        os.killpg(parent.pid, number)  # as a terminal does
        assert parent.communicate(timeout=HANG)[0] == ("interrupted\n" if number == signal.SIGINT else "")
    assert len(workers) == 2
    wait_for(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("name", ["folders", "manifest", "coco"])
def test_workers_give_the_same_shards_and_index(repo, executor, workers, opened, name):
    [source] = DATASETS[name]
    items = {f"g{number}_1": Item(picture(number), number % 2) for number in range(30)}
    items["g99_1"] = Item(picture(99)[:-300], 0)
    for path, content in source.files(items).items():
        repo.write(path, content)
    repo.configure(f"{SKIP}{source.table()}[labels]\n{source.labels}\n")
    opened.clear()
    Build(Dataset.load(repo.dataset), executor, Listener()).run()
    assert {Path(path).name for path in opened if path.endswith(".jpg")} == {"g99_1.jpg"}
    with_workers = repo.digests(), repo.index()
    shutil.rmtree(repo.out)
    repo.build("--threads", "1")
    assert len(repo.records()) == 30
    assert (repo.digests(), repo.index()) == with_workers


def test_a_script_starts_workers_only_for_much_work(repo):
    for number in range(2 * IMAGES_FOR_A_WORKER):
        repo.write(f"images/c{number % 3}/{number}.jpg", picture(0) + b"%d" % number)
    repo.configure(FOLDERS)
    (repo.root / "script.py").write_text(COUNTING)
    digests = []
    for threads, started in ((2, "2"), (1, "0")):
        shutil.rmtree(repo.out, ignore_errors=True)
        (repo.images / "c0/new.jpg").unlink(missing_ok=True)
        (repo.root / "new.jpg").write_bytes(picture("new"))
        ran = repo.process("python", "script.py", threads)
        assert ran.text.split() == ["top", started, "0"]
        digests.append(repo.digests())
    assert digests[0] == digests[1]
