import shutil
from collections import Counter

import pytest
from downloads import (
    CASES,
    COUNTS,
    PETS,
    Newcomer,
    coco_2017,
    coco_json,
    named_tables,
    other_output,
    pickles,
    roboflow_coco,
    roboflow_voc,
    roboflow_yolo,
    rows,
    split_folders,
    voc_devkit,
    voc_xml,
)
from support import FOLDERS, Repo, picture


@pytest.fixture
def new(tmp_path):
    return Newcomer(tmp_path / "new")


@pytest.mark.parametrize("arrange", CASES)
def test_what_init_writes_builds(new, arrange):
    arrange(new)
    before = new.files()
    new.init()
    assert new.files().keys() - before.keys() == {new.root / "dodo.py", new.dataset / "dataset.toml"}
    assert before.items() <= new.files().items()
    assert {source["format"] for source in new.settings()["source"]} == {CASES[arrange]}

    new.root = new.root.rename(new.root.with_name("moved"))  # the paths are relative
    new.out = new.root / "datasets/d/records"
    is_first_of_its_format = arrange is next(each for each in CASES if CASES[each] == CASES[arrange])
    new.doit() if is_first_of_its_format else new.build()
    if CASES[arrange] == "records":
        assert {name: split["records"] for name, split in new.index()["splits"].items()} == COUNTS
        return
    assert new.counts() == COUNTS
    texts = Counter(r.get("class/text", r.get("object/class/text", r.get("label")))[0] for r in new.records())
    assert texts == ({0: 4, 1: 3} if CASES[arrange] == "pickle" else {b"cat": 4, b"dog": 3})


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


def test_a_competition_with_namesakes_and_no_test_labels(new):
    new.photos("train_images/{n}.jpg", range(4))
    new.photos("test_images/{n}.jpg", range(2))
    new.put("train.csv", rows("image_id,breed", "{n},{pet}", range(4)).replace("breed", "label"))
    new.put("test.csv", rows("image_id", "{n}", range(2)))
    new.put("sample_submission.csv", rows("image_id,label", "{n},cat", range(2)))
    assert "test has no labels" in new.init()
    new.build()
    assert new.counts() == {"train": 4, "test": 2}
    test = new.by_key("test")["0.jpg"]
    assert (test["class/label"], test["encoded"]) == ([-1], [picture(("test_images/{n}.jpg", 0))])


def test_flat_validation_images_are_left_out_and_named(new):
    new.photos("train/{synset}/{n}.JPEG", range(4))
    new.photos("val/{n}.JPEG", range(2))
    new.photos("test/{n}.JPEG", range(1))
    assert "left out zoo/val, which has no class folders" in new.init()
    new.build()
    assert new.counts() == {"train": 4, "test": 1}


def test_a_partial_download_of_coco(new):
    coco_2017(new)
    shutil.rmtree(new.root / "zoo/train2017")
    (new.root / "zoo/annotations/instances_test2017.json").unlink()
    new.put("annotations/image_info_test2017.json", coco_json([6], annotations=None))
    assert "left out zoo/annotations/instances_train2017.json" in new.init()
    new.build()
    assert new.counts() == {"valid": 2, "test": 1}


def test_two_years_of_voc(new):
    voc_devkit(new)
    shutil.copytree(new.root / "zoo/VOCdevkit/VOC2007", new.root / "zoo/VOCdevkit/VOC2012")
    new.init()
    new.build()
    assert new.counts() == {split: 2 * count for split, count in COUNTS.items()}


def test_a_yolo_test_split_without_labels(new):
    roboflow_yolo(new)
    shutil.rmtree(new.root / "zoo/test/labels")
    assert "left out the test split" in new.init()
    new.build()
    assert new.counts() == {"train": 4, "valid": 2}


@pytest.mark.parametrize(
    ("arrange", "path", "counts"),
    [
        (coco_2017, "annotations/person_keypoints_valid2017.json", {"valid": 2}),
        (coco_2017, "annotations", COUNTS),
        (roboflow_coco, "valid/_annotations.coco.json", {"valid": 2}),
        (roboflow_yolo, "data.yaml", COUNTS),
        (named_tables, "lists/all.csv", {"train": 7}),
        (voc_devkit, "VOCdevkit/VOC2007/Annotations", COUNTS),
        (split_folders, "valid", {"valid": 2}),
        (pickles, "test.pkl", {"test": 1}),
        (other_output, "index.json", COUNTS),
    ],
)
def test_a_part_of_the_data_as_the_path(new, arrange, path, counts):
    arrange(new)
    new.init(path=f"zoo/{path}")
    new.build()
    assert new.counts() == counts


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


def test_where_it_cannot_tell_it_names_the_flag_and_writes_nothing(new):
    roboflow_voc(new)
    roboflow_coco(new)
    before = new.files()
    said = new.fails("init", "zoo", status=2)
    assert "--format coco" in said
    assert "--format voc" in said
    assert new.files() == before
    new.init("--format", "voc")
    new.build()
    assert new.counts() == COUNTS


@pytest.mark.parametrize("table", [rows("file,photographer", "{n}.jpg,Ann", range(6)), "file,label\n0.jpg,owl\n"])
def test_a_stray_table_does_not_outrank_class_folders(new, table):
    new.photos("{pet}/{n}.jpg", range(6))
    new.put("notes.csv", table)
    assert "--format folders" in new.fails("init", "zoo", status=2)


def test_two_versions_of_one_annotation(new):
    new.photos("images/{n}.jpg", range(2))
    for name in ("old.json", "new.json"):
        new.put(name, coco_json(range(2)))
    assert "zoo/new.json and zoo/old.json both describe 0.jpg" in new.fails("init", "zoo")


def test_annotations_that_are_still_in_git_lfs(new):
    new.photos("{pet}/{n}.jpg", range(2))
    new.put("boxes.json", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert "git lfs pull" in new.fails("init", "zoo")


def test_images_without_labels(new):
    new.photos("images/{n}.jpg", range(2))
    assert "--format folders takes the images with no labels" in new.fails("init", "zoo", status=2)
    new.init("--format", "folders")
    new.build()
    assert [record["class/label"] for record in new.records()] == [[-1], [-1]]


def test_images_far_away(new):
    new.photos("disk/photos/{n}.jpg", range(2))
    new.put("a/b/c/labels.csv", rows("file,label", "{n}.jpg,{pet}", range(2)))
    assert "--images" in new.fails("init", "zoo/a/b/c")
    new.init("--images", "zoo/disk/photos", path="zoo/a/b/c")
    new.build()
    assert new.counts() == {"train": 2}


def test_settings_that_need_mending_are_written_only_when_asked_for(new):
    new.photos("{n}.jpg", range(2))
    new.put("a.csv", rows("file,breed,colour", "{n}.jpg,{pet},red", range(2)))
    assert "--format table writes the settings all the same" in new.fails("init", "zoo")
    assert 'columns = { label = "breed" }' in new.init("--format", "table")
    new.reconfigure('format = "table"', 'format = "table"\ncolumns = { label = "breed" }')
    new.build()
    assert new.labels() == {"cat": 0, "dog": 1}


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
    assert "is a URL" in new.fails("init", "gs://bucket/zoo", status=2)
    (new.root / "zoo").mkdir()
    assert "zoo is empty" in new.fails("init", "zoo")
    split_folders(new)
    for name in ("../up", "a=b", ".hidden", ""):
        assert "cannot name a dataset" in new.fails("init", "zoo", "--name", name, status=2)
    assert "nothing in the coco format" in new.fails("init", "zoo", "--format", "coco")
    assert "--images is for annotations" in new.fails("init", "zoo", "--images", "zoo", status=2)
    assert [path.name for path in new.root.iterdir()] == ["zoo"]
