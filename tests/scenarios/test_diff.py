import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt
from support import FOLDERS, SKIP, Repo, mentions, picture

from tfbuild.index.history import IndexAt
from tfbuild.model.index import Member
from tfbuild.plan.comparison import Change, MemberInSplit, _kinds

AWKWARD = ["a|b", "`x`", "<img src=x>", "[a](b) **c** @d", "e\\|f", "g\x1b[2Jh\ni", " {0} "]


@pytest.fixture
def committed(repo):
    for split in ("train", "test"):
        repo.fill([f"{split}/cat", f"{split}/dog"], range(6))
    repo.configure(FOLDERS + "[shards]\nrecords = 3\n")
    repo.build()
    repo.commit()
    return repo


def markdown_table(text):
    """The cells as a Markdown reader sees them."""
    rows = []
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    for token, before in zip(tokens[1:], tokens, strict=False):
        if token.type == "tr_open":
            rows.append([])
        elif before.type in ("th_open", "td_open"):
            rows[-1].append("".join(child.content for child in token.children))
    return rows


def test_each_kind_of_change_is_counted_by_class_and_split(committed):
    images = committed.images
    committed.fill(["train/owl"], range(2))
    (images / "test/dog/0.jpg").unlink()
    committed.write("images/train/cat/1.jpg", picture("retouched"))
    (images / "train/cat/2.jpg").rename(images / "train/dog/was-a-cat.jpg")
    (images / "train/dog/3.jpg").rename(images / "test/dog/33.jpg")
    (images / "train/dog/4.jpg").rename(images / "train/dog/44.jpg")
    committed.build()

    assert markdown_table(committed.ok("diff", "HEAD", "--markdown")) == [
        ["split", "class", "added", "removed", "changed", "moved", "relabelled"],
        ["test", "dog", "", "1", "", "", ""],
        ["train", "cat", "", "", "1", "", ""],
        ["train", "cat -> dog", "", "", "", "", "1"],
        ["train", "dog", "", "", "", "1", ""],
        ["train", "owl", "2", "", "", "", ""],
        ["train -> test", "dog", "", "", "", "1", ""],
    ]
    text = committed.ok("diff", "HEAD")
    assert mentions(text, "2 added", "1 removed", "1 changed", "2 moved", "1 relabelled", "HEAD", "24 -> 25")
    assert "train/cat/2.jpg -> train/dog/was-a-cat.jpg (train; cat -> dog)" in text
    assert "new class owl, with id 2" in text


def test_an_image_moved_over_another_is_relabelled(committed):
    (committed.images / "train/cat/2.jpg").rename(committed.images / "train/dog/2.jpg")
    committed.build()
    assert "d: 1 removed, 1 relabelled since" in committed.ok("diff", "HEAD")


def test_only_the_lists_that_differ_are_opened(committed, monkeypatch):
    opened, read = [], IndexAt.read
    monkeypatch.setattr(IndexAt, "read", lambda self, name: opened.append(name) or read(self, name))
    assert committed.ok("diff", "HEAD") == "d: no change since HEAD\n"
    assert opened == []
    committed.write("images/test/cat/1.jpg", picture("retouched"))
    [shard] = committed.build()
    assert "1 changed" in committed.ok("diff", "HEAD")
    assert opened == [f"index/{shard[:10]}.jsonl"]


def test_new_shards_and_a_renamed_source_hold_the_same_examples(committed):
    committed.configure(FOLDERS + 'name = "photos"\n[shards]\nrecords = 5\n[images]\nmax_side = 12\n')
    committed.build()
    text = committed.ok("diff", "HEAD")
    assert mentions(text, "same examples", "HEAD", "24 records", "6 of 6 shards")
    assert "[images] max_side went from null to 12" in text
    assert mentions(text, "sources ... images ... photos")


def test_changed_ids_and_skipped_files_are_named(committed):
    committed.write("images/train/cat/broken.jpg", "<html>")
    committed.write("classes.txt", "dog\ncat\n")
    committed.configure(SKIP + FOLDERS + '[labels]\nfile = "classes.txt"\n')
    committed.build()
    text = committed.ok("diff", "HEAD")
    assert mentions(text, "cat ... 0 ... 1")
    assert re.search("newly skipped: train/cat/broken.jpg.*HTML", text)


def test_datasets_that_came_and_went(committed):
    other = Repo(committed.root, "e")
    other.fill(["bee"], range(3))
    other.configure(FOLDERS)
    assert "e: has no index" in other.ok("diff", "HEAD", "e")
    other.build()
    shutil.rmtree(committed.dataset)
    text = other.ok("diff", "HEAD")
    assert mentions(text, "d: gone", "HEAD", "24 records")
    assert "e: new since HEAD; 3 records" in text
    assert markdown_table(other.ok("diff", "HEAD", "e", "--markdown"))[1:] == [["train", "bee", "3"]]
    assert "bee" not in other.ok("diff", "HEAD", "d")
    other.commit()
    text = other.ok("diff", "HEAD~", "main")
    assert mentions(text, "d: gone", "main", "HEAD~", "24 records")
    assert mentions(text, "e: new", "main", "HEAD~", "3 records")


def test_a_renamed_dataset_is_compared_with_its_former_self(committed):
    committed.git("mv", "datasets/d", "datasets/e")
    renamed = Repo(committed.root, "e")
    renamed.fill(["train/cat"], [9])
    renamed.build()
    renamed.commit()
    for words, period in [((), "since HEAD~"), (("main",), "from HEAD~ to main")]:
        for names in ((), ("e",)):
            text = renamed.ok("diff", "HEAD~", *words, *names)
            assert f"e: 1 added {period}" in text
            assert "renamed from d" in text
            assert "gone" not in text
    assert "1 removed from `main` to `HEAD~`" in renamed.ok("diff", "main", "HEAD~", "--markdown")


def test_a_repo_below_the_top_of_the_work_tree_from_a_subfolder(tmp_path):
    top, inner = Repo(tmp_path), Repo(tmp_path / "ml [1]" / "vision")
    inner.fill(["cat"], range(2))
    inner.configure(FOLDERS)
    inner.build()
    top.commit()
    inner.fill(["cat"], [2])
    inner.build()
    inner.root = inner.images
    assert "d: 1 added since main" in inner.ok("diff", "main")


def test_a_dataset_whose_name_is_decomposed_is_found_in_a_revision(tmp_path):
    repo = Repo(tmp_path, "cafe\u0301")
    repo.configure(FOLDERS)
    for number in range(2):
        repo.fill(["cat"], [number])
        repo.build()
        repo.commit()
    assert "caf\u00e9: 1 added" in repo.ok("diff", "HEAD~", "HEAD")


def test_names_stay_text(committed):
    committed.fill([f"train/{name}" for name in AWKWARD], [0])
    committed.build()
    markdown = committed.ok("diff", "HEAD", "--markdown")
    expected = [name.replace("\x1b", "\\x1b").replace("\n", "\\n") for name in AWKWARD]
    assert sorted(row[1] for row in markdown_table(markdown)[1:]) == sorted(expected)
    assert not re.search("<(img|a|strong)", MarkdownIt("commonmark").enable("table").render(markdown))
    text = committed.ok("diff", "HEAD")
    assert "\x1b" not in text
    assert all(name in text for name in expected)


def test_long_output_is_shortened_and_still_adds_up(committed):
    committed.fill([f"train/class{number}" for number in range(45)], [0])
    committed.build()
    rows = markdown_table(committed.ok("diff", "HEAD", "--markdown"))[1:]
    assert (len(rows), sum(int(row[2]) for row in rows)) == (41, 45)
    assert committed.ok("diff", "HEAD").count("/0.jpg") == 10
    assert committed.ok("diff", "HEAD", "--all").count("/0.jpg") == 45


@pytest.mark.parametrize(
    ("layout", "boxes", "kinds"),
    [
        ("detection", ("cat", "owl"), ["relabelled"]),
        ("detection", ("cat", "dog", "owl"), ["changed"]),
        ("detection", ("cat", "dog"), ["changed"]),
        ("multilabel", ("cat", "dog", "owl"), ["relabelled"]),
        ("segmentation", ("cat", "owl"), ["changed"]),
    ],
)
def test_which_other_classes_are_a_relabelling(layout, boxes, kinds):
    old = Member("s", "a.jpg", 1, "hash", "before", None, ("cat", "dog"))
    new = Member("s", "a.jpg", 1, "hash", "after", None, boxes)
    assert list(_kinds(Change(MemberInSplit(old, "train"), MemberInSplit(new, "train")), {"s"}, layout)) == kinds


def test_wrong_calls(built):
    assert "not in a git repository" in built.fails("diff", "HEAD", status=2)
    built.commit()
    for revision in ("mian", "HEAD..HEAD", "^HEAD"):
        assert f'git knows no commit "{revision}"' in built.fails("diff", revision, status=2)
    assert mentions(built.fails("diff", "HEAD", "x", status=2), 'no dataset "x"', "no such commit")
    (built.out / "index.json").unlink()
    assert "index.json is missing" in built.fails("diff", "HEAD")


def test_a_damaged_index_is_blamed_on_its_revision(committed):
    good = (committed.out / "index.json").read_bytes()
    (committed.out / "index.json").write_text("{")
    committed.commit()
    (committed.out / "index.json").write_bytes(good)
    assert "HEAD:datasets/d/records/index.json is damaged" in committed.fails("diff", "HEAD")


def test_two_revisions_are_compared_whatever_the_work_tree_holds(built):
    built.commit()
    built.git("tag", "one")
    split = built.splits()["cat/0.jpg"]
    (built.images / "cat/0.jpg").rename(built.images / "dog/was-cat.jpg")
    built.fill(["owl"], [20])
    built.build()
    built.commit()
    built.git("branch", "d", "one")
    assert "1 added, 1 relabelled" in built.ok("diff", "one", "d")  # the dataset, and not the branch
    assert "d: 1 added, 1 relabelled" in built.ok("diff", "one", "HEAD", "datasets/d/")
    shutil.rmtree(built.dataset)
    assert "1 added, 1 relabelled" in built.ok("diff", "one", "HEAD")
    result = json.loads(built.tfbuild("diff", "HEAD", "one", "d", "--json").out)["datasets"]["d"]
    assert (result["old"]["records"], result["new"]["records"]) == (61, 60)
    assert result["changes"] == {"removed": 1, "relabelled": 1}
    assert [each["key"] for each in result["removed"]] == ["owl/20.jpg"]
    old, new = {"key": "dog/was-cat.jpg", "classes": ["dog"]}, {"key": "cat/0.jpg", "classes": ["cat"]}
    assert result["relabelled"] == [{"old": old | {"split": split}, "new": new | {"split": split}}]
    assert 'Did you mean "d"' in built.fails("diff", "one", "HEAD", "dd", status=2)
