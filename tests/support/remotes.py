"""Helpers for the tests of push and pull."""

import itertools
import json
import shutil
from typing import NamedTuple

import pytest

from support import Repo, picture, records
from tfbuild.errors import TfbuildError
from tfbuild.remote.storage import Folder


def add_remote(repo, url):
    repo.configure((repo.dataset / "dataset.toml").read_text() + f'[remote]\nurl = "{url}"\n')


def result_of(repo, *arguments):
    ran = repo.tfbuild(*arguments, "--json")
    assert ran.status == 0, ran.text
    return json.loads(ran.out)["datasets"][repo.dataset.name]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def published(folder):
    """What a remote should hold: an output folder, without its hidden files."""
    return {name: data for name, data in files_in(folder).items() if not name.startswith(".")}


def mirror_of(folder):
    """A remote's files, without its versions."""
    return {name: data for name, data in files_in(folder).items() if not name.startswith(".tfbuild-versions/")}


def objects_in(folder):
    return files_in(folder / ".tfbuild-versions/objects")


class Pushed(NamedTuple):
    fingerprint: str
    files: dict


def three_versions(repo):
    """Pushes and commits the dataset under the tag "first", then with an image changed, and then with one added."""
    versions = []
    for key, flags in ((None, ["--tag", "first"]), ("cat/0.jpg", []), ("cat/new.jpg", [])):
        if key:
            change_image(repo, f"{key} pushed", key)
        repo.ok("push", *flags)
        repo.commit()
        versions.append(Pushed(repo.index()["fingerprint"], published(repo.out)))
    return versions


def fingerprints(repo):
    return [each["fingerprint"] for each in result_of(repo, "versions", repo.dataset.name)["versions"]]


def assert_every_version_is_whole(repo, url):
    """A pull checks the hash of every file."""
    listed = fingerprints(repo)
    assert listed
    for fingerprint in listed:
        repo.ok("pull", url, "--at", fingerprint, "--to", "pulled")
        shutil.rmtree(repo.root / "pulled")


def clone(repo, name="clone", images=True):
    repo.commit()
    repo.git("clone", ".", repo.root.parent / name)
    other = Repo(repo.root.parent / name)
    if not images:
        shutil.rmtree(other.images)
    return other


def diverged(repo):
    """Two built clones. Afterwards the three checkouts agree on the name of no shard of `train`."""
    other, third = clone(repo, "other"), clone(repo, "third")
    repo.fill(["cat"], range(100, 112))
    other.fill(["dog"], range(200, 230))
    for each in (repo, other, third):
        each.build()
    return other, third


def change_image(repo, seed="changed", key="cat/0.jpg"):
    repo.write(f"images/{key}", picture(seed))


def empty_shard(repo, position):
    """Removes the images of one train shard, so that the later shards move up."""
    for record in records(repo.shards("train")[position]):
        (repo.images / record["filename"][0].decode()).unlink()


def before_each_change(monkeypatch, hook):
    for method in ("put", "put_if_unchanged", "copy", "remove"):

        def hooked(self, *arguments, method=method, real=getattr(Folder, method)):  # noqa: B008
            hook(method, arguments[method == "copy"])
            return real(self, *arguments)

        monkeypatch.setattr(Folder, method, hooked)


def push_that_stops(repo, at):
    """Whether it got that far. `at` takes the number of a change to the remote, and its object's name."""
    steps, stopped = itertools.count(), []

    def hook(method, name):
        if stopped or at(next(steps), name):
            stopped.append(name)
            raise TfbuildError("stopped")

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, hook)
        assert repo.tfbuild("push").status == bool(stopped)
    return bool(stopped)
