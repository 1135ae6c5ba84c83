"""Helpers for the tests of push and pull."""

import json
import shutil

from support import Repo, picture, records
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
    for method in ("put", "copy", "remove"):

        def hooked(self, *arguments, method=method, real=getattr(Folder, method)):  # noqa: B008
            hook(method, arguments[method == "copy"])
            real(self, *arguments)

        monkeypatch.setattr(Folder, method, hooked)
