"""Datasets whose remote is a plain folder."""

import pytest
from support import FOLDERS
from support.remotes import add_remote


@pytest.fixture
def far(tmp_path):
    return tmp_path / "far" / "d"


@pytest.fixture
def pushed(built, far):
    add_remote(built, far)
    built.ok("push")
    return built


@pytest.fixture
def numbered(repo, far):
    """Three shards whose names hold no count, so that a shard can take another's name."""
    repo.fill(["cat"], range(6))
    repo.configure(FOLDERS + '[shards]\nrecords = 2\nname = "{split}-{index:05d}-of-00000"\noffsets = true\n')
    add_remote(repo, far)
    repo.ok("push")
    return repo
