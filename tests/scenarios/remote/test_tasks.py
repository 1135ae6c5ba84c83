"""The doit tasks for datasets that have a remote."""

import pytest
from support import FOLDERS, Repo
from support.remotes import add_remote, change_image, clone, mirror_of, published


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
    assert "names no remote" in other.try_doit("pull:local").err
    change_image(built, "again")
    (built.out / ".last-seen").unlink()
    assert "uploaded 1 of 8 shards" in built.doit("pull", "push:d", "--force", "report:d")
    assert (built.out / "report.html").read_text().lower().startswith("<!doctype html")


@pytest.mark.parametrize("tasks", [["push"], ["build", "push"]])
def test_doit_may_replace_the_index_that_its_build_started_from(pushed, far, tasks):
    (pushed.out / ".last-seen").unlink()
    change_image(pushed)
    pushed.doit(*tasks)
    assert mirror_of(far) == published(pushed.out)
