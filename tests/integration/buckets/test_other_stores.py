"""Stores that differ from Amazon's, and the ways of giving credentials and endpoints."""

import contextlib
import gzip
import json
import ssl
import sys
import time

import pytest
from support import FOLDERS, mentions, picture
from support.buckets import gcs_put
from support.remotes import add_remote, change_image, published
from support.servers import KEY, SECRET, Front, aim_clients, gcs_server, refusal, shorten_waits

from tfbuild.cloud.services import open_client
from tfbuild.errors import TfbuildError
from tfbuild.remote.connection import connect_url

EMPTY_LISTING = 200, {}, b"<ListBucketResult/>"


@pytest.fixture
def google(monkeypatch):
    with gcs_server() as port, contextlib.closing(Front(port)) as front:
        aim_clients(monkeypatch, front.server_port)
        yield front


@pytest.fixture(params=["s3", "gs"])
def either(request):
    """The front of a server, and the URL of a remote there."""
    if request.param == "gs":
        return request.getfixturevalue("google"), "gs://bucket/d"
    return request.getfixturevalue("front"), request.getfixturevalue("bucket").url


def quotes_refused(request):
    conditions = [value for name, value in request.headers.items() if name.lower().endswith("if-match")]
    return request.command == "PUT" and '"' in "".join(conditions) and refusal(412, "PreconditionFailed")


def checksums_refused(request):
    is_newer = any("checksum" in name.lower() or "trailer" in name.lower() for name in request.headers)
    return (is_newer or "aws-chunked" in str(request.headers)) and refusal(400, "InvalidArgument")


def conditions_unknown(request):
    is_conditional = "If-Match" in request.headers or "If-None-Match" in request.headers
    return request.command == "PUT" and is_conditional and refusal(501, "NotImplemented")


@pytest.mark.parametrize("quirk", [quotes_refused, checksums_refused, conditions_unknown])
def test_a_store_with_a_quirk_takes_one_version_after_another(built, bucket, front, quirk):
    front.answer = quirk
    add_remote(built, bucket.url)
    built.ok("push")
    change_image(built)
    built.ok("push")
    built.ok("verify", "--remote")
    assert bucket.files() == published(built.out)
    assert all("Content-MD5" in each.headers for each in front.requests if each.body)


def test_a_bare_etag_does_not_replace_what_another_writer_stored(bucket, front):
    def overtaken(request):
        if answer := quotes_refused(request):
            bucket.put("catalog", b"theirs")
        del request.headers["If-Match"]  # a store may ignore a condition that it cannot parse
        return answer

    bucket.put("catalog", b"old")
    storage, front.answer = connect_url(bucket.url), overtaken
    assert not storage.put_if_unchanged("catalog", b"ours", storage.get("catalog").version)
    assert storage.get("catalog").data == b"theirs"


def test_every_request_outlasts_a_busy_store(either, monkeypatch):
    shorten_waits(monkeypatch)
    front, url = either
    front.answer = lambda request: len(front.requests) % 6 and (503, {}, b"")
    storage = connect_url(url)
    storage.put("old", b"content", "hash")
    storage.copy(*storage.entries(""), "new", "hash")
    storage.remove("old")
    assert storage.put_if_unchanged("catalog", b"1", None) and not storage.exists("old")
    assert storage.get("new").data == b"content" and storage.read("new", 3, 99) == b"tent"


def test_a_store_that_stays_busy_is_asked_less_and_less_often(bucket, front, monkeypatch):
    shorten_waits(monkeypatch, LONGEST_PAUSE=2, SECONDS_OF_RETRYING=0.8)
    front.answer = lambda request: refusal(503, "SlowDown")
    with pytest.raises(TfbuildError, match="SlowDown"):
        connect_url(bucket.url)
    assert len(front.requests) == 4  # pauses that did not grow would allow five or more


def test_a_copy_that_fails_after_its_status_is_no_success(bucket, front, monkeypatch):
    shorten_waits(monkeypatch)
    bucket.put("old", b"content")
    storage, answers = connect_url(bucket.url), [refusal(200, "Unheard"), refusal(200, "InternalError")]
    (entry,), front.answer = storage.entries(""), lambda request: answers.pop()
    with pytest.raises(TfbuildError, match="Unheard"):
        storage.copy(entry, "new", "hash")


def test_a_bucket_in_another_region_redirects_only_once(bucket, front):
    def far(request):
        if "/eu-north-1/s3/" not in request.headers["Authorization"]:
            return refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})
        return 200, {}, b"content"

    client, front.answer = open_client(bucket.url, "source"), far
    assert [client.download(key, "1", 7, -1, client.start_download(key, "1")) for key in "ab"] == [b"content"] * 2
    assert [each.path[-1] for each in front.requests] == ["a", "a", "a", "b"]


def test_a_dot_in_a_key_is_no_step_of_a_path(bucket, front):
    """Amazon stores such keys, and MinIO does not."""
    front.answer = lambda request: "/s3/" in request.headers["Authorization"] and (200, {}, request.path.encode())
    assert open_client(bucket.url, "source").read("a/./b", 0, 99) == f"/{bucket.name}/a/./b".encode()


@pytest.mark.parametrize("has_body", [True, False])
def test_an_expired_token_is_named(bucket, front, monkeypatch, has_body):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    front.answer = lambda request: EMPTY_LISTING
    storage = connect_url(bucket.url)
    front.answer = lambda request: refusal(400, "ExpiredToken") if has_body else (400, {}, b"")
    for request in (storage.exists, storage.get, storage.remove):
        with pytest.raises(TfbuildError, match=r"token has expired.*" + "ExpiredToken" * has_body + ".*Renew"):
            request("shard")
    assert {each.headers["x-amz-security-token"] for each in front.requests} == {"hunter2"}


def test_a_profile_gives_the_endpoint_and_a_helper_that_takes_its_time(bucket, front, monkeypatch, tmp_path):
    keys = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    (helper := tmp_path / "helper.py").write_text(f"import time; time.sleep(1.5); print({keys!r})")
    (config := tmp_path / "config").write_text(
        f"[profile p]\ncredential_process = {sys.executable} {helper}\n"
        f"endpoint_url = http://127.0.0.1:{front.server_port}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "p")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    shorten_waits(monkeypatch, SECONDS_FOR_FIRST_ANSWER=1, SECONDS_OF_SILENCE=1, SECONDS_OF_RETRYING=0)
    assert connect_url(bucket.url).entries("") == [] and KEY in front.requests[0].headers["Authorization"]
    helper.write_text("raise SystemExit('the login was declined')")
    with pytest.raises(TfbuildError, match=r"the login was declined.*AWS_PROFILE"):
        connect_url(bucket.url)


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_is_refused_until_it_is_named(front, monkeypatch, tmp_path, variable):
    from werkzeug.serving import make_ssl_devcert

    certificate, key = make_ssl_devcert(str(tmp_path / "server"), host="localhost")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    front.socket, front.answer = context.wrap_socket(front.socket, server_side=True), lambda request: EMPTY_LISTING
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://localhost:{front.server_port}")
    monkeypatch.setenv("no_proxy", "localhost")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    shorten_waits(monkeypatch)
    with pytest.raises(TfbuildError, match=r"the connection failed.*certificate"):
        connect_url("s3://bucket/d")
    monkeypatch.setenv(variable, certificate)
    assert connect_url("s3://bucket/d").entries("") == []


def test_a_public_bucket_needs_no_credentials(bucket, front, monkeypatch):
    monkeypatch.setenv("FSSPEC_S3_ANON", "true")
    front.answer = lambda request: EMPTY_LISTING
    assert connect_url(bucket.url).entries("") == []
    assert not any("Authorization" in each.headers for each in front.requests)


def test_googles_credentials_are_used_however_long_they_take_and_named_when_they_expire(google, monkeypatch, tmp_path):
    def answer(request):
        if request.path == "/token":
            time.sleep(1.5)
            return 200, {}, b'{"access_token": "hunter2", "expires_in": 3600}'
        return request.headers["Authorization"] != f"Bearer {valid}" and (401, {}, b"")

    account = {"type": "external_account_authorized_user", "refresh_token": "r", "client_id": "i", "client_secret": "s"}
    account["token_url"] = f"http://127.0.0.1:{google.server_port}/token"
    (file := tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "project")
    monkeypatch.delenv("FSSPEC_GCS_TOKEN")
    shorten_waits(monkeypatch, SECONDS_FOR_FIRST_ANSWER=1, SECONDS_OF_SILENCE=1, SECONDS_OF_RETRYING=0)
    google.answer, valid = answer, "hunter2"
    storage, valid = connect_url("gs://bucket/d"), "another"
    with pytest.raises(TfbuildError, match="token has expired"):
        storage.exists("shard")
    file.unlink()
    with pytest.raises(TfbuildError, match=r"account\.json was not found"):
        connect_url("gs://bucket/d")


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_a_google_object_that_is_stored_with_gzip_is_the_file_in_it(repo, google, monkeypatch, is_unpacked):
    def transcoding(request):
        if "alt=media" not in request.path:
            return None
        body = google.passed_on(request)[2]
        return (200, {}, gzip.decompress(body)) if is_unpacked else (200, {"Content-Encoding": "gzip"}, body)

    files = {"t.csv": b"file,class\n1.jpg,cat\n", "p/1.jpg": picture(1)}
    for key, content in files.items():
        gcs_put(google.behind, key, gzip.compress(content))
    google.answer = transcoding
    repo.configure('[[source]]\nformat = "table"\npath = "gs://bucket/t.csv"\nimages = "gs://bucket/p"\n')
    assert len(repo.build()) == 1 and [record["encoded"] for record in repo.records()] == [[picture(1)]]
    google.requests.clear()
    assert repo.build() == [] and not any("alt=media" in each.path for each in google.requests)
    repo.ok("verify")
    monkeypatch.setattr("tfbuild.fs.buckets.MAX_BYTES", 100_000)
    gcs_put(google.behind, "p/cat/1.jpg", gzip.compress(bytes(200_000)))
    repo.configure(FOLDERS.replace("images", "gs://bucket/p"))
    assert mentions(repo.fails("build"), "cat/1.jpg", "over the limit")
