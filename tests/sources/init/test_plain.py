"""`init` recognises sound, text and deep images."""

import json
import tomllib

import pytest
from support import mentions, picture
from support.data import items, npy, sound, table, tiff, values
from support.masks import png, stripes

ROWS = [[f"this is sentence number {number}", ("good", "bad")[number % 2]] for number in range(8)]


def start(repo, files, path="in"):
    for name, content in files.items():
        repo.write(f"in/{name}", content)
    repo.ok("init", repo.dataset / path, "--name", "d")
    repo.build()
    return tomllib.loads((repo.dataset / "dataset.toml").read_text())


@pytest.mark.parametrize(("kind", "file"), [("audio", "wav"), ("array", "npy")])
def test_class_folders_in_splits(repo, kind, file):
    names = [f"{split}/{name}/{n}.{file}" for split in ("train", "test") for name in "ab" for n in range(2)]
    files = {name: sound(at) if kind == "audio" else npy(values(3, seed=at)) for at, name in enumerate(names)}
    settings = start(repo, files | {"README.md": "hello"})
    assert settings["features"] == {kind: {"from": "file", "type": kind}}
    assert len(items(repo, "test")) == 4 and repo.labels() == {"a": 0, "b": 1}


def test_a_list_holds_sounds_out(repo):
    files = {f"{name}/{n}.wav": sound(n + 9 * at) for at, name in enumerate("ab") for n in range(3)}
    start(repo, files | {"testing_list.txt": "a/0.wav\nb/1.wav\n"})
    assert items(repo, "test").keys() == {"test:a/0.wav", "test:b/1.wav"} and len(items(repo)) == 4


@pytest.mark.parametrize("path", ["in", "in/meta/sounds.csv"])
def test_a_table_of_sounds_says_more_than_their_folders(repo, path):
    rows = [[f"{n}.wav", n % 2 + 1, ("dog", "rain")[n // 2]] for n in range(4)]
    files = {f"audio/fold{fold}/{name}": sound(int(name[0])) for name, fold, _ in rows}
    start(repo, files | {"meta/sounds.csv": table(["slice", "fold", "class"], *rows)}, path)
    assert repo.labels() == {"dog": 0, "rain": 1} and len(items(repo)) == 4


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("csv", lambda rows: table(["", "review", "sentiment"], *([at, *row] for at, row in enumerate(rows)))),
        ("tsv", lambda rows: "".join(f"{label}\t{text}\n" for text, label in rows)),
        ("jsonl", lambda rows: "".join(json.dumps({"id": 1, "text": t, "mood": name}) + "\n" for t, name in rows)),
    ],
)
def test_tables_of_text_with_splits_from_their_names(repo, ending, text):
    start(repo, {f"train.{ending}": text(ROWS[:6]), f"dev.{ending}": text(ROWS[6:])})
    assert sorted([each["text"], ("bad", "good")[each["label"]]] for each in items(repo, "dev").values()) == ROWS[6:]
    assert len(items(repo)) == 6


def test_pairs_of_sentences_bare_quotes_and_a_test_set_without_labels(repo):
    train = "premise\thypothesis\tlabel\n" + "".join(
        f'"{text}" it is\tso {text}\t{n % 2}\n' for n, (text, _) in enumerate(ROWS)
    )
    start(repo, {"train.tsv": train, "test.tsv": "premise\thypothesis\nsome words in here\tand some words more\n"})
    [read] = items(repo, "test").values()
    assert (read["text"], read["hypothesis"], read["label"]) == ("some words in here", "and some words more", -1)
    assert all(each["text"].startswith('"this') for each in items(repo).values())


def test_an_unclear_label_is_not_guessed(repo):
    repo.write("in/t.csv", table(["text", "mood", "shop"], *([*row, row[1].upper()] for row in ROWS)))
    assert mentions(repo.fails("init", repo.dataset / "in", "--name", "d"), "mood", "shop")


def test_deep_images_become_arrays_also_with_masks(repo):
    files = {f"images/{n}.tif": tiff(values((16, 24, 5), seed=n), planarconfig="contig") for n in range(4)}
    settings = start(repo, files | {f"masks/{n}.png": png(stripes(0, 1, 2)) for n in range(4)})
    assert settings["images"] == {"format": "array"} and items(repo)["0.tif"]["mask"].shape == (16, 24, 1)


def test_one_deep_file_does_not_turn_photos_into_arrays(repo):
    repo.fill("ab", range(3))
    repo.write("images/a/deep.png", png(values((16, 24))))
    repo.write("images/b/plain.png", picture(1, "PNG"))
    assert mentions(repo.ok("init", repo.images, "--name", "d"), "deep.png", 'format = "array"')
    assert "[images]" not in (repo.dataset / "dataset.toml").read_text()


TAGS = [["a"], ["a", "b"], ["b", "c"], []] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", "".join(json.dumps({"text": f"t {n}", "labels": tags}) + "\n" for n, tags in enumerate(TAGS))),
        ("t.csv", table(["text", "tags"], *([f"t {n}", ",".join(tags)] for n, tags in enumerate(TAGS)))),
        ("t.csv", table(["text", *"abc"], *([f"t {n}", *(int(c in of) for c in "abc")] for n, of in enumerate(TAGS)))),
    ],
    ids=["lists", "separator", "columns"],
)
def test_texts_with_several_classes(repo, name, text):
    assert start(repo, {name: text})["layout"] == "plain-multilabel"
    read = {each["text"]: each["label"].tolist() for each in items(repo).values()}
    assert read == {f"t {n}": [name in tags for name in "abc"] for n, tags in enumerate(TAGS)}


def test_a_table_names_sounds_without_their_extension_and_has_no_header(repo):
    files = {f"wavs/LJ-{n}.wav": sound(n, count=100 + n) for n in range(8)}
    texts = [f'"{text}{", so" * (n % 3)}' for n, (text, _) in enumerate(ROWS)]
    start(repo, files | {"metadata.csv": "".join(f"LJ-{n}|{text}\n" for n, text in enumerate(texts))})
    assert {len(each["audio"]) - 100: each["text"] for each in items(repo).values()} == dict(enumerate(texts))
    assert not repo.build() and "image" not in repo.said
    (repo.dataset / "in/wavs/LJ-3.wav").unlink()
    assert mentions(repo.fails("build"), "LJ-3", "no file has this name")


def test_a_table_of_durations_does_not_displace_the_transcripts(repo):
    files = {f"clips/{n}.wav": sound(n) for n in range(4)}
    files["train.csv"] = table(["path", "sentence"], *([f"{n}.wav", ROWS[n][0]] for n in range(4)))
    start(repo, files | {"durations.csv": table(["clip", "ms"], *([f"{n}.wav", 500] for n in range(4)))})
    assert items(repo)["2.wav"]["text"] == ROWS[2][0]


def test_speakers_with_transcripts_are_not_taken_for_classes(repo):
    for speaker in (19, 26):
        repo.write(f"in/{speaker}/1/{speaker}-1-0.flac", sound(speaker, "FLAC"))
        repo.write(f"in/{speaker}/1/{speaker}-1.trans.txt", f"{speaker}-1-0 HELLO")
    assert mentions(repo.fails("init", repo.dataset / "in", "--name", "d"), "19-1.trans.txt", "left out")


def test_class_folders_of_text_without_the_unlabelled_ones(repo):
    files = {f"{name}/{n}.txt": f"a rather {name} review, {n}" for name in ("pos", "neg", "unsup") for n in range(4)}
    start(repo, files | {"README": "hello", "notes.txt": "these are some notes"})
    assert repo.labels() == {"neg": 0, "pos": 1} and items(repo)["pos/1.txt"]["text"] == "a rather pos review, 1"
    assert mentions(repo.said, "left out 1 file in", "notes.txt")


def test_the_columns_of_a_table_without_labels_are_not_left_out_silently(repo):
    repo.write("in/t.csv", table(["text", "score"], *([text, n / 3] for n, (text, _) in enumerate(ROWS))))
    assert mentions(repo.ok("init", repo.dataset / "in", "--name", "d"), "will not hold (score)")


def test_a_comment_is_not_taken_for_the_heading_of_a_single_column(repo):
    repo.write("in/t.csv", "# Exported: today\n" + "".join(f'"{text}",{label}\n' for text, label in ROWS))
    assert mentions(repo.fails("init", repo.dataset / "in", "--name", "d"), "t.csv", "above its header")
