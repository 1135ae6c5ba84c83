import os
import sys

import pytest
from support import FOLDERS, GIT_ENVIRONMENT, Repo

# No client may probe for a cloud host, and no test may depend on this machine's git settings.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", **GIT_ENVIRONMENT}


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
