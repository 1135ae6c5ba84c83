"""`[sample]` keeps some examples for good, and a small copy keeps the splits and ids of the full dataset."""

import hashlib
import json
import shutil
from collections import Counter

import pytest
from support import FOLDERS, Repo, decode, picture
from support.masks import mask_of, plane, png, stripes

SHARES = FOLDERS + "[splits]\ntrain = 0.75\ntest = 0.25\n"
COPY = '[[source]]\nformat = "dataset"\npath = "d"\n'


def counts(repo):
    return Counter((split, key.partition("/")[0]) for key, split in repo.splits().items())


@pytest.fixture
def uneven(repo):
    repo.fill(["cat"], range(40))
    repo.fill(["owl"], range(4))
    return repo


def test_a_sample_has_the_splits_of_the_whole_and_stays_put(uneven):
    uneven.configure(SHARES)
    uneven.build()
    whole = uneven.splits()
    shutil.rmtree(uneven.out)
    uneven.configure(SHARES + "[sample]\nper_class = 5\n")
    uneven.build()
    first = uneven.splits()
    assert counts(uneven) == {("train", "cat"): 5, ("test", "cat"): 5, ("train", "owl"): 3, ("test", "owl"): 1}
    assert first.items() <= whole.items()
    uneven.ok("verify")

    uneven.fill(["cat"], range(40, 80))
    assert uneven.build() == [] and uneven.splits() == first
    gone, moved = [key for key, split in first.items() if split == "test" and "cat" in key][:2]
    (uneven.images / gone).unlink()
    (uneven.images / moved).rename(uneven.images / "cat/moved.jpg")
    uneven.build()
    assert first.keys() - uneven.splits().keys() == {gone, moved} and uneven.splits()["cat/moved.jpg"] == "test"
    assert counts(uneven)["test", "cat"] == 5
    uneven.ok("verify")

    uneven.configure(SHARES)
    uneven.build()
    assert {item for item in whole.items() if item[0] not in (gone, moved)} <= uneven.splits().items()


def test_a_share_grows_with_the_data_and_shrinks_only_with_the_setting(uneven):
    uneven.configure(FOLDERS + "[sample]\nshare = 0.25\n")
    uneven.build()
    first = uneven.splits().keys()
    assert counts(uneven) == {("train", "cat"): 10, ("train", "owl"): 1}
    uneven.fill(["owl"], range(4, 20))
    for path in uneven.images.glob("cat/*"):
        if f"cat/{path.name}" not in first:
            path.unlink()
    uneven.build()
    assert first <= uneven.splits().keys()
    grown = uneven.splits().keys()
    uneven.reconfigure("0.25", "0.1")
    uneven.build()
    assert len(uneven.splits()) == 3 and uneven.splits().keys() & first and len(grown) > 3
    uneven.ok("verify")


def test_a_frozen_split_gets_no_replacement(uneven):
    uneven.configure(SHARES + 'frozen = ["test"]\n[sample]\nper_class = 2\n')
    uneven.build()
    before = uneven.by_key("test").keys()
    uneven.reconfigure("per_class = 2", "per_class = 4")
    uneven.build()
    assert uneven.by_key("test").keys() == before and counts(uneven)["train", "cat"] == 4
    uneven.ok("verify")


def test_a_source_may_have_no_example_in_the_sample(uneven):
    uneven.write("more/cat/1.jpg", picture("more"))
    uneven.configure(FOLDERS + FOLDERS.replace("images", "more") + "[sample]\nper_class = 1\n")
    uneven.build()
    assert len(uneven.index()["sources"]) == 1 and uneven.build() == []


def test_a_small_copy_of_boxes_with_masks(repo):
    repo.write("a.jpg", picture(1, size=(48, 32)))
    box = {"image_id": 7, "category_id": 3, "bbox": [0, 0, 24, 32], "segmentation": [[0, 0, 24, 0, 24, 32, 0, 32]]}
    coco = {"images": [{"id": 7, "file_name": "a.jpg"}], "categories": [{"id": 3, "name": "cat"}], "annotations": [box]}
    repo.write("a.json", json.dumps(coco))
    repo.configure(source := '[[source]]\nformat = "coco"\npath = "a.json"\nmasks = true\n')
    small = Repo(repo.root, "small")
    small.configure(COPY + "[images]\nmax_side = 24\n")
    small.build()
    (record,) = small.records()
    assert decode(*record["encoded"]).shape == (16, 24, 3) and (plane(*record["object/mask"]) == stripes(1, 0)).all()
    assert record["key/sha256"] == [hashlib.sha256(*record["encoded"]).hexdigest().encode()]
    repo.configure(source + "[images]\nmax_side = 24\n")
    repo.ok("build", "d")
    assert repo.records() == [record]


def test_a_small_copy_of_masks_follows_its_setting(repo):
    repo.write("images/a.png", picture(1, "PNG"))
    repo.write("masks/a.png", png(stripes(3, 255)))
    repo.configure('[[source]]\nformat = "masks"\npath = "images"\nmasks = "masks/{stem}.png"\n')
    small = Repo(repo.root, "small")
    for side in (12, 6):
        small.configure(COPY + f'[images]\nmax_side = {side}\nformat = "jpeg"\n')
        small.build()
        (record,) = small.records()
        assert record["format"] == [b"jpeg"] and (mask_of(record) == stripes(3, 255, size=(side, side * 2 // 3))).all()
    small.ok("verify", "--decode")
