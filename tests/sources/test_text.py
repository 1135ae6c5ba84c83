"""Text is stored as it is written, and rows without a key are known by their content."""

import json
import random
from collections import Counter

import pytest
from support import Repo, mentions, picture
from support.boxes import source
from support.data import features, items, loaded, plain, table

import tfbuild

TEXTS = [
    " spaces ",
    "two\r\nlines\n",
    '"quoted", it says',
    "# no comment",
    "a.jpg",
    '="007"',
    "é\u2028猫",
    "x" * 200_000,
]
TABLE = plain("table", "t.csv", text="text")
ROWS = [[f"sentence {number % 40}", "abc"[number % 3]] for number in range(130)]


def pairs(repo, split="train"):
    data = tfbuild.open_dataset(repo.dataset, split)
    return Counter((each["text"], data.classes[each["label"]]) for each in data)


def write(repo, rows):
    repo.write("t.csv", table(["text", "label"], *rows))


@pytest.mark.parametrize("dialect", [{}, {"delimiter": "\t"}, {"delimiter": ";", "quoting": 1}, None])
def test_text_is_stored_as_written(repo, dialect):
    rows = [[text, "a"] for text in TEXTS]
    if dialect is None:
        repo.write("t.jsonl", "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows))
    else:
        repo.write("t.csv", table(["text", "label"], *rows, **dialect))
    repo.configure(TABLE.replace("t.csv", "t.*"))
    repo.build()
    assert pairs(repo) == Counter(map(tuple, rows))


def test_equal_rows_are_kept_and_share_a_split_in_any_order(repo, monkeypatch):
    monkeypatch.setattr("tfbuild.parsing.runs.ITEMS_PER_RUN", 8)
    write(repo, ROWS)
    repo.configure(TABLE + "[splits]\ntrain = 0.5\ntest = 0.5\n[shards]\nrecords = 10\n")
    repo.build()
    train, test = pairs(repo), pairs(repo, "test")
    assert train + test == Counter(map(tuple, ROWS))
    assert not {text for text, _ in train} & {text for text, _ in test}
    write(repo, random.Random(0).sample(ROWS, len(ROWS)))
    assert not repo.build()
    write(repo, [*ROWS, ["a new one", "a"]])
    assert len(repo.build()) == 1
    write(repo, [*ROWS, ["a new one", "b"]])
    assert len(repo.build()) == 1 and "1 relabelled" in repo.said


def test_numbers_are_ids_also_in_joined_files(repo, monkeypatch):
    monkeypatch.setattr("tfbuild.parsing.runs.ITEMS_PER_RUN", 4)
    rows = [[f"sentence {number}", str(number // 3)] for number in range(36)]
    write(repo, [*rows[:20], ["text", "label"], *rows[20:]])
    repo.configure(TABLE)
    repo.build()
    assert repo.labels() == {str(id): id for id in range(12)}


def test_a_key_column_names_the_rows(repo):
    repo.write("t.csv", "id,text,label,score\nx,one,1,0.5\ny,two,0,2\n")
    repo.configure(plain("table", "t.csv", text="text", score="float"))
    repo.build()
    assert items(repo)["x"] == {"key": "x", "text": "one", "label": 1, "score": 0.5}
    assert loaded(repo)["y"] == {"key": b"y", "text": b"two", "label": 0, "score": 2}
    repo.write("t.csv", "id,text,label,score\nx,one,1,0.5\nx,two,0,2\n")
    assert repo.bad_codes() == {"x": "duplicate-key"}
    repo.reconfigure("[features]", "columns = { key = [] }\n[features]")
    repo.build()
    assert len(items(repo)) == 2


def test_records_have_a_label_once_the_dataset_has_classes(repo):
    repo.write("t.csv", "text\nhello, you\n")
    repo.configure(TABLE)
    repo.build()
    assert [(sorted(each), each["text"]) for each in repo.records()] == [(["key", "text"], [b"hello, you"])]
    repo.write("u.csv", "text,label\nbye,a\n")
    repo.reconfigure("[features]", source("table", "u.csv") + "[features]")
    assert list(repo.bad_codes().values()) == ["no-class"]
    repo.reconfigure('"t.csv"', '"t.csv"\nlabelled = false')
    repo.build()
    assert {each["text"]: each["label"] for each in items(repo).values()} == {"hello, you": -1, "bye": 0}


def test_rows_that_fell_apart_are_bad(repo):
    repo.write("t.csv", "label,text\na,whole\na,first half\nsecond half\na,one, two\n,no class\n")
    repo.configure(TABLE)
    said = repo.fails("build")
    assert mentions(said, "line 4", 'no "text"') and mentions(said, "line 5", "3 cells") and mentions(said, "line 6")


def test_bare_quotes_need_a_setting(repo):
    repo.write("t.csv", 'a\t"Stop" it says\nb\t"so\n')
    repo.configure(plain("table", "t.csv", text="text:2"))
    assert mentions(repo.fails("build"), "line 1", "quotes = false")
    repo.reconfigure("[features]", "quotes = false\n[features]")
    repo.build()
    assert pairs(repo) == {('"Stop" it says', "a"): 1, ('"so', "b"): 1}


def test_text_files_in_class_folders_must_be_utf8(repo):
    repo.write("in/a/1.txt", "café\n")
    repo.write("in/b/2", "no extension")
    repo.configure(plain("folders", "in", text="text:file"))
    repo.build()
    assert pairs(repo) == {("café\n", "a"): 1, ("no extension", "b"): 1}
    repo.write("in/a/1.txt", "café".encode("cp1252"))
    assert repo.bad_codes() == {"a/1.txt": "invalid-text"}


def test_a_script_yields_text_without_keys(repo):
    repo.write("s.py", "def examples():\n    yield from ({'text': t, 'label': 'a'} for t in ('x', 'x', b'y'))\n")
    repo.configure(plain("python", "s.py", text="text"))
    repo.build()
    assert pairs(repo) == {("x", "a"): 2, ("y", "a"): 1}
    repo.write("s.py", "def examples():\n    yield {'key': 'k', 'text': b'\\xff'}\n")
    assert repo.bad_codes() == {"k": "invalid-text"}


@pytest.mark.parametrize("layout", ["slim", "imagenet"])
def test_a_photo_has_text_and_its_key_in_a_layout_that_stores_none(repo, layout):
    for name in "ab":
        repo.write(f"x/{name}.jpg", picture(name))
    repo.write("t.csv", 'file,class,note\nx/a.jpg,cat," as it is "\nx/b.jpg,dog,b\n')
    repo.configure(f'layout = "{layout}"\n' + source("table", "t.csv") + features(note="text"))
    repo.build()
    assert items(repo, features=["key"])["x/a.jpg"]["note"] == " as it is "
    assert {key: each["note"] for key, each in loaded(repo).items()} == {"x/a.jpg": b" as it is ", "x/b.jpg": b"b"}


def test_the_other_commands_work_on_text(repo, tmp_path):
    write(repo, ROWS[:40])
    repo.configure(TABLE + f'[remote]\nurl = "{tmp_path / "remote"}"\n[shards]\nrecords = 16\n')
    repo.build()
    repo.commit()
    repo.ok("push")
    write(repo, ROWS[1:40])
    assert not repo.status()["up_to_date"]
    repo.reconfigure("records = 16", "count = 2")
    repo.build()
    repo.ok("reshard")
    assert mentions(repo.ok("diff", "HEAD"), "1 removed")
    assert len(tfbuild.open_dataset(tmp_path / "remote")) == 40
    copy = Repo(repo.root, "copy")
    copy.configure(source("dataset", "d") + "[sample]\nper_class = 2\n")
    copy.build()
    assert pairs(copy) <= pairs(repo) and pairs(copy).total() == 6


def test_the_audit_finds_equal_texts_and_says_what_it_did_not_seek(repo):
    repo.write("t.csv", "text,label,split\nsame,a,train\nsame,b,test\nother,a,test\n")
    repo.configure(TABLE)
    repo.build()
    said = repo.fails("audit")
    assert mentions(said, "1 leak, 1 conflict") and mentions(said, "near-duplicates", "only in pictures")
    assert "image" not in said + repo.said


def test_several_classes_need_their_layout_and_follow_an_edit(repo):
    rows = [["one", "a|b"], ["two", "b"], ["two", "c"], ["three", ""]]
    write(repo, rows[:2])
    repo.configure(plain("table", "t.csv", 'separator = "|"\n', text="text"))
    assert mentions(repo.fails("build"), "several classes", 'layout = "plain-multilabel"')
    repo.reconfigure('"plain"', '"plain-multilabel"')
    write(repo, rows)
    repo.build()
    write(repo, [["one", "a|c"], *rows[1:]])
    assert repo.build() and "1 relabelled" in repo.said
    expected = [("one", [1, 0, 1]), ("three", [0, 0, 0]), ("two", [0, 0, 1]), ("two", [0, 1, 0])]
    assert sorted((each["text"], each["label"].tolist()) for each in items(repo).values()) == expected
    assert sorted((each["text"].decode(), each["label"].tolist()) for each in loaded(repo).values()) == expected
