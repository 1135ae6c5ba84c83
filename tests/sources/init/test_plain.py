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
