"""The helper processes that stat the files of a large dataset, and what happens when they fail."""

import os
import sys

import pytest

from tfbuild.fs import stamps
from tfbuild.fs.local_disk import LOCAL_DISK
from tfbuild.model.examples import Example
from tfbuild.scan.cache import Cache, Chunk, Rows
from tfbuild.scan.stat_pool import StatPool

CHUNKS, ROWS = 6, 4_000  # enough files for helpers to be started
ANSWERS_IN_PART = "print(end='\\1')"


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """Probes chunks, of which 1 and 4 have changed. Returns the changed ones, and those examined in this process."""
    root, cache, chunks = os.fsencode(tmp_path), Cache(tmp_path / "cache", read=False, write=True), []
    for name in map(str, range(CHUNKS)):
        (tmp_path / name).write_text("old")
        rows = Rows([Example(name, name)] * ROWS, [None] * ROWS, stamps.file_stamp(tmp_path / name) * ROWS)
        chunks.append((root, cache.put(rows, Chunk())))
    (tmp_path / "1").write_text("longer")
    (tmp_path / "4").unlink()
    examined_here, real = [], stamps.file_stamps

    def counting(root, paths):
        examined_here.append(int(paths[:1]))
        return real(root, paths)

    monkeypatch.setattr(stamps, "file_stamps", counting)

    def run():
        pool = StatPool(cache.folder, chunks, system=LOCAL_DISK, threads=2)
        return [at for at, chunk in enumerate(chunks) if pool.is_touched(*chunk)], examined_here

    return run


def test_the_helpers_do_all_the_work(probe):
    assert probe() == ([1, 4], [])


@pytest.mark.parametrize("failure", ["cannot start", "exits at once", "answers in part"])
def test_this_process_takes_over_from_a_failed_helper(probe, tmp_path, monkeypatch, failure):
    helper = tmp_path / "helper.py"
    helper.write_text(ANSWERS_IN_PART if failure == "answers in part" else "")
    monkeypatch.setattr(stamps, "__file__", str(helper))
    if failure == "cannot start":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert probe() == ([1, 4], list(range(CHUNKS)))
