"""A build with caches gives what one without them would."""

import subprocess
import sys

import pytest
from support import FOLDERS, HANG, PROJECT, Repo, picture
from support.boxes import source

from tfbuild.scan import cache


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


def test_images_are_checked_again_once_a_decoder_is_installed(repo, settled, opened, tmp_path, monkeypatch):
    repo.fill(["cat"], [1])
    bad = repo.write("images/cat/2.jpg", b"no image")
    repo.configure('on_error = "skip"\n' + FOLDERS)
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


def test_an_edit_of_the_code_empties_the_cache(built, tmp_path):
    def cache_key():
        program = "from tfbuild.scan.installation import installation_hash; print(installation_hash())"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "copy", timeout=HANG)

    subprocess.run(["cp", "-r", PROJECT / "tfbuild", Repo(tmp_path / "copy").root], check=True)
    before = cache_key()
    assert cache_key() == before
    with open(tmp_path / "copy/tfbuild/text.py", "a") as file:
        file.write("# edited\n")
    assert cache_key() != before


def test_rows_of_another_shape_are_an_empty_cache(tmp_path):
    rows = cache.Cache(tmp_path, read=True, write=True)
    chunk = rows.put(cache.Rows([], b"", ["no check"]))
    with pytest.raises(cache.DamagedChunk):
        rows.rows(chunk)
