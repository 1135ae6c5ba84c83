"""Near-duplicates share a split by whatever route their pictures come into a dataset."""

import json
import shutil

import pytest
from support import FOLDERS, Repo, mentions
from support.pictures import frames
from support.release import released
from support.scenes import scene
from support.steps import edit_steps, step, write_steps

from tfbuild.containers.tfrecord import TFRECORD
from tfbuild.model.index import Member

SHARES = "[splits]\ntrain = 0.5\ntest = 0.5\n"
APART = SHARES + "similar = false\n"
RECORDS = '[[source]]\nformat = "records"\npath = "parts"\n'
SCENES = range(12)


def apart(splits, first="", second="small"):
    return [n for n in SCENES if splits[f"{n}{first}"] != splits[f"{n}{second}"]]


def splits_of(repo):
    """By the name of each picture, which is its scene and its edit."""
    names = {scene(n, edit): f"{n}{edit}" for n in SCENES for edit in ("", "small", "mirrored")}
    records = ((split, record) for split in repo.index()["splits"] for record in repo.records(split))
    return {names[v[0]]: split for split, record in records for v in record.values() if v and v[0] in names}


def write_records(repo, edit, key="picture", images=()):
    features = ([TFRECORD.feature(key, "bytes", [each])] for each in images or (scene(n, edit) for n in SCENES))
    pieces = (TFRECORD.record(Member("", "", 0, "", "", None, ()), each) for each in features)
    repo.write(f"parts/{edit}1.tfrecord", b"".join(map(b"".join, pieces)))


def write_files(repo, edit, folder="images/a"):
    for n in SCENES:
        repo.write(f"{folder}/{n}{edit}.jpg", scene(n, edit))


def without_cache(repo):
    shutil.rmtree(repo.out / ".tfbuild")


def test_copied_records_join_in_a_first_build_and_later(repo):
    for edit in ("", "small"):
        write_records(repo, edit)
    repo.configure(RECORDS + SHARES)
    repo.build()
    assert apart(splits_of(repo)) == [] and len(repo.records("test")) == len(SCENES) and "warning" not in repo.said
    without_cache(repo)
    write_records(repo, "mirrored")
    repo.build()
    assert apart(splits_of(repo), "", "mirrored") == []
    repo.ok("verify")
    repo.ok("audit")


def test_copied_records_keep_their_splits_through_an_edit(repo):
    write_records(repo, "")
    repo.configure(RECORDS + SHARES)
    repo.build()
    before = splits_of(repo)
    shutil.rmtree(repo.dataset / "parts")
    write_records(repo, "small", "image/encoded")
    repo.build()
    assert apart(before | splits_of(repo)) == []


def test_records_that_are_one_video_need_their_splits(repo):
    write_records(repo, "", images=frames("v", 40))
    repo.configure(RECORDS + SHARES)
    assert mentions(repo.fails("build"), "record files", "split", "similar = false")


def test_released_copies_stay_as_they_are_until_they_are_regrouped(repo):
    for edit in ("", "small"):
        write_records(repo, edit)
    repo.configure(RECORDS + SHARES)
    released(repo, "build")
    before, index = splits_of(repo), repo.index()
    assert apart(before) and repo.build() == [] and repo.index() == index
    assert "--regroup" in repo.fails("audit")
    write_records(repo, "mirrored")
    repo.build()
    after = splits_of(repo)
    assert before.items() <= after.items() and [n for n in SCENES if f"{n}mirrored" not in after] == apart(before)
    without_cache(repo)
    repo.ok("verify")
    repo.build("--regroup")
    assert apart(splits_of(repo)) == apart(splits_of(repo), "", "mirrored") == []


@pytest.mark.parametrize("upstream", [SHARES, APART, APART + '[shards]\nformat = "webdataset"\n'])
def test_files_join_the_records_of_another_dataset(repo, upstream):
    write_files(repo, "")
    repo.configure(FOLDERS + upstream)
    both = Repo(repo.root, "both")
    write_files(both, "small")
    both.configure(f'{FOLDERS}[[source]]\nformat = "dataset"\npath = "d"\n{SHARES}')
    both.build()
    assert apart(splits_of(both)) == []
    both.ok("verify")


TABLE = 'layout = "plain"\n[[source]]\nformat = "table"\npath = "t.csv"\nlabelled = false\n'
PICTURE = 'photo = { from = "photo", type = "image" }\n'


def write_table(repo, *edits):
    rows = [f"{n}{edit}" for edit in edits for n in SCENES]
    for edit in edits:
        write_files(repo, edit, ".")
    for name in rows:
        repo.write(f"{name}.txt", name)
    repo.write("t.csv", "file,photo\n" + "".join(f"{name}.txt,{name}.jpg\n" for name in rows))


@pytest.mark.parametrize("main", ["", 'note = { from = "file", type = "file" }\n'])
def test_an_image_that_is_not_the_main_file(repo, main):
    write_table(repo, "", "small")
    repo.configure(f"{TABLE}[features]\n{main}{PICTURE}{SHARES}")
    repo.build()
    assert apart(splits_of(repo)) == []
    repo.ok("audit")
    repo.reconfigure(SHARES, APART)
    repo.build("--fresh")
    assert mentions(repo.fails("audit"), f"{len(apart(splits_of(repo)))} leaks")


def test_a_replaced_image_of_the_same_main_file_is_the_one_that_is_compared(repo):
    write_table(repo, "")
    for n in SCENES:
        repo.write(f"{n}.jpg", scene(f"earlier {n}"))
    repo.configure(f'{TABLE}[features]\nnote = {{ from = "file", type = "file" }}\n{PICTURE}{SHARES}')
    repo.build()
    for edits in ([""], ["", "small"]):
        write_table(repo, *edits)
        repo.build()
    assert apart(splits_of(repo)) == []


@pytest.mark.parametrize("at_first", [SHARES, APART])
def test_examples_that_share_a_main_file_are_each_compared(repo, at_first):
    def build(*edits):
        for edit in edits:
            write_files(repo, edit, ".")
        rows = [(f"{n}{edit}", f"{edit}{n // 2}") for edit in edits for n in SCENES]
        for _, note in rows:
            repo.write(f"{note}.txt", note)
        repo.write("t.csv", "id,file,photo\n" + "".join(f"{name},{note}.txt,{name}.jpg\n" for name, note in rows))
        repo.build()

    features = f'[features]\nnote = {{ from = "file", type = "file" }}\n{PICTURE}'
    repo.configure(f'{TABLE}columns = {{ key = "id" }}\n{features}{at_first}')
    build("")
    repo.reconfigure(at_first, SHARES)
    build("", "small")
    assert apart(splits_of(repo)) == []
    lists = [path.read_bytes() for path in sorted(repo.out.glob("index/t*"))]
    rows = [json.loads(line) for each in lists for line in each.splitlines()[1:]]
    assert len({row[-1] for row in rows if row[1].isdigit()}) == len(SCENES)
    repo.build("--regroup")
    assert [path.read_bytes() for path in sorted(repo.out.glob("index/t*"))] == lists
    assert mentions(repo.ok("audit"), "only exact copies", "12 examples")


def test_an_image_that_is_replaced_beside_its_main_file_joins_its_near_duplicate(repo):
    write_table(repo, "", "small")
    for n in SCENES:
        repo.write(f"{n}small.jpg", scene(f"earlier {n}"))
    repo.configure(f'{TABLE}[features]\nnote = {{ from = "file", type = "file" }}\n{PICTURE}{SHARES}')
    repo.build()
    write_table(repo, "", "small")
    repo.build()
    assert apart(splits_of(repo)) == []
    without_cache(repo)
    repo.ok("verify")


def test_a_companion_that_becomes_a_main_image(repo, settled):
    def build(*pairs):
        rows = (f"{n}{own}.jpg,{n}{other}.jpg\n" for n in SCENES for own, other in pairs)
        repo.write("t.csv", "file,photo\n" + "".join(rows))
        repo.build()

    for edit in ("", "small", "mirrored"):
        write_files(repo, edit, ".")
    repo.configure(f'{TABLE}[features]\nown = {{ from = "file", type = "image" }}\n{PICTURE}{SHARES}')
    build(("", "small"))
    build(("", "mirrored"), ("small", "mirrored"))
    assert apart(splits_of(repo)) == []


@pytest.mark.parametrize("at_first", [SHARES, APART])
def test_the_image_that_a_step_makes_of_a_file(repo, at_first):
    write_steps(repo, "def develop(example):\n    return {'photo': example['raw']}\n")
    write_files(repo, "")
    features = f'[features]\nraw = {{ from = "file", type = "file" }}\n{PICTURE}'
    repo.configure(f'layout = "plain"\n{FOLDERS}{step("develop")}{features}{at_first}')
    repo.build()
    without_cache(repo)
    repo.reconfigure(at_first, SHARES)
    write_files(repo, "small")
    repo.build()
    assert apart(splits_of(repo)) == []
    repo.ok("verify")


def test_the_tiles_of_near_duplicates(repo):
    for edit in ("", "mirrored"):
        write_files(repo, edit)
    repo.configure(FOLDERS + step("tfbuild.steps:tile", "params = { size = 48 }") + SHARES)
    repo.build()
    splits = {(key.partition(".")[0].replace("mirrored", ""), split) for key, split in repo.splits().items()}
    assert len(splits) == len(SCENES)


def test_the_image_of_an_edited_step_beside_what_only_the_shards_hold(repo):
    other = "def measure(example):\n    return {'size': len(example['raw'])}\n"
    write_steps(repo, f"{other}def develop(example):\n    return {{'photo': np.zeros((9, 9, 3), 'uint8')}}\n")
    write_files(repo, "")
    features = (
        f'[features]\nraw = {{ from = "file", type = "file" }}\n{PICTURE}size = {{ from = "size", type = "int64" }}\n'
    )
    steps = step("measure") + step("develop", 'uses = ["raw"]')
    repo.configure(f'layout = "plain"\n{FOLDERS}{steps}{features}{SHARES}')
    repo.build()
    edit_steps(repo, "np.zeros((9, 9, 3), 'uint8')", "example['raw']")
    repo.build()
    write_files(repo, "small")
    repo.build()
    assert apart(splits_of(repo)) == []
    repo.ok("verify")


def test_an_image_that_a_step_made_before_its_example_was_edited(repo):
    write_steps(repo, "def find(example):\n    return {'photo': open(example['key'][:-3] + 'jpg', 'rb').read()}\n")
    write_table(repo, "", "small")
    repo.write("t.csv", "file\n" + "".join(f"{n}{edit}.txt\n" for n in SCENES for edit in ("", "small")))
    finding = step("find", 'uses = ["key"]')
    repo.configure(f'{TABLE}{finding}[features]\nnote = {{ from = "file", type = "file" }}\n{PICTURE}{SHARES}')
    repo.build()
    for n in SCENES:
        repo.write(f"{n}.txt", f"another note on {n}")
    repo.build()
    assert apart(splits_of(repo)) == []
    repo.ok("verify")
