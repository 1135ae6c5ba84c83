"""What `init` makes of the columns of a table."""

import pytest
from support import picture
from support.downloads import (
    rows,
)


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
