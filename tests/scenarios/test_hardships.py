"""Real signals, real limits, rival builds, and a world that changes under a build."""

import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support import BIN, FOLDERS, HANG, Repo, payloads, picture

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors import create_executor
from tfbuild.fs import stamps
from tfbuild.index.files import IndexFiles
from tfbuild.index.format1 import encode_index
from tfbuild.listener import Listener
from tfbuild.ops.build_steps import Build

# Holds a build in its third shard for as long as a file exists.
STALLING = """
import itertools, os, time
from tfbuild.write import shard_writer as writer
def stalling(job, *rest, real=writer.write_shard, calls=itertools.count()):
    if next(calls) >= 2:
        open("stalled", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.01)
    return real(job, *rest)
writer.write_shard = stalling
"""


def wait_for(condition):
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(repo, *command):
    return subprocess.Popen(
        [BIN / command[0], *command[1:]],
        cwd=repo.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.fixture
def stalled(built):
    """A running `doit` that has finished two shards, and the shards that it should end with."""
    built.fill(["ant"], range(50))
    twin = Repo(shutil.copytree(built.root, built.root.with_name("twin")))
    twin.build()
    with open(built.root / "dodo.py", "a") as dodo:
        dodo.write(STALLING)
    (built.root / "hold").touch()
    with start(built, "doit") as process:
        wait_for(lambda: (built.root / "stalled").exists() and len(list(built.out.glob(".tfbuild/staging/*.*"))) == 2)
        yield process, twin.digests()
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_keeps_the_old_shards_and_the_finished_ones(built, stalled, number):
    process, expected = stalled
    before = built.digests()
    finished = {path.stat().st_ino for path in built.out.glob(".tfbuild/staging/*.*")}
    process.send_signal(number)
    said = process.communicate(timeout=HANG)[0]  # the stalled thread never returns, so nothing waited for it
    assert process.returncode != 0
    assert "Traceback" not in said
    assert ("Interrupted" in said) == (number == signal.SIGINT)
    assert built.digests() == before
    built.fails("verify")
    built.build()
    assert built.digests() == expected
    assert finished <= {inode for inode, _ in built.identities().values()}


def test_ctrl_c_does_not_wait_for_a_slow_image(built):
    built.fill(["ant"], range(50))
    (built.root / "hold").touch()
    program = f"{STALLING}\nimport sys\nfrom tfbuild.cli import main\nsys.exit(main(['build']))"
    with start(built, "python", "-c", program) as process:
        wait_for((built.root / "stalled").exists)
        process.send_signal(signal.SIGINT)
        try:
            assert "Interrupted" in process.communicate(timeout=30)[0]
        finally:
            process.kill()
    assert process.returncode == 130


def test_a_second_build_says_who_holds_the_lock_and_waits(built, stalled):
    first, expected = stalled
    with start(built, "tfbuild", "build") as second:
        assert f"process {first.pid} on " in second.stdout.readline()
        (built.root / "hold").unlink()
        assert "up to date" in second.communicate(timeout=HANG)[0]
    assert (first.wait(HANG), second.returncode) == (0, 0)
    assert built.digests() == expected


def test_a_file_size_limit_is_explained(built):
    before = built.digests()
    built.write("images/cat/large.jpg", picture(1).ljust(200_000, b"\0"))
    ran = built.process("doit", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert (ran.status, "ulimit -f" in ran.err, built.digests()) == (1, True, before)
    assert not list(built.out.glob(".tfbuild/staging/unfinished*"))


def test_thousands_of_shards_need_few_open_files(repo):
    for number in range(2000):
        repo.write(f"images/cat/{number}.jpg", picture(0) + b"%d" % number)
    for count in (2000, 4):
        repo.configure(FOLDERS + f"[shards]\ncount = {count}\n")
        ran = repo.process("doit", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
        assert ran.status == 0, ran.text
    assert [len(payloads(path)) for path in repo.shards()] == [500] * 4


def test_a_read_only_checkout(built):
    built.fill(["ant"], [0])
    subprocess.run(["chmod", "-R", "a-w", built.root], check=True)
    # Root may write anywhere until it gives that power up.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)

    def doit(*arguments):
        return subprocess.run(
            [*prefix, BIN / "doit", *arguments], cwd=built.root, capture_output=True, text=True, check=False
        )

    try:
        assert "1 added: ant/0.jpg" in doit("status").stdout
        assert "added: ant/0.jpg" in doit("verify").stdout
        assert "Permission denied. Check its permissions." in doit().stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", built.root], check=True)


def test_output_on_another_file_system(built):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == built.root.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        built.configure(f'output = "{far}"\n' + (built.dataset / "dataset.toml").read_text())
        for classes in (["ant"], ["bee"]):
            built.fill(classes, range(10))
            built.build()
        built.ok("verify", "--decode")
        assert len(list(Path(far).glob("train*"))) == 8


def prepared(repo):
    build = Build(Dataset.load(repo.dataset), create_executor(), Listener())
    build.prepare()
    return build


def test_an_image_that_changes_during_a_build_fails_it(built):
    before = built.digests()
    built.write("images/cat/new.jpg", picture("first"))
    build = prepared(built)
    built.write("images/cat/new.jpg", picture("second"))
    with pytest.raises(TfbuildError, match=r"cat/new\.jpg: changed during the build"):
        build.publish()
    build.close()
    assert built.digests() == before
    built.build()
    assert built.by_key()["cat/new.jpg"]["encoded"] == [picture("second")]


@pytest.mark.parametrize("offset", [3, 200])
def test_a_record_that_rots_before_it_is_copied_is_encoded_again(built, settled, offset):
    built.build()
    shard = built.shards("train")[0]
    built.write(f"images/{list(built.by_key('train'))[5]}", picture("new"))
    build = prepared(built)
    with open(shard, "r+b") as file:
        file.seek(offset)
        file.write(b"rot")
    build.publish()
    built.ok("verify", "--decode")


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(built, monkeypatch):
    tick = time.time_ns()

    class Coarse:
        def __init__(self, status):
            self.st_size, self.st_ino, self.st_mtime_ns, self.st_ctime_ns = status.st_size, status.st_ino, tick, tick

    def coarse_signatures(root, paths):
        return b"".join(stamps.stamp_of(Coarse(os.stat(os.path.join(root, p)))) for p in paths.split(b"\0"))

    monkeypatch.setattr("tfbuild.fs.stamps.file_stamps", coarse_signatures)
    monkeypatch.setattr("tfbuild.scan.chunks.file_stamps", coarse_signatures)
    monkeypatch.setattr(time, "time_ns", lambda: tick + 1_900_000_000)
    for seed in "ab":
        built.write("images/cat/7.jpg", picture(seed).ljust(2000, b"\0"))
        assert len(built.build()) == 1


def test_an_interrupted_scan_keeps_its_checks(repo, settled, opened, monkeypatch):
    repo.fill(["a", "b", "c", "d"], range(2))
    repo.configure(FOLDERS)
    with monkeypatch.context() as patch:
        patch.setattr("tfbuild.scan.scanner.CHECKPOINT_SECONDS", -1)
        patch.setattr("tfbuild.ops.planning.BuildPlanner._plan", lambda *arguments: 1 / 0)
        patch.setattr("tfbuild.scan.scanner.Scanner.full", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            repo.tfbuild("build")
    opened.clear()
    assert len(repo.status()["added"]) == 8
    assert {Path(path).parent.name for path in opened if path.endswith(".jpg")} == {"d"}


def test_a_strangers_files_are_named_and_kept(built):
    for name in ("train-00000-of-00099", "val-00000-of-00001"):
        stray = built.write(f"records/{name}", "someone else's")
        assert name in built.fails("verify")
        assert name in built.fails("build")
        assert name in built.status()["problems"][0]
        built.ok("clean")
        assert stray.read_text() == "someone else's"
        stray.unlink()
        built.build()


def test_a_strangers_label_file_is_not_overwritten(repo):
    repo.fill(["cat"], [0])
    repo.configure(FOLDERS)
    theirs = repo.write("records/labels.txt", "mine")
    assert "labels.txt was not written by tfbuild" in repo.fails("build")
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize("name", ["../../victim", "/tmp/victim", ".tfbuild", "index.json"])
def test_a_name_from_an_index_leads_nowhere(built, name):
    from msgspec.structs import replace

    victim = built.write("../victim", "precious")
    index = IndexFiles(built.out).index
    index.splits["test"].shards[0] = replace(index.splits["test"].shards[0], name=name)
    (built.out / "index.json").write_bytes(encode_index(index))
    for command in ("build", "clean", "reshard"):
        assert "is not a safe name" in built.fails(command)
    assert victim.read_text() == "precious"


def test_a_newer_format_is_refused_and_unknown_fields_are_not(built):
    index = built.index()
    index["later"] = index["splits"]["test"]["shards"][0]["later"] = {"a": 1}
    built.write("records/index.json", json.dumps(index))
    assert built.status()["up_to_date"]
    built.write("records/index.json", json.dumps({"format": 2}))
    assert "Upgrade tfbuild" in built.fails("build")


def test_names_stay_text_on_a_terminal(repo):
    repo.write("images/\x1b[31mred/\x1b]0;title\x07.jpg", b"")
    repo.configure(FOLDERS)
    for command in ("build", "status"):
        said = repo.tfbuild(command).text
        assert "\\x1b[31mred" in said
        assert "\x1b" not in said


@pytest.mark.parametrize("name", ["labels.txt", "train-00000-of-00006", "index/train-00000.jsonl"])
def test_an_index_does_not_vouch_for_files_in_a_new_output(built, name):
    theirs = built.write(f"far/{name}", "mine")
    built.configure('output = "far"\n' + (built.dataset / "dataset.toml").read_text())
    assert theirs.name in built.fails("build")
    built.ok("clean")
    assert theirs.read_text() == "mine"


def test_a_copied_dataset_does_not_take_over_the_output(built, tmp_path):
    built.configure(f'output = "{tmp_path}/far"\n' + (built.dataset / "dataset.toml").read_text())
    built.build()
    shutil.copytree(built.dataset, built.dataset.with_name("e"))
    assert 'belongs to the dataset "d"' in built.fails("build", "e")
    assert "output folder of its own" in built.process("doit").err
    shutil.rmtree(built.dataset)
    assert "up to date" in built.ok("build")


@pytest.mark.parametrize("link", ["images/elk", "images/cat/more.2024"])
def test_a_linked_folder_that_is_not_mounted_removes_nothing(built, link):
    disk = built.write("disk/1.jpg", picture(1)).parent
    (built.dataset / link).symlink_to(disk)
    built.build()
    shutil.rmtree(disk)
    assert f"{link} is a link that leads nowhere" in built.fails("build")
    assert link in built.status()["problems"][0]


def test_fresh_replaces_the_label_files_of_an_index_that_is_lost(built):
    built.fill(["ant"], [0])
    built.build()
    built.ok("clean")
    built.write("records/index.json", "{")
    built.build("--fresh")
    assert built.labels()["ant"] == 0
