"""Plans of more examples than the scenarios can afford, from inputs that have no files."""

import itertools
import tracemalloc
from array import array

import numpy as np
import pytest

from tfbuild.commands.build import changed_index_files
from tfbuild.dataset import Dataset
from tfbuild.hashing import digest, digest_of, rank
from tfbuild.index.files import open_index
from tfbuild.model.batches import batched
from tfbuild.model.examples import Declared
from tfbuild.model.index import Member
from tfbuild.model.plan import Found
from tfbuild.plan.planner import BuildRequest, plan_build
from tfbuild.plan.shards import describe_shard, record_hasher
from tfbuild.scan.found_table import FoundTable, pack_rows
from tfbuild.scan.index_table import IndexTable, id_hash, row_hash
from tfbuild.scan.inputs import Inputs
from tfbuild.store import Store

SHARES = "[splits]\ntrain = 0.8\ntest = 0.2\n"
GROUPS = SHARES + "group = '^(\\d+)\\d\\.'\n"  # of ten keys each
IDS = 2**24 - 1


def example(number, *, source="a", image=None, asks=None):
    hash = digest(b"%d" % (number if image is None else image))
    member = Member(source, f"{number}.jpg", 700, hash, digest_of(asks), boxes=(f"c{number % 3}",), source_id=asks)
    return Found(member, None, "", b"")


class Planner:
    """Plans a detection dataset, and stores its index."""

    def __init__(self, repo, settings=""):
        repo.configure(f'layout = "detection"\n[[source]]\nformat = "folders"\npath = "images"\n{settings}')
        self._dataset, self._folder, self._store = Dataset.load(repo.dataset), repo.out, Store(None)
        (repo.out / "index").mkdir(parents=True, exist_ok=True)

    def plan(self, found, *, sources=("a",), regroup=False):
        table, files, ids, rows = FoundTable(30_000, None), open_index(self._folder), array("Q"), array("Q")
        for batch in batched(enumerate(found)):
            table.add(pack_rows(batch))
            ids.extend(id_hash(*each.member.id) for _, each in batch)
            rows.extend(row_hash(each.member, None) for _, each in batch)
        inputs = Inputs(
            sources=list(sources), declared=Declared(), ids=np.asarray(ids), rows=np.asarray(rows), table=table
        )
        indexed = IndexTable(files, self._store, self._dataset.config.splits, "")
        return plan_build(BuildRequest(dataset=self._dataset, regroup=regroup), files, indexed, inputs)

    def files(self, plan):
        return {name: b"".join(pieces) for name, pieces in changed_index_files(plan, open_index(self._folder))}

    def store(self, plan):
        for name, data in self.files(plan).items():
            (self._folder / name).write_bytes(data)


def members(plan):
    return [member for shard in plan.shards for member in shard.members or ()]


def candidate(key):
    return rank(0, key) % IDS + 1


def test_the_order_is_by_key_and_then_by_content(repo):
    inputs = [example(number, source=source, image=number + ord(source)) for source in "ab" for number in range(6000)]
    planned = members(Planner(repo, "[shards]\ncount = 3\n").plan(inputs, sources="ab"))
    expected = sorted((found.member for found in inputs), key=lambda member: (rank(0, member.key), member.hash))
    assert [member.id for member in planned] == [member.id for member in expected]


def test_examples_choose_free_ids_in_the_order_of_their_keys(repo):
    # The requests take the first choices of some examples, and the ids after those.
    asked = sorted({candidate(f"{number}.jpg") + step for number in range(300) for step in range(number % 4)})
    inputs = [example(number) for number in range(20_000)]
    expected, taken, displaced = {f"{-1 - at}.jpg": id for at, id in enumerate(asked)}, set(asked), 0
    for key in sorted(found.member.key for found in inputs):
        expected[key] = next(id for id in itertools.count(candidate(key)) if id not in taken)
        displaced += candidate(key) in taken and candidate(key) not in asked
        taken.add(expected[key])
    inputs += [example(-1 - at, asks=id) for at, id in enumerate(asked)]

    assert displaced > 5
    assert {member.key: member.source_id for member in members(Planner(repo).plan(inputs))} == expected


@pytest.mark.parametrize("others", [0, 40])
@pytest.mark.parametrize(
    ("added", "twin", "source_id"),
    [
        (example(5000, image=17), "17.jpg", candidate("5000.jpg")),
        (example(19), "17.jpg", candidate("19.jpg")),
        (example(7000), "7000.jpg", candidate("7000.jpg") + 1),
        (example(8000, asks=2**40), "8000.jpg", candidate("8000.jpg")),
    ],
    ids=["a copy", "a group-mate", "its first choice is taken", "its request is taken"],
)
def test_a_delta_finds_what_bears_on_an_addition_in_any_list(repo, added, twin, source_id, others):
    planner = Planner(repo, GROUPS + "[shards]\nrecords = 100\n")
    old = [example(number) for number in range(1500) if number != 19]
    old += [example(-1, asks=candidate("7000.jpg")), example(-2, asks=2**40)]
    planner.store(planner.plan(old))
    new = [added, *map(example, range(9000, 9000 + others))]

    full, delta = planner.plan(old + new, regroup=True), planner.plan(old + new)
    assert planner.files(delta) == planner.files(full)
    planner.store(delta)
    placed = {member.key: (slot.split, member.source_id) for slot, member in open_index(repo.out).all_members()}
    assert placed[added.member.key] == (placed[twin][0], source_id)
    assert not [warning for warning in delta.warnings if added.member.key in warning]


@pytest.mark.parametrize("count", [0, 1, 7, 8, 2047, 2048])  # where the encoding of a string's length changes
def test_a_recipe_is_the_hash_of_the_settings_and_the_records(repo, count):
    index = Planner(repo).plan(map(example, range(3))).index
    rows, record_hashes = [example(number).member for number in range(count)], record_hasher(index)
    expected = digest_of(index.spec_hash, "none", b"".join(record_hashes(rows)).hex())
    assert describe_shard(rows, record_hashes, index.spec_hash, "none").recipe == expected


def test_a_first_plan_holds_no_object_for_each_example(repo):
    planner = Planner(repo, GROUPS)

    def peak(count):
        tracemalloc.start()
        try:
            assert len(planner.plan(map(example, range(count))).added) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(12_000)
    assert (peak(24_000) - small) / 12_000 < 120
