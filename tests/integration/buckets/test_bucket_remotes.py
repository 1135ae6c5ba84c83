"""Push and pull against S3 and Google Cloud Storage servers on loopback."""

import http.server
import re
import signal
import socket
import subprocess
import threading
import urllib.parse

import pytest
from support import BIN, FOLDERS, HANG, picture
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
from support.servers import KEY, MINIO, SECRET, aim_clients, closed_port, gcs_server, shorten_waits

import tfbuild
from tfbuild.commands.remotes import upload
from tfbuild.dataset import Dataset
from tfbuild.listener import Listener
from tfbuild.remote.buckets import Bucket
from tfbuild.remote.connection import connect_url
from tfbuild.remote.storage import OBJECTS, SCRATCH, VERSIONS, in_parallel


def test_one_changed_image_uploads_one_shard_and_a_clone_pulls(pushed, bucket):
    change_image(pushed)
    pushed.ok("push")
    assert bucket.shard_requests(pushed) == ["COPY", "PUT"]
    assert bucket.files() == published(pushed.out)
    other = clone(pushed, images=False)
    other.ok("pull")
    other.ok("verify", "--no-sources")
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


def test_a_large_shard_goes_up_and_is_copied_in_parts(repo, bucket, monkeypatch):
    monkeypatch.setattr("tfbuild.cloud.client.PART_BYTES", 5 << 20)  # the least that S3 takes
    monkeypatch.setattr("tfbuild.cloud.s3.LARGEST_PLAIN_COPY", 5 << 20)
    for number in range(4):
        repo.write(f"images/cat/{number}.png", picture(number, "PNG", (1000, 1000), compress_level=0))
    repo.configure(FOLDERS + '[images]\nformat = "keep"\n')
    add_remote(repo, bucket.url)
    repo.ok("push")
    assert bucket.get(f"{OBJECTS}{repo.index()['splits']['train']['shards'][0]['xxh3']}.0")["ETag"].endswith('-3"')
    repo.ok("clean")
    repo.reconfigure("[remote]", '[shards]\nname = "{split}-{index:05d}-of-{count:05d}.tfrecord"\n[remote]')
    assert result_of(repo, "push")["copied"] == ["train-00000-of-00001.tfrecord"]
    assert bucket.get("train-00000-of-00001.tfrecord")["ETag"].endswith('-3"')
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
    copy, once = Bucket.copy, threading.Lock()

    def copy_late(self, entry, name, *arguments):
        if not (name == "index.json" if late == "index" else "-of-" in name) or not once.acquire(blocking=False):
            return copy(self, entry, name, *arguments)
        upload(Dataset.load(other.dataset), connect_url(bucket.url), Listener(), built_from="", force=True)
        return copy(connect_url(bucket.url), entry, name, *arguments)  # it passed its check before the other push began

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "copy", copy_late)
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
    storage = connect_url(bucket.url)
    assert storage.put_if_unchanged("catalog", b"0", None)
    for seen in (None, storage.get("catalog")):
        late = connect_url(bucket.url)
        late.get = lambda name, seen=seen: seen  # it looked before the other wrote
        assert storage.put_if_unchanged("catalog", b"1" if seen else b"0", storage.get("catalog").version)
        assert not late.put_if_unchanged("catalog", b"late", seen and seen.version)
    assert storage.get("catalog").data == b"1"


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
            self.wfile.write(
                f"<Error><Code>Unheard</Code><Message>{KEY} may not use hunter2</Message></Error>".encode()
            )

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        aim_clients(monkeypatch, server.server_port)
        monkeypatch.setenv("AWS_SECURITY_TOKEN", "hunter2")
        add_remote(built, f"{scheme}://bucket/d")
        said = built.fails("push")
        server.shutdown()
    assert ("access was denied" in said) == denied
    assert "*** may not use ***" in said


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
        items = tfbuild.open_dataset("gs://bucket/data/d", "test")[:]
        assert sorted(item["key"] for item in items) == sorted(built.by_key("test"))
