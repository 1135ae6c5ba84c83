"""What users have stored stays valid. If a test here fails, the fixture is right and the code is wrong."""

import shutil

import pytest
from support import PROJECT, Repo


@pytest.fixture(params=["folders", "boxes"])
def stored(request, tmp_path):
    """A dataset that was built with index format 1, shards and all."""
    return Repo(shutil.copytree(PROJECT / "tests/fixtures/format1", tmp_path / "repo"), request.param)


def files(repo):
    return {path: path.read_bytes() for path in repo.out.rglob("*") if path.is_file() and ".tfbuild" not in path.parts}


def test_format_1_is_up_to_date(stored):
    before = files(stored)
    assert stored.shards()
    assert stored.status()["up_to_date"]
    stored.ok("verify", "--decode")
    assert stored.build() == []
    assert files(stored) == before


def test_the_golden_shards_are_written_again_byte_for_byte(stored):
    before = files(stored)
    stored.ok("clean")
    assert len(stored.build()) >= 2
    assert files(stored) == before
