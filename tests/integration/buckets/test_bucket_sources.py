"""Sources in a bucket, on servers that run on loopback."""

import os
import re
import shutil
import urllib.parse

import pytest
from support import FOLDERS, SKIP, mentions, picture
from support.buckets import SourceBucket, gcs_put
from support.data import plain, sound
from support.downloads import COUNTS, Newcomer, roboflow_coco
from support.history_sources import DATASETS, Item
from support.scenes import scene
from support.servers import aim_clients, gcs_server, refusal

from tfbuild.errors import TfbuildError
from tfbuild.write import shards


@pytest.fixture
def bucket_class():
    return SourceBucket


@pytest.fixture
def photos(repo, bucket):
    for n in range(12):
        bucket.put(f"images/{'cat' if n % 2 else 'dog'}/{n}.jpg", picture(n))
    repo.configure(SKIP + FOLDERS.replace("images", f"{bucket.url}/images") + "[shards]\nrecords = 3\n")
    return repo


def copies(repo):
    return list(repo.out.glob(".tfbuild/sources/downloads/*"))


@pytest.mark.parametrize("kind", ["folders", "table", "coco", "voc", "yolo", "masks"])
def test_uploading_a_source_rewrites_nothing_and_a_change_downloads_only_itself(repo, bucket, settled, kind):
    [source] = DATASETS[kind]
    items = {f"g{number}_1": Item(picture(number), number % 2) for number in range(40)}
    for path, content in (files := source.files(items)).items():
        repo.write(path, content)
        bucket.put(path, content)
    repo.configure(source.table())
    repo.build()
    from_folder, index = repo.digests(), repo.index()
    shutil.rmtree(repo.dataset / "a")
    repo.configure(source.table().replace('"a/', f'"{bucket.url}/a/'))
    assert repo.build() == [] and repo.index()["splits"] == index["splits"]
    shutil.rmtree(repo.out)
    bucket.downloads()
    repo.build()
    downloaded = bucket.downloads()
    assert repo.digests() == from_folder and len(downloaded) == len(set(downloaded)) and not copies(repo)
    assert str(repo.root.parent) not in (repo.out / "index.json").read_text()
    assert repo.build() == bucket.downloads() == []
    edited = source.files(items | {"g3_1": Item(picture("retaken"), 0)})
    for path in files.keys() - edited.keys():
        bucket.client.delete_object(Bucket=bucket.name, Key=os.path.normpath(path))
    for path, content in (changed := edited.items() - files.items()):
        bucket.put(path, content)
    assert len(repo.build()) == 1 and bucket.downloads() == sorted(os.path.normpath(path) for path, _ in changed)


@pytest.mark.parametrize("memory", [0, 5000, 1 << 20])
def test_copies_go_as_shards_finish_and_a_second_try_downloads_nothing(photos, bucket, monkeypatch, memory):
    monkeypatch.setattr("tfbuild.fs.mounts._DOWNLOADS_IN_MEMORY", memory)
    write, left = shards.write_staged, []

    def failing(*arguments, **options):
        left.append(len(copies(photos)))
        if len(left) > 2:
            raise TfbuildError("the disk is full")
        return write(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(shards, "write_staged", failing)
        photos.fails("build", "--threads", "1")
    assert len(bucket.downloads()) == 12 and len(copies(photos)) == 6
    assert {0: left[0] == 12, 5000: 0 < left[0] < 12, 1 << 20: left[0] == 0}[memory]
    photos.build()
    assert len(photos.records()) == 12 and bucket.downloads() == copies(photos) == []


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_an_object_that_changes_after_the_listing_fails_the_build(photos, bucket, front, change):
    def late(request):
        if request.path.endswith("/3.jpg") and change == "replaced":
            bucket.put("images/cat/3.jpg", picture(3)[:-1] + b"!")
        elif request.path.endswith("/3.jpg"):
            bucket.client.delete_object(Bucket=bucket.name, Key="images/cat/3.jpg")

    front.answer = late
    assert mentions(photos.fails("build"), f"{bucket.url}/images/cat/3.jpg", "changed") and not photos.shards()


@pytest.mark.parametrize("fault", ["refused page", "no token", "login page", "wrong secret"])
def test_a_failed_listing_is_no_deletion(photos, bucket, front, monkeypatch, fault):
    def broken(request):
        if "continuation-token" in request.path:
            return refusal(400, "PageIsLost")
        if fault == "login page":
            return 200, {}, b"<html><body>Log in</body></html>"
        token = b"<NextContinuationToken>more</NextContinuationToken>" * (fault == "refused page")
        page = front.passed_on(request)[2]
        return 200, {}, re.sub(b"<IsTruncated>false</IsTruncated>", b"<IsTruncated>true</IsTruncated>" + token, page)

    photos.build()
    before = photos.digests()
    if fault != "wrong secret":
        front.answer = broken
    elif shutil.which("minio"):
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    else:
        pytest.skip("moto takes any secret")
    words = {"refused page": "PageIsLost", "no token": "breaks off", "login page": "no listing"}.get(fault, "denied")
    assert mentions(photos.fails("build"), bucket.url, words) and photos.digests() == before


def test_access_may_be_limited_to_the_source_but_an_expired_token_is_not_passed_over(photos, front):
    def outside(answer):
        return lambda request: "images/" not in urllib.parse.unquote(request.path) and answer

    front.answer = outside(refusal(403, "ExpiredToken"))
    assert "expired" in photos.fails("build")
    front.answer = outside(refusal(403, "AccessDenied"))
    photos.build()
    assert len(photos.records()) == 12


def test_a_key_may_hold_any_character(repo, bucket):
    names = ["a b+c.jpg", "é/猫.jpg", "100%25 ~(1)?x=1&y#z.jpg", "it's;=@,$*!<.jpg"]
    for name in names:
        bucket.put(f"a=b +é/cat/{name}", picture(name))
    repo.configure(FOLDERS.replace("images", f"{bucket.url}/a=b +é"))
    repo.build()
    assert {key: each["encoded"] for key, each in repo.by_key().items()} == {f"cat/{n}": [picture(n)] for n in names}


def test_local_labels_and_a_script_name_objects(repo, bucket):
    bucket.put("p/a b+c.jpg", picture(1))
    repo.write("t.csv", "file,class\na b+c.jpg,cat\n")
    repo.write("q.py", f"def examples(): yield dict(key='b', image='{bucket.url}/p/a b+c.jpg', label='cat')")
    table = f'[[source]]\nformat = "table"\npath = "t.csv"\nimages = "{bucket.url}/p"\n'
    repo.configure(table + '[[source]]\nformat = "python"\npath = "q.py"\n')
    repo.build()
    assert [record["encoded"] for record in repo.records()] == [[picture(1)]] * 2


def test_a_whole_url_means_that_object_and_no_other(repo, bucket):
    for key in ("p/cat/1.jpg", "p/cat/2.jpg", "p/1.jpg"):
        bucket.put(key, picture(key))
    repo.write("t.csv", f"file,class\n{bucket.url}/p/cat/1.jpg,cat\n{bucket.url}/p/cat/2.jpg,cat\n")
    repo.configure(f'[[source]]\nformat = "table"\npath = "t.csv"\nimages = "{bucket.url}/p"\n')
    assert "loosely" not in repo.ok("build") and repo.by_key().keys() == {"cat/1.jpg", "cat/2.jpg"}
    bucket.client.delete_object(Bucket=bucket.name, Key="p/cat/1.jpg")
    assert "cat/1.jpg" in repo.fails("build")


def test_a_script_with_a_folder_for_each_image_takes_few_requests(repo, bucket):
    for n in range(60):
        bucket.put(f"items/{n}/front/1.jpg", picture(n))
    image = f"f'{bucket.url}/items/{{n}}/front/1.jpg'"
    repo.write("q.py", f"def examples(): return [dict(key=n, image={image}, label='cat') for n in range(60)]")
    repo.configure('[[source]]\nformat = "python"\npath = "q.py"\n')
    repo.build()
    bucket.downloads()
    assert not repo.build() and bucket.relay.sent.count(b"GET /") < 20 and len(repo.records()) == 60


def test_a_folder_may_be_named_like_an_archive_but_an_archive_is_refused(repo, bucket):
    bucket.put("images/cat/upload.zip/1.jpg", picture(1))
    bucket.put("all.zip", b"PK")
    repo.configure(FOLDERS.replace("images", f"{bucket.url}/images"))
    repo.build()
    assert repo.by_key().keys() == {"cat/upload.zip/1.jpg"}
    repo.configure(FOLDERS.replace("images", f"{bucket.url}/all.zip"))
    assert "all.zip is an archive in a bucket" in repo.fails("build")


def test_google_cloud_storage(repo, monkeypatch):
    with gcs_server() as port:
        aim_clients(monkeypatch, port)
        for n in range(4):
            gcs_put(port, f"images/cat/{n} é.jpg", picture(n))
        repo.configure(FOLDERS.replace("images", "gs://bucket/images") + "[shards]\nrecords = 2\n")
        assert len(repo.build()) == 2 and repo.build() == []
        gcs_put(port, "images/cat/1 é.jpg", picture("retaken"))
        assert len(repo.build()) == 1 and repo.by_key()["cat/1 é.jpg"]["encoded"] == [picture("retaken")]


def test_init_downloads_each_annotation_once(tmp_path, bucket):
    roboflow_coco(new := Newcomer(tmp_path / "new"))
    for path, data in new.files().items():
        bucket.put(str(path.relative_to(new.root)), data)
    shutil.rmtree(new.root / "zoo")
    assert "no folder or file" in new.fails("init", f"{bucket.url}/zo", status=2)
    new.init(path=f"{bucket.url}/zoo")
    assert [name for name in bucket.downloads() if not name.endswith(".jpg")] == [  # it opens a sample of the images
        "zoo/README.roboflow.txt",
        *(f"zoo/{s}/_annotations.coco.json" for s in sorted(COUNTS)),
    ]
    assert new.settings()["source"][0]["path"] == f"{bucket.url}/zoo/train/_annotations.coco.json"
    new.build()
    assert new.counts() == COUNTS


@pytest.mark.parametrize(
    "more", ["[splits]\ntrain = 0.5\ntest = 0.5\nsimilar = false\n", '[labels]\ndrop = ["owl"]\n[audit]\n']
)
def test_other_settings_download_no_image_that_stays_as_it_is(repo, bucket, photos, more):
    repo.build()
    bucket.downloads()
    repo.configure((repo.dataset / "dataset.toml").read_text() + more)
    repo.build()
    assert bucket.downloads() == []


def test_merge_reads_record_files_from_a_bucket(built, bucket):
    for name in built.shards("test"):
        bucket.put(f"in/{name.name}", name.read_bytes())
    built.ok("merge", f"--path_to_records={bucket.url}/in", "--output_file=out/all", "--num_shards=1")
    assert (built.root / "out/all-00000-of-00001").stat().st_size == sum(p.stat().st_size for p in built.shards("test"))


def test_create_reads_a_manifest_from_a_bucket(repo, bucket):
    (repo.root / "1.jpg").write_bytes(picture(1))
    bucket.put("train.json", b'[{"filename": "1.jpg", "id": "1"}]')
    repo.ok("create", f"--dataset_path={bucket.url}/train.json", "--prefix=train", "--output_dir=out", "--shards=1")
    assert picture(1) in (repo.root / "out/train-00000-of-00001").read_bytes()


def test_sounds_and_their_companions_are_found_in_a_bucket(repo, bucket):
    for number in range(3):
        bucket.put(f"clips/a/{number}.wav", sound(number))
    for number in range(2):
        bucket.put(f"words/a/{number}.txt", b"take %d" % number)
    repo.configure(
        plain("folders", f"{bucket.url}/clips", audio="audio:file", text=f"text:{bucket.url}/words/{{stem}}.txt")
    )
    assert mentions(repo.fails("build"), "words/a/2.txt is missing")
    bucket.put("words/a/2.txt", b"take 2")
    repo.build()
    assert sorted(each["text"] for each in repo.records()) == [[b"take %d" % number] for number in range(3)]


@pytest.mark.parametrize("features", ["", 'layout = "plain"\n[features]\nphoto = { from = "photo", type = "image" }\n'])
def test_a_clone_joins_near_duplicates_and_downloads_only_the_new_ones(repo, bucket, features):
    def add(edit):
        for n in range(8):
            bucket.put(f"{n}{edit}.jpg", scene(n, edit))
            rows.append(f"{n}{edit}.jpg,a\n")
        repo.write("t.csv", "".join(rows))
        repo.build()

    rows = ["photo,label\n" if features else "file,label\n"]
    source = f'[[source]]\nformat = "table"\npath = "t.csv"\nimages = "{bucket.url}"\n'
    repo.configure(f"{features}{source}[splits]\ntrain = 0.5\ntest = 0.5\n")
    add("")
    shutil.rmtree(repo.out / ".tfbuild")
    bucket.downloads()
    add("small")
    assert bucket.downloads() == [f"{n}small.jpg" for n in range(8)]
    assert mentions(repo.ok("audit"), "8 groups", "0 leaks")
