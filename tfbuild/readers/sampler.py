"""The order in which a rank reads an epoch, and the state from which a stopped epoch goes on."""

import operator
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy
from msgspec import Struct

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.readers.cache import new_pass
from tfbuild.readers.snapshot import check_share, share_of

SHARDS_AT_ONCE = 16


class Outlook(NamedTuple):
    """The shards that an epoch reads now and next, by their numbers in the dataset."""

    pass_name: bytes
    shards: tuple[int, ...]


class Position(int):
    """A position that tells the cache what to fetch ahead. A loader sends its workers nothing but positions."""

    outlook: Outlook


class _State(Struct):
    version: str
    shuffle: bool
    world_size: int
    drop_last: bool
    seed: int
    epoch: int
    shards_at_once: int
    yielded: int = 0


class Sampler:
    """Yields one rank's positions for an epoch. It works as the `sampler` of a PyTorch `DataLoader`.

    The order is well mixed, yet reads from few shards at a time.
    """

    def __init__(
        self,
        sizes: list[int],
        *,
        shuffle: bool,
        seed: int,
        rank: int,
        world_size: int,
        drop_last: bool,
        version: str = "",
        room: int | None = None,
    ) -> None:
        """`sizes` has the number of records in each shard. `room` is how many of them fit into the cache, if any."""
        check_share(rank, world_size, ("rank", "world_size"))
        self._sizes, self._rank, self._room, total = sizes, rank, room, sum(sizes)
        if drop_last:
            self._length = total // world_size
        elif shuffle:  # a rank that took fewer steps would leave the others waiting for its gradients
            self._length = -(-total // world_size)
        else:  # an evaluation counts each example once
            self._length = total * (rank + 1) // world_size - total * rank // world_size
        self._at_once = SHARDS_AT_ONCE
        if room is not None and room < len(sizes):
            # Each rank has a group of shards that it reads, one that it fetches, and one that a slow worker finishes.
            self._at_once = max(1, min(SHARDS_AT_ONCE, room // (3 * world_size)))
        settings = bool(shuffle), operator.index(world_size), bool(drop_last), operator.index(seed)
        self._state = _State(version, *settings, 0, self._at_once)
        self._epoch: int | None = None  # as `set_epoch` gave it
        self._resumes = False  # whether the next iteration goes on from `_state`

    def set_epoch(self, epoch: int) -> None:
        """Chooses another order. Every rank must be given the same number."""
        self._epoch = operator.index(epoch)
        if not (self._resumes and self._epoch == self._state.epoch):
            self._start_again()

    def _start_again(self) -> None:
        epoch = self._state.epoch if self._epoch is None else self._epoch
        self._state = msgspec.structs.replace(self._state, epoch=epoch, shards_at_once=self._at_once, yielded=0)
        self._resumes = False

    def state_dict(self) -> dict[str, Any]:
        """Returns how far the epoch has come, as plain values. All ranks may load the state of any one."""
        return msgspec.structs.asdict(self._state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration yield the rest of the epoch that the state was taken in."""
        try:
            state = msgspec.convert(state_dict, _State)
        except msgspec.ValidationError as error:
            raise ConfigError(f"this is no sampler's state ({error}). Pass what `state_dict` returned.") from None
        if state.yielded < 0 or state.shards_at_once < 1:
            raise ConfigError("this is no sampler's state (a count is too low). Pass what `state_dict` returned.")
        if state.version != self._state.version:
            raise TfbuildError(
                f"the sampler's state is of {state.version}, but this is {self._state.version}. In another version, or "
                "after a reshard, its positions mean other examples. Open that version, or start a new epoch."
            )
        for name in ("world_size", "shuffle", "drop_last"):
            if (theirs := getattr(state, name)) != (own := getattr(self._state, name)):
                raise ConfigError(
                    f"the sampler's state has {name}={theirs}, but this sampler has {name}={own}, so examples would "
                    "be repeated or lost. Give it the same, or start a new epoch."
                )
        self._state, self._resumes = state, True

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        if not self._resumes:
            self._start_again()
        elif self._state.yielded >= self._length:  # a loader drops this iterator unread, and starts the next epoch
            self._resumes = False
        return self._positions(self._state)

    def _positions(self, state: _State) -> Iterator[int]:
        self._resumes = False  # only now, since loaders make iterators that they never read
        firsts, pass_name = numpy.cumsum([0, *self._sizes]), new_pass()
        groups = self._groups_after(state, state.yielded)
        following = next(groups, None)
        while (group := following) is not None:
            following, positions = next(groups, None), group.tolist()
            if self._room is not None:
                has_room = self._room >= min(len(self._sizes), 2 * state.world_size)
                ahead = numpy.concatenate([group, following]) if has_room and following is not None else group
                shards = dict.fromkeys((firsts.searchsorted(ahead, "right") - 1).tolist())
                positions = _with_outlook(positions, Outlook(pass_name, tuple(shards)))
            for position in positions:
                state.yielded += 1
                yield position

    def _groups_after(self, state: _State, skipped: int) -> Iterator[Any]:
        for group in self._groups(state):
            if skipped < len(group):
                yield group[skipped:]
            skipped = max(0, skipped - len(group))

    def _groups(self, state: _State) -> Iterator[Any]:
        """Yields the epoch's positions in arrays, each of which mixes a few shards."""
        # Unlike numpy's newer generators, this one gives the same numbers in every version.
        random = numpy.random.RandomState([state.seed % 2**32, state.seed >> 32 & 0xFFFFFFFF, state.epoch % 2**32])
        firsts, left = list(accumulate(self._sizes, initial=0)), self._length
        order = random.permutation(len(self._sizes)).tolist() if state.shuffle else range(len(self._sizes))
        share = share_of([self._sizes[shard] for shard in order], self._rank, state.world_size)
        ranges = [(firsts[order[at]] + start, firsts[order[at]] + end) for at, start, end in share]
        groups, spare = -(-len(ranges) // state.shards_at_once), self._rank * firsts[-1] // state.world_size
        for number in range(groups):  # of equal sizes, so that the last is not a single shard
            group = ranges[len(ranges) * number // groups : len(ranges) * (number + 1) // groups]
            positions = numpy.concatenate([numpy.arange(*each) for each in group])
            if state.shuffle:
                random.shuffle(positions)
            yield positions[:left]
            left, spare = max(0, left - len(positions)), int(positions[0])
        yield numpy.full(left, spare)  # at most one, and from a shard that is still open if the rank has any


def _with_outlook(numbers: list[int], outlook: Outlook) -> Iterator[int]:
    for position in map(Position, numbers):
        position.outlook = outlook
        yield position
