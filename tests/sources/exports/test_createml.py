"""Create ML's JSON, from `init` to the records."""

import pytest
from support import mentions
from support.boxes import BOX
from support.exports import boxes, classes, createml, lay

CAT = [("cat", *BOX)]


def test_a_file_for_each_split(new):
    entries, splits = [createml(), {"image": "b.jpg", "annotations": []}], ("train", "valid")
    files = {f"{split}/_annotations.createml.json": entries for split in splits}
    lay(new, files, [f"{split}/{name}.jpg" for split in splits for name in "ab"])
    new.init()
    assert [boxes(new, split) for split in splits] == [{"a.jpg": CAT, "b.jpg": []}] * 2


def test_a_file_for_each_image(new):
    files = {f"day{n}/{name}.json": [createml(f"{name}.jpg")] for n, name in ("1a", "1b", "2a")}
    lay(new, files, images := [name.replace(".json", ".jpg") for name in files])
    new.init()
    assert boxes(new) == dict.fromkeys(images, CAT)


@pytest.mark.parametrize("key", ["imagefilename", "imageFilename"])
def test_other_spellings(new, key):
    lay(new, {"boxes.json": [{key: "a.jpg", "annotation": createml()["annotations"]}]})
    new.init()
    assert boxes(new) == {"a.jpg": CAT}


def test_texts_are_classes(new):
    lay(new, {"tags.json": [{"image": "a.jpg", "annotations": ["indoors", "cat"]}]})
    new.init()
    assert classes(new) == {"a.jpg": ["cat", "indoors"]}


@pytest.mark.parametrize(
    ("entry", "fact"),
    [
        ({"image": "b.jpg"}, "no annotations"),
        ({"annotations": []}, '"image"'),
        ({"image": "b.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}, "`y`"),
        (createml("b.jpg", None), "no label"),
    ],
)
def test_a_bad_entry_is_one_bad_input(new, entry, fact):
    lay(new, {"boxes.json": [createml(), entry]}, ["a.jpg", "b.jpg"])
    new.init()
    assert mentions(new.fails("build"), "boxes.json", "entry 2", fact)
    new.skip_bad_inputs()
    assert boxes(new) == {"a.jpg": CAT}
