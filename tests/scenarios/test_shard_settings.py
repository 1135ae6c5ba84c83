"""`[shards]` and `seed` decide the sizes, order, names and compression of the shards."""

import pytest
from support import FOLDERS, payloads, picture


@pytest.mark.parametrize(
    ("sizing", "expected"),
    [("count = 4", [3, 2, 3, 2]), ("records = 4", [4, 4, 2]), ('size = "3kB"', [3, 3, 3, 1]), ("", [10])],
)
def test_sizing(repo, sizing, expected):
    for number in range(10):
        repo.write(f"images/cat/{number}.jpg", picture(number).ljust(1000, b"\0"))
    repo.configure(f"{FOLDERS}[shards]\n{sizing}\n")
    repo.build()
    assert [len(payloads(path)) for path in repo.shards()] == expected


def test_the_count_is_exact_even_if_shards_are_empty(repo):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS + "[shards]\ncount = 5\n")
    repo.build()
    assert "3 empty shards" in repo.said
    assert sorted(len(payloads(path)) for path in repo.shards()) == [0, 0, 0, 1, 1]
    repo.ok("verify")
    assert repo.build() == []


def test_without_shuffling_shards_are_runs_of_the_sources(repo):
    repo.fill(["cat", "dog"], range(1, 5))
    repo.configure(FOLDERS + "[shards]\nrecords = 3\nshuffle = false\n")
    repo.build()
    repo.fill(["dog"], [0])
    assert len(repo.build()) == 2
    assert list(repo.by_key()) == sorted(repo.by_key())
    assert [len(payloads(path)) for path in repo.shards()] == [3, 3, 3]


def test_gzip_changes_the_bytes_but_not_the_content(built):
    plain, fingerprint = built.by_key(), built.index()["fingerprint"]
    built.reconfigure("records = 8", 'records = 8\ncompression = "gzip"')
    assert set(built.status()["reasons"].values()) == {"the compression changed"}
    assert len(built.build()) == 8
    assert built.shards()[0].read_bytes().startswith(b"\x1f\x8b")
    assert (built.by_key(), built.index()["fingerprint"]) == (plain, fingerprint)
    built.write("images/cat/7.jpg", picture("new"))
    assert len(built.build()) == 1
    assert built.index()["fingerprint"] != fingerprint
    built.ok("verify", "--decode")


def test_a_new_name_only_renames(built):
    inodes = set(built.identities().values())
    built.reconfigure("records = 8", 'records = 8\nname = "{dataset}_{split}-{index:05d}-of-{count:05d}"')
    assert built.status()["stale_shards"] == []
    built.build()
    assert {path.name[:4] for path in built.shards()} == {"d_tr", "d_te"}
    assert set(built.identities().values()) == inodes


def test_a_new_seed_changes_the_order_but_no_split(built):
    splits, order = built.splits(), list(built.by_key())
    built.configure("seed = 7\n" + (built.dataset / "dataset.toml").read_text())
    built.build()
    assert built.splits() == splits
    assert list(built.by_key()) != order
