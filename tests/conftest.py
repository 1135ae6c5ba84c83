import gc
import os
import sys

import pytest
from support import FOLDERS, GIT_ENVIRONMENT, Repo
from support.servers import OFFLINE, aim_clients, closed_port

# No client may probe for a cloud host, and no test may depend on this machine's git settings.
os.environ |= OFFLINE | GIT_ENVIRONMENT

# Without these, each process that a test starts would compile tfbuild again, and start a busy thread for each core.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # a full collection is slow once TensorFlow is imported

# `pytest -m quick` runs the tests whose ids start with one of QUICK and with none of SLOW.
QUICK = (
    "unit/",
    "sources/",
    "scenarios/remote/test_pull.py",
    "scenarios/remote/test_push.py",
    "scenarios/remote/test_verify.py",
    "scenarios/test_bad_images.py",
    "scenarios/test_command_line.py",
    "scenarios/test_diff.py",
    "scenarios/test_drop_ins.py",
    "scenarios/test_inspect.py",
    "scenarios/test_merge.py",
    "scenarios/test_python_api.py",
    "scenarios/test_rebuilds.py",
    "scenarios/test_report.py::test_thumbnails_come_from_the_shards",
    "scenarios/test_reproducibility.py",
    "scenarios/test_reshard.py",
    "scenarios/test_resolve.py::test_every_split_is_kept_and_one_class_renumbered[merge theirs-ant]",
    "scenarios/test_shard_settings.py",
    "scenarios/test_splits.py",
    "scenarios/test_stored_datasets.py",
    "integration/test_doit.py::test_list_status_build_verify_clean",
)
SLOW = (
    "unit/test_host_process.py",
    "sources/init/test_downloads.py",
    "sources/test_limits.py",
    "sources/test_lost_images.py",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(QUICK) and not name.startswith(SLOW):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session", autouse=True)
def no_real_cloud():
    """A bucket's URL leads to a closed port on loopback, unless a test starts a server for it."""
    with closed_port() as port, pytest.MonkeyPatch.context() as monkeypatch:
        aim_clients(monkeypatch, port)
        yield


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def built(repo):
    """60 images in three classes, built into 6 train and 2 test shards."""
    repo.fill(["cat", "dog", "owl"], range(20))
    repo.configure(FOLDERS + "[splits]\ntrain = 0.8\ntest = 0.2\n[shards]\nrecords = 8\n")
    repo.build()
    return repo


@pytest.fixture
def settled(monkeypatch):
    """Lets the stat cache trust files at once, as it would after two seconds."""
    monkeypatch.setattr("tfbuild.fs.stamps.SETTLING_NS", 0)


_listening = []
sys.addaudithook(lambda event, arguments: _listening and event == "open" and _listening[0].append(str(arguments[0])))


@pytest.fixture
def opened():
    """The path of every file that this process opens during the test."""
    _listening.append(paths := [])
    yield paths
    _listening.clear()
