"""Label Studio's exports, from `init` to the records."""

import pytest
from support import mentions
from support.boxes import BOX
from support.exports import IN_PER_CENT, boxes, choice, classes, json_min, lay, masks, region, task, task_csv

CAT = [("cat", *BOX)]
FORMS = {
    "JSON": lambda tasks: {"project.json": tasks},
    "JSON-MIN": lambda tasks: {"project.json": json_min(tasks)},
    "CSV": lambda tasks: {"project.csv": task_csv(tasks)},
    "CSV from pandas": lambda tasks: {"project.csv": task_csv(tasks, repr)},
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@each_form
def test_each_kind_of_region(new, form):
    results = [
        region(),
        region(labels=["turned"], x=50, y=10, width=20, height=30, rotation=90),
        region("polygonlabels", ["kite"], points=[[5, 10], [15, 10], [5, 30]]),
        region("ellipselabels", ["egg"], x=50, y=50, radiusX=15, radiusY=10, rotation=0),
        region("keypointlabels", ["nose"], x=1, y=1, width=0.3),
        region("rectangle", None, "place", id="r", x=0, y=0, width=5, height=10),
        region("labels", ["word"], "sort", id="r", x=0, y=0, width=5, height=10),
    ]
    lay(new, form([task(*results)]), ["images/a.jpg"])
    assert "masks = true" in new.init()
    others = [("turned", 70, 10, 100, 50), ("kite", 10, 10, 30, 30), ("egg", 70, 40, 130, 60), ("word", 0, 0, 10, 10)]
    assert boxes(new) == {"a.jpg": CAT + others}
    assert "left out 1 point" in new.said
    kite = masks(new)[2]
    assert (kite[12, 12], kite[28, 28]) == (1, 0)


def test_a_brush_mask(new):
    def run(length, *values):  # each length has 16 bits
        return f"{int(len(values) == 1)}11{length - 1:016b}" + "".join(f"{value:08b}" for value in values)

    header = f"{4 * 200 * 100:032b}00111" + "0010" + "0011" + "0111" + "1111"
    bits = header + run(4 * 4010, 0) + run(4 * 3, 255) + run(8, 0, 0, 0, 200, 255, 255, 255, 9) + run(4 * 15985, 0)
    rle = [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]
    lay(new, {"project.json": [task(region("brushlabels", ["stain"], format="rle", rle=rle))]})
    new.init()
    assert boxes(new) == {"a.jpg": [("stain", 10, 20, 14, 21)]}
    assert masks(new)[0].sum() == 4
    lay(new, {"project.json": [task(region("brushlabels", ["stain"], format="rle", rle=rle[:12]))]})
    assert mentions(new.fails("build"), "a.jpg", "brush mask")


def test_regions_without_labels_are_one_class_only_while_none_has_a_label(new, settled):
    unlabelled = task(region("rectangle", None, "plate"))
    lay(new, {"a.json": [unlabelled]}, ["a.jpg", "b.jpg"])
    new.init()
    assert boxes(new) == {"a.jpg": [("plate", *BOX)]}
    lay(new, {"a.json": [unlabelled, task(region(), url="b.jpg")]}, [])
    assert mentions(new.fails("build"), "a.jpg", "no label")


@each_form
@pytest.mark.parametrize(("chosen", "layout"), [(["cat"], "classification"), (["cat", "dog"], "multilabel")])
def test_choices_are_classes(new, form, chosen, layout):
    tasks = [task(choice(*chosen, control="pet")), task(choice("dog", control="pet"), url="b.jpg")]
    lay(new, form([*tasks, task(url="c.jpg", annotations=[])]), ["a.jpg", "b.jpg", "c.jpg"])
    new.init()
    assert (new.settings()["layout"], new.settings()["source"][0]["choices"]) == (layout, "pet")
    assert classes(new) == {"a.jpg": chosen, "b.jpg": ["dog"]}
    assert mentions(new.said, "1 task", "no submitted annotation", "c.jpg")


def test_the_choices_of_several_controls_stay_apart(new):
    lay(new, {"project.json": [task(choice("yes", control="sharp"), choice("no", control="dark"))]})
    new.init()
    assert classes(new) == {"a.jpg": ["dark/no", "sharp/yes"]}
    new.reconfigure('["dark", "sharp"]', '"shrap"')
    assert classes(new) == {"a.jpg": []}
    assert mentions(new.said, "no image", "has a class")
    new.reconfigure('choices = "shrap"', "")
    assert mentions(new.fails("build"), "sharp", "dark", "choices")


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("/data/upload/3/8f14e45f-a.jpg", "8f14e45f-a.jpg"),
        ("/data/upload/3/8f14e45f-my_cat_1.jpg", "my cat (1).jpg"),
        ("http://localhost:8080/data/upload/3/8f14e45f-%C3%A9.jpg", "é.jpg"),
        ("/data/upload/20240101-a.jpg", "20240101-a.jpg"),
        ("/data/local-files/?d=work/cats/a%20b+c.jpg", "a b+c.jpg"),
        ("/data/local-files/?d=Users%5Cme%5Ca.jpg", "a.jpg"),
        ("s3://bucket/2024/a.jpg", "a.jpg"),
        ("https://example.com/a.jpg?signature=1", "a.jpg"),
    ],
)
def test_a_url_finds_its_file(new, url, file):
    lay(new, {"project.json": [task(region(), data={"photo": url, "camera": "left"})]}, [f"photos/{file}"])
    new.init()
    assert boxes(new) == {file: CAT}
    assert "warning" not in new.said


def test_a_picture_with_the_same_stem_is_not_taken_for_the_upload(new):
    lay(new, {"project.json": [task(region())]}, ["photos/a.jpg", "previews/a.png", "crops/a.png"])
    new.init()
    assert boxes(new) == {"a.jpg": CAT}


def test_only_submitted_annotations_count(new):
    dog = {"result": [region(labels=["dog"])]}
    tasks = [
        task(annotations=[dog | {"was_cancelled": True}, {"result": [region()]}], predictions=[dog], drafts=[dog]),
        task(url="b.jpg", annotations=[], predictions=[dog]),
        task(url="c.jpg"),
        task(url="d.jpg", annotations=[dog, {"result": [region()], "ground_truth": True}, dog]),
        task(url="e.jpg", annotations=[dog, dog]),
    ]
    lay(new, {"project.json": tasks}, [f"{name}.jpg" for name in "abcde"])
    new.init()
    assert boxes(new) == {"a.jpg": CAT, "c.jpg": [], "d.jpg": CAT, "e.jpg": [("dog", *BOX)]}


@each_form
def test_annotators_who_differ_are_not_chosen_between(new, form):
    disputed = task(annotations=[{"result": [region(labels=["dog"])]}, {"result": [region()]}])
    lay(new, form([disputed, task(region(), url="b.jpg")]), ["a.jpg", "b.jpg"])
    new.init()
    assert mentions(new.fails("build"), "a.jpg", "annotations", 'on_duplicate = "last"')
    new.reconfigure("[[source]]", '[[source]]\non_duplicate = "last"')
    assert boxes(new) == {"a.jpg": CAT, "b.jpg": CAT}


def test_text_in_place_of_regions_is_not_an_image_without_objects(new):
    spoilt = task(choice("#VALUE!", control="label"), url="b.jpg")
    lay(new, {"project.csv": task_csv([task(region()), spoilt])}, ["a.jpg", "b.jpg"])
    new.init()
    assert mentions(new.fails("build"), "line 3", "#VALUE!", "regions")


def test_headings_that_were_tidied(new):
    header, rows = task_csv([task(choice("cat")), task(url="b.jpg", annotations=[])]).split("\n", 1)
    lay(new, {"project.csv": header.replace("_", " ").title() + rows})
    new.init()
    assert classes(new) == {"a.jpg": ["cat"]}


def test_regions_fit_an_image_that_was_resized(new):
    lay(new, {"project.json": [task(region() | {"original_width": 4000, "original_height": 2000})]})
    new.init()
    assert boxes(new) == {"a.jpg": CAT}


def test_of_several_forms_of_one_export_the_fullest_is_taken(new):
    tasks = [task(region())]
    lay(new, {"full.json": tasks, "min.json": json_min(tasks), "table.csv": task_csv(tasks)})
    assert mentions(new.init(), "left out", "min.json", "table.csv")
    assert new.settings()["source"][0]["path"].endswith("full.json")


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        ({"p.json": [task(region(labels=[], **IN_PER_CENT, rectanglelabels=[]))]}, ["a.jpg", "no label"]),
        ({"p.json": [task(region(x=1, y=1, width=None, height=2))]}, ["a.jpg", "size"]),
        ({"p.csv": task_csv([task(choice("a cat on a mat", control="caption"))])}, ["no boxes", "classes"]),
        ({"p.json": [task(region()), 7]}, ["entry 2", "not a task"]),
        ({"p.csv": task_csv([task(region())], lambda cell: repr(cell)[:40])}, ["line 2"]),
    ],
)
def test_what_cannot_be_read_is_refused(new, files, facts):
    lay(new, files)
    assert mentions(new.fails("init", "zoo"), *files, *facts)
