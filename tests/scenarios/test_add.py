"""`tfbuild add` appends a source, says what the batch brings, and refuses one that does not fit."""

import pytest
from support import FOLDERS, Repo, mentions, picture
from support.boxes import objects, source
from support.curation import CAT, HALVES, photo, settings, sound, write_coco, write_voc

MINE = "# Ours.\n" + source("coco", "../../week1/annotations.json") + "# About the splits.\n" + HALVES + "# The end."


@pytest.fixture
def week(repo):
    write_coco(repo, "../../week1", range(6))
    repo.configure(MINE)
    repo.build()
    return repo


def refusal(repo, *arguments):
    before, ran = settings(repo), repo.tfbuild("add", *arguments)
    assert ran.status
    assert settings(repo) == before
    return ran.text


def test_a_batch_changes_nothing_that_is_there(week):
    before, splits = week.by_key(), week.splits()
    write_coco(week, "../../week2", range(6, 9))
    assert mentions(week.ok("add", "week2", "--split", "val"), "3 images", "val")
    assert settings(week).startswith(MINE)
    week.build()
    assert week.splits() == splits | {f"{n}.jpg": "val" for n in range(6, 9)}
    assert {key: week.by_key()[key] for key in before} == before
    assert list(week.index()["sources"]) == ["annotations.json", "week2"]


@pytest.mark.parametrize(
    "text",
    [
        FOLDERS.replace("\n", "\r\n"),
        "\ufeff" + FOLDERS,
        FOLDERS.replace("[[source]]", "[source]"),
        'source = [{ format = "folders", path = "images" }]  # all\n',
    ],
    ids=["Windows", "byte order mark", "one table", "inline"],
)
def test_any_spelling_of_the_settings_takes_a_source(repo, text):
    repo.fill(["cat", "dog"], range(2))
    for name in ("cat", "dog"):
        repo.write(f"../../new/images/{name}/0.jpg", picture(name))
    repo.configure(text)
    repo.ok("add", "new/images")
    repo.build()
    assert repo.index()["sources"] == {"images": 4, "new": 2}
    data = (repo.dataset / "dataset.toml").read_bytes()
    assert data.count(b"\r\n") in (0, data.count(b"\n"))


def test_it_reports_classes_copies_and_bad_inputs(week):
    for name, label in enumerate(("Cats", "car", "dog")):
        write_voc(week, f"../../new/n{name}", photo(name or "new"), label)
    for name in ("a", "b", "c"):
        write_voc(week, f"../../new/{name}", photo(name) if name != "c" else b"broken")
    said = week.ok("add", "new")
    assert mentions(said, "2 new classes", "Cats, car")
    assert mentions(said, '"Cats" nearly matches "cat"')
    assert said.count("nearly") == 1
    assert mentions(said, "already has 2 images", "n1.jpg (as 1.jpg)")
    assert mentions(said, "stop at 1 bad input")
    assert "override" not in said + settings(week)


@pytest.mark.parametrize("path", ["week1", "week1/annotations.json", "link", "."])
def test_a_source_is_not_added_twice(week, path):
    if path == "link":
        (week.root / "link").symlink_to("week1")
    assert 'already read by the source "annotations.json"' in refusal(week, path)


def test_a_batch_of_one_class_is_known_by_the_datasets_classes(built):
    assert "already read" in refusal(built, "datasets/d/images/cat")
    built.write("../../new/owl/x.jpg", picture("x"))
    built.write("../../other/batch/x.jpg", picture("x"))
    assert "--format folders" in refusal(built, "other")
    built.ok("add", "new")
    built.build()
    assert built.by_key()["owl/x.jpg"]["class/text"] == [b"owl"]


def test_data_of_another_task_is_refused(week):
    classes = Repo(week.root, "classes")
    classes.fill(["cat", "dog"], range(2))
    classes.configure(FOLDERS)
    assert "--name" in refusal(week, "week1")
    assert "holds no classes" in refusal(week, "datasets/classes/images", "--name", "d")
    assert "holds no boxes" in refusal(classes, "week1", "--name", "classes")
    for name in (1, 2):
        week.write(f"../../clips/class{name}/0.wav", sound(name))
    assert "clips" in refusal(classes, "clips", "--name", "classes")


def test_a_leak_is_foretold_and_a_frozen_split_takes_no_batch(week):
    trained = next(key for key, split in week.splits().items() if split == "train")
    write_coco(week, "../../copy", [int(trained[0]), 10, 11])
    assert mentions(week.ok("add", "copy", "--split", "test"), "a build will stop", "would leak")
    week.configure(MINE.replace("[splits]", '[splits]\nfrozen = ["test"]'))
    week.build()
    write_coco(week, "../../new", [10, 11])
    assert "frozen" in refusal(week, "new", "--split", "test")


def test_a_dataset_with_masks_gets_them_from_the_batch(repo):
    for number in (1, 2):
        write_coco(repo, f"../../week{number}", [number], segmentation=[[10, 10, 50, 10, 30, 40]])
    repo.configure(source("coco", "../../week1/annotations.json", "masks = true"))
    assert "warning" not in repo.ok("add", "week2")
    repo.build()
    assert [len(each["object/mask"]) for each in repo.records()] == [1, 1]


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_a_batch_of_known_images_can_become_corrections(week, is_asked_for):
    for number in (1, 2):
        write_voc(week, f"../../fixes/test/tool-{number}", photo(number))
    if is_asked_for:
        assert mentions(week.ok("add", "fixes", "--override"), "corrects 2 images")
    else:
        (week.root / "fixes/test").rename(week.root / "fixes/all")
        assert mentions(week.ok("add", "fixes"), "most of this batch", "override = true")
        week.reconfigure("# override", "override")
    assert sorted(key for key, boxes in objects(week).items() if boxes != [CAT]) == ["1.jpg", "2.jpg"]


def test_sounds_and_texts_are_added(repo):
    for batch in (1, 2):
        for number, name in enumerate(("bark", "meow")):
            repo.write(f"../../clips{batch}/{name}/0.wav", sound(10 * batch + number))
        rows = "".join(f"this is review {n} of the batch {batch},{('good', 'bad')[n % 2]}\n" for n in range(8))
        repo.write(f"../../texts{batch}/all.csv", "text,label\n" + rows)
    for name, count in (("clips", 4), ("texts", 16)):
        repo.ok("init", f"{name}1", "--name", name)
        repo.ok("add", f"{name}2", "--name", name)
        repo.build(name)
        assert len(Repo(repo.root, name).records()) == count


def test_a_batch_and_a_correction_come_before_the_steps(week):
    week.configure(MINE + '\n[[step]]\nrun = "tfbuild.steps:tile"\nparams = { size = 100 }\n')
    week.build()
    week.commit()
    write_coco(week, "../../week2", [7])
    said = week.ok("add", "week2")
    assert mentions(said, "it has 1 image")
    assert "warning" not in said
    write_voc(week, "../../fixes/a", photo(3), box=(120, 20, 160, 80))
    assert mentions(week.ok("add", "fixes", "--override"), "corrects 1 image")
    week.build()
    classes = {key: each["object/class/text"] for key, each in week.by_key().items()}
    assert [classes[key] for key in ("3.jpg#0", "3.jpg#1", "7.jpg#0")] == [[], [b"dog"], [b"cat"]]
    week.ok("report", "--since", "HEAD")
    assert "fixes/a.xml" in (week.root / "d-changes.html").read_text()
    week.ok("export", "--format", "coco", "--to", "out")
    assert len([*(week.root / "out").glob("*/*.*")]) == 14


@pytest.mark.parametrize(
    "form", ['\ufeff[[source]]\r\nformat = "coco"\r\n{}\r\n', 'source = [{{ format = "coco", {} }}]']
)
def test_the_file_keeps_its_form_and_no_comment_is_promised_that_it_lacks(repo, form):
    for folder in "ab":
        write_coco(repo, folder, range(2))
    file = repo.write("dataset.toml", before := form.format('path = "a/annotations.json"'))
    said, after = repo.ok("add", repo.dataset / "b"), file.read_bytes().decode()
    assert after.startswith(before.removesuffix("]"))
    assert "override = true" in said
    assert ("as a comment" in said) == ("# override" in after)
