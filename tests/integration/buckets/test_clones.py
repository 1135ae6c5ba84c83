"""What a clone and an upgrade download, thanks to the notes in `index/objects`."""

import os
import shutil

import pytest
from support import FOLDERS, SKIP, Repo, mentions, picture
from support.branches import resolve_and_build
from support.buckets import SourceBucket
from support.history_sources import DATASETS, Item

from tfbuild.scan import check, object_notes

IMAGES = sorted(f"images/{name}/{n}.jpg" for name in ("cat", "dog") for n in range(5))


@pytest.fixture
def bucket_class():
    return SourceBucket


@pytest.fixture
def photos(repo, bucket):
    for key in IMAGES:
        bucket.put(key, picture(key))
    bucket.put("images/cat/cut.jpg", picture("cut")[:300])
    repo.configure(SKIP + FOLDERS.replace("images", f"{bucket.url}/images") + "[shards]\nrecords = 3\n")
    repo.build()
    repo.commit()
    bucket.downloads()
    return repo


def clone_of(repo):
    """It has the shards, as after a pull."""
    repo.git("clone", ".", root := repo.root.with_name(f"clone-{os.urandom(4).hex()}"))
    clone = Repo(root)
    for shard in repo.shards():
        shutil.copy(shard, clone.out)
    return clone


def notes(repo):
    return sorted((repo.out / object_notes.FOLDER).glob("*.jsonl"))


def upload_again(bucket, key):
    """The same bytes get another ETag when they are sent in parts."""
    where = {"Bucket": bucket.name, "Key": key}
    where["UploadId"] = bucket.client.create_multipart_upload(**where)["UploadId"]
    tag = bucket.client.upload_part(**where, PartNumber=1, Body=picture(key))["ETag"]
    bucket.client.complete_multipart_upload(**where, MultipartUpload={"Parts": [{"ETag": tag, "PartNumber": 1}]})


def test_a_clone_downloads_only_new_and_changed_objects(photos, bucket):
    clone = clone_of(photos)
    clone.ok("verify", "--no-shards")
    assert clone.status()["up_to_date"] and clone.build() == [] and "cut.jpg" in clone.said
    assert bucket.downloads() == [] and clone.git("status", "--porcelain") == ""
    for key in (changed := ["images/cat/3.jpg", "images/cat/new.jpg"]):
        bucket.put(key, picture(f"other {key}"))
    clone = clone_of(photos)
    said = clone.fails("verify", "--no-shards")
    assert mentions(said, "changed: cat/3.jpg") and mentions(said, "added: cat/new.jpg")
    assert bucket.downloads() == changed
    clone.build()
    assert bucket.downloads() == changed
    photos.build()
    assert clone.digests() == photos.digests() and notes(clone)[0].read_bytes() == notes(photos)[0].read_bytes()
    assert clone.git("diff", "--numstat", *notes(clone)).split()[:2] == ["2", "1"]


@pytest.mark.parametrize("kind", ["table", "coco", "voc", "yolo", "masks"])
def test_a_clone_downloads_annotations_but_no_image_or_mask(repo, bucket, kind):
    [source] = DATASETS[kind]
    for path, content in source.files({f"g{n}_1": Item(picture(n), n % 2) for n in range(6)}).items():
        bucket.put(path, content)
    repo.configure(source.table().replace('"a/', f'"{bucket.url}/a/'))
    repo.build()
    repo.commit()
    assert [key for key in bucket.downloads() if key.endswith((".jpg", ".png"))]
    clone = clone_of(repo)
    clone.ok("verify", "--no-shards")
    assert clone.build() == [] and not [key for key in bucket.downloads() if key.endswith((".jpg", ".png"))]
    (clone.out / ".tfbuild/store.sqlite").unlink()  # an upgrade outdates no more than this
    assert clone.build() == bucket.downloads() == []


@pytest.mark.parametrize("pulls", [False, True])
def test_a_clone_without_shards_pulls_them_or_downloads_each_good_image_once(photos, bucket, tmp_path, pulls):
    (remote := tmp_path / "remote").mkdir()
    photos.reconfigure("[shards]", f'[remote]\nurl = "{remote}"\n[shards]')
    photos.ok("push")
    photos.commit()
    for shard in (clone := clone_of(photos)).shards():
        shard.unlink()
    if pulls:
        clone.ok("pull")
    clone.build()
    assert bucket.downloads() == ([] if pulls else IMAGES) and clone.digests() == photos.digests()
    assert clone.git("status", "--porcelain") == ""


def test_a_full_verify_trusts_no_note(photos, bucket):
    photos.ok("verify")
    assert len(bucket.downloads()) == 11


def test_the_same_bytes_under_another_etag_or_in_a_mirror_are_no_difference(photos, bucket):
    upload_again(bucket, IMAGES[0])
    clone = clone_of(photos)
    clone.ok("verify", "--no-shards")
    assert bucket.downloads() == IMAGES[:1]
    assert clone.build() == [] and clone.git("diff", "--name-only").split() == [
        str(notes(clone)[0].relative_to(clone.root))
    ]
    bucket.client.create_bucket(Bucket=(mirror := f"{bucket.name}-mirror"))
    for key in [*IMAGES, "images/cat/cut.jpg"]:
        bucket.client.copy_object(Bucket=mirror, Key=key, CopySource=f"{bucket.name}/{key}")
    photos.reconfigure(bucket.name, mirror)
    photos.ok("verify", "--no-shards")
    assert f"GET /{mirror}/images/dog".encode() not in bucket.relay.sent


def test_a_damaged_line_costs_one_download_and_is_mended(photos, bucket):
    [path] = notes(clone := clone_of(photos))
    lines = path.read_bytes().splitlines()
    hash = lines[0].split(b'"')[7]
    lines[:3] = lines[0].replace(hash, hash[::-1]), lines[1][:60], b"<<<<<<< \xff", lines[2]
    path.write_bytes(b"\r\n".join(lines))
    assert clone.build() == [] and bucket.downloads() == IMAGES[:2] and clone.git("status", "--porcelain") == ""


def test_an_index_without_notes_is_up_to_date_and_gains_them(photos, bucket):
    shutil.rmtree(photos.out / object_notes.FOLDER)
    photos.ok("verify", "--no-shards")
    assert photos.status()["up_to_date"] and len(bucket.downloads()) == 11
    assert photos.build() == bucket.downloads() == [] and photos.git("status", "--porcelain") == ""


def test_notes_hold_only_for_the_same_check(photos, bucket, monkeypatch):
    monkeypatch.setattr(object_notes, "_decoder_versions", lambda: "newer")
    photos.ok("verify", "--no-shards")
    assert bucket.downloads() == ["images/cat/cut.jpg"]
    with monkeypatch.context() as patch:
        patch.setattr(check, "REVISION", check.REVISION + 1)
        photos.ok("verify", "--no-shards")
        assert len(bucket.downloads()) == 11
    photos.reconfigure("[shards]", '[images]\ncheck = "header"\n[shards]')
    photos.build()
    photos.commit()
    (clone := clone_of(photos)).reconfigure("header", "decode")
    bucket.downloads()
    clone.status()
    assert len(bucket.downloads()) == 11


def test_signatures_are_noted_once_they_are_needed(photos, bucket):
    photos.reconfigure("[shards]", "[splits]\ntrain = 0.5\ntest = 0.5\nsimilar = true\n[shards]")
    photos.build("--regroup")
    assert set(bucket.downloads()) >= set(IMAGES)
    photos.commit()
    bucket.put("images/cat/new.jpg", picture("new"))
    (clone := clone_of(photos)).build()
    assert bucket.downloads() == ["images/cat/new.jpg"]
    photos.build()
    assert clone.digests() == photos.digests()


def test_git_joins_the_notes_of_two_branches(photos, bucket):
    for branch in ("theirs", "main"):
        photos.git("switch", "-C", branch, "main")
        bucket.put(f"images/dog/{branch}.jpg", picture(branch))
        photos.build()
        photos.commit()
        bucket.client.delete_object(Bucket=bucket.name, Key=f"images/dog/{branch}.jpg")
    for branch in ("theirs", "main"):
        bucket.put(f"images/dog/{branch}.jpg", picture(branch))
    photos.git("merge", "theirs", check=False)
    assert "index.json" in (unmerged := photos.git("ls-files", "--unmerged")) and "objects" not in unmerged
    photos.ok("resolve")
    bucket.downloads()
    photos.status()
    assert bucket.downloads() == []
    resolve_and_build(photos)
    assert len(photos.records()) == 12


def test_notes_fill_several_files_and_leave_with_the_bucket(photos, bucket, monkeypatch):
    monkeypatch.setattr(object_notes, "LINES_PER_FILE", 2)
    bucket.put("images/cat/new.jpg", picture("new"))
    photos.build()
    photos.commit()
    bucket.downloads()
    clone_of(photos).ok("verify", "--no-shards")
    assert len(notes(photos)) > 2 and bucket.downloads() == []
    photos.fill(["cat"], [1])
    photos.configure(FOLDERS)
    photos.build()
    assert not (photos.out / object_notes.FOLDER).exists()
