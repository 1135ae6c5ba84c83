"""Push, pull and `verify --remote`, with a plain folder as the remote."""

import contextlib
import itertools
import shutil
import sys

import pytest
from support import FOLDERS, Repo, picture, records
from support.remotes import add_remote, change_image, clone, diverged, empty_shard, files_in, published, result_of
from support.servers import aim_clients, closed_port

import tfbuild
from tfbuild.console import Console
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.listener import Listener, Progress
from tfbuild.ops.push import upload
from tfbuild.remote.storage import Folder


@pytest.fixture
def far(tmp_path):
    return tmp_path / "far" / "d"


@pytest.fixture
def pushed(built, far):
    add_remote(built, far)
    built.ok("push")
    return built


@pytest.fixture
def numbered(repo, far):
    """Three shards whose names hold no count, so that a shard can take another's name."""
    repo.fill(["cat"], range(6))
    repo.configure(FOLDERS + '[shards]\nrecords = 2\nname = "{split}-{index:05d}-of-00000"\noffsets = true\n')
    add_remote(repo, far)
    repo.ok("push")
    return repo


def before_each_change(monkeypatch, hook):
    for method in ("put", "copy", "remove"):

        def hooked(self, *arguments, method=method, real=getattr(Folder, method)):  # noqa: B008
            hook(method, arguments[method == "copy"])
            real(self, *arguments)

        monkeypatch.setattr(Folder, method, hooked)


def push_that_stops(repo, at):
    """Whether it got that far. `at` takes the number of a change to the remote, and its object's name."""
    steps, stopped = itertools.count(), []

    def hook(method, name):
        if stopped or at(next(steps), name):
            stopped.append(name)
            raise TfbuildError("stopped")

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, hook)
        assert repo.tfbuild("push").status == bool(stopped)
    return bool(stopped)


def test_the_remote_is_an_output_folder(pushed, far):
    assert files_in(far) == published(pushed.out)
    assert len(records(*far.glob("train*"))) == 48
    assert sum(1 for _ in tfbuild.load(far, "test")) == 12
    assert "remote verified; 60 records" in pushed.ok("verify", "--remote")
    shutil.rmtree(pushed.out)
    shutil.copytree(far, pushed.out)
    pushed.ok("verify")


def test_a_remote_setting_makes_nothing_stale(built, far):
    index = built.index()
    add_remote(built, far)
    assert built.status()["up_to_date"]
    assert (built.build(), built.index()) == ([], index)


def test_only_a_changed_shard_goes_up_and_the_index_last(pushed, far, monkeypatch):
    changes = []
    before_each_change(monkeypatch, lambda *change: changes.append(change))
    assert "is up to date" in pushed.ok("push").splitlines()[-1]
    assert changes == []
    change_image(pushed)
    (shard,) = result_of(pushed, "push")["uploaded"]
    written = [name for method, name in changes if method != "remove" and not name.startswith(".")]
    assert (written[0], written[-1]) == (shard, "index.json")
    assert [name for name in written if "-of-" in name] == [shard]
    assert files_in(far) == published(pushed.out)


def test_renamed_shards_are_copied_and_only_old_names_removed(pushed, far):
    others = {"README.md": b"mine", "index/notes.txt": b"mine", "backup": pushed.shards()[0].read_bytes()}
    others["extra-00000-of-00001"] = b"of no split here"
    for name, data in others.items():
        (far / name).write_bytes(data)
    empty_shard(pushed, 2)
    result = result_of(pushed, "push")
    assert (result["uploaded"], len(result["copied"]), len(result["removed"])) == ([], 5, 6)
    assert files_in(far) == published(pushed.out) | others


def test_shards_that_swapped_names_are_not_trusted_by_name(numbered, far):
    first, second, _ = (far / path.name for path in numbered.shards())
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    other = clone(numbered, images=False)
    other.ok("pull")
    assert other.digests() == numbered.digests()
    assert numbered.fails("verify", "--remote").count("differs from the index") == 2
    result = result_of(numbered, "push")
    assert (result["uploaded"], result["copied"]) == ([], [first.name, second.name])
    assert files_in(far) == published(numbered.out)


@pytest.mark.parametrize("then", ["again", "after another change"])
def test_a_push_interrupted_at_any_step_is_finished_by_the_next(numbered, far, tmp_path, then):
    empty_shard(numbered, 0)  # each shard takes the name of the one before it, and a new one the last name
    numbered.build()
    numbered.fill(["dog"], [0])
    numbered.build()
    old_index = (far / "index.json").read_bytes()
    folders = {numbered.dataset: tmp_path / "saved-dataset", far: tmp_path / "saved-far"}
    for folder, saved in folders.items():
        shutil.copytree(folder, saved)
    for step in itertools.count():
        if not push_that_stops(numbered, lambda number, name, step=step: number == step):
            break
        if (far / "index.json").read_bytes() != old_index:
            assert published(far).items() >= published(numbered.out).items()
        if then != "again":
            numbered.reconfigure("of-00000", "of-{count:05d}")
        assert len(result_of(numbered, "push")["uploaded"]) <= 1
        assert files_in(far) == published(numbered.out)
        for folder, saved in folders.items():
            shutil.rmtree(folder)
            shutil.copytree(saved, folder)
    assert step > 10


def test_another_checkout_clears_away_an_interrupted_push(pushed, far):
    other = clone(pushed)
    pushed.fill(["fox"], range(12))
    assert push_that_stops(pushed, lambda number, name: name == "index.json")
    other.ok("push")
    assert files_in(far) == published(other.out)


@pytest.mark.parametrize("second_ends", ["well", "killed"])
def test_force_repairs_whatever_two_overlapping_pushes_left(repo, far, tmp_path, second_ends):
    """The second push runs while the first is held up before one of its changes; each in turn."""
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS + "[shards]\nrecords = 16\n")
    add_remote(repo, far)
    repo.ok("push")
    (far / "train.md").write_text("mine")
    repo.fill(["owl"], range(10))
    other, third = diverged(repo)
    other.reconfigure("records = 16", 'records = 16\nname = "{split}_{index}.tfrecord"')
    other.build()
    shutil.copytree(far, tmp_path / "saved")
    for step in itertools.count():
        steps, overlapped = itertools.count(), []

        def overlap(method, name, step=step, steps=steps, overlapped=overlapped):
            if not overlapped and next(steps) == step:
                overlapped.append(name)
                with pytest.MonkeyPatch.context() as patch:
                    if second_ends == "killed":
                        before_each_change(patch, stop_at_the_index)
                    with contextlib.suppress(TfbuildError):
                        upload(Dataset.load(other.dataset), Folder(far), Listener(), built_from="", force=True)

        with pytest.MonkeyPatch.context() as patch:
            before_each_change(patch, overlap)
            status = repo.tfbuild("push", "--force").status
        if not overlapped:
            break
        if status == 0:
            repo.ok("verify", "--remote")
        third.ok("push", "--force")
        assert files_in(far) == published(third.out) | {"train.md": b"mine"}, overlapped
        shutil.rmtree(far)
        shutil.copytree(tmp_path / "saved", far)
    assert step > 8


def stop_at_the_index(method, name):
    if name == "index.json":
        raise TfbuildError("stopped")


def test_a_file_replaced_by_hand_is_not_removed_with_its_name(pushed, far):
    (far / "features.json").write_text("mine")
    pushed.reconfigure("[shards]", '[shards]\ncompression = "gzip"')  # TFDS cannot read these, so its files go
    assert "features.json changed since the last push" in pushed.ok("push")
    assert files_in(far) == published(pushed.out) | {"features.json": b"mine"}
    (far / (name := pushed.shards("train")[0].name)).write_text("mine too")
    empty_shard(pushed, 0)
    assert f"{name}, which tfbuild cannot prove" in pushed.fails("push", "--force")
    assert (far / name).read_text() == "mine too"


def test_a_switch_of_name_pattern_leaves_only_the_users_copy(pushed, far):
    shutil.copy(pushed.shards("train")[0], far / "train-copy")
    copy = {"train-copy": (far / "train-copy").read_bytes()}
    pushed.reconfigure("[shards]", '[shards]\nname = "{split}_{index}.tfrecord"')
    assert push_that_stops(pushed, lambda number, name: name == "train-00000-of-00006")  # after the new index
    assert "also holds train-copy" in pushed.ok("push", "--force")
    assert files_in(far) == published(pushed.out) | copy
    assert "also holds train-copy" in pushed.ok("verify", "--remote")


def test_progress_moves_within_a_shard(repo, far, monkeypatch):
    class Recorded(Progress):
        def __init__(self, title, total, unit):
            self.total, self.steps = total, []
            meters[title] = self

        def advance(self, steps):
            self.steps.append(steps)

    meters = {}
    monkeypatch.setattr(Console, "progress", Recorded)
    repo.write("images/cat/0.png", picture(0, "PNG", (1000, 1000), compress_level=0))
    repo.configure(FOLDERS + '[images]\nformat = "keep"\n')
    add_remote(repo, far)
    for command in ("push", "clean", "pull"):
        repo.ok(command)
    for meter in (meters["d: pushing"], meters["d: pulling"]):
        assert sum(meter.steps) == meter.total > 3000
        assert max(meter.steps) < 1100


def test_load_refuses_a_copy_of_half_a_push(numbered, far, tmp_path):
    numbered.reconfigure("records = 2", "count = 1")
    numbered.ok("push")
    (numbered.images / "cat").rename(numbered.images / "owl")  # the shard keeps its size
    assert push_that_stops(numbered, lambda number, name: name == "index.json")
    with pytest.raises(TfbuildError, match=r"another version than the index\. A push was under way"):
        tfbuild.load(shutil.copytree(far, tmp_path / "copy"))
    numbered.ok("push")
    assert {int(example["label"]) for example in tfbuild.load(far)} == {numbered.labels()["owl"]}


def test_a_name_that_an_interrupted_push_only_planned_is_not_ours(built, far):
    add_remote(built, far)
    assert push_that_stops(built, lambda number, name: number == 1)
    (far / "labels.txt").write_text("mine")
    assert "labels.txt, which tfbuild cannot prove" in built.fails("push")


@pytest.mark.parametrize("name", ["train-00000-of-00006", "train-00000-of-00099", "labels.txt", "index.json"])
def test_a_file_of_someone_else_is_never_overwritten(built, far, name):
    add_remote(built, far)
    far.mkdir(parents=True)
    (far / name).write_text("mine")
    assert name in built.fails("push", "--force")
    assert files_in(far) == {name: b"mine"}


def test_a_copy_made_by_hand_is_adopted(built, far):
    add_remote(built, far)
    far.mkdir(parents=True)
    for shard in built.shards():
        shutil.copy(shard, far)
    assert result_of(built, "push")["uploaded"] == []
    assert files_in(far) == published(built.out)


def test_a_forged_remote_index_removes_nothing(pushed, far):
    (far.parent / "precious").write_text("mine")
    index = far / "index.json"
    index.write_text(index.read_text().replace("train-00000-of-00006", "../precious"))
    assert "index.json is damaged" in pushed.fails("push", "--force")
    assert (far.parent / "precious").read_text() == "mine"


def test_a_remote_that_moved_on_needs_force(pushed, far):
    other = clone(pushed)
    change_image(other, "theirs")
    other.ok("push")
    assert "does not have this checkout's index" in pushed.ok("pull")
    change_image(pushed, "ours")
    for _ in range(2):
        assert "has moved on" in pushed.fails("push")
    assert files_in(far) == published(other.out)
    pushed.ok("push", "--force")
    assert files_in(far) == published(pushed.out)


def test_what_git_brought_needs_no_force(pushed, far):
    other = clone(pushed)
    change_image(other, "pushed")
    other.build()
    other.ok("push")
    other.commit()
    change_image(other, "committed, but never pushed")
    other.build()
    other.commit()
    pushed.git("pull", other.root, "main")
    assert len(result_of(pushed, "push")["uploaded"]) == 1
    assert files_in(far) == published(other.out)


def test_without_git_neither_clean_nor_a_copy_needs_force(pushed, far):
    pushed.ok("clean")
    change_image(pushed)
    pushed.build()
    assert len(result_of(pushed, "push")["uploaded"]) == 1
    (pushed.out / ".last-seen").unlink()
    change_image(pushed, "again")
    assert len(result_of(pushed, "push")["uploaded"]) == 1


def test_two_datasets_cannot_share_a_remote(pushed, far):
    second = Repo(pushed.root, "e")
    second.fill(["cat"], range(2))
    second.configure(FOLDERS)
    add_remote(second, far)
    assert 'holds the dataset "d"' in second.fails("push", "e")


def test_the_index_stays_when_a_shard_changes_during_the_push(pushed, far, monkeypatch):
    index, victim = (far / "index.json").read_bytes(), far / pushed.shards("test")[0].name
    empty_shard(pushed, 0)
    before_each_change(monkeypatch, lambda method, name: victim.write_bytes(b"theirs"))
    assert f"{victim.name} changed during the push" in pushed.fails("push")
    assert (far / "index.json").read_bytes() == index


def test_a_clone_without_images_pulls_only_what_it_lacks(numbered):
    other = clone(numbered, images=False)
    assert len(result_of(other, "pull")["downloaded"]) == 3
    assert published(other.out) == published(numbered.out)
    assert "nothing to download" in other.ok("pull")
    other.shards()[1].write_bytes(b"damaged")
    assert result_of(other, "pull")["downloaded"] == [other.shards()[1].name]
    empty_shard(numbered, 0)
    numbered.ok("push")
    numbered.commit()
    other.git("pull")
    assert result_of(other, "pull")["downloaded"] == []
    assert published(other.out) == published(numbered.out)
    other.ok("verify", "--no-sources")


def test_pull_publishes_nothing_from_a_damaged_remote(pushed, far):
    other = clone(pushed, images=False)
    shard = far / pushed.shards()[3].name
    shard.write_bytes(shard.read_bytes()[::-1])
    assert shard.name in other.fails("pull")
    assert other.shards() == []
    assert f"{shard.name} differs" in other.fails("verify", "--remote")
    assert result_of(pushed, "push")["uploaded"] == [shard.name]
    other.ok("pull")
    assert other.digests() == pushed.digests()


def test_pull_says_when_the_remote_has_another_version(pushed):
    other = clone(pushed, images=False)
    pushed.fill(["cat"], range(20, 23))
    change_image(pushed)
    pushed.ok("push")
    assert "another version of the dataset. Run `git pull`" in other.fails("pull")


def test_shards_in_an_output_folder_are_pushed_and_pulled(built, far):
    built.configure('output = "../../big"\n' + (built.dataset / "dataset.toml").read_text())
    add_remote(built, far)
    built.ok("push")
    assert files_in(far) == published(built.root / "big")
    shutil.rmtree(built.root / "big")
    built.ok("pull")
    assert files_in(far) == published(built.root / "big")


def test_verify_lists_every_difference(pushed, far):
    (far / "train-00001-of-00006").unlink()
    (far / "labels.txt").write_text("0:other\n")
    (far / "train-00000-of-00001").write_text("stray")
    said = pushed.fails("verify", "--remote")
    assert "3 differences" in said
    for words in ("train-00001-of-00006 is missing", "labels.txt differs", "train-00000-of-00001 looks like a shard"):
        assert words in said


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://key:hunter2@bucket/d", "credentials"),
        ("s3://key:hun/hunter2@bucket/d", "credentials"),
        ("s3://bucket/d?token=hunter2", "credentials"),
        ("https://hunter2.example/d", "AWS_ENDPOINT_URL"),
        ("s3:/bucket/hunter2", "s3://bucket/prefix"),
        ("s3:///hunter2", "no usable bucket"),
        ("gs://bucket/a/../hunter2", "no usable bucket"),
        ("", "empty"),
        ("records", "Choose a folder elsewhere"),
        ("images/copy", "Choose a folder elsewhere"),
    ],
)
def test_a_wrong_url_is_refused_and_not_printed(repo, url, words):
    repo.configure(FOLDERS)
    add_remote(repo, url)
    said = repo.fails("push", status=2)
    assert words in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("url", "package", "arguments"),
    [
        ("s3://bucket", "s3fs", ["push"]),
        ("gs://bucket", "gcsfs", ["pull"]),
        ("../far", "distributed", ["build", "--scheduler", "127.0.0.1:1"]),
    ],
)
def test_a_missing_extra_names_its_install_command(repo, monkeypatch, url, package, arguments):
    repo.configure(FOLDERS)
    add_remote(repo, url)
    for module in (package, f"{package}.core"):
        monkeypatch.setitem(sys.modules, module, None)
    with closed_port() as port:
        aim_clients(monkeypatch, port)  # in case the import works after all
        assert f"pip install {package}" in repo.fails(*arguments, status=2)


def test_doit_pushes_pulls_and_verifies_the_datasets_that_have_a_remote(built, far):
    assert "names no remote" in built.fails("push", status=2)
    add_remote(built, far)
    local = Repo(built.root, "local")
    local.fill(["cat"], range(2))
    local.configure(FOLDERS)
    change_image(built)
    assert "uploaded 8 of 8 shards" in built.doit("push")
    other = clone(built, images=False)
    assert "remote verified" in other.doit("pull", "verify", "--remote")
    assert other.digests() == built.digests()
    assert "names no remote" in other.process("doit", "pull:local").err
    change_image(built, "again")
    (built.out / ".last-seen").unlink()
    assert "uploaded 1 of 8 shards" in built.doit("pull", "push:d", "--force", "report:d")
    assert (built.out / "report.html").read_text().lower().startswith("<!doctype html")


@pytest.mark.parametrize("command", ["tfbuild push", "tfbuild push d", "doit push", "doit push:d"])
@pytest.mark.parametrize("url", [None, "records"])
def test_a_missing_or_wrong_remote_is_reported_before_the_build(repo, command, url):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS)
    if url:
        add_remote(repo, url)
    ran = repo.process(*command.split())
    assert ran.status != 0
    assert "[remote]" in ran.err
    assert repo.shards() == []


@pytest.mark.parametrize("tasks", [["push"], ["build", "push"]])
def test_doit_may_replace_the_index_that_its_build_started_from(pushed, far, tasks):
    (pushed.out / ".last-seen").unlink()
    change_image(pushed)
    pushed.doit(*tasks)
    assert files_in(far) == published(pushed.out)
