"""A small change to a large source reads few of its blocks, and the build says and makes what a cold one would."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support import SKIP, Repo, mentions, picture
from support.boxes import source
from support.history_sources import DATASETS, Item
from support.probes import started_workers

from tfbuild.dataset import Dataset
from tfbuild.executors import create_executor
from tfbuild.executors.threads import cores
from tfbuild.formats.blocks import Block, key_of
from tfbuild.fs.file_system import LocalDisk
from tfbuild.model.names import LFS_POINTER
from tfbuild.parsing.json_files import json_file
from tfbuild.plan import planner
from tfbuild.scan.parts import ParseJob, PartReader, find_parts
from tfbuild.scan.reading import InputRules
from tfbuild.scan.runs import require
from tfbuild.store import Store

COUNT = 120
NAMES = [f"{number:03d}" for number in range(COUNT)]
XML = "<annotation><filename>{}</filename></annotation>"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, settled):
    monkeypatch.setattr("tfbuild.parsing.runs.ITEMS_PER_RUN", 6)
    monkeypatch.setattr("tfbuild.fs.disk.sync", lambda descriptor: None)


@pytest.fixture
def read(monkeypatch):
    """The keys of the inputs that sources have read."""
    keys, apply = [], InputRules.apply

    def counting(self, inputs):
        for each in apply(self, inputs):
            keys.append(each.key)
            yield each

    monkeypatch.setattr(InputRules, "apply", counting)
    return keys


def write(repo, files):
    for name, content in files.items():
        data, path = content if isinstance(content, bytes) else content.encode(), repo.dataset / name
        if not path.exists() or path.read_bytes() != data:
            repo.write(name, data)


def add_images(repo, names=NAMES):
    write(repo, {f"{name}.jpg": picture(name) for name in names})


def build_like_a_cold_one(repo):
    """Builds, and compares the result with that of a twin without a cache. Returns what the build said."""
    root = repo.root.parent / "twin"
    shutil.rmtree(root, ignore_errors=True)
    twin = Repo(shutil.copytree(repo.root, root, ignore=shutil.ignore_patterns(".tfbuild")))
    warm, cold = (re.sub(r"[\d.]+ s\b", "", each.tfbuild("build").text) for each in (repo, twin))
    assert warm == cold
    assert (repo.digests(), repo.index()) == (twin.digests(), twin.index())
    return warm


KINDS = ["folders", "table", "table of paths", "table of boxes", "manifest", "JSON Lines", "coco", "voc", "yolo"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_in_the_middle_reads_few_inputs(repo, read, kind):
    [format] = DATASETS[kind]
    items = {name: Item(picture(name), at % 2) for at, name in enumerate(NAMES)}
    write(repo, format.files(items))
    repo.configure(f"{format.table()}[labels]\n{format.labels}\n[shards]\nrecords = 10\n")
    repo.build()
    assert len(read) == COUNT
    for change in ({"060a": Item(picture("new"), 0)}, {"030": Item(picture("edited"), 0)}):
        items = dict(sorted((items | change).items()))
        write(repo, format.files(items))
        read.clear()
        assert len(repo.build()) == 1
        assert len(read) < COUNT / 4
    read.clear()
    assert not repo.build()
    assert read == []
    repo.ok("verify")


@pytest.mark.parametrize("kind", ["folders", "table of paths", "JSON Lines", "voc"])
def test_after_git_swaps_the_index_only_the_difference_is_planned(repo, monkeypatch, kind):
    [format] = DATASETS[kind]
    items = {name: Item(picture(name), at % 2) for at, name in enumerate(NAMES)}
    repo.configure(f"{SKIP}{format.table()}[labels]\n{format.labels}\n[shards]\nrecords = 10\n")
    write(repo, format.files(items | {"bad": Item(b"no image", 0)}))
    repo.build()
    repo.commit()
    old = repo.digests()
    write(repo, format.files(items | {"bad": Item(b"no image", 0), "new": Item(picture("new"), 1)}))
    repo.build()
    repo.commit()
    new = repo.digests()
    find_dirty = planner.find_dirty

    def few_are_dirty(*arguments, **options):
        dirty = find_dirty(*arguments, **options)
        assert sum(map(len, dirty)) <= 1
        return dirty

    monkeypatch.setattr(planner, "find_dirty", few_are_dirty)

    repo.git("checkout", "HEAD~")
    repo.build()
    assert repo.digests() == old
    repo.git("checkout", "main", "--", ".", ":!*/records/*")  # the sources are ahead of the index
    assert len(repo.status()["added"]) == 1
    repo.git("checkout", "--force", "main")
    repo.build()
    assert repo.digests() == new


def runs_of(repo, executor):
    """Reads the only part, and returns the inputs, the key and the files of each run."""
    dataset = Dataset.load(repo.dataset)
    [found] = find_parts(dataset)[0].values()
    with closing(Store(None)) as store:
        runs = [each.run for each in PartReader(found, dataset.context(found.source), store, "").read(executor)]
        return [(run.inputs, run.block, sorted(require(store, run.paths, bytes).split(b"\0"))) for run in runs]


@pytest.mark.skipif(cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("kind", ["voc", "yolo"])
def test_worker_processes_parse_the_files_as_the_build_itself_would(repo, monkeypatch, kind):
    [format] = DATASETS[kind]
    files = format.files({name: Item(picture(name), at % 2) for at, name in enumerate(NAMES)})
    [damaged] = (name for name in files if name.endswith(("060.xml", "060.txt")))
    write(repo, files | {damaged: "nonsense"})
    repo.configure(f"{SKIP}{format.table()}[labels]\n{format.labels}\n")
    read_here, read = [], LocalDisk.read
    monkeypatch.setattr(LocalDisk, "read", lambda self, path, *rest: read_here.append(path) or read(self, path, *rest))
    alone = runs_of(repo, None)
    assert len(read_here) >= COUNT
    read_here.clear()
    with closing(create_executor(2)) as executor:
        started_workers(executor)
        assert runs_of(repo, executor) == alone
    assert len(read_here) < COUNT / 4


@pytest.mark.skipif(cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("kind", ["table", "table of boxes", "manifest", "JSON Lines"])
def test_worker_processes_parse_the_rows_as_the_build_itself_would(repo, monkeypatch, kind):
    [format] = DATASETS[kind]
    write(repo, format.files({name: Item(picture(name), at % 2) for at, name in enumerate(NAMES)}))
    repo.configure(f"{format.table()}[labels]\n{format.labels}\n")
    alone = runs_of(repo, None)
    parsed_here, run = [], ParseJob.run
    monkeypatch.setattr(ParseJob, "run", lambda *arguments: parsed_here.append(1) or run(*arguments))
    monkeypatch.delattr(Block, "inputs")  # nothing may fall back on it
    with closing(create_executor(2)) as executor:
        started_workers(executor)
        assert runs_of(repo, executor) == alone
    assert len(parsed_here) < len(alone) / 4


@pytest.mark.parametrize("file", ["a.csv", "a.jsonl"])
def test_a_label_of_minus_one_follows_the_label_file_in_blocks_that_did_not_change(repo, file):
    add_images(repo)
    labels = {name: -1 if name == "060" else 0 for name in NAMES}
    if file == "a.csv":
        text = "image,label\n" + "".join(f"{name}.jpg,{label}\n" for name, label in labels.items())
    else:
        rows = ({"id": name, "filename": f"{name}.jpg", "class": {"label": label}} for name, label in labels.items())
        text = "\n".join(map(json.dumps, rows))
    write(repo, {file: text, "labels.txt": "0:0\n"})
    repo.configure(SKIP + source("table" if file == "a.csv" else "manifest", file) + '[labels]\nfile = "labels.txt"\n')
    build_like_a_cold_one(repo)
    assert len(repo.records()) == COUNT - 1
    write(repo, {"labels.txt": "0:0\n1:-1\n"})
    build_like_a_cold_one(repo)
    assert len(repo.records()) == COUNT


def test_a_file_that_stops_the_build_does_not_overtake_an_earlier_error(repo):
    add_images(repo, [f"test/{name}" for name in NAMES])
    write(repo, {f"test/{name}.xml": XML.format(f"{name}.jpg") for name in NAMES})
    repo.write("test/001.xml", LFS_POINTER)
    repo.configure(source("voc", "test"))
    assert "held-out" in repo.tfbuild("build").text
    repo.configure(source("voc", "test") + "resplit = true\n")
    assert mentions(repo.fails("build"), "001.xml", "lfs")


def test_the_hash_of_a_run_takes_any_name_and_number_but_no_function():
    values = ["a", "\udce9", "\udce8", 2**70, 2**70 + 1, ["a", "b"], ["ab"], Path("b")]
    assert len({key_of(each) for each in values}) == len(values)
    with pytest.raises(TypeError):
        key_of(lambda: None)


LISTS = {
    "list.csv": lambda rows: "file,class\n" + "".join(f'"{name}.jpg",{label}\r\n\n' for name, label in rows),
    "boxes.csv": lambda rows: (
        "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name}.jpg,{label},1,1,9,9\n" for name, label in rows)
    ),
    "list.jsonl": lambda rows: "\n\n".join(json.dumps(each) for each in entries(rows)),
    "spread.jsonl": lambda rows: "\n".join(json.dumps(each, indent=1) for each in entries(rows)),
    "list.json": lambda rows: json.dumps(entries(rows)),
}


def entries(rows):
    return [{"id": name, "filename": f"{name}.jpg", "class": {"label": label}} for name, label in rows]


@pytest.mark.parametrize("file", LISTS)
def test_messages_give_the_line_that_an_example_has_moved_to(repo, file):
    rows = [(name, 1) for name in NAMES]
    add_images(repo, [*NAMES, "a", "b"])
    repo.configure(source("table" if file.endswith("csv") else "manifest", file))
    repo.write(file, LISTS[file](rows))
    repo.build()
    repo.write(file, LISTS[file](rows := [("a", 1), ("b", 1), *rows]))
    repo.build()
    repo.write("100.jpg", b"no image")
    place = {"list.csv": "line 206", "boxes.csv": "line 104", "list.jsonl": "line 205", "list.json": "entry 103"}
    assert mentions(build_like_a_cold_one(repo), f"{place.get(file, 'line 721')}: ", "100.jpg")


@pytest.mark.parametrize("file", ["list.csv", "list.jsonl"])
def test_a_duplicate_of_a_row_in_another_block_comes_and_goes(repo, file):
    rows = [(name, 1) for name in NAMES]
    add_images(repo, [*NAMES, "a"])
    repo.configure(source("table" if file.endswith("csv") else "manifest", file))
    for first, last, said in (
        ([], [], "+120 images"),
        ([("a", 1)], [], "+1 image"),
        ([("a", 1)], [("050", 1)], "lists 1 example again"),
        ([("a", 1)], [("050", 2)], "comes twice"),
        ([], [("050", 2)], "comes twice"),
    ):
        repo.write(file, LISTS[file]([*first, *rows, *last]))
        assert said in build_like_a_cold_one(repo)
    repo.write(file, LISTS[file]([*rows[:50], *rows[51:], ("050", 2)]))
    assert "1 relabelled" in build_like_a_cold_one(repo)


def test_warnings_count_the_blocks_that_were_not_read(repo):
    add_images(repo, [*NAMES, "lone"])
    write(repo, {f"{name}.xml": XML.format("old.jpg") for name in NAMES})
    repo.configure(source("voc", "."))
    repo.build()
    repo.write("060.xml", XML.format("060.jpg"))
    said = build_like_a_cold_one(repo)
    assert mentions(said, "119 XML files", "000.xml")
    assert mentions(said, "1 image with no XML", "lone.jpg")


def test_a_class_is_renamed_in_blocks_that_did_not_change(repo):
    listed = entries((name, 1) for name in NAMES)
    add_images(repo)
    repo.configure(source("manifest", "list.json") + "[labels]\nrenumber = true\n")
    for text in (None, "cat"):
        listed[0]["class"]["text"] = text
        repo.write("list.json", json.dumps(listed))
        build_like_a_cold_one(repo)
    assert {record["class/text"][0] for record in repo.records()} == {b"cat"}


def test_one_label_file_changes_how_the_rows_of_the_others_are_read(repo):
    add_images(repo)
    write(repo, {f"{name}.txt": "0 0.5 0.5 0.4 0.4 1\n0 0.3 0.3 0.2 0.2 2\n" for name in NAMES})
    repo.write("classes.txt", "cat")
    repo.configure(source("yolo", "."))
    assert "track id" in build_like_a_cold_one(repo)
    repo.write("119.txt", "0 0.5 0.5 0.4 0.4 33.5\n")
    assert "120 bad inputs" in build_like_a_cold_one(repo)


@pytest.mark.parametrize("rival", ["050.png", "050"])
def test_a_name_without_its_extension_is_looked_up_again_when_another_file_fits(repo, rival):
    add_images(repo)
    repo.write("list.csv", "id,class\n" + "".join(f"{name},cat\n" for name in NAMES))
    repo.configure(source("table", "list.csv"))
    assert "120 names fitted" in build_like_a_cold_one(repo)
    repo.write(rival, picture("rival", "PNG"))
    before = repo.index()
    build_like_a_cold_one(repo)
    assert repo.index() != before  # it now has the other file, or notes which of the two is meant


def test_on_a_disk_that_ignores_case_every_name_is_looked_up_again(repo, read, monkeypatch):
    add_images(repo)
    is_file = LocalDisk.is_file
    monkeypatch.setattr(LocalDisk, "is_file", lambda self, path: is_file(self, str(path).replace(".JPG", ".jpg")))
    repo.configure(source("table", "list.csv"))
    for label in ("cat", "dog"):
        repo.write("list.csv", LISTS["list.csv"]([(NAMES[0], label), *((name, "cat") for name in NAMES[1:])]))
        read.clear()
        repo.build()
        assert len(read) == COUNT


def test_a_key_that_turns_up_in_a_second_part_is_refused(repo):
    repo.write("images/a/cat/1.jpg", picture(1))
    repo.write("images/a/cat/deep/.keep", "")
    repo.configure(source("folders", "images/*/**"))
    repo.build()
    repo.write("images/a/cat/deep/2.jpg", picture(2))
    assert mentions(repo.fails("build"), "2.jpg", "two places")


@pytest.mark.parametrize(
    ("label", "settings"),
    [("dog", '[labels]\ndrop = ["dog"]\n'), ("cat", 'exclude = "010.jpg"\n'), ("", "")],
    ids=["dropped", "excluded", "rejected"],
)
def test_the_loss_of_an_image_that_makes_no_record_is_noticed(repo, read, label, settings):
    rows = [(name, label if name == "010" else "cat") for name in NAMES]
    add_images(repo)
    repo.configure(SKIP + source("table", "list.csv") + settings)
    repo.write("list.csv", LISTS["list.csv"](rows))
    repo.build()
    (repo.dataset / "moved").mkdir()
    (repo.dataset / "010.jpg").rename(repo.dataset / "moved" / "010.jpg")
    read.clear()
    repo.status()
    assert "011.jpg" in read
    build_like_a_cold_one(repo)


def test_a_repeated_line_does_not_shift_the_lines_after_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tfbuild.parsing.json_files.runs", lambda items, key: [items[:30], items[30:]])
    lines = [json.dumps({"a": min(number, 28)}) for number in range(30)] + ['{"b": 1}']
    found = json_file(tmp_path / "list.jsonl", "\n".join(lines).encode()).runs()
    assert [place for run in found for place, _ in run.with_places()] == [f"line {at}" for at in range(1, 32)]
