"""Transfers to and from buckets, through a relay that stalls, drops or slows down connections."""

import contextlib
import random
import socket
import sys

import pytest
from support.servers import Front, Relay, aim_clients, gcs_server, s3_server, shorten_waits

from tfbuild.cloud import client
from tfbuild.errors import TfbuildError
from tfbuild.remote.connection import connect_url

MB = 1 << 20
DATA = random.Random(0).randbytes(11 * MB)  # three parts


@pytest.fixture(scope="module", params=["s3", "gs"])
def server(request, tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) if request.param == "s3" else gcs_server() as port:
        if request.param == "s3":
            import boto3

            with pytest.MonkeyPatch.context() as patch:
                aim_clients(patch, port)
                boto3.Session().client("s3").create_bucket(Bucket="bucket")
        yield request.param, port


@pytest.fixture
def relay(server, monkeypatch):
    with contextlib.closing(Relay(server[1])) as relay:
        aim_clients(monkeypatch, relay.port)
        yield relay


@pytest.fixture
def connect(server, relay, monkeypatch, tmp_path):
    def connect(**settings):
        shorten_waits(monkeypatch, **settings)
        return connect_url(f"{server[0]}://bucket/{tmp_path.name}")

    monkeypatch.setattr(client, "PART_BYTES", 5 * MB)  # the least that S3 takes
    return connect


@pytest.fixture
def shard(tmp_path):
    (path := tmp_path / "shard").write_bytes(DATA)
    return path


def download(storage):
    (entry,) = storage.entries("")
    return b"".join(storage.blocks(entry))


@pytest.mark.parametrize("fault", ["stall", "drop"])
def test_a_broken_transfer_is_repeated_and_counted_once(connect, relay, shard, fault):
    storage, steps = connect(SECONDS_OF_SILENCE=1), []
    relay.fault, relay.budget, relay.faults_left = fault, 6 * MB, 1
    storage.put("shard", shard, "hash", steps.append)
    assert relay.faults_left == 0
    assert sum(steps) == len(DATA)
    assert max(steps) < MB
    relay.budget, relay.faults_left = 3 * MB, 1
    assert download(storage) == DATA
    assert relay.faults_left == 0


def test_an_upload_that_always_stalls_ends_with_an_error(connect, relay, shard):
    storage = connect(SECONDS_OF_SILENCE=0.5, SECONDS_OF_RETRYING=0)
    relay.fault, relay.budget = "stall", MB
    with pytest.raises(TfbuildError, match="shard: the connection failed"):
        storage.put("shard", shard, "hash")


def test_a_slow_upload_is_no_stall(connect, relay):
    storage, data = connect(SECONDS_OF_SILENCE=2), DATA[: 2 * MB]  # the kernel's buffers could take all of it
    relay.bytes_a_second = MB / 2
    storage.put("shard", data, "hash")
    assert len(relay.sent) < len(data) + 10_000
    relay.bytes_a_second = float("inf")
    assert download(storage) == data


def test_every_kind_of_request_outlasts_many_dropped_connections(connect, relay):
    storage = connect(LONGEST_PAUSE=0.001)

    def despite_drops(request):
        relay.budget, relay.faults_left = 0, 15
        result = request()
        assert relay.faults_left == 0
        return result

    despite_drops(lambda: storage.put("old", b"content", "hash"))
    (old,) = despite_drops(lambda: storage.entries(""))
    assert despite_drops(lambda: list(storage.blocks(old))) == [b"content"]
    despite_drops(lambda: storage.copy(old, "new", "hash"))
    despite_drops(lambda: storage.remove("old"))
    assert not despite_drops(lambda: storage.exists("old"))
    assert [(entry.name, storage.stored_hash(entry)) for entry in storage.entries("")] == [("new", "hash")]


def test_an_object_shows_that_a_push_wrote_it(connect):
    storage = connect()
    storage.put("shard", b"content", "hash")
    (entry,) = storage.entries("")
    assert storage.was_pushed(entry)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_endpoint_that_never_answers_is_named(monkeypatch, scheme):
    shorten_waits(monkeypatch, SECONDS_FOR_FIRST_ANSWER=0.5, SECONDS_OF_SILENCE=3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        aim_clients(monkeypatch, silent.getsockname()[1])
        with pytest.raises(TfbuildError, match="the connection failed"):
            connect_url(f"{scheme}://bucket/d")


SHORT_OF_MEMORY = """
import resource, sys
from tfbuild.cloud import network

def get(megabytes):
    return network.Session(network.is_busy).start(network.Request("GET", f"{sys.argv[1]}/{megabytes}"))

get(1).result()
with open("/proc/self/statm") as file:
    room = int(file.read().split()[0]) * resource.getpagesize() + (150 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
assert isinstance(get(100).exception(), MemoryError)  # its pieces fit, but not a second time
assert len(get(1).result().body) == 1 << 20
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_download_that_is_too_large_for_the_memory_fails_alone(repo):
    with contextlib.closing(Front(0)) as front:
        front.answer = lambda request: (200, {}, bytes(int(request.path[1:]) * MB))
        ran = repo.process("python", "-c", SHORT_OF_MEMORY, f"http://127.0.0.1:{front.server_port}", cwd=None)
    assert ran.status == 0, ran.text
