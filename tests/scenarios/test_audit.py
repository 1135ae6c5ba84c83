"""`tfbuild audit` and `tfbuild where`."""

import json
import os
import shutil

import pytest
from PIL import Image
from support.boxes import source
from support.pictures import photo, saved, scene
from support.project import PROJECT
from support.reading import records
from support.repo import FOLDERS, Repo, mentions

from tfbuild.audit import images
from tfbuild.containers.framing import frame
from tfbuild.containers.proto import encode_example, encode_feature

SPLITS = "[splits]\ntrain = 0.5\ntest = 0.5\n"
LEAK = ["test/cat/copy.jpg", "train/cat/0.jpg"]
CONFLICT = ["train/cat/1.jpg", "train/dog/1.png"]
ALIKE = ["train/cat/2.jpg", "train/cat/same.jpg"]
FOUND = {"duplicates": [LEAK, CONFLICT, ALIKE], "leaks": [LEAK], "conflicts": [CONFLICT], "leaked": {"test": 0.5}}
FOUND |= {"uncompared": 0, "unjudged": 0}


def lay_out(repo, settings=""):
    for number in range(3):
        repo.write(f"images/train/cat/{number}.jpg", photo(number))
    repo.write("images/train/cat/same.jpg", photo(2))
    repo.write("images/train/dog/1.png", photo(1, "halved", "PNG"))
    repo.write("images/test/cat/copy.jpg", photo(0, "mirrored"))
    repo.write("images/test/cat/other.jpg", photo(9))
    repo.configure(FOLDERS + settings)
    repo.build()


def audit(repo, *names):
    ran = repo.tfbuild("audit", "--json", *names)
    results = json.loads(ran.out)["datasets"]
    assert ran.status == any(each["leaks"] or each["conflicts"] for each in results.values()), ran.err
    return results[repo.dataset.name]


def where(repo, wanted):
    ran = repo.tfbuild("where", wanted, "--json")
    assert ran.status == 0, ran.text
    return json.loads(ran.out)["datasets"][repo.dataset.name]["matches"]


def remove_shards(repo):
    for shard in repo.shards():
        shard.unlink()


@pytest.fixture
def decoded(monkeypatch):
    """The files that audits have decoded."""
    files, original = [], images.preview_of
    monkeypatch.setattr(images, "preview_of", lambda data: files.append(data) or original(data))
    return files


@pytest.mark.parametrize("settings", ["", '[shards]\ncompression = "gzip"\nrecords = 2\n[images]\nmax_side = 100\n'])
@pytest.mark.parametrize("missing", ["sources", "shards"])
def test_the_sources_or_the_shards_are_enough(repo, missing, settings):
    lay_out(repo, settings)
    shutil.rmtree(repo.out / ".tfbuild")
    shutil.rmtree(repo.images) if missing == "sources" else remove_shards(repo)
    assert audit(repo) == FOUND


def test_it_fails_if_an_image_is_in_neither(repo):
    lay_out(repo)
    repo.write("images/test/cat/copy.jpg", photo(7))
    assert audit(repo) == FOUND
    shutil.rmtree(repo.out / ".tfbuild")
    repo.shards("test")[0].write_bytes(repo.shards("train")[0].read_bytes())
    assert mentions(repo.fails("audit"), "neither", "test/cat/copy.jpg", "doit pull")


def test_the_text_gives_the_groups_the_share_and_the_remedies(repo):
    lay_out(repo)
    repo.write("images/train/cat/new.jpg", photo(8))
    said = repo.fails("audit")
    assert mentions(said, "leak", *LEAK) and mentions(said, "conflict", *CONFLICT, "dog") and mentions(said, *ALIKE)
    assert mentions(said, "test", "1 of 2", "50.0%")
    assert mentions(said, "exclude", "train/cat/0.jpg") and not mentions(said, "exclude", "copy.jpg")
    assert mentions(said, "warning", "train/cat/new.jpg") and "--regroup" not in said


def test_a_leak_that_a_build_can_end_gets_that_advice(repo):
    repo.write("images/cat/a.jpg", photo(0))
    repo.write("images/cat/b.jpg", photo(0, "grey"))
    repo.configure(FOLDERS + SPLITS + "similar = false\n")
    repo.build()
    assert mentions(repo.fails("audit"), "similar = false", "--regroup")
    repo.configure(FOLDERS + SPLITS + 'frozen = ["test"]\n')
    (trained,) = repo.by_key("train")
    assert mentions(said := repo.fails("audit"), "exclude", trained) and "--regroup" not in said
    repo.configure(FOLDERS + SPLITS)
    repo.doit("build", "--regroup")
    assert audit(repo)["leaks"] == []


def test_an_entry_allows_a_group_only_while_it_names_all_of_it(repo):
    lay_out(repo, f"[audit]\nallow = {json.dumps([LEAK, ['images:' + key for key in CONFLICT]])}\n")
    assert audit(repo) == FOUND | {"leaks": [], "conflicts": [], "leaked": {"test": 0}}
    repo.write("images/test/cat/third.jpg", photo(0, "darker"))
    repo.build()
    assert audit(repo)["leaks"] == [sorted([*LEAK, "test/cat/third.jpg"])]
    assert mentions(repo.fails("audit"), "warning", "allow", *LEAK)


def test_an_image_is_decoded_once_and_again_only_for_its_source(repo, decoded):
    lay_out(repo, "[images]\nmax_side = 100\n")
    repo.images.rename(away := repo.root / "away")
    assert (audit(repo), audit(repo), len(decoded)) == (FOUND, FOUND, 6)
    away.rename(repo.images)
    assert (audit(repo), audit(repo), len(decoded)) == (FOUND, FOUND, 12) and photo(9) in decoded[6:]
    repo.write("images/train/cat/new.jpg", photo(8))
    repo.build()
    assert audit(repo) == FOUND and decoded[12:] == [photo(8)]


def test_a_damaged_cache_and_a_read_only_checkout_do_no_harm(repo, monkeypatch):
    lay_out(repo)
    audit(repo)
    (store := repo.out / ".tfbuild/store.sqlite").write_bytes(b"damaged")
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        assert audit(repo) == FOUND
    assert store.read_bytes() == b"damaged"
    assert audit(repo) == FOUND


def test_blank_and_tiny_images_are_grouped_only_with_exact_copies(repo):
    for number in range(4):
        repo.write(f"images/a/blank{number}.png", saved(Image.new("L", (64, 64), number), "PNG"))
        repo.write(f"images/a/tiny{number}.jpg", saved(scene(0, (16, 16)), quality=50 + 10 * (number % 3)))
    repo.configure(FOLDERS)
    repo.build()
    assert audit(repo)["duplicates"] == [["a/tiny0.jpg", "a/tiny3.jpg"]]
    assert mentions(repo.ok("audit"), "exact copies", "8 examples")


def test_an_unlabelled_copy_is_no_conflict(repo):
    repo.write("images/cat/a.jpg", photo(0))
    repo.write("more/b.jpg", photo(0, "halved"))
    repo.configure(FOLDERS + source("folders", "more", "labelled = false"))
    repo.build()
    assert audit(repo) == FOUND | {
        "duplicates": [["images:cat/a.jpg", "more:b.jpg"]],
        "leaks": [],
        "conflicts": [],
        "leaked": {},
    }
    assert [each["key"] for each in where(repo, "more:b.jpg")] == ["more:b.jpg"]


def turned_by_exif(seed):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(scene(seed).rotate(90, expand=True), exif=exif)


BOX = "0 0.2 0.2 0.2 0.2"
# Each copy with its boxes, and whether they disagree with BOX on the original.
BOXED = [
    (lambda seed: photo(seed, "halved"), "0 0.205 0.2 0.2 0.21", False),
    (lambda seed: photo(seed, "mirrored"), "0 0.8 0.2 0.2 0.2", False),
    (lambda seed: photo(seed, "turned"), "0 0.2 0.8 0.2 0.2", False),
    (lambda seed: photo(seed, "letterboxed"), "0 0.2 0.275 0.2 0.15", False),
    (turned_by_exif, BOX, False),
    (lambda seed: photo(seed, "mirrored"), BOX, True),
    (lambda seed: photo(seed, "letterboxed"), BOX, True),
    (photo, "0 0.3 0.2 0.2 0.2", True),
    (photo, "1 0.2 0.2 0.2 0.2", True),
    (photo, f"{BOX}\n0 0.7 0.7 0.1 0.1", True),
    (photo, "", True),
]


@pytest.mark.parametrize("missing", ["sources", "shards"])
def test_boxes_are_compared_on_the_picture_and_not_on_the_file(repo, missing):
    for seed, (copy, boxes, _) in enumerate(BOXED):
        for name, data, rows in ((f"{seed:02}a", photo(seed), BOX), (f"{seed:02}b", copy(seed), boxes)):
            repo.write(f"data/images/{name}.jpg", data)
            repo.write(f"data/labels/{name}.txt", rows)
    repo.write("data/data.yaml", "train: images\nnames: [cat, dog]\n")
    repo.configure(source("yolo", "data/data.yaml"))
    repo.build()
    shutil.rmtree(repo.dataset / "data") if missing == "sources" else remove_shards(repo)
    found = audit(repo)
    assert len(found["duplicates"]) == len(BOXED)
    assert [int(keys[0][-7:-5]) for keys in found["conflicts"]] == [n for n, each in enumerate(BOXED) if each[2]]


@pytest.mark.parametrize(
    ("layout", "field", "answers", "conflicts"),
    [
        ("regression", "target", [0.1, 0.1, 2, 3], [["2", "3"]]),
        ("caption", "caption", ["a cat", "one cat", "a dog", "some dog"], []),
        ("annotated", "class", [{"label": number} for number in (1, 1, 1, 2)], [["2", "3"]]),
        (
            "annotated",
            "object",
            [{"bbox": {"xmin": [0], "ymin": [0], "xmax": [1], "ymax": [1], "label": [n]}} for n in (1, 1, 1, 2)],
            [["2", "3"]],
        ),
    ],
)
def test_what_disagrees_depends_on_the_layout(repo, layout, field, answers, conflicts):
    for number in range(4):
        repo.write(f"{number}.jpg", photo(number // 2, "darker" if number % 2 else None))
    entries = [{"id": number, "filename": f"{number}.jpg", field: answer} for number, answer in enumerate(answers)]
    repo.write("all.json", json.dumps(entries))
    repo.configure(f'layout = "{layout}"\n' + source("manifest", "all.json"))
    repo.build()
    (repo.dataset / "0.jpg").unlink()  # so that a record is compared with an entry
    found = audit(repo)
    assert (len(found["duplicates"]), found["conflicts"]) == (2, conflicts)


def test_neighbouring_frames_disagree_only_if_they_differ_in_most_things(repo):
    def later(seed):
        return saved(scene(seed).crop((5, 0, 240, 180)))

    def with_object(x, y):
        (image := scene(0)).paste("white", (x - 4, y - 4, x + 4, y + 4))
        return saved(image)

    other, shifted = "1 0.7 0.7 0.2 0.2", "0 0.245 0.2 0.2 0.2"
    cases = [
        (with_object(48, 36), with_object(144, 108), "0 0.6 0.6 0.2 0.2"),
        (photo(1), later(1), shifted),
        (photo(2), later(2), f"{BOX}\n{other}"),
        (photo(3), later(3), other),
    ]
    for number, (first, second, boxes) in enumerate(cases):
        for name, data, rows in ((f"{number}a", first, BOX), (f"{number}b", second, boxes)):
            repo.write(f"data/images/{name}.jpg", data)
            repo.write(f"data/labels/{name}.txt", rows)
    repo.write("data/data.yaml", "train: images\nnames: [cat, dog]\n")
    repo.configure(source("yolo", "data/data.yaml"))
    repo.build()
    found = audit(repo)
    assert len(found["duplicates"]) == 4 and [keys[0][-6:] for keys in found["conflicts"]] == ["3a.jpg"]

    names = [f"data/images/{number}{letter}.jpg" for number in (1, 2) for letter in "ab"]
    for layout, column, cells, conflicts in [
        ("multilabel", "label", ["a|b|c", "a|b", "a|b", "a|c"], [names[2:]]),
        ("regression", "target", [1, 2, 3, 4], []),
    ]:
        repo.write("all.csv", "\n".join([f"filename,{column}", *map("{},{}".format, names, cells)]))
        separator = 'separator = "|"' if layout == "multilabel" else ""
        repo.configure(f'layout = "{layout}"\n' + source("table", "all.csv", separator))
        repo.build()
        assert audit(repo)["conflicts"] == conflicts


def test_lists_of_classes_disagree_only_as_sets(repo):
    for number in range(4):
        repo.write(f"{number}.jpg", photo(number // 2, "darker" if number % 2 else None))
    repo.write("all.csv", "filename,label\n0.jpg,a|b\n1.jpg,b|a\n2.jpg,a|b\n3.jpg,a\n")
    repo.configure('layout = "multilabel"\n' + source("table", "all.csv", 'separator = "|"'))
    repo.build()
    found = audit(repo)
    assert (len(found["duplicates"]), found["conflicts"]) == (2, [["2.jpg", "3.jpg"]])


@pytest.mark.parametrize("name", ["folders", "boxes"])
def test_a_dataset_of_the_first_release_is_audited_without_a_warning(tmp_path, name):
    repo = Repo(shutil.copytree(PROJECT / "tests/fixtures/format1", tmp_path / "repo"), name)
    ran = repo.tfbuild("audit", name)
    assert mentions(ran.out, name, "0 leaks") and "last build" not in ran.err


def test_a_dataset_source_is_read_from_the_shards_that_it_copies(repo):
    lay_out(repo)
    joined = Repo(repo.root, "joined")
    joined.configure(source("dataset", "d"))
    joined.build()
    remove_shards(joined)
    assert audit(joined, "joined") == FOUND


@pytest.mark.parametrize("missing", ["sources", "shards"])
def test_the_records_of_another_program_are_compared_by_their_images(repo, missing):
    tiny = saved(scene(5, (8, 8)))
    examples = [(photo(0), 1), (photo(0, "halved"), 1), (tiny, 1), (tiny, 2), (b"no image", 1), (b"none", 1)]
    payloads = [
        encode_example([encode_feature("image_raw", "bytes", [data]), encode_feature("label", "int64", [label])])
        for data, label in examples
    ]
    file = repo.write("a.tfrecord", b"".join(piece for payload in payloads for piece in frame(payload)))
    repo.configure(source("records", "a.tfrecord"))
    repo.build()
    file.unlink() if missing == "sources" else remove_shards(repo)
    found = audit(repo)
    assert (len(found["duplicates"]), len(found["conflicts"])) == (2, 1)


def test_two_datasets_with_an_image_on_opposite_sides_get_a_warning(repo):
    other = Repo(repo.root, "other")
    for each, name, data in [
        (repo, "train/a/0.jpg", photo(0)),
        (repo, "train/a/1.jpg", photo(1)),
        (repo, "test/a/2.jpg", photo(2)),
        (other, "test/a/exact.jpg", photo(0)),
        (other, "test/a/near.jpg", photo(1, "halved")),
        (other, "test/a/fine.jpg", photo(2)),
        (other, "train/a/3.jpg", photo(3)),
    ]:
        each.write(f"images/{name}", data)
        each.configure(FOLDERS)
    repo.build()
    for said in (repo.ok("audit"), repo.doit("audit")):
        assert mentions(said, "warning", "d trains", "exact.jpg", "near.jpg") and said.count("warning") == 1
    assert mentions(repo.ok("audit", "d"), "warning", "exact.jpg")


def test_doit_fails_on_a_leak(repo):
    lay_out(repo)
    ran = repo.try_doit("audit:d")
    assert ran.status and mentions(ran.out, "leak", *LEAK)


def test_a_dataset_that_is_not_built_is_an_error(repo):
    repo.configure(FOLDERS)
    assert mentions(repo.fails("audit"), "index.json", "doit") and mentions(repo.fails("where", "a"), "index.json")


def test_where_gives_the_place_of_a_key(repo):
    lay_out(repo, "[shards]\nrecords = 2\n")
    for key, split in repo.splits().items():
        (match,) = where(repo, key)
        record = records(repo.out / match["shard"])[match["record"]]
        assert (match["split"], match["label"], record["filename"]) == (split, key.split("/")[1], [key.encode()])
    assert [each["key"] for each in where(repo, "copy.jpg")] == ["test/cat/copy.jpg"]
    assert where(repo, "opy.jpg") == where(repo, "") == where(repo, "\udcff") == []
    assert mentions(repo.ok("where", "copy.jpg"), "test/cat/copy.jpg", "cat", "test-00000-of-00001")
    assert mentions(repo.ok("where", "lost.jpg"), "No example", "lost.jpg")


def test_where_finds_a_picture_with_the_best_match_first(repo):
    lay_out(repo)
    for data, keys in [
        (photo(0), LEAK[::-1]),
        (photo(0, "mirrored"), LEAK),
        (photo(2, "turned"), ALIKE),
        (photo(5), []),
    ]:
        (repo.root / "query.jpg").write_bytes(data)
        assert [each["key"] for each in where(repo, "query.jpg")] == keys
    assert mentions(repo.fails("where", "dodo.py", status=2), "dodo.py", "not an image")


def test_where_still_finds_an_exact_copy_from_the_index_alone(repo):
    lay_out(repo)
    remove_shards(repo)
    shutil.rmtree(repo.images)
    (repo.root / "query.jpg").write_bytes(photo(0))
    said = repo.ok("where", "query.jpg")
    assert mentions(said, "train/cat/0.jpg", "train-00000") and mentions(said, "warning", "exact copies")
