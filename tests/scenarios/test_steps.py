"""A step maps each example to any number of others, and runs only for what it has no result for."""

import pytest
from msgspec.structs import replace
from support import FOLDERS, picture

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest_file
from tfbuild.steps.base import Step


class Repeat(Step):
    """Keeps each example `times` times, and leaves out the image that has the hash `unwanted`."""

    def __init__(self, times, unwanted=""):
        self.times, self.unwanted, self.calls, self.fail_at = times, unwanted, 0, None

    def manifest(self):
        return {"its params": f"{self.times} {self.unwanted}"}

    def reads(self, example):
        return example.member.hash

    def run(self, examples, executor):
        for each in examples:
            if self.calls == self.fail_at:
                raise TfbuildError("no luck")
            self.calls += 1
            yield bytes([0 if each.member.hash == self.unwanted else self.times])

    def parts(self, example, result):
        member = example.member
        return [replace(example, member=replace(member, key=f"{member.key}#{n}")) for n in range(result[0])]


@pytest.fixture
def steps(repo, settled, monkeypatch):
    repo.fill(["cat", "dog"], range(6))
    repo.configure(FOLDERS + "[splits]\ntrain = 0.5\ntest = 0.5\n[shards]\nrecords = 4\n")
    monkeypatch.setattr(Dataset, "steps", steps := [])
    return steps


def test_a_step_runs_only_for_what_changed(repo, steps):
    steps.append(step := Repeat(2))
    repo.build()
    assert (step.calls, len(repo.records())) == (12, 24)
    repo.write("images/cat/1.jpg", picture("edited"))
    (repo.images / "cat/2.jpg").rename(repo.images / "dog/moved.jpg")
    repo.build()
    assert step.calls == 13
    records = repo.by_key()
    assert records["cat/1.jpg#1"]["encoded"] == [picture("edited")] and records["dog/moved.jpg#0"]["class/text"] == [
        b"dog"
    ]
    assert repo.build() == [] and step.calls == 13
    repo.ok("verify")


def test_parts_keep_the_split_of_their_example(repo, steps):
    repo.build()
    held_out = set(repo.by_key("test"))
    steps.append(Repeat(3))
    repo.build()
    assert set(repo.by_key("test")) == {f"{key}#{n}" for key in held_out for n in range(3)}


def test_steps_chain_and_may_leave_an_example_out(repo, steps):
    steps += Repeat(2), Repeat(1, unwanted=digest_file(repo.images / "dog/3.jpg"))
    repo.build()
    keys = set(repo.by_key())
    assert len(keys) == 22 and "cat/0.jpg#1#0" in keys and not any(key.startswith("dog/3") for key in keys)


def test_results_survive_a_stopped_build_and_serve_a_lost_shard(repo, steps):
    steps.append(step := Repeat(2))
    step.fail_at = 5
    assert "no luck" in repo.fails("build")
    step.fail_at = None
    repo.build()
    before = repo.digests()
    repo.shards()[0].unlink()
    assert len(repo.build()) == 1
    assert step.calls == 12 and repo.digests() == before
