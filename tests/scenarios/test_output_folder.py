"""`output` puts the shards in a folder outside the dataset."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import FOLDERS, Repo


def test_output_holds_the_shards_and_a_copy_of_the_index(built, tmp_path):
    digests, far = built.digests(), tmp_path / "far" / "away"
    built.configure(f'output = "{far}"\n' + (built.dataset / "dataset.toml").read_text())
    built.build()
    assert not built.shards()
    assert sorted(path.name for path in far.glob("*-of-*")) == list(digests)
    built.fill(["ant"], range(9))
    built.build()
    for name in ("index.json", "labels.txt", "index/train-00006.jsonl"):
        assert (far / name).read_bytes() == (built.out / name).read_bytes()
    built.ok("verify")
    rival = Repo(built.root, "rival")
    rival.fill(["cat"], [0])
    rival.configure(f'output = "{far}"\n' + FOLDERS)
    assert 'belongs to the dataset "d"' in rival.fails("build", "rival")


def test_output_on_another_file_system(built):
    folders = filter(os.path.isdir, ("/dev/shm", tempfile.gettempdir()))
    if not (others := [each for each in folders if os.stat(each).st_dev != built.root.stat().st_dev]):
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir=others[0]) as far:
        built.configure(f'output = "{far}"\n' + (built.dataset / "dataset.toml").read_text())
        for classes in (["ant"], ["bee"]):
            built.fill(classes, range(10))
            built.build()
        built.ok("verify", "--decode")
        assert len(list(Path(far).glob("train*"))) == 8


@pytest.mark.parametrize("name", ["labels.txt", "train-00000-of-00006", "index/train-00000.jsonl"])
def test_an_index_does_not_claim_files_in_a_new_output(built, name):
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
