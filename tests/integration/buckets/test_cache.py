"""The download cache of `open_dataset`: its limit, what it downloads, and what it fetches ahead."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading

import pytest
from support import FOLDERS, HANG
from support.pictures import photo
from support.remotes import add_remote

import tfbuild

SHARDS = 18


@pytest.fixture
def photos(repo, bucket, request):
    for number in range(4 * SHARDS):
        repo.write(f"images/cat/{number}.jpg", photo(number % 4) + b"%d" % number)
    repo.configure(f'{FOLDERS}[shards]\nrecords = 4\ncompression = "{getattr(request, "param", "none")}"\n')
    add_remote(repo, bucket.url)
    repo.ok("push")
    bucket.relay.sent.clear()
    return repo


def unpacked(repo):
    return sum(path.stat().st_size + 300 for path in repo.images.glob("*/*"))


def held(cache):
    sizes = {}
    for path in cache.iterdir():
        with contextlib.suppress(FileNotFoundError):
            sizes[path.name.removesuffix(".unfinished")] = path.stat().st_size
    return sum(sizes.values())


def downloads(repo, bucket):
    """How many times over the shards' bytes were asked for since the last call."""
    shards = {each["xxh3"]: each["bytes"] for each in repo.index()["splits"]["train"]["shards"]}
    pattern = rf"(?is)GET \S+(?:{'|'.join(shards)})\.\d+ HTTP.*?range: bytes=(\d+)-(\d+)"
    ranges = re.findall(pattern, bucket.relay.sent.decode())
    bucket.relay.sent.clear()
    return sum(int(end) + 1 - int(start) for start, end in ranges) / sum(shards.values())


def finish_fetching():
    for thread in threading.enumerate():
        if thread.name == "tfbuild-fetch":
            thread.join()


@pytest.mark.parametrize("photos", ["none", "gzip"], indirect=True)
@pytest.mark.parametrize("share", [3, 15])
def test_each_epoch_downloads_a_shard_once_within_the_limit(photos, bucket, tmp_path, share):
    cache, limit = tmp_path / "cache", unpacked(photos) // share
    data = tfbuild.open_dataset(bucket.url, cache=cache, cache_size=limit, decode=False)
    sampler = data.sampler()
    for epoch in range(2):
        sampler.set_epoch(epoch)
        keys = set()
        for position in list(sampler):
            item = data[position]
            assert item["image"] == (photos.images / item["key"]).read_bytes()
            assert held(cache) <= limit
            keys.add(item["key"])
        finish_fetching()
        assert len(keys) == len(data)
        assert 0.6 < downloads(photos, bucket) < 1.1


def test_forked_workers_share_the_limit_and_the_downloads(photos, bucket, tmp_path):
    cache, limit = tmp_path / "cache", unpacked(photos) // 3
    program = f"""
import multiprocessing, tfbuild
data = tfbuild.open_dataset("{bucket.url}", cache="{cache}", cache_size={limit})
def keys(positions):
    return [item["key"] for item in data.__getitems__(positions)]
order = list(data.sampler())
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(len({{key for batch in pool.imap(keys, zip(*[iter(order)] * 3)) for key in batch}}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=HANG)
    assert done.stdout == f"{4 * SHARDS}\n", done.stderr
    assert held(cache) <= limit
    assert 1 <= downloads(photos, bucket) < 1.4


def test_the_next_shards_are_fetched_but_none_that_a_resumed_epoch_skips(photos, bucket, tmp_path):
    def opened(folder):
        return tfbuild.open_dataset(bucket.url, cache=tmp_path / folder, cache_size=unpacked(photos) * 2 // 5)

    data = opened("first")
    order = list(sampler := data.sampler())
    assert downloads(photos, bucket) == 0
    data[pickle.loads(pickle.dumps(order[0]))]
    finish_fetching()
    assert downloads(photos, bucket) == pytest.approx(4 / SHARDS, rel=0.1)  # two groups of two

    data = opened("second")
    resumed = data.sampler()
    resumed.load_state_dict(sampler.state_dict() | {"yielded": 56})
    assert len([data[position] for position in resumed]) == 16
    finish_fetching()
    assert downloads(photos, bucket) == pytest.approx(4 / SHARDS, rel=0.1)


def test_another_order_does_not_download_a_shard_for_each_record(photos, bucket, tmp_path):
    data = tfbuild.open_dataset(bucket.url, cache=tmp_path / "cache", cache_size=unpacked(photos) // 3)
    assert len({data[4 * shard + record]["key"] for record in range(4) for shard in range(SHARDS)}) == len(data)
    assert 1 < downloads(photos, bucket) < 2


def test_a_lower_limit_removes_copies_and_leftovers_but_no_other_file(photos, bucket, tmp_path):
    cache, limit = tmp_path / "cache", unpacked(photos) // 3
    assert len(list(tfbuild.open_dataset(bucket.url, cache=cache, decode=False))) == 4 * SHARDS
    mine, leftover = cache / ("a" * 32), cache / f"{'b' * 32}.unfinished"
    for path in (mine, leftover, leftover.with_suffix(".lock")):
        path.write_bytes(b"x")
        os.utime(path, (0, 0))
    tfbuild.open_dataset(bucket.url, cache=cache, cache_size=limit)
    assert limit / 2 < held(cache) <= limit
    assert (mine.exists(), leftover.exists()) == (True, False)


def test_a_limit_that_cannot_be_kept_is_refused(photos, bucket, tmp_path):
    for options, words in (
        ({"cache": tmp_path, "cache_size": 1000}, r"1,000 bytes, but the shard train-\d+-of-\d+ alone"),
        ({"cache": tmp_path, "cache_size": "10GB"}, "number of bytes"),
        ({"cache_size": 1e9}, "Give cache a folder"),
    ):
        with pytest.raises(tfbuild.ConfigError, match=words):
            tfbuild.open_dataset(bucket.url, **options)
