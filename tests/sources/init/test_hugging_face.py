"""Hugging Face's `imagefolder`, and other downloads with several tables."""

import json

import pytest
from support import mentions
from support.downloads import rows

BOX, OTHER_BOX = [6, 4, 6, 8], [12, 0, 12, 4]


def metadata(new, entries, path="train/metadata.jsonl"):
    lines = (json.dumps({"file_name": f"{n}.jpg", **entry}) for n, entry in enumerate(entries))
    new.put(path, "\n".join(lines) + "\n")
    new.photos("train/{n}.jpg", range(len(entries)))


@pytest.mark.parametrize(
    ("entries", "key", "wanted"),
    [
        ([{"label": "cat"}, {"label": "dog"}], "class/text", [[b"cat"], [b"dog"]]),
        ([{"label": 7, "text": "A cat."}, {"label": 2}], "class/label", [[7], [2]]),
        ([{"labels": ["a, b", "c"]}, {"labels": []}], "class/text", [[b"a, b", b"c"], []]),
        ([{"labels": [4, 0]}, {"labels": [4]}], "class/label", [[0, 4], [4]]),
        ([{"labels": [0, 1, 1]}, {"labels": [1.0, 0.0, 0.0]}], "class/label", [[1, 2], [0]]),
        ([{"text": "weapon"}, {"text": "weapon"}], "caption", [[b"weapon"], [b"weapon"]]),
        ([{"caption": ['"A"', "B"]}, {"caption": "C"}], "caption", [[b'"A"', b"B"], [b"C"]]),
        ([{"filename": "old.jpg", "text": "A"}], "caption", [[b"A"]]),
        ([{"score": 1.125}, {"score": 2}], "target", [[1.125], [2]]),
        ([{"target": [0.5, 1]}, {"target": [1.5, 0]}], "target", [[0.5, 1], [1.5, 0]]),
        (
            [
                {"objects": {"bbox": [BOX, OTHER_BOX], "categories": [0, 2]}},
                {"objects": {"bbox": [], "categories": []}},
            ],
            "object/class/label",
            [[1, 3], []],
        ),
        (
            [{"objects": [{"bbox": BOX, "label": "cat"}], "label": "indoors"}, {"objects": None}],
            "object/class/text",
            [[b"cat"], []],
        ),
        ([{"objects": {"bbox": [[0.25, 0, 0.5, 1]], "category": ["a"]}}], "object/bbox/xmax", [[0.75]]),
        ([{"objects": {"bbox": [["6", "0", "12.0", "8"]], "category": ["a"]}}], "object/bbox/xmax", [[0.75]]),
        ([{"objects": {"bbox": BOX, "category": "a", "iscrowd": True}}], "object/is_crowd", [[1]]),
    ],
)
def test_json_lines(new, entries, key, wanted):
    metadata(new, entries)
    new.init()
    new.build()
    assert [record.get(key, []) for _, record in sorted(new.by_key("train").items())] == wanted


def test_what_is_not_stored_is_named(new):
    metadata(new, [{"objects": {"bbox": [BOX], "category": [1], "segmentation": [[1, 1, 5, 1, 5, 5]]}, "text": "A"}])
    assert mentions(new.init(), "will not hold", "objects.segmentation", "text")


def test_pairs_of_0_and_1_are_unclear(new):
    metadata(new, [{"labels": [0, 1]}, {"labels": [1, 0]}])
    assert "pairs of 0 and 1" in new.fails("init", "zoo")


def test_an_edit_rewrites_one_shard_and_a_bad_line_is_named(new):
    entries = [{"objects": {"bbox": [BOX], "category": ["cat"]}} for _ in range(3)]
    metadata(new, entries)
    new.init()
    new.reconfigure("# [shards]", "[shards]\nrecords = 1")
    new.build()
    entries[1] = {"note": "moved", "objects": {"category": ["cat"], "bbox": [OTHER_BOX]}}
    metadata(new, entries)
    assert len(new.build()) == 1
    assert new.by_key()["1.jpg"]["object/bbox/xmin"] == [0.5]
    entries[2] = {"objects": {"bbox": [BOX, BOX], "category": ["cat"]}}
    metadata(new, entries)
    assert mentions(new.fails("build"), "line 3", "2.jpg", "no class")


def test_objects_in_a_csv_file(new):
    new.photos("{n}.jpg", range(2))
    new.put("metadata.csv", f'file_name,objects\n0.jpg,"{ {"bbox": [BOX], "categories": [3]} }"\n\n1.jpg,\n')
    new.init()
    new.build()
    assert [new.by_key()[f"{n}.jpg"].get("object/class/label", []) for n in range(2)] == [[3], []]
    new.put("metadata.csv", f'file_name,objects\n0.jpg,"{ {"bbox": [BOX], "categories": [3]} }"\n\n1.jpg,{{bbox\n')
    assert mentions(new.fails("build"), "line 4", "1.jpg")


def test_one_metadata_file_for_all_splits(new):
    new.photos("data/train/{n}.jpg", range(2))
    new.photos("data/test/{n}.jpg", [0])
    new.put("metadata.csv", rows("file_name,text", "data/train/{n}.jpg,A {pet}", range(2)) + "data/test/0.jpg,An owl\n")
    new.init()
    new.build()
    assert new.counts() == {"train": 2, "test": 1}


def test_flickr8k(new):
    new.photos("Flicker8k_Dataset/{n}.jpg", range(3))
    new.put("text/Flickr8k.token.txt", rows("", "{n}.jpg#0\tA {pet} sits on mat {n} .", range(3)))
    new.put("text/Flickr8k.lemma.token.txt", rows("", "{n}.jpg#0\tA {pet} sit on mat {n} .", range(3)))
    new.put("text/ExpertAnnotations.txt", rows("", "{n}.jpg\t0.jpg#0\t1\t1\t2", range(3)))
    new.put("text/CrowdFlowerAnnotations.txt", rows("", "{n}.jpg\t0.jpg#0\t0.3\t1\t2", range(3)))
    new.put("text/Flickr_8k.trainImages.txt", "0.jpg\n1.jpg\n")
    new.put("text/Flickr_8k.testImages.txt", "2.jpg\n")
    assert "did not use" not in new.init()
    new.build()
    assert new.counts() == {"train": 2, "test": 1}
    assert new.by_key()["2.jpg"]["caption"] == [b"A cat sits on mat 2 ."]
