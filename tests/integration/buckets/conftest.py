import contextlib
import functools

import pytest
from support.buckets import RemoteBucket
from support.remotes import add_remote
from support.servers import Front, Relay, aim_clients, s3_server


@pytest.fixture(scope="session", autouse=True)
def quick_clients():
    """Each new client would parse botocore's description of the API and its certificates, which no server here uses."""
    from botocore.loaders import create_loader

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("botocore.session.create_loader", functools.cache(create_loader))
        patch.setattr("ssl.SSLContext.load_verify_locations", lambda *arguments, **options: None)
        yield


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def bucket_class():
    return RemoteBucket


@pytest.fixture
def bucket(bucket_class, s3_port, monkeypatch):
    with contextlib.closing(Relay(s3_port)) as relay:
        aim_clients(monkeypatch, relay.port)
        yield bucket_class(s3_port, relay)


@pytest.fixture
def front(bucket, monkeypatch):
    with contextlib.closing(Front(bucket.relay.port)) as front:
        aim_clients(monkeypatch, front.server_port)
        yield front


@pytest.fixture
def pushed(built, bucket):
    add_remote(built, bucket.url)
    built.ok("push")
    assert bucket.shard_requests(built) == ["COPY"] * 8 + ["PUT"] * 8
    return built
