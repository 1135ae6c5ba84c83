"""A source with `override = true` replaces labels, and `where` says which file they come from."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from support import FOLDERS, SKIP, Repo, exif, mentions
from support.boxes import objects, source
from support.curation import CAT, HALVES, photo, settings, sound, write_coco, write_voc
from support.masks import png, stripes
from support.remotes import result_of

VENDOR = source("coco", "vendor/annotations.json", 'name = "vendor"')
FIXES = source("voc", "fixes", "override = true")
TABLE = source("table", "fixes.csv", "override = true")
DOG = ("dog", 3, 20, 20, 60, 80)


@pytest.fixture
def vendor(repo):
    write_coco(repo, "vendor", range(6))
    repo.configure(VENDOR + HALVES + "[shards]\nrecords = 1\n")
    repo.build()
    return repo


def correct(repo, table=FIXES):
    repo.configure(settings(repo) + table)


def origins(repo, key):
    return [each["annotation"] for each in result_of(repo, "where", key)["matches"]]


def test_a_correction_changes_only_the_labels_and_can_be_taken_back(vendor):
    before, splits, digests = vendor.by_key(), vendor.splits(), vendor.digests()
    write_voc(vendor, "fixes/test/renamed", photo(3))
    correct(vendor)
    assert len(vendor.build()) == 1
    assert objects(vendor) == {f"{n}.jpg": [DOG if n == 3 else CAT] for n in range(6)}
    assert vendor.splits() == splits
    assert vendor.by_key()["3.jpg"]["source_id"] == before["3.jpg"]["source_id"]
    assert list(vendor.index()["sources"]) == ["vendor"]
    assert origins(vendor, "3.jpg") == ["datasets/d/fixes/test/renamed.xml"]
    assert origins(vendor, "2.jpg") == ["datasets/d/vendor/annotations.json, image 3"]
    vendor.ok("verify")
    vendor.reconfigure(FIXES, "")
    vendor.build()
    assert vendor.digests() == digests


@pytest.mark.parametrize(("size", "box"), [((200, 100), (20, 20, 60, 80)), ((100, 50), (10, 10, 30, 40))])
def test_a_file_that_a_tool_saved_again_is_matched_by_key_and_is_not_stored(vendor, size, box):
    write_voc(vendor, "fixes/3", photo("saved again", size), box=box)
    correct(vendor)
    assert objects(vendor)["3.jpg"] == [DOG]
    record = vendor.by_key()["3.jpg"]
    assert (record["encoded"], record["object/area"]) == ([photo(3)], [2400])


def test_boxes_from_an_upright_copy_fit_the_photo_that_has_an_orientation(repo):
    repo.write("vendor/0.jpg", photo(0, (100, 200), exif=exif(6)))
    repo.write("vendor/0.xml", "<annotation></annotation>")
    write_voc(repo, "fixes/0", photo("upright"))
    repo.configure(source("voc", "vendor") + FIXES)
    assert objects(repo) == {"0.jpg": [("dog", 1, *DOG[2:])]}


def test_a_correction_needs_no_copy_of_its_image(vendor):
    vendor.write("fixes.csv", "file,class,xmin,ymin,xmax,ymax\n3.jpg,dog,20,20,60,80\n")
    correct(vendor, TABLE)
    assert objects(vendor)["3.jpg"] == [DOG]


def test_the_later_source_wins_wherever_the_original_is(vendor):
    write_voc(vendor, "fixes/a", photo(3), "cat")
    write_voc(vendor, "later/b", photo(3))
    vendor.configure(FIXES + source("voc", "later", "override = true") + settings(vendor))
    assert objects(vendor)["3.jpg"] == [DOG]
    assert origins(vendor, "3.jpg") == ["datasets/d/later/b.xml"]


@pytest.mark.parametrize(
    ("stem", "image", "box", "code"),
    [
        ("new", photo("new"), DOG[2:], "unmatched-correction"),
        ("0", photo("saved again"), DOG[2:], "ambiguous-name"),
        ("3", photo("cropped", (100, 100)), DOG[2:], "bad-annotation"),
        ("3", photo(3), (20, 20, 900, 80), "invalid-box"),
    ],
    ids=["no match", "several", "cropped", "invalid box"],
)
def test_a_bad_correction_stops_the_build_or_leaves_the_old_labels(vendor, stem, image, box, code):
    write_voc(vendor, "other/0", photo("another 0"))
    write_voc(vendor, f"fixes/{stem}", image, box=box)
    correct(vendor, source("voc", "other"))
    vendor.build()
    digests = vendor.digests()
    correct(vendor)
    assert vendor.bad_codes() == {f"{stem}.jpg": code}
    assert f"fixes/{stem}.xml" in vendor.fails("build")
    vendor.skip_bad_inputs()
    vendor.build()
    assert vendor.digests() == digests
    vendor.ok("verify")


def test_two_corrections_of_one_image_must_agree(vendor):
    write_voc(vendor, "fixes/a", photo(3))
    write_voc(vendor, "fixes/b", photo(3))
    correct(vendor)
    assert objects(vendor)["3.jpg"] == [DOG]
    write_voc(vendor, "fixes/b", photo(3), "cat")
    assert vendor.bad_codes() == {"a.jpg": "duplicate-key", "b.jpg": "duplicate-key"}


def test_every_copy_of_an_image_is_corrected(vendor):
    vendor.write("vendor/4.jpg", photo(3))
    write_voc(vendor, "fixes/3", photo(3))
    vendor.configure(VENDOR + FIXES)
    assert [key for key, boxes in sorted(objects(vendor).items()) if boxes == [DOG]] == ["3.jpg", "4.jpg"]


def test_a_frozen_split_changes_only_on_request_and_not_for_rounding(vendor):
    vendor.reconfigure("[splits]", '[splits]\nfrozen = ["test"]')
    vendor.build()
    vendor.ok("export", "--format", "yolo", "--to", "datasets/d/tool")
    correct(vendor, source("yolo", "tool/data.yaml", "override = true"))
    assert vendor.build() == []
    label = next((vendor.dataset / "tool/labels/test").iterdir())
    label.write_text("2 0.2 0.5 0.2 0.6\n")
    assert "--change-frozen" in vendor.fails("build")
    vendor.build("--change-frozen")
    assert objects(vendor, "test")[f"{label.stem}.jpg"] == [DOG]


def test_an_export_with_masks_that_nobody_has_edited_changes_nothing(repo):
    write_coco(repo, "vendor", range(2), segmentation=[[10, 10, 50, 10, 30, 40]])
    repo.configure(VENDOR + "masks = true\n")
    repo.build()
    repo.ok("export", "--format", "coco", "--to", "tool")
    repo.ok("add", "tool", "--override")
    assert repo.build() == []


def test_a_damaged_store_changes_no_correction(vendor):
    write_voc(vendor, "fixes/a", photo(3))
    correct(vendor)
    vendor.build()
    digests = vendor.digests()
    with closing(sqlite3.connect(vendor.out / ".tfbuild/store.sqlite")) as store, store:
        assert store.execute(
            "update entry set value = x'00' where instr(value, 'dog') and instr(value, '3.jpg')"
        ).rowcount
    for shard in vendor.shards():
        shard.unlink()
    assert len(vendor.build()) == 6
    assert vendor.digests() == digests


@pytest.mark.parametrize("fault", [{"bbox": [10, 10, 900, 30]}, {"category_id": 77}], ids=["box", "class"])
def test_a_correction_mends_a_bad_annotation(repo, fault):
    write_coco(repo, "vendor", [0], first_id=9, **fault)
    write_voc(repo, "fixes/0", photo(0))
    repo.configure(VENDOR + 'split = "test"\n' + FIXES)
    assert objects(repo, "test") == {"0.jpg": [DOG]}
    assert repo.by_key()["0.jpg"]["source_id"] == [b"9"]


def test_a_source_without_corrections_is_taken_for_a_mistake(vendor):
    vendor.write("fixes.csv", "file,class,xmin,ymin,xmax,ymax\n3.jpg,dog,20,20,60,80\n")
    correct(vendor, TABLE + 'exclude = "3.jpg"\n')
    assert "has no corrections" in vendor.fails("build")
    vendor.configure(TABLE)
    assert "nothing to correct" in vendor.fails("build", status=2)


def test_classes_are_corrected_given_or_dropped(repo):
    repo.fill(["cat"], range(3))
    repo.write("pool/x.jpg", photo("x"))
    repo.write("fixes.csv", "file,class\nimages/cat/0.jpg,dog\nimages/cat/1.jpg,junk\npool/x.jpg,dog\n")
    pool = source("folders", "pool", "labelled = false")
    repo.configure(FOLDERS + pool + TABLE + 'images = "."\n[labels]\ndrop = ["junk"]\n')
    repo.build()
    labels = {key: record["class/text"] for key, record in repo.by_key().items()}
    assert labels == {"cat/0.jpg": [b"dog"], "cat/2.jpg": [b"cat"], "x.jpg": [b"dog"]}
    assert origins(repo, "cat/2.jpg") == ["datasets/d/images/cat/2.jpg"]
    assert mentions(repo.ok("where", "x.jpg"), "dog", "datasets/d/fixes.csv, line 4")


def test_a_copied_record_gets_another_class(built):
    down = Repo(built.root, "down")
    down.write("fixes/dog/a.jpg", (built.images / "cat/0.jpg").read_bytes())
    down.configure(source("dataset", "d") + source("folders", "fixes", "override = true"))
    down.build("down")
    record = down.by_key()["cat/0.jpg"]
    assert (record["class/text"], record["class/label"]) == ([b"dog"], [down.labels()["dog"]])


def test_a_mask_is_read_by_the_classes_of_its_own_source(repo):
    for folder, values in (("vendor", (0, 1)), ("fixes", (7, 7))):
        repo.write(f"{folder}/images/0.jpg", photo(0, (24, 16)))
        repo.write(f"{folder}/masks/0.png", png(stripes(*values)))
    own = 'name = "{0}"\nmasks = "{0}/masks/{{stem}}.png"\nclasses = {{ {1} }}\n'.format
    repo.configure(
        source("masks", "vendor/images", own("vendor", "sea = 0, land = 1"))
        + source("masks", "fixes/images", own("fixes", "land = 7") + "override = true")
    )
    repo.build()
    (mask,) = repo.by_key()["0.jpg"]["segmentation/class/encoded"]
    assert np.unique(Image.open(io.BytesIO(mask))).tolist() == [repo.labels()["land"]]


def test_the_vendors_own_features_stay(repo):
    repo.fill(["a"], [0])
    repo.write("labels.csv", "file,class,camera\na/0.jpg,cat,7\n")
    repo.write("fixes.csv", "file,class\na/0.jpg,dog\n")
    features = '[features]\n"image/camera" = { from = "camera", type = "int64" }\n'
    repo.configure(source("table", "labels.csv") + TABLE + features)
    repo.build()
    assert [(each["class/text"], each["camera"]) for each in repo.records()] == [([b"dog"], [7])]


def test_sounds_and_texts_are_matched_by_content(repo):
    for number in (1, 2):
        repo.write(f"clips/bark/{number}.wav", sound(number))
    repo.write("fixes/meow/renamed.wav", sound(2))
    features = '[features]\naudio = { from = "file", type = "audio" }\n'
    repo.configure(
        'layout = "plain"\n' + source("folders", "clips") + source("folders", "fixes", "override = true") + features
    )
    texts = Repo(repo.root, "texts")
    texts.write("all.csv", "text,label\ngood film,pos\nbad film,pos\n")
    texts.write("fixes.csv", "text,label\nbad film,neg\n")
    features = '[features]\ntext = { from = "text", type = "text" }\n'
    texts.configure('layout = "plain"\n' + source("table", "all.csv") + TABLE + features)
    repo.build()
    assert {each["key"][0]: each["label"] for each in repo.records()} == {b"bark/1.wav": [0], b"bark/2.wav": [1]}
    found = {each["text"][0]: each for each in texts.records()}
    assert {text: each["label"] for text, each in found.items()} == {b"good film": [1], b"bad film": [0]}
    assert origins(texts, found[b"bad film"]["key"][0].decode()) == ["datasets/texts/fixes.csv, line 2"]


def test_one_more_correction_reads_no_other_image(vendor, settled, opened):
    write_voc(vendor, "fixes/a", photo(3))
    correct(vendor)
    vendor.build()
    write_voc(vendor, "fixes/b", photo(4))
    opened.clear()
    assert len(vendor.build()) == 1
    assert {path.rpartition("/")[2] for path in opened if path.endswith(".jpg")} <= {"b.jpg", "4.jpg"}


def test_where_follows_a_row_that_moves_and_does_without_the_sources(repo):
    repo.fill(["a"], range(2))
    table = repo.write("labels.csv", "file,class\na/0.jpg,cat\n")
    repo.configure(SKIP + source("table", "labels.csv"))
    repo.build()
    repo.write("labels.csv", "file,class\na/1.jpg,dog\na/0.jpg,cat\n")
    repo.build()
    assert origins(repo, "a/0.jpg") == ["datasets/d/labels.csv, line 3"]
    table.unlink()
    assert origins(repo, "a/0.jpg") == [None]
