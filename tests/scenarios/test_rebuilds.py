"""After a change, `status` names the stale shards and a build rewrites only those."""

import json
import shutil

import pytest
from support import Repo, mentions, picture
from support.containers import FORMATS
from support.data import plain, table


def test_only_content_counts(built):
    index = (built.out / "index.json").read_bytes()
    for path in built.images.glob("*/*"):
        path.touch()
    assert built.build() == []
    assert mentions(built.said, "up to date", "60 records", "8 shards")
    shutil.rmtree(built.out / ".tfbuild")
    assert built.build() == []
    assert Repo(shutil.copytree(built.root, built.root.with_name("clone"))).build() == []
    assert (built.out / "index.json").read_bytes() == index


def test_a_renamed_source_rewrites_nothing_and_remembers_what_left(built):
    splits = built.splits()
    gone = next(key for key, split in splits.items() if split == "test")
    data = (built.images / gone).read_bytes()
    (built.images / gone).unlink()
    built.build()
    built.images.rename(built.dataset / "photos")
    built.reconfigure('"images"', '"photos"')
    assert built.build() == []
    assert built.index()["sources"] == {"photos": 59}
    built.write(f"photos/{gone}", data)
    built.build()
    assert built.splits() == splits


def test_one_change_rewrites_one_shard(built):
    built.write("images/cat/7.jpg", picture("new"))
    assert len(built.build()) == 1
    assert "d: 1 changed; wrote 1 of 8 shards" in built.said
    (built.images / "dog/7.jpg").unlink()
    assert len(built.build()) == 1
    built.write("images/owl/new.jpg", picture("owl"))
    assert len(built.build()) == 1
    written = built.by_key()
    assert written["cat/7.jpg"]["encoded"] == [picture("new")]
    assert "dog/7.jpg" not in written
    assert len(written) == 60


def test_a_new_class_is_appended_and_renames_the_other_shards(built):
    before, inodes = built.by_key(), set(built.identities().values())
    built.fill(["ant"], range(10))
    assert len(built.build()) == 2
    after = built.by_key()
    assert {key: after[key] for key in before} == before
    assert built.labels() == {"cat": 0, "dog": 1, "owl": 2, "ant": 3}
    assert [path.name[-5:] for path in built.shards("train")] == ["00007"] * 7
    assert len(inodes & set(built.identities().values())) == 7


def test_status_gives_each_stale_shard_a_reason(built):
    built.write("images/cat/new.jpg", picture(1))
    built.write("images/dog/3.jpg", picture(2))
    (built.images / "owl/4.jpg").unlink()
    before = {path: path.read_bytes() for path in built.out.rglob("*") if path.is_file()}
    status = built.status()
    assert (status["added"], status["changed"], status["removed"]) == (["cat/new.jpg"], ["dog/3.jpg"], ["owl/4.jpg"])
    assert all(event in " ".join(status["reasons"].values()) for event in ("1 added", "1 changed", "1 removed"))
    assert all(f"{shard}: {reason}" in built.ok("status") for shard, reason in status["reasons"].items())
    assert all(key in built.fails("verify", "--no-shards") for key in ("cat/new.jpg", "dog/3.jpg", "owl/4.jpg"))
    built.ok("verify", "--no-sources")
    assert {path: path.read_bytes() for path in built.out.rglob("*") if path.is_file()} == before
    assert sorted(built.build()) == sorted(status["stale_shards"])
    assert built.status()["up_to_date"]


def test_lost_and_damaged_outputs_are_found_and_rebuilt(built):
    digests, (lost, damaged, *_) = built.digests(), built.shards()
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    (built.out / "labels.txt").write_text("0:wrong\n")
    assert built.status()["reasons"] == {lost.name: "missing", damaged.name: "differs from the index"}
    report = json.loads(built.tfbuild("verify", "--json").out)["datasets"]["d"]
    assert (report["ok"], len(report["differences"])) == (False, 3)
    assert len(built.build()) == 2
    assert built.digests() == digests
    built.ok("verify")


def test_a_new_layout_revision_makes_everything_stale(built, monkeypatch):
    from msgspec.structs import replace

    from tfbuild.kinds.layouts import LAYOUTS

    monkeypatch.setitem(LAYOUTS, "classification", replace(LAYOUTS["classification"], revision=2))
    reasons = built.status()["reasons"].values()
    assert [mentions(reason, "classification", "revision 2") for reason in reasons] == [True] * 8


def _sentences(repo, numbers):
    repo.write("t.csv", table(["id", "text", "label"], *([f"k{n}", f"sentence {n}", "abc"[n % 3]] for n in numbers)))


@pytest.mark.parametrize("container", FORMATS)
def test_a_small_change_to_a_long_shard_gives_what_a_first_build_does(repo, tmp_path, container):
    """Stretches of the old shard and of its list are then copied without being read."""
    settings = plain("table", "t.csv", text="text").replace("[features]", 'columns = { key = "id" }\n[features]')
    settings += f'[shards]\nformat = "{container}"\n'
    repo.configure(settings)
    for numbers in (range(3500), range(3501), range(1, 3502)):
        _sentences(repo, numbers)
        assert len(repo.build()) == 1
    (fresh := Repo(tmp_path / "fresh")).configure(settings)
    _sentences(fresh, numbers)
    fresh.build()
    assert repo.digests() == fresh.digests()
    assert len({(each.out / "index/train-00000.jsonl").read_bytes() for each in (repo, fresh)}) == 1
