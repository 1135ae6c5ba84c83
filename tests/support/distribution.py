"""Divides what `tfbuild.load` gives among workers, with the rewrite that a tf.distribute strategy applies."""

import tfbuild
from support.reading import tensorflow

WORKERS = 3


def worker_shares(where):
    """Yields each way to train, with the keys that each worker then reads."""
    for policy, options in (
        ("AUTO", {"shuffle_files": True}),
        ("FILE", {"shuffle_files": True}),
        ("DATA", {"shuffle_files": True, "seed": 1}),
        ("AUTO", {"shuffle_files": True, "size": (8, 8), "batch_size": 5}),
        ("AUTO", {"shuffle_files": True, "workers": WORKERS}),
    ):
        yield (policy, options), [_share(where, worker, policy, options) for worker in range(WORKERS)]


def _share(where, worker, policy, options):
    tf = tensorflow()
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    data = tfbuild.load(where, features=["image/filename"], worker=worker if "workers" in options else 0, **options)
    keys = data.map(lambda each: each["image/filename"])
    if "batch_size" in options:
        keys = keys.unbatch()
    if policy != "DATA":  # there, TensorFlow says that the user's own shuffle needs a seed
        keys = keys.shuffle(10)
    settings = tf.data.Options()
    settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[policy]
    batches = auto_shard_dataset(keys.batch(2).with_options(settings), WORKERS, worker)
    return [key.decode() for batch in batches.as_numpy_iterator() for key in batch]
