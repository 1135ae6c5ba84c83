"""A step runs only for what changed, and its results always agree with the index."""

import json
import os
import py_compile
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import FOLDERS, HANG, Repo, mentions, picture
from support.boxes import source
from support.branches import branches, resolve_and_build, run
from support.data import features, items
from support.probes import is_running, wait_for
from support.remotes import add_remote, clone
from support.repo import BIN
from support.scenes import scene
from support.steps import calls, edit_steps, notes, step, write_steps

CODE = """
def colour(example, scale=1):
    note()
    return {"colour": example["image"].mean((0, 1), dtype="float32") * scale}

def halves(example):
    note("halves")
    yield {"image": example["image"][:, ::2]}
    yield {"image": example["image"][:, 1::2]}

def noise(example):
    note()
    for _ in range(2):
        yield {"colour": np.frombuffer(os.urandom(8), "uint8")}
"""
SPLITS = "[splits]\ntrain = 0.5\ntest = 0.5\n"
BASE = FOLDERS + SPLITS + "[shards]\nrecords = 3\n"
IMAGE = 'uses = ["image"]\n'
COLOUR = features(colour="array")
BOTH = ["train", "test"]


@pytest.fixture
def photos(repo):
    repo.fill(["cat", "dog"], range(4))
    write_steps(repo, CODE)
    return repo


@pytest.fixture
def coloured(photos):
    photos.configure(BASE + step("colour", IMAGE) + COLOUR)
    assert calls(photos) == 8
    return photos


def assert_colours(repo, scale=1):
    for each in items(repo, BOTH).values():
        np.testing.assert_allclose(each["colour"], scale * each["image"].mean((0, 1)), rtol=1e-4)


def with_body(repo, body, more="", tables=""):
    write_steps(repo, "def f(example):\n" + "".join(f"    {line}\n" for line in body.splitlines()))
    repo.configure(BASE + step("f", more) + tables)


# When it runs


def test_a_step_runs_for_new_images_and_not_for_new_names_labels_or_settings(coloured):
    repo = coloured
    assert repo.by_key()["cat/1.jpg"]["encoded"] == [picture("cat/1")]
    repo.write("images/cat/1.jpg", picture("edited"))
    assert mentions(repo.ok("status"), "steps.py:colour", "1 example", "cat/1.jpg")
    assert repo.status()["changed"] == ["cat/1.jpg"] and not notes(repo)
    assert calls(repo) == 1
    shutil.rmtree(repo.out / ".tfbuild")
    (repo.images / "cat/2.jpg").rename(repo.images / "dog/moved.jpg")
    repo.write("images/cat/copy.jpg", picture("dog/0"))
    assert calls(repo) == 0 and items(repo, BOTH)["dog/moved.jpg"]["label"] == 1
    repo.reconfigure(
        "[features]", '[labels]\nfirst_id = 3\n[features]\nn = { from = "n", type = "int64", default = 1 }'
    )
    repo.reconfigure("records = 3", 'records = 2\ncompression = "gzip"')
    assert calls(repo) == 0
    (repo.images / "cat/3.jpg").rename(repo.images / "cat/again.jpg")
    assert calls(repo) == 0
    assert_colours(repo)
    assert not repo.out.joinpath(".tfbuild/results").exists()


@pytest.mark.parametrize(
    ("setting", "cause"), [("version = 2", "its version"), ("params = { scale = 1 }", "its params")]
)
def test_a_new_version_with_the_same_results_rewrites_no_shard(coloured, setting, cause):
    coloured.reconfigure(IMAGE, f"{IMAGE}{setting}\n")
    assert mentions(coloured.fails("verify", "--no-shards"), "steps.py:colour", "8 examples", f"{cause} changed")
    status = coloured.status()
    assert not (status["up_to_date"] or status["added"] or status["removed"] or status["stale_shards"])
    assert calls(coloured) == 8 and not coloured.written


def test_each_call_gets_the_params_as_they_are_written(photos):
    write_steps(photos, "def f(example, table):\n    return {'colour': [table.popitem()[1]]}\n")
    for table, last in (("a = 1, b = 2", 2), ("b = 2, a = 1", 1)):
        photos.configure(FOLDERS + step("f", f"params = {{ table = {{ {table} }} }}") + COLOUR)
        photos.build()
        assert [each["colour"].item() for each in items(photos).values()] == [last] * 8


def test_only_the_code_that_a_step_can_reach_counts(coloured):
    repo = coloured
    edit_steps(repo, "1::2", "1::3")
    edit_steps(repo, "\ndef colour", "\n# The mean.\ndef colour")
    edit_steps(repo, "\n", "\r\n")
    assert calls(repo) == 0
    edit_steps(repo, 'name="call"', 'name = "call"')
    assert mentions(repo.fails("verify"), "steps.py changed")
    assert calls(repo) == 8


def test_imported_modules_and_dependencies_count(photos):
    repo, helper = photos, photos.root / "shared/scales.py"
    helper.parent.mkdir()
    helper.write_text("SCALE = 1\n")
    repo.write("weights/a", "1")
    body = "from shared.scales import SCALE\nnote()\nscale = SCALE * int(open('weights/a').read())\n"
    with_body(
        repo, body + "return {'colour': example['image'].mean((0, 1)) * scale}", 'depends = ["weights/*"]', COLOUR
    )
    assert (calls(repo), calls(repo)) == (8, 0)
    helper.write_text("SCALE = 2\n")
    assert mentions(repo.fails("verify"), "shared/scales.py changed")
    assert calls(repo) == 8
    repo.write("weights/a", "3")
    assert mentions(repo.ok("status"), "weights/* changed")
    assert calls(repo) == 8
    assert_colours(repo, 6)

    three = "4e07408562bedb8b60ce05c1decfe3ad16b72230967de01f640b7e4729b49fce"
    repo.write("weights/a", f"version https://git-lfs.github.com/spec/v1\noid sha256:{three}\nsize 1\n")
    assert "warning" not in repo.ok("verify")
    shutil.rmtree(repo.dataset / "weights")
    repo.ok("verify")
    repo.fill(["cat"], [9])
    assert mentions(repo.fails("build", status=2), "match no file", "weights/*")


@pytest.mark.parametrize("pattern", ["weights", "weights/*"])
def test_hidden_dependencies_count_but_not_what_tools_leave_behind(photos, pattern):
    repo = photos
    repo.write("weights/a", "1")
    repo.write("weights/.model/.scale", "1")
    body = "note()\nreturn {'colour': example['image'].mean((0, 1)) * int(open('weights/.model/.scale').read())}"
    with_body(repo, body, f'depends = ["{pattern}"]', COLOUR)
    assert calls(repo) == 8
    for name in (".git/HEAD", ".gitkeep", ".DS_Store", ".a.swp", ".cache/huggingface/download/a.metadata"):
        repo.write(f"weights/{name}", "litter")
    assert calls(repo) == 0
    repo.write("weights/.model/.scale", "2")
    assert calls(repo) == 8
    assert_colours(repo, 2)


@pytest.mark.parametrize(
    ("imports", "new", "code"),
    [
        ("try:\n    from local import N\nexcept ImportError:\n    N = 1", "local.py", "N = 2"),
        ("from shared import N", "shared.py", "N = 2"),
        ("from shared import N", "../../shared/__init__.py", "N = 2"),
        ("from ours.scales import N", "ours/__init__.py", "from . import scales\nscales.N = 2"),
    ],
)
def test_a_new_file_that_an_import_finds_counts(repo, imports, new, code):
    repo.fill(["cat"], [0])
    for name in ("../../shared.py", "ours/scales.py"):
        repo.write(name, "N = 1")
    write_steps(repo, f"{imports}\ndef f(example):\n    note()\n    return {{'colour': np.array([N])}}\n")
    repo.configure(FOLDERS + step("f") + COLOUR)
    assert (calls(repo), calls(repo)) == (1, 0)
    repo.write(new, code)
    assert mentions(repo.fails("verify"), f"{new} changed")
    assert calls(repo) == 1 and items(repo)["cat/0.jpg"]["colour"] == [2]


@pytest.mark.parametrize("run", ["f", "helper:f"])
def test_old_bytecode_is_not_run(repo, run):
    repo.fill(["cat"], [0])
    code = "def f(example):\n    return {'colour': [1]}\n"
    os.utime(helper := repo.write("helper.py", code), (1e9, 1e9))
    py_compile.compile(helper)
    os.utime(repo.write("helper.py", code.replace("1", "2")), (1e9, 1e9 + 0.5))
    write_steps(repo, "from helper import f\n")
    repo.configure(FOLDERS + step(run) + COLOUR)
    repo.build()
    assert items(repo)["cat/0.jpg"]["colour"] == [2]


def test_a_module_of_the_repo_can_be_a_step(photos):
    (photos.root / "ours").mkdir()
    (module := photos.root / "ours/steps.py").write_text((photos.dataset / "steps.py").read_text())
    photos.configure(BASE + step("ours.steps:colour") + COLOUR)
    assert calls(photos) == 8
    module.write_text(module.read_text().replace("* scale", "* 2"))
    assert calls(photos) == 8
    assert_colours(photos, 2)


def test_a_later_step_changes_alone(photos):
    repo = photos
    repo.configure(BASE + step("halves", IMAGE) + step("colour", IMAGE) + COLOUR)
    assert calls(repo) == 16
    shutil.rmtree(repo.out / ".tfbuild")
    repo.reconfigure('colour"\n', 'colour"\nparams = { scale = 2 }\n')
    assert calls(repo, "halves") == 0 and len(items(repo, BOTH)) == 16
    assert_colours(repo, 2)
    edit_steps(repo, "getpid", "getppid")
    said = repo.fails("verify")
    assert all(mentions(said, f"steps.py:{name}", "steps.py changed") for name in ("halves", "colour"))


def test_a_field_that_is_not_stored_serves_later_steps(photos):
    repo = photos
    write_steps(repo, CODE + "def dark(example, most):\n    return {} if example['colour'].mean() < most else None\n")
    repo.configure(BASE + step("colour", IMAGE) + step("dark", 'uses = ["colour"]\nparams = { most = 256 }'))
    assert calls(repo) == 8
    means = {key: each["image"].mean() for key, each in items(repo, BOTH).items()}
    most = np.median(list(means.values()))
    repo.reconfigure("256", str(most))
    assert calls(repo) == 0
    assert items(repo, BOTH).keys() == {key for key, mean in means.items() if mean < most}


def test_a_misspelt_field_in_a_later_step_is_refused_and_the_earlier_results_are_kept(photos):
    repo = photos
    write_steps(repo, CODE + "def look(example):\n    return {} if example.get('colour') is not None else None\n")
    repo.configure(BASE + step("colour", IMAGE) + step("look", 'uses = ["color"]'))
    assert mentions(repo.fails("build", status=2), 'steps.py:look uses "color"', 'mean "colour"')
    assert len(notes(repo)) == 8 and not repo.shards()
    repo.reconfigure('"color"', '"colour"')
    assert calls(repo) == 0 and len(repo.records()) == 8
    repo.reconfigure('["colour"]', '["colour", "lable"]')
    assert mentions(repo.fails("build", status=2), '"lable"', 'mean "label"')


def test_a_step_that_leaves_everything_out_is_named_as_the_cause(photos):
    with_body(photos, "example['label'] = 'forgot to return'")
    assert mentions(photos.fails("build"), "steps left out every example", '"images"')


def test_status_and_verify_import_nothing_of_a_step(coloured):
    coloured.write("steps.py", "import absent\n" + (coloured.dataset / "steps.py").read_text())
    assert "absent" not in coloured.ok("status") + coloured.fails("verify")
    assert mentions(coloured.fails("build"), "steps.py, line 1", "absent")


def test_an_idle_build_imports_no_numpy(photos, settled):
    photos.configure(BASE + step("tfbuild.steps:tile", "params = { size = 16 }") + step("colour") + COLOUR)
    photos.build()
    code = "import sys, tfbuild; tfbuild.build('datasets/d'); sys.exit('numpy' in sys.modules)"
    for _ in range(2):  # the first trusts fresh files anew
        done = subprocess.run([sys.executable, "-c", code], cwd=photos.root, check=False, timeout=HANG)
    assert done.returncode == 0


@pytest.mark.parametrize("format", ["webdataset", "parquet", "array_record"])
def test_every_container_gives_results_back(photos, format):
    repo = photos
    repo.configure(f'{BASE}format = "{format}"\n' + step("halves", IMAGE) + step("colour", IMAGE) + COLOUR)
    assert calls(repo) == 16
    (repo.images / "cat/2.jpg").rename(repo.images / "dog/moved.jpg")
    assert calls(repo) == 0 and "dog/moved.jpg#1" in items(repo, BOTH)
    assert repo.index()["features"]["image/encoded"].get("extension", "png") == "png"
    assert_colours(repo)


# Other machines


def test_a_clone_pulls_the_shards_and_runs_the_step_for_new_examples(coloured, tmp_path):
    add_remote(coloured, tmp_path / "remote")
    coloured.ok("push")
    other = clone(coloured)
    other.ok("verify", "--no-shards")
    other.ok("pull")
    other.fill(["dog"], [9])
    (other.images / "cat/0.jpg").rename(other.images / "dog/moved.jpg")
    assert calls(other) == 1
    assert_colours(other)


def test_a_merge_needs_only_the_results_of_the_other_side(coloured):
    repo = coloured
    (repo.root / "calls.log").symlink_to(os.devnull)
    repo.commit()
    branches(repo, lambda: repo.fill(["cat"], [10, 11]), lambda: repo.fill(["dog"], [12]))
    run(repo, "merge theirs")
    (repo.root / "calls.log").unlink()
    resolve_and_build(repo)
    assert len(notes(repo)) == 2
    assert_colours(repo)


def test_a_lost_result_that_comes_out_differently_changes_the_index(photos):
    repo = photos
    repo.configure(BASE + step("noise", IMAGE) + COLOUR)
    repo.build()
    notes(repo)
    before, index = items(repo, BOTH), repo.index()
    lost = {each["filename"][0].decode().partition("#")[0] for each in repo.records("train")}
    for shard in repo.shards("train"):
        shard.unlink()
    assert calls(repo) == len(lost) and "came out differently" in repo.said
    after = items(repo, BOTH)
    assert {key.partition("#")[0] for key in before if (before[key]["colour"] != after[key]["colour"]).any()} == lost
    assert repo.index()["fingerprint"] != index["fingerprint"] and calls(repo) == 0


def test_random_numbers_follow_the_example(photos):
    code = "def f(example, seed):\n    return {'colour': np.array([seed, np.random.rand(), random.random()])}\n"
    write_steps(photos, f"import random\n{code}")
    photos.configure(BASE + step("f") + COLOUR)
    photos.build()
    before, colours = photos.digests(), np.stack([each["colour"] for each in items(photos, BOTH).values()])
    assert len(np.unique(colours)) == colours.size
    photos.ok("clean")
    photos.build()
    assert photos.digests() == before


# Parts


def test_parts_share_the_split_and_the_group_of_their_source(photos):
    repo = photos
    repo.configure(FOLDERS + SPLITS + "group = '(\\d)\\.jpg$'\n")
    repo.build()
    before = repo.splits()
    repo.configure((repo.dataset / "dataset.toml").read_text() + step("halves") + step("halves"))
    repo.fill(["owl"], range(4))
    repo.build()
    before |= {key.replace("cat", "owl"): split for key, split in before.items()}
    assert repo.splits() == {f"{key}#{m}#{n}": split for key, split in before.items() for m in "01" for n in "01"}


def test_the_parts_of_a_renamed_image_only_move_even_in_a_frozen_split(photos):
    repo = photos
    repo.configure(FOLDERS + SPLITS + 'frozen = ["test"]\n' + step("tfbuild.steps:tile", "params = { size = 6 }"))
    repo.build()
    key = min(repo.by_key("test")).partition("#")[0]
    (repo.images / key).rename(repo.images / key.replace(".", "_new."))
    repo.build()
    assert mentions(repo.said, "d: 12 moved; wrote")
    assert f"{key.replace('.', '_new.')}#11" in repo.by_key("test")


def test_parts_are_no_duplicates_and_lead_to_their_source(repo, monkeypatch):
    for number in range(4):
        repo.write(f"images/cat/{number}.jpg", scene(number))
    with_body(repo, "for side in ('left', 'right'):\n    yield {'image': example['image'][:9, :9], 'label': side}")
    repo.commit()
    repo.build()
    assert "warning" not in repo.said and set(repo.labels()) == {"left", "right"}
    assert "same image" not in repo.ok("diff", "HEAD")
    assert "cat/" not in repo.ok("audit")
    for most in (100, 0):  # a large dataset's report compares only hashes
        monkeypatch.setattr("tfbuild.report.checks.MAX_SEARCHED", most)
        repo.ok("report")
        page = (repo.root / "d-report.html").read_text()
        assert "cat/1.jpg#0" in page and 'class="copies"' not in page
    for wanted in ("cat/1.jpg", "1.jpg", repo.images / "cat/1.jpg"):
        matches = json.loads(repo.ok("where", wanted, "--json"))["datasets"]["d"]["matches"]
        assert [each["key"] for each in matches] == ["cat/1.jpg#0", "cat/1.jpg#1"]
    repo.write("images/cat/copy.jpg", scene(1))
    repo.build()
    said = repo.tfbuild("audit").text
    assert "cat/1.jpg" in said and "cat/copy.jpg" in said and "#" not in said
    repo.ok("report")
    assert 'class="copies"' in (repo.root / "d-report.html").read_text()
    (both := Repo(repo.root, "both")).configure(source("dataset", "d"))
    both.build("both")
    assert "#" not in both.tfbuild("audit", "both").text


# Batches and workers


def test_a_batch_is_a_list_and_a_step_can_limit_its_workers(photos):
    body = "note(len(example))\nreturn [{} if each['label'] == 'cat' else None for each in example]"
    with_body(photos, body, "batch = 3\nworkers = 1")
    photos.build()
    sizes, processes = zip(*notes(photos), strict=True)
    assert sorted(sizes) == ["2", "3", "3"] and len(set(processes)) == 1 and not is_running(processes[0])
    assert sorted(photos.by_key()) == [f"cat/{number}.jpg" for number in range(4)]


@pytest.mark.parametrize("batch", [False, True])
def test_an_exception_stops_the_build_and_a_bad_example_need_not(photos, batch):
    repo, body = photos, "for each in example if isinstance(example, list) else [example]:\n"
    body += "    if each['key'] == 'dog/2.jpg':\n        raise ValueError('is too dull')\n"
    with_body(repo, body + f"return {'[{}] * len(example)' if batch else '{}'}", "batch = 3" * batch)
    repo.skip_bad_inputs()
    said = repo.fails("build")
    assert mentions(said, "datasets/d/steps.py, line 15", "for dog/2.jpg: ValueError: is too dull")
    assert not repo.shards()
    edit_steps(repo, "ValueError", "tfbuild.BadExample")
    repo.build()
    assert mentions(repo.said, "dog/2.jpg: is too dull", "steps.py:f") and len(repo.records()) == 7
    repo.ok("verify")
    repo.reconfigure('"skip"', '"fail"')
    assert mentions(repo.fails("build"), "dog/2.jpg: is too dull")


@pytest.mark.parametrize(
    ("body", "more", "facts"),
    [
        ("return [{}]", "", "list"),
        ("return [{}]", "batch = 8", "1 result in a batch of 8"),
        ("return {'key': 'other'}", "", '"key"'),
        ("return {'image': example['image'] / 255}", "", '"image" ... float64'),
        ("return {'label': 1}", "", '"label" ... name'),
        ("return {'n': np.ones((2, 2))}", "", '"n" ... (2, 2)'),
        ("return {'n': float('nan')}", "", '"n" ... nan'),
        ("return {'other': object()}", "", '"other"'),
        ("return example['label']", IMAGE, "KeyError ... uses"),
        ("os._exit(3)", "", "died ... exited with 3"),
        ("os.kill(os.getpid(), 9)", "", "died ... out of memory"),
        ("raise MemoryError", "", "out of memory"),
    ],
)
def test_a_wrong_result_or_a_dead_worker_is_named(photos, body, more, facts):
    with_body(photos, body, f"{more}\nworkers = 1", features(n="float"))
    photos.skip_bad_inputs()
    assert mentions(photos.fails("build"), "steps.py:f", "cat/", facts) and not photos.shards()


@pytest.mark.parametrize(
    ("table", "facts"),
    [
        ('[[step]]\nrun = "steps.py"', "[[step]] ... steps.py:embed"),
        (step("colour", "use = []"), 'use ... "uses"'),
        (step("colour", 'uses = ["imgae"]'), 'imgae ... "image"'),
        (step("absent.py:f"), "absent.py ... not a file"),
        (step("color"), 'color ... "colour"'),
        (step("colour") + features(color="array"), 'has no "color"'),
        (step("tfbuild.steps:tile", "params = { size = 4, overlap = 4 }"), "overlap is 4"),
    ],
)
def test_a_wrong_setting_is_named(photos, table, facts):
    photos.configure(BASE + table)
    ran = photos.tfbuild("build")
    assert ran.status and mentions(ran.text, facts), ran.text


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_leaves_no_worker_and_keeps_its_results(photos, stop):
    repo, hold = photos, photos.write("hold", "")
    body = "note()\nwhile os.path.exists('hold') and len(open('../../calls.log').readlines()) > 5:\n"
    body += "    open('waiting', 'w').close()\n    __import__('time').sleep(600)\n"
    with_body(repo, body + "return {'colour': example['image'].mean((0, 1))}", "workers = 1", COLOUR)
    heeding = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job would ignore it
    command = [BIN / "tfbuild", "build"]
    with subprocess.Popen(command, cwd=repo.root, stderr=subprocess.DEVNULL, preexec_fn=heeding) as build:
        wait_for((repo.dataset / "waiting").exists)
        build.send_signal(stop)
        assert build.wait(HANG)
    worker = notes(repo)[0][1]
    wait_for(lambda: not is_running(worker))
    hold.unlink()
    next(path for path in repo.out.glob(".tfbuild/results/?/*")).write_bytes(b"torn")
    assert calls(repo) == 4
    assert_colours(repo)
