"""The tasks behave as doit's users expect."""

import os
import pty
import re
import subprocess

import pytest
from support import BIN, FOLDERS, HANG, Repo, mentions


def test_list_status_build_verify_clean(built):
    built.fill(["ant"], range(10))
    assert {"build", "status", "verify", "reshard"} <= set(built.doit("list", "--quiet").split())
    assert mentions(built.doit("status"), "would write", "2 of 9 shards")
    assert built.try_doit("verify:d", "--no-shards").status == 1
    lines = built.doit("build", "--threads", 1, "verify").splitlines()
    assert re.fullmatch(r"d: \+10 images; wrote 2 of 9 shards in \d+\.\d s", lines[-2])
    assert lines[-1] == "d: verified; 70 records in 9 shards"
    assert "would remove 9 shards" in built.doit("clean", "--dry-run")
    built.doit("clean")
    assert not built.shards()
    built.doit("verify", "--no-shards")
    assert sorted(os.listdir(built.root)) in (["datasets", "dodo.py"], ["__pycache__", "datasets", "dodo.py"])


def test_each_shard_is_a_task(built):
    built.shards("test")[0].unlink()
    lines = built.doit("-n", 1, "-r", "console").splitlines()
    assert ".  shard:d:test-00000-of-00002" in lines
    assert sum(line.startswith("-- shard:d:") for line in lines) == 7


def test_a_users_task_runs_after_the_build(built):
    with open(built.root / "dodo.py", "a") as dodo:
        dodo.write(
            "def task_train():\n"
            "    return {'actions': ['cp datasets/d/records/labels.txt seen'], 'task_dep': ['build:d']}\n"
        )
    built.fill(["ant"], [0])
    assert ".  train" in built.doit("train")
    assert "3:ant" in (built.root / "seen").read_text()


def test_a_users_own_config_does_not_reshard(built):
    built.fill(["ant"], range(10))
    built.build()
    digests = built.digests()
    (built.root / "dodo.py").write_text("from tfbuild.tasks import *\nDOIT_CONFIG = {'verbosity': 2}\n")
    built.doit()
    assert built.digests() == digests


def test_one_broken_dataset_leaves_the_others(built):
    Repo(built.root, "broken").configure(FOLDERS + "recrods = 1\n")
    built.fill(["ant"], [0])
    ran = built.try_doit("--continue")
    assert ran.status != 0
    assert ran.text.count("error:") == 1
    assert "ant/0.jpg" in built.by_key()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_process_runner_is_refused(built, method):
    digests = built.digests()
    built.fill(["ant"], range(10))
    with open(built.root / "dodo.py", "a") as dodo:
        dodo.write(f"import multiprocessing\nmultiprocessing.set_start_method({method!r}, force=True)\n")
    ran = built.process("doit", "-n", 2, "-P", "process")
    assert ran.status != 0
    assert "-P thread" in ran.text
    assert built.digests() == digests
    ran = built.process("doit", "-n", 2, "-P", "thread")
    assert ran.status == 0 and "+10 images" in ran.text


@pytest.mark.parametrize("command", ["doit build", "doit build:d", "doit reshard", "tfbuild build", "tfbuild reshard"])
@pytest.mark.parametrize("threads", [0, -1])
def test_fewer_than_one_thread_is_refused(built, command, threads):
    before = built.identities()
    built.fill(["ant"], [0])
    program, task = command.split()
    ran = (built.try_doit if program == "doit" else built.tfbuild)(task, "--threads", threads)
    assert ran.status != 0
    assert f"threads is {threads}" in ran.text
    assert built.identities() == before


def test_other_ways_of_running_cannot_publish_wrongly(built):
    built.fill(["ant"], range(10))
    assert built.try_doit("build:typo").status != 0
    built.doit("--single", "build:d")
    built.ok("verify")


def test_a_build_imports_no_tensorflow_and_a_no_op_nothing_heavy(built):
    def imported():
        said = built.process("doit", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).err
        return set(re.findall(r"\| +([\w.]+)$", said, re.MULTILINE))

    built.fill(["ant"], [0])
    assert {"simplejpeg", "tensorflow", "PIL"} & imported() == {"simplejpeg"}
    assert {"tfbuild.tasks", "numpy", "rich", "google.protobuf", "pycurl"} & imported() == {"tfbuild.tasks"}


def test_a_terminal_gets_a_bar_and_its_cursor_back(built):
    built.fill(["ant"], range(10))
    with open(built.root / "dodo.py", "a") as dodo:
        dodo.write("import tfbuild.console\ntfbuild.console.SECONDS_BEFORE_A_BAR = 0\n")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run(
        [BIN / "doit"], cwd=built.root, stdout=terminal, stderr=terminal, env=environment, timeout=HANG, check=True
    )
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert re.search(r"d: checking .* files/s, \d+ s left", shown)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_tasks_run_in_the_order_given(built):
    with open(built.root / "dodo.py", "a") as dodo:
        dodo.write(
            "def task_fetch():\n"
            "    return {'actions': ['sleep 0.3; cd datasets/d/images; mkdir ant; cp cat/0.jpg ant']}\n"
            "def task_train():\n"
            "    return {'actions': ['grep ant datasets/d/records/labels.txt']}\n"
        )
    assert "+1 image" in built.doit("fetch", "build", "train")


def test_a_build_waits_for_the_tasks_that_it_comes_after(repo):
    repo.fill(["cat", "../inbox/dog"], range(2))
    fetch = "sleep 1; cp -r datasets/d/inbox/dog datasets/d/images"
    with (repo.root / "dodo.py").open("a") as file:
        file.write(f"def task_download():\n    return {{'actions': ['{fetch}']}}\n")
    repo.configure('after = ["downlod"]\n' + FOLDERS)
    assert mentions(repo.try_doit().text, "after", "datasets/d/dataset.toml", "downlod")
    repo.reconfigure("downlod", "download")
    repo.doit("-n", 2)
    assert len(repo.records()) == 4


def test_doit_can_change_a_frozen_split(built):
    built.reconfigure("[shards]", 'frozen = ["test"]\n[shards]')
    (built.images / min(built.by_key("test"))).unlink()
    assert built.try_doit().status
    assert "1 removed" in built.doit("build", "--change-frozen")
