"""`[remote]`, and the URLs that are refused."""

import sys

import pytest
from support import FOLDERS
from support.remotes import add_remote
from support.servers import aim_clients, closed_port


def test_a_remote_setting_makes_nothing_stale(built, far):
    index = built.index()
    add_remote(built, far)
    assert built.status()["up_to_date"]
    assert (built.build(), built.index()) == ([], index)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://key:hunter2@bucket/d", "credentials"),
        ("s3://key:hun/hunter2@bucket/d", "credentials"),
        ("s3://bucket/d?token=hunter2", "credentials"),
        ("https://hunter2.example/d", "AWS_ENDPOINT_URL"),
        ("s3:/bucket/hunter2", "s3://bucket/prefix"),
        ("s3:///hunter2", "no usable bucket"),
        ("gs://bucket/a/../hunter2", "no usable bucket"),
        ("", "empty"),
        ("records", "Choose a folder elsewhere"),
        ("images/copy", "Choose a folder elsewhere"),
    ],
)
def test_a_wrong_url_is_refused_and_not_printed(repo, url, words):
    repo.configure(FOLDERS)
    add_remote(repo, url)
    said = repo.fails("push", status=2)
    assert words in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("url", "package", "arguments"),
    [
        ("s3://bucket", "pycurl", ["push"]),
        ("gs://bucket", "pycurl", ["pull"]),
        ("../far", "distributed", ["build", "--scheduler", "127.0.0.1:1"]),
    ],
)
def test_a_missing_extra_names_its_install_command(repo, monkeypatch, url, package, arguments):
    repo.configure(FOLDERS)
    add_remote(repo, url)
    monkeypatch.setitem(sys.modules, package, None)
    for module in ("network", "client", "s3", "gcs"):
        monkeypatch.delitem(sys.modules, f"tfbuild.cloud.{module}", raising=False)
    with closed_port() as port:
        aim_clients(monkeypatch, port)  # in case the import works after all
        assert f"pip install {package}" in repo.fails(*arguments, status=2)


@pytest.mark.parametrize("command", ["tfbuild push", "tfbuild push d", "doit push", "doit push:d"])
@pytest.mark.parametrize("url", [None, "records"])
def test_a_missing_or_wrong_remote_is_reported_before_the_build(repo, command, url):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS)
    if url:
        add_remote(repo, url)
    program, *arguments = command.split()
    ran = (repo.try_doit if program == "doit" else repo.tfbuild)(*arguments)
    assert ran.status != 0
    assert "[remote]" in ran.err
    assert repo.shards() == []
