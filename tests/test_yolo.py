"""The `yolo` source: data YAML, folders and label files."""

import pytest
from box_support import SIZE, add_images, objects, refusal, source
from support import picture

ROW = "0 0.5 0.5 0.5 0.5\n"
BOX = (50, 25, 150, 75)


@pytest.fixture
def yolo(repo):
    add_images(repo, "images/train/a.jpg", "images/train/b.jpg")
    repo.write("labels/train/a.txt", ROW)
    repo.write("data.yaml", "train: images/train\nnames: [cat, dog]\n")
    repo.configure(source("yolo", "data.yaml"))
    return repo


def test_yolo_rows_of_every_kind(yolo):
    rows = "\ufeff1 .5 .5 .5 .5 0.9\r\n\r\n0.0\t0,5\t0,5\t5e-1\t1.004\r\n1 0.1 0.2 0.4 0.2 0.3 0.6"
    yolo.write("labels/train/a.txt", rows)
    yolo.write("labels/train/gone.txt", ROW)
    a = [("dog", 2, *BOX), ("cat", 1, 50, 0, 150, 100), ("dog", 2, 20, 20, 80, 60)]
    assert objects(yolo) == {"train/a.jpg": a, "train/b.jpg": []}
    assert "1 label file with no image" in yolo.said and "gone.txt" in yolo.said
    yolo.configure(source("yolo", "data.yaml", 'unlabelled = "skip"'))
    assert objects(yolo) == {"train/a.jpg": a}


@pytest.mark.parametrize("names", ["[no, 007, 50, ~, 1e3]", "\n  0: no\n  1: 007\n  2: '50'\n  4: 1e3\n  3: ~"])
def test_yaml_names_stay_text(yolo, names):
    yolo.write("data.yaml", f"train: images/train\ntest:\nnc: 5\nnames: {names}\n")
    yolo.build()
    assert yolo.labels() == {"no": 1, "007": 2, "50": 3, "~": 4, "1e3": 5}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("data.yaml", "train: images/train\nnames: !!python/object/apply:print [ran]\n", "tags are never expanded"),
        ("data.yaml", BOMB + "train: images/train\nnames: *a60\n", "nested list"),
        ("data.yaml", "names: " + "[" * 5000, "more than 64 deep"),
        ("data.yaml", "train: images/train\nnames:\n  0: cat\n  0: dog\n", 'line 4: this YAML cannot be read ("0" is'),
        ("data.yaml", "train: images/train\nnc: 3\nnames: [cat]\n", "nc is 3"),
        ("data.yaml", "train: images/train\nval: images/val\nnames: [cat]\n", 'exclude = "val"'),
        ("data.yaml", "train: images/train\n", "no names"),
        ("data.yaml", "- a\n", "not a YOLO data file"),
        ("labels/train/a.txt", ROW + "2 .5 .5 .5 .5\n", "a.txt, line 2"),
        ("labels/train/a.txt", "0 100 50 40 40\n", "looks like pixel values"),
        ("labels/train/a.txt", "0 .5 .5 .5\n", "a row of 4 values"),
        ("labels/train/a.txt", "0 .5 .5 nan .5\n", "not a number"),
    ],
    ids=range(12),
)
def test_what_is_wrong_in_yolo_is_named(yolo, name, content, words):
    yolo.write(name, content)
    assert words in refusal(yolo)


def test_one_folder_serves_two_splits_and_a_split_needs_labels(yolo):
    add_images(yolo, "images/test/c.jpg")
    yolo.write("data.yaml", "train: &all images/train\nval: *all\ntest: images/test\nnames: [cat]\n")
    assert "has no label files" in refusal(yolo)
    yolo.configure(source("yolo", "data.yaml", 'exclude = ["test", "b.jpg"]'))
    yolo.build()
    assert yolo.splits() == {"train/a.jpg": "train", "val/a.jpg": "val"}
    yolo.configure(source("yolo", "data.yaml", 'include = "test"\nlabelled = false'))
    assert objects(yolo) == {"test/c.jpg": []}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("train: ../train/images", "train/a.jpg"),
        ("path: ../datasets/elsewhere\ntrain: train\\images", "train/a.jpg"),
        ("train: /content/drive/set/train/images", "train/a.jpg"),
        ("train: [train/images]", "train/a.jpg"),
        ("train: list.txt", "train/train/images/a.jpg"),
    ],
)
def test_yolo_paths_as_exports_write_them(repo, tmp_path, settings, key):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.jpg").write_bytes(picture("a", size=SIZE))
    repo.write("set/train/labels/a.txt", ROW)
    (repo.dataset / "set/train/images").symlink_to(tmp_path / "photos")
    repo.write("set/list.txt", "./train/images/a.jpg\n")
    repo.write("set/data.yaml", settings + "\nnames: [cat]\n")
    repo.configure(source("yolo", "set/data.yaml"))
    assert objects(repo) == {key: [("cat", 1, *BOX)]}


@pytest.mark.parametrize(
    ("image", "label", "classes", "key", "split"),
    [
        ("a.jpg", "a.txt", "classes.txt", "a.jpg", "train"),
        ("images/a.jpg", "labels/a.txt", "labels/classes.txt", "a.jpg", "train"),
        ("images/val/a.jpg", "labels/val/a.txt", "classes.txt", "val/a.jpg", "val"),
    ],
)
def test_a_folder_with_classes_txt(repo, image, label, classes, key, split):
    add_images(repo, f"set/{image}")
    repo.write(f"set/{label}", ROW)
    repo.write(f"set/{classes}", "big cat\r\ndog\r\n")
    repo.configure(source("yolo", "set"))
    assert objects(repo, split) == {key: [("big cat", 1, *BOX)]}
    assert "left out" not in repo.said


def test_a_glob_of_yolo_folders_joins_classes_by_name(repo):
    for folder, names in (("one", "cat\ndog\n"), ("two", "dog\ncat\n")):
        add_images(repo, f"sets/{folder}/a.jpg")
        repo.write(f"sets/{folder}/a.txt", ROW)
        repo.write(f"sets/{folder}/classes.txt", names)
    repo.configure(source("yolo", "sets/*"))
    assert objects(repo) == {"one/a.jpg": [("cat", 1, *BOX)], "two/a.jpg": [("dog", 2, *BOX)]}


def test_yolo_poses_give_keypoints(yolo):
    yolo.write("data.yaml", "train: images/train\nnames: [cat]\nkpt_shape: [2, 3]\n")
    yolo.write("labels/train/a.txt", "0 .5 .5 .5 .5 .5 .25 2 0 0 0\n")
    assert objects(yolo)["train/a.jpg"] == [("cat", 1, *BOX)]
    assert {key: r["object/keypoint/y"] for key, r in yolo.by_key().items()} == {
        "train/a.jpg": [0.25, 0],
        "train/b.jpg": [],
    }


def test_a_new_label_file_rewrites_one_shard(yolo):
    yolo.configure(source("yolo", "data.yaml", "[shards]\ncount = 2"))
    yolo.build()
    yolo.write("labels/train/a.txt", "0 0.500000 0.500000 0.500000 0.500000\r\n")
    assert yolo.build() == []
    yolo.write("labels/train/b.txt", ROW)
    assert len(yolo.build()) == 1


def test_a_darknet_export_is_found_by_init(repo):
    for split in ("train", "valid"):
        add_images(repo, f"x/{split}/a.jpg")
        repo.write(f"x/{split}/a.txt", "1" + ROW[1:])
        repo.write(f"x/{split}/_darknet.labels", "cat\ndog")
    repo.ok("init", repo.dataset / "x")
    assert objects(repo, "train") == objects(repo, "valid") == {"a.jpg": [("dog", 2, *BOX)]}


def test_init_leaves_out_a_test_folder_that_the_export_names_but_lacks(repo):
    add_images(repo, "x/train/images/a.jpg")
    repo.write("x/train/labels/a.txt", ROW)
    repo.write("x/data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [cat]\n")
    assert "left out the test split" in repo.ok("init", repo.dataset / "x")
    assert objects(repo) == {"train/a.jpg": [("cat", 1, *BOX)]}
