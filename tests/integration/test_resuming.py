"""The sampler's state, from which a stopped epoch goes on. `test_frameworks.py` tries it with torchdata."""

import json
from itertools import islice

import pytest

import tfbuild


def stopped(sampler, count, epoch=2):
    """Returns the sampler's state after some positions, as a checkpoint gives it back, and the other positions."""
    sampler.set_epoch(epoch)
    running = iter(sampler)
    list(islice(running, count))
    return json.loads(json.dumps(sampler.state_dict())), list(running)


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"rank": 2, "world_size": 5}])
def test_an_epoch_goes_on_from_any_place_and_the_next_is_whole(built, options):
    built.reconfigure("records = 8", "records = 1")
    built.build()
    data = tfbuild.open_dataset(built.dataset)
    _, whole = stopped(data.sampler(**options), 0)
    for count in range(len(whole) + 1):
        state, rest = stopped(data.sampler(**options), count)
        resumed = data.sampler(**options)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(resumed) == rest == whole[count:]
        assert list(resumed) == whole


def test_only_another_epoch_drops_a_loaded_state(built):
    data = tfbuild.open_dataset(built.dataset)
    state, rest = stopped(data.sampler(seed=7), 20)
    for epoch, expected in ((2, rest), (3, stopped(data.sampler(seed=7), 0, 3)[1])):
        resumed = data.sampler()
        resumed.load_state_dict(state)
        resumed.set_epoch(epoch)
        assert list(resumed) == expected


def test_each_rank_may_load_the_state_of_the_first(built):
    data = tfbuild.open_dataset(built.dataset)
    resumed = data.sampler(rank=1, world_size=2)
    resumed.load_state_dict(stopped(data.sampler(world_size=2), 9)[0])
    assert list(resumed) == stopped(data.sampler(rank=1, world_size=2), 9)[1]


def test_a_state_that_means_other_examples_is_refused(built):
    data = tfbuild.open_dataset(built.dataset)
    state, _ = stopped(data.sampler(), 5)
    for options in ({"world_size": 2}, {"shuffle": False}, {"drop_last": True}):
        with pytest.raises(tfbuild.ConfigError, match=f"this sampler has {next(iter(options))}="):
            data.sampler(**options).load_state_dict(state)
    for other in ({}, {"model": state}, state | {"yielded": -1}):
        with pytest.raises(tfbuild.ConfigError, match="no sampler's state"):
            data.sampler().load_state_dict(other)
    others = [tfbuild.open_dataset(built.dataset, "test")]
    built.reconfigure("records = 8", "records = 5")
    built.build()
    others.append(tfbuild.open_dataset(built.dataset))
    built.reconfigure("records = 5", "records = 8")
    built.fill(["cat"], [99])
    built.build()
    for other in (*others, tfbuild.open_dataset(built.dataset)):
        with pytest.raises(tfbuild.TfbuildError, match="positions mean other examples"):
            other.sampler().load_state_dict(state)
