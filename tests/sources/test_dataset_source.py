import json
import shutil

import pytest
from support import FOLDERS, Repo, decode, payloads, picture
from support.record_files import LAYOUTS, build_layout, configure_boxes, framed, numbered

SMALL = "[shards]\nrecords = 4\n"


def copying(*paths):
    return "".join(f'[[source]]\nformat = "dataset"\npath = "{path}"\n' for path in paths)


def every_payload(repo):
    return sorted(payload for shard in repo.shards() for payload in payloads(shard))


@pytest.fixture
def a(repo):
    other = Repo(repo.root, "a")
    other.fill(["cat", "dog"], range(8))
    other.configure(FOLDERS + "[splits]\ntrain = 0.75\ntest = 0.25\n" + SMALL + '[labels]\nnames = { dog = "hound" }\n')
    repo.configure(copying("a") + SMALL)
    return other


@pytest.fixture
def b(repo, a):
    other = Repo(repo.root, "b")
    other.fill(["ant", "dog"], range(10, 13))
    other.configure(FOLDERS)
    repo.configure(copying("a", "b") + SMALL)
    return other


def test_upstream_is_built_first_and_classes_are_joined_by_name(repo, a, b):
    repo.build("d")
    assert repo.labels() == {"cat": 0, "dog": 1, "ant": 2}
    assert repo.splits() == a.splits() | b.splits()
    theirs = a.by_key() | b.by_key()
    for key, record in repo.by_key().items():
        name = key.partition("/")[0]
        text = b"hound" if name == "dog" else name.encode()
        assert record == theirs[key] | {"class/label": [repo.labels()[name]], "class/text": [text]}
    repo.ok("verify", "--decode")


def test_doit_builds_upstream_first(repo, a):
    repo.doit("build:d")
    assert every_payload(repo) == every_payload(a) != []


def test_a_sibling_is_known_by_its_output_folder_too(repo, a):
    a.reconfigure("[[source]]", 'output = "../../big"\n[[source]]')
    repo.configure(copying("../../big"))
    repo.build("d")
    assert len(repo.records()) == 16


def test_work_follows_the_change_upstream(repo, a, b):
    repo.build()
    b.fill(["ant"], [99])
    assert not repo.status()["up_to_date"]
    assert len(repo.build()) == 1
    a.write("images/cat/0.jpg", picture("another"))
    assert len(repo.build()) == 1
    assert repo.by_key()["cat/0.jpg"]["encoded"] == [picture("another")]
    a.reconfigure("records = 4", 'count = 2\ncompression = "gzip"')
    assert repo.build() == []
    before = repo.digests()
    repo.ok("clean", "d")
    repo.build()
    assert repo.digests() == before


def test_new_image_settings_upstream_reach_the_copies(repo, a, b):
    repo.build()
    b.configure(FOLDERS + "[images]\nmax_side = 12\n")
    repo.build()
    shapes = {key: decode(record["encoded"][0]).shape for key, record in repo.by_key().items()}
    assert (shapes["ant/10.jpg"], shapes["cat/0.jpg"]) == ((8, 12, 3), (16, 24, 3))


def test_verifying_the_sources_needs_no_upstream_shards(repo, a):
    repo.build()
    repo.ok("clean")
    repo.ok("verify", "--no-shards")
    a.fill(["cat"], [99])
    repo.ok("build", "a")
    repo.ok("clean")
    assert "added: cat/99.jpg" in repo.fails("verify", "--no-shards", "d")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_copied_as_it_is(repo, layout):
    build_layout(other := Repo(repo.root, "a"), layout)
    repo.configure(copying("../a/records"))
    repo.build()
    assert every_payload(repo) == every_payload(other)
    assert [repo.index()[key] for key in ("features", "style")] == [other.index()[key] for key in ("features", "style")]


def test_boxes_are_joined_by_name_and_source_ids_stay_unique(repo):
    configure_boxes(Repo(repo.root, "a"), {"cat": 1, "dog": 5})
    configure_boxes(Repo(repo.root, "b"), {"dog": 1, "owl": 5})
    repo.configure(copying("a", "b"))
    repo.build()
    records = repo.records()
    boxes = sorted((*record["object/class/text"], *record["object/class/label"]) for record in records)
    assert boxes == [(), (), (b"cat", 1), (b"dog", 5), (b"dog", 5), (b"owl", 6)]
    assert len({record["source_id"][0] for record in records}) == 6


def test_manifests_that_number_boxes_differently_are_refused(repo):
    for name, text in (("a", "cat"), ("b", "dog")):
        box = {"xmin": 0.1, "xmax": 0.5, "ymin": 0.1, "ymax": 0.5, "label": 1, "text": text}
        entry = {"filename": "0.jpg", "id": 0, "class": {"label": 1, "text": "pet"}, "object": {"bbox": box}}
        other = Repo(repo.root, name)
        other.write("0.jpg", picture(name))
        other.write("all.json", json.dumps([entry]))
        other.configure('[[source]]\nformat = "manifest"\npath = "all.json"\n')
    repo.configure(copying("a", "b"))
    assert "number their boxes' classes differently" in repo.fails("build")


def test_one_key_in_two_upstream_sources_gives_two_records(repo):
    other = Repo(repo.root, "a")
    for name in ("x", "y"):
        other.write(f"{name}/cat/0.jpg", picture(name))
    other.write("x/cat/1.jpg", picture(1))
    other.configure(FOLDERS.replace("images", "x") + FOLDERS.replace("images", "y"))
    repo.configure(copying("a"))
    repo.ok("build", "a")
    assert repo.status()["added"] == ["cat/1.jpg", "x:cat/0.jpg", "y:cat/0.jpg"]
    repo.build()
    assert every_payload(repo) == every_payload(other)


def test_labels_apply_and_images_can_be_mixed_in(repo, a):
    repo.fill(["owl"], [0])
    repo.configure(copying("a") + FOLDERS + '[labels]\nrename = { cat = "pet" }\ndrop = ["dog"]\n')
    repo.build()
    found = sorted((*record["class/text"], *record["class/label"]) for record in repo.records())
    assert found == [(b"owl", 1), *[(b"pet", 0)] * 8]


@pytest.mark.parametrize("path", ["big", "datasets/far", "datasets/far/records"])
def test_a_dataset_from_elsewhere_is_taken_as_it_is(repo, tmp_path, path):
    far = Repo(tmp_path / "elsewhere", "far")
    far.fill(["cat"], range(3))
    far.configure(f'output = "../../big"\n{FOLDERS}')
    far.build()
    far.out = far.root / "big"
    shutil.rmtree(far.images)
    repo.configure(copying(far.root / path))
    repo.build()
    assert every_payload(repo) == every_payload(far) != []
    repo.ok("clean")
    far.shards()[0].write_bytes(b"other")
    assert "differs from its index" in repo.fails("build")


def test_a_folder_of_drop_ins_is_a_source(repo):
    for split in ("train", "val"):
        path = repo.write(f"{split}.record", framed([b"both", *numbered(split, 2)]))
        repo.ok("merge", "--path_to_records", path, "--output_file", repo.dataset / "merged" / split)
    repo.configure(copying("merged"))
    repo.build()
    assert sorted(payloads(repo.shards("val")[0])) == [b"both", *numbered("val", 2)]
    assert len(every_payload(repo)) == 6


def test_wrong_settings_say_why(repo, a, b):
    b.configure(f'layout = "slim"\n{FOLDERS}')
    assert "has the layout slim" in repo.fails("build", status=2)
    for settings, words in (
        (copying("aa"), 'Did you mean "a"'),
        (copying("../*/records"), "one dataset"),
        (copying("d"), "cycle"),
        (copying("records"), "cycle"),
        (copying("a") + "labelled = false\n", "copied"),
        (copying("a") + "[images]\norient = true\n", "copied"),
    ):
        repo.configure(settings)
        assert words in repo.fails("build", status=2)
    repo.configure(copying("../a/images"))
    assert "has no index.json" in repo.fails("build")
    repo.configure(copying("a"))
    a.configure(copying("d"))
    assert "d -> a -> d" in repo.fails("build", "d", status=2)
