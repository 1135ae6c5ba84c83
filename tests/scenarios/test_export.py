"""`tfbuild export` writes the built dataset for other tools, and `init` reads it back."""

import json
import shutil

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import FOLDERS, Repo, exif, mentions, picture
from support.boxes import source
from support.curation import HALVES, photo, settings, sound, write_coco, write_voc
from support.masks import png, stripes
from support.remotes import add_remote, files_in

from tfbuild.model.names import SHARD_ENDINGS

POSE = {"keypoints": [12, 15, 2, 0, 0, 0], "segmentation": [[10, 10, 50, 10, 30, 40]], "area": 600}


def export(repo, format, *flags):
    """Returns the files. What it printed is in `repo.said`."""
    repo.said = repo.ok("export", "--format", format, "--to", "out", *flags)
    return files_in(repo.root / "out")


def numbers(row):
    return [round(float(each), 6) for each in row.split()]


def read_back(repo):
    twin = Repo(repo.root.with_name("twin"))
    twin.ok("init", repo.root / "out", "--name", "d")
    twin.build()
    return twin


@pytest.fixture
def poses(repo):
    """Two files that both number their images from 1, as a train and a test file often do."""
    for split, seeds in (("train", range(3)), ("test", range(3, 5))):
        write_coco(repo, split, seeds, **POSE)
    repo.configure(
        "".join(source("coco", f"{s}/annotations.json", f'split = "{s}"\nmasks = true') for s in ("train", "test"))
    )
    repo.build()
    return repo


@pytest.mark.parametrize("task", ["bbox", "segm"])
def test_the_original_annotations_score_fully_against_coco(poses, task):
    export(poses, "coco")
    truth = COCO(poses.root / "out/test.json")
    original = json.loads((poses.dataset / "test/annotations.json").read_text())["annotations"]
    found = truth.loadRes([each | {"score": 1} for each in original])
    (scoring := COCOeval(truth, found, task)).evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
    assert {(*each["keypoints"], each["num_keypoints"]) for each in truth.anns.values()} == {(*POSE["keypoints"], 1)}


def test_coco_comes_back_with_masks_and_keypoints_and_needs_no_source(poses):
    for split in ("train", "test"):
        shutil.rmtree(poses.dataset / split)
    assert export(poses, "coco")["test/3.jpg"] == photo(3)
    assert "left out" not in poses.said
    twin = read_back(poses)
    assert (twin.splits(), twin.labels()) == (poses.splits(), poses.labels())
    for key, record in poses.by_key().items():
        assert twin.by_key()[key] | {"source_id": 0} == record | {"source_id": 0}


def test_yolo_holds_keypoints_and_counts_the_rest(poses):
    write_coco(poses, "test", range(3, 5), iscrowd=1, **POSE)
    poses.build()
    files = export(poses, "yolo")
    assert mentions(poses.said, "left out", "2 crowd boxes", "5 masks")
    assert numbers(files["labels/train/0.txt"]) == [0, 0.15, 0.25, 0.2, 0.3, 0.06, 0.15, 2, 0, 0, 0]
    assert (files["labels/test/3.txt"], files["images/test/3.jpg"]) == (b"", photo(3))
    names = {0: "cat", 1: "unused 1", 2: "dog"}
    splits = {"train": "images/train", "val": None, "test": "images/test"}
    assert yaml.safe_load(files["data.yaml"]) == splits | {"kpt_shape": [2, 3], "names": names}
    ours, theirs = poses.by_key()["0.jpg"], read_back(poses).by_key("train")["train/0.jpg"]
    kept = [key for key in ours if any(word in key for word in ("bbox", "keypoint", "class"))]
    assert {key: theirs[key] for key in kept} == {key: ours[key] for key in kept}


def test_yolo_boxes_fit_a_photo_that_the_build_did_not_turn(repo):
    write_voc(repo, "voc/0", photo(0, exif=exif(3)), more="<difficult>1</difficult>")
    repo.configure(source("voc", "voc") + '[images]\norient = false\n[boxes]\nframe = "stored"\n')
    repo.build()
    assert numbers(export(repo, "yolo")["labels/train/0.txt"]) == [0, 0.8, 0.5, 0.2, 0.6]
    assert mentions(repo.said, "left out", "1 difficult flag")


def test_folders_come_back_with_their_splits_ids_and_renames(built):
    built.configure(settings(built) + '[labels]\nrename = { cat = "tiger" }\n')
    built.build()
    export(built, "folders")
    twin = read_back(built)
    assert twin.labels() == built.labels() == {"tiger": 0, "dog": 1, "owl": 2}
    for split in ("train", "test"):
        ours = {f"{split}/{key.replace('cat', 'tiger')}": each["encoded"] for key, each in built.by_key(split).items()}
        assert {key: each["encoded"] for key, each in twin.by_key(split).items()} == ours


def test_masks_come_back(repo):
    for number in range(4):
        repo.write(f"images/{number}.jpg", photo(number, (24, 16)))
        repo.write(f"masks/{number}.png", png(stripes(0, 1 + number % 2)))
    classes = 'masks = "masks/{stem}.png"\nclasses = { sea = 0, land = 1, ice = 2 }'
    repo.configure(source("masks", "images", classes) + HALVES)
    repo.build()
    export(repo, "folders")
    twin = read_back(repo)
    assert twin.labels() == repo.labels()
    for split in ("train", "test"):
        ours, theirs = (
            sorted(e["encoded"] + e["segmentation/class/encoded"] for e in r.records(split)) for r in (repo, twin)
        )
        assert ours == theirs


def test_captions_go_into_coco(repo):
    repo.write("images/0.jpg", photo(0))
    repo.write("images/0.txt", "a café")
    repo.configure(source("captions", "images"))
    repo.build()
    export(repo, "coco")
    assert [each["caption"] for each in read_back(repo).records()] == [["a café".encode()]]


def test_texts_come_back(repo):
    repo.write("t.csv", "text,label,split\nfine,good,train\nawful,bad,train\npoor,bad,test\nnice,good,test\n")
    features = '[features]\ntext = { from = "text", type = "text" }\n[labels]\nfirst_id = 3\n'
    repo.configure('layout = "plain"\n' + source("table", "t.csv") + features)
    repo.build()
    export(repo, "folders")
    twin = read_back(repo)
    assert "warning" not in twin.said
    for split in ("train", "test"):
        ours, theirs = (sorted(each["text"] + each["label"] for each in r.records(split)) for r in (repo, twin))
        assert ours == theirs


@pytest.mark.parametrize("container", SHARD_ENDINGS)
def test_every_container_gives_the_same_files(poses, container):
    files = export(poses, "coco")
    shutil.rmtree(poses.root / "out")
    poses.configure(settings(poses) + f'[shards]\nformat = "{container}"\n')
    poses.build()
    assert export(poses, "coco") == files


def test_sounds_texts_and_arrays_go_into_folders(repo):
    repo.write("a.wav", sound(1))
    np.save(repo.dataset / "a.npy", array := np.arange(6, dtype="int16").reshape(2, 3))
    repo.write("t.csv", "key,label,sound,text,array,age\nk,cat,a.wav,meow,a.npy,3\n")

    def exported(column, type):
        features = f'[features]\nx = {{ from = "{column}", type = "{type}" }}\nage = {{ from = "age", type = "int64" }}'
        repo.configure('layout = "plain"\n' + source("table", "t.csv") + features)
        repo.build()
        shutil.rmtree(repo.root / "out", ignore_errors=True)
        return export(repo, "folders")

    assert exported("sound", "audio")["train/cat/k.wav"] == sound(1)
    assert exported("text", "text")["train/cat/k.txt"] == b"meow"
    assert mentions(repo.said, "left out", '"age" of 1 example')
    exported("array", "array")
    assert np.array_equal(np.load(repo.root / "out/train/cat/k.npy"), array)
    assert "Use --format folders" in repo.fails("export", "--format", "coco", "--to", "other", status=2)


@pytest.mark.parametrize("format", ["coco", "yolo", "folders"])
def test_no_key_or_class_leads_out_of_the_folder_or_onto_another(repo, tmp_path, format):
    keys = ["../../up.jpg", f"{tmp_path}/absolute.jpg", "..\\..\\w.jpg", "a.jpg", "a.png", "a.jpg/b.jpg", "up.jpg"]
    keys += ["x" * 300, ".hidden.jpg", "..", "images/c.jpg", "classes.jpg", "A.jpg", "a.JPG"]
    answer = '"label": "../.."' if format == "folders" else '"boxes": []'
    for number, key in enumerate(keys):
        repo.write(f"{number}.img", picture(number, "PNG" if key == "a.png" else "JPEG"))
    each = f'{{"key": key, "image": f"{{n}}.img", {answer}}}'
    repo.write("query.py", f"def examples():\n    return [{each} for n, key in enumerate({keys!r})]")
    repo.configure(source("python", "query.py"))
    repo.build()
    before = set(tmp_path.rglob("*"))
    files = export(repo, format)
    outside = {path for path in set(tmp_path.rglob("*")) - before if not path.is_relative_to(repo.root / "out")}
    assert [path for path in outside if not path.is_relative_to(repo.out)] == []
    images = [data for name, data in files.items() if name.lower().endswith((".jpg", ".png")) and "/." not in name]
    assert sorted(images) == sorted(each["encoded"][0] for each in repo.records())
    assert len({name.lower() for name in files}) == len(files)
    assert "changed the file name" in repo.said


def test_a_split_and_a_version_can_be_chosen(built, tmp_path):
    add_remote(built, tmp_path / "far")
    built.ok("push", "--tag", "v1")
    tested = len(built.by_key("test"))
    shutil.rmtree(built.images / "owl")
    built.ok("push")
    files = export(built, "folders", "--split", "test", "--at", "v1")
    assert len(files) == tested + 1
    assert {name.split("/")[0] for name in files} == {"test", "labels.txt"}
    built.ok("export", tmp_path / "far", "--format", "folders", "--to", "newest")
    assert sorted(path.name for path in (built.root / "newest/train").iterdir()) == ["cat", "dog"]
    assert '"test"' in built.fails("export", "--format", "folders", "--to", "x", "--split", "tset", status=2)


def test_a_folder_must_be_empty(built):
    (built.root / "out").mkdir()
    files = export(built, "folders")
    assert "out is not empty" in built.fails("export", "--format", "folders", "--to", "out", status=2)
    assert files_in(built.root / "out") == files


@pytest.mark.parametrize("exists", [False, True])
def test_a_stopped_export_leaves_nothing_and_a_killed_one_is_cleared(repo, exists):
    repo.fill(["cat"], range(4))
    repo.configure(FOLDERS + "[shards]\nrecords = 2\n")
    repo.build()
    if exists:
        (repo.root / "out").mkdir()
    before, shard = set(repo.root.glob("*")), repo.shards()[-1]
    good = shard.read_bytes()
    shard.write_bytes(good[:-40] + b"x" * 20 + good[-20:])
    assert "damaged" in repo.fails("export", "--format", "folders", "--to", "out")
    assert (set(repo.root.glob("*")), files_in(repo.root / "out")) == (before, {})
    shard.write_bytes(good)
    repo.write(f"../../{'out/' if exists else '.out'}.tfbuild-unfinished/train/cat/old.jpg", "left by a kill")
    assert len(export(repo, "folders")) == 5
    assert not [*repo.root.rglob("*unfinished")]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_unlabelled_images_do_not_pass_for_empty_ones(repo, format):
    write_coco(repo, "a", range(2))
    for seed, folder in enumerate(["pool", "pool", "hidden"], 2):
        repo.write(f"{folder}/{seed}.jpg", photo(seed))
    write_voc(repo, "fixes/2", photo(2))
    repo.configure(
        source("coco", "a/annotations.json")
        + source("folders", "pool", 'labelled = false\nsplit = "train"')
        + source("folders", "hidden", 'labelled = false\nsplit = "test"')
        + source("voc", "fixes", "override = true")
    )
    repo.build()
    files = export(repo, format)
    assert mentions(repo.said, "left out", "1 unlabelled image")
    assert mentions(repo.said, "wrote 4 images", "train 3", "test 1")
    assert sorted(name[-5] for name in files if name.endswith(".jpg")) == ["0", "1", "2", "4"]
    assert "labels/test/4.txt" not in files
    assert b"annotations" not in files.get("test.json", b"")
    twin = read_back(repo)
    assert len(twin.records("train")) == 3
    assert {"coco": "labelled = false", "yolo": 'exclude = "test"'}[format] in settings(twin)


def test_a_source_without_settings_or_boxes_counts_as_unlabelled(repo):
    write_coco(repo, "a", range(2))
    repo.write("pool/2.jpg", photo(2))
    repo.configure(source("coco", "a/annotations.json") + source("folders", "pool", "labelled = false"))
    repo.build()
    repo.configure(source("coco", "a/annotations.json"))
    export(repo, "yolo")
    assert mentions(repo.said, "wrote 2 images") and mentions(repo.said, "left out", "1 unlabelled image")


def test_an_untouched_export_of_small_images_corrects_nothing(repo):
    write_coco(repo, "a", range(2), bbox=[10.123, 10.789, 40.456, 30.321], keypoints=[12.345, 15.678, 2])
    repo.configure(source("coco", "a/annotations.json") + "[images]\nmax_side = 22\n")
    repo.build()
    export(repo, "coco")
    repo.ok("add", repo.root / "out", "--override")
    assert repo.build() == []
