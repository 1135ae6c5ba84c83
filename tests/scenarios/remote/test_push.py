"""`push` uploads only what changed, and overwrites nothing that it does not own."""

import shutil

import pytest
from support import FOLDERS, Repo, picture, records
from support.remotes import (
    add_remote,
    before_each_change,
    change_image,
    clone,
    empty_shard,
    mirror_of,
    published,
    result_of,
)

import tfbuild
from tfbuild.console import Console
from tfbuild.listener import Progress


def test_the_remote_is_an_output_folder(pushed, far):
    assert mirror_of(far) == published(pushed.out)
    assert len(records(*far.glob("train*"))) == 48
    assert sum(1 for _ in tfbuild.load(far, "test")) == 12
    assert "remote verified; 60 records" in pushed.ok("verify", "--remote")
    shutil.rmtree(pushed.out)
    shutil.copytree(far, pushed.out)
    pushed.ok("verify")


def test_only_a_changed_shard_goes_up_and_the_index_last(pushed, far, monkeypatch):
    changes = []
    before_each_change(monkeypatch, lambda *change: changes.append(change))
    assert "is up to date" in pushed.ok("push").splitlines()[-1]
    assert changes == []
    change_image(pushed)
    (shard,) = result_of(pushed, "push")["uploaded"]
    written = [name for method, name in changes if method != "remove" and not name.startswith(".")]
    assert written[-1] == "index.json"
    assert [name for name in written if "-of-" in name] == [shard]
    assert mirror_of(far) == published(pushed.out)


def test_renamed_shards_are_copied_and_only_old_names_removed(pushed, far):
    others = {"README.md": b"mine", "index/notes.txt": b"mine", "backup": pushed.shards()[0].read_bytes()}
    others["extra-00000-of-00001"] = b"of no split here"
    for name, data in others.items():
        (far / name).write_bytes(data)
    empty_shard(pushed, 2)
    result = result_of(pushed, "push")
    assert (result["uploaded"], len(result["copied"]), len(result["removed"])) == ([], 5, 6)
    assert mirror_of(far) == published(pushed.out) | others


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
    assert mirror_of(far) == published(numbered.out)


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


@pytest.mark.parametrize("name", ["train-00000-of-00006", "train-00000-of-00099", "labels.txt", "index.json"])
def test_a_file_of_someone_else_is_never_overwritten(built, far, name):
    add_remote(built, far)
    far.mkdir(parents=True)
    (far / name).write_text("mine")
    assert name in built.fails("push", "--force")
    assert mirror_of(far) == {name: b"mine"}


def test_a_copy_made_by_hand_is_adopted(built, far):
    add_remote(built, far)
    far.mkdir(parents=True)
    for shard in built.shards():
        shutil.copy(shard, far)
    assert result_of(built, "push")["uploaded"] == []
    assert mirror_of(far) == published(built.out)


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
    assert "nothing to download" in pushed.ok("pull")
    change_image(pushed, "ours")
    for _ in range(2):
        assert "has moved on" in pushed.fails("push")
    assert mirror_of(far) == published(other.out)
    pushed.ok("push", "--force")
    assert mirror_of(far) == published(pushed.out)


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
    assert mirror_of(far) == published(other.out)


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
    # A change before the mirror's turn would simply be repaired.
    before_each_change(monkeypatch, lambda method, name: name.startswith("train-") and victim.write_bytes(b"theirs"))
    assert f"{victim.name} changed during the push" in pushed.fails("push")
    assert (far / "index.json").read_bytes() == index


def test_the_hashes_of_a_folders_files_are_kept_in_the_store(pushed, far, settled, opened):
    def reads_shards():
        opened.clear()
        assert not result_of(pushed, "push")["changed"]
        return any(path.startswith(str(far / "train-")) for path in opened)

    (pushed.out / ".tfbuild/store.sqlite").write_bytes(b"damaged")
    assert reads_shards()
    assert not reads_shards()
