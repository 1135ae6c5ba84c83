"""The main job: class folders to shards, and after a change only the stale ones."""

import json
import os
import shutil
from collections import Counter

import pytest
from support import FOLDERS, Repo, decode, payloads, picture, records


def test_every_record_is_what_tensorflow_expects(built):
    written = built.by_key()
    assert len(written) == 60
    assert written["dog/3.jpg"] == {
        "encoded": [picture("dog/3")],
        "format": [b"jpeg"],
        "height": [16],
        "width": [24],
        "class/label": [1],
        "class/text": [b"dog"],
        "filename": [b"dog/3.jpg"],
    }
    assert decode(written["dog/3.jpg"]["encoded"][0]).shape == (16, 24, 3)
    assert (built.out / "labels.txt").read_text() == "0:cat\n1:dog\n2:owl\n"
    assert "d: +60 images; wrote 8 of 8 shards in " in built.said
    built.ok("verify", "--decode")


def test_the_index_describes_the_shards(built):
    train = built.index()["splits"]["train"]
    assert (train["records"], train["classes"]) == (48, {"cat": 16, "dog": 16, "owl": 16})
    assert [(s["name"], s["records"], s["bytes"]) for s in train["shards"]] == [
        (path.name, len(payloads(path)), path.stat().st_size) for path in built.shards("train")
    ]
    header, *rows = map(json.loads, (built.out / "index/train-00002.jsonl").read_text().splitlines())
    keys = [row[header["columns"].index("key")].encode() for row in rows]
    assert keys == [record["filename"][0] for record in records(built.shards("train")[2])]
    assert sorted(built.out.glob("train*")) == built.shards("train")
    assert not any(str(built.root) in path.read_text() for path in built.out.glob("index*") if path.is_file())


def test_only_content_counts(built):
    index = (built.out / "index.json").read_bytes()
    for path in built.images.glob("*/*"):
        path.touch()
    assert built.build() == []
    assert "up to date; 60 records in 8 shards" in built.said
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


def test_an_edit_that_restores_size_and_mtime_is_seen(built, settled):
    path = built.write("images/cat/7.jpg", picture("a").ljust(2000, b"\0"))
    built.build()
    before = path.stat()
    path.write_bytes(picture("b").ljust(2000, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(built.build()) == 1


def test_unchanged_images_are_not_read_again(built, settled, opened):
    built.build()
    opened.clear()
    built.write("images/cat/new.jpg", picture("new"))
    assert len(built.build()) == 1
    assert {path for path in opened if path.endswith(".jpg")} == {str(built.images / "cat/new.jpg")}
    opened.clear()
    built.build()
    assert not [path for path in opened if path.endswith((".jpg", ".jsonl")) or "-of-0" in path]


def test_a_new_class_is_appended_and_renames_the_other_shards(built):
    before, inodes = built.by_key(), set(built.identities().values())
    built.fill(["ant"], range(10))
    assert len(built.build()) == 2
    after = built.by_key()
    assert {key: after[key] for key in before} == before
    assert built.labels() == {"cat": 0, "dog": 1, "owl": 2, "ant": 3}
    assert [path.name[-5:] for path in built.shards("train")] == ["00007"] * 7
    assert len(inodes & set(built.identities().values())) == 7


def test_a_class_that_vanishes_keeps_its_id(built):
    shutil.rmtree(built.images / "dog")
    built.fill(["elk"], range(2))
    built.build()
    assert built.labels() == {"cat": 0, "dog": 1, "owl": 2, "elk": 3}


def test_whole_numbers_are_sorted_by_value(repo):
    repo.fill(["10", "9", "007"], [0])
    repo.configure(FOLDERS)
    repo.build()
    assert repo.labels() == {"007": 0, "9": 1, "10": 2}


def test_a_first_build_is_the_same_anywhere(built):
    twin = Repo(built.root.with_name("twin"))
    twin.fill(["owl", "dog", "cat"], range(19, -1, -1))
    twin.write("images/emu/cut.jpg", picture(0)[:-100])
    twin.configure('on_error = "skip"\n' + (built.dataset / "dataset.toml").read_text())
    twin.build("--threads", 1)
    assert twin.digests() == built.digests()
    assert twin.labels() == built.labels()


def test_the_index_reproduces_a_history(built):
    built.fill(["ant"], range(9))
    (built.images / "cat/1.jpg").unlink()
    built.build()
    digests, index = built.digests(), built.index()
    built.ok("clean")
    assert not built.shards()
    assert not (built.out / ".tfbuild").exists()
    built.ok("verify", "--no-shards")
    built.build()
    assert (built.digests(), built.index()) == (digests, index)


def test_fresh_forgets_the_history(built):
    built.fill(["ant"], range(9))
    built.build()
    built.build("--fresh")
    twin = Repo(shutil.copytree(built.root, built.root.with_name("twin"), ignore=shutil.ignore_patterns("records")))
    twin.build()
    assert built.labels()["ant"] == 0
    assert (built.digests(), built.index()) == (twin.digests(), twin.index())
    assert sorted(os.listdir(built.out / "index")) == sorted(os.listdir(twin.out / "index"))


@pytest.mark.parametrize(
    ("sizing", "expected"),
    [("count = 4", [3, 2, 3, 2]), ("records = 4", [4, 4, 2]), ('size = "3kB"', [3, 3, 3, 1]), ("", [10])],
)
def test_sizing(repo, sizing, expected):
    for number in range(10):
        repo.write(f"images/cat/{number}.jpg", picture(number).ljust(1000, b"\0"))
    repo.configure(f"{FOLDERS}[shards]\n{sizing}\n")
    repo.build()
    assert [len(payloads(path)) for path in repo.shards()] == expected


def test_the_count_is_exact_even_if_shards_are_empty(repo):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS + "[shards]\ncount = 5\n")
    repo.build()
    assert "3 empty shards" in repo.said
    assert sorted(len(payloads(path)) for path in repo.shards()) == [0, 0, 0, 1, 1]
    repo.ok("verify")
    assert repo.build() == []


def test_without_shuffling_shards_are_runs_of_the_sources(repo):
    repo.fill(["cat", "dog"], range(1, 5))
    repo.configure(FOLDERS + "[shards]\nrecords = 3\nshuffle = false\n")
    repo.build()
    repo.fill(["dog"], [0])
    assert len(repo.build()) == 2
    assert list(repo.by_key()) == sorted(repo.by_key())
    assert [len(payloads(path)) for path in repo.shards()] == [3, 3, 3]


def test_gzip_changes_the_bytes_but_not_the_content(built):
    plain, fingerprint = built.by_key(), built.index()["fingerprint"]
    built.reconfigure("records = 8", 'records = 8\ncompression = "gzip"')
    assert set(built.status()["reasons"].values()) == {"the compression changed"}
    assert len(built.build()) == 8
    assert built.shards()[0].read_bytes().startswith(b"\x1f\x8b")
    assert (built.by_key(), built.index()["fingerprint"]) == (plain, fingerprint)
    built.write("images/cat/7.jpg", picture("new"))
    assert len(built.build()) == 1
    assert built.index()["fingerprint"] != fingerprint
    built.ok("verify", "--decode")


def test_a_new_name_only_renames(built):
    inodes = set(built.identities().values())
    built.reconfigure("records = 8", 'records = 8\nname = "{dataset}_{split}-{index:05d}-of-{count:05d}"')
    assert built.status()["stale_shards"] == []
    built.build()
    assert {path.name[:4] for path in built.shards()} == {"d_tr", "d_te"}
    assert set(built.identities().values()) == inodes


def test_a_new_seed_changes_the_order_but_no_split(built):
    splits, order = built.splits(), list(built.by_key())
    built.configure("seed = 7\n" + (built.dataset / "dataset.toml").read_text())
    built.build()
    assert built.splits() == splits
    assert list(built.by_key()) != order


def test_output_holds_the_shards_and_a_copy_of_the_index(built, tmp_path):
    digests, far = built.digests(), tmp_path / "far" / "away"
    built.configure(f'output = "{far}"\n' + (built.dataset / "dataset.toml").read_text())
    built.build()
    assert not built.shards()
    assert sorted(path.name for path in far.glob("*-of-*")) == list(digests)
    built.fill(["ant"], range(9))
    built.build()
    for name in ("index.json", "labels.txt", "index/train-00006.jsonl"):
        assert (far / name).read_bytes() == (built.out / name).read_bytes()
    built.ok("verify")
    rival = Repo(built.root, "rival")
    rival.fill(["cat"], [0])
    rival.configure(f'output = "{far}"\n' + FOLDERS)
    assert 'belongs to the dataset "d"' in rival.fails("build", "rival")


def test_the_output_is_no_source(repo):
    repo.write("cat/1.jpg", picture(1))
    repo.configure(FOLDERS.replace('"images"', '"."'))
    repo.build()
    repo.write("records/thumbnail.jpg", picture(2))
    repo.build()
    assert list(repo.by_key()) == ["cat/1.jpg"]


def test_split_folders_give_the_splits(repo):
    repo.fill(["train/cat", "train/dog/puppies", "Val/cat"], range(2))
    repo.configure(FOLDERS)
    repo.build()
    assert Counter(repo.splits().values()) == {"train": 4, "val": 2}
    assert repo.by_key("train")["train/dog/puppies/0.jpg"]["class/text"] == [b"dog"]
    repo.fill(["notes/cat"], [0])
    assert "exclude" in repo.fails("build", status=2)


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


def test_lost_and_damaged_outputs_are_found_and_mended(built):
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

    from tfbuild.records.layouts import LAYOUTS

    monkeypatch.setitem(LAYOUTS, "classification", replace(LAYOUTS["classification"], revision=2))
    assert list(built.status()["reasons"].values()) == ["the classification layout is now at revision 2"] * 8


def test_another_encoder_version_is_named(repo, monkeypatch):
    from tfbuild.images import conversion

    repo.write("images/cat/1.bmp", picture(1, "BMP"))
    repo.configure(FOLDERS)
    repo.build()
    repo.ok("clean")
    monkeypatch.setattr(conversion, "VERSION", "99.0")
    monkeypatch.setattr(conversion, "convert", lambda *arguments: picture(1, "PNG", compress_level=0))
    repo.build()
    assert "99.0 now" in repo.said
    repo.ok("verify", "--decode")
