"""Teams on git, with the real git."""

import shutil

import pytest
from support import Repo, mentions, picture

from tfbuild.model.problems import Reason


def clone(repo, *options):
    repo.git("clone", *options, repo.root, target := repo.root.with_name("clone"))
    return Repo(target)


def is_clean(repo):
    return repo.git("status", "--porcelain") == ""


def test_git_takes_the_index_and_not_the_shards(committed):
    tracked = {name.removeprefix("datasets/d/records/") for name in committed.git("ls-files", committed.out).split()}
    assert {".gitignore", "index.json", "labels.txt", "index/train-00000.jsonl"} <= tracked
    assert not [name for name in tracked if name.startswith(("train", "test", ".tfbuild"))]


def test_a_build_warns_if_git_ignores_the_index(committed):
    assert "git ignores" not in committed.ok("build")
    committed.git("rm", "-r", "--cached", committed.out)
    (committed.root / ".gitignore").write_text("records/\n")
    assert mentions(committed.ok("build"), "ignores", ".gitignore:1:records/")


@pytest.mark.parametrize("autocrlf", ["false", "true"])
def test_a_clone_rebuilds_the_same_bytes_and_stays_clean(committed, autocrlf):
    mate = clone(committed, "-c", f"core.autocrlf={autocrlf}")
    assert (b"\r\n" in (mate.dataset / "dataset.toml").read_bytes()) == (autocrlf == "true")
    mate.ok("verify", "--no-shards")
    mate.build()
    assert mate.digests() == committed.digests()
    assert is_clean(mate)


def test_a_pull_rewrites_only_what_the_commit_did(committed):
    mate = clone(committed)
    mate.build()
    committed.fill(["ant"], range(10))
    committed.write("images/cat/7.jpg", picture("new"))
    written = committed.build()
    committed.commit()
    mate.git("pull")
    assert "is left from another index" in mate.fails("verify")
    assert mate.build() == written
    assert mate.digests() == committed.digests()
    assert is_clean(mate)


def test_switching_branches_and_back(committed):
    main = committed.digests()
    committed.git("switch", "-c", "more")
    for key in list(committed.by_key("train"))[:8]:
        (committed.images / key).unlink()
    committed.build()
    committed.fill(["ant"], range(10))
    committed.build()
    committed.commit()
    more = committed.digests()
    for branch, digests in (("main", main), ("more", more)):
        committed.git("switch", branch)
        assert len(committed.build()) == 2
        assert committed.digests() == digests
        assert is_clean(committed)


def test_lfs_pointers_are_an_error_even_when_skipping(committed):
    committed.skip_bad_inputs()
    if shutil.which("git-lfs"):
        committed.git("lfs", "install", "--local")
        committed.git("lfs", "track", "*.jpg", "*.jsonl")
        committed.git("add", "--renormalize", ".")
        committed.commit()
        mate = clone(committed)
        assert (mate.out / "index/test-00000.jsonl").read_text().startswith('{"columns"')
    else:
        mate = committed
        mate.write("images/cat/7.jpg", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    said = mate.fails("build")
    assert "images/cat/" in said
    assert "git lfs pull" in said
    assert mate.bad_codes()["cat/7.jpg"] == Reason.LFS_POINTER


def test_a_clone_can_push_after_a_rename_but_a_copy_cannot(built):
    built.reconfigure("[shards]", f'[remote]\nurl = "{built.root.parent / "remote"}"\n[shards]')
    built.commit()
    built.ok("push")
    shutil.copytree(built.dataset, built.dataset.with_name("e"))
    built.build("e")
    built.commit()
    mate = clone(built)
    assert 'holds the dataset "d"' in mate.fails("push", "e")
    mate.git("rm", "-r", "datasets/d")
    mate.commit()
    mate.ok("push", "e")
    assert '"name": "e"' in (built.root.parent / "remote/index.json").read_text()
