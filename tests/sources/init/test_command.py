"""What `init` writes and says, and the calls that it refuses."""

import pytest
from support import FOLDERS, Repo
from support.downloads import (
    PETS,
    rows,
    split_folders,
    voc_xml,
)


def test_it_says_what_it_found_and_what_to_run(new):
    new.photos("images/{n}.jpg", range(4))
    for n in range(3):
        new.put(f"annotations/{n}.xml", voc_xml(n))
    new.put("training/map.pbtxt", 'item { id: 1 name: "dog" } item { id: 7 name: "cat" }')
    said = new.ok("init", "zoo")
    for words in ("Pascal VOC XML in zoo/annotations", "3 images with 3 boxes in 2 classes (cat, dog)", "\n  doit "):
        assert words in said
    assert "1 image will not be used: zoo/images/3.jpg" in said
    new.build()
    assert (new.root / "datasets/zoo/records/labels.txt").read_text() == "1:dog\n7:cat\n"


def test_the_commented_settings_work(new):
    new.photos("{pet}/{n}.jpg", range(20))
    new.init()
    text = (new.dataset / "dataset.toml").read_text()
    new.configure("\n".join(line.removeprefix("# ") if set("=[") & set(line) else line for line in text.splitlines()))
    new.build()
    assert new.counts() == {"train": 16, "val": 2, "test": 2}


@pytest.mark.parametrize("pattern", ["{pet}/{n}.jpg", "train/{pet}/{n}.jpg"])
def test_inside_the_data_folder(new, pattern):
    new.photos(pattern, range(4))
    new.photos(pattern.replace("train", "test"), range(4, 6))
    new.root /= "zoo"
    new.out = new.root / "datasets/d/records"
    new.init(path=".")
    new.doit()
    assert (len(new.records()), new.labels()) == (6, {"cat": 0, "dog": 1})


def test_awkward_paths(new):
    folder = 'my "pets" [v1] \\u it\'s 猫'
    new.photos(folder + "/{pet}/{n}.jpg", range(2))
    (new.root / "zoo" / folder / "cat/loop").symlink_to("..")
    assert "datasets/my-pets-v1-u-it-s-猫/dataset.toml" in new.ok("init", f"zoo/{folder}")
    assert "+2 images" in new.ok("build")


def test_nothing_is_overwritten(repo):
    repo.fill(PETS, range(2))
    (repo.root / "dodo.py").write_text("# mine\n")
    assert "add this line to your dodo.py" in repo.ok("init", "datasets/d/images")
    assert 'path = "images"' in (repo.dataset / "dataset.toml").read_text()
    repo.configure(FOLDERS)
    assert "dataset.toml exists, and is kept" in repo.fails("init", "datasets/d/images", status=2)
    assert (repo.dataset / "dataset.toml").read_text() == FOLDERS
    assert (repo.root / "dodo.py").read_text() == "# mine\n"


def test_a_dataset_of_the_same_repo_from_a_subfolder(built):
    top, built.root = built.root, built.images
    built.ok("init", "..", "--name", "copy")
    built.ok("build")
    assert len(Repo(top, "copy").records()) == 60


def test_wrong_calls(new):
    assert "no folder or file zoo" in new.fails("init", "zoo", status=2)
    assert "is a URL" in new.fails("init", "ftp://127.0.0.1/zoo", status=2)
    (new.root / "zoo").mkdir()
    assert "zoo is empty" in new.fails("init", "zoo")
    split_folders(new)
    for name in ("../up", "a=b", ".hidden", ""):
        assert "cannot name a dataset" in new.fails("init", "zoo", "--name", name, status=2)
    assert "nothing in the coco format" in new.fails("init", "zoo", "--format", "coco")
    assert "--images is for annotations" in new.fails("init", "zoo", "--images", "zoo", status=2)
    assert [path.name for path in new.root.iterdir()] == ["zoo"]


def test_control_characters_in_a_path_are_escaped(new):
    new.photos("a\x1b\x7f\tb/{n}.jpg", range(2))
    new.put("labels.csv", rows("file,label", "{n}.jpg,{pet}", range(2)))
    new.init("--format", "table")
    assert new.settings()["source"][0]["images"] == "../../zoo/a\x1b\x7f\tb"
