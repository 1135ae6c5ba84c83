"""A build with caches gives what one without them would."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from typing import get_args

import pytest
from support import FOLDERS, HANG, PROJECT, SKIP, Repo, mentions, picture
from support.boxes import source

from tfbuild.commands.build import Build
from tfbuild.dataset import Dataset
from tfbuild.executors import create_executor
from tfbuild.fs import stamps
from tfbuild.index.files import open_index
from tfbuild.listener import Listener, Progress
from tfbuild.scan import code
from tfbuild.scan.index_table import Column, IndexTable
from tfbuild.store import Store


def test_a_new_text_upstream_reaches_the_images_beside_it(repo, settled):
    upstream = Repo(repo.root, "up")
    upstream.fill(["cat"], ["up"])
    upstream.configure(FOLDERS)
    repo.fill(["cat"], range(3))
    repo.configure(FOLDERS + source("dataset", "up"))
    repo.build()
    upstream.configure(FOLDERS + '[labels]\nnames = { cat = "House cat" }\n')
    repo.build()
    assert {record["class/text"][0] for record in repo.records()} == {b"House cat"}


@pytest.mark.parametrize("name", ["batch.2", "batch.jpg"])
def test_a_folder_in_place_of_a_file_is_seen(repo, settled, name):
    repo.fill(["cat"], [1])
    file = repo.write(f"images/cat/{name}", picture("old"))
    repo.configure(FOLDERS)
    repo.build()
    file.unlink()
    repo.write(f"images/cat/{name}/new.jpg", picture("new"))
    repo.build()
    assert sorted(repo.by_key()) == ["cat/1.jpg", f"cat/{name}/new.jpg"]


def test_a_folder_in_place_of_a_links_target_is_seen(repo, settled):
    repo.fill(["cat"], [1])
    target = repo.write("elsewhere", picture("old"))
    (repo.images / "cat/link.jpg").symlink_to(target)
    repo.configure(SKIP + FOLDERS)
    repo.build()
    target.unlink()
    repo.write("elsewhere/new.jpg", picture("new"))
    repo.build()
    assert sorted(repo.by_key()) == ["cat/1.jpg", "cat/link.jpg/new.jpg"]
    repo.ok("verify")


def test_images_are_checked_again_once_a_decoder_is_installed(repo, settled, opened, tmp_path, monkeypatch):
    repo.fill(["cat"], [1])
    bad = repo.write("images/cat/2.jpg", b"no image")
    repo.configure(SKIP + FOLDERS)
    repo.build()
    opened.clear()
    repo.build()
    assert str(bad) not in opened
    (tmp_path / "pillow_heif.py").write_text("raise ImportError")
    monkeypatch.delitem(sys.modules, "pillow_heif", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    repo.build()
    assert str(bad) in opened


def test_an_upgrade_that_rewords_a_reason_changes_no_index(built, tmp_path):
    built.write("images/cat/empty.jpg", b"")
    built.reconfigure("[[source]]", 'on_error = "skip"\n[[source]]')
    built.build()
    before = built.index()
    reworded = (
        "import sys, tfbuild.cli, tfbuild.model.problems as problems\n"
        "problems.Problem.sentence = lambda *arguments: 'in other words'\n"
        "sys.exit(tfbuild.cli.main())"
    )
    for command in ("verify", "clean", "build"):
        subprocess.run([sys.executable, "-c", reworded, command], cwd=built.root, check=True, timeout=HANG)
    assert built.index() == before


def test_an_upgrade_reads_the_sources_again_and_no_image(built, settled, opened, monkeypatch):
    built.build()
    monkeypatch.setattr("tfbuild.scan.scanner.code_hash", lambda: "of a release with a new planner")
    monkeypatch.setenv("TFBUILD_EXPLAIN", "1")
    opened.clear()
    assert built.build() == [] and "reading" not in built.said
    monkeypatch.setattr("tfbuild.scan.scanner.code_hash", lambda: "of a release with a new parser")
    monkeypatch.setattr("tfbuild.scan.scanner.reading_code_hash", lambda: "of that parser")
    assert built.build() == []
    assert mentions(built.said, "images/cat", "tfbuild's code changed")
    assert not [path for path in opened if path.endswith(".jpg")]
    monkeypatch.setattr("tfbuild.scan.check.REVISION", -1)
    assert built.build() == []
    assert len({path for path in opened if path.endswith(".jpg")}) == 60


def test_an_edit_of_the_code_changes_its_hashes(tmp_path, monkeypatch):
    def after(module, line):
        with open(copy / module, "a") as file:
            file.write(line)
        return code.code_hash.__wrapped__(), code.reading_code_hash.__wrapped__()

    copy = shutil.copytree(PROJECT / "tfbuild", tmp_path / "tfbuild", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "__file__", str(copy / "scan/code.py"))
    edits = [("text.py", ""), ("text.py", "# why\n"), ("plan/splits.py", "x = 1\n"), ("formats/voc.py", "x = 1\n")]
    whole, reading = zip(*(after(*edit) for edit in edits), strict=True)
    assert len(set(whole)) == 4 and reading[0] == reading[1] == reading[2] != reading[3]


@pytest.mark.parametrize("harm", ["delete from entry", "update entry set value = x'91'", "update entry set value = 7"])
@pytest.mark.parametrize("change", ["an image is added", "a shard is lost"])
def test_any_damaged_value_in_the_store_costs_only_time(repo, settled, monkeypatch, harm, change):
    monkeypatch.setattr("tfbuild.fs.disk.sync", lambda descriptor: None)
    repo.fill(["cat", "dog"], range(2))
    repo.configure(FOLDERS)
    repo.build()
    repo.fill(["dog"], [2])
    repo.build()
    repo.fill(["cat"], [2]) if change == "an image is added" else repo.shards()[0].unlink()
    saved = shutil.copytree(repo.out, repo.root / "saved")
    repo.build()
    expected = repo.digests(), repo.index()
    with closing(sqlite3.connect(saved / ".tfbuild/store.sqlite")) as store:
        rows = store.execute("select rowid from entry").fetchall()
    assert len(rows) > 10
    for row in rows:
        shutil.rmtree(repo.out)
        shutil.copytree(saved, repo.out)
        with closing(sqlite3.connect(repo.out / ".tfbuild/store.sqlite")) as store, store:
            store.execute(f"{harm} where rowid = ?", row)
        assert not repo.status()["problems"]
        repo.build()
        assert (repo.digests(), repo.index()) == expected


def test_the_store_keeps_only_what_is_in_use(built, settled):
    def entries():
        with closing(sqlite3.connect(built.out / ".tfbuild/store.sqlite")) as store:
            return store.execute("select count(*) from entry").fetchone()

    counts = set()
    for number in range(4):
        built.write("images/cat/7.jpg", picture(number))
        (built.images / f"dog/{number}.jpg").rename(built.images / f"dog/new{number}.jpg")
        built.build()
        counts.add(entries())
    assert len(counts) == 1


def test_an_edit_that_restores_size_and_mtime_is_seen(built, settled):
    path = built.write("images/cat/7.jpg", picture("a").ljust(2000, b"\0"))
    built.build()
    before = path.stat()
    path.write_bytes(picture("b").ljust(2000, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(built.build()) == 1


def test_unchanged_images_are_not_read_again(built, settled, opened):
    built.build()
    opened.clear()
    built.write("images/cat/new.jpg", picture("new"))
    assert len(built.build()) == 1
    assert {path for path in opened if path.endswith(".jpg")} == {str(built.images / "cat/new.jpg")}
    opened.clear()
    built.build()
    assert not [path for path in opened if path.endswith((".jpg", ".jsonl")) or "-of-0" in path]


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(built, monkeypatch):
    tick = time.time_ns()

    class Coarse:
        def __init__(self, status):
            self.st_size, self.st_ino, self.st_mtime_ns, self.st_ctime_ns = status.st_size, status.st_ino, tick, tick

    def coarse_stamps(root, paths):
        return b"".join(stamps.stamp_of(Coarse(os.stat(os.path.join(root, p)))) for p in paths.split(b"\0"))

    monkeypatch.setattr("tfbuild.fs.stamps.file_stamps", coarse_stamps)
    monkeypatch.setattr(time, "time_ns", lambda: tick + 1_900_000_000)
    for seed in "ab":
        built.write("images/cat/7.jpg", picture(seed).ljust(2000, b"\0"))
        assert len(built.build()) == 1


class Interrupting(Listener, Progress):
    """Presses Ctrl-C when the checks of the images end, before the scan saves its result."""

    def progress(self, *arguments):
        return self

    def close(self):
        raise KeyboardInterrupt


def test_an_interrupted_scan_keeps_its_checks(repo, settled, opened):
    repo.fill(["a", "b", "c", "d"], range(2))
    repo.configure(FOLDERS)
    with pytest.raises(KeyboardInterrupt):
        Build(Dataset.load(repo.dataset), create_executor(), Interrupting()).run()
    opened.clear()
    assert len(repo.status()["added"]) == 8
    assert not [path for path in opened if path.endswith(".jpg")]


def test_a_build_clears_away_the_caches_of_earlier_releases(built):
    state = built.out / ".tfbuild"
    files = {path for path in state.rglob("*") if path.is_file()}
    for name in ("cache/summary", "audit/signatures", "remote", "sources/files/0123"):
        (state / name).parent.mkdir(parents=True, exist_ok=True)
        (state / name).write_bytes(b"old")
    assert built.build() == []
    assert {path for path in state.rglob("*") if path.is_file()} == files


@pytest.mark.parametrize("old, new", [("cat/1.jpg", "cat/one.jpg"), ("cat/1.jpg", "dog/moved.jpg"), ("owl", "bird")])
def test_a_file_that_moved_is_not_decoded_again(built, settled, old, new):
    built.build()
    (built.images / old).rename(built.images / new)
    built.write("images/cat/new.jpg", picture("new"))
    decoded = []

    def watch(frame, event, argument):
        if event == "call" and frame.f_code.co_name in ("check_pixels", "whole_preview"):
            decoded.append(frame.f_locals["data"])

    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        built.build()
    finally:
        sys.setprofile(None), threading.setprofile(None)
    assert decoded == [picture("new")] and any(key.startswith(new) for key in built.by_key())


def test_another_file_of_the_same_size_and_time_is_checked(built, settled):
    built.build()
    old = built.images / "cat/1.jpg"
    status, data = old.stat(), old.read_bytes()
    old.unlink()
    os.utime(built.write("images/dog/other.jpg", data[:200].ljust(len(data), b"\0")), ns=(0, status.st_mtime_ns))
    assert "other.jpg" in built.fails("build")


@pytest.mark.parametrize("settings", ["", "[splits]\ntrain = 0.5\ntest = 0.5\ngroup = '(.)\\.jpg'\n"])
def test_the_columns_of_a_changed_list_are_those_of_its_lines(repo, settings):
    def columns(store):
        table = IndexTable(open_index(repo.out), store, Dataset.load(repo.dataset).config.splits, "")
        return [table.signatures(), *(table.column(name).tolist() for name in get_args(Column))]

    repo.configure(FOLDERS + settings)
    with closing(Store(None)) as kept:
        for numbers in (range(12), range(12, 14), range(14, 15)):
            repo.fill("ab", numbers)
            (repo.images / f"a/{numbers[0] // 2}.jpg").unlink()
            repo.build()
            with closing(Store(None)) as empty:
                assert columns(kept) == columns(empty)
