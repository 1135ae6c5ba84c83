"""Fails a build, a reshard and a merge at each step in turn, and cuts every state file at many offsets."""

import contextlib
import os
import re
import shutil

import pytest
from support import FOLDERS, picture
from support.containers import FORMATS
from support.faulty_disk import FAULTS, Death, FaultyDisk

from tfbuild.executors import threads


def small(repo, format="tfrecord", top="", shards="records = 2", if_tfrecord=""):
    repo.fill(["cat"], range(6))
    own = if_tfrecord if format == "tfrecord" else ""
    repo.configure(f'{top}\n{FOLDERS}[shards]\n{shards}\n{own}\nformat = "{format}"\n')


def first_build(repo, format):
    small(repo, format, shards="records = 4", if_tfrecord='compression = "gzip"')
    repo.write("images/cat/converted.bmp", picture(0, "BMP"))
    return ["build"]


def first_pass(repo, format):
    """The shards are written while the images are checked."""
    small(repo, format)
    return ["build"]


def rebuild(repo, format):
    """Shards are renamed, rewritten, dropped and added."""
    small(repo, format, if_tfrecord="offsets = true")
    repo.build()
    for key in list(repo.by_key())[:3]:
        (repo.images / key).unlink()
    repo.write("images/dog/0.jpg", picture("dog"))
    return ["build"]


def steps(repo, format):
    """A renamed image gets its result from a shard, and a new one from the step."""
    small(repo, format, '[[step]]\nrun = "steps.py:flip"\nuses = ["image"]', "records = 4")
    repo.write("steps.py", "def flip(example):\n    return {'image': example['image'][::-1]}\n")
    repo.build()
    (repo.images / "cat/0.jpg").rename(repo.images / "cat/moved.jpg")
    repo.write("images/dog/0.jpg", picture("dog"))
    return ["build"]


def edited_labels(repo, format):
    """A label file is moved aside, and must survive."""
    small(repo, format)
    repo.build()
    repo.write("records/labels.txt", "0:mine\n")
    repo.write("images/dog/0.jpg", picture("dog"))
    return ["build"]


def shifted_names(repo, format):
    """Every shard needs the name of another, and `output` is set."""
    small(repo, format, 'output = "far"', "records = 2")
    repo.build()
    first = (repo.out / "index/train-00000.jsonl").read_text()
    for key in re.findall(r"cat/\d\.jpg", first):
        (repo.images / key).unlink()
    repo.build()
    repo.fill(["cat"], range(6))
    repo.build()
    repo.reconfigure("records = 2", 'records = 2\nname = "{split}-{index:05d}-of-00003"')
    for key in re.findall(r"cat/\d\.jpg", (repo.out / "index/train-00000.jsonl").read_text()):
        (repo.images / key).unlink()
    return ["build"]


def reshard(repo, format):
    small(repo, format, if_tfrecord='compression = "gzip"')
    repo.build()
    repo.reconfigure("records = 2", "count = 2")
    shutil.rmtree(repo.images)
    return ["reshard"]


def conversion(repo, format):
    """The old shards, which are of another container, are the only copy of the records."""
    before = [*FORMATS][[*FORMATS].index(format) - 1]
    small(repo, before, shards="records = 3")
    repo.build()
    repo.reconfigure(before, format)
    shutil.rmtree(repo.images)
    return ["reshard"]


def merge(repo, format):
    small(repo, format)
    repo.build()
    command = ["merge", "--path_to_records", repo.dataset / "in", "--output_file", repo.dataset / "far/all"]
    (repo.dataset / "in").mkdir()
    for shard in repo.shards():
        shard.rename(repo.dataset / "in" / shard.name[:11])
    shutil.rmtree(repo.out)
    repo.ok(*command, "--num_shards", 3)
    return [*command, "--num_shards", 2]


def published(repo):
    """Every file that is not this machine's own state."""
    files = (path for folder in ("records", "far") for path in (repo.dataset / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(repo.dataset)): path.read_bytes() for path in files if ".tfbuild" not in path.parts}


def shards_of(files):
    return {name: data for name, data in files.items() if re.search(r"-of-\d+(\.\w+)?$", name)}


@contextlib.contextmanager
def disk_of(repo, *fault):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "MAX_SHARDS_AT_ONCE", 1)
        yield FaultyDisk(patch, repo.root / "attic", *fault)


def restore(repo, saved):
    shutil.rmtree(repo.root)
    shutil.copytree(saved, repo.root)


# The container of each, unless `TFBUILD_CRASHES=all` asks for every one.
USUAL = {
    first_build: "tfrecord",
    first_pass: "array_record",
    rebuild: "tfrecord",
    edited_labels: "parquet",
    shifted_names: "webdataset",
    reshard: "tfrecord",
    conversion: "parquet",
    merge: "tfrecord",
    steps: "webdataset",
}
SCENARIOS, EVERYTHING = list(USUAL), os.environ.get("TFBUILD_CRASHES") == "all"
PAIRS = [
    (scenario, format)
    for scenario, usual in USUAL.items()
    for format in (FORMATS if EVERYTHING and scenario is not merge else [usual])
]


def faults_at(step, scenario):
    """The faults take turns. The turns shift, so that a step that every file takes meets each of them."""
    if EVERYTHING:
        return FAULTS
    return [FAULTS[(step + step // len(FAULTS) + SCENARIOS.index(scenario)) % len(FAULTS)]]


@pytest.mark.parametrize(("scenario", "format"), PAIRS)
def test_a_fault_at_each_step(repo, tmp_path, monkeypatch, scenario, format):
    if scenario is first_pass:
        monkeypatch.setattr("tfbuild.write.first_pass.LEAST_BYTES", 0)
        monkeypatch.setattr("tfbuild.write.first_pass.LEAST_MEAN_BYTES", 0)
    command = scenario(repo, format)
    saved, before = shutil.copytree(repo.root, tmp_path / "saved"), published(repo)
    restore(repo, saved)
    with disk_of(repo) as undisturbed:
        repo.ok(*command)
    expected = published(repo)
    whole = {*shards_of(before).values(), *shards_of(expected).values()}
    assert expected != before
    assert undisturbed.steps > 25

    trials = [(fault, step) for step in range(1, undisturbed.steps + 1) for fault in faults_at(step, scenario)]
    for trial in trials:
        fault, _ = trial
        restore(repo, saved)
        with disk_of(repo, *trial) as faulty:
            if fault in FAULTS[:2]:
                said = repo.fails(*command)
                assert re.search(r"error: datasets/d\S*: (No space left|Input/output error)", said), said
            else:
                with pytest.raises(Death):
                    repo.tfbuild(*command)
        faulty.aftermath()
        found = published(repo)
        assert set(shards_of(found).values()) <= whole, trial

        with disk_of(repo) as next_run:
            if scenario is not merge:
                verified = repo.tfbuild("verify", *["--no-sources"] * (command == ["reshard"])).status == 0
                right = (expected, before) if command == ["reshard"] else (expected,)
                assert not verified or found in right, trial
            repo.ok(*command)
        assert published(repo) == expected, trial
        if not fault.endswith("names"):
            assert faulty.finished_shards + next_run.finished_shards == undisturbed.finished_shards, trial
        assert not [*repo.dataset.rglob("staging"), *repo.dataset.rglob("journal-*")], trial
        assert not [*repo.dataset.rglob("results")], trial


def die_at_commit(repo):
    """Leaves a committed journal, with nothing published."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tfbuild.publish.inventory.ShardInventory.arrange", lambda *arguments: (_ for _ in ()).throw(Death)
        )
        with pytest.raises(Death):
            repo.tfbuild("build")
    assert list(repo.out.glob(".tfbuild/journal-*"))


def damaged(data):
    yield from (data[: len(data) * eighth // 8] for eighth in range(8))
    yield from (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(0, len(data), len(data) // 4 + 1))


@pytest.mark.parametrize("interrupted", [False, True])
def test_damaged_state_changes_no_result(repo, settled, interrupted):
    rebuild(repo, "tfrecord")
    if interrupted:
        die_at_commit(repo)
    saved = shutil.copytree(repo.out, repo.root / "saved")
    repo.build()
    expected = published(repo)
    state = [path for path in (saved / ".tfbuild").rglob("*") if path.is_file()]
    assert {"store.sqlite", "ledger"} <= {path.name for path in state}
    for path in state:
        for data in damaged(path.read_bytes()):
            shutil.rmtree(repo.out)
            shutil.copytree(saved, repo.out)
            (repo.out / path.relative_to(saved)).write_bytes(data)
            with disk_of(repo):
                repo.ok("build")
            assert published(repo) == expected, path


def test_a_damaged_index_is_refused_with_the_remedy(repo, settled):
    rebuild(repo, "tfrecord")
    repo.build()
    shards = repo.digests()
    for path in (repo.out / "index.json", *repo.out.glob("index/*")):
        whole = path.read_bytes()
        cuts = [whole[:at] for at in range(0, len(whole) - 1, 37)]
        for data in (*cuts, whole.replace(b"cat", b"cut"), None):
            if data != whole:
                path.unlink() if data is None else path.write_bytes(data)
                said = repo.fails("build")
                assert f"{path.name} is damaged" in said
                assert "git checkout" in said
        path.write_bytes(whole)
    assert repo.digests() == shards
    (repo.out / "index.json").write_text("{")
    repo.build("--fresh")
    repo.ok("verify")


def test_a_journal_is_never_rolled_over_an_index_that_git_swapped(repo):
    small(repo)
    repo.build()
    repo.commit()
    old = repo.digests()
    repo.fill(["dog"], range(2))
    repo.build()
    repo.commit()
    repo.fill(["owl"], range(2))
    die_at_commit(repo)
    assert "interrupted" in repo.fails("verify")
    assert not repo.status()["up_to_date"]
    shutil.rmtree(repo.images / "owl")
    repo.git("checkout", "HEAD~")
    assert repo.build() == []
    assert repo.digests() == old
    assert repo.git("status", "--porcelain") == ""
