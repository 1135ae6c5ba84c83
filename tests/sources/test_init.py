import shutil
from collections import Counter

import pytest
from support import FOLDERS, Repo, picture, tensorflow
from support.downloads import (
    CASES,
    COUNTS,
    PETS,
    Newcomer,
    coco_2017,
    coco_json,
    darknet,
    food_101,
    named_tables,
    other_output,
    pickles,
    roboflow_coco,
    roboflow_voc,
    roboflow_yolo,
    rows,
    split_folders,
    ten_folds,
    tiny_imagenet,
    voc_devkit,
    voc_xml,
    yolo_with_classes,
)


@pytest.fixture
def new(tmp_path):
    return Newcomer(tmp_path / "new")


@pytest.mark.parametrize("arrange", CASES)
def test_what_init_writes_builds(new, arrange):
    arrange(new)
    before = new.files()
    said = new.init()
    assert ("did not use" in said) == (arrange is ten_folds)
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


def test_settings_that_need_correcting_are_written_only_when_asked_for(new):
    new.photos("{n}.jpg", range(2))
    new.put("a.csv", rows("file,breed,colour", "{n}.jpg,{pet},red", range(2)))
    assert "--format table writes the settings all the same" in new.fails("init", "zoo")
    assert 'columns = { label = "breed" }' in new.init("--format", "table")
    new.reconfigure('format = "table"', 'format = "table"\ncolumns = { label = "breed" }')
    new.build()
    assert new.labels() == {"cat": 0, "dog": 1}


def test_tiny_imagenet(new):
    tiny_imagenet(new)
    assert "warning" not in new.init()
    new.build()
    assert new.counts() == {"train": 4, "val": 2, "test": 1}
    found = {r["filename"][0]: (r["class/label"][0], r["class/text"][0]) for r in new.records("val")}
    assert found == {b"val_4.JPEG": (2, b"cat"), b"val_5.JPEG": (1, b"dog, hound")}
    assert new.records("test")[0]["class/label"] == [-1]


def test_of_several_folds_the_first_is_taken(new):
    ten_folds(new)
    assert "zoo/labels/test10.txt" in new.init()
    new.build()
    assert (set(new.by_key("valid")), set(new.by_key("test"))) == ({"cat/4.jpg", "dog/5.jpg"}, {"cat/6.jpg"})


def test_lists_beside_the_path(new):
    food_101(new)
    new.init(path="zoo/food-101/images")
    new.build()
    assert new.counts() == COUNTS


@pytest.mark.parametrize(
    ("lists", "counts"),
    [
        ({"testing_list.txt": [6], "dev.txt": [4, 5]}, {"train": 4, "val": 2, "test": 1}),
        ({"trainval.txt": range(6), "test.txt": [6]}, {"train": 6, "test": 1}),
        ({"train_a.lst": [0, 1], "train_b.lst": [2, 3, 4], "TEST.csv": [5, 6]}, {"train": 5, "test": 2}),
    ],
)
def test_other_sets_of_lists(new, lists, counts):
    new.photos("{pet}/{n}.jpg", range(7))
    for name, numbers in lists.items():
        new.put(name, rows("", "{pet}/{n}.jpg", numbers))
    assert "warning" not in new.init()
    new.build()
    assert new.counts() == counts


def test_the_numbers_in_lists_become_the_ids(new):
    new.photos("images/{pet}/{n}.jpg", range(3))
    new.put("train.txt", "cat/0.jpg 7\ndog/1.jpg 3\n")
    new.put("test.txt", "cat/2.jpg 7\n")
    new.init()
    new.build()
    assert new.labels() == {"cat": 7, "dog": 3}


def test_lists_whose_labels_differ_from_the_folders_are_tables(new):
    new.photos("images/{pet}/{n}.jpg", range(4))
    new.put("train.txt", "images/cat/0.jpg young\nimages/cat/2.jpg old\nimages/dog/1.jpg old\n")
    new.put("test.txt", "images/dog/3.jpg young\n")
    new.init()
    new.build()
    assert (new.counts(), set(new.labels())) == ({"train": 3, "test": 1}, {"old", "young"})


def test_a_list_that_the_format_cannot_use_is_named(new):
    new.photos("images/{n}.jpg", range(3))
    new.put("boxes.json", coco_json(range(3)))
    new.put("splits/val.txt", "2.jpg\n")
    new.put("train_log.csv", "epoch,loss\n0,0.5\n1,0.25\n")
    new.put("val_log.csv", "0,0.5\n1,0.25\n")
    said = new.init()
    assert "did not use zoo/splits/val.txt," in said
    assert "log.csv" not in said


def test_darknet_without_its_validation_list(new):
    darknet(new)
    (new.root / "zoo/data/valid.txt").unlink()
    assert "left out valid" in new.init()
    new.build()
    assert new.counts() == {"train": 4, "test": 1}


def test_darknet_whose_validation_list_is_called_test(new):
    darknet(new)
    (new.root / "zoo/data/valid.txt").unlink()
    new.put("data/obj.data", "train = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n")
    assert "did not use" not in new.init()
    new.build()
    assert new.counts() == {"train": 4, "valid": 1}


def test_a_table_of_boxes_outranks_class_folders_with_lists(new):
    food_101(new)
    new.put("boxes.csv", rows("file,class,xmin,ymin,xmax,ymax", "{pet}/{n}.jpg,{pet},2,2,12,8", range(7)))
    assert "meta/test.txt" in new.init()
    assert new.settings()["source"][0]["format"] == "table"


def boxed(new, bboxes):
    new.photos("{n}.jpg", [0])
    images = [{"id": 0, "file_name": "0.jpg", "width": 24, "height": 16}]
    annotations = [{"id": id, "image_id": 0, "category_id": 1, "bbox": bbox} for id, bbox in enumerate(bboxes)]
    new.put("boxes.json", coco_json([0], images=images, annotations=annotations))


@pytest.mark.parametrize(("bbox", "right_edges"), [([2, 2, 10, 0], [0.5]), ([2, 2, 40, 6], [0.5, 1.0])])
def test_a_few_invalid_boxes_get_the_setting(new, bbox, right_edges):
    boxed(new, [[2, 2, 10, 6], bbox])
    assert '1 of 2 boxes, in 0.jpg), and wrote [boxes] invalid = "clip"' in new.init()
    new.build()
    assert new.records()[0]["object/bbox/xmax"] == right_edges


def test_corners_in_place_of_sizes_are_not_clipped(new):
    boxed(new, [[14 + n, 2, 22, 6] for n in range(4)])
    assert "a build will stop at invalid boxes (4 of 4" in new.init()
    assert "boxes" not in new.settings()


def test_valid_boxes_get_no_setting(new):
    yolo_with_classes(new)
    new.put("labels/train/0.txt", "0 0.5 0.5 1.000001 1\n")
    new.init()
    assert "boxes" not in new.settings()


@pytest.mark.parametrize(
    ("heading", "cell", "kind"),
    [
        ("caption", "A pet number {n}", "captions"),
        ("label", "The {pet} number {n} sits on a mat.", "captions"),
        ("text", "a photo of my dog", "captions"),
        ("score", "0.{n}5", "fractions"),
        ("label", "{n}.25", "fractions"),
        ("label", '"[{{""x"": {n}, ""y"": 2}}]"', "JSON text"),
        ("EncodedPixels", "1 3 10 {n}", "lists of numbers"),
    ],
)
def test_a_column_that_holds_no_classes(new, heading, cell, kind):
    new.photos("images/{n}.jpg", range(4))
    new.put("a.csv", rows(f"image,{heading}", "{n}.jpg," + cell, range(4)))
    assert f'column "{heading}" of zoo/a.csv holds {kind}' in new.fails("init", "zoo")
    assert kind in new.init("--format", "table")


@pytest.mark.parametrize(
    ("header", "row", "advice"),
    [
        ("file,caption,score,breed", "{n}.jpg,A {pet} on mat {n},0.{n}5,{pet}", 'columns = { label = "breed" }'),
        ("file,file_size,region_id,shape", "{n}.jpg,52{n}1,0,{{}}", "none looks like classes"),
        ("file,cat,dog", "{n}.jpg,{id},1", "a column of 0 and 1 for each class"),
        ("", "{n}.jpg,0.{n}5,{pet}", "columns = { label = 3 }"),
    ],
)
def test_only_a_column_of_classes_is_advised(new, header, row, advice):
    new.photos("{n}.jpg", range(4))
    new.put("a.csv", rows(header, row, range(4)))
    said = new.fails("init", "zoo")
    assert advice in said
    assert said.count("columns = ") == advice.count("columns = ")


def test_ids_under_unusual_headings(new):
    new.photos("train_images/a{n}f.png", range(4))
    new.photos("test_images/b{n}f.png", range(2))
    new.put("train.csv", "id_code,diagnosis\na0f,10\na1f,2\na2f,4\na3f,2\n")
    new.put("test.csv", rows("id_code", "b{n}f", range(2)))
    assert "ids = true" in new.init()
    new.build()
    assert [record["class/label"][0] for _, record in sorted(new.by_key("train").items())] == [10, 2, 4, 2]
    assert new.counts() == {"train": 4, "test": 2}


@pytest.mark.parametrize("cell", ["199{n}", "00{n}"])
def test_years_and_codes_stay_names(new, cell):
    new.photos("{n}.jpg", range(2))
    new.put("a.csv", rows("file,model", "{n}.jpg," + cell, range(2)))
    new.init()
    assert "ids" not in new.settings()["source"][0]


@pytest.mark.parametrize(
    ("layout", "images", "file", "text"),
    [
        ("KITTI", "training/image_2", "training/label_2/0.txt", "Car 0.00 0 -1.5 2 2 12 8 1.5 1.6 3.9 1 1 8 0.01\n"),
        ("DOTA", "train/images", "train/labelTxt/0.txt", "imagesource:x\ngsd:0.1\n2 2 9 2 9 8 2 8 small-vehicle 0\n"),
        ("Keras-YOLO", "train", "train/_annotations.txt", "0.jpg 2,2,12,8,0 3,3,9,9,1\n1.jpg\n"),
        ("Keras-YOLO", "photos", "train.txt", "photos/0.jpg 2,2,12,8,0\nphotos/1.jpg 2,2,12,8,1\n"),
        ("img2dataset", "00000", "00000/000000001.txt", "A cat on a mat"),
        ("CUB", "images/{pet}", "train_test_split.txt", "1 0\n2 1\n"),
    ],
)
def test_a_layout_that_cannot_be_read_is_named(new, layout, images, file, text):
    new.photos(images + "/{n}.jpg", range(2))
    new.put("images.txt", "1 cat/0.jpg\n2 dog/1.jpg\n")
    new.put(file, text)
    new.photos("00000/00000000{n}.jpg", [1] if layout == "img2dataset" else [])
    assert f"zoo/{file} is in the {layout} layout" in new.fails("init", "zoo")
    new.put("boxes.json", coco_json(range(2)))
    assert layout in new.init()
    assert new.settings()["source"][0]["format"] == "coco"


@pytest.mark.parametrize("folders", [("testing/image_2",), ("image_2", "image_3"), ("images_001", "images_002")])
def test_folders_of_a_camera_are_no_classes(new, folders):
    for folder in folders:
        new.photos(folder + "/{n}.jpg", range(2))
    assert "takes the images with no labels" in new.fails("init", "zoo", status=2)


def test_most_images_missing(new):
    new.photos("images/{n}.jpg", range(2))
    new.put("annotations/instances.json", coco_json(range(5)))
    assert "such as 2.jpg, 3.jpg, 4.jpg" in new.fails("init", "zoo")
    assert "3 bad examples" in new.init("--format", "coco")
    new.reconfigure("# on_error", "on_error")
    new.build()
    assert new.counts() == {"train": 2}


def test_a_tensorboard_log_is_no_record_file(new):
    from tensorflow.core.util.event_pb2 import Event

    (new.root / "zoo").mkdir()

    def write(name, payload):
        with tensorflow().io.TFRecordWriter(str(new.root / "zoo" / name)) as writer:
            writer.write(payload)

    for name in ("events.out.tfevents.1700000000.host", "renamed.log"):
        write(name, Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
    assert "TensorBoard log" in new.fails("init", "zoo", status=2)
    write("pets.tfrecord", b"payload")
    new.init()
    assert [source["path"] for source in new.settings()["source"]] == ["../../zoo/pets.tfrecord"]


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
