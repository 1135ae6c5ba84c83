"""Training straight from a remote on an S3 server on loopback."""

import re
import subprocess
import sys

import pytest
from support import HANG
from support.containers import OTHERS, contents
from support.distribution import worker_shares
from support.remotes import (
    add_remote,
    empty_shard,
    three_versions,
)

import tfbuild
from tfbuild.remote.storage import VERSIONS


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


@pytest.mark.parametrize("shards", [1, 16])
def test_automatic_sharding_gives_each_example_of_a_bucket_to_one_worker(built, bucket, shards):
    built.reconfigure("records = 8", f"count = {shards}")
    add_remote(built, bucket.url)
    built.ok("push")
    for case, shares in worker_shares(bucket.url):
        assert all(shares), case
        assert sorted(key for share in shares for key in share) == sorted(built.by_key("train")), case


def test_one_record_costs_one_range_and_workers_reconnect(pushed, bucket, monkeypatch):
    monkeypatch.setattr("tfbuild.readers.snapshot.MOST_OPEN", 1)
    data = tfbuild.open_dataset(bucket.url, decode=False)
    assert data[10]["key"] != data[0]["key"]  # fetches the offsets and the keys of two shards
    bucket.relay.sent.clear()
    image = data[11]["image"]
    assert bucket.relay.sent.count(b" HTTP/1.1") == 1
    [(start, end)] = re.findall(rb"(?i)range: bytes=(\d+)-(\d+)", bucket.relay.sent)
    assert len(image) < int(end) - int(start) < len(image) + 300
    program = f"""
import gc, multiprocessing, operator, pycurl, tfbuild
own = pycurl.Curl()  # the user's code has used the same library
own.setopt(pycurl.URL, "http://127.0.0.1:{bucket.relay.port}")
own.perform_rb()
data = tfbuild.open_dataset("{bucket.url}")
def key(position):
    return data[position]["key"]
first = key(0)
with multiprocessing.get_context("fork").Pool(2, gc.collect) as pool:
    keys = pool.map_async(key, range(48))
    assert [key(position) for position in range(48)] == keys.get()
    print(*keys.get())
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


@pytest.mark.parametrize("format", OTHERS)
def test_every_container_is_read_and_pulled_from_the_bucket(built, bucket, tmp_path, format):
    expected = contents(built.dataset, "test")
    built.reconfigure("[shards]", f'[shards]\nformat = "{format}"')
    add_remote(built, bucket.url)
    built.ok("push")
    built.ok("verify", "--remote")
    assert contents(bucket.url, "test") == contents(bucket.url, "test", cache=tmp_path / "cache") == expected
    loaded = tfbuild.load(bucket.url, "test", features=["key"]).as_numpy_iterator()
    assert sorted(each["key"].decode() for each in loaded) == keys(expected)
    pushed = built.digests()
    built.ok("clean")
    built.ok("pull")
    assert built.digests() == pushed
