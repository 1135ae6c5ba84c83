"""Builds on a Dask scheduler and workers that run as processes on loopback."""

import contextlib
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FOLDERS, HANG, Repo, picture
from support.archives import packed
from support.data import npy, plain, sound, values
from support.probes import is_running
from support.servers import Relay, aim_clients, closed_port, free_port, running, s3_server, wait_until
from support.steps import notes, step, write_steps

from tfbuild.executors import dask as cluster

SETTINGS = FOLDERS + "[splits]\ntrain = 0.8\ntest = 0.2\n[shards]\nrecords = 8\n"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DASK = [sys.executable, "-m", "dask"]


class Dask:
    def __init__(self, stack):
        import distributed

        self._stack, self.address = stack, f"tcp://127.0.0.1:{free_port()}"
        stack.enter_context(running([*DASK, "scheduler", "--port", self.address.rpartition(":")[2], *LOOPBACK]))
        self.processes = {}
        self.add_workers(2)
        self.client = stack.enter_context(distributed.Client(self.address, timeout=HANG, set_as_default=False))

    def add_workers(self, count):
        command = [*DASK, "worker", self.address, "--nthreads", 1, "--no-nanny", *LOOPBACK]
        for _ in range(count):
            process = self._stack.enter_context(running(command))
            self.processes[process.pid] = process

    @contextlib.contextmanager
    def all_patched(self, target, replace):
        first, second = self.workers()
        with self.patched(first, target, replace), self.patched(second, target, replace):
            yield

    def workers(self):
        self.client.wait_for_workers(2, timeout=HANG)
        return sorted(self.client.nthreads())

    @contextlib.contextmanager
    def patched(self, worker, target, replace):
        """On one worker, `target` ("module:name") becomes `replace(its value)`."""

        def patch():
            import importlib

            module, name = target.split(":")
            module = importlib.import_module(module)
            module.undo = lambda real=getattr(module, name): setattr(module, name, real)  # noqa: B008
            setattr(module, name, replace(getattr(module, name)))

        self.client.run(patch, workers=[worker])
        yield
        if worker in self.client.nthreads():
            self.client.run(lambda: sys.modules[target.split(":")[0]].undo(), workers=[worker])


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="module")
def workers_relay(s3_port):
    with contextlib.closing(Relay(s3_port)) as relay:
        yield relay


@pytest.fixture(scope="module")
def shared_dask(workers_relay):
    with contextlib.ExitStack() as stack:
        aim_clients(stack.enter_context(pytest.MonkeyPatch.context()), workers_relay.port)
        yield Dask(stack)


@pytest.fixture
def dask(shared_dask):
    shared_dask.workers()
    return shared_dask


@pytest.fixture
def twin(built, tmp_path):
    """The images and settings of `built`, not built yet."""
    twin = Repo(tmp_path / "twin")
    shutil.copytree(built.images, twin.images)
    twin.configure(SETTINGS)
    return twin


@pytest.fixture
def all_settled(dask, settled):
    with dask.all_patched("tfbuild.fs.stamps:SETTLING_NS", lambda real: 0):
        yield


def assert_alike(twin, built):
    assert twin.digests() == built.digests()
    assert twin.index() == built.index()


@pytest.mark.parametrize("workers", [1, 2])
def test_steps_run_on_the_workers_and_are_loaded_once_on_each(dask, built, twin, workers):
    for repo in (built, twin):
        write_steps(repo, "note(os.getppid())\ndef flip(example):\n    return {'image': example['image'][::-1]}\n")
        repo.configure(SETTINGS + step("flip", "workers = 1" * (workers == 1)))
    for repo, flags in ((built, ["--fresh"]), (twin, ["--scheduler", dask.address])):
        repo.build(*flags)
    assert_alike(twin, built)
    parents, processes = zip(*notes(twin), strict=True)
    assert len(parents) == len({*map(int, parents)} & dask.processes.keys()) == workers
    assert not any(map(is_running, processes))


def test_a_cluster_gives_the_bytes_of_a_local_build_and_the_coordinator_reads_no_image(dask, built, twin, monkeypatch):
    opened, real_open = [], os.open

    def spying(path, *arguments, **options):
        opened.append(os.fsdecode(path))
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", spying)
        patch.setattr(cluster, "summary_of", lambda path: "")  # it opens a few, for their size and time
        assert len(twin.build("--scheduler", dask.address)) == 8
    assert opened
    assert [path for path in opened if path.endswith(".jpg") or "unfinished" in path] == []
    assert_alike(twin, built)
    for repo in (built, twin):
        repo.write("images/cat/0.jpg", picture("changed"))
    assert twin.build("--scheduler", dask.address) == built.build()
    assert_alike(twin, built)


def test_a_cluster_builds_sound_with_companions(dask, repo, tmp_path):
    twin = Repo(tmp_path / "twin")
    for each in (repo, twin):
        for number in range(6):
            each.write(f"clips/a/{number}.wav", sound(number))
            each.write(f"more/a/{number}.npy", npy(values(3, seed=number)))
        each.configure(plain("folders", "clips", audio="audio:file", x="array:more/{stem}.npy"))
    repo.build()
    twin.build("--scheduler", dask.address)
    assert_alike(twin, repo)


@pytest.mark.parametrize("format", ["webdataset", "parquet", "array_record"])
def test_a_cluster_converts_to_another_container(dask, built, twin, format):
    twin.build()
    for each, arguments in ((built, ()), (twin, ("--scheduler", dask.address))):
        each.reconfigure("[shards]", f'[shards]\nformat = "{format}"')
        each.build(*arguments)
    assert_alike(twin, built)


def test_workers_list_the_class_folders_and_take_the_stamps(dask, built, twin, all_settled, monkeypatch):
    def looks_of_a_build():
        """The images that this process stats, and the class folders that it lists."""
        looked = []

        def spying(real, is_counted):
            def call(path, **options):
                looked.extend([path] if not isinstance(path, int) and is_counted(os.fsdecode(path)) else [])
                return real(path, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", spying(os.stat, lambda path: path.endswith(".jpg")))
            for name in ("scandir", "listdir"):
                patch.setattr(os, name, spying(getattr(os, name), lambda path: "/images/" in path))
            twin.ok("build", "--scheduler", dask.address)
        return looked

    classes = len(list(twin.images.iterdir()))
    first, idle = looks_of_a_build(), looks_of_a_build()
    assert len(first) == len(idle) == classes, (first, idle)  # it compares one stamp of each
    for repo in (built, twin):
        repo.write("images/cat/7.jpg", picture("changed"))
        repo.write("images/dog/new.jpg", picture("new"))
        (repo.images / "owl/3.jpg").unlink()
    assert twin.build("--scheduler", dask.address) == built.build()
    assert_alike(twin, built)


def test_a_worker_that_sees_another_folder_loses_no_image(dask, built, twin, all_settled):
    def elsewhere(real):
        return lambda system, path: real(system, os.path.dirname(path))

    with dask.all_patched("tfbuild.scan.looking:list_folder", elsewhere):
        twin.build("--scheduler", dask.address)
    assert_alike(twin, built)


def test_a_worker_that_sees_other_files_hides_no_change(dask, built, twin, settled):
    copy = bytes(shutil.copytree(twin.images, twin.root / "copy"))

    def elsewhere(real):
        return lambda root, paths: real(os.path.join(copy, os.path.basename(root)), paths)

    with dask.all_patched("tfbuild.fs.stamps:file_stamps", elsewhere):
        twin.build("--scheduler", dask.address)
        twin.write("images/cat/7.jpg", picture("changed"))
        assert len(twin.build("--scheduler", dask.address)) == 1


def test_doit_builds_compressed_and_converted_shards_on_a_cluster(dask, built, twin):
    for repo in (built, twin):
        repo.configure(SETTINGS + 'compression = "gzip"\n[images]\nformat = "jpeg"\nmax_side = 12\n')
    built.build()
    ledger = twin.root / "written-by-workers"

    def noting(real):
        return lambda *arguments: (ledger.touch(), real(*arguments))[1]

    with dask.all_patched("tfbuild.write.shards:write_shard", noting):
        assert "wrote 8 of 8 shards" in twin.doit("build", "--scheduler", dask.address)
    assert ledger.exists()
    assert_alike(twin, built)


def test_bad_images_are_reported_as_in_a_local_build(dask, twin):
    twin.write("images/cat/cut.jpg", picture("cut")[:300])
    (twin.images / "cat/link.jpg").symlink_to("nowhere")
    on_cluster = twin.fails("build", "--scheduler", dask.address)
    twin.ok("clean")
    assert "cut.jpg" in on_cluster
    assert on_cluster == twin.fails("build")


@pytest.mark.parametrize(
    ("target", "value", "words"),
    [
        ("tfbuild.version:VERSION", "0.0.1", "has tfbuild 0.0.1"),
        ("PIL:__version__", "9.0", "has Pillow 9.0"),
        ("tfbuild.executors.dask:summary_of", lambda path: "", "cannot see or read"),
        (
            "tfbuild.executors.dask:summary_of",
            lambda path: "" if "token" in path else "folder",
            "records. Mount",
        ),
    ],
)
def test_an_unfit_worker_is_named_before_any_work(dask, twin, target, value, words):
    fit, unfit = dask.workers()
    with dask.patched(unfit, target, lambda real: value):
        said = twin.fails("build", "--scheduler", dask.address)
    assert f"the worker {unfit} " in said
    assert words in said
    assert fit not in said
    assert not (twin.out / ".tfbuild/store.sqlite").exists()


def test_a_worker_that_joins_later_is_checked_with_each_job(dask, twin, monkeypatch):
    monkeypatch.setattr(cluster.DaskExecutor, "check_workers", lambda *arguments: None)
    monkeypatch.setattr(cluster, "summary_of", lambda path: "1 1")
    assert "sees another" in twin.fails("build", "--scheduler", dask.address)


def test_an_image_that_only_workers_cannot_read_is_never_skipped(dask, twin):
    def blind(real):
        return lambda system, path, *rest: real(system, path.replace("owl/7.jpg", "absent"), *rest)

    twin.configure('on_error = "skip"\n' + SETTINGS)
    first, second = dask.workers()
    target = "tfbuild.scan.check:read_file"
    with dask.patched(first, target, blind), dask.patched(second, target, blind):
        assert "cannot see or read datasets/d/images/owl/7.jpg" in twin.fails("build", "--scheduler", dask.address)
    twin.build()
    assert len(twin.records()) == 60


def test_a_worker_killed_in_a_shard_costs_only_that_shard(dask, built, twin):
    staging, go_on = twin.out / ".tfbuild" / "staging", twin.root / "go-on"
    stalled, finished = twin.root / "stalled", twin.root / "finished"

    def stalling(real):
        def write(descriptor, pieces):
            import time

            real(descriptor, pieces[:1])
            stalled.touch()
            time.sleep(240)

        return write

    def counting(real):
        def write_shard(job, *rest):
            import time

            while not go_on.exists():
                time.sleep(0.02)
            with finished.open("a") as file:
                file.write(job.recipe + "\n")
            return real(job, *rest)

        return write_shard

    victim, survivor = dask.workers()
    process = dask.processes[dask.client.run(os.getpid)[victim]]
    with (
        dask.patched(victim, "tfbuild.fs.disk:write", stalling),
        dask.patched(survivor, "tfbuild.write.shards:write_shard", counting),
        ThreadPoolExecutor(1) as pool,
    ):
        build = pool.submit(twin.process, "tfbuild", "build", "--scheduler", dask.address)
        wait_until(lambda: stalled.exists() or build.done())
        process.kill()
        unfinished = list(staging.glob("unfinished-*"))
        go_on.touch()
        assert build.result().status == 0, build.result().text
    dask.add_workers(1)
    assert len(unfinished) == 1
    assert not staging.exists()
    assert len(finished.read_text().split()) == 8
    assert_alike(twin, built)


def test_a_scheduler_that_is_not_there_is_named(twin, monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 0.3)
    with closed_port() as port:
        assert f"127.0.0.1:{port} cannot be reached" in twin.fails("build", "--scheduler", f"127.0.0.1:{port}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "cannot be reached" in twin.fails("build", "--scheduler", f"127.0.0.1:{silent.getsockname()[1]}")
    assert "is no address" in twin.fails("build", "--scheduler", "", status=2)


def test_a_scheduler_without_workers_is_named(twin, monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_FOR_A_FIRST_WORKER", 0.1)
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", HANG)
    with running([*DASK, "scheduler", "--port", port := free_port(), *LOOPBACK]):
        assert "has no workers" in twin.fails("build", "--scheduler", f"127.0.0.1:{port}")


def test_workers_read_an_archive_and_each_object_of_a_bucket_once(
    dask, s3_port, workers_relay, built, twin, monkeypatch
):
    import boto3

    files = {str(path.relative_to(built.dataset)): path.read_bytes() for path in built.images.rglob("*.jpg")}
    shutil.rmtree(twin.images)
    twin.write("all.zip", packed(files, "all.zip"))
    (client := boto3.Session().client("s3")).create_bucket(Bucket="bucket")
    for key, data in files.items():
        client.put_object(Bucket="bucket", Key=key, Body=data)
    workers_relay.sent.clear()
    with contextlib.closing(Relay(s3_port)) as relay:
        aim_clients(monkeypatch, relay.port)  # this process alone
        for place in ("s3://bucket", "all.zip"):
            twin.configure(SETTINGS.replace('"images"', f'"{place}/images"'))
            assert len(twin.build("--scheduler", dask.address)) == 8
            assert twin.digests() == built.digests()
            assert not list(twin.out.glob(".tfbuild/sources/downloads/*"))
            shutil.rmtree(twin.out)
    assert b"list-type" in relay.sent and b"list-type" not in workers_relay.sent
    assert workers_relay.sent.count(b".jpg HTTP") == len(files)
    assert b".jpg HTTP" not in relay.sent
