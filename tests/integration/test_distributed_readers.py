"""`tfbuild.load` under tf.distribute, and inside functions that TensorFlow traces."""

import os
import runpy

import pytest
from support import FOLDERS, Repo
from support.distribution import worker_shares

import tfbuild


def build(repo, shards):
    repo.fill(["cat", "dog"], range(20))
    repo.configure(FOLDERS + f"[shards]\ncount = {shards}\n")
    repo.build()
    return sorted(repo.by_key())


@pytest.mark.parametrize("shards", [1, 4, 20])
def test_automatic_sharding_gives_each_example_to_one_worker(repo, shards):
    keys = build(repo, shards)
    for case, shares in worker_shares(repo.dataset):
        assert all(shares), case
        assert sorted(key for share in shares for key in share) == keys, case


def test_each_call_shuffles_anew_without_a_seed(repo):
    build(repo, 20)
    loads = (tfbuild.load(repo.dataset, features=["image/filename"], shuffle_files=True) for _ in range(2))
    first, second = ([each["image/filename"] for each in data.as_numpy_iterator()] for data in loads)
    assert first != second


TRAINING = """
from tfbuild import load, open_dataset
import tensorflow as tf
from tensorflow.python.distribute.input_ops import auto_shard_dataset

@tf.function
def count():
    return load("datasets/d", shuffle_files=True).reduce(0, lambda count, _: count + 1)

@tf.function
def length():
    return len(open_dataset("datasets/d"))

def share(folder, worker):
    by_batch = tf.data.Options()
    by_batch.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    data = load(folder, features=["image/filename"], shuffle_files=True).with_options(by_batch)
    batches = auto_shard_dataset(data.batch(4), 2, worker).as_numpy_iterator()
    return [key.decode() for batch in batches for key in batch["image/filename"]]

if __name__ == "__main__":
    twice = tf.data.Dataset.range(2).flat_map(lambda _: load("datasets/d"))
    print(int(count()), int(length()), len(list(twice)))
    print(*share("datasets/d", 1))
"""


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """A repo, and what TRAINING printed there. One run serves two tests, since TensorFlow is slow to import."""
    build(repo := Repo(tmp_path_factory.mktemp("training")), 19)  # an index that this process has not loaded yet
    (repo.root / "train.py").write_text(TRAINING)  # AutoGraph needs a file
    ran = repo.process("python", "train.py", env=os.environ | {"SOME_SECRET": "hunter2"})
    assert ran.status == 0, ran.text
    return repo, ran


def test_processes_that_divide_the_batches_have_one_order_without_a_seed(training):
    repo, ran = training
    own = runpy.run_path(str(repo.root / "train.py"))["share"](repo.dataset, 0)
    assert sorted(own + ran.out.splitlines()[1].split()) == sorted(repo.by_key())


def test_a_traced_function_reads_and_prints_no_secret(training):
    _, ran = training
    assert ran.out.splitlines()[:-1] == ["40 40 80"]
    assert "hunter2" not in ran.err
    assert "AutoGraph" not in ran.err
