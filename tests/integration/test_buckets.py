"""Push and pull against S3 and Google Cloud Storage servers on loopback."""

import http.server
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.parse

import pytest
from support import BIN, FOLDERS, HANG, picture
from support.buckets import RelayedBucket
from support.remotes import (
    add_remote,
    assert_every_version_is_whole,
    change_image,
    clone,
    diverged,
    empty_shard,
    published,
    result_of,
    three_versions,
)
from support.servers import KEY, MINIO, SECRET, aim_clients, closed_port, gcs_server, s3_server, shorten_waits

import tfbuild
from tfbuild.remote import buckets
from tfbuild.remote.catalog import OBJECTS, VERSIONS
from tfbuild.remote.storage import SCRATCH
from tfbuild.remote.transfers import in_parallel


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


class Bucket(RelayedBucket):
    @property
    def url(self):
        return f"s3://{self.name}/data/d"

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [each["Key"].removeprefix("data/d/") for page in pages for each in page.get("Contents", ())]

    def get(self, name):
        return self.client.get_object(Bucket=self.name, Key=f"data/d/{name}")

    def put(self, name, data, **options):
        self.client.put_object(Bucket=self.name, Key=f"data/d/{name}", Body=data, **options)

    def files(self):
        """Without the versions."""
        return {name: self.get(name)["Body"].read() for name in self.names() if not name.startswith(VERSIONS)}

    def shard_requests(self, repo):
        """Since the last call, by kind: those for the repo's shards, under their plain names or their hashes."""
        sent, kinds = bytes(self.relay.sent), []
        self.relay.sent.clear()
        hashes = "|".join(shard["xxh3"] for split in repo.index()["splits"].values() for shard in split["shards"])
        pattern = rf"(GET|PUT) /[\w/.-]+(?:-of-\d+|(?:{hashes})\.\d+) HTTP/1.1(.*?)\r\n\r\n".encode()
        for method, head in re.findall(pattern, sent, re.DOTALL):
            kinds.append("COPY" if b"x-amz-copy-source" in head.lower() else method.decode())
        return sorted(kinds)


@pytest.fixture
def bucket(s3_port, monkeypatch):
    with Bucket.new(s3_port, monkeypatch) as bucket:
        yield bucket


@pytest.fixture
def pushed(built, bucket):
    add_remote(built, bucket.url)
    built.ok("push")
    assert bucket.shard_requests(built) == ["COPY"] * 8 + ["PUT"] * 8
    return built


def test_one_changed_image_uploads_one_shard_and_a_clone_pulls(pushed, bucket):
    change_image(pushed)
    pushed.ok("push")
    assert bucket.shard_requests(pushed) == ["COPY", "PUT"]
    assert bucket.files() == published(pushed.out)
    other = clone(pushed, images=False)
    other.doit("pull", "verify", "--no-sources")
    assert bucket.shard_requests(other) == ["GET"] * 8
    assert other.digests() == pushed.digests()
    other.ok("verify", "--remote")
    assert not any(SECRET.encode() in path.read_bytes() for path in other.out.rglob("*") if path.is_file())


def test_a_fresh_clone_has_renamed_shards_copied_on_the_server(pushed, bucket):
    other = clone(pushed)
    other.build()
    empty_shard(other, 1)
    other.build()
    assert "--force" not in other.fails("verify", "--remote")  # the shards of other names are no leftovers
    bucket.shard_requests(other)
    other.ok("push")
    assert bucket.shard_requests(other) == ["COPY"] * 5
    assert bucket.files() == published(other.out)


def test_damage_is_found_whether_or_not_it_kept_the_stamp(pushed, bucket):
    plain, stamped = pushed.shards()[:2]
    bucket.put(plain.name, plain.read_bytes()[::-1])
    bucket.put(stamped.name, stamped.read_bytes()[::-1], Metadata=bucket.get(stamped.name)["Metadata"])
    said = pushed.fails("verify", "--remote")
    assert "2 differences" in said
    assert f"Delete {stamped.name} there" in said
    bucket.client.delete_object(Bucket=bucket.name, Key=f"data/d/{stamped.name}")
    assert result_of(pushed, "push")["copied"] == [plain.name, stamped.name]
    assert bucket.files() == published(pushed.out)


def test_a_large_shard_goes_up_in_parts(repo, bucket, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)  # the least that S3 takes
    for number in range(4):
        repo.write(f"images/cat/{number}.png", picture(number, "PNG", (1000, 1000), compress_level=0))
    repo.configure(FOLDERS + '[images]\nformat = "keep"\n')
    add_remote(repo, bucket.url)
    repo.ok("push")
    assert bucket.get(f"{OBJECTS}{repo.index()['splits']['train']['shards'][0]['xxh3']}.0")["ETag"].endswith('-3"')
    repo.ok("clean")
    repo.reconfigure("[remote]", '[shards]\nname = "{split}-{index:05d}-of-{count:05d}.tfrecord"\n[remote]')
    assert result_of(repo, "push")["copied"] == ["train-00000-of-00001.tfrecord"]
    repo.ok("clean")
    repo.ok("pull")
    assert bucket.files() == published(repo.out)


def test_a_listing_goes_past_its_first_page(pushed, bucket):
    others = [f"a-note-{number}" for number in range(1001)]  # they sort before every file of ours
    in_parallel(lambda name: bucket.put(name, b""), others)
    empty_shard(pushed, 0)
    result = result_of(pushed, "push")
    assert (result["uploaded"], len(result["removed"])) == ([], 6)
    assert {name for name in bucket.names() if name[0] != "."} == {*others, *published(pushed.out)}


def test_a_dropped_connection_is_named_and_the_next_run_finishes(built, bucket, monkeypatch):
    shorten_waits(monkeypatch, SECONDS_OF_RETRYING=0)
    add_remote(built, bucket.url)
    shards, bucket.relay.budget = built.digests(), 60_000
    assert "the connection failed" in built.fails("push")
    assert "index.json" not in bucket.names()
    assert f"{VERSIONS}catalog.json" not in bucket.names()
    listed = [shard for split in built.index()["splits"].values() for shard in split["shards"]]
    missing = {shard["name"] for shard in listed if f"{OBJECTS}{shard['xxh3']}.0" not in bucket.names()}
    bucket.relay.budget = float("inf")
    assert set(result_of(built, "push")["uploaded"]) <= missing
    assert bucket.files() == published(built.out)
    for shard in built.shards()[2:]:
        shard.unlink()
    bucket.relay.budget = 40_000
    assert "the connection failed" in built.fails("pull")
    assert built.digests() == dict(list(shards.items())[:2])
    bucket.relay.budget = float("inf")
    built.ok("pull")
    assert built.digests() == shards


def test_a_directory_bucket_is_listed_only_by_folder(pushed, bucket):
    pushed.ok("push")
    prefixes = {urllib.parse.unquote(each.decode()) for each in re.findall(rb"prefix=([^& ]*)", bucket.relay.sent)}
    assert prefixes == {"data/d/", "data/d/index/", "data/d/offsets/", f"data/d/{SCRATCH}/", f"data/d/{OBJECTS}"}


@pytest.mark.parametrize("late", ["shard", "index"])
def test_force_repairs_what_a_request_that_arrived_late_left(pushed, bucket, monkeypatch, late):
    """No claim and no index names what the slower push wrote, or what the faster one did."""
    other, third = diverged(pushed)
    copy, once = buckets.S3.copy, threading.Lock()

    def copy_late(self, entry, name, *arguments):
        if not (name == "index.json" if late == "index" else "-of-" in name) or not once.acquire(blocking=False):
            return copy(self, entry, name, *arguments)
        assert other.process("tfbuild", "push", "--force").status == 0
        return copy(buckets.S3(bucket.url), entry, name, *arguments)  # it passed its check before the other push began

    with monkeypatch.context() as patch:
        patch.setattr(buckets.S3, "copy", copy_late)
        assert "another push began" in pushed.fails("push")
    assert_every_version_is_whole(pushed, bucket.url)
    repairing = pushed if late == "index" else other
    assert "--force" in repairing.fails("verify", "--remote")
    assert "--force" in repairing.fails("push")
    third.ok("push", "--force")
    assert bucket.files() == published(third.out)


def test_a_copy_that_kept_its_metadata_is_not_ours(pushed, bucket):
    def copy_to(name):
        source = {"Bucket": bucket.name, "Key": f"data/d/{shard.name}"}
        bucket.client.copy_object(Bucket=bucket.name, Key=f"data/d/{name}", CopySource=source)

    shard = pushed.shards("train")[0]
    copies = dict.fromkeys(["backup", f"{shard.name}.bak"], shard.read_bytes())
    for name in copies:
        copy_to(name)
    change_image(pushed)
    assert f"also holds {shard.name}.bak" in pushed.ok("push", "--force")
    assert bucket.files() == published(pushed.out) | copies
    copy_to("train-00000-of-00099")
    assert "train-00000-of-00099, which tfbuild cannot prove" in pushed.fails("push", "--force")


def test_shards_of_another_name_pattern_go_even_if_the_index_was_lost(pushed, bucket):
    bucket.client.delete_object(Bucket=bucket.name, Key="data/d/index.json")
    pushed.reconfigure("[shards]", '[shards]\nname = "{split}_{index}.tfrecord"')
    assert "train-00000-of-00006" in pushed.fails("push")
    assert result_of(pushed, "push", "--force")["uploaded"] == []
    assert bucket.files() == published(pushed.out)


def test_every_version_comes_back_until_gc_removes_it(built, bucket):
    add_remote(built, bucket.url)
    first, second, third = three_versions(built)
    bucket.put(f"{OBJECTS}notes.txt", b"mine")
    assert result_of(built, "gc", "d", "--keep", 1)["removed"] == [second.fingerprint]
    assert f"{OBJECTS}notes.txt" in bucket.names()
    assert "no version" in built.fails("pull", bucket.url, "--at", second.fingerprint, "--to", "run", status=2)
    for at, version in (("first", first), (third.fingerprint, third)):
        built.ok("pull", bucket.url, "--at", at, "--to", "run")
        assert published(built.root / "run") == version.files


def test_the_server_lets_only_one_of_two_writers_replace_an_object(bucket):
    storage = buckets.S3(bucket.url)
    assert storage.put_if_unchanged("catalog", b"0", None)
    for seen in (None, storage.get("catalog")):
        late = buckets.S3(bucket.url)
        late.get = lambda name, seen=seen: seen  # it looked before the other wrote
        assert storage.put_if_unchanged("catalog", b"1" if seen else b"0", storage.get("catalog").version)
        assert not late.put_if_unchanged("catalog", b"late", seen and seen.version)
    assert storage.get("catalog").data == b"1"


def keys(data):
    return sorted(item["key"] for item in data)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_training_straight_from_the_bucket(built, bucket, tmp_path, compression):
    built.reconfigure("[shards]", f'[shards]\ncompression = "{compression}"')
    add_remote(built, bucket.url)
    built.build()
    first = built.by_key("train")
    three_versions(built)
    data = tfbuild.open_dataset(bucket.url, at="first", decode=False)
    empty_shard(built, 0)
    built.ok("push")
    assert [item["image"] for item in data[:]] == [record["encoded"][0] for record in first.values()]
    loaded = tfbuild.load(bucket.url, at="first", features=["image/filename"], worker=1, workers=5, shuffle_files=True)
    assert sorted(each["image/filename"].decode() for each in loaded.as_numpy_iterator()) == sorted([*first][9:19])
    for requests in (["GET"] * 2, []):
        bucket.shard_requests(built)
        assert keys(
            tfbuild.open_dataset(built.dataset, "test", at=built.index()["fingerprint"], cache=tmp_path / "c")
        ) == sorted(built.by_key("test"))
        assert bucket.shard_requests(built) == requests


def test_one_record_costs_one_range_and_workers_reconnect(pushed, bucket, monkeypatch):
    monkeypatch.setattr("tfbuild.readers.records.MOST_OPEN", 1)
    data = tfbuild.open_dataset(bucket.url, decode=False)
    assert data[10]["key"] != data[0]["key"]  # fetches the offsets and the keys of two shards
    bucket.relay.sent.clear()
    image = data[11]["image"]
    assert bucket.relay.sent.count(b" HTTP/1.1") == 1
    [(start, end)] = re.findall(rb"(?i)range: bytes=(\d+)-(\d+)", bucket.relay.sent)
    assert len(image) < int(end) - int(start) < len(image) + 300
    program = f"""
import gc, multiprocessing, operator, s3fs, tfbuild
gc.disable()
tfbuild.open_dataset("{bucket.url}")  # its client is garbage, which a worker must not close
data = tfbuild.open_dataset("{bucket.url}")
def key(position):
    return data[position]["key"]
def clients():
    gc.collect()
    return sum(type(each) is s3fs.S3FileSystem for each in gc.get_objects())
first = key(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.apply(clients) == 2
    print(*pool.map(key, range(48)))
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert pool.apply(operator.getitem, (data, 0))["key"] == first == key(0)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=HANG).split() == [
        *pushed.by_key("train")
    ]


def test_a_reader_of_a_first_release_bucket_keeps_its_version_through_the_next_push(pushed, bucket, tmp_path):
    def examples(data):
        return [(item["key"], item["label"], item["image"].tobytes()) for item in data[:]]

    for name in bucket.names():
        if name.startswith(VERSIONS):
            bucket.client.delete_object(Bucket=bucket.name, Key=f"data/d/{name}")
    splits = ["train", "test"]
    expected = examples(tfbuild.open_dataset(pushed.dataset, splits))
    readers = [tfbuild.open_dataset(bucket.url, splits, cache=cache) for cache in (None, tmp_path / "cache")]
    loaded = tfbuild.load(bucket.url, splits)
    assert readers[0][0]["key"] == expected[0][0]
    empty_shard(pushed, 0)  # so train's names go, while test's get other content
    (pushed.images / "cat").rename(pushed.images / "ant")
    pushed.ok("push")
    for data in (*readers, tfbuild.open_dataset(bucket.url, splits, at=readers[0].fingerprint)):
        assert examples(data) == expected
    assert sorted(each["image"].tobytes() for each in loaded.as_numpy_iterator()) == sorted(e[2] for e in expected)


def test_a_shard_that_the_first_release_replaces_under_a_reader_is_an_error(pushed, bucket):
    bucket.client.delete_object(Bucket=bucket.name, Key=f"data/d/{VERSIONS}catalog.json")
    data, shard = tfbuild.open_dataset(bucket.url), pushed.shards("train")[0]
    bucket.put(shard.name, shard.read_bytes()[::-1])
    with pytest.raises(tfbuild.TfbuildError, match="A push may have replaced it"):
        keys(data)


def test_a_missing_bucket_is_named(built, bucket):
    add_remote(built, "s3://no-such-bucket/d")
    assert 'there is no bucket "no-such-bucket"' in built.fails("push")


@pytest.mark.skipif(not MINIO, reason="moto takes any credentials")
def test_wrong_credentials_are_named_but_not_printed(built, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    add_remote(built, bucket.url)
    said = built.fails("pull")
    assert "access was denied" in said
    assert "wrong-secret" not in said


def test_missing_credentials_are_named(built, bucket, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    add_remote(built, bucket.url)
    assert "AWS_PROFILE" in built.fails("push")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize(("status", "denied"), [(401, True), (403, True), (400, False)])
def test_a_refusal_is_known_by_its_status_and_shown_without_the_key(built, monkeypatch, scheme, status, denied):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(f"<Error><Code>Unheard</Code><Message>{KEY} may not</Message></Error>".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        aim_clients(monkeypatch, server.server_port)
        add_remote(built, f"{scheme}://bucket/d")
        said = built.fails("push")
        server.shutdown()
    assert ("access was denied" in said) == denied
    assert "*** may not" in said


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_dead_endpoint_is_named(built, monkeypatch, scheme):
    shorten_waits(monkeypatch, SECONDS_OF_RETRYING=float("inf"), SECONDS_FOR_FIRST_ANSWER=HANG * 10)
    add_remote(built, f"{scheme}://bucket/d")
    with closed_port() as port:
        aim_clients(monkeypatch, port)
        assert f"{scheme}://bucket/d: the connection failed" in built.fails("push")


@pytest.mark.parametrize("program", ["tfbuild", "doit"])
def test_ctrl_c_does_not_wait_for_a_silent_server(built, monkeypatch, program):
    add_remote(built, "s3://bucket/d")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(HANG)
        aim_clients(monkeypatch, silent.getsockname()[1])
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        heeding = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
        command = [BIN / program, "pull"]
        process = subprocess.Popen(command, cwd=built.root, stderr=subprocess.PIPE, text=True, preexec_fn=heeding)
        with process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=HANG)[1] == "Interrupted. The next run carries on from here.\n"
    assert process.returncode == 130


def test_google_cloud_storage(built, monkeypatch):
    with gcs_server() as port:
        aim_clients(monkeypatch, port)
        add_remote(built, "gs://absent/data/d")
        assert 'there is no bucket "absent"' in built.fails("push")
        built.reconfigure("absent", "bucket")
        assert len(result_of(built, "push")["uploaded"]) == 8
        change_image(built)
        assert len(result_of(built, "push")["uploaded"]) == 1
        empty_shard(built, 0)
        result = result_of(built, "push")
        assert (result["uploaded"], len(result["copied"]), len(result["removed"])) == ([], 5, 6)
        other = clone(built, images=False)
        other.ok("pull")
        other.ok("verify", "--remote")
        assert published(other.out) == published(built.out)
        assert len(result_of(built, "gc", "--keep", 2)["removed"]) == 1
        assert_every_version_is_whole(built, "gs://bucket/data/d")
        assert keys(tfbuild.open_dataset("gs://bucket/data/d", "test")[:]) == sorted(built.by_key("test"))
