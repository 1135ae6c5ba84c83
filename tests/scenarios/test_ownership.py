"""A file is removed or replaced only if it has both a name and bytes that tfbuild gave it."""

import shutil

import pytest
from support import FOLDERS

ELSEWHERE = 'output = "../../out"\n'


def forget(repo):
    shutil.rmtree(repo.out / ".tfbuild")


def test_an_old_scripts_shard_survives_an_output_folder(repo):
    repo.fill(["cat"], range(4))
    theirs = repo.write("records/train-00000-of-00001", b"the only copy")
    repo.configure(ELSEWHERE + FOLDERS)
    for _ in range(2):
        repo.build()
        assert theirs.read_bytes() == b"the only copy"


def test_an_old_scripts_shard_in_a_fresh_clone_is_not_overwritten(built):
    built.ok("clean")
    theirs = built.write("records/test-00000-of-00002", b"the only copy")
    assert theirs.name in built.fails("build")
    assert theirs.read_bytes() == b"the only copy"


@pytest.mark.parametrize("name", ["paper-00000-of-00001", "test-00000-of-00002.bak"])
def test_a_copy_of_a_shard_is_named_and_kept(built, name):
    copy = shutil.copy(built.shards("test")[0], built.out / name)
    built.fill(["cat"], range(20, 30))
    assert name in built.fails("build")
    built.ok("clean")
    assert copy.exists()


def test_notes_that_start_like_a_split_are_no_strays(built):
    built.write("records/training-notes.txt", "ours")
    assert built.build() == []


def test_fresh_keeps_a_hand_written_label_file(built):
    theirs = built.write("records/label_map.pbtxt", "item { id: 1 name: 'ours' }")
    built.write("records/index.json", "{")
    built.build("--fresh")
    assert "ours" in theirs.read_text()
    built.write("records/index.json", "{")
    built.write("records/labels.txt", "ours")
    assert "labels.txt" in built.fails("build", "--fresh")


def test_an_edited_label_file_is_not_removed_when_it_is_no_longer_written(built):
    edited = built.write("records/dataset_info.json", "{}")
    built.reconfigure("[shards]", '[shards]\ncompression = "gzip"')
    built.build()
    assert edited.exists() and not (built.out / "features.json").exists()


def pull_a_change(repo, tmp_path, change):
    """Brings in the settings and the index of a colleague who made a change and added images."""
    mate = type(repo)(shutil.copytree(repo.root, tmp_path / "mate"))
    change(mate)
    mate.fill(["cat"], range(20, 40))
    mate.build()
    shutil.copytree(
        mate.dataset, repo.dataset, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".tfbuild", "t*[0-9]")
    )


def test_no_shard_is_left_behind_when_a_pull_sets_output(built, tmp_path):
    pull_a_change(built, tmp_path, lambda mate: mate.reconfigure("[[source]]", ELSEWHERE + "[[source]]"))
    built.build()
    assert built.shards() == []
    built.ok("verify")


@pytest.mark.parametrize("remembered", [True, False])
def test_no_shard_is_left_unnoticed_when_a_pull_changes_the_names(built, tmp_path, remembered):
    pull_a_change(built, tmp_path, lambda mate: mate.reconfigure("[shards]", '[shards]\nname = "{split}_{index}"'))
    if remembered:
        built.build()
        assert built.shards() == []
    else:
        forget(built)
        assert "train-00000-of-00006" in built.fails("build")


@pytest.mark.parametrize("name", ["{dataset}_{split}_{index}.tfrecord", "v1.{split}_{index}.tfrecord"])
def test_no_shard_is_left_unnoticed_when_names_do_not_start_with_the_split(repo, tmp_path, name):
    repo.fill(["cat"], range(4))
    repo.configure(FOLDERS + f'[shards]\nname = "{name}"\n')
    repo.build()
    old = repo.out / name.format(dataset="d", split="train", index=0)
    pull_a_change(repo, tmp_path, lambda mate: mate.reconfigure("_{index}", "-{index:03d}"))
    forget(repo)
    assert old.name in repo.fails("build")
    old.write_text("Notes are not records, so they may stay.")
    repo.build()


def kept_edits(folder):
    return {path.read_text(): path.name for path in folder.glob(".labels.txt.*")}


@pytest.mark.parametrize("flags", [(), ("--fresh",)])
@pytest.mark.parametrize("remembered", [True, False])
def test_an_edited_label_file_is_kept_under_a_name_that_the_warning_gives(built, flags, remembered):
    written = (built.out / "labels.txt").read_text()
    for edit in ("0:mine\n", "0:mine too\n"):
        built.write("records/labels.txt", edit)
        if not remembered:
            forget(built)
        built.build(*flags)
        assert "warning" in built.said and kept_edits(built.out)[edit] in built.said
        assert (built.out / "labels.txt").read_text() == written
    assert built.build() == [] and "warning" not in built.said
    built.ok("verify")
    built.ok("clean")
    assert len(kept_edits(built.out)) == 2


def test_fresh_keeps_the_label_file_of_a_damaged_index_in_a_clone(built):
    built.ok("clean")
    built.write("records/index.json", "{")
    built.write("records/labels.txt", "0:mine\n")
    built.build("--fresh")
    assert kept_edits(built.out)["0:mine\n"] in built.said


def test_an_edited_label_file_in_an_output_folder_is_kept(repo):
    repo.fill(["cat"], range(2))
    repo.configure(ELSEWHERE + FOLDERS)
    repo.build()
    (repo.root / "out/labels.txt").write_text("0:mine\n")
    repo.build()
    assert kept_edits(repo.root / "out")["0:mine\n"] in repo.said


def test_new_classes_and_other_line_ends_are_no_edit(built):
    built.write("records/labels.txt", (built.out / "labels.txt").read_bytes().replace(b"\n", b"\r\n"))
    forget(built)
    for name in ("ant", "bee"):
        built.fill([name], range(2))
        built.build()
        assert name in built.labels() and not kept_edits(built.out)


def test_someone_elses_files_are_named_and_kept(built):
    for name in ("train-00000-of-00099", "val-00000-of-00001"):
        stray = built.write(f"records/{name}", "someone else's")
        assert name in built.fails("verify")
        assert name in built.fails("build")
        assert name in built.status()["problems"][0]
        built.ok("clean")
        assert stray.read_text() == "someone else's"
        stray.unlink()
        built.build()


def test_someone_elses_label_file_is_not_overwritten(repo):
    repo.fill(["cat"], [0])
    repo.configure(FOLDERS)
    theirs = repo.write("records/labels.txt", "mine")
    assert "labels.txt was not written by tfbuild" in repo.fails("build")
    assert theirs.read_text() == "mine"
