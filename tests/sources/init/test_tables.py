"""What `init` makes of the columns of a table."""

import shutil

import pytest
from support import mentions, picture
from support.downloads import rows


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
        ("link", "file:///photos/{n}", "URLs"),
        ("taken", "2020-01-1{n}", "dates"),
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
        ("", "{n}.jpg,0.{n}5,{pet}", "columns = { label = 3 }"),
    ],
)
def test_only_a_column_of_classes_is_advised(new, header, row, advice):
    new.photos("{n}.jpg", range(4))
    new.put("a.csv", rows(header, row, range(4)))
    said = new.fails("init", "zoo")
    assert advice in said
    assert said.count("columns = ") == advice.count("columns = ")


@pytest.mark.parametrize(
    ("header", "row", "layout", "settings"),
    [
        ("image,caption", "{n}.jpg,A pet number {n}", "caption", {"columns": {"caption": "caption"}}),
        ("image,label", "{n}.jpg,The {pet} number {n} sits on a mat.", "caption", {"columns": {"caption": "label"}}),
        ("image,text", "{n}.jpg,a photo of my dog", "caption", {"columns": {"caption": "text"}}),
        ("", "{n}.jpg#0\tA {pet} , number {n} , sits .", "caption", {"columns": {"caption": 2}}),
        ("image| comment_number| comment", "{n}.jpg| 0| A {pet} , on mat {n} .", "caption", None),
        ("image,score", "{n}.jpg,0.{n}5", "regression", {"columns": {"target": "score"}}),
        ("image;label", "{n}.jpg;{n},25", "regression", {"columns": {"target": "label"}}),
        ("image,age,male", "{n}.jpg,2{n},True", "regression", {"columns": {"target": "age"}}),
        ("image,x,y", "{n}.jpg,0.{n}5,{n}", "regression", {"columns": {"target": ["x", "y"]}}),
        ("file,top,name", "{n}.jpg,{id},1", "multilabel", {"columns": {"label": ["top", "name"]}}),
        ("filename, 0, 1", "{n}.jpg, 0, 1", None, {"columns": {"label": ["0", "1"]}}),
        ("image,tags,by", "{n}.jpg,pet|{pet},me", "multilabel", {"separator": "|"}),
        ("image,tags", "{n}.jpg,pet {pet}", "multilabel", {"separator": " "}),
        ("image,labels", "{n}.jpg,big {pet}", None, {}),
        ("filename,no,yes", "{n}.jpg,{id},1", "multilabel", {"columns": {"label": ["no", "yes"]}}),
        ("image,target,site", "{n}.jpg,{n}.5,{pet}", "regression", {"columns": {"target": "target"}}),
        ("image,a,b", "{n}.jpg,A pet on mat {n},It is pet {n}", "caption", {"columns": {"caption": ["a", "b"]}}),
        ("image,labels", "{n}.jpg,\"['pet', '{pet}']\"", "multilabel", {}),
        ("Id,Target", "{n}.jpg,7 {id}", "multilabel", {"separator": " ", "ids": True}),
        ("image,label", "{n}.jpg,pet\n{n}.jpg,{pet}", "multilabel", {}),
        ("image,label", "{n}.jpg,big {pet}", None, {}),
        ("image,label,x,y,w,h", "{n}.jpg,{pet},0.1,0.1,0.5,0.5", None, {"box_unit": "fraction"}),
    ],
)
def test_the_guess_is_written_down(new, header, row, layout, settings):
    new.photos("{n}.jpg", range(4))
    new.put("a.csv", rows(header, row, range(4)))
    new.init()
    (source,) = new.settings()["source"]
    assert new.settings().get("layout") == layout
    assert settings in (None, {key: value for key, value in source.items() if key not in ("format", "path")})
    new.build()
    assert new.counts() == {"train": 4}


def test_one_split_with_several_labels_decides_for_all(new):
    new.photos("train/{n}.jpg", range(2))
    new.photos("valid/{n}.jpg", [2])
    new.put("train/_classes.csv", "filename, cat, dog\n0.jpg, 1, 1\n1.jpg, 0, 1\n")
    new.put("valid/_classes.csv", "filename, dog\n2.jpg, 1\n")
    new.init()
    new.build()
    assert new.labels() == {"cat": 0, "dog": 1}
    assert [new.by_key()[f"{n}.jpg"]["class/label"] for n in range(3)] == [[0, 1], [1], [1]]


@pytest.mark.parametrize(
    ("train", "val", "key", "wanted"),
    [("1.5", "2", "target", [2]), ("cat|dog", "cat", "class/text", [b"cat"]), ("cat", "dog", "class/label", [1])],
)
def test_tables_with_one_header_are_read_alike(new, train, val, key, wanted):
    for split, cell in (("train", train), ("val", val)):
        new.photos(split + "/{n}.jpg", [0])
        new.put(f"{split}/a.csv", f"image,label\n0.jpg,{cell}\n")
    new.init()
    new.build()
    assert new.records("val")[0][key] == wanted
    assert (new.settings().get("layout") == "multilabel") == ("|" in train)


def test_open_images(new):
    new.photos("validation/0a{n}.jpg", range(2))
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
    boxes = "0a0,xclick,/m/01yrx,1,0.125,0.5,0.25,0.75,0,1\n0a1,activemil,/m/0bt9lr,1,0,1,0,1,-1,-1\n"
    new.put("validation-annotations-bbox.csv", header + boxes)
    labels = "ImageID,Source,LabelName,Confidence\n0a0,verification,/m/01yrx,1\n0a0,verification,/m/0bt9lr,0\n"
    new.put("validation-annotations-human-imagelabels.csv", labels)
    new.put("validation-images-with-rotation.csv", rows("ImageID,Subset,Author,Title", "0a{n},validation,A,B", (0, 1)))
    new.put("class-descriptions-boxable.csv", '/m/01yrx,Cat\n/m/0bt9lr,"Dog, tame"\n')
    said = new.init()
    assert mentions(said, "will not hold", "IsOccluded") and "IsGroupOf" not in said
    new.build()
    cat, dog = (new.by_key("validation")[f"0a{n}.jpg"] for n in range(2))
    assert (cat["object/bbox/xmin"], cat["object/bbox/ymax"], cat["object/is_crowd"]) == ([0.125], [0.75], [1])
    assert (dog["object/class/text"], dog["object/is_crowd"]) == ([b"Dog, tame"], [0])

    shutil.rmtree(new.dataset)
    new.init(path="zoo/validation-annotations-human-imagelabels.csv")
    new.build()
    assert new.by_key()["0a0.jpg"]["class/text"] == [b"Cat"]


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
