"""Every pushed version comes back, until `gc` removes it."""

import itertools
import json
import shutil

import pytest
from support import FOLDERS, mentions, picture
from support.remotes import (
    add_remote,
    assert_every_version_is_whole,
    before_each_change,
    change_image,
    clone,
    fingerprints,
    mirror_of,
    objects_in,
    published,
    push_that_stops,
    result_of,
    three_versions,
)

from tfbuild.errors import TfbuildError
from tfbuild.remote.contents import read_claims
from tfbuild.remote.garbage import collect_garbage
from tfbuild.remote.storage import OBJECTS, SCRATCH, Folder
from tfbuild.text import human_size


@pytest.fixture
def versions(built, far):
    add_remote(built, far)
    return three_versions(built)


def test_versions_are_listed_newest_first_and_share_their_shards(built, far, versions):
    listed = result_of(built, "versions")["versions"]
    assert [(each["records"], each["tags"]) for each in listed] == [(61, []), (60, []), (60, ["first"])]
    assert [each["fingerprint"] for each in listed] == [each.fingerprint for each in reversed(versions)]
    assert listed[0]["bytes"] == sum(path.stat().st_size for path in built.shards())
    assert result_of(built, "versions", far) == result_of(built, "versions", f"file://{far}")
    assert mentions(built.ok("versions"), versions[0].fingerprint[:8], listed[2]["time"], "first", "60")
    shards = {data for each in versions for name, data in each.files.items() if "-of-" in name}
    assert len(shards) == 10
    assert sorted(data for data in objects_in(far).values() if data in shards) == sorted(shards)


def test_an_old_commit_pulls_its_own_version(built, versions):
    other = clone(built, images=False)
    for commit, version in (("main~3", versions[0]), ("main~2", versions[1]), ("main", versions[2])):
        other.git("checkout", "--force", commit)
        assert "warning" not in other.ok("pull")
        assert published(other.out) == version.files


def test_pull_needs_no_clone_and_reuses_what_the_folder_has(built, far, versions):
    shutil.rmtree(built.root / "datasets")
    for at, version, downloads in (("first", 0, 8), (versions[1].fingerprint[:8].upper(), 1, 1), (None, 2, 1)):
        result = result_of(built, "pull", far, "--to", "run", *(["--at", at] if at else []))
        assert published(built.root / "run") == versions[version].files
        assert (result["fingerprint"], len(result["downloaded"])) == (versions[version].fingerprint, downloads)


def test_pull_explains_a_wrong_call(built, far, versions):
    assert 'Did you mean "first"' in built.fails("pull", far, "--at", "frist", "--to", "run", status=2)
    assert not (built.root / "run").exists()
    for arguments in ([far], ["d", "--at", "first"]):
        assert "--to" in built.fails("pull", *arguments, status=2)
    before = published(built.out), published(far)
    for folder in (built.out, built.dataset, far):
        assert "folder" in built.fails("pull", "d", "--at", "first", "--to", folder, status=2)
    assert (published(built.out), published(far)) == before
    assert "holds no dataset" in built.fails("pull", f"file://{far}/typo", "--to", "run")
    assert "holds no dataset" in built.fails("gc", far / "typo", "--keep", 1)
    assert "is empty" in built.fails("pull", "d", "--to", "", status=2)
    assert "is a file" in built.fails("pull", "d", "--to", built.out / "labels.txt", status=2)
    built.write("../../run/labels.txt", "mine")
    assert "labels.txt was not written by tfbuild" in built.fails("pull", "d", "--to", "run")


def test_a_pull_hides_from_git_only_a_folder_that_it_made(built, far, versions):
    built.write("../../project/model.py", "mine")
    for folder in ("project", "run"):
        built.ok("pull", far, "--to", folder)
    untracked = built.git("status", "--porcelain", "--untracked-files")
    assert "project/model.py" in untracked
    assert "run/" not in untracked
    assert not (built.root / "project/.gitattributes").exists()


def test_verify_does_not_compare_an_old_commit_with_the_newest_mirror(built, far, versions):
    built.git("checkout", "main~2")
    said = built.fails("verify", "--remote")
    assert "1 difference" in said
    assert "whole there as an earlier version" in said
    (far / f"{OBJECTS}{built.index()['splits']['test']['shards'][0]['xxh3']}.0").unlink()
    assert "(test-00000-of-00002) is missing" in built.fails("verify", "--remote")


def test_moving_a_tag_needs_force(built, versions):
    assert mentions(built.fails("push", "--tag", "first"), '"first"', versions[0].fingerprint[:8], "--force")
    assert "cannot be a tag" in built.fails("push", "--tag", "two words", status=2)
    built.doit("push", "--tag", "best")
    built.ok("push", "--tag", "first", "--force")
    assert [each["tags"] for each in result_of(built, "versions")["versions"]] == [["best", "first"], [], []]


def test_an_old_checkout_tags_its_version_and_leaves_the_newest_alone(built, far, versions):
    other = clone(built)
    other.git("checkout", "main~2")
    assert "has moved on" in other.fails("push")
    other.ok("push", "--tag", "paper")
    assert [each["tags"] for each in result_of(built, "versions")["versions"]] == [[], ["paper"], ["first"]]
    assert mirror_of(far) == versions[2].files


@pytest.mark.parametrize("arguments", [["paper"], ["first", "--force"]])
def test_tagging_an_old_commit_in_the_checkout_that_pushed_does_not_roll_back(built, far, versions, arguments):
    built.git("checkout", "main~1")
    built.ok("push", "--tag", *arguments)
    listed = result_of(built, "versions")["versions"]
    assert [each["fingerprint"] for each in listed] == [each.fingerprint for each in reversed(versions)]
    assert listed[1]["tags"] == arguments[:1]
    assert mirror_of(far) == versions[2].files


def never_pushed(repo):
    change_image(repo, "old")
    repo.build()
    repo.commit()


def removed_by_gc(repo):
    repo.ok("push")
    repo.commit()


def never_built(repo):
    change_image(repo, "old")
    repo.commit()


@pytest.mark.parametrize("old", [never_pushed, removed_by_gc, never_built])
@pytest.mark.parametrize("where", ["here", "in a clone", "on a branch", "after a reset", "with force"])
def test_tagging_an_old_commit_that_the_remote_lacks_keeps_the_newest(repo, far, old, where):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS)
    add_remote(repo, far)
    repo.build()
    old(repo)
    commit = repo.git("rev-parse", "HEAD").strip()
    for count in (3, 4):
        repo.fill(["cat"], range(count))
        repo.ok("push")
        repo.commit()
    repo.ok("gc", "--keep", 2)
    newest, tagger = published(far), clone(repo) if where == "in a clone" else repo
    steps = {"on a branch": ["checkout", "-b", "paper"], "after a reset": ["reset", "--hard"]}.get(where, ["checkout"])
    if (old, where) == (never_built, "after a reset"):  # it looks like new work, unless a branch has the newest
        tagger.git("branch", "later")
    tagger.git(*steps, commit)
    assert "earlier version" in tagger.ok("push", "--tag", "paper", *["--force"] * (where == "with force"))
    repo.ok("gc", "--keep", 2)
    listed = result_of(repo, "versions")["versions"]
    assert [(each["records"], each["tags"]) for each in listed] == [(4, []), (3, []), (2, ["paper"])]
    assert mirror_of(far) == newest
    assert_every_version_is_whole(repo, far)


def test_a_tag_on_new_work_is_the_newest(pushed, far):
    pushed.commit()
    other = clone(pushed)
    for number, commits in enumerate([[], [], ["commit", "-m", "next"], ["commit", "--amend", "-m", "mended"]]):
        change_image(pushed, number)
        pushed.build()
        if commits:
            pushed.git(*commits, "--all")
        pushed.ok("push", "--tag", f"v{number}")
        assert mirror_of(far) == published(pushed.out)
    other.git("fetch")
    change_image(other, "theirs")
    assert "has moved on" in other.fails("push", "--tag", "theirs")
    other.ok("push", "--tag", "theirs", "--force")
    assert mirror_of(far) == published(other.out)


def test_tagging_an_old_commit_spares_a_remote_without_versions_and_an_interrupted_push(built, far):
    add_remote(built, far)
    built.commit()
    change_image(built)
    built.ok("push")
    shutil.rmtree(far / ".tfbuild-versions")
    other, newest = clone(built), built.index()["fingerprint"]
    other.git("checkout", "main~1")
    other.ok("push", "--tag", "paper")
    assert fingerprints(built) == [newest, other.index()["fingerprint"]]
    built.fill(["ant"], range(20))
    assert push_that_stops(built, lambda step, name: name == "index.json")
    change_image(other, "older still")
    other.ok("push", "--tag", "draft")
    built.fill(["bee"], range(20))
    built.ok("push")
    assert mirror_of(far) == published(built.out)
    assert_every_version_is_whole(built, far)


@pytest.mark.parametrize("length", [1, 4, 7])
def test_a_short_word_is_a_tag_and_never_a_fingerprint(pushed, length):
    word = pushed.index()["fingerprint"][:length]
    assert "at least 8 digits" in pushed.fails("pull", "d", "--at", word, "--to", "run", status=2)
    change_image(pushed)
    pushed.ok("push", "--tag", word)
    assert result_of(pushed, "pull", "d", "--at", word, "--to", "run")["fingerprint"] == pushed.index()["fingerprint"]


def test_pull_keeps_out_of_linked_records_and_of_a_remote_without_a_mirror(built, far, versions):
    built.reconfigure("[remote]", "[remote]\nmirror = false")
    built.ok("push")
    assert "is a remote" in built.fails("pull", "d", "--to", far, status=2)
    built.out.symlink_to(elsewhere := built.out.rename(built.root / "scratch"))
    for folder in (built.out, elsewhere):
        assert "belongs to a dataset" in built.fails("pull", "d", "--at", "first", "--to", folder, status=2)


def test_a_remote_without_versions_keeps_its_own_when_the_mirror_goes(built, far):
    add_remote(built, far)
    built.ok("push")
    shutil.rmtree(far / ".tfbuild-versions")
    built.reconfigure("[remote]", "[remote]\nmirror = false")
    change_image(built, "second")
    built.ok("push")
    assert (len(result_of(built, "versions")["versions"]), mirror_of(far)) == (2, {})
    assert_every_version_is_whole(built, far)


def test_without_the_mirror_only_the_versions_are_there(built, far, versions):
    (far / "notes.txt").write_text("mine")
    built.reconfigure("[remote]", "[remote]\nmirror = false")
    assert len(result_of(built, "push")["removed"]) == len(built.shards())
    assert mirror_of(far) == {"notes.txt": b"mine"}
    change_image(built, "fourth")
    built.build()
    assert "is not this index" in built.fails("verify", "--remote")
    assert (len((result := result_of(built, "push"))["uploaded"]), result["copied"]) == (1, [])
    assert not result_of(built, "push")["changed"]
    built.ok("verify", "--remote")
    other = clone(built, images=False)
    other.ok("pull")
    assert other.digests() == built.digests()
    built.reconfigure("mirror = false", "")
    assert (len((result := result_of(built, "push"))["copied"]), result["uploaded"]) == (len(built.shards()), [])
    assert mirror_of(far) == published(built.out) | {"notes.txt": b"mine"}


def test_gc_keeps_the_newest_the_tagged_and_whatever_is_not_ours(built, far, versions):
    folder = far / ".tfbuild-versions/objects"
    others = [far / "notes.txt", folder / "notes.txt", folder / f"{'0' * 32}.0", folder / f"{'0' * 32}-offsets.0"]
    for path in others:
        path.write_bytes(built.shards()[0].read_bytes())
    before = objects_in(far)
    assert mentions(built.ok("gc", "--keep", 1, "--dry-run"), "would remove 1 version", versions[1].fingerprint[:8])
    assert objects_in(far) == before
    result = result_of(built, "gc", "d", "--keep", 1)
    assert result["bytes"] == sum(map(len, before.values())) - sum(map(len, objects_in(far).values())) > 0
    assert fingerprints(built) == [versions[2].fingerprint, versions[0].fingerprint]
    assert all(path.exists() for path in others)
    assert_every_version_is_whole(built, far)
    assert result_of(built, "gc", "--keep", 1)["bytes"] == 0
    assert not result_of(built, "push")["changed"]
    built.git("checkout", "main~1")
    built.ok("clean")
    assert_every_version_is_whole(built, far)


def test_a_version_that_gc_removed_can_be_pushed_again(built, far, versions):
    change_image(built, "third")
    built.ok("push")
    built.ok("gc", "--keep", 1)
    other = clone(built, images=False)
    other.git("checkout", "--force", "main~2")
    assert "gc has removed" in other.fails("pull")
    built.git("checkout", "main~2")
    built.ok("push")
    other.ok("pull")
    assert published(other.out) == versions[1].files


def test_a_damaged_catalog_stops_everything_that_would_change_the_remote(built, far, versions):
    catalog, before = far / ".tfbuild-versions/catalog.json", objects_in(far)
    for text in (catalog.read_text()[:-9], json.dumps(json.loads(catalog.read_text()) | {"format": 2})):
        catalog.write_text(text)
        for command in (["push", "--force"], ["gc", "--keep", 1], ["versions"]):
            assert "catalog.json is damaged, comes from a newer" in built.fails(*command)
    assert objects_in(far) == before


@pytest.fixture
def small(numbered, far):
    """Three small versions, none tagged, and a fourth that is built. It has a shard of the first again."""
    for seed in ("second", "third"):
        change_image(numbered, seed)
        numbered.ok("push")
    change_image(numbered, "cat/0")
    numbered.write("images/cat/new.jpg", picture("new"))
    numbered.build()
    return numbered


def each_step(repo, far):
    """Counts up, and restores the remote and the dataset before each next number."""
    folders = {
        folder: shutil.copytree(folder, far.with_name(f"saved-{folder.parent.name}")) for folder in (repo.dataset, far)
    }
    for step in itertools.count():
        yield step
        for folder, saved in folders.items():
            shutil.rmtree(folder)
            shutil.copytree(saved, folder)


def during(monkeypatch, step, action):
    """Runs `action` before that change to the remote. Returns a list, which is empty until it has."""
    steps, done = itertools.count(), []

    def hook(method, name):
        if not done and next(steps) == step:
            done.append(name)
            action()

    before_each_change(monkeypatch, hook)
    return done


def test_an_interrupted_push_lists_no_incomplete_version(small, far):
    for step in each_step(small, far):
        if not push_that_stops(small, lambda number, name, step=step: number == step):
            break
        assert_every_version_is_whole(small, far)
        small.ok("gc", "--keep", 1)
        assert_every_version_is_whole(small, far)
        small.ok("push")
        small.ok("verify", "--remote")
    assert step > 10


def test_an_interrupted_gc_is_finished_by_the_next(small, far):
    def stop():
        raise TfbuildError("stopped")

    left = []
    for step in each_step(small, far):
        with pytest.MonkeyPatch.context() as patch:
            stopped = during(patch, step, stop)
            assert small.tfbuild("gc", "--keep", 1).status == bool(stopped)
        assert_every_version_is_whole(small, far)
        small.ok("gc", "--keep", 1)
        left.append(sorted(objects_in(far)))
        if not stopped:
            break
    assert step > 5
    assert all(each == left[-1] for each in left)


def test_gc_reports_what_an_abandoned_push_left_and_frees_it_on_request(small, far):
    before = objects_in(far)
    assert push_that_stops(small, lambda number, name: name.endswith("catalog.json"))
    left = [len(data) for name, data in objects_in(far).items() if name not in before]
    assert mentions(small.ok("gc", "--keep", 3), f"{len(left)} objects", human_size(sum(left)), "--force")
    assert result_of(small, "gc", far, "--keep", 3, "--force")["bytes"] == sum(left) > 0
    assert objects_in(far) == before
    assert "unfinished" not in small.ok("gc", "--keep", 3)
    small.ok("push")
    assert_every_version_is_whole(small, far)


def test_a_push_that_ends_just_after_gc_has_listed_its_claims_does_not_fail_it(small, far, monkeypatch):
    def end_the_push_first(remote):
        shutil.rmtree(far / SCRATCH, ignore_errors=True)
        return read_claims(remote)

    assert push_that_stops(small, lambda number, name: name == "index.json")
    monkeypatch.setattr("tfbuild.remote.garbage.read_claims", end_the_push_first)
    assert len(result_of(small, "gc", "--keep", 1)["removed"]) == 3


@pytest.mark.parametrize("force", [False, True])
def test_a_gc_at_any_step_of_a_push_harms_neither(small, far, force):
    for step in each_step(small, far):
        with pytest.MonkeyPatch.context() as patch:
            collected = during(patch, step, lambda: collect_garbage(Folder(far), keep=1, dry_run=False, force=force))
            small.ok("push")
        if not collected:
            break
        assert fingerprints(small)[0] == small.index()["fingerprint"]
        assert len(fingerprints(small)) <= 2
        assert_every_version_is_whole(small, far)
    assert step > 10


def test_a_slow_gc_deletes_nothing_that_a_push_has_brought_back(small, far):
    for step in each_step(small, far):
        with pytest.MonkeyPatch.context() as patch:
            pushed = during(patch, step, lambda: small.ok("push"))
            collect_garbage(Folder(far), keep=1, dry_run=False)
        if not pushed:
            break
        assert fingerprints(small)[0] == small.index()["fingerprint"]
        assert_every_version_is_whole(small, far)
    assert step > 5
